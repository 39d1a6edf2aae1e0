//! Guests as Nodes, in the terms of the community's controller for Proxmox. The region is the provider's name.

use drover_core::{
    Resource,
    cloud::{Instance, Instances, Locator, addresses},
};
use serde_json::Value;

use super::GuestKind;
use crate::{api::number, sort::Sort};

impl Instances for GuestKind {
    fn locate(&self, provider: &str, provider_id: &str) -> Option<Locator> {
        let rest = provider_id.strip_prefix("proxmox://")?;
        match rest.split_once('/') {
            Some((region, vmid)) => {
                let vmid = vmid.parse::<u32>().ok().filter(|vmid| region == provider && *vmid >= 100)?;
                Some(Locator::Id(vmid.to_string()))
            }
            None => (self.sort == Sort::Vm && rest.len() == 36).then(|| Locator::Uuid(rest.to_owned())),
        }
    }

    fn describe(&self, provider: &str, guest: &Resource) -> Option<Instance> {
        let figure =
            |field: &str, default: u32| u64::from(guest.spec.get(field).and_then(number).unwrap_or(default));
        let zone = guest.spec.get("node").and_then(Value::as_str).unwrap_or_default();
        let label =
            |name: &str, value: &str| (format!("topology.proxmox.sinextra.dev/{name}"), value.to_owned());
        (guest.status != "template").then(|| Instance {
            provider_id: format!("proxmox://{provider}/{}", guest.id),
            instance_type: format!(
                "{}VCPU-{}GB",
                figure("cores", 1) * figure("sockets", 1),
                figure("memory", 512) / 1024
            ),
            region: provider.to_owned(),
            zone: zone.to_owned(),
            labels: [label("region", provider), label("zone", zone)].into(),
            internal: addresses(
                guest.outputs.get("addresses").and_then(Value::as_array).into_iter().flatten(),
            ),
            external: Vec::new(),
            shut_down: guest.status == "stopped",
        })
    }

    fn uuid<'a>(&self, guest: &'a Resource) -> Option<&'a str> {
        guest.outputs.get("uuid")?.as_str()
    }
}
