//! A change is a series of steps, one write each.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ProviderError;

/// One write, described but not yet sent.
#[derive(Clone)]
#[non_exhaustive]
pub struct Step {
    /// A verb for the journal and the progress line, such as `create` or `resize rootfs`.
    pub name: String,
    /// What [`Kind::send`](crate::Kind::send) needs. It may hold secrets, and is never stored.
    pub request: Value,
    /// The ID that a create asks for, where the caller chooses IDs. It is journaled, and is where
    /// the engine looks if the reply is lost.
    pub claim: Option<String>,
    /// Limits on how many such steps run at once.
    pub gates: Vec<Gate>,
    /// Whether the success of this step and its tasks proves that the resource is gone.
    pub deletes: bool,
}

impl Step {
    /// A step that sends `request`.
    pub fn new(name: impl Into<String>, request: Value) -> Self {
        Self { name: name.into(), request, claim: None, gates: Vec::new(), deletes: false }
    }

    /// Names the ID that this create asks for.
    #[must_use]
    pub fn claiming(mut self, id: impl Into<String>) -> Self {
        self.claim = Some(id.into());
        self
    }

    /// Lets at most `width` steps with this `key` run at once, from the request to the end of its tasks.
    #[must_use]
    pub fn gated(mut self, key: impl Into<String>, width: usize) -> Self {
        self.gates.push(Gate { key: key.into(), width });
        // One order for everyone rules out deadlock between steps with several gates.
        self.gates.sort();
        self.gates.dedup_by(|a, b| a.key == b.key);
        self
    }

    /// Declares that the resource is gone once this step has succeeded.
    #[must_use]
    pub fn deleting(mut self) -> Self {
        self.deletes = true;
        self
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.name).field("claim", &self.claim).finish_non_exhaustive()
    }
}

/// A limit on concurrent steps within one provider; see [`Step::gated`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Gate {
    /// What the steps share, such as one storage.
    pub key: String,
    /// How many may run at once.
    pub width: usize,
}

/// What a resource needs next.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Next {
    /// This write.
    Send(Step),
    /// Time, for the given reason. The engine reads the resource again and asks again.
    Wait(String),
    /// Nothing.
    Done,
}

/// A provider's handle on work that goes on after a request.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskId(String);

impl TaskId {
    /// Wraps the provider's own ID.
    pub fn new(id: impl ToString) -> Self {
        Self(id.to_string())
    }

    /// The provider's own ID.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A provider's answer to an accepted write.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Receipt {
    /// The new resource's ID, after a create.
    pub id: Option<String>,
    /// The step is complete when all of these have succeeded.
    pub tasks: Vec<TaskId>,
}

impl Receipt {
    /// A write that is complete once `tasks` are.
    pub fn new(tasks: Vec<TaskId>) -> Self {
        Self { id: None, tasks }
    }

    /// Names the resource that the write created.
    #[must_use]
    pub fn created(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }
}

/// How far a task has come.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum TaskState {
    /// It is still running.
    Running,
    /// It succeeded, with these warnings.
    Succeeded(Vec<String>),
    /// It failed. The class says whether the step may be tried again; a task that the provider no
    /// longer knows is [`OutcomeUnknown`](crate::ErrorClass::OutcomeUnknown).
    Failed(ProviderError),
}
