//! Waits for all tasks on one timer, and asks about them in batches.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Supervised};
use drover_core::{ErrorClass, ProviderError, TaskId, TaskState};
use futures_util::future::join_all;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    pace::{Expected, next_poll},
    provider::ProviderHandle,
    supervise::{ask, crashable, messages},
};

/// A step's warnings, or why it failed.
pub(crate) type Verdict = Result<Vec<String>, ProviderError>;

/// How long a poll that is due waits for others to go out with. To ask them early would only mean asking again.
const SLACK: Duration = Duration::from_millis(100);
/// After this many polls in a row without an answer, the resource itself has to tell.
const SILENT_POLLS: u32 = 6;

/// The tasks of one step.
struct Watch {
    provider: Arc<ProviderHandle>,
    /// The kind and the step: what makes tasks alike.
    sort: String,
    tasks: Vec<TaskId>,
    /// How many there were at first, so that the scouts stay the same while theirs end one by one.
    width: usize,
    began: Instant,
    /// Its age when it was last seen running.
    seen: Duration,
    silent: u32,
    warnings: Vec<String>,
    reply: oneshot::Sender<Verdict>,
}

/// The watches of one provider.
#[derive(Default)]
struct Queue {
    /// By arrival, and so oldest first.
    watches: BTreeMap<u64, Watch>,
    expected: HashMap<String, Expected>,
    polling: bool,
}

#[derive(Default)]
pub(crate) struct Poller {
    queues: BTreeMap<String, Queue>,
    next_id: u64,
    /// When the live timer fires. Timers are never cancelled, only outdated.
    alarm: Option<Instant>,
}

struct Add(String, Watch);
struct Polled {
    provider: String,
    asked: Vec<u64>,
    sent: Instant,
    states: HashMap<TaskId, TaskState>,
    error: Option<ProviderError>,
}
messages!(Add, Polled);

impl Actor for Poller {
    type Context = Context<Self>;
}

impl Supervised for Poller {
    /// Dropping the watches makes their owners bring them again.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.queues.clear();
        self.alarm = None;
    }
}

impl Queue {
    /// Each watch with the time of its next poll, soonest first.
    fn agenda(&self) -> Vec<(Instant, u64)> {
        let mut ahead: HashMap<&str, usize> = HashMap::new();
        let mut agenda: Vec<_> = (self.watches.iter())
            .map(|(id, watch)| {
                let limits = &watch.provider.limits;
                let ahead = ahead.entry(&watch.sort).or_default();
                let scout = *ahead == 0 || *ahead + watch.width <= limits.poll_batch;
                *ahead += watch.width;
                let expected = self.expected.get(&watch.sort).copied();
                (watch.began + next_poll(watch.seen, expected, scout, limits.poll_interval), *id)
            })
            .collect();
        agenda.sort();
        agenda
    }

    /// Polls what is due, and fills the last batch with what is due next. If nothing is, says when.
    fn poll(&mut self, name: &str, poller: &Addr<Poller>) -> Option<Instant> {
        self.watches.retain(|_, watch| !watch.reply.is_closed());
        let (agenda, now) = (self.agenda(), Instant::now());
        let (first, id) = *agenda.first()?;
        let provider = self.watches.get(&id)?.provider.clone();
        let batch = provider.limits.poll_batch.max(1);
        let company = agenda.iter().map(|(due, _)| *due).take_while(|due| batch > 1 && *due <= first + SLACK);
        let departure = company.last().unwrap_or(first);
        if departure > now {
            return Some(departure);
        }
        let (mut asked, mut tasks) = (Vec::new(), Vec::new());
        for (due, id) in agenda {
            let more = &self.watches.get(&id)?.tasks;
            if due > now && tasks.len() + more.len() > tasks.len().next_multiple_of(batch) {
                break;
            }
            asked.push(id);
            tasks.extend_from_slice(more);
        }
        self.polling = true;
        let (poller, name) = (poller.clone(), name.to_owned());
        tokio::task::spawn_local(async move {
            let mut polled = Polled { provider: name, asked, sent: now, states: HashMap::new(), error: None };
            for answer in join_all(tasks.chunks(batch).map(|chunk| provider.poll(chunk))).await {
                match answer {
                    Ok(states) => polled.states.extend(states),
                    Err(error) => polled.error = Some(error),
                }
            }
            poller.do_send(polled);
        });
        None
    }
}

impl Watch {
    fn absorb(&mut self, polled: &Polled) -> Option<Verdict> {
        let (mut failure, mut unanswered) = (None, false);
        self.tasks.retain(|task| {
            match polled.states.get(task) {
                Some(TaskState::Succeeded(warnings)) => {
                    self.warnings.extend_from_slice(warnings);
                    return false;
                }
                Some(TaskState::Failed(error)) => drop(failure.get_or_insert_with(|| error.clone())),
                Some(_) => {}
                None => unanswered = true,
            }
            true
        });
        self.silent = if unanswered { self.silent + 1 } else { 0 };
        if self.silent >= SILENT_POLLS {
            let cause =
                polled.error.as_ref().map_or("the provider does not report on it", |error| &error.message);
            failure.get_or_insert(ProviderError::new(
                ErrorClass::OutcomeUnknown,
                format!("lost sight of the task: {cause}"),
            ));
        }
        failure.map(Err).or_else(|| self.tasks.is_empty().then(|| Ok(std::mem::take(&mut self.warnings))))
    }
}

impl Poller {
    fn tick(&mut self, context: &mut Context<Self>) {
        let address = context.address();
        let idle = self.queues.iter_mut().filter(|(_, queue)| !queue.polling);
        if let Some(next) = idle.filter_map(|(name, queue)| queue.poll(name, &address)).min() {
            self.wake_by(next, context);
        }
    }

    fn wake_by(&mut self, time: Instant, context: &mut Context<Self>) {
        if self.alarm.is_none_or(|alarm| time < alarm) {
            self.alarm = Some(time);
            context.run_later(time.saturating_duration_since(Instant::now()), move |poller, context| {
                if poller.alarm.take_if(|alarm| *alarm == time).is_some() {
                    poller.tick(context);
                }
            });
        }
    }
}

impl Handler<Add> for Poller {
    type Result = ();

    fn handle(&mut self, Add(provider, watch): Add, context: &mut Context<Self>) {
        self.wake_by(watch.began + watch.provider.limits.poll_interval, context);
        self.next_id += 1;
        self.queues.entry(provider).or_default().watches.insert(self.next_id, watch);
    }
}

impl Handler<Polled> for Poller {
    type Result = ();

    fn handle(&mut self, polled: Polled, context: &mut Context<Self>) {
        let queue = self.queues.entry(polled.provider.clone()).or_default();
        queue.polling = false;
        let mut learned: HashMap<String, Expected> = HashMap::new();
        for id in &polled.asked {
            let Some(mut watch) = queue.watches.remove(id) else { continue };
            let Some(verdict) = watch.absorb(&polled) else {
                watch.seen = polled.sent.saturating_duration_since(watch.began);
                queue.watches.insert(*id, watch);
                continue;
            };
            if verdict.is_ok() {
                let estimate = Expected::new(watch.seen, polled.sent.saturating_duration_since(watch.began));
                learned
                    .entry(watch.sort)
                    .and_modify(|least| *least = estimate.sooner(*least))
                    .or_insert(estimate);
            }
            drop(watch.reply.send(verdict));
        }
        queue.expected.extend(learned);
        self.tick(context);
    }
}

crashable!(Poller);

/// Waits until all of `tasks` have succeeded or one has failed. `sort` groups tasks that take alike.
pub(crate) async fn wait(
    poller: &Addr<Poller>,
    name: &str,
    provider: &Arc<ProviderHandle>,
    sort: &str,
    tasks: &[TaskId],
) -> Verdict {
    let began = Instant::now();
    let verdict = ask(|reply| {
        let (provider, sort, tasks) = (provider.clone(), sort.to_owned(), tasks.to_vec());
        let watch = Watch {
            provider,
            sort,
            width: tasks.len(),
            tasks,
            began,
            seen: Duration::ZERO,
            silent: 0,
            warnings: Vec::new(),
            reply,
        };
        poller.do_send(Add(name.to_owned(), watch));
    });
    verdict
        .await
        .unwrap_or_else(|| Err(ProviderError::new(ErrorClass::OutcomeUnknown, "the poller keeps failing")))
}
