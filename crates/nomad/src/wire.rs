//! The parts of Nomad's replies that pools go by. A reply that lacks a field which a deletion could hang on is an error.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::IgnoredAny};

/// Go writes an empty list, an empty map and an absent block as null.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Nomad accepts negative amounts in a job, and one such job must not make every survey fail.
fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    Ok(Option::<serde_json::Number>::deserialize(from)?.and_then(|number| number.as_u64()).unwrap_or(0))
}

pub(crate) type Texts = BTreeMap<String, String>;

/// A whole node, or a row of the list, which lacks the maps.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Node {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) status: String,
    pub(crate) scheduling_eligibility: String,
    pub(crate) create_index: u64,
    pub(crate) modify_index: u64,
    #[serde(default)]
    pub(crate) node_class: String,
    #[serde(default)]
    pub(crate) node_pool: String,
    #[serde(default)]
    pub(crate) datacenter: String,
    pub(crate) address: Option<String>,
    #[serde(rename = "HTTPAddr")]
    pub(crate) http_address: Option<String>,
    #[serde(default)]
    pub(crate) drain: bool,
    pub(crate) drain_strategy: Option<IgnoredAny>,
    pub(crate) last_drain: Option<LastDrain>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) attributes: Texts,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) meta: Texts,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) drivers: BTreeMap<String, Driver>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) host_volumes: BTreeMap<String, HostVolume>,
    #[serde(rename = "CSINodePlugins", default, deserialize_with = "nullable")]
    pub(crate) csi_plugins: BTreeMap<String, CsiPlugin>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) node_resources: NodeResources,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) reserved_resources: ReservedResources,
    #[serde(default, deserialize_with = "amount")]
    pub(crate) node_max_allocs: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct LastDrain {
    pub(crate) status: String,
    #[serde(deserialize_with = "nullable")]
    pub(crate) meta: Texts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Driver {
    pub(crate) detected: bool,
    pub(crate) healthy: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct HostVolume {
    /// Only a dynamic one has it.
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct CsiPlugin {
    pub(crate) healthy: bool,
    #[serde(deserialize_with = "nullable")]
    pub(crate) node_info: CsiNodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct CsiNodeInfo {
    #[serde(deserialize_with = "amount")]
    pub(crate) max_volumes: u64,
    #[serde(deserialize_with = "nullable")]
    pub(crate) accessible_topology: Topology,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Topology {
    #[serde(deserialize_with = "nullable")]
    pub(crate) segments: Texts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct NodeResources {
    pub(crate) cpu: Cpu,
    pub(crate) memory: Memory,
    pub(crate) disk: Disk,
    #[serde(deserialize_with = "nullable")]
    pub(crate) devices: Vec<Device>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) networks: Vec<Network>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) node_networks: Vec<NodeNetwork>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct ReservedResources {
    pub(crate) cpu: Cpu,
    pub(crate) memory: Memory,
    pub(crate) disk: Disk,
    pub(crate) networks: ReservedNetworks,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct ReservedNetworks {
    /// Such as `22,8500-8600`.
    pub(crate) reserved_host_ports: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Cpu {
    #[serde(deserialize_with = "amount")]
    pub(crate) cpu_shares: u64,
    /// Those that a node has, that it keeps for itself, or that a task has been given.
    #[serde(rename = "ReservableCpuCores", alias = "ReservedCpuCores", alias = "ReservedCores")]
    #[serde(deserialize_with = "nullable")]
    pub(crate) cores: Vec<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Memory {
    #[serde(rename = "MemoryMB", deserialize_with = "amount")]
    pub(crate) mib: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Disk {
    #[serde(rename = "DiskMB", deserialize_with = "amount")]
    pub(crate) mib: u64,
}

/// A node's devices of one model, or those that a task has been given.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Device {
    pub(crate) vendor: String,
    pub(crate) r#type: String,
    pub(crate) name: String,
    #[serde(deserialize_with = "nullable")]
    pub(crate) instances: Vec<DeviceInstance>,
    #[serde(rename = "DeviceIDs", deserialize_with = "nullable")]
    pub(crate) given: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct DeviceInstance {
    pub(crate) healthy: bool,
}

/// A network that a node has, or one that a group or a task asks for.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Network {
    pub(crate) mode: String,
    #[serde(deserialize_with = "nullable")]
    pub(crate) reserved_ports: Vec<Port>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) dynamic_ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Port {
    #[serde(deserialize_with = "amount")]
    pub(crate) value: u64,
    pub(crate) host_network: String,
    pub(crate) ignore_collision: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct NodeNetwork {
    #[serde(deserialize_with = "nullable")]
    pub(crate) addresses: Vec<NodeAddress>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct NodeAddress {
    pub(crate) alias: String,
}

/// A row of a list of allocations, or a whole one, which has its job.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    /// Such as `web.frontend[2]`.
    pub(crate) name: String,
    pub(crate) namespace: String,
    #[serde(rename = "NodeID")]
    pub(crate) node_id: String,
    #[serde(rename = "JobID")]
    pub(crate) job_id: String,
    pub(crate) task_group: String,
    pub(crate) desired_status: String,
    pub(crate) client_status: String,
    #[serde(default)]
    pub(crate) create_index: u64,
    pub(crate) job_version: Option<u64>,
    pub(crate) job: Option<Job>,
    #[serde(default)]
    pub(crate) next_allocation: String,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) deployment_status: DeploymentStatus,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) allocated_resources: AllocatedResources,
}

/// An allocation's health, which Nomad judges after a migration as it does in a deployment.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct DeploymentStatus {
    pub(crate) healthy: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct AllocatedResources {
    #[serde(deserialize_with = "nullable")]
    pub(crate) tasks: BTreeMap<String, AllocatedTask>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) task_lifecycles: BTreeMap<String, Option<Lifecycle>>,
    pub(crate) shared: Disk,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct AllocatedTask {
    pub(crate) cpu: Cpu,
    pub(crate) memory: Memory,
    #[serde(deserialize_with = "nullable")]
    pub(crate) devices: Vec<Device>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Lifecycle {
    pub(crate) hook: String,
    pub(crate) sidecar: bool,
}

/// A row of the list of jobs.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct JobRow {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) namespace: String,
    pub(crate) r#type: String,
    pub(crate) stop: bool,
    pub(crate) job_modify_index: u64,
    #[serde(default)]
    pub(crate) periodic: bool,
    #[serde(default)]
    pub(crate) parameterized_job: bool,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) job_summary: JobSummary,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct JobSummary {
    #[serde(deserialize_with = "nullable")]
    pub(crate) summary: BTreeMap<String, GroupSummary>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct GroupSummary {
    pub(crate) queued: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Job {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) namespace: String,
    pub(crate) r#type: String,
    pub(crate) version: u64,
    pub(crate) job_modify_index: u64,
    pub(crate) stop: bool,
    pub(crate) task_groups: Vec<Group>,
    /// The periodic or parameterized job that it is a run of.
    #[serde(rename = "ParentID", default)]
    pub(crate) parent_id: String,
    #[serde(default)]
    pub(crate) node_pool: String,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) datacenters: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) constraints: Vec<Constraint>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) meta: Texts,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Group {
    pub(crate) name: String,
    pub(crate) count: u32,
    pub(crate) tasks: Vec<Task>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) constraints: Vec<Constraint>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) meta: Texts,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) networks: Vec<Network>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) volumes: BTreeMap<String, Volume>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) ephemeral_disk: EphemeralDisk,
    pub(crate) migrate: Option<MigrateStrategy>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct MigrateStrategy {
    #[serde(deserialize_with = "amount")]
    pub(crate) max_parallel: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct EphemeralDisk {
    #[serde(rename = "SizeMB", deserialize_with = "amount")]
    pub(crate) mib: u64,
    pub(crate) sticky: bool,
    pub(crate) migrate: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Volume {
    pub(crate) r#type: String,
    pub(crate) source: String,
    pub(crate) read_only: bool,
    /// Whether each allocation has its own, with its index after the source.
    pub(crate) per_alloc: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Task {
    pub(crate) driver: String,
    pub(crate) lifecycle: Option<Lifecycle>,
    #[serde(rename = "CSIPluginConfig")]
    pub(crate) csi_plugin: Option<IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) constraints: Vec<Constraint>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) meta: Texts,
    #[serde(deserialize_with = "nullable")]
    pub(crate) resources: TaskResources,
    #[serde(deserialize_with = "nullable")]
    pub(crate) volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct VolumeMount {
    pub(crate) volume: String,
    pub(crate) read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct TaskResources {
    #[serde(rename = "CPU", deserialize_with = "amount")]
    pub(crate) cpu: u64,
    #[serde(deserialize_with = "amount")]
    pub(crate) cores: u64,
    #[serde(rename = "MemoryMB", deserialize_with = "amount")]
    pub(crate) memory: u64,
    #[serde(deserialize_with = "nullable")]
    pub(crate) networks: Vec<Network>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) devices: Vec<DeviceRequest>,
    #[serde(rename = "NUMA", deserialize_with = "nullable")]
    pub(crate) numa: Numa,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Numa {
    pub(crate) affinity: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct DeviceRequest {
    /// `type`, `vendor/type` or `vendor/type/model`.
    pub(crate) name: String,
    #[serde(deserialize_with = "amount")]
    pub(crate) count: u64,
    #[serde(deserialize_with = "nullable")]
    pub(crate) constraints: Vec<Constraint>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Constraint {
    #[serde(rename = "LTarget")]
    pub(crate) left: String,
    #[serde(rename = "Operand")]
    pub(crate) operand: String,
    #[serde(rename = "RTarget")]
    pub(crate) right: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Evaluation {
    pub(crate) namespace: String,
    #[serde(rename = "JobID")]
    pub(crate) job_id: String,
    pub(crate) status: String,
    #[serde(rename = "FailedTGAllocs", default, deserialize_with = "nullable")]
    pub(crate) failures: BTreeMap<String, PlacementFailure>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct PlacementFailure {
    /// How many nodes were ruled out, by the reason.
    #[serde(deserialize_with = "nullable")]
    pub(crate) constraint_filtered: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) quota_exhausted: Vec<String>,
}

/// A row of the list of CSI volumes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct CsiVolume {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) namespace: String,
    #[serde(rename = "PluginID")]
    pub(crate) plugin_id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) topologies: Vec<Option<Topology>>,
}
