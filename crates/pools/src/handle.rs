//! The handle on an engine's pools.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use drover_actors::{Controller, Desk, Error};
use drover_core::{Address, Provider, Spec, Stack, scheduler::Cluster, text::suggest};
use drover_plan::Catalog;
use futures_util::{FutureExt, future::LocalBoxFuture};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    PoolStatus, Shared, book, census,
    decide::{View, decide, observe},
    kind::PoolKind,
    now,
    state::{Entry, Fate, Memory},
    tend,
};

/// A request to resize a pool.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scale {
    /// Its address, or `STACK/ADDRESS`.
    pub pool: String,
    /// How many machines it is to have.
    pub size: u32,
    /// Drain nodes even if their work would fit nowhere else.
    #[serde(default)]
    pub force: bool,
    /// Providers at which its missing machines are confirmed to be gone.
    #[serde(default)]
    pub confirm_gone: BTreeSet<String>,
}

impl Scale {
    /// A request that `pool` have `size` machines.
    pub fn new(pool: impl Into<String>, size: u32) -> Self {
        Self { pool: pool.into(), size, force: false, confirm_gone: BTreeSet::new() }
    }
}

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

    /// The same for a process that itself runs as the Nomad allocation `id`, whose node is then never drained.
    pub fn running_as(id: impl Into<String>) -> Self {
        Self(Arc::new(Shared::new(Some(id.into()))))
    }

    /// Every pool. A supervisor answers from its latest round, and any other engine looks.
    pub async fn list(&self) -> Result<Vec<PoolStatus>, Error> {
        let mut statuses = Vec::new();
        for entry in book::load(&self.0.desk()).await? {
            statuses.push(match self.0.verdict(&entry.id()) {
                Some(verdict) => verdict.status,
                None => self.look(entry, None).await?.0,
            });
        }
        Ok(statuses)
    }

    /// What a supervisor's latest round made of each pool. It waits for nothing.
    #[doc(hidden)]
    pub fn latest(&self) -> Vec<PoolStatus> {
        self.0.reports.borrow().verdicts.values().map(|verdict| verdict.status.clone()).collect()
    }

    /// Sets a pool's size, with no cooldown, and waits until it has that many machines. They may have
    /// yet to join. If it cannot grow it keeps that aim, and if it cannot shrink it drops it. One in a dry run only says what it would do.
    pub async fn scale(&self, scale: &Scale) -> Result<PoolStatus, Error> {
        let (entries, wanted) = (book::load(&self.0.desk()).await?, scale.pool.trim());
        let ids: Vec<String> = entries.iter().map(Entry::id).collect();
        let meant: Vec<&Entry> = entries
            .iter()
            .filter(|entry| entry.id() == wanted || entry.address.to_string() == wanted)
            .collect();
        let entry = match meant[..] {
            [only] => only,
            [] if ids.is_empty() => {
                return Err(Error::Invalid(
                    "there is no pool; apply a manifest with a `drover.pool` first".to_owned(),
                ));
            }
            [] => {
                return Err(Error::Invalid(format!(
                    "there is no pool `{wanted}`; {}",
                    suggest(wanted, ids.iter().map(String::as_str))
                )));
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "several stacks have a pool `{wanted}`; give STACK/ADDRESS"
                )));
            }
        };
        let (pool, id) = (book::declared(&entry.spec)?, entry.id());
        if !(pool.min..=pool.most()).contains(&scale.size) {
            let limits = format!(
                "{id} has from {} to {} machines; change `min` or `max` in its manifest to go past that",
                pool.min,
                pool.most()
            );
            return Err(Error::Invalid(limits));
        }
        if pool.paused || entry.fate != Fate::Keep {
            let state = if pool.paused { "paused; apply `paused: false` first" } else { "being deleted" };
            return Err(Error::Conflict(format!("{id} is {state}")));
        }
        if pool.dry_run {
            return Ok(self.look(entry.clone(), Some(scale)).await?.0);
        }
        self.0.confirm(&id, scale.confirm_gone.clone());
        let (outcome, machines) = self.request(&id, None, |entry| resize(entry, scale)).await?;
        if outcome.is_err() && machines > scale.size {
            // Or the machines would go at some later moment, when nobody expects it.
            let keep = |entry: &mut Entry| {
                (entry.state.size, entry.state.force) = (entry.state.size.max(machines), false);
                entry.state.reason = format!("scaling to {} failed", scale.size);
                Ok(())
            };
            self.0.ask(&id, None, keep).await?;
            self.0.disengage(&id);
        }
        outcome
    }

    /// Stores a request, and waits until the pool has done it or cannot. In that case, also how many machines it has.
    async fn request(
        &self,
        id: &str,
        blank: Option<Entry>,
        edit: impl FnOnce(&mut Entry),
    ) -> Result<(Result<PoolStatus, Error>, u32), Error> {
        let mut manual = false;
        let asked = self.0.ask(id, blank, |entry| {
            edit(entry);
            manual = entry.state.manual;
            Ok(())
        });
        let (revision, mut reports) = (asked.await?, self.0.reports.subscribe());
        let outcome = loop {
            // Another who waited for this pool may have left.
            self.0.engage(id);
            let desk = self.0.desk();
            match (self.0.verdict(id).filter(|verdict| verdict.revision >= revision), self.0.failure()) {
                (Some(verdict), _) if verdict.settled || verdict.manual != manual => break Ok(verdict.status),
                (Some(crate::Verdict { stuck: Some(cause), .. }), _) | (_, Some(cause)) => {
                    break Err(Error::Conflict(format!("{id}: {cause}")));
                }
                _ if desk.is_draining() => {
                    break Err(Error::Stopped(
                        "it is shutting down, and goes on with this when it next starts".to_owned(),
                    ));
                }
                (None, _) if book::find(&desk, id).await?.is_none() => {
                    break Err(Error::Conflict(format!("the pool {id} is gone")));
                }
                _ => drop(tokio::time::timeout(Duration::from_secs(1), reports.changed()).await),
            }
        };
        let stuck =
            self.0.verdict(id).filter(|verdict| verdict.stuck.is_some() && verdict.revision == revision);
        self.0.disengage(id);
        Ok((outcome, stuck.map_or(0, |verdict| verdict.status.machines)))
    }

    /// One round that stores and sends nothing.
    async fn look(
        &self,
        mut entry: Entry,
        scale: Option<&Scale>,
    ) -> Result<(PoolStatus, Option<Arc<Cluster>>), Error> {
        let (desk, pool) = (self.0.desk(), book::declared(&entry.spec)?);
        let cluster = match &pool.nomad {
            Some(nomad) => {
                Some(tend::survey(&desk, &nomad.provider, None).await.map_err(|error| desk.scrub(error)))
            }
            None => None,
        };
        let census = census::take(&desk, &entry, &pool, &BTreeSet::new(), &BTreeSet::new()).await?;
        scale.into_iter().for_each(|scale| resize(&mut entry, scale));
        let stack = entry.stack.clone();
        let view = View {
            stack: &stack,
            pool: &pool,
            fate: entry.fate,
            census: &census,
            cluster: cluster.as_ref().map(|cluster| cluster.as_deref().map_err(String::as_str)),
            automatic: false,
            own_workload: self.0.own_workload.as_deref(),
            now: now(),
        };
        let mut memory = Memory::default();
        let (decision, members) = if scale.is_some() {
            decide(view, &mut entry.state, &mut memory, &mut [])
        } else {
            observe(view, &mut entry.state)
        };
        let status = PoolStatus::new(&entry, &pool, &memory, &decision, &members, view.now);
        Ok((status, cluster.and_then(Result::ok)))
    }
}

fn resize(entry: &mut Entry, scale: &Scale) {
    let state = &mut entry.state;
    (state.size, state.manual, state.force, state.grown) = (scale.size, true, scale.force, now());
    state.reason = format!("it was scaled to {} by hand", scale.size);
}

/// For the Nomad Autoscaler's plugin, whose pools come with each call and from no manifest.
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
        for source in book::declared(&spec)?.sources {
            let listing = self.0.desk().listing(&source.provider, &source.kind).await;
            listing
                .map_err(|error| Error::Conflict(format!("{} cannot be read: {error}", source.provider)))?;
        }
        self.look(Entry { spec, ..entry }, None).await
    }

    /// Makes the pool as `spec` says, with the size of `scale` or else the one that it has.
    pub async fn impose(
        &self,
        stack: &Stack,
        address: &Address,
        spec: Spec,
        scale: Option<&Scale>,
    ) -> Result<PoolStatus, Error> {
        let blank = Entry::new(stack.clone(), address.clone());
        self.request(&blank.id(), Some(blank), |entry| {
            (entry.spec, entry.state.manual, entry.state.surveyed) = (spec, false, false);
            scale.into_iter().for_each(|scale| resize(entry, scale));
        })
        .await?
        .0
    }
}
