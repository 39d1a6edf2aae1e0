//! A member's way out: wait for what may not be moved, drain, check, delete, purge. Until the delete it can turn back.

use drover_core::{
    Action, Address, Operation, OperationState,
    scheduler::{DrainState, NodeState, PinKind},
};

use super::{
    Member, Order, Phase, Round,
    stages::{Step, has_begun_delete},
};
use crate::{
    census::Presence,
    memory::Setback,
    state::{Departure, Fate, Stage, Why},
};

/// The first pause after a departure has failed.
const PAUSE: u64 = 60;

impl Round<'_, '_> {
    pub(super) fn log(&mut self, departure: &mut Departure, line: String, end: Option<OperationState>) {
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
            consequences: if stage == Stage::Waiting {
                Vec::new()
            } else {
                self.consequences(&member, overrides)
            },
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
                line.extend(departure.consequences.clone());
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
                consequences: Vec::new(),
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
            departure.consequences = self.consequences(&member, PinKind::Keep);
            parts.extend(departure.consequences.clone());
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
                // A removal that a person has called off is not taken up again unasked.
                if departure.why == Why::Surplus && !member.is_written_off {
                    self.state.size = self.state.size.max(self.active() as u32 + 1);
                }
                self.state.removals.clear();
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

    pub(super) fn setback(&self, address: &Address) -> Setback {
        self.memory.members.get(address).cloned().unwrap_or_default()
    }
}
