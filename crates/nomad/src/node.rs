//! `nomad.node`, and a node as pools see it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Condition, Kind, Lookup, Page, ProviderError, Resource, Schema, Spec,
    scheduler::{Attributes, Drain, DrainState, Node, NodeState, Room},
    text::parse_duration,
    value::untyped,
};
use drover_http::{Priority, Request};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{Api, entries, number, segment, text};

/// The key in a drain's metadata that holds our tag.
pub(crate) const TAG: &str = "drover";

pub(crate) fn room(resources: &Value) -> Room {
    Room::new(number(&resources["Cpu"]["CpuShares"]), number(&resources["Memory"]["MemoryMB"]))
}

/// One node, or `None` if there is none with this ID.
pub(crate) async fn fetch(api: &Api, id: &str) -> Result<Option<Value>, ProviderError> {
    // Nomad answers anything but a UUID with a 500.
    if id.len() != 36 {
        return Ok(None);
    }
    api.find(Request::get(format!("/node/{}", segment(id)))).await
}

/// A node with none of its work.
pub(crate) fn describe(node: &Value) -> Node {
    let own = [
        ("unique.id", "ID"),
        ("unique.name", "Name"),
        ("class", "NodeClass"),
        ("pool", "NodePool"),
        ("datacenter", "Datacenter"),
    ];
    let mut attributes: Attributes =
        own.map(|(name, key)| (format!("node.{name}"), text(&node[key]).to_owned())).into();
    for (prefix, key) in [("attr", "Attributes"), ("meta", "Meta"), ("volume", "HostVolumes")] {
        attributes.extend(
            entries(&node[key]).map(|(name, value)| (format!("{prefix}.{name}"), text(value).to_owned())),
        );
    }
    let last = &node["LastDrain"];
    let state = match text(&last["Status"]) {
        _ if node["DrainStrategy"].is_object() => Some(DrainState::Running),
        "complete" => Some(DrainState::Complete),
        "canceled" => Some(DrainState::Cancelled),
        _ => None,
    };
    Node {
        id: text(&node["ID"]).to_owned(),
        name: text(&node["Name"]).to_owned(),
        state: match text(&node["Status"]) {
            "ready" => NodeState::Ready,
            "initializing" => NodeState::Starting,
            "down" => NodeState::Down,
            _ => NodeState::Unknown,
        },
        eligible: node["SchedulingEligibility"] == "eligible",
        seniority: number(&node["CreateIndex"]),
        attributes: Arc::new(attributes),
        room: room(&node["NodeResources"]).less(room(&node["ReservedResources"])),
        drain: state.map(|state| Drain { tag: last["Meta"][TAG].as_str().map(str::to_owned), state }),
        workloads: Vec::new(),
    }
}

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
fn observe(raw: &Value) -> Resource {
    let node = describe(raw);
    let status = match text(&raw["Status"]) {
        "ready" if raw["Drain"] == true || node.is_draining() => "draining",
        "ready" if !node.eligible => "ineligible",
        other => other,
    };
    let mut resource = Resource::new(&node.id, &node.name, status);
    let [node_class, node_pool, datacenter] =
        ["NodeClass", "NodePool", "Datacenter"].map(|key| text(&raw[key]).to_owned());
    let labels = [("node_class", &node_class), ("node_pool", &node_pool), ("datacenter", &datacenter)];
    resource.labels = labels
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| ((*key).to_owned(), (*value).clone()))
        .collect();
    let ip = raw["Address"]
        .as_str()
        .or(raw["HTTPAddr"].as_str().and_then(|address| Some(address.rsplit_once(':')?.0)));
    let (ip, Room { cpu, memory, .. }) = (ip.map(|ip| ip.trim_matches(['[', ']']).to_owned()), node.room);
    resource.spec = untyped(json!({"node_id": node.id}));
    resource.outputs =
        untyped(Outputs { name: node.name, node_class, node_pool, datacenter, ip, cpu, memory });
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
            .list(Request::get("/nodes").query("resources", true).priority(Priority::Discovery))
            .await?;
        Ok(Page::new(rows.iter().map(observe).collect(), None))
    }

    async fn read(&self, id: &str) -> Lookup {
        fetch(&self.api, id).await.map_or_else(Lookup::Unknown, |node| {
            node.map_or(Lookup::Gone, |node| Lookup::Present(observe(&node)))
        })
    }
}
