//! Finds containers in the cluster, and reads them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use drover_core::{
    ErrorClass, Lookup, Page, Path, ProviderError, Resource, Shape, Spec, Unreadable, value::untyped,
};
use drover_http::{Priority, Request};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Lxc, rules, spec::LxcOutputs};
use crate::{
    api::{flag, number, segment},
    cluster::{Guest, Guests},
    mark, property, size,
};

const PER_PAGE: usize = 200;

pub(super) fn path(node: &str, vmid: impl std::fmt::Display) -> String {
    format!("/nodes/{}/lxc/{vmid}", segment(node))
}

fn unknown(class: ErrorClass, cause: impl Into<String>) -> ProviderError {
    ProviderError::new(class, cause)
}

impl Lxc {
    /// The containers after the ID `cursor`, so that one deleted meanwhile shifts no other out of sight.
    pub(super) async fn page(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        let guests = self.cluster.guests(Priority::Discovery).await?;
        if guests.is_empty() {
            self.cluster.check_sight().await?;
        }
        let after: u32 = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let mut rest = guests.values().filter(|guest| guest.is_container && guest.vmid > after);
        let chosen: Vec<&Guest> = rest.by_ref().take(PER_PAGE).collect();
        let mut page =
            Page::new(Vec::new(), rest.next().and(chosen.last()).map(|last| last.vmid.to_string()));

        // One request a node gives live states, and finds a dead node out once and not once a guest.
        let nodes: BTreeSet<&str> = chosen.iter().map(|guest| guest.node.as_str()).collect();
        let states = join_all(nodes.into_iter().map(async |node| {
            let request = Request::get(format!("/nodes/{}/lxc", segment(node))).priority(Priority::Discovery);
            (node, self.cluster.api.rows(request).await)
        }));
        let states: BTreeMap<&str, _> = states.await.into_iter().collect();
        let lookups = join_all(chosen.iter().map(async |guest| {
            let rows = states[guest.node.as_str()].as_ref().map_err(Clone::clone)?;
            let state = rows.iter().find(|row| number(&row["vmid"]) == Some(guest.vmid));
            match self.fetch(guest, state, Priority::Discovery).await {
                Err(error) if error.class == ErrorClass::NotFound => self.search(guest.vmid).await,
                fetched => fetched.map(Some),
            }
        }));
        for (guest, lookup) in chosen.iter().zip(lookups.await) {
            match lookup {
                Ok(resource) => page.resources.extend(resource),
                Err(error) => page.unreadable.push(Unreadable::new(guest.vmid.to_string(), error)),
            }
        }
        Ok(page)
    }

    pub(super) async fn lookups(&self, ids: &[&str]) -> Vec<Lookup> {
        let guests = self.cluster.guests(Priority::Poll).await;
        let found = join_all(ids.iter().map(async |id| {
            let guests: &Guests = guests.as_ref().map_err(Clone::clone)?;
            let Some(vmid) = id.parse().ok().filter(|vmid| (100..=999_999_999).contains(vmid)) else {
                return Ok(None);
            };
            match guests.get(&vmid) {
                Some(guest) if !guest.is_container => Ok(None),
                Some(guest) => match self.fetch(guest, None, Priority::Poll).await {
                    Err(error) if error.class == ErrorClass::NotFound => self.search(vmid).await,
                    fetched => fetched.map(Some),
                },
                None => self.search(vmid).await,
            }
        }));
        found
            .await
            .into_iter()
            .map(|found| {
                found.map_or_else(Lookup::Unknown, |found| found.map_or(Lookup::Gone, Lookup::Present))
            })
            .collect()
    }

    /// Looks for a container that is not where the list has it. It is gone only if its ID is free;
    /// otherwise it has just moved, is too new for the list, or is hidden from us.
    async fn search(&self, vmid: u32) -> Result<Option<Resource>, ProviderError> {
        if self.cluster.is_free(vmid).await? {
            return Ok(None);
        }
        let mut obstacle = unknown(
            ErrorClass::Unavailable,
            format!("ID {vmid} is in use, but no node shows such a container"),
        );
        for node in self.cluster.nodes().await? {
            let guest = Guest { vmid, node, is_container: true, pool: None, highly_available: false };
            match self.fetch(&guest, None, Priority::Poll).await {
                Ok(resource) => return Ok(Some(resource)),
                Err(error) if error.class == ErrorClass::NotFound => {}
                Err(error) if error.class == ErrorClass::Busy => return Err(error),
                // A token that is limited to a pool is refused until the create has put the guest in it.
                Err(error)
                    if error.class == ErrorClass::Denied && self.has_task(&guest).await == Ok(true) =>
                {
                    return Err(unknown(ErrorClass::Busy, "a task is working on it"));
                }
                Err(error) => obstacle = error,
            }
        }
        if self.cluster.is_free(vmid).await? { Ok(None) } else { Err(obstacle) }
    }

    async fn has_task(&self, guest: &Guest) -> Result<bool, ProviderError> {
        let request = Request::get(format!("/nodes/{}/tasks", segment(&guest.node)))
            .query("source", "active")
            .query("vmid", guest.vmid);
        Ok(self.cluster.api.rows(request).await?.iter().any(|task| task["endtime"].is_null()))
    }

    async fn fetch(
        &self,
        guest: &Guest,
        state: Option<&Value>,
        priority: Priority,
    ) -> Result<Resource, ProviderError> {
        let get = async |leaf: &str| -> Result<Value, ProviderError> {
            let request =
                Request::get(format!("{}/{leaf}", path(&guest.node, guest.vmid))).priority(priority);
            Ok(self.cluster.api.call(request).await?)
        };
        // While one is made or destroyed its config is only a lock, with no mark to tell whose it is.
        let bare = |config: &Value| {
            let lock = config["lock"].as_str().filter(|lock| ["create", "destroyed"].contains(lock));
            lock.map(|lock| if lock == "create" { "created" } else { "destroyed" })
        };
        let mut config = get("config").await?;
        if let Some(verb) = bare(&config) {
            if self.has_task(guest).await? {
                return Err(unknown(ErrorClass::Busy, format!("it is being {verb}")));
            }
            config = get("config").await?;
            if bare(&config).is_some() {
                let cause = format!(
                    "it is locked while being {verb}, by another user's task or by one that died (then `pct unlock {}`)",
                    guest.vmid
                );
                return Err(unknown(ErrorClass::Unavailable, cause));
            }
        }
        let Value::Object(mut config) = config else {
            return Err(unknown(ErrorClass::Unavailable, "its config is not a map"));
        };
        let running = match state {
            Some(state) => state["status"] == "running",
            None => get("status/current").await?["status"] == "running",
        };
        let marked = config
            .get("description")
            .and_then(Value::as_str)
            .is_some_and(|text| mark::split(text).1.is_some());
        let pending = if marked { get("pending").await? } else { Value::Null };
        // Early versions of 8 lack this route, or serve it only for their own node.
        let interfaces = if running { get("interfaces").await.unwrap_or_default() } else { Value::Null };
        let outgrown = correct_pending_sizes(&mut config, &pending);
        let mut resource = self.describe(guest, config, running);
        resource.private["outgrown"] = outgrown.into();
        add_outputs(&mut resource, &interfaces, if running { &pending } else { &Value::Null });
        Ok(resource)
    }

    /// The config shows pending values as if they applied, which is what a declaration is held against.
    fn describe(&self, guest: &Guest, config: Spec, running: bool) -> Resource {
        let text = |key: &str| config.get(key).and_then(Value::as_str);
        let default_name = format!("CT{}", guest.vmid);
        let template = config.get("template").is_some_and(flag);
        let status = if template {
            "template"
        } else if running {
            "running"
        } else {
            "stopped"
        };
        let mut resource =
            Resource::new(guest.vmid.to_string(), text("hostname").unwrap_or(&default_name), status);
        let (description, found_mark) = mark::split(text("description").unwrap_or_default());
        resource.mark = found_mark;
        resource.busy = text("lock").map(|lock| format!("it is locked ({lock})"));

        let known = config
            .iter()
            .filter_map(|(key, raw)| Some((key.clone(), value(key, &self.schema.field(key)?.shape, raw)?)));
        resource.spec = known.collect();
        resource.spec.extend(untyped(json!({
            "node": guest.node,
            "vmid": guest.vmid,
            "pool": guest.pool,
            "description": description,
            "running": running,
            "unprivileged": config.get("unprivileged").is_some_and(flag),
        })));
        if resource.name == default_name {
            resource.spec.remove("hostname");
        }
        resource.labels = rules::list("tags", &text("tags").unwrap_or_default().into())
            .into_iter()
            .map(|tag| (tag, String::new()))
            .collect();
        // A container has no UUID. Its MAC addresses are the nearest thing.
        let macs: Vec<&str> = resource.spec.values().filter_map(|field| field["hwaddr"].as_str()).collect();
        resource.fingerprint = if macs.is_empty() { resource.name.clone() } else { macs.join(",") };
        resource.private = json!({"config": config, "highly_available": guest.highly_available});
        resource
    }
}

/// A resize does not reach a volume's pending value, which then shows a size that is no longer
/// true. Puts the true sizes into `config`, and returns the fields that need writing again.
fn correct_pending_sizes(config: &mut Spec, pending: &Value) -> Vec<String> {
    let outgrown = pending.as_array().into_iter().flatten().filter_map(|row| {
        let field = row["key"].as_str().filter(|field| rules::is_volume(field))?;
        let [current, mut waiting] =
            [row["value"].as_str()?, row["pending"].as_str()?].map(|text| property::parse(text, "volume"));
        let size = current.get("size").filter(|_| current.get("volume") == waiting.get("volume"))?;
        (waiting.insert("size".to_owned(), size.clone()).as_ref() != Some(size)).then(|| {
            config.insert(field.to_owned(), property::print(waiting, "volume").into());
            field.to_owned()
        })
    });
    outgrown.collect()
}

/// One value of the config, in its field's shape.
fn value(key: &str, shape: &Shape, raw: &Value) -> Option<Value> {
    let mut value = match (shape, rules::default_key(key)) {
        (Shape::List(_), _) => rules::list(key, raw).into(),
        (Shape::Bool, _) => flag(raw).into(),
        (_, Some(default_key)) => {
            let mut pairs = property::parse(&property::wire(raw), default_key);
            if let Some((storage, _)) =
                pairs.get("volume").filter(|volume| !volume.starts_with('/')).and_then(|v| v.split_once(':'))
            {
                pairs.insert("storage".to_owned(), storage.to_owned());
            }
            if let Some(bytes) = pairs.get("size").and_then(|text| size::parse(text, 1)) {
                pairs.insert("size".to_owned(), size::print(bytes));
            }
            pairs.entry("hwaddr".to_owned()).and_modify(|mac| mac.make_ascii_uppercase());
            pairs.into_iter().collect()
        }
        _ => raw.clone(),
    };
    // This drops the properties that the schema does not know. Writes keep them, from the raw config.
    shape.conform(&mut value, &Path::default(), &mut Vec::new());
    Some(value).filter(|value| !value.is_null())
}

fn add_outputs(resource: &mut Resource, interfaces: &Value, pending: &Value) {
    let mut texts: Vec<&str> = Vec::new();
    let declared =
        resource.spec.iter().filter(|(field, _)| rules::stem(field) == "net").map(|(_, interface)| interface);
    for interface in declared {
        texts.extend(["ip", "ip6"].iter().filter_map(|key| interface[key].as_str()));
        for live in
            interfaces.as_array().into_iter().flatten().filter(|live| live["name"] == interface["name"])
        {
            texts.extend(["inet", "inet6"].iter().filter_map(|key| live[key].as_str()));
            texts.extend(
                live["ip-addresses"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|entry| entry["ip-address"].as_str()),
            );
        }
    }
    let mut addresses: Vec<IpAddr> = Vec::new();
    for ip in texts.iter().filter_map(|text| text.split('/').next()?.parse().ok()) {
        let local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        if !local && !addresses.contains(&ip) {
            addresses.push(ip);
        }
    }
    let waits =
        |row: &&Value| !row["pending"].is_null() || number(&row["delete"]).is_some_and(|delete| delete > 0);
    let mut pending: Vec<String> = pending
        .as_array()
        .into_iter()
        .flatten()
        .filter(waits)
        .map(|row| property::wire(&row["key"]))
        .collect();
    pending.sort();
    if !pending.is_empty() {
        let fields = pending.join(", ");
        resource.warnings.push(format!("changes to {fields} wait for its next start; restart it, or declare `reboot: true` with such changes"));
    }
    let first = |v6: bool| addresses.iter().find(|ip| ip.is_ipv6() == v6).map(ToString::to_string);
    let all = (!addresses.is_empty()).then(|| addresses.iter().map(ToString::to_string).collect());
    resource.outputs = untyped(LxcOutputs { ipv4: first(false), ipv6: first(true), addresses: all, pending });
}
