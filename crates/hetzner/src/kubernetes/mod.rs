//! Servers as Nodes, and floating IPs as a control plane's address, in the terms of Hetzner's own controller.

mod balancers;

use std::net::IpAddr;

use drover_core::{
    Resource, Selector,
    cloud::{Instance, Instances, Locator, Movable, addresses},
};
use serde_json::Value;

pub(crate) use self::balancers::Balancers;
use crate::ids::each;

/// The API no longer has data centres, and volumes are pinned to these names.
const ZONES: [&str; 6] = ["fsn1-dc14", "nbg1-dc3", "hel1-dc2", "ash-dc1", "hil-dc1", "sin-dc1"];

pub(crate) struct Servers;

impl Instances for Servers {
    /// `hcloud://bm-1` is a dedicated server, which this API does not know.
    fn locate(&self, _provider: &str, provider_id: &str) -> Option<Locator> {
        Some(Locator::Id(provider_id.strip_prefix("hcloud://")?.parse::<u64>().ok()?.to_string()))
    }

    fn describe(&self, _provider: &str, server: &Resource) -> Option<Instance> {
        let text =
            |field: &str| server.spec.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
        let location = text("location");
        let zone = ZONES.into_iter().find(|zone| zone.split('-').next() == Some(&location));
        Some(Instance {
            provider_id: format!("hcloud://{}", server.id),
            instance_type: text("server_type"),
            zone: zone.unwrap_or(&location).to_owned(),
            region: location,
            labels: [("instance.hetzner.cloud/provided-by".to_owned(), "cloud".to_owned())].into(),
            internal: addresses(each(&server.private["private_ips"])),
            external: addresses(["ipv4", "ipv6"].iter().filter_map(|output| server.outputs.get(*output))),
            shut_down: server.status == "off",
        })
    }
}

pub(crate) struct FloatingIps;

impl Movable for FloatingIps {
    fn holder_field(&self) -> &'static str {
        "server"
    }

    fn answers_to(&self, address: &Resource, tag: &str) -> bool {
        let selects = |selector: Selector| tag.contains('=') && selector.matches(&address.labels);
        address.name == tag || address.labels.contains_key(tag) || tag.parse().is_ok_and(selects)
    }

    /// Of an IPv6 network, the first.
    fn address(&self, address: &Resource) -> Result<IpAddr, String> {
        let text = address.outputs.get("ip").and_then(Value::as_str).unwrap_or_default();
        let first = text.split_once('/').map_or(text.to_owned(), |(network, _)| format!("{network}1"));
        first.parse().map_err(|_| format!("`{text}` is no address"))
    }
}
