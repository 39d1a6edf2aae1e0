//! Finds the resource behind each address: it puts the case to the judge of ownership, and words the answer.

use std::borrow::Cow;

use drover_core::{
    Action, Address, Baseline, ErrorClass, Lookup, Mark, Origin, Record, Resource, Unfinished,
    ownership::{Case, Claim, Owner, Provenance, judge, provenance},
};

use super::{Listing, World};
use crate::{Declared, Grant};

pub(super) enum Found<'a> {
    Resource(&'a Resource, Claim),
    /// Nothing, with a remark if something was expected.
    Nothing(Option<String>),
    /// The recorded resource exists but no longer carries our mark.
    Disowned(&'a Resource),
    /// This one is a copy, or the original after an edit by hand.
    Doubtful(&'a Resource),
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
    /// Whether the store has no record of what was found, or with nothing found, of the address.
    pub(super) is_unrecorded: bool,
    pub(super) found: Found<'a>,
    /// The address that it moves from.
    pub(super) former: Option<Address>,
    /// The other resources that carry its mark.
    pub(super) twins: Vec<String>,
    /// Those among them that are no copies.
    pub(super) rivals: Vec<&'a Resource>,
}

impl<'a> Located<'a> {
    fn new(record: Cow<'a, Record>, stored: Option<&'a Record>, former: Option<Address>) -> Self {
        Self {
            record,
            stored,
            is_unrecorded: stored.is_none(),
            found: Found::Nothing(None),
            former,
            twins: Vec::new(),
            rivals: Vec::new(),
        }
    }

    /// The address under which the record is stored, if that is not the one that it will have.
    pub(super) fn vacates(&self) -> Option<Address> {
        self.stored.map(|stored| stored.address.clone()).filter(|stored| *stored != self.record.address)
    }

    /// Whether the record or the mark protects it now.
    pub(super) fn is_protected(&self) -> bool {
        let is_marked = matches!(self.found, Found::Resource(resource, _) if resource.mark.as_ref().is_some_and(Mark::protect));
        self.record.protect || is_marked
    }

    /// Leave to write to a resource that only the manifest ties to the address.
    pub(super) fn grant(&self) -> Option<Grant> {
        match self.found {
            Found::Resource(resource, Claim::Granted) => {
                Some(Grant { mark: resource.mark.clone(), borrowed: false })
            }
            _ => None,
        }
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

impl<'a> World<'a> {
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
            if record.kind == declared.kind && self.marked_for(&fresh(), former.as_ref()).iter().any(renamed)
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
        Located::new(record, None, None)
    }

    /// Finds the resource behind a record that is to be deleted.
    pub(super) fn recorded(&self, stored: &'a Record) -> Located<'a> {
        let former = stored.unfinished.as_ref().and_then(|unfinished| unfinished.former.clone());
        let mut located = self.locate(Cow::Borrowed(stored), Some(stored), former, None);
        if let Found::Resource(resource, Claim::Marked) = located.found
            && provenance(resource) != Some(Provenance::Original)
        {
            // It may be a copy of what was recorded. Nothing declares it, so it is a stray.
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
        let marked = self.marked_for(&record, former.as_ref());
        let mut candidates = marked.clone();
        candidates.retain(|resource| {
            let is_certain = provenance(resource) == Some(Provenance::Original)
                || record.id.as_ref() == Some(&resource.id);
            is_certain
                || !(self.options.delete_strays.contains(&resource.id)
                    || self.is_known_copy(&record.provider, &record.kind, resource))
        });
        let mut located = Located::new(record, stored, former);
        located.found = self.find(&mut located, &candidates, adopt);
        let mut ours = None;
        match located.found {
            Found::Resource(resource, claim) => {
                self.bind(&mut located, resource, claim);
                ours = Some(&resource.id);
            }
            Found::Nothing(_) | Found::Doubtful(_) if located.record.id.is_some() => {
                let record = located.record.to_mut();
                record.unbind();
                record.unfinished = None;
            }
            _ => {}
        }
        located.twins =
            marked.iter().filter(|twin| Some(&twin.id) != ours).map(|twin| twin.id.clone()).collect();
        located
    }

    /// Ties the record to `resource`. What the record says of another resource does not hold for this one.
    fn bind(&self, located: &mut Located<'a>, resource: &Resource, claim: Claim) {
        let credentials = self.catalog.credentials(&located.record.provider);
        let is_same = located.record.id.as_ref() == Some(&resource.id)
            && located.record.fingerprint == resource.fingerprint;
        located.is_unrecorded = claim == Claim::Marked || (claim == Claim::Granted && !is_same);
        if located.is_unrecorded {
            let record = located.record.to_mut();
            record.unbind();
            record.unfinished = None;
            record.baseline = Baseline::default();
            record.baseline.origin =
                if claim == Claim::Granted { Origin::Adopted } else { Origin::Recovered };
        } else if is_same && located.record.name == resource.name && located.record.was_seen_with(credentials)
        {
            return;
        }
        // In a move the mark still names the former address, and its birth is the record's all the same.
        let mut record = if located.former.is_some() {
            located.begin(Action::Update)
        } else {
            Record::clone(&located.record)
        };
        record.bind(resource);
        record.note_seen_with(credentials);
        record.unfinished.clone_from(&located.record.unfinished);
        located.record = Cow::Owned(record);
    }

    fn find(&self, located: &mut Located<'a>, marked: &[&'a Resource], adopt: Option<&str>) -> Found<'a> {
        // A move makes the former address's mark ours too.
        let moving = located.former.is_some().then(|| located.begin(Action::Update));
        let record = moving.as_ref().unwrap_or(&located.record);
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
        let granted = match adopt.map(|id| listing.lookup(id)) {
            Some(Lookup::Present(resource)) => Some(resource),
            _ => None,
        };
        let judgement = judge(Case {
            record,
            is_stored: located.stored.is_some(),
            lookup: record.likely_id().map(|id| listing.lookup(id)),
            marked,
            granted: granted.as_slice(),
        });
        located.rivals = judgement.rivals;
        let id = record.likely_id().unwrap_or_default();
        match judgement.owner {
            Owner::Found(resource, Claim::Granted) => self.grant(resource, record),
            Owner::Found(resource, claim) => Found::Resource(resource, claim),
            Owner::Disowned(resource) => Found::Disowned(resource),
            Owner::Doubtful(resource) => Found::Doubtful(resource),
            // Held, so that the caller waits for it to settle and plans again.
            Owner::Unknown(error) if error.class == ErrorClass::Busy => {
                Found::Held(format!("{kind} {id} cannot be judged yet: {error}"))
            }
            Owner::Unknown(error) => Found::Unreachable(format!("{kind} {id} is unreachable: {error}")),
            Owner::Ambiguous(several) => {
                let ids: Vec<&str> = several.iter().map(|resource| resource.id.as_str()).collect();
                Found::Held(format!(
                    "{kind} {} carry the same mark and none is recorded; name the right one with `adopt: ID`",
                    ids.join(" and ")
                ))
            }
            Owner::Nothing => Self::nothing(record, located.stored.is_some(), listing, adopt),
        }
    }

    /// Nothing stands behind the address, which is a mistake if the manifest names what should.
    fn nothing(record: &Record, is_stored: bool, listing: &Listing, adopt: Option<&str>) -> Found<'a> {
        let (provider, kind) = (&record.provider, &record.kind);
        let remark = record.id.as_ref().map(|id| format!("{kind} {id} is gone"));
        let Some(id) = adopt else { return Found::Nothing(remark) };
        match listing.lookup(id) {
            _ if is_stored && record.id.as_deref().is_none_or(|own| own == id) => Found::Nothing(remark),
            Lookup::Unknown(error) => Found::Held(format!("cannot adopt {kind} {id}: {error}")),
            _ if is_stored => Found::Nothing(remark),
            _ => Found::Invalid(
                format!("`{}` adopts {kind} {id}, which does not exist at `{provider}`", record.address),
                "take the ID from `drover ls`, or remove `adopt` to create one".to_owned(),
            ),
        }
    }

    fn grant(&self, resource: &'a Resource, record: &Record) -> Found<'a> {
        let in_use = |mark: &&Mark| {
            let address = mark.address().filter(|address| *address != record.address);
            let recorded = address.as_ref().and_then(|address| self.records.get(address));
            let ours = recorded.map(|recorded| recorded.id.as_ref() == Some(&resource.id));
            // A copy belongs to nobody, whatever its mark says.
            provenance(resource) != Some(Provenance::Copy)
                && (mark.stack() != self.stack
                    || ours.unwrap_or(address.is_some_and(|address| self.declared.contains(&address))))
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
