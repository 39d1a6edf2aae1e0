//! What a Service has at a provider. Each replica has a store of its own, so the mark counts for more than the record.

use drover_core::{
    Action, Lookup, Origin, Record, Resource,
    cloud::{self, Delivery, Frontend},
    ownership::{Case, Claim, Owner, Provenance, judge, provenance},
};
use k8s_openapi::api::core::v1::Service;

use super::{Job, ingress};
use crate::{objects::requested_ip, retry::Fault, rules::Place};

pub(super) struct Holding {
    /// As it is stored, or as it will be. With no resource, it is ready for a create.
    pub(super) record: Record,
    /// What the provider's own controller made for the Service is [granted](Claim::Granted).
    pub(super) resource: Option<(Resource, Claim)>,
    /// The name of the resource that was recorded, if that is gone.
    pub(super) lost: Option<String>,
}

/// A Service, with its frontend.
pub(super) struct Subject<'a> {
    pub(super) service: &'a Service,
    pub(super) view: &'a cloud::Service,
    pub(super) place: &'a Place,
    pub(super) frontend: &'a dyn Frontend,
}

impl Subject<'_> {
    /// Whether something has served it, and not at an address that may be the user's own.
    fn has_had_one(&self) -> bool {
        !ingress(self.service).is_empty() && self.frontend.delivery() != Delivery::Announced
    }

    /// Whether the Service says that `resource` is its own.
    fn points_at(&self, resource: &Resource) -> bool {
        let shown = ingress(self.service).iter().filter_map(|one| one.ip.as_ref()?.parse().ok());
        let addresses = self.frontend.expose(self.view, resource).addresses;
        self.frontend.named_by(self.view) == Some(&resource.id)
            || shown.chain(requested_ip(self.service).and_then(Result::ok)).any(|ip| addresses.contains(&ip))
    }
}

impl Job<'_> {
    /// Where it has something other than at `front`: by its record, or with none by its mark.
    pub(super) async fn elsewhere(&self, front: Option<&Place>) -> Result<Option<Place>, Fault> {
        if let Some(Record { provider, kind, .. }) = self.record().await? {
            return Ok(Some(Place { provider, kind }).filter(|place| Some(place) != front));
        }
        let catalog = self.cluster.desk.catalog();
        let places = catalog.offers().filter(|(_, kind)| kind.roles().frontend.is_some());
        for place in places.map(|(provider, kind)| Place::of(provider, &**kind)) {
            let (blank, listing) = (self.blank(&place), self.cluster.listing(&place).await);
            if Some(&place) != front
                && listing.is_ok_and(|listing| listing.resources().any(|one| blank.is_preempted_by(one)))
            {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// With `afresh`, the provider is listed first. Nothing may be made or let go without that.
    pub(super) async fn holding(&self, subject: &Subject<'_>, afresh: bool) -> Result<Holding, Fault> {
        let (cluster, Subject { view, place, frontend, .. }) = (self.cluster, subject);
        if afresh {
            cluster.desk.refresh(&place.provider, &place.kind).await;
        }
        let listing = cluster.listing(place).await?;
        let stored = self
            .record()
            .await?
            .filter(|record| (&record.provider, &record.kind) == (&place.provider, &place.kind));
        let is_stored =
            stored.as_ref().is_some_and(|record| record.id.is_some() || record.open_step().is_some());
        let mut record = stored.unwrap_or_else(|| self.blank(place));
        let lookup = match record.likely_id().map(|id| (id, listing.lookup(id))) {
            Some((id, Lookup::Unknown(_))) => Some(cluster.desk.read(&place.provider, &place.kind, id).await),
            known => known.map(|(_, lookup)| lookup.clone()),
        };

        // A mark that was taken off a recorded resource makes it no heirloom.
        let is_heirloom = |resource: &Resource| {
            let is_recorded = record.id.as_ref() == Some(&resource.id) && !record.is_amid(Action::Adopt);
            resource.mark.is_none() && !is_recorded && frontend.is_heirloom(view, resource)
        };
        let mut found: Vec<&Resource> = listing
            .resources()
            .filter(|resource| record.is_named_on(resource) || is_heirloom(resource))
            .collect();
        let is_chosen = |resource: &Resource| {
            subject.points_at(resource) && provenance(resource) != Some(Provenance::Copy)
        };
        if found.iter().any(|resource| is_chosen(resource)) {
            found.retain(|resource| is_chosen(resource));
        }
        let marked: Vec<&Resource> =
            found.iter().copied().filter(|resource| resource.mark.is_some()).collect();
        found.retain(|resource| resource.mark.is_none() || is_chosen(resource));

        let case =
            Case { record: &record, is_stored, lookup: lookup.as_ref(), marked: &marked, granted: &found };
        let resource = match judge(case).owner {
            Owner::Found(resource, claim) => Some((resource.clone(), claim)),
            Owner::Nothing => None,
            Owner::Unknown(error) => return Err(error.clone().into()),
            Owner::Disowned(Resource { id, .. }) => {
                let remedy = format!("put the mark back, or `drover release {}`", self.address);
                let cause = format!("its {} {id} has lost its ownership mark, and is left alone", place.kind);
                return Err(format!("{cause}; {remedy}").into());
            }
            Owner::Doubtful(Resource { id, .. }) => {
                let remedy = format!("give it its name back, or `drover release {id}` if it is a copy");
                return Err(
                    format!("the {} {id} carries its mark under another name; {remedy}", place.kind).into()
                );
            }
            Owner::Ambiguous(several) => {
                let ids: Vec<&str> = several.iter().map(|resource| resource.id.as_str()).collect();
                return Err(format!(
                    "the {}s {} are both this Service's; delete one",
                    place.kind,
                    ids.join(" and ")
                )
                .into());
            }
        };

        let mut lost = None;
        if record.id.is_some() && record.id.as_ref() != resource.as_ref().map(|(resource, _)| &resource.id) {
            self.check_project(&place.provider, Some(&record))?;
            lost = Some(std::mem::replace(&mut record, self.blank(place)).name);
        }
        match &resource {
            None if subject.has_had_one() => self.check_project(&place.provider, None)?,
            None => {}
            Some((resource, Claim::Granted))
                if record.id.is_none()
                    && frontend.delivery() != Delivery::Announced
                    && !cluster.rules.config.adopt_load_balancers =>
            {
                let remedy = "stop that controller, and set `adopt_load_balancers = true`";
                let cause = format!("its balancer {} is that of the provider's own controller", resource.id);
                return Err(format!("{cause}; {remedy}").into());
            }
            Some((resource, claim)) => {
                if record.id.is_none() && *claim != Claim::Recorded {
                    record.baseline.origin =
                        if *claim == Claim::Granted { Origin::Adopted } else { Origin::Recovered };
                }
                record.bind(resource);
                record.note_seen_with(cluster.desk.catalog().credentials(&place.provider));
            }
        }
        Ok(Holding { record, resource, lost })
    }

    /// What seems gone at a provider that has none of the cluster's machines may only be in another project.
    /// `gone` is the record of a resource that the provider says is gone.
    pub(super) fn check_project(&self, provider: &str, gone: Option<&Record>) -> Result<(), Fault> {
        let mut evidence = self.roster.accounts.get(provider).copied().unwrap_or_default();
        let catalog = self.cluster.desk.catalog();
        evidence.extend(
            gone.and_then(|record| record.sighting(&Lookup::Gone, false, catalog.credentials(provider))),
        );
        if evidence.is_suspect() {
            let cause = format!(
                "`{provider}` shows neither what this Service had nor any Node's machine, as with a token for another project; check it"
            );
            return Err(cause.into());
        }
        Ok(())
    }
}
