//! Plans releases: the mark and the record go, and the resource stays.

use drover_core::{Action, Lookup, Mark, Record, Resource};

use super::{Found, Key, Planner, remove::unrecorded};
use crate::schedule::{DeleteJob, Job, Point};

impl Planner<'_> {
    pub(super) fn release(&mut self, key @ (provider, kind, id): Key<'_>) {
        let world = self.world;
        if let Some(stored) = world.record_of(key) {
            let located = world.recorded(stored);
            match located.found {
                Found::Resource(resource, _) => self.unmark(located.begin(Action::Release), resource, None),
                // There is nothing to delete, so this only drops or holds the record.
                _ => self.remove(&located),
            }
        } else if let Some(Lookup::Present(resource)) =
            world.listing(provider, kind).map(|listing| listing.lookup(id))
            && let Some(mark) = resource.mark.clone().filter(|mark| *mark.stack() == self.manifest.stack)
            && let Some(record) = unrecorded(key, resource, Action::Release)
        {
            // A create that was cut off left a record with no ID, which would otherwise make it again.
            let awaited = world.records.get(&record.address).filter(|stored| stored.id.is_none());
            self.schedule.forget.extend(awaited.map(|stored| (*stored).clone()));
            self.unmark(record, resource, Some(mark));
        }
    }

    pub(super) fn unmark(&mut self, record: Record, resource: &Resource, stray: Option<Mark>) {
        let protected = resource.mark.as_ref().is_some_and(Mark::protect);
        self.announce(&record, Action::Release, Some(resource)).reason =
            protected.then(|| "its protection ends too".to_owned());
        let point = if stray.is_some() {
            Point::Unrecorded(self.changes.len())
        } else {
            Point::Deleted(record.address.clone())
        };
        self.order
            .put(point, Job::Delete(Box::new(DeleteJob { record, vacates: None, successor: None, stray })));
    }
}
