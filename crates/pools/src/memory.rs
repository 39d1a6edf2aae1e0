//! What a pool can do without after a restart. Each timer here delays a deletion or an order, so starting it again is
//! safe. Times are Unix seconds.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::Address;

#[derive(Debug, Clone, Default)]
pub(crate) struct Memory {
    pub(crate) timers: Timers,
    /// Since when some members have been spare, and the fewest that were.
    pub(crate) spare: Option<(u64, usize)>,
    /// By the source's position.
    pub(crate) sources: BTreeMap<usize, Setback>,
    pub(crate) members: BTreeMap<Address, Setback>,
    /// When each member was last read afresh, and whether its provider protected it then.
    pub(crate) inspections: BTreeMap<Address, (u64, bool)>,
    /// Holds back further departures after one has failed.
    pub(crate) departures: Setback,
    /// What someone who waits for the pool should hear.
    pub(crate) trouble: Option<String>,
    /// The providers at which a person has confirmed that what is missing is gone.
    pub(crate) confirmed: BTreeSet<String>,
    /// What a dry run last said that it would do.
    pub(crate) rehearsal: String,
    /// The alarm that was last announced.
    pub(crate) alarm: Option<String>,
}

/// What has been observed, which a person's request does not make untrue.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timers {
    /// Since when each member has been booting, down or silent.
    pub(crate) unready: BTreeMap<Address, u64>,
    /// Since when each has been ready.
    pub(crate) ready: BTreeMap<Address, u64>,
    /// The members whose nodes were seen in the last round.
    pub(crate) in_sight: BTreeSet<Address>,
    /// When each last had data that kept it.
    pub(crate) had_data: BTreeMap<Address, u64>,
    /// Since when each shape of blocked work has had a ready member that might take it.
    pub(crate) offers: BTreeMap<(String, Address), u64>,
    pub(crate) drains: BTreeMap<Address, DrainWatch>,
    /// The members whose create failed.
    pub(crate) stillborn: BTreeSet<Address>,
    /// Why the latest machine did not join, until another does.
    pub(crate) join_failure: Option<String>,
}

/// How one drain is getting on.
#[derive(Debug, Clone, Default)]
pub(crate) struct DrainWatch {
    /// The instances that are still on its node, daemons aside.
    pub(crate) left: usize,
    /// When that number last changed.
    pub(crate) since: u64,
    /// When it was last sent again.
    pub(crate) nudged: u64,
    /// Since when its work has been blocked.
    pub(crate) blocked: Option<u64>,
    /// Since when all its work has run elsewhere.
    pub(crate) arrived: Option<u64>,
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
