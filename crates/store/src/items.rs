//! What goes into a store, and what comes out.

use std::collections::BTreeMap;

use drover_core::{Address, Operation, Record, Stack};
use serde::{Deserialize, Serialize};

/// One part of a commit.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub enum Write {
    /// Stores a record. Its secret fields are sealed.
    Record(Box<Record>),
    /// Drops a record.
    Forget(Stack, Address),
    /// Stores how an operation stands, and adds a line to its journal.
    Journal(Box<Operation>, String),
    /// Stores a stack's order, which is sealed already, or drops it.
    Order(Stack, Purpose, Option<Vec<u8>>),
    /// Stores what a controller remembers under a name, which is sealed already, or drops it.
    State(String, String, Option<Vec<u8>>),
}

/// What a supervisor is to do for a stack without being asked again.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Finish an apply that it accepted.
    Resume,
    /// Undo drift.
    Revert,
}

impl Purpose {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Resume => "resume",
            Self::Revert => "revert",
        }
    }
}

/// The records as of one moment.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// The records of all stacks.
    pub records: Vec<Record>,
    /// How often each stack's records have changed. Those of pools' members, which come and go unasked,
    /// are counted apart, so that they make no plan stale.
    pub serials: BTreeMap<String, u64>,
}

/// Which operations to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OperationFilter {
    /// Only the one with this ID.
    pub id: Option<String>,
    /// Only this stack's.
    pub stack: Option<String>,
    /// Only this address's.
    pub address: Option<String>,
    /// Only the newest so many.
    pub limit: Option<u32>,
}
