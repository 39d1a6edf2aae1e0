//! The Service controller. Each Service is worked on by itself, so that none holds up another.

mod ensure;
mod holding;
mod release;
mod roster;

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use drover_core::{Address, Record, cloud};
use futures_util::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, join_all},
    stream::FuturesUnordered,
};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
use kube::ResourceExt;
use serde_json::json;

use self::roster::Roster;
use crate::{
    cluster::{Cluster, Part},
    directory::Directory,
    endpoint::MIRROR,
    metallb::Speaker,
    objects::{FINALIZER, has_finalizer, is_classless, is_deleted, key, uid, wants_balancer},
    retry::{Backoff, Complaint, Fault},
    rules::Place,
};

/// One round of work on what stands at one address of the cluster's stack.
struct Job<'a> {
    cluster: &'a Cluster<'a>,
    speaker: &'a Speaker<'a>,
    roster: Rc<Roster>,
    address: Address,
}

#[derive(Default)]
struct Memory {
    /// What its latest round went by.
    service: Option<Rc<Service>>,
    roster: Rc<Roster>,
    busy: bool,
    next: Backoff,
    complaint: Complaint,
}

impl Memory {
    /// After a failure, only what a user or a Node has changed cuts the pause short.
    fn is_due(&self, service: Option<&Rc<Service>>, roster: &Rc<Roster>) -> bool {
        let changed = match (&self.service, service) {
            (Some(old), Some(new)) if self.next.is_failing() => {
                (&old.spec, old.annotations(), is_deleted(&**old), old.uid())
                    != (&new.spec, new.annotations(), is_deleted(&**new), new.uid())
            }
            (Some(old), Some(new)) => !Rc::ptr_eq(old, new),
            (old, new) => old.is_some() != new.is_some(),
        };
        !self.busy && (changed || self.next.is_due() || !Rc::ptr_eq(&self.roster, roster))
    }
}

fn address_of(service: &Service) -> Option<Address> {
    cloud::Service::address(&cloud::Service::digest(&key(service)))
}

/// `service` in the providers' terms, with no backends yet.
fn view(cluster: &Cluster<'_>, service: &Service) -> cloud::Service {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten()).map(|port| cloud::Port {
        protocol: port.protocol.as_deref().unwrap_or("TCP").to_ascii_lowercase(),
        port: port.port,
        node_port: port.node_port.filter(|port| *port > 0),
    });
    cloud::Service {
        cluster: cluster.id.clone(),
        key: key(service),
        uid: uid(service),
        annotations: service.annotations().clone(),
        ports: ports.collect(),
        backends: Vec::new(),
    }
}

/// What serves `service`: the mode's frontend, unless it asks for another.
pub(crate) fn front<'a>(cluster: &Cluster<'a>, service: &Service) -> Option<&'a Place> {
    let (first, others) = cluster.rules.fronts.split_first()?;
    let is_asked_for = |place: &&Place| {
        cluster.kind(place).is_ok_and(|kind| {
            kind.roles().frontend.is_some_and(|frontend| frontend.is_asked_for(&view(cluster, service)))
        })
    };
    others.iter().find(is_asked_for).or(Some(first))
}

fn ingress(service: &Service) -> &[LoadBalancerIngress] {
    service
        .status
        .as_ref()
        .and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref())
        .unwrap_or_default()
}

/// Sets its status, unless it is so. The server and the speakers add fields of their own. Returns whether it wrote.
pub(crate) async fn publish(
    cluster: &Cluster<'_>,
    service: &Service,
    exposure: &cloud::Exposure,
) -> Result<bool, Fault> {
    let by_address = |ip: &std::net::IpAddr| LoadBalancerIngress {
        ip: Some(ip.to_string()),
        ip_mode: exposure.proxied.then(|| "Proxy".to_owned()),
        ..LoadBalancerIngress::default()
    };
    let wanted: Vec<_> = match exposure.hostname.clone() {
        None => exposure.addresses.iter().map(by_address).collect(),
        hostname => vec![LoadBalancerIngress { hostname, ..LoadBalancerIngress::default() }],
    };
    let gist = |one: &LoadBalancerIngress| {
        (one.ip.clone(), one.hostname.clone(), one.ip_mode.as_deref() == Some("Proxy"))
    };
    let differs = !wanted.iter().map(gist).eq(ingress(service).iter().map(gist));
    if differs {
        cluster
            .patch_service(service, Part::Status, json!({"status": {"loadBalancer": {"ingress": wanted}}}))
            .await?;
    }
    Ok(differs)
}

/// Adds or removes the finalizer.
pub(crate) async fn finalize(
    cluster: &Cluster<'_>,
    service: &Service,
    held: bool,
) -> Result<Rc<Service>, Fault> {
    let others = service.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<&str> = others.chain(held.then_some(FINALIZER)).collect();
    cluster.patch_service(service, Part::Main, json!({"metadata": {"finalizers": finalizers}})).await
}

pub(crate) async fn run(cluster: &Cluster<'_>, speaker: &Speaker<'_>) {
    if cluster.rules.fronts.is_empty() {
        return;
    }
    // The last leader may have written since this inventory was filled.
    let refreshes =
        join_all(cluster.rules.fronts.iter().map(|place| cluster.desk.refresh(&place.provider, &place.kind)));
    drop(tokio::time::timeout(std::time::Duration::from_secs(5), refreshes).await);
    let (mut pulse, mut roster, mut memory) =
        (cluster.pulse(), Rc::<Roster>::default(), HashMap::<Address, Memory>::new());
    let mut tasks = FuturesUnordered::<LocalBoxFuture<'_, (Address, Result<(), Fault>)>>::new();
    loop {
        let subjects = subjects(cluster).await;
        memory.retain(|address, memory| memory.busy || subjects.contains_key(address));
        if !subjects.is_empty() {
            let now = Roster::take(cluster, &Directory::read(cluster).await);
            roster = if now == *roster { roster } else { now.into() };
        }
        let errands: BTreeSet<_> = cluster
            .desk
            .busy()
            .into_iter()
            .filter(|(stack, _)| *stack == cluster.stack)
            .map(|(_, address)| address)
            .collect();
        for (address, service) in subjects {
            let memory = memory.entry(address.clone()).or_default();
            if memory.is_due(service.as_ref(), &roster) && !errands.contains(&address) {
                (memory.service, memory.roster, memory.busy) = (service.clone(), roster.clone(), true);
                let job = Job { cluster, speaker, roster: roster.clone(), address: address.clone() };
                tasks.push(async move { (address, job.run(service).await) }.boxed_local());
            }
        }
        let mut next = std::pin::pin!(pulse.next());
        loop {
            let (address, outcome) = tokio::select! {
                () = &mut next => break,
                Some(done) = tasks.next() => done,
            };
            let memory = memory.entry(address.clone()).or_default();
            memory.busy = false;
            memory.next.note(&outcome, cluster.rules.resync());
            if memory.service.is_none() {
                memory.complaint.note(&format!("deleting {address}, whose Service is gone,"), &outcome);
            }
        }
    }
}

/// The Services that are ours to serve or to clean up after, and the records that have none.
async fn subjects(cluster: &Cluster<'_>) -> HashMap<Address, Option<Rc<Service>>> {
    let snapshot = cluster.desk.snapshot().await;
    let records =
        snapshot.iter().flat_map(|snapshot| &snapshot.records).filter(|record| record.stack == cluster.stack);
    let is_ours =
        |service: &Rc<Service>| wants_balancer(service) || (has_finalizer(service) && is_classless(service));
    let services = cluster
        .services
        .all()
        .into_iter()
        .filter(is_ours)
        .filter_map(|service| Some((address_of(&service)?, Some(service))));
    records
        .filter(|record| record.address.name().starts_with("service-"))
        .map(|record| (record.address.clone(), None))
        .chain(services)
        .collect()
}

impl Job<'_> {
    async fn run(&self, service: Option<Rc<Service>>) -> Result<(), Fault> {
        let Some(service) = service else { return self.sweep().await };
        let (outcome, reason) = match (key(&*service) == MIRROR, wants_balancer(&service)) {
            (true, true) => (self.wire_mirror(&service).await, "SyncLoadBalancerFailed"),
            // Its address or balancer is the user's, and stays.
            (true, false) => {
                (finalize(self.cluster, &service, false).await.map(drop), "DeleteLoadBalancerFailed")
            }
            (false, true) => (self.ensure(service.clone()).await, "SyncLoadBalancerFailed"),
            (false, false) => (self.release(&service).await, "DeleteLoadBalancerFailed"),
        };
        if let Err(Fault::Failed(cause)) = &outcome {
            self.cluster.warn(&*service, reason, cause);
        }
        outcome
    }

    async fn record(&self) -> Result<Option<Record>, Fault> {
        let snapshot = self.cluster.desk.snapshot().await?;
        Ok(snapshot
            .records
            .iter()
            .find(|record| record.stack == self.cluster.stack && record.address == self.address)
            .cloned())
    }

    fn blank(&self, place: &Place) -> Record {
        Record::new(
            self.cluster.stack.clone(),
            self.address.clone(),
            place.provider.clone(),
            place.kind.clone(),
        )
    }
}
