//! Orders machines: up to the pool's size, and for an allocation target.

use drover_core::scheduler::Room;

use super::{
    Member, Order, Phase, Round,
    fit::{Bin, percent},
    machines,
};
use crate::state::{Stage, Why};

impl<'a> Round<'a, '_> {
    /// How many more than its limits it may have while it rolls.
    pub(super) fn surge(&self) -> usize {
        let departures = self.state.departures.values();
        let rolling =
            departures.filter(|one| one.why == Why::Outdated && one.stage != Stage::Restoring).count();
        self.view.pool.budget().saturating_sub(rolling).min(self.outdated())
    }

    /// How far the members `among` may go past a `max`, so that a new machine can come before an old one goes.
    fn allowance(&self, among: impl Fn(&Member<'a>) -> bool) -> usize {
        let outdated = self.count(|member| among(member) && member.is_active() && member.machine.outdated);
        let down = self.count(|member| among(member) && (member.has_failed() || member.is_written_off));
        let unwanted = self.count(|member| among(member) && member.is_active() && member.is_unwanted);
        self.surge().min(outdated).max(down.min(self.view.pool.budget().max(1))).max(unwanted.min(1))
    }

    /// Why the source at `at` cannot give a machine now besides those `planned`, if so.
    pub(super) fn refusal(&self, at: usize, planned: &[usize]) -> Option<String> {
        let (source, census) = (&self.view.pool.sources[at], self.view.census);
        let is_own = |member: &Member<'a>| member.machine.source == Some(at);
        let new = self.ordered.iter().chain(planned).filter(|other| **other == at).count();
        let setback = self.memory.sources.get(&at).filter(|setback| setback.holds(self.view.now));
        let late =
            |member: &&Member<'a>| is_own(member) && member.phase == Phase::Booting && member.is_overdue;
        let cause = if let Some(max) = source.max
            && self.count(is_own) + new >= max as usize + self.allowance(is_own)
        {
            format!("it has its `max` of {max}")
        } else if self.brake.is_some()
            && let Some(member) = self.members.iter().find(late)
        {
            format!("{} has not joined", member.name())
        } else {
            let closed = census.closed.get(&source.provider).or(census.contested.as_ref());
            closed.or(setback.map(|setback| &setback.cause))?.clone()
        };
        Some(format!("{}: {cause}", census.source_label(self.view.pool, at)))
    }

    pub(super) fn refusals(&self, planned: &[usize]) -> String {
        let refusals = (0..self.view.pool.sources.len()).filter_map(|at| self.refusal(at, planned));
        refusals.collect::<Vec<_>>().join("; ")
    }

    /// How many more machines `max` allows. One that is being deleted still counts, and one that is being drained does not.
    fn headroom(&self) -> usize {
        let present = self.count(|member| member.phase != Phase::Draining) + self.ordered.len();
        let allowance = self.allowance(|_| true).max(self.misplaced().min(1));
        (self.view.pool.max as usize + allowance).saturating_sub(present)
    }

    /// How many more machines the work may have.
    pub(super) fn room_to_grow(&self) -> usize {
        self.headroom().min(self.view.pool.max.saturating_sub(self.state.size) as usize)
    }

    fn order(&mut self, sources: Vec<usize>, why: &str) {
        if sources.is_empty() {
            return;
        }
        let mut counts = Vec::new();
        for at in 0..self.view.pool.sources.len() {
            let count = sources.iter().filter(|other| **other == at).count();
            if count > 0 {
                counts.push(format!("{count} from {}", self.view.census.source_label(self.view.pool, at)));
            }
        }
        self.announce(format!("add {}: {why}", counts.join(" and ")));
        self.state.newest_node = Some(self.view.nodes().iter().map(|node| node.seniority).max().unwrap_or(0));
        self.decision.orders.extend(sources.iter().copied().map(Order::Create));
        self.ordered.extend(sources);
    }

    /// Makes up the pool's size, and orders the new machines that come before old ones go.
    pub(super) fn fill(&mut self) {
        let (size, active) = (self.state.size as usize, self.active());
        let is_moving = self.misplaced() > 0 && active - self.misplaced() < size;
        let extra = (self.surge().min(size) + usize::from(is_moving)).max(self.replacements_needed());
        let missing = (size + extra).saturating_sub(active);
        let wanted = missing.min(self.headroom());
        let mut sources = Vec::new();
        while sources.len() < wanted {
            match (0..self.view.pool.sources.len()).find(|at| self.refusal(*at, &sources).is_none()) {
                Some(at) => sources.push(at),
                None => break,
            }
        }
        let why = if active < size {
            self.state.reason.clone()
        } else if self.replacements_needed() > 0 {
            "a machine that is down goes only once its replacement has joined".to_owned()
        } else {
            "new machines come before old ones go".to_owned()
        };
        let given = sources.len();
        self.order(sources, &why);
        if self.members.iter().any(|member| member.phase == Phase::Deleting) {
            return;
        }
        if given < wanted {
            self.obstacle(format!("no source can give another machine. {}", self.refusals(&[])));
        } else if wanted < missing && self.members.iter().any(|member| member.is_written_off) {
            self.obstacle("the machines that are down and kept leave no room under its `max`".to_owned());
        }
    }

    /// The sources of the machines that are on their way.
    pub(super) fn coming(&self) -> Vec<usize> {
        let members = self.members.iter().filter(|member| member.is_coming());
        members.filter_map(|member| member.machine.source).chain(self.ordered.iter().copied()).collect()
    }

    /// Raises the size by a machine from each of `sources`, unless it has grown only just now.
    pub(super) fn grow(&mut self, sources: Vec<usize>, why: String) {
        if sources.is_empty() {
            return;
        }
        if self.view.now < self.state.grown + self.view.pool.scale_out_cooldown() && self.ordered.is_empty() {
            return self.wait_for(format!("{why}, and it is cooling down"));
        }
        self.state.size = (self.state.size + sources.len() as u32).min(self.view.pool.max);
        self.state.manual = false;
        self.state.grown = self.view.now;
        self.order(sources, &why);
        self.state.reason = why;
    }

    /// Whether the member at `at` is being drained only for being spare, and `max` lets it stay.
    pub(super) fn can_be_recalled(&self, at: usize) -> bool {
        let departure = self.state.departures.get(self.members[at].address());
        departure.is_some_and(|departure| departure.why == Why::Spare && departure.stage == Stage::Draining)
            && self.state.size < self.view.pool.max
    }

    pub(super) fn is_being_restored(&self, member: &Member<'_>) -> bool {
        let departure = self.state.departures.get(member.address());
        member.phase == Phase::Ineligible
            && departure.is_some_and(|departure| departure.stage == Stage::Restoring)
    }

    /// Grows by calling off the drain of a spare member.
    pub(super) fn take_back(&mut self, at: usize, cause: String) {
        self.state.size += 1;
        self.state.grown = self.view.now;
        self.state.reason.clone_from(&cause);
        self.recall(at, cause);
    }

    /// What the ready members offer, and what is allocated on them.
    pub(super) fn load(&self) -> (Room, Room) {
        let nodes = || {
            self.members.iter().filter(|member| member.phase == Phase::Ready).filter_map(|member| member.node)
        };
        (nodes().map(|node| node.capacity.room).sum(), nodes().map(|node| node.used()).sum())
    }

    pub(super) fn meet_target(&mut self) {
        let Some(target) = self.view.scheduling().and_then(|scheduling| scheduling.target) else { return };
        let (offered, allocated) = self.load();
        let is_over = |room: Room| percent(allocated, room) > target.into();
        let Some(cluster) = self.view.known_cluster() else { return };
        if !is_over(offered) {
            return;
        }
        let prospects = self.prospects();
        if self.measure(&prospects) {
            return;
        }
        let room_of = |at: usize| Some(Bin::planned(prospects[at].as_ref()?, &cluster.daemons).free_room());
        let mut room = offered + self.coming().into_iter().filter_map(room_of).sum();
        let why = format!("{}% is allocated, and the target is {target}%", percent(allocated, offered));
        for at in 0..self.members.len() {
            let Some(node) = self.members[at].node else { continue };
            if is_over(room) && self.can_be_recalled(at) {
                self.take_back(at, why.clone());
            } else if !self.is_being_restored(&self.members[at]) {
                continue;
            }
            room = room + node.capacity.room.less(node.used());
        }
        let mut sources = Vec::new();
        while is_over(room) && sources.len() < self.room_to_grow() {
            let mut available = (0..prospects.len()).filter(|at| self.refusal(*at, &sources).is_none());
            let Some((at, more)) = available.find_map(|at| Some((at, room_of(at)?))) else { break };
            room = room + more;
            sources.push(at);
        }
        if is_over(room) {
            self.wait_for(format!(
                "{why}, but {} is all that it can have",
                machines(self.active() + sources.len())
            ));
        }
        self.grow(sources, why);
    }
}
