//! What the controllers share, and their life: watch always, and act while the Lease is held.

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use drover_actors::Desk;
use drover_core::{Kind, Stack, cloud};
use drover_plan::Listing;
use futures_util::future::OptionFuture;
use k8s_openapi::api::{
    core::v1::{Namespace, Node, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use crate::{
    Shared,
    bgp::Bgp,
    cache::Cache,
    endpoint,
    events::{self, Recorder},
    lease::Elector,
    link::{Link, call_if_there, within},
    metallb::Speaker,
    nodes,
    objects::uid,
    retry::{Complaint, Fault},
    rules::{Place, Rules},
    services,
};

/// The inventory does not say when it changes.
const TICK: Duration = Duration::from_millis(500);
/// Changes that come within this time are handled together.
const GATHER: Duration = Duration::from_millis(100);

pub(crate) struct Cluster<'a> {
    pub(crate) desk: &'a Desk,
    pub(crate) rules: &'a Rules,
    pub(crate) link: &'a Link<'a>,
    /// The UID of `kube-system`.
    pub(crate) id: String,
    /// The stack of all that is made for it.
    pub(crate) stack: Stack,
    pub(crate) nodes: Cache<Node>,
    pub(crate) services: Cache<Service>,
    /// Only that of `default/kubernetes`.
    pub(crate) slices: Cache<EndpointSlice>,
    pub(crate) events: Recorder,
    pub(crate) leading: Cell<bool>,
    /// The control plane's address, once it has been found.
    pub(crate) endpoint: Cell<Option<std::net::IpAddr>>,
    changed: watch::Sender<()>,
}

/// Which part of an object a patch is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Main,
    Status,
}

/// Tells a loop when to look again.
pub(crate) struct Pulse<'a>(watch::Receiver<()>, &'a Desk);

impl Pulse<'_> {
    /// Waits for a change or a tick, and for ever once the engine is shutting down.
    pub(crate) async fn next(&mut self) {
        sleep(GATHER).await;
        drop(tokio::time::timeout(TICK, self.0.changed()).await);
        if self.1.is_draining() {
            std::future::pending().await
        }
    }
}

pub(crate) async fn run(shared: &Shared, desk: &Desk) {
    let (rules, mut complaint) = (&shared.rules, Complaint::default());
    let (link, id, stack) = loop {
        let connected = connect(shared, desk).await;
        complaint.note("reaching the cluster", &connected);
        match connected {
            Ok(connected) => break connected,
            Err(_) => sleep(Duration::from_secs(2)).await,
        }
    };
    let ((events, queued), changed, link) = (Recorder::new(), watch::Sender::new(()), &link);
    let (nodes, services, slices) = (Cache::new(&changed), Cache::new(&changed), Cache::new(&changed));
    let cluster = Cluster {
        desk,
        rules,
        link,
        id,
        stack,
        nodes,
        services,
        slices,
        events,
        leading: Cell::new(false),
        endpoint: Cell::new(None),
        changed,
    };

    let all = watcher::Config::default;
    let trim = |node: &mut Node| node.status.iter_mut().for_each(|status| status.images = None);
    let own_slice = all().fields("metadata.name=kubernetes");
    tokio::join!(
        cluster.nodes.follow(link, Api::all, all(), trim),
        OptionFuture::from(cluster.reads_services().then(|| cluster.services.follow(
            link,
            Api::all,
            all(),
            |_| {}
        ))),
        OptionFuture::from(rules.has_endpoint().then(|| {
            cluster.slices.follow(link, |client| Api::namespaced(client, "default"), own_slice, |_| {})
        })),
        events::post(link, queued),
        endpoint::watch(&cluster),
        cluster.campaign(Elector::new(shared, link, desk)),
    );
}

async fn connect<'a>(shared: &'a Shared, desk: &Desk) -> Result<(Link<'a>, String, Stack), Fault> {
    let (link, limit) = (
        Link::new(&shared.routes, desk, shared.rules.config.eip_tag.is_some()).await?,
        Duration::from_secs(5),
    );
    let read = || within(limit, async { Ok(Api::<Namespace>::all(link.client()).get("kube-system").await?) });
    let namespace = match read().await {
        Err(Fault::Unreachable(_)) => {
            link.reroute(limit).await;
            read().await?
        }
        other => other?,
    };
    let id = uid(&namespace);
    let stack =
        cloud::Service::stack(&id).ok_or_else(|| format!("`{id}` cannot be the UID of `kube-system`"))?;
    Ok((link, id, stack))
}

/// Ends what a leader has set going, however its term ends.
struct Term<'a>(&'a Cluster<'a>);

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.leading.set(false);
        self.0.desk.recall(&self.0.stack);
    }
}

impl Cluster<'_> {
    fn reads_services(&self) -> bool {
        !self.rules.fronts.is_empty() || self.rules.has_endpoint()
    }

    async fn campaign(&self, mut elector: Elector<'_>) {
        // One that may not watch could do nothing with the Lease but keep it from others.
        let mut pulse = self.pulse();
        while !self.nodes.is_loaded() || (self.reads_services() && !self.services.is_loaded()) {
            pulse.next().await;
        }
        loop {
            let since = elector.acquire().await;
            tracing::info!(stack = %self.stack, "leading the cluster's cloud controllers");
            let (term, bgp) = (Term(self), Bgp::new(self));
            self.leading.set(true);
            let speaker = Speaker::new(self, &bgp);
            let lead = async {
                tokio::join!(
                    nodes::run(self),
                    services::run(self, &speaker),
                    bgp.run(),
                    speaker.run(),
                    endpoint::mirror(self)
                );
            };
            tokio::select! {
                biased;
                () = elector.hold(since) => {}
                () = lead => {}
            }
            drop(term);
            tracing::warn!("the cluster's Lease is lost, so its controllers stop");
        }
    }

    pub(crate) fn pulse(&self) -> Pulse<'_> {
        Pulse(self.changed.subscribe(), self.desk)
    }

    pub(crate) fn kind(&self, place: &Place) -> Result<Arc<dyn Kind>, Fault> {
        let kind = self.desk.catalog().kind(&place.provider, &place.kind).cloned();
        kind.ok_or_else(|| {
            format!("no provider `{}` with `{}` is configured", place.provider, place.kind).into()
        })
    }

    /// What the inventory has now.
    pub(crate) async fn listing(&self, place: &Place) -> Result<Arc<Listing>, Fault> {
        let listing = self.desk.listing(&place.provider, &place.kind).await;
        listing
            .map_err(|error| format!("`{}` cannot be listed: {error}", place.provider))?
            .ok_or(Fault::Stale)
    }

    pub(crate) async fn patch_node(&self, node: &Node, part: Part, patch: Value) -> Result<Rc<Node>, Fault> {
        Ok(self.nodes.wrote(merge(&Api::all(self.link.client()), node, part, patch).await?))
    }

    pub(crate) async fn patch_service(
        &self,
        service: &Service,
        part: Part,
        patch: Value,
    ) -> Result<Rc<Service>, Fault> {
        let api = Api::namespaced(self.link.client(), &service.namespace().unwrap_or_default());
        Ok(self.services.wrote(merge(&api, service, part, patch).await?))
    }
}

/// A JSON merge patch, which replaces lists whole, for `object` just as it was seen.
pub(crate) async fn merge<K>(api: &Api<K>, object: &K, part: Part, mut patch: Value) -> Result<K, Fault>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    patch["metadata"]["resourceVersion"] = object.resource_version().into();
    let (name, params, patch) = (object.name_any(), PatchParams::default(), Patch::Merge(patch));
    let patched = match part {
        Part::Main => call_if_there(api.patch(&name, &params, &patch)).await,
        Part::Status => call_if_there(api.patch_status(&name, &params, &patch)).await,
    };
    patched?.ok_or(Fault::Stale)
}
