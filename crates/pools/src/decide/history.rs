//! What the pool remembers of each member, and what follows from that: who has joined, who has been replaced, and what
//! might be lost with a machine whose node says nothing.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{
    Address,
    ownership::Claim,
    scheduler::{Cluster, Node, NodeState, Pin, PinKind},
};

use super::{Member, Phase, Round, roster::names_in, select::INSPECTION_LIFE};
use crate::{
    census::Presence,
    state::{History, Stage},
};

fn doubt(what: impl Into<String>) -> Pin {
    Pin { kind: PinKind::Keep, what: what.into(), work: None }
}

/// Starts the timers of `current` members, and drops the others.
fn run_timers<'a>(timers: &mut BTreeMap<Address, u64>, current: impl Iterator<Item = &'a Address>, now: u64) {
    *timers = current.map(|address| (address.clone(), timers.get(address).copied().unwrap_or(now))).collect();
}

/// Keeps in `history` the data that is on `node`, also once the scheduler no longer shows it there. `is_owed` says
/// whether a piece of work may be back for its data.
fn remember_pins(history: &mut History, node: &Node, cluster: &Cluster, is_owed: impl Fn(&str) -> bool) {
    history.pins.retain(|pin| pin.work.as_ref().is_none_or(|work| cluster.wants(work)));
    let mut shown: Vec<Pin> = node.pins.iter().filter(|pin| pin.kind > PinKind::Batch).cloned().collect();
    if node.state == NodeState::Ready {
        history.pins.retain(|pin| {
            let Some(work) = pin.work.as_ref().filter(|_| !shown.contains(pin)) else { return false };
            // Work that was cut off has been sent elsewhere without its data. Work that has failed is yet to be back.
            (history.is_stranded && pin.kind == PinKind::Volume)
                || (pin.kind < PinKind::Keep && is_owed(work))
        });
        history.is_stranded &= !history.pins.is_empty();
        history.carriers.retain(|work| is_owed(work));
        history
            .carriers
            .extend(node.services().filter(|one| one.needs.carries_data).map(|one| one.needs.name.clone()));
    } else {
        shown.retain(|pin| pin.work.is_some());
        if history.joined.is_none() && node.state != NodeState::Starting && node.has_local_volumes {
            shown.push(doubt("local volumes, and its node was silent before their use was seen"));
        }
        history.is_stranded = !history.pins.is_empty() || !shown.is_empty();
    }
    for pin in shown {
        if !history.pins.contains(&pin) {
            history.pins.push(pin);
        }
    }
}

/// The disks that would have followed their work from `node`, had that not ended with no successor yet.
fn abandoned_disks(history: &History, node: &Node) -> Vec<Pin> {
    let has_left = |work: &&String| node.workloads.iter().all(|workload| workload.needs.name != **work);
    let pin = |work: &String| Pin {
        kind: PinKind::Disk,
        what: format!("the disk of {work}, which is short of an instance"),
        work: Some(work.clone()),
    };
    history.carriers.iter().filter(has_left).map(pin).collect()
}

impl<'a> Round<'a, '_> {
    /// Brings each member's history up to date, and completes the members from it.
    pub(super) fn remember(&mut self) {
        let known: BTreeSet<&Address> = self.members.iter().map(Member::address).collect();
        self.state.members.retain(|address, _| known.contains(address));
        self.state.removals.retain(|address| known.contains(address));
        self.memory.inspections.retain(|address, _| known.contains(address));
        self.memory.timers.had_data.retain(|address, _| known.contains(address));

        let arrivals: Vec<usize> = (0..self.members.len()).filter(|at| self.note_member(*at)).collect();
        let in_sight = self.members.iter().filter(|member| member.node.is_some());
        self.memory.timers.in_sight = in_sight.map(|member| member.address().clone()).collect();
        let mut witnessed = arrivals.clone();
        witnessed.retain(|at| self.memory.timers.unready.contains_key(self.members[*at].address()));
        self.learn_templates(&witnessed);
        self.note_time();
        for at in arrivals {
            self.note_arrival(at);
        }
        self.note_silence();
        let strangers = self.strangers();
        for at in 0..self.members.len() {
            self.complete_member(at, &strangers);
        }
    }

    /// Of the services that have had data on the member at `address`, those that lack instances.
    fn short_services(&self, address: &Address) -> BTreeSet<String> {
        let (Some(history), Some(cluster)) = (self.state.members.get(address), self.view.known_cluster())
        else {
            return BTreeSet::new();
        };
        let works = history.pins.iter().filter_map(|pin| pin.work.as_ref()).chain(&history.carriers);
        let is_short = |work: &&String| {
            cluster.services.get(*work).is_some_and(|service| self.instances(work).live < service.count)
        };
        works.filter(is_short).cloned().collect()
    }

    /// Returns whether the member at `at` is one that the pool ordered, and has joined just now.
    fn note_member(&mut self, at: usize) -> bool {
        let short = self.short_services(self.members[at].address());
        // Work that is updated on a node that a roll has closed starts elsewhere, which nobody has asked for. Whoever
        // drains that node has.
        let departure = self.state.departures.get(self.members[at].address());
        let is_closed = departure
            .is_some_and(|departure| departure.stage == Stage::Waiting && departure.is_cordoned)
            && self.members[at].node.is_some_and(|node| !node.is_draining());
        let (member, view) = (&mut self.members[at], self.view);
        let ordered_after =
            if member.machine.claim == Claim::Recorded { self.state.newest_node } else { None };
        let history = self.state.members.entry(member.address().clone());
        let history = history.or_insert_with(|| History { ordered_after, ..History::default() });
        if let (Some(node), Some(cluster)) = (member.node, view.known_cluster()) {
            history.node = Some(node.id.clone());
            // A node that was out of sight may have been down meanwhile.
            let was_unseen = !self.memory.timers.in_sight.contains(member.address());
            history.is_stranded |=
                (is_closed || was_unseen) && history.pins.iter().any(|pin| !node.pins.contains(pin));
            remember_pins(history, node, cluster, |work| {
                short.contains(work) || cluster.recurring.contains(work)
            });
        }
        let is_up = match member.node {
            Some(node) => node.state == NodeState::Ready && member.machine.presence != Presence::Stopped,
            None => member.phase == Phase::Ready,
        };
        if is_up {
            history.has_failed = false;
            history.is_replaced = false;
            history.is_written_off = false;
            history.fell_with_most = false;
        }
        let has_joined = is_up || member.node.is_some_and(|node| node.state != NodeState::Starting);
        let is_new = has_joined && history.joined.is_none();
        if is_new {
            history.joined = Some(view.now);
        }
        member.has_joined = history.joined.is_some();
        member.is_written_off = history.is_written_off;
        is_new && is_up && history.ordered_after.is_some()
    }

    fn note_time(&mut self) {
        let (view, timers) = (self.view, &mut self.memory.timers);
        let is_unready = |member: &&Member<'a>| {
            let is_visible =
                view.scheduler_error().is_none() && member.machine.presence != Presence::Unreachable;
            is_visible && matches!(member.phase, Phase::Booting | Phase::Down | Phase::Unknown)
        };
        let ready = self.members.iter().filter(|member| member.phase == Phase::Ready);
        run_timers(&mut timers.ready, ready.map(Member::address), view.now);
        run_timers(
            &mut timers.unready,
            self.members.iter().filter(is_unready).map(Member::address),
            view.now,
        );
        for member in &mut self.members {
            let waited = timers.unready.get(member.address()).map(|since| view.now.saturating_sub(*since));
            member.is_overdue = view.pool.external.is_none()
                && waited.is_some_and(|waited| waited >= view.pool.join_timeout());
        }
    }

    /// A machine that joins shows that its source works, and stands in for one that is down.
    fn note_arrival(&mut self, at: usize) {
        self.memory.timers.join_failure = None;
        if let Some(setback) = self.members[at].machine.source.and_then(|at| self.memory.sources.get_mut(&at))
        {
            setback.count = 0;
        }
        let mut down: Vec<&Member<'_>> =
            self.members.iter().filter(|member| member.phase == Phase::Down).collect();
        down.sort_by_key(|member| self.memory.timers.unready.get(member.address()));
        for member in down {
            if let Some(history) = self.state.members.get_mut(member.address())
                && !history.is_replaced
            {
                history.is_replaced = true;
                return;
            }
        }
    }

    /// Many nodes that fall silent at once are more likely cut off from the scheduler than dead.
    fn note_silence(&mut self) {
        if self.view.known_cluster().is_none() || self.view.pool.external.is_some() {
            return;
        }
        let counts = |member: &&Member<'a>| {
            member.has_joined && !member.is_written_off && member.phase != Phase::Deleting
        };
        let joined: Vec<&Member<'a>> = self.members.iter().filter(counts).collect();
        let mut silent = joined.clone();
        silent.retain(|member| member.node.is_none_or(|node| node.state != NodeState::Ready));
        if silent.len() < 2 || silent.len() * 2 <= joined.len() {
            return;
        }
        for member in &silent {
            self.state.members.entry(member.address().clone()).or_default().fell_with_most = true;
        }
        let how = if silent.iter().all(|member| member.node.is_none()) {
            "had joined and match no node now; check `node_attribute` and the provider's `endpoint`"
                .to_owned()
        } else {
            format!("have fallen silent, and may only be cut off from {}", self.view.scheduler())
        };
        self.brake = Some(format!(
            "it has stopped deleting, since {} of its {} machines {how}",
            silent.len(),
            joined.len()
        ));
    }

    /// The nodes that belong to no pool, if any member lacks one.
    fn strangers(&self) -> Vec<&'a Node> {
        if self.members.iter().all(|member| member.has_joined || member.node.is_some()) {
            return Vec::new();
        }
        let own: BTreeSet<&str> =
            self.members.iter().filter_map(|member| Some(member.node?.id.as_str())).collect();
        let is_stranger =
            |node: &&Node| !own.contains(node.id.as_str()) && !self.view.neighbours.nodes.contains(&node.id);
        self.view.nodes().iter().filter(is_stranger).collect()
    }

    /// Whether `node`, which the declared attribute does not match to `member`, may be its node all the same.
    fn may_be_node_of(&self, node: &Node, member: &Member<'_>, ordered_after: u64) -> bool {
        let Some(scheduling) = self.view.scheduling() else { return false };
        if node.seniority <= ordered_after {
            return false;
        }
        let values = scheduling.default_identity.iter().filter_map(|name| node.attribute(name));
        let names: Vec<String> = values.flat_map(names_in).collect();
        let is_another_machine = names.iter().any(|name| self.view.census.names.contains(name));
        let is_like_ours =
            scheduling.attributes.iter().all(|(name, value)| node.attribute(name) == Some(value));
        names.contains(&member.name().to_ascii_lowercase())
            || (is_like_ours && !is_another_machine && node.state != NodeState::Down)
    }

    /// What may be running on `member` out of the scheduler's sight.
    fn unseen_work(&self, member: &Member<'_>, history: &History, strangers: &[&Node]) -> Option<String> {
        let is_running = member.machine.presence == Presence::Running;
        match (member.node, history.ordered_after) {
            _ if self.view.known_cluster().is_none() => None,
            (None, _) if member.has_joined => {
                Some("work that cannot be seen, since it had joined and no node matches it now".to_owned())
            }
            _ if history.fell_with_most => {
                Some("work that may still be running, since it fell silent with most of the pool".to_owned())
            }
            (Some(node), _) if node.state == NodeState::Disconnected => {
                Some("work that may still be running on its disconnected node".to_owned())
            }
            (None, None) if is_running => {
                Some("no node, and may have had one before this store watched it".to_owned())
            }
            (None, after) if is_running || member.machine.presence == Presence::Stopped => {
                let node =
                    strangers.iter().find(|node| self.may_be_node_of(node, member, after.unwrap_or(0)))?;
                Some(format!("no node by `node_attribute`, but the node {} may be its own", node.name))
            }
            _ => None,
        }
    }

    fn complete_member(&mut self, at: usize, strangers: &[&Node]) {
        let (address, now) = (self.members[at].address(), self.view.now);
        let Some(history) = self.state.members.get_mut(address) else { return };
        if self.members[at].phase == Phase::Down {
            history.has_failed |= self.members[at].is_overdue;
            self.members[at].is_overdue = history.has_failed;
        }
        history.is_written_off |= history.is_replaced && self.members[at].has_failed();
        let history = &self.state.members[address];

        let mut pins = self.members[at].node.map(|node| node.pins.clone()).unwrap_or_default();
        for pin in &history.pins {
            if !pins.contains(pin) && self.view.scheduling().is_some() {
                let is_left = self.members[at].node.is_some_and(|node| node.state == NodeState::Ready);
                let remark = if is_left { ", though that work does not run there now" } else { "" };
                pins.push(Pin { what: format!("{}{remark}", pin.what), ..pin.clone() });
            }
        }
        if let Some(node) = self.members[at].node.filter(|node| node.state == NodeState::Ready) {
            pins.extend(abandoned_disks(history, node));
        }
        if self.view.pool.external.is_none() {
            pins.extend(self.unseen_work(&self.members[at], history, strangers).map(doubt));
        }
        if pins.iter().any(|pin| matches!(pin.kind, PinKind::Disk | PinKind::Volume)) {
            self.memory.timers.had_data.insert(address.clone(), now);
        }

        let member = &mut self.members[at];
        member.pins = pins;
        member.is_written_off = history.is_written_off;
        if let Some((read, is_protected)) = self.memory.inspections.get(address)
            && now < read + INSPECTION_LIFE
        {
            member.is_protected = *is_protected;
        }
        if member.phase == Phase::Booting && member.is_overdue && member.gravest_pin() == PinKind::Keep {
            member.phase = Phase::Unknown;
        }
    }
}
