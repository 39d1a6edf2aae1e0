//! A member's way out: drain, wait until its work has really stopped, delete, purge.

use drover_core::{
    Action, Address, Operation, OperationState,
    scheduler::{DrainState, Node, NodeOrder, NodeState},
};

use super::{Member, Order, Phase, Round};
use crate::{
    census::Presence,
    state::{Departure, Fate, Stage, Why},
};

/// How long work gets to stop after a drain's deadline. Past that the drain has failed.
const GRACE: u64 = 600;
/// How often an order for a departing member may fail before it stays.
const TRIES: u32 = 3;
/// The first pause after a departure has failed.
const PAUSE: u64 = 60;

/// Whether nothing runs on `node` that deleting its machine would cut off. A complete drain is no proof of that.
pub(crate) fn is_vacated(node: &Node, spare_system: bool) -> bool {
    let drained = !node.eligible
        && !node.is_draining()
        && node.workloads.iter().all(|workload| spare_system && workload.system);
    node.state == NodeState::Down || drained
}

impl<'a> Round<'a, '_> {
    /// What tells our drain of this member from any other, also after the store is lost.
    fn tag(&self, address: &Address, began: u64) -> String {
        format!("{}/{address}@{began}", self.view.stack)
    }

    fn spares_system(&self) -> bool {
        self.view.pool.nomad.as_ref().is_some_and(|nomad| nomad.node_drain_ignore_system_jobs)
    }

    fn log(&mut self, departure: &mut Departure, line: String, end: Option<OperationState>) {
        let Some(operation) = &mut departure.operation else { return };
        if let Some(state) = end {
            (operation.state, operation.finished) = (state, Some(self.timestamp()));
            operation.error = (state == OperationState::Failed).then(|| line.clone());
        }
        self.decision.journal.push((operation.clone(), line));
    }

    fn timestamp(&self) -> String {
        humantime::format_rfc3339_millis(
            std::time::UNIX_EPOCH + std::time::Duration::from_secs(self.view.now),
        )
        .to_string()
    }

    /// Starts the member at `at` on its way.
    pub(super) fn retire(&mut self, at: usize, why: Why) {
        let (address, now) = (self.members[at].address(), self.view.now);
        // A second drain within one second must not be taken for the first.
        let last = self.members[at].node.and_then(|node| node.drain.as_ref()?.tag.as_ref());
        self.begin(at, why, now + u64::from(last == Some(&self.tag(address, now))));
        self.advance(address);
    }

    fn begin(&mut self, at: usize, why: Why, began: u64) {
        let member = self.members[at].clone();
        let drains = member.node.is_some_and(|node| node.state != NodeState::Down) && why != Why::Gone;
        let id = format!("{}-{:x}", member.address().member().unwrap_or_default(), began);
        let operation =
            drains.then(|| Operation::begin(id.clone(), id, Action::Drain, &member.machine.record));
        let (stage, node) =
            (if drains { Stage::Draining } else { Stage::Deleting }, member.node.map(|node| node.id.clone()));
        let mut departure = Departure { why, stage, began, node, operation };
        self.log(&mut departure, format!("draining node {}", member.node.map_or("", |node| &node.id)), None);
        self.members[at].phase = if drains { Phase::Draining } else { Phase::Deleting };
        self.memory.members.remove(member.address());
        self.state.departures.insert(member.address().clone(), departure);
    }

    /// Takes up the drains that carry our tag, for a pool that has no memory of them.
    pub(super) fn resume_drains(&mut self) {
        for at in 0..self.members.len() {
            let member = &self.members[at];
            let drain = member
                .node
                .filter(|node| !node.eligible)
                .and_then(|node| node.drain.as_ref())
                .filter(|drain| drain.state != DrainState::Cancelled);
            let began = drain.and_then(|drain| drain.tag.as_ref()?.rsplit_once('@')?.1.parse().ok());
            if let Some(began) = began.filter(|began| {
                drain.is_some_and(|drain| drain.tag == Some(self.tag(member.address(), *began)))
            }) {
                self.begin(at, Why::Surplus, began);
            }
        }
    }

    /// Calls off the drain of the member at `at`.
    pub(super) fn recall(&mut self, at: usize, cause: String) {
        let address = self.members[at].address();
        let Some(mut departure) = self.state.departures.remove(address) else { return };
        self.because(format!("keep {} after all: {cause}", self.members[at].name()));
        self.log(&mut departure, format!("called off, since {cause}"), Some(OperationState::Interrupted));
        self.stay(address, departure);
        self.advance(address);
    }

    fn stay(&mut self, address: &Address, departure: Departure) {
        self.members
            .iter_mut()
            .filter(|member| member.address() == address)
            .for_each(|member| member.phase = Phase::Ineligible);
        self.decision.orders.retain(|order| !matches!(order, Order::Node(other, ..) if other == address));
        self.memory.members.remove(address);
        self.state
            .departures
            .insert(address.clone(), Departure { stage: Stage::Restoring, operation: None, ..departure });
    }

    /// Nothing is deleted, and the node gets its work back.
    fn fail(&mut self, member: &Member<'_>, mut departure: Departure, cause: String) {
        let cause = format!("{} stays, since {cause}", member.name());
        self.log(&mut departure, cause.clone(), Some(OperationState::Failed));
        self.memory.departures.suffer(cause.clone(), self.view.now, PAUSE);
        self.memory.trouble = Some(cause.clone());
        self.because(cause);
        self.stay(member.address(), departure);
    }

    pub(super) fn advance_departures(&mut self) {
        let halted =
            self.view.fate == Fate::Release || (self.view.pool.is_idle() && self.view.fate == Fate::Keep);
        for at in 0..self.members.len() {
            let why = self.state.departures.get(self.members[at].address()).map(|departure| departure.why);
            let wanted =
                self.state.manual && self.view.fate == Fate::Keep && self.active() < self.state.size as usize;
            match (self.members[at].phase, why) {
                (Phase::Draining, _) if halted => self.recall(at, "the pool is to do nothing".to_owned()),
                (Phase::Draining, Some(Why::Spare | Why::Surplus)) if wanted => {
                    self.recall(at, self.state.reason.clone())
                }
                _ => {}
            }
        }
        for address in self.state.departures.keys().cloned().collect::<Vec<_>>() {
            self.advance(&address);
        }
    }

    /// Takes one departure as far as what is seen allows.
    fn advance(&mut self, address: &Address) {
        let ordered = |order: &Order| matches!(order, Order::Node(other, ..) | Order::Delete(other, _) if other == address);
        while !self.decision.orders.iter().any(ordered) {
            let Some(departure) = self.state.departures.remove(address) else { return };
            let stage = departure.stage;
            self.step(address, departure);
            if self.state.departures.get(address).is_none_or(|departure| departure.stage == stage) {
                return;
            }
        }
    }

    /// Puts `departure` back, unless it has ended.
    fn step(&mut self, address: &Address, mut departure: Departure) {
        let member = self.members.iter().find(|member| member.address() == address).cloned();
        let node = self.view.nodes().iter().find(|node| Some(&node.id) == departure.node.as_ref());
        let setback = self.memory.members.get(address).cloned().unwrap_or_default();
        let free = !setback.holds(self.view.now) && member.as_ref().is_none_or(|member| !member.machine.busy);
        let sighted = self.view.blindness().is_none();
        let mut order = None;
        match (departure.stage, &member) {
            (Stage::Draining, Some(member)) if member.machine.presence == Presence::Disowned => {
                return self.stay(address, departure);
            }
            (Stage::Draining, Some(member)) if sighted => match self.drain(member, &departure, node) {
                Ok(None) => {
                    self.log(&mut departure, "its work has stopped; deleting the machine".to_owned(), None);
                    departure.stage = Stage::Deleting;
                }
                Ok(Some(_)) if setback.count >= TRIES => {
                    return self.fail(member, departure, format!("its drain was refused: {}", setback.cause));
                }
                Ok(Some(drain)) => {
                    order = drain
                        .zip(node)
                        .map(|(drain, node)| Order::Node(address.clone(), node.id.clone(), drain))
                }
                Err(cause) => return self.fail(member, departure, cause),
            },
            (Stage::Draining | Stage::Deleting, None) => departure.stage = Stage::Purging,
            // No delete is sent for what seems to be gone: if it is there after all, its mark brings it back.
            (Stage::Deleting, Some(member))
                if member.machine.presence == Presence::Gone
                    && !member.machine.record.is_amid(Action::Delete) =>
            {
                order = Some(Order::Forget(address.clone()));
            }
            (Stage::Deleting, Some(member))
                if departure.why == Why::Gone && !member.machine.record.is_amid(Action::Delete) =>
            {
                return;
            }
            (Stage::Deleting, Some(member)) => {
                let begun = member.machine.busy || member.machine.record.is_amid(Action::Delete);
                let can_stay = !begun
                    && (departure.why != Why::Broken
                        || member.node.is_some_and(|node| node.state == NodeState::Ready));
                let working = member.node.filter(|node| !begun && !is_vacated(node, self.spares_system()));
                if let Some(node) = working.filter(|node| departure.why == Why::Broken && node.is_open()) {
                    return self.because(format!(
                        "keep {} after all: it has joined, as node {}",
                        member.name(),
                        node.id
                    ));
                } else if let Some(node) = working {
                    (departure.stage, departure.node) = (Stage::Draining, Some(node.id.clone()));
                } else if setback.count >= TRIES && can_stay {
                    return self.fail(member, departure, format!("it cannot be deleted: {}", setback.cause));
                } else if setback.holds(self.view.now) {
                    let cause = format!("{} cannot be deleted: {}", member.name(), setback.cause);
                    // Whoever waits stays until the node is either gone or restored.
                    if can_stay { self.decision.waits.push(cause) } else { self.obstacle(cause) }
                } else if (begun || sighted)
                    && member.machine.presence != Presence::Disowned
                    && !self.view.census.closed.contains_key(&member.machine.record.provider)
                {
                    order = Some(Order::Delete(
                        address.clone(),
                        member.node.filter(|_| !begun).map(|node| node.id.clone()),
                    ));
                } else {
                    self.obstacle(format!(
                        "{} cannot be deleted until its provider and Nomad answer",
                        member.name()
                    ));
                }
            }
            (Stage::Purging, _) if sighted || departure.node.is_none() => match node.filter(|_| {
                self.view.pool.nomad.as_ref().is_some_and(|nomad| nomad.node_purge != Some(false))
            }) {
                Some(node) if setback.count < TRIES => {
                    order = Some(Order::Node(address.clone(), node.id.clone(), NodeOrder::Purge))
                }
                left => {
                    let line = left.map_or("done".to_owned(), |_| {
                        format!("done, but its node could not be purged: {}", setback.cause)
                    });
                    self.memory.departures = Default::default();
                    return self.log(&mut departure, line, Some(OperationState::Succeeded));
                }
            },
            (Stage::Restoring, _) if sighted => {
                let tag = Some(self.tag(address, departure.began));
                // Someone else's drain, or their calling ours off, is theirs to end.
                let ours = |node: &&Node| {
                    !node.eligible
                        && node
                            .drain
                            .as_ref()
                            .is_some_and(|drain| drain.tag == tag && drain.state != DrainState::Cancelled)
                };
                match node.filter(ours) {
                    Some(node) => {
                        order = Some(Order::Node(address.clone(), node.id.clone(), NodeOrder::Restore))
                    }
                    None if member.as_ref().is_some_and(|member| member.machine.busy) => {}
                    None => return,
                }
            }
            _ => self.obstacle(format!("{address} waits for Nomad to answer")),
        }
        if matches!(departure.stage, Stage::Draining | Stage::Deleting) {
            let phase = if departure.stage == Stage::Draining { Phase::Draining } else { Phase::Deleting };
            self.members
                .iter_mut()
                .filter(|member| member.address() == address)
                .for_each(|member| member.phase = phase);
        }
        self.decision.orders.extend(order.filter(|_| free));
        self.state.departures.insert(address.clone(), departure);
    }

    /// `None` once the machine can be deleted, and until then the order to send, if one is due. The error is why the drain has failed.
    fn drain(
        &mut self,
        member: &Member<'_>,
        departure: &Departure,
        node: Option<&Node>,
    ) -> Result<Option<Option<NodeOrder>>, String> {
        let (tag, spare_system) = (self.tag(member.address(), departure.began), self.spares_system());
        let (Some(node), Some(nomad)) =
            (node.filter(|_| member.machine.presence != Presence::Gone), &self.view.pool.nomad)
        else {
            return Ok(None);
        };
        let ours =
            node.drain.as_ref().filter(|drain| drain.tag.as_ref() == Some(&tag)).map(|drain| drain.state);
        let deadline = nomad.drain_deadline();
        let left = node.workloads.iter().filter(|workload| !(spare_system && workload.system)).count();
        match ours {
            _ if node.state == NodeState::Down => Ok(None),
            Some(DrainState::Complete) if is_vacated(node, spare_system) => Ok(None),
            Some(DrainState::Cancelled) => Err("someone has called its drain off".to_owned()),
            Some(DrainState::Complete) if node.eligible => {
                Err("someone has made its node eligible again".to_owned())
            }
            _ if self.view.now > departure.began + deadline.as_secs() + GRACE => {
                Err(format!("its drain has not ended in time, with {left} allocations left"))
            }
            None if !node.is_draining() => Ok(Some(Some(NodeOrder::Drain { deadline, spare_system, tag }))),
            _ => {
                self.decision
                    .waits
                    .push(format!("{} is draining, with {left} allocations left", member.name()));
                Ok(Some(None))
            }
        }
    }
}
