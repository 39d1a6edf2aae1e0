//! Keeps the records true.

use drover_core::{Address, ownership::Claim, scheduler::PinKind};

use super::{Member, Order, Round};
use crate::{
    census::{Presence, is_taken_over},
    state::{Fate, Why},
};

impl Round<'_, '_> {
    /// Whether an order for `member` can go out now.
    pub(super) fn may_order(&self, member: &Member<'_>) -> bool {
        !member.machine.busy
            && !self.memory.members.get(member.address()).is_some_and(|setback| setback.holds(self.view.now))
    }

    /// Whether it leaves its machines as they are.
    pub(super) fn is_halted(&self) -> bool {
        self.state.paused || (self.view.pool.is_idle() && self.view.fate == Fate::Keep)
    }

    /// Whether it goes on with the create of a member that it has found stopped, rather than only recording it.
    pub(super) fn completes(&self, member: &Member<'_>) -> bool {
        let machine = member.machine;
        let may_be_cut_off = !machine.is_finished && !machine.outdated && !is_taken_over(member.address());
        may_be_cut_off
            && self.view.fate == Fate::Keep
            && !self.is_halted()
            && self.view.pool.external.is_none()
    }

    /// What even a paused pool does, since it writes nothing to a machine.
    pub(super) fn keep_books(&mut self) {
        for at in 0..self.members.len() {
            let member = &self.members[at];
            let (address, name) = (member.address().clone(), member.name());
            let is_leaving = self.state.departures.contains_key(&address);
            match (member.machine.claim, member.machine.presence) {
                _ if member.machine.busy => {}
                (Claim::Marked, Presence::Running) => self.decision.orders.push(Order::Enrol(address)),
                (Claim::Marked, Presence::Stopped) if !self.completes(member) => {
                    self.decision.orders.push(Order::Enrol(address))
                }
                (_, Presence::Disowned) => {
                    if !is_leaving {
                        self.announce(format!("{name} no longer carries its mark, and is left alone"));
                    }
                    self.decision.orders.push(Order::Forget(address));
                }
                (_, Presence::Gone) if !is_leaving => {
                    self.announce(format!("{name} was deleted by something else"));
                    self.retire(at, Why::Gone, PinKind::default());
                }
                _ => {}
            }
        }
        let departures = &self.state.departures;
        let is_known =
            |address: &Address| self.state.members.contains_key(address) || departures.contains_key(address);
        self.memory.members.retain(|address, _| is_known(address));
        self.memory.timers.stillborn.retain(is_known);
        self.memory.timers.drains.retain(|address, _| departures.contains_key(address));
    }

    pub(super) fn release(&mut self) {
        for member in self.members.clone() {
            if member.is_leaving() || member.machine.claim != Claim::Recorded {
                continue;
            }
            if self.may_order(&member) {
                self.decision.orders.push(Order::Release(member.address().clone()));
            } else if let Some(setback) = self.memory.members.get(member.address()) {
                self.obstacle(format!("{} cannot be released: {}", member.name(), setback.cause));
            }
        }
        self.members.retain(|member| member.machine.claim != Claim::Granted);
    }
}
