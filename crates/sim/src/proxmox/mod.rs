//! A Proxmox VE cluster: authentication, the envelope and the routes.

mod clones;
mod config;
mod guests;
mod inventory;
mod tasks;
mod vms;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{
    guests::Guest,
    tasks::{Order, Task, Then},
};
use crate::{
    Api, Options,
    control::{self, Faults},
    wire::{Call, Clock, Reply},
};

const NODES: [&str; 3] = ["pve1", "pve2", "pve3"];
const POOL: &str = "lab";
const TICKET_LIFE: Duration = Duration::from_secs(2 * 3600);

type Params = BTreeMap<String, String>;

/// A refused request: status, text, and the causes by parameter.
struct Refusal(u16, String, Option<Value>);

type Outcome = Result<Value, Refusal>;

fn fail(text: impl Into<String>) -> Refusal {
    Refusal(500, text.into(), None)
}

fn bad(parameter: &str, cause: &str) -> Refusal {
    Refusal(400, "Parameter verification failed.".to_owned(), Some(json!({parameter: cause})))
}

fn forbidden(why: &str) -> Refusal {
    Refusal(403, format!("Permission check failed ({why})"), None)
}

pub(crate) struct Cluster {
    token: String,
    clock: Clock,
    task_time: Duration,
    guests: BTreeMap<u32, Guest>,
    tasks: Vec<Task>,
    /// The running tasks' next moments, with their positions in `tasks`.
    agenda: BTreeSet<(Instant, usize)>,
    tickets: BTreeMap<String, (String, Instant)>,
    /// Who makes the request that is being served.
    user: String,
    macs: u32,
    version: u32,
    down: BTreeSet<String>,
    allocation_limit: Option<usize>,
    /// How many of the next IDs that `nextid` offers another client takes.
    thefts: u32,
    blind: bool,
    /// Each node's memory, in MiB.
    memory: u64,
    /// The privileges that the credentials lack. Without `VM.Allocate` they may write nothing.
    revoked: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    TaskTime {
        seconds: f64,
    },
    Version {
        major: u32,
    },
    NodeDown {
        node: String,
        down: bool,
    },
    Migrate {
        vmid: u32,
        node: String,
    },
    Lock {
        vmid: u32,
        lock: Option<String>,
    },
    AllocationLimit {
        limit: Option<usize>,
    },
    StealIds {
        times: u32,
    },
    Blind {
        on: bool,
    },
    ExpireTickets,
    NodeMemory {
        mib: u64,
    },
    Add {
        vmid: u32,
        #[serde(default)]
        vm: bool,
        copy_of: Option<u32>,
    },
    Restore {
        vmid: u32,
        from: u32,
        #[serde(default)]
        unique: bool,
    },
    Remove {
        vmid: u32,
    },
    Edit {
        vmid: u32,
        config: Params,
    },
    Revoke {
        privileges: BTreeSet<String>,
    },
}

impl Cluster {
    pub(crate) fn new(options: &Options) -> Self {
        let (guests, tasks, agenda, tickets, user, down) = Default::default();
        let mut cluster = Self {
            token: options.token.clone(),
            clock: Clock::start(),
            task_time: options.task_time,
            guests,
            tasks,
            agenda,
            tickets,
            user,
            macs: 0,
            version: 9,
            down,
            allocation_limit: None,
            thefts: 0,
            blind: false,
            memory: 1 << 20,
            revoked: BTreeSet::new(),
        };
        cluster.add_templates();
        (0..options.preload).for_each(|number| {
            let vmid = 100 + number + if number < 8900 { 0 } else { clones::TEMPLATES.len() as u32 };
            cluster.add_stranger(vmid, NODES[number as usize % NODES.len()], false)
        });
        cluster
    }

    fn knows(&self, secret: &str) -> bool {
        secret == self.token || self.token.rsplit_once('=').is_some_and(|(_, own)| own == secret)
    }

    fn authenticate(&self, call: &Call) -> Result<String, Refusal> {
        let refused = |text: &str| Refusal(401, text.to_owned(), None);
        if let Some(ticket) = call
            .header("cookie")
            .and_then(|cookie| cookie.split(';').find_map(|c| c.trim().strip_prefix("PVEAuthCookie=")))
        {
            let ticket = percent_encoding::percent_decode_str(ticket).decode_utf8_lossy();
            let valid = self.tickets.get(&*ticket).filter(|(_, issued)| issued.elapsed() < TICKET_LIFE);
            let (user, _) = valid.ok_or_else(|| refused("Authentication failed!"))?;
            if call.method != "GET" && call.header("csrfpreventiontoken") != Some(&format!("csrf-{ticket}")) {
                return Err(refused("Permission denied - invalid csrf token"));
            }
            return Ok(user.clone());
        }
        let token = call
            .header("authorization")
            .and_then(|value| value.strip_prefix("PVEAPIToken="))
            .ok_or_else(|| refused("No ticket"))?;
        let known = |(_, secret): &(&str, &str)| token == self.token || *secret == self.token;
        token
            .rsplit_once('=')
            .filter(known)
            .map(|(user, _)| user.to_owned())
            .ok_or_else(|| refused("Authentication failed!"))
    }

    fn log_in(&mut self, params: &Params) -> Outcome {
        let user = params
            .get("username")
            .filter(|_| params.get("password").is_some_and(|password| self.knows(password)));
        let user = user.ok_or_else(|| Refusal(401, "authentication failure".to_owned(), None))?;
        let ticket = format!("PVE:{user}:{:016X}", fastrand::u64(..));
        self.tickets.insert(ticket.clone(), (user.clone(), Instant::now()));
        Ok(
            json!({"username": user, "CSRFPreventionToken": format!("csrf-{ticket}"), "ticket": ticket, "cap": {}}),
        )
    }

    fn route(&mut self, call: &Call, faults: &mut Faults) -> Outcome {
        let params = parameters(call)?;
        let (method, segments) = (call.method.as_str(), call.segments());
        if (method, segments.as_slice()) == ("POST", &["access", "ticket"]) {
            return self.log_in(&params);
        }
        self.user = self.authenticate(call)?;
        if method != "GET" && self.revoked.contains("VM.Allocate") {
            return Err(forbidden("/vms, VM.Allocate"));
        }
        let unknown = || Refusal(501, format!("Method '{method} {}' not implemented", call.path), None);
        let (node, rest) = match (method, segments.as_slice()) {
            ("GET", ["version"]) => {
                let release = if self.version >= 9 { "9.1" } else { "8.2" };
                return Ok(
                    json!({"version": format!("{release}.1"), "release": release, "repoid": "00000000"}),
                );
            }
            ("GET", ["access", "permissions"]) => return Ok(self.permissions()),
            ("GET", ["pools"]) => return Ok(json!([{"poolid": POOL}])),
            ("POST", _) if let Some(pool) = params.get("pool").filter(|pool| *pool != POOL) => {
                return Err(forbidden(&format!("pool '{pool}' does not exist")));
            }
            ("GET", ["nodes"]) => return Ok(self.nodes()),
            ("GET", ["cluster", "resources"]) => return Ok(self.resources()),
            ("GET", ["cluster", "nextid"]) => return self.next_id(&params),
            (_, ["nodes", node, rest @ ..]) => (*node, rest),
            _ => return Err(unknown()),
        };
        if !NODES.contains(&node) {
            return Err(fail(format!(
                "hostname lookup '{node}' failed - failed to get address info for: {node}: Name or service not known"
            )));
        }
        if self.down.contains(node) {
            return Err(Refusal(595, "No route to host".to_owned(), None));
        }
        match (method, rest) {
            ("GET", ["tasks"]) => Ok(self.list_tasks(node, &params)),
            ("GET", ["tasks", upid, "status"]) => self.task_status(node, upid),
            ("GET", ["tasks", upid, "log"]) => self.task_log(node, upid),
            ("GET", ["storage"]) => Ok(inventory::storages()),
            ("GET", ["storage", storage, "content"]) => inventory::content(storage, params.get("content")),
            ("GET", ["status"]) => Ok(self.node_status(node)),
            ("GET", [kind @ ("lxc" | "qemu")]) => Ok(self.list_guests(node, *kind == "qemu")),
            (_, ["lxc" | "qemu", ..]) if self.blind => Err(forbidden("/vms, VM.Audit")),
            ("POST", ["lxc"]) => self.create(node, params, faults),
            (_, [kind @ ("lxc" | "qemu"), vmid, leaf @ ..]) => {
                let (vmid, vm) = (guests::vmid(vmid)?, *kind == "qemu");
                if let ("POST", ["status", verb @ ("start" | "stop" | "shutdown" | "reboot")]) =
                    (method, leaf)
                {
                    return self.power(node, vmid, vm, verb, faults);
                }
                let guest = self.guest(node, vmid, vm)?;
                match (method, leaf) {
                    ("GET", ["config"]) => {
                        Ok(guest.config_view(params.get("current").is_some_and(|v| v == "1")))
                    }
                    ("GET", ["pending"]) => Ok(guest.pending_view()),
                    ("GET", ["status", "current"]) => Ok(guest.status(vmid)),
                    ("GET", ["interfaces"]) if !vm => Ok(guest.interfaces(vmid)),
                    ("GET", ["agent", "network-get-interfaces"]) if vm => guest.agent_interfaces(vmid),
                    ("GET", ["cloudinit"]) if vm => Ok(guest.cloud_init_view()),
                    ("PUT", ["config"]) => self.configure(vmid, params),
                    ("POST", ["config"]) if vm => {
                        self.configure(vmid, params)?;
                        Ok(self.start_task(Order::new("qmconfig", node, vmid, Then::Nothing), faults))
                    }
                    ("PUT", ["resize"]) => self.resize(vmid, &params, faults),
                    ("POST", ["clone"]) => self.clone_guest(vmid, params, faults),
                    ("POST", ["template"]) => self.configure(vmid, config::properties("template=1", "")),
                    ("DELETE", []) => self.destroy(vmid, &params, faults),
                    _ => Err(unknown()),
                }
            }
            _ => Err(unknown()),
        }
    }

    fn refusal(&self, Refusal(status, text, errors): Refusal) -> Reply {
        let mut body = json!({"data": null});
        errors.into_iter().for_each(|errors| body["errors"] = errors);
        if self.version >= 9 {
            body["message"] = format!("{text}\n").into();
        }
        let mut reply =
            if matches!(status, 401 | 595..) { Reply::empty(status) } else { Reply::json(status, &body) };
        reply.reason = Some(text);
        reply.headers.push(("connection", "close".to_owned()));
        reply.delay = Duration::from_secs(if status == 401 { 3 } else { 0 });
        reply
    }
}

fn parameters(call: &Call) -> Result<Params, Refusal> {
    let mut params: Params = call.query.iter().cloned().collect();
    if call.header("transfer-encoding").is_some() {
        return Err(Refusal(501, "chunked transfer encoding not supported".to_owned(), None));
    }
    if !call.body.is_empty() && matches!(call.method.as_str(), "GET" | "DELETE") {
        return Err(Refusal(501, format!("Unexpected content for method '{}'", call.method), None));
    }
    if call.header("content-type").is_some_and(|kind| kind.contains("json")) {
        let object: serde_json::Map<String, Value> =
            serde_json::from_slice(&call.body).map_err(|error| fail(error.to_string()))?;
        params.extend(object.into_iter().map(|(key, value)| match value {
            Value::String(text) => (key, text),
            Value::Bool(flag) => (key, u8::from(flag).to_string()),
            other => (key, other.to_string()),
        }));
        return Ok(params);
    }
    // The real parser also splits at `;`, and cuts a value at a second `=`.
    for pair in call.body.split(|byte| b"&;".contains(byte)) {
        let cut = pair
            .iter()
            .enumerate()
            .filter(|(_, byte)| **byte == b'=')
            .nth(1)
            .map_or(pair.len(), |(at, _)| at);
        params.extend(form_urlencoded::parse(&pair[..cut]).into_owned());
    }
    Ok(params)
}

impl Api for Cluster {
    fn advance(&mut self) {
        self.run_tasks(Instant::now());
    }

    fn serve(&mut self, call: &Call, faults: &mut Faults) -> Reply {
        let mut reply = match self.route(call, faults) {
            Ok(data) => Reply::json(200, &json!({"data": data})),
            Err(refusal) => self.refusal(refusal),
        };
        reply.headers.push(("server", "pve-api-daemon/3.0".to_owned()));
        reply
    }

    fn error(&self, status: u16, _code: Option<&str>, message: &str) -> Reply {
        self.refusal(Refusal(status, message.to_owned(), None))
    }

    fn control(&mut self, command: Value) -> Result<(), String> {
        let missing = "no such guest";
        match control::parse(command)? {
            Command::NodeDown { node, .. } | Command::Migrate { node, .. } if !NODES.contains(&&*node) => {
                return Err("no such node".into());
            }
            Command::TaskTime { seconds } => self.task_time = control::seconds(seconds)?,
            Command::Version { major } => self.version = major,
            Command::NodeDown { node, down: true } => drop(self.down.insert(node)),
            Command::NodeDown { node, .. } => drop(self.down.remove(&node)),
            Command::Migrate { vmid, node } => self.guests.get_mut(&vmid).ok_or(missing)?.node = node,
            Command::Lock { vmid, lock } => {
                let config = &mut self.guests.get_mut(&vmid).ok_or(missing)?.config;
                config.remove("lock");
                config.extend(lock.map(|lock| ("lock".to_owned(), lock)));
            }
            Command::AllocationLimit { limit } => self.allocation_limit = limit,
            Command::StealIds { times } => self.thefts = times,
            Command::Blind { on } => self.blind = on,
            Command::NodeMemory { mib } => self.memory = mib.min(1 << 30),
            Command::ExpireTickets => self.tickets.clear(),
            Command::Add { vmid, .. } | Command::Restore { vmid, .. } if self.guests.contains_key(&vmid) => {
                return Err("the ID is taken".into());
            }
            Command::Add { vmid, vm, copy_of } => {
                let notes = copy_of.map(|original| {
                    self.guests
                        .get(&original)
                        .map(|guest| guest.config.get("description").cloned())
                        .ok_or(missing)
                });
                let notes = notes.transpose()?.flatten();
                self.add_stranger(vmid, NODES[0], vm);
                self.guests.entry(vmid).and_modify(|guest| {
                    guest.config.extend(notes.map(|notes| ("description".to_owned(), notes)))
                });
            }
            Command::Restore { vmid, from, unique } => self.restore(vmid, from, unique).ok_or(missing)?,
            Command::Edit { vmid, config } => {
                self.guests.get_mut(&vmid).ok_or(missing)?.config.extend(config)
            }
            Command::Revoke { privileges } => self.revoked = privileges,
            Command::Remove { vmid } => drop(self.guests.remove(&vmid).ok_or(missing)?),
        }
        Ok(())
    }

    fn state(&self) -> Value {
        let guest = |(vmid, guest): (&u32, &Guest)| {
            json!({
                "vmid": vmid, "node": guest.node, "type": if guest.is_vm { "qemu" } else { "lxc" }, "running": guest.started.is_some(),
                "config": guest.config, "pending": guest.pending, "hidden": guest.hidden,
            })
        };
        let failed = self.tasks.iter().filter(|task| task.has_failed()).count();
        let (templates, guests): (Vec<Value>, Vec<Value>) =
            self.guests.iter().map(guest).partition(|guest| guest["config"]["template"] == "1");
        json!({"guests": guests, "templates": templates, "failed_tasks": failed})
    }
}
