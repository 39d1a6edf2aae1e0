//! Names, IDs and other values that only one resource can have.

use drover_core::{Address, Resource};

use super::{Listing, Planner, converge::Subject};
use crate::{
    Declared,
    schedule::{Point, Strength},
};

impl<'a> Planner<'a> {
    /// Refuses a unique value that two declarations reach through references, where the loader cannot see it.
    pub(super) fn check_unshared(&mut self, subject: &Subject<'a, '_>) -> Result<(), String> {
        let Declared { address, provider, kind, .. } = subject.declared;
        for (field, value) in subject.kind.unique_values(&subject.spec) {
            if let Some(other) = self.claims.insert((provider, kind, field.clone(), value.clone()), address) {
                let message = format!("`{other}` and `{address}` both have `{value}` in `{field}`");
                self.reject(address, message, "only one can")?;
            }
        }
        Ok(())
    }

    /// Makes sure that the names and IDs which `subject` wants are free, or will be in time.
    pub(super) fn reserve_unique_values(
        &mut self,
        subject: &Subject<'a, '_>,
        own: Option<&Resource>,
    ) -> Result<(), String> {
        let Declared { address, provider, kind, .. } = subject.declared;
        let world = self.world;
        let holders = self.holders.entry((provider, kind)).or_insert_with(|| {
            let resources = world.listing(provider, kind).into_iter().flat_map(Listing::resources);
            resources
                .flat_map(|one| subject.kind.unique_values(&one.spec).into_iter().map(move |key| (key, one)))
                .collect()
        });
        let taken: Vec<(String, &Resource)> = (subject.kind.unique_values(&subject.spec).into_iter())
            .filter(|(field, _)| own.is_none() || !subject.declared.ignore_changes.contains(field))
            .filter_map(|key| Some((key.0.clone(), *holders.get(&key)?)))
            .filter(|(_, holder)| Some(&holder.id) != own.map(|own| &own.id))
            .collect();
        for (field, holder) in taken {
            let key = (provider.as_str(), kind.as_str(), holder.id.as_str());
            let lets_go = |owner: &&Address| {
                let had =
                    world.records.get(owner).is_some_and(|record| record.baseline.spec.contains_key(&field));
                let goes_back =
                    had && subject.kind.schema().field(&field).is_some_and(|field| field.default.is_some());
                self.declared.get(owner).is_none_or(|d| {
                    (d.spec.contains_key(&field) || goes_back) && !d.ignore_changes.contains(&field)
                })
            };
            let freed = match (self.doomed_strays.get(&key), self.owner(key).filter(lets_go)) {
                (Some(position), _) => Point::Stray(*position),
                (_, Some(owner)) if self.declared.contains_key(owner) => Point::Applied(owner.clone()),
                (_, Some(owner)) => Point::Deleted(owner.clone()),
                _ => {
                    let (id, name) = (&holder.id, &holder.name);
                    return Err(match &holder.mark {
                        Some(mark) if mark.stack() == world.stack => format!(
                            "its `{field}` is taken by the stray {kind} `{name}` ({id}); choose another, take that one with \
                             `adopt: {id}`, or pass `--delete-stray {id}`"
                        ),
                        Some(mark) => format!(
                            "its `{field}` is taken by {kind} `{name}` ({id}), which is `{}` in stack `{}`; choose another",
                            mark.key(),
                            mark.stack()
                        ),
                        None => format!(
                            "its `{field}` is taken by {kind} `{name}` ({id}), which Drover does not manage and leaves \
                             alone; choose another, or take that one over with `adopt: {id}`"
                        ),
                    });
                }
            };
            self.order.order(freed, Point::Applied(address.clone()), Strength::Freed);
        }
        Ok(())
    }
}
