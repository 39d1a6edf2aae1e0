//! How a controller writes.

use drover_core::{
    Action, Address, Mark, Operation, OperationState, Record, Stack, Step, Unfinished, text::timestamp,
};
use drover_plan::{ApplyJob, Declared, DeleteJob, Grant, Job, Plan};
use drover_store::Write;

use super::Desk;
use crate::{Run, executor};

/// One operation on the resource behind a record.
#[derive(Debug, Clone, PartialEq)]
pub enum Errand {
    /// Make it as its baseline says, creating it if it has yet to be made. It fails on one that has gone.
    Converge,
    /// Write the mark on it, as it was seen with this other mark or none.
    Adopt(Option<Mark>),
    /// Set the fields of its baseline on a resource that the config names. Its mark stays as it is, and no record is kept.
    Amend,
    /// Delete it.
    Delete,
    /// Take the mark off it.
    Release,
}

impl Desk {
    /// The resources that an errand is under way for.
    pub fn busy(&self) -> Vec<(Stack, Address)> {
        self.services().map(|services| services.runs.errands()).unwrap_or_default()
    }

    /// Has the errands of `stack` start no further step.
    pub fn recall(&self, stack: &Stack) {
        self.services().iter().for_each(|services| services.runs.recall_errands(stack));
    }

    /// Journals and sends one write that changes no field, and that may be repeated. `subject` says what it is about.
    pub async fn send_step(&self, subject: &Record, step: Step) -> Result<(), String> {
        let (store, id) = (self.store().map_err(|error| error.to_string())?, executor::random_id());
        let mut entry = Operation::begin(format!("{id}-0"), id, Action::Update, subject);
        let journal = async |entry: &Operation, line: String| {
            tracing::info!(stack = %entry.stack, address = %entry.address, "{line}");
            store
                .commit(vec![Write::Journal(Box::new(entry.clone()), line)])
                .await
                .map_err(|error| error.to_string())
        };
        journal(&entry, format!("{}: sending", step.name)).await?;
        let sent =
            self.call_kind(&subject.provider, &subject.kind, |kind| async move { kind.send(&step).await });
        entry.error = sent.await.err().map(|error| self.scrub(error));
        entry.state = if entry.error.is_some() { OperationState::Failed } else { OperationState::Succeeded };
        entry.finished = Some(timestamp());
        journal(&entry, entry.error.as_ref().map_or("done".to_owned(), |cause| format!("failed: {cause}")))
            .await?;
        entry.error.map_or(Ok(()), Err)
    }

    /// Starts `errand`, which goes on if the result is dropped. The error is why it did not succeed.
    pub fn send(
        &self,
        errand: Errand,
        mut record: Record,
    ) -> impl Future<Output = Result<(), String>> + 'static {
        let action = match errand {
            Errand::Converge if record.id.is_none() || record.is_amid(Action::Create) => Action::Create,
            Errand::Converge | Errand::Amend => Action::Update,
            Errand::Adopt(_) => Action::Adopt,
            Errand::Delete => Action::Delete,
            Errand::Release => Action::Release,
        };
        let mut unfinished = Unfinished::new(action, None, Vec::new());
        unfinished.step = record.open_step().cloned();
        record.unfinished = Some(unfinished);
        let (stack, address) = (record.stack.clone(), record.address.clone());
        let job = match errand {
            Errand::Delete | Errand::Release => Job::Delete(Box::new(DeleteJob {
                record,
                vacates: None,
                successor: None,
                stray: None,
                grant: None,
            })),
            _ => Job::Apply(Box::new(ApplyJob {
                action,
                declared: Declared::recorded(&record),
                record,
                vacates: None,
                approved: None,
                grant: match errand {
                    Errand::Adopt(mark) => Some(Grant { mark, borrowed: false }),
                    Errand::Amend => Some(Grant { mark: None, borrowed: true }),
                    _ => None,
                },
                needed_outputs: Default::default(),
                referenced: false,
                keeps_data: false,
                remedies: Default::default(),
            })),
        };
        let run = self.running().and_then(|(services, executor)| {
            let (log, plan) = (services.runs.open_errand(&stack, address), Plan::errand(stack, job));
            executor::start(&executor, &plan, executor::schedule(&plan)?, &log);
            Ok(Run::new(log))
        });
        async move {
            let report =
                run.map_err(|error| error.to_string())?.finish().await.map_err(|error| error.to_string())?;
            match report.failed.first() {
                None if report.is_success() => Ok(()),
                failed => {
                    Err(failed
                        .map_or_else(|| "it was interrupted".to_owned(), |failed| failed.reason.clone()))
                }
            }
        }
    }
}
