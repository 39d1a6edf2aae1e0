//! The kinds that a manifest may use, by provider.

use std::{collections::BTreeMap, sync::Arc};

use drover_core::{Kind, Provider};

/// The configured providers and their kinds.
#[derive(Clone, Default)]
pub struct Catalog {
    providers: BTreeMap<String, BTreeMap<String, Arc<dyn Kind>>>,
    advice: BTreeMap<String, String>,
    schedulers: Vec<String>,
}

impl Catalog {
    /// Adds the kinds of the provider called `name`.
    pub fn add(&mut self, name: &str, provider: &dyn Provider) {
        self.add_kinds(name, provider.kinds());
        provider.scheduler().into_iter().for_each(|_| self.add_scheduler(name));
    }

    /// Adds `kinds` as those of the provider called `name`.
    #[doc(hidden)]
    pub fn add_kinds(&mut self, name: &str, kinds: Vec<Arc<dyn Kind>>) {
        let kinds = kinds.into_iter().map(|kind| (kind.schema().kind.clone(), kind));
        self.providers.insert(name.to_owned(), kinds.collect());
    }

    /// Says how to set up `kind`, for a manifest that uses it while no provider offers it.
    pub fn advise(&mut self, kind: &str, advice: &str) {
        self.advice.insert(kind.to_owned(), advice.to_owned());
    }

    /// One kind of one provider.
    pub fn kind(&self, provider: &str, kind: &str) -> Option<&Arc<dyn Kind>> {
        self.providers.get(provider)?.get(kind)
    }

    /// Notes that the provider called `name` places work on nodes.
    #[doc(hidden)]
    pub fn add_scheduler(&mut self, name: &str) {
        self.schedulers.push(name.to_owned());
    }

    /// The names of the providers that place work on nodes.
    #[doc(hidden)]
    pub fn schedulers(&self) -> &[String] {
        &self.schedulers
    }

    /// The providers' names, in order.
    pub fn providers(&self) -> impl Iterator<Item = &str> {
        self.providers.keys().map(String::as_str)
    }

    /// The names of a provider's kinds, in order.
    pub fn kinds_of(&self, provider: &str) -> impl Iterator<Item = &str> {
        self.providers.get(provider).into_iter().flat_map(|kinds| kinds.keys().map(String::as_str))
    }

    /// Every kind on offer, with its provider's name.
    #[doc(hidden)]
    pub fn offers(&self) -> impl Iterator<Item = (&str, &Arc<dyn Kind>)> {
        self.providers.iter().flat_map(|(name, kinds)| kinds.values().map(move |kind| (name.as_str(), kind)))
    }

    /// Every kind's name, whether or not a provider offers it.
    pub fn known_kinds(&self) -> impl Iterator<Item = &str> {
        let offered = self.providers.values().flat_map(BTreeMap::keys);
        offered
            .chain(self.advice.keys())
            .map(String::as_str)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
    }

    /// How to set up `kind`, if that has been said.
    pub fn advice(&self, kind: &str) -> Option<&str> {
        self.advice.get(kind).map(String::as_str)
    }
}
