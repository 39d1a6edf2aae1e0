//! The configured providers, which a reload replaces as a whole.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use drover_core::{Discovery, Kind, Provider};
use drover_plan::Catalog;

use crate::{BUILT_IN, Controller, ledger::Books, provider::ProviderHandle, supervise::Supervisor};

/// A provider, and how the inventory is to treat it.
#[derive(Clone)]
pub struct Account {
    provider: Arc<dyn Provider>,
    interval: Option<Duration>,
    discovery: BTreeMap<String, Discovery>,
}

impl Account {
    /// `provider`, with its own defaults.
    pub fn new(provider: Arc<dyn Provider>) -> Self {
        Self { provider, interval: None, discovery: BTreeMap::new() }
    }

    /// Lists every kind this often, whatever that costs. By default the interval adapts to the quota.
    #[must_use]
    pub fn list_every(mut self, interval: Duration) -> Self {
        self.interval = Some(interval);
        self
    }

    /// Uses `discovery` for `kind` in place of [`Kind::discovery`].
    #[must_use]
    pub fn discovery(mut self, kind: &str, discovery: Discovery) -> Self {
        self.discovery.insert(kind.to_owned(), discovery);
        self
    }
}

/// The providers as of one moment. Work that has begun keeps the ones that it began with.
#[derive(Default)]
pub(crate) struct Accounts {
    pub(crate) handles: BTreeMap<String, Arc<ProviderHandle>>,
    pub(crate) catalog: Catalog,
    settings: BTreeMap<String, Account>,
}

impl Accounts {
    /// Starts an actor for each provider that is not in `self` already. `catalog` holds only advice.
    pub(crate) fn succeed(
        &self,
        mut settings: BTreeMap<String, Account>,
        mut catalog: Catalog,
        controllers: &[Arc<dyn Controller>],
        supervisor: &Supervisor,
        books: &Books,
    ) -> Self {
        let mut handles = BTreeMap::new();
        let mut enlist = |name: &String, account: &mut Account, catalog: &mut Catalog| {
            let same =
                self.settings.get(name).is_some_and(|old| Arc::ptr_eq(&old.provider, &account.provider));
            let handle = match self.handles.get(name).filter(|_| same) {
                Some(handle) => handle.clone(),
                None => {
                    account.provider.attach(books.of(name));
                    Arc::new(ProviderHandle::start(
                        name,
                        account.provider.clone(),
                        supervisor,
                        books.store.clone(),
                    ))
                }
            };
            for kind in handle.kinds.all() {
                account.discovery.entry(kind.schema().kind.clone()).or_insert_with(|| kind.discovery());
            }
            catalog.add_offer(name, handle.kinds.clone());
            handle.provider.scheduler().into_iter().for_each(|_| catalog.add_scheduler(name));
            handles.insert(name.clone(), handle);
        };
        settings.iter_mut().for_each(|(name, account)| enlist(name, account, &mut catalog));
        if let Some(provider) = controllers.iter().find_map(|controller| controller.provider(&catalog)) {
            let (name, mut account) = (BUILT_IN.to_owned(), Account::new(provider));
            enlist(&name, &mut account, &mut catalog);
            settings.insert(name, account);
        }
        let dropped = self.handles.keys().filter(|name| !handles.contains_key(*name));
        dropped.for_each(|name| supervisor.retire(&ProviderHandle::actor_name(name)));
        Self { handles, catalog, settings }
    }

    pub(crate) fn kind(&self, provider: &str, kind: &str) -> Option<(&Arc<ProviderHandle>, &Arc<dyn Kind>)> {
        let handle = self.handles.get(provider)?;
        Some((handle, handle.kind(kind)?))
    }

    pub(crate) fn discovery(&self, provider: &str, kind: &str) -> Option<&Discovery> {
        static PLAIN: LazyLock<Discovery> = LazyLock::new(Discovery::default);
        Some(self.settings.get(provider)?.discovery.get(kind).unwrap_or(&PLAIN))
    }

    pub(crate) fn interval(&self, provider: &str) -> Option<Duration> {
        self.settings.get(provider)?.interval
    }
}
