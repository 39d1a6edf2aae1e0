//! What a Service has at a provider. Each replica has a store of its own, so the mark counts for more than the record.

use drover_core::{
    Action, Lookup, Origin, Record, Resource, Standing,
    cloud::{self, Delivery, Frontend},
};
use k8s_openapi::api::core::v1::Service;

use super::{Job, ingress};
use crate::{objects::requested_ip, retry::Fault, rules::Place};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Recorded,
    Marked,
    /// The provider's own controller made it for this Service.
    Inherited,
}

pub(super) struct Holding {
    /// As it is stored, or as it will be. With no resource, it is ready for a create.
    pub(super) record: Record,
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
                && listing.is_ok_and(|listing| listing.resources().any(|one| blank.owns(one)))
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
        let (mut record, mut lost) = (stored.unwrap_or_else(|| self.blank(place)), None);
        if let Some(id) = record.id.clone() {
            let lookup = match listing.lookup(&id) {
                Lookup::Unknown(_) => cluster.desk.read(&place.provider, &place.kind, &id).await,
                known => known.clone(),
            };
            let claim = match record.standing(&lookup) {
                Standing::Ours(resource) => Some((resource.clone(), Claim::Recorded)),
                Standing::NotOurs(resource) if record.is_amid(Action::Adopt) && resource.mark.is_none() => {
                    Some((resource.clone(), Claim::Inherited))
                }
                Standing::NotOurs(_) => {
                    let remedy = format!("put the mark back, or `drover release {}`", self.address);
                    return Err(format!(
                        "its {} {id} has lost its ownership mark, and is left alone; {remedy}",
                        place.kind
                    )
                    .into());
                }
                Standing::Unknown(error) => return Err(error.clone().into()),
                Standing::Gone => None,
            };
            if claim.is_some() {
                return Ok(Holding { record, resource: claim, lost });
            }
            self.check_project(&place.provider)?;
            lost = Some(std::mem::replace(&mut record, self.blank(place)).name);
        }

        let claim = |resource: &Resource| match &resource.mark {
            Some(_) => record.owns(resource).then_some(Claim::Marked),
            None => frontend.is_heirloom(view, resource).then_some(Claim::Inherited),
        };
        let mut found: Vec<(&Resource, Claim)> =
            listing.resources().filter_map(|one| Some((one, claim(one)?))).collect();
        if found.iter().any(|(resource, _)| subject.points_at(resource)) {
            found.retain(|(resource, _)| subject.points_at(resource));
        }
        let resource = match found[..] {
            [] if subject.has_had_one() => self.check_project(&place.provider).map(|()| None)?,
            [] => None,
            [(resource, Claim::Inherited)]
                if frontend.delivery() != Delivery::Announced
                    && !cluster.rules.config.adopt_load_balancers =>
            {
                let remedy = "stop that controller, and set `adopt_load_balancers = true`";
                return Err(format!(
                    "its balancer {} is that of the provider's own controller; {remedy}",
                    resource.id
                )
                .into());
            }
            [(resource, claim)] => Some((resource.clone(), claim)),
            [(first, _), (second, _), ..] => {
                return Err(format!(
                    "the {}s {} and {} are both this Service's; delete one",
                    place.kind, first.id, second.id
                )
                .into());
            }
        };
        if let Some((resource, claim)) = &resource {
            record.bind(resource);
            record.baseline.origin =
                if *claim == Claim::Inherited { Origin::Adopted } else { Origin::Recovered };
        }
        Ok(Holding { record, resource, lost })
    }

    /// What seems gone at a provider that has none of the cluster's machines may only be in another project.
    pub(super) fn check_project(&self, provider: &str) -> Result<(), Fault> {
        if self.roster.doubted.contains(provider) {
            let cause = format!(
                "`{provider}` shows neither what this Service had nor any Node's machine, as with a token for another project; check it"
            );
            return Err(cause.into());
        }
        Ok(())
    }
}
