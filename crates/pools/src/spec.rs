//! What a pool's declaration says.

use std::collections::BTreeSet;

use drover_actors::Error;
use drover_core::{
    Path, Record, Schema, SecretFields, Spec,
    scheduler::{SchedulerBlocks, Scheduling},
    text::TimeSpan,
    value::{scalar_text, typed},
};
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
    #[serde(flatten)]
    blocks: SchedulerBlocks,
    /// What those say.
    #[serde(skip)]
    pub(crate) scheduling: Option<Scheduling>,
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
    /// How many machines a changed template replaces at once; 0 for never. It also bounds the busy nodes that shrinking drains, and the down ones that are replaced.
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
    /// Set only by an autoscaler's plugin. No manifest has it.
    #[schemars(skip)]
    pub(crate) external: Option<External>,
}

/// The settings of a pool whose size an outside autoscaler decides. Such a pool has no plans, replaces nothing, and
/// removes the nodes that its strategy names whatever is on them.
#[derive(Clone, Deserialize)]
pub(crate) struct External {
    /// How many hex digits end a new machine's name.
    pub(crate) hex_digits: usize,
    /// Whether ineligible nodes are never removed.
    pub(crate) spare_ineligible: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Source {
    /// A kind of machine, such as a server, a VM or a container.
    pub(crate) kind: String,
    /// The provider's name. Optional while only one has this kind.
    #[serde(default)]
    pub(crate) provider: String,
    /// The most machines from here.
    pub(crate) max: Option<u32>,
    /// That kind's fields, without a name or anything else that only one machine can have. A change rolls the pool.
    pub(crate) spec: Spec,
}

fn seconds(span: Option<TimeSpan>, default: u64) -> u64 {
    span.map_or(default, |span| span.0.as_secs())
}

impl Pool {
    pub(crate) fn parse(spec: &Spec) -> Result<Self, Error> {
        let mut pool: Self = typed(spec).map_err(|error| Error::Invalid(error.message))?;
        pool.scheduling = pool.blocks.scheduling();
        Ok(pool)
    }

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

    /// The values that tell its machines from others of their kind, such as `cx23 fsn1`. `pool` is its pool's record.
    pub(crate) fn summary(&self, catalog: &Catalog, pool: Option<&Record>) -> String {
        let Some(kind) = catalog.kind(&self.provider, &self.kind) else { return String::new() };
        let Some(machines) = kind.machines() else { return String::new() };
        let mut shown = self.spec.clone();
        shown.retain(|field, _| machines.summary_fields().contains(&field.as_str()));
        let secret = member_secret_fields(pool, kind.schema(), machines.name_field(), &shown);
        let public = machines.summary_fields().iter().filter(|field| !secret.contains(**field));
        public.filter_map(|field| scalar_text(shown.get(*field)?)).collect::<Vec<_>>().join(" ")
    }
}
