//! A pool's members in a plan. The pool looks after them, but only a plan lets it take over those with no record.

use drover_core::{Address, Membership, Resource, ownership::Claim};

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
                && keeper.membership(&spec, existing(located), member, machine) != Membership::Stray
        });
        if !found.is_empty() {
            self.found_members.insert(declared.address.clone(), found);
        }
    }

    /// All members of `pool`, recorded or found.
    pub(super) fn members_of(&self, pool: &Address) -> Vec<Address> {
        let found = self.found_members.get(pool).into_iter().flatten().map(|(member, _)| member);
        let recorded =
            self.world.member_records.keys().copied().filter(|member| member.keeper().as_ref() == Some(pool));
        let mut members: Vec<Address> = recorded.chain(found).cloned().collect();
        members.sort();
        members.dedup();
        members
    }

    /// Lets a pool take over the members that it has no record of, if it would leave them as they are. Returns whether
    /// there are any.
    pub(super) fn check_members(&mut self, subject: &Subject<'a, '_>) -> Result<bool, String> {
        let (address, pool) = (&subject.declared.address, existing(subject.located));
        let (Some(keeper), Some(found)) = (subject.kind.keeper(), self.found_members.get(address)) else {
            return Ok(false);
        };
        let differs = |(member, machine): &(Address, &Resource)| {
            keeper.membership(&subject.spec, pool, member, machine) != Membership::AsDeclared
        };
        let effect = if found.iter().any(differs) {
            Some("be replaced, since not all are known to be made from its templates")
        } else {
            keeper
                .sacrifices(&subject.spec, pool, &self.members_of(address))
                .map(|_| "be among those that it deletes")
        };
        self.take_members(address, effect)?;
        Ok(true)
    }

    /// Lets `pool` take over the members that it has no record of. With an `effect` on them, which completes "they
    /// would", that needs `--take-over`.
    pub(super) fn take_members(&mut self, pool: &Address, effect: Option<&str>) -> Result<(), String> {
        let Some(found) = self.found_members.get(pool) else { return Ok(()) };
        if let Some(effect) = effect.filter(|_| !self.options.take_over) {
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
        let (Some(keeper), address) = (subject.kind.keeper(), &subject.declared.address) else { return };
        let sacrifices =
            keeper.sacrifices(&subject.spec, existing(subject.located), &self.members_of(address));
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
        if pool.protect {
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
