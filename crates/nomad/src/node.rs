//! A node as pools see it.

use std::{collections::BTreeMap, sync::Arc};

use drover_core::{
    ProviderError,
    scheduler::{
        Attribute, Attributes, Capacity, Drain, DrainState, Node, NodeState, Pin, PinKind, Room, Scope,
    },
};
use drover_http::Request;

use crate::{
    api::{Api, segment},
    placement::{asks_to_keep, counted, device_names, has},
    wire,
};

/// The key in a drain's metadata that holds our tag.
pub(crate) const TAG: &str = "drover";

/// One node, or `None` if there is none with this ID.
pub(crate) async fn fetch(api: &Api, id: &str) -> Result<Option<wire::Node>, ProviderError> {
    // Nomad answers anything but a UUID with a 500.
    if id.len() != 36 {
        return Ok(None);
    }
    api.object(Request::get(format!("/node/{}", segment(id)))).await
}

/// How many healthy devices it has, under each name that a task can ask for them by.
fn devices(node: &wire::Node) -> BTreeMap<String, u64> {
    let mut devices = BTreeMap::new();
    for device in &node.node_resources.devices {
        let healthy = device.instances.iter().filter(|instance| instance.healthy).count() as u64;
        for name in device_names(&format!("{}/{}/{}", device.vendor, device.r#type, device.name)) {
            *devices.entry(name).or_default() += healthy;
        }
    }
    devices
}

fn capacity(node: &wire::Node) -> Capacity {
    let (all, reserved) = (&node.node_resources, &node.reserved_resources);
    let mut others =
        BTreeMap::from([(counted::DISK.to_owned(), all.disk.mib.saturating_sub(reserved.disk.mib))]);
    if node.node_max_allocs > 0 {
        others.insert(counted::ALLOCATIONS.to_owned(), node.node_max_allocs);
    }
    for address in all.node_networks.iter().flat_map(|network| &network.addresses) {
        *others.entry(counted::addresses(&address.alias)).or_default() += 1;
    }
    for (name, count) in devices(node) {
        others.insert(counted::device(&name), count);
    }
    for (name, plugin) in node.csi_plugins.iter().filter(|(_, plugin)| plugin.node_info.max_volumes > 0) {
        others.insert(counted::csi_volumes(name), plugin.node_info.max_volumes);
    }
    let total_cores = node.attributes.get("cpu.numcores").and_then(|count| count.parse().ok());
    Capacity {
        core_speed: all
            .cpu
            .cpu_shares
            .checked_div(total_cores.unwrap_or(all.cpu.cores.len() as u64))
            .unwrap_or(0),
        room: Room::new(all.cpu.cpu_shares, all.memory.mib)
            .less(Room::new(reserved.cpu.cpu_shares, reserved.memory.mib)),
        cores: all.cpu.cores.iter().filter(|core| !reserved.cpu.cores.contains(core)).count() as u64,
        others,
    }
}

fn attributes(node: &wire::Node) -> Attributes {
    let mut attributes = Attributes::new();
    let mut set = |name: String, value: &str, scope: Scope| {
        let scope = if name.contains(".unique.") { Scope::Node } else { scope };
        attributes.insert(name, Attribute { value: value.to_owned(), scope });
    };
    for (name, value) in [
        ("node.unique.id", &node.id),
        ("node.unique.name", &node.name),
        ("node.class", &node.node_class),
        ("node.pool", &node.node_pool),
        ("node.datacenter", &node.datacenter),
        (has::RESERVED_PORTS, &node.reserved_resources.networks.reserved_host_ports),
    ] {
        set(name.to_owned(), value, Scope::Template);
    }
    for (name, value) in &node.attributes {
        set(format!("attr.{name}"), value, Scope::Template);
    }
    for (name, value) in &node.meta {
        set(format!("meta.{name}"), value, Scope::Label);
    }
    for (name, _) in node.drivers.iter().filter(|(_, driver)| driver.detected && driver.healthy) {
        set(has::driver(name), "", Scope::Template);
    }
    for name in devices(node).keys() {
        set(has::device(name), "", Scope::Template);
    }
    for network in &node.node_resources.networks {
        set(has::network_mode(&network.mode), "", Scope::Template);
    }
    for address in node.node_resources.node_networks.iter().flat_map(|network| &network.addresses) {
        set(has::host_network(&address.alias), "", Scope::Template);
    }
    for (name, volume) in &node.host_volumes {
        if volume.id.is_empty() {
            set(has::host_volume(name), if volume.read_only { has::READ_ONLY } else { "" }, Scope::Template);
        } else {
            set(has::dynamic_volume(name), "", Scope::Node);
        }
    }
    for (name, plugin) in node.csi_plugins.iter().filter(|(_, plugin)| plugin.healthy) {
        set(has::csi_plugin(name), "", Scope::Template);
        for (segment, value) in &plugin.node_info.accessible_topology.segments {
            set(has::csi_segment(name, segment), value, Scope::Template);
        }
    }
    attributes
}

fn pins(node: &wire::Node) -> Vec<Pin> {
    let dynamic = node.host_volumes.iter().filter(|(_, volume)| !volume.id.is_empty());
    let mut kept: Vec<String> = dynamic.map(|(name, _)| format!("the dynamic host volume {name}")).collect();
    if asks_to_keep(&node.meta) {
        kept.push("the meta `drover.keep`".to_owned());
    }
    kept.into_iter().map(|what| Pin { kind: PinKind::Keep, what, work: None }).collect()
}

fn drain(node: &wire::Node) -> Option<Drain> {
    let last = node.last_drain.as_ref();
    let state = match last.map(|last| last.status.as_str()) {
        _ if node.drain || node.drain_strategy.is_some() => DrainState::Running,
        Some("complete") => DrainState::Complete,
        Some("canceled") => DrainState::Cancelled,
        _ => return None,
    };
    Some(Drain { tag: last.and_then(|last| last.meta.get(TAG).cloned()), state })
}

/// A node with none of its work.
pub(crate) fn describe(node: &wire::Node) -> Node {
    Node {
        id: node.id.clone(),
        name: node.name.clone(),
        state: match node.status.as_str() {
            "ready" => NodeState::Ready,
            "initializing" => NodeState::Starting,
            "down" => NodeState::Down,
            _ => NodeState::Disconnected,
        },
        eligible: node.scheduling_eligibility == "eligible",
        seniority: node.create_index,
        attributes: Arc::new(attributes(node)),
        capacity: capacity(node),
        has_local_volumes: node.host_volumes.values().any(|volume| !volume.read_only),
        drain: drain(node),
        workloads: Vec::new(),
        pins: pins(node),
    }
}
