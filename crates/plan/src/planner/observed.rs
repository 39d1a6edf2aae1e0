//! What the providers were seen to hold.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, LazyLock},
};

use drover_core::{
    Credentials, ErrorClass, Lookup, Mark, Page, ProviderError, Record, Resource, Stack,
    ownership::{Evidence, Provenance, Sighting, provenance},
};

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

/// Why nothing may be done for `stack` at `provider`, if so: a token for the wrong project makes everything look deleted.
pub fn suspicion(
    provider: &str,
    credentials: Option<&Credentials>,
    stack: &Stack,
    records: &[Record],
    listings: &BTreeMap<String, Arc<Listing>>,
) -> Option<String> {
    let sight = |record: &Record, has_successor: bool| {
        let listing = listings.get(&record.kind)?;
        let Some(id) = &record.id else { return record.sighting_of_create(listing.resources(), credentials) };
        // Other stacks' records are not looked up one by one, so unlisted has to do.
        let lookup = if listing.covers(id) { listing.lookup(id) } else { &Lookup::Gone };
        record.sighting(lookup, has_successor, credentials)
    };
    let records = || records.iter().filter(|record| record.provider == provider);
    if records().any(|record| record.stack == *stack && sight(record, false) == Some(Sighting::Present)) {
        return None;
    }

    let mut made = HashSet::new();
    for resource in listings.values().flat_map(|listing| listing.resources()) {
        if let (Some(mark), Some(Provenance::Original | Provenance::Unproven)) =
            (&resource.mark, provenance(resource))
        {
            made.insert((mark.stack(), mark.key().to_owned()));
        }
    }
    // Another stack that was last seen with other credentials than this one says nothing about this one's account.
    let credentials_used: HashSet<bool> = records()
        .filter(|record| record.stack == *stack)
        .map(|record| record.was_seen_with(credentials))
        .collect();
    let mut evidence = Evidence::default();
    for record in records() {
        if !credentials_used.is_empty() && !credentials_used.contains(&record.was_seen_with(credentials)) {
            continue;
        }
        evidence.extend(sight(record, made.contains(&(&record.stack, Mark::key_of(&record.address)))));
    }
    evidence.suspicion(provider)
}
