//! A node, and the work on it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attributes, Capacity, Claim, Host, Needs, Reading, Room};

/// One node.
#[derive(Debug, Clone, Default)]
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
    pub capacity: Capacity,
    /// Whether it has storage in which work can leave data.
    pub has_local_volumes: bool,
    /// Its latest drain.
    pub drain: Option<Drain>,
    /// The work on it that has not ended, whether or not it has been told to.
    pub workloads: Vec<Workload>,
    /// What would be lost with its machine.
    pub pins: Vec<Pin>,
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
    /// It is silent, and the scheduler still expects its work back.
    Disconnected,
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

/// One reason to keep a node's machine. Its JSON form is part of the store's format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// What sort of thing would be lost.
    pub kind: PinKind,
    /// That thing, as a noun phrase such as `the batch work default/report/main`.
    pub what: String,
    /// The [name](Needs::name) of the work that it belongs to, unless it belongs to the node.
    pub work: Option<String>,
}

/// The sorts of [`Pin`], from the one that passes soonest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PinKind {
    /// Data that is being copied to another node. A drain does it no harm.
    #[default]
    Transfer,
    /// An instance of a service that is half way between two versions. Moving it would change which one runs.
    Deployment,
    /// Work that runs to an end, and is not run again if it is stopped.
    Batch,
    /// Data that lives as long as its work does, and would not follow it.
    Disk,
    /// Data that outlives the work that writes it.
    Volume,
    /// What only a person may give up.
    Keep,
}

/// One placed instance of some work.
#[derive(Debug, Clone, Default)]
pub struct Workload {
    /// The scheduler's ID.
    pub id: String,
    /// What a drain does with it.
    pub role: Role,
    /// How far it is.
    pub state: WorkloadState,
    /// Whether the scheduler has found it to work.
    pub is_healthy: bool,
    /// Whether a drain stops it only once all other work has gone, as it does a daemon or a storage plugin.
    pub goes_last: bool,
    /// What it takes of its node.
    pub usage: Capacity,
    /// What it holds that no other work on its node can.
    pub claims: Vec<Claim>,
    /// What its replacement would need.
    pub needs: Arc<Needs>,
}

/// What a drain does with a piece of work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// It is started again elsewhere.
    #[default]
    Service,
    /// It runs to its end, and never moves.
    Batch,
    /// It runs on every node, and so never moves.
    Daemon,
}

/// How far an instance is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WorkloadState {
    /// It has a place, and waits for its data or its program.
    Starting,
    /// It runs.
    #[default]
    Running,
    /// It has been told to stop.
    Stopping,
}

impl Workload {
    /// Whether it has not been told to stop.
    pub fn is_live(&self) -> bool {
        self.state != WorkloadState::Stopping
    }
}

impl Node {
    /// The CPU and memory that its work takes.
    pub fn used(&self) -> Room {
        self.workloads.iter().map(|workload| workload.usage.room).sum()
    }

    /// The value of one of its attributes.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(|attribute| attribute.value.as_str())
    }

    /// The instances that a drain would move.
    pub fn services(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.iter().filter(|workload| workload.role == Role::Service && workload.is_live())
    }

    /// Whether it has nothing but daemons.
    pub fn is_idle(&self) -> bool {
        self.workloads.iter().all(|workload| workload.role == Role::Daemon)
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

impl Host for Node {
    fn read(&self, attribute: &str) -> Reading<'_> {
        self.attribute(attribute).map_or(Reading::Unset, Reading::Is)
    }

    fn exists(&self) -> bool {
        true
    }
}
