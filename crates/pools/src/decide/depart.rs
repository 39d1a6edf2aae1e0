//! A member's way out: wait for what may not be moved, drain, check, delete, purge. Until the delete it can turn back.

use drover_core::{
    Action, Address, Operation, OperationState,
    scheduler::{DrainState, NodeOrder, NodeState, PinKind},
};

use super::{Member, Order, Phase, Round, drain::Progress, some_of};
use crate::{
    census::Presence,
    memory::Setback,
    state::{Departure, Fate, Stage, Why},
};

/// How often an order for a member may fail before the pool gives up on it.
pub(super) const TRIES: u32 = 3;
/// The first pause after a departure has failed.
const PAUSE: u64 = 60;
/// How long a restored node is given to take its blocked work back, before a machine may be ordered for that.
const RETURN: u64 = 30;

/// What becomes of a departure in one step.
enum Step {
    /// It stays in its stage, with the order that is due.
    Stay(Option<Order>),
    Enter(Stage),
    /// The member stays after all, for this cause.
    Recall(String),
    /// So too, and whoever waits for the pool is told.
    Fail(String),
    End,
}

fn has_begun_delete(member: &Member<'_>) -> bool {
    member.machine.busy || member.machine.record.is_amid(Action::Delete)
}

impl<'a> Round<'a, '_> {
    fn log(&mut self, departure: &mut Departure, line: String, end: Option<OperationState>) {
        let Some(operation) = &mut departure.operation else { return };
        if let Some(state) = end {
            let now = std::time::UNIX_EPOCH + std::time::Duration::from_secs(self.view.now);
            operation.state = state;
            operation.finished = Some(humantime::format_rfc3339_millis(now).to_string());
            operation.error = (state == OperationState::Failed).then(|| line.clone());
        }
        self.decision.journal.push((operation.clone(), line));
    }

    /// Starts the member at `at` on its way, with leave to end pins up to `overrides`.
    pub(super) fn retire(&mut self, at: usize, why: Why, overrides: PinKind) {
        // One that can no longer be matched is still drained, if the node that it had is there.
        let history = self.state.members.get(self.members[at].address());
        let remembered = self.view.node(history.and_then(|history| history.node.as_ref()));
        self.members[at].node = self.members[at].node.or(remembered);
        self.begin(at, why, overrides, self.drain_start(&self.members[at]));
        self.advance(self.members[at].address());
    }

    fn begin(&mut self, at: usize, why: Why, overrides: PinKind, began: u64) {
        let member = self.members[at].clone();
        let is_live =
            member.node.is_some_and(|node| matches!(node.state, NodeState::Starting | NodeState::Ready));
        let stage = match why {
            Why::Outdated if !member.kept_by(overrides).is_empty() => Stage::Waiting,
            Why::Gone => Stage::Deleting,
            _ if is_live => Stage::Draining,
            _ => Stage::Deleting,
        };
        let id = format!("{}-{began:x}", member.address().member().unwrap_or_default());
        let mut departure = Departure {
            why,
            stage,
            began,
            node: member.node.map(|node| node.id.clone()),
            operation: None,
            overrides,
            work: None,
            was_ineligible: member.node.is_some_and(|node| !node.eligible),
            is_cordoned: false,
        };
        if let Some(node) = member.node
            && stage != Stage::Deleting
        {
            departure.operation =
                Some(Operation::begin(id.clone(), id, Action::Drain, &member.machine.record));
            if stage == Stage::Waiting {
                self.log(&mut departure, format!("closing node {} to new work", node.id), None);
            } else {
                let mut line = vec![format!("draining node {}", node.id)];
                line.extend(self.consequences(&member, overrides));
                self.log(&mut departure, line.join("; "), None);
            }
        }
        self.memory.members.remove(member.address());
        self.put_back(member.address(), departure);
    }

    /// Stores `departure`, and gives its member the phase that goes with it.
    fn put_back(&mut self, address: &Address, departure: Departure) {
        if let Some(member) = self.members.iter_mut().find(|member| member.address() == address) {
            match departure.stage {
                Stage::Waiting | Stage::Draining => member.phase = Phase::Draining,
                Stage::Deleting | Stage::Purging => member.phase = Phase::Deleting,
                Stage::Restoring if member.is_leaving() => member.phase = Phase::Ineligible,
                Stage::Restoring => {}
            }
        }
        self.state.departures.insert(address.clone(), departure);
    }

    /// Takes up the drains that carry our tag, for a pool that has no memory of them.
    pub(super) fn resume_drains(&mut self) {
        let overrides = if self.view.pool.external.is_some() { PinKind::Keep } else { PinKind::default() };
        for at in 0..self.members.len() {
            let (member, address) = (&self.members[at], self.members[at].address());
            let (Some(node), Some((began, state))) = (member.node, self.own_drain(member)) else { continue };
            // A node that has had work since its drain was restored, and closed again by someone else.
            let is_emptied =
                state == DrainState::Complete && !node.eligible && node.services().next().is_none();
            if (state == DrainState::Running || is_emptied) && !self.state.departures.contains_key(address) {
                self.begin(at, Why::Surplus, overrides, began);
                self.state.departures.entry(address.clone()).and_modify(|one| one.was_ineligible = false);
            }
        }
    }

    /// Ends a drain of ours that has reached the scheduler only after it was called off.
    fn undo_late_drain(&mut self, at: usize) {
        let (member, address) = (&self.members[at], self.members[at].address());
        let (Some((began, state)), Some(history)) =
            (self.own_drain(member), self.state.members.get_mut(address))
        else {
            return;
        };
        let was_abandoned = history.abandoned_drain.take_if(|abandoned| *abandoned == began).is_some();
        if state == DrainState::Running || (was_abandoned && state == DrainState::Complete) {
            let departure = Departure {
                why: Why::Spare,
                stage: Stage::Restoring,
                began,
                node: member.node.map(|node| node.id.clone()),
                operation: None,
                overrides: PinKind::default(),
                work: None,
                was_ineligible: false,
                is_cordoned: false,
            };
            self.put_back(address, departure);
        }
    }

    /// Calls off the departure of the member at `at`.
    pub(super) fn recall(&mut self, at: usize, cause: String) {
        let address = self.members[at].address();
        if let Some(departure) = self.state.departures.remove(address) {
            self.take_step(address, departure, Step::Recall(cause));
            self.advance(address);
        }
    }

    /// Gives a departure that is under way leave to end anything.
    fn force(&mut self, at: usize) {
        let (member, address) = (self.members[at].clone(), self.members[at].address());
        let Some(mut departure) = self.state.departures.remove(address) else { return };
        departure.overrides = PinKind::Keep;
        if departure.stage == Stage::Draining {
            // Its drain is sent again, with a deadline.
            departure.began = self.drain_start(&member).max(departure.began + 1);
            let mut parts = vec![format!("force the drain of {}", member.name())];
            parts.extend(self.consequences(&member, PinKind::Keep));
            self.announce(parts.join("; "));
        }
        self.put_back(address, departure);
    }

    pub(super) fn advance_departures(&mut self) {
        self.review_failed_move();
        let is_halted = self.view.fate == Fate::Release || self.is_halted();
        for at in 0..self.members.len() {
            let member = &self.members[at];
            let Some(departure) = self.state.departures.get(member.address()) else {
                self.undo_late_drain(at);
                continue;
            };
            let is_there = matches!(member.machine.presence, Presence::Running | Presence::Stopped);
            let can_turn_back = match departure.stage {
                Stage::Waiting | Stage::Draining => true,
                Stage::Deleting => is_there && departure.why != Why::Gone && !has_begun_delete(member),
                Stage::Purging | Stage::Restoring => false,
            };
            let is_wanted = self.state.manual
                && self.view.fate == Fate::Keep
                && self.active() < self.state.size as usize
                && !member.is_unwanted
                && (matches!(departure.why, Why::Spare | Why::Surplus) && !member.is_written_off);
            let is_forced = self.is_forcing() && (self.state.removals.is_empty() || member.is_unwanted);
            if !can_turn_back {
                continue;
            } else if is_halted {
                self.recall(at, "the pool is to do nothing".to_owned());
            } else if is_wanted {
                self.recall(at, self.state.reason.clone());
            } else if is_forced && !departure.is_forced() && member.phase == Phase::Draining {
                self.force(at);
            }
        }
        for address in self.state.departures.keys().cloned().collect::<Vec<_>>() {
            self.advance(&address);
        }
    }

    /// Says what each departure waits for, without taking it further.
    pub(super) fn describe_departures(&mut self) {
        for member in self.members.clone() {
            match self.state.departures.get(member.address()) {
                Some(departure) if departure.stage == Stage::Waiting => {
                    self.wait_while_kept(&member, departure.overrides);
                }
                Some(departure) if departure.stage == Stage::Draining => {
                    self.wait_for(format!("{} is draining", member.name()));
                }
                _ => {}
            }
        }
    }

    /// Takes one departure as far as what is seen allows.
    fn advance(&mut self, address: &Address) {
        let is_for_it = |order: &Order| match order {
            Order::Node { member, .. } | Order::Delete { member, .. } => member == address,
            _ => false,
        };
        // A delete that finds work goes back to draining, so the stages could go round.
        for _ in 0..4 {
            if self.decision.orders.iter().any(is_for_it) {
                return;
            }
            let Some(mut departure) = self.state.departures.remove(address) else { return };
            let step = self.next_step(address, &mut departure);
            let has_moved_on = !matches!(step, Step::Stay(_));
            self.take_step(address, departure, step);
            if !has_moved_on {
                return;
            }
        }
    }

    fn take_step(&mut self, address: &Address, mut departure: Departure, step: Step) {
        let member = self.members.iter().find(|member| member.address() == address);
        let name = member.map_or(address.to_string(), Member::name);
        match step {
            Step::Stay(order) => {
                let is_free = member.is_none_or(|member| !member.machine.busy);
                if is_free && !self.setback(address).holds(self.view.now) {
                    self.decision.orders.extend(order);
                }
            }
            Step::Enter(stage) => departure.stage = stage,
            Step::Recall(cause) => {
                self.announce(format!("keep {name} after all: {cause}"));
                self.log(
                    &mut departure,
                    format!("called off, since {cause}"),
                    Some(OperationState::Interrupted),
                );
                self.turn_back(address, &mut departure);
            }
            Step::Fail(cause) => {
                let cause = format!("{name} stays, since {cause}");
                self.log(&mut departure, cause.clone(), Some(OperationState::Failed));
                self.memory.departures.suffer(cause.clone(), self.view.now, PAUSE);
                self.memory.trouble = Some(cause.clone());
                self.announce(cause);
                self.turn_back(address, &mut departure);
            }
            Step::End => return,
        }
        self.put_back(address, departure);
    }

    fn turn_back(&mut self, address: &Address, departure: &mut Departure) {
        departure.stage = Stage::Restoring;
        departure.operation = None;
        self.decision.orders.retain(|order| match order {
            Order::Node { member, .. } | Order::Delete { member, .. } => member != address,
            _ => true,
        });
        self.memory.members.remove(address);
        self.memory.timers.drains.remove(address);
    }

    fn setback(&self, address: &Address) -> Setback {
        self.memory.members.get(address).cloned().unwrap_or_default()
    }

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

    fn next_step(&mut self, address: &Address, departure: &mut Departure) -> Step {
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
    fn wait_while_kept(&mut self, member: &Member<'_>, overrides: PinKind) -> bool {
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
        parts.extend(self.consequences(member, departure.overrides));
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
            Progress::Send(order) => self.send(address, departure, order),
            Progress::Wait(what) => {
                self.wait_for(what);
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
        let own = node.drain.as_ref().filter(|drain| {
            let prefix = self.tag(address, 0);
            drain.tag.as_ref().is_some_and(|tag| tag.starts_with(prefix.trim_end_matches('0')))
        });
        let is_this_drain = own.is_some_and(|drain| drain.tag == Some(self.tag(address, departure.began)));
        // Someone else's drain, or their calling ours off, is theirs to end.
        let is_closed_by_us = match own.map(|drain| drain.state) {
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
