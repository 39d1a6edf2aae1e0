//! The caller's side of a run.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, Weak},
};

use drover_core::{Address, Stack, text::timestamp};
use drover_plan::{Schedule, Summary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Error, Event, EventKind, supervise::locked};

/// Why an apply runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Someone asked for it.
    Request,
    /// It was accepted before the supervisor restarted.
    Resume,
    /// Its stack says `drift: revert`.
    Revert,
}

/// All that has come of one run. Followers read it at their own pace, so none needs a queue.
#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) id: String,
    pub(crate) stack: Stack,
    pub(crate) cause: Cause,
    /// Set if the run is no apply, but one operation on this resource for a controller.
    pub(crate) errand: Option<Address>,
    started: String,
    /// Cancelled when someone calls the run off for good.
    pub(crate) revoked: CancellationToken,
    pub(crate) story: watch::Sender<Story>,
}

#[derive(Debug, Default)]
pub(crate) struct Story {
    events: Vec<Event>,
    /// Known once the run is accepted.
    pub(crate) planned: Option<Summary>,
    /// So too, for as long as it runs.
    pub(crate) schedule: Weak<Schedule>,
    operations_ended: usize,
    /// Why the latest try at resuming it came to nothing, or why its end could not be stored.
    pub(crate) obstacle: Option<Error>,
    pub(crate) outcome: Option<Result<Report, Error>>,
}

impl Log {
    fn new(id: String, stack: &Stack, cause: Cause, errand: Option<Address>) -> Arc<Self> {
        let (revoked, story) = Default::default();
        Arc::new(Self { id, stack: stack.clone(), cause, errand, started: timestamp(), revoked, story })
    }

    pub(crate) fn push(&self, event: Event) {
        self.story.send_modify(|story| {
            match event.kind {
                EventKind::RunStarted { planned, .. } => story.planned = Some(planned),
                EventKind::Succeeded { .. } | EventKind::Failed { .. } | EventKind::Skipped { .. } => {
                    story.operations_ended += 1
                }
                _ => {}
            }
            story.events.push(event);
        });
    }

    /// The first outcome stands.
    pub(crate) fn conclude(&self, outcome: Result<Report, Error>) {
        self.story.send_modify(|story| _ = story.outcome.get_or_insert(outcome));
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.story.borrow().outcome.is_some()
    }

    pub(crate) fn is_accepted(&self) -> bool {
        self.story.borrow().planned.is_some()
    }
}

/// The applies that are under way and the latest that have ended, and apart from them the errands.
#[derive(Clone, Default)]
pub(crate) struct Runs(Arc<Mutex<VecDeque<Arc<Log>>>>, Arc<Mutex<Vec<Arc<Log>>>>);

impl Runs {
    const KEPT: usize = 50;
    /// Besides those of the run that ended last.
    const KEPT_EVENTS: usize = 10_000;

    pub(crate) fn open(&self, id: Option<String>, stack: &Stack, cause: Cause) -> Arc<Log> {
        let log = Log::new(id.unwrap_or_else(random_id), stack, cause, None);
        let (mut logs, mut kept, mut events) = (locked(&self.0), 0, 0);
        logs.retain(|log| {
            let keep = !log.has_ended() || (kept < Self::KEPT && events < Self::KEPT_EVENTS);
            if log.has_ended() {
                (kept, events) = (kept + 1, events + log.story.borrow().events.len());
            }
            keep
        });
        logs.push_front(log.clone());
        log
    }

    pub(crate) fn open_errand(&self, stack: &Stack, address: Address) -> Arc<Log> {
        locked(&self.1).push_mut(Log::new(random_id(), stack, Cause::Request, Some(address))).clone()
    }

    /// The resources that an errand is under way for.
    pub(crate) fn errands(&self) -> Vec<(Stack, Address)> {
        let mut logs = locked(&self.1);
        logs.retain(|log| !log.has_ended());
        logs.iter().filter_map(|log| Some((log.stack.clone(), log.errand.clone()?))).collect()
    }

    /// Has the errands of `stack` start no further step.
    pub(crate) fn recall_errands(&self, stack: &Stack) {
        locked(&self.1).iter().filter(|log| log.stack == *stack).for_each(|log| log.revoked.cancel());
    }

    /// Newest first.
    pub(crate) fn all(&self) -> Vec<Arc<Log>> {
        locked(&self.0).iter().cloned().collect()
    }

    /// What the apply of `stack` that is under way has been approved to do.
    pub(crate) fn schedule_of(&self, stack: &Stack) -> Option<Arc<Schedule>> {
        let logs = locked(&self.0);
        let mut running = logs.iter().filter(|log| log.stack == *stack && !log.has_ended());
        running.find_map(|log| log.story.borrow().schedule.upgrade())
    }

    pub(crate) fn is_busy(&self, stack: &Stack) -> bool {
        locked(&self.0).iter().any(|log| log.stack == *stack && !log.has_ended())
    }
}

pub(crate) fn random_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

/// An apply, under way or ended.
#[derive(Debug)]
pub struct Run {
    log: Arc<Log>,
    story: watch::Receiver<Story>,
    read: usize,
}

impl Run {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self { story: log.story.subscribe(), log, read: 0 }
    }

    /// Its ID, which it keeps when it is resumed.
    pub fn id(&self) -> &str {
        &self.log.id
    }

    /// How it stands now.
    pub fn status(&self) -> RunStatus {
        let (log, story) = (&self.log, self.story.borrow());
        let state = match (&story.outcome, story.planned) {
            (None, None) => RunState::Waiting,
            (None, Some(_)) => RunState::Running,
            (Some(Ok(report)), _) if report.is_success() => RunState::Succeeded,
            (Some(Ok(report)), _) if report.interrupted > 0 => RunState::Interrupted,
            (Some(_), _) => RunState::Failed,
        };
        let error =
            story.outcome.as_ref().and_then(|outcome| outcome.as_ref().err()).or(story.obstacle.as_ref());
        RunStatus {
            id: log.id.clone(),
            stack: log.stack.clone(),
            cause: log.cause,
            state,
            started: log.started.clone(),
            planned: story.planned,
            operations_ended: story.operations_ended,
            report: story.outcome.as_ref().and_then(|outcome| outcome.as_ref().ok().cloned()),
            error: error.map(ToString::to_string),
        }
    }

    /// Waits until its plan is found to hold. From then on a supervisor finishes it, even after a restart.
    pub async fn accepted(&mut self) -> Result<(), Error> {
        let story = self.story.wait_for(|story| story.planned.is_some() || story.outcome.is_some()).await;
        match story.as_deref() {
            Ok(Story { planned: Some(_), .. }) => Ok(()),
            Ok(Story { outcome: Some(Err(error)), .. }) => Err(error.clone()),
            _ => Err(Error::Stopped("the apply was stopped before it began, so nothing was done".to_owned())),
        }
    }

    /// This run's next event, from its first on, or `None` once it has ended. None is ever dropped.
    pub async fn next_event(&mut self) -> Option<Event> {
        let story = self
            .story
            .wait_for(|story| story.events.len() > self.read || story.outcome.is_some())
            .await
            .ok()?;
        story.events.get(self.read).cloned().inspect(|_| self.read += 1)
    }

    /// A way to cancel this run from elsewhere.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.log.revoked.clone())
    }

    /// Waits for the end. An error means that no write was sent, or that the engine has stopped.
    pub async fn finish(mut self) -> Result<Report, Error> {
        let story = self.story.wait_for(|story| story.outcome.is_some()).await;
        story.ok().and_then(|story| story.outcome.clone()).unwrap_or_else(|| Err(stopped()))
    }
}

pub(crate) fn stopped() -> Error {
    Error::Stopped("it was stopped; apply again to resume".to_owned())
}

/// Cancels one run.
#[derive(Debug, Clone)]
pub struct Canceller(CancellationToken);

impl Canceller {
    /// Starts no further step, now or after a restart. Tasks that the providers have accepted go on
    /// there, and the next apply takes them up.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// How an apply stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunStatus {
    /// Its ID.
    pub id: String,
    /// The stack.
    pub stack: Stack,
    /// Why it runs.
    pub cause: Cause,
    /// How far it has come.
    pub state: RunState,
    /// When it began, in RFC 3339.
    pub started: String,
    /// The changes that it set out to make, once its plan is found to hold.
    pub planned: Option<Summary>,
    /// How many of its operations have ended. A replacement is two.
    pub operations_ended: usize,
    /// How it went, once it has ended.
    pub report: Option<Report>,
    /// Why it did nothing, what it is waiting for, or why its end could not be stored.
    pub error: Option<String>,
}

/// How far an apply has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunState {
    /// Its plan is being checked, or it cannot be resumed yet.
    Waiting,
    /// It is making its changes.
    Running,
    /// It made all of them.
    Succeeded,
    /// It was refused, or some change failed or was skipped.
    Failed,
    /// It was cancelled or suspended.
    Interrupted,
}

/// How a run went.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Report {
    /// The changes that were made.
    pub done: Summary,
    /// The changes that were tried and failed.
    pub failed: Vec<Setback>,
    /// The changes that were held, or that waited for one which failed.
    pub skipped: Vec<Setback>,
    /// How many changes were left unfinished or untried because the run was cancelled.
    pub interrupted: usize,
    /// Whether a supervisor stopped it in order to shut down, and goes on with it when it next starts.
    pub suspended: bool,
}

impl Report {
    /// Whether the stack is now as declared.
    pub fn is_success(&self) -> bool {
        self.failed.is_empty() && self.skipped.is_empty() && self.interrupted == 0
    }
}

/// A change that was not made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Setback {
    /// The resource's address.
    pub address: Address,
    /// The cause and, where there is one, the remedy.
    pub reason: String,
}
