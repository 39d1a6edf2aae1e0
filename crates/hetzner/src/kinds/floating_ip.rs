//! `hetzner.floating_ip`.

use async_trait::async_trait;
use drover_core::{Next, ProviderError, Resource, Schema, Spec, Step, Update, cloud::Roles, value::untyped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::decode,
    collection::{Collection, StepExt},
    ids,
    kind::Rules,
    kubernetes,
    labels::Labels,
    members, prices,
};

/// A public address that can move between servers. The server has to configure it itself.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct FloatingIp {
    /// Its name, unique in the project.
    name: String,
    /// The address family.
    #[schemars(rename = "type", extend("enum" = ["ipv4", "ipv6"], "default" = "ipv4", "x-change" = "replace", "x-kept" = true))]
    kind: Option<String>,
    /// The name or ID of the location that it is routed through.
    #[schemars(extend("x-change" = "replace", "x-kept" = true, "x-needed" = "server"))]
    home_location: Option<String>,
    /// The ID of the server that has it. Leave this out if something else moves it.
    #[schemars(extend("x-refers" = "hetzner.server"))]
    server: Option<String>,
    /// What it is for.
    #[schemars(extend("default" = ""))]
    description: Option<String>,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
    /// Hetzner's own protection against deletion, which also binds other tools.
    #[serde(default)]
    protection: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Outputs {
    /// The address, or for IPv6 the network.
    ip: String,
}

fn family(spec: &Spec) -> &str {
    spec.get("type").and_then(Value::as_str).unwrap_or("ipv4")
}

fn unassign(addresses: &Collection, address: &Resource) -> Option<Step> {
    let server = address.spec.get("server")?.as_str()?;
    Some(addresses.action(&address.id, "unassign", Value::Null).locking("servers", server))
}

#[async_trait]
impl Rules for FloatingIp {
    const PLURAL: &'static str = "floating_ips";
    const EDITABLE: &'static [&'static str] = &["description"];

    fn schema() -> Schema {
        Schema::new::<Self, Outputs>("hetzner.floating_ip")
    }

    fn roles() -> Roles<'static> {
        Roles { movable: Some(&kubernetes::FloatingIps), ..Roles::default() }
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        let home = &item["home_location"];
        resource.spec = untyped(
            json!({"type": item["type"], "home_location": home["name"], "server": item["server"], "description": item["description"]}),
        );
        resource.outputs = untyped(decode::<Outputs>(item)?);
        resource.private = json!({"home_location_id": home["id"]});
        if !item["server"].is_null() {
            resource.status = "assigned".to_owned();
        }
        resource
            .warnings
            .extend((item["blocked"] == true).then(|| "Hetzner has blocked this address".to_owned()));
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        // The API takes one of the two. With both declared, the assignment follows as a step of its own.
        let server = spec.get("server").filter(|_| !spec.contains_key("home_location"));
        Ok(
            json!({"type": family(spec), "home_location": spec.get("home_location"), "server": ids::wire(server), "description": spec.get("description")}),
        )
    }

    fn create_sets_all(spec: &Spec) -> bool {
        !(spec.contains_key("server") && spec.contains_key("home_location"))
    }

    async fn update(addresses: &Collection, update: &Update) -> Result<Next, ProviderError> {
        // Whether `assign` can move an address directly is not documented.
        let assign = || {
            let server = update.spec.get("server")?;
            Some(
                addresses
                    .action(&update.resource.id, "assign", json!({"server": ids::wire(Some(server))}))
                    .locking("servers", server.as_str()?),
            )
        };
        let step = update.differs("server").then(|| unassign(addresses, &update.resource).or_else(assign));
        Ok(step.flatten().map_or(Next::Done, Next::Send))
    }

    async fn unhook(addresses: &Collection, address: &Resource) -> Result<Option<Step>, ProviderError> {
        let holder = address.spec.get("server").map(|server| ids::wire(Some(server)));
        members::check_own(&addresses.api, address, "servers", &holder.into_iter().collect()).await?;
        Ok(unassign(addresses, address))
    }

    fn monthly_cost(spec: &Spec, prices: &Value) -> Option<f64> {
        prices::monthly(&prices["floating_ips"], family(spec), spec.get("home_location"))
    }
}
