//! Which machine each Node is, from the inventory.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use drover_core::{
    Kind, Lookup, Resource,
    cloud::{Instance, Instances, Locator},
    ownership::{Evidence, Sighting},
};
use drover_plan::Listing;
use k8s_openapi::api::core::v1::Node;

use crate::{
    cluster::Cluster,
    objects::{is_ready, provider_id},
    retry::Fault,
    rules::Place,
};

/// One kind of machine at one provider.
pub(crate) struct Source {
    pub(crate) place: Place,
    pub(crate) kind: Arc<dyn Kind>,
    /// The ID of the credentials with which it is listed.
    pub(crate) credentials: Option<String>,
    pub(crate) listing: Result<Arc<Listing>, Fault>,
}

pub(crate) struct Machine<'a> {
    pub(crate) source: &'a Source,
    pub(crate) resource: &'a Resource,
    pub(crate) instance: Instance,
}

pub(crate) enum Whereabouts<'a> {
    /// It has no provider ID.
    Unnamed,
    /// Its provider ID is none of our providers'.
    Foreign,
    Found(Box<Machine<'a>>),
    /// It could be at any of these, and none shows it.
    Missing(Vec<(&'a Source, Locator)>),
}

pub(crate) struct Directory(pub(crate) Vec<Source>);

fn system_uuid(node: &Node) -> Option<&str> {
    Some(node.status.as_ref()?.node_info.as_ref()?.system_uuid.as_str()).filter(|uuid| !uuid.is_empty())
}

/// Whether the system UUIDs are the same, if both are known.
fn same_uuid(instances: &dyn Instances, node: &Node, machine: &Resource) -> Option<bool> {
    Some(instances.uuid(machine)?.eq_ignore_ascii_case(system_uuid(node)?))
}

fn same_name(node: &Node, machine: &Resource) -> bool {
    node.metadata.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&machine.name))
}

/// What the Nodes say about whether each provider's credentials are the right project's.
pub(crate) fn evidence(located: &[(&Rc<Node>, Whereabouts<'_>)]) -> BTreeMap<String, Evidence> {
    let mut accounts = BTreeMap::<String, Evidence>::new();
    for (node, whereabouts) in located {
        let (providers, sighting): (BTreeSet<&str>, _) = match whereabouts {
            Whereabouts::Found(machine) => {
                ([machine.source.place.provider.as_str()].into(), Sighting::Present)
            }
            Whereabouts::Missing(claims) => (
                claims.iter().map(|(source, _)| source.place.provider.as_str()).collect(),
                // A Node that is ready has a machine somewhere.
                if is_ready(node) { Sighting::Misplaced } else { Sighting::Missing },
            ),
            Whereabouts::Unnamed | Whereabouts::Foreign => continue,
        };
        for provider in providers {
            accounts.entry(provider.to_owned()).or_default().extend([sighting]);
        }
    }
    accounts
}

/// Whether `machine` has only inherited the ID of `node`'s.
pub(crate) fn is_successor(kind: &dyn Kind, node: &Node, machine: &Resource) -> bool {
    kind.roles().instances.and_then(|instances| same_uuid(instances, node, machine)) == Some(false)
        && !same_name(node, machine)
}

impl Source {
    fn machine<'a>(&'a self, resource: &'a Resource) -> Option<Machine<'a>> {
        let instance = self.kind.roles().instances?.describe(&self.place.provider, resource)?;
        Some(Machine { source: self, resource, instance })
    }

    fn find(&self, node: &Node, locator: &Locator) -> Option<Machine<'_>> {
        let (listing, instances) = (self.listing.as_ref().ok()?, self.kind.roles().instances?);
        match locator {
            Locator::Id(id) => match listing.lookup(id) {
                Lookup::Present(resource) if !is_successor(&*self.kind, node, resource) => {
                    self.machine(resource)
                }
                _ => None,
            },
            Locator::Uuid(uuid) => {
                let has_it =
                    |one: &&Resource| instances.uuid(one).is_some_and(|own| own.eq_ignore_ascii_case(uuid));
                listing.resources().filter(has_it).find_map(|resource| self.machine(resource))
            }
        }
    }
}

impl Directory {
    pub(crate) async fn read(cluster: &Cluster<'_>) -> Self {
        let (catalog, mut sources) = (cluster.desk.catalog(), Vec::new());
        for (provider, kind) in catalog.offers().filter(|(_, kind)| kind.roles().instances.is_some()) {
            let place = Place::of(provider, &**kind);
            let credentials = catalog.credentials(provider).map(|credentials| credentials.id().to_owned());
            sources.push(Source {
                listing: cluster.listing(&place).await,
                place,
                kind: kind.clone(),
                credentials,
            });
        }
        Self(sources)
    }

    pub(crate) fn locate(&self, node: &Node) -> Whereabouts<'_> {
        let Some(id) = provider_id(node) else { return Whereabouts::Unnamed };
        let claims = self.0.iter().filter_map(|source| {
            Some((source, source.kind.roles().instances?.locate(&source.place.provider, id)?))
        });
        let claims: Vec<_> = claims.collect();
        match claims.iter().find_map(|(source, locator)| source.find(node, locator)) {
            Some(machine) => Whereabouts::Found(machine.into()),
            None if claims.is_empty() => Whereabouts::Foreign,
            None => Whereabouts::Missing(claims),
        }
    }

    /// The machines that a Node with no provider ID could be: by system UUID where both have one, and else by name.
    pub(crate) fn candidates(&self, node: &Node) -> Vec<Machine<'_>> {
        let mut found = Vec::new();
        for source in &self.0 {
            let (Ok(listing), Some(instances)) = (&source.listing, source.kind.roles().instances) else {
                continue;
            };
            let is_it = |machine: &&Resource| {
                same_uuid(instances, node, machine).unwrap_or_else(|| same_name(node, machine))
            };
            found.extend(listing.resources().filter(is_it).filter_map(|resource| source.machine(resource)));
        }
        found
    }
}
