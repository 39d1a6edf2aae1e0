//! Plans releases: the mark and the record go, and the resource stays.

use drover_core::{Action, Lookup, Mark, Record, Resource, Standing, ownership::Claim};

use super::{Found, Key, Planner, strays::unrecorded};
use crate::schedule::{DeleteJob, Job, Point};

impl Planner<'_> {
    pub(super) fn release(&mut self, key @ (provider, kind, id): Key<'_>) {
        let world = self.world;
        let lookup = world.listing(provider, kind).map(|listing| listing.lookup(id));
        // A marked successor with the ID of a recorded resource is released in its own right.
        let is_succeeded = |stored: &Record| match lookup {
            Some(lookup @ Lookup::Present(resource)) => {
                resource.mark.as_ref().is_some_and(|mark| mark.stack() == world.stack)
                    && matches!(stored.standing(lookup), Standing::Gone)
            }
            _ => false,
        };
        if let Some(stored) = world.record_of(key).filter(|stored| !is_succeeded(stored)) {
            let located = world.recorded(stored);
            match located.found {
                Found::Resource(_, Claim::Marked) | Found::Nothing(_) | Found::Doubtful(_) => {
                    let mut record = located.begin(Action::Release);
                    record.unbind();
                    self.unmark(record, None, None)
                }
                Found::Resource(resource, _) | Found::Disowned(resource) => {
                    self.unmark(located.begin(Action::Release), Some(resource), None)
                }
                // This only holds or refuses it.
                _ => self.remove(&located),
            }
        } else if let Some(Lookup::Present(resource)) = lookup
            && let Some(mark) = resource.mark.clone().filter(|mark| *mark.stack() == self.manifest.stack)
            && let Some(record) = unrecorded(key, resource, Action::Release)
        {
            // A create that was cut off left a record with no ID, which would otherwise make it again.
            let awaited = world.records.get(&record.address).filter(|stored| stored.id.is_none());
            self.schedule.forget.extend(awaited.map(|stored| (*stored).clone()));
            self.unmark(record, Some(resource), Some(mark));
        }
    }

    pub(super) fn unmark(&mut self, record: Record, resource: Option<&Resource>, stray: Option<Mark>) {
        let reason = match resource {
            None => Some("it is gone, so only its record is dropped"),
            Some(resource) => {
                resource.mark.as_ref().is_some_and(Mark::protect).then_some("its protection ends too")
            }
        };
        self.announce(&record, Action::Release, resource).reason = reason.map(str::to_owned);
        // Noted before any is begun, so that one which is never reached is not taken for a delete.
        self.schedule.remember.extend((stray.is_none() && resource.is_some()).then(|| record.clone()));
        let point = if stray.is_some() {
            Point::Unrecorded(self.changes.len())
        } else {
            Point::Deleted(record.address.clone())
        };
        self.order.put(
            point,
            Job::Delete(Box::new(DeleteJob { record, vacates: None, successor: None, stray, grant: None })),
        );
    }
}
