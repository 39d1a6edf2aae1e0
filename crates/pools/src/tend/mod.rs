//! The loop that tends all pools: look, decide, store, send.

mod feed;
mod orders;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use drover_actors::{BUILT_IN, Desk, Error};
use drover_core::{
    Address,
    scheduler::{Cluster, Pending},
};
use drover_store::Write;
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

pub(crate) use self::feed::survey;
use self::{
    feed::{Feed, Survey},
    orders::{Dispatch, Outcome},
};
use crate::{
    KIND, PoolStatus, Shared, Verdict, book, census,
    decide::{Neighbours, Order, SOURCE_PAUSE, View, decide, withhold_moving_work},
    memory::Memory,
    now,
    spec::Pool,
    state::{Entry, Fate, Profile, Stage},
};

/// Timers are in seconds, and the inventory does not say when it changes.
const TICK: Duration = Duration::from_secs(1);
/// The first pause before an order for a member is given again.
const MEMBER_PAUSE: u64 = 2;

enum News {
    Surveyed(String, Option<Survey>),
    /// For a pool, and perhaps one of its members. The last part is the scheduler that may have changed.
    Done(String, Option<Address>, Outcome, Option<String>),
}

/// What is known of one pool between two rounds.
#[derive(Default)]
struct Tended {
    /// The latest request that it has taken up.
    revision: u64,
    /// The latest that it has seen.
    noticed: u64,
    memory: Memory,
    underway: BTreeSet<Address>,
    measuring: BTreeSet<usize>,
    measured: Vec<(String, Profile)>,
    inspecting: BTreeSet<Address>,
    /// The names of the blocked work that it took on in its latest round.
    claimed: BTreeSet<String>,
    /// Whether an order has failed that it had grown for, so that it need not cool down.
    thwarted: bool,
}

struct Tender {
    shared: Arc<Shared>,
    desk: Desk,
    pools: BTreeMap<String, Tended>,
    feeds: BTreeMap<String, Feed>,
    tasks: FuturesUnordered<LocalBoxFuture<'static, News>>,
}

pub(crate) async fn run(shared: Arc<Shared>) {
    let (pools, feeds, tasks) = Default::default();
    let mut tender = Tender { desk: shared.desk(), shared: shared.clone(), pools, feeds, tasks };
    loop {
        let (of_all, by_pool) = match tender.round().await {
            Ok(by_pool) => (None, by_pool),
            Err(error) => (Some(error.to_string()), BTreeMap::new()),
        };
        if shared.report_failures(of_all.clone(), by_pool.clone()) {
            if let Some(cause) = &of_all {
                tracing::error!("pools cannot be tended: {cause}");
            }
            for (id, cause) in by_pool {
                tracing::error!("the pool {id} cannot be tended: {cause}");
            }
        }
        tokio::select! {
            biased;
            Some(news) = tender.tasks.next() => tender.hear(news),
            () = shared.wake.notified() => {}
            () = tokio::time::sleep(TICK), if !tender.pools.is_empty() || of_all.is_some() => {}
        }
        while let Some(Some(news)) = tender.tasks.next().now_or_never() {
            tender.hear(news);
        }
    }
}

impl Tender {
    fn hear(&mut self, news: News) {
        let (id, member, outcome, scheduler) = match news {
            News::Surveyed(provider, survey) => {
                let survey = survey.map(|survey| survey.map_err(|error| self.desk.scrub(error)));
                return self
                    .feeds
                    .get_mut(&provider)
                    .zip(survey)
                    .into_iter()
                    .for_each(|(feed, survey)| feed.hear(survey));
            }
            News::Done(id, member, outcome, scheduler) => (id, member, outcome, scheduler),
        };
        // What was surveyed before the write says nothing about it.
        scheduler.map(|scheduler| self.feeds.remove(&scheduler));
        let (Some(tended), now) = (self.pools.get_mut(&id), now()) else { return };
        member.iter().for_each(|member| _ = tended.underway.remove(member));
        let memory = &mut tended.memory;
        match (outcome, member) {
            (Outcome::Measured(source, digest, capacity), _) => {
                tended.measuring.remove(&source);
                match capacity {
                    Ok(capacity) => tended
                        .measured
                        .push((digest, Profile { capacity, attributes: None, is_firsthand: false })),
                    Err(cause) => memory.sources.entry(source).or_default().suffer(cause, now, SOURCE_PAUSE),
                }
            }
            (Outcome::Inspected(member, protection), _) => {
                tended.inspecting.remove(&member);
                match protection {
                    Ok(is_protected) => drop(memory.inspections.insert(member, (now, is_protected))),
                    Err(cause) => memory.members.entry(member).or_default().suffer(cause, now, MEMBER_PAUSE),
                }
            }
            (Outcome::Created(source, Err(cause)), member) if !self.desk.is_draining() => {
                memory.sources.entry(source).or_default().suffer(cause, now, SOURCE_PAUSE);
                memory.timers.stillborn.extend(member);
                tended.thwarted = true;
            }
            (Outcome::Other(Err(cause)), Some(member)) => {
                memory.members.entry(member).or_default().suffer(cause, now, MEMBER_PAUSE)
            }
            (_, member) => drop(member.map(|member| memory.members.remove(&member))),
        }
    }

    /// A supervisor tends every pool, and any other engine those that it is asked about. Returns why some have failed,
    /// by their IDs.
    async fn round(&mut self) -> Result<BTreeMap<String, String>, Error> {
        let shared = self.shared.clone();
        let _writing = shared.writing.lock().await;
        let (mut all, mut failures) = (Vec::new(), BTreeMap::new());
        for (position, entry) in book::load_each(&self.desk.store()?).await?.into_iter().enumerate() {
            match entry {
                Ok(entry) => all.push(entry),
                Err(error) => drop(failures.insert(format!("in place {}", position + 1), error.to_string())),
            }
        }
        let is_tended = |entry: &&Entry| {
            !self.desk.is_draining() && (self.desk.is_supervisor() || shared.is_engaged(&entry.id()))
        };
        let entries: Vec<&Entry> = all.iter().filter(is_tended).collect();
        self.pools.retain(|id, _| entries.iter().any(|entry| entry.id() == *id));

        // For each scheduler that is in use, the blocked work that no pool has taken on, once that is known.
        let mut unclaimed = BTreeMap::new();
        for entry in entries {
            if let Err(error) = self.visit(entry, &all, &mut unclaimed).await {
                failures.insert(entry.id(), self.desk.scrub(error));
            }
        }
        self.feeds.retain(|provider, _| unclaimed.contains_key(provider));
        Ok(failures)
    }

    /// Tends the pool of `entry`, unless the survey that it needs is still worth waiting for.
    async fn visit(
        &mut self,
        entry: &Entry,
        all: &[Entry],
        unclaimed: &mut BTreeMap<String, Option<Vec<Pending>>>,
    ) -> Result<(), Error> {
        let noticed = &mut self.pools.entry(entry.id()).or_default().noticed;
        let is_new = std::mem::replace(noticed, entry.revision) != entry.revision;
        let pool = Pool::parse(&entry.spec)?;
        let Some(provider) = pool.scheduling.as_ref().map(|scheduling| scheduling.provider.clone()) else {
            return self.tend(entry, &pool, None, &Neighbours::default(), &mut []).await;
        };
        let pending = unclaimed.entry(provider.clone()).or_default();
        if is_new {
            // A request is judged by a survey that is no older than itself.
            self.feeds.remove(&provider);
        }
        let feed = self.feeds.entry(provider.clone()).or_insert_with(Feed::new);
        if let Some(watch) = feed.watch(&self.desk, &provider) {
            self.tasks.push(watch.map(|survey| News::Surveyed(provider, survey)).boxed_local());
        }
        let Some(cluster) = feed.current() else { return Ok(()) };
        let pending = pending.get_or_insert_with(|| {
            let Ok(cluster) = &cluster else { return Vec::new() };
            let mut pending = cluster.pending.clone();
            for other in all {
                withhold_moving_work(&other.state, cluster, &mut pending);
            }
            pending
        });
        let mut neighbours = Neighbours::of(entry, all);
        for (_, other) in self.pools.iter().filter(|(id, _)| **id != entry.id()) {
            neighbours.work.extend(other.claimed.iter().cloned());
        }
        self.tend(entry, &pool, Some(cluster), &neighbours, pending).await
    }

    async fn tend(
        &mut self,
        stored: &Entry,
        pool: &Pool,
        cluster: Option<Result<Arc<Cluster>, String>>,
        neighbours: &Neighbours,
        pending: &mut [Pending],
    ) -> Result<(), Error> {
        let (id, desk, mut entry, now) = (stored.id(), &self.desk, stored.clone(), now());
        let tended = self.pools.entry(id.clone()).or_default();
        if std::mem::replace(&mut tended.revision, entry.revision) != entry.revision {
            // Someone has asked for something, so nothing waits out a pause.
            let Memory { timers, alarm, .. } = std::mem::take(&mut tended.memory);
            tended.memory =
                Memory { timers, alarm, confirmed: self.shared.take_confirmed(&id), ..Memory::default() };
        }
        for (digest, profile) in tended.measured.drain(..) {
            entry.state.templates.entry(digest).or_insert(profile);
        }
        if std::mem::take(&mut tended.thwarted) && !entry.state.manual {
            entry.state.grown = entry.state.grown.min(now.saturating_sub(pool.scale_out_cooldown()));
        }
        let census = census::take(desk, &entry, pool, &tended.underway, &tended.memory.confirmed).await?;
        census.note_tags(&mut entry.state.tags);
        let view = View {
            stack: &stored.stack,
            address: &stored.address,
            pool,
            fate: entry.fate,
            census: &census,
            cluster: cluster.as_ref().map(|cluster| cluster.as_deref().map_err(String::as_str)),
            neighbours,
            automatic: desk.is_supervisor(),
            own_workload: self.shared.own_workload.as_deref(),
            now,
        };
        let (mut decision, members) = decide(view, &mut entry.state, &mut tended.memory, pending);
        let status = PoolStatus::new(&entry, pool, &census, &tended.memory, &decision, &members, now);
        tended.claimed = std::mem::take(&mut decision.claimed);
        if decision.settled {
            tended.memory.confirmed.clear();
            tended.memory.trouble = None;
        }

        let snapshot = desk.snapshot().await?;
        let mut dispatch =
            Dispatch { desk, entry: &entry, pool, census: &census, snapshot: &snapshot, named: Vec::new() };
        let lines =
            decision.journal.drain(..).map(|(operation, line)| Write::Journal(Box::new(operation), line));
        let mut writes = dispatch.refresh_records();
        writes.extend(lines.chain(decision.orders.iter().filter_map(|order| dispatch.write(order))));
        let is_dissolved = entry.fate != Fate::Keep && decision.settled;
        if entry != *stored || !writes.is_empty() || is_dissolved {
            book::save(desk, &entry, !is_dissolved, writes).await?;
        }
        for event in &decision.events {
            desk.announce(&entry.stack, &entry.address, event);
        }
        for order in decision.orders {
            let mut scheduler = None;
            let is_under_way = match &order {
                Order::Measure(source) => !tended.measuring.insert(*source),
                Order::Inspect(member) => !tended.inspecting.insert(member.clone()),
                Order::Node { member, .. } => {
                    scheduler = pool.scheduling.as_ref().map(|scheduling| scheduling.provider.clone());
                    tended.underway.contains(member)
                }
                _ => false,
            };
            if !is_under_way && let Some((member, task)) = dispatch.start(order) {
                tended.underway.extend(member.clone());
                let id = id.clone();
                self.tasks.push(task.map(|outcome| News::Done(id, member, outcome, scheduler)).boxed_local());
            }
        }
        let verdict = Verdict {
            revision: entry.revision,
            settled: decision.settled,
            sized: decision.sized,
            is_turning_back: entry
                .state
                .departures
                .values()
                .any(|departure| departure.stage == Stage::Restoring),
            stuck: decision.stuck,
            shortfall: census.shortfall(&entry, pool),
            manual: entry.state.manual,
            status,
        };
        if self.shared.report(&id, if is_dissolved { None } else { Some(verdict) }) {
            desk.doubt(BUILT_IN, KIND);
        }
        Ok(())
    }
}
