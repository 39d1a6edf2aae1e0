//! The inventory joined with the records: every resource, and whose it is.

use std::collections::{BTreeMap, HashMap, HashSet};

use drover_core::{
    FieldChange, Kind, Lookup, ProviderError, Record, Redactor, Resource, Secret, Selector, Spec, Stack,
    Standing, diff, text::suggest,
};
use drover_plan::Listing;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::{Engine, Error, planning::recorded};

/// Which resources to list. Everything that is set must hold.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FleetFilter {
    /// Only at this provider.
    pub provider: Option<String>,
    /// Only of this kind.
    pub kind: Option<String>,
    /// Only those whose labels match this [`Selector`].
    pub selector: Option<String>,
    /// Only those that no stack manages.
    pub unmanaged: bool,
    /// Only those that differ from what was applied.
    pub drifted: bool,
}

/// One resource, managed or not. It holds no secret that the store knows of.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
    /// The provider's word for its state, or `gone` or `unreachable`.
    pub status: String,
    /// Whether a stack manages it.
    pub managed: bool,
    /// Whether it is gone, or differs from what was last applied.
    pub drifted: bool,
    /// Whether it carries the mark of a stack of this store without being that stack's resource.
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
    /// How it differs: `old` is what is there, `new` what was applied.
    pub drift: Vec<FieldChange>,
    /// What its owner should know about it.
    pub warnings: Vec<String>,
}

/// The answer to a [`FleetFilter`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fleet {
    /// The resources, by provider, kind and ID.
    pub items: Vec<Item>,
    /// The providers that could not be listed. Their recorded resources show as unreachable.
    pub errors: BTreeMap<String, ProviderError>,
}

impl Engine {
    /// The resources at the providers, managed or not.
    pub async fn fleet(&self, filter: &FleetFilter) -> Result<Fleet, Error> {
        let (services, catalog) = (&self.0.services, &self.0.catalog);
        let selector: Selector =
            filter.selector.as_deref().unwrap_or_default().parse().map_err(Error::Invalid)?;
        check_known("provider", filter.provider.as_deref(), catalog.providers().collect())?;
        check_known("kind", filter.kind.as_deref(), catalog.known_kinds().collect())?;
        let allows =
            |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
        let offers = |name: &str| catalog.kinds_of(name).any(|kind| allows(&filter.kind, kind));
        let names: Vec<&str> =
            catalog.providers().filter(|name| allows(&filter.provider, name) && offers(name)).collect();

        let snapshot = self.snapshot().await?;
        let wanted: Vec<_> = snapshot.records.iter().filter_map(recorded).collect();
        let stacks: HashSet<&str> = snapshot.serials.keys().map(String::as_str).collect();
        let mut fleet = Fleet::default();
        for (name, view) in
            names.iter().zip(join_all(names.iter().map(|name| self.observe(name, &wanted))).await)
        {
            let view =
                view.map_err(|error| fleet.errors.insert((*name).to_owned(), error)).unwrap_or_default();
            for kind in catalog.kinds_of(name).filter(|kind| allows(&filter.kind, kind)) {
                let Some(rules) = catalog.kind(name, kind) else { continue };
                let records =
                    snapshot.records.iter().filter(|record| record.provider == *name && record.kind == kind);
                let listing = view.get(kind).cloned().unwrap_or_default();
                let mut items = join(&**rules, &listing, records, &stacks);
                items.sort_by(|a, b| (a.id.len(), &a.id).cmp(&(b.id.len(), &b.id)));
                for mut item in items {
                    if selector.matches(&item.labels)
                        && !(filter.unmanaged && item.managed)
                        && (item.drifted || !filter.drifted)
                    {
                        (item.provider, item.kind) = ((*name).to_owned(), kind.to_owned());
                        item.scrub(&services.bus.redactor);
                        fleet.items.push(item);
                    }
                }
            }
        }
        Ok(fleet)
    }
}

fn check_known(what: &str, name: Option<&str>, known: Vec<&str>) -> Result<(), Error> {
    match name.filter(|name| !known.contains(name)) {
        Some(name) => Err(Error::Invalid(format!("unknown {what} `{name}`; {}", suggest(name, known)))),
        None => Ok(()),
    }
}

fn join<'a>(
    kind: &dyn Kind,
    listing: &Listing,
    records: impl Iterator<Item = &'a Record>,
    stacks: &HashSet<&str>,
) -> Vec<Item> {
    let (mut items, mut shown, mut awaited) = (Vec::new(), HashSet::new(), HashMap::new());
    for record in records {
        let Some(id) = record.id.as_deref() else {
            awaited.insert(record.mark(), record);
            continue;
        };
        let lookup = listing.lookup(id);
        let mut item = match record.standing(lookup) {
            Standing::Ours(resource) => {
                let mut item = Item::of(resource);
                if record.unfinished.is_none() && resource.busy.is_none() {
                    item.drift =
                        diff(kind, &record.baseline.spec, &record.baseline, &record.ignore_changes, resource);
                }
                Item { drifted: !item.drift.is_empty(), ..item }
            }
            Standing::NotOurs(resource) => {
                let mut item = Item { drifted: true, ..Item::of(resource) };
                item.warnings
                    .push("it no longer carries its mark, so Drover will not write to it".to_owned());
                item
            }
            Standing::Gone => Item { drifted: true, ..Item::unseen(id, &record.name, "gone") },
            Standing::Unknown(error) => Item::unreadable(id, &record.name, error),
        };
        // A stranger that has inherited the ID of one that is gone gets a row of its own.
        if !matches!((record.standing(lookup), lookup), (Standing::Gone, Lookup::Present(_))) {
            shown.insert(id);
        }
        item.attribute_to(record);
        items.push(item);
    }
    for resource in listing.resources().filter(|resource| !shown.contains(resource.id.as_str())) {
        let mut item = Item::of(resource);
        if let Some(mark) = &resource.mark {
            item.stray = stacks.contains(mark.stack().as_str());
            (item.managed, item.protect, item.stack) =
                (!item.stray, mark.protect(), Some(mark.stack().clone()));
            item.address =
                Some(mark.address().map_or_else(|| mark.key().to_owned(), |address| address.to_string()));
            awaited.get(mark).into_iter().for_each(|record| item.attribute_to(record));
        }
        items.push(item);
    }
    items.extend(
        listing
            .unreadable()
            .filter(|(id, _)| !shown.contains(id))
            .map(|(id, error)| Item::unreadable(id, id, error)),
    );
    items
}

impl Item {
    fn unseen(id: &str, name: &str, status: &str) -> Self {
        Self { id: id.to_owned(), name: name.to_owned(), status: status.to_owned(), ..Self::default() }
    }

    fn unreadable(id: &str, name: &str, error: &ProviderError) -> Self {
        let status = if error.class == drover_core::ErrorClass::Busy { "busy" } else { "unreachable" };
        Self { warnings: vec![error.message.clone()], ..Self::unseen(id, name, status) }
    }

    fn of(resource: &Resource) -> Self {
        Self {
            labels: resource.labels.clone(),
            spec: resource.spec.clone(),
            outputs: resource.outputs.clone(),
            warnings: resource.warnings.clone(),
            ..Self::unseen(&resource.id, &resource.name, &resource.status)
        }
    }

    fn attribute_to(&mut self, record: &Record) {
        (self.managed, self.stray, self.protect) = (true, false, record.protect);
        (self.stack, self.address) = (Some(record.stack.clone()), Some(record.address.to_string()));
        for field in &record.secret_fields {
            let Some(value) = self.spec.get_mut(field) else { continue };
            // The name and the labels are copies of fields.
            let holds = |text: &str| {
                value == text || value.as_array().is_some_and(|list| list.iter().any(|item| item == text))
            };
            if holds(&self.name) {
                self.name = Secret::MASK.to_owned();
            }
            self.labels.retain(|key, _| !holds(key));
            for (key, label) in &mut self.labels {
                if value.get(key).is_some_and(|entry| entry == label.as_str()) {
                    *label = Secret::MASK.to_owned();
                }
            }
            *value = Secret::MASK.into();
        }
        for change in
            self.drift.iter_mut().filter(|change| record.secret_fields.contains(change.path.field()))
        {
            (change.old, change.new) = (Secret::MASK.into(), Secret::MASK.into());
        }
    }

    fn scrub(&mut self, redactor: &Redactor) {
        self.spec.values_mut().chain(self.outputs.values_mut()).for_each(|value| redactor.scrub_value(value));
        for text in self.warnings.iter_mut().chain(self.labels.values_mut()).chain([&mut self.name]) {
            *text = redactor.scrub(text).into_owned();
        }
    }
}
