//! Keeps the control plane's address on a healthy Node.
//!
//! It needs nothing from the API server but what the watches last saw. A standby checks too, so that
//! it can act the moment it leads.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use drover_actors::Errand;
use drover_core::{Kind, Lookup, Record, Resource, cloud::Locator};
use kube::ResourceExt;

use super::{
    choice::{Candidate, Situation},
    ports,
    probes::Probes,
};
use crate::{
    cluster::Cluster,
    directory::{Directory, Whereabouts},
    objects::{addresses, is_control_plane, is_deleted},
    retry::{Backoff, Complaint, Fault},
    rules::Place,
};

const INTERVAL: Duration = Duration::from_secs(1);

/// The address, as it was last seen.
struct Floating {
    place: Place,
    resource: Resource,
    ip: IpAddr,
    field: &'static str,
    holder: Option<String>,
}

impl Floating {
    fn new(place: Place, kind: &dyn Kind, resource: &Resource) -> Result<Self, Fault> {
        let movable = kind.roles().movable.ok_or(Fault::Stale)?;
        let ip =
            movable.address(resource).map_err(|cause| format!("{} {}: {cause}", place.kind, resource.id))?;
        let field = movable.holder_field();
        let holder = resource.spec.get(field).and_then(|id| id.as_str()).map(str::to_owned);
        Ok(Self { place, resource: resource.clone(), ip, field, holder })
    }
}

struct Failover<'a> {
    cluster: &'a Cluster<'a>,
    tag: &'a str,
    probes: Probes,
    floating: Option<Floating>,
    /// The machines that have been candidates.
    known: BTreeSet<String>,
    /// Until it is due, the address is not expected to answer. If it never does, it moves ever more rarely.
    settling: Backoff,
    next_move: Backoff,
    was_leading: bool,
}

pub(crate) async fn watch(cluster: &Cluster<'_>) {
    let Some(tag) = &cluster.rules.config.eip_tag else { return };
    let probes = match Probes::new() {
        Ok(probes) => probes,
        Err(problem) => return tracing::error!("the control plane cannot be checked: {problem}"),
    };
    let (floating, known, settling, next_move, mut complaint) = <(_, _, _, _, Complaint)>::default();
    let mut failover =
        Failover { cluster, tag, probes, floating, known, settling, next_move, was_leading: false };
    loop {
        let outcome = failover.round().await;
        complaint.note("keeping the control plane's address", &outcome);
        if let (Err(Fault::Failed(cause)), Some(service), true) =
            (outcome, cluster.services.get(super::ORIGINAL), cluster.leading.get())
        {
            cluster.warn(&*service, "ControlPlaneAddressFailed", cause);
        }
    }
}

impl Failover<'_> {
    /// Checks for a second or until something has failed, and moves the address if that is called for.
    async fn round(&mut self) -> Result<(), Fault> {
        let (cluster, leading) = (self.cluster, self.cluster.leading.get());
        let found = self.find().await;
        let (own_port, port) = ports(cluster).unzip();
        let nodes = self.nodes(&Directory::read(cluster).await, own_port);
        let front =
            self.floating.as_ref().zip(port).map(|(floating, port)| SocketAddr::new(floating.ip, port));
        self.probes.check(&nodes.iter().flat_map(|(_, _, targets)| targets).copied().chain(front).collect());
        tokio::select! {
            () = tokio::time::sleep(INTERVAL) => {}
            () = self.probes.until_one_fails() => {}
        }
        cluster
            .link
            .learn(cluster.desk, nodes.iter().flat_map(|(_, _, targets)| targets).copied().collect())
            .await;
        let candidates: Vec<Candidate> = (nodes.into_iter())
            .filter_map(|(node, machine, targets)| {
                let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
                Some(Candidate {
                    node: node.name_any(),
                    machine: machine?,
                    health: self.probes.health(&targets),
                    cordoned,
                })
            })
            .collect();
        self.known.extend(candidates.iter().map(|candidate| candidate.machine.clone()));
        let is_new = !std::mem::replace(&mut self.was_leading, leading) && leading;
        let Some(front) = front.filter(|_| cluster.leading.get() && !cluster.desk.is_draining()) else {
            return found;
        };
        if !self.next_move.is_due() {
            return Err(Fault::Stale);
        }
        if self.probes.health(&[front]) == super::probes::Health::Good && self.settling.is_due() {
            self.settling = Backoff::default();
        }
        if is_new || self.situation(front, &candidates).verdict().is_some() {
            let moved = self.shift(front, &candidates).await;
            if moved.is_err() {
                self.next_move.fail(1, 30)
            } else {
                self.next_move = Backoff::default()
            }
            moved?;
        }
        found
    }

    /// Looks in the inventory. While a provider cannot be listed, what was last seen stands.
    async fn find(&mut self) -> Result<(), Fault> {
        let (cluster, catalog) = (self.cluster, self.cluster.desk.catalog());
        let (mut found, mut trouble) = (Vec::new(), None);
        for (provider, kind) in catalog.offers().filter(|(provider, _)| cluster.rules.is_chosen(provider)) {
            let (Some(movable), place) = (kind.roles().movable, Place::of(provider, &**kind)) else {
                continue;
            };
            match cluster.listing(&place).await {
                Ok(listing) => {
                    let tagged =
                        listing.resources().filter(|resource| movable.answers_to(resource, self.tag));
                    found.extend(tagged.map(|resource| Floating::new(place.clone(), &**kind, resource)));
                }
                Err(fault) => trouble = Some(fault),
            }
        }
        let outcome = match (found.len(), trouble) {
            (0, Some(fault)) => return Err(fault),
            (0, None) => Err(format!("no address has the tag `{}`; reserve one and tag it", self.tag).into()),
            (1, _) => found.remove(0),
            (count, _) => {
                Err(format!("{count} addresses have the tag `{}`; leave it on one", self.tag).into())
            }
        };
        cluster.endpoint.set(outcome.as_ref().ok().map(|floating| floating.ip));
        self.floating = None;
        outcome.map(|floating| self.floating = Some(floating))
    }

    /// The control-plane Nodes, each with its machine if that can have the address, and where its API server is.
    fn nodes(
        &self,
        directory: &Directory,
        port: Option<u16>,
    ) -> Vec<(NodeRef, Option<String>, Vec<SocketAddr>)> {
        let (provider, ip) =
            self.floating.as_ref().map(|floating| (&floating.place.provider, floating.ip)).unzip();
        let nodes = self
            .cluster
            .nodes
            .all()
            .into_iter()
            .filter(|node| is_control_plane(node) && !is_deleted(&**node));
        let described = nodes.map(|node| {
            let machine = match directory.locate(&node) {
                Whereabouts::Found(machine) if Some(&machine.source.place.provider) == provider => {
                    Some(machine.resource.id.clone())
                }
                Whereabouts::Missing(claims) => claims.into_iter().find_map(|claim| match claim {
                    (source, Locator::Id(id))
                        if Some(&source.place.provider) == provider && source.listing.is_err() =>
                    {
                        Some(id)
                    }
                    _ => None,
                }),
                _ => None,
            };
            let public = self.cluster.rules.config.eip_health_check_use_host_ip
                && addresses(&node).iter().any(|one| one.type_ == "ExternalIP");
            let own = addresses(&node)
                .iter()
                .filter(|one| one.type_ == "ExternalIP" || (one.type_ == "InternalIP" && !public));
            let own = own.filter_map(|one| one.address.parse().ok()).filter(|own| Some(*own) != ip);
            let targets = own.filter_map(|own| Some(SocketAddr::new(own, port?))).collect();
            (node, machine, targets)
        });
        described.collect()
    }

    fn situation<'s>(&'s self, front: SocketAddr, candidates: &'s [Candidate]) -> Situation<'s> {
        let holder = self.floating.as_ref().and_then(|floating| floating.holder.as_deref());
        Situation {
            holder,
            left: holder.is_some_and(|holder| self.known.contains(holder)),
            address: self.probes.health(&[front]),
            by_host: self.cluster.rules.config.eip_health_check_use_host_ip || !self.settling.is_due(),
            candidates,
        }
    }

    /// Reads who has it now, since someone else may have moved it, and moves it if that is still called for.
    async fn shift(&mut self, front: SocketAddr, candidates: &[Candidate]) -> Result<(), Fault> {
        let (cluster, Some(Floating { place, resource, .. })) = (self.cluster, &self.floating) else {
            return Ok(());
        };
        let floating = match cluster.desk.read(&place.provider, &place.kind, &resource.id).await {
            Lookup::Present(resource) => Floating::new(place.clone(), &*cluster.kind(place)?, &resource)?,
            Lookup::Gone => return Err(Fault::Stale),
            Lookup::Unknown(error) => return Err(error.into()),
        };
        let address = "control-plane".parse().map_err(|_| Fault::Stale)?;
        let mut record =
            Record::new(cluster.stack.clone(), address, place.provider.clone(), place.kind.clone());
        record.bind(&floating.resource);
        let field = floating.field;
        self.floating = Some(floating);
        let verdict = self.situation(front, candidates).verdict().filter(|_| cluster.leading.get());
        let Some((why, heir)) =
            verdict.and_then(|(why, heirs)| Some((why, fastrand::choice(heirs)?.clone())))
        else {
            return Ok(());
        };
        record.baseline.spec.insert(field.to_owned(), heir.machine.into());
        cluster.desk.announce(
            &record.stack,
            &record.address,
            &format!("move {} to {}: {why}", front.ip(), heir.node),
        );
        cluster.desk.send(Errand::Amend, record).await?;
        self.probes.forget(front);
        self.settling.fail(30, 600);
        if let Some(node) = cluster.nodes.get(&heir.node) {
            cluster.tell(&*node, "ControlPlaneAddressMoved", &format!("it now has {}: {why}", front.ip()));
        }
        Ok(())
    }
}

type NodeRef = std::rc::Rc<k8s_openapi::api::core::v1::Node>;
