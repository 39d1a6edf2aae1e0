//! What an operation makes durable, and how it ends.

use drover_core::{Action, OperationState, Origin, text::timestamp};
use drover_store::Write;

use super::{Operation, State, Stop, Title};
use crate::EventKind;

impl Operation<'_> {
    /// Makes the record and one more line of the journal durable.
    pub(super) async fn journal(&mut self, message: String) -> Result<(), Stop> {
        self.commit(message, true).await
    }

    async fn commit(&mut self, message: String, keep_record: bool) -> Result<(), Stop> {
        let State { record, entry, former, .. } = &mut *self.state;
        entry.resource_id = record.id.clone().or(entry.resource_id.take());
        let message = self.run.services.bus.scrub(message);
        tracing::info!("{message}");
        let mut writes = vec![Write::Journal(Box::new(entry.clone()), message)];
        if !matches!(self.title, Title::Stray(_) | Title::Borrowed | Title::Remark) {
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
    pub(in crate::executor) async fn succeed(&mut self, keep_record: bool) -> Result<(), Stop> {
        (self.state.entry.state, self.state.entry.finished) = (OperationState::Succeeded, Some(timestamp()));
        self.commit("done".to_owned(), keep_record).await?;
        let (action, id) = (self.state.entry.action, self.state.entry.resource_id.clone());
        let seconds = self.state.began.elapsed().as_millis() as f64 / 1000.0;
        self.emit(EventKind::Succeeded { action, id, seconds });
        Ok(())
    }

    pub(super) async fn give_up(&mut self, stop: Stop) -> Stop {
        let stop = match stop {
            Stop::Failed(reason) => Stop::Failed(self.redact(&reason)),
            Stop::Cancelled => Stop::Cancelled,
        };
        let State { record, entry, doubt, written, former, .. } = &mut *self.state;
        let action = entry.action;
        entry.finished = Some(timestamp());
        let (stop, message, event) = match stop {
            Stop::Cancelled => {
                entry.state = OperationState::Interrupted;
                (Stop::Cancelled, "cancelled".to_owned(), EventKind::Interrupted { action })
            }
            Stop::Failed(reason) => {
                (entry.state, entry.error) = (OperationState::Failed, Some(reason.clone()));
                // With nothing in flight, the next plan sees by itself what is left to do. But it would
                // take a release for a delete, and a change that still awaits its reboot for done.
                record.unfinished.take_if(|left| {
                    left.step.is_none()
                        && left.former.is_none()
                        && left.twins.is_empty()
                        && !*doubt
                        && action != Action::Release
                        && !(action == Action::Update && *written)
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
        // An adoption that has not written its mark leaves the resource as it found it: nobody's.
        let is_void = matches!(self.title, Title::Grant(_))
            && record.baseline.origin == Origin::Adopted
            && !*written
            && record.open_step().is_none()
            && former.is_none();
        if let Err(Stop::Failed(cause)) = self.commit(message, exists_or_may && !is_void).await {
            tracing::error!("the end of this operation could not be journaled: {cause}");
        }
        self.announce();
        self.emit(event);
        stop
    }
}
