//! Gives a Service its address or its balancer.

use std::rc::Rc;

use drover_actors::Errand;
use drover_core::{
    Baseline, ErrorClass, Kind, Lookup, Proposal, Resource, Spec,
    cloud::{self, Delivery, Exposure},
    diff,
    ownership::Claim,
    prepare,
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use super::{
    Job, finalize, front,
    holding::{Holding, Subject},
    ingress, publish, view,
};
use crate::{
    cluster::Part,
    endpoint,
    objects::{has_finalizer, requested_ip},
    retry::Fault,
    rules::Place,
};

const ENSURING: &str = "EnsuringLoadBalancer";

fn no_frontend() -> Fault {
    "its provider can no longer serve Services".to_owned().into()
}

impl Job<'_> {
    pub(super) async fn ensure(&self, mut service: Rc<Service>) -> Result<(), Fault> {
        let (cluster, place) = (self.cluster, front(self.cluster, &service).ok_or_else(no_frontend)?);
        if let Some(other) = self.elsewhere(Some(place)).await? {
            let (had, remedy) = (
                format!("{} at `{}`", other.kind, other.provider),
                "to change that, delete the Service and make it again",
            );
            return Err(format!(
                "it has a {had}, and would now get a {} at `{}`; {remedy}",
                place.kind, place.provider
            )
            .into());
        }
        let kind = cluster.kind(place)?;
        let frontend = kind.roles().frontend.ok_or_else(no_frontend)?;
        let announced = frontend.delivery() == Delivery::Announced;
        if !has_finalizer(&service) {
            service = finalize(cluster, &service, true).await?;
        }
        let view =
            if announced { view(cluster, &service) } else { self.with_backends(&service, place, false)? };
        let subject = Subject { service: &service, view: &view, place, frontend };
        let (exposure, wrote) = if announced {
            self.address(&subject, &*kind).await?
        } else {
            self.balancer(&subject, &*kind).await?
        };

        let annotations =
            exposure.annotations.iter().filter(|(key, value)| service.annotations().get(*key) != Some(value));
        let annotations: serde_json::Value = annotations.map(|(key, value)| (key, value.as_str())).collect();
        if annotations != json!({}) {
            service = cluster
                .patch_service(&service, Part::Main, json!({"metadata": {"annotations": annotations}}))
                .await?;
        }
        let first = *exposure.addresses.first().ok_or_else(|| "it has no address yet".to_owned())?;
        if announced {
            if requested_ip(&service).is_none() {
                service = cluster
                    .patch_service(&service, Part::Main, json!({"spec": {"loadBalancerIP": first}}))
                    .await?;
            }
            self.speaker.require(Some(first)).await?;
        }
        exposure.cautions.iter().for_each(|caution| cluster.warn(&*service, "UnsupportedSetting", caution));
        if publish(cluster, &service, &exposure).await? || wrote {
            cluster.tell(&*service, "EnsuredLoadBalancer", &format!("it is served at {first}"));
        }
        Ok(())
    }

    /// `service` with the Nodes at `place`. Each of the others is told that it is left out.
    fn with_backends(
        &self,
        service: &Service,
        place: &Place,
        control_plane: bool,
    ) -> Result<cloud::Service, Fault> {
        let (cluster, provider) = (self.cluster, &place.provider);
        if self.roster.blind.contains(provider) {
            return Err(format!(
                "the machines at `{provider}` cannot be listed, so its balancer is left as it is"
            )
            .into());
        }
        let mut view = view(cluster, service);
        for member in self.roster.members.iter().filter(|member| member.general || control_plane) {
            match (&member.home, cluster.nodes.get(&member.name)) {
                (Some((home, backend)), _) if home == provider => view.backends.push(backend.clone()),
                (_, Some(node)) => {
                    let cause = member
                        .provider_id
                        .as_ref()
                        .map_or("it has no provider ID".to_owned(), |id| format!("{id} is no machine there"));
                    cluster.warn(
                        &*node,
                        "NotALoadBalancerTarget",
                        format!("the balancers at `{provider}` leave it out: {cause}"),
                    );
                }
                _ => {}
            }
        }
        if view.backends.is_empty()
            && !ingress(service).is_empty()
            && self.check_project(provider, None).is_err()
        {
            let cause =
                format!("`{provider}` lists none of the Nodes' machines, so its balancer is left as it is");
            return Err(cause.into());
        }
        if view.backends.is_empty() {
            cluster.warn(
                service,
                "UnAvailableLoadBalancer",
                format!("no Node at `{provider}` takes its traffic"),
            );
        }
        Ok(view)
    }

    fn spec(
        &self,
        subject: &Subject<'_>,
        kind: &dyn Kind,
        existing: Option<&Resource>,
    ) -> Result<Spec, Fault> {
        let spec = subject.frontend.spec(subject.view, &self.cluster.rules.placement, existing)?;
        prepare(kind, spec).map_err(|problems| {
            problems.iter().map(ToString::to_string).collect::<Vec<_>>().join(". ").into()
        })
    }

    /// An address of the user's own needs nothing from the provider.
    async fn address(&self, subject: &Subject<'_>, kind: &dyn Kind) -> Result<(Exposure, bool), Fault> {
        let (holding, requested) =
            (self.holding(subject, false).await?, requested_ip(subject.service).transpose()?);
        let Some(requested) = requested else {
            self.speaker.require(None).await?;
            return self.converge(subject, kind, holding).await;
        };
        if endpoint::address(self.cluster) == Some(requested) {
            return Err(format!(
                "{requested} is the control plane's address, which is not announced; choose another"
            )
            .into());
        }
        if holding.resource.is_none() && holding.lost == Some(requested.to_string()) {
            self.cluster.warn(
                subject.service,
                "LoadBalancerLost",
                format!("its address {requested} is gone, so it gets another"),
            );
            self.cluster
                .patch_service(subject.service, Part::Main, json!({"spec": {"loadBalancerIP": null}}))
                .await?;
            return Err(Fault::Stale);
        }
        let wrote = holding.resource.is_some() && self.converge(subject, kind, holding).await?.1;
        Ok((Exposure { addresses: vec![requested], ..Exposure::default() }, wrote))
    }

    async fn balancer(&self, subject: &Subject<'_>, kind: &dyn Kind) -> Result<(Exposure, bool), Fault> {
        let (holding, listing) =
            (self.holding(subject, false).await?, self.cluster.listing(subject.place).await?);
        // Whoever may annotate a Service must not get at any balancer in the project.
        if let Some(Lookup::Present(named)) =
            subject.frontend.named_by(subject.view).map(|id| listing.lookup(id))
            && !holding.record.is_named_on(named)
        {
            return Err(format!(
                "its annotation names the balancer {}, which was not made for it; remove the annotation",
                named.id
            )
            .into());
        }
        let (mut exposure, wrote) = self.converge(subject, kind, holding).await?;
        let spec = subject.service.spec.as_ref();
        let ignored = [
            (
                "loadBalancerSourceRanges",
                spec.is_some_and(|spec| spec.load_balancer_source_ranges.iter().flatten().next().is_some()),
            ),
            ("loadBalancerIP", requested_ip(subject.service).is_some()),
        ];
        let ignored = ignored.into_iter().filter(|(_, is_set)| *is_set);
        exposure.cautions.extend(
            ignored.map(|(field, _)| format!("`{field}` has no effect on this provider's balancers")),
        );
        Ok((exposure, wrote))
    }

    /// Makes the resource as it should be, and says whether that took a write.
    async fn converge(
        &self,
        subject: &Subject<'_>,
        kind: &dyn Kind,
        mut holding: Holding,
    ) -> Result<(Exposure, bool), Fault> {
        let (desk, place) = (self.cluster.desk, subject.place);
        let existing = |holding: &Holding| holding.resource.as_ref().map(|(resource, _)| resource.clone());
        let mut spec = self.spec(subject, kind, existing(&holding).as_ref())?;
        if !matches!(holding.resource, Some((_, Claim::Recorded))) {
            let seen = std::mem::replace(&mut holding, self.holding(subject, true).await?);
            if seen.resource.is_some() && holding.resource.is_none() {
                return Err(Fault::Stale);
            }
            spec = self.spec(subject, kind, existing(&holding).as_ref())?;
        }
        let Holding { mut record, resource, .. } = holding;
        let (errand, doing) = match &resource {
            Some((resource, Claim::Granted)) => {
                (Errand::Adopt(None), Some(format!("taking over {} {}", place.kind, resource.id)))
            }
            Some((resource, claim)) => {
                let changes = diff(kind, &spec, &Baseline::default(), &[], resource);
                if changes.is_empty()
                    && *claim == Claim::Recorded
                    && record.unfinished.is_none()
                    && record.baseline.spec == spec
                {
                    return Ok((subject.frontend.expose(subject.view, resource), false));
                }
                let fields: Vec<String> = changes.iter().map(|change| change.path.to_string()).collect();
                (Errand::Converge, (!fields.is_empty()).then(|| format!("changing {}", fields.join(", "))))
            }
            None => {
                let proposal = Proposal::new(spec.clone());
                match desk
                    .call_kind(&place.provider, &place.kind, |kind| async move { kind.vet(&proposal).await })
                    .await
                {
                    Err(error) if error.class == ErrorClass::Rejected => return Err(error.into()),
                    _ => (Errand::Converge, Some(format!("making a {} at `{}`", place.kind, place.provider))),
                }
            }
        };
        doing.iter().for_each(|doing| self.cluster.tell(subject.service, ENSURING, doing));
        record.baseline.spec = spec;
        desk.send(errand, record).await?;
        let (resource, _) = self.holding(subject, false).await?.resource.ok_or(Fault::Stale)?;
        Ok((subject.frontend.expose(subject.view, &resource), doing.is_some()))
    }

    /// The control plane's mirror gets nothing of its own. With `load_balancer_id`, that balancer is wired to it.
    pub(super) async fn wire_mirror(&self, service: &Service) -> Result<(), Fault> {
        let (cluster, rules) = (self.cluster, self.cluster.rules);
        let Some((id, place)) = rules.config.load_balancer_id.as_ref().zip(rules.fronts.first()) else {
            return Ok(());
        };
        let (kind, view) = (cluster.kind(place)?, self.with_backends(service, place, true)?);
        let frontend = kind.roles().frontend.ok_or_else(no_frontend)?;
        let lookup = match cluster.listing(place).await?.lookup(id) {
            Lookup::Unknown(_) => cluster.desk.read(&place.provider, &place.kind, id).await,
            known => known.clone(),
        };
        let balancer = match lookup {
            Lookup::Present(balancer) => balancer,
            Lookup::Gone => {
                return Err(
                    format!("`{}` has no balancer {id}; correct `load_balancer_id`", place.provider).into()
                );
            }
            Lookup::Unknown(error) => return Err(error.into()),
        };
        let mut record = self.blank(place);
        record.bind(&balancer);
        record.baseline.spec =
            self.spec(&Subject { service, view: &view, place, frontend }, &*kind, Some(&balancer))?;
        record.baseline.spec.retain(|field, _| frontend.wiring().contains(&field.as_str()));
        // With no Node to send to yet, whatever it was set up with is better than nothing.
        if !view.backends.is_empty()
            && !diff(&*kind, &record.baseline.spec, &Baseline::default(), &[], &balancer).is_empty()
        {
            cluster.tell(service, ENSURING, &format!("wiring {} {id}", place.kind));
            cluster.desk.send(Errand::Amend, record).await?;
        }
        publish(cluster, service, &frontend.expose(&view, &balancer)).await.map(drop)
    }
}
