//! Which members may go, and in which order.

use std::cmp::Reverse;

use drover_core::{
    Action,
    ownership::Claim,
    scheduler::{Node, NodeState, PinKind, Role, Room, Strategy},
};

use super::{
    Member, Order, Phase, Round,
    fit::{Remainder, percent},
    some_of,
    stages::TRIES,
};
use crate::{census::Presence, state::Fate};

/// For how long a fresh read of a machine says whether its provider protects it.
pub(super) const INSPECTION_LIFE: u64 = 15;
/// How long members that have been read wait for the others of their choice.
const INSPECTION_WAIT: u64 = 5;

#[derive(Default)]
pub(super) struct Choice {
    /// Their positions.
    pub(super) chosen: Vec<usize>,
    /// Why others were passed over.
    pub(super) obstacles: Vec<String>,
}

impl<'a> Round<'a, '_> {
    fn strategy(&self) -> Strategy {
        self.view.scheduling().map(|scheduling| scheduling.strategy).unwrap_or_default()
    }

    /// By how many the source at `at` is above its own `max`.
    fn excess(&self, at: usize) -> usize {
        let Some(max) = self.view.pool.sources[at].max else { return 0 };
        let current = self.count(|member| {
            let is_going = member.machine.outdated || member.is_unwanted || member.has_failed();
            member.is_active() && member.machine.source == Some(at) && !is_going
        });
        current.saturating_sub(max as usize)
    }

    /// How many members must go whatever the size: those above their source's `max`, and those named by a person.
    pub(super) fn misplaced(&self) -> usize {
        let unwanted = self.count(|member| member.is_active() && member.is_unwanted);
        unwanted + (0..self.view.pool.sources.len()).map(|at| self.excess(at)).sum::<usize>()
    }

    /// Whether it is `member`, or one like it, that has to go.
    pub(super) fn is_due(&self, member: &Member<'_>) -> bool {
        member.is_unwanted
            || (member.machine.outdated && self.view.pool.budget() > 0)
            || member.machine.source.is_some_and(|source| self.excess(source) > 0)
    }

    /// The services that have no instance but the one on `node`.
    pub(super) fn sole_instances(&self, node: &Node) -> Vec<String> {
        let names = node.services().map(|workload| &workload.needs.name);
        names.filter(|name| self.instances(name).live == 1).cloned().collect()
    }

    /// Whether the pool is in a position to remove `member`, whatever is on it.
    pub(super) fn can_remove(&self, member: &Member<'_>) -> bool {
        let (machine, external) = (member.machine, self.view.pool.external.as_ref());
        let is_someone_elses = member.node.is_some_and(|node| {
            let is_set_aside = match (node.state, external) {
                (NodeState::Disconnected, Some(_)) => true,
                (NodeState::Ready, Some(external)) => external.spare_ineligible && !node.eligible,
                _ => false,
            };
            is_set_aside || (node.state == NodeState::Ready && node.is_draining())
        });
        let mut workloads = member.node.into_iter().flat_map(|node| &node.workloads);
        matches!(machine.presence, Presence::Running | Presence::Stopped)
            && machine.claim == Claim::Recorded
            && !machine.busy
            && machine
                .record
                .unfinished
                .as_ref()
                .is_none_or(|left| matches!(left.action, Action::Update | Action::Delete))
            && !is_someone_elses
            && !workloads.any(|workload| Some(&*workload.id) == self.view.own_workload)
            && !self.state.departures.contains_key(member.address())
    }

    fn rank_by_strategy(&self, node: &Node) -> u64 {
        let (used, offered) = (node.used(), node.capacity.room);
        match self.strategy() {
            Strategy::NewestCreateIndex => u64::MAX - node.seniority,
            Strategy::OldestCreateIndex => node.seniority,
            _ => {
                let (cpu, memory) = (Room::new(used.cpu, 0), Room::new(0, used.memory));
                (percent(cpu, offered) + percent(memory, offered)).div_ceil(2)
            }
        }
    }

    /// The positions of the members that count towards the size and could be removed, in the order in which they should.
    pub(super) fn candidates(&self) -> Vec<usize> {
        let rank = |at: &usize| {
            let member = &self.members[*at];
            let is_silent = member.node.is_some_and(|node| node.state == NodeState::Disconnected);
            let urgency = match member.phase {
                _ if member.is_unwanted => 0,
                Phase::Down => 1,
                Phase::Unknown if is_silent => 1,
                _ if self.is_due(member) => 2,
                _ => 3,
            };
            let causes_outage = self.view.pool.external.is_none()
                && member.node.is_some_and(|node| !self.sole_instances(node).is_empty());
            let phase =
                [Phase::Booting, Phase::Ready, Phase::Ineligible].iter().position(|one| *one == member.phase);
            let id = member.machine.record.id.as_deref().unwrap_or_default();
            (
                urgency,
                causes_outage,
                phase.unwrap_or(usize::MAX),
                Reverse(member.machine.source.unwrap_or(usize::MAX)),
                member.node.map(|node| self.rank_by_strategy(node)),
                Reverse((id.len(), id)),
            )
        };
        let mut candidates: Vec<usize> = (0..self.members.len()).collect();
        candidates.retain(|at| self.members[*at].is_active() && self.can_remove(&self.members[*at]));
        candidates.sort_by_cached_key(rank);
        candidates
    }

    /// Whether the strategy lets `member` go when the pool shrinks.
    pub(super) fn is_selectable(&self, member: &Member<'_>) -> bool {
        let workloads = member.node.into_iter().flat_map(|node| &node.workloads);
        let mut live = workloads.filter(|workload| workload.is_live());
        match self.strategy() {
            Strategy::Empty => live.next().is_none(),
            Strategy::EmptyIgnoreSystem => live.all(|workload| workload.role == Role::Daemon),
            _ => true,
        }
    }

    /// The other nodes, with the work of the members that are leaving already, `except` one, moved to them.
    pub(super) fn remainder(&self, except: Option<&Node>) -> Remainder<'a> {
        let mut rest = Remainder::new(self.view.nodes());
        for node in self.members.iter().filter(|member| member.is_leaving()).filter_map(|member| member.node)
        {
            if except.is_none_or(|except| except.id != node.id) {
                // If its work does not fit, that is for its own departure to find.
                let _ = rest.remove(node);
            }
        }
        rest
    }

    /// Takes `member` out of `rest` if its work can be moved there. The error is why it cannot.
    pub(super) fn move_work(&self, member: &Member<'a>, rest: &mut Remainder<'a>) -> Result<(), String> {
        let Some(node) = member.node else { return Ok(()) };
        if node.services().next().is_some()
            && let Some(cause) = self.failed_move()
        {
            return Err(cause);
        }
        // With no deadline, a drain would wait for ever for such a service.
        if let Some(cluster) = self.view.known_cluster()
            && self.view.scheduling().is_some_and(|scheduling| scheduling.drain_deadline.is_none())
        {
            for name in node.services().map(|workload| &workload.needs.name) {
                let (live, quorum) =
                    (self.instances(name).live, cluster.services.get(name).map_or(0, |one| one.quorum));
                if live < quorum {
                    let (host, scheduler) = (member.name(), self.view.scheduler());
                    return Err(format!(
                        "{name} on {host} has {live} instances, and {scheduler} moves none with fewer than {quorum}"
                    ));
                }
            }
        }
        rest.remove(node)
            .map_err(|(work, cause)| format!("{work} on {} would fit nowhere else: {cause}", member.name()))
    }

    /// Up to `most` of `candidates` with which nothing is lost, and whose work fits on the nodes that stay. `allows` is
    /// asked about each, with those chosen before it.
    pub(super) fn choose(
        &self,
        candidates: &[usize],
        most: usize,
        allows: impl Fn(usize, &[usize]) -> bool,
    ) -> Choice {
        let mut choice = Choice::default();
        if most == 0 || candidates.is_empty() {
            return choice;
        }
        let mut rest = self.remainder(None);
        for at in candidates.iter().copied() {
            let member = &self.members[at];
            if choice.chosen.len() == most {
                break;
            } else if member.is_kept() {
                let causes = member.kept_by(PinKind::default());
                choice.obstacles.push(format!("{} has {}", member.name(), some_of(&causes, " and ")));
            } else if allows(at, &choice.chosen) {
                match self.move_work(member, &mut rest) {
                    Ok(()) => choice.chosen.push(at),
                    Err(cause) if choice.obstacles.contains(&cause) => {}
                    Err(cause) => choice.obstacles.push(cause),
                }
            }
        }
        choice
    }

    /// Has the member at `at` read afresh, unless that has just failed.
    pub(super) fn inspect(&mut self, at: usize) {
        let (address, name) = (self.members[at].address(), self.members[at].name());
        match self.memory.members.get(address).filter(|setback| setback.holds(self.view.now)) {
            None => self.decision.orders.push(Order::Inspect(address.clone())),
            Some(setback) if setback.count < TRIES => self.wait_for(format!("{name} is being read again")),
            Some(setback) => self.obstacle(format!("{name} cannot be read, so it stays: {}", setback.cause)),
        }
    }

    /// Those of `chosen` whose protection has just been read. The others are read now, and are waited for a moment. The
    /// inventory may be minutes old, and a drain for a machine that then cannot be deleted moves work for nothing.
    pub(super) fn freshly_read(&mut self, chosen: &[usize]) -> Vec<usize> {
        let (pool, now) = (self.view.pool, self.view.now);
        // A destroy has no choice to make, and an external autoscaler's call has just listed them.
        if self.view.fate == Fate::Delete || pool.dry_run || pool.external.is_some() {
            return chosen.to_vec();
        }
        let (mut fresh, mut oldest) = (Vec::new(), now);
        for at in chosen.iter().copied() {
            match self.memory.inspections.get(self.members[at].address()) {
                Some((read, _)) if now < read + INSPECTION_LIFE => {
                    oldest = oldest.min(*read);
                    fresh.push(at);
                }
                _ => self.inspect(at),
            }
        }
        if fresh.len() == chosen.len() || now >= oldest + INSPECTION_WAIT { fresh } else { Vec::new() }
    }
}
