//! Takes back what a Service had.

use std::net::IpAddr;

use drover_actors::Errand;
use drover_core::{Lookup, Mark, Record, Standing, cloud::Exposure, ownership::Claim};
use drover_store::Write;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, api::ListParams};
use serde_json::json;

use super::{
    Job, address_of, finalize,
    holding::{Holding, Subject},
    publish, view,
};
use crate::{
    cluster::Part,
    link::call,
    objects::{is_deleted, requested_ip, wants_balancer},
    retry::Fault,
    rules::Place,
};

impl Job<'_> {
    /// The announcement ends first, then the resource goes, and last the finalizer. So a failure anywhere is tried again.
    pub(super) async fn release(&self, service: &Service) -> Result<(), Fault> {
        let (cluster, view) = (self.cluster, view(self.cluster, service));
        self.speaker.sync().await?;
        // Only where it could have something: a provider that is down holds up no other's Service.
        let front = super::front(cluster, service);
        let elsewhere = self.elsewhere(front).await?;
        let mut released = false;
        for place in elsewhere.iter().chain(front) {
            let kind = cluster.kind(place)?;
            let Some(frontend) = kind.roles().frontend else { continue };
            let Holding { record, resource, lost } =
                self.holding(&Subject { service, view: &view, place, frontend }, true).await?;
            if let Some((resource, claim)) = &resource {
                cluster.tell(
                    service,
                    "DeletingLoadBalancer",
                    &format!("deleting {} {}", place.kind, resource.id),
                );
                let requested = requested_ip(service).and_then(Result::ok);
                released |=
                    requested.is_some_and(|ip| frontend.expose(&view, resource).addresses.contains(&ip));
                // From here on the record vouches for it, should it have to outlive the Service.
                match claim {
                    Claim::Granted => cluster.desk.send(Errand::Adopt(None), record).await?,
                    Claim::Marked => self.commit(Write::Record(record.into())).await?,
                    Claim::Recorded => {}
                }
            } else if lost.is_some() {
                self.commit(Write::Forget(record.stack, record.address)).await?;
            } else if let Some(Ok(ip)) = requested_ip(service) {
                self.record_bequest(place, ip).await?;
            }
            if let Some(record) = self.record().await? {
                self.delete(record).await?;
            }
        }
        let mut latest = std::rc::Rc::new(service.clone());
        if released && !is_deleted(service) {
            // Or it would claim that address again, were it to become a LoadBalancer once more.
            latest =
                cluster.patch_service(&latest, Part::Main, json!({"spec": {"loadBalancerIP": null}})).await?;
        }
        latest = finalize(cluster, &latest, false).await?;
        cluster.tell(service, "DeletedLoadBalancer", "it is no longer served");
        if !is_deleted(service) {
            publish(cluster, &latest, &Exposure::default()).await?;
        }
        Ok(())
    }

    /// Records the reservation of `ip` if it was made for a Service that has gone under another replica, so that it is swept.
    async fn record_bequest(&self, place: &Place, ip: IpAddr) -> Result<(), Fault> {
        let (cluster, listing) = (self.cluster, self.cluster.listing(place).await?);
        let (snapshot, services) = (cluster.desk.snapshot().await?, cluster.services.all());
        for resource in listing.resources().filter(|resource| resource.name.parse() == Ok(ip)) {
            let mark = resource.mark.as_ref().filter(|mark| *mark.stack() == cluster.stack);
            let Some(address) = mark.and_then(Mark::address) else { continue };
            let is_kept =
                snapshot.records.iter().any(|one| one.stack == cluster.stack && one.address == address)
                    || services.iter().any(|service| address_of(service).as_ref() == Some(&address));
            if !is_kept {
                let mut record = self.blank(place);
                record.address = address;
                record.bind(resource);
                self.commit(Write::Record(record.into())).await?;
            }
        }
        Ok(())
    }

    /// For a record whose Service is gone: its finalizer was taken off, another leader cleaned up, or others shared its address.
    pub(super) async fn sweep(&self) -> Result<(), Fault> {
        let Some(record) = self.record().await? else { return Ok(()) };
        if self.is_needed(&record, self.cluster.services.all().iter().map(|service| &**service)) {
            return Ok(());
        }
        self.speaker.sync().await?;
        if let Some(id) = &record.id {
            let lookup: Lookup = self.cluster.desk.read(&record.provider, &record.kind, id).await;
            if matches!(record.standing(&lookup), Standing::Gone) {
                self.check_project(&record.provider, Some(&record))?;
            }
        }
        self.delete(record).await
    }

    /// Whether a Service has `record`'s address, in the stack or on the network. A reservation is named by the latter.
    fn is_needed<'s>(&self, record: &Record, services: impl IntoIterator<Item = &'s Service>) -> bool {
        let ip = record.name.parse::<IpAddr>().ok();
        services.into_iter().filter(|service| wants_balancer(service)).any(|service| {
            address_of(service).as_ref() == Some(&self.address)
                || (ip.is_some() && requested_ip(service).and_then(Result::ok) == ip)
        })
    }

    /// An address is given up for good, so this asks the API server itself, and not the watch, whether anything needs it.
    async fn delete(&self, record: Record) -> Result<(), Fault> {
        let services =
            call(Api::<Service>::all(self.cluster.link.client()).list(&ListParams::default())).await?;
        if !self.is_needed(&record, &services.items) {
            self.cluster.desk.send(Errand::Delete, record).await?;
        }
        Ok(())
    }

    async fn commit(&self, write: Write) -> Result<(), drover_actors::Error> {
        Ok(self.cluster.desk.store()?.commit(vec![write]).await?)
    }
}
