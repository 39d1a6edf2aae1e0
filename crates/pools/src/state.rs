//! What a pool remembers: in the store, and in memory.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{
    Address, Mark, Operation, Spec, Stack,
    scheduler::{Attributes, Room},
};
use serde::{Deserialize, Serialize};

use crate::tags::Tags;

/// One pool in the store. Its JSON form is part of the store's format.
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
pub(crate) struct State {
    /// Whether every source has been listed once. Until then it may have members that it does not know.
    pub(crate) surveyed: bool,
    /// How many machines it aims for.
    pub(crate) size: u32,
    /// Whether a person set that, so that it holds though the work does not call for it.
    pub(crate) manual: bool,
    /// Whether that person wants it even if the work does not fit.
    pub(crate) force: bool,
    /// When it last grew, or was sized by hand.
    pub(crate) grown: u64,
    /// Its latest decision, and why.
    pub(crate) reason: String,
    pub(crate) departures: BTreeMap<Address, Departure>,
    /// What a new machine will offer, by its template's digest.
    pub(crate) profiles: BTreeMap<String, Profile>,
    #[serde(default)]
    pub(crate) tags: Tags,
}

/// One member on its way out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Departure {
    pub(crate) why: Why,
    pub(crate) stage: Stage,
    /// When its drain was ordered.
    pub(crate) began: u64,
    pub(crate) node: Option<String>,
    /// The drain's entry in the journal.
    pub(crate) operation: Option<Operation>,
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
    Draining,
    Deleting,
    Purging,
    /// It stays after all.
    Restoring,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub(crate) room: Room,
    /// Known once a machine of the template has joined. Until then `room` is a generous guess.
    pub(crate) attributes: Option<Attributes>,
}

/// What a pool can do without after a restart. Each timer here delays a deletion or an order, so
/// starting it again is safe.
#[derive(Debug, Clone, Default)]
pub(crate) struct Memory {
    /// Since when each member has been neither ready nor deliberately set aside.
    pub(crate) unready: BTreeMap<Address, u64>,
    /// Since when each has been ready.
    pub(crate) ready: BTreeMap<Address, u64>,
    /// Since when some members have been spare, and the fewest that were.
    pub(crate) spare: Option<(u64, usize)>,
    /// Since when each kind of blocked work, by name and version, has had an idle node that it should fit.
    pub(crate) spurned: BTreeMap<(String, u64), u64>,
    /// By the source's position.
    pub(crate) sources: BTreeMap<usize, Setback>,
    pub(crate) members: BTreeMap<Address, Setback>,
    /// The members whose create failed.
    pub(crate) stillborn: BTreeSet<Address>,
    /// Holds back further departures after one has failed.
    pub(crate) departures: Setback,
    /// What someone who waits for the pool should hear.
    pub(crate) trouble: Option<String>,
    /// The providers at which a person has confirmed that what is missing is gone.
    pub(crate) confirmed: BTreeSet<String>,
}

/// Failures in a row, and the pause that they earn.
#[derive(Debug, Clone, Default)]
pub(crate) struct Setback {
    pub(crate) cause: String,
    pub(crate) count: u32,
    pub(crate) until: u64,
}

impl Setback {
    const LONGEST_PAUSE: u64 = 900;

    /// Failures that come together count as one.
    pub(crate) fn suffer(&mut self, cause: String, now: u64, first_pause: u64) {
        if !self.holds(now) {
            self.until = now + Self::LONGEST_PAUSE.min(first_pause << self.count.min(10));
            self.count += 1;
        }
        self.cause = cause;
    }

    pub(crate) fn holds(&self, now: u64) -> bool {
        now < self.until
    }
}
