//! What spans the cluster: where guests are, and which IDs are free.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_core::{ErrorClass, ProviderError, Step};
use drover_http::{Memo, Priority, Request};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    api::{Api, number},
    doctor,
    sort::Sort,
};

/// How long an ID is kept for a create that has not been sent. One that waits longer may have to choose again.
const RESERVATION: Duration = Duration::from_secs(30 * 60);

/// How long it is kept after that, for the answers of `nextid` that were already on their way.
const LINGER: Duration = Duration::from_secs(10);

/// A guest's row in the cluster's list. These fields come from the replicated configuration, and so
/// hold while its node is down.
#[derive(Debug, Clone)]
pub(crate) struct Guest {
    pub(crate) vmid: u32,
    pub(crate) node: String,
    pub(crate) sort: Sort,
    pub(crate) pool: Option<String>,
    pub(crate) highly_available: bool,
}

pub(crate) type Guests = BTreeMap<u32, Guest>;

pub(crate) struct Cluster {
    pub(crate) api: Api,
    allocations: usize,
    memo: Memo,
    /// The IDs that our own creates are about to ask for, and until when. `nextid` reserves nothing.
    reserved: Mutex<BTreeMap<u32, Instant>>,
}

impl Cluster {
    pub(crate) fn new(api: Api, allocations: usize) -> Self {
        Self { api, allocations, memo: Memo::default(), reserved: Mutex::default() }
    }

    /// A read that many ask for at once, and that may be two seconds old.
    pub(crate) async fn recent(
        &self,
        path: String,
        query: Option<(&str, &str)>,
    ) -> Result<Arc<Value>, ProviderError> {
        let key = format!("{path} {query:?}");
        let request =
            query.into_iter().fold(Request::get(path), |request, (key, value)| request.query(key, value));
        self.memo.get(key, async { Ok(self.api.call(request).await?) }).await
    }

    /// Every guest that the credentials may see. It can briefly miss a new one.
    pub(crate) async fn guests(&self, priority: Priority) -> Result<Guests, ProviderError> {
        let rows =
            self.api.rows(Request::get("/cluster/resources").query("type", "vm").priority(priority)).await?;
        let guest = |row: &Value| {
            let (vmid, node) = (number(&row["vmid"])?, row["node"].as_str()?.to_owned());
            let pool = row["pool"].as_str().map(str::to_owned);
            Some((
                vmid,
                Guest {
                    vmid,
                    node,
                    sort: if row["type"] == "lxc" { Sort::Container } else { Sort::Vm },
                    pool,
                    highly_available: row["hastate"].is_string(),
                },
            ))
        };
        Ok(rows.iter().filter_map(guest).collect())
    }

    /// Lists are filtered by `VM.Audit` without a word, so credentials that lack it see an empty cluster.
    pub(crate) async fn check_sight(&self) -> Result<(), ProviderError> {
        match self.api.get("/access/permissions").await {
            Ok(granted @ Value::Object(_)) if doctor::granted_on(&granted, "VM.Audit", "/vms").is_empty() => {
                Err(ProviderError::new(ErrorClass::Denied, doctor::blindness()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn nodes(&self) -> Result<Vec<String>, ProviderError> {
        let rows = self.api.rows(Request::get("/nodes")).await?;
        Ok(rows.iter().filter_map(|row| row["node"].as_str().map(str::to_owned)).collect())
    }

    /// Whether no guest has `vmid`. Unlike a list, this also sees guests that are hidden from us.
    pub(crate) async fn is_free(&self, vmid: u32) -> Result<bool, ProviderError> {
        match self.api.call(Request::get("/cluster/nextid").query("vmid", vmid)).await {
            Ok(_) => Ok(true),
            Err(failure) if failure.error.message.contains("already exists") => Ok(false),
            Err(failure) => Err(failure.error),
        }
    }

    /// Reserves `wanted`, or else the lowest free ID, until [`Cluster::release`].
    pub(crate) async fn reserve(&self, wanted: Option<u32>) -> Result<u32, ProviderError> {
        if let Some(vmid) = wanted {
            self.reserved.lock().await.insert(vmid, Instant::now() + RESERVATION);
            return Ok(vmid);
        }
        let lowest = number(&self.api.get("/cluster/nextid").await?);
        let lowest =
            lowest.ok_or_else(|| ProviderError::new(ErrorClass::Unavailable, "`nextid` gave no ID"))?;
        let mut guests = None;
        for vmid in lowest..=999_999_999 {
            if guests.as_ref().is_some_and(|guests: &Guests| guests.contains_key(&vmid)) {
                continue;
            }
            {
                let mut reserved = self.reserved.lock().await;
                if reserved.get(&vmid).is_some_and(|until| *until > Instant::now()) {
                    continue;
                }
                reserved.insert(vmid, Instant::now() + RESERVATION);
            }
            let free = if vmid == lowest { Ok(true) } else { self.is_free(vmid).await };
            if free == Ok(true) {
                return Ok(vmid);
            }
            self.release(vmid).await;
            free?;
            if guests.is_none() {
                guests = Some(self.guests(Priority::Poll).await?);
            }
        }
        Err(ProviderError::rejected("the cluster has no free ID"))
    }

    pub(crate) async fn release(&self, vmid: u32) {
        let (mut reserved, now) = (self.reserved.lock().await, Instant::now());
        reserved.retain(|_, until| *until > now);
        reserved.insert(vmid, now + LINGER);
    }

    /// Holds `step` back while too many others allocate or free volumes on one of `storages`.
    pub(crate) fn gate<'a>(
        &self,
        step: Step,
        node: &str,
        storages: impl IntoIterator<Item = &'a str>,
    ) -> Step {
        storages
            .into_iter()
            .fold(step, |step, storage| step.gated(format!("{node}/{storage}"), self.allocations))
    }
}
