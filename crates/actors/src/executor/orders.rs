//! What a run leaves in the store for a supervisor to act on unasked: itself, until it ends, and
//! then the manifest to which drift is reverted.

use drover_plan::Intent;
use drover_store::{Purpose, StoreError, Write};
use serde::{Deserialize, Serialize};

use super::{Cause, Report, run::Progress};
use crate::{Error, EventKind, notes};

/// An accepted apply. Its JSON form is part of the store's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Resumption {
    pub(crate) run: String,
    /// Bound to the changes that were approved.
    pub(crate) intent: Intent,
}

impl Progress {
    fn order(&self, purpose: Purpose, sealed: Option<Vec<u8>>) -> Write {
        Write::Order(self.stack.clone(), purpose, sealed)
    }

    /// Makes this run the stack's latest word, and does the bookkeeping that needs no request.
    pub(super) async fn accept(&self) -> Result<(), StoreError> {
        let (services, schedule) = (&self.services, &self.schedule);
        let waiting =
            services.runs.all().into_iter().filter(|log| log.stack == self.stack && log.id != self.log.id);
        for log in waiting.filter(|log| log.cause == Cause::Resume) {
            log.conclude(Err(Error::Conflict(format!("apply {} has taken its place", self.log.id))));
        }
        let resumption = (services.watching && !self.plan.changes.is_empty()).then(|| {
            services
                .store
                .seal(&Resumption { run: self.log.id.clone(), intent: schedule.intent.bound_to(&self.plan) })
        });
        let mut writes = vec![self.order(Purpose::Resume, resumption.transpose()?)];
        // Reverting to the manifest before this one would undo what this run does.
        let redeclares = self.log.cause == Cause::Request && schedule.intent.release.is_empty();
        writes.extend(redeclares.then(|| self.order(Purpose::Revert, None)));
        if let Some(notes) = &schedule.notes {
            writes.push(notes::save(&services.store, &self.stack, notes)?);
        }
        writes.extend(schedule.remember.iter().map(|record| Write::Record(Box::new(record.clone()))));
        writes.extend(
            schedule.forget.iter().map(|record| Write::Forget(self.stack.clone(), record.address.clone())),
        );
        services.store.commit(writes).await
    }

    /// Never ends. Once the run is revoked, it sees to it that not even a crash brings it back.
    pub(super) async fn heed_revocation<T>(&self) -> T {
        self.log.revoked.cancelled().await;
        self.commit_or_warn(vec![self.order(Purpose::Resume, None)]).await;
        std::future::pending().await
    }

    /// Drops the run's order, unless it is only suspended.
    pub(super) async fn discharge(&self, report: &mut Report) {
        let (services, intent) = (&self.services, &self.schedule.intent);
        report.suspended = services.watching && report.interrupted > 0 && !self.log.revoked.is_cancelled();
        if report.suspended {
            return;
        }
        let mut writes = vec![self.order(Purpose::Resume, None)];
        if intent.manifest.reverts_drift() && !intent.options.destroy && self.log.cause != Cause::Revert {
            // A revert would otherwise make, unseen, the changes that this run has left.
            match services.store.seal(&intent.manifest).ok().filter(|_| report.is_success()) {
                Some(sealed) => writes.push(self.order(Purpose::Revert, Some(sealed))),
                None => {
                    self.warn("this stack's drift is not reverted until an apply of it succeeds".to_owned())
                }
            }
        }
        self.commit_or_warn(writes).await;
    }

    async fn commit_or_warn(&self, writes: Vec<Write>) {
        let error = self.services.store.commit(writes).await.err();
        error.iter().for_each(|error| {
            self.warn(format!("the end of this apply is not stored, so a restart may resume it: {error}"))
        });
        self.log.story.send_modify(|story| story.obstacle = error.map(Error::from));
    }

    fn warn(&self, message: String) {
        tracing::info!(run = self.log.id, stack = %self.stack, "{message}");
        self.emit(None, EventKind::Warning { message });
    }
}
