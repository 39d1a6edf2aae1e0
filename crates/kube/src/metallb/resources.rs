//! MetalLB's custom resources. Only those with our label are read or written.

use std::collections::BTreeMap;

use drover_core::text::is_label;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
use serde_json::{Value, json};

use super::{Refusals, Wanted, hostname};
use crate::{
    cluster::{Part, merge},
    link::{call, call_if_there},
    retry::Fault,
};

const OWNER: (&str, &str) = ("cloud-provider", "equinix-metal");
const LABELS: &str = "matchLabels";

/// Our objects of one kind.
struct Collection {
    api: Api<DynamicObject>,
    resource: ApiResource,
    objects: Vec<DynamicObject>,
}

/// By name: each one's spec, and its labels besides ours.
type Specs = BTreeMap<String, (Value, BTreeMap<String, String>)>;

impl Collection {
    /// In the first of `versions` that is served.
    async fn read(
        client: &Client,
        namespace: &str,
        kind: &str,
        versions: &[&str],
    ) -> Result<Option<Self>, Fault> {
        for version in versions {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("metallb.io", version, kind));
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
            let ours = ListParams::default().labels(&format!("{}={}", OWNER.0, OWNER.1));
            if let Some(list) = call_if_there(api.list(&ours)).await? {
                return Ok(Some(Self { api, resource, objects: list.items }));
            }
        }
        Ok(None)
    }

    /// What is in the way goes first, since MetalLB refuses two pools with one address. Fields that others set are left alone.
    /// Returns the specs of which no object could be made, with why.
    async fn become_like(&self, mut specs: Specs) -> Result<Vec<(Value, String)>, Fault> {
        for object in self.objects.iter().filter(|object| !specs.contains_key(&object.name_any())) {
            call_if_there(self.api.delete(&object.name_any(), &DeleteParams::default())).await?;
        }
        for (object, (spec, _)) in
            self.objects.iter().filter_map(|object| Some((object, specs.remove(&object.name_any())?)))
        {
            if spec.as_object().into_iter().flatten().any(|(key, value)| object.data["spec"][key] != *value) {
                merge(&self.api, object, Part::Main, json!({"spec": spec})).await?;
            }
        }
        let mut refused = Vec::new();
        for (name, (spec, labels)) in specs {
            let mut object = DynamicObject::new(&name, &self.resource)
                .data(json!({"spec": drover_core::value::untyped(&spec)}));
            object.labels_mut().extend(labels.into_iter().chain([(OWNER.0.to_owned(), OWNER.1.to_owned())]));
            match call(self.api.create(&PostParams::default(), &object)).await {
                Err(Fault::Stale) => refused
                    .push((spec, format!("the {} `{name}` is not ours; rename it", self.resource.kind))),
                Err(Fault::Failed(cause)) => refused.push((spec, cause)),
                made => drop(made?),
            }
        }
        Ok(refused)
    }

    async fn become_all(&self, specs: Specs) -> Result<(), Fault> {
        self.become_like(specs).await?.pop().map_or(Ok(()), |(_, cause)| Err(cause.into()))
    }
}

/// `None` if MetalLB's kinds are not there.
pub(super) async fn write(
    client: Client,
    namespace: &str,
    wanted: &Wanted,
) -> Result<Option<Refusals>, Fault> {
    let read = |kind, versions| Collection::read(&client, namespace, kind, versions);
    let (Some(pools), Some(advertisements), Some(peers)) = (
        read("IPAddressPool", &["v1beta1"]).await?,
        read("BGPAdvertisement", &["v1beta1"]).await?,
        read("BGPPeer", &["v1beta2", "v1beta1"]).await?,
    ) else {
        return Ok(None);
    };
    let specs = pool_specs(&pools.objects, wanted);
    // One that named no pool would stand for all of them.
    let spec = json!({"ipAddressPools": specs.keys().collect::<Vec<_>>()});
    let advertisement =
        (!specs.is_empty()).then(|| ("equinix-metal-bgp-adv".to_owned(), (spec, BTreeMap::new())));
    advertisements.become_all(advertisement.into_iter().collect()).await?;
    let pools = pools.become_like(specs).await;
    peers.become_all(peer_specs(&peers.objects, wanted)).await?;
    let by_cidr = |(spec, cause): (Value, String)| Some((spec["addresses"][0].as_str()?.to_owned(), cause));
    Ok(Some(pools?.into_iter().filter_map(by_cidr).collect()))
}

/// A pool is named after its first Service, and keeps that name while any other has its address.
fn pool_specs(existing: &[DynamicObject], wanted: &Wanted) -> Specs {
    let name_of = |cidr: &str| {
        existing
            .iter()
            .find(|pool| pool.data["spec"]["addresses"] == json!([cidr]))
            .map(ResourceExt::name_any)
    };
    let kept: Vec<String> = wanted.pools.keys().filter_map(|cidr| name_of(cidr)).collect();
    let pools = wanted.pools.iter().filter_map(|(cidr, users)| {
        let own = users.first().map(|(namespace, name)| format!("{namespace}.{name}"))?;
        let free =
            if kept.contains(&own) { format!("{own}.{}", cidr.replace(['/', ':', '.'], "-")) } else { own };
        let labels = users
            .iter()
            .map(|(namespace, name)| (format!("service-{name}"), format!("namespace-{namespace}")));
        let labels = labels.filter(|(key, value)| is_label(key) && is_label(value)).collect();
        Some((name_of(cidr).unwrap_or(free), (json!({"addresses": [cidr], "autoAssign": false}), labels)))
    });
    pools.collect()
}

fn peer_specs(existing: &[DynamicObject], wanted: &Wanted) -> Specs {
    let mut specs = Specs::new();
    for node in &wanted.nodes {
        let selectors = wanted.selectors(LABELS, node);
        let had = existing.iter().filter(|peer| {
            node.peers.is_none()
                && hostname(&peer.data["spec"]["nodeSelectors"], LABELS) == Some(&node.hostname)
        });
        specs.extend(
            had.map(|peer| (peer.name_any(), (json!({"nodeSelectors": selectors}), BTreeMap::new()))),
        );
        specs.extend(node.peers.iter().flatten().enumerate().map(|(index, peer)| {
            let spec = json!({
                "myASN": peer.local_asn, "peerASN": peer.peer_asn, "peerAddress": peer.peer_ip, "sourceAddress": peer.source_ip,
                "peerPort": 179, "password": Some(peer.password.expose()).filter(|password| !password.is_empty()), "nodeSelectors": selectors,
            });
            (format!("{}-{index}", node.name), (spec, BTreeMap::new()))
        }));
    }
    specs
}
