//! BGP for the Nodes that announce Services' addresses: a session for each, and annotations that say how to use it.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_core::{
    Kind, Lookup, ProviderError, Record, Step,
    cloud::{Locator, Peer, Peering},
};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use crate::{
    cluster::{Cluster, Part},
    objects::{is_backend, provider_id, uid},
    retry::{Backoff, Complaint, Fault},
    rules::Place,
};

/// A Node's peers are read again after so many resyncs.
const RESYNCS: u32 = 20;
/// Annotations for peers that it no longer has are looked for up to this number.
const MOST_PEERS: usize = 16;

pub(crate) struct Bgp<'a> {
    cluster: &'a Cluster<'a>,
    /// By Node UID.
    learnt: RefCell<HashMap<String, Vec<Peer>>>,
}

fn peering(kind: &dyn Kind) -> Result<&dyn Peering, ProviderError> {
    kind.roles().peering.ok_or_else(|| ProviderError::rejected("this provider has no BGP"))
}

impl<'a> Bgp<'a> {
    pub(crate) fn new(cluster: &'a Cluster<'a>) -> Self {
        Self { cluster, learnt: RefCell::default() }
    }

    /// The Nodes that speak, each with its machine's ID. It needs nothing from the provider.
    pub(crate) fn speakers(&self) -> Result<Vec<(Rc<Node>, String)>, Fault> {
        let Some(place) = &self.cluster.rules.speakers else { return Ok(Vec::new()) };
        let kind = self.cluster.kind(place)?;
        let nodes = self
            .cluster
            .nodes
            .all()
            .into_iter()
            .filter(|node| is_backend(node) && self.cluster.rules.selector.matches(node.labels()));
        let machine =
            |node: Rc<Node>| match kind.roles().instances?.locate(&place.provider, provider_id(&node)?)? {
                Locator::Id(id) => Some((node, id)),
                Locator::Uuid(_) => None,
            };
        Ok(nodes.filter_map(machine).collect())
    }

    /// `None` while they are not known.
    pub(crate) fn peers(&self, node: &Node) -> Option<Vec<Peer>> {
        self.learnt.borrow().get(&uid(node)).cloned()
    }

    pub(crate) async fn run(&self) {
        let (cluster, Some(place)) = (self.cluster, &self.cluster.rules.speakers) else { return };
        let (mut pulse, mut project, mut complaint) =
            (cluster.pulse(), Backoff::default(), Complaint::default());
        let (rest, mut due) = (cluster.rules.resync() * RESYNCS, HashMap::<String, [Backoff; 2]>::new());
        loop {
            if project.is_due() {
                let enabled = self.enable(place).await;
                complaint.note("turning BGP on", &enabled);
                project.note(&enabled, rest);
                due.retain(|_, [learning, _]| enabled.is_err() || !learning.is_failing());
            }
            let tend = async |(node, machine): (Rc<Node>, String)| {
                let [mut learning, mut writing] = due.get(&uid(&*node)).copied().unwrap_or_default();
                let mut outcome = Ok(());
                if learning.is_due() {
                    outcome = self.learn(place, &node, machine.clone()).await;
                    learning.note(&outcome, rest);
                }
                if writing.is_due() {
                    let annotated = self.annotate(place, &node, &machine).await;
                    writing.note(&annotated, std::time::Duration::ZERO);
                    outcome = outcome.and(annotated);
                }
                if let Err(Fault::Failed(cause)) = outcome {
                    cluster.warn(&*node, "BGPFailed", cause);
                }
                (uid(&*node), [learning, writing])
            };
            due = stream::iter(self.speakers().unwrap_or_default())
                .map(tend)
                .buffer_unordered(8)
                .collect()
                .await;
            self.learnt.borrow_mut().retain(|uid, _| due.contains_key(uid));
            pulse.next().await;
        }
    }

    async fn send(&self, place: &Place, id: Option<String>, step: Option<Step>) -> Result<(), Fault> {
        let (Some(step), Ok(address)) = (step, "bgp".parse()) else { return Ok(()) };
        let mut subject =
            Record::new(self.cluster.stack.clone(), address, place.provider.clone(), place.kind.clone());
        subject.id = id;
        Ok(self.cluster.desk.send_step(&subject, step).await?)
    }

    async fn enable(&self, place: &Place) -> Result<(), Fault> {
        let config = &self.cluster.rules.config;
        let (asn, password) = (config.local_asn, config.bgp_pass.clone());
        let step = self.cluster.desk.call_kind(&place.provider, &place.kind, |kind| async move {
            peering(&*kind)?.enable(asn, password.as_ref()).await
        });
        self.send(place, None, step.await?).await
    }

    async fn learn(&self, place: &Place, node: &Node, machine: String) -> Result<(), Fault> {
        let (desk, id) = (self.cluster.desk, machine.clone());
        let step = desk.call_kind(&place.provider, &place.kind, |kind| async move {
            peering(&*kind)?.connect(&id).await
        });
        self.send(place, Some(machine.clone()), step.await?).await?;
        let peers =
            desk.call_kind(&place.provider, &place.kind, |kind| async move {
                peering(&*kind)?.peers(&machine).await
            })
            .await?;
        self.learnt.borrow_mut().insert(uid(node), peers);
        Ok(())
    }

    async fn annotate(&self, place: &Place, node: &Node, machine: &str) -> Result<(), Fault> {
        let (config, Some(mut peers)) = (&self.cluster.rules.config, self.peers(node)) else { return Ok(()) };
        peers.sort_by(|a, b| a.peer_ip.cmp(&b.peer_ip));
        let mut wanted = Map::new();
        // Backwards, so that the first peer wins a name that has no `{{n}}`.
        for number in (0..MOST_PEERS).rev() {
            let value = |of: fn(&Peer) -> String| peers.get(number).map(of);
            for (pattern, value) in [
                (&config.annotation_local_asn, value(|peer| peer.local_asn.to_string())),
                (&config.annotation_peer_asn, value(|peer| peer.peer_asn.to_string())),
                (&config.annotation_peer_ip, value(|peer| peer.peer_ip.clone())),
                (&config.annotation_src_ip, value(|peer| peer.source_ip.clone())),
                (&config.annotation_bgp_pass, value(|peer| BASE64_STANDARD.encode(peer.password.expose()))),
            ] {
                wanted.insert(pattern.replace("{{n}}", &number.to_string()), value.into());
            }
        }
        if let Ok(listing) = self.cluster.listing(place).await
            && let Lookup::Present(machine) = listing.lookup(machine)
            && let Some(network) = peering(&*self.cluster.kind(place)?)?.network(machine)
        {
            wanted.insert(config.annotation_network_ipv4_private.clone(), network.into());
        }
        wanted.retain(|key, value| node.annotations().get(key).map(String::as_str) != Value::as_str(value));
        if !wanted.is_empty() {
            self.cluster.patch_node(node, Part::Main, json!({"metadata": {"annotations": wanted}})).await?;
        }
        Ok(())
    }
}
