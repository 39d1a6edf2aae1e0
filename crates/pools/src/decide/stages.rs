//! What a departure does in each of its stages.

use drover_core::{
    Action, Address, OperationState,
    scheduler::{DrainState, NodeOrder, NodeState, PinKind},
};

use super::{Member, Order, Round, drain::Progress, some_of};
use crate::{
    census::Presence,
    memory::Setback,
    state::{Departure, Stage, Why},
};

/// How often an order for a member may fail before the pool gives up on it.
pub(super) const TRIES: u32 = 3;
/// How long a restored node is given to take its blocked work back, before a machine may be ordered for that.
const RETURN: u64 = 30;

/// What becomes of a departure in one step.
pub(super) enum Step {
    /// It stays in its stage, with the order that is due.
    Stay(Option<Order>),
    Enter(Stage),
    /// The member stays after all, for this cause.
    Recall(String),
    /// So too, and whoever waits for the pool is told.
    Fail(String),
    End,
}

pub(super) fn has_begun_delete(member: &Member<'_>) -> bool {
    member.machine.busy || member.machine.record.is_amid(Action::Delete)
}

impl<'a> Round<'a, '_> {
    /// Sends `order` to the node of `departure`.
    fn send(&self, address: &Address, departure: &Departure, order: NodeOrder) -> Step {
        let clearance = self.clearance(departure);
        Step::Stay(departure.node.clone().map(|node| Order::Node {
            member: address.clone(),
            node,
            order,
            clearance,
        }))
    }

    pub(super) fn next_step(&mut self, address: &Address, departure: &mut Departure) -> Step {
        let at = self.members.iter().position(|member| member.address() == address);
        let member = at.map(|at| self.members[at].clone());
        if let Some(node) = member.as_ref().and_then(|member| member.node) {
            departure.node = Some(node.id.clone());
        }
        let is_blind = self.view.scheduler_error().is_some();
        let is_disowned = member.as_ref().is_some_and(|member| member.machine.presence == Presence::Disowned);
        match (departure.stage, at.zip(member)) {
            (Stage::Waiting | Stage::Draining | Stage::Deleting, None) => Step::Enter(Stage::Purging),
            (Stage::Waiting | Stage::Draining, _) if is_disowned => {
                Step::Recall("it no longer carries its mark".to_owned())
            }
            (Stage::Deleting, Some((_, member))) => self.delete(&member, departure),
            (Stage::Purging, _) if !is_blind || departure.node.is_none() => self.purge(address, departure),
            _ if is_blind => {
                self.obstacle(format!("{address} waits for {} to answer", self.view.scheduler()));
                Step::Stay(None)
            }
            (Stage::Waiting, Some((at, member))) => self.wait(at, &member, departure),
            (Stage::Draining, Some((_, member))) => self.follow_drain(&member, departure),
            (_, member) => self.restore(address, member.map(|(_, member)| member), departure),
        }
    }

    /// Returns whether there is anything to wait for.
    pub(super) fn wait_while_kept(&mut self, member: &Member<'_>, overrides: PinKind) -> bool {
        let kept_by = member.kept_by(overrides);
        if kept_by.is_empty() {
            return false;
        }
        let (name, kept_by) = (member.name(), some_of(&kept_by, " and "));
        if overrides == PinKind::Keep || member.is_unwanted {
            self.obstacle(format!("{name} cannot go while it has {kept_by}"));
        } else {
            self.wait_for(format!(
                "{name} is outdated and takes no new work; the roll waits while it has {kept_by}"
            ));
        }
        true
    }

    fn wait(&mut self, at: usize, member: &Member<'a>, departure: &mut Departure) -> Step {
        let (address, setback) = (member.address(), self.setback(member.address()));
        if member.machine.presence == Presence::Gone {
            return Step::Enter(Stage::Deleting);
        }
        if !departure.is_forced() {
            if !member.machine.outdated || self.view.pool.budget() == 0 {
                return Step::Recall("it is no longer to be replaced".to_owned());
            }
            departure.overrides = self.leave_of_roll(departure.began);
        }
        let is_kept = self.wait_while_kept(member, departure.overrides);
        if is_kept && member.node.is_some_and(|node| node.is_open()) {
            if setback.count >= TRIES {
                return Step::Fail(format!("its node cannot be closed: {}", setback.cause));
            }
            departure.is_cordoned = true;
            return self.send(address, departure, NodeOrder::Cordon);
        }
        if is_kept {
            return Step::Stay(None);
        }
        if !departure.is_forced() {
            let fit = self.move_work(member, &mut self.remainder(member.node));
            // Other work has taken the room that was made for this, or that room was spare and is gone.
            let can_grow = self.view.automatic && self.is_autoscaled() && self.room_to_grow() > 0;
            if fit.is_err() && can_grow && self.brake.is_none() && self.failed_move().is_none() {
                self.state.size += 1;
                return Step::Recall("its work needs another machine first".to_owned());
            }
            if let Some(cause) = self.brake.clone().or(fit.err()) {
                self.obstacle(format!("{} cannot be drained yet: {cause}", member.name()));
                return Step::Stay(None);
            }
        }
        if self.freshly_read(&[at]).is_empty() {
            return Step::Stay(None);
        }
        let mut parts = vec![format!("drain {}, which has waited for its roll", member.name())];
        departure.consequences = self.consequences(member, departure.overrides);
        parts.extend(departure.consequences.clone());
        self.log(departure, parts.join("; "), None);
        self.announce(parts.join("; "));
        departure.began = self.drain_start(member);
        Step::Enter(Stage::Draining)
    }

    fn follow_drain(&mut self, member: &Member<'_>, departure: &mut Departure) -> Step {
        let (address, kept_by) = (member.address(), member.kept_by(departure.overrides));
        // Work that blocks is a failed move, which has to be remembered.
        let is_failing = self.blocked_service(departure).is_some();
        if !kept_by.is_empty() && !is_failing && member.machine.presence != Presence::Gone {
            return Step::Recall(format!("it has {}", some_of(&kept_by, " and ")));
        }
        let setback = self.setback(address);
        match self.drain(member, departure) {
            Progress::Send(_) if setback.count >= TRIES => {
                Step::Fail(format!("its drain was refused: {}", setback.cause))
            }
            Progress::Send(order) => {
                let what = format!("{} is to be drained", member.name());
                self.wait_for([&[what], &departure.consequences[..]].concat().join("; "));
                self.send(address, departure, order)
            }
            Progress::Wait(what) => {
                self.wait_for([&[what], &departure.consequences[..]].concat().join("; "));
                Step::Stay(None)
            }
            Progress::Done => {
                if departure.work.as_ref().is_some_and(|work| !work.is_empty()) && !departure.is_forced() {
                    // One that has failed beside this move still stands.
                    self.state.failed_move.take_if(|failed| failed.situation.is_none());
                }
                self.log(departure, "its work has left; deleting the machine".to_owned(), None);
                Step::Enter(Stage::Deleting)
            }
            Progress::Interrupted(cause) => Step::Fail(cause),
            Progress::Failed(cause) => {
                self.note_failed_move(departure.why, format!("{} stayed, since {cause}", member.name()));
                // Its work needs it back, whoever had closed it.
                departure.was_ineligible = false;
                Step::Fail(cause)
            }
        }
    }

    fn delete(&mut self, member: &Member<'_>, departure: &mut Departure) -> Step {
        let (address, machine, name) = (member.address(), member.machine, member.name());
        if !machine.record.is_amid(Action::Delete) {
            // No delete is sent for what seems to be gone: if it is there after all, its mark brings it back.
            if machine.presence == Presence::Gone {
                return Step::Stay(Some(Order::Forget(address.clone())));
            }
            if departure.why == Why::Gone {
                return Step::End;
            }
        }
        let (has_begun, clearance, setback) =
            (has_begun_delete(member), self.clearance(departure), self.setback(address));
        // Also a delete that was cut off goes on only if the node is still empty, since it may have joined meanwhile.
        if !machine.busy && machine.presence != Presence::Gone {
            let kept_by = member.kept_by(departure.overrides);
            match member.node {
                _ if !kept_by.is_empty() => {
                    return Step::Recall(format!("it has {}", some_of(&kept_by, " and ")));
                }
                Some(node) if departure.why == Why::Broken && node.is_open() => {
                    return Step::Recall(format!("it has joined, as node {}", node.id));
                }
                Some(node) if !clearance.allows_delete(node) => return Step::Enter(Stage::Draining),
                _ => {}
            }
        }
        let is_working = member.node.is_some_and(|node| node.state == NodeState::Ready);
        let can_stay = !has_begun && (departure.why != Why::Broken || is_working);
        let is_reachable = (machine.presence == Presence::Gone || self.view.scheduler_error().is_none())
            && machine.presence != Presence::Disowned
            && !self.view.census.closed.contains_key(&machine.record.provider);
        if can_stay && setback.count >= TRIES {
            return Step::Fail(format!("it cannot be deleted: {}", setback.cause));
        } else if setback.holds(self.view.now) {
            let cause = format!("{name} cannot be deleted: {}", setback.cause);
            // Whoever waits stays until the node is either gone or restored.
            if can_stay { self.wait_for(cause) } else { self.obstacle(cause) }
        } else if is_reachable {
            let node = member.node.map(|node| node.id.clone());
            return Step::Stay(Some(Order::Delete { member: address.clone(), node, clearance }));
        } else {
            self.obstacle(format!(
                "{name} cannot be deleted until its provider and {} answer",
                self.view.scheduler()
            ));
        }
        Step::Stay(None)
    }

    fn purge(&mut self, address: &Address, departure: &mut Departure) -> Step {
        let is_left = self.view.node(departure.node.as_ref()).is_some()
            && self.view.scheduling().is_some_and(|scheduling| scheduling.purge);
        let setback = self.setback(address);
        if is_left && setback.count < TRIES {
            return self.send(address, departure, NodeOrder::Purge);
        }
        let line = if is_left {
            format!("done, but its node could not be purged: {}", setback.cause)
        } else {
            "done".to_owned()
        };
        self.memory.departures = Setback::default();
        self.log(departure, line, Some(OperationState::Succeeded));
        Step::End
    }

    fn restore(&mut self, address: &Address, member: Option<Member<'_>>, departure: &mut Departure) -> Step {
        let Some(node) = self.view.node(departure.node.as_ref()) else { return Step::End };
        let own = self.own_drain_on(node, address);
        let is_this_drain = own.is_some_and(|(began, _)| began == departure.began);
        // Someone else's drain, or their calling ours off, is theirs to end.
        let is_closed_by_us = match own.map(|(_, state)| state) {
            Some(DrainState::Running) => true,
            _ if node.eligible || node.is_draining() || departure.was_ineligible => false,
            Some(DrainState::Cancelled) if is_this_drain => false,
            state => departure.is_cordoned || state == Some(DrainState::Complete),
        };
        if is_closed_by_us {
            let setback = self.setback(address);
            if setback.count >= TRIES {
                self.obstacle(format!("the node {} cannot be restored: {}", node.name, setback.cause));
            }
            return self.send(address, departure, NodeOrder::Restore { eligible: !departure.was_ineligible });
        }
        let is_work_returning = self.blocked_service(departure).is_some()
            && self.view.now < self.watch(address, 0).since + RETURN;
        if is_work_returning || member.is_some_and(|member| member.machine.busy) {
            return Step::Stay(None);
        }
        if !is_this_drain && let Some(history) = self.state.members.get_mut(address) {
            history.abandoned_drain = Some(departure.began);
        }
        Step::End
    }
}
