//! A pool as people and programs read it.

use drover_core::{
    Address, Stack,
    scheduler::{PinKind, Room},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    census::Census,
    decide::{Decision, Member, Phase},
    memory::Memory,
    spec::Pool,
    state::{Entry, Fate},
};

/// How a pool stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PoolStatus {
    /// Its stack.
    pub stack: Stack,
    /// Its address.
    pub address: Address,
    /// `steady`, `scaling`, `degraded`, `stuck`, `paused`, `dry run` or `deleting`.
    pub state: String,
    /// The fewest machines that it may have.
    pub min: u32,
    /// The most.
    pub max: u32,
    /// How many it aims for.
    pub size: u32,
    /// How many it has, without those that are leaving or have been replaced.
    pub machines: u32,
    /// How many of them take work.
    pub ready: u32,
    /// Why it is as it is now.
    pub reason: String,
    /// What it is waiting for, and what is in its way.
    pub waiting: Vec<String>,
    /// The blocked allocations that it could hold.
    pub blocked: u32,
    /// The blocked allocations that none of its machines would hold.
    #[serde(default)]
    pub refused: u32,
    /// What its ready nodes offer.
    pub allocatable: Room,
    /// What is allocated on them.
    pub allocated: Room,
    /// Its sources, in order.
    pub sources: Vec<SourceStatus>,
    /// Its members.
    pub members: Vec<MemberStatus>,
}

/// One of a pool's sources.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SourceStatus {
    /// The provider's name in the configuration.
    pub provider: String,
    /// The kind of machine.
    pub kind: String,
    /// What sort of machine it gives, such as `cx23 fsn1`.
    #[serde(default)]
    pub machine: String,
    /// The most machines from here.
    pub max: Option<u32>,
    /// How many there are.
    pub machines: u32,
    /// Why it is passed over for now, if it is.
    pub error: Option<String>,
}

/// One of a pool's members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its address in the stack.
    pub address: Address,
    /// Its machine's name, once that is made.
    pub name: String,
    /// The provider's name in the configuration.
    pub provider: String,
    /// The provider's ID.
    pub id: Option<String>,
    /// The ID of its node.
    pub node: Option<String>,
    /// What it is to the pool.
    pub phase: Phase,
    /// Whether it was made from an older template.
    pub outdated: bool,
    /// Whether it is down, and another machine has taken its place.
    #[serde(default)]
    pub replaced: bool,
    /// What it has that keeps the pool from removing it.
    #[serde(default)]
    pub kept_by: Vec<String>,
}

/// The state of a pool that is not trying to keep a size.
pub(crate) fn standstill(entry: &Entry, pool: &Pool) -> Option<&'static str> {
    match entry.fate {
        _ if entry.state.paused => Some("paused"),
        Fate::Delete | Fate::Release => Some("deleting"),
        Fate::Keep if pool.paused => Some("paused"),
        Fate::Keep if pool.dry_run => Some("dry run"),
        Fate::Keep => None,
    }
}

fn state_of(decision: &Decision, members: &[Member<'_>]) -> &'static str {
    let has = |phases: &[Phase]| members.iter().any(|member| phases.contains(&member.phase));
    if decision.stuck.is_some() || decision.alarm.is_some() {
        "stuck"
    } else if !decision.settled || has(&[Phase::Booting]) {
        "scaling"
    } else if has(&[Phase::Down, Phase::Unknown]) {
        "degraded"
    } else {
        "steady"
    }
}

impl PoolStatus {
    /// `STACK/ADDRESS`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.stack, self.address)
    }

    /// That of a pool whose round fails for `cause`, with what is known from its `last` good one.
    pub(crate) fn failed(entry: &Entry, last: Option<Self>, cause: &str) -> Self {
        let blank = || Self {
            stack: entry.stack.clone(),
            address: entry.address.clone(),
            state: String::new(),
            min: 0,
            max: 0,
            size: entry.state.size,
            machines: 0,
            ready: 0,
            reason: String::new(),
            waiting: Vec::new(),
            blocked: 0,
            refused: 0,
            allocatable: Room::default(),
            allocated: Room::default(),
            sources: Vec::new(),
            members: Vec::new(),
        };
        let mut status = last.unwrap_or_else(blank);
        status.note_failure(cause);
        status
    }

    pub(crate) fn note_failure(&mut self, cause: &str) {
        self.state = "stuck".to_owned();
        self.reason = format!("it cannot be tended: {cause}");
    }

    pub(crate) fn new(
        entry: &Entry,
        pool: &Pool,
        census: &Census,
        memory: &Memory,
        decision: &Decision,
        members: &[Member<'_>],
        now: u64,
    ) -> Self {
        let count = |holds: &dyn Fn(&Member<'_>) -> bool| {
            members.iter().filter(|member| holds(member)).count() as u32
        };
        let nodes =
            || members.iter().filter(|member| member.phase == Phase::Ready).filter_map(|member| member.node);
        let source = |(at, source): (usize, &crate::spec::Source)| SourceStatus {
            provider: source.provider.clone(),
            kind: source.kind.clone(),
            machine: census.summaries[at].clone(),
            max: source.max,
            machines: count(&|member| member.machine.source == Some(at)),
            error: memory
                .sources
                .get(&at)
                .filter(|setback| setback.holds(now))
                .map(|setback| setback.cause.clone()),
        };
        let member = |member: &Member<'_>| MemberStatus {
            address: member.address().clone(),
            name: member.machine.record.name.clone(),
            provider: member.machine.record.provider.clone(),
            id: member.machine.record.id.clone(),
            node: member.node.map(|node| node.id.clone()),
            phase: member.phase,
            outdated: member.machine.outdated,
            replaced: member.is_written_off,
            kept_by: member.kept_by(
                entry.state.departures.get(member.address()).map_or(PinKind::default(), |one| one.overrides),
            ),
        };
        Self {
            stack: entry.stack.clone(),
            address: entry.address.clone(),
            state: standstill(entry, pool).unwrap_or(state_of(decision, members)).to_owned(),
            min: pool.min,
            max: pool.max,
            size: entry.state.size,
            machines: count(&|member| member.is_active()),
            ready: count(&|member| member.phase == Phase::Ready),
            reason: decision.reason.clone(),
            waiting: decision.waits.clone(),
            blocked: decision.demand,
            refused: decision.refused,
            allocatable: nodes().map(|node| node.capacity.room).sum(),
            allocated: nodes().map(|node| node.used()).sum(),
            sources: pool.sources.iter().enumerate().map(source).collect(),
            members: members.iter().map(member).collect(),
        }
    }
}
