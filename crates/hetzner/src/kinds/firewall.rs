//! `hetzner.firewall`.

use async_trait::async_trait;
use drover_core::{
    Next, Path, Problem, ProviderError, Resource, Schema, Selector, Spec, Step, Update,
    value::{flatten, untyped},
};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{
    cidr,
    collection::{Collection, StepExt},
    ids::{each, pluck},
    kind::Rules,
    labels::Labels,
    members,
};

const MAX_RULES: usize = 50;
const MAX_RANGES: usize = 100;

/// A firewall on the public interface. With no `in` rule it drops all that comes in, and with no
/// `out` rule it lets everything out.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct Firewall {
    /// Its name, unique in the project.
    name: String,
    /// Up to 50 rules, which are all set in one step.
    #[schemars(extend("x-set" = true, "default" = []))]
    rules: Option<Vec<Rule>>,
    /// Label selectors, such as `role=web`, whose servers it guards. Single servers name it in their `firewalls`.
    #[schemars(extend("x-set" = true, "x-shorthand" = true, "default" = []))]
    apply_to: Option<Vec<String>>,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Rule {
    /// Which way the traffic goes.
    #[schemars(extend("enum" = ["in", "out"]))]
    direction: String,
    /// Its protocol.
    #[schemars(extend("enum" = ["tcp", "udp", "icmp", "esp", "gre"]))]
    protocol: String,
    /// For `tcp` and `udp`: a port, a range such as `1024-5000`, or `any`.
    port: Option<String>,
    /// For `in`: the addresses and ranges that it may come from.
    #[schemars(extend("x-set" = true, "default" = []))]
    source_ips: Option<Vec<String>>,
    /// For `out`: those that it may go to.
    #[schemars(extend("x-set" = true, "default" = []))]
    destination_ips: Option<Vec<String>>,
    /// What it is for.
    #[schemars(extend("default" = ""))]
    description: Option<String>,
}

/// The one spelling of a port or a range of them.
fn ports(text: &str) -> Option<String> {
    let text = if text.eq_ignore_ascii_case("any") { "1-65535" } else { text };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last)
        .then(|| if first == last { first.to_string() } else { format!("{first}-{last}") })
}

fn normalize_rule(at: &Path, rule: &mut Value) -> Result<(), Problem> {
    let wrong = |key: &str, message: String, help: &str| Err(Problem::new(at.join(key), message, help));
    let has_ports = rule["protocol"] == "tcp" || rule["protocol"] == "udp";
    match (has_ports, rule["port"].as_str().map(ports)) {
        (true, Some(Some(spelt))) => rule["port"] = spelt.into(),
        (true, _) => {
            return wrong(
                "port",
                format!("a {} rule needs a valid `port`", rule["protocol"]),
                "write `443`, `1024-5000` or `any`",
            );
        }
        (false, Some(_)) => {
            return wrong("port", format!("{} has no ports", rule["protocol"]), "remove `port`");
        }
        (false, None) => {}
    }
    let (used, unused) = if rule["direction"] == "in" {
        ("source_ips", "destination_ips")
    } else {
        ("destination_ips", "source_ips")
    };
    if each(&rule[unused]).next().is_some() || !(1..=MAX_RANGES).contains(&each(&rule[used]).count()) {
        let message =
            format!("a rule for {} takes 1 to {MAX_RANGES} `{used}`, and no `{unused}`", rule["direction"]);
        return wrong(used, message, "for anywhere, write `[0.0.0.0/0, \"::/0\"]`");
    }
    rule[used]
        .as_array_mut()
        .into_iter()
        .flatten()
        .try_for_each(|range| cidr::normalize(&at.join(used), range).map(drop))
}

fn by_selector(selector: &Value) -> Value {
    json!({"type": "label_selector", "label_selector": {"selector": selector}})
}

/// The step that puts the firewall `id` on one server, or takes it off.
pub(super) fn on_server(id: &str, server: &str, apply: bool) -> Step {
    let (name, key) =
        if apply { ("apply_to_resources", "apply_to") } else { ("remove_from_resources", "remove_from") };
    let body = json!({key: [{"type": "server", "server": {"id": crate::ids::wire(Some(&server.into()))}}]});
    Collection::action_on(Firewall::PLURAL, id, name, body).locking("servers", server)
}

#[async_trait]
impl Rules for Firewall {
    const PLURAL: &'static str = "firewalls";

    fn schema() -> Schema {
        Schema::new::<Self, ()>("hetzner.firewall")
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        let mut rules: Vec<Value> = each(&item["rules"]).cloned().collect();
        // One that our checks would refuse is still what is there.
        rules.iter_mut().for_each(|rule| drop(normalize_rule(&Path::default(), rule)));
        let uses = &item["applied_to"];
        resource.spec = untyped(json!({"rules": rules, "apply_to": pluck(uses, "/label_selector/selector")}));
        let selected: Vec<Value> =
            flatten(each(uses).map(|one| pluck(&one["applied_to_resources"], "/server/id")).collect());
        resource.private = json!({"servers": pluck(uses, "/server/id"), "selected": selected});
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        Ok(
            json!({"rules": spec.get("rules"), "apply_to": spec.get("apply_to").into_iter().flat_map(each).map(by_selector).collect::<Value>()}),
        )
    }

    async fn update(firewalls: &Collection, update: &Update) -> Result<Next, ProviderError> {
        let action =
            |name: &str, body: Value| Ok(Next::Send(firewalls.action(&update.resource.id, name, body)));
        let [old, new] = <[Vec<&Value>; 2]>::from(update.members("apply_to"))
            .map(|list| list.into_iter().map(by_selector).collect::<Vec<_>>());
        // New selectors go on before old ones come off, so that no server is ever unguarded between.
        match (update.differs("rules"), new.is_empty(), old.is_empty()) {
            (true, ..) => action("set_rules", json!({"rules": update.wanted().get("rules")})),
            (_, false, _) => action("apply_to_resources", json!({"apply_to": new})),
            (.., false) => action("remove_from_resources", json!({"remove_from": old})),
            _ => Ok(Next::Done),
        }
    }

    async fn unhook(firewalls: &Collection, firewall: &Resource) -> Result<Option<Step>, ProviderError> {
        for servers in ["servers", "selected"] {
            members::check_own(&firewalls.api, firewall, "servers", &firewall.private[servers]).await?;
        }
        let direct =
            each(&firewall.private["servers"]).map(|id| json!({"type": "server", "server": {"id": id}}));
        let uses: Vec<Value> =
            firewall.spec.get("apply_to").into_iter().flat_map(each).map(by_selector).chain(direct).collect();
        Ok((!uses.is_empty())
            .then(|| firewalls.action(&firewall.id, "remove_from_resources", json!({"remove_from": uses}))))
    }

    /// `apply_to` as the API and Terraform spell it.
    fn expand(field: &str, value: &mut Value) -> Result<(), Problem> {
        if field != "apply_to" {
            return Ok(());
        }
        let selector = |entry: Value| match (entry.is_object(), entry.get("label_selector")) {
            (false, _) => Ok(entry),
            (true, Some(selector)) => Ok(selector.get("selector").unwrap_or(selector).clone()),
            (true, None) => Err(Problem::new(
                field,
                "`apply_to` takes only label selectors",
                "name the firewall in that server's `firewalls`",
            )),
        };
        *value = flatten(value.take()).into_iter().map(selector).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
        for (index, member) in value.as_array_mut().into_iter().flatten().enumerate() {
            let at = Path::from(field).join(index);
            match member.as_str().map(str::parse::<Selector>) {
                Some(Ok(selector)) if selector != Selector::default() => {}
                Some(other) => {
                    return Err(Problem::new(
                        at,
                        other.err().unwrap_or("a selector is empty".to_owned()),
                        "write it like `role=web`",
                    ));
                }
                None if index >= MAX_RULES => {
                    return Err(Problem::new(
                        at,
                        format!("a firewall takes {MAX_RULES} rules"),
                        "split it in two",
                    ));
                }
                None => normalize_rule(&at, member)?,
            }
        }
        Ok(())
    }
}
