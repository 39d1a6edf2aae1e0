//! Starts the actors, and is the handle on them.

use std::{collections::BTreeMap, sync::Arc};

use actix::{Addr, System};
use drover_core::{Operation, Provider, Redactor};
use drover_plan::{Catalog, Loader, Plan};
use drover_store::{OperationFilter, Store};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    ActorHealth, Error, Events, Run,
    event::Bus,
    executor::{self, Executor},
    inventory::Inventory,
    poller::Poller,
    provider::ProviderHandle,
    supervise::Supervisor,
};

/// What the actors share.
#[derive(Clone)]
pub(crate) struct Services {
    pub(crate) store: Store,
    pub(crate) bus: Bus,
    pub(crate) providers: Arc<BTreeMap<String, Arc<ProviderHandle>>>,
    pub(crate) inventory: Addr<Inventory>,
    pub(crate) poller: Addr<Poller>,
}

/// Collects what an [`Engine`] needs.
pub struct Builder {
    store: Store,
    catalog: Catalog,
    providers: BTreeMap<String, Arc<dyn Provider>>,
    redactor: Redactor,
}

impl Builder {
    /// Adds a provider under the name by which manifests and records know it.
    #[must_use]
    pub fn provider(self, name: &str, provider: impl Provider) -> Self {
        self.shared_provider(name, Arc::new(provider))
    }

    /// Adds a provider whose type is only known at run time.
    #[must_use]
    pub fn shared_provider(mut self, name: &str, provider: Arc<dyn Provider>) -> Self {
        self.catalog.add(name, &*provider);
        self.providers.insert(name.to_owned(), provider);
        self
    }

    /// Shares the set of known secrets, so that the program's own log can mask them too.
    #[must_use]
    pub fn redactor(mut self, redactor: Redactor) -> Self {
        self.redactor = redactor;
        self
    }

    /// Starts the actors on a thread of their own.
    pub async fn start(self) -> Result<Engine, Error> {
        let (ready, started) = oneshot::channel();
        let (ended, end) = (CancellationToken::new(), CancellationToken::new());
        let (ending, stop) = (ended.clone().drop_guard(), end.clone());
        let body = move || {
            System::new().block_on(async move {
                drop(ready.send(self.assemble(stop.clone(), ended)));
                stop.cancelled().await;
            });
            drop(ending);
        };
        let thread = std::thread::Builder::new().name("drover-actors".to_owned()).spawn(body);
        thread.map_err(|error| Error::Stopped(format!("no thread for the actors: {error}")))?;
        started.await.map_err(|_| Error::Stopped("a provider panicked at start".to_owned()))
    }

    /// Starts the actors on the current `LocalSet`, where they follow its clock. With
    /// [`Store::in_memory`] and providers that do no I/O, an hour's run takes milliseconds.
    ///
    /// # Panics
    /// Outside a `tokio::task::LocalSet`.
    pub fn start_local(self) -> Engine {
        let stop = CancellationToken::new();
        self.assemble(stop.clone(), stop)
    }

    fn assemble(self, stop: CancellationToken, ended: CancellationToken) -> Engine {
        let Self { store, catalog, providers, redactor } = self;
        let bus = Bus::new(redactor);
        let supervisor = Supervisor::new(bus.clone(), stop.clone());
        let handle = |(name, provider): (String, Arc<dyn Provider>)| {
            let kinds =
                catalog.kinds_of(&name).filter_map(|kind| catalog.kind(&name, kind)).cloned().collect();
            let handle = ProviderHandle::start(&name, provider, kinds, &supervisor);
            (name, Arc::new(handle))
        };
        let providers = Arc::new(providers.into_iter().map(handle).collect::<BTreeMap<_, _>>());
        let inventory = supervisor.start("inventory", Inventory::new(providers.clone()));
        let poller = supervisor.start("poller", Poller::default());
        let services = Services { store, bus, providers, inventory, poller };
        let executor = supervisor.start("executor", Executor::new(services.clone()));
        let _stop_with_last_handle = stop.clone().drop_guard();
        Engine(Arc::new(Inner {
            services,
            catalog,
            executor,
            supervisor,
            stop,
            ended,
            _stop_with_last_handle,
        }))
    }
}

/// The handle on a running set of actors. Clones share them, and they stop with the last clone.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) services: Services,
    pub(crate) catalog: Catalog,
    executor: Addr<Executor>,
    supervisor: Supervisor,
    stop: CancellationToken,
    ended: CancellationToken,
    _stop_with_last_handle: DropGuard,
}

impl Engine {
    /// Begins an engine that keeps its journal and records in `store`.
    pub fn builder(store: Store) -> Builder {
        Builder {
            store,
            catalog: Catalog::default(),
            providers: BTreeMap::new(),
            redactor: Redactor::default(),
        }
    }

    /// A loader for manifests that use this engine's providers.
    pub fn loader(&self) -> Loader<'_> {
        Loader::new(&self.0.catalog)
    }

    /// Starts to carry out `plan`. The run goes on if its handle is dropped.
    ///
    /// Before its first write it reads all that it is about to change, and ends with
    /// [`Error::Stale`] if the plan no longer holds.
    pub fn apply(&self, plan: &Plan) -> Result<Run, Error> {
        if !self.0.services.store.is_writable() {
            return Err(drover_store::StoreError::ReadOnly.into());
        }
        executor::start(&self.0.executor, plan)
    }

    /// Everything that happens from now on.
    pub fn events(&self) -> Events {
        self.0.services.bus.subscribe()
    }

    /// The history of operations, newest first.
    pub async fn operations(&self, filter: OperationFilter) -> Result<Vec<Operation>, Error> {
        Ok(self.0.services.store.operations(filter).await?)
    }

    /// How each actor is doing.
    pub fn health(&self) -> Vec<ActorHealth> {
        self.0.supervisor.health()
    }

    /// Cancels what is running, waits until that is journaled, and stops the actors.
    pub async fn shutdown(self) {
        executor::drain(&self.0.executor).await;
        self.0.stop.cancel();
        self.0.ended.cancelled().await;
    }

    /// Makes the actor with this name in [`Engine::health`] panic. Returns whether there is one.
    #[cfg(feature = "fault-injection")]
    pub fn crash(&self, actor: &str) -> bool {
        let (services, crash) = (&self.0.services, crate::supervise::Crash("injected fault".to_owned()));
        match (actor, actor.strip_prefix("provider:").and_then(|name| services.providers.get(name))) {
            (_, Some(provider)) => provider.actor.do_send(crash),
            ("executor", _) => self.0.executor.do_send(crash),
            ("inventory", _) => services.inventory.do_send(crash),
            ("poller", _) => services.poller.do_send(crash),
            _ => return false,
        }
        true
    }
}
