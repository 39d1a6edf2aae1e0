//! What the store remembers about a managed resource.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{Address, Baseline, Mark, Stack, TaskId};

/// What a plan does to a resource.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Make it.
    Create,
    /// Change it in place.
    Update,
    /// Delete it, then make it again.
    Replace,
    /// Delete it.
    Delete,
    /// Take over one that exists.
    Adopt,
    /// Stop managing it, and leave it as it is but for its mark.
    Release,
    /// Wait until something that is only read is as declared.
    Wait,
    /// Move the work off a machine, before it is deleted.
    Drain,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
            Self::Adopt => "adopt",
            Self::Release => "release",
            Self::Wait => "wait",
            Self::Drain => "drain",
        })
    }
}

/// The store's memory of one address. Its JSON form is part of the store's format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The owning stack.
    pub stack: Stack,
    /// The address in the stack.
    pub address: Address,
    /// The provider's name in the configuration.
    pub provider: String,
    /// The kind.
    pub kind: String,
    /// The provider's ID; none until a create is known to have happened.
    pub id: Option<String>,
    /// See [`Resource::fingerprint`](crate::Resource::fingerprint).
    pub fingerprint: String,
    /// The birth in its resource's mark, once a create has chosen one or the mark has shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub birth: Option<String>,
    /// The [ID of the credentials](crate::Credentials::id) with which its resource was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<String>,
    /// The resource's name when it was last seen.
    pub name: String,
    /// What was declared.
    pub baseline: Baseline,
    /// The fields of the baseline that hold secrets.
    pub secret_fields: BTreeSet<String>,
    /// The secrets that went into those fields, to be masked wherever a provider echoes one.
    pub secrets: BTreeSet<String>,
    /// The paths whose differences do not count.
    pub ignore_changes: Vec<String>,
    /// What it depended on, and so must be deleted before. A bare name covers a whole `count`.
    pub depends_on: Vec<Address>,
    /// Whether it was declared protected.
    pub protect: bool,
    /// The operation on it that began and did not end.
    pub unfinished: Option<Unfinished>,
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").field("address", &self.address).field("id", &self.id).finish_non_exhaustive()
    }
}

/// An operation that began and did not end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// What it set out to do.
    pub action: Action,
    /// The write whose result is not known yet.
    pub step: Option<OpenStep>,
    /// The address that the resource is moving from, which its mark may still name.
    pub former: Option<Address>,
    /// Copies that carried the same mark beforehand. None of them is the result of this operation.
    pub twins: Vec<String>,
}

impl Unfinished {
    /// An operation that has sent nothing yet.
    pub fn new(action: Action, former: Option<Address>, twins: Vec<String>) -> Self {
        Self { action, step: None, former, twins }
    }
}

/// A write that is journaled and may have been sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenStep {
    /// See [`Step::name`](crate::Step::name).
    pub name: String,
    /// See [`Step::claim`](crate::Step::claim).
    pub claim: Option<String>,
    /// The tasks that it started, once its reply is in.
    pub tasks: Vec<TaskId>,
}

impl From<&crate::Step> for OpenStep {
    fn from(step: &crate::Step) -> Self {
        Self { name: step.name.clone(), claim: step.claim.clone(), tasks: Vec::new() }
    }
}

impl Record {
    /// The record of an address that has no resource yet.
    pub fn new(stack: Stack, address: Address, provider: String, kind: String) -> Self {
        Self {
            stack,
            address,
            provider,
            kind,
            id: None,
            fingerprint: String::new(),
            birth: None,
            credentials: None,
            name: String::new(),
            baseline: Baseline::default(),
            secret_fields: BTreeSet::new(),
            secrets: BTreeSet::new(),
            ignore_changes: Vec::new(),
            depends_on: Vec::new(),
            protect: false,
            unfinished: None,
        }
    }

    /// The mark of its address, which is enough to find its resource by.
    pub fn mark(&self) -> Mark {
        Mark::new(&self.stack, &self.address, self.protect)
    }

    /// The write whose result is not known yet.
    pub fn open_step(&self) -> Option<&OpenStep> {
        self.unfinished.as_ref()?.step.as_ref()
    }

    /// Whether an operation that began and did not end was to do `action`.
    pub fn is_amid(&self, action: Action) -> bool {
        self.unfinished.as_ref().is_some_and(|unfinished| unfinished.action == action)
    }

    /// The ID to look under: the known one, or the one that a cut-off create asked for.
    pub fn likely_id(&self) -> Option<&str> {
        self.id.as_deref().or_else(|| self.open_step()?.claim.as_deref())
    }
}
