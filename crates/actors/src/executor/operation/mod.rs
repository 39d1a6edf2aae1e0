//! One operation: look, decide, journal, send, wait, and look again.
//!
//! The loop keeps no plan of its own. Each write follows from a fresh look at the resource, so a
//! lost reply, a failed task and a crash all lead back to the same place.

mod journal;
mod look;
mod send;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use drover_core::{
    Action, ErrorClass, Kind, Lookup, Next, ProviderError, Record, Resource, ownership::Marker,
};
use drover_plan::Job;
use futures_util::FutureExt;
use tokio::time::Instant;

pub(super) use self::look::in_flight;
use super::{
    goal::Goal,
    patience::{Patience, next_look},
    premise::Title,
    run::Progress,
};
use crate::{EventKind, provider::ProviderHandle, supervise::panic_text};

/// A read is good for a write that follows within this time.
const FRESH: Duration = Duration::from_secs(1);
/// How many IDs other clients may take from under one create.
const LOST_CLAIMS: usize = 100;

/// Why an operation ends early.
pub(super) enum Stop {
    Failed(String),
    Cancelled,
}

/// What an operation has done so far. It outlives a panic of the executor.
pub(super) struct State {
    pub(super) record: Record,
    entry: drover_core::Operation,
    began: Instant,
    announced: bool,
    /// The address that the record moves from. Each commit drops it, so that the move is atomic.
    former: Option<drover_core::Address>,
    first_read: Option<(Instant, Lookup)>,
    /// Whether the resource has been held against the plan. After our own first write it would differ.
    pub(super) verified: bool,
    /// Whether another resource had the record's ID at the last look.
    pub(super) has_successor: bool,
    /// Whether this operation, and not an earlier one, made the resource.
    pub(super) created: bool,
    /// The ID that its create asks for.
    pub(super) claim: Option<String>,
    /// Whether a create may have arrived, or may yet, without our hearing of it.
    doubt: bool,
    /// Whether any write of its own may have taken effect.
    written: bool,
    /// When such a create was last sent, at the latest.
    sent: Instant,
    /// When a create was sent that was given up for lost, and sent again.
    pub(super) unanswered: Option<Instant>,
    pub(super) completed: Vec<(String, Instant)>,
}

impl State {
    pub(super) fn new(
        id: String,
        run: &str,
        job: &Job,
        record: Record,
        first_read: Option<(Instant, Lookup)>,
    ) -> Self {
        let action = match job {
            Job::Apply(job) if job.action != Action::Replace => job.action,
            Job::Apply(_) if record.id.is_none() => Action::Create,
            Job::Apply(_) => Action::Update,
            Job::Delete(job) if job.releases() => Action::Release,
            Job::Remark(_) => Action::Update,
            _ => Action::Delete,
        };
        Self {
            entry: drover_core::Operation::begin(id, run.to_owned(), action, &record),
            began: Instant::now(),
            announced: false,
            former: match job {
                Job::Apply(job) => job.vacates.clone(),
                Job::Delete(job) => job.vacates.clone(),
                _ => None,
            },
            first_read,
            verified: false,
            has_successor: false,
            created: false,
            claim: record.open_step().and_then(|step| step.claim.clone()),
            doubt: record.open_step().is_some(),
            written: record.open_step().is_some(),
            sent: Instant::now(),
            unanswered: None,
            completed: Vec::new(),
            record,
        }
    }
}

pub(super) struct Operation<'a> {
    pub(super) run: &'a Progress,
    pub(super) provider: &'a Arc<ProviderHandle>,
    pub(super) kind: &'a Arc<dyn Kind>,
    pub(super) state: &'a mut State,
    pub(super) title: Title<'a>,
    patience: Patience,
    /// What is being waited for, and since when.
    waiting: Option<(String, Instant)>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(
        run: &'a Progress,
        provider: &'a Arc<ProviderHandle>,
        kind: &'a Arc<dyn Kind>,
        state: &'a mut State,
    ) -> Self {
        let patience = Patience::new(provider.limits.task_timeout, run.key().1.is_some());
        Self { run, provider, kind, state, title: Title::Record, patience, waiting: None }
    }

    /// Does `job`, and journals and announces how it ended.
    pub(super) async fn perform(&mut self, job: &'a Job) -> Result<(), Stop> {
        let attempt = async {
            match job {
                Job::Apply(job) => self.apply(job).await,
                Job::Delete(job) if job.releases() => self.release(job).await,
                Job::Delete(job) => self.delete(job).await,
                Job::Remark(_) => self.remark().await,
                Job::Wait(_) | Job::Pass | Job::Held(_) => Ok(()),
            }
        };
        let result = AssertUnwindSafe(attempt).catch_unwind().await;
        match result.unwrap_or_else(|panic| Err(Stop::Failed(format!("a panic: {}", panic_text(&*panic))))) {
            Ok(()) => Ok(()),
            Err(stop) => Err(self.give_up(stop).await),
        }
    }

    pub(super) fn emit(&self, kind: EventKind) {
        // A mark that is brought up to date is no change of the plan, and only its journal tells of it.
        if !matches!(self.title, Title::Remark) {
            self.run.emit(Some(&self.state.record.address), kind);
        }
    }

    pub(super) fn marker(&self) -> Marker<'a> {
        self.provider.kinds.marker(&**self.kind)
    }

    pub(super) fn announce(&mut self) {
        if !std::mem::replace(&mut self.state.announced, true) {
            self.emit(EventKind::Started {
                operation: self.state.entry.id.clone(),
                action: self.state.entry.action,
            });
        }
    }

    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.run.cancel.run_until_cancelled(work).await.ok_or(Stop::Cancelled)
    }

    /// Pauses after `call` failed, or gives up.
    pub(super) async fn bear(&mut self, call: &str, error: &ProviderError) -> Result<(), Stop> {
        let pause =
            self.patience.after(call, error.class).ok_or_else(|| Stop::Failed(format!("{call}: {error}")))?;
        self.emit(EventKind::Retrying { reason: self.redact(&format!("{call}: {error}")) });
        self.unless_cancelled(tokio::time::sleep(pause)).await
    }

    /// Lets time pass for `reason`, or gives up if too much has.
    async fn wait(&mut self, reason: String) -> Result<(), Stop> {
        let began = self.waiting.as_ref().map_or_else(Instant::now, |(_, began)| *began);
        if began.elapsed() > self.provider.limits.task_timeout {
            return Err(self.timed_out(&reason));
        }
        if self.waiting.replace((reason.clone(), began)).is_none_or(|(earlier, _)| earlier != reason) {
            self.emit(EventKind::Waiting { reason: self.run.services.bus.scrub(reason) });
        }
        self.unless_cancelled(tokio::time::sleep_until(next_look(self.run.began, began))).await
    }

    fn timed_out(&self, what: &str) -> Stop {
        let limit = humantime::format_duration(self.provider.limits.task_timeout);
        Stop::Failed(format!(
            "{what}, still after {limit}. Nothing was undone: apply again to go on waiting, or raise `task_timeout`"
        ))
    }

    /// Takes steps until `goal` is met. Returns the resource as it then is, or `None` if it is gone.
    pub(super) async fn converge(&mut self, goal: &mut impl Goal) -> Result<Option<Resource>, Stop> {
        let (mut passed, mut permits, mut lost_claims) = (Vec::new(), Vec::new(), Vec::new());
        let mut taken: Option<(String, ProviderError)> = None;
        loop {
            self.await_tasks().await?;
            let current = self.look(taken.is_some()).await?;
            let looked = Instant::now();
            if let Some((name, error)) = taken.take().filter(|_| current.is_none()) {
                match self.state.claim.take() {
                    Some(claim) if !lost_claims.contains(&claim) && lost_claims.len() < LOST_CLAIMS => {
                        lost_claims.push(claim)
                    }
                    Some(_) => return Err(Stop::Failed(format!("{name}: {error}"))),
                    None => self.bear(&name, &error).await?,
                }
            }
            let next = match current.as_ref().and_then(|resource| resource.busy.clone()) {
                Some(reason) => Ok(Next::Wait(reason)),
                None => goal.next(self, current.as_ref()).await?,
            };
            let step = match next {
                Ok(Next::Send(step)) => step,
                Ok(Next::Wait(reason)) => {
                    passed.clear();
                    permits.clear();
                    self.wait(reason).await?;
                    continue;
                }
                Ok(_) => return Ok(current),
                Err(error) => {
                    self.bear("prepare", &error).await?;
                    continue;
                }
            };
            self.state.claim = step.claim.clone().or(self.state.claim.take());
            if std::mem::take(&mut passed) != step.gates {
                permits.clear();
                permits = self.unless_cancelled(self.provider.pass(&step.gates)).await?;
                if looked.elapsed() > FRESH && !step.gates.is_empty() {
                    passed = step.gates;
                    continue;
                }
            }
            self.waiting = None;
            if self.state.doubt && current.is_none() && step.claim.is_none() {
                self.state.unanswered = Some(self.state.sent);
            }
            match self.send(&step).await? {
                Ok(()) if step.deletes => return Ok(None),
                Ok(()) => permits.clear(),
                Err(error) if error.class == ErrorClass::Taken && current.is_none() => {
                    taken = Some((step.name, error))
                }
                Err(error) => {
                    // A step that may be running keeps its place behind the gates.
                    if error.class != ErrorClass::OutcomeUnknown {
                        permits.clear();
                    }
                    self.bear(&step.name, &error).await?;
                }
            }
        }
    }
}
