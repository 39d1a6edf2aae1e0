//! The records and the listings, indexed for one stack.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use drover_core::{
    Address, ErrorClass, Lookup, Mark, Record, Resource, Stack,
    ownership::{Provenance, provenance},
};

use super::{Key, Listing, Observed, Recorded, suspicion};
use crate::{Catalog, Manifest, Notes, PlanOptions, notes::Sighted};

pub(super) struct World<'a> {
    pub(super) stack: &'a Stack,
    pub(super) catalog: &'a Catalog,
    pub(super) options: &'a PlanOptions,
    pub(super) notes: &'a Notes,
    observed: &'a Observed,
    /// This stack's records, but for those of pools' members.
    pub(super) records: BTreeMap<&'a Address, &'a Record>,
    /// The records of this stack's pools' members.
    pub(super) member_records: BTreeMap<&'a Address, &'a Record>,
    pub(super) declared: HashSet<&'a Address>,
    pub(super) moved: HashSet<&'a Address>,
    /// This stack's marked resources, by provider, kind and the mark's key.
    pub(super) marked: BTreeMap<Key<'a>, Vec<&'a Resource>>,
    /// The records of all stacks, by provider, kind and ID. Where an ID was reused there may be several.
    recorded_ids: HashMap<Key<'a>, Vec<&'a Record>>,
    /// The records whose move to a new address is unfinished, by provider, kind and ID.
    movers: HashMap<Key<'a>, &'a Record>,
    /// What carries the mark of a member that has no record, and may be that member, by pool.
    pub(super) unrecorded_members: HashMap<Address, Vec<(Address, &'a Resource)>>,
    /// Providers at which nothing may be done, and why.
    pub(super) suspect: HashMap<&'a str, String>,
}

impl<'a> World<'a> {
    pub(super) fn new(
        manifest: &'a Manifest,
        recorded: &Recorded<'a>,
        observed: &'a Observed,
        options: &'a PlanOptions,
        catalog: &'a Catalog,
    ) -> Self {
        let all = recorded.records;
        let mut world = Self {
            notes: recorded.notes,
            stack: &manifest.stack,
            catalog,
            options,
            observed,
            records: BTreeMap::new(),
            member_records: BTreeMap::new(),
            declared: manifest.resources.iter().map(|declared| &declared.address).collect(),
            moved: manifest.resources.iter().filter_map(|declared| declared.moved_from.as_ref()).collect(),
            marked: BTreeMap::new(),
            recorded_ids: HashMap::new(),
            movers: HashMap::new(),
            unrecorded_members: HashMap::new(),
            suspect: HashMap::new(),
        };
        for record in all {
            world.add_record(record);
        }
        for (provider, listings) in observed {
            for (kind, listing) in listings {
                for resource in listing.resources() {
                    world.add_resource(provider, kind, resource);
                }
            }
            if !options.confirm_gone.contains(provider)
                && let Some(reason) =
                    suspicion(provider, catalog.credentials(provider), world.stack, all, listings)
            {
                world.suspect.insert(provider, reason);
            }
        }
        world
    }

    fn add_record(&mut self, record: &'a Record) {
        if let Some(id) = record.likely_id() {
            let key = (&*record.provider, &*record.kind, id);
            self.recorded_ids.entry(key).or_default().push(record);
            if record.unfinished.as_ref().is_some_and(|unfinished| unfinished.former.is_some()) {
                self.movers.insert(key, record);
            }
        }
        if record.stack != *self.stack {
            return;
        }
        if record.address.keeper().is_some() {
            self.member_records.insert(&record.address, record);
        } else {
            self.records.insert(&record.address, record);
        }
    }

    fn add_resource(&mut self, provider: &'a str, kind: &'a str, resource: &'a Resource) {
        let Some(mark) = resource.mark.as_ref().filter(|mark| mark.stack() == self.stack) else { return };
        self.marked.entry((provider, kind, mark.key())).or_default().push(resource);
        if let Some(address) = mark.address()
            && let Some(pool) = address.keeper()
            && matches!(provenance(resource), Some(Provenance::Original | Provenance::Unproven))
            && !self.member_records.contains_key(&address)
            && !self.is_known_copy(provider, kind, resource)
        {
            self.unrecorded_members.entry(pool).or_default().push((address, resource));
        }
    }

    /// Whether the store has seen `resource` beside the original of its mark.
    pub(super) fn is_known_copy(&self, provider: &str, kind: &str, resource: &Resource) -> bool {
        resource.mark.as_ref().is_some_and(|mark| mark.version() == 1)
            && self.notes.copies.contains(&Sighted::new(provider, kind, resource))
    }

    pub(super) fn listing(&self, provider: &str, kind: &str) -> Option<&'a Listing> {
        self.observed.get(provider)?.get(kind).map(|listing| &**listing)
    }

    /// This stack's record of an ID: if there are several, the one whose mark the resource carries.
    pub(super) fn record_of(&self, key @ (provider, kind, id): (&str, &str, &str)) -> Option<&'a Record> {
        let lookup = self.listing(provider, kind).map(|listing| listing.lookup(id));
        let ours = self.recorded_ids.get(&key)?.iter().copied().filter(|record| record.stack == *self.stack);
        ours.max_by_key(
            |record| matches!(lookup, Some(Lookup::Present(resource)) if record.is_named_on(resource)),
        )
    }

    /// Whether this store has any record of the stack at `provider`.
    pub(super) fn knows_stack_at(&self, provider: &str) -> bool {
        self.records.values().chain(self.member_records.values()).any(|record| record.provider == provider)
    }

    /// What cannot be read at `provider` and no record accounts for, by kind and ID. Any of it may carry our mark.
    pub(super) fn blind_spots(&self, provider: &str) -> Vec<(&'a str, &'a str, ErrorClass)> {
        let mut spots = Vec::new();
        for (kind, listing) in self.observed.get(provider).into_iter().flatten() {
            for (id, error) in listing.unreadable() {
                if !self.recorded_ids.contains_key(&(provider, kind, id)) {
                    spots.push((kind.as_str(), id, error.class));
                }
            }
        }
        spots
    }

    /// The resources whose marks name `record`'s address, or the `former` one.
    pub(super) fn marked_for(&self, record: &Record, former: Option<&Address>) -> Vec<&'a Resource> {
        let keys: BTreeSet<String> =
            [Some(&record.address), former].into_iter().flatten().map(Mark::key_of).collect();
        let marked = |key: &String| self.marked.get(&(&record.provider, &record.kind, key)).cloned();
        // In mid-move a resource still carries its old mark, but is the new address's.
        let moving = |resource: &&Resource| {
            let mover = self.movers.get(&(&*record.provider, &*record.kind, &*resource.id));
            mover.is_some_and(|mover| {
                mover.address != record.address
                    && Some(&mover.address) != former
                    && mover.is_named_on(resource)
            })
        };
        keys.iter().filter_map(marked).flatten().filter(|resource| !moving(resource)).collect()
    }
}
