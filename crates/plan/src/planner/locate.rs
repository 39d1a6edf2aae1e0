//! The ownership rules: which resource, if any, stands behind an address.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use drover_core::{
    Action, Address, ErrorClass, Lookup, Mark, Origin, Record, Resource, Stack, Standing, Unfinished,
};

use super::{Listing, Observed};
use crate::{Declared, Manifest, PlanOptions};

/// How a resource came to count as an address's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// The store says so, and the mark agrees.
    Recorded,
    /// Only the mark says so.
    Marked,
    /// The manifest says `adopt`.
    Granted,
}

pub(super) enum Found<'a> {
    Resource(&'a Resource, Claim),
    /// Nothing, with a remark if something was expected.
    Nothing(Option<String>),
    /// The recorded resource exists but no longer carries our mark.
    Disowned(&'a Resource),
    /// The recorded resource cannot be read.
    Unreachable(String),
    /// Acting would not be safe.
    Held(String),
    /// The manifest or the configuration is wrong: a cause and a fix.
    Invalid(String, String),
}

/// An address's record, as an operation would start from it, and its resource.
pub(super) struct Located<'a> {
    pub(super) record: Cow<'a, Record>,
    /// The record as it is stored, perhaps under a former address.
    pub(super) stored: Option<&'a Record>,
    pub(super) found: Found<'a>,
    /// The address that it moves from.
    pub(super) former: Option<Address>,
    /// The other resources that carry its mark.
    pub(super) twins: Vec<String>,
}

impl Located<'_> {
    /// The address under which the record is stored, if that is not the one that it will have.
    pub(super) fn vacates(&self) -> Option<Address> {
        self.stored.map(|stored| stored.address.clone()).filter(|stored| *stored != self.record.address)
    }

    /// The record with `action` noted as begun. A write that an earlier run left open stays open.
    pub(super) fn begin(&self, action: Action) -> Record {
        let mut unfinished = Unfinished::new(action, self.former.clone(), self.twins.clone());
        unfinished.step = self.record.open_step().cloned();
        let mut record = Record::clone(&self.record);
        record.unfinished = Some(unfinished);
        record
    }
}

/// The records and listings, indexed.
pub(super) struct World<'a> {
    stack: &'a Stack,
    observed: &'a Observed,
    pub(super) records: BTreeMap<&'a Address, &'a Record>,
    declared: HashSet<&'a Address>,
    moved: HashSet<&'a Address>,
    /// This stack's marked resources, by provider, kind and the mark's key.
    pub(super) marked: BTreeMap<(&'a str, &'a str, &'a str), Vec<&'a Resource>>,
    /// The records of all stacks, by provider, kind and ID. Where an ID was reused there may be several.
    recorded_ids: HashMap<(&'a str, &'a str, &'a str), Vec<&'a Record>>,
    /// The records whose move to a new address is unfinished, by provider, kind and ID.
    movers: HashMap<(&'a str, &'a str, &'a str), &'a Record>,
    /// The members of each pool, by their records or their marks.
    pub(super) members: HashMap<Address, BTreeSet<Address>>,
    /// Providers at which nothing may be done, and why.
    suspect: HashMap<&'a str, String>,
}

impl<'a> World<'a> {
    pub(super) fn new(
        manifest: &'a Manifest,
        all: &'a [Record],
        observed: &'a Observed,
        options: &PlanOptions,
    ) -> Self {
        let stack = &manifest.stack;
        let (mut marked, mut members) = (BTreeMap::<_, Vec<_>>::new(), HashMap::<_, BTreeSet<_>>::new());
        let ours = || all.iter().filter(|record| record.stack == *stack);
        let mut enrol = |address: Address| {
            address.keeper().map(|keeper| members.entry(keeper).or_default().insert(address))
        };
        ours().for_each(|record| _ = enrol(record.address.clone()));
        for (provider, kinds) in observed {
            for (kind, listing) in kinds {
                for resource in listing.resources() {
                    if let Some(mark) = resource.mark.as_ref().filter(|mark| mark.stack() == stack) {
                        mark.address().map(&mut enrol);
                        marked
                            .entry((provider.as_str(), kind.as_str(), mark.key()))
                            .or_default()
                            .push(resource);
                    }
                }
            }
        }
        let mut world = Self {
            stack,
            observed,
            // A pool looks after its members.
            records: ours().filter(|r| r.address.member().is_none()).map(|r| (&r.address, r)).collect(),
            members,
            declared: manifest.resources.iter().map(|declared| &declared.address).collect(),
            moved: manifest.resources.iter().filter_map(|declared| declared.moved_from.as_ref()).collect(),
            marked,
            recorded_ids: HashMap::new(),
            movers: (all.iter().filter(|r| r.unfinished.as_ref().is_some_and(|left| left.former.is_some())))
                .filter_map(|r| Some(((&*r.provider, &*r.kind, r.id.as_deref()?), r)))
                .collect(),
            suspect: HashMap::new(),
        };
        for (id, record) in all.iter().filter_map(|record| Some((record.likely_id()?, record))) {
            world.recorded_ids.entry((&record.provider, &record.kind, id)).or_default().push(record);
        }
        for (provider, listings) in
            observed.iter().filter(|(provider, _)| !options.confirm_gone.contains(*provider))
        {
            world
                .suspect
                .extend(super::suspicion(provider, all, listings).map(|reason| (provider.as_str(), reason)));
        }
        world
    }

    pub(super) fn listing(&self, provider: &str, kind: &str) -> Option<&'a Listing> {
        self.observed.get(provider)?.get(kind).map(|listing| &**listing)
    }

    pub(super) fn is_recorded(&self, provider: &str, kind: &str, id: &str) -> bool {
        self.recorded_ids.contains_key(&(provider, kind, id))
    }

    /// This stack's record of an ID: if there are several, the one whose mark the resource carries.
    pub(super) fn record_of(&self, key @ (provider, kind, id): (&str, &str, &str)) -> Option<&'a Record> {
        let lookup = self.listing(provider, kind).map(|listing| listing.lookup(id));
        let ours = self.recorded_ids.get(&key)?.iter().copied().filter(|record| record.stack == *self.stack);
        ours.max_by_key(|record| matches!(lookup, Some(Lookup::Present(resource)) if record.owns(resource)))
    }

    /// The IDs of one kind that cannot be read and that no record accounts for. Any may carry our mark.
    pub(super) fn blind_spots(&self, provider: &str, kind: &str) -> Vec<(&'a str, ErrorClass)> {
        let unreadable = self.listing(provider, kind).into_iter().flat_map(Listing::unreadable);
        unreadable
            .filter(|(id, _)| !self.is_recorded(provider, kind, id))
            .map(|(id, error)| (id, error.class))
            .collect()
    }

    fn candidates(&self, record: &Record, former: Option<&Address>) -> Vec<&'a Resource> {
        let keys: BTreeSet<String> =
            [Some(&record.address), former].into_iter().flatten().map(Mark::key_of).collect();
        let marked = |key: &String| self.marked.get(&(&record.provider, &record.kind, key)).cloned();
        // In mid-move a resource still carries its old mark, but is the new address's.
        let moving = |resource: &&Resource| {
            let mover = self.movers.get(&(&*record.provider, &*record.kind, &*resource.id));
            mover.is_some_and(|mover| {
                mover.address != record.address && Some(&mover.address) != former && mover.owns(resource)
            })
        };
        keys.iter().filter_map(marked).flatten().filter(|resource| !moving(resource)).collect()
    }

    /// The address that `declared` moves from: the one that it names, or its own before `count`
    /// was added or removed.
    fn former(&self, declared: &Declared) -> Option<Address> {
        let implied = match declared.address.index() {
            None => Some(declared.address.with_index(Some(0))),
            Some(0) => Some(declared.address.with_index(None)),
            Some(_) => None,
        };
        let implied = implied.filter(|address| !self.moved.contains(address));
        let first =
            declared.moved_from.iter().filter(|old| old.index() == Some(0)).map(|old| old.with_index(None));
        declared.moved_from.clone().into_iter().chain(first).chain(implied).find(|old| {
            let key = Mark::key_of(old);
            let marked = self.marked.contains_key(&(&declared.provider, &declared.kind, &key));
            !self.declared.contains(old) && (self.records.contains_key(old) || marked)
        })
    }

    /// Finds the resource behind a declaration. With a changed provider or kind, that is the old one.
    pub(super) fn declared(&self, declared: &Declared) -> Located<'a> {
        let own = self.records.get(&declared.address).copied();
        let former = match own {
            Some(record) => record.unfinished.as_ref().and_then(|unfinished| unfinished.former.clone()),
            None => self.former(declared),
        };
        let stored = own.or_else(|| self.records.get(former.as_ref()?).copied());
        let fresh = || {
            Record::new(
                self.stack.clone(),
                declared.address.clone(),
                declared.provider.clone(),
                declared.kind.clone(),
            )
        };
        let mut record = stored.map_or_else(|| Cow::Owned(fresh()), Cow::Borrowed);
        if record.address != declared.address {
            record.to_mut().address = declared.address.clone();
        }

        if (&record.provider, &record.kind) != (&declared.provider, &declared.kind) {
            let renamed = |resource: &&Resource| Some(&resource.id) == record.id.as_ref();
            if record.kind == declared.kind && self.candidates(&fresh(), former.as_ref()).iter().any(renamed)
            {
                // The same account under a new name.
                record.to_mut().provider.clone_from(&declared.provider);
            } else {
                let old = self.locate(record, stored, former.clone(), None);
                if !matches!(old.found, Found::Nothing(_)) {
                    return old;
                }
                record = Cow::Owned(fresh());
            }
        }
        self.locate(record, stored, former, declared.adopt.as_deref())
    }

    /// For a declaration that owns nothing.
    pub(super) fn nowhere(&self, declared: &Declared) -> Located<'a> {
        let Declared { address, provider, kind, .. } = declared.clone();
        let record = Cow::Owned(Record::new(self.stack.clone(), address, provider, kind));
        Located { record, stored: None, found: Found::Nothing(None), former: None, twins: Vec::new() }
    }

    /// Finds the resource behind a record that is to be deleted.
    pub(super) fn recorded(&self, stored: &'a Record) -> Located<'a> {
        let former = stored.unfinished.as_ref().and_then(|unfinished| unfinished.former.clone());
        let mut located = self.locate(Cow::Borrowed(stored), Some(stored), former, None);
        if matches!(located.found, Found::Resource(_, Claim::Marked)) {
            // A copy of what was recorded. Nothing declares it, so it is a stray.
            located.found = Found::Nothing(Some("it is already gone".to_owned()));
        }
        located
    }

    fn locate(
        &self,
        record: Cow<'a, Record>,
        stored: Option<&'a Record>,
        former: Option<Address>,
        adopt: Option<&str>,
    ) -> Located<'a> {
        let candidates = self.candidates(&record, former.as_ref());
        let mut located = Located { record, stored, found: Found::Nothing(None), former, twins: Vec::new() };
        located.found = self.judge(&located, &candidates, adopt);
        let mut ours = None;
        match located.found {
            Found::Resource(resource, claim) => {
                let same = located.record.id.as_ref() == Some(&resource.id)
                    && located.record.fingerprint == resource.fingerprint;
                if claim != Claim::Recorded && !same {
                    let record = located.record.to_mut();
                    record.baseline = Default::default();
                    record.baseline.origin =
                        if claim == Claim::Granted { Origin::Adopted } else { Origin::Recovered };
                    record.unfinished = None;
                }
                if !same || located.record.name != resource.name {
                    located.record.to_mut().bind(resource);
                }
                ours = Some(&resource.id);
            }
            Found::Nothing(_) if located.record.id.is_some() => {
                let record = located.record.to_mut();
                (record.id, record.unfinished) = (None, None);
            }
            _ => {}
        }
        located.twins =
            candidates.iter().filter(|twin| Some(&twin.id) != ours).map(|twin| twin.id.clone()).collect();
        located
    }

    fn judge(&self, located: &Located<'a>, candidates: &[&'a Resource], adopt: Option<&str>) -> Found<'a> {
        let record = &located.record;
        let (provider, kind) = (record.provider.as_str(), record.kind.as_str());
        let Some(listing) = self.listing(provider, kind) else {
            let message = format!(
                "`{}` is recorded as a {kind} at `{provider}`, which is not configured",
                record.address
            );
            return Found::Invalid(
                message,
                format!("put `[providers.{provider}]` back in the configuration"),
            );
        };
        if let Some(reason) = self.suspect.get(provider) {
            return Found::Held(reason.clone());
        }
        let mut remark = None;
        if let Some(id) = record.likely_id() {
            // A move makes the former address's mark ours too.
            let moving = located.former.is_some().then(|| located.begin(Action::Update));
            match moving.as_ref().unwrap_or(record).standing(listing.lookup(id)) {
                Standing::Ours(resource) => return Found::Resource(resource, Claim::Recorded),
                Standing::NotOurs(resource) if adopt == Some(id) => return self.grant(resource, record),
                Standing::NotOurs(resource) => return Found::Disowned(resource),
                // Held, so that the caller waits for it to settle and plans again.
                Standing::Unknown(error) if error.class == ErrorClass::Busy => {
                    return Found::Held(format!("{kind} {id} cannot be judged yet: {error}"));
                }
                Standing::Unknown(error) => {
                    return Found::Unreachable(format!("{kind} {id} is unreachable: {error}"));
                }
                Standing::Gone if record.id.is_some() => remark = Some(format!("{kind} {id} is gone")),
                Standing::Gone => {}
            }
        }

        let earlier_twins = record.unfinished.as_ref().map_or(&[][..], |unfinished| &unfinished.twins);
        let mut candidates: Vec<&Resource> =
            candidates.iter().copied().filter(|c| !earlier_twins.contains(&c.id)).collect();
        if let Some(chosen) = candidates.iter().find(|candidate| Some(candidate.id.as_str()) == adopt) {
            candidates = vec![chosen];
        }
        let awaited = located.stored.is_some() && record.id.is_none();
        match (candidates.as_slice(), adopt) {
            ([only], _) => Found::Resource(only, if awaited { Claim::Recorded } else { Claim::Marked }),
            ([_, _, ..], _) => {
                let ids: Vec<&str> = candidates.iter().map(|candidate| candidate.id.as_str()).collect();
                Found::Held(format!(
                    "{kind} {} carry the same mark and none is recorded; name the right one with `adopt: ID`",
                    ids.join(" and ")
                ))
            }
            // The adopted resource is gone. Whatever has its ID now is not what the manifest meant.
            ([], Some(id)) if record.id.as_deref() == Some(id) || awaited => Found::Nothing(remark),
            ([], Some(id)) => match listing.lookup(id) {
                Lookup::Present(resource) => self.grant(resource, record),
                Lookup::Unknown(error) => Found::Held(format!("cannot adopt {kind} {id}: {error}")),
                Lookup::Gone if located.stored.is_some() => Found::Nothing(remark),
                Lookup::Gone => Found::Invalid(
                    format!("`{}` adopts {kind} {id}, which does not exist at `{provider}`", record.address),
                    "take the ID from `drover ls`, or remove `adopt` to create one".to_owned(),
                ),
            },
            ([], None) => Found::Nothing(remark),
        }
    }

    fn grant(&self, resource: &'a Resource, record: &Record) -> Found<'a> {
        let in_use = |mark: &&Mark| {
            let address = mark.address().filter(|address| *address != record.address);
            let recorded = address.as_ref().and_then(|address| self.records.get(address));
            let ours = recorded.map(|recorded| recorded.id.as_ref() == Some(&resource.id));
            mark.stack() != self.stack
                || ours.unwrap_or(address.is_some_and(|address| self.declared.contains(&address)))
        };
        match resource.mark.as_ref().filter(in_use) {
            Some(mark) => Found::Invalid(
                format!(
                    "`{}` adopts {} {}, which belongs to `{}` in stack `{}`",
                    record.address,
                    record.kind,
                    resource.id,
                    mark.key(),
                    mark.stack()
                ),
                format!(
                    "within one stack use `moved_from`; from another, run `drover release {}` first",
                    resource.id
                ),
            ),
            None => Found::Resource(resource, Claim::Granted),
        }
    }
}
