//! A pool's members in a plan. The pool looks after them, but only a plan lets it take over those with no record.

use drover_core::{Address, Mark, MemberReview, PoolCase, Record, Resource, Standing, ownership::Claim};

use super::{
    Found, Located, Planner,
    converge::Subject,
    guards::{explanations, some_of},
};
use crate::Declared;

fn existing<'a>(located: &Located<'a>) -> Option<&'a Resource> {
    match located.found {
        Found::Resource(resource, Claim::Recorded | Claim::Marked) => Some(resource),
        _ => None,
    }
}

impl<'a> Planner<'a> {
    /// Notes the members that the pool `declared` has no record of, so that they are not taken for strays.
    pub(super) fn find_members(&mut self, declared: &Declared, located: &Located<'a>) {
        let keeper = self.catalog.kind(&declared.provider, &declared.kind).and_then(|kind| kind.keeper());
        let (Some(keeper), Some(marked)) = (keeper, self.world.unrecorded_members.get(&declared.address))
        else {
            return;
        };
        let spec = declared.spec.to_spec();
        let mut found = marked.clone();
        found.retain(|(member, machine)| {
            !self.options.delete_strays.contains(&machine.id)
                && !keeper.is_stray(&spec, existing(located), member, machine)
        });
        if !found.is_empty() {
            self.found_members.insert(declared.address.clone(), found);
        }
    }

    /// The records of `pool`'s members, but for those that are gone.
    pub(super) fn recorded_members(&self, pool: &Address) -> Vec<&'a Record> {
        let world = self.world;
        let is_gone = |record: &Record| {
            let lookup = world.listing(&record.provider, &record.kind).zip(record.id.as_ref());
            lookup.is_some_and(|(listing, id)| matches!(record.standing(listing.lookup(id)), Standing::Gone))
                && !world.suspect.contains_key(record.provider.as_str())
        };
        let records = world.member_records.values().copied();
        records.filter(|record| record.address.keeper().as_ref() == Some(pool) && !is_gone(record)).collect()
    }

    /// Whether the marks of members that have no record say that `pool` is protected.
    pub(super) fn finds_protected_members(&self, pool: &Address) -> bool {
        let mut found = self.found_members.get(pool).into_iter().flatten();
        found.any(|(_, machine)| machine.mark.as_ref().is_some_and(Mark::protect))
    }

    /// Holds a pool that has members at a provider whose token may be another project's.
    pub(super) fn check_members_reachable(&self, pool: &Address) -> Result<(), String> {
        let members = self.recorded_members(pool);
        let suspicion = members.iter().find_map(|record| self.world.suspect.get(record.provider.as_str()));
        suspicion.map_or(Ok(()), |reason| Err(reason.clone()))
    }

    fn review(&self, subject: &Subject<'a, '_>) -> Option<MemberReview> {
        let (keeper, address) = (subject.kind.keeper()?, &subject.declared.address);
        let recorded: Vec<Address> =
            self.recorded_members(address).iter().map(|record| record.address.clone()).collect();
        Some(keeper.review(PoolCase {
            spec: &subject.spec,
            pool: existing(subject.located),
            recorded: &recorded,
            found: self.found_members.get(address).map_or(&[], Vec::as_slice),
            trusts_secrets: self.options.take_over,
        }))
    }

    /// Lets a pool take over the members that it has no record of, if it would leave them as they are. Returns whether
    /// there are any.
    pub(super) fn check_members(&mut self, subject: &Subject<'a, '_>) -> Result<bool, String> {
        let (Some(review), address) = (self.review(subject), &subject.declared.address) else {
            return Ok(false);
        };
        self.check_members_reachable(address)?;
        let effect = if !review.found_as_declared {
            Some(
                "be replaced, unless only their secrets are in doubt, which only the token that made them can check",
            )
        } else if self.finds_protected_members(address) && !subject.tainted.protect {
            Some("lose their protection")
        } else {
            review.sacrifices.map(|_| "be among those that it deletes")
        };
        self.take_members(address, effect)?;
        self.pool_protection.insert(address.clone(), subject.tainted.protect);
        Ok(self.found_members.contains_key(address))
    }

    /// Lets `pool` take over the members that it has no record of. With an `effect` on them, which completes "they
    /// would", that needs `--take-over`.
    pub(super) fn take_members(&mut self, pool: &Address, effect: Option<&str>) -> Result<(), String> {
        let Some(found) = self.found_members.get(pool) else { return Ok(()) };
        if let Some(effect) = effect
            && !self.options.take_over
        {
            let names: Vec<String> =
                found.iter().map(|(_, machine)| format!("`{}` ({})", machine.name, machine.id)).collect();
            return Err(format!(
                "this store has no record of machines that carry its mark, {}, and they would {effect}. {}",
                some_of(&names),
                explanations(self.world.stack.as_str())
            ));
        }
        self.schedule.members.extend(found.iter().map(|(member, _)| member.clone()));
        Ok(())
    }

    /// Adds to the latest change what it does to the members of a pool.
    pub(super) fn note_members(&mut self, subject: &Subject<'a, '_>) {
        let (Some(MemberReview { sacrifices, .. }), address) =
            (self.review(subject), &subject.declared.address)
        else {
            return;
        };
        let found = self.found_members.get(address).map(|found| match found.len() {
            1 => "it takes over the machine that carries its mark".to_owned(),
            count => format!("it takes over the {count} machines that carry its mark"),
        });
        if let Some(change) = self.changes.last_mut() {
            change.destroys_data |= sacrifices.is_some();
            change.reason = sacrifices.or(found).or(change.reason.take());
        }
    }

    /// Plans the destroy of a pool that has no record, and so nothing that could drain its members.
    pub(super) fn delete_members(&mut self, pool: &Declared) -> Result<(), String> {
        if pool.protect || self.finds_protected_members(&pool.address) {
            let help = "to lift the protection, declare it with `protect: false` and apply that first";
            return self.reject(
                &pool.address,
                format!("`{}` is protected, and would be deleted", pool.address),
                help,
            );
        }
        self.take_members(&pool.address, Some("be deleted"))?;
        let world = self.world;
        for (&(provider, kind, _), resources) in &world.marked {
            for resource in resources {
                if self.pool_finding(resource) == Some(&pool.address) {
                    self.delete_stray(
                        (provider, kind, &resource.id),
                        resource,
                        "its pool has no record, so it is not drained",
                    );
                }
            }
        }
        Ok(())
    }

    /// The pool that would take over `resource`, if any would.
    pub(super) fn pool_finding(&self, resource: &Resource) -> Option<&Address> {
        let pool = resource.mark.as_ref()?.address()?.keeper()?;
        let (pool, found) = self.found_members.get_key_value(&pool)?;
        found.iter().any(|(_, machine)| std::ptr::eq(*machine, resource)).then_some(pool)
    }
}
