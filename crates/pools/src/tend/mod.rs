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
    decide::{Order, SOURCE_PAUSE, View, decide},
    now,
    spec::Pool,
    state::{Entry, Fate, Memory, Profile},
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
    let mut complaint = None;
    loop {
        let failure = tender.round().await.err().map(|error| error.to_string());
        if failure != complaint {
            failure.iter().for_each(|cause| tracing::error!("pools cannot be tended: {cause}"));
            complaint = failure;
        }
        shared.report_failure(complaint.clone());
        tokio::select! {
            biased;
            Some(news) = tender.tasks.next() => tender.hear(news),
            () = shared.wake.notified() => {}
            () = tokio::time::sleep(TICK), if !tender.pools.is_empty() || complaint.is_some() => {}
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
            (Outcome::Measured(source, digest, room), _) => {
                tended.measuring.remove(&source);
                match room {
                    Ok(room) => tended.measured.push((digest, Profile { room, attributes: None })),
                    Err(cause) => memory.sources.entry(source).or_default().suffer(cause, now, SOURCE_PAUSE),
                }
            }
            (Outcome::Created(source, Err(cause)), member) if !self.desk.is_draining() => {
                memory.sources.entry(source).or_default().suffer(cause, now, SOURCE_PAUSE);
                memory.stillborn.extend(member);
                tended.thwarted = true;
            }
            (Outcome::Other(Err(cause)), Some(member)) => {
                memory.members.entry(member).or_default().suffer(cause, now, MEMBER_PAUSE)
            }
            (_, member) => drop(member.map(|member| memory.members.remove(&member))),
        }
    }

    /// A supervisor tends every pool, and any other engine those that it is asked about.
    async fn round(&mut self) -> Result<(), Error> {
        let shared = self.shared.clone();
        let _writing = shared.writing.lock().await;
        let mut entries = book::load(&self.desk).await?;
        entries.retain(|entry| {
            !self.desk.is_draining() && (self.desk.is_supervisor() || shared.is_engaged(&entry.id()))
        });
        self.pools.retain(|id, _| entries.iter().any(|entry| entry.id() == *id));
        let (mut watched, mut unclaimed) = (BTreeSet::new(), BTreeMap::<String, Vec<Pending>>::new());
        for entry in entries {
            let pool = book::declared(&entry.spec)?;
            let noticed = &mut self.pools.entry(entry.id()).or_default().noticed;
            let is_new = std::mem::replace(noticed, entry.revision) != entry.revision;
            let Some(provider) = pool.nomad.as_ref().map(|nomad| nomad.provider.clone()) else {
                self.tend(entry, &pool, None, &mut []).await?;
                continue;
            };
            watched.insert(provider.clone());
            if is_new {
                // A request is judged by a survey that is no older than itself.
                self.feeds.remove(&provider);
            }
            let feed = self.feeds.entry(provider.clone()).or_insert_with(Feed::new);
            if let Some(watch) = feed.watch(&self.desk, &provider) {
                let provider = provider.clone();
                self.tasks.push(watch.map(|survey| News::Surveyed(provider, survey)).boxed_local());
            }
            let Some(cluster) = feed.current() else { continue };
            let pending = unclaimed.entry(provider).or_insert_with(|| {
                cluster.as_ref().map(|cluster| cluster.pending.clone()).unwrap_or_default()
            });
            self.tend(entry, &pool, Some(cluster), pending).await?;
        }
        self.feeds.retain(|provider, _| watched.contains(provider));
        Ok(())
    }

    async fn tend(
        &mut self,
        stored: Entry,
        pool: &Pool,
        cluster: Option<Result<Arc<Cluster>, String>>,
        pending: &mut [Pending],
    ) -> Result<(), Error> {
        let (id, desk, mut entry, now) = (stored.id(), &self.desk, stored.clone(), now());
        let tended = self.pools.entry(id.clone()).or_default();
        if std::mem::replace(&mut tended.revision, entry.revision) != entry.revision {
            // Someone has asked for something, so nothing waits out a pause.
            let Memory { unready, ready, spurned, stillborn, .. } = std::mem::take(&mut tended.memory);
            tended.memory = Memory {
                unready,
                ready,
                spurned,
                stillborn,
                confirmed: self.shared.take_confirmed(&id),
                ..Memory::default()
            };
        }
        for (digest, profile) in tended.measured.drain(..) {
            entry.state.profiles.entry(digest).or_insert(profile);
        }
        if std::mem::take(&mut tended.thwarted) && !entry.state.manual {
            entry.state.grown = entry.state.grown.min(now.saturating_sub(pool.scale_out_cooldown()));
        }
        let census = census::take(desk, &entry, pool, &tended.underway, &tended.memory.confirmed).await?;
        census.note_tags(&mut entry.state.tags);
        let view = View {
            stack: &stored.stack,
            pool,
            fate: entry.fate,
            census: &census,
            cluster: cluster.as_ref().map(|cluster| cluster.as_deref().map_err(String::as_str)),
            automatic: desk.is_supervisor(),
            own_workload: self.shared.own_workload.as_deref(),
            now,
        };
        let (mut decision, members) = decide(view, &mut entry.state, &mut tended.memory, pending);
        let status = PoolStatus::new(&entry, pool, &tended.memory, &decision, &members, now);
        if decision.settled {
            (tended.memory.confirmed, tended.memory.trouble, entry.state.force) =
                (BTreeSet::new(), None, false);
        }

        let snapshot = desk.snapshot().await?;
        let mut dispatch =
            Dispatch { desk, entry: &entry, pool, census: &census, snapshot: &snapshot, named: Vec::new() };
        let lines =
            decision.journal.drain(..).map(|(operation, line)| Write::Journal(Box::new(operation), line));
        let mut writes = dispatch.refresh_records();
        writes.extend(lines.chain(decision.orders.iter().filter_map(|order| dispatch.write(order))));
        let dissolved = entry.fate != Fate::Keep && decision.settled;
        if entry != stored || !writes.is_empty() || dissolved {
            book::save(desk, &entry, !dissolved, writes).await?;
        }
        decision.reasons.iter().for_each(|reason| desk.announce(&entry.stack, &entry.address, reason));
        for order in decision.orders {
            let scheduler = pool
                .nomad
                .as_ref()
                .filter(|_| matches!(order, Order::Node(..)))
                .map(|nomad| nomad.provider.clone());
            let repeated = match &order {
                Order::Measure(source) => !tended.measuring.insert(*source),
                Order::Node(member, ..) => tended.underway.contains(member),
                _ => false,
            };
            let Some((member, task)) =
                Some(order).filter(|_| !repeated).and_then(|order| dispatch.start(order))
            else {
                continue;
            };
            tended.underway.extend(member.clone());
            let id = id.clone();
            self.tasks.push(task.map(|outcome| News::Done(id, member, outcome, scheduler)).boxed_local());
        }
        let verdict = Verdict {
            revision: entry.revision,
            settled: decision.settled,
            stuck: decision.stuck,
            converged: census.is_converged(&entry, pool),
            manual: entry.state.manual,
            status,
        };
        if self.shared.report(&id, Some(verdict).filter(|_| !dissolved)) {
            desk.doubt(BUILT_IN, KIND);
        }
        Ok(())
    }
}
