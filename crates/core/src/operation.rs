//! The history that the journal keeps.

use serde::{Deserialize, Serialize};

use crate::{Action, Address, Record, Stack, text::timestamp};

/// One attempt to create, update, adopt, release, drain or delete one resource. A replacement is two.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Operation {
    /// Its ID.
    pub id: String,
    /// The ID of the apply that it is part of.
    pub run: String,
    /// The stack.
    pub stack: Stack,
    /// The resource's address.
    pub address: Address,
    /// The provider's name in the configuration.
    pub provider: String,
    /// The resource's kind.
    pub kind: String,
    /// What it set out to do.
    pub action: Action,
    /// The provider's ID of the resource, once known.
    pub resource_id: Option<String>,
    /// How it stands.
    pub state: OperationState,
    /// Why it failed.
    pub error: Option<String>,
    /// When it began, in RFC 3339.
    pub started: String,
    /// When it ended, in RFC 3339.
    pub finished: Option<String>,
    /// What it sent and what came of it, oldest first.
    #[serde(default)]
    pub journal: Vec<JournalEntry>,
}

impl Operation {
    /// An operation on `record`'s resource that begins now.
    #[doc(hidden)]
    pub fn begin(id: String, run: String, action: Action, record: &Record) -> Self {
        Self {
            id,
            run,
            stack: record.stack.clone(),
            address: record.address.clone(),
            provider: record.provider.clone(),
            kind: record.kind.clone(),
            action,
            resource_id: record.id.clone(),
            state: OperationState::Running,
            error: None,
            started: timestamp(),
            finished: None,
            journal: Vec::new(),
        }
    }
}

/// How an operation stands.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OperationState {
    /// It is under way.
    Running,
    /// It did all that it set out to do.
    Succeeded,
    /// It gave up.
    Failed,
    /// It was cancelled, or its process died. The next apply takes it up.
    Interrupted,
}

impl OperationState {
    /// The state as JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
        }
    }
}

/// One line of an operation's journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct JournalEntry {
    /// When, in RFC 3339.
    pub time: String,
    /// What happened.
    pub message: String,
}

impl JournalEntry {
    /// An entry for something that happened at `time`.
    #[doc(hidden)]
    pub fn new(time: String, message: String) -> Self {
        Self { time, message }
    }
}
