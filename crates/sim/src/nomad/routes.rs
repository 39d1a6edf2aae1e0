//! The routes that pools and waits use, with only the fields that they read.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Allocation, Job, Node, Region};
use crate::{
    Api,
    wire::{Call, Reply},
};

const CPU: u64 = 100;

fn allocation(one: &Allocation) -> Value {
    json!({
        "ID": one.id, "NodeID": one.node, "Namespace": "default", "JobID": one.job.id, "JobType": one.job.r#type,
        "JobVersion": one.job.version, "TaskGroup": "main", "ClientStatus": "running",
        "DesiredStatus": if one.ends.is_some() { "stop" } else { "run" },
        "AllocatedResources": {"Tasks": {"task": {"Cpu": {"CpuShares": CPU}, "Memory": {"MemoryMB": one.job.memory}}}},
    })
}

fn job(job: &Job) -> Value {
    let class =
        job.class.iter().map(|class| json!({"LTarget": "${node.class}", "Operand": "=", "RTarget": class}));
    let constraints: Vec<Value> =
        class.chain(job.distinct_hosts.then(|| json!({"Operand": "distinct_hosts"}))).collect();
    json!({
        "ID": job.id, "Namespace": "default", "Type": job.r#type, "Version": job.version, "JobModifyIndex": job.version,
        "Datacenters": ["*"], "NodePool": "default", "Constraints": constraints, "Stop": job.count == 0,
        "TaskGroups": [{"Name": "main", "Tasks": [{"Driver": "exec", "Resources": {"CPU": CPU, "MemoryMB": job.memory}}]}],
    })
}

impl Region {
    fn describe(&self, node: &Node) -> Value {
        json!({
            "ID": node.id, "Name": node.client.name, "NodeClass": node.client.class, "NodePool": "default", "Datacenter": "dc1",
            "Status": node.status, "SchedulingEligibility": if node.eligible { "eligible" } else { "ineligible" },
            "CreateIndex": node.joined, "ModifyIndex": self.index,
            "Drain": node.drain.is_some(), "DrainStrategy": node.drain.map(|_| json!({})), "LastDrain": node.last_drain,
            "Attributes": {"unique.hostname": node.client.name, "driver.exec": "1"},
            "NodeResources": {"Cpu": {"CpuShares": node.client.cpu}, "Memory": {"MemoryMB": node.client.memory}},
        })
    }

    fn drain(&mut self, at: usize, body: &Value) {
        let (node, spec) = (&mut self.nodes[at], &body["DrainSpec"]);
        if spec.is_object() {
            let deadline = Instant::now() + Duration::from_nanos(spec["Deadline"].as_u64().unwrap_or(0));
            (node.drain, node.eligible) = (Some((deadline, spec["IgnoreSystemJobs"] == true)), false);
            node.last_drain = json!({"Status": "draining", "Meta": body["Meta"]});
        } else {
            node.eligible |= body["MarkEligible"] == true;
            if node.drain.take().is_some() {
                node.last_drain["Status"] = "canceled".into();
            }
        }
    }

    pub(super) fn route(&mut self, call: &Call) -> Reply {
        let path = call.segments();
        let node = path.get(1).and_then(|id| self.nodes.iter().position(|node| node.id == *id));
        let visible = || self.allocations.iter().filter(|_| !self.blind);
        let found = match (call.method == "GET", &path[..], node) {
            (true, ["nodes"], _) => Some(self.nodes.iter().map(|node| self.describe(node)).collect()),
            (true, ["node", _], Some(at)) => Some(self.describe(&self.nodes[at])),
            (true, ["node", id, "allocations"], _) => {
                Some(visible().filter(|one| one.node == *id).map(allocation).collect())
            }
            (true, ["allocations"], _) => Some(visible().map(allocation).collect()),
            (true, ["namespaces"], _) => {
                Some(if self.blind { json!([]) } else { json!([{"Name": "default"}]) })
            }
            (true, ["evaluations"], _) => {
                let blocked = self.jobs.values().filter(|job| self.queued(job) > 0);
                Some(blocked.map(|job| json!({"Namespace": "default", "JobID": job.id, "Type": job.r#type, "Status": "blocked"})).collect())
            }
            (true, ["job", id], _) => self.jobs.get(*id).map(job),
            (true, ["job", id, "summary"], _) => {
                self.jobs.get(*id).map(|job| json!({"Summary": {"main": {"Queued": self.queued(job)}}}))
            }
            (true, ["plugins"], _) => Some(self.plugins.values().cloned().collect()),
            (true, ["plugin", "csi", id], _) => self.plugins.get(*id).cloned(),
            (false, ["node", _, leaf @ ("drain" | "purge")], Some(at)) => {
                if *leaf == "purge" {
                    self.nodes.remove(at);
                } else {
                    self.drain(at, &serde_json::from_slice(&call.body).unwrap_or_default());
                }
                self.index += 1;
                Some(json!({}))
            }
            _ => None,
        };
        let Some(body) = found else {
            return self.error(404, None, &format!("{} not found", path.first().unwrap_or(&"")));
        };
        let mut reply = Reply::json(200, &body);
        reply.headers.push(("x-nomad-index", (self.index + 1).to_string()));
        reply
    }
}
