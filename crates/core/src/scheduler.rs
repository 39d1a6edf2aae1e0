//! The capability of a provider that places work on nodes, such as Nomad.

use std::{collections::BTreeMap, iter::Sum, ops::Add, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::ProviderError;

/// What a pool needs of a workload scheduler.
#[async_trait]
pub trait Scheduler: Send + Sync {
    /// All nodes, and the work that waits. Given the survey `after`, it first waits for a change, but
    /// for no more than some seconds.
    async fn survey(&self, after: Option<Arc<Cluster>>) -> Result<Arc<Cluster>, ProviderError>;

    /// One node as it is now, or `None` if there is no such node.
    async fn node(&self, id: &str) -> Result<Option<Node>, ProviderError>;

    /// Sends one order, once. A node that does not exist is no error.
    async fn order(&self, id: &str, order: &NodeOrder) -> Result<(), ProviderError>;
}

/// A write to a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeOrder {
    /// Move its work away, and leave it ineligible.
    Drain {
        /// When what is left is stopped.
        deadline: Duration,
        /// Whether what runs on every node is left running.
        spare_system: bool,
        /// What tells this drain from others'.
        tag: String,
    },
    /// End its drain, and make it eligible.
    Restore,
    /// Forget it.
    Purge,
}

/// Processor time and memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Room {
    /// In MHz.
    pub cpu: u64,
    /// In MiB.
    pub memory: u64,
}

impl Room {
    /// So many MHz and MiB.
    pub const fn new(cpu: u64, memory: u64) -> Self {
        Self { cpu, memory }
    }

    /// Whether `other` fits into this.
    #[doc(hidden)]
    pub fn holds(self, other: Self) -> bool {
        self.cpu >= other.cpu && self.memory >= other.memory
    }

    /// What is left of this beside `other`.
    #[doc(hidden)]
    #[must_use]
    pub fn less(self, other: Self) -> Self {
        Self { cpu: self.cpu.saturating_sub(other.cpu), memory: self.memory.saturating_sub(other.memory) }
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu.saturating_add(other.cpu), memory: self.memory.saturating_add(other.memory) }
    }
}

impl Sum for Room {
    fn sum<I: Iterator<Item = Self>>(rooms: I) -> Self {
        rooms.fold(Self::default(), Add::add)
    }
}

/// A node's properties by the names that constraints use: `node.class`, `attr.kernel.name`, `meta.rack`.
pub type Attributes = BTreeMap<String, String>;

/// The scheduler at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cluster {
    /// Every node.
    pub nodes: Vec<Node>,
    /// The work that has found no place.
    pub pending: Vec<Pending>,
    /// What the scheduler needs in order to wait for a change.
    pub cursor: Vec<u64>,
}

/// One node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    /// The scheduler's ID.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Whether it is there.
    pub state: NodeState,
    /// Whether it may be given new work.
    pub eligible: bool,
    /// Higher for a node that joined later.
    pub seniority: u64,
    /// Its properties.
    pub attributes: Arc<Attributes>,
    /// What it offers to work.
    pub room: Room,
    /// Its latest drain.
    pub drain: Option<Drain>,
    /// The work on it that has not ended, whether or not it has been told to.
    pub workloads: Vec<Workload>,
}

/// Whether a node is there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NodeState {
    /// It is joining.
    Starting,
    /// It is there.
    #[default]
    Ready,
    /// It is silent, and its work has been given up.
    Down,
    /// It is silent, and its work may still be running.
    Unknown,
}

/// A node's latest drain.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Drain {
    /// The tag of the order that began it; none if that was someone else's.
    pub tag: Option<String>,
    /// How it stands.
    pub state: DrainState,
}

/// How a drain stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrainState {
    /// It is under way.
    Running,
    /// All work has been told to stop, which does not mean that it has.
    Complete,
    /// It was called off.
    Cancelled,
}

/// One placed piece of work.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    /// The scheduler's ID.
    pub id: String,
    /// Whether it runs on every node, and so never moves.
    pub system: bool,
    /// Whether it has been told to stop.
    pub stopping: bool,
    /// What it takes.
    pub size: Room,
    /// Where else it could run.
    pub needs: Arc<Needs>,
}

/// Pieces of work that are alike, and have found no place.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pending {
    /// How many.
    pub count: u32,
    /// What each takes.
    pub size: Room,
    /// Where they could run.
    pub needs: Arc<Needs>,
    /// Changes when their job does.
    pub version: u64,
}

/// What a piece of work asks of a node, besides room.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Needs {
    /// What it is called, such as `default/web/frontend`.
    pub name: String,
    /// Two pieces of work with the same value here cannot share a node.
    pub apart: Option<String>,
    /// Each an attribute, and what must hold of it.
    pub constraints: Vec<(String, Test)>,
}

/// What must hold of an attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Test {
    /// It matches one of these, in which `*` stands for any text.
    OneOf(Vec<String>),
    /// It is not this, or not set.
    IsNot(String),
    /// It is not set.
    Unset,
    /// Something that only the scheduler can judge.
    Opaque,
}

impl Node {
    /// What its work takes.
    pub fn used(&self) -> Room {
        self.workloads.iter().map(|workload| workload.size).sum()
    }

    /// Whether a drain is under way.
    pub fn is_draining(&self) -> bool {
        self.drain.as_ref().is_some_and(|drain| drain.state == DrainState::Running)
    }

    /// Whether it takes new work.
    pub fn is_open(&self) -> bool {
        self.state == NodeState::Ready && self.eligible && !self.is_draining()
    }
}
