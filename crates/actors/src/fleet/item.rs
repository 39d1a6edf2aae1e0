//! One resource joined with its record: whose it is, and whether it is as applied.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use drover_core::{
    Action, Cost, Discovery, ErrorClass, FieldChange, Kind, Lookup, Mark, Prices, ProviderError, Record,
    Redactor, Resource, Secret, Spec, Stack, Standing, diff,
    ownership::{Provenance, provenance},
};
use drover_plan::Listing;
use drover_store::Snapshot;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::accounts::Accounts;

/// One resource, managed or not. It holds no secret that the store knows of.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Item {
    /// The provider's name in the configuration.
    pub provider: String,
    /// The kind.
    pub kind: String,
    /// The provider's ID.
    pub id: String,
    /// What people call it.
    pub name: String,
    /// The provider's word for its state, or `gone`, `busy` or `unreachable`.
    pub status: String,
    /// Whether a stack manages it.
    pub managed: bool,
    /// Whether it is gone, or differs from what was last applied.
    pub drifted: bool,
    /// Whether it is a copy, or carries the mark of a stack of this store without being that stack's resource.
    pub stray: bool,
    /// The stack that its record or mark names.
    pub stack: Option<Stack>,
    /// The address that its record or mark names.
    pub address: Option<String>,
    /// Whether it must never be deleted or replaced.
    pub protect: bool,
    /// What label selectors match against.
    pub labels: BTreeMap<String, String>,
    /// Its fields.
    pub spec: Spec,
    /// Its outputs.
    pub outputs: Spec,
    /// What it costs now, if its provider charges.
    pub cost: Option<Cost>,
    /// How it differs: `old` is what is there, `new` what was applied.
    pub drift: Vec<FieldChange>,
    /// What its owner should know about it.
    pub warnings: Vec<String>,
    /// When its kind was listed, in RFC 3339. All of this is at least that new.
    pub observed_at: Option<String>,
    /// Whether its provider cannot be listed now, so that this is only what was last seen.
    pub stale: bool,
    /// What its provider calls it, where a query has given it another name.
    #[serde(skip)]
    pub(super) own_name: Option<String>,
}

/// How `record`'s resource departs from what was applied: in which fields, or with none, by being
/// gone or someone else's. `None` if it does not, or if it cannot be told.
pub(crate) fn drift(kind: &dyn Kind, record: &Record, lookup: &Lookup) -> Option<Vec<FieldChange>> {
    match record.standing(lookup) {
        Standing::Ours(resource) if record.unfinished.is_none() && resource.busy.is_none() => {
            Some(diff(kind, &record.baseline.spec, &record.baseline, &record.ignore_changes, resource))
                .filter(|fields| !fields.is_empty())
        }
        Standing::Ours(_) | Standing::Unknown(_) => None,
        _ if [Action::Delete, Action::Replace, Action::Release]
            .iter()
            .any(|action| record.is_amid(*action)) =>
        {
            None
        }
        // An adoption has yet to write the mark.
        Standing::NotOurs(_) if record.is_amid(Action::Adopt) => None,
        Standing::Gone | Standing::NotOurs(_) => Some(Vec::new()),
    }
}

/// One kind at one provider, with the records.
pub(crate) struct Section<'a> {
    pub(crate) provider: &'a str,
    pub(crate) kind: &'a dyn Kind,
    pub(crate) discovery: &'a Discovery,
    pub(crate) prices: Option<Arc<Prices>>,
    pub(crate) listing: &'a Listing,
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) accounts: &'a Accounts,
}

impl<'a> Section<'a> {
    pub(crate) fn records(&self) -> impl Iterator<Item = &'a Record> {
        // Its provider has been renamed, and its stack not applied since.
        let moved_here = |record: &Record| {
            !self.accounts.handles.contains_key(&record.provider)
                && record
                    .id
                    .as_ref()
                    .is_some_and(|id| matches!(record.standing(self.listing.lookup(id)), Standing::Ours(_)))
        };
        let of_kind = self.snapshot.records.iter().filter(|record| record.kind == self.kind.schema().kind);
        of_kind.filter(move |record| record.provider == self.provider || moved_here(record))
    }

    /// Hands each resource to `each`, with whether a discovery filter hides it.
    pub(super) fn join(&self, mut each: impl FnMut(Item, bool)) {
        let (listing, mut shown, mut awaited) = (self.listing, HashSet::new(), HashMap::new());
        for record in self.records() {
            let Some(id) = record.id.as_deref() else {
                awaited.insert((&record.stack, Mark::key_of(&record.address)), record);
                continue;
            };
            // A stranger that has inherited the ID of one that is gone gets a row of its own.
            if !matches!(
                (record.standing(listing.lookup(id)), listing.lookup(id)),
                (Standing::Gone, Lookup::Present(_))
            ) {
                shown.insert(id);
            }
            each(self.recorded(record, id), false);
        }
        for resource in listing.resources().filter(|resource| !shown.contains(resource.id.as_str())) {
            let (name, excluded) = self.discovery.judge(resource);
            let mut item = self.item(resource, &name);
            if let Some(mark) = &resource.mark {
                let is_copy = provenance(resource) == Some(Provenance::Copy);
                item.stray = is_copy || self.snapshot.serials.contains_key(mark.stack().as_str());
                (item.managed, item.protect, item.stack) =
                    (!item.stray, mark.protect(), Some(mark.stack().clone()));
                item.address =
                    Some(mark.address().map_or_else(|| mark.key().to_owned(), |address| address.to_string()));
                match awaited.get(&(mark.stack(), mark.key().to_owned())) {
                    Some(record) if record.has_made(resource) => item.attribute_to(record, self.kind),
                    _ => item.hide_marked_secrets(mark, self.kind),
                }
            }
            each(item, excluded && resource.mark.is_none());
        }
        for (id, error) in listing.unreadable().filter(|(id, _)| !shown.contains(id)) {
            each(Item::unreadable(id, id, error), false);
        }
    }

    fn item(&self, resource: &Resource, name: &str) -> Item {
        let cost = |prices: &Arc<Prices>| {
            Some(Cost::new(self.kind.monthly_cost(&resource.spec, prices)?, &prices.currency))
        };
        Item {
            own_name: (name != resource.name).then(|| resource.name.clone()),
            cost: self.prices.as_ref().and_then(cost),
            ..Item::read(resource, name)
        }
    }

    pub(crate) fn recorded(&self, record: &Record, id: &str) -> Item {
        let lookup = self.listing.lookup(id);
        let (drift, standing) = (drift(self.kind, record, lookup), record.standing(lookup));
        let mut item = match standing {
            Standing::Ours(resource) | Standing::NotOurs(resource) => {
                self.item(resource, &self.discovery.judge(resource).0)
            }
            Standing::Gone => Item::unseen(id, &record.name, "gone"),
            // Its operation has not read it yet.
            Standing::Unknown(_) if record.unfinished.is_some() && !self.listing.covers(id) => Item::unseen(
                id,
                record.baseline.spec.get("name").and_then(|name| name.as_str()).unwrap_or(&record.name),
                "busy",
            ),
            Standing::Unknown(error) => Item::unreadable(id, &record.name, error),
        };
        if drift.is_some() && matches!(standing, Standing::NotOurs(_)) {
            item.warnings.push(
                "it no longer carries its mark, or no longer fits it, so Drover will not write to it"
                    .to_owned(),
            );
        }
        (item.drifted, item.drift) = (drift.is_some(), drift.unwrap_or_default());
        item.attribute_to(record, self.kind);
        if let Standing::Ours(Resource { mark: Some(mark), .. }) = standing {
            item.hide_marked_secrets(mark, self.kind);
        }
        item
    }
}

impl Item {
    fn unseen(id: &str, name: &str, status: &str) -> Self {
        Self { id: id.to_owned(), name: name.to_owned(), status: status.to_owned(), ..Self::default() }
    }

    pub(crate) fn read(resource: &Resource, name: &str) -> Self {
        let Resource { labels, mut spec, mut outputs, warnings, secret, .. } = resource.clone();
        spec.iter_mut()
            .chain(&mut outputs)
            .filter(|(name, _)| secret.contains(name))
            .for_each(|(_, value)| *value = Secret::MASK.into());
        Self { labels, spec, outputs, warnings, ..Self::unseen(&resource.id, name, &resource.status) }
    }

    fn unreadable(id: &str, name: &str, error: &ProviderError) -> Self {
        let status = if error.class == ErrorClass::Busy { "busy" } else { "unreachable" };
        Self { warnings: vec![error.message.clone()], ..Self::unseen(id, name, status) }
    }

    fn attribute_to(&mut self, record: &Record, kind: &dyn Kind) {
        (self.managed, self.stray, self.protect) = (true, false, record.protect);
        (self.stack, self.address) = (Some(record.stack.clone()), Some(record.address.to_string()));
        self.hide_secrets(record, kind);
    }

    pub(crate) fn scrub(&mut self, redactor: &Redactor) {
        let drift = self.drift.iter_mut().flat_map(|change| [&mut change.old, &mut change.new]);
        self.spec
            .values_mut()
            .chain(self.outputs.values_mut())
            .chain(drift)
            .for_each(|value| redactor.scrub_value(value));
        let scrub = |text: &String| redactor.scrub(text).into_owned();
        // A Proxmox tag is a label's name.
        self.labels = self.labels.iter().map(|(key, label)| (scrub(key), scrub(label))).collect();
        self.warnings
            .iter_mut()
            .chain([&mut self.name])
            .chain(&mut self.own_name)
            .for_each(|text| *text = scrub(text));
    }
}
