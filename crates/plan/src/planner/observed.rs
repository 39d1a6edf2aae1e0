//! What the providers were seen to hold.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use drover_core::{ErrorClass, Lookup, Page, ProviderError, Record, Resource, Standing};

/// All that is known about one kind at one provider, by ID.
#[derive(Debug, Clone, Default)]
pub struct Listing(BTreeMap<String, Arc<Lookup>>);

impl Listing {
    /// Notes the result of reading `id`.
    pub fn insert(&mut self, id: String, lookup: Lookup) {
        self.0.insert(id, Arc::new(lookup));
    }

    /// Adds a page. What is just as it was `earlier` is shared with that, so that a new listing takes little room.
    pub fn absorb(&mut self, page: Page, earlier: &Self) {
        page.unreadable.into_iter().for_each(|item| self.insert(item.id, Lookup::Unknown(item.error)));
        for (id, lookup) in page.resources.into_iter().map(|item| (item.id.clone(), Lookup::Present(item))) {
            let same = earlier.0.get(&id).filter(|old| ***old == lookup).cloned();
            self.0.insert(id, same.unwrap_or_else(|| Arc::new(lookup)));
        }
    }

    /// This listing with what is `newer` laid over it.
    #[must_use]
    pub fn overlaid(mut self, newer: Self) -> Self {
        self.0.extend(newer.0);
        self
    }

    /// Takes `id` over from an `earlier` listing if it was confirmed gone there. Returns whether it was.
    pub fn keep_gone(&mut self, id: &str, earlier: &Self) -> bool {
        let gone = earlier.0.get(id).filter(|lookup| ***lookup == Lookup::Gone);
        self.0.extend(gone.map(|lookup| (id.to_owned(), lookup.clone())));
        gone.is_some()
    }

    /// Whether anything is known about `id`, its being gone included.
    pub fn covers(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    /// What is known about `id`. Being missing from a list does not make it gone.
    pub fn lookup(&self, id: &str) -> &Lookup {
        static UNCONFIRMED: LazyLock<Lookup> = LazyLock::new(|| {
            Lookup::Unknown(ProviderError::new(
                ErrorClass::Unavailable,
                "it is not listed, and was not looked up",
            ))
        });
        self.0.get(id).map_or(&UNCONFIRMED, |lookup| lookup)
    }

    /// The resources that were read.
    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.0.values().filter_map(|lookup| {
            if let Lookup::Present(resource) = &**lookup { Some(resource) } else { None }
        })
    }

    /// The IDs that could not be read, and why.
    pub fn unreadable(&self) -> impl Iterator<Item = (&str, &ProviderError)> {
        self.0.iter().filter_map(|(id, lookup)| match &**lookup {
            Lookup::Unknown(error) => Some((id.as_str(), error)),
            _ => None,
        })
    }
}

/// Listings by provider, then by kind.
pub type Observed = BTreeMap<String, BTreeMap<String, Arc<Listing>>>;

/// Why nothing may be done at `provider`, if so: a token for the wrong project makes everything look deleted.
pub fn suspicion(
    provider: &str,
    records: &[Record],
    listings: &BTreeMap<String, Arc<Listing>>,
) -> Option<String> {
    let mut count = 0;
    for record in records.iter().filter(|record| record.provider == provider) {
        let (Some(id), Some(listing)) = (&record.id, listings.get(&record.kind)) else { continue };
        match record.standing(listing.lookup(id)) {
            Standing::Ours(_) => return None,
            // Other stacks' records are not looked up one by one, so unlisted has to do.
            Standing::Unknown(_) if listing.covers(id) => return None,
            _ if record.unfinished.is_some() => {}
            _ => count += 1,
        }
    }
    (count >= 3).then(|| {
        format!(
            "all {count} resources recorded at `{provider}` are missing, as they would be with a token for \
             another project; check its token and endpoint, or pass `--confirm-gone {provider}`"
        )
    })
}
