//! One step: journal it, send it, and wait for its tasks.

use std::time::Duration;

use drover_core::{ErrorClass, OpenStep, ProviderError, SecretFields, Step, Unfinished};
use tokio::time::Instant;

use super::{Operation, Stop};
use crate::{EventKind, poller};

/// After a cancel, a request that is on its way gets this long to be answered.
const GRACE: Duration = Duration::from_secs(2);
/// A step that succeeds this often without the resource moving on never will.
const FUTILE: usize = 4;

impl Operation<'_> {
    pub(super) fn set_open_step(&mut self, step: Option<OpenStep>) {
        let fresh = || Unfinished::new(self.state.entry.action, None, Vec::new());
        self.state.record.unfinished.get_or_insert_with(fresh).step = step;
    }

    /// `text` without this resource's secrets, however short. A step's name may hold a field's value.
    pub(super) fn redact(&self, text: &str) -> String {
        if self.state.record.secret_fields.is_empty() {
            return self.run.services.bus.scrub(text);
        }
        self.run.services.bus.scrub_echo(text)
    }

    /// Journals `step`, sends it and waits for its tasks. The inner error is the step's own.
    pub(in crate::executor) async fn send(&mut self, step: &Step) -> Result<Result<(), ProviderError>, Stop> {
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
        let record = &self.state.record;
        let redactor = &self.run.services.bus.redactor;
        SecretFields::of(record).register(redactor, &record.provider, &record.baseline.spec);
        let mut open = OpenStep::from(step);
        if let Some((verb, subject)) = step.name.split_once(' ') {
            open.name = format!("{verb} {}", self.redact(subject));
        }
        self.set_open_step(Some(open.clone()));
        self.state.doubt |= creating;
        let claim = step.claim.as_ref().map(|id| format!(" as {id}")).unwrap_or_default();
        self.journal(format!("{}: sending{claim}", open.name)).await?;
        self.emit(EventKind::Step { step: open.name.clone() });

        let (kind, request) = (self.kind.clone(), step.clone());
        let reply = tokio::select! {
            biased;
            reply = self.provider.write(async move { kind.send(&request).await }) => reply,
            () = async { self.run.cancel.cancelled().await; tokio::time::sleep(GRACE).await } => return Err(Stop::Cancelled),
        };
        let verdict = match reply {
            Ok(receipt) => {
                if creating && let Some(id) = receipt.id.or(step.claim.clone()) {
                    (self.state.record.id, self.state.doubt) = (Some(id), false);
                }
                open.tasks = receipt.tasks;
                let tasks: Vec<&str> = open.tasks.iter().map(|task| task.as_str()).collect();
                let accepted = (!tasks.is_empty())
                    .then(|| format!("{}: accepted, as task {}", open.name, tasks.join(", ")));
                self.set_open_step(Some(open));
                if let Some(message) = accepted {
                    self.journal(message).await?;
                }
                let verdict = self.tasks().await?;
                // A task that finds the ID taken has made nothing, but an earlier one of ours may have.
                if creating && verdict.as_ref().is_err_and(|error| error.class == ErrorClass::Taken) {
                    (self.state.record.id, self.state.doubt) = (None, doubt);
                }
                verdict
            }
            Err(error) => {
                let lost = creating && error.class == ErrorClass::OutcomeUnknown;
                self.state.doubt = doubt || lost;
                if lost {
                    self.state.sent = Instant::now();
                }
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
        self.state.written |=
            verdict.as_ref().err().is_none_or(|error| error.class == ErrorClass::OutcomeUnknown);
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
        let name = self.redact(name);
        self.journal(format!("{name}: {}: {error}", if unknown { "outcome unknown" } else { "failed" })).await
    }

    /// Takes up the tasks that an interrupted run left. If they failed, the look that follows shows it.
    pub(super) async fn await_tasks(&mut self) -> Result<(), Stop> {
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
}
