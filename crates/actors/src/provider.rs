//! The actor that owns one provider. Nothing else calls the provider's API.

mod redact;

use std::{
    collections::{BTreeMap, HashMap},
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Supervised};
use drover_core::{
    ErrorClass, Gate, Kind, Limits, Lookup, Mark, Page, Pager, Probe, Provider, ProviderError, TaskId,
    TaskState, TraceScope,
};
use drover_plan::{Listing, Offer};
use drover_store::Store;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tracing::Instrument;

use self::redact::{scrub_error, scrub_lookup, scrub_page, scrub_task};
use crate::{
    supervise::{Crash, Supervisor, ask, crashable, locked, messages, panic_text},
    tariff::Tariff,
};

/// Reads that arrive within this long of each other go out together.
const GATHER: Duration = Duration::from_millis(20);

type Answer<T> = Result<T, ProviderError>;

#[derive(Default)]
struct Batch {
    reads: Vec<(Probe, oneshot::Sender<Lookup>)>,
    finds: Vec<(Mark, oneshot::Sender<Answer<Arc<Page>>>)>,
}

pub(crate) struct ProviderActor {
    /// By kind.
    batches: BTreeMap<String, (Arc<dyn Kind>, Batch)>,
    /// Counts restarts, so that many calls which panic together cause only one.
    generation: u64,
    scope: TraceScope,
}

struct Call(BoxFuture<'static, ()>);
struct Read(Arc<dyn Kind>, Probe, oneshot::Sender<Lookup>);
struct Find(Arc<dyn Kind>, Mark, oneshot::Sender<Answer<Arc<Page>>>);
struct CallPanicked(u64, String);
messages!(Call, Read, Find, CallPanicked);

impl Actor for ProviderActor {
    type Context = Context<Self>;
}

impl Supervised for ProviderActor {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.batches.clear();
        self.generation += 1;
    }
}

impl ProviderActor {
    /// Calls are tasks of their own. They outlive a restart, so one that is under way keeps its reply.
    fn run(&self, call: impl Future<Output = ()> + 'static, context: &Context<Self>) {
        let (actor, generation) = (context.address(), self.generation);
        let call = self.scope.clone().run(call);
        tokio::task::spawn_local(async move {
            if let Err(panic) = AssertUnwindSafe(call).catch_unwind().await {
                actor.do_send(CallPanicked(generation, panic_text(&*panic).to_owned()));
            }
        });
    }

    fn batch(&mut self, kind: Arc<dyn Kind>, context: &mut Context<Self>) -> &mut Batch {
        if self.batches.is_empty() {
            context.run_later(GATHER, Self::flush);
        }
        &mut self.batches.entry(kind.schema().kind.clone()).or_insert((kind, Batch::default())).1
    }

    fn flush(&mut self, context: &mut Context<Self>) {
        for (kind, Batch { reads, finds }) in std::mem::take(&mut self.batches).into_values() {
            let (probes, readers): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
            let (marks, finders): (Vec<_>, Vec<_>) = finds.into_iter().unzip();
            if !probes.is_empty() {
                let (kind, scope) = (kind.clone(), self.scope.clone());
                let read = async move {
                    for (reader, lookup) in readers.into_iter().zip(kind.read_many(&probes).await) {
                        drop(reader.send(scrub_lookup(&scope, kind.schema(), lookup)));
                    }
                };
                self.run(read, context);
            }
            if !marks.is_empty() {
                let scope = self.scope.clone();
                let find = async move {
                    let found = match kind.find(&marks).await {
                        Ok(page) => Ok(Arc::new(scrub_page(&scope, kind.schema(), page))),
                        Err(error) => Err(scrub_error(&scope, error)),
                    };
                    for finder in finders {
                        drop(finder.send(found.clone()));
                    }
                };
                self.run(find, context);
            }
        }
    }
}

impl Handler<Call> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Call(call): Call, context: &mut Context<Self>) {
        self.run(call, context);
    }
}

impl Handler<Read> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Read(kind, probe, reply): Read, context: &mut Context<Self>) {
        self.batch(kind, context).reads.push((probe, reply));
    }
}

impl Handler<Find> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Find(kind, mark, reply): Find, context: &mut Context<Self>) {
        self.batch(kind, context).finds.push((mark, reply));
    }
}

impl Handler<CallPanicked> for ProviderActor {
    type Result = ();

    fn handle(&mut self, CallPanicked(generation, cause): CallPanicked, _: &mut Context<Self>) {
        if generation == self.generation {
            Crash(cause).unwind();
        }
    }
}

crashable!(ProviderActor);

/// The way to one provider. Its limits live here, so that a restart of the actor resets none.
pub(crate) struct ProviderHandle {
    pub(crate) name: String,
    pub(crate) actor: Addr<ProviderActor>,
    pub(crate) provider: Arc<dyn Provider>,
    pub(crate) kinds: Arc<Offer>,
    pub(crate) limits: Limits,
    /// One permit per resource that may be changing.
    pub(crate) operations: Semaphore,
    pub(crate) tariff: Tariff,
    gates: Mutex<HashMap<String, Arc<Semaphore>>>,
    store: Store,
    scope: TraceScope,
}

fn keeps_panicking() -> ProviderError {
    ProviderError::rejected(
        "the provider's code keeps panicking, or its actor has stopped; the log has the cause",
    )
}

impl ProviderHandle {
    pub(crate) fn actor_name(name: &str) -> String {
        format!("provider:{name}")
    }

    pub(crate) fn start(
        name: &str,
        provider: Arc<dyn Provider>,
        supervisor: &Supervisor,
        store: Store,
    ) -> Self {
        let (limits, kinds) =
            (provider.limits(), Offer::new(provider.kinds(), Some(provider.clone())).into());
        for kind in provider.kinds() {
            let schema = kind.schema();
            for field in schema.fields.iter().chain(&schema.outputs).filter(|field| field.holds_sensitive()) {
                supervisor.bus.redactor.add_field(name, &field.name);
            }
        }
        let scope = TraceScope::new(supervisor.bus.redactor.clone(), name);
        let actor = ProviderActor { batches: BTreeMap::new(), generation: 0, scope: scope.clone() };
        let actor = supervisor.start(&Self::actor_name(name), actor);
        Self {
            name: name.to_owned(),
            actor,
            provider,
            kinds,
            operations: Semaphore::new(limits.operations.max(1)),
            limits,
            tariff: Tariff::default(),
            gates: Mutex::default(),
            store,
            scope,
        }
    }

    pub(crate) fn kind(&self, name: &str) -> Option<&Arc<dyn Kind>> {
        self.kinds.get(name)
    }

    /// Has the actor run `call`. It is dropped if the caller stops waiting.
    fn submit<T: Send + 'static>(
        &self,
        call: impl Future<Output = Answer<T>> + Send + 'static,
        mut reply: oneshot::Sender<Answer<T>>,
    ) {
        let scope = self.scope.clone();
        let call = async move {
            tokio::select! {
                biased;
                () = reply.closed() => {}
                answer = call => drop(reply.send(answer.map_err(|error| scrub_error(&scope, error)))),
            }
        };
        self.actor.do_send(Call(call.in_current_span().boxed()));
    }

    /// A call that writes nothing, and so is repeated if a panic loses it.
    pub(crate) async fn query<T: Send + 'static, F>(&self, call: impl Fn() -> F) -> Answer<T>
    where
        F: Future<Output = Answer<T>> + Send + 'static,
    {
        ask(|reply| self.submit(call(), reply)).await.unwrap_or_else(|| Err(keeps_panicking()))
    }

    /// A call that writes, and so is never repeated here. It makes headway only while this process leads.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        call: impl Future<Output = Answer<T>> + Send + 'static,
    ) -> Answer<T> {
        let ((reply, answer), store) = (oneshot::channel(), self.store.clone());
        let cut_off = |error| Err(ProviderError::new(ErrorClass::OutcomeUnknown, format!("{error}")));
        self.submit(async move { store.while_leading(call).await.unwrap_or_else(cut_off) }, reply);
        answer.await.unwrap_or_else(|_| {
            Err(ProviderError::new(ErrorClass::OutcomeUnknown, "the provider's code panicked"))
        })
    }

    pub(crate) async fn read(&self, kind: &Arc<dyn Kind>, probe: Probe) -> Lookup {
        let lookup = ask(|reply| self.actor.do_send(Read(kind.clone(), probe.clone(), reply))).await;
        lookup.unwrap_or_else(|| Lookup::Unknown(keeps_panicking()))
    }

    /// All that carries `mark`, and perhaps more.
    pub(crate) async fn find(&self, kind: &Arc<dyn Kind>, mark: &Mark) -> Answer<Arc<Page>> {
        let found = ask(|reply| self.actor.do_send(Find(kind.clone(), mark.clone(), reply))).await;
        found.unwrap_or_else(|| Err(keeps_panicking()))
    }

    pub(crate) async fn page(&self, kind: &Arc<dyn Kind>, cursor: Option<&str>) -> Answer<Page> {
        let page = self.query(|| {
            let (kind, cursor) = (kind.clone(), cursor.map(str::to_owned));
            async move { kind.list(cursor.as_deref()).await }
        });
        Ok(scrub_page(&self.scope, kind.schema(), page.await?))
    }

    /// Every page of one kind, counted in `pages`. If one page fails, the listing fails.
    pub(crate) async fn list(
        &self,
        kind: &Arc<dyn Kind>,
        earlier: &Listing,
        pages: &mut u64,
    ) -> Answer<Listing> {
        let (mut listing, mut cursor) = (Listing::default(), None);
        let mut pager = Pager::default();
        loop {
            *pages += 1;
            let mut page = self.page(kind, cursor.as_deref()).await?;
            pager.check(&page)?;
            cursor = page.next.take();
            listing.absorb(page, earlier);
            if cursor.is_none() {
                return Ok(listing);
            }
        }
    }

    pub(crate) async fn poll(&self, tasks: &[TaskId]) -> Answer<Vec<(TaskId, TaskState)>> {
        let states = self.query(|| {
            let (provider, tasks) = (self.provider.clone(), tasks.to_vec());
            async move { provider.poll(&tasks).await }
        });
        Ok(states.await?.into_iter().map(|(task, state)| (task, scrub_task(&self.scope, state))).collect())
    }

    /// Waits for a place behind each of `gates`.
    pub(crate) async fn pass(&self, gates: &[Gate]) -> Vec<OwnedSemaphorePermit> {
        let mut permits = Vec::new();
        for gate in gates {
            let semaphore = {
                let mut known = locked(&self.gates);
                known.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);
                known
                    .entry(gate.key.clone())
                    .or_insert_with(|| Semaphore::new(gate.width.max(1)).into())
                    .clone()
            };
            permits.extend(semaphore.acquire_owned().await);
        }
        permits
    }
}
