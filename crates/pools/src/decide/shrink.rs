//! Chooses the members that go: above the pool's size, outdated, or spare.

use std::cmp::Reverse;

use drover_core::{
    Action,
    ownership::Claim,
    scheduler::{Node, Room},
};

use super::{Member, Order, Phase, Round, fit::Remainder, grow::percent, machines};
use crate::{
    census::Presence,
    spec::Strategy,
    state::{Fate, Stage, Why},
};

/// The end of a paid hour in which a spare machine goes.
const LAST_MINUTES: u64 = 300;

fn is_idle(node: &Node) -> bool {
    node.workloads.iter().all(|workload| workload.system || workload.stopping)
}

impl<'a> Round<'a, '_> {
    fn strategy(&self) -> Strategy {
        self.view.pool.nomad.as_ref().map(|nomad| nomad.node_selector_strategy).unwrap_or_default()
    }

    /// By how many its sources are above their own `max`.
    fn excess(&self, at: usize) -> usize {
        let current = self.members.iter().filter(|member| {
            member.is_active() && member.machine.source == Some(at) && !member.machine.outdated
        });
        self.view.pool.sources[at].max.map_or(0, |max| current.count().saturating_sub(max as usize))
    }

    pub(super) fn misplaced(&self) -> usize {
        (0..self.view.pool.sources.len()).map(|at| self.excess(at)).sum()
    }

    /// The positions of the members that could go, in the order in which they should.
    fn candidates(&self) -> Vec<usize> {
        let hosts_us =
            |node: &Node| node.workloads.iter().any(|workload| Some(&*workload.id) == self.view.own_workload);
        let can_go = |member: &Member<'_>| {
            let set_aside = member.phase == Phase::Ineligible
                && (self.view.pool.spare_ineligible || member.node.is_some_and(Node::is_draining));
            matches!(member.phase, Phase::Booting | Phase::Ready | Phase::Ineligible | Phase::Down)
                && matches!(member.machine.presence, Presence::Running | Presence::Stopped)
                && (member.machine.claim, member.machine.busy, set_aside) == (Claim::Recorded, false, false)
                && member.machine.record.unfinished.as_ref().is_none_or(|left| left.action == Action::Update)
                && !member.node.is_some_and(hosts_us)
                && !self.state.departures.contains_key(member.address())
        };
        let rank = |at: &usize| {
            let Member { machine, node, phase } = &self.members[*at];
            let rolls = self.view.pool.budget() > 0 && machine.outdated;
            let tier = match phase {
                Phase::Down => 0,
                _ if rolls || machine.source.is_some_and(|source| self.excess(source) > 0) => 1,
                Phase::Booting => 2,
                Phase::Ready => 3,
                _ => 4,
            };
            let by_strategy = node.map(|node| match self.strategy() {
                Strategy::NewestCreateIndex => u64::MAX - node.seniority,
                Strategy::OldestCreateIndex => node.seniority,
                _ => {
                    let Room { cpu, memory, .. } = node.used();
                    (percent(Room::new(cpu, 0), node.room) + percent(Room::new(0, memory), node.room))
                        .div_ceil(2)
                }
            });
            let id = machine.record.id.as_deref().unwrap_or_default();
            (tier, Reverse(machine.source.unwrap_or(usize::MAX)), by_strategy, Reverse((id.len(), id)))
        };
        let mut candidates: Vec<usize> =
            (0..self.members.len()).filter(|at| can_go(&self.members[*at])).collect();
        candidates.sort_by_cached_key(rank);
        candidates
    }

    /// Whether the strategy lets `member` go. Those that drain no work hold only for a pool that shrinks.
    fn is_selectable(&self, member: &Member<'_>) -> bool {
        let live =
            || member.node.into_iter().flat_map(|node| &node.workloads).filter(|workload| !workload.stopping);
        match self.strategy() {
            Strategy::Empty => live().next().is_none(),
            Strategy::EmptyIgnoreSystem => live().all(|workload| workload.system),
            _ => true,
        }
    }

    /// Up to `most` of `candidates` whose work, with that of the members which are leaving already, fits
    /// elsewhere. Also what the first that does not fit is held by.
    fn choose(
        &self,
        candidates: impl Iterator<Item = usize>,
        most: usize,
        mut allows: impl FnMut(&Member<'a>) -> bool,
    ) -> (Vec<usize>, Option<String>) {
        let mut rest = Remainder::new(self.view.nodes());
        for node in self.members.iter().filter(|member| !member.is_active()).filter_map(|member| member.node)
        {
            rest = rest.without(node).unwrap_or(rest);
        }
        let (mut chosen, mut obstacle) = (Vec::new(), None);
        for at in candidates {
            let member = &self.members[at];
            match member.node.map(|node| rest.without(node)).transpose() {
                _ if chosen.len() == most => break,
                Ok(smaller) if allows(member) => {
                    rest = smaller.unwrap_or(rest);
                    chosen.push(at);
                }
                Ok(_) => {}
                Err(work) => {
                    _ = obstacle.get_or_insert(format!("{work} on {} would fit nowhere else", member.name()))
                }
            }
        }
        (chosen, obstacle)
    }

    fn dismiss(&mut self, chosen: &[usize], why: Why, cause: &str) {
        let names: Vec<String> = chosen.iter().take(5).map(|at| self.members[*at].name()).collect();
        let more = if chosen.len() > 5 { format!(" and {} more", chosen.len() - 5) } else { String::new() };
        self.decision
            .reasons
            .extend((!chosen.is_empty()).then(|| format!("remove {}{more}: {cause}", names.join(", "))));
        chosen.iter().for_each(|at| self.retire(*at, why));
    }

    /// Brings the pool down to its size. While it rolls, an old machine goes only for a new one that is ready.
    pub(super) fn trim(&mut self) {
        let (size, outdated) = (self.state.size as usize, self.outdated());
        let swapping = outdated + self.misplaced();
        let new_and_unready = self.members.iter().filter(|member| {
            !member.machine.outdated
                && member.is_active()
                && (member.is_coming() || member.phase == Phase::Down)
        });
        let awaited = if swapping > 0 {
            (new_and_unready.count() + self.ordered.len()).min(self.view.pool.budget().max(1))
        } else {
            0
        };
        // One that is being made cannot go yet, and may fail. No working machine goes in its place.
        let making = self.members.iter().filter(|member| member.phase == Phase::Creating).count();
        let surplus = self.active().saturating_sub(size + awaited.max(making));
        // The choice is among all members, also those that are only now being recorded.
        let enrolling =
            self.decision.orders.iter().any(|order| matches!(order, Order::Adopt(_) | Order::Enrol(_)))
                || self.members.iter().map(|member| member.machine).any(|machine| {
                    machine.busy && (machine.claim == Claim::Granted || machine.record.is_amid(Action::Adopt))
                });
        if surplus == 0 || enrolling {
            return;
        }
        if let Some(cause) = self.view.blindness() {
            return self.obstacle(format!("no machine can be drained, since Nomad cannot be read: {cause}"));
        }
        if self.memory.departures.holds(self.view.now) {
            return self.obstacle(self.memory.departures.cause.clone());
        }
        let (dissolving, candidates) = (self.view.fate == Fate::Delete, self.candidates());
        let allowed: Vec<usize> = candidates
            .iter()
            .copied()
            .filter(|at| {
                let member = &self.members[*at];
                dissolving || (swapping > 0 && member.machine.outdated) || self.is_selectable(member)
            })
            .collect();
        // A new machine never goes in place of an old one whose work does not fit.
        let swapped = |at: &usize| {
            swapping == 0
                || surplus > swapping
                || self.members[*at].machine.outdated
                || self.members[*at].machine.source.is_some_and(|source| self.excess(source) > 0)
        };
        let (mut chosen, obstacle) = self.choose(allowed.iter().copied().filter(swapped), surplus, |_| true);
        if dissolving || self.state.force {
            let forced: Vec<usize> = allowed
                .iter()
                .copied()
                .filter(|at| !chosen.contains(at))
                .take(surplus - chosen.len())
                .collect();
            chosen.extend(forced);
        }
        let (old, others): (Vec<usize>, Vec<usize>) =
            chosen.iter().partition(|at| outdated > 0 && self.members[**at].machine.outdated);
        self.dismiss(&old, Why::Outdated, "the template has changed");
        let cause = if swapping > outdated {
            "its source is above its `max`".to_owned()
        } else {
            self.state.reason.clone()
        };
        self.dismiss(&others, Why::Surplus, &cause);
        if chosen.len() < surplus && !self.members.iter().any(|member| member.phase == Phase::Creating) {
            let cause = match obstacle {
                Some(cause) => format!("{cause}; make room, or pass `--force` to `drover scale`"),
                None if !self.view.census.objections.is_empty() => self.view.census.objections.join("; "),
                None if allowed.len() < candidates.len() => {
                    "`node_selector_strategy` takes only empty nodes".to_owned()
                }
                None => "they cannot be reached, are being drained by someone else, or run Drover itself"
                    .to_owned(),
            };
            self.obstacle(format!("{} cannot go: {cause}", machines(surplus - chosen.len())));
        }
    }

    /// Sends away what the work has not needed for a whole cooldown.
    pub(super) fn shed_spares(&mut self) {
        let (pool, now) = (self.view.pool, self.view.now);
        let draining = self
            .state
            .departures
            .values()
            .any(|departure| matches!(departure.stage, Stage::Draining | Stage::Restoring));
        if self.decision.demand > 0
            || self.active() != self.state.size as usize
            || self.outdated() > 0
            || self.members.iter().any(Member::is_coming)
        {
            self.memory.spare = None;
            return;
        }
        if draining || self.memory.departures.holds(now) {
            return;
        }
        let ((mut offered, allocated), target) =
            (self.load(), pool.nomad.as_ref().and_then(|nomad| nomad.target));
        let stays_under = |member: &Member<'_>| {
            let rest = offered.less(member.node.map(|node| node.room).unwrap_or_default());
            let own: Room = member
                .node
                .iter()
                .flat_map(|node| &node.workloads)
                .filter(|workload| workload.system)
                .map(|workload| workload.size)
                .sum();
            let under = target.is_none_or(|target| percent(allocated.less(own), rest) <= target.into());
            offered = if under { rest } else { offered };
            under
        };
        let ready = self
            .candidates()
            .into_iter()
            .filter(|at| self.members[*at].phase == Phase::Ready && self.is_selectable(&self.members[*at]));
        let (mut spare, _) = self.choose(ready, (self.state.size - pool.min) as usize, stays_under);
        let (since, least) =
            self.memory.spare.map_or((now, spare.len()), |(since, least)| (since, least.min(spare.len())));
        self.memory.spare = (least > 0).then_some((since, least));
        if least == 0 {
            return;
        }
        if now < since.max(self.state.grown) + pool.cooldown() {
            return self.decision.waits.push(format!("{} spare, and it is cooling down", machines(least)));
        }
        spare.truncate(least);
        let paid_for = |member: &Member<'_>| {
            pool.use_paid_hour
                && member
                    .machine
                    .billed_since
                    .is_some_and(|since| now.saturating_sub(since) % 3600 < 3600 - LAST_MINUTES)
        };
        spare.retain(|at| !paid_for(&self.members[*at]));
        if spare.is_empty() {
            return self.decision.waits.push(format!("{} spare, with paid time left", machines(least)));
        }
        let mut busy = 0;
        spare.retain(|at| {
            self.members[*at].node.is_none_or(is_idle) || {
                busy += 1;
                busy <= pool.budget().max(1)
            }
        });
        self.memory.spare = (least > spare.len() || pool.dry_run)
            .then(|| (since, if pool.dry_run { least } else { least - spare.len() }));
        (self.state.size, self.state.manual, self.state.force) =
            (self.state.size - spare.len() as u32, false, false);
        self.state.reason = format!("the work fits on {}", machines(self.state.size as usize));
        self.dismiss(&spare, Why::Spare, &self.state.reason.clone());
    }
}
