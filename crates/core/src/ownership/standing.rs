//! Tells the resource that Drover made from a copy of it, and from a successor with its ID.

use super::{Mark, digest, mark::Details};
use crate::{Lookup, ProviderError, Record, Resource};

/// Whether a resource is the one that its mark was written on. This needs no store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// It is.
    Original,
    /// Its mark does not say: that is of version 1, or its create has yet to tie it to an ID.
    Unproven,
    /// It is either a copy, or the original after an edit by hand or a restore in place. Only a record can tell.
    Doubtful,
    /// It is a clone or a restored copy.
    Copy,
}

/// The provenance of `resource`, if it carries a mark.
pub fn provenance(resource: &Resource) -> Option<Provenance> {
    let Some(details) = resource.mark.as_ref()?.details() else { return Some(Provenance::Unproven) };
    let same_name = has_marked_name(resource);
    let same_fingerprint =
        details.fingerprint.as_ref().is_none_or(|own| *own == details.digest_of(&resource.fingerprint));
    Some(match &details.id {
        None if details.name.is_none() => Provenance::Unproven,
        None if same_name => Provenance::Original,
        None => Provenance::Doubtful,
        Some(id) if *id != resource.id => Provenance::Copy,
        Some(_) if same_fingerprint => Provenance::Original,
        // A restore in place may bring a new fingerprint, and keeps the name.
        Some(_) if same_name || resource.fingerprint_is_editable => Provenance::Doubtful,
        // A copy of a copy can get the ID that the original once had.
        Some(_) => Provenance::Copy,
    })
}

/// What a lookup of a record's ID means for that record.
#[derive(Debug, Clone, Copy)]
pub enum Standing<'a> {
    /// It is there, with our mark.
    Ours(&'a Resource),
    /// It no longer exists, though a successor may have its ID by now.
    Gone,
    /// It seems to be there, but its mark was removed, names someone else, or no longer fits it.
    NotOurs(&'a Resource),
    /// There is no telling.
    Unknown(&'a ProviderError),
}

impl Record {
    /// Whether the mark on `resource` names this record's address. A copy's does too.
    pub fn is_named_on(&self, resource: &Resource) -> bool {
        let former = self.unfinished.as_ref().and_then(|unfinished| unfinished.former.as_ref());
        resource.mark.as_ref().is_some_and(|mark| {
            mark.names(&self.stack, &self.address) || former.is_some_and(|old| mark.names(&self.stack, old))
        })
    }

    /// Judges what was found under this record's ID. Every write and delete rests on this check.
    pub fn standing<'a>(&self, lookup: &'a Lookup) -> Standing<'a> {
        match lookup {
            Lookup::Present(resource) => self.standing_of(resource),
            Lookup::Gone => Standing::Gone,
            Lookup::Unknown(error) => Standing::Unknown(error),
        }
    }

    fn standing_of<'a>(&self, resource: &'a Resource) -> Standing<'a> {
        let same_fingerprint = resource.fingerprint == self.fingerprint;
        if !self.is_named_on(resource) || provenance(resource) == Some(Provenance::Copy) {
            return if same_fingerprint { Standing::NotOurs(resource) } else { Standing::Gone };
        }
        match birth_of(resource) {
            // Where IDs are never reused, the ID is proof enough.
            _ if same_fingerprint && resource.fingerprint == resource.id => Standing::Ours(resource),
            Some(birth) if birth != self.birth() => Standing::Gone,
            _ if same_fingerprint => Standing::Ours(resource),
            // The record has yet to note the fingerprint, and the name may have changed since the create.
            Some(_) if resource.fingerprint == resource.id => Standing::Ours(resource),
            Some(_) if provenance(resource) == Some(Provenance::Doubtful) && !has_marked_name(resource) => {
                Standing::NotOurs(resource)
            }
            Some(_) => Standing::Ours(resource),
            // From here on the mark is of version 1, so only the record can tell.
            None if self.fingerprint.is_empty() && self.birth.is_none() => Standing::Ours(resource),
            None if self.fingerprint.is_empty() || !resource.fingerprint_is_editable => Standing::Gone,
            None if resource.name == self.name => Standing::Ours(resource),
            None => Standing::NotOurs(resource),
        }
    }

    /// Whether `resource` is what this record's own create has made.
    pub fn has_made(&self, resource: &Resource) -> bool {
        self.is_new_bearer(resource)
            && birth_of(resource) == self.birth.as_deref()
            && provenance(resource) != Some(Provenance::Copy)
    }

    /// Whether `resource` has been made for this record's address since its create was planned, by any store.
    pub fn is_preempted_by(&self, resource: &Resource) -> bool {
        self.has_made(resource)
            || (self.is_new_bearer(resource)
                && matches!(provenance(resource), Some(Provenance::Original | Provenance::Unproven)))
    }

    /// Whether `resource` carries the mark of this address, and did not when the unfinished operation was planned.
    fn is_new_bearer(&self, resource: &Resource) -> bool {
        let twins = self.unfinished.as_ref().map_or(&[][..], |unfinished| &unfinished.twins);
        self.is_named_on(resource) && !twins.contains(&resource.id)
    }

    /// Whether another create has made `resource` for this record's address: another store's, or a repeat of its own.
    pub fn is_rivalled_by(&self, resource: &Resource) -> bool {
        let is_made = match provenance(resource) {
            Some(Provenance::Original) => true,
            Some(Provenance::Unproven) => birth_of(resource).is_some(),
            _ => false,
        };
        is_made && self.is_named_on(resource) && self.id.as_ref() != Some(&resource.id)
    }

    /// Says that the resources `own` and `rival` were both made for its address, and how to choose.
    pub fn rivalry(&self, own: &str, rival: &str) -> String {
        format!(
            "{} {own} and {rival} were both made for it, by two stores or by a create that arrived late. Keep {own} \
             with `--delete-stray {rival}`, or keep {rival} by deleting {own} at the provider",
            self.kind
        )
    }

    /// The birth that its resource's mark has, or gets when it is rewritten as version 2.
    pub(super) fn birth(&self) -> String {
        // Every store derives the same, so a backup from before the rewrite still knows the resource.
        let derived =
            || digest(&[self.id.as_deref().unwrap_or_default(), &self.fingerprint], Details::BIRTH_DIGITS);
        self.birth.clone().unwrap_or_else(derived)
    }

    /// Ties this record to `resource`.
    pub fn bind(&mut self, resource: &Resource) {
        let is_own = self.is_named_on(resource) && provenance(resource) != Some(Provenance::Copy);
        let is_edited = self.id.as_ref() == Some(&resource.id)
            && !self.fingerprint.is_empty()
            && self.fingerprint != resource.fingerprint;
        match birth_of(resource) {
            Some(birth) if is_own => self.birth = Some(birth.to_owned()),
            // A derived birth must not change with the fingerprint.
            _ if is_edited => self.birth = Some(self.birth()),
            _ => {}
        }
        self.id = Some(resource.id.clone());
        self.fingerprint.clone_from(&resource.fingerprint);
        self.name.clone_from(&resource.name);
    }

    /// Forgets which resource this record was tied to.
    pub fn unbind(&mut self) {
        self.id = None;
        self.birth = None;
        self.fingerprint.clear();
    }
}

fn has_marked_name(resource: &Resource) -> bool {
    let details = resource.mark.as_ref().and_then(Mark::details);
    details.is_some_and(|details| details.name == Some(details.digest_of(&resource.name)))
}

pub(super) fn birth_of(resource: &Resource) -> Option<&str> {
    Some(&resource.mark.as_ref()?.details()?.birth)
}
