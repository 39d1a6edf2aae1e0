//! Brings marks up to date where nothing else about a resource changes. A plan does not show that.

use drover_core::{Record, Resource, Standing};

use super::Planner;
use crate::schedule::{Job, Point};

impl Planner<'_> {
    /// Has the mark on `resource` written again if it is of an older version, or no longer describes it.
    pub(super) fn remark(&mut self, record: &Record, resource: &Resource) {
        let marker = self.catalog.marker(&record.provider, &record.kind);
        let (Some(marker), Some(mark)) = (marker, &resource.mark) else { return };
        if self.mandate.is_none()
            && resource.busy.is_none()
            && marker.wanted(record, record.protect, resource, &[]) != *mark
        {
            self.order.put(Point::Remarked(record.address.clone()), Job::Remark(Box::new(record.clone())));
        }
    }

    /// Does so for the members of the pools that stay. Their marks also carry their pool's protection.
    pub(super) fn remark_members(&mut self) {
        let world = self.world;
        for record in world.member_records.values() {
            let pool = record.address.keeper().filter(|pool| !self.stuck.contains(pool));
            let lookup = world.listing(&record.provider, &record.kind).zip(record.id.as_ref());
            if let Some(&protect) = pool.and_then(|pool| self.pool_protection.get(&pool))
                && let Some(Standing::Ours(resource)) =
                    lookup.map(|(listing, id)| record.standing(listing.lookup(id)))
                && record.unfinished.is_none()
            {
                let mut record = Record::clone(record);
                record.protect = protect;
                self.remark(&record, resource);
            }
        }
    }
}
