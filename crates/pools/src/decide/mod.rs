//! What a pool does next. Everything here is a pure function of what is declared, remembered and seen.
//!
//! A round changes the pool's state and gives orders. The state is stored before the orders are
//! carried out, and the next round goes by what it then sees, so a crash anywhere needs no recovery.

mod backstop;
mod demand;
mod depart;
mod drain;
mod fit;
mod grow;
mod history;
mod offers;
mod repair;
mod report;
mod roster;
mod select;
mod shrink;
mod stages;
mod template;
#[cfg(test)]
mod tests;
mod upkeep;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use drover_core::{
    Address, Operation, Stack,
    ownership::Claim,
    scheduler::{Cluster, Node, NodeOrder, NodeState, Pending, Scheduling, WorkloadState},
};

pub use self::roster::Phase;
pub(crate) use self::{
    backstop::withhold_moving_work,
    drain::Clearance,
    repair::SOURCE_PAUSE,
    roster::{Member, PROTECTION, is_node_of},
};
use crate::{
    census::Census,
    memory::Memory,
    spec::Pool,
    state::{Entry, Fate, Stage, State, Why},
};

/// All that a round goes by.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) stack: &'a Stack,
    pub(crate) address: &'a Address,
    pub(crate) pool: &'a Pool,
    pub(crate) fate: Fate,
    pub(crate) census: &'a Census,
    /// The scheduler's nodes and work, or why they are not known. Nothing if the pool has no scheduler.
    pub(crate) cluster: Option<Result<&'a Cluster, &'a str>>,
    pub(crate) neighbours: &'a Neighbours,
    /// Whether it may decide what nobody has asked for.
    pub(crate) automatic: bool,
    /// The piece of work that is this process. Its node is never drained.
    pub(crate) own_workload: Option<&'a str>,
    /// In Unix seconds.
    pub(crate) now: u64,
}

/// What other pools look after.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// The IDs of their members' nodes.
    pub(crate) nodes: BTreeSet<String>,
    /// The names of the blocked work that they could hold.
    pub(crate) work: BTreeSet<String>,
}

impl Neighbours {
    /// The nodes of the pools in `all` other than `own`.
    pub(crate) fn of(own: &Entry, all: &[Entry]) -> Self {
        let others = all.iter().filter(|other| (&other.stack, &other.address) != (&own.stack, &own.address));
        let nodes =
            others.flat_map(|other| other.state.members.values()).filter_map(|member| member.node.clone());
        Self { nodes: nodes.collect(), work: BTreeSet::new() }
    }
}

impl<'a> View<'a> {
    fn scheduling(&self) -> Option<&'a Scheduling> {
        self.pool.scheduling.as_ref()
    }

    /// What messages call its scheduler.
    fn scheduler(&self) -> &'static str {
        self.scheduling().map_or("its scheduler", |scheduling| scheduling.product)
    }

    fn known_cluster(&self) -> Option<&'a Cluster> {
        self.cluster?.ok()
    }

    fn nodes(&self) -> &'a [Node] {
        self.known_cluster().map_or(&[], |cluster| &cluster.nodes)
    }

    fn node(&self, id: Option<&String>) -> Option<&'a Node> {
        let id = id?;
        self.nodes().iter().find(|node| node.id == *id)
    }

    fn scheduler_error(&self) -> Option<&'a str> {
        self.cluster?.err()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Order {
    /// Make a machine from the source at this position.
    Create(usize),
    /// Find out how large a machine from that source is.
    Measure(usize),
    /// Read this member afresh, for whether its provider protects it.
    Inspect(Address),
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
    /// Delete it, unless a last look at its node finds more than was cleared.
    Delete { member: Address, node: Option<String>, clearance: Clearance },
    /// Send `order` to its node. A drain is sent only if a last look finds no more than was cleared.
    Node { member: Address, node: String, order: NodeOrder, clearance: Clearance },
}

#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub(crate) orders: Vec<Order>,
    /// What was decided and why, for the events.
    pub(crate) events: Vec<String>,
    /// Lines for the journal.
    pub(crate) journal: Vec<(Operation, String)>,
    /// Why it is as it is now.
    pub(crate) reason: String,
    /// What it is waiting for, or what is in its way.
    pub(crate) waits: Vec<String>,
    /// Why it cannot do what was asked of it, if waiting will not help.
    pub(crate) stuck: Option<String>,
    /// What it has stopped for until a person has looked.
    pub(crate) alarm: Option<String>,
    /// Whether it has its size, and nothing is under way.
    pub(crate) settled: bool,
    /// Whether it has its size, and at most waits for nodes that a roll has closed.
    pub(crate) sized: bool,
    /// The instances of blocked work that it could hold.
    pub(crate) demand: u32,
    /// The names of that work.
    pub(crate) claimed: BTreeSet<String>,
    /// The instances of blocked work that no machine of its would hold.
    pub(crate) refused: u32,
}

/// The instances of one piece of work on the nodes that answer.
#[derive(Clone, Copy, Default)]
struct Instances {
    /// Those that have not been told to stop.
    live: u32,
    running: u32,
    healthy: u32,
}

struct Round<'a, 'b> {
    view: View<'a>,
    members: Vec<Member<'a>>,
    /// The sources of the machines that this round has ordered.
    ordered: Vec<usize>,
    /// The positions of the members that blocked work may yet land on.
    awaited: BTreeSet<usize>,
    /// Why it deletes nothing by itself, if most of its nodes are silent.
    brake: Option<String>,
    instances: OnceCell<BTreeMap<&'a str, Instances>>,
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
    let mut round = Round::new(view, state, memory);
    if round.survey() {
        let size = round.state.size;
        round.remember();
        round.keep_books();
        round.advance_departures();
        match view.fate {
            Fate::Release => round.release(),
            _ if round.state.paused => {}
            Fate::Keep if view.pool.paused => {}
            Fate::Keep if view.pool.dry_run => round.rehearse(pending),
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

/// How the pool stands, with nothing decided. The caller does not store `state`.
pub(crate) fn observe<'a>(view: View<'a>, state: &mut State) -> (Decision, Vec<Member<'a>>) {
    let mut memory = Memory::default();
    let mut round = Round::new(view, state, &mut memory);
    if round.survey() {
        round.remember();
        round.describe_departures();
        if round.is_autoscaled() {
            round.assess_demand();
        }
        round.conclude();
    }
    (round.decision, round.members)
}

impl<'a, 'b> Round<'a, 'b> {
    fn new(view: View<'a>, state: &'b mut State, memory: &'b mut Memory) -> Self {
        Self {
            view,
            members: roster::roster(&view, state),
            ordered: Vec::new(),
            awaited: BTreeSet::new(),
            brake: None,
            instances: OnceCell::new(),
            decision: Decision { reason: "its machines are being counted".to_owned(), ..Decision::default() },
            state,
            memory,
        }
    }

    fn count(&self, holds: impl Fn(&Member<'a>) -> bool) -> usize {
        self.members.iter().filter(|member| holds(member)).count()
    }

    fn active(&self) -> usize {
        self.count(Member::is_active) + self.ordered.len()
    }

    fn outdated(&self) -> usize {
        let rolls = self.view.pool.budget() > 0 && self.view.fate == Fate::Keep;
        self.count(|member| rolls && member.is_active() && member.machine.outdated)
    }

    fn instances(&self, name: &str) -> Instances {
        let all = self.instances.get_or_init(|| {
            let mut all: BTreeMap<&str, Instances> = BTreeMap::new();
            let nodes = self.view.nodes().iter().filter(|node| node.state == NodeState::Ready);
            for workload in nodes.flat_map(|node| &node.workloads).filter(|workload| workload.is_live()) {
                let instances = all.entry(&workload.needs.name).or_default();
                instances.live += 1;
                instances.running += u32::from(workload.state == WorkloadState::Running);
                instances.healthy += u32::from(workload.is_healthy);
            }
            all
        });
        all.get(name).copied().unwrap_or_default()
    }

    fn has_departure(&self, holds: impl Fn(Why, Stage) -> bool) -> bool {
        self.state.departures.values().any(|departure| holds(departure.why, departure.stage))
    }

    /// Whether it is declared to follow the work.
    fn is_autoscaled(&self) -> bool {
        self.view.fate == Fate::Keep && self.view.scheduling().is_some_and(|scheduling| scheduling.autoscale)
    }

    fn announce(&mut self, event: String) {
        self.decision.events.push(event);
    }

    fn wait_for(&mut self, what: String) {
        if !self.decision.waits.contains(&what) {
            self.decision.waits.push(what);
        }
    }

    /// Notes what stands in the way of what was asked.
    fn obstacle(&mut self, cause: String) {
        self.wait_for(cause.clone());
        self.decision.stuck.get_or_insert(cause);
    }

    /// Whether all that may be a member has been seen. The first time, the pool's size is what it finds.
    fn survey(&mut self) -> bool {
        let census = self.view.census;
        if census.starting {
            self.wait_for("its providers have yet to be listed".to_owned());
        } else if !self.state.surveyed
            && let Some((provider, cause)) = census.closed.iter().next()
        {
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
        self.repair();
        let follows_work =
            self.view.automatic && self.is_autoscaled() && self.view.scheduler_error().is_none();
        if follows_work && !self.state.manual && self.outdated() + self.misplaced() == 0 {
            // An order that failed is made again only if the work still calls for it.
            self.state.size = (self.active() - self.replacements_under_way()) as u32;
        }
        self.keep_within_limits();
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

    fn keep_within_limits(&mut self) {
        let pool = self.view.pool;
        let mut max = pool.most();
        if pool.budget() == 0 {
            // Outdated machines that are never replaced may be more than their source allows.
            max = max.max((self.active() - self.misplaced()) as u32).min(pool.max);
        }
        let min = pool.min.min(max);
        if self.view.fate != Fate::Keep {
            self.state.size = 0;
            self.state.reason = "it is being deleted".to_owned();
        } else if self.state.size < min {
            self.state.size = min;
            self.state.reason = format!("its `min` is {min}");
        } else if self.state.size > max {
            self.state.size = max;
            self.state.reason = format!("its `max` is {max}");
        }
    }

    /// Decides as [`Round::steer`] does, and keeps only the words.
    fn rehearse(&mut self, pending: &[Pending]) {
        let (state, members) = (self.state.clone(), self.members.clone());
        let orders = self.decision.orders.len();
        let events = self.decision.events.len();
        let lines = self.decision.journal.len();
        self.steer(&mut pending.to_vec());

        let mut measurements = self.decision.orders.split_off(orders);
        measurements.retain(|order| matches!(order, Order::Measure(_)));
        self.decision.orders.extend(measurements);
        self.decision.journal.truncate(lines);
        self.decision.stuck = None;
        self.decision.claimed.clear();
        self.ordered.clear();
        self.members = members;
        *self.state = state;

        let would = self.decision.events.split_off(events).join("; ");
        let rehearsal = format!("dry run: {}", if would.is_empty() { "nothing to do" } else { &would });
        if self.memory.rehearsal != rehearsal {
            self.memory.rehearsal.clone_from(&rehearsal);
            self.announce(rehearsal);
        }
    }
}

fn machines(count: usize) -> String {
    format!("{count} machine{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are.
fn some_of(items: &[String], separator: &str) -> String {
    const SHOWN: usize = 5;
    let shown = items[..items.len().min(SHOWN)].join(separator);
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}

fn duration(seconds: u64) -> String {
    humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string()
}
