//! An Equinix Metal project: authentication, paging and the routes.

mod addresses;
mod balancers;
mod bgp;
mod devices;

use std::{collections::BTreeSet, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::{
    Api, Options,
    control::{self, Faults},
    wire::{Call, Reply},
};

/// A status and a message.
type Refusal = (u16, String);
type Outcome = Result<(u16, Value), Refusal>;

fn invalid(message: impl Into<String>) -> Refusal {
    (422, message.into())
}

fn not_found() -> Refusal {
    (404, "Not found".to_owned())
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn includes(call: &Call, what: &str) -> bool {
    call.all("include").flat_map(|list| list.split(',')).any(|one| one == what)
}

/// `item` with those of `keys` that `body` has.
fn copy(item: &mut Value, body: &Value, keys: &[&str]) {
    keys.iter().filter(|key| !body[key].is_null()).for_each(|key| item[key] = body[key].clone());
}

pub(crate) struct Project {
    token: String,
    task_time: Duration,
    last_id: u64,
    /// Everything, oldest first, each under its collection's name.
    items: Vec<(&'static str, Value)>,
    /// The states that devices are to reach, and when.
    transitions: Vec<(Instant, String, &'static str)>,
    bgp: Value,
    /// The load balancer API's tokens that are still good.
    tokens: BTreeSet<String>,
    settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The most items on a page, whatever is asked for.
    page_size: Option<usize>,
    /// The plans that cannot be had.
    sold_out: BTreeSet<String>,
    /// How many reservations need no approval.
    reservations: Option<usize>,
    /// Whether new IPv4 addresses are on loopback, where a test can answer health checks.
    loopback: bool,
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    TaskTime { seconds: f64 },
    Settings { to: Settings },
    Edit { id: String, fields: Map<String, Value> },
    Remove { id: String },
    Token { token: String },
    ExpireTickets,
}

const COLLECTIONS: [&str; 8] =
    ["devices", "reservations", "assignments", "sessions", "loadbalancers", "ports", "pools", "origins"];

impl Project {
    pub(crate) fn new(options: &Options) -> Self {
        let (items, transitions, tokens, settings) = Default::default();
        let (token, task_time) = (options.token.clone(), options.task_time);
        let mut project =
            Self { token, task_time, last_id: 0, items, transitions, bgp: json!({}), tokens, settings };
        project.add_given_blocks();
        (0..options.preload).for_each(|number| project.preload(number));
        project
    }

    /// Stores `item` under a new ID.
    fn add(&mut self, collection: &'static str, mut item: Value) -> Value {
        self.last_id += 1;
        item["id"] = format!("5151d0e0-0000-4000-8000-{:012x}", self.last_id).into();
        self.items.push((collection, item.clone()));
        item
    }

    fn all(&self, collection: &str) -> impl DoubleEndedIterator<Item = &Value> {
        self.items.iter().filter(move |(own, _)| *own == collection).map(|(_, item)| item)
    }

    fn get(&self, collection: &str, id: &str) -> Result<&Value, Refusal> {
        self.all(collection).find(|item| item["id"] == id).ok_or_else(not_found)
    }

    fn stored(&mut self, id: &str) -> Result<&mut Value, Refusal> {
        self.items.iter_mut().map(|(_, item)| item).find(|item| item["id"] == id).ok_or_else(not_found)
    }

    /// Removes an item, and those that have it as their `parent`.
    fn remove(&mut self, id: &str) {
        self.items.retain(|(_, item)| item["id"] != id && item["parent"] != id);
    }

    /// An address for the item that is added next, from the ranges for benchmarks and for private use.
    fn next_address(&self, public: bool) -> String {
        let (id, first) = (self.last_id + 1, if public { [198, 18] } else { [10, 70] });
        let [a, b] = if self.settings.loopback { [127, first[1]] } else { first };
        format!("{a}.{}.{}.{}", b + (id >> 16) % 2, (id >> 8) % 256, id % 256)
    }

    /// One page, of which the newest come first.
    fn page(
        &self,
        call: &Call,
        key: &str,
        default: usize,
        items: &[&Value],
        show: impl Fn(&Value) -> Value,
    ) -> Outcome {
        let number = |name, default| {
            call.first(name).map_or(Some(default), |text| text.parse().ok()).filter(|n| *n > 0)
        };
        let (page, size) =
            number("page", 1).zip(number("per_page", default)).ok_or_else(|| invalid("bad paging"))?;
        let size = size.min(self.settings.page_size.unwrap_or(1000).max(1));
        let (last, link) = (
            items.len().div_ceil(size).max(1),
            |page: usize| json!({"href": format!("{}?page={page}", call.path)}),
        );
        let mut meta = json!({"total": items.len(), "current_page": page, "last_page": last, "first": link(1), "self": link(page), "last": link(last)});
        if page < last {
            meta["next"] = link(page + 1);
        }
        let shown =
            items.iter().rev().skip((page - 1).saturating_mul(size)).take(size).map(|item| show(item));
        Ok((200, json!({key: shown.collect::<Value>(), "meta": meta})))
    }

    fn route(&mut self, call: &Call, faults: &mut Faults) -> Outcome {
        let body =
            if call.body.is_empty() { Some(json!({})) } else { serde_json::from_slice(&call.body).ok() };
        let body: Value = body.filter(Value::is_object).ok_or_else(|| invalid("invalid JSON"))?;
        let segments = call.segments();
        if matches!(segments.first(), Some(&"v1" | &"api-keys")) {
            return self.route_balancers(call, &body);
        }
        if call.header("x-auth-token") != Some(&self.token) {
            return Err((401, "Invalid authentication token".to_owned()));
        }
        match (call.method.as_str(), segments.as_slice()) {
            ("GET", ["projects", _, "devices"]) => self.list_devices(call),
            ("POST", ["projects", _, "devices"]) => self.create_device(call, &body, faults),
            ("GET", ["devices", id]) => Ok((200, self.show_device(call, self.get("devices", id)?))),
            ("PUT", ["devices", id]) => self.update_device(call, id, &body),
            ("DELETE", ["devices", id]) => self.delete_device(id),
            ("POST", ["devices", id, "actions"]) => self.act_on_device(id, &body),
            ("GET", ["projects", _, "ips"]) => self.list_reservations(call),
            ("POST", ["projects", _, "ips"]) => self.reserve(call, &body),
            (method @ ("GET" | "PATCH" | "DELETE"), ["ips", id]) => self.on_address(call, method, id, &body),
            ("POST", ["devices", id, "ips"]) => self.assign(id, &body),
            ("GET", ["projects", _, "bgp-config"]) => Ok((200, self.bgp.clone())),
            ("POST", ["projects", _, "bgp-configs"]) => self.enable_bgp(&body),
            (method, ["devices", id, "bgp", leaf]) => self.on_device_bgp(method, id, leaf, &body),
            ("GET", ["plans"]) => Ok((200, json!({"plans": devices::plans()}))),
            ("GET", ["locations", "metros"]) => {
                Ok((200, json!({"metros": devices::METROS.map(|code| json!({"code": code}))})))
            }
            ("GET", ["operating-systems"]) => {
                Ok((200, json!({"operating_systems": devices::SYSTEMS.map(|slug| json!({"slug": slug}))})))
            }
            _ => Err(not_found()),
        }
    }
}

impl Api for Project {
    fn advance(&mut self) {
        let due: Vec<_> = self.transitions.extract_if(.., |(at, ..)| *at <= Instant::now()).collect();
        for (_, id, state) in due {
            match self.stored(&id) {
                Ok(_) if state == "deleted" => self.remove(&id),
                device => device.into_iter().for_each(|device| device["state"] = state.into()),
            }
        }
    }

    fn serve(&mut self, call: &Call, faults: &mut Faults) -> Reply {
        match self.route(call, faults) {
            Ok((status, Value::Null)) => Reply::empty(status),
            Ok((status, body)) => Reply::json(status, &body),
            Err((401, message)) => Reply::json(401, &json!({"error": message})),
            Err((status, message)) => self.error(status, Some(""), &message),
        }
    }

    /// With no code, it is a proxy's page.
    fn error(&self, status: u16, code: Option<&str>, message: &str) -> Reply {
        match code {
            Some(_) => Reply::json(status, &json!({"errors": [message]})),
            None => Reply { body: format!("<h1>{message}</h1>"), ..Reply::empty(status) },
        }
    }

    fn control(&mut self, command: Value) -> Result<(), String> {
        match control::parse(command)? {
            Command::TaskTime { seconds } => self.task_time = control::seconds(seconds)?,
            Command::Settings { to } => self.settings = to,
            Command::Edit { id, fields } => {
                let item = self.stored(&id).map_err(|_| "no such resource")?;
                fields.into_iter().for_each(|(key, value)| item[key] = value);
            }
            Command::Remove { id } => {
                self.stored(&id).map_err(|_| "no such resource")?;
                self.remove(&id);
            }
            Command::Token { token } => self.token = token,
            Command::ExpireTickets => self.tokens.clear(),
        }
        Ok(())
    }

    fn state(&self) -> Value {
        let mut state = json!({"bgp": self.bgp});
        COLLECTIONS.iter().for_each(|collection| state[collection] = self.all(collection).cloned().collect());
        state
    }
}
