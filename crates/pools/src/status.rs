//! A pool as people and programs read it.

use drover_core::{Address, Stack, scheduler::Room};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    decide::{Decision, Member, Phase},
    spec::Pool,
    state::{Entry, Fate, Memory},
};

/// How a pool stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PoolStatus {
    /// Its stack.
    pub stack: Stack,
    /// Its address.
    pub address: Address,
    /// `steady`, `scaling`, `stuck`, `paused`, `dry run` or `deleting`.
    pub state: String,
    /// The fewest machines that it may have.
    pub min: u32,
    /// The most.
    pub max: u32,
    /// How many it aims for.
    pub size: u32,
    /// How many it has, without those that are leaving.
    pub machines: u32,
    /// How many of them take work.
    pub ready: u32,
    /// Why it has this size.
    pub reason: String,
    /// What it is waiting for, and what is in its way.
    pub waiting: Vec<String>,
    /// The blocked allocations that it could hold.
    pub blocked: u32,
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
}

impl PoolStatus {
    /// `STACK/ADDRESS`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.stack, self.address)
    }

    pub(crate) fn new(
        entry: &Entry,
        pool: &Pool,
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
        };
        let states = [
            (entry.fate != Fate::Keep, "deleting"),
            (pool.paused, "paused"),
            (pool.dry_run, "dry run"),
            (decision.stuck.is_some(), "stuck"),
            (!decision.settled || members.iter().any(|member| member.phase == Phase::Booting), "scaling"),
        ];
        Self {
            stack: entry.stack.clone(),
            address: entry.address.clone(),
            state: states.iter().find(|(holds, _)| *holds).map_or("steady", |(_, word)| word).to_owned(),
            min: pool.min,
            max: pool.max,
            size: entry.state.size,
            machines: count(&|member| member.is_active()),
            ready: count(&|member| member.phase == Phase::Ready),
            reason: entry.state.reason.clone(),
            waiting: decision.waits.clone(),
            blocked: decision.demand,
            allocatable: nodes().map(|node| node.room).sum(),
            allocated: nodes().map(|node| node.used()).sum(),
            sources: pool.sources.iter().enumerate().map(source).collect(),
            members: members.iter().map(member).collect(),
        }
    }
}
