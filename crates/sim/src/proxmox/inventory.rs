//! Lists: nodes, guests, storages, permissions and free IDs.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Cluster, NODES, Outcome, Params, Refusal, bad, fail, guests};

/// How long a new guest is missing from the samples behind the cluster's list.
const SAMPLE_PERIOD: Duration = Duration::from_secs(10);

/// Each storage with the content that it takes.
const STORAGES: [(&str, &str); 4] = [
    ("local", "vztmpl,iso,backup,snippets"),
    ("local-lvm", "rootdir,images"),
    ("local-zfs", "rootdir,images"),
    (SHARED, "rootdir,images"),
];

/// The one storage that all nodes share.
pub(super) const SHARED: &str = "ceph";
pub(super) const SNIPPET: &str = "local:snippets/nomad.yaml";

pub(super) const TEMPLATES: [&str; 4] = [
    "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst",
    "local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst",
    "local:vztmpl/ubuntu-24.04-standard_24.04-2_amd64.tar.zst",
    "local:vztmpl/alpine-3.22-default_20250617_amd64.tar.xz",
];

pub(super) fn storages() -> Value {
    STORAGES.iter().map(|(name, content)| json!({"storage": name, "content": content, "type": "dir", "active": 1, "enabled": 1, "shared": u8::from(*name == SHARED)})).collect()
}

fn content_of(storage: &str) -> Result<&'static str, Refusal> {
    let found = STORAGES.iter().find(|(name, _)| *name == storage);
    found.map(|(_, content)| *content).ok_or_else(|| fail(format!("storage '{storage}' does not exist")))
}

pub(super) fn check_holds(storage: &str, vm: bool) -> Result<(), Refusal> {
    match (content_of(storage)?.contains("rootdir"), vm) {
        (true, _) => Ok(()),
        (_, true) => Err(fail(format!("storage '{storage}' does not support vm images"))),
        _ => Err(bad("storage", &format!("storage '{storage}' does not support container directories"))),
    }
}

pub(super) fn content(storage: &str, wanted: Option<&String>) -> Outcome {
    let held = content_of(storage)?;
    let files =
        TEMPLATES.iter().map(|volid| (*volid, "vztmpl", "tzst")).chain([(SNIPPET, "snippets", "snippet")]);
    Ok(files
        .filter(|(_, content, _)| held.contains(content) && wanted.is_none_or(|wanted| wanted == content))
        .map(|(volid, content, format)| json!({"volid": volid, "content": content, "format": format, "size": 1 << 27}))
        .collect())
}

impl Cluster {
    pub(super) fn nodes(&self) -> Value {
        NODES.iter().map(|node| json!({"node": node, "status": if self.down.contains(*node) { "offline" } else { "online" }})).collect()
    }

    /// The MiB that the running guests of `node` leave.
    pub(super) fn free_memory(&self, node: &str) -> u64 {
        let running = self.guests.values().filter(|guest| guest.node == node && guest.started.is_some());
        running.fold(self.memory, |free, guest| free.saturating_sub(guest.memory()))
    }

    pub(super) fn node_status(&self, node: &str) -> Value {
        let (total, free) = (self.memory << 20, self.free_memory(node) << 20);
        json!({
            "memory": {"total": total, "free": free, "available": free, "used": total - free}, "cpu": 0.1, "loadavg": ["0.1", "0.1", "0.1"],
            "cpuinfo": {"cores": 32, "cpus": 64, "sockets": 1, "model": "simulated"}, "pveversion": format!("pve-manager/{}", self.version),
            "rootfs": {"total": 1_u64 << 36, "used": 0, "free": 1_u64 << 36, "avail": 1_u64 << 36}, "boot-info": {"mode": "efi"},
            "current-kernel": {"machine": "x86_64", "release": "6", "sysname": "Linux", "version": "1"},
        })
    }

    pub(super) fn permissions(&self) -> Value {
        let privileges = "VM.Audit VM.Allocate VM.PowerMgmt VM.Config.CPU VM.Config.Memory VM.Config.Disk VM.Config.Network \
                          VM.Config.Options Datastore.AllocateSpace Datastore.Audit SDN.Use Pool.Audit VM.Clone \
                          VM.Config.Cloudinit VM.Config.CDROM VM.Config.HWType VM.GuestAgent.Audit";
        if self.blind {
            json!({})
        } else {
            json!({"/": privileges.split(' ').filter(|name| !self.revoked.contains(*name)).map(|name| (name, 1)).collect::<Value>()})
        }
    }

    pub(super) fn resources(&self) -> Value {
        let rows = self.guests.iter().filter(|_| !self.blind).map(|(vmid, guest)| {
            let kind = if guest.is_vm { "qemu" } else { "lxc" };
            let mut row = json!({"id": format!("{kind}/{vmid}"), "vmid": vmid, "node": guest.node, "type": kind, "status": "unknown"});
            for (key, value) in [("tags", guest.config.get("tags")), ("lock", guest.config.get("lock")), ("pool", guest.hidden.get("pool"))] {
                value.into_iter().for_each(|value| row[key] = json!(value));
            }
            if !self.down.contains(&guest.node) && guest.born.is_none_or(|born| born.elapsed() > SAMPLE_PERIOD) {
                let sample = guest.status(*vmid);
                ["status", "name", "maxmem", "uptime"].into_iter().for_each(|key| row[key] = sample[key].clone());
                row["template"] = u8::from(guest.is_template()).into();
            }
            row
        });
        rows.collect()
    }

    pub(super) fn list_guests(&self, node: &str, vms: bool) -> Value {
        let here = self
            .guests
            .iter()
            .rev()
            .filter(|(_, guest)| !self.blind && guest.node == node && guest.is_vm == vms);
        let row = |(vmid, guest): (&u32, &guests::Guest)| {
            let mut row = guest.status(*vmid);
            if self.version < 9 {
                row["vmid"] = vmid.to_string().into();
            }
            row
        };
        here.map(row).collect()
    }

    pub(super) fn next_id(&mut self, params: &Params) -> Outcome {
        if let Some(asked) = params.get("vmid") {
            let taken = self.guests.contains_key(&guests::vmid(asked)?);
            return if taken {
                Err(bad("vmid", &format!("VM {asked} already exists")))
            } else {
                Ok(json!(asked))
            };
        }
        let lowest = (100..1_000_000)
            .find(|vmid| !self.guests.contains_key(vmid))
            .ok_or_else(|| fail("unable to get any free VMID"))?;
        if self.thefts > 0 {
            self.thefts -= 1;
            self.add_stranger(lowest, NODES[1], self.thefts.is_multiple_of(2));
        }
        Ok(lowest.to_string().into())
    }
}
