//! Keeps the records true, learns what machines offer, and replaces those that do not work.

use std::collections::BTreeSet;

use drover_core::{
    Action, Address,
    ownership::Claim,
    scheduler::{Attributes, Room},
};

use super::{Member, Order, Phase, Round};
use crate::{
    census::{Presence, is_taken_over},
    state::{Fate, Profile, Why},
};

/// The first pause before a source that has failed is tried again.
pub(crate) const SOURCE_PAUSE: u64 = 30;

impl<'a> Round<'a, '_> {
    /// Whether an order for `member` can go out now.
    pub(super) fn may_order(&self, member: &Member<'_>) -> bool {
        !member.machine.busy
            && !self.memory.members.get(member.address()).is_some_and(|setback| setback.holds(self.view.now))
    }

    /// Whether it goes on with the create of a member that it has found stopped, rather than only recording it.
    fn completes(&self, member: &Member<'_>) -> bool {
        let (machine, pool) = (member.machine, self.view.pool);
        let may_be_cut_off = !machine.is_finished && !machine.outdated && !is_taken_over(member.address());
        may_be_cut_off && self.view.fate == Fate::Keep && !pool.is_idle() && !pool.never_replace
    }

    /// What even a paused pool does, since it writes nothing to a machine.
    pub(super) fn keep_books(&mut self) {
        let (now, members) = (self.view.now, self.members.clone());
        for (at, member) in members.iter().enumerate().filter(|(_, member)| !member.machine.busy) {
            let (address, leaving) =
                (member.address().clone(), self.state.departures.contains_key(member.address()));
            match (member.machine.claim, member.machine.presence) {
                (Claim::Marked, Presence::Running) => self.decision.orders.push(Order::Enrol(address)),
                (Claim::Marked, Presence::Stopped) if !self.completes(member) => {
                    self.decision.orders.push(Order::Enrol(address))
                }
                (_, Presence::Disowned) => {
                    if !leaving {
                        self.because(format!(
                            "{} no longer carries its mark, and is left alone",
                            member.name()
                        ));
                    }
                    self.decision.orders.push(Order::Forget(address));
                }
                (_, Presence::Gone) if !leaving => {
                    self.because(format!("{} was deleted by something else", member.name()));
                    self.retire(at, Why::Gone);
                }
                _ => {}
            }
        }
        let among = |phases: &[Phase]| -> BTreeSet<&Address> {
            members.iter().filter(|member| phases.contains(&member.phase)).map(Member::address).collect()
        };
        let (ready, unready) = (among(&[Phase::Ready]), among(&[Phase::Booting, Phase::Down]));
        for member in members.iter().filter(|member| {
            ready.contains(member.address()) && self.memory.unready.contains_key(member.address())
        }) {
            member
                .machine
                .source
                .and_then(|source| self.memory.sources.get_mut(&source))
                .into_iter()
                .for_each(|setback| setback.count = 0);
        }
        for (timers, current) in [(&mut self.memory.ready, ready), (&mut self.memory.unready, unready)] {
            timers.retain(|address, _| current.contains(address));
            current.into_iter().for_each(|address| _ = timers.entry(address.clone()).or_insert(now));
        }
        let known = |address: &Address| {
            members.iter().any(|member| member.address() == address)
                || self.state.departures.contains_key(address)
        };
        self.memory.members.retain(|address, _| known(address));
        self.memory.stillborn.retain(known);
        self.learn_profiles();
    }

    /// A machine that has joined shows what its template offers, once its system jobs have their share.
    fn learn_profiles(&mut self) {
        let digests: Vec<String> = self.view.pool.sources.iter().map(|source| source.digest()).collect();
        self.state.profiles.retain(|digest, _| digests.contains(digest));
        for (source, digest) in digests.into_iter().enumerate() {
            let made = self.members.iter().filter(|member| {
                member.phase == Phase::Ready
                    && member.machine.source == Some(source)
                    && !member.machine.outdated
            });
            let nodes =
                made.filter(|member| !is_taken_over(member.address())).filter_map(|member| member.node);
            let Some(node) = nodes.max_by_key(|node| node.seniority) else { continue };
            let system: Room =
                node.workloads.iter().filter(|workload| workload.system).map(|workload| workload.size).sum();
            let shared = node.attributes.iter().filter(|(name, _)| !name.contains(".unique."));
            let attributes: Attributes = shared.map(|(name, value)| (name.clone(), value.clone())).collect();
            self.state
                .profiles
                .insert(digest, Profile { room: node.room.less(system), attributes: Some(attributes) });
        }
    }

    /// Finishes what was cut off, and sends away what does not work.
    pub(super) fn mend(&mut self) {
        let (pool, now) = (self.view.pool, self.view.now);
        // Many nodes that are down at once may only be cut off, so they go one budget at a time.
        let broken = self.state.departures.values().filter(|departure| departure.why == Why::Broken).count();
        let coming = self.members.iter().filter(|member| member.is_coming()).count();
        let mut allowance = pool.budget().max(1).saturating_sub(broken + coming);
        for (at, member) in self.members.clone().iter().enumerate() {
            let (address, machine) = (member.address().clone(), member.machine);
            if !member.is_active()
                || machine.busy
                || self.view.census.closed.contains_key(&machine.record.provider)
            {
                continue;
            }
            let overdue = self
                .memory
                .unready
                .get(&address)
                .is_some_and(|since| now.saturating_sub(*since) >= pool.join_timeout());
            let overdue = overdue && !pool.never_replace && self.view.blindness().is_none();
            let waited = humantime::format_duration(std::time::Duration::from_secs(pool.join_timeout()));
            match (machine.claim, machine.presence, member.phase) {
                _ if self.memory.stillborn.contains(&address) && member.phase != Phase::Ready => {
                    self.retire(at, Why::Broken)
                }
                _ if !self.may_order(member) => {}
                (claim, Presence::Running | Presence::Stopped, _)
                    if claim == Claim::Granted || machine.record.is_amid(Action::Adopt) =>
                {
                    self.because(format!("take over {}, which matches `take_over`", member.name()));
                    self.decision.orders.push(Order::Adopt(address));
                    if !pool.never_replace {
                        self.state.size = self.state.size.max(self.active() as u32);
                    }
                }
                (Claim::Marked, Presence::Stopped, _) if !self.completes(member) => {}
                (Claim::Marked, Presence::Stopped, _) | (_, Presence::Making, _) => {
                    self.decision.orders.push(Order::Complete(address))
                }
                (.., Phase::Booting) if overdue => {
                    let cause = format!("{} did not join Nomad within {waited}", member.name());
                    if let Some(source) = machine.source {
                        self.memory.sources.entry(source).or_default().suffer(
                            cause.clone(),
                            now,
                            SOURCE_PAUSE,
                        );
                    }
                    self.because(format!("replace a machine: {cause}"));
                    self.memory.trouble = Some(cause);
                    self.retire(at, Why::Broken);
                }
                (.., Phase::Down) if overdue && allowance > 0 => {
                    allowance -= 1;
                    self.because(format!("replace {}, which has been down for {waited}", member.name()));
                    self.retire(at, Why::Broken);
                }
                _ => {}
            }
        }
    }

    pub(super) fn release(&mut self) {
        for member in self
            .members
            .clone()
            .iter()
            .filter(|member| member.is_active() && member.machine.claim == Claim::Recorded)
        {
            match self.memory.members.get(member.address()).map(|setback| setback.cause.clone()) {
                _ if self.may_order(member) => {
                    self.decision.orders.push(Order::Release(member.address().clone()))
                }
                Some(cause) => self.obstacle(format!("{} cannot be released: {cause}", member.name())),
                None => {}
            }
        }
        self.members.retain(|member| member.machine.claim != Claim::Granted);
    }
}
