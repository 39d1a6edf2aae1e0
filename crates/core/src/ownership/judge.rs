//! Which resource, if any, stands behind an address.

use super::{Provenance, Standing, provenance, standing::birth_of};
use crate::{Lookup, ProviderError, Record, Resource};

/// How a resource comes to count as an address's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The store says so, and the mark agrees.
    Recorded,
    /// Only the mark says so.
    Marked,
    /// The user says so, as with `adopt`.
    Granted,
}

/// All that is known about one address.
#[derive(Debug, Clone, Copy)]
pub struct Case<'a, 'b> {
    /// Its record, which is a blank one if the store has none.
    pub record: &'b Record,
    /// Whether the store has that record.
    pub is_stored: bool,
    /// What was found under the record's [likely ID](Record::likely_id), if it has one.
    pub lookup: Option<&'a Lookup>,
    /// The resources whose marks name the address.
    pub marked: &'b [&'a Resource],
    /// The resources that the user has named for it, marked or not.
    pub granted: &'b [&'a Resource],
}

/// What stands behind an address.
#[derive(Debug, Clone)]
pub enum Owner<'a> {
    /// This resource does.
    Found(&'a Resource, Claim),
    /// Nothing does, so one may be created.
    Nothing,
    /// The recorded resource seems to exist, but its mark no longer says so.
    Disowned(&'a Resource),
    /// The recorded resource cannot be read.
    Unknown(&'a ProviderError),
    /// Several could, and none is recorded.
    Ambiguous(Vec<&'a Resource>),
    /// This one does, unless it is a copy, and there is no telling.
    Doubtful(&'a Resource),
}

/// The answer about one address.
#[derive(Debug, Clone)]
pub struct Judgement<'a> {
    /// What stands behind it.
    pub owner: Owner<'a>,
    /// What was made for the address besides that, and is no copy. Only a person can choose between them.
    pub rivals: Vec<&'a Resource>,
}

/// Decides which resource stands behind an address. A copy never does, unless it is granted.
pub fn judge<'a>(case: Case<'a, '_>) -> Judgement<'a> {
    let owner = by_record(case).or_else(|| by_mark(case)).unwrap_or_else(|| by_grant(case));
    let mut rivals = Vec::new();
    if let Owner::Found(found, _) = owner {
        let is_rival = |other: &&Resource| other.id != found.id && case.record.is_rivalled_by(other);
        rivals.extend(case.marked.iter().copied().filter(is_rival));
    }
    Judgement { owner, rivals }
}

impl Case<'_, '_> {
    fn grants(&self, resource: &Resource) -> bool {
        self.granted.iter().any(|granted| granted.id == resource.id)
    }

    /// Whether the store has begun a create, and has not heard what came of it.
    fn awaits_create(&self) -> bool {
        self.is_stored && self.record.id.is_none()
    }
}

fn by_record<'a>(case: Case<'a, '_>) -> Option<Owner<'a>> {
    match case.record.standing(case.lookup?) {
        Standing::Ours(resource) => Some(Owner::Found(resource, Claim::Recorded)),
        Standing::NotOurs(resource) if case.grants(resource) => Some(Owner::Found(resource, Claim::Granted)),
        Standing::NotOurs(resource) => Some(Owner::Disowned(resource)),
        Standing::Unknown(error) => Some(Owner::Unknown(error)),
        Standing::Gone => None,
    }
}

fn by_mark<'a>(case: Case<'a, '_>) -> Option<Owner<'a>> {
    let record = case.record;
    let is_own = |resource: &Resource| case.awaits_create() && record.has_made(resource);
    let claim = |resource: &Resource| if is_own(resource) { Claim::Recorded } else { Claim::Marked };
    if let Some(chosen) = case.marked.iter().find(|resource| case.grants(resource)) {
        let is_copy = provenance(chosen) == Some(Provenance::Copy);
        return Some(Owner::Found(chosen, if is_copy { Claim::Granted } else { claim(chosen) }));
    }

    let twins = record.unfinished.as_ref().map_or(&[][..], |unfinished| &unfinished.twins);
    let (mut own, mut originals, mut unproven, mut doubtful) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for &resource in case.marked {
        // One birth is one resource, and the record knows that resource's ID.
        let repeats_birth = record.id.is_some() && birth_of(resource) == Some(&record.birth());
        match provenance(resource) {
            _ if is_own(resource) => own.push(resource),
            Some(Provenance::Unproven) if birth_of(resource).is_some() => unproven.push(resource),
            _ if repeats_birth => {}
            Some(Provenance::Original) => originals.push(resource),
            // It stood beside the recorded resource before, so it is a copy of that.
            _ if twins.contains(&resource.id) => {}
            // Where guests are cloned, a mark of version 1 on another than the recorded ID is as likely a clone's.
            Some(Provenance::Unproven)
                if resource.fingerprint != resource.id
                    && record.id.as_ref().is_some_and(|id| *id != resource.id) =>
            {
                doubtful.push(resource)
            }
            Some(Provenance::Unproven) => unproven.push(resource),
            Some(Provenance::Doubtful) => doubtful.push(resource),
            Some(Provenance::Copy) | None => {}
        }
    }
    match [own, originals, unproven].into_iter().find(|group| !group.is_empty()) {
        Some(group) if group.len() == 1 => Some(Owner::Found(group[0], claim(group[0]))),
        Some(group) => Some(Owner::Ambiguous(group)),
        None => doubtful.first().map(|resource| Owner::Doubtful(resource)),
    }
}

fn by_grant<'a>(case: Case<'a, '_>) -> Owner<'a> {
    let record = case.record;
    match case.granted {
        [] => Owner::Nothing,
        _ if case.awaits_create() => Owner::Nothing,
        // The granted resource is gone. Whatever has its ID now is not what the user meant.
        [only] if record.id.as_ref() == Some(&only.id) => Owner::Nothing,
        [only] => Owner::Found(only, Claim::Granted),
        several => Owner::Ambiguous(several.to_vec()),
    }
}
