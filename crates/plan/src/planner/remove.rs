//! Plans the deletion of what is no longer declared.

use drover_core::{Action, Record, Resource, diff, ownership::Claim, value::is_known};

use super::{Found, Located, Planner};
use crate::{
    Declared,
    schedule::{DeleteJob, Job, Point, Strength},
};

impl Planner<'_> {
    /// Plans the part of a destroy for a declaration that has no record under its address.
    pub(super) fn destroy(&mut self, declared: &Declared, located: &Located<'_>) {
        match located.found {
            Found::Invalid(..) if located.stored.is_none() => {}
            // `adopt` stays in a manifest long after its ID has gone to someone else.
            Found::Resource(resource, Claim::Granted)
                if located.is_unrecorded
                    && (self.succeeds_adoptee(&located.record, resource)
                        || !self.is_as(declared, located, resource)) =>
            {
                let Resource { id, name, .. } = resource;
                let message = format!(
                    "{} `{name}` ({id}) was never adopted and may be a stranger with that ID, so it is left alone",
                    declared.kind
                );
                self.notice(&declared.address, message);
            }
            Found::Nothing(_) if self.found_members.contains_key(&declared.address) => {
                if let Err(reason) = self.delete_members(declared) {
                    self.hold(Point::Deleted(declared.address.clone()), &declared.address, reason);
                }
            }
            _ => self.remove(located),
        }
    }

    /// Whether `resource` matches `declared`, as far as that can be told without its references.
    fn is_as(&self, declared: &Declared, located: &Located<'_>, resource: &Resource) -> bool {
        let Some(kind) = self.catalog.kind(&declared.provider, &declared.kind) else { return false };
        let changes = diff(
            &**kind,
            &declared.spec.to_spec(),
            &located.record.baseline,
            &declared.ignore_changes,
            resource,
        );
        !changes.iter().any(|change| is_known(&change.new))
    }

    /// Plans the end of a record: the deletion of its resource, or the rest of a release that was cut off.
    pub(super) fn remove(&mut self, located: &Located<'_>) {
        let record = &located.record;
        let address = &record.address;
        let outcome = match &located.found {
            _ if self.is_out_of_bounds(address) && matches!(located.found, Found::Resource(..)) => Ok(()),
            Found::Resource(resource, _) if record.is_amid(Action::Release) => {
                self.unmark(located.begin(Action::Release), Some(resource), None);
                Ok(())
            }
            Found::Resource(resource, claim) => self.delete_for_good(located, resource, *claim),
            Found::Nothing(Some(remark))
                if self.mandate.is_some()
                    && located.stored.is_some_and(|stored| stored.unfinished.is_none()) =>
            {
                Err(format!("{remark}, and not by this apply; apply again to drop its record"))
            }
            Found::Nothing(remark) => {
                self.schedule.forget.extend(located.stored.cloned());
                if let Some(remark) = remark {
                    self.notice(address, format!("{remark}, so only its record is dropped"));
                }
                Ok(())
            }
            // It is reported as a stray.
            Found::Doubtful(_) => {
                self.schedule.forget.extend(located.stored.cloned());
                Ok(())
            }
            Found::Disowned(resource) => {
                self.schedule.forget.extend(located.stored.cloned());
                self.notice(
                    address,
                    format!(
                        "{} {} no longer carries its mark, so it is left alone",
                        record.kind, resource.id
                    ),
                );
                Ok(())
            }
            Found::Unreachable(reason) | Found::Held(reason) => Err(self.passing(address, reason)),
            Found::Invalid(message, help) => self.reject(address, message.clone(), help),
        };
        if let Err(reason) = outcome {
            self.hold(Point::Deleted(address.clone()), address, reason);
            self.order_deletion(record);
        }
    }

    fn delete_for_good(
        &mut self,
        located: &Located<'_>,
        resource: &Resource,
        claim: Claim,
    ) -> Result<(), String> {
        let (record, address) = (&located.record, &located.record.address);
        self.check_deletable(record, resource, "deleted")?;
        self.check_take_over(located, resource, claim, "be deleted")?;
        self.check_unrivalled(located, resource)?;
        self.check_members_reachable(address)?;
        self.take_members(address, Some("be deleted"))?;
        self.delete(located, None);
        for held in [address.clone(), address.with_index(None)] {
            self.order.order(Point::UsersUpdated(held), Point::Deleted(address.clone()), Strength::LetGo);
        }
        let members =
            self.recorded_members(address).len() + self.found_members.get(address).map_or(0, Vec::len);
        self.announce(record, Action::Delete, Some(resource)).reason =
            (members > 0).then(|| format!("it deletes all its machines: {members}, whatever runs on them"));
        Ok(())
    }

    /// Schedules the deletion of a record's resource, for good or ahead of the job `successor`.
    pub(super) fn delete(&mut self, located: &Located<'_>, successor: Option<usize>) {
        let record = located.begin(if successor.is_some() { Action::Replace } else { Action::Delete });
        self.order_deletion(&record);
        let point = Point::Deleted(record.address.clone());
        let kind = self.catalog.kind(&record.provider, &record.kind);
        if successor.is_none() && kind.is_some_and(|kind| kind.schema().is_open()) {
            let cleared = Point::Cleared(record.provider.clone(), record.kind.clone());
            self.order.order(point.clone(), cleared, Strength::Tidy);
        }
        self.order.put(
            point,
            Job::Delete(Box::new(DeleteJob {
                record,
                vacates: located.vacates(),
                successor,
                stray: None,
                grant: located.grant(),
            })),
        );
    }

    fn order_deletion(&mut self, record: &Record) {
        let deleted = || Point::Deleted(record.address.clone());
        for used in &record.depends_on {
            self.order.order(deleted(), Point::UsersDeleted(used.clone()), Strength::Recorded);
        }
        for own in [record.address.clone(), record.address.with_index(None)] {
            self.order.order(Point::UsersDeleted(own), deleted(), Strength::Recorded);
        }
    }

    pub(super) fn check_deletable(
        &mut self,
        record: &Record,
        resource: &Resource,
        verb: &str,
    ) -> Result<(), String> {
        let address = &record.address;
        if self.mandate.is_some_and(|mandate| !mandate.may_delete(address, &resource.id)) {
            return Err(format!("it would be {verb}, which nobody has approved; apply to do that"));
        }
        let declared = self.declared.get(address).is_some_and(|declared| declared.protect);
        if declared
            || record.protect
            || self.finds_protected_members(address)
            || resource.mark.as_ref().is_some_and(|mark| mark.protect())
        {
            let help = "to lift the protection, declare it with `protect: false` and apply that first";
            return self.reject(address, format!("`{address}` is protected, and would be {verb}"), help);
        }
        match self.catalog.kind(&record.provider, &record.kind).and_then(|kind| kind.refuse_delete(resource))
        {
            Some(cause) => self.reject(address, format!("`{address}` would be {verb}, but {cause}"), ""),
            None => Ok(()),
        }
    }
}
