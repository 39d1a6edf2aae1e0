//! The kinds that a manifest may use, by provider.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use drover_core::{Credentials, Kind, Provider, ownership::Marker};

/// The configured providers and their kinds.
#[derive(Clone, Default)]
pub struct Catalog {
    providers: BTreeMap<String, Arc<Offer>>,
    advice: BTreeMap<String, String>,
    schedulers: Vec<String>,
}

impl Catalog {
    /// Adds the kinds of the provider called `name`.
    pub fn add(&mut self, name: &str, provider: &dyn Provider) {
        self.add_offer(name, Offer::new(provider.kinds(), None).into());
        provider.scheduler().into_iter().for_each(|_| self.add_scheduler(name));
    }

    /// Adds `offer` as that of the provider called `name`.
    #[doc(hidden)]
    pub fn add_offer(&mut self, name: &str, offer: Arc<Offer>) {
        self.providers.insert(name.to_owned(), offer);
    }

    /// Says how to set up `kind`, for a manifest that uses it while no provider offers it.
    pub fn advise(&mut self, kind: &str, advice: &str) {
        self.advice.insert(kind.to_owned(), advice.to_owned());
    }

    /// One kind of one provider.
    pub fn kind(&self, provider: &str, kind: &str) -> Option<&Arc<dyn Kind>> {
        self.providers.get(provider)?.get(kind)
    }

    /// What stands for the endpoint and the credentials of the provider called `name`.
    pub fn credentials(&self, name: &str) -> Option<&Credentials> {
        self.providers.get(name)?.credentials()
    }

    /// What makes the marks of one kind of one provider.
    pub fn marker(&self, provider: &str, kind: &str) -> Option<Marker<'_>> {
        let offer = self.providers.get(provider)?;
        Some(offer.marker(&**offer.get(kind)?))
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
        self.providers.get(provider).into_iter().flat_map(|offer| offer.names())
    }

    /// Every kind on offer, with its provider's name.
    #[doc(hidden)]
    pub fn offers(&self) -> impl Iterator<Item = (&str, &Arc<dyn Kind>)> {
        self.providers.iter().flat_map(|(name, kinds)| kinds.all().map(move |kind| (name.as_str(), kind)))
    }

    /// Every kind's name, whether or not a provider offers it.
    pub fn known_kinds(&self) -> impl Iterator<Item = &str> {
        let offered = self.providers.values().flat_map(|offer| offer.names());
        offered
            .chain(self.advice.keys().map(String::as_str).filter(|kind| !kind.contains('*')))
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
    }

    /// How to set up `kind`, if that has been said of it or of a pattern such as `*:*`.
    pub fn advice(&self, kind: &str) -> Option<&str> {
        let fitting =
            || self.advice.iter().find(|(pattern, _)| drover_core::text::matches_pattern(pattern, kind));
        self.advice.get(kind).or_else(|| Some(fitting()?.1)).map(String::as_str)
    }
}

/// One provider's kinds: those that it lists, and those that it has since been asked for by name.
#[doc(hidden)]
pub struct Offer {
    kinds: boxcar::Vec<Arc<dyn Kind>>,
    source: Option<Arc<dyn Provider>>,
    credentials: Option<Credentials>,
    /// Held while a kind is added.
    adding: Mutex<()>,
}

impl Offer {
    /// `kinds`, and whatever else `source` turns out to have.
    pub fn new(mut kinds: Vec<Arc<dyn Kind>>, source: Option<Arc<dyn Provider>>) -> Self {
        kinds.sort_by(|a, b| a.schema().kind.cmp(&b.schema().kind));
        let credentials = source.as_ref().and_then(|source| source.credentials());
        Self { kinds: kinds.into_iter().collect(), source, credentials, adding: Mutex::default() }
    }

    /// What stands for its provider's endpoint and credentials.
    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// What makes the marks of `kind`, which is one of its kinds.
    pub fn marker<'a>(&'a self, kind: &'a dyn Kind) -> Marker<'a> {
        let schema = kind.schema();
        let version = self.source.as_ref().map_or(1, |source| source.mark_version(&schema.kind));
        let name_field = kind.machines().map_or("name", |machines| machines.name_field());
        Marker { schema, name_field, version, credentials: self.credentials() }
    }

    /// All that are known so far.
    pub fn all(&self) -> impl Iterator<Item = &Arc<dyn Kind>> {
        self.kinds.iter().map(|(_, kind)| kind)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.all().map(|kind| kind.schema().kind.as_str())
    }

    /// The one called `name`.
    pub fn get(&self, name: &str) -> Option<&Arc<dyn Kind>> {
        let known = || self.all().find(|kind| kind.schema().kind == name);
        known().or_else(|| {
            let source = self.source.as_ref()?;
            let _adding = self.adding.lock().unwrap_or_else(PoisonError::into_inner);
            known().or_else(|| self.kinds.get(self.kinds.push(source.kind_named(name)?)))
        })
    }
}
