//! What a pool's declaration says.

use std::{collections::BTreeSet, time::Duration};

use drover_core::{Path, Record, Schema, SecretFields, Spec, text::TimeSpan};
use drover_plan::Catalog;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::tags::{Template, digest};

/// A number of like machines, which Drover names, makes and deletes. See [pools](pools.md).
#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Pool {
    /// The fewest machines.
    #[serde(default)]
    #[schemars(range(max = 10_000))]
    pub(crate) min: u32,
    /// The most machines, not counting those that are being drained.
    #[schemars(range(max = 10_000))]
    pub(crate) max: u32,
    /// Where its machines come from. They are filled in order, and emptied in reverse.
    pub(crate) sources: Vec<Source>,
    /// What its machines' names start with. Without this, the pool's own name.
    #[schemars(length(max = 49))]
    pub(crate) name: Option<String>,
    /// The Nomad nodes that its machines become. Without this nothing is drained, and only `drover scale` resizes it.
    pub(crate) nomad: Option<Nomad>,
    /// A label selector, such as `group-id=workers`. Unmanaged machines of a source's kind that match become members.
    pub(crate) take_over: Option<String>,
    /// How long machines must have been spare, and the pool not grown, before it shrinks by itself.
    #[schemars(extend("default" = "5m"))]
    pub(crate) cooldown: Option<TimeSpan>,
    /// The least time between two automatic orders for more machines.
    #[schemars(extend("default" = "10s"))]
    pub(crate) scale_out_cooldown: Option<TimeSpan>,
    /// How long a machine may be stopped, down or not joined before it is replaced.
    #[schemars(extend("default" = "10m"))]
    pub(crate) join_timeout: Option<TimeSpan>,
    /// How many machines a changed template replaces at once; 0 for never. It also bounds the busy nodes that shrinking drains at once.
    #[schemars(range(max = 1000), extend("default" = 1))]
    pub(crate) disruption_budget: Option<u32>,
    /// Whether shrinking by itself waits for the last five minutes of a machine's paid hour.
    #[serde(default)]
    pub(crate) use_paid_hour: bool,
    /// Whether it only says what it would do.
    #[serde(default)]
    pub(crate) dry_run: bool,
    /// Whether it does nothing. Pausing calls its drains off.
    #[serde(default)]
    pub(crate) paused: bool,
    /// Whether it is within its limits, with no machine of an older template. An apply waits for that, so leave it out.
    #[schemars(extend("default" = true, "x-assumed" = true))]
    #[expect(dead_code, reason = "the planner compares it")]
    converged: Option<bool>,
    /// These three serve the Nomad Autoscaler's plugin, and no manifest has them.
    #[schemars(skip)]
    pub(crate) hex_digits: Option<usize>,
    #[serde(default)]
    #[schemars(skip)]
    pub(crate) spare_ineligible: bool,
    #[serde(default)]
    #[schemars(skip)]
    pub(crate) never_replace: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Source {
    /// A kind of machine: `hetzner.server`, `proxmox.vm` or `proxmox.lxc`.
    pub(crate) kind: String,
    /// The provider's name. Optional while only one has this kind.
    #[serde(default)]
    pub(crate) provider: String,
    /// The most machines from here.
    pub(crate) max: Option<u32>,
    /// That kind's fields, without a name or anything else that only one machine can have. A change rolls the pool.
    pub(crate) spec: Spec,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Nomad {
    /// The provider's name. Optional while only one is a Nomad.
    #[serde(default)]
    pub(crate) provider: String,
    /// The class that its nodes have.
    pub(crate) node_class: Option<String>,
    /// The node pool that they join.
    #[schemars(extend("default" = "default"))]
    pub(crate) node_pool: Option<String>,
    /// The datacenter that they join.
    pub(crate) datacenter: Option<String>,
    /// The attribute that holds a node's machine's name or ID, such as `meta.server_id`. Without this, its name or host name.
    pub(crate) node_attribute: Option<String>,
    /// Whether its size follows the work.
    #[schemars(extend("default" = true))]
    pub(crate) autoscale: Option<bool>,
    /// The percentage of its CPU and memory to keep allocated at most. Without this, it grows only for work that is blocked.
    #[schemars(range(min = 1, max = 100))]
    pub(crate) target: Option<u32>,
    /// Which nodes go first. The two `empty` ones never drain work.
    #[serde(default)]
    #[schemars(with = "Option<String>", extend("default" = "least_busy", "enum" = STRATEGIES))]
    pub(crate) node_selector_strategy: Strategy,
    /// When a drain stops the work that is left.
    #[schemars(extend("default" = "15m"))]
    pub(crate) node_drain_deadline: Option<TimeSpan>,
    /// Whether system jobs run on until the machine is deleted.
    #[serde(default)]
    pub(crate) node_drain_ignore_system_jobs: bool,
    /// Whether a deleted machine's node is purged.
    #[schemars(extend("default" = true))]
    pub(crate) node_purge: Option<bool>,
}

const STRATEGIES: [&str; 5] =
    ["least_busy", "empty", "empty_ignore_system", "newest_create_index", "oldest_create_index"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Strategy {
    #[default]
    LeastBusy,
    Empty,
    EmptyIgnoreSystem,
    NewestCreateIndex,
    OldestCreateIndex,
}

fn seconds(span: Option<TimeSpan>, default: u64) -> u64 {
    span.map_or(default, |span| span.0.as_secs())
}

impl Pool {
    pub(crate) fn cooldown(&self) -> u64 {
        seconds(self.cooldown, 300)
    }

    pub(crate) fn scale_out_cooldown(&self) -> u64 {
        seconds(self.scale_out_cooldown, 10)
    }

    pub(crate) fn join_timeout(&self) -> u64 {
        seconds(self.join_timeout, 600)
    }

    /// The most machines that both it and its sources allow.
    pub(crate) fn most(&self) -> u32 {
        self.sources
            .iter()
            .fold(0_u32, |sum, source| sum.saturating_add(source.max.unwrap_or(u32::MAX)))
            .min(self.max)
    }

    pub(crate) fn budget(&self) -> usize {
        self.disruption_budget.unwrap_or(1) as usize
    }

    /// Whether it leaves its machines as they are.
    pub(crate) fn is_idle(&self) -> bool {
        self.paused || self.dry_run
    }
}

impl Nomad {
    pub(crate) fn drain_deadline(&self) -> Duration {
        self.node_drain_deadline.map_or(Duration::from_secs(900), |span| span.0)
    }
}

/// The secret fields of a member that is made as `spec`, of the pool that has the record `pool`.
pub(crate) fn member_secret_fields(
    pool: Option<&Record>,
    schema: &Schema,
    name_field: &str,
    spec: &Spec,
) -> BTreeSet<String> {
    let is_secret = |field: &str, value: &Value| {
        if schema.field(field).is_some_and(|field| field.holds_sensitive()) {
            return true;
        }
        let Some(secret) = pool.map(SecretFields::of) else { return false };
        if field == name_field {
            return secret.fields.contains("name");
        }
        if secret.fields.iter().any(|name| name.contains('.')) {
            return secret.covers(&Path::from("sources").join("spec").join(field));
        }
        // A pool that has not been applied since parts were first recorded has only its secrets to go by.
        secret.is_in(value)
    };
    spec.iter().filter(|(field, value)| is_secret(field, value)).map(|(field, _)| field.clone()).collect()
}

impl Source {
    pub(crate) fn digest(&self) -> String {
        digest(&self.kind, &self.spec)
    }

    pub(crate) fn template<'a>(&'a self, catalog: &'a Catalog) -> Template<'a> {
        Template { catalog, provider: &self.provider, kind: &self.kind, spec: &self.spec }
    }

    pub(crate) fn label(&self) -> String {
        format!("{} at `{}`", self.kind, self.provider)
    }
}
