//! The holds that keep a plan from taking someone else's resource, or from making one twice.

use std::collections::HashMap;

use drover_core::{
    ErrorClass, Kind, Mark, Resource, Spec,
    ownership::{Claim, Provenance, provenance},
};

use super::{Found, Listing, Located, Planner};
use crate::{Declared, Notice};

/// Names up to five of `names`, and counts the rest.
pub(super) fn some_of(names: &[String]) -> String {
    match names.split_at_checked(5) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

impl<'a> Planner<'a> {
    /// Holds what this store has no record of, unless the plan may take it over. `effect` completes "it would".
    pub(super) fn check_take_over(
        &mut self,
        located: &Located<'_>,
        resource: &Resource,
        claim: Claim,
        effect: &str,
    ) -> Result<(), String> {
        if !located.is_unrecorded || self.options.take_over {
            return Ok(());
        }
        let (record, Resource { id, name, .. }) = (&located.record, resource);
        if resource.busy.is_some() {
            self.schedule.unsettled.push((record.provider.clone(), record.kind.clone(), id.clone()));
        }
        let (kind, stack) = (&record.kind, &record.stack);
        Err(match claim {
            Claim::Granted => format!(
                "`adopt` names {kind} `{name}` ({id}), which this store has no record of, and it would {effect}. Either \
                 it is yours, as after a lost store, or the ID is now someone else's. If it is yours, declare what \
                 `drover show {id}` gives, or pass `--take-over`; if not, remove `adopt`"
            ),
            _ if resource.fingerprint != *id
                && resource.mark.as_ref().is_some_and(|mark| mark.version() == 1) =>
            {
                format!(
                    "{kind} `{name}` ({id}) carries its mark, but this store has no record of it, and it would {effect}. If \
                 it is a clone, which a mark of version 1 cannot tell, run `drover release {id}`. {}",
                    explanations(stack.as_str())
                )
            }
            _ => format!(
                "{kind} `{name}` ({id}) carries its mark, but this store has no record of it, and it would {effect}. {}",
                explanations(stack.as_str())
            ),
        })
    }

    /// Holds an address for which two resources were made, since only a person knows which has the work on it.
    pub(super) fn check_unrivalled(&self, located: &Located<'_>, resource: &Resource) -> Result<(), String> {
        let record = &located.record;
        let is_spared = |rival: &&&Resource| {
            !self.doomed_strays.contains_key(&(&*record.provider, &*record.kind, &*rival.id))
        };
        let is_chosen = self
            .declared
            .get(&record.address)
            .is_some_and(|declared| declared.adopt.as_ref() == Some(&resource.id));
        match located.rivals.iter().find(is_spared) {
            Some(rival) if !is_chosen => Err(record.rivalry(&resource.id, &rival.id)),
            _ => Ok(()),
        }
    }

    /// A resource that cannot be read may carry our mark. That matters if the store may have lost track of the stack.
    pub(super) fn guard_against_blind_spots(
        &mut self,
        located: &mut [(&'a Declared, Located<'a>)],
        leftovers: &mut [Located<'a>],
    ) {
        let (world, mut sees_all) = (self.world, true);
        let finds_marked =
            located.iter().any(|(_, one)| matches!(one.found, Found::Resource(_, Claim::Marked)));
        let is_behind = world.notes.is_restored || world.notes.is_healing || finds_marked;
        for provider in self.catalog.providers() {
            let blind = world.blind_spots(provider);
            if blind.is_empty() || self.options.confirm_gone.contains(provider) {
                continue;
            }
            sees_all = false;
            let is_behind = is_behind || !world.knows_stack_at(provider);
            let is_busy = blind.iter().any(|(.., class)| *class == ErrorClass::Busy);
            let mut here: Vec<&mut Located<'a>> = Vec::new();
            for (declared, one) in located.iter_mut() {
                if self.providers_of(declared).contains(&provider) {
                    here.push(one);
                }
            }
            here.extend(leftovers.iter_mut().filter(|one| one.record.provider == provider));
            // It would be created or forgotten, though it may be among what cannot be read.
            let is_missed = |one: &Located<'_>| match one.found {
                Found::Nothing(_) => is_behind || (is_busy && one.stored.is_none()),
                // This is a pool, which would make up for members that it does not see.
                _ => world.notes.is_restored && one.record.provider != provider,
            };
            let unread: Vec<String> = blind.iter().map(|(kind, id, _)| format!("{kind} {id}")).collect();
            if !here.iter().any(|one| is_missed(one)) {
                if !self.options.destroy
                    && here.iter().any(|one| one.stored.is_none() && matches!(one.found, Found::Nothing(_)))
                {
                    let message = format!(
                        "{} at `{provider}` cannot be read. If another store applies this stack too, wait until it can",
                        some_of(&unread)
                    );
                    self.notices.push(Notice { address: None, message });
                }
                continue;
            }
            let reason = format!(
                "{} at `{provider}` cannot be read, and may be this stack's; try again when it can, or pass \
                 `--confirm-gone {provider}`",
                some_of(&unread)
            );
            // Adoptions wait too: once recorded, they would no longer show that the store was lost.
            for one in here.into_iter().filter(|one| one.is_unrecorded || is_missed(one)) {
                if let Found::Resource(resource, _) = one.found {
                    one.twins.push(resource.id.clone());
                }
                one.found = Found::Held(reason.clone());
            }
        }
        if sees_all && self.mandate.is_none() {
            self.notes.is_restored = false;
            self.notes.is_healing = false;
        }
        // This apply may be cut off before it has recorded them all.
        self.notes.is_healing |= finds_marked;
    }

    /// Where `declared` makes resources: at its own provider, or for a pool at those of its sources.
    fn providers_of(&self, declared: &'a Declared) -> Vec<&'a str> {
        match self.catalog.kind(&declared.provider, &declared.kind) {
            Some(kind) if kind.schema().keeps_members => declared.providers_named().collect(),
            Some(kind) if kind.condition().is_some() => Vec::new(),
            _ => vec![&declared.provider],
        }
    }

    /// Where names need not be unique, holds a new machine whose name suggests that it exists already: without a mark
    /// after a release, or under the former name of a renamed stack.
    pub(super) fn check_no_namesake(
        &mut self,
        declared: &'a Declared,
        kind: &dyn Kind,
        spec: &Spec,
    ) -> Result<(), String> {
        let Declared { address, provider, kind: kind_name, .. } = declared;
        let name = kind.machines().and_then(|machines| spec.get(machines.name_field())?.as_str());
        let Some(name) = name else { return Ok(()) };
        if self.mandate.is_some() {
            return Ok(());
        }
        let world = self.world;
        let by_name = self.names.entry((provider, kind_name)).or_insert_with(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            for resource in world.listing(provider, kind_name).into_iter().flat_map(Listing::resources) {
                by_name.entry(resource.name.as_str()).or_default().push(resource);
            }
            by_name
        });
        for namesake in by_name.get(name).cloned().unwrap_or_default() {
            let id = &namesake.id;
            let remedy = match &namesake.mark {
                _ if namesake.status == "template" || self.owner((provider, kind_name, id)).is_some() => {
                    continue;
                }
                None => format!("Drover does not manage it. Take it over with `adopt: {id}`"),
                Some(mark)
                    if mark.stack() != world.stack
                        && mark.key() == Mark::key_of(address)
                        && provenance(namesake) != Some(Provenance::Copy) =>
                {
                    format!(
                        "It is `{address}` in stack `{}`. If the stack was renamed, run `drover release {id}` and add \
                         `adopt: {id}`",
                        mark.stack()
                    )
                }
                Some(_) => continue,
            };
            if self.options.confirm_gone.contains(provider) {
                self.notice(
                    address,
                    format!("{kind_name} {id} is called `{name}` already, so there will be two"),
                );
                continue;
            }
            return Err(format!(
                "{kind_name} {id} is called `{name}` already. {remedy}; otherwise choose another name, or pass \
                 `--confirm-gone {provider}` to have both"
            ));
        }
        Ok(())
    }
}

/// Why a store may find marks that it has no record of, and what to do in each case.
pub(super) fn explanations(stack: &str) -> String {
    format!(
        "Either the store was lost or is out of date, or someone else's stack is also called `{stack}`. If it is \
         yours, pass `--take-over`; if not, give your stack another name"
    )
}
