//! A model of Nomad: its state, and the commands that stand in for operators and clients.

mod routes;
mod schedule;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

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
    plugins: BTreeMap<String, Value>,
    /// Raised by every change but a plugin's, which wakes no blocking query in Nomad either.
    index: u64,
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
}

impl Default for Client {
    fn default() -> Self {
        Self { name: String::new(), class: "worker".to_owned(), cpu: 4000, memory: 4000 }
    }
}

struct Node {
    id: String,
    client: Client,
    joined: u64,
    status: String,
    eligible: bool,
    /// Its deadline, and whether it spares system jobs.
    drain: Option<(Instant, bool)>,
    last_drain: Value,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Job {
    id: String,
    r#type: String,
    count: usize,
    memory: u64,
    class: Option<String>,
    distinct_hosts: bool,
    /// How long a task runs on after it is told to stop.
    linger: u64,
    #[serde(skip)]
    version: u64,
}

impl Default for Job {
    fn default() -> Self {
        let (id, class) = Default::default();
        Self {
            id,
            r#type: "service".to_owned(),
            count: 1,
            memory: 3000,
            class,
            distinct_hosts: false,
            linger: 1,
            version: 0,
        }
    }
}

struct Allocation {
    id: String,
    node: String,
    job: Job,
    /// When it ends, once it has been told to.
    ends: Option<Instant>,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Command {
    Join(Client),
    /// A count of 0 stops it.
    Job(Job),
    Node {
        name: String,
        status: Option<String>,
        eligible: Option<bool>,
    },
    /// The reply to a read of it, or with null that there is none.
    Plugin {
        id: String,
        reply: Value,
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
}

impl Api for Region {
    fn advance(&mut self) {
        self.schedule();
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
                    status,
                    eligible: true,
                    drain: None,
                    last_drain: Value::Null,
                });
            }
            Command::Job(job) => drop(self.jobs.insert(job.id.clone(), Job { version: self.index, ..job })),
            Command::Node { name, status, eligible } => {
                let node =
                    self.nodes.iter_mut().find(|node| node.client.name == name).ok_or("no such node")?;
                (node.status, node.eligible) =
                    (status.unwrap_or(node.status.clone()), eligible.unwrap_or(node.eligible));
            }
            Command::Plugin { id, reply } => {
                self.plugins.insert(id, reply);
                self.plugins.retain(|_, reply| !reply.is_null());
                return Ok(());
            }
            Command::Blind { on } => self.blind = on,
        }
        self.index += 1;
        Ok(())
    }

    fn state(&self) -> Value {
        let node = |node: &Node| {
            let jobs: Vec<&str> =
                self.allocations.iter().filter(|one| one.node == node.id).map(|one| &*one.job.id).collect();
            json!({"id": node.id, "name": node.client.name, "status": node.status, "eligible": node.eligible, "draining": node.drain.is_some(), "jobs": jobs})
        };
        json!({"nodes": self.nodes.iter().map(node).collect::<Vec<_>>(), "queued": self.jobs.values().map(|job| self.queued(job)).sum::<usize>()})
    }

    fn blocks(&self, call: &Call) -> Option<std::time::Duration> {
        let seen: u64 = call.first("index")?.parse().ok()?;
        humantime::parse_duration(call.first("wait").unwrap_or("5m")).ok().filter(|_| self.index < seen)
    }
}
