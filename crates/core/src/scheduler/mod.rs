//! The capability of a provider that places work on nodes, in terms that fit any such scheduler.

mod node;
mod placement;
mod settings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;

pub use self::{
    node::{Drain, DrainState, Node, NodeState, Pin, PinKind, Role, Workload, WorkloadState},
    placement::{
        Attribute, Attributes, Capacity, Claim, Constraint, Host, Needs, Reading, Room, Scope, Spread,
    },
    settings::{SchedulerBlocks, Scheduling, Strategy},
};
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
    /// Make it ineligible for new work, and leave the work that it has.
    Cordon,
    /// Move its work away, and leave it ineligible.
    Drain {
        /// When the work that is left is stopped. Without this, none is.
        deadline: Option<Duration>,
        /// Whether its daemons are left running.
        spare_daemons: bool,
        /// What tells this drain from others'.
        tag: String,
    },
    /// End its drain.
    Restore {
        /// Whether it takes new work again.
        eligible: bool,
    },
    /// Forget it.
    Purge,
}

/// The scheduler at one moment.
#[derive(Debug, Clone, Default)]
pub struct Cluster {
    /// Every node.
    pub nodes: Vec<Node>,
    /// The work that has found no place.
    pub pending: Vec<Pending>,
    /// The work that is to run on every node that suits it.
    pub daemons: Vec<Arc<Needs>>,
    /// The services that are to run, by [name](Needs::name).
    pub services: BTreeMap<String, Service>,
    /// The jobs that start batch work again and again, by the names that their pins have.
    pub recurring: BTreeSet<String>,
    /// What the scheduler needs in order to wait for a change.
    pub cursor: Vec<u64>,
}

impl Cluster {
    /// Whether the service, daemon or recurring job with this name is still to run.
    pub fn wants(&self, name: &str) -> bool {
        self.services.contains_key(name)
            || self.recurring.contains(name)
            || self.daemons.iter().any(|daemon| daemon.name == name)
    }
}

/// Work of which the scheduler keeps a number of instances running.
#[derive(Debug, Clone, Default)]
pub struct Service {
    /// How many.
    pub count: u32,
    /// How many must run for a drain to move one.
    pub quorum: u32,
    /// Its [shape](Needs::shape).
    pub shape: String,
}

/// Instances of one piece of work that have found no place.
#[derive(Debug, Clone, Default)]
pub struct Pending {
    /// How many.
    pub count: u32,
    /// What each needs.
    pub needs: Arc<Needs>,
}
