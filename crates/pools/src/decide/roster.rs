//! Each machine joined with its node: what it is to the pool.

use std::collections::HashMap;

use drover_core::{
    Address,
    ownership::Claim,
    scheduler::{Node, NodeState, Pin, PinKind, Scheduling},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::View;
use crate::{
    census::{Machine, Presence},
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
    /// Its provider or its scheduler cannot say how it is, or no node can be matched to it.
    Unknown,
    /// Its node takes no new work, and what it has is being moved or waited for.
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

/// How a member's protection is named among the things that keep it.
pub(crate) const PROTECTION: &str = "its provider's delete protection";

#[derive(Clone)]
pub(crate) struct Member<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) node: Option<&'a Node>,
    pub(crate) phase: Phase,
    /// What would or might be lost with it: what its node shows, what is remembered, and what cannot be ruled out.
    pub(crate) pins: Vec<Pin>,
    /// Whether its provider would refuse to delete it.
    pub(crate) is_protected: bool,
    pub(super) has_joined: bool,
    /// Whether it has been booting, down or silent for the whole `join_timeout`.
    pub(super) is_overdue: bool,
    /// Whether another machine has taken its place.
    pub(crate) is_written_off: bool,
    /// Whether a person has asked for it to be removed.
    pub(super) is_unwanted: bool,
}

impl<'a> Member<'a> {
    pub(crate) fn address(&self) -> &'a Address {
        &self.machine.record.address
    }

    pub(super) fn name(&self) -> String {
        let record = &self.machine.record;
        if record.name.is_empty() { record.address.to_string() } else { record.name.clone() }
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Draining | Phase::Deleting)
    }

    /// Whether it counts towards the pool's size.
    pub(crate) fn is_active(&self) -> bool {
        !self.is_leaving() && !self.is_written_off
    }

    /// Whether it will join soon. So will one whose create was cut off, with the store, before its start.
    pub(super) fn is_coming(&self) -> bool {
        let Machine { presence, claim, busy, .. } = *self.machine;
        match self.phase {
            Phase::Creating => true,
            Phase::Booting => !self.is_overdue,
            Phase::Down => presence == Presence::Stopped && (claim == Claim::Marked || busy),
            _ => false,
        }
    }

    /// Whether it has been down for too long, and still needs a replacement.
    pub(super) fn has_failed(&self) -> bool {
        self.phase == Phase::Down && self.is_overdue && !self.is_written_off && !self.is_coming()
    }

    /// What keeps it from a departure that has leave to end pins up to `overrides`.
    pub(crate) fn kept_by(&self, overrides: PinKind) -> Vec<String> {
        let pins = self.pins.iter().filter(|pin| pin.kind > overrides);
        let mut causes: Vec<String> = pins.map(|pin| pin.what.clone()).collect();
        if self.is_protected {
            causes.push(PROTECTION.to_owned());
        }
        causes
    }

    /// Whether the pool may not remove it by itself.
    pub(super) fn is_kept(&self) -> bool {
        self.is_protected || self.gravest_pin() > PinKind::Transfer
    }

    pub(super) fn gravest_pin(&self) -> PinKind {
        self.pins.iter().map(|pin| pin.kind).max().unwrap_or_default()
    }
}

/// The names that a machine may have if one of its node's attributes has this `value`.
pub(super) fn names_in(value: &str) -> [String; 2] {
    [value.to_ascii_lowercase(), value.split('.').next().unwrap_or_default().to_ascii_lowercase()]
}

/// The names and IDs by which `node` claims a machine.
fn node_keys(scheduling: &Scheduling, node: &Node) -> Vec<String> {
    let values: Vec<&str> = if scheduling.declared_identity.is_empty() {
        scheduling.default_identity.iter().filter_map(|name| node.attribute(name)).collect()
    } else {
        scheduling.declared_identity.iter().find_map(|name| node.attribute(name)).into_iter().collect()
    };
    let mut keys: Vec<String> = values.iter().flat_map(|value| names_in(value)).collect();
    if !scheduling.declared_identity.is_empty() {
        keys.extend(values.iter().map(|value| format!("ID {value}")));
    }
    keys
}

fn machine_keys(machine: &Machine) -> Vec<String> {
    let mut keys: Vec<String> = machine.record.id.iter().map(|id| format!("ID {id}")).collect();
    if !machine.record.name.is_empty() {
        keys.push(machine.record.name.to_ascii_lowercase());
    }
    keys
}

pub(crate) fn is_node_of(scheduling: &Scheduling, node: &Node, machine: &Machine) -> bool {
    let claimed = node_keys(scheduling, node);
    machine_keys(machine).iter().any(|key| claimed.contains(key))
}

fn phase(view: &View<'_>, stage: Option<Stage>, member: &Member<'_>) -> Phase {
    let presence = member.machine.presence;
    match (stage, presence, member.node) {
        (Some(Stage::Waiting | Stage::Draining), ..) => Phase::Draining,
        (Some(Stage::Deleting | Stage::Purging), ..) => Phase::Deleting,
        (_, Presence::Gone | Presence::Disowned, _) => Phase::Deleting,
        (_, Presence::Making, _) => Phase::Creating,
        (_, Presence::Stopped, _) => Phase::Down,
        (_, _, Some(node)) if node.is_open() => Phase::Ready,
        (_, Presence::Unreachable, _) => Phase::Unknown,
        _ if view.scheduling().is_none() => Phase::Ready,
        _ if view.scheduler_error().is_some() => Phase::Unknown,
        (_, _, node) => match node.map(|node| node.state) {
            None | Some(NodeState::Starting) if member.has_joined => Phase::Unknown,
            None | Some(NodeState::Starting) => Phase::Booting,
            Some(NodeState::Down) => Phase::Down,
            Some(NodeState::Disconnected) => Phase::Unknown,
            Some(NodeState::Ready) => Phase::Ineligible,
        },
    }
}

/// The members, without what [`Round::remember`](super::Round::remember) adds.
pub(super) fn roster<'a>(view: &View<'a>, state: &State) -> Vec<Member<'a>> {
    let mut nodes: HashMap<String, Vec<&'a Node>> = HashMap::new();
    if let Some(scheduling) = view.scheduling() {
        for node in view.nodes() {
            for key in node_keys(scheduling, node) {
                nodes.entry(key).or_default().push(node);
            }
        }
    }
    let member = |machine: &'a Machine| {
        let address = &machine.record.address;
        let (departure, history) = (state.departures.get(address), state.members.get(address));
        let keys = machine_keys(machine);
        let matches = keys.iter().filter_map(|key| nodes.get(key)).flatten().copied();
        // A machine whose data was wiped leaves a dead node of the same name behind.
        let node = matches.max_by_key(|node| (node.state != NodeState::Down, node.seniority));
        let mut member = Member {
            machine,
            node: node.or_else(|| view.node(departure?.node.as_ref())),
            phase: Phase::Unknown,
            pins: Vec::new(),
            is_protected: machine.is_protected,
            has_joined: history.is_some_and(|history| history.joined.is_some()),
            is_overdue: false,
            is_written_off: history.is_some_and(|history| history.is_written_off),
            is_unwanted: state.removals.contains(address),
        };
        member.phase = phase(view, departure.map(|departure| departure.stage), &member);
        member
    };
    view.census.machines.iter().map(member).collect()
}
