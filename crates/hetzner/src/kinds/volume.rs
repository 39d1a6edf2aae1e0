//! `hetzner.volume`.

use async_trait::async_trait;
use drover_core::{
    FieldChange, Next, Problem, Proposal, ProviderError, Resource, Schema, Spec, Step, Update,
    value::{scalar_text, untyped},
};
use drover_http::Request;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{Api, decode},
    collection::{Collection, StepExt},
    kind::Rules,
    labels::Labels,
    members, prices,
};

/// A block device for one server in the same location, which attaches it by its `volumes`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct Volume {
    /// Its name, unique in the project.
    name: String,
    /// Its size in GB. It grows in place and never shrinks; the file system has to be grown in the server.
    #[schemars(range(min = 10, max = 10_240))]
    size: u32,
    /// The name or ID of its location, such as `fsn1`.
    #[schemars(extend("x-change" = "replace"))]
    location: String,
    /// The file system to format it with. Without this, it has none.
    #[schemars(extend("enum" = ["ext4", "xfs"], "x-change" = "birth", "x-kept" = true))]
    format: Option<String>,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
    /// Hetzner's own protection against deletion, which also binds other tools.
    #[serde(default)]
    protection: bool,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Its device's path in the server.
    linux_device: Option<String>,
}

/// The ID of the server that has `volume`, or null.
pub(super) fn holder(volume: &Value) -> &Value {
    volume.get("assignee").map_or(&volume["server"], |assignee| &assignee["id"])
}

#[async_trait]
impl Rules for Volume {
    const PLURAL: &'static str = "volumes";

    fn schema() -> Schema {
        Schema::new::<Self, Outputs>("hetzner.volume").holding_data()
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        let server = holder(item);
        resource.status = if server.is_null() { decode(&item["status"])? } else { "attached".to_owned() };
        resource.busy = (item["status"] == "creating").then(|| "it is being created".to_owned());
        resource.spec = untyped(
            json!({"size": item["size"], "location": item["location"]["name"], "format": item["format"]}),
        );
        resource.outputs = untyped(Outputs { linux_device: scalar_text(&item["linux_device"]) });
        resource.private = json!({"location_id": item["location"]["id"], "server": server});
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        Ok(json!({"size": spec.get("size"), "location": spec.get("location"), "format": spec.get("format")}))
    }

    async fn update(volumes: &Collection, update: &Update) -> Result<Next, ProviderError> {
        let resize = update.differs("size").then(|| {
            let step =
                volumes.action(&update.resource.id, "resize", json!({"size": update.spec.get("size")}));
            scalar_text(&update.resource.private["server"])
                .iter()
                .fold(step, |step, server| step.locking("servers", server))
        });
        Ok(resize.map_or(Next::Done, Next::Send))
    }

    async fn unhook(volumes: &Collection, volume: &Resource) -> Result<Option<Step>, ProviderError> {
        let Some(server) = volume.private["server"].as_u64() else { return Ok(None) };
        members::check_own(&volumes.api, volume, "servers", &json!([server])).await?;
        Ok(Some(volumes.action(&volume.id, "detach", Value::Null).locking("servers", &server.to_string())))
    }

    /// Its data goes with it, so it is not replaced under a server that could not take the new one.
    async fn vet(api: &Api, proposal: &Proposal) -> Result<(), ProviderError> {
        let Some(id) = proposal.replaced.as_ref().filter(|_| !proposal.early) else { return Ok(()) };
        let volume = api.call(Request::get(format!("/volumes/{id}"))).await?["volume"].take();
        let moves = proposal.text("location").is_some_and(|location| volume["location"]["name"] != location);
        match holder(&volume) {
            server if moves && !server.is_null() => Err(ProviderError::rejected(format!(
                "server {server} in {} has it, and could not attach the new one; take it out of that server's `volumes`, or move both",
                volume["location"]["name"]
            ))),
            _ => Ok(()),
        }
    }

    fn expand(field: &str, value: &mut Value) -> Result<(), Problem> {
        if let ("size", Some(text)) = (field, value.as_str()) {
            let upper = text.trim().to_ascii_uppercase();
            *value =
                ["GIB", "GB", "G"].iter().find_map(|unit| upper.strip_suffix(unit)).unwrap_or(text).into();
        }
        Ok(())
    }

    fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
        let allowed = |name: &str| {
            name.len() <= 64 && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
        };
        if field == "name" && !value.as_str().is_some_and(allowed) {
            return Err(Problem::new(
                field,
                format!("{value} cannot be a volume's name"),
                "use up to 64 letters, digits, `.`, `_` or `-`",
            ));
        }
        Ok(())
    }

    fn refuse_change(FieldChange { path, old, new, .. }: &FieldChange) -> Option<String> {
        let shrinks = path.field() == "size" && new.as_u64().is_some_and(|new| Some(new) < old.as_u64());
        shrinks.then(|| format!("`size` cannot shrink from {old} to {new} GB, since Hetzner only grows volumes; declare {old} or more"))
    }

    fn monthly_cost(spec: &Spec, prices: &Value) -> Option<f64> {
        Some(spec.get("size")?.as_f64()? * prices::net(&prices["volume"]["price_per_gb_month"])?)
    }
}
