//! The Nodes, as Services see them.

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{cloud::Backend, ownership::Evidence};
use kube::ResourceExt;

use crate::{
    cluster::Cluster,
    directory::{Directory, Whereabouts, evidence},
    objects::{is_backend, is_control_plane, is_deleted, provider_id},
};

#[derive(PartialEq)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) provider_id: Option<String>,
    /// Its provider, with what that is told of it.
    pub(super) home: Option<(String, Backend)>,
    /// If not, it is on the control plane, and takes only that one's own traffic.
    pub(super) general: bool,
}

#[derive(Default, PartialEq)]
pub(super) struct Roster {
    pub(super) members: Vec<Member>,
    /// The providers whose machines cannot be listed, so that their members are not known.
    pub(super) blind: BTreeSet<String>,
    /// What the Nodes say about each provider's credentials.
    pub(super) accounts: BTreeMap<String, Evidence>,
}

impl Roster {
    pub(super) fn take(cluster: &Cluster<'_>, directory: &Directory) -> Self {
        let mut roster = Self::default();
        roster.blind.extend(
            directory
                .0
                .iter()
                .filter(|source| source.listing.is_err())
                .map(|source| source.place.provider.clone()),
        );
        let nodes = cluster.nodes.all();
        let located: Vec<_> = nodes.iter().map(|node| (node, directory.locate(node))).collect();
        roster.accounts = evidence(&located);
        for (node, whereabouts) in located {
            let home = match whereabouts {
                Whereabouts::Found(machine) => {
                    let provider = machine.source.place.provider.clone();
                    let (labels, external) = (node.labels().clone(), machine.instance.external);
                    Some((provider, Backend { machine: machine.resource.id.clone(), labels, external }))
                }
                _ => None,
            };
            let general = is_backend(node) && cluster.rules.selector.matches(node.labels());
            if general || (is_control_plane(node) && !is_deleted(&**node)) {
                roster.members.push(Member {
                    name: node.name_any(),
                    provider_id: provider_id(node).map(str::to_owned),
                    home,
                    general,
                });
            }
        }
        roster
    }
}
