//! Finds guests in the cluster, and reads them.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{ErrorClass, Lookup, Page, ProviderError, Resource, Unreadable};
use drover_http::{Priority, Request};
use futures_util::future::join_all;
use serde_json::Value;

use super::{
    GuestKind,
    describe::{correct_pending_sizes, lay_over},
    outputs,
};
use crate::{
    api::{number, segment},
    cluster::{Guest, Guests},
    mark,
    sort::Sort,
};

const PER_PAGE: usize = 200;

fn unknown(class: ErrorClass, cause: impl Into<String>) -> ProviderError {
    ProviderError::new(class, cause)
}

impl GuestKind {
    /// The guests after the ID `cursor`, so that one deleted meanwhile shifts no other out of sight.
    pub(super) async fn page(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        let guests = self.cluster.guests(Priority::Discovery).await?;
        if guests.is_empty() {
            self.cluster.check_sight().await?;
        }
        let after: u32 = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let mut rest = guests.values().filter(|guest| guest.sort == self.sort && guest.vmid > after);
        let chosen: Vec<&Guest> = rest.by_ref().take(PER_PAGE).collect();
        let mut page =
            Page::new(Vec::new(), rest.next().and(chosen.last()).map(|last| last.vmid.to_string()));

        // One request a node gives live states, and finds a dead node out once and not once a guest.
        let nodes: BTreeSet<&str> = chosen.iter().map(|guest| guest.node.as_str()).collect();
        let states = join_all(nodes.into_iter().map(async |node| {
            let request = Request::get(self.sort.on(node)).priority(Priority::Discovery);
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
                Some(guest) if guest.sort != self.sort => Ok(None),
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

    /// Looks for a guest that is not where the list has it. It is gone only if its ID is free;
    /// otherwise it has just moved, is too new for the list, or is hidden from us.
    async fn search(&self, vmid: u32) -> Result<Option<Resource>, ProviderError> {
        if self.cluster.is_free(vmid).await? {
            return Ok(None);
        }
        let mut obstacle = unknown(
            ErrorClass::Unavailable,
            format!("ID {vmid} is in use, but no node shows such a {}", self.sort.noun()),
        );
        for node in self.cluster.nodes().await? {
            let guest = Guest { vmid, node, sort: self.sort, pool: None, highly_available: false };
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

    /// Whether a running task may be working on `guest`. A clone's task bears the ID of its source.
    async fn has_task(&self, guest: &Guest) -> Result<bool, ProviderError> {
        let request = Request::get(format!("/nodes/{}/tasks", segment(&guest.node)));
        let tasks = self.cluster.api.rows(request.query("source", "active").query("limit", 1000)).await?;
        Ok(tasks.iter().filter(|task| task["endtime"].is_null()).any(|task| {
            number(&task["id"]) == Some(guest.vmid) || task["type"] == "qmclone" || task["type"] == "vzclone"
        }))
    }

    async fn fetch(
        &self,
        guest: &Guest,
        state: Option<&Value>,
        priority: Priority,
    ) -> Result<Resource, ProviderError> {
        let get = async |leaf: &str| -> Result<Value, ProviderError> {
            let request = Request::get(format!("{}/{leaf}", self.sort.path(&guest.node, guest.vmid)))
                .priority(priority);
            Ok(self.cluster.api.call(request).await?)
        };
        // While one is made or destroyed its config is only a lock, with no mark to tell whose it is.
        let bare = |config: &Value| {
            let lock = config["lock"].as_str().filter(|lock| ["create", "clone", "destroyed"].contains(lock));
            lock.map(|lock| if lock == "destroyed" { "destroyed" } else { "created" })
        };
        let mut config = get("config").await?;
        if let Some(verb) = bare(&config) {
            if self.has_task(guest).await? {
                return Err(unknown(ErrorClass::Busy, format!("it is being {verb}")));
            }
            config = get("config").await?;
            if bare(&config).is_some() {
                let cause = format!(
                    "it is locked while being {verb}, by another user's task or by one that died (then `{} unlock {}`)",
                    self.sort.tool(),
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
        lay_over(&mut config, &pending);
        let outgrown = correct_pending_sizes(self.sort, &mut config, &pending);
        let mut waiting = if running { outputs::waiting(&pending) } else { Vec::new() };
        let mut resource = self.describe(guest, config, running);
        resource.private["outgrown"] = outgrown.into();
        let mut interfaces = Value::Null;
        if running && self.sort == Sort::Container {
            // Early versions of 8 lack this route, or serve it only for their own node.
            interfaces = get("interfaces").await.unwrap_or_default();
        } else if running {
            if marked && outputs::has_cloud_init(&resource.private["config"]) {
                waiting.extend(outputs::waiting(&get("cloudinit").await.unwrap_or_default()));
            }
            let settled = state.is_some_and(|state| number(&state["uptime"]) > Some(600));
            let ask = get("agent/network-get-interfaces");
            interfaces = self.ask_agent(&resource, guest.vmid, settled, ask).await;
        }
        outputs::add(self.sort, &mut resource, &interfaces, waiting);
        Ok(resource)
    }
}
