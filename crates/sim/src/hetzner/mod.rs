//! A Hetzner Cloud project: authentication, the rate limit and the routes.

mod actions;
mod balancers;
mod catalogue;
mod firewalls;
mod floating_ips;
mod items;
mod keys;
mod networks;
mod query;
mod server_actions;
mod servers;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{actions::Action, items::KINDS, servers::Server};
use crate::{
    Api, Options,
    control::{self, Faults},
    wire::{Call, Clock, Reply},
};

/// A refused request: status, code, message and details.
struct Refusal(u16, String, String, Value);

type Outcome = Result<(u16, Value), Refusal>;

fn refuse(status: u16, code: &str, message: impl Into<String>) -> Refusal {
    Refusal(status, code.to_owned(), message.into(), Value::Null)
}

fn invalid(field: &str, message: &str) -> Refusal {
    let details = json!({"fields": [{"name": field, "messages": [message]}]});
    Refusal(422, "invalid_input".to_owned(), format!("invalid input in field '{field}'"), details)
}

fn not_unique(field: &str, message: &str) -> Refusal {
    Refusal(409, "uniqueness_error".to_owned(), message.to_owned(), json!({"fields": [{"name": field}]}))
}

fn not_found(what: &str) -> Refusal {
    refuse(404, "not_found", format!("{what} not found"))
}

impl From<Refusal> for Reply {
    fn from(Refusal(status, code, message, details): Refusal) -> Self {
        Self::json(status, &json!({"error": {"code": code, "message": message, "details": details}}))
    }
}

pub(crate) struct Project {
    token: String,
    clock: Clock,
    task_time: Duration,
    limit: f64,
    bucket: f64,
    refilled: Instant,
    last_id: i64,
    servers: BTreeMap<i64, Server>,
    /// All other resources, each under its collection's name.
    items: BTreeMap<i64, (&'static str, Value)>,
    /// How many actions are running on each resource.
    busy: BTreeMap<i64, u32>,
    /// The faults of the request that is being served.
    faults: Faults,
    actions: BTreeMap<i64, Action>,
    running: BTreeSet<(Instant, i64)>,
    settings: Settings,
    throttled: u64,
}

#[derive(Default)]
struct Settings {
    read_only: bool,
    /// Guests that ignore the signal to shut down.
    ignore_shutdown: bool,
    /// Whether a deleted server is listed as `deleting` until its action ends, or vanishes at once.
    slow_delete: bool,
    server_limit: Option<usize>,
    sold_out: BTreeSet<String>,
    /// Whether the catalogue admits that those are sold out.
    announced: bool,
    /// Whether an action on a locked server is accepted and then fails, or is refused.
    late_locks: bool,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    TaskTime {
        seconds: f64,
    },
    Quota {
        remaining: u32,
    },
    SoldOut {
        server_types: BTreeSet<String>,
        #[serde(default)]
        announced: bool,
    },
    LateLocks {
        on: bool,
    },
    Lock {
        id: i64,
        locked: bool,
    },
    Edit {
        id: i64,
        fields: serde_json::Map<String, Value>,
    },
    Remove {
        id: i64,
    },
    Token {
        token: String,
    },
    ReadOnly {
        on: bool,
    },
    IgnoreShutdown {
        on: bool,
    },
    SlowDelete {
        on: bool,
    },
    ServerLimit {
        limit: Option<usize>,
    },
}

impl Project {
    pub(crate) fn new(options: &Options) -> Self {
        let limit = f64::from(options.rate_limit.max(1));
        let (servers, items, busy, faults, actions, running, settings) = Default::default();
        let mut project = Self {
            token: options.token.clone(),
            clock: Clock::start(),
            task_time: options.task_time,
            limit,
            bucket: limit,
            refilled: Instant::now(),
            last_id: 1000,
            servers,
            items,
            busy,
            faults,
            actions,
            running,
            settings,
            throttled: 0,
        };
        (0..options.preload).for_each(|number| project.preload(number));
        project
    }

    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn route(&mut self, call: &Call) -> Outcome {
        let body =
            if call.body.is_empty() { Ok(json!({})) } else { serde_json::from_slice::<Value>(&call.body) };
        let body =
            body.ok().filter(Value::is_object).ok_or_else(|| refuse(400, "json_error", "invalid JSON"))?;
        let segments = call.segments();
        let id = segments.get(1).and_then(|id| id.parse().ok()).unwrap_or(0);
        let kind = KINDS.into_iter().find(|kind| segments.first() == Some(kind));
        match (call.method.as_str(), segments.as_slice()) {
            ("GET", ["actions"]) => self.actions_by_id(call),
            ("GET", ["actions", _]) => self.action(id),
            ("GET", [plural, "actions"]) => self.actions_on(call, plural, None),
            ("GET", [plural, _, "actions"]) => self.actions_on(call, plural, Some(id)),
            ("GET", [_, "actions", action]) => self.action(action.parse().unwrap_or(0)),
            ("GET", ["servers"]) => self.list_servers(call),
            ("POST", ["servers"]) => self.create_server(&body),
            ("GET", ["servers", _]) => Ok((200, json!({"server": self.show_server(self.server(id)?)}))),
            ("PUT", ["servers", _]) => self.update_server(id, &body),
            ("DELETE", ["servers", _]) => self.delete_server(id),
            ("POST", ["servers", _, "actions", name]) => self.act_on_server(id, name, &body),
            (method, [_, rest @ ..]) if let Some(kind) = kind => match (method, rest) {
                ("GET", []) => self.list(call, kind),
                ("POST", []) => self.create(kind, &body),
                ("GET", [_]) => self.get(kind, id),
                ("PUT", [_]) => self.update(kind, id, &body),
                ("DELETE", [_]) => self.delete(kind, id),
                ("POST", [_, "actions", name]) => self.act_on(kind, id, name, &body),
                _ => Err(not_found("route")),
            },
            ("GET", ["pricing"]) => Ok((200, json!({"pricing": catalogue::pricing()}))),
            (
                "GET",
                [name @ ("server_types" | "load_balancer_types" | "images" | "locations"), rest @ ..],
            ) => {
                let entries: Vec<Value> =
                    catalogue::entries(name).iter().map(|entry| self.on_offer(entry)).collect();
                let (singular, found) =
                    (name.trim_end_matches('s'), entries.iter().find(|entry| entry["id"] == id));
                match rest {
                    [] => query::list(call, name, entries.iter()),
                    _ => Ok((200, json!({singular: found.ok_or_else(|| not_found(singular))?}))),
                }
            }
            (_, ["datacenters", ..]) => {
                Err(refuse(410, "deprecated_api_endpoint", "this endpoint was removed"))
            }
            _ => Err(not_found("route")),
        }
    }
}

impl Api for Project {
    fn advance(&mut self) {
        let now = Instant::now();
        self.bucket = self.limit.min(self.bucket + (now - self.refilled).as_secs_f64() * self.limit / 3600.0);
        self.refilled = now;
        self.end_actions(now);
    }

    fn serve(&mut self, call: &Call, faults: &mut Faults) -> Reply {
        if call.header("authorization").and_then(|value| value.strip_prefix("Bearer ")) != Some(&self.token) {
            return refuse(401, "unauthorized", "unable to authenticate").into();
        }
        let outcome = if self.bucket < 1.0 {
            self.throttled += 1;
            Err(refuse(
                429,
                "rate_limit_exceeded",
                format!("limit of {} requests per hour reached", self.limit),
            ))
        } else {
            self.bucket -= 1.0;
            if self.settings.read_only && call.method != "GET" {
                Err(refuse(403, "forbidden", "the token is read-only"))
            } else {
                std::mem::swap(&mut self.faults, faults);
                let outcome = self.route(call);
                std::mem::swap(&mut self.faults, faults);
                outcome
            }
        };
        let mut reply = match outcome {
            Ok((204, _)) => Reply::empty(204),
            Ok((status, body)) => Reply::json(status, &body),
            Err(refusal) => refusal.into(),
        };
        let full = Instant::now()
            + Duration::from_secs_f64((self.limit - self.bucket).max(0.0) * 3600.0 / self.limit);
        reply.headers.extend([
            ("ratelimit-limit", self.limit.to_string()),
            ("ratelimit-remaining", self.bucket.floor().to_string()),
            ("ratelimit-reset", self.clock.unix(full).to_string()),
            ("x-correlation-id", format!("{:016x}", fastrand::u64(..))),
        ]);
        reply
    }

    fn error(&self, status: u16, code: Option<&str>, message: &str) -> Reply {
        // A gateway's own errors are not JSON.
        code.map_or_else(
            || Reply { body: message.to_owned(), ..Reply::empty(status) },
            |code| refuse(status, code, message).into(),
        )
    }

    fn control(&mut self, command: Value) -> Result<(), String> {
        match control::parse(command)? {
            Command::TaskTime { seconds } => self.task_time = control::seconds(seconds)?,
            Command::Quota { remaining } => self.bucket = self.limit.min(remaining.into()),
            Command::SoldOut { server_types, announced } => {
                (self.settings.sold_out, self.settings.announced) = (server_types, announced)
            }
            Command::LateLocks { on } => self.settings.late_locks = on,
            Command::Lock { id, locked } => self.servers.get_mut(&id).ok_or("no such server")?.held = locked,
            Command::Edit { id, fields } => {
                let item = self.stored(id).ok_or("no such resource")?;
                fields.into_iter().for_each(|(key, value)| item[key] = value);
            }
            Command::Remove { id } => {
                self.stored(id).ok_or("no such resource")?;
                self.remove(id);
            }
            Command::Token { token } => self.token = token,
            Command::ReadOnly { on } => self.settings.read_only = on,
            Command::IgnoreShutdown { on } => self.settings.ignore_shutdown = on,
            Command::SlowDelete { on } => self.settings.slow_delete = on,
            Command::ServerLimit { limit } => self.settings.server_limit = limit,
        }
        Ok(())
    }

    fn state(&self) -> Value {
        let servers: Vec<Value> = self.servers.values().map(Server::with_hidden_fields).collect();
        let mut state = json!({"servers": servers, "throttled": self.throttled});
        for kind in KINDS {
            state[kind] = self.all(kind).map(|item| self.show(kind, item)).collect();
        }
        state
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn push(list: &mut Value, member: Value) {
    list.as_array_mut().into_iter().for_each(|list| list.push(member.clone()));
}

fn drop_where(list: &mut Value, gone: impl Fn(&Value) -> bool) {
    list.as_array_mut().into_iter().for_each(|list| list.retain(|member| !gone(member)));
}

fn id_of(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}
