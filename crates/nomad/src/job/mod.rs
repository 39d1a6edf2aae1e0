//! What one version of a job needs of nodes, and what it would lose with one.

use std::{collections::BTreeMap, sync::Arc};

use drover_core::scheduler::{Capacity, Claim, Constraint, Needs, Pin, PinKind, Role, Room, Spread};
use sha2::{Digest, Sha256};

use crate::{
    placement::{Expression, Requirement, asks_to_keep, attribute_in, counted, device_names, is_false, peak},
    wire,
};

/// What is kept of one version of a job.
pub(crate) struct Job {
    pub(crate) version: u64,
    pub(crate) modify_index: u64,
    pub(crate) role: Role,
    pub(crate) is_stopped: bool,
    /// Whether it runs a CSI plugin.
    pub(crate) is_plugin: bool,
    pub(crate) groups: BTreeMap<String, Group>,
}

pub(crate) struct Group {
    pub(crate) count: u32,
    /// How many must run for a drain to move one.
    pub(crate) quorum: u32,
    /// Without the volumes in [`Group::late_volumes`].
    pub(crate) needs: Arc<Needs>,
    /// What each of its allocations would lose with its node.
    pub(crate) pins: Vec<Pin>,
    namespace: String,
    /// The volumes that depend on which allocation asks, or on what is registered.
    late_volumes: Vec<wire::Volume>,
}

impl Job {
    pub(crate) fn new(job: &wire::Job) -> Self {
        let role = match job.r#type.as_str() {
            "service" => Role::Service,
            "system" => Role::Daemon,
            // Also a type that is not known here, since nothing says that it can be moved.
            _ => Role::Batch,
        };
        let groups = job.task_groups.iter().map(|group| (group.name.clone(), Group::new(job, group, role)));
        Self {
            version: job.version,
            modify_index: job.job_modify_index,
            role,
            is_stopped: job.stop,
            is_plugin: job
                .task_groups
                .iter()
                .flat_map(|group| &group.tasks)
                .any(|task| task.csi_plugin.is_some()),
            groups: groups.collect(),
        }
    }

    pub(crate) fn uses_csi(&self) -> bool {
        self.groups.values().flat_map(|group| &group.late_volumes).any(|volume| volume.r#type == "csi")
    }
}

impl Group {
    fn new(job: &wire::Job, group: &wire::Group, role: Role) -> Self {
        let mut needs = Needs {
            name: format!("{}/{}/{}", job.namespace, job.id, group.name),
            request: request(group),
            carries_data: group.ephemeral_disk.migrate,
            ..Needs::default()
        };
        add_requirements(&mut needs, job, group);
        add_networks(&mut needs, group);
        let (late_volumes, fixed): (Vec<_>, Vec<_>) =
            group.volumes.values().cloned().partition(|volume| volume.per_alloc || volume.r#type == "csi");
        for volume in fixed {
            require(&mut needs, Requirement::HostVolume { name: volume.source, writes: !volume.read_only });
        }
        // Each run of a periodic or parameterized job has an ID of its own, which the shape must not hold.
        let family = if job.parent_id.is_empty() { &job.id } else { &job.parent_id };
        let mut shape = format!("{}/{family}/{}", job.namespace, group.name);
        for claim in &needs.claims {
            shape += &format!(" {}", claim.what);
        }
        for constraint in constraints(job, group) {
            shape += &format!(" {} {} {}", constraint.left, constraint.operand, constraint.right);
        }
        add_constraints(&mut needs, job, group);
        needs.shape = digest(&shape, &needs);
        let max_parallel = group.migrate.as_ref().map_or(1, |strategy| strategy.max_parallel);
        Self {
            count: group.count,
            quorum: group
                .count
                .saturating_add(1)
                .saturating_sub(u32::try_from(max_parallel).unwrap_or(u32::MAX)),
            pins: pins(job, group, role, &needs.name),
            needs: Arc::new(needs),
            namespace: job.namespace.clone(),
            late_volumes,
        }
    }

    /// Whether its allocations differ in what they need.
    pub(crate) fn has_volumes_per_allocation(&self) -> bool {
        self.late_volumes.iter().any(|volume| volume.per_alloc)
    }

    /// What the allocation with this index needs, while these CSI volumes are registered.
    pub(crate) fn needs_of(&self, index: u32, registered: &[wire::CsiVolume]) -> Arc<Needs> {
        if self.late_volumes.is_empty() {
            return self.needs.clone();
        }
        let mut needs = Needs::clone(&self.needs);
        for volume in &self.late_volumes {
            let name =
                if volume.per_alloc { format!("{}[{index}]", volume.source) } else { volume.source.clone() };
            let found = registered.iter().find(|other| other.namespace == self.namespace && other.id == name);
            let requirement = match found {
                _ if volume.r#type != "csi" => Requirement::HostVolume { name, writes: !volume.read_only },
                None => Requirement::Impossible(format!("the CSI volume {name}, which is not registered")),
                Some(found) => {
                    *needs.request.others.entry(counted::csi_volumes(&found.plugin_id)).or_default() += 1;
                    let topologies = found.topologies.iter().flatten().map(|one| one.segments.clone());
                    Requirement::CsiVolume {
                        name,
                        plugin: found.plugin_id.clone(),
                        topologies: topologies.collect(),
                    }
                }
            };
            require(&mut needs, requirement);
        }
        needs.shape = digest(&self.needs.shape, &needs);
        Arc::new(needs)
    }
}

fn digest(start: &str, needs: &Needs) -> String {
    let Capacity { room, cores, others, .. } = &needs.request;
    let mut text = format!("{start} {} {} {cores} {others:?}", room.cpu, room.memory);
    for constraint in &needs.constraints {
        text += &format!(" {constraint}");
    }
    hex::encode(&Sha256::digest(text)[..8])
}

pub(crate) fn require(needs: &mut Needs, constraint: impl Constraint + 'static) {
    needs.constraints.push(Arc::new(constraint));
}

fn request(group: &wire::Group) -> Capacity {
    let room = peak(group.tasks.iter().map(|task| {
        let cpu = if task.resources.cores > 0 { 0 } else { task.resources.cpu };
        (Room::new(cpu, task.resources.memory), task.lifecycle.as_ref())
    }));
    let mut others = BTreeMap::from([
        (counted::DISK.to_owned(), group.ephemeral_disk.mib),
        (counted::ALLOCATIONS.to_owned(), 1),
    ]);
    for device in group.tasks.iter().flat_map(|task| &task.resources.devices) {
        for name in device_names(&device.name) {
            *others.entry(counted::device(&name)).or_default() += device.count;
        }
    }
    Capacity { room, cores: group.tasks.iter().map(|task| task.resources.cores).sum(), core_speed: 0, others }
}

fn add_requirements(needs: &mut Needs, job: &wire::Job, group: &wire::Group) {
    match job.node_pool.as_str() {
        "all" => {}
        "" => require(needs, Requirement::NodePool("default".to_owned())),
        pool => require(needs, Requirement::NodePool(pool.to_owned())),
    }
    if !job.datacenters.is_empty() {
        require(needs, Requirement::Datacenters(job.datacenters.clone()));
    }
    for task in &group.tasks {
        require(needs, Requirement::Driver(task.driver.clone()));
        for device in &task.resources.devices {
            require(needs, Requirement::Device(device.name.clone()));
            for wire::Constraint { left, operand, right } in &device.constraints {
                let what = format!("a device that meets `{left} {operand} {right}`");
                require(needs, Requirement::Unjudged(what));
            }
        }
        if task.resources.numa.affinity == "require" {
            require(needs, Requirement::Unjudged("cores on one NUMA node".to_owned()));
        }
    }
}

fn add_networks(needs: &mut Needs, group: &wire::Group) {
    for network in group.networks.iter().chain(group.tasks.iter().flat_map(|task| &task.resources.networks)) {
        if !["", "host", "none"].contains(&network.mode.as_str()) {
            require(needs, Requirement::NetworkMode(network.mode.clone()));
        }
        for port in network.reserved_ports.iter().chain(&network.dynamic_ports) {
            let mut claim = format!("port {}", port.value);
            if attribute_in(&port.host_network).is_some() {
                require(needs, Requirement::Unjudged(format!("the host network {}", port.host_network)));
            } else if !["", "default"].contains(&port.host_network.as_str()) {
                require(needs, Requirement::HostNetwork(port.host_network.clone()));
                claim += &format!(" on {}", port.host_network);
            }
            if port.value > 0 && !port.ignore_collision {
                require(needs, Requirement::Port(port.value));
                // Nomad gives a port out once for each address, so twice on a node with IPv4 and IPv6.
                let network = if port.host_network.is_empty() { "default" } else { &port.host_network };
                needs.claims.push(Claim { what: claim, counted_by: Some(counted::addresses(network)) });
            }
        }
    }
}

fn constraints<'a>(job: &'a wire::Job, group: &'a wire::Group) -> impl Iterator<Item = &'a wire::Constraint> {
    let of_tasks = group.tasks.iter().flat_map(|task| &task.constraints);
    job.constraints.iter().chain(&group.constraints).chain(of_tasks)
}

fn add_constraints(needs: &mut Needs, job: &wire::Job, group: &wire::Group) {
    for (position, constraint) in constraints(job, group).enumerate() {
        // On a job, the two `distinct` ones hold across all its groups.
        let is_on_job = position < job.constraints.len();
        let scope = if is_on_job { format!("{}/{}", job.namespace, job.id) } else { needs.name.clone() };
        match constraint.operand.as_str() {
            "distinct_hosts" if is_false(&constraint.right) => {}
            "distinct_hosts" => {
                needs.claims.push(Claim::new(format!("a node without {scope}, for `distinct_hosts`")))
            }
            "distinct_property" => needs.spreads.push(Spread {
                group: scope,
                attribute: attribute_in(&constraint.left).unwrap_or(&constraint.left).to_owned(),
                limit: constraint.right.parse().unwrap_or(1),
            }),
            _ => require(needs, Expression::new(constraint)),
        }
    }
}

/// Without a mount nothing says that a task only reads, since some drivers reach the host's folder directly.
fn writes_to(group: &wire::Group, label: &str, volume: &wire::Volume) -> bool {
    let all_mounts = group.tasks.iter().flat_map(|task| &task.volume_mounts);
    let mounts: Vec<_> = all_mounts.filter(|mount| mount.volume == label).collect();
    !volume.read_only && (mounts.is_empty() || mounts.iter().any(|mount| !mount.read_only))
}

fn pins(job: &wire::Job, group: &wire::Group, role: Role, name: &str) -> Vec<Pin> {
    let mut pins = Vec::new();
    let mut pin = |kind: PinKind, what: String| pins.push(Pin { kind, what, work: Some(name.to_owned()) });
    if role == Role::Batch {
        pin(PinKind::Batch, format!("the batch work {name}"));
    }
    // Only a service's disk has a successor to migrate to.
    let disk = &group.ephemeral_disk;
    if (disk.sticky || disk.migrate) && !(disk.migrate && role == Role::Service) {
        pin(PinKind::Disk, format!("the sticky disk of {name}"));
    }
    let metas = [&job.meta, &group.meta].into_iter().chain(group.tasks.iter().map(|task| &task.meta));
    let is_kept = metas.into_iter().any(asks_to_keep);
    if is_kept {
        pin(PinKind::Keep, format!("{name}, which has the meta `drover.keep`"));
    }
    // With that meta, what one run of a periodic or parameterized job writes is kept for the next.
    let is_for_next_run = is_kept && !job.parent_id.is_empty();
    let owner =
        if is_for_next_run { format!("{}/{}", job.namespace, job.parent_id) } else { name.to_owned() };
    for (label, volume) in &group.volumes {
        if volume.r#type != "csi" && writes_to(group, label, volume) {
            let what = format!("the data of {owner} in the host volume {}", volume.source);
            pins.push(Pin { kind: PinKind::Volume, what, work: Some(owner.clone()) });
        }
    }
    pins
}

#[cfg(test)]
mod tests;
