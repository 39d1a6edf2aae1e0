//! What a pool does next. Everything here is a pure function of what is declared, remembered and seen.
//!
//! A round changes the pool's state and gives orders. The state is stored before the orders are
//! carried out, and the next round goes by what it then sees, so a crash anywhere needs no recovery.

mod depart;
mod fit;
mod grow;
mod roster;
mod shrink;
mod upkeep;

use drover_core::{
    Address, Operation, Stack,
    ownership::Claim,
    scheduler::{Cluster, Node, NodeOrder, Pending},
};

pub use self::roster::Phase;
pub(crate) use self::{
    depart::is_vacated,
    roster::{Member, is_node_of},
    upkeep::SOURCE_PAUSE,
};
use crate::{
    census::Census,
    spec::Pool,
    state::{Fate, Memory, State},
};

/// All that a round goes by.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) stack: &'a Stack,
    pub(crate) pool: &'a Pool,
    pub(crate) fate: Fate,
    pub(crate) census: &'a Census,
    /// The scheduler's nodes and work, or why they are not known. Nothing if the pool has no scheduler.
    pub(crate) cluster: Option<Result<&'a Cluster, &'a str>>,
    /// Whether it may decide what nobody has asked for.
    pub(crate) automatic: bool,
    /// The piece of work that is this process. Its node is never drained.
    pub(crate) own_workload: Option<&'a str>,
    /// In Unix seconds.
    pub(crate) now: u64,
}

impl<'a> View<'a> {
    fn nodes(&self) -> &'a [Node] {
        self.cluster.and_then(Result::ok).map_or(&[], |cluster| &cluster.nodes)
    }

    fn blindness(&self) -> Option<&'a str> {
        self.cluster?.err()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Order {
    /// Make a machine from the source at this position.
    Create(usize),
    /// Find out how large a machine from that source is.
    Measure(usize),
    /// Finish making this member.
    Complete(Address),
    /// Record this member, which carries its mark.
    Enrol(Address),
    /// Write the mark on it.
    Adopt(Address),
    /// Drop its record, since it is no longer ours.
    Forget(Address),
    /// Take the mark off it.
    Release(Address),
    /// Delete it, unless its node turns out to have work after all.
    Delete(Address, Option<String>),
    /// Send this to its node.
    Node(Address, String, NodeOrder),
}

#[derive(Default)]
pub(crate) struct Decision {
    pub(crate) orders: Vec<Order>,
    /// What was decided and why, for the events.
    pub(crate) reasons: Vec<String>,
    /// Lines for the journal.
    pub(crate) journal: Vec<(Operation, String)>,
    /// What it is waiting for, or what is in its way.
    pub(crate) waits: Vec<String>,
    /// Why it cannot do what was asked of it, if waiting will not help.
    pub(crate) stuck: Option<String>,
    /// Whether it has its size, and nothing is under way.
    pub(crate) settled: bool,
    /// The pieces of blocked work that it could hold.
    pub(crate) demand: u32,
}

struct Round<'a, 'b> {
    view: View<'a>,
    members: Vec<Member<'a>>,
    /// The sources of the machines that this round has ordered.
    ordered: Vec<usize>,
    state: &'b mut State,
    memory: &'b mut Memory,
    decision: Decision,
}

/// One round. What the pool takes on of the `pending` work is taken out, so that no other pool orders for it too.
pub(crate) fn decide<'a>(
    view: View<'a>,
    state: &mut State,
    memory: &mut Memory,
    pending: &mut [Pending],
) -> (Decision, Vec<Member<'a>>) {
    let members = roster::roster(&view, state);
    let mut round =
        Round { view, members, ordered: Vec::new(), state, memory, decision: Decision::default() };
    if round.survey() {
        let size = round.state.size;
        round.keep_books();
        round.advance_departures();
        match (view.fate, view.pool.paused, view.pool.dry_run) {
            (Fate::Release, ..) => round.release(),
            (Fate::Keep, true, _) => round.decision.waits.push("it is paused".to_owned()),
            (Fate::Keep, _, true) => round.rehearse(pending),
            _ => round.steer(pending),
        }
        round.conclude();
        if view.fate == Fate::Delete {
            // The destroy may yet be called off.
            round.state.size = size;
        }
    }
    (round.decision, round.members)
}

/// How the pool stands, with nothing decided.
pub(crate) fn observe<'a>(view: View<'a>, state: &mut State) -> (Decision, Vec<Member<'a>>) {
    let (members, memory) = (roster::roster(&view, state), &mut Memory::default());
    let mut round =
        Round { view, members, ordered: Vec::new(), state, memory, decision: Decision::default() };
    if round.survey() {
        round.conclude();
    }
    (round.decision, round.members)
}

impl Round<'_, '_> {
    fn active(&self) -> usize {
        self.members.iter().filter(|member| member.is_active()).count() + self.ordered.len()
    }

    fn outdated(&self) -> usize {
        let rolls = self.view.pool.budget() > 0 && self.view.fate == Fate::Keep;
        self.members.iter().filter(|member| rolls && member.is_active() && member.machine.outdated).count()
    }

    /// The members that no source's `max` sends away.
    fn kept(&self) -> usize {
        self.active() - self.misplaced()
    }

    fn because(&mut self, reason: String) {
        self.state.reason.clone_from(&reason);
        self.decision.reasons.push(reason);
    }

    /// Notes what stands in the way of what was asked.
    fn obstacle(&mut self, cause: String) {
        self.decision.waits.push(cause.clone());
        self.decision.stuck.get_or_insert(cause);
    }

    /// Whether all that may be a member has been seen. The first time, the pool's size is what it finds.
    fn survey(&mut self) -> bool {
        let census = self.view.census;
        if census.starting {
            self.decision.waits.push("its providers have yet to be listed".to_owned());
        } else if let Some((provider, cause)) = census.closed.iter().next().filter(|_| !self.state.surveyed) {
            self.obstacle(format!("it may have machines at `{provider}`, which cannot be listed: {cause}"));
        } else if census.overrun && !self.state.surveyed {
            self.obstacle(census.objections.join("; "));
        } else if !self.state.surveyed {
            self.resume_drains();
            self.state.surveyed = true;
            if !self.state.manual {
                self.state.size = self.active() as u32;
                self.state.reason = format!("it found {}", machines(self.active()));
            }
        } else if !self.state.manual {
            // What the survey missed, as on a dead node, is no surplus.
            let late = census.machines.iter().filter(|machine| machine.claim == Claim::Marked).count();
            let found = self.active().min(self.state.size as usize + late) as u32;
            if found > self.state.size {
                self.state.size = found;
                self.state.reason = format!("it found {}", machines(self.active()));
            }
        }
        self.state.surveyed && !census.starting
    }

    fn steer(&mut self, pending: &mut [Pending]) {
        let View { pool, fate, automatic, .. } = self.view;
        self.mend();
        let nomad = pool
            .nomad
            .as_ref()
            .filter(|nomad| automatic && fate == Fate::Keep && nomad.autoscale != Some(false));
        let follows_work = nomad.is_some() && self.view.blindness().is_none();
        if follows_work && !self.state.manual && self.outdated() == 0 {
            // An order that failed is made again only if the work still calls for it.
            self.state.size = self.active() as u32;
        }
        // Outdated machines that are never replaced may be more than their source allows.
        let most =
            if pool.budget() == 0 { pool.most().max(self.kept() as u32).min(pool.max) } else { pool.most() };
        let (min, max) = if fate == Fate::Keep { (pool.min.min(most), most) } else { (0, 0) };
        let size = self.state.size.clamp(min, max);
        match std::mem::replace(&mut self.state.size, size) {
            _ if fate != Fate::Keep => self.state.reason = "it is being deleted".to_owned(),
            was if was < size => self.state.reason = format!("its `min` is {min}"),
            was if was > size => self.state.reason = format!("its `max` is {max}"),
            _ => {}
        }
        self.fill();
        if follows_work {
            self.meet_demand(pending);
            self.meet_target();
        }
        self.trim();
        if follows_work {
            self.shed_spares();
        }
    }

    /// Decides as [`Round::steer`] does, and keeps only the reasons.
    fn rehearse(&mut self, pending: &[Pending]) {
        let (state, members, orders) = (self.state.clone(), self.members.clone(), self.decision.orders.len());
        let (reasons, lines) = (self.decision.reasons.len(), self.decision.journal.len());
        self.steer(&mut pending.to_vec());
        let mut would: Vec<Order> = self.decision.orders.split_off(orders);
        would.retain(|order| matches!(order, Order::Measure(_)));
        self.decision.orders.extend(would);
        self.decision.journal.truncate(lines);
        let would = self.decision.reasons.split_off(reasons).join("; ");
        (*self.state, self.members, self.ordered, self.decision.stuck) = (state, members, Vec::new(), None);
        let reason = format!("dry run: {}", if would.is_empty() { "nothing to do" } else { &would });
        if self.state.reason != reason {
            self.because(reason);
        }
    }

    fn conclude(&mut self) {
        let View { pool, fate, census, .. } = self.view;
        let coming = |phase: Phase| self.members.iter().filter(|member| member.phase == phase).count();
        let counts = [
            (coming(Phase::Creating) + self.ordered.len(), "being made"),
            (coming(Phase::Booting), "booting"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        self.decision.waits.extend(counts.map(|(count, doing)| format!("{} {doing}", machines(count))));
        self.decision
            .waits
            .extend(self.view.blindness().map(|cause| format!("Nomad cannot be read: {cause}")));
        self.decision
            .waits
            .extend(census.closed.iter().map(|(provider, cause)| format!("`{provider}`: {cause}")));
        self.decision.waits.extend(census.objections.iter().cloned());
        let working = !self.decision.orders.is_empty() || census.machines.iter().any(|machine| machine.busy);
        let shaped = match fate {
            Fate::Keep => {
                pool.is_idle()
                    || (self.active() == self.state.size as usize
                        && self.outdated() == 0
                        && coming(Phase::Creating) == 0)
            }
            _ => self.members.is_empty(),
        };
        self.decision.settled = shaped && !working && self.state.departures.is_empty();
        let draining = self.view.blindness().is_none()
            && self.members.iter().any(|member| member.phase == Phase::Draining);
        let stuck = self.memory.trouble.clone().or(self.decision.stuck.take());
        self.decision.stuck = stuck.filter(|_| !working && !draining && !self.decision.settled);
    }
}

fn machines(count: usize) -> String {
    format!("{count} machine{}", if count == 1 { "" } else { "s" })
}
