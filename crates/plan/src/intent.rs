//! What a plan is made from, in a form that can be stored and planned again with nobody there to ask.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Action, Address, Record};
use serde::{Deserialize, Serialize};

use crate::{Change, Manifest, Plan, PlanOptions};

/// What is wanted of one stack. It holds secrets, so seal its serialized form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    /// What is declared.
    pub manifest: Manifest,
    /// What else is asked.
    pub options: PlanOptions,
    /// If there are any, the plan releases these, by provider, kind and ID, and does nothing else.
    pub release: BTreeSet<(String, String, String)>,
    /// The bounds of a plan that nobody will read.
    pub mandate: Option<Mandate>,
}

impl Intent {
    /// What a person asks for, who will then read the plan.
    pub fn new(manifest: Manifest, options: PlanOptions) -> Self {
        Self { manifest, options, release: BTreeSet::new(), mandate: None }
    }

    /// The same intent, bound to the changes of `plan`, which were approved.
    #[must_use]
    pub fn bound_to(&self, plan: &Plan) -> Self {
        let mut bound = Self {
            mandate: Some(plan.schedule().map(|schedule| schedule.approved.clone()).unwrap_or_default()),
            ..self.clone()
        };
        // That was said of the provider as it was configured then.
        bound.options.confirm_gone.clear();
        bound.manifest.reverts_drift &= plan.held.is_empty();
        bound
    }
}

/// What may be done to each address. The others are left alone, and what goes further is held.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mandate(BTreeMap<Address, Leave>);

/// A change in place to the recorded resource is allowed, unless it loses data.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Leave {
    create: bool,
    /// The IDs that were known to be this address's, there or gone.
    known: BTreeSet<String>,
    /// The IDs that may be deleted.
    delete: BTreeSet<String>,
    /// Whether a change in place may lose data.
    #[serde(default)]
    lose_data: bool,
}

impl Mandate {
    /// Leave to change the resources of `records` in place, and to make them again.
    pub fn to_repair<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let leave = |record: &Record| Leave {
            create: true,
            known: record.id.iter().cloned().collect(),
            ..Leave::default()
        };
        Self(records.map(|record| (record.address.clone(), leave(record))).collect())
    }

    /// Adds `change`, before which its address was recorded with the ID `recorded`.
    pub(crate) fn approve(&mut self, change: &Change, recorded: Option<&String>) {
        let leave = self.0.entry(change.address.clone()).or_default();
        leave.create |= matches!(change.action, Action::Create | Action::Replace);
        leave.lose_data |= change.destroys_data;
        leave.known.extend(change.id.iter().chain(recorded).cloned());
        leave
            .delete
            .extend(change.id.clone().filter(|_| matches!(change.action, Action::Delete | Action::Replace)));
    }

    pub(crate) fn covers(&self, address: &Address) -> bool {
        self.0.contains_key(address)
    }

    pub(crate) fn knows(&self, address: &Address, id: &str) -> bool {
        self.0.get(address).is_some_and(|leave| leave.known.contains(id))
    }

    /// One that was made since, and seems gone, may only be in another project.
    pub(crate) fn may_create(&self, address: &Address, stored: Option<&Record>) -> bool {
        let made = stored.filter(|record| record.unfinished.is_none()).and_then(|record| record.id.as_ref());
        self.0
            .get(address)
            .is_some_and(|leave| leave.create && made.is_none_or(|id| leave.known.contains(id)))
    }

    pub(crate) fn may_lose_data(&self, address: &Address) -> bool {
        self.0.get(address).is_some_and(|leave| leave.lose_data)
    }

    pub(crate) fn may_delete(&self, address: &Address, id: &str) -> bool {
        self.0.get(address).is_some_and(|leave| leave.delete.contains(id))
    }
}
