//! `nomad.node`.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Condition, Kind, Lookup, Page, ProviderError, Resource, Schema, Spec, text::parse_duration,
    value::untyped,
};
use drover_http::{Priority, Request};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{Api, text},
    node::{describe, fetch},
    wire,
};

/// A client node, which is only read. What depends on it waits until it is ready and eligible.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Wanted {
    /// Its ID.
    #[schemars(extend("x-change" = "nothing"))]
    node_id: String,
    /// How long to wait. Without this, a node that is not ready is an error.
    #[schemars(extend("x-change" = "nothing"))]
    timeout: Option<drover_core::text::TimeSpan>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Its name.
    name: String,
    /// Its class.
    node_class: String,
    /// Its node pool.
    node_pool: String,
    /// Its datacenter.
    datacenter: String,
    /// The address at which the servers see it.
    ip: Option<String>,
    /// The MHz that it offers.
    cpu: u64,
    /// The MiB that it offers.
    memory: u64,
}

/// It takes a row of the list as well as a whole node.
fn observe(raw: &wire::Node) -> Resource {
    let node = describe(raw);
    let status = match raw.status.as_str() {
        "ready" if node.is_draining() => "draining",
        "ready" if !node.eligible => "ineligible",
        other => other,
    };
    let mut resource = Resource::new(&node.id, &node.name, status);
    let labels =
        [("node_class", &raw.node_class), ("node_pool", &raw.node_pool), ("datacenter", &raw.datacenter)];
    for (key, value) in labels.into_iter().filter(|(_, value)| !value.is_empty()) {
        resource.labels.insert(key.to_owned(), value.clone());
    }
    let http_host = raw.http_address.as_deref().and_then(|address| Some(address.rsplit_once(':')?.0));
    resource.spec = untyped(json!({"node_id": node.id}));
    resource.outputs = untyped(Outputs {
        name: node.name,
        node_class: raw.node_class.clone(),
        node_pool: raw.node_pool.clone(),
        datacenter: raw.datacenter.clone(),
        ip: raw.address.as_deref().or(http_host).map(|ip| ip.trim_matches(['[', ']']).to_owned()),
        cpu: node.capacity.room.cpu,
        memory: node.capacity.room.memory,
    });
    resource
}

pub(crate) struct Nodes {
    api: Arc<Api>,
    schema: Schema,
}

impl Nodes {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self { api, schema: Schema::new::<Wanted, Outputs>("nomad.node") }
    }
}

impl Condition for Nodes {
    fn id_field(&self) -> &'static str {
        "node_id"
    }

    fn patience(&self, spec: &Spec) -> Duration {
        spec.get("timeout").and_then(|timeout| parse_duration(text(timeout)).ok()).unwrap_or_default()
    }

    fn unmet(&self, _spec: &Spec, lookup: &Lookup) -> Option<String> {
        let Lookup::Present(node) = lookup else { return Some("Nomad has no such node".to_owned()) };
        (node.status != "ready").then(|| format!("it is {}", node.status))
    }
}

#[async_trait]
impl Kind for Nodes {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn condition(&self) -> Option<&dyn Condition> {
        Some(self)
    }

    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        let (rows, _) = self
            .api
            .rows(Request::get("/nodes").query("resources", true).priority(Priority::Discovery))
            .await?;
        Ok(Page::new(rows.iter().map(observe).collect(), None))
    }

    async fn read(&self, id: &str) -> Lookup {
        fetch(&self.api, id).await.map_or_else(Lookup::Unknown, |node| {
            node.map_or(Lookup::Gone, |node| Lookup::Present(observe(&node)))
        })
    }
}
