//! Starts the actors, and is the handle on them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Addr, System};
use drover_core::{Operation, Provider, ProviderError, Redactor, policy::Policy};
use drover_plan::{Catalog, Loader, Plan};
use drover_store::{OperationFilter, Store};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Account, ActorHealth, Cause, Error, EventKind, Events, Run,
    accounts::Accounts,
    control::{Controller, Desk, Host},
    drift::{Drifts, Watcher},
    event::Bus,
    executor::{self, Executor, Runs},
    inventory::{Cache, Inventory},
    ledger::Books,
    poller::Poller,
    resume::Resumer,
    supervise::{Supervisor, locked},
};

/// What the actors share.
#[derive(Clone)]
pub(crate) struct Services {
    pub(crate) store: Store,
    pub(crate) bus: Bus,
    pub(crate) cache: Cache,
    pub(crate) runs: Runs,
    pub(crate) inventory: Addr<Inventory>,
    pub(crate) poller: Addr<Poller>,
    /// See [`Builder::watch`].
    pub(crate) watching: bool,
    /// Whether all runs on the caller's thread, and so in the same order each time.
    pub(crate) local: bool,
    /// Cancelled once no further apply may start.
    pub(crate) draining: CancellationToken,
    /// Each with its name.
    pub(crate) policies: Arc<[(String, Arc<dyn Policy>)]>,
    books: Books,
    accounts: watch::Sender<Arc<Accounts>>,
    controllers: Arc<[Arc<dyn Controller>]>,
}

impl Services {
    pub(crate) fn accounts(&self) -> Arc<Accounts> {
        self.accounts.borrow().clone()
    }

    pub(crate) fn blame(&self, provider: &str, error: &ProviderError) -> Error {
        Error::Provider {
            name: provider.to_owned(),
            error: ProviderError::new(error.class, self.bus.scrub(error)),
        }
    }

    fn configure(&self, settings: BTreeMap<String, Account>, advice: &Catalog, supervisor: &Supervisor) {
        let accounts = Arc::new(self.accounts().succeed(
            settings,
            advice.clone(),
            &self.controllers,
            supervisor,
            &self.books,
        ));
        self.cache.arrange(&accounts);
        self.accounts.send_replace(accounts);
        if self.watching {
            // The records may name kinds that have to be listed too.
            let services = self.clone();
            tokio::task::spawn_local(async move { drop(services.snapshot().await) });
        }
    }
}

/// Collects what an [`Engine`] needs.
pub struct Builder {
    store: Store,
    advice: Catalog,
    accounts: BTreeMap<String, Account>,
    redactor: Redactor,
    watching: bool,
    controllers: Vec<Arc<dyn Controller>>,
    policies: Vec<(String, Arc<dyn Policy>)>,
}

impl Builder {
    /// Adds a provider under the name by which manifests and records know it.
    #[must_use]
    pub fn provider(self, name: &str, provider: impl Provider) -> Self {
        self.account(name, Account::new(Arc::new(provider)))
    }

    /// Adds a provider with settings for its inventory, or one whose type is only known at run time.
    #[must_use]
    pub fn account(mut self, name: &str, account: Account) -> Self {
        self.accounts.insert(name.to_owned(), account);
        self
    }

    /// Adds a controller: `drover_pools::Pools` or `drover_kube::Kubernetes`. Only Drover's crates make them.
    #[must_use]
    pub fn controller(mut self, controller: impl Controller) -> Self {
        self.controllers.push(Arc::new(controller));
        self
    }

    /// Adds a policy that every declared resource has to pass. Remediations apply in the order of adding.
    #[must_use]
    pub fn policy(mut self, name: &str, policy: Arc<dyn Policy>) -> Self {
        self.policies.push((name.to_owned(), policy));
        self
    }

    /// Says how to set up `kind`, for a manifest that uses it while no provider offers it.
    #[doc(hidden)]
    #[must_use]
    pub fn advise(mut self, kind: &str, advice: &str) -> Self {
        self.advice.advise(kind, advice);
        self
    }

    /// Shares the set of known secrets, so that the program's own log can mask them too.
    #[must_use]
    pub fn redactor(mut self, redactor: Redactor) -> Self {
        self.redactor = redactor;
        self
    }

    /// Makes the engine a supervisor. It keeps the inventory current, answers from it, and reports
    /// drift. If it can write its store, it also finishes the applies that a supervisor accepted
    /// before it, and reverts the drift of the stacks that ask for that.
    #[must_use]
    pub fn watch(mut self) -> Self {
        self.watching = true;
        self
    }

    /// Starts the actors on a thread of their own.
    pub async fn start(self) -> Result<Engine, Error> {
        let (ready, started) = oneshot::channel();
        let (ended, end) = (CancellationToken::new(), CancellationToken::new());
        let (ending, stop) = (ended.clone().drop_guard(), end.clone());
        let body = move || {
            let system = System::new();
            system.block_on(async move {
                drop(ready.send(self.assemble(stop.clone(), ended, false)));
                stop.cancelled().await;
            });
            // A request that is dropped with its task may spawn another, which panics outside a runtime.
            let handle = system.runtime().tokio_runtime().handle().clone();
            let _inside = handle.enter();
            drop((system, ending));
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
        self.assemble(stop.clone(), stop, true)
    }

    fn assemble(self, stop: CancellationToken, ended: CancellationToken, local: bool) -> Engine {
        let Self { store, advice, accounts: settings, redactor, watching, controllers, policies } = self;
        let desk = Desk::default();
        controllers.iter().for_each(|controller| controller.attach(desk.clone()));
        let (bus, cache, accounts) = (Bus::new(redactor), Cache::default(), watch::Sender::default());
        let supervisor = Supervisor::new(bus.clone(), stop.clone());
        let inventory =
            Inventory::new(accounts.subscribe(), cache.clone(), bus.clone(), watching.then(|| store.clone()));
        let (inventory, poller) =
            (supervisor.start("inventory", inventory), supervisor.start("poller", Poller::default()));
        let (runs, draining, drifts): (Runs, _, _) = Default::default();
        let services = Services {
            policies: policies.into(),
            books: Books::new(store.clone(), bus.clone(), runs.clone()),
            store,
            bus,
            cache,
            runs,
            inventory,
            poller,
            watching,
            local,
            draining,
            accounts,
            controllers: controllers.into(),
        };
        services.configure(settings, &advice, &supervisor);
        let executor = supervisor.start("executor", Executor::new(services.clone()));
        let watcher = watching
            .then(|| supervisor.start("drift", Watcher::new(services.clone(), executor.clone(), &drifts)));
        let resumer = (watching && services.store.is_writable())
            .then(|| supervisor.start("resumer", Resumer::new(services.clone(), executor.clone())));

        let (opening, stopped) = (desk.open(services.clone(), executor.clone()), stop.clone());
        tokio::task::spawn_local(async move {
            let _open = opening;
            stopped.cancelled().await;
        });
        let running = services.controllers.iter().filter(|_| services.store.is_writable());
        let hosts =
            running.map(|one| (one.name(), supervisor.start(one.name(), Host(one.clone())))).collect();

        let (chores, mut queue) = mpsc::unbounded_channel::<Chore>();
        tokio::task::spawn_local(async move {
            while let Some(chore) = queue.recv().await {
                tokio::task::spawn_local(async move { chore() });
            }
        });
        let _stop_with_last_handle = stop.clone().drop_guard();
        Engine(Arc::new(Inner {
            services,
            drifts,
            config_error: Mutex::default(),
            advice,
            executor,
            _unasked: (watcher, resumer),
            _hosts: hosts,
            supervisor,
            chores,
            stop,
            ended,
            _stop_with_last_handle,
        }))
    }
}

/// Work that has to be done on the actors' thread.
type Chore = Box<dyn FnOnce() + Send>;

/// The handle on a running set of actors. Clones share them, and they stop with the last clone.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) services: Services,
    pub(crate) drifts: Drifts,
    pub(crate) config_error: Mutex<Option<String>>,
    advice: Catalog,
    executor: Addr<Executor>,
    /// An actor ends with its last address.
    _unasked: (Option<Addr<Watcher>>, Option<Addr<Resumer>>),
    _hosts: BTreeMap<&'static str, Addr<Host>>,
    supervisor: Supervisor,
    chores: mpsc::UnboundedSender<Chore>,
    stop: CancellationToken,
    ended: CancellationToken,
    _stop_with_last_handle: DropGuard,
}

impl Engine {
    /// Begins an engine that keeps its journal and records in `store`.
    pub fn builder(store: Store) -> Builder {
        Builder {
            store,
            advice: Catalog::default(),
            accounts: BTreeMap::new(),
            redactor: Redactor::default(),
            watching: false,
            controllers: Vec::new(),
            policies: Vec::new(),
        }
    }

    /// A loader for manifests that use this engine's providers.
    pub fn loader(&self) -> Loader {
        Loader::new(&self.0.services.accounts().catalog)
    }

    /// Starts to carry out `plan`. The run goes on if its handle is dropped.
    ///
    /// Before its first write it reads all that it is about to change, and ends with
    /// [`Error::Stale`] if the plan no longer holds.
    pub fn apply(&self, plan: &Plan) -> Result<Run, Error> {
        let (services, schedule) = (&self.0.services, executor::schedule(plan)?);
        if !services.store.is_writable() {
            return Err(drover_store::StoreError::ReadOnly.into());
        }
        if self.0.stop.is_cancelled() {
            return Err(executor::stopped());
        }
        let log = services.runs.open(None, &plan.stack, Cause::Request);
        executor::start(&self.0.executor, plan, schedule, &log);
        Ok(Run::new(log))
    }

    /// The applies that are under way, and up to 50 that have ended since the start, newest first.
    pub fn runs(&self) -> Vec<Run> {
        self.0.services.runs.all().into_iter().map(Run::new).collect()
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

    /// Whether the actors' thread gets round to new work `within` this time.
    #[doc(hidden)]
    pub async fn responds(&self, within: Duration) -> bool {
        matches!(tokio::time::timeout(within, self.on_actors_thread(|| ())).await, Ok(Ok(())))
    }

    /// Replaces the providers. One that is the same `Arc` as before keeps its actor and its inventory.
    /// Applies that are under way finish with the providers that they began with.
    pub async fn reconfigure(&self, accounts: BTreeMap<String, Account>) -> Result<(), Error> {
        let (engine, providers) = (self.clone(), accounts.keys().cloned().collect());
        self.on_actors_thread(move || {
            engine.0.services.configure(accounts, &engine.0.advice, &engine.0.supervisor)
        })
        .await?;
        *locked(&self.0.config_error) = None;
        self.0.services.bus.announce(EventKind::Reconfigured { providers });
        Ok(())
    }

    /// Shows in the status, until the next [`Engine::reconfigure`], why a new configuration was refused.
    #[doc(hidden)]
    pub fn note_config_error(&self, cause: &str) {
        *locked(&self.0.config_error) = Some(self.0.services.bus.scrub(cause));
    }

    async fn on_actors_thread(&self, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let (reply, done) = oneshot::channel();
        drop(self.0.chores.send(Box::new(move || {
            work();
            reply.send(()).unwrap_or_default();
        })));
        done.await.map_err(|_| Error::Stopped("it has stopped, or a provider panicked at start".to_owned()))
    }

    /// Refuses further applies, and waits for those under way to end.
    pub async fn drain(&self) {
        self.0.services.draining.cancel();
        executor::drain(&self.0.executor, false).await;
    }

    /// Interrupts what is running, waits until that is journaled, and stops the actors. A supervisor
    /// goes on with those applies when it next starts.
    pub async fn shutdown(self) {
        self.0.services.draining.cancel();
        executor::drain(&self.0.executor, true).await;
        self.0.stop.cancel();
        self.0.ended.cancelled().await;
        self.0.services.runs.all().iter().for_each(|log| log.conclude(Err(executor::stopped())));
    }

    /// Makes the actor with this name in [`Engine::health`] panic. Returns whether there is one.
    #[cfg(feature = "fault-injection")]
    #[doc(hidden)]
    pub fn crash(&self, actor: &str) -> bool {
        let (services, crash) = (&self.0.services, crate::supervise::Crash("injected fault".to_owned()));
        let accounts = services.accounts();
        match (
            actor,
            actor.strip_prefix("provider:").and_then(|name| accounts.handles.get(name)),
            &self.0._unasked,
        ) {
            (_, Some(provider), _) => provider.actor.do_send(crash),
            ("executor", ..) => self.0.executor.do_send(crash),
            ("inventory", ..) => services.inventory.do_send(crash),
            ("poller", ..) => services.poller.do_send(crash),
            ("drift", _, (Some(watcher), _)) => watcher.do_send(crash),
            ("resumer", _, (_, Some(resumer))) => resumer.do_send(crash),
            (name, ..) if let Some(host) = self.0._hosts.get(name) => host.do_send(crash),
            _ => return false,
        }
        true
    }
}
