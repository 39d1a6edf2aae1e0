//! Plans a declaration of something that is only read.

use drover_core::{Action, Condition, Lookup, Record, Spec, value::is_known};

use super::Planner;
use crate::{
    Attributes, Declared,
    schedule::{Job, Point},
};

impl<'a> Planner<'a> {
    /// What holds now needs no change, unless something that it depends on is about to.
    pub(super) fn wait(
        &mut self,
        declared: &'a Declared,
        condition: &dyn Condition,
        spec: Spec,
        record: &Record,
    ) -> Result<(), String> {
        let address = &declared.address;
        let id = spec.get(condition.id_field()).and_then(|id| id.as_str()).unwrap_or_default();
        let listing =
            self.world.listing(&declared.provider, &declared.kind).filter(|listing| listing.covers(id));
        let lookup = listing.map_or(&Lookup::Gone, |listing| listing.lookup(id));
        let changing = |needed: &&drover_core::Address| {
            self.changes.iter().any(|change| change.address.name() == needed.name())
        };
        let reason = match (declared.depends_on.iter().find(changing), lookup) {
            (Some(needed), _) => Some(format!("`{needed}` changes first")),
            _ if !spec.values().all(is_known) => Some("something that it refers to changes first".to_owned()),
            (_, Lookup::Unknown(error)) => Some(error.message.clone()),
            _ => condition.unmet(&spec, lookup),
        };
        if let (Lookup::Present(resource), true) =
            (lookup, reason.is_none() || self.is_out_of_bounds(address))
        {
            self.publish(address, true, || Attributes::of(spec, resource));
            return Ok(());
        }
        if self.is_out_of_bounds(address) {
            return Err(reason.unwrap_or_default());
        }
        self.check_feasible(declared)?;
        self.announce(record, Action::Wait, None).reason = reason;
        self.order.put(Point::Applied(address.clone()), Job::Wait(Box::new(declared.clone())));
        self.publish(address, false, || Attributes::unborn(spec));
        Ok(())
    }
}
