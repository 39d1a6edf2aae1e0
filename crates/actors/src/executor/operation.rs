//! One operation: look, decide, journal, send, wait, and look again.
//!
//! The loop keeps no plan of its own. Each write follows from a fresh look at the resource, so a
//! lost reply, a failed task and a crash all lead back to the same place.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use drover_core::{
    Action, ErrorClass, Kind, Lookup, Next, OpenStep, OperationState, Page, Probe, ProviderError, Record,
    Resource, Standing, Step, Unfinished, text::timestamp,
};
use drover_plan::Job;
use drover_store::Write;
use futures_util::FutureExt;
use tokio::time::Instant;

use super::{
    goal::Goal,
    patience::{Patience, next_look},
    premise::{DISOWNED, Title},
    run::Progress,
};
use crate::{EventKind, inventory::Seen, poller, provider::ProviderHandle, supervise::panic_text};

/// A read is good for a write that follows within this time.
const FRESH: Duration = Duration::from_secs(1);
/// After a cancel, a request that is on its way gets this long to be answered.
const GRACE: Duration = Duration::from_secs(2);
/// A step that succeeds this often without the resource moving on never will.
const FUTILE: usize = 4;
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
    /// Whether this operation, and not an earlier one, made the resource.
    pub(super) created: bool,
    /// The ID that its create asks for.
    pub(super) claim: Option<String>,
    /// Whether a create may have arrived, or may yet, without our hearing of it.
    doubt: bool,
    pub(super) completed: Vec<(String, Instant)>,
}

impl State {
    pub(super) fn new(id: String, job: &Job, record: Record, first_read: Option<(Instant, Lookup)>) -> Self {
        let action = match job {
            Job::Apply(job) if job.action != Action::Replace => job.action,
            Job::Apply(_) if record.id.is_none() => Action::Create,
            Job::Apply(_) => Action::Update,
            _ => Action::Delete,
        };
        Self {
            entry: drover_core::Operation::begin(id, action, &record),
            began: Instant::now(),
            announced: false,
            former: match job {
                Job::Apply(job) => job.vacates.clone(),
                Job::Delete(job) => job.vacates.clone(),
                Job::Pass | Job::Held(_) => None,
            },
            first_read,
            verified: false,
            created: false,
            claim: record.open_step().and_then(|step| step.claim.clone()),
            doubt: record.open_step().is_some(),
            completed: Vec::new(),
            record,
        }
    }
}

/// The resources in `found` that may be the result of `record`'s create.
pub(super) fn candidates<'a>(record: &'a Record, found: &'a Page) -> impl Iterator<Item = &'a Resource> {
    let twins = record.unfinished.as_ref().map_or(&[][..], |unfinished| &unfinished.twins);
    let mark = record.mark();
    let marked =
        move |resource: &&Resource| resource.mark.as_ref().is_some_and(|other| other.same_owner(&mark));
    found.resources.iter().filter(marked).filter(|resource| !twins.contains(&resource.id))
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
        let patience = Patience::new(provider.limits.task_timeout);
        Self { run, provider, kind, state, title: Title::Record, patience, waiting: None }
    }

    /// Does `job`, and journals and announces how it ended.
    pub(super) async fn perform(&mut self, job: &'a Job) -> Result<(), Stop> {
        let attempt = async {
            match job {
                Job::Apply(job) => self.apply(job).await,
                Job::Delete(job) => self.delete(job).await,
                Job::Pass | Job::Held(_) => Ok(()),
            }
        };
        let result = AssertUnwindSafe(attempt).catch_unwind().await;
        match result.unwrap_or_else(|panic| Err(Stop::Failed(format!("a panic: {}", panic_text(&*panic))))) {
            Ok(()) => Ok(()),
            Err(stop) => Err(self.give_up(stop).await),
        }
    }

    pub(super) fn emit(&self, kind: EventKind) {
        self.run.emit(Some(&self.state.record.address), kind);
    }

    pub(super) fn announce(&mut self) {
        if !std::mem::replace(&mut self.state.announced, true) {
            self.emit(EventKind::Started {
                operation: self.state.entry.id.clone(),
                action: self.state.entry.action,
            });
        }
    }

    /// Makes the record and one more line of the journal durable.
    async fn journal(&mut self, message: String) -> Result<(), Stop> {
        self.commit(message, true).await
    }

    async fn commit(&mut self, message: String, keep_record: bool) -> Result<(), Stop> {
        let State { record, entry, former, .. } = &mut *self.state;
        entry.resource_id = record.id.clone().or(entry.resource_id.take());
        let message = self.run.services.bus.scrub(message);
        tracing::info!("{message}");
        let mut writes = vec![Write::Journal(Box::new(entry.clone()), message)];
        if !matches!(self.title, Title::Stray(_)) {
            let forget =
                |address: &drover_core::Address| Write::Forget(record.stack.clone(), address.clone());
            writes.extend(former.as_ref().map(forget));
            writes.push(if keep_record {
                Write::Record(Box::new(record.clone()))
            } else {
                forget(&record.address)
            });
        }
        self.run.services.store.commit(writes).await.map_err(|error| Stop::Failed(error.to_string()))
    }

    /// Ends the operation well. `keep_record` is false once nothing is left to remember.
    pub(super) async fn succeed(&mut self, keep_record: bool) -> Result<(), Stop> {
        (self.state.entry.state, self.state.entry.finished) = (OperationState::Succeeded, Some(timestamp()));
        self.commit("done".to_owned(), keep_record).await?;
        let (action, id) = (self.state.entry.action, self.state.entry.resource_id.clone());
        let seconds = self.state.began.elapsed().as_millis() as f64 / 1000.0;
        self.emit(EventKind::Succeeded { action, id, seconds });
        Ok(())
    }

    async fn give_up(&mut self, stop: Stop) -> Stop {
        let State { record, entry, doubt, .. } = &mut *self.state;
        let action = entry.action;
        entry.finished = Some(timestamp());
        let (stop, message, event) = match stop {
            Stop::Cancelled => {
                entry.state = OperationState::Interrupted;
                (Stop::Cancelled, "cancelled".to_owned(), EventKind::Interrupted { action })
            }
            Stop::Failed(reason) => {
                let reason = self.run.services.bus.scrub(reason);
                (entry.state, entry.error) = (OperationState::Failed, Some(reason.clone()));
                // With nothing in flight, the next plan sees by itself what is left to do.
                record.unfinished.take_if(|left| {
                    left.step.is_none() && left.former.is_none() && left.twins.is_empty() && !*doubt
                });
                (
                    Stop::Failed(reason.clone()),
                    format!("failed: {reason}"),
                    EventKind::Failed { action, reason },
                )
            }
        };
        let exists_or_may = record.id.is_some()
            || *doubt
            || record.unfinished.as_ref().is_some_and(|left| left.step.is_some() || !left.twins.is_empty());
        if let Err(Stop::Failed(cause)) = self.commit(message, exists_or_may).await {
            tracing::error!("the end of this operation could not be journaled: {cause}");
        }
        self.announce();
        self.emit(event);
        stop
    }

    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        self.run.cancel.run_until_cancelled(work).await.ok_or(Stop::Cancelled)
    }

    /// Pauses after `call` failed, or gives up.
    pub(super) async fn bear(&mut self, call: &str, error: &ProviderError) -> Result<(), Stop> {
        let pause =
            self.patience.after(call, error.class).ok_or_else(|| Stop::Failed(format!("{call}: {error}")))?;
        self.emit(EventKind::Retrying { reason: self.run.services.bus.scrub(format!("{call}: {error}")) });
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

    fn set_open_step(&mut self, step: Option<OpenStep>) {
        let fresh = || Unfinished::new(self.state.entry.action, None, Vec::new());
        self.state.record.unfinished.get_or_insert_with(fresh).step = step;
    }

    /// Journals `step`, sends it and waits for its tasks. The inner error is the step's own.
    pub(super) async fn send(&mut self, step: &Step) -> Result<Result<(), ProviderError>, Stop> {
        if self.run.cancel.is_cancelled() {
            return Err(Stop::Cancelled);
        }
        if self.state.completed.iter().filter(|(name, _)| *name == step.name).count() >= FUTILE {
            return Err(Stop::Failed(format!(
                "{}: it succeeds each time, yet the resource does not change",
                step.name
            )));
        }
        let (creating, doubt) = (self.state.record.id.is_none(), self.state.doubt);
        self.set_open_step(Some(step.into()));
        self.state.doubt |= creating;
        let claim = step.claim.as_ref().map(|id| format!(" as {id}")).unwrap_or_default();
        self.journal(format!("{}: sending{claim}", step.name)).await?;
        self.emit(EventKind::Step { step: step.name.clone() });

        let (kind, request) = (self.kind.clone(), step.clone());
        let reply = tokio::select! {
            reply = self.provider.write(async move { kind.send(&request).await }) => reply,
            () = async { self.run.cancel.cancelled().await; tokio::time::sleep(GRACE).await } => return Err(Stop::Cancelled),
        };
        let verdict = match reply {
            Ok(receipt) => {
                if creating && let Some(id) = receipt.id.or(step.claim.clone()) {
                    (self.state.record.id, self.state.doubt) = (Some(id), false);
                }
                let mut open = OpenStep::from(step);
                open.tasks = receipt.tasks;
                let tasks: Vec<&str> = open.tasks.iter().map(|task| task.as_str()).collect();
                let accepted = (!tasks.is_empty())
                    .then(|| format!("{}: accepted, as task {}", step.name, tasks.join(", ")));
                self.set_open_step(Some(open));
                if let Some(message) = accepted {
                    self.journal(message).await?;
                }
                self.tasks().await?
            }
            Err(error) => {
                self.state.doubt = doubt || (creating && error.class == ErrorClass::OutcomeUnknown);
                Err(error)
            }
        };
        self.close(&step.name, &verdict).await?;
        Ok(verdict)
    }

    /// Waits for the open step's tasks.
    async fn tasks(&mut self) -> Result<Result<(), ProviderError>, Stop> {
        let record = &self.state.record;
        let Some(open) = record.open_step().filter(|open| !open.tasks.is_empty()).cloned() else {
            return Ok(Ok(()));
        };
        let sort = format!("{} {}", record.kind, open.name);
        let ended =
            poller::wait(&self.run.services.poller, &record.provider, self.provider, &sort, &open.tasks);
        let Ok(verdict) =
            self.unless_cancelled(tokio::time::timeout(self.provider.limits.task_timeout, ended)).await?
        else {
            // Tasks have been known to stay running after their work is done. Next time the resource tells.
            let mut abandoned = open.clone();
            abandoned.tasks.clear();
            self.set_open_step(Some(abandoned));
            return Err(self.timed_out(&format!("{}: its task is running", open.name)));
        };
        for warning in verdict.iter().flatten() {
            self.emit(EventKind::Warning { message: self.run.services.bus.scrub(warning) });
            self.journal(format!("{}: warning: {warning}", open.name)).await?;
        }
        Ok(verdict.map(drop))
    }

    /// Notes how a step ended. One whose outcome is unknown stays open until a look settles it.
    async fn close(&mut self, name: &str, verdict: &Result<(), ProviderError>) -> Result<(), Stop> {
        let mut open = self.state.record.open_step().cloned();
        open.iter_mut().for_each(|open| open.tasks.clear());
        let Err(error) = verdict else {
            // The next entry in the journal says as much, so this costs no commit of its own.
            self.set_open_step(open.filter(|_| self.state.record.id.is_none()));
            self.state.completed.push((name.to_owned(), Instant::now()));
            self.patience.reset(name);
            return Ok(());
        };
        let unknown = error.class == ErrorClass::OutcomeUnknown;
        let may_exist =
            self.state.record.id.is_none() && (self.state.doubt || error.class == ErrorClass::Taken);
        self.set_open_step(open.filter(|_| unknown || may_exist));
        self.journal(format!("{name}: {}: {error}", if unknown { "outcome unknown" } else { "failed" })).await
    }

    /// Takes up the tasks that an interrupted run left. If they failed, the look that follows shows it.
    async fn await_tasks(&mut self) -> Result<(), Stop> {
        let Some(name) =
            self.state.record.open_step().filter(|open| !open.tasks.is_empty()).map(|open| open.name.clone())
        else {
            return Ok(());
        };
        self.emit(EventKind::Waiting { reason: format!("{name} is still under way") });
        let verdict = self.tasks().await?;
        self.state.first_read = None;
        self.close(&name, &verdict).await
    }

    /// Our resource as it is now, or `None` if it is certain that there is none. `taken` says that
    /// the last create was refused because its name or ID is in use.
    pub(super) async fn look(&mut self, taken: bool) -> Result<Option<Resource>, Stop> {
        loop {
            let error = match self.try_look().await? {
                Ok(found) => {
                    self.patience.reset("read");
                    if let Some(resource) = &found {
                        self.state.record.bind(resource);
                        self.state.doubt = false;
                    }
                    if !self.state.doubt {
                        self.set_open_step(None);
                    }
                    return Ok(found);
                }
                Err(error) => error,
            };
            match error.class {
                ErrorClass::Busy => self.wait(error.message).await?,
                // We sent nothing that could have made it, so whatever holds the ID is a stranger.
                _ if taken && !self.state.doubt => {
                    self.set_open_step(None);
                    return Ok(None);
                }
                _ => self.bear("read", &error).await?,
            }
        }
    }

    /// One look, with no patience: `None` if it does not tell.
    pub(super) async fn glance(&mut self) -> Option<Option<Resource>> {
        self.try_look().await.ok()?.ok()
    }

    async fn try_look(&mut self) -> Result<Result<Option<Resource>, ProviderError>, Stop> {
        let first_read = self.state.first_read.take().filter(|(at, _)| at.elapsed() < FRESH);
        let record = &self.state.record;
        let Some(id) = record.likely_id() else {
            if record.open_step().is_none() {
                return Ok(Ok(None));
            }
            let found = match self.unless_cancelled(self.provider.find(self.kind, &record.mark())).await? {
                Ok(found) => found,
                Err(error) => return Ok(Err(error)),
            };
            let ours: Vec<&Resource> = candidates(record, &found).collect();
            return match (ours.as_slice(), found.unreadable.first()) {
                ([only], _) => Ok(Ok(Some((*only).clone()))),
                ([], Some(unreadable)) => Ok(Err(unreadable.error.clone())),
                ([], None) => Ok(Ok(None)),
                _ => {
                    Err(Stop::Failed("several resources carry its mark; plan again to see which".to_owned()))
                }
            };
        };
        let lookup = match first_read {
            Some((_, lookup)) => lookup,
            None => {
                self.unless_cancelled(self.provider.read(self.kind, Probe::new(id, Some(record.mark()))))
                    .await?
            }
        };
        let found = match self.title.standing(record, &lookup) {
            Standing::Ours(resource) => Some(resource.clone()),
            Standing::NotOurs(_) if record.id.is_some() => return Err(Stop::Failed(DISOWNED.to_owned())),
            Standing::Gone | Standing::NotOurs(_) => None,
            Standing::Unknown(error) => return Ok(Err(error.clone())),
        };
        self.report_seen(id.to_owned(), lookup);
        Ok(Ok(found))
    }

    pub(super) fn report_seen(&self, id: String, lookup: Lookup) {
        let (provider, kind) = (self.state.record.provider.clone(), self.state.record.kind.clone());
        self.run.services.inventory.do_send(Seen { provider, kind, id, lookup });
    }
}
