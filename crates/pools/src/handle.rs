//! The handle on an engine's pools.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use drover_actors::{Controller, Desk, Error};
use drover_core::{Address, Provider, Spec, Stack, scheduler::Cluster, text::suggest};
use drover_plan::Catalog;
use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::{
    PoolStatus, Scale, Shared, Verdict, book, census,
    decide::{Neighbours, View, decide, observe},
    kind::PoolKind,
    memory::Memory,
    now,
    scale::Resize,
    spec::Pool,
    state::{Entry, Fate},
    tend,
};

/// The controller of one engine's pools, and the handle on them. Clones share them.
#[derive(Clone, Default)]
pub struct Pools(Arc<Shared>);

impl Controller for Pools {
    fn name(&self) -> &'static str {
        "pools"
    }

    fn attach(&self, desk: Desk) {
        self.0.attach(desk);
    }

    fn provider(&self, catalog: &Catalog) -> Option<Arc<dyn Provider>> {
        Some(Arc::new(PoolKind::new(self.0.clone(), catalog.clone())))
    }

    fn run(&self) -> LocalBoxFuture<'static, ()> {
        tend::run(self.0.clone()).boxed_local()
    }
}

impl Pools {
    /// Pools for one engine.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same for a process that itself runs as its scheduler's workload `id`, whose node is then never drained.
    pub fn running_as(id: impl Into<String>) -> Self {
        Self(Arc::new(Shared::new(Some(id.into()))))
    }

    /// Every pool. A supervisor answers from its latest round, and any other engine looks.
    pub async fn list(&self) -> Result<Vec<PoolStatus>, Error> {
        let mut statuses = Vec::new();
        for entry in book::load(&self.0.desk()).await? {
            statuses.push(self.status(&entry).await);
        }
        Ok(statuses)
    }

    async fn status(&self, entry: &Entry) -> PoolStatus {
        let latest = self.0.verdict(&entry.id()).map(|verdict| verdict.status);
        match (self.0.failure(&entry.id()), latest) {
            (Some(cause), latest) => PoolStatus::failed(entry, latest, &cause),
            (None, Some(latest)) => latest,
            (None, None) => match self.look(entry.clone(), None).await {
                Ok((status, _)) => status,
                Err(error) => PoolStatus::failed(entry, None, &self.0.desk().scrub(error)),
            },
        }
    }

    /// What a supervisor's latest round made of each pool. It waits for nothing.
    #[doc(hidden)]
    pub fn latest(&self) -> Vec<PoolStatus> {
        let reports = self.0.reports.borrow();
        let status = |(id, verdict): (&String, &Verdict)| {
            let mut status = verdict.status.clone();
            if let Some(cause) = reports.failure.as_ref().or(reports.failures.get(id)) {
                status.note_failure(cause);
            }
            status
        };
        reports.verdicts.iter().map(status).collect()
    }

    /// The pool that `wanted` names.
    async fn find(&self, wanted: &str) -> Result<Entry, Error> {
        let mut entries = book::load(&self.0.desk()).await?;
        let ids: Vec<String> = entries.iter().map(Entry::id).collect();
        entries.retain(|entry| entry.id() == wanted || entry.address.to_string() == wanted);
        let cause = match entries.len() {
            1 => return Ok(entries.remove(0)),
            0 if ids.is_empty() => "there is no pool; apply a manifest with a `drover.pool` first".to_owned(),
            0 => format!("there is no pool `{wanted}`; {}", suggest(wanted, ids.iter().map(String::as_str))),
            _ => format!("several stacks have a pool `{wanted}`; give STACK/ADDRESS"),
        };
        Err(Error::Invalid(cause))
    }

    /// Carries out `scale`, with no cooldown, and waits until the pool has that many machines. They may have yet to join.
    /// If it cannot grow it keeps that aim, and if it cannot shrink it drops it. One in a dry run only says what it would
    /// do. A pause is done once the pool's drains have been called off.
    pub async fn scale(&self, scale: &Scale) -> Result<PoolStatus, Error> {
        scale.check()?;
        let entry = self.find(scale.pool.trim()).await?;
        let (pool, id) = (Pool::parse(&entry.spec)?, entry.id());
        if pool.paused && scale.paused != Some(true) && entry.fate == Fate::Keep {
            return Err(Error::Conflict(format!(
                "{id} is paused by its manifest; apply `paused: false` first"
            )));
        }
        match scale.paused {
            Some(true) => return self.pause(&id).await,
            Some(false) => return self.resume(&id).await,
            None if entry.state.paused => {
                return Err(Error::Conflict(format!(
                    "{id} is paused; run `drover scale {id} --resume` first"
                )));
            }
            None if entry.fate != Fate::Keep => {
                return Err(Error::Conflict(format!("{id} is being deleted")));
            }
            None => {}
        }
        let status = if scale.remove.is_empty() { None } else { Some(self.status(&entry).await) };
        let resize = scale.resolve(&id, &pool, status.as_ref())?;
        if pool.dry_run {
            return Ok(self.look(entry, Some(&resize)).await?.0);
        }
        self.0.confirm(&id, scale.confirm_gone.clone());
        let revision = self.0.ask(&id, None, |entry| resize.apply(&mut entry.state)).await?;
        // Work that the pool has grown for meanwhile ends the wait too.
        let (outcome, stuck) = self.wait(&id, revision, |verdict| verdict.sized || !verdict.manual).await;
        if let Some(status) = stuck {
            // Or the machines would go at some later moment, when nobody expects it.
            let revision = self.0.ask(&id, None, |entry| resize.withdraw(&mut entry.state, &status)).await?;
            if self.0.desk().is_supervisor() {
                // Whoever asks next hears of the size that it has again.
                drop(self.wait(&id, revision, |_| true).await);
            }
        }
        outcome
    }

    async fn pause(&self, id: &str) -> Result<PoolStatus, Error> {
        let revision = self.0.ask(id, None, |entry| entry.state.paused = true).await?;
        let (outcome, _) = self.wait(id, revision, |verdict| !verdict.is_turning_back).await;
        outcome.map_err(|error| {
            Error::Conflict(format!("it is paused, but its drains are not called off yet. {error}"))
        })
    }

    /// Alone, an engine starts nothing here that it would not stay to finish.
    async fn resume(&self, id: &str) -> Result<PoolStatus, Error> {
        let revision = self.0.ask(id, None, |entry| entry.state.paused = false).await?;
        if self.0.desk().is_supervisor() {
            return self.wait(id, revision, |_| true).await.0;
        }
        Ok(self.status(&self.find(id).await?).await)
    }

    /// Waits until the pool `is_done` with the request `revision`, or cannot be. If it is stuck, also how it stands.
    async fn wait(
        &self,
        id: &str,
        revision: u64,
        is_done: impl Fn(&Verdict) -> bool,
    ) -> (Result<PoolStatus, Error>, Option<PoolStatus>) {
        let (desk, mut reports) = (self.0.desk(), self.0.reports.subscribe());
        let mut stuck = None;
        let outcome = loop {
            // Another who waited for this pool may have left.
            self.0.engage(id);
            match (self.0.verdict(id).filter(|verdict| verdict.revision >= revision), self.0.failure(id)) {
                (Some(verdict), _) if is_done(&verdict) => break Ok(verdict.status),
                (Some(Verdict { stuck: Some(cause), status, .. }), _) => {
                    stuck = Some(status);
                    break Err(Error::Conflict(format!("{id}: {cause}")));
                }
                (_, Some(cause)) => break Err(Error::Conflict(format!("{id}: {cause}"))),
                _ if desk.is_draining() => {
                    let cause = "it is shutting down, and goes on with this when it next starts";
                    break Err(Error::Stopped(cause.to_owned()));
                }
                (None, _) => match book::find(&desk, id).await {
                    Ok(Some(_)) => {}
                    Ok(None) => break Err(Error::Conflict(format!("the pool {id} is gone"))),
                    Err(error) => break Err(error),
                },
                _ => {}
            }
            drop(tokio::time::timeout(Duration::from_secs(1), reports.changed()).await);
        };
        self.0.disengage(id);
        (outcome, stuck)
    }

    /// One round that stores and sends nothing.
    async fn look(
        &self,
        mut entry: Entry,
        resize: Option<&Resize>,
    ) -> Result<(PoolStatus, Option<Arc<Cluster>>), Error> {
        let (desk, pool) = (self.0.desk(), Pool::parse(&entry.spec)?);
        let cluster = match &pool.scheduling {
            Some(scheduling) => {
                Some(tend::survey(&desk, &scheduling.provider, None).await.map_err(|error| desk.scrub(error)))
            }
            None => None,
        };
        let census = census::take(&desk, &entry, &pool, &BTreeSet::new(), &BTreeSet::new()).await?;
        let neighbours = Neighbours::of(&entry, &book::load(&desk).await?);
        let view = View {
            stack: &entry.stack,
            address: &entry.address,
            pool: &pool,
            fate: entry.fate,
            census: &census,
            cluster: cluster.as_ref().map(|cluster| cluster.as_deref().map_err(String::as_str)),
            neighbours: &neighbours,
            automatic: false,
            own_workload: self.0.own_workload.as_deref(),
            now: now(),
        };
        let mut memory = Memory::default();
        let (decision, members) = match resize {
            Some(resize) => {
                resize.apply(&mut entry.state);
                decide(view, &mut entry.state, &mut memory, &mut [])
            }
            None => observe(view, &mut entry.state),
        };
        let status = PoolStatus::new(&entry, &pool, &census, &memory, &decision, &members, view.now);
        Ok((status, cluster.and_then(Result::ok)))
    }
}

/// For an outside autoscaler's plugin, whose pools come with each call and from no manifest.
#[doc(hidden)]
impl Pools {
    /// How the pool that `spec` describes stands, and all of its scheduler. Nothing is written.
    pub async fn inspect(
        &self,
        stack: &Stack,
        address: &Address,
        spec: Spec,
    ) -> Result<(PoolStatus, Option<Arc<Cluster>>), Error> {
        let blank = Entry::new(stack.clone(), address.clone());
        let entry = book::find(&self.0.desk(), &blank.id()).await?.unwrap_or(blank);
        for source in Pool::parse(&spec)?.sources {
            let listing = self.0.desk().listing(&source.provider, &source.kind).await;
            listing
                .map_err(|error| Error::Conflict(format!("{} cannot be read: {error}", source.provider)))?;
        }
        self.look(Entry { spec, ..entry }, None).await
    }

    /// Makes the pool as `spec` says, with `size` machines by force, or else with those that it has.
    pub async fn impose(
        &self,
        stack: &Stack,
        address: &Address,
        spec: Spec,
        size: Option<u32>,
    ) -> Result<PoolStatus, Error> {
        let blank = Entry::new(stack.clone(), address.clone());
        let id = blank.id();
        let edit = |entry: &mut Entry| {
            entry.spec = spec;
            entry.state.manual = false;
            entry.state.surveyed = false;
            if let Some(size) = size {
                Resize::forced(size).apply(&mut entry.state);
            }
        };
        let revision = self.0.ask(&id, Some(blank), edit).await?;
        self.wait(&id, revision, |verdict| verdict.settled || verdict.manual != size.is_some()).await.0
    }
}
