//! The routes that pools and waits use, with only the fields that they read.

use serde_json::{Map, Value, json};

use super::{Allocation, Job, Node, Region, job::CPU};
use crate::{
    Api,
    wire::{Call, Reply},
};

/// A row of a list.
fn allocation(one: &Allocation) -> Value {
    let task = json!({"Cpu": {"CpuShares": CPU}, "Memory": {"MemoryMB": one.job.memory}});
    json!({
        "ID": one.id, "Name": format!("{}.main[{}]", one.job.id, one.index), "NodeID": one.node, "Namespace": "default",
        "JobID": one.job.id, "JobType": one.job.r#type, "JobVersion": one.job.version, "TaskGroup": "main",
        "ClientStatus": if one.is_running { "running" } else { "pending" },
        "DeploymentStatus": one.is_running.then(|| json!({"Healthy": true})),
        "DesiredStatus": if one.ends.is_some() { "stop" } else { "run" },
        "AllocatedResources": {"Tasks": {"task": task}, "Shared": {"DiskMB": one.job.disk}},
    })
}

fn whole_allocation(one: &Allocation) -> Value {
    let mut whole = allocation(one);
    whole["Job"] = one.job.to_json();
    whole
}

fn lost_allocation(one: &Allocation) -> Value {
    let mut whole = whole_allocation(one);
    whole["DesiredStatus"] = json!("stop");
    whole["ClientStatus"] = json!("lost");
    whole
}

/// The allocation that `one` replaces.
fn predecessor(one: &Allocation) -> Option<Value> {
    let ((id, node), mut row) = (one.previous.as_ref()?, allocation(one));
    row["ID"] = json!(id);
    row["NodeID"] = json!(node);
    row["DesiredStatus"] = json!("stop");
    row["ClientStatus"] = json!("complete");
    row["NextAllocation"] = json!(one.id);
    Some(row)
}

fn node(node: &Node) -> Value {
    let fixed = node.client.host_volumes.iter().map(|name| (name.clone(), json!({"ID": ""})));
    let dynamic = node.dynamic_volumes.iter().map(|name| (name.clone(), json!({"ID": format!("{name}-id")})));
    let (client, volumes) = (&node.client, fixed.chain(dynamic).collect::<Map<_, _>>());
    json!({
        "ID": node.id, "Name": client.name, "NodeClass": client.class, "NodePool": "default", "Datacenter": "dc1",
        "Status": node.status, "SchedulingEligibility": if node.eligible { "eligible" } else { "ineligible" },
        "CreateIndex": node.joined, "ModifyIndex": node.modified,
        "Drain": node.drain.is_some(), "DrainStrategy": node.drain.as_ref().map(|_| json!({})), "LastDrain": node.last_drain,
        "Attributes": {"unique.hostname": client.name}, "Meta": client.meta, "HostVolumes": volumes,
        "Drivers": {"exec": {"Detected": true, "Healthy": true}},
        "NodeResources": {"Cpu": {"CpuShares": client.cpu}, "Memory": {"MemoryMB": client.memory}, "Disk": {"DiskMB": client.disk}},
    })
}

impl Region {
    fn job_row(&self, job: &Job) -> Value {
        json!({
            "ID": job.id, "Namespace": "default", "Type": job.r#type, "Stop": job.count == 0, "JobModifyIndex": job.version,
            "JobSummary": {"Summary": {"main": {"Queued": self.queued(job)}}},
        })
    }

    fn read(&self, path: &[&str]) -> Option<Value> {
        let is_hidden = matches!(path.last(), Some(&("allocations" | "evaluations" | "jobs" | "namespaces")));
        if self.blind && is_hidden {
            return Some(json!([]));
        }
        let (allocations, jobs) = (|| self.allocations.iter(), || self.jobs.values());
        match *path {
            ["nodes"] => Some(self.nodes.iter().map(node).collect()),
            ["node", id] => self.nodes.iter().find(|one| one.id == id).map(node),
            ["node", id, "allocations"] => {
                let stranded = self.nodes.iter().filter(|node| node.id == id).flat_map(|node| &node.stranded);
                let live = allocations().filter(|one| one.node == id).map(whole_allocation);
                Some(live.chain(stranded.map(lost_allocation)).collect())
            }
            ["allocations"] => Some(allocations().map(allocation).collect()),
            ["allocation", id] => allocations().find(|one| one.id == id).map(whole_allocation),
            ["namespaces"] => Some(json!([{"Name": "default"}])),
            ["evaluations"] => {
                let blocked = jobs().filter(|job| self.queued(job) > 0);
                Some(
                    blocked
                        .map(|job| json!({"Namespace": "default", "JobID": job.id, "Status": "blocked"}))
                        .collect(),
                )
            }
            ["jobs"] => Some(jobs().map(|job| self.job_row(job)).collect()),
            ["job", id] => self.jobs.get(id).map(Job::to_json),
            ["job", id, "allocations"] => {
                let own = allocations().filter(|one| one.job.id == id);
                Some(own.flat_map(|one| [predecessor(one), Some(allocation(one))]).flatten().collect())
            }
            ["plugins"] => Some(self.plugins.values().cloned().collect()),
            ["plugin", "csi", id] => self.plugins.get(id).cloned(),
            _ => None,
        }
    }

    fn write(&mut self, path: &[&str], body: &Value) -> Option<Value> {
        let ["node", id, leaf] = *path else { return None };
        let at = self.nodes.iter().position(|node| node.id == id)?;
        self.index += 1;
        self.nodes[at].modified = self.index;
        match leaf {
            "drain" => self.order_drain(at, body),
            "eligibility" => {
                self.nodes[at].eligible = body["Eligibility"] == "eligible" && self.nodes[at].drain.is_none()
            }
            "purge" => drop(self.nodes.remove(at)),
            _ => return None,
        }
        Some(json!({}))
    }

    pub(super) fn route(&mut self, call: &Call) -> Reply {
        let path = call.segments();
        let found = if call.method == "GET" {
            self.read(&path)
        } else {
            self.write(&path, &serde_json::from_slice(&call.body).unwrap_or_default())
        };
        let Some(body) = found else {
            let what = path.first().map_or("", |first| first.trim_end_matches("ation"));
            return self.error(404, None, &format!("{what} not found"));
        };
        let mut reply = Reply::json(200, &body);
        reply.headers.push(("x-nomad-index", (self.index + 1).to_string()));
        reply
    }
}
