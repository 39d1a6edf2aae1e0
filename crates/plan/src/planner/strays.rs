//! Strays: what carries the stack's mark, and stands behind none of its addresses.

use std::collections::HashSet;

use drover_core::{Action, Address, Lookup, Mark, Record, Resource, Standing, Unfinished};

use super::{Key, Planner};
use crate::{
    Location, Notice,
    schedule::{DeleteJob, Job, Point},
};

impl<'a> Planner<'a> {
    /// Reports the strays, and deletes those that are asked for.
    pub(super) fn strays(&mut self) {
        let (world, options, mut matched) = (self.world, self.options, HashSet::new());
        // Two providers may be one account, which shows the same resource twice.
        let ours: HashSet<(String, String, String)> = self
            .owners
            .iter()
            .map(|((_, kind, id), at)| (kind.clone(), id.clone(), Mark::key_of(at)))
            .collect();
        for (&(provider, kind, key), resources) in &world.marked {
            for resource in resources {
                let (id, name) = (&resource.id, &resource.name);
                let seen_twice = ours.contains(&(kind.to_owned(), id.clone(), key.to_owned()));
                if seen_twice
                    || self.owner((provider, kind, id)).is_some()
                    || self.is_member(provider, kind, resource)
                {
                    continue;
                }
                let Some(record) = unrecorded((provider, kind, id), resource, Action::Delete) else {
                    continue;
                };
                let approved = self.mandate.is_none_or(|mandate| mandate.may_delete(&record.address, id));
                match [id, name].into_iter().find(|word| approved && options.delete_strays.contains(*word)) {
                    Some(asked) => {
                        if !matched.insert(asked) {
                            let flag = Location::whole(format!("--delete-stray {asked}"));
                            self.errors.push(flag.error(
                                "more than one stray answers to this",
                                "use the ID, or the name, of one",
                            ));
                        }
                        self.delete_stray((provider, kind, id), resource, "a stray");
                    }
                    None => {
                        let message = format!(
                            "{kind} `{name}` ({id}) at `{provider}` is a stray: it carries the mark of `{key}`, but is not \
                             that resource of this stack. It is left alone; `--delete-stray {id}` deletes it"
                        );
                        self.notices.push(Notice { address: None, message });
                    }
                }
            }
        }
        for asked in
            options.delete_strays.iter().filter(|asked| !matched.contains(asked) && self.mandate.is_none())
        {
            let flag = Location::whole(format!("--delete-stray {asked}"));
            self.errors.push(
                flag.error("this stack has no stray with that name or ID", "`drover plan` lists its strays"),
            );
        }
    }

    /// Whether `resource` is a pool's member, by its record or because the pool would take it over.
    fn is_member(&self, provider: &str, kind: &str, resource: &Resource) -> bool {
        let Some(address) = resource.mark.as_ref().and_then(Mark::address) else { return false };
        let Some(record) = self.world.member_records.get(&address) else {
            return self.pool_finding(resource).is_some();
        };
        match &record.id {
            Some(id) if *id == resource.id => {
                let lookup =
                    self.world.listing(provider, kind).map_or(&Lookup::Gone, |listing| listing.lookup(id));
                matches!(record.standing(lookup), Standing::Ours(_))
            }
            Some(_) => false,
            None => record.has_made(resource),
        }
    }

    /// Plans the deletion of a marked resource that has no record.
    pub(super) fn delete_stray(
        &mut self,
        key @ (provider, kind, id): Key<'a>,
        resource: &Resource,
        reason: &str,
    ) {
        let (Some(mark), Some(record)) = (resource.mark.clone(), unrecorded(key, resource, Action::Delete))
        else {
            return;
        };
        if self.mandate.is_some_and(|mandate| !mandate.may_delete(&record.address, id)) {
            return;
        }
        let refusal = self.catalog.kind(provider, kind).and_then(|kind| kind.refuse_delete(resource));
        if let Some(cause) = refusal.or(mark.protect().then(|| "its mark protects it".to_owned())) {
            let message =
                format!("{kind} `{}` ({id}) at `{provider}` cannot be deleted: {cause}", resource.name);
            let help = format!(
                "run `drover release {id}`, which also ends the protection of its mark, and delete it at the provider"
            );
            self.errors.push(Location::whole(format!("stack {}", record.stack)).error(message, help));
        }
        self.announce(&record, Action::Delete, Some(resource)).reason = Some(reason.to_owned());
        let position = self.doomed_strays.len();
        self.doomed_strays.insert(key, position);
        let job = DeleteJob { record, vacates: None, successor: None, stray: Some(mark), grant: None };
        self.order.put(Point::Stray(position), Job::Delete(Box::new(job)));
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
