//! One drain, from its order until its work runs elsewhere and its data has arrived.

use std::{collections::BTreeSet, time::Duration};

use drover_core::{
    Address,
    scheduler::{DrainState, Node, NodeOrder, NodeState, PinKind, Role},
};

use super::{Member, Round, duration, some_of};
use crate::{census::Presence, memory::DrainWatch, state::Departure};

/// When a forced drain stops the work that is left, unless the user has said.
const FORCED_DEADLINE: Duration = Duration::from_secs(900);
/// How long past its deadline a drain may go without progress. With no deadline, it is counted from the one above.
const GRACE: u64 = 600;
/// How long drained work may be blocked, since the scheduler's lists do not all change at once.
const BLOCKED_GRACE: u64 = 3;
/// How long moved work must have been seen to run, for the same reason.
const SETTLING: u64 = 3;
/// After this, a drain that has only what goes last left is sent again. A scheduler may miss the end of work that was
/// stopping already when the drain began.
const NUDGE: u64 = 5;

/// What may be on a node when it is drained or its machine is deleted.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Clearance {
    overrides: PinKind,
    spare_daemons: bool,
    /// The services that the backstop follows.
    services: BTreeSet<String>,
}

impl Clearance {
    fn covers_pins(&self, node: &Node) -> bool {
        node.pins.iter().all(|pin| pin.kind <= self.overrides)
    }

    /// Whether a drain with `tag` may be sent to `node` as it is now.
    pub(crate) fn allows_drain(&self, node: &Node, tag: &str) -> bool {
        let is_known = self.overrides == PinKind::Keep
            || node.services().all(|workload| self.services.contains(&workload.needs.name));
        // A drain that is sent again starts its deadline again, or takes over someone else's.
        let is_free = match node.drain.as_ref().filter(|drain| drain.state == DrainState::Running) {
            None => true,
            Some(drain) if drain.tag.as_deref() == Some(tag) => {
                node.workloads.iter().all(|one| one.goes_last)
            }
            Some(drain) => drain.tag.as_deref().is_some_and(|other| owner_of(other) == owner_of(tag)),
        };
        is_known && is_free && self.covers_pins(node)
    }

    /// Whether nothing is on `node` that deleting its machine would cut off. A complete drain is no proof of that.
    pub(crate) fn allows_delete(&self, node: &Node) -> bool {
        let is_vacated = match node.state {
            NodeState::Down => true,
            NodeState::Disconnected => self.overrides == PinKind::Keep,
            NodeState::Starting | NodeState::Ready => {
                let is_spared = |role: Role| self.spare_daemons && role == Role::Daemon;
                !node.eligible && !node.is_draining() && node.workloads.iter().all(|one| is_spared(one.role))
            }
        };
        is_vacated && self.covers_pins(node)
    }
}

/// The member that a drain's tag names.
fn owner_of(tag: &str) -> &str {
    tag.rsplit_once('@').map_or(tag, |(owner, _)| owner)
}

pub(super) enum Progress {
    Send(NodeOrder),
    Wait(String),
    /// The machine can be deleted.
    Done,
    /// Someone has interfered, for this cause.
    Interrupted(String),
    /// The work could not be moved, for this cause.
    Failed(String),
}

impl Round<'_, '_> {
    /// What tells our drain of this member from any other, also after the store is lost.
    pub(super) fn tag(&self, address: &Address, began: u64) -> String {
        format!("{}/{address}@{began}", self.view.stack)
    }

    /// When the latest drain of the node of `member` began and how it stands, if it is one of ours.
    pub(super) fn own_drain(&self, member: &Member<'_>) -> Option<(u64, DrainState)> {
        self.own_drain_on(member.node?, member.address())
    }

    /// So too, for the member at `address`, which may be gone.
    pub(super) fn own_drain_on(&self, node: &Node, address: &Address) -> Option<(u64, DrainState)> {
        let drain = node.drain.as_ref()?;
        let tag = drain.tag.as_ref()?;
        let began = tag.rsplit_once('@')?.1.parse().ok()?;
        (*tag == self.tag(address, began)).then_some((began, drain.state))
    }

    /// The start for a new drain of `member`. A second one within a second must not be taken for the first.
    pub(super) fn drain_start(&self, member: &Member<'_>) -> u64 {
        self.own_drain(member).map_or(self.view.now, |(began, _)| self.view.now.max(began + 1))
    }

    pub(super) fn clearance(&self, departure: &Departure) -> Clearance {
        Clearance {
            overrides: departure.overrides,
            spare_daemons: self.view.scheduling().is_some_and(|scheduling| scheduling.spare_daemons),
            services: departure.work.iter().flatten().map(|(name, _)| name.clone()).collect(),
        }
    }

    /// When a drain with this leave stops the work that is left.
    fn deadline(&self, overrides: PinKind) -> Option<Duration> {
        let written = self.view.scheduling()?.drain_deadline;
        if overrides == PinKind::Keep { written.or(Some(FORCED_DEADLINE)) } else { written }
    }

    /// What a roll may end on a node that it closed at `closed`. With a deadline, the scheduler waits for batch work
    /// until then. It would move work with data at once, so the pool waits for that itself.
    pub(super) fn leave_of_roll(&self, closed: u64) -> PinKind {
        match self.deadline(PinKind::default()) {
            Some(deadline) if self.view.now >= closed + deadline.as_secs() => PinKind::Volume,
            Some(_) => PinKind::Batch,
            None => PinKind::default(),
        }
    }

    /// What removing `member` with this leave does to its work, in sentences.
    pub(super) fn consequences(&self, member: &Member<'_>, overrides: PinKind) -> Vec<String> {
        let (name, mut sentences) = (member.name(), Vec::new());
        let pins_of = |holds: &dyn Fn(PinKind) -> bool| -> Vec<String> {
            member.pins.iter().filter(|pin| holds(pin.kind)).map(|pin| pin.what.clone()).collect()
        };
        let (batch, lost) = (pins_of(&|kind| kind == PinKind::Batch), pins_of(&|kind| kind > PinKind::Batch));
        if !batch.is_empty() {
            let deadline = duration(self.deadline(overrides).unwrap_or_default().as_secs());
            sentences.push(format!(
                "{} on {name} is stopped unless it ends within {deadline}",
                batch.join(" and ")
            ));
        }
        if !lost.is_empty() {
            sentences.push(format!("{name} is deleted though it has {}", lost.join(" and ")));
        }
        let sole = member.node.map(|node| self.sole_instances(node)).unwrap_or_default();
        if !sole.is_empty() {
            let how_long = if overrides == PinKind::Keep { "until it finds a place" } else { "for a moment" };
            sentences
                .push(format!("the only instance of {} will be down {how_long}", some_of(&sole, " and of ")));
        }
        sentences
    }

    /// The timers of the drain of `address`, which has `left` instances to go.
    pub(super) fn watch(&mut self, address: &Address, left: usize) -> &mut DrainWatch {
        let fresh = DrainWatch { left, since: self.view.now, ..DrainWatch::default() };
        let watch = self.memory.timers.drains.entry(address.clone()).or_insert(fresh);
        if watch.left != left {
            watch.left = left;
            watch.since = self.view.now;
        }
        watch
    }

    pub(super) fn drain(&mut self, member: &Member<'_>, departure: &mut Departure) -> Progress {
        let (Some(node), false) = (member.node, member.machine.presence == Presence::Gone) else {
            return Progress::Done;
        };
        let (address, now) = (member.address(), self.view.now);
        let own = self.own_drain(member);
        let state = own.and_then(|(began, state)| (began == departure.began).then_some(state));
        if state.is_none() {
            self.note_work(departure, node);
        } else if departure.work.is_none() {
            self.guess_work(departure, node);
        }

        let blocked = if departure.is_forced() { None } else { self.blocked_service(departure) };
        let patience = self.deadline(PinKind::Keep).unwrap_or_default().as_secs() + GRACE;
        let left = node.workloads.iter().filter(|workload| !workload.goes_last).count();
        let watch = self.watch(address, left);
        watch.blocked = blocked.as_ref().map(|_| watch.blocked.unwrap_or(now));
        if let (Some(name), Some(since)) = (blocked, watch.blocked)
            && now >= since + BLOCKED_GRACE
        {
            let mut pending = self.view.known_cluster().into_iter().flat_map(|cluster| &cluster.pending);
            let fate =
                if pending.any(|work| work.needs.name == name) { "found no other place" } else { "failed" };
            return Progress::Failed(format!("{name} {fate} when it was drained"));
        }
        let is_late = now > watch.since + patience;
        let is_hung =
            state == Some(DrainState::Running) && left == 0 && now >= watch.since.max(watch.nudged) + NUDGE;
        if is_hung {
            watch.nudged = now;
        }

        let clearance = self.clearance(departure);
        let send = |deadline: Option<Duration>| {
            let tag = self.tag(address, departure.began);
            Progress::Send(NodeOrder::Drain { deadline, spare_daemons: clearance.spare_daemons, tag })
        };
        let is_silent = matches!(node.state, NodeState::Down | NodeState::Disconnected);
        match state {
            Some(DrainState::Cancelled) => {
                Progress::Interrupted("someone has called its drain off".to_owned())
            }
            Some(DrainState::Complete) if node.eligible => {
                Progress::Interrupted("someone has made its node eligible again".to_owned())
            }
            _ if (is_silent || state == Some(DrainState::Complete)) && clearance.allows_delete(node) => {
                self.hand_over(member, departure, is_late)
            }
            _ if is_late => Progress::Failed(format!(
                "its drain has not ended in time, with {} allocations left",
                node.workloads.len()
            )),
            None if !node.is_draining() || own.is_some() => send(self.deadline(departure.overrides)),
            _ if is_hung => send(Some(Duration::from_secs(1))),
            _ => Progress::Wait(format!(
                "{} is draining, with {} allocations left",
                member.name(),
                node.workloads.len()
            )),
        }
    }

    /// The end of a drain, once nothing runs on its node any more.
    fn hand_over(&mut self, member: &Member<'_>, departure: &Departure, is_late: bool) -> Progress {
        let transfer = member.pins.iter().find(|pin| pin.kind == PinKind::Transfer);
        let missing = if departure.is_forced() { None } else { self.missing_service(departure) };
        let awaited = match (transfer, missing) {
            (Some(pin), _) => Some(pin.what.clone()),
            (None, Some(name)) => Some(format!("{name} to run elsewhere")),
            (None, None) => None,
        };
        let has_moved_work =
            !departure.is_forced() && departure.work.as_ref().is_some_and(|work| !work.is_empty());
        let (name, now) = (member.name(), self.view.now);
        let watch = self.watch(member.address(), 0);
        watch.arrived = if awaited.is_none() { watch.arrived.or(Some(now)) } else { None };
        match awaited {
            Some(_) if is_late && departure.is_forced() => Progress::Done,
            Some(awaited) if is_late => Progress::Failed(format!("it has waited too long for {awaited}")),
            Some(awaited) => Progress::Wait(format!("{name} is drained, and waits for {awaited}")),
            None if has_moved_work && watch.arrived.is_some_and(|since| now < since + SETTLING) => {
                Progress::Wait(format!("{name} is drained, and waits to see its work stay up elsewhere"))
            }
            None => Progress::Done,
        }
    }
}
