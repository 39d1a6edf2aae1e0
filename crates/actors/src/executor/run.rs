//! One run: its jobs, started as their dependencies end.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::Arc,
};

use drover_core::{Action, Address, Kind, Lookup, Record, Spec, Stack};
use drover_plan::{Attributes, Declared, Job, Plan, Schedule};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Cause, Log, Report, Setback,
    handle::{random_id, stopped},
    operation::{Operation, State, Stop},
    rivals::Created,
};
use crate::{
    Error, Event, EventKind, accounts::Accounts, engine::Services, provider::ProviderHandle,
    supervise::panic_text,
};

/// How a job ended.
#[derive(Debug, Clone)]
enum Outcome {
    Done,
    Failed(String),
    /// It waited for this address, which failed or is held.
    Blocked(Address),
    Interrupted,
}

pub(super) struct Progress {
    pub(super) services: Services,
    pub(super) stack: Stack,
    pub(super) schedule: Arc<Schedule>,
    pub(super) cancel: CancellationToken,
    pub(super) began: Instant,
    pub(super) log: Arc<Log>,
    pub(super) plan: Plan,
    accounts: Arc<Accounts>,
    /// What its operations' IDs start with. A resumed run keeps its own ID, but not this.
    attempt: String,
    concluded: Cell<bool>,
    checked: Cell<bool>,
    /// What the check of the premises read, for the jobs that start at once.
    first_reads: RefCell<(Instant, HashMap<usize, Lookup>)>,
    outcomes: RefCell<Vec<Option<Outcome>>>,
    states: RefCell<HashMap<usize, Rc<Mutex<State>>>>,
    /// The attributes of referenced resources that this run has applied.
    pub(super) attributes: RefCell<BTreeMap<Address, Attributes>>,
    expansion: drover_plan::Expansion,
    /// Resources whose replacement turned out to be needless, by the job that would have created them.
    pub(super) spared: RefCell<HashMap<usize, Record>>,
    pub(super) created: RefCell<Vec<Created>>,
}

impl Progress {
    pub(super) fn new(services: Services, plan: Plan, schedule: Arc<Schedule>, log: Arc<Log>) -> Self {
        schedule.intent.manifest.register_secrets(&services.bus.redactor);
        Self {
            accounts: services.accounts(),
            services,
            stack: plan.stack.clone(),
            cancel: log.revoked.child_token(),
            began: Instant::now(),
            attempt: if log.cause == Cause::Resume { random_id() } else { log.id.clone() },
            log,
            plan,
            concluded: Cell::new(false),
            checked: Cell::new(false),
            first_reads: RefCell::new((Instant::now(), HashMap::new())),
            outcomes: RefCell::new(vec![None; schedule.jobs.len()]),
            states: RefCell::default(),
            attributes: RefCell::default(),
            expansion: drover_plan::Expansion::of(&schedule.intent.manifest),
            spared: RefCell::default(),
            created: RefCell::default(),
            schedule,
        }
    }

    pub(super) fn key(&self) -> (Stack, Option<Address>) {
        (self.stack.clone(), self.log.errand.clone())
    }

    pub(super) fn emit(&self, address: Option<&Address>, kind: EventKind) {
        let event = Event { run: Some(self.log.id.clone()), ..Event::new(Some(&self.stack), address, kind) };
        self.log.push(event.clone());
        self.services.bus.publish(event);
    }

    pub(super) fn provider(&self, record: &Record) -> Result<(&Arc<ProviderHandle>, &Arc<dyn Kind>), String> {
        self.accounts.kind(&record.provider, &record.kind).ok_or_else(|| {
            format!(
                "the plan needs a provider `{}` that offers `{}`, and none is configured",
                record.provider, record.kind
            )
        })
    }

    pub(super) fn conclude(&self, result: Result<Report, Error>) {
        self.concluded.set(true);
        // An operation that did not succeed may have written what nobody has read since.
        let unsure = matches!(result, Err(Error::Stale(_)))
            || result.as_ref().is_ok_and(|report| !report.failed.is_empty() || report.interrupted > 0);
        for change in self.plan.changes.iter().filter(|_| unsure) {
            self.services.cache.doubt(&(change.provider.clone(), change.kind.clone()), true);
        }
        self.services.cache.end_round();
        match result {
            _ if self.log.errand.is_some() => self.log.conclude(result),
            Ok(report) => {
                let (failed, skipped, left) = (report.failed.len(), report.skipped.len(), report.interrupted);
                tracing::info!(run = self.log.id, stack = %self.stack, failed, skipped, left, "the apply has ended");
                self.emit(None, EventKind::RunFinished { report: report.clone() });
                self.log.conclude(Ok(report));
            }
            Err(error) if self.log.cause == Cause::Resume => {
                self.log.story.send_modify(|story| story.obstacle = Some(error))
            }
            Err(error) => self.log.conclude(Err(error)),
        }
    }

    /// Runs what has not ended yet. After a panic it is simply called again.
    pub(super) async fn drive(self: Rc<Self>) -> Result<Report, Error> {
        if self.log.errand.is_some() {
            // Nobody approved a plan that could go stale, and the operation checks the mark itself.
            return Ok(self.run_jobs().await);
        }
        if !self.checked.get() {
            match self
                .cancel
                .run_until_cancelled(AssertUnwindSafe(self.check_premises()).catch_unwind())
                .await
            {
                Some(Ok(reads)) => *self.first_reads.borrow_mut() = (Instant::now(), reads?),
                Some(Err(panic)) => return Err(Error::Stopped(self.services.bus.scrub(panic_text(&*panic)))),
                None if self.log.cause == Cause::Resume => return Err(stopped()),
                None => {
                    return Ok(Report { interrupted: self.plan.changes.len().max(1), ..Report::default() });
                }
            }
            self.checked.set(true);
        }
        if !self.log.is_accepted() {
            self.accept().await?;
            self.log.story.send_modify(|story| story.schedule = Arc::downgrade(&self.schedule));
            tracing::info!(run = self.log.id, stack = %self.stack, "applying: {}", self.plan.summary);
            self.emit(None, EventKind::RunStarted { cause: self.log.cause, planned: self.plan.summary });
        }
        let mut report = tokio::select! {
            biased;
            never = self.heed_revocation() => never,
            report = self.run_jobs() => report,
        };
        report.failed.extend(self.cancel.run_until_cancelled(self.find_rivals()).await.unwrap_or_default());
        self.discharge(&mut report).await;
        Ok(report)
    }

    async fn run_jobs(&self) -> Report {
        let after = &self.schedule.after;
        let mut waits_for: Vec<usize> = after.iter().map(Vec::len).collect();
        let mut followers = vec![Vec::new(); after.len()];
        for (job, earlier) in after.iter().enumerate() {
            earlier.iter().for_each(|earlier| followers[*earlier].push(job));
        }
        let mut running: FuturesUnordered<_> =
            (0..after.len()).filter(|job| waits_for[*job] == 0).map(|job| self.job(job)).collect();
        while let Some(ended) = running.next().await {
            for &follower in &followers[ended] {
                waits_for[follower] -= 1;
                if waits_for[follower] == 0 {
                    running.push(self.job(follower));
                }
            }
        }
        self.report()
    }

    async fn job(&self, index: usize) -> usize {
        if self.outcomes.borrow()[index].is_some() {
            return index;
        }
        let job = &self.schedule.jobs[index];
        let outcome = match (job, self.obstacle(index)) {
            (Job::Held(address), _) => Outcome::Blocked(address.clone()),
            (_, Some(obstacle)) => obstacle,
            (Job::Pass, None) => Outcome::Done,
            (Job::Wait(declared), None) => {
                match self.cancel.run_until_cancelled(self.wait_for(index, declared)).await {
                    Some(waited) => waited.map_or_else(Outcome::Failed, |()| Outcome::Done),
                    None => Outcome::Interrupted,
                }
            }
            (Job::Apply(apply), None) => self.operate(index, &apply.record).await,
            (Job::Delete(delete), None) => self.operate(index, &delete.record).await,
            (Job::Remark(record), None) => {
                if let Outcome::Failed(reason) = self.operate(index, record).await {
                    let message =
                        format!("its mark is not brought up to date until the next apply: {reason}");
                    self.emit(Some(&record.address), EventKind::Warning { message });
                }
                Outcome::Done
            }
        };
        if let (Outcome::Blocked(by), Some((address, _))) = (&outcome, change(job))
            && by != address
        {
            self.emit(Some(address), EventKind::Skipped { reason: blocked(by) });
        }
        self.outcomes.borrow_mut()[index] = Some(outcome);
        self.states.borrow_mut().remove(&index);
        index
    }

    /// How a job ends without running, if one that it waits for did not succeed.
    fn obstacle(&self, index: usize) -> Option<Outcome> {
        let outcomes = self.outcomes.borrow();
        self.schedule.after[index].iter().find_map(|&earlier| {
            match (outcomes[earlier].as_ref()?, &self.schedule.jobs[earlier]) {
                (Outcome::Done, _) => None,
                (Outcome::Failed(_), Job::Apply(job)) => Some(Outcome::Blocked(job.record.address.clone())),
                (Outcome::Failed(_), Job::Delete(job)) => Some(Outcome::Blocked(job.record.address.clone())),
                (Outcome::Failed(_), Job::Wait(declared)) => Some(Outcome::Blocked(declared.address.clone())),
                (other, _) => Some(other.clone()),
            }
        })
    }

    async fn operate(&self, index: usize, record: &Record) -> Outcome {
        let (provider, kind) = match self.provider(record) {
            Ok(found) => found,
            Err(reason) => return Outcome::Failed(reason),
        };
        let turn = self.cancel.run_until_cancelled(provider.operations.acquire()).await;
        if turn.is_none() && !self.states.borrow().contains_key(&index) {
            return Outcome::Interrupted;
        }
        let state = (self.states.borrow_mut().entry(index).or_insert_with(|| {
            let (read_at, reads) = &mut *self.first_reads.borrow_mut();
            let record = self.spared.borrow().get(&index).unwrap_or(record).clone();
            // What a job waits for may have changed its resource, as deleting a network detaches a server.
            let first_read = reads
                .remove(&index)
                .filter(|_| self.schedule.after[index].is_empty())
                .map(|lookup| (*read_at, lookup));
            Rc::new(Mutex::new(State::new(
                format!("{}-{index}", self.attempt),
                &self.log.id,
                &self.schedule.jobs[index],
                record,
                first_read,
            )))
        }))
        .clone();
        let span = tracing::info_span!("operation", id = %format_args!("{}-{index}", self.attempt), stack = %self.stack, address = %record.address);
        // Boxed, so that the thousands of jobs that wait for their turn stay small.
        let work = Box::pin(async {
            let mut state = state.lock().await;
            Operation::new(self, provider, kind, &mut state).perform(&self.schedule.jobs[index]).await
        });
        match work.instrument(span).await {
            Ok(()) => Outcome::Done,
            Err(Stop::Failed(reason)) => Outcome::Failed(reason),
            Err(Stop::Cancelled) => Outcome::Interrupted,
        }
    }

    async fn wait_for(&self, index: usize, declared: &Declared) -> Result<(), String> {
        let (address, action, began) = (&declared.address, Action::Wait, Instant::now());
        self.emit(
            Some(address),
            EventKind::Started { operation: format!("{}-{index}", self.attempt), action },
        );
        let waiting = async {
            let (provider, kind) = self
                .accounts
                .kind(&declared.provider, &declared.kind)
                .ok_or("its provider is not configured")?;
            let spec = self.resolve(declared, &**kind)?;
            let tell = |reason: &str| {
                self.emit(Some(address), EventKind::Waiting { reason: self.services.bus.scrub(reason) })
            };
            Ok::<_, String>((self.services.wait(provider, kind, &spec, tell).await?, spec))
        };
        let (resource, spec) =
            waiting.await.map_err(|reason| self.services.bus.scrub(reason)).inspect_err(|reason| {
                self.emit(Some(address), EventKind::Failed { action, reason: reason.clone() });
            })?;
        self.attributes.borrow_mut().insert(address.clone(), Attributes::of(spec, &resource));
        let seconds = began.elapsed().as_millis() as f64 / 1000.0;
        self.emit(Some(address), EventKind::Succeeded { action, id: Some(resource.id), seconds });
        Ok(())
    }

    /// `declared`, with the secrets that this run has filled in for it.
    pub(super) fn tainted<'d>(&self, declared: &'d Declared) -> std::borrow::Cow<'d, Declared> {
        let learned = self.attributes.borrow();
        declared.tainted(|target| learned.get(target).or_else(|| self.schedule.known.get(target)))
    }

    /// `declared`'s spec, with what this run has learned filled in.
    pub(super) fn resolve(&self, declared: &Declared, kind: &dyn Kind) -> Result<Spec, String> {
        let applied = self.attributes.borrow();
        let resolved = declared.resolve_within(&self.expansion, kind, |target| {
            applied.get(target).or_else(|| self.schedule.known.get(target))
        });
        resolved.map_err(|problems| problems.iter().map(ToString::to_string).collect::<Vec<_>>().join(". "))
    }

    fn report(&self) -> Report {
        let held = self
            .plan
            .held
            .iter()
            .map(|held| Setback { address: held.address.clone(), reason: held.reason.clone() });
        let (mut report, mut done) = (Report { skipped: held.collect(), ..Report::default() }, Vec::new());
        for (index, (job, outcome)) in
            self.schedule.jobs.iter().zip(self.outcomes.borrow().iter()).enumerate()
        {
            let setback = |address: &Address, reason: String| Setback { address: address.clone(), reason };
            match (outcome, job, change(job)) {
                (Some(Outcome::Failed(reason)), Job::Delete(job), _) => {
                    report.failed.push(setback(&job.record.address, reason.clone()))
                }
                (_, _, None) => {}
                (Some(Outcome::Failed(reason)), _, Some((address, _))) => {
                    report.failed.push(setback(address, reason.clone()))
                }
                (Some(Outcome::Done), ..) if self.spared.borrow().contains_key(&index) => {
                    done.push(Action::Update)
                }
                (Some(Outcome::Done), _, Some((_, action))) => done.push(action),
                (Some(Outcome::Blocked(by)), _, Some((address, _))) => {
                    report.skipped.extend((by != address).then(|| setback(address, blocked(by))));
                }
                (Some(Outcome::Interrupted) | None, ..) => report.interrupted += 1,
            }
        }
        report.done = done.into_iter().collect();
        report.failed.sort_by(|a, b| a.address.cmp(&b.address));
        report.skipped.sort_by(|a, b| a.address.cmp(&b.address));
        report
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.concluded.get() {
            self.log.conclude(Err(stopped()));
        }
    }
}

/// The change of the plan that this job completes, if it completes one.
fn change(job: &Job) -> Option<(&Address, Action)> {
    match job {
        Job::Apply(job) => Some((&job.record.address, job.action)),
        Job::Wait(declared) => Some((&declared.address, Action::Wait)),
        Job::Delete(job) if job.releases() => Some((&job.record.address, Action::Release)),
        Job::Delete(job) if job.successor.is_none() => Some((&job.record.address, Action::Delete)),
        _ => None,
    }
}

fn blocked(by: &Address) -> String {
    format!("it waits for `{by}`, which did not succeed")
}
