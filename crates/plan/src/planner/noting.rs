//! Adds to the stack's notes what this plan knows, and a later one could not work out.

use drover_core::{Lookup, Record, Resource, Standing, ownership::Claim};

use super::{Found, Located, Planner};
use crate::notes::Sighted;

impl Planner<'_> {
    pub(super) fn take_notes<'b>(&mut self, located: impl Iterator<Item = &'b Located<'b>>) {
        let world = self.world;
        let lookup = |provider: &str, kind: &str, id: &str| Some(world.listing(provider, kind)?.lookup(id));
        self.notes.copies.retain(|copy| match lookup(&copy.provider, &copy.kind, &copy.id) {
            Some(Lookup::Present(resource)) => {
                has_old_mark(resource) && resource.fingerprint == copy.fingerprint
            }
            Some(Lookup::Unknown(_)) => {
                world.listing(&copy.provider, &copy.kind).is_some_and(|listing| listing.covers(&copy.id))
            }
            Some(Lookup::Gone) => false,
            None => true,
        });
        for one in located {
            let (Found::Resource(resource, claim), record) = (&one.found, &one.record) else { continue };
            if *claim != Claim::Recorded {
                continue;
            }
            self.note_copies(record, resource);
            if self
                .declared
                .get(&record.address)
                .is_some_and(|declared| declared.adopt.as_ref() == Some(&resource.id))
            {
                self.note_adoptee(record, resource);
            }
        }
        for record in world.member_records.values() {
            let found = record.id.as_ref().and_then(|id| lookup(&record.provider, &record.kind, id));
            if let Some(Standing::Ours(resource)) = found.map(|found| record.standing(found)) {
                self.note_copies(record, resource);
            }
        }
    }

    fn note_copies(&mut self, record: &Record, original: &Resource) {
        for twin in self.world.marked_for(record, None) {
            if twin.id != original.id && has_old_mark(twin) {
                self.notes.copies.insert(Sighted::new(&record.provider, &record.kind, twin));
            }
        }
    }

    /// Notes what `adopt` means, where another resource could get its ID.
    pub(super) fn note_adoptee(&mut self, record: &Record, resource: &Resource) {
        if resource.fingerprint != resource.id {
            self.notes
                .adoptees
                .retain(|earlier| !earlier.has_id(&record.provider, &record.kind, &resource.id));
            self.notes.adoptees.insert(Sighted::new(&record.provider, &record.kind, resource));
        }
    }

    /// Whether `resource` only has the ID of what `adopt` once meant.
    pub(super) fn succeeds_adoptee(&self, record: &Record, resource: &Resource) -> bool {
        self.world.notes.adoptees.iter().any(|earlier| {
            earlier.has_id(&record.provider, &record.kind, &resource.id)
                && earlier.fingerprint != resource.fingerprint
        })
    }
}

fn has_old_mark(resource: &Resource) -> bool {
    resource.mark.as_ref().is_some_and(|mark| mark.version() == 1)
}
