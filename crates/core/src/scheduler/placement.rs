//! What work asks of a node, and what a node offers.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    iter::Sum,
    ops::Add,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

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

    /// What is left of this beside `other`.
    #[must_use]
    pub fn less(self, other: Self) -> Self {
        Self { cpu: self.cpu.saturating_sub(other.cpu), memory: self.memory.saturating_sub(other.memory) }
    }

    /// The larger CPU and the larger memory of the two.
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { cpu: self.cpu.max(other.cpu), memory: self.memory.max(other.memory) }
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

/// All that can be counted of a node, or of what work takes of it. Its JSON form is part of the store's format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// CPU and memory.
    pub room: Room,
    /// Whole cores. Work that asks for one also takes its node's `core_speed` of CPU.
    pub cores: u64,
    /// Of a node, the MHz of one core.
    pub core_speed: u64,
    /// Anything else, by a name that can follow a number, such as `MiB of disk`. A node that lacks a name has no limit
    /// on it, so work that needs a thing to be there also has a [`Constraint`] for that.
    pub others: BTreeMap<String, u64>,
}

/// A node's properties, by the names that its scheduler's constraints use.
pub type Attributes = BTreeMap<String, Attribute>;

/// One property of a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attribute {
    /// Its value.
    pub value: String,
    /// What it says about other machines from the same template.
    pub scope: Scope,
}

/// What one node's attribute says about other machines from the same template.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// It follows from how the machine was made, though it may take a while to show.
    Template,
    /// The template may have set it, and so may anyone since.
    Label,
    /// Each node has its own.
    Node,
}

/// What is known of one attribute of a [`Host`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading<'a> {
    /// It has this value.
    Is(&'a str),
    /// It is not set.
    Unset,
    /// It will have a value that no other node has.
    Unique,
    /// There is no telling.
    Unknown,
}

/// A node, or a machine that is yet to become one.
pub trait Host {
    /// What is known of one of its attributes.
    fn read(&self, attribute: &str) -> Reading<'_>;

    /// Whether it is a node already.
    fn exists(&self) -> bool;
}

/// Something that must hold of a node. It is displayed as a noun phrase, such as `the driver docker`.
pub trait Constraint: Debug + Display + Send + Sync {
    /// Whether `host` meets it, or `None` if only the scheduler can tell.
    fn check(&self, host: &dyn Host) -> Option<bool>;
}

/// A limit on how many instances may run on nodes that have the same value of an attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Spread {
    /// The instances that have the same group here are counted together.
    pub group: String,
    /// The attribute.
    pub attribute: String,
    /// The most for one value.
    pub limit: u32,
}

/// Something on a node that work cannot share.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// What it is, as a noun phrase such as `port 8080`.
    pub what: String,
    /// If a node can have several, such as a port on each of its addresses, the name in [`Capacity::others`] that
    /// counts them.
    pub counted_by: Option<String>,
}

impl Claim {
    /// One of which each node has one.
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), counted_by: None }
    }
}

/// What one instance of some work asks of a node.
#[derive(Debug, Clone, Default)]
pub struct Needs {
    /// What the work is called, such as `default/web/frontend`.
    pub name: String,
    /// Stays the same for as long as the work asks for the same, over its edits and its runs.
    pub shape: String,
    /// What it takes.
    pub request: Capacity,
    /// What it cannot share with other work on its node.
    pub claims: Vec<Claim>,
    /// How its instances must be spread.
    pub spreads: Vec<Spread>,
    /// What must hold of its node.
    pub constraints: Vec<Arc<dyn Constraint>>,
    /// Whether it has data that follows it from one node to the next.
    pub carries_data: bool,
}
