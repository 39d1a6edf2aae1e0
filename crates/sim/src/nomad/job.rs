//! A job of one group with one task, as tests write it and as the API shows it.

use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const CPU: u64 = 100;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Job {
    pub(super) id: String,
    pub(super) r#type: String,
    /// With 0 it is stopped.
    pub(super) count: usize,
    pub(super) memory: u64,
    pub(super) disk: u64,
    /// A static port.
    pub(super) port: Option<u32>,
    pub(super) class: Option<String>,
    /// Each a key of a node's meta, `=` or `!=`, and a value.
    pub(super) constraints: Vec<(String, String, String)>,
    pub(super) distinct_hosts: bool,
    /// The key of the meta whose value no two allocations may share.
    pub(super) distinct_property: Option<String>,
    /// The key of the meta that names its host network. A node without that meta lacks the network.
    pub(super) host_network: Option<String>,
    /// A job that it cannot share a node with. No reply shows this, so it stands for any rule that a client misses.
    pub(super) rival: Option<String>,
    /// A host volume that it writes to.
    pub(super) volume: Option<String>,
    pub(super) sticky: bool,
    /// If its disk migrates, the seconds that the copy takes.
    pub(super) migrate: Option<u64>,
    /// Whether it has the meta `drover.keep`.
    pub(super) keep: bool,
    /// The seconds after which batch work ends. Without this it never does.
    pub(super) runs: Option<u64>,
    /// How long a task runs on after it is told to stop.
    pub(super) linger: u64,
    #[serde(skip)]
    pub(super) version: u64,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            id: String::new(),
            r#type: "service".to_owned(),
            count: 1,
            memory: 3000,
            disk: 300,
            port: None,
            class: None,
            constraints: Vec::new(),
            distinct_hosts: false,
            distinct_property: None,
            host_network: None,
            rival: None,
            volume: None,
            sticky: false,
            migrate: None,
            keep: false,
            runs: None,
            linger: 1,
            version: 0,
        }
    }
}

impl Job {
    pub(super) fn is_service(&self) -> bool {
        self.r#type == "service"
    }

    pub(super) fn is_system(&self) -> bool {
        self.r#type == "system"
    }

    pub(super) fn is_batch(&self) -> bool {
        self.r#type.ends_with("batch")
    }

    /// Whether it has one allocation for each node.
    pub(super) fn is_per_node(&self) -> bool {
        self.r#type.starts_with("sys")
    }

    /// Whether an allocation of `earlier` can be updated to this without being replaced.
    pub(super) fn is_in_place_update_of(&self, earlier: &Self) -> bool {
        *self == Self { count: self.count, version: self.version, ..earlier.clone() }
    }

    /// What is lost if an allocation is stopped by anyone but its owner, in words.
    pub(super) fn stake(&self) -> Option<String> {
        let what = if self.keep {
            "the kept job"
        } else if self.volume.is_some() {
            "the host volume of"
        } else if self.sticky && self.migrate.is_none() {
            "the sticky disk of"
        } else if self.is_batch() {
            "the batch job"
        } else {
            return None;
        };
        Some(format!("{what} {}", self.id))
    }

    pub(super) fn to_json(&self) -> Value {
        let constraint = |left: &str, operand: &str, right: &str| json!({"LTarget": format!("${{{left}}}"), "Operand": operand, "RTarget": right});
        let mut constraints: Vec<Value> =
            self.class.iter().map(|class| constraint("node.class", "=", class)).collect();
        for (key, operand, value) in &self.constraints {
            constraints.push(constraint(&format!("meta.{key}"), operand, value));
        }
        if let Some(key) = &self.distinct_property {
            constraints.push(constraint(&format!("meta.{key}"), "distinct_property", ""));
        }
        if self.distinct_hosts {
            constraints.push(json!({"Operand": "distinct_hosts", "RTarget": "true"}));
        }
        let network = json!({
            "ReservedPorts": self.port.map(|port| [json!({"Value": port, "HostNetwork": "default"})]),
            "DynamicPorts": self.host_network.as_ref().map(|key| [json!({"HostNetwork": format!("${{meta.{key}}}")})]),
        });
        let group = json!({
            "Name": "main", "Count": self.count, "Networks": [network],
            "EphemeralDisk": {"SizeMB": self.disk, "Sticky": self.sticky, "Migrate": self.migrate.is_some()},
            "Volumes": self.volume.as_ref().map(|source| json!({"data": {"Type": "host", "Source": source}})),
            "Tasks": [{"Driver": "exec", "Resources": {"CPU": CPU, "MemoryMB": self.memory}}],
        });
        json!({
            "ID": self.id, "Namespace": "default", "Type": self.r#type, "Version": self.version, "JobModifyIndex": self.version,
            "Datacenters": ["*"], "NodePool": "default", "Constraints": constraints, "Stop": self.count == 0,
            "Meta": self.keep.then(|| json!({"drover.keep": "true"})), "TaskGroups": [group],
        })
    }
}
