//! `hetzner.network`.

use std::net::IpAddr;

use async_trait::async_trait;
use drover_core::{
    FieldChange, Next, Path, Problem, Proposal, ProviderError, Resource, Schema, Spec, Step, Update,
    value::untyped,
};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{
    api::Api,
    cidr,
    collection::{Collection, StepExt},
    ids::each,
    kind::Rules,
    labels::Labels,
    members,
};

/// A private network. Servers join it by their `networks`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct Network {
    /// Its name, unique in the project.
    name: String,
    /// A private IPv4 range of at least /24. A shorter prefix on the same base is changed in place;
    /// anything else replaces the network.
    ip_range: String,
    /// Its subnets. A server needs one in its own zone.
    #[schemars(extend("x-set" = true, "default" = []))]
    subnets: Option<Vec<Subnet>>,
    /// Its routes. Those that others add, such as a Kubernetes controller, are left alone.
    #[schemars(extend("x-shared" = true, "default" = []))]
    routes: Option<Vec<Route>>,
    /// Whether a vSwitch sees the routes.
    #[serde(default)]
    expose_routes_to_vswitch: bool,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
    /// Hetzner's own protection against deletion, which also binds other tools.
    #[serde(default)]
    protection: bool,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Subnet {
    /// Its range, of at least /30, inside the network's.
    ip_range: String,
    /// Its zone, such as `eu-central`. All subnets of a network share one.
    network_zone: String,
    /// What it is for. `server` is the old name of `cloud`.
    #[schemars(rename = "type", extend("enum" = ["cloud", "server", "vswitch"], "default" = "cloud"))]
    kind: Option<String>,
    /// The ID of the vSwitch, for that type.
    vswitch_id: Option<u32>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Route {
    /// The range that it leads to.
    destination: String,
    /// The address in the network that traffic goes through.
    gateway: String,
}

fn modernize(subnet: &mut Value) {
    if subnet["type"] == "server" {
        subnet["type"] = "cloud".into();
    }
}

fn subnet_body(subnet: &Value) -> Value {
    let mut body = subnet.clone();
    body["type"] = subnet.get("type").cloned().unwrap_or("cloud".into());
    body
}

/// Checks a private IPv4 range whose prefix is at most `longest`.
fn private_range(at: &Path, value: &mut Value, longest: u8) -> Result<(), Problem> {
    match cidr::normalize(at, value)? {
        IpNet::V4(range)
            if range.network().is_private()
                && range.broadcast().is_private()
                && range.prefix_len() <= longest =>
        {
            Ok(())
        }
        range => Err(Problem::new(
            at.clone(),
            format!("`{range}` is not a private IPv4 range of at least /{longest}"),
            "take one inside 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16",
        )),
    }
}

#[async_trait]
impl Rules for Network {
    const PLURAL: &'static str = "networks";
    const EDITABLE: &'static [&'static str] = &["expose_routes_to_vswitch"];

    fn schema() -> Schema {
        Schema::new::<Self, ()>("hetzner.network")
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        let mut subnets: Vec<Value> = each(&item["subnets"]).cloned().collect();
        subnets.iter_mut().for_each(modernize);
        resource.spec = untyped(json!({
            "ip_range": item["ip_range"], "subnets": subnets, "routes": item["routes"], "expose_routes_to_vswitch": item["expose_routes_to_vswitch"],
        }));
        resource.private = json!({"servers": item["servers"], "load_balancers": item["load_balancers"]});
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        let subnets: Vec<Value> = spec.get("subnets").into_iter().flat_map(each).map(subnet_body).collect();
        Ok(json!({
            "ip_range": spec.get("ip_range"), "subnets": subnets, "routes": spec.get("routes"),
            "expose_routes_to_vswitch": spec.get("expose_routes_to_vswitch"),
        }))
    }

    async fn update(networks: &Collection, update: &Update) -> Result<Next, ProviderError> {
        let action = |name: &str, body: Value| networks.action(&update.resource.id, name, body);
        let ((old_subnets, new_subnets), (old_routes, new_routes)) =
            (update.members("subnets"), update.members("routes"));
        let step = (update
            .differs("ip_range")
            .then(|| action("change_ip_range", json!({"ip_range": update.spec.get("ip_range")}))))
        .or_else(|| {
            old_routes
                .first()
                .map(|route| action("delete_route", (*route).clone()).about(&route["destination"]))
        })
        .or_else(|| {
            old_subnets.first().map(|subnet| {
                action("delete_subnet", json!({"ip_range": subnet["ip_range"]})).about(&subnet["ip_range"])
            })
        })
        .or_else(|| {
            new_subnets
                .first()
                .map(|subnet| action("add_subnet", subnet_body(subnet)).about(&subnet["ip_range"]))
        })
        .or_else(|| {
            new_routes.first().map(|route| action("add_route", (*route).clone()).about(&route["destination"]))
        });
        Ok(step.map_or(Next::Done, Next::Send))
    }

    /// Deleting a network detaches its members without a word.
    async fn unhook(networks: &Collection, network: &Resource) -> Result<Option<Step>, ProviderError> {
        for plural in ["servers", "load_balancers"] {
            members::check_own(&networks.api, network, plural, &network.private[plural]).await?;
        }
        Ok(None)
    }

    /// A subnet cannot go while an address in it is in use.
    async fn vet(api: &Api, proposal: &Proposal) -> Result<(), ProviderError> {
        let (Some(network), Some(subnets), false) =
            (&proposal.changed, proposal.known("subnets"), proposal.early)
        else {
            return Ok(());
        };
        let old = network.spec.get("subnets").into_iter().flat_map(each);
        let doomed: Vec<IpNet> = old
            .filter(|old| !each(subnets).any(|new| new == *old))
            .filter_map(|old| cidr::parse(&old["ip_range"]))
            .collect();
        for id in each(&network.private["servers"]).filter(|_| !doomed.is_empty()) {
            let server = api.entry("servers", &id.to_string(), None).await?;
            let nets =
                each(&server["private_net"]).filter(|net| net["network"].as_u64() == network.id.parse().ok());
            let mut addresses = nets.filter_map(|net| net["ip"].as_str()?.parse::<IpAddr>().ok());
            if let Some(range) = addresses.find_map(|ip| doomed.iter().find(|range| range.contains(&ip))) {
                return Err(ProviderError::rejected(format!(
                    "server {} has an address in the subnet {range}; keep that subnet, or take the server out of the network first",
                    server["name"]
                )));
            }
        }
        Ok(())
    }

    fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
        if field == "ip_range" {
            return private_range(&field.into(), value, 24);
        }
        for (index, member) in value.as_array_mut().into_iter().flatten().enumerate() {
            let at = Path::from(field).join(index);
            if field == "subnets" {
                modernize(member);
                member["network_zone"] = member["network_zone"].as_str().map(str::to_ascii_lowercase).into();
                private_range(&at.join("ip_range"), &mut member["ip_range"], 30)?;
            } else {
                cidr::normalize(&at.join("destination"), &mut member["destination"])?;
                cidr::normalize_address(&at.join("gateway"), &mut member["gateway"])?;
            }
        }
        Ok(())
    }

    fn validate(spec: &Spec) -> Vec<Problem> {
        let whole = spec.get("ip_range").and_then(cidr::parse);
        let (mut problems, mut earlier) = (Vec::new(), Vec::<IpNet>::new());
        for (index, subnet) in spec.get("subnets").into_iter().flat_map(each).enumerate() {
            let (at, Some(range)) = (Path::from("subnets").join(index), cidr::parse(&subnet["ip_range"]))
            else {
                continue;
            };
            if let Some(whole) = whole.filter(|whole| !whole.contains(&range)) {
                problems.push(Problem::new(
                    at,
                    format!("the subnet {range} is not inside {whole}"),
                    "move it, or widen `ip_range`",
                ));
            } else if let Some(other) =
                earlier.iter().find(|other| other.contains(&range) || range.contains(*other))
            {
                problems.push(Problem::new(
                    at,
                    format!("the subnets {other} and {range} overlap"),
                    "give each its own range",
                ));
            }
            earlier.push(range);
        }
        problems
    }

    fn forces_replacement(FieldChange { path, old, new, .. }: &FieldChange) -> bool {
        let widens = cidr::parse(old)
            .zip(cidr::parse(new))
            .is_some_and(|(old, new)| old.network() == new.network() && new.contains(&old));
        path.field() == "ip_range" && !widens
    }
}
