//! A plan as people and programs read it.

use std::{collections::BTreeSet, fmt, sync::Arc};

use drover_core::{Action, Address, Cost, FieldChange, Redactor, Stack};
use serde::{Deserialize, Serialize};

use crate::{Intent, Job, Manifest, Schedule};

/// What a plan is asked to do beyond following its manifest.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanOptions {
    /// Delete the whole stack.
    pub destroy: bool,
    /// Strays to delete, each by name or ID.
    pub delete_strays: BTreeSet<String>,
    /// Providers at which whatever cannot be seen is confirmed to be gone.
    pub confirm_gone: BTreeSet<String>,
    /// Allow changing and deleting what this store has no record of, found by its mark or named by `adopt`.
    pub take_over: bool,
    /// Read the providers afresh, where the inventory would otherwise do.
    pub refresh: bool,
}

impl PlanOptions {
    /// Options that delete the whole stack.
    pub fn destroy() -> Self {
        Self { destroy: true, ..Self::default() }
    }
}

/// What an apply would do. Its serialized and debug forms hold no secret, and cannot be applied.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Plan {
    /// The stack.
    pub stack: Stack,
    /// What will be done, by address.
    pub changes: Vec<Change>,
    /// What needs doing but cannot be done now. The rest of the plan still can.
    pub held: Vec<Held>,
    /// What the reader should know.
    pub notices: Vec<Notice>,
    /// The changes, counted.
    pub summary: Summary,
    /// Set if applying it changes whether a supervisor reverts the stack's drift.
    pub reverts_drift: Option<bool>,
    /// By how much the monthly cost changes, in each currency.
    pub cost: Vec<Cost>,
    /// How old the oldest listing that it rests on was, in seconds; 0 if all were read for it.
    pub inventory_age: f64,
    #[serde(skip)]
    pub(crate) schedule: Option<Arc<Schedule>>,
}

impl Plan {
    /// A plan of one operation that a controller has decided on, and that nobody reads.
    #[doc(hidden)]
    pub fn errand(stack: Stack, job: Job) -> Self {
        let intent = Intent::new(Manifest::empty(stack.clone()), PlanOptions::default());
        let schedule = Schedule { jobs: vec![job], after: vec![Vec::new()], ..Schedule::new(intent, 0) };
        let (changes, held, notices, summary, cost) = Default::default();
        Self {
            stack,
            changes,
            held,
            notices,
            summary,
            reverts_drift: None,
            cost,
            inventory_age: 0.0,
            schedule: Some(schedule.into()),
        }
    }

    /// Whether everything is as declared.
    pub fn is_empty(&self) -> bool {
        !self.has_changes() && self.held.is_empty()
    }

    /// Whether applying it changes a resource, or what is done about drift.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || self.reverts_drift.is_some()
    }

    /// The changes that delete or replace anything, or that lose data in place.
    pub fn destructive(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| {
            change.destroys_data || matches!(change.action, Action::Delete | Action::Replace)
        })
    }

    /// The same plan with the secrets that `redactor` knows masked, wherever a provider echoed them.
    #[doc(hidden)]
    #[must_use]
    pub fn scrubbed(mut self, redactor: &Redactor) -> Self {
        for field in self.changes.iter_mut().flat_map(|change| &mut change.fields) {
            redactor.scrub_value(&mut field.old);
            redactor.scrub_value(&mut field.new);
        }
        let names =
            self.changes.iter_mut().flat_map(|change| change.name.iter_mut().chain(&mut change.reason));
        let held = self.held.iter_mut().map(|held| &mut held.reason);
        for text in names.chain(held).chain(self.notices.iter_mut().map(|notice| &mut notice.message)) {
            *text = redactor.scrub(text).into_owned();
        }
        self
    }

    /// The executor's side of the plan. A plan that was deserialized has none.
    #[doc(hidden)]
    pub fn schedule(&self) -> Option<&Arc<Schedule>> {
        self.schedule.as_ref()
    }

    /// Joins the two sides of a saved plan again.
    #[doc(hidden)]
    #[must_use]
    pub fn with_schedule(self, schedule: Schedule) -> Self {
        Self { schedule: Some(Arc::new(schedule)), ..self }
    }
}

/// What happens to one resource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// Its address.
    pub address: Address,
    /// What is done.
    pub action: Action,
    /// The provider's name in the configuration.
    pub provider: String,
    /// Its kind.
    pub kind: String,
    /// The ID of the resource that is there now.
    pub id: Option<String>,
    /// The name of the resource that is there now.
    pub name: Option<String>,
    /// The fields that are set or changed. A value may be [`Change::UNKNOWN`] or
    /// [`Secret::MASK`](drover_core::Secret::MASK).
    pub fields: Vec<FieldChange>,
    /// Why, where the fields do not say.
    pub reason: Option<String>,
    /// Whether data is lost: a machine or a volume is deleted, or backups are.
    pub destroys_data: bool,
    /// By how much the monthly cost changes, if the provider charges and that can be told.
    pub cost: Option<Cost>,
}

impl Change {
    /// Stands for a value that another change of the same plan will produce.
    pub const UNKNOWN: &str = "(known after apply)";

    /// What a [destructive](Plan::destructive) change deletes, in a few words.
    pub fn loss(&self) -> String {
        let subject = format!("{} (id {})", self.address, self.id.as_deref().unwrap_or_default());
        match (self.action, self.destroys_data) {
            (Action::Delete | Action::Replace, true) => format!("{subject} and its data"),
            (Action::Delete | Action::Replace, false) => subject,
            _ => format!("data of {} ({})", self.address, self.reason.as_deref().unwrap_or_default()),
        }
    }
}

/// A resource that is left untouched because acting on it would not be safe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Held {
    /// Its address.
    pub address: Address,
    /// The cause and the remedy.
    pub reason: String,
}

/// Something that needs no action from this plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Notice {
    /// The resource that it concerns, if the stack declares or records one.
    pub address: Option<Address>,
    /// What there is to know.
    pub message: String,
}

/// Changes counted by action.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is named after its action")]
pub struct Summary {
    pub create: usize,
    pub update: usize,
    pub replace: usize,
    pub delete: usize,
    pub adopt: usize,
    pub release: usize,
    pub wait: usize,
}

impl FromIterator<Action> for Summary {
    fn from_iter<I: IntoIterator<Item = Action>>(actions: I) -> Self {
        let mut summary = Self::default();
        for action in actions {
            *match action {
                Action::Create => &mut summary.create,
                Action::Replace => &mut summary.replace,
                Action::Delete => &mut summary.delete,
                Action::Adopt => &mut summary.adopt,
                Action::Release => &mut summary.release,
                Action::Wait => &mut summary.wait,
                _ => &mut summary.update,
            } += 1;
        }
        summary
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { create, update, replace, delete, adopt, release, wait } = self;
        write!(f, "{create} to create, {update} to update, {replace} to replace, {delete} to delete")?;
        let mut rare = [(adopt, "adopt"), (release, "release"), (wait, "wait for")]
            .into_iter()
            .filter(|(count, _)| **count > 0);
        rare.try_for_each(|(count, verb)| write!(f, ", {count} to {verb}"))
    }
}
