//! The caller's side of a run.

use drover_core::Address;
use drover_plan::Summary;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{Error, Event};

/// An apply that is under way.
#[derive(Debug)]
pub struct Run {
    events: mpsc::UnboundedReceiver<Event>,
    outcome: oneshot::Receiver<Result<Report, Error>>,
    cancel: CancellationToken,
}

impl Run {
    pub(super) fn new(
        events: mpsc::UnboundedReceiver<Event>,
        outcome: oneshot::Receiver<Result<Report, Error>>,
        cancel: CancellationToken,
    ) -> Self {
        Self { events, outcome, cancel }
    }

    /// This run's next event, or `None` once it has ended. None is ever dropped.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// A way to cancel this run from elsewhere.
    pub fn canceller(&self) -> Canceller {
        Canceller(self.cancel.clone())
    }

    /// Waits for the end. An error means that no write was sent.
    pub async fn finish(self) -> Result<Report, Error> {
        drop(self.events);
        self.outcome
            .await
            .unwrap_or_else(|_| Err(Error::Stopped("it was stopped; apply again to resume".to_owned())))
    }
}

/// Cancels one run.
#[derive(Debug, Clone)]
pub struct Canceller(CancellationToken);

impl Canceller {
    /// Starts no further step. Tasks that the providers have accepted go on there, and the next
    /// apply takes them up.
    pub fn cancel(&self) {
        self.0.cancel();
    }
}

/// How a run went.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
}

impl Report {
    /// Whether the stack is now as declared.
    pub fn is_success(&self) -> bool {
        self.failed.is_empty() && self.skipped.is_empty() && self.interrupted == 0
    }
}

/// A change that was not made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setback {
    /// The resource's address.
    pub address: Address,
    /// The cause and, where there is one, the remedy.
    pub reason: String,
}
