//! Plain questions about Nodes and Services.

use std::net::IpAddr;

use drover_core::cloud::parse_flag;
use k8s_openapi::api::core::v1::{Node, NodeAddress, Service, Taint};
use kube::{Resource, ResourceExt};

pub(crate) const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

/// `namespace/name`, or only the name.
pub(crate) fn key(object: &impl Resource) -> String {
    object
        .namespace()
        .map_or_else(|| object.name_any(), |namespace| format!("{namespace}/{}", object.name_any()))
}

pub(crate) fn uid(object: &impl Resource) -> String {
    object.uid().unwrap_or_default()
}

pub(crate) fn is_deleted(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub(crate) fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

pub(crate) fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub(crate) fn has_taint(node: &Node, key: &str) -> bool {
    taints(node).iter().any(|taint| taint.key == key)
}

pub(crate) fn addresses(node: &Node) -> &[NodeAddress] {
    node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default()
}

pub(crate) fn is_ready(node: &Node) -> bool {
    let conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.into_iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(crate) fn is_control_plane(node: &Node) -> bool {
    ["control-plane", "master"]
        .iter()
        .any(|role| node.labels().contains_key(&format!("node-role.kubernetes.io/{role}")))
}

/// Whether it may take Services' traffic. One that is unready or cordoned may: the balancer checks for itself.
pub(crate) fn is_backend(node: &Node) -> bool {
    let exclusion = node.labels().get("node.kubernetes.io/exclude-from-external-load-balancers");
    !is_deleted(node)
        && !has_taint(node, "ToBeDeletedByClusterAutoscaler")
        && exclusion.is_none_or(|value| parse_flag(value) == Some(false))
}

/// With any class, it is another controller's.
pub(crate) fn is_classless(service: &Service) -> bool {
    service.spec.as_ref().is_none_or(|spec| spec.load_balancer_class.is_none())
}

pub(crate) fn wants_balancer(service: &Service) -> bool {
    let sort = service.spec.as_ref().and_then(|spec| spec.type_.as_deref());
    sort == Some("LoadBalancer") && is_classless(service) && !is_deleted(service)
}

pub(crate) fn has_finalizer(service: &Service) -> bool {
    service.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// `spec.loadBalancerIP`, if it is set.
pub(crate) fn requested_ip(service: &Service) -> Option<Result<IpAddr, String>> {
    let text =
        service.spec.as_ref()?.load_balancer_ip.as_deref().map(str::trim).filter(|text| !text.is_empty())?;
    Some(text.parse().map_err(|_| format!("`loadBalancerIP` is `{text}`, which is no address")))
}
