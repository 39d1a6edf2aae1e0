//! What work needs of a node without a `constraint` block that says so.

use std::fmt;

use drover_core::{
    scheduler::{Constraint, Host, Reading},
    text::matches_pattern,
};

use super::has;
use crate::wire::Texts;

#[derive(Debug)]
pub(crate) enum Requirement {
    NodePool(String),
    /// One of these patterns.
    Datacenters(Vec<String>),
    Driver(String),
    Device(String),
    NetworkMode(String),
    HostNetwork(String),
    /// A static port, which the node must not keep for itself.
    Port(u64),
    HostVolume {
        name: String,
        writes: bool,
    },
    CsiVolume {
        name: String,
        plugin: String,
        /// The node must be in one of these, if there are any.
        topologies: Vec<Texts>,
    },
    /// Something that only Nomad can judge.
    Unjudged(String),
    /// Something that no node can give.
    Impossible(String),
}

fn test(reading: Reading<'_>, holds: impl FnOnce(&str) -> bool) -> Option<bool> {
    match reading {
        Reading::Is(value) => Some(holds(value)),
        Reading::Unset => Some(false),
        Reading::Unique | Reading::Unknown => None,
    }
}

fn is_there(reading: Reading<'_>) -> Option<bool> {
    test(reading, |_| true)
}

/// Whether `port` is in a list such as `22,8500-8600`.
fn is_listed(port: u64, list: &str) -> bool {
    list.split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.trim().parse::<u64>(), last.trim().parse::<u64>()) {
            (Ok(first), Ok(last)) => (first..=last).contains(&port),
            _ => false,
        }
    })
}

fn check_host_volume(host: &dyn Host, name: &str, writes: bool) -> Option<bool> {
    match host.read(&has::dynamic_volume(name)) {
        Reading::Is(_) => Some(true),
        _ => test(host.read(&has::host_volume(name)), |access| !writes || access != has::READ_ONLY),
    }
}

/// A new machine can be ruled out by where it is. But whether it gets the plugin, and whether other work holds the
/// volume, shows only once it is there.
fn check_csi_volume(host: &dyn Host, plugin: &str, topologies: &[Texts]) -> Option<bool> {
    if !matches!(host.read(&has::csi_plugin(plugin)), Reading::Is(_)) {
        return host.exists().then_some(false);
    }
    let may_be_in = |topology: &Texts| {
        topology.iter().all(|(segment, wanted)| {
            test(host.read(&has::csi_segment(plugin, segment)), |value| value == wanted) != Some(false)
        })
    };
    if !topologies.is_empty() && !topologies.iter().any(may_be_in) {
        return Some(false);
    }
    host.exists().then_some(true)
}

impl Constraint for Requirement {
    fn check(&self, host: &dyn Host) -> Option<bool> {
        match self {
            Self::NodePool(pool) => test(host.read("node.pool"), |value| value == pool),
            Self::Datacenters(patterns) if patterns.iter().any(|pattern| pattern == "*") => Some(true),
            Self::Datacenters(patterns) => test(host.read("node.datacenter"), |value| {
                patterns.iter().any(|pattern| matches_pattern(pattern, value))
            }),
            Self::Driver(name) => is_there(host.read(&has::driver(name))),
            Self::Device(name) => is_there(host.read(&has::device(name))),
            Self::NetworkMode(name) => is_there(host.read(&has::network_mode(name))),
            Self::HostNetwork(name) => is_there(host.read(&has::host_network(name))),
            Self::Port(port) => test(host.read(has::RESERVED_PORTS), |list| !is_listed(*port, list)),
            Self::HostVolume { name, writes } => check_host_volume(host, name, *writes),
            Self::CsiVolume { plugin, topologies, .. } => check_csi_volume(host, plugin, topologies),
            Self::Unjudged(_) => None,
            Self::Impossible(_) => Some(false),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodePool(pool) => write!(to, "the node pool {pool}"),
            Self::Datacenters(patterns) => write!(to, "the datacenter {}", patterns.join(" or ")),
            Self::Driver(name) => write!(to, "the driver {name}"),
            Self::Device(name) => write!(to, "the device {name}"),
            Self::NetworkMode(name) => write!(to, "the network mode {name}"),
            Self::HostNetwork(name) => write!(to, "the host network {name}"),
            Self::Port(port) => write!(to, "port {port}, which the node reserves"),
            Self::HostVolume { name, writes: true } => write!(to, "the host volume {name}, to write to"),
            Self::HostVolume { name, writes: false } => write!(to, "the host volume {name}"),
            Self::CsiVolume { name, plugin, topologies } => {
                write!(to, "the CSI volume {name}, by a healthy plugin {plugin}")?;
                let place = |topology: &Texts| {
                    topology.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
                };
                if !topologies.is_empty() {
                    write!(to, " in {}", topologies.iter().map(place).collect::<Vec<_>>().join(" or "))?;
                }
                Ok(())
            }
            Self::Unjudged(what) | Self::Impossible(what) => to.write_str(what),
        }
    }
}
