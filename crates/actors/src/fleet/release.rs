//! Finds what a release is asked to let go.

use std::collections::BTreeSet;

use drover_core::{Address, Stack, text::suggest};
use drover_plan::{Intent, Manifest, Plan, PlanOptions};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FleetFilter, Item};
use crate::{Engine, Error};

/// What to stop managing. All of it must be of one stack.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Release {
    /// Each by address, `STACK/ADDRESS`, name or ID. With none, all of `stack`.
    pub resources: Vec<String>,
    /// The stack in which to look.
    pub stack: Option<Stack>,
}

impl Engine {
    /// A plan that takes the marks off resources and forgets them, and changes nothing else.
    pub async fn plan_release(&self, release: &Release) -> Result<Plan, Error> {
        let fleet = self.fleet(&FleetFilter { refresh: true, ..FleetFilter::default() }).await?;
        let in_scope =
            |item: &&Item| item.stack.is_some() && (release.stack.is_none() || item.stack == release.stack);
        let owned: Vec<&Item> = fleet.items.iter().filter(in_scope).collect();
        // What cannot be listed may be what is meant.
        let unlisted =
            fleet.errors.iter().next().map(|(provider, error)| self.0.services.blame(provider, error));
        let mut chosen: Vec<&Item> = Vec::new();
        for wanted in release.resources.iter().map(|wanted| wanted.trim()) {
            let matching = |test: fn(&Item, &str) -> bool| {
                owned.iter().copied().filter(|item| test(item, wanted)).collect::<Vec<_>>()
            };
            match (matching(Item::has_address), matching(Item::is_called)) {
                (by_address, _) if !by_address.is_empty() => chosen.extend(by_address),
                (_, by_name) if by_name.len() == 1 => chosen.extend(by_name),
                (_, by_name) if by_name.is_empty() => {
                    let advice = suggest(wanted, owned.iter().filter_map(|item| item.address.as_deref()));
                    return Err(unlisted.unwrap_or(Error::Invalid(format!(
                        "no managed resource has the address, name or ID `{wanted}`; {advice}"
                    ))));
                }
                _ => {
                    return Err(Error::Invalid(format!(
                        "several managed resources answer to `{wanted}`; give STACK/ADDRESS"
                    )));
                }
            }
        }
        let keeper =
            |item: &Item| Address::try_from(item.address.clone()?).ok()?.keeper().filter(|_| !item.stray);
        if let Some((item, pool)) = chosen.iter().find_map(|item| Some((item, keeper(item)?))) {
            return Err(Error::Invalid(format!(
                "`{}` is a member of the pool `{pool}`, and is released only with that",
                item.name
            )));
        }
        if release.resources.is_empty() && release.stack.is_some() {
            chosen = unlisted.map_or(Ok(owned), Err)?;
            chosen.retain(|item| keeper(item).is_none());
        }
        let stacks: BTreeSet<&Stack> = chosen.iter().filter_map(|item| item.stack.as_ref()).collect();
        let stack = match (Vec::from_iter(stacks).as_slice(), &release.stack) {
            ([only], _) => (*only).clone(),
            ([], Some(stack)) => {
                return Err(Error::Invalid(format!(
                    "stack `{stack}` has no resources; `drover ls` shows their owners"
                )));
            }
            ([], None) => {
                return Err(Error::Invalid("name the resources to release, or their stack".to_owned()));
            }
            ([first, second, ..], _) => {
                return Err(Error::Invalid(format!(
                    "this spans the stacks `{first}` and `{second}`; give STACK/ADDRESS, and release from one at a time"
                )));
            }
        };
        let mut intent = Intent::new(Manifest::empty(stack), PlanOptions::default());
        intent.release =
            chosen.iter().map(|item| (item.provider.clone(), item.kind.clone(), item.id.clone())).collect();
        self.0.services.plan(&intent).await
    }
}
