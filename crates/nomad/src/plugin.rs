//! `nomad.csi_plugin`.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Condition, Kind, Lookup, Page, Problem, ProviderError, Resource, Schema, Spec, Unreadable,
    text::TimeSpan,
    value::{typed, untyped},
};
use drover_http::{Memo, Priority, Request};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Api, entries, number, segment, text};

/// A CSI plugin, which is only read. What depends on it waits until it is as declared.
#[derive(Default, Deserialize, JsonSchema)]
struct Wanted {
    /// The `id` in its job's `csi_plugin` block.
    #[expect(dead_code, reason = "the engine reads it")]
    #[schemars(extend("x-change" = "nothing"))]
    plugin_id: String,
    /// Whether to wait until an instance has reported. Without a wait, a plugin that is absent is an error.
    #[serde(default)]
    #[schemars(extend("x-change" = "nothing"))]
    wait_for_registration: bool,
    /// Whether to wait until it is healthy: all expected instances are, among them a node and any controller that it needs.
    #[serde(default)]
    #[schemars(extend("x-change" = "nothing"))]
    wait_for_healthy: bool,
    /// How many healthy controllers will do, in place of all that are expected. It implies `wait_for_healthy`.
    #[schemars(extend("x-change" = "nothing"))]
    min_controllers: Option<u32>,
    /// How many healthy nodes will do, in place of all that are expected. It implies `wait_for_healthy`.
    #[schemars(range(min = 1), extend("x-change" = "nothing"))]
    min_nodes: Option<u32>,
    /// How long to wait.
    #[schemars(extend("x-change" = "nothing", "default" = "20m"))]
    timeout: Option<TimeSpan>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct State {
    /// Its maker's name for it.
    plugin_provider: String,
    /// Its version.
    plugin_provider_version: String,
    /// Whether it needs a controller, as it or any of its nodes says.
    controller_required: bool,
    /// How many controllers there should be.
    controllers_expected: u64,
    /// How many controllers are healthy.
    controllers_healthy: u64,
    /// How many nodes there should be.
    nodes_expected: u64,
    /// How many nodes are healthy.
    nodes_healthy: u64,
    /// Its nodes in the order of `name`, which is the node's ID, each with `healthy` and `healthy_description`.
    nodes: Vec<Value>,
}

impl Wanted {
    fn health(&self) -> bool {
        self.wait_for_healthy || self.min_controllers.is_some() || self.min_nodes.is_some()
    }
}

impl State {
    /// A plugin exists from the moment that its job does, before any instance has run.
    fn is_registered(&self) -> bool {
        !self.plugin_provider.is_empty() || !self.nodes.is_empty() || self.controllers_healthy > 0
    }

    /// The expected counts can be stale in either direction, so more than expected is healthy too.
    fn is_healthy(&self, wanted: &Wanted) -> bool {
        let controllers = self.controllers_expected.max(self.controller_required.into());
        self.nodes_healthy >= wanted.min_nodes.map_or(self.nodes_expected.max(1), u64::from)
            && self.controllers_healthy >= wanted.min_controllers.map_or(controllers, u64::from)
    }
}

fn observe(id: &str, plugin: &Value) -> Resource {
    let mut nodes: Vec<(&String, &Value)> = entries(&plugin["Nodes"]).collect();
    nodes.sort_by_key(|(id, _)| *id);
    let node = |(id, node): &(&String, &Value)| json!({"name": id, "healthy": node["Healthy"] == true, "healthy_description": text(&node["HealthDescription"])});
    let state = State {
        plugin_provider: text(&plugin["Provider"]).to_owned(),
        plugin_provider_version: text(&plugin["Version"]).to_owned(),
        // The plugin's own flag stays false until a controller has reported.
        controller_required: plugin["ControllerRequired"] == true
            || nodes.iter().any(|(_, node)| node["RequiresControllerPlugin"] == true),
        controllers_expected: number(&plugin["ControllersExpected"]),
        controllers_healthy: number(&plugin["ControllersHealthy"]),
        nodes_expected: number(&plugin["NodesExpected"]),
        nodes_healthy: number(&plugin["NodesHealthy"]),
        nodes: nodes.iter().map(node).collect(),
    };
    let status = match (state.is_healthy(&Wanted::default()), state.is_registered()) {
        (true, _) => "healthy",
        (_, true) => "unhealthy",
        _ => "pending",
    };
    let mut resource = Resource::new(id, id, status);
    (resource.spec, resource.outputs) = (untyped(json!({"plugin_id": id})), untyped(state));
    resource
}

pub(crate) struct Plugins {
    api: Arc<Api>,
    schema: Schema,
    /// However many wait for one plugin, it is read no more often than by one.
    memo: Memo,
}

impl Plugins {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self {
            api,
            schema: Schema::new::<Wanted, State>("nomad.csi_plugin"),
            memo: Memo::new(Duration::from_millis(400)),
        }
    }
}

impl Condition for Plugins {
    fn id_field(&self) -> &'static str {
        "plugin_id"
    }

    fn patience(&self, spec: &Spec) -> Duration {
        let wanted: Wanted = typed(spec).unwrap_or_default();
        let timeout = wanted.timeout.map_or(Duration::from_secs(20 * 60), |span| span.0);
        if wanted.health() || wanted.wait_for_registration { timeout } else { Duration::ZERO }
    }

    fn unmet(&self, spec: &Spec, lookup: &Lookup) -> Option<String> {
        let Lookup::Present(plugin) = lookup else { return Some("Nomad has no such plugin".to_owned()) };
        let (wanted, state): (Wanted, State) =
            (typed(spec).unwrap_or_default(), typed(&plugin.outputs).unwrap_or_default());
        let lack = if wanted.health() {
            (!state.is_healthy(&wanted)).then_some("healthy")
        } else {
            (wanted.wait_for_registration && !state.is_registered()).then_some("registered")
        };
        let needs =
            if state.controller_required && state.controllers_healthy == 0 { " (it needs one)" } else { "" };
        lack.map(|lack| {
            format!(
                "it is not {lack}: controllers {}/{}{needs}, nodes {}/{}",
                state.controllers_healthy,
                state.controllers_expected,
                state.nodes_healthy,
                state.nodes_expected
            )
        })
    }
}

#[async_trait]
impl Kind for Plugins {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        if field == "plugin_id" && text(value).trim_matches('.').is_empty() {
            return Err(Problem::new(
                field,
                "`plugin_id` is empty",
                "give the `id` of the job's `csi_plugin` block",
            ));
        }
        Ok(())
    }

    fn condition(&self) -> Option<&dyn Condition> {
        Some(self)
    }

    /// The list lacks the nodes, and so whether a controller is needed.
    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        let (rows, _) = self
            .api
            .list(Request::get("/plugins").query("type", "csi").priority(Priority::Discovery))
            .await?;
        let mut page = Page::default();
        for (row, lookup) in
            rows.iter().zip(join_all(rows.iter().map(|row| self.read(text(&row["ID"])))).await)
        {
            match lookup {
                Lookup::Present(plugin) => page.resources.push(plugin),
                Lookup::Unknown(error) => page.unreadable.push(Unreadable::new(text(&row["ID"]), error)),
                Lookup::Gone => {}
            }
        }
        Ok(page)
    }

    async fn read(&self, id: &str) -> Lookup {
        let read =
            async { Ok(self.api.find(Request::get(format!("/plugin/csi/{}", segment(id)))).await?.into()) };
        match self.memo.get(id.to_owned(), read).await {
            // Nomad also answers to the start of an ID.
            Ok(plugin) if plugin["ID"] == id => Lookup::Present(observe(id, &plugin)),
            Ok(_) => Lookup::Gone,
            Err(error) => Lookup::Unknown(error),
        }
    }
}
