//! How the engine and its providers are doing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_core::{Action, Check, OperationState, Usage, Verdict};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ActorHealth, BUILT_IN, Engine, engine::Services, provider::ProviderHandle, supervise::locked};

/// How long a provider gets for each half of its diagnosis.
const DIAGNOSIS: Duration = Duration::from_secs(15);

/// The engine at one moment.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// Drover's version.
    pub version: String,
    /// Each actor.
    pub actors: Vec<ActorHealth>,
    /// Each provider.
    pub providers: Vec<ProviderStatus>,
    /// The operations that have ended since the start.
    pub operations: Vec<OperationCount>,
    /// How many managed resources have drifted or vanished.
    pub drifted: usize,
    /// Why the latest reload was refused, if it was.
    pub config_error: Option<String>,
    /// Why the store cannot be written at the moment, if it cannot. Nothing is sent until it can.
    pub store_error: Option<String>,
    /// Whether it is shutting down, and so takes no new apply.
    pub draining: bool,
    /// Grows whenever the inventory may have changed.
    pub revision: u64,
}

/// How many operations of one action have ended one way.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OperationCount {
    /// What they set out to do.
    pub action: Action,
    /// How they ended.
    pub state: OperationState,
    /// How many.
    pub count: u64,
}

/// One provider's inventory and budget.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProviderStatus {
    /// Its name in the configuration.
    pub name: String,
    /// Whether its first listing is under way, and has not been for long.
    pub starting: bool,
    /// Why its inventory is stale, if it is.
    pub error: Option<String>,
    /// Its requests and its quota.
    pub usage: Usage,
    /// Each of its kinds.
    pub kinds: Vec<KindStatus>,
}

/// The inventory of one kind at one provider.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KindStatus {
    /// The kind.
    pub kind: String,
    /// How many were seen, managed or not.
    pub resources: usize,
    /// How long ago its listing began, in seconds; none before the first.
    pub age: Option<f64>,
    /// The pause between its listings, in seconds.
    pub interval: f64,
}

impl Services {
    pub(crate) fn providers(&self) -> Vec<ProviderStatus> {
        let shelves = self.cache.shelves();
        let status = |(name, handle): (&String, &Arc<ProviderHandle>)| {
            let own = || shelves.iter().filter(|(place, _)| place.0 == *name);
            let kinds = own().map(|((_, kind), shelf)| KindStatus {
                kind: kind.clone(),
                resources: shelf.listing.resources().count() + shelf.listing.unreadable().count(),
                age: shelf.listed.as_ref().map(|listed| listed.instant.elapsed().as_secs_f64()),
                interval: shelf.interval.as_secs_f64(),
            });
            ProviderStatus {
                name: name.clone(),
                starting: own().any(|(_, shelf)| shelf.is_starting()),
                error: own()
                    .filter(|(_, shelf)| !shelf.is_starting())
                    .find_map(|(_, shelf)| shelf.trouble())
                    .map(|error| error.message),
                usage: handle.provider.usage(),
                kinds: kinds.collect(),
            }
        };
        self.accounts().handles.iter().filter(|(name, _)| *name != BUILT_IN).map(status).collect()
    }
}

impl Engine {
    /// How the engine and its providers are doing. It waits for no actor and sends no request.
    pub fn status(&self) -> Status {
        let services = &self.0.services;
        let counts = services.bus.ended().into_iter();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            actors: self.health(),
            providers: services.providers(),
            operations: counts
                .map(|((action, state), count)| OperationCount { action, state, count })
                .collect(),
            drifted: locked(&self.0.drifts).len(),
            config_error: locked(&self.0.config_error).clone(),
            store_error: services.store.trouble().map(|error| services.bus.scrub(error)),
            draining: services.draining.is_cancelled(),
            revision: services.cache.revision(),
        }
    }

    /// Checks each provider's reach, TLS, credentials, permissions and quota. It changes nothing.
    pub async fn diagnose(&self) -> BTreeMap<String, Vec<Check>> {
        let (services, accounts) = (&self.0.services, self.0.services.accounts());
        let handles = || accounts.handles.values().filter(|handle| handle.name != BUILT_IN);
        // Reading the records has their secrets masked in traces. A store that fails has a check of its own.
        drop(services.snapshot().await);
        let mut findings = join_all(handles().map(|handle| diagnose(handle)).collect::<Vec<_>>()).await;
        findings.iter_mut().flatten().for_each(|check| check.detail = services.bus.scrub(&check.detail));
        handles().map(|handle| handle.name.clone()).zip(findings).collect()
    }
}

async fn diagnose(handle: &ProviderHandle) -> Vec<Check> {
    let silent = |check| {
        Check::new(
            check,
            Verdict::Failed,
            format!("no answer within {DIAGNOSIS:?}; check `endpoint`, the network and the quota"),
        )
    };
    let own = handle.query(|| {
        let provider = handle.provider.clone();
        async move { Ok(provider.diagnose().await) }
    });
    let mut checks = match tokio::time::timeout(DIAGNOSIS, own).await {
        Ok(checks) => checks.unwrap_or_else(|error| vec![Check::new("reach", Verdict::Failed, error)]),
        Err(_) => vec![silent("reach")],
    };
    if checks.iter().all(|check| check.verdict != Verdict::Failed) {
        let pages = join_all(handle.kinds.all().map(|kind| handle.page(kind, None)).collect::<Vec<_>>());
        checks.push(match tokio::time::timeout(DIAGNOSIS, pages).await {
            Ok(pages) => {
                match handle.kinds.all().zip(pages).find_map(|(kind, page)| Some((kind, page.err()?))) {
                    Some((kind, error)) => {
                        Check::new("listing", Verdict::Failed, format!("{}: {error}", kind.schema().kind))
                    }
                    None => Check::new("listing", Verdict::Ok, "every kind can be listed"),
                }
            }
            Err(_) => silent("listing"),
        });
    }
    checks.extend(handle.provider.usage().quota.map(|quota| {
        let left = format!("{} of {} requests an hour are left", quota.remaining, quota.per_hour);
        if quota.remaining < quota.per_hour / 10 {
            Check::new(
                "quota",
                Verdict::Warning,
                format!("{left}, so work will be slow; all tools of the account share them"),
            )
        } else {
            Check::new("quota", Verdict::Ok, left)
        }
    }));
    checks
}
