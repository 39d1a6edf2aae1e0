//! Plans deletions: what is no longer declared, and strays.

use std::collections::HashSet;

use drover_core::{Action, Address, Record, Resource, Unfinished};

use super::{Found, Key, Located, Planner};
use crate::{
    Location, Notice,
    schedule::{DeleteJob, Job, Point, Strength},
};

impl Planner<'_> {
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
            Found::Resource(resource, _) => self.check_deletable(record, resource, "deleted").map(|()| {
                self.delete(located, None);
                for held in [address.clone(), address.with_index(None)] {
                    self.order.order(
                        Point::UsersUpdated(held),
                        Point::Deleted(address.clone()),
                        Strength::LetGo,
                    );
                }
                let members = self.world.members.get(address).map(|members| members.len());
                self.announce(record, Action::Delete, Some(resource)).reason =
                    members.map(|count| format!("it deletes all its machines: {count}"));
            }),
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
            Job::Delete(Box::new(DeleteJob { record, vacates: located.vacates(), successor, stray: None })),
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
        if declared || record.protect || resource.mark.as_ref().is_some_and(|mark| mark.protect()) {
            let help = "to lift the protection, declare it with `protect: false` and apply that first";
            return self.reject(address, format!("`{address}` is protected, and would be {verb}"), help);
        }
        match self.catalog.kind(&record.provider, &record.kind).and_then(|kind| kind.refuse_delete(resource))
        {
            Some(cause) => self.reject(address, format!("`{address}` would be {verb}, but {cause}"), ""),
            None => Ok(()),
        }
    }

    /// Reports what carries this stack's mark but stands behind no address, and deletes those asked for.
    pub(super) fn strays(&mut self) {
        let (world, mut matched) = (self.world, HashSet::new());
        // Two providers may be one account, which shows the same resource twice.
        let ours: HashSet<(String, String, String)> = self
            .owners
            .iter()
            .map(|((_, kind, id), at)| (kind.clone(), id.clone(), drover_core::Mark::key_of(at)))
            .collect();
        for (&(provider, kind, key), resources) in &world.marked {
            for resource in resources {
                let (id, name) = (&resource.id, &resource.name);
                let seen_twice = ours.contains(&(kind.to_owned(), id.clone(), key.to_owned()));
                let Some(mark) = resource.mark.clone() else { continue };
                if seen_twice || self.owner((provider, kind, id)).is_some() {
                    continue;
                }
                let keeper = mark.address().and_then(|address| address.keeper());
                let [recorded, declared] = [
                    keeper.as_ref().is_some_and(|keeper| world.records.contains_key(keeper)),
                    keeper.as_ref().is_some_and(|keeper| self.declared.contains_key(keeper)),
                ];
                if recorded || (declared && !self.options.destroy) {
                    continue;
                }
                let what = format!("{kind} `{name}` ({id}) at `{provider}`");
                let Some(record) = unrecorded((provider, kind, id), resource, Action::Delete) else {
                    continue;
                };
                let approved = self.mandate.is_none_or(|mandate| mandate.may_delete(&record.address, id));
                let Some(asked) = [id, name]
                    .into_iter()
                    .find(|word| approved && (declared || self.options.delete_strays.contains(*word)))
                else {
                    let message = format!(
                        "{what} is a stray: it carries the mark of `{key}`, but is not that resource of this stack. \
                         It is left alone; `--delete-stray {id}` deletes it"
                    );
                    self.notices.push(Notice { address: None, message });
                    continue;
                };
                let flag = Location::whole(format!("--delete-stray {asked}"));
                if !matched.insert(asked) {
                    self.errors.push(
                        flag.error("more than one stray answers to this", "use the ID, or the name, of one"),
                    );
                }
                let refusal = self.catalog.kind(provider, kind).and_then(|kind| kind.refuse_delete(resource));
                let shielded =
                    keeper.and_then(|keeper| self.declared.get(&keeper)).is_some_and(|pool| pool.protect);
                if let Some(cause) =
                    refusal.or((mark.protect() || shielded).then(|| "its mark protects it".to_owned()))
                {
                    let help = format!(
                        "declare it with `adopt: {id}`, lift the protection, then remove the declaration"
                    );
                    self.errors.push(flag.error(format!("{what} cannot be deleted: {cause}"), help));
                }
                self.announce(&record, Action::Delete, Some(resource)).reason = Some(
                    if declared { "its pool has no record, so it is not drained" } else { "a stray" }
                        .to_owned(),
                );
                let position = self.doomed_strays.len();
                self.doomed_strays.insert((provider, kind, id), position);
                let job = DeleteJob { record, vacates: None, successor: None, stray: Some(mark) };
                self.order.put(Point::Stray(position), Job::Delete(Box::new(job)));
            }
        }
        for asked in self
            .options
            .delete_strays
            .iter()
            .filter(|asked| !matched.contains(asked) && self.mandate.is_none())
        {
            let flag = Location::whole(format!("--delete-stray {asked}"));
            self.errors.push(
                flag.error("this stack has no stray with that name or ID", "`drover plan` lists its strays"),
            );
        }
    }
}

/// A record for a marked resource that the store does not know, to be used for `action` and never stored.
pub(super) fn unrecorded(
    (provider, kind, _): Key<'_>,
    resource: &Resource,
    action: Action,
) -> Option<Record> {
    let mark = resource.mark.as_ref()?;
    let address = mark.address().or_else(|| mark.key().replace('.', "-").parse::<Address>().ok())?;
    let mut record = Record::new(mark.stack().clone(), address, provider.to_owned(), kind.to_owned());
    record.bind(resource);
    record.unfinished = Some(Unfinished::new(action, None, Vec::new()));
    Some(record)
}
