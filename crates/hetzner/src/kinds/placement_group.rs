//! `hetzner.placement_group`.

use async_trait::async_trait;
use drover_core::{ProviderError, Resource, Schema, Spec, Step, value::untyped};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{
    collection::{Collection, StepExt},
    kind::Rules,
    labels::Labels,
    members,
};

/// A group of up to 10 servers that run on different hosts. A server joins by its `placement_group`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct PlacementGroup {
    /// Its name, unique in the project.
    name: String,
    /// How it places them.
    #[schemars(rename = "type", extend("enum" = ["spread"], "default" = "spread", "x-change" = "replace"))]
    kind: Option<String>,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
}

#[async_trait]
impl Rules for PlacementGroup {
    const PLURAL: &'static str = "placement_groups";

    fn schema() -> Schema {
        Schema::new::<Self, ()>("hetzner.placement_group")
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        resource.spec = untyped(json!({"type": item["type"]}));
        resource.private = json!({"servers": item["servers"]});
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        Ok(json!({"type": spec.get("type").unwrap_or(&"spread".into())}))
    }

    async fn unhook(groups: &Collection, group: &Resource) -> Result<Option<Step>, ProviderError> {
        let servers = &group.private["servers"];
        members::check_own(&groups.api, group, "servers", servers).await?;
        let leave = |id: &Value| {
            Collection::action_on("servers", &id.to_string(), "remove_from_placement_group", Value::Null)
                .about(id)
        };
        Ok(servers.get(0).map(leave))
    }
}
