//! Plans deletions: what is no longer declared, and strays.

use std::collections::HashSet;

use drover_core::{Action, Address, Record, Resource, Unfinished};

use super::{Found, Located, Planner};
use crate::{
    Location, Notice,
    schedule::{DeleteJob, Job, Point, Strength},
};

impl Planner<'_> {
    pub(super) fn remove(&mut self, located: &Located<'_>) {
        let record = &located.record;
        let address = &record.address;
        match &located.found {
            Found::Resource(resource, _) => {
                self.check_deletable(record, resource, "deleted");
                self.delete(located, None);
                for held in [address.clone(), address.with_index(None)] {
                    self.order.order(
                        Point::UsersUpdated(held),
                        Point::Deleted(address.clone()),
                        Strength::LetGo,
                    );
                }
                self.announce(record, Action::Delete, Some(resource));
            }
            Found::Nothing(remark) => {
                self.schedule.forget.extend(located.stored.map(|stored| stored.address.clone()));
                if let Some(remark) = remark {
                    self.notice(address, format!("{remark}, so only its record is dropped"));
                }
            }
            Found::Disowned(resource) => {
                self.schedule.forget.extend(located.stored.map(|stored| stored.address.clone()));
                let message = format!(
                    "{} {} no longer carries its mark, so it is left alone",
                    record.kind, resource.id
                );
                self.notice(address, message);
            }
            Found::Unreachable(reason) | Found::Held(reason) => {
                self.hold(Point::Deleted(address.clone()), address, reason.clone());
                self.order_deletion(record);
            }
            Found::Invalid(message, help) => self.refuse(address, message.clone(), help),
        }
    }

    /// Schedules the deletion of a record's resource, for good or ahead of the job `successor`.
    pub(super) fn delete(&mut self, located: &Located<'_>, successor: Option<usize>) {
        let record = located.begin(if successor.is_some() { Action::Replace } else { Action::Delete });
        self.order_deletion(&record);
        let point = Point::Deleted(record.address.clone());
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

    pub(super) fn check_deletable(&mut self, record: &Record, resource: &Resource, verb: &str) {
        let address = &record.address;
        let declared = self.declared.get(address).is_some_and(|declared| declared.protect);
        if declared || record.protect || resource.mark.as_ref().is_some_and(|mark| mark.protect()) {
            let help = "to lift the protection, declare it with `protect: false` and apply that first";
            self.refuse(address, format!("`{address}` is protected, and would be {verb}"), help);
        } else if let Some(cause) =
            self.catalog.kind(&record.provider, &record.kind).and_then(|k| k.refuse_delete(resource))
        {
            self.refuse(address, format!("`{address}` would be {verb}, but {cause}"), "");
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
                let what = format!("{kind} `{name}` ({id}) at `{provider}`");
                let Some(asked) =
                    [id, name].into_iter().find(|word| self.options.delete_strays.contains(*word))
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
                if let Some(cause) = refusal.or(mark.protect().then(|| "its mark protects it".to_owned())) {
                    let help = format!(
                        "declare it with `adopt: {id}`, lift the protection, then remove the declaration"
                    );
                    self.errors.push(flag.error(format!("{what} cannot be deleted: {cause}"), help));
                }
                let Some(address) = mark.address().or_else(|| key.replace('.', "-").parse::<Address>().ok())
                else {
                    continue;
                };
                let mut record =
                    Record::new(mark.stack().clone(), address, provider.to_owned(), kind.to_owned());
                record.bind(resource);
                record.unfinished = Some(Unfinished::new(Action::Delete, None, Vec::new()));
                self.announce(&record, Action::Delete, Some(resource)).reason = Some("a stray".to_owned());
                let position = self.doomed_strays.len();
                self.doomed_strays.insert((provider, kind, id), position);
                let job = DeleteJob { record, vacates: None, successor: None, stray: Some(mark) };
                self.order.put(Point::Stray(position), Job::Delete(Box::new(job)));
            }
        }
        for asked in self.options.delete_strays.iter().filter(|asked| !matched.contains(asked)) {
            let flag = Location::whole(format!("--delete-stray {asked}"));
            self.errors.push(
                flag.error("this stack has no stray with that name or ID", "`drover plan` lists its strays"),
            );
        }
    }
}
