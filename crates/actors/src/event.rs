//! What happens, as it happens.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use drover_core::{Action, Address, FieldChange, OperationState, Redactor, Stack, text::timestamp};
use drover_plan::Summary;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::{Cause, Report, supervise::locked};

/// Something that happened. It holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// When, in RFC 3339.
    pub time: String,
    /// The ID of the apply that it is part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The stack that it concerns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
    /// The resource that it concerns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

impl Event {
    pub(crate) fn new(stack: Option<&Stack>, address: Option<&Address>, kind: EventKind) -> Self {
        Self { time: timestamp(), run: None, stack: stack.cloned(), address: address.cloned(), kind }
    }
}

/// What happened. In JSON the variant's name is the `event` field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum EventKind {
    /// An apply has checked its plan, and will make the `planned` changes.
    #[non_exhaustive]
    RunStarted { cause: Cause, planned: Summary },
    /// An operation has begun. A replacement is a delete and then a create.
    #[non_exhaustive]
    Started { operation: String, action: Action },
    /// A write is journaled and about to be sent.
    #[non_exhaustive]
    Step { step: String },
    /// There is nothing to do but wait.
    #[non_exhaustive]
    Waiting { reason: String },
    /// A call failed, and will be made again if it still needs to be.
    #[non_exhaustive]
    Retrying { reason: String },
    /// There is something to know, such as what a provider said about a step that succeeded.
    #[non_exhaustive]
    Warning { message: String },
    /// An operation did all that it set out to do.
    #[non_exhaustive]
    Succeeded { action: Action, id: Option<String>, seconds: f64 },
    /// An operation gave up.
    #[non_exhaustive]
    Failed { action: Action, reason: String },
    /// A change was not tried.
    #[non_exhaustive]
    Skipped { reason: String },
    /// An operation was cancelled. The next apply takes it up.
    #[non_exhaustive]
    Interrupted { action: Action },
    /// An apply has ended.
    #[non_exhaustive]
    RunFinished { report: Report },
    /// A resource differs from what was applied, or differs in another way than before. In `fields`,
    /// `old` is what is there. With none, it has lost its mark.
    #[non_exhaustive]
    Drifted { provider: String, kind: String, id: String, fields: Vec<FieldChange> },
    /// A resource was deleted by something else.
    #[non_exhaustive]
    Vanished { provider: String, kind: String, id: String },
    /// A resource that had drifted or vanished is as applied again, or no longer managed.
    #[non_exhaustive]
    DriftEnded {},
    /// A provider cannot be listed. What was last seen of it stands, as stale.
    #[non_exhaustive]
    ProviderStale { provider: String, reason: String },
    /// A stale provider has been listed again.
    #[non_exhaustive]
    ProviderRecovered { provider: String },
    /// A pool has decided something about itself or a member.
    #[non_exhaustive]
    Decided { reason: String },
    /// A plugin has something to say. Its `severity` is `info`, `warning` or `error`.
    #[non_exhaustive]
    Logged { provider: String, severity: String, message: String },
    /// The configuration was read again, and these are its providers.
    #[non_exhaustive]
    Reconfigured { providers: Vec<String> },
    /// An actor panicked, and restarts after a pause.
    #[non_exhaustive]
    ActorPanicked { actor: String, cause: String },
    /// This subscriber fell behind, and `missed` events were dropped for it.
    #[non_exhaustive]
    Lagged { missed: u64 },
}

/// Where events go. Text from outside passes the redactor here.
#[derive(Clone)]
pub(crate) struct Bus {
    sender: broadcast::Sender<Event>,
    pub(crate) redactor: Redactor,
    /// The operations that have ended, by action and outcome.
    ended: Arc<Mutex<BTreeMap<(Action, OperationState), u64>>>,
}

impl Bus {
    /// A subscriber can be this many events behind. The memory is shared and does not grow.
    const BACKLOG: usize = 4096;

    pub(crate) fn new(redactor: Redactor) -> Self {
        Self { sender: broadcast::channel(Self::BACKLOG).0, redactor, ended: Arc::default() }
    }

    pub(crate) fn scrub(&self, text: impl ToString) -> String {
        self.redactor.scrub(&text.to_string()).into_owned()
    }

    /// For text that may quote a resource's fields, such as a policy's verdict.
    pub(crate) fn scrub_echo(&self, text: &str) -> String {
        self.redactor.scrub_echo(text).into_owned()
    }

    pub(crate) fn publish(&self, event: Event) {
        let ended = match event.kind {
            EventKind::Succeeded { action, .. } => Some((action, OperationState::Succeeded)),
            EventKind::Failed { action, .. } => Some((action, OperationState::Failed)),
            EventKind::Interrupted { action } => Some((action, OperationState::Interrupted)),
            _ => None,
        };
        ended.into_iter().for_each(|key| *locked(&self.ended).entry(key).or_default() += 1);
        drop(self.sender.send(event));
    }

    /// Publishes what concerns no stack.
    pub(crate) fn announce(&self, kind: EventKind) {
        self.publish(Event::new(None, None, kind));
    }

    pub(crate) fn ended(&self) -> BTreeMap<(Action, OperationState), u64> {
        locked(&self.ended).clone()
    }

    pub(crate) fn subscribe(&self) -> Events {
        Events(self.sender.subscribe())
    }
}

/// A subscription to everything that an engine does. A slow reader loses events and slows nobody.
#[derive(Debug)]
pub struct Events(broadcast::Receiver<Event>);

impl Events {
    /// The next event, or `None` once the engine is gone.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Ok(event) => Some(event),
            Err(broadcast::error::RecvError::Lagged(missed)) => {
                Some(Event::new(None, None, EventKind::Lagged { missed }))
            }
            Err(broadcast::error::RecvError::Closed) => None,
        }
    }
}
