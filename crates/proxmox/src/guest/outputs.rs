//! What a running guest shows besides its config: its addresses, and the changes that wait.

use std::{net::IpAddr, sync::PoisonError, time::Duration};

use drover_core::{ProviderError, Resource, value::untyped};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::GuestKind;
use crate::{
    api::number,
    property,
    sort::{Sort, is_volume, stem},
};

/// How long discovery leaves a silent agent alone. Each question to one holds up one of its node's
/// three API workers for seconds.
const AGENT_REST: Duration = Duration::from_secs(600);

#[derive(Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// Its first IPv4 address.
    #[schemars(extend("x-follows" = ["net", "ipconfig", "agent", "running"]))]
    ipv4: Option<String>,
    /// Its first IPv6 address that is not link-local.
    #[schemars(extend("x-follows" = ["net", "ipconfig", "agent", "running"]))]
    ipv6: Option<String>,
    /// The addresses of all its interfaces, but the link-local ones.
    #[schemars(extend("x-follows" = ["net", "ipconfig", "agent", "running"]))]
    addresses: Option<Vec<String>>,
    /// The fields whose new values wait for its next start.
    #[schemars(extend("x-follows" = ["*"]))]
    pending: Vec<String>,
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn has_cloud_init(config: &Value) -> bool {
    let mut drives = config.as_object().into_iter().flatten().filter(|(field, _)| is_volume(field));
    drives.any(|(_, drive)| drive.as_str().is_some_and(|drive| drive.contains("cloudinit")))
}

/// The fields that a list of pending values has a change for.
pub(super) fn waiting(pending: &Value) -> Vec<String> {
    let waits = |row: &&Value| !row["pending"].is_null() || number(&row["delete"]) > Some(0);
    rows(pending).filter(waits).map(|row| property::wire(&row["key"])).collect()
}

impl GuestKind {
    /// A VM's interfaces as its agent sees them, if it has one that answers. `settled` says that this
    /// is discovery, and that the VM booted long ago.
    pub(super) async fn ask_agent(
        &self,
        resource: &Resource,
        vmid: u32,
        settled: bool,
        ask: impl Future<Output = Result<Value, ProviderError>>,
    ) -> Value {
        let silent = || self.silent_agents.lock().unwrap_or_else(PoisonError::into_inner);
        let resting = settled && silent().get(&vmid).is_some_and(|asked| asked.elapsed() < AGENT_REST);
        if resting || resource.spec.get("agent").is_none_or(|agent| agent["enabled"] != true) {
            return Value::Null;
        }
        let answer = ask.await;
        let mut silent = silent();
        silent.retain(|other, asked| *other != vmid && asked.elapsed() < AGENT_REST);
        silent.extend((answer.is_err() && settled).then(|| (vmid, Instant::now())));
        answer.ok().and_then(|mut answer| answer.get_mut("result").map(Value::take)).unwrap_or_default()
    }
}

/// The addresses of the interfaces that the config has, which leaves out a guest's own bridges.
fn addresses(sort: Sort, resource: &Resource, interfaces: &Value) -> Vec<IpAddr> {
    let mut texts: Vec<&Value> = Vec::new();
    for (field, interface) in resource.spec.iter().filter(|(field, _)| stem(field) == "net") {
        let is_it =
            |live: &&Value| match (sort, live["hardware-address"].as_str(), interface["macaddr"].as_str()) {
                (Sort::Container, ..) => live["name"] == interface["name"],
                (Sort::Vm, mac, own) => mac.zip(own).is_some_and(|(mac, own)| mac.eq_ignore_ascii_case(own)),
            };
        let fixed = resource.spec.get(&field.replace("net", "ipconfig")).unwrap_or(interface);
        texts.extend([&fixed["ip"], &fixed["ip6"]]);
        for live in rows(interfaces).filter(is_it) {
            texts.extend([&live["inet"], &live["inet6"]]);
            texts.extend(rows(&live["ip-addresses"]).map(|entry| &entry["ip-address"]));
        }
    }
    let mut addresses: Vec<IpAddr> = Vec::new();
    for ip in texts.iter().filter_map(|text| text.as_str()?.split('/').next()?.parse().ok()) {
        let local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        if !local && !addresses.contains(&ip) {
            addresses.push(ip);
        }
    }
    addresses
}

pub(super) fn add(sort: Sort, resource: &mut Resource, interfaces: &Value, mut pending: Vec<String>) {
    pending.sort();
    pending.dedup();
    if !pending.is_empty() {
        let fields = pending.join(", ");
        resource.warnings.push(format!("changes to {fields} wait for its next start; restart it, or declare `reboot: true` with such changes"));
    }
    let addresses = addresses(sort, resource, interfaces);
    let first = |v6: bool| addresses.iter().find(|ip| ip.is_ipv6() == v6).map(ToString::to_string);
    let all = (!addresses.is_empty()).then(|| addresses.iter().map(ToString::to_string).collect());
    resource.outputs.extend(untyped(Outputs {
        ipv4: first(false),
        ipv6: first(true),
        addresses: all,
        pending,
    }));
}
