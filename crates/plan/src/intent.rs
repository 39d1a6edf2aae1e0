//! What a plan is made from, in a form that can be stored and planned again with nobody there to ask.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Action, Address, Record};
use serde::{Deserialize, Serialize};

use crate::{Manifest, Plan, PlanOptions};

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
        let mut mandate = Mandate::default();
        for change in &plan.changes {
            let leave = mandate.0.entry(change.address.clone()).or_default();
            leave.create |= matches!(change.action, Action::Create | Action::Replace);
            leave.delete.extend(
                change.id.clone().filter(|_| matches!(change.action, Action::Delete | Action::Replace)),
            );
        }
        Self { mandate: Some(self.mandate.clone().unwrap_or(mandate)), ..self.clone() }
    }
}

/// What may be done to each address. The others are left alone, and what goes further is held.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mandate(BTreeMap<Address, Leave>);

/// A change in place is always allowed.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Leave {
    create: bool,
    /// The IDs that may be deleted.
    delete: BTreeSet<String>,
}

impl Mandate {
    /// Leave to change the resources of `records` in place, and with `create` to make them again.
    pub fn to_repair<'a>(records: impl Iterator<Item = (&'a Record, bool)>) -> Self {
        Self(
            records
                .map(|(record, create)| (record.address.clone(), Leave { create, ..Leave::default() }))
                .collect(),
        )
    }

    pub(crate) fn covers(&self, address: &Address) -> bool {
        self.0.contains_key(address)
    }

    pub(crate) fn may_create(&self, address: &Address) -> bool {
        self.0.get(address).is_some_and(|leave| leave.create)
    }

    pub(crate) fn may_delete(&self, address: &Address, id: &str) -> bool {
        self.0.get(address).is_some_and(|leave| leave.delete.contains(id))
    }
}
