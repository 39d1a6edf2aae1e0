//! Finishes what was cut off, and removes the machines that do not work.

use drover_core::{Action, ownership::Claim, scheduler::PinKind};

use super::{Member, Order, Phase, Round, duration};
use crate::{
    census::Presence,
    state::{Fate, Why},
};

/// The first pause before a source that has failed is tried again.
pub(crate) const SOURCE_PAUSE: u64 = 30;

impl Round<'_, '_> {
    /// For how many of the machines that are down it wants a new one now.
    pub(super) fn replacements_needed(&self) -> usize {
        let failed = self.count(|member| member.has_failed() && !member.is_unwanted);
        if self.view.fate == Fate::Keep { failed.min(self.view.pool.budget().max(1)) } else { 0 }
    }

    /// How many of those it has ordered. Any machine that has yet to join will do as one.
    pub(super) fn replacements_under_way(&self) -> usize {
        let newcomers = self.count(|member| member.is_active() && !member.has_joined && !member.has_failed());
        self.replacements_needed().min(newcomers + self.ordered.len())
    }

    pub(super) fn repair(&mut self) {
        for at in 0..self.members.len() {
            let member = self.members[at].clone();
            let is_reachable = !self.view.census.closed.contains_key(&member.machine.record.provider);
            if !member.is_leaving() && !member.machine.busy && is_reachable {
                self.repair_member(at, &member);
            }
        }
    }

    fn repair_member(&mut self, at: usize, member: &Member<'_>) {
        let (address, machine) = (member.address().clone(), member.machine);
        let is_stillborn = self.memory.timers.stillborn.contains(&address) && !member.has_joined;
        match (machine.claim, machine.presence) {
            _ if is_stillborn && !member.is_kept() => self.retire(at, Why::Broken, PinKind::default()),
            _ if !self.may_order(member) => {}
            (claim, Presence::Running | Presence::Stopped)
                if claim == Claim::Granted || machine.record.is_amid(Action::Adopt) =>
            {
                self.announce(format!("take over {}, which matches `take_over`", member.name()));
                self.decision.orders.push(Order::Adopt(address));
                if self.view.pool.external.is_none() {
                    self.state.size = self.state.size.max(self.active() as u32);
                }
            }
            (Claim::Marked, Presence::Stopped) if !self.completes(member) => {}
            (Claim::Marked, Presence::Stopped) | (_, Presence::Making) => {
                self.decision.orders.push(Order::Complete(address))
            }
            _ if member.phase == Phase::Booting && member.is_overdue => self.give_up_on(at, member),
            _ if member.phase == Phase::Down && member.is_written_off => self.remove_replaced(at, member),
            _ => {}
        }
    }

    /// Removes a machine that never joined. Under the brake it stays, since it will join when the others return.
    fn give_up_on(&mut self, at: usize, member: &Member<'_>) {
        let waited = duration(self.view.pool.join_timeout());
        let cause = format!("{} did not join {} within {waited}", member.name(), self.view.scheduler());
        self.memory.timers.join_failure = Some(cause.clone());
        if self.brake.is_some() || member.is_kept() {
            return self.wait_for(cause);
        }
        if let Some(source) = member.machine.source {
            self.memory.sources.entry(source).or_default().suffer(cause.clone(), self.view.now, SOURCE_PAUSE);
        }
        self.announce(format!("replace a machine: {cause}"));
        self.memory.trouble = Some(cause);
        self.retire(at, Why::Broken, PinKind::default());
    }

    fn remove_replaced(&mut self, at: usize, member: &Member<'_>) {
        let going = self.state.departures.values().filter(|departure| departure.why == Why::Broken).count();
        let is_allowed = self.brake.is_none()
            && self.view.scheduler_error().is_none()
            && going < self.view.pool.budget().max(1);
        if is_allowed && !member.is_kept() {
            let waited = duration(self.view.pool.join_timeout());
            self.announce(format!(
                "remove {}: it has been down for {waited}, and is replaced",
                member.name()
            ));
            self.retire(at, Why::Broken, PinKind::default());
        }
    }

    /// Why it must give up no working machine, if it might not get another.
    pub(super) fn failing_replacements(&self) -> Option<String> {
        let failed = self.members.iter().find(|member| member.has_failed())?;
        let cause = self.memory.timers.join_failure.as_ref()?;
        Some(format!(
            "it has stopped deleting, since {} is down and its replacement failed: {cause}",
            failed.name()
        ))
    }
}
