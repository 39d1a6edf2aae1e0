//! A model of Nomad: its state, and the commands that stand in for operators and clients.

mod drain;
mod job;
mod routes;
mod schedule;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{drain::Drain, job::Job};
use crate::{
    Api,
    control::{Faults, parse},
    wire::{Call, Reply},
};

#[derive(Default)]
pub(crate) struct Region {
    nodes: Vec<Node>,
    jobs: BTreeMap<String, Job>,
    /// Those that have not ended.
    allocations: Vec<Allocation>,
    /// The job and the index of each batch allocation that has ended. Nomad runs none again, even if a drain killed it.
    finished: BTreeSet<(String, usize)>,
    /// The batch work that drains have killed, and the data that they have left behind.
    losses: Vec<Value>,
    plugins: BTreeMap<String, Value>,
    /// Raised by every change but a plugin's, which wakes no blocking query in Nomad either.
    index: u64,
    /// The index at which the scheduler last ran, and when a timer next gives it something to do.
    scheduled: (u64, Option<Instant>),
    /// What picks among the nodes that hold some work, as Nomad's scores do. Without it the first one gets it.
    lottery: Option<fastrand::Rng>,
    /// Whether the token may read no namespace.
    blind: bool,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Client {
    name: String,
    class: String,
    cpu: u64,
    memory: u64,
    disk: u64,
    meta: BTreeMap<String, String>,
    host_volumes: Vec<String>,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            name: String::new(),
            class: "worker".to_owned(),
            cpu: 4000,
            memory: 4000,
            disk: 10_000,
            meta: BTreeMap::new(),
            host_volumes: Vec::new(),
        }
    }
}

struct Node {
    id: String,
    client: Client,
    joined: u64,
    modified: u64,
    status: String,
    eligible: bool,
    dynamic_volumes: Vec<String>,
    drain: Option<Drain>,
    last_drain: Value,
    /// The allocations whose data was here when the node went down.
    stranded: Vec<Allocation>,
}

struct Allocation {
    id: String,
    node: String,
    job: Job,
    index: usize,
    /// When it runs. That is not known while the allocation that it replaces is still there.
    starts: Option<Instant>,
    is_running: bool,
    /// The allocation that it replaces, and that one's node.
    previous: Option<(String, String)>,
    /// When it ends, once it has been told to.
    ends: Option<Instant>,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Command {
    Join(Client),
    Job(Job),
    Node {
        name: String,
        status: Option<String>,
        eligible: Option<bool>,
        /// Keys to set, or with null to unset.
        #[serde(default)]
        meta: BTreeMap<String, Option<String>>,
        dynamic_volumes: Option<Vec<String>>,
    },
    /// Nomad's garbage collector forgets a node.
    Collect {
        name: String,
    },
    /// The reply to a read of it, or with null that there is none.
    Plugin {
        id: String,
        reply: Value,
    },
    Lottery {
        seed: u64,
    },
    Blind {
        on: bool,
    },
}

impl Region {
    fn next_id(&mut self) -> String {
        self.index += 1;
        format!("00000000-0000-4000-8000-{:012x}", self.index)
    }

    /// What would be lost with the machine of `node`, besides its allocations.
    fn holdings(&self, node: &Node) -> Vec<String> {
        let mut holdings: Vec<String> =
            node.dynamic_volumes.iter().map(|name| format!("the dynamic volume {name}")).collect();
        if node.client.meta.contains_key("drover.keep") {
            holdings.push("the kept node".to_owned());
        }
        let is_wanted = |job: &&Job| self.jobs.get(&job.id).is_some_and(|now| now.count > 0);
        holdings.extend(node.stranded.iter().map(|one| &one.job).filter(is_wanted).filter_map(Job::stake));
        for one in self
            .allocations
            .iter()
            .filter(|one| !one.is_running && one.ends.is_none() && one.job.migrate.is_some())
        {
            if one.previous.as_ref().is_some_and(|(_, from)| *from == node.id && one.node != node.id) {
                holdings.push(format!("the migrating disk of {}", one.job.id));
            }
        }
        holdings
    }
}

impl Api for Region {
    fn advance(&mut self) {
        let (index, timer) = self.scheduled;
        if index != self.index || timer.is_some_and(|timer| timer <= Instant::now()) {
            self.schedule();
        }
    }

    fn serve(&mut self, call: &Call, _faults: &mut Faults) -> Reply {
        self.route(call)
    }

    fn error(&self, status: u16, _code: Option<&str>, message: &str) -> Reply {
        Reply { body: message.to_owned(), ..Reply::empty(status) }
    }

    fn control(&mut self, command: Value) -> Result<(), String> {
        match parse(command)? {
            Command::Join(client) => {
                let (id, status) = (self.next_id(), "ready".to_owned());
                self.nodes.push(Node {
                    id,
                    client,
                    joined: self.index,
                    modified: self.index,
                    status,
                    eligible: true,
                    dynamic_volumes: Vec::new(),
                    stranded: Vec::new(),
                    drain: None,
                    last_drain: Value::Null,
                });
            }
            Command::Job(job) => self.submit(Job { version: self.index + 1, ..job }),
            Command::Node { name, status, eligible, meta, dynamic_volumes } => {
                let node =
                    self.nodes.iter_mut().find(|node| node.client.name == name).ok_or("no such node")?;
                node.modified = self.index + 1;
                node.status = status.unwrap_or(node.status.clone());
                node.eligible = eligible.unwrap_or(node.eligible);
                node.dynamic_volumes = dynamic_volumes.unwrap_or(node.dynamic_volumes.clone());
                for (key, value) in meta {
                    match value {
                        Some(value) => node.client.meta.insert(key, value),
                        None => node.client.meta.remove(&key),
                    };
                }
            }
            Command::Collect { name } => self.nodes.retain(|node| node.client.name != name),
            Command::Plugin { id, reply } => {
                self.plugins.insert(id, reply);
                self.plugins.retain(|_, reply| !reply.is_null());
                return Ok(());
            }
            Command::Lottery { seed } => self.lottery = Some(fastrand::Rng::with_seed(seed)),
            Command::Blind { on } => self.blind = on,
        }
        self.index += 1;
        Ok(())
    }

    fn state(&self) -> Value {
        let node = |node: &Node| {
            let own = || self.allocations.iter().filter(|one| one.node == node.id);
            let jobs: Vec<&str> = own().map(|one| &*one.job.id).collect();
            json!({
                "id": node.id, "name": node.client.name, "status": node.status, "eligible": node.eligible,
                "draining": node.drain.is_some(), "jobs": jobs, "holds": self.holdings(node),
            })
        };
        let queued: BTreeMap<&String, usize> =
            self.jobs.iter().map(|(id, job)| (id, self.queued(job))).collect();
        json!({
            "nodes": self.nodes.iter().map(node).collect::<Vec<_>>(),
            "queued": queued.values().sum::<usize>(), "queued_by_job": queued, "losses": self.losses,
        })
    }

    fn blocks(&self, call: &Call) -> Option<std::time::Duration> {
        let seen: u64 = call.first("index")?.parse().ok()?;
        humantime::parse_duration(call.first("wait").unwrap_or("5m")).ok().filter(|_| self.index < seen)
    }
}
