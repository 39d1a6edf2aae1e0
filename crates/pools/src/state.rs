//! What a pool keeps in the store. The JSON form of all of it is part of the store's format.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{
    Address, Mark, Operation, Spec, Stack,
    scheduler::{Capacity, Pin, PinKind},
};
use serde::{Deserialize, Serialize};

use crate::tags::Tags;

/// One pool in the store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) stack: Stack,
    pub(crate) address: Address,
    pub(crate) protect: bool,
    pub(crate) spec: Spec,
    /// Counts what people have asked of it.
    pub(crate) revision: u64,
    pub(crate) fate: Fate,
    pub(crate) state: State,
}

impl Entry {
    pub(crate) fn new(stack: Stack, address: Address) -> Self {
        Self {
            stack,
            address,
            protect: false,
            spec: Spec::new(),
            revision: 0,
            fate: Fate::Keep,
            state: State::default(),
        }
    }

    pub(crate) fn id(&self) -> String {
        format!("{}/{}", self.stack, self.address)
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark::new(&self.stack, &self.address, self.protect)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Keep,
    /// Its members are deleted, and then it is forgotten.
    Delete,
    /// Its members lose their marks, and then it is forgotten.
    Release,
}

/// What must outlive a restart. It is stored before anything that it calls for is sent. Times are Unix seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// Whether every source has been listed once. Until then it may have members that it does not know.
    pub(crate) surveyed: bool,
    /// How many machines it aims for.
    pub(crate) size: u32,
    /// Whether a person set that, so that it holds though the work does not call for it.
    pub(crate) manual: bool,
    /// Whether that person wants it even if work is lost.
    pub(crate) force: bool,
    /// Whether `drover scale --pause` has stopped it.
    pub(crate) paused: bool,
    /// The members that a person has asked it to remove.
    pub(crate) removals: BTreeSet<Address>,
    /// When it last grew, or was sized by hand.
    pub(crate) grown: u64,
    /// Why its size last changed.
    pub(crate) reason: String,
    pub(crate) departures: BTreeMap<Address, Departure>,
    pub(crate) members: BTreeMap<Address, History>,
    /// The seniority of the newest node when it last ordered a machine.
    pub(crate) newest_node: Option<u64>,
    /// What a new machine will offer, by its template's digest.
    pub(crate) templates: BTreeMap<String, Profile>,
    /// Since when each shape of work has been blocked.
    pub(crate) blocked_since: BTreeMap<String, u64>,
    /// By the shape of the work.
    pub(crate) rejections: BTreeMap<String, Rejection>,
    pub(crate) failed_move: Option<FailedMove>,
    pub(crate) tags: Tags,
}

/// What a pool has seen of one member.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// If the pool has watched it since its order: its node is newer than one with this seniority.
    pub(crate) ordered_after: Option<u64>,
    /// When it was first seen to have joined.
    pub(crate) joined: Option<u64>,
    /// The ID of its latest node.
    pub(crate) node: Option<String>,
    /// The data that was on it when its node last answered. A scheduler forgets the work of a node that is down.
    pub(crate) pins: Vec<Pin>,
    /// The services whose disks migrate, and are or may still be on it.
    pub(crate) carriers: BTreeSet<String>,
    /// Whether its work was cut off from that data, rather than moved by someone.
    pub(crate) is_stranded: bool,
    /// Whether it has been down for too long. A restart must not make its replacement a surplus.
    pub(crate) has_failed: bool,
    /// Whether another machine has joined since it went down.
    pub(crate) is_replaced: bool,
    /// Whether it has been replaced and down for too long, and so no longer counts towards the size.
    pub(crate) is_written_off: bool,
    /// Whether it fell silent together with most of the pool.
    pub(crate) fell_with_most: bool,
    /// The start of a drain that was called off before it was seen to arrive, and so still may.
    pub(crate) abandoned_drain: Option<u64>,
}

/// One member on its way out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Departure {
    pub(crate) why: Why,
    pub(crate) stage: Stage,
    /// When its wait began, and later when its drain was ordered.
    pub(crate) began: u64,
    pub(crate) node: Option<String>,
    /// The drain's entry in the journal.
    pub(crate) operation: Option<Operation>,
    /// The gravest sort of pin that it has leave to end.
    #[serde(default)]
    pub(crate) overrides: PinKind,
    /// What it does to the work, in sentences.
    #[serde(default)]
    pub(crate) consequences: Vec<String>,
    /// The services that its drain moves, by name. Not known of a drain that was found under way.
    #[serde(default)]
    pub(crate) work: Option<BTreeMap<String, Moved>>,
    /// Whether someone else had closed its node, so that it stays closed if the member stays.
    #[serde(default)]
    pub(crate) was_ineligible: bool,
    /// Whether the pool has closed its node without draining it.
    #[serde(default)]
    pub(crate) is_cordoned: bool,
}

impl Departure {
    /// Whether a person has asked for it whatever becomes of the work.
    pub(crate) fn is_forced(&self) -> bool {
        self.overrides == PinKind::Keep
    }
}

/// The instances of one service before a drain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Moved {
    /// Those on the drained node.
    pub(crate) here: u32,
    /// Those on all nodes.
    pub(crate) total: u32,
    /// Those of them that were known to work.
    pub(crate) healthy: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Why {
    /// The work does not need it. This alone is called off when work returns.
    Spare,
    /// The pool is to be smaller.
    Surplus,
    Outdated,
    /// It never joined, has been down too long, or could not be made whole.
    Broken,
    Gone,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// Its node takes no new work, and what it has may not be moved.
    Waiting,
    Draining,
    Deleting,
    Purging,
    /// It stays after all.
    Restoring,
}

/// What the machines of one template offer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// Before any work, daemons included, has taken its share.
    pub(crate) capacity: Capacity,
    /// Known once a machine of the template has joined. Until then `capacity` is a generous guess.
    pub(crate) attributes: Option<BTreeMap<String, Learnt>>,
    /// Whether it comes from a node that was seen as it joined, before anyone could have changed it.
    pub(crate) is_firsthand: bool,
}

/// What is known of one attribute of a template's nodes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Learnt {
    /// It follows from how they are made.
    Fact(String),
    /// All have had it, though anyone can change it.
    Label(String),
    /// It has differed between them, or over time.
    Varies,
    /// Each has its own.
    Unique,
}

/// The machines that one shape of work has stayed blocked beside, though they were idle.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rejection {
    /// Their templates' digests, or the address of one that is of no present template. Each has how many instances of the
    /// work were on such machines then.
    pub(crate) templates: BTreeMap<String, u32>,
    /// How many instances had a place anywhere.
    pub(crate) placed: u32,
    /// About when the work was last seen blocked.
    pub(crate) seen: u64,
}

/// A drain whose work did not come to run elsewhere.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedMove {
    pub(crate) why: Why,
    pub(crate) cause: String,
    /// The nodes and the services as they were then, each as a digest. They are dropped once they have changed.
    pub(crate) situation: Option<Situation>,
    /// How many moves have failed in a row.
    pub(crate) count: u32,
    /// No move is tried before this, whatever changes.
    pub(crate) not_before: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Situation {
    pub(crate) nodes: BTreeSet<u32>,
    pub(crate) services: BTreeSet<u32>,
}
