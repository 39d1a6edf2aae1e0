//! Containers: what they show, and the writes that they take.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{
    Cluster, Outcome, Params, Refusal, bad, config, fail, forbidden, inventory,
    tasks::{Order, Then},
};
use crate::control::Faults;

#[derive(Default)]
pub(super) struct Guest {
    pub(super) node: String,
    pub(super) is_vm: bool,
    pub(super) config: Params,
    /// What waits for the next start; `None` for a removal.
    pub(super) pending: BTreeMap<String, Option<String>>,
    /// What create takes and the config never shows.
    pub(super) hidden: Params,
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

pub(super) fn lock_timeout(vmid: u32) -> String {
    format!("can't lock file '/run/lock/lxc/pve-config-{vmid}.lock' - got timeout")
}

fn typed(key: &str, value: &str) -> Value {
    value.parse::<u64>().ok().filter(|_| config::is_number(key)).map_or_else(|| value.into(), Value::from)
}

fn volume_of(text: &str) -> String {
    config::properties(text, "volume").remove("volume").unwrap_or_default()
}

/// The storages that hold the volumes in `config`.
fn storages(config: &Params) -> Vec<String> {
    let volumes = config.iter().filter(|(key, _)| config::is_volume(key)).map(|(_, text)| volume_of(text));
    volumes.filter_map(|volume| Some(volume.split_once(':')?.0.to_owned())).collect()
}

impl Guest {
    fn digest(&self) -> String {
        hex::encode(&Sha256::digest(format!("{:?}{:?}", self.config, self.pending))[..20])
    }

    pub(super) fn config_view(&self, current: bool) -> Value {
        let mut shown = self.config.clone();
        for (key, value) in self.pending.iter().filter(|_| !current) {
            shown.remove(key);
            shown.extend(value.clone().map(|value| (key.clone(), value)));
        }
        shown.insert("digest".to_owned(), self.digest());
        shown.iter().map(|(key, value)| (key.clone(), typed(key, value))).collect()
    }

    pub(super) fn pending_view(&self) -> Value {
        let keys: std::collections::BTreeSet<&String> =
            self.config.keys().chain(self.pending.keys()).collect();
        let row = |key: &String| {
            let mut row = json!({"key": key});
            self.config.get(key).into_iter().for_each(|value| row["value"] = typed(key, value));
            match self.pending.get(key) {
                Some(Some(value)) => row["pending"] = typed(key, value),
                Some(None) => row["delete"] = 1.into(),
                None => {}
            }
            row
        };
        keys.into_iter().map(row).collect()
    }

    pub(super) fn status(&self, vmid: u32) -> Value {
        let memory: u64 = self.config.get("memory").and_then(|memory| memory.parse().ok()).unwrap_or(512);
        json!({
            "vmid": vmid, "name": self.config.get("hostname").cloned().unwrap_or(format!("CT{vmid}")), "maxmem": memory.saturating_mul(1 << 20),
            "status": if self.started.is_some() { "running" } else { "stopped" }, "ha": {"managed": 0},
            "uptime": self.started.map_or(0, |started| started.elapsed().as_secs()),
        })
    }

    pub(super) fn interfaces(&self, vmid: u32) -> Value {
        let Some(started) = self.started else { return Value::Null };
        let lease = (started.elapsed() >= self.lease_time)
            .then(|| format!("10.{}.{}.{}/8", (vmid >> 16) % 256, (vmid >> 8) % 256, vmid % 256));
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
                .map(|(ip, prefix)| json!({"ip-address": ip, "ip-address-type": "inet", "prefix": prefix}));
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

    fn check_unlocked(&self) -> Result<(), Refusal> {
        self.config.get("lock").map_or(Ok(()), |lock| Err(fail(format!("CT is locked ({lock})"))))
    }
}

impl Cluster {
    pub(super) fn container(&self, node: &str, vmid: u32) -> Result<&Guest, Refusal> {
        let guest = self.guests.get(&vmid).filter(|guest| guest.node == node && !guest.is_vm);
        guest.ok_or_else(|| fail(format!("Configuration file 'nodes/{node}/lxc/{vmid}.conf' does not exist")))
    }

    pub(super) fn add_stranger(&mut self, vmid: u32, node: &str, is_vm: bool) {
        let mut config = config::properties(
            &format!(
                "hostname=legacy-{vmid},memory=512,swap=512,cores=1,unprivileged=1,ostype=debian,arch=amd64"
            ),
            "",
        );
        config.insert("rootfs".to_owned(), format!("local-lvm:vm-{vmid}-disk-0,size=8G"));
        let net = self.complete(vmid, "net0", "name=eth0,bridge=vmbr0,ip=dhcp", "").unwrap_or_default();
        config.insert("net0".to_owned(), net);
        self.guests.insert(
            vmid,
            Guest { node: node.to_owned(), is_vm, config, started: Some(Instant::now()), ..Guest::default() },
        );
    }

    /// Checks a parameter, and makes up what it leaves to the server. `in_use` holds the guest's volume names.
    fn complete(&mut self, vmid: u32, key: &str, value: &str, in_use: &str) -> Result<String, Refusal> {
        let value = config::check(key, value)?;
        let mut pairs = config::properties(&value, "volume");
        let root = self.user == "root@pam";
        if key == "features" && !root && pairs.keys().any(|name| name != "nesting") {
            return Err(forbidden("changing feature flags (except nesting) is only allowed for root@pam"));
        }
        if key.starts_with("net") {
            self.macs += 1;
            let [_, a, b, c] = self.macs.to_be_bytes();
            pairs.entry("hwaddr".to_owned()).or_insert(format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}"));
            pairs.insert("type".to_owned(), "veth".to_owned());
            return Ok(config::print(pairs, "name"));
        }
        if !config::is_volume(key) {
            return Ok(value);
        }
        match volume_of(&value).split_once(':') {
            None if !root => return Err(forbidden("mount point type bind is only allowed for root@pam")),
            Some((storage, rest)) => {
                inventory::check_holds_containers(storage)?;
                if let Some(bytes) = config::bytes(&format!("{rest}G")) {
                    let name = (0..)
                        .map(|disk| format!("vm-{vmid}-disk-{disk}"))
                        .find(|name| !in_use.contains(name))
                        .unwrap_or_default();
                    pairs.insert("volume".to_owned(), format!("{storage}:{name}"));
                    pairs.insert("size".to_owned(), config::size(bytes));
                }
            }
            None => {}
        }
        Ok(config::print(pairs, "mp"))
    }

    pub(super) fn create(&mut self, node: &str, mut params: Params, faults: &mut Faults) -> Outcome {
        let missing = |name| bad(name, "property is missing and it is not optional");
        let vmid = vmid(&params.remove("vmid").ok_or_else(|| missing("vmid"))?)?;
        let only_at_create = ["ostemplate", "password", "ssh-public-keys", "pool", "storage", "start"];
        let hidden: Params = only_at_create.iter().filter_map(|key| params.remove_entry(*key)).collect();
        let template = hidden.get("ostemplate").ok_or_else(|| missing("ostemplate"))?;
        if hidden.get("ssh-public-keys").is_some_and(|keys| keys.lines().any(|key| !key.contains(' '))) {
            return Err(fail("SSH public key validation error"));
        }
        if !params.contains_key("rootfs") && params.keys().any(|key| config::is_volume(key)) {
            return Err(fail("mount points configured, but 'rootfs' not set - aborting"));
        }
        let rootfs = params
            .remove("rootfs")
            .unwrap_or_else(|| format!("{}:4", hidden.get("storage").map_or("local", String::as_str)));
        let mut config = config::properties(
            &format!("hostname=CT{vmid},memory=512,swap=512,ostype=debian,arch=amd64"),
            "",
        );
        config.extend((self.version >= 9).then(|| ("unprivileged".to_owned(), "1".to_owned())));
        for (key, value) in [("rootfs".to_owned(), rootfs)].into_iter().chain(params) {
            let stored = self.complete(vmid, &key, &value, &format!("{config:?}"))?;
            config.insert(key, stored);
        }
        config.retain(|key, value| key != "unprivileged" || value == "1");
        if let Some(holder) = self.guests.get(&vmid) {
            let kind = if holder.is_vm { "VM" } else { "CT" };
            return Err(fail(format!(
                "unable to create CT {vmid} - {kind} {vmid} already exists on node '{}'",
                holder.node
            )));
        }
        let failure = (!inventory::TEMPLATES.contains(&template.as_str()))
            .then(|| format!("volume '{template}' does not exist"));
        let (locked, born) = (config::properties("lock=create", ""), Some(Instant::now()));
        self.guests
            .insert(vmid, Guest { node: node.to_owned(), config: locked, hidden, born, ..Guest::default() });
        let order = Order {
            sort: "vzcreate",
            node,
            vmid,
            storages: storages(&config),
            failure,
            then: Then::Create(config),
        };
        Ok(self.start_task(order, faults))
    }

    pub(super) fn configure(&mut self, node: &str, vmid: u32, mut params: Params) -> Outcome {
        let guest = self.container(node, vmid)?;
        guest.check_unlocked()?;
        if guest.locked_until.is_some_and(|until| until > Instant::now()) {
            return Err(fail(lock_timeout(vmid)));
        }
        if params.remove("digest").is_some_and(|digest| digest != guest.digest()) {
            return Err(fail("detected modified configuration - file changed by other user? Try again."));
        }
        let mut listed = |name| {
            params
                .remove(name)
                .unwrap_or_default()
                .split([',', ';', ' '])
                .filter(|key| !key.is_empty())
                .map(str::to_owned)
                .collect()
        };
        let (deleted, reverted): (Vec<String>, Vec<String>) = (listed("delete"), listed("revert"));
        if params.is_empty() && deleted.is_empty() && reverted.is_empty() {
            return Err(fail("no options specified"));
        }
        if params.contains_key("unprivileged") {
            return Err(fail("unable to modify read-only option: 'unprivileged'"));
        }
        let mut edits = Vec::new();
        for key in deleted {
            if params.contains_key(&key) {
                return Err(bad(
                    "delete",
                    &format!("you can't use '-{key}' and '-delete {key}' at the same time"),
                ));
            }
            if ["memory", "rootfs", "ostype"].contains(&key.as_str()) {
                return Err(fail(format!("unable to delete required option '{key}'")));
            }
            edits.push((key, None));
        }
        let known = format!("{:?}{:?}", guest.config, guest.pending);
        for (key, value) in params {
            let stored = self.complete(vmid, &key, &value, &format!("{known}{edits:?}"))?;
            edits.push((key, Some(stored)));
        }
        let guest = self.guests.entry(vmid).or_default();
        guest.pending.retain(|key, _| !reverted.contains(key));
        for (key, value) in edits {
            guest.pending.remove(&key);
            if guest.started.is_none() || config::hot_pluggable(&key, !guest.config.contains_key(&key)) {
                guest.set(&key, value);
            } else if guest.config.get(&key) != value.as_ref() {
                guest.pending.insert(key, value);
            }
        }
        Ok(Value::Null)
    }

    pub(super) fn resize(&mut self, node: &str, vmid: u32, params: &Params, faults: &mut Faults) -> Outcome {
        let guest = self.container(node, vmid)?;
        guest.check_unlocked()?;
        let disk = params
            .get("disk")
            .and_then(|disk| guest.config.get_key_value(disk))
            .filter(|(disk, _)| config::is_volume(disk));
        let (disk, text) = disk.ok_or_else(|| bad("disk", "no such volume"))?;
        let present =
            config::properties(text, "volume").get("size").and_then(|size| config::bytes(size)).unwrap_or(0);
        let asked = params.get("size").and_then(|size| {
            Some(config::bytes(size)?.saturating_add(if size.starts_with('+') { present } else { 0 }))
        });
        let asked = asked.ok_or_else(|| bad("size", "value does not match the regex pattern"))?;
        if asked <= present {
            return Err(fail(if asked < present {
                "unable to shrink disk size"
            } else {
                "disk is already at specified size"
            }));
        }
        let order = Order {
            sort: "resize",
            node,
            vmid,
            storages: Vec::new(),
            failure: None,
            then: Then::Resize(disk.clone(), asked),
        };
        Ok(self.start_task(order, faults))
    }

    pub(super) fn power(&mut self, node: &str, vmid: u32, verb: &str, faults: &mut Faults) -> Outcome {
        let guest = self.container(node, vmid);
        let running = guest.as_ref().is_ok_and(|guest| guest.started.is_some());
        let (sort, then) = match (verb, running) {
            ("start", true) => return Err(fail(format!("CT {vmid} already running"))),
            ("start", false) => ("vzstart", Then::Start),
            (_, false) => return Err(fail(format!("CT {vmid} not running"))),
            ("reboot", _) => ("vzreboot", Then::Start),
            ("stop", _) => ("vzstop", Then::Stop),
            _ => ("vzshutdown", Then::Stop),
        };
        let failure = guest.and_then(Guest::check_unlocked).err().map(|Refusal(_, text, _)| text);
        Ok(self.start_task(Order { sort, node, vmid, storages: Vec::new(), failure, then }, faults))
    }

    pub(super) fn destroy(&mut self, node: &str, vmid: u32, params: &Params, faults: &mut Faults) -> Outcome {
        let guest = self.container(node, vmid)?;
        if guest.config.get("protection").is_some_and(|on| on == "1") {
            return Err(fail(format!("can't remove CT {vmid} - protection mode enabled")));
        }
        guest.check_unlocked()?;
        if guest.started.is_some() && params.get("force").is_none_or(|force| force != "1") {
            return Err(fail(format!("unable to destroy CT {vmid} - container is running")));
        }
        let order = Order {
            sort: "vzdestroy",
            node,
            vmid,
            storages: storages(&guest.config),
            failure: None,
            then: Then::Destroy,
        };
        Ok(self.start_task(order, faults))
    }
}
