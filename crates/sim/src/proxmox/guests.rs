//! Guests, and what they show.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{Cluster, Params, Refusal, bad, config, fail};

#[derive(Default)]
pub(super) struct Guest {
    pub(super) node: String,
    pub(super) is_vm: bool,
    pub(super) config: Params,
    /// What waits for the next start; `None` for a removal.
    pub(super) pending: BTreeMap<String, Option<String>>,
    /// What create takes and the config never shows.
    pub(super) hidden: Params,
    /// A VM's config as it was when its cloud-init drive was last made.
    pub(super) booted_with: Params,
    pub(super) born: Option<Instant>,
    pub(super) started: Option<Instant>,
    /// How long after a start DHCP gives it an address.
    pub(super) lease_time: Duration,
    /// Until when a task holds its file lock.
    pub(super) locked_until: Option<Instant>,
}

pub(super) fn vmid(text: &str) -> Result<u32, Refusal> {
    text.parse()
        .ok()
        .filter(|vmid| (100..=999_999_999).contains(vmid))
        .ok_or_else(|| bad("vmid", "invalid format - value does not look like a valid VM ID\n"))
}

pub(super) fn missing(node: &str, vmid: u32, vm: bool) -> String {
    let folder = if vm { "qemu-server" } else { "lxc" };
    format!("Configuration file 'nodes/{node}/{folder}/{vmid}.conf' does not exist")
}

pub(super) fn volume_of(text: &str) -> String {
    config::properties(text, "volume").remove("volume").unwrap_or_default()
}

/// The storages that hold the volumes in `config`.
pub(super) fn storages(config: &Params) -> Vec<String> {
    let volumes = config.iter().filter(|(key, _)| config::is_volume(key)).map(|(_, text)| volume_of(text));
    volumes.filter_map(|volume| Some(volume.split_once(':')?.0.to_owned())).collect()
}

impl Guest {
    /// What Proxmox's messages call it.
    pub(super) fn noun(&self) -> &'static str {
        if self.is_vm { "VM" } else { "CT" }
    }

    pub(super) fn is_template(&self) -> bool {
        self.config.get("template").is_some_and(|flag| flag == "1")
    }

    pub(super) fn memory(&self) -> u64 {
        self.config.get("memory").and_then(|memory| memory.parse().ok()).unwrap_or(512)
    }

    pub(super) fn lock_timeout(&self, vmid: u32) -> String {
        let file = if self.is_vm {
            format!("/var/lock/qemu-server/lock-{vmid}.conf")
        } else {
            format!("/run/lock/lxc/pve-config-{vmid}.lock")
        };
        format!("can't lock file '{file}' - got timeout")
    }

    /// The address that DHCP has given it by now.
    pub(super) fn lease(&self, vmid: u32) -> Option<String> {
        (self.started?.elapsed() >= self.lease_time)
            .then(|| format!("10.{}.{}.{}/8", (vmid >> 16) % 256, (vmid >> 8) % 256, vmid % 256))
    }

    fn typed(&self, key: &str, value: &str) -> Value {
        let is_number = config::is_number(key) && !(self.is_vm && key == "memory");
        value.parse::<u64>().ok().filter(|_| is_number).map_or_else(|| value.into(), Value::from)
    }

    pub(super) fn digest(&self) -> String {
        hex::encode(&Sha256::digest(format!("{:?}{:?}", self.config, self.pending))[..20])
    }

    pub(super) fn config_view(&self, current: bool) -> Value {
        let mut shown = self.config.clone();
        for (key, value) in self.pending.iter().filter(|_| !current) {
            shown.remove(key);
            shown.extend(value.clone().map(|value| (key.clone(), value)));
        }
        shown.insert("digest".to_owned(), self.digest());
        shown.iter().map(|(key, value)| (key.clone(), self.typed(key, value))).collect()
    }

    pub(super) fn pending_view(&self) -> Value {
        let keys: std::collections::BTreeSet<&String> =
            self.config.keys().chain(self.pending.keys()).collect();
        let row = |key: &String| {
            let mut row = json!({"key": key});
            self.config.get(key).into_iter().for_each(|value| row["value"] = self.typed(key, value));
            match self.pending.get(key) {
                Some(Some(value)) => row["pending"] = self.typed(key, value),
                Some(None) => row["delete"] = 1.into(),
                None => {}
            }
            row
        };
        keys.into_iter().map(row).collect()
    }

    pub(super) fn status(&self, vmid: u32) -> Value {
        let name = self.config.get(if self.is_vm { "name" } else { "hostname" }).cloned();
        json!({
            "vmid": vmid, "name": name.unwrap_or(format!("{}{vmid}", self.noun())), "maxmem": self.memory().saturating_mul(1 << 20),
            "status": if self.started.is_some() { "running" } else { "stopped" }, "ha": {"managed": 0},
            "uptime": self.started.map_or(0, |started| started.elapsed().as_secs()),
        })
    }

    pub(super) fn interfaces(&self, vmid: u32) -> Value {
        if self.started.is_none() {
            return Value::Null;
        }
        let lease = self.lease(vmid);
        let nets = self
            .config
            .iter()
            .filter(|(key, _)| key.starts_with("net"))
            .map(|(_, text)| config::properties(text, ""));
        let loopback = config::properties("name=lo,hwaddr=00:00:00:00:00:00,ip=127.0.0.1/8", "");
        let row = |net: Params| {
            let inet = net
                .get("ip")
                .and_then(|ip| if ip == "dhcp" { lease.as_ref() } else { Some(ip) })
                .and_then(|ip| ip.split_once('/'));
            let addresses = inet
                .map(|(ip, prefix)| json!({"ip-address": ip, "ip-address-type": "inet", "prefix": prefix.parse::<u8>().ok()}));
            let mut row = json!({"name": net.get("name"), "hwaddr": net.get("hwaddr"), "hardware-address": net.get("hwaddr"), "ip-addresses": addresses.as_slice()});
            inet.into_iter().for_each(|(ip, prefix)| row["inet"] = format!("{ip}/{prefix}").into());
            row
        };
        [loopback].into_iter().chain(nets).map(row).collect()
    }

    /// Sets or removes one key now. A volume that loses its place is parked, not freed.
    pub(super) fn set(&mut self, key: &str, value: Option<String>) {
        let old = self.config.remove(key).filter(|_| config::is_volume(key)).map(|old| volume_of(&old));
        if let Some(old) =
            old.filter(|old| !old.starts_with('/') && Some(old) != value.as_deref().map(volume_of).as_ref())
        {
            let slot =
                (0..256).map(|slot| format!("unused{slot}")).find(|slot| !self.config.contains_key(slot));
            self.config.extend(slot.map(|slot| (slot, old)));
        }
        self.config.extend(value.map(|value| (key.to_owned(), value)));
    }

    pub(super) fn check_unlocked(&self) -> Result<(), Refusal> {
        self.config
            .get("lock")
            .map_or(Ok(()), |lock| Err(fail(format!("{} is locked ({lock})", self.noun()))))
    }
}

impl Cluster {
    pub(super) fn guest(&self, node: &str, vmid: u32, vm: bool) -> Result<&Guest, Refusal> {
        let guest = self.guests.get(&vmid).filter(|guest| guest.node == node && guest.is_vm == vm);
        guest.ok_or_else(|| fail(missing(node, vmid, vm)))
    }

    /// A stopped guest with one interface, and a disk of 8 GiB on `storage`.
    pub(super) fn stock(&mut self, vmid: u32, node: &str, is_vm: bool, name: &str, storage: &str) -> Guest {
        let (mac, disk) = (self.new_mac(), format!("{storage}:vm-{vmid}-disk-0,size=8G"));
        let config = if is_vm {
            format!(
                "name={name} memory=1024 cores=1 ostype=l26 agent=1 scsihw=virtio-scsi-single boot=order=scsi0 scsi0={disk} \
                 net0=virtio={mac},bridge=vmbr0 smbios1={}",
                self.new_uuid()
            )
        } else {
            format!(
                "hostname={name} memory=512 swap=512 cores=1 unprivileged=1 ostype=debian arch=amd64 rootfs={disk} \
                 net0=name=eth0,bridge=vmbr0,hwaddr={mac},ip=dhcp,type=veth"
            )
        };
        let config = config.split(' ').filter_map(|pair| pair.split_once('='));
        let config = config.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Guest { node: node.to_owned(), is_vm, config, ..Guest::default() }
    }

    pub(super) fn add_stranger(&mut self, vmid: u32, node: &str, is_vm: bool) {
        let mut guest = self.stock(vmid, node, is_vm, &format!("legacy-{vmid}"), "local-lvm");
        (guest.started, guest.booted_with) = (Some(Instant::now()), guest.config.clone());
        self.guests.insert(vmid, guest);
    }
}
