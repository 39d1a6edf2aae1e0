//! The block of a pool's declaration that names its scheduler. Each scheduler has its own, in the words that its users
//! know, and a pool reads any of them as a [`Scheduling`].

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::TimeSpan;

/// How a pool's machines take part in a scheduler.
#[derive(Debug, Clone)]
pub struct Scheduling {
    /// The scheduler's product name, for messages.
    pub product: &'static str,
    /// The name of its provider in the config.
    pub provider: String,
    /// The attributes that all the pool's nodes are declared to have.
    pub attributes: BTreeMap<String, String>,
    /// The attributes of which one holds the name or the ID of a node's machine, if the user has said which.
    pub declared_identity: Vec<String>,
    /// Those that hold its name otherwise.
    pub default_identity: &'static [&'static str],
    /// Whether the pool's size follows the work.
    pub autoscale: bool,
    /// The percentage of CPU and memory to keep allocated at most.
    pub target: Option<u32>,
    /// Which nodes go first.
    pub strategy: Strategy,
    /// When a drain stops the work that is left, if the user has said.
    pub drain_deadline: Option<Duration>,
    /// Whether daemons run on until their machine is deleted.
    pub spare_daemons: bool,
    /// Whether a deleted machine's node is removed from the scheduler.
    pub purge: bool,
}

/// Which nodes go first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Those with the least allocated.
    #[default]
    LeastBusy,
    /// Only those with no work at all.
    Empty,
    /// Only those with nothing but daemons.
    EmptyIgnoreSystem,
    /// Those that joined last.
    NewestCreateIndex,
    /// Those that joined first.
    OldestCreateIndex,
}

/// The blocks that a pool may have, one for each scheduler.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct SchedulerBlocks {
    /// The Nomad nodes that its machines become. Without this nothing is drained, and only `drover scale` resizes it.
    nomad: Option<Nomad>,
}

impl SchedulerBlocks {
    /// The field of each block, with its scheduler's product name and the way to configure a provider for it.
    pub const FIELDS: [(&str, &str, &str); 1] = [(
        "nomad",
        "Nomad",
        "add one with `type = \"nomad\"` to drover.toml, or with no such file set NOMAD_ADDR",
    )];

    /// What the block that is there says.
    pub fn scheduling(&self) -> Option<Scheduling> {
        self.nomad.as_ref().map(Nomad::scheduling)
    }
}

const STRATEGIES: [&str; 5] =
    ["least_busy", "empty", "empty_ignore_system", "newest_create_index", "oldest_create_index"];

#[derive(Clone, Deserialize, JsonSchema)]
struct Nomad {
    /// The provider's name. Optional while only one is a Nomad.
    #[serde(default)]
    provider: String,
    /// The class that its nodes have.
    node_class: Option<String>,
    /// The node pool that they join.
    #[schemars(extend("default" = "default"))]
    node_pool: Option<String>,
    /// The datacenter that they join.
    datacenter: Option<String>,
    /// The attribute that holds a node's machine's name or ID, such as `meta.server_id`. Without this, its name or host name.
    node_attribute: Option<String>,
    /// Whether its size follows the work.
    #[schemars(extend("default" = true))]
    autoscale: Option<bool>,
    /// The percentage of its CPU and memory to keep allocated at most. Without this, it grows only for work that is blocked.
    #[schemars(range(min = 1, max = 100))]
    target: Option<u32>,
    /// Which nodes go first. With the two `empty` ones, only a roll moves work.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("default" = "least_busy", "enum" = STRATEGIES))]
    node_selector_strategy: Strategy,
    /// When a drain stops the work that is left, and a roll stops waiting for batch work and local data. Without this,
    /// only `--force` and `destroy` stop work, after 15 minutes.
    node_drain_deadline: Option<TimeSpan>,
    /// Whether system jobs run on until the machine is deleted.
    #[serde(default)]
    node_drain_ignore_system_jobs: bool,
    /// Whether a deleted machine's node is purged.
    #[schemars(extend("default" = true))]
    node_purge: Option<bool>,
}

impl Nomad {
    fn scheduling(&self) -> Scheduling {
        let node_pool = self.node_pool.as_deref().unwrap_or("default");
        let mut attributes = BTreeMap::from([("node.pool".to_owned(), node_pool.to_owned())]);
        for (name, value) in [("node.class", &self.node_class), ("node.datacenter", &self.datacenter)] {
            if let Some(value) = value {
                attributes.insert(name.to_owned(), value.clone());
            }
        }
        Scheduling {
            product: "Nomad",
            provider: self.provider.clone(),
            attributes,
            declared_identity: match &self.node_attribute {
                Some(name) => vec![name.clone(), format!("attr.{name}")],
                None => Vec::new(),
            },
            default_identity: &["node.unique.name", "attr.unique.hostname"],
            autoscale: self.autoscale.unwrap_or(true),
            target: self.target,
            strategy: self.node_selector_strategy,
            drain_deadline: self.node_drain_deadline.map(|span| span.0),
            spare_daemons: self.node_drain_ignore_system_jobs,
            purge: self.node_purge.unwrap_or(true),
        }
    }
}
