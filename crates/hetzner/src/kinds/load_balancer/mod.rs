//! `hetzner.load_balancer`.

mod service;

use async_trait::async_trait;
use drover_core::{
    Discovery, Next, Path, Problem, Proposal, ProviderError, Resource, Schema, Spec, Step, Update,
    cloud::Roles,
    value::{flatten, is_known, scalar_text, untyped},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use self::service::{Service, Target, flatten_target, service_body, target_body, target_key};
use crate::{
    api::Api,
    collection::{Collection, StepExt},
    ids::{self, each},
    kind::Rules,
    kubernetes,
    labels::Labels,
    prices,
};

/// A managed load balancer.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct LoadBalancer {
    /// Its name, unique in the project.
    name: String,
    /// The name or ID of its type, such as `lb11`.
    load_balancer_type: String,
    /// The name or ID of its location, such as `fsn1`.
    #[schemars(extend("x-change" = "replace", "x-kept" = true, "x-needed" = "network_zone"))]
    location: Option<String>,
    /// The zone in which Hetzner chooses a location, such as `eu-central`.
    #[schemars(extend("x-change" = "replace", "x-kept" = true))]
    network_zone: Option<String>,
    /// How it chooses a target.
    #[schemars(extend("enum" = ["round_robin", "least_connections"], "default" = "round_robin"))]
    algorithm: Option<String>,
    /// The ID of the private network that it is in.
    #[schemars(extend("x-refers" = "hetzner.network"))]
    network: Option<String>,
    /// Whether it has public addresses.
    #[schemars(extend("default" = true))]
    public_interface: Option<bool>,
    /// Its services, each on its own `listen_port`.
    #[schemars(extend("x-set" = true, "default" = []))]
    services: Option<Vec<Service>>,
    /// Where it sends traffic. `${web[*].id}` gives a target for each server.
    #[schemars(extend("x-set" = true, "x-shorthand" = true, "default" = []))]
    targets: Option<Vec<Target>>,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
    /// Hetzner's own protection against deletion, which also binds other tools.
    #[serde(default)]
    protection: bool,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Its public IPv4 address.
    #[schemars(extend("x-follows" = ["public_interface"]))]
    ipv4: Option<String>,
    /// Its public IPv6 address.
    #[schemars(extend("x-follows" = ["public_interface"]))]
    ipv6: Option<String>,
    /// Its address in its network.
    #[schemars(extend("x-follows" = ["network"]))]
    private_ipv4: Option<String>,
}

/// The steps of one update.
struct Steps<'a>(&'a Collection, &'a Update);

impl Steps<'_> {
    fn action(&self, name: &str, body: Value) -> Step {
        self.0.action(&self.1.resource.id, name, body)
    }

    fn wanted(&self, field: &str) -> Option<Value> {
        self.1.differs(field).then(|| self.1.wanted().remove(field).unwrap_or_default())
    }

    fn remove_target(&self, target: &Value) -> Step {
        let (key, subject) = target_key(target);
        self.action("remove_target", key).about(subject)
    }

    fn network(&self) -> Option<Step> {
        let (wanted, seen) = (self.wanted("network")?, &self.1.resource.spec);
        let step = |name: &str, network: &Value| {
            self.action(name, json!({"network": ids::wire(Some(network))}))
                .locking("networks", network.as_str().unwrap_or_default())
        };
        let Some(old) = seen.get("network") else { return Some(step("attach_to_network", &wanted)) };
        // Neither a private target nor a balancer with no public side can do without the network.
        let private =
            seen.get("targets").into_iter().flat_map(each).find(|target| target["use_private_ip"] == true);
        let hidden = (seen.get("public_interface") == Some(&false.into()))
            .then(|| self.action("enable_public_interface", Value::Null));
        private
            .map(|target| self.remove_target(target))
            .or(hidden)
            .or_else(|| Some(step("detach_from_network", old)))
    }

    /// New targets come before old ones go, while there is room, so that traffic always has somewhere to go.
    fn targets(&self) -> Option<Step> {
        let ((old, new), resource) = (self.1.members("targets"), &self.1.resource);
        let full = resource.private["room"].as_i64().is_some_and(|room| room <= 0);
        let in_the_way =
            old.iter().find(|old| full || new.iter().any(|new| target_key(new) == target_key(old)));
        let add =
            |target: &&Value| self.action("add_target", target_body(target)).about(target_key(target).1);
        (in_the_way.map(|target| self.remove_target(target)))
            .or_else(|| new.first().map(add))
            .or_else(|| old.first().map(|target| self.remove_target(target)))
    }

    fn drop_service(&self) -> Option<Step> {
        let (old, new) = self.1.members("services");
        let port = old
            .iter()
            .map(|service| &service["listen_port"])
            .find(|port| new.iter().all(|new| new["listen_port"] != **port))?;
        Some(self.action("delete_service", json!({"listen_port": port})).about(port))
    }

    fn set_service(&self) -> Option<Step> {
        let (old, new) = self.1.members("services");
        let service = new.first()?;
        let name = if old.iter().any(|old| old["listen_port"] == service["listen_port"]) {
            "update_service"
        } else {
            "add_service"
        };
        Some(self.action(name, service_body(service)).about(&service["listen_port"]))
    }

    /// A type change comes after what shrinks and before what grows, so that both types' limits hold.
    fn next(&self) -> Option<Step> {
        let interface = |on: Value| {
            self.action(
                if on == false { "disable_public_interface" } else { "enable_public_interface" },
                Value::Null,
            )
        };
        let retype = |wanted: Value| {
            let surplus = self.1.members("targets");
            let surplus = surplus.0.first().filter(|_| surplus.0.len() > surplus.1.len());
            surplus.map_or_else(
                || self.action("change_type", json!({"load_balancer_type": wanted})),
                |target| self.remove_target(target),
            )
        };
        (self
            .wanted("algorithm")
            .map(|algorithm| self.action("change_algorithm", json!({"type": algorithm}))))
        .or_else(|| self.drop_service())
        .or_else(|| self.wanted("load_balancer_type").map(retype))
        .or_else(|| self.network())
        .or_else(|| self.set_service())
        .or_else(|| self.targets())
        .or_else(|| self.wanted("public_interface").map(interface))
    }
}

#[async_trait]
impl Rules for LoadBalancer {
    const PLURAL: &'static str = "load_balancers";

    fn schema() -> Schema {
        Schema::new::<Self, Outputs>("hetzner.load_balancer")
    }

    fn roles() -> Roles<'static> {
        Roles { frontend: Some(&kubernetes::Balancers), ..Roles::default() }
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        let (public, private, sort) =
            (&item["public_net"], &item["private_net"][0], &item["load_balancer_type"]);
        let mut services: Vec<Value> =
            each(&item["services"]).filter(|service| service.is_object()).cloned().collect();
        services.iter_mut().for_each(service::shorten);
        let targets: Vec<Value> = each(&item["targets"]).cloned().map(flatten_target).collect();
        let used: usize =
            each(&item["targets"]).map(|target| target["targets"].as_array().map_or(1, Vec::len)).sum();
        resource.spec = untyped(json!({
            "load_balancer_type": sort["name"], "location": item["location"]["name"], "network_zone": item["location"]["network_zone"],
            "algorithm": item["algorithm"]["type"], "network": private["network"], "public_interface": public["enabled"],
            "services": services, "targets": targets,
        }));
        let address = |family: &str| scalar_text(&public[family]["ip"]).filter(|_| public["enabled"] == true);
        resource.outputs = untyped(Outputs {
            ipv4: address("ipv4"),
            ipv6: address("ipv6"),
            private_ipv4: scalar_text(&private["ip"]),
        });
        resource.private = json!({
            "load_balancer_type_id": sort["id"],
            "location_id": item["location"]["id"],
            "room": sort["max_targets"].as_i64().map(|most| most - used as i64),
        });
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        let list = |field: &str, body: fn(&Value) -> Value| {
            spec.get(field).into_iter().flat_map(each).map(body).collect::<Value>()
        };
        Ok(json!({
            "load_balancer_type": spec.get("load_balancer_type"), "location": spec.get("location"),
            "network_zone": spec.get("network_zone").filter(|_| !spec.contains_key("location")),
            "algorithm": spec.get("algorithm").map(|algorithm| json!({"type": algorithm})), "network": ids::wire(spec.get("network")),
            "public_interface": spec.get("public_interface"), "services": list("services", service_body), "targets": list("targets", target_body),
        }))
    }

    async fn update(balancers: &Collection, update: &Update) -> Result<Next, ProviderError> {
        Ok(Steps(balancers, update).next().map_or(Next::Done, Next::Send))
    }

    fn expand(field: &str, value: &mut Value) -> Result<(), Problem> {
        match field {
            "algorithm" if value.get("type").is_some() => *value = value["type"].take(),
            "targets" => *value = flatten(value.take()).into_iter().map(flatten_target).collect(),
            _ => {}
        }
        Ok(())
    }

    fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
        let normalize =
            if field == "services" { service::normalize_service } else { service::normalize_target };
        let mut members = value.as_array_mut().into_iter().flatten().enumerate();
        members.try_for_each(|(index, member)| normalize(&Path::from(field).join(index), member))
    }

    fn validate(spec: &Spec) -> Vec<Problem> {
        let list = |field: &str| spec.get(field).into_iter().flat_map(each);
        let ports: Vec<u64> =
            list("services").filter_map(|service| service["listen_port"].as_u64()).collect();
        let twice = ports.iter().enumerate().find(|(index, port)| ports[..*index].contains(port));
        let twice = twice.map(|(_, port)| {
            Problem::new("services", format!("two services listen on port {port}"), "give each its own")
        });
        let private = [
            ("targets", list("targets").any(|target| target["use_private_ip"] == true)),
            ("public_interface", spec.get("public_interface") == Some(&false.into())),
        ];
        let private = private.into_iter().filter(|(_, private)| *private && !spec.contains_key("network"));
        private
            .map(|(field, _)| {
                Problem::new(field, "private traffic needs a network", "add `network: ${NAME.id}`")
            })
            .chain(twice)
            .collect()
    }

    fn monthly_cost(spec: &Spec, prices: &Value) -> Option<f64> {
        prices::monthly(
            &prices["load_balancer_types"],
            spec.get("load_balancer_type")?.as_str()?,
            spec.get("location"),
        )
    }

    /// Those of Hetzner's own Kubernetes controller are its to keep.
    fn discovery() -> Discovery {
        Discovery::default().excluding("$.labels['hcloud-ccm/service-uid']", None)
    }

    async fn vet(api: &Api, proposal: &Proposal) -> Result<(), ProviderError> {
        if let Some((location, zone)) = proposal.text("location").zip(proposal.text("network_zone"))
            && api.entry("locations", location, None).await?["network_zone"] != zone
        {
            return Err(ProviderError::rejected(format!(
                "{location} is not in the zone {zone}; keep one of the two"
            )));
        }
        let field =
            |name: &str| proposal.spec.get(name).or_else(|| proposal.changed.as_ref()?.spec.get(name));
        let Some(name) = field("load_balancer_type").filter(|name| is_known(name)).and_then(Value::as_str)
        else {
            return Ok(());
        };
        let entry = api.entry("load_balancer_types", name, None).await?;
        for what in ["services", "targets"] {
            let count = field(what).into_iter().flat_map(each).count() as u64;
            if let Some(most) = entry[format!("max_{what}")].as_u64().filter(|most| count > *most) {
                return Err(ProviderError::rejected(format!(
                    "`{name}` takes {most} {what}, and these are {count}; choose a larger type"
                )));
            }
        }
        Ok(())
    }
}
