//! What a Node is to look like, given its machine.

use std::net::IpAddr;

use drover_core::cloud::Instance;
use k8s_openapi::api::core::v1::{Node, NodeAddress, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::objects::{addresses, has_taint, is_ready, provider_id, taints};

pub(super) const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const PROVIDED: &str = "alpha.kubernetes.io/provided-node-ip";

/// The kubelet's `--node-ip`: one address, or one of each family.
fn provided(node: &Node) -> Result<Vec<IpAddr>, String> {
    let text = node.annotations().get(PROVIDED).map_or("", |text| text.trim());
    let parsed = text
        .split(',')
        .filter(|_| !text.is_empty())
        .map(|ip| ip.trim().parse().ok())
        .collect::<Option<Vec<IpAddr>>>();
    let parsed =
        parsed.filter(|ips| ips.len() < 2 || matches!(ips[..], [a, b] if a.is_ipv4() != b.is_ipv4()));
    let parsed = parsed.ok_or_else(|| format!("its node IP `{text}` is neither an address nor one of each family; correct the kubelet's `--node-ip`"))?;
    Ok(parsed.into_iter().filter(|ip| !ip.is_unspecified()).collect())
}

/// The patch of its status, if its addresses differ. IPv6 is left out unless the kubelet uses it or there is nothing else.
pub(super) fn status(
    node: &Node,
    name: &str,
    machine: &Instance,
    strict: bool,
) -> Result<Option<Value>, String> {
    let (provided, known) = (provided(node)?, || machine.internal.iter().chain(&machine.external));
    if let Some(ip) = provided.iter().find(|ip| strict && known().all(|known| known != *ip)) {
        return Err(format!(
            "its node IP {ip} is none of its machine's; correct the kubelet's `--node-ip`, or turn `strict_node_ip` off"
        ));
    }
    let with_v6 = provided.iter().any(IpAddr::is_ipv6) || known().chain(&provided).all(IpAddr::is_ipv6);
    let internal = if provided.is_empty() { &machine.internal } else { &provided };
    let entry = |sort: &str, address: String| NodeAddress { type_: sort.to_owned(), address };
    let mut wanted = Vec::new();
    for (sort, ips) in [("InternalIP", internal), ("ExternalIP", &machine.external)] {
        for address in ips.iter().filter(|ip| with_v6 || ip.is_ipv4()).map(|ip| entry(sort, ip.to_string())) {
            wanted.extend(Some(address).filter(|address| !wanted.contains(address)));
        }
    }
    // A guest whose agent is silent has the addresses that it had.
    if wanted.is_empty()
        || (known().next().is_none() && wanted.iter().all(|one| addresses(node).contains(one)))
    {
        return Ok(None);
    }
    let hostname = addresses(node).iter().find(|address| address.type_ == "Hostname").cloned();
    wanted.push(hostname.unwrap_or_else(|| entry("Hostname", name.to_owned())));
    Ok((wanted != addresses(node)).then(|| json!({"status": {"addresses": wanted}})))
}

/// `text` as a label can hold it.
fn label(text: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
    text.chars().take(63).map(allowed).collect::<String>().trim_matches(['-', '_', '.']).to_owned()
}

/// The patch that initialises it or changes its shutdown taint, if one is needed. Labels are set once,
/// since volumes and workloads are pinned to them.
pub(super) fn main(node: &Node, machine: Option<&Instance>) -> Option<Value> {
    let initial = machine.filter(|_| has_taint(node, UNINITIALISED));
    let mut wanted = taints(node).to_vec();
    wanted.retain(|taint| {
        (taint.key != UNINITIALISED || initial.is_none()) && (taint.key != SHUTDOWN || !is_ready(node))
    });
    if machine.is_some_and(|machine| machine.shut_down) && !is_ready(node) && !has_taint(node, SHUTDOWN) {
        wanted.push(Taint { key: SHUTDOWN.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() });
    }
    let mut patch = (wanted != taints(node)).then(|| json!({"spec": {"taints": wanted}}))?;
    let Some(machine) = initial else { return Some(patch) };
    patch["spec"]["providerID"] = provider_id(node).unwrap_or(&machine.provider_id).into();
    let standard = [
        (["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"], &machine.instance_type),
        (["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"], &machine.region),
        (["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"], &machine.zone),
    ];
    let standard = standard.into_iter().flat_map(|(keys, value)| keys.map(|key| (key, value)));
    let own = machine
        .labels
        .iter()
        .filter(|(key, _)| !node.labels().contains_key(*key))
        .map(|(key, value)| (key.as_str(), value));
    let labels =
        standard.chain(own).map(|(key, value)| (key, label(value))).filter(|(_, value)| !value.is_empty());
    patch["metadata"]["labels"] = labels.collect();
    Some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(provided: &str, internal: &[&str], external: &[&str], strict: bool) -> Result<String, String> {
        let node =
            serde_json::from_value(json!({"metadata": {"annotations": {PROVIDED: provided}}})).unwrap();
        let ips = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
        let machine = Instance { internal: ips(internal), external: ips(external), ..Instance::default() };
        let patch = status(&node, "n", &machine, strict)?.unwrap_or_default();
        let entries = patch["status"]["addresses"].as_array().into_iter().flatten();
        let entries = entries
            .map(|one| format!("{:.1}={}", one["type"].as_str().unwrap(), one["address"].as_str().unwrap()));
        Ok(entries.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_kubelets_addresses_come_first_and_are_checked_only_on_request() {
        let both = ["192.0.2.1", "2001:db8::1"];
        assert_eq!(shown("", &["10.0.0.1"], &both, true).unwrap(), "I=10.0.0.1 E=192.0.2.1 H=n");
        assert_eq!(shown("", &["10.0.0.1"], &[], true).unwrap(), "I=10.0.0.1 H=n");
        assert_eq!(shown("", &[], &both[1..], true).unwrap(), "E=2001:db8::1 H=n");
        assert_eq!(shown("", &[], &[], true).unwrap(), "");
        assert_eq!(
            shown("10.9.0.1, fd00::1", &["10.0.0.1"], &both, false).unwrap(),
            "I=10.9.0.1 I=fd00::1 E=192.0.2.1 E=2001:db8::1 H=n"
        );
        assert!(shown("10.0.0.1,fd00::1", &["10.0.0.1"], &both, true).unwrap_err().contains("fd00::1"));
        assert!(shown("10.0.0.1,10.0.0.2", &[], &[], false).is_err());
    }

    #[test]
    fn any_type_name_becomes_a_label() {
        assert_eq!(label("(big) box/2 "), "big--box-2");
    }
}
