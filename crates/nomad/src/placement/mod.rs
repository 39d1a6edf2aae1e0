//! Nomad's rules for where work may run, in the terms of the scheduler capability.

mod expression;
mod requirement;
mod version;

use drover_core::scheduler::Room;

pub(crate) use self::{
    expression::{Expression, attribute_in},
    requirement::Requirement,
};
use crate::wire::Lifecycle;

/// The meta that keeps a node, on the node itself or on work that it runs.
const KEEP: &str = "drover.keep";

/// The names of what is counted besides CPU, memory and cores.
pub(crate) mod counted {
    pub(crate) const DISK: &str = "MiB of disk";
    pub(crate) const ALLOCATIONS: &str = "of a node's `node_max_allocs`";

    pub(crate) fn device(name: &str) -> String {
        format!("of the device {name}")
    }

    pub(crate) fn addresses(host_network: &str) -> String {
        format!("addresses on the host network {host_network}")
    }

    pub(crate) fn csi_volumes(plugin: &str) -> String {
        format!("of the volumes that the CSI plugin {plugin} can attach")
    }
}

/// The attributes that stand for what a node has, beside those that jobs can name.
pub(crate) mod has {
    pub(crate) const RESERVED_PORTS: &str = "reserved_ports";
    pub(crate) const READ_ONLY: &str = "read-only";

    pub(crate) fn driver(name: &str) -> String {
        format!("driver.{name}")
    }

    pub(crate) fn device(name: &str) -> String {
        format!("device.{name}")
    }

    pub(crate) fn network_mode(name: &str) -> String {
        format!("network_mode.{name}")
    }

    pub(crate) fn host_network(name: &str) -> String {
        format!("host_network.{name}")
    }

    pub(crate) fn host_volume(name: &str) -> String {
        format!("host_volume.{name}")
    }

    pub(crate) fn dynamic_volume(name: &str) -> String {
        format!("dynamic_volume.{name}")
    }

    pub(crate) fn csi_plugin(name: &str) -> String {
        format!("csi_plugin.{name}")
    }

    pub(crate) fn csi_segment(plugin: &str, segment: &str) -> String {
        format!("csi_topology.{plugin}.{segment}")
    }
}

/// Whether `meta` asks that a node be kept. Any value but a clear no does, since a misspelt yes must lose nothing.
pub(crate) fn asks_to_keep(meta: &crate::wire::Texts) -> bool {
    meta.get(KEEP).is_some_and(|value| !is_false(value))
}

/// Go's spellings of false.
pub(crate) fn is_false(text: &str) -> bool {
    ["0", "f", "F", "false", "False", "FALSE"].contains(&text)
}

/// The names by which a task can ask for a device, from the most exact, given the most exact one that is known.
pub(crate) fn device_names(name: &str) -> Vec<String> {
    let parts: Vec<&str> = name.splitn(3, '/').collect();
    match parts[..] {
        [vendor, kind, _] => vec![name.to_owned(), format!("{vendor}/{kind}"), kind.to_owned()],
        [_, kind] => vec![name.to_owned(), kind.to_owned()],
        _ => vec![name.to_owned()],
    }
}

/// The most that tasks take at once. They run in three phases, and sidecars in the first two.
pub(crate) fn peak<'a>(tasks: impl Iterator<Item = (Room, Option<&'a Lifecycle>)>) -> Room {
    let [mut before, mut during, mut after] = [Room::default(); 3];
    for (size, lifecycle) in tasks {
        match lifecycle.map(|lifecycle| (lifecycle.hook.as_str(), lifecycle.sidecar)) {
            Some(("prestart", true)) => {
                before = before + size;
                during = during + size;
            }
            Some(("prestart", false)) => before = before + size,
            Some(("poststop", _)) => after = after + size,
            _ => during = during + size,
        }
    }
    before.max(during).max(after)
}
