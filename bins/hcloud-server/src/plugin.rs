//! The three calls of a target, on an engine that keeps nothing on disk: the servers' marks and the
//! drains' tags are all that a restart needs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drover_actors::{Engine, EventKind, Events, FleetFilter, Item, Store};
use drover_core::{
    Address, Redactor, Spec, Stack, prepare,
    scheduler::{Cluster, NodeState},
    text::suggest,
};
use drover_pools::{Phase, PoolStatus, Pools};
use serde_json::Value;
use tokio::{
    sync::{Notify, RwLock},
    time::Instant,
};

use crate::{
    keys::{Side, complaint},
    log,
    settings::{HETZNER, NOMAD, Settings},
    target::{MOST_SERVERS, SERVER, Target},
};

/// The stack in the marks of its servers.
const STACK: &str = "nomad-autoscaler";
/// The server's fields that take only IDs, each with the kind that it refers to.
const REFERENCES: [(&str, &str); 3] = [
    ("networks", "hetzner.network"),
    ("firewalls", "hetzner.firewall"),
    ("placement_group", "hetzner.placement_group"),
];

type Map = HashMap<String, String>;

#[derive(Default)]
struct Group {
    /// How many calls are changing it.
    busy: usize,
    /// The server that could not be made, and when to try the same again.
    pause: Option<(Spec, Instant)>,
}

pub(crate) struct Plugin {
    pub(crate) redactor: Redactor,
    pub(crate) dismissed: Notify,
    pools: Pools,
    configured: RwLock<Option<(Engine, Arc<Settings>)>>,
    groups: Mutex<HashMap<Address, Group>>,
}

async fn narrate(mut events: Events) {
    while let Some(event) = events.next().await {
        let subject = event.address.map(|address| address.to_string()).unwrap_or_default();
        match event.kind {
            EventKind::Decided { reason, .. } => log("INFO", format_args!("{subject}: {reason}")),
            EventKind::Succeeded { action, id, .. } => {
                log("INFO", format_args!("{subject}: {action} of server {} done", id.unwrap_or_default()))
            }
            EventKind::Retrying { reason, .. } | EventKind::Failed { reason, .. } => {
                log("WARN", format_args!("{subject}: {reason}"))
            }
            _ => {}
        }
    }
}

/// A fresh listing.
async fn list(engine: &Engine, provider: &str, kind: &str) -> Result<Vec<Item>> {
    let mut filter = FleetFilter::default();
    (filter.provider, filter.kind, filter.all, filter.refresh) =
        (Some(provider.to_owned()), Some(kind.to_owned()), true, true);
    let fleet = engine.fleet(&filter).await?;
    fleet
        .errors
        .values()
        .next()
        .map_or(Ok(fleet.items), |error| Err(anyhow!("{provider} cannot be read: {error}")))
}

/// The fields of a new server, with IDs for names.
async fn template(engine: &Engine, settings: &Settings, target: &Target) -> Result<Spec> {
    let mut server = target.server.clone();
    server.extend([("user_data".to_owned(), target.user_data()?.into()), ("name".to_owned(), "name".into())]);
    for (field, kind) in REFERENCES {
        let Some(value) = server.get_mut(field) else { continue };
        let items = list(engine, HETZNER, kind).await?;
        let references = match value {
            Value::Array(references) => &mut references[..],
            one => std::slice::from_mut(one),
        };
        for reference in references {
            let wanted = reference.as_str().unwrap_or_default();
            let item =
                items.iter().find(|item| item.id == wanted).or(items.iter().find(|item| item.name == wanted));
            let item = item.ok_or_else(|| {
                let advice = suggest(wanted, items.iter().map(|item| item.name.as_str()));
                anyhow!(complaint(
                    Side::Target,
                    &format!("hcloud_{field}"),
                    format_args!("names `{wanted}`, which the project lacks; {advice}")
                ))
            })?;
            *reference = item.id.clone().into();
        }
    }
    let mut server = prepare(&*settings.servers, server).map_err(|problems| {
        let key = format!("hcloud_{}", problems[0].path.field());
        anyhow!(complaint(
            Side::Target,
            &key,
            format_args!("is wrong: {}; {}", problems[0].message, problems[0].help)
        ))
    })?;
    server.remove("name");
    Ok(server)
}

/// A server with no node goes without a drain. So the attribute that joins them must be seen to work.
fn check_attribute(settings: &Settings, target: &Target, pool: &PoolStatus, cluster: &Cluster) -> Result<()> {
    let joined = || pool.members.iter().filter_map(|member| member.node.as_ref());
    let attribute = &settings.node_attribute;
    let suspect = cluster.nodes.iter().find(|node| {
        let labelled = |key: &str| {
            node.attributes.get(&format!("node.{}", key.trim_start_matches("node_"))).map(|one| &one.value)
        };
        let has_attribute = [attribute.clone(), format!("attr.{attribute}")]
            .iter()
            .any(|name| node.attributes.contains_key(name));
        node.state != NodeState::Down
            && target.has_node(labelled)
            && (joined().count() == 0 || !has_attribute)
    });
    match suspect.filter(|_| joined().count() < pool.members.len()) {
        Some(node) => bail!(complaint(
            Side::Plugin,
            "hcloud_node_attr_id",
            format_args!(
                "is `{attribute}`, which names no server of the group on node {}; so none is deleted",
                node.name
            )
        )),
        None => Ok(()),
    }
}

impl Plugin {
    pub(crate) fn new() -> Self {
        let pools = std::env::var("NOMAD_ALLOC_ID").map_or_else(|_| Pools::new(), Pools::running_as);
        Self {
            redactor: Redactor::default(),
            dismissed: Notify::new(),
            pools,
            configured: RwLock::default(),
            groups: Mutex::default(),
        }
    }

    fn groups(&self) -> MutexGuard<'_, HashMap<Address, Group>> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A config that is refused leaves the earlier one in force.
    pub(crate) async fn configure(&self, map: &Map) -> Result<()> {
        let (settings, mut configured) = (Settings::new(map, &self.redactor)?, self.configured.write().await);
        let engine = if let Some((engine, _)) = &*configured {
            engine.reconfigure(settings.accounts.clone()).await?;
            engine.clone()
        } else {
            let builder = Engine::builder(Store::in_memory()?)
                .controller(self.pools.clone())
                .redactor(self.redactor.clone());
            let builder = settings
                .accounts
                .iter()
                .fold(builder, |builder, (name, account)| builder.account(name, account.clone()));
            let engine = builder.start().await?;
            tokio::spawn(narrate(engine.events()));
            engine
        };
        *configured = Some((engine, Arc::new(settings)));
        self.groups().values_mut().for_each(|group| group.pause = None);
        Ok(())
    }

    async fn open(&self, map: &Map) -> Result<(Engine, Arc<Settings>, Target)> {
        let (engine, settings) =
            self.configured.read().await.clone().context("the plugin has not been given its config")?;
        let target = Target::new(map, &settings)?;
        Ok((engine, settings, target))
    }

    /// A count is never given from a listing that has failed.
    async fn inspect(&self, target: &Target) -> Result<(PoolStatus, Option<Arc<Cluster>>)> {
        Ok(self
            .pools
            .inspect(
                &STACK.parse::<Stack>().map_err(anyhow::Error::msg)?,
                &target.address,
                target.pool(Spec::new()),
            )
            .await?)
    }

    async fn impose(&self, target: &Target, server: Spec, size: Option<u32>) -> Result<()> {
        let stack = STACK.parse::<Stack>().map_err(anyhow::Error::msg)?;
        self.groups().entry(target.address.clone()).or_default().busy += 1;
        let outcome = self.pools.impose(&stack, &target.address, target.pool(server), size).await;
        self.groups().entry(target.address.clone()).or_default().busy -= 1;
        Ok(outcome.map(drop)?)
    }

    /// How many servers the group has, or `None` while the host is to wait.
    pub(crate) async fn status(self: Arc<Self>, map: &Map) -> Result<Option<u32>> {
        let (engine, _, target) = self.open(map).await?;
        let (nodes, (pool, _)) = tokio::try_join!(list(&engine, NOMAD, "nomad.node"), self.inspect(&target))?;
        let unsettled = nodes.iter().any(|node| {
            target.unsettled.contains(&&*node.status) && target.has_node(|key| node.labels.get(key))
        });
        let leaving =
            pool.members.iter().any(|member| matches!(member.phase, Phase::Draining | Phase::Deleting));
        // The host does not ask again for a scale-in that was cut off, since the count is already as it wants.
        if leaving
            && !target.dry_run
            && self.groups().get(&target.address).is_none_or(|group| group.busy == 0)
        {
            tokio::spawn(async move {
                if let Err(error) = self.impose(&target, Spec::new(), None).await {
                    log("WARN", self.redactor.scrub(&error.to_string()));
                }
            });
        }
        Ok((!unsettled).then_some(pool.machines))
    }

    pub(crate) async fn scale(&self, map: &Map, count: i64) -> Result<()> {
        let (engine, settings, target) = self.open(map).await?;
        // That is how the host marks a dry run.
        if count == -1 {
            return Ok(());
        }
        let size = u32::try_from(count).ok().filter(|size| *size <= MOST_SERVERS);
        let size =
            size.with_context(|| format!("a group has from 0 to {MOST_SERVERS} servers, and not {count}"))?;
        list(&engine, HETZNER, SERVER).await?;
        let (before, cluster) = self.inspect(&target).await?;
        if size > before.machines {
            let server = template(&engine, &settings, &target).await?;
            let pause = self.groups().entry(target.address.clone()).or_default().pause.take();
            if let Some((_, until)) = pause.filter(|(failed, _)| *failed == server) {
                tokio::time::sleep_until(until).await;
            }
            return self.impose(&target, server.clone(), Some(size)).await.inspect_err(|_| {
                self.groups().entry(target.address.clone()).or_default().pause =
                    Some((server, Instant::now() + settings.retry_interval));
            });
        }
        if size == before.machines {
            return Ok(());
        }
        check_attribute(&settings, &target, &before, &*cluster.with_context(|| before.waiting.join("; "))?)?;
        let Err(error) = self.impose(&target, Spec::new(), Some(size)).await else { return Ok(()) };
        // As with the autoscaler's own targets, taking fewer than asked for want of empty nodes is a success.
        let (after, _) = self.inspect(&target).await?;
        let partial = target.only_empty_nodes && error.to_string().contains("`node_selector_strategy`");
        ensure!(partial && after.members.len() < before.members.len(), error);
        Ok(())
    }
}
