//! Chooses what an exported manifest adopts.

use std::collections::HashSet;

use drover_core::{Lookup, Stack, text::timestamp};
use drover_plan::Adoptee;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FleetFilter, Item, Survey};
use crate::{Engine, Error};

/// A manifest that adopts resources as they are.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Export {
    /// The stack that it names.
    pub stack: Stack,
    /// Its text, in YAML.
    pub manifest: String,
    /// How many resources it adopts.
    pub resources: usize,
    /// What its reader should know, such as what was left out.
    pub notices: Vec<String>,
}

impl Engine {
    /// A manifest that adopts the unmanaged resources that `filter` selects. Applying it writes
    /// their marks and nothing else. Without a `stack`, it gets a name that no other has.
    pub async fn export(&self, filter: &FleetFilter, stack: Option<Stack>) -> Result<Export, Error> {
        let services = &self.0.services;
        let survey = services.survey(filter).await?;
        if let Some((provider, error)) =
            survey.sightings.iter().find_map(|one| Some((&one.place.0, one.trouble.as_ref()?)))
        {
            return Err(services.blame(provider, error));
        }
        let fresh =
            || format!("adopted-{}-{:04x}", timestamp()[..10].replace('-', ""), fastrand::u16(..)).parse();
        let stack = stack.map_or_else(fresh, Ok).map_err(|error| Error::Invalid(error.to_string()))?;
        services.compute(move || survey.export(stack)).await
    }
}

impl Survey {
    fn export(&self, stack: Stack) -> Export {
        let (mut items, _) = self.rows(|item| item);
        items.retain(|item| {
            self.accounts.kind(&item.provider, &item.kind).is_some_and(|(_, kind)| kind.condition().is_none())
        });
        // Machines first, so that they get the plain names.
        items.sort_by_key(|item| {
            !self.accounts.discovery(&item.provider, &item.kind).is_some_and(|discovery| discovery.urgent)
        });
        let adoptees: Vec<Adoptee<'_>> =
            items.iter().filter(|item| item.stack.is_none()).filter_map(|item| self.adoptee(item)).collect();

        let recorded = self
            .snapshot
            .records
            .iter()
            .filter(|record| record.stack == stack)
            .map(|record| record.address.clone());
        let marks = self
            .sightings
            .iter()
            .flat_map(|one| one.listing.resources())
            .filter_map(|resource| resource.mark.as_ref());
        let marked = marks.filter(|mark| *mark.stack() == stack).filter_map(|mark| mark.address());
        let taken: HashSet<String> =
            recorded.chain(marked).map(|address| address.name().to_owned()).collect();

        let owned = items.iter().filter(|item| item.stack.is_some()).count();
        let counts = [
            (owned, "they belong to a stack"),
            (items.len() - owned - adoptees.len(), "they cannot be read now"),
        ];
        let mut notices: Vec<String> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, cause)| format!("left out {count} of the matches, since {cause}"))
            .collect();
        let mut manifest = "# Applying this writes Drover's mark on each resource, and nothing else.\n\
                            # From then on, removing an entry deletes its resource; `drover release` lets one go.\n"
            .to_owned();
        if !taken.is_empty() {
            let merge = format!(
                "stack `{stack}` has other resources: add these entries to its manifest, since applying them alone deletes the others"
            );
            manifest += &format!("# Careful: {merge}.\n");
            notices.push(merge);
        }
        manifest += &drover_plan::export(&stack, &adoptees, taken);
        Export { stack, manifest, resources: adoptees.len(), notices }
    }

    fn adoptee<'a>(&'a self, item: &'a Item) -> Option<Adoptee<'a>> {
        let sighting =
            self.sightings.iter().find(|one| one.place.0 == item.provider && one.place.1 == item.kind)?;
        let Lookup::Present(resource) = sighting.listing.lookup(&item.id) else { return None };
        let kind = &**self.accounts.kind(&item.provider, &item.kind)?.1;
        let ambiguous =
            self.accounts.handles.values().filter(|handle| handle.kind(&item.kind).is_some()).count() > 1;
        Some(Adoptee {
            provider: &item.provider,
            ambiguous,
            kind,
            name: item.own_name.as_ref().unwrap_or(&item.name),
            resource,
            shown: &item.spec,
        })
    }
}
