//! A copy of `default/kubernetes` that has the control plane's address or balancer in front.

use drover_core::cloud::Exposure;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{MIRROR, ORIGINAL, ports};
use crate::{
    cluster::Cluster,
    link::call,
    objects::{has_finalizer, is_deleted},
    retry::{Backoff, Complaint, Fault},
    services::{finalize, publish},
};

const MANAGER: &str = "cloud-provider-equinix-metal-auto";

pub(crate) async fn mirror(cluster: &Cluster<'_>) {
    let (mut pulse, mut next, mut complaint) = (cluster.pulse(), Backoff::default(), Complaint::default());
    let mut applied = None;
    while cluster.rules.has_endpoint() {
        let now = (
            wanted(cluster),
            cluster.services.get(MIRROR).map(|service| service.metadata.resource_version.clone()),
        );
        if let Some((service, slice)) =
            now.0.as_ref().filter(|_| next.is_due() || (applied.as_ref() != Some(&now) && !next.is_failing()))
        {
            let outcome = apply(cluster, service, slice.as_ref()).await;
            complaint.note("mirroring the control plane's Service", &outcome);
            next.note(&outcome, cluster.rules.resync());
            applied = Some(now);
        }
        pulse.next().await;
    }
}

fn name() -> (&'static str, &'static str) {
    MIRROR.split_once('/').unwrap_or_default()
}

/// The Service, and its slice once there is one to copy.
fn wanted(cluster: &Cluster<'_>) -> Option<(Value, Option<Value>)> {
    let (original, (_, port), (_, name)) = (cluster.services.get(ORIGINAL)?, ports(cluster)?, name());
    let mut ports = original.spec.as_ref()?.ports.clone()?;
    ports.first_mut()?.port = port.into();
    let mut service = json!({
        "apiVersion": "v1", "kind": "Service", "spec": {"type": "LoadBalancer", "ports": ports},
        "metadata": {"name": name, "annotations": {"metallb.universe.tf/address-pool": "disabled-metallb-do-not-use-any-address-pool"}},
    });
    match &cluster.rules.config.load_balancer_id {
        Some(id) => service["metadata"]["annotations"]["equinix.com/loadbalancerID"] = id.as_str().into(),
        None => service["spec"]["loadBalancerIP"] = json!(cluster.endpoint.get()?),
    }
    let slice = cluster.slices.get(ORIGINAL).map(|slice| {
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name, "endpointslice.kubernetes.io/managed-by": "drover"}},
            "addressType": slice.address_type, "ports": slice.ports, "endpoints": slice.endpoints,
        })
    });
    Some((service, slice))
}

async fn apply(cluster: &Cluster<'_>, service: &Value, slice: Option<&Value>) -> Result<(), Fault> {
    let ((namespace, name), params) = (name(), PatchParams::apply(MANAGER).force());
    // Equinix's controller gave it a finalizer. Nothing is released with it.
    if let Some(old) = cluster.services.get(MIRROR).filter(|old| is_deleted(&**old) && has_finalizer(old)) {
        return finalize(cluster, &old, false).await.map(drop);
    }
    let services = Api::<Service>::namespaced(cluster.link.client(), namespace);
    let service = call(services.patch(name, &params, &Patch::Apply(service))).await?;
    if let Some(ip) = cluster.endpoint.get() {
        publish(cluster, &service, &Exposure { addresses: vec![ip], ..Exposure::default() }).await?;
    }
    if let Some(slice) = slice {
        call(Api::<EndpointSlice>::namespaced(cluster.link.client(), namespace).patch(
            name,
            &params,
            &Patch::Apply(slice),
        ))
        .await?;
    }
    Ok(())
}
