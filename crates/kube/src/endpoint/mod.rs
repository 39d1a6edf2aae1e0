//! The control plane's endpoint: an address that follows a healthy API server, and the Service that
//! makes kube-proxy accept its traffic.

mod choice;
mod failover;
mod mirror;
mod probes;

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub(crate) use self::{failover::watch, mirror::mirror};
use crate::cluster::Cluster;

/// The name is that of Equinix's controller, at every provider.
pub(crate) const MIRROR: &str = "kube-system/cloud-provider-equinix-metal-kubernetes-external";
const ORIGINAL: &str = "default/kubernetes";

/// The control plane's address, if it has one: as it was last found, or else as the mirror has it.
pub(crate) fn address(cluster: &Cluster<'_>) -> Option<IpAddr> {
    cluster.endpoint.get().or_else(|| crate::objects::requested_ip(&*cluster.services.get(MIRROR)?)?.ok())
}

/// The port that the API servers listen on, and the one at which the endpoint is reached.
fn ports(cluster: &Cluster<'_>) -> Option<(u16, u16)> {
    let service = cluster.services.get(ORIGINAL)?;
    let Some(IntOrString::Int(own)) = service.spec.as_ref()?.ports.as_ref()?.first()?.target_port else {
        return None;
    };
    let own = own.try_into().ok()?;
    Some((own, Some(cluster.rules.config.api_server_port).filter(|port| *port > 0).unwrap_or(own)))
}
