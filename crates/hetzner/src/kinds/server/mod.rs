//! `hetzner.server`.

mod machines;
mod spec;
mod vet;

use std::time::Duration;

use async_trait::async_trait;
use drover_core::{
    Discovery, FieldChange, Next, Problem, Proposal, ProviderError, Resource, Schema, Spec, Step, Update,
    cloud::Roles,
    text::is_hostname,
    value::{flatten, is_known, typed},
};
use serde_json::{Value, json};

pub(super) use self::spec::Server;
use self::spec::ServerOutputs;
use super::firewall;
use crate::{
    api::Api,
    collection::{Collection, StepExt},
    ids::{self, each},
    kind::Rules,
    kubernetes, prices,
};

impl Server {
    /// The next step that attaches or detaches something. Firewalls go on before others come off.
    fn attachment(&self, servers: &Collection, update: &Update) -> Option<Step> {
        let server = update.resource.id.as_str();
        let firewall =
            |id: &Value, apply: bool| Some(firewall::on_server(id.as_str()?, server, apply).about(id));
        let network = |id: &Value, name: &str| {
            Some(
                servers
                    .action(server, name, json!({"network": ids::wire(Some(id))}))
                    .locking("networks", id.as_str()?)
                    .about(id),
            )
        };
        let volume = |id: &Value, name: &str, body: Value| {
            Some(
                Collection::action_on("volumes", id.as_str()?, name, body)
                    .locking("servers", server)
                    .about(id),
            )
        };
        let attach = json!({"assignee": {"type": "server", "id": ids::wire(Some(&server.into()))}, "automount": self.automount});
        let [firewalls, networks, volumes] =
            ["firewalls", "networks", "volumes"].map(|field| update.members(field));
        // A server takes five firewalls.
        let crowded = update.resource.spec.get("firewalls").into_iter().flat_map(each).count() >= 5
            && !firewalls.0.is_empty();
        (firewalls.1.first().filter(|_| !crowded).and_then(|id| firewall(id, true)))
            .or_else(|| firewall(firewalls.0.first()?, false))
            .or_else(|| network(networks.0.first()?, "detach_from_network"))
            .or_else(|| network(networks.1.first()?, "attach_to_network"))
            .or_else(|| volume(volumes.0.first()?, "detach", Value::Null))
            .or_else(|| volume(volumes.1.first()?, "attach", attach))
    }

    /// A shutdown succeeds once its signal is sent. So wait for the server to obey, then cut the power.
    fn power_down(&self, servers: &Collection, update: &Update) -> Next {
        let limit = self.shutdown_timeout.map_or(Duration::from_secs(60), |span| span.0);
        let step = match update.completed.last().filter(|(name, _)| name == "shutdown") {
            Some((_, ago)) if *ago < limit => return Next::Wait("it is shutting down".to_owned()),
            Some(_) => "poweroff",
            None => "shutdown",
        };
        Next::Send(servers.action(&update.resource.id, step, Value::Null))
    }
}

#[async_trait]
impl Rules for Server {
    const PLURAL: &'static str = "servers";
    const MACHINE: bool = true;
    const PROTECTS: &'static [&'static str] = &["delete", "rebuild"];

    fn schema() -> Schema {
        Schema::new::<Self, ServerOutputs>("hetzner.server").holding_data()
    }

    fn roles() -> Roles<'static> {
        Roles { instances: Some(&kubernetes::Servers), ..Roles::default() }
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        spec::observe(item, resource)
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        let server: Self = typed(spec)?;
        let wire = |list: Vec<String>| ids::wire(Some(&list.into()));
        Ok(json!({
            "server_type": server.server_type,
            "image": server.image,
            "location": server.location,
            "ssh_keys": wire(server.ssh_keys),
            "user_data": server.user_data.filter(|data| !data.is_empty()),
            "public_net": server.public_net,
            "networks": wire(server.networks),
            "firewalls": each(&wire(server.firewalls)).map(|id| json!({"firewall": id})).collect::<Value>(),
            "automount": (server.automount && !server.volumes.is_empty()).then_some(true),
            "volumes": wire(server.volumes),
            "placement_group": ids::wire(spec.get("placement_group")),
            "start_after_create": server.running.unwrap_or(true),
        }))
    }

    fn create_sets_all(spec: &Spec) -> bool {
        spec.get("backups") != Some(&Value::Bool(true))
    }

    async fn update(servers: &Collection, update: &Update) -> Result<Next, ProviderError> {
        let (spec, server): (Self, _) = (update.declared()?, &update.resource);
        let action = |name: &str, body: Value| Ok(Next::Send(servers.action(&server.id, name, body)));
        if let Some(step) = spec.attachment(servers, update) {
            return Ok(Next::Send(step));
        }
        if update.differs("backups") {
            return action(if spec.backups { "enable_backup" } else { "disable_backup" }, Value::Null);
        }
        let (off, regroups) = (server.status == "off", update.differs("placement_group"));
        if regroups && server.spec.contains_key("placement_group") {
            return action("remove_from_placement_group", Value::Null);
        }
        if update.differs("server_type") && !off && update.since("shutdown").is_none() {
            vet::type_change(&servers.api, &spec.server_type, server).await?;
        }
        // Where `running` is ignored, a server that was stopped only as a means is started again all the same.
        let stopped_as_a_means = update.since("shutdown").is_some() && spec.running != Some(false);
        match (off, spec.placement_group.as_deref().filter(|_| regroups), update.differs("server_type")) {
            (true, Some(group), _) => {
                let body = json!({"placement_group": ids::wire(Some(&group.into()))});
                Ok(Next::Send(
                    servers
                        .action(&server.id, "add_to_placement_group", body)
                        .locking("placement_groups", group),
                ))
            }
            // The server starts again by itself.
            (true, None, true) => action(
                "change_type",
                json!({"server_type": spec.server_type, "upgrade_disk": spec.upgrade_disk}),
            ),
            (true, None, false) if update.differs("running") || stopped_as_a_means => {
                action("poweron", Value::Null)
            }
            (false, group, retypes) if group.is_some() || retypes || update.differs("running") => {
                Ok(spec.power_down(servers, update))
            }
            _ => Ok(Next::Done),
        }
    }

    fn restore(servers: &Collection, update: &Update) -> Option<Step> {
        let shut_down_for_nothing = update.since("shutdown").is_some()
            && update.resource.status == "off"
            && update.differs("running");
        shut_down_for_nothing.then(|| servers.action(&update.resource.id, "poweron", Value::Null))
    }

    fn expand(field: &str, value: &mut Value) -> Result<(), Problem> {
        if field.replace('-', "_") == "placement_group" && value.is_array() {
            let mut groups = flatten(value.take());
            *value = groups.pop().unwrap_or_default();
            if !groups.is_empty() {
                return Err(Problem::new(field, "a server can be in only one placement group", "keep one"));
            }
        }
        Ok(())
    }

    fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
        match (field, value) {
            ("name", Value::String(name)) if !is_hostname(name) => {
                let help = "use letters, digits, `-` and `.`, with a letter or digit at both ends";
                return Err(Problem::new(field, format!("`{name}` is not a valid host name"), help));
            }
            ("user_data", Value::String(text)) => drover_core::text::check_script(field, text)?,
            ("ssh_keys", Value::Array(keys)) => {
                keys.sort_by_key(ToString::to_string);
                keys.dedup();
            }
            _ => {}
        }
        Ok(())
    }

    fn validate(spec: &Spec) -> Vec<Problem> {
        let count = |field: &str| spec.get(field).map_or(0, |list| list.as_array().map_or(1, Vec::len));
        let hidden = spec
            .get("public_net")
            .is_some_and(|net| net["enable_ipv4"] == false && net["enable_ipv6"] == false);
        let cut_off =
            (hidden && count("networks") == 0 && spec.get("running") == Some(&true.into())).then(|| {
                Problem::new(
                    "public_net",
                    "a server with no public address needs a network to start",
                    "add `networks`",
                )
            });
        let crowded = (count("firewalls") > 5)
            .then(|| Problem::new("firewalls", "a server takes five firewalls", "merge some"));
        cut_off.into_iter().chain(crowded).collect()
    }

    fn loses_data(changes: &[FieldChange]) -> Option<String> {
        let ends = changes.iter().any(|change| change.path.field() == "backups" && change.new != true);
        ends.then(|| "turning `backups` off deletes the backups that it has".to_owned())
    }

    /// A volume has one server, so one that moves is detached there before it is attached here.
    fn unique_values(spec: &Spec) -> Vec<(String, String)> {
        let volumes = spec.get("volumes").into_iter().flat_map(each).filter(|id| is_known(id));
        volumes.filter_map(|id| Some(("volumes".to_owned(), id.as_str()?.to_owned()))).collect()
    }

    fn monthly_cost(spec: &Spec, prices: &Value) -> Option<f64> {
        let location = spec.get("location");
        let mut cost =
            prices::monthly(&prices["server_types"], spec.get("server_type")?.as_str()?, location)?;
        if spec.get("backups") == Some(&true.into()) {
            cost *= 1.0 + prices["server_backup"]["percentage"].as_str()?.parse::<f64>().ok()? / 100.0;
        }
        let has = |family: &&str| {
            spec.get("public_net").is_none_or(|public| public[format!("enable_{family}")] != false)
        };
        Some(
            cost + ["ipv4", "ipv6"]
                .into_iter()
                .filter(has)
                .filter_map(|family| prices::monthly(&prices["primary_ips"], family, location))
                .sum::<f64>(),
        )
    }

    fn discovery() -> Discovery {
        Discovery::default().urgent()
    }

    async fn vet(api: &Api, proposal: &Proposal) -> Result<(), ProviderError> {
        vet::vet(api, proposal).await
    }
}
