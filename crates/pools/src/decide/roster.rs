//! Each machine joined with its node: what it is to the pool.

use drover_core::{
    Address,
    ownership::Claim,
    scheduler::{Node, NodeState},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::View;
use crate::{
    census::{Machine, Presence},
    spec::Nomad,
    state::{Stage, State},
};

/// What a member is to its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Its machine is being made.
    Creating,
    /// It runs, and has yet to join.
    Booting,
    /// It takes work.
    Ready,
    /// Someone else has made its node ineligible, or is draining it.
    Ineligible,
    /// It is stopped, or its node is down.
    Down,
    /// Its provider or its scheduler cannot say how it is.
    Unknown,
    /// Its work is being moved.
    Draining,
    /// It is being deleted.
    Deleting,
}

impl Phase {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Creating => "creating",
            Self::Booting => "booting",
            Self::Ready => "ready",
            Self::Ineligible => "ineligible",
            Self::Down => "down",
            Self::Unknown => "unknown",
            Self::Draining => "draining",
            Self::Deleting => "deleting",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Member<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) node: Option<&'a Node>,
    pub(crate) phase: Phase,
}

impl<'a> Member<'a> {
    pub(crate) fn address(&self) -> &'a Address {
        &self.machine.record.address
    }

    pub(super) fn name(&self) -> String {
        let record = &self.machine.record;
        if record.name.is_empty() { record.address.to_string() } else { record.name.clone() }
    }

    /// Whether it counts towards the pool's size.
    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Draining | Phase::Deleting)
    }

    /// Whether it will join soon. So will one whose create was cut off, with the store, before its start.
    pub(super) fn is_coming(&self) -> bool {
        let Machine { presence, claim, busy, .. } = *self.machine;
        let starting = presence == Presence::Stopped && (claim == Claim::Marked || busy);
        matches!(self.phase, Phase::Creating | Phase::Booting) || (self.phase == Phase::Down && starting)
    }
}

pub(crate) fn is_node_of(nomad: &Nomad, node: &Node, machine: &Machine) -> bool {
    let (name, id) = (machine.record.name.as_str(), machine.record.id.as_deref());
    let value = |attribute: &str| {
        node.attributes.get(attribute).or_else(|| node.attributes.get(&format!("attr.{attribute}")))
    };
    let is_name = |value: &str| {
        !name.is_empty() && (value.eq_ignore_ascii_case(name) || value.split('.').next() == Some(name))
    };
    match &nomad.node_attribute {
        Some(attribute) => value(attribute).is_some_and(|value| is_name(value) || Some(&**value) == id),
        None => is_name(&node.name) || value("unique.hostname").is_some_and(|hostname| is_name(hostname)),
    }
}

pub(super) fn roster<'a>(view: &View<'a>, state: &State) -> Vec<Member<'a>> {
    let member =
        |machine: &'a Machine| {
            let nodes = view.nodes().iter().filter(|node| {
                view.pool.nomad.as_ref().is_some_and(|nomad| is_node_of(nomad, node, machine))
            });
            // A machine whose data was wiped leaves a dead node of the same name behind.
            let node = nodes.max_by_key(|node| (node.state != NodeState::Down, node.seniority));
            let stage = state.departures.get(&machine.record.address).map(|departure| departure.stage);
            let phase = match (stage, machine.presence, node) {
                (Some(Stage::Draining), ..) => Phase::Draining,
                (Some(Stage::Deleting | Stage::Purging), ..)
                | (_, Presence::Gone | Presence::Disowned, _) => Phase::Deleting,
                (_, Presence::Making, _) => Phase::Creating,
                (_, _, Some(node)) if node.is_open() && machine.presence != Presence::Stopped => Phase::Ready,
                (_, Presence::Unreachable, _) => Phase::Unknown,
                (_, Presence::Stopped, _) => Phase::Down,
                _ if view.pool.nomad.is_none() => Phase::Ready,
                _ if view.blindness().is_some() => Phase::Unknown,
                (_, _, None) => Phase::Booting,
                (_, _, Some(node)) => match node.state {
                    NodeState::Starting => Phase::Booting,
                    NodeState::Down => Phase::Down,
                    NodeState::Unknown => Phase::Unknown,
                    NodeState::Ready => Phase::Ineligible,
                },
            };
            Member { machine, node, phase }
        };
    view.census.machines.iter().map(member).collect()
}
