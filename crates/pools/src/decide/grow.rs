//! Orders machines: up to the pool's size, for blocked work, and for an allocation target.

use std::cmp::Reverse;

use drover_core::scheduler::{Attributes, Pending, Room};

use super::{Order, Phase, Round, fit::Bin, machines};
use crate::state::{Stage, Why};

/// For this long after a node has joined, the scheduler may have yet to give it the work that waits.
const FRESH: u64 = 15;
/// Work that stays blocked this long beside an idle node needs something that no machine of ours has.
const HOPELESS: u64 = 60;

/// What a machine from one source will offer, once that is known.
type Prospect = Option<(Room, Attributes, bool)>;

/// Whose room a bin is.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Idle,
    Other,
    /// The member at this position, if its drain is called off.
    Draining(usize),
}

impl Round<'_, '_> {
    /// How many more than its limits it may have while it rolls.
    fn surge(&self) -> usize {
        let rolling =
            self.state.departures.values().filter(|departure| departure.why == Why::Outdated).count();
        self.view.pool.budget().saturating_sub(rolling).min(self.outdated())
    }

    /// Why `source` cannot give a machine now, if so.
    fn refusal(&self, at: usize, planned: &[usize]) -> Option<String> {
        let source = &self.view.pool.sources[at];
        let own = || self.members.iter().filter(|member| member.machine.source == Some(at));
        let new = self.ordered.iter().chain(planned).filter(|other| **other == at).count();
        let old = own().filter(|member| member.is_active() && member.machine.outdated).count();
        let setback = self.memory.sources.get(&at).filter(|setback| setback.holds(self.view.now));
        let cause =
            match source.max.filter(|max| own().count() + new >= *max as usize + self.surge().min(old)) {
                Some(max) => format!("it has its `max` of {max}"),
                None => self
                    .view
                    .census
                    .closed
                    .get(&source.provider)
                    .or(self.view.census.contested.as_ref())
                    .or(setback.map(|setback| &setback.cause))?
                    .clone(),
            };
        Some(format!("{}: {cause}", source.label()))
    }

    fn refusals(&self) -> String {
        (0..self.view.pool.sources.len())
            .filter_map(|at| self.refusal(at, &[]))
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// How many more machines `max` allows. One that is being deleted still counts, and one that is being drained does not.
    fn headroom(&self) -> usize {
        let present =
            self.members.iter().filter(|member| member.phase != Phase::Draining).count() + self.ordered.len();
        (self.view.pool.max as usize + self.surge().max(self.misplaced().min(1))).saturating_sub(present)
    }

    fn order(&mut self, sources: Vec<usize>, why: &str) {
        if sources.is_empty() {
            return;
        }
        let counts = self.view.pool.sources.iter().enumerate().filter_map(|(at, source)| {
            let count = sources.iter().filter(|other| **other == at).count();
            (count > 0).then(|| format!("{count} from {}", source.label()))
        });
        let counts = counts.collect::<Vec<_>>().join(" and ");
        self.decision.reasons.push(format!("add {counts}: {why}"));
        self.decision.orders.extend(sources.iter().copied().map(Order::Create));
        self.ordered.extend(sources);
    }

    /// Makes up the pool's size, and while it rolls the new machines that come before the old ones go.
    pub(super) fn fill(&mut self) {
        let size = self.state.size as usize;
        let moving = self.active() - self.misplaced() < size && self.misplaced() > 0;
        let wanted = (size + self.surge().min(size) + usize::from(moving)).saturating_sub(self.active());
        let mut sources = Vec::new();
        while sources.len() < wanted.min(self.headroom()) {
            let Some(at) = (0..self.view.pool.sources.len()).find(|at| self.refusal(*at, &sources).is_none())
            else {
                break;
            };
            sources.push(at);
        }
        let why = if self.active() < size {
            self.state.reason.clone()
        } else {
            "new machines come before old ones go".to_owned()
        };
        let short = sources.len() < wanted.min(self.headroom());
        self.order(sources, &why);
        if short && !self.members.iter().any(|member| member.phase == Phase::Deleting) {
            self.obstacle(format!("no source can give another machine. {}", self.refusals()));
        }
    }

    /// What each source's machines will offer. Those that are not known yet are asked about.
    fn prospects(&mut self) -> Vec<Prospect> {
        let Some(nomad) = &self.view.pool.nomad else { return Vec::new() };
        let pool = nomad.node_pool.clone().or(Some("default".to_owned()));
        let declared =
            [("node.class", &nomad.node_class), ("node.pool", &pool), ("node.datacenter", &nomad.datacenter)];
        let declared: Attributes = declared
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)))
            .collect();
        let prospect = |(at, source): (usize, &crate::spec::Source)| {
            let profile = self.state.profiles.get(&source.digest());
            let resting = self.memory.sources.get(&at).is_some_and(|setback| setback.holds(self.view.now));
            if profile.is_none()
                && !resting
                && !self.view.census.closed.contains_key(&source.provider)
                && !self.decision.orders.contains(&Order::Measure(at))
            {
                self.decision.orders.push(Order::Measure(at));
            }
            profile.map(|profile| {
                (
                    profile.room,
                    profile.attributes.clone().unwrap_or_else(|| declared.clone()),
                    profile.attributes.is_some(),
                )
            })
        };
        self.view.pool.sources.iter().enumerate().map(prospect).collect()
    }

    fn is_measuring(&self) -> bool {
        self.decision.orders.iter().any(|order| matches!(order, Order::Measure(_)))
    }

    /// The sources of the machines that are on their way.
    fn coming(&self) -> Vec<usize> {
        let members = self.members.iter().filter(|member| member.is_coming());
        members.filter_map(|member| member.machine.source).chain(self.ordered.iter().copied()).collect()
    }

    fn grow(&mut self, sources: Vec<usize>, why: String) {
        let wait = (self.state.grown + self.view.pool.scale_out_cooldown()).saturating_sub(self.view.now);
        if sources.is_empty() {
        } else if wait > 0 && self.ordered.is_empty() {
            self.decision.waits.push(format!("{why}, and it is cooling down"));
        } else {
            let size = (self.state.size + sources.len() as u32).min(self.view.pool.max);
            (self.state.size, self.state.manual, self.state.force, self.state.grown) =
                (size, false, false, self.view.now);
            self.order(sources, &why);
            self.state.reason = why;
        }
    }

    /// Packs the blocked work into the room that is there or coming, and orders machines for the rest.
    /// A node that the scheduler has already turned down does not count, since it knows better.
    pub(super) fn meet_demand(&mut self, pending: &mut [Pending]) {
        let now = self.view.now;
        let key = |work: &Pending| (work.needs.name.clone(), work.version);
        let works: Vec<Pending> = pending.to_vec();
        let all = self.view.cluster.and_then(Result::ok).map_or(&[][..], |cluster| &cluster.pending);
        self.memory.spurned.retain(|spurned, _| all.iter().any(|work| key(work) == *spurned));
        if works.iter().all(|work| work.count == 0) {
            return;
        }
        let prospects = self.prospects();
        if self.is_measuring() {
            // It may well hold all of it, so no other pool is to order yet.
            return pending.iter_mut().for_each(|work| work.count = 0);
        }
        let new_bin = |at: usize| {
            prospects[at].as_ref().map(|(room, attributes, complete)| Bin::new(*room, attributes, *complete))
        };
        let mut bins: Vec<(Holder, Bin<'_>)> = Vec::new();
        for (member, node) in self
            .members
            .iter()
            .filter(|member| member.phase == Phase::Ready)
            .filter_map(|member| Some((member, member.node?)))
        {
            let fresh = self.memory.ready.get(member.address()).is_none_or(|since| now < since + FRESH);
            let idle = node.workloads.iter().all(|workload| workload.system);
            let freeing = node.workloads.iter().any(|workload| workload.stopping);
            let holder = if idle { Holder::Idle } else { Holder::Other };
            bins.extend((fresh || idle || freeing).then(|| (holder, Bin::soon(node))));
        }
        bins.extend(self.coming().into_iter().filter_map(|at| Some((Holder::Other, new_bin(at)?))));
        for (at, member) in self.members.iter().enumerate() {
            let Some((departure, node)) = self.state.departures.get(member.address()).zip(member.node) else {
                continue;
            };
            match (departure.stage, departure.why) {
                (Stage::Restoring, _) if member.phase != Phase::Ready => {
                    bins.push((Holder::Other, Bin::soon(node)))
                }
                (Stage::Draining, Why::Spare) if self.active() < self.view.pool.max as usize => {
                    bins.push((Holder::Draining(at), Bin::soon(node)))
                }
                _ => {}
            }
        }

        let mut order: Vec<usize> = (0..works.len()).filter(|at| works[*at].count > 0).collect();
        order.sort_by_key(|at| Reverse((works[*at].size.memory, works[*at].size.cpu)));
        let (mut sources, mut recalled, mut names, mut unmet) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for at in order {
            let (work, left) = (&works[at], &mut pending[at].count);
            let holds = |source: &usize| {
                new_bin(*source).is_some_and(|mut bin| bin.take(work.size, &work.needs, 1, None) == 1)
            };
            let hopeless = self.memory.spurned.get(&key(work)).is_some_and(|since| now >= since + HOPELESS);
            if hopeless || !(0..prospects.len()).any(|source| holds(&source)) {
                self.decision
                    .waits
                    .push(format!("{} is blocked, and a new machine would not hold it", work.needs.name));
                continue;
            }
            self.decision.demand = self.decision.demand.saturating_add(*left);
            let mut beside_idle = false;
            for (holder, bin) in &mut bins {
                let taken = bin.take(work.size, &work.needs, *left, None);
                *left -= taken;
                beside_idle |= taken > 0 && *holder == Holder::Idle;
                if let (Holder::Draining(member), 1..) = (*holder, taken) {
                    recalled.push((member, &work.needs.name));
                    *holder = Holder::Other;
                }
            }
            if beside_idle {
                self.memory.spurned.entry(key(work)).or_insert(now);
            } else {
                self.memory.spurned.remove(&key(work));
            }
            names.extend((*left > 0).then(|| format!("{left} of {}", work.needs.name)));
            let room = self
                .headroom()
                .min((self.view.pool.max - self.state.size) as usize)
                .saturating_sub(recalled.len());
            while *left > 0 && sources.len() < room {
                let source = (0..prospects.len())
                    .filter(holds)
                    .find(|source| self.refusal(*source, &sources).is_none());
                let Some((source, mut bin)) = source.and_then(|source| Some((source, new_bin(source)?)))
                else {
                    break;
                };
                *left -= bin.take(work.size, &work.needs, *left, None);
                bins.push((Holder::Other, bin));
                sources.push(source);
            }
            unmet += u64::from(*left);
        }
        for (member, name) in recalled.into_iter().take((self.view.pool.max - self.state.size) as usize) {
            (self.state.size, self.state.grown) = (self.state.size + 1, now);
            self.recall(member, format!("{name} needs it"));
        }
        let more =
            if names.len() > 3 { format!(" and {} more", names.split_off(3).len()) } else { String::new() };
        self.grow(sources, format!("work is blocked ({}{more})", names.join(", ")));
        if unmet > 0 {
            let cause = if self.state.size >= self.view.pool.max {
                "the pool is at its `max`".to_owned()
            } else {
                self.refusals()
            };
            self.decision.waits.push(format!("{unmet} allocations stay blocked: {cause}"));
        }
    }

    /// What the ready members offer, and what is allocated on them.
    pub(super) fn load(&self) -> (Room, Room) {
        let nodes = || {
            self.members.iter().filter(|member| member.phase == Phase::Ready).filter_map(|member| member.node)
        };
        (nodes().map(|node| node.room).sum(), nodes().map(|node| node.used()).sum())
    }

    pub(super) fn meet_target(&mut self) {
        let Some(target) = self.view.pool.nomad.as_ref().and_then(|nomad| nomad.target) else { return };
        let (offered, allocated) = self.load();
        if percent(allocated, offered) <= target.into() {
            return;
        }
        let prospects = self.prospects();
        let room_of = |at: usize| prospects[at].as_ref().map(|(room, ..)| *room);
        let (mut room, mut sources) =
            (offered + self.coming().into_iter().filter_map(room_of).sum(), Vec::new());
        let why = format!("{}% is allocated, and the target is {target}%", percent(allocated, offered));
        for at in 0..self.members.len() {
            let departure = self.state.departures.get(self.members[at].address());
            let spare = departure
                .is_some_and(|departure| (departure.why, departure.stage) == (Why::Spare, Stage::Draining));
            let Some(node) = self.members[at]
                .node
                .filter(|_| departure.is_some_and(|departure| departure.stage == Stage::Restoring) || spare)
            else {
                continue;
            };
            if spare && percent(allocated, room) > target.into() && self.state.size < self.view.pool.max {
                (self.state.size, self.state.grown) = (self.state.size + 1, self.view.now);
                self.recall(at, why.clone());
            } else if spare {
                continue;
            }
            room = room + node.room.less(node.used());
        }
        let most = if self.is_measuring() {
            0
        } else {
            self.headroom().min((self.view.pool.max - self.state.size) as usize)
        };
        while percent(allocated, room) > target.into() && sources.len() < most {
            let Some((at, more)) = (0..prospects.len())
                .filter(|at| self.refusal(*at, &sources).is_none())
                .find_map(|at| Some((at, room_of(at)?)))
            else {
                break;
            };
            room = room + more;
            sources.push(at);
        }
        if percent(allocated, room) > target.into() && !self.is_measuring() {
            self.decision.waits.push(format!(
                "{why}, but {} is all that it can have",
                machines(self.active() + sources.len())
            ));
        }
        self.grow(sources, why);
    }
}

/// The larger of the shares of CPU and of memory, rounded up. Of nothing, anything is too much.
pub(super) fn percent(used: Room, of: Room) -> u64 {
    let share = |used: u64, of: u64| used.saturating_mul(100).div_ceil(of.max(1));
    share(used.cpu, of.cpu).max(share(used.memory, of.memory))
}
