//! The writes that guests take.

use serde_json::Value;
use tokio::time::Instant;

use super::{
    Cluster, Outcome, Params, Refusal, bad, config, fail, forbidden,
    guests::{Guest, storages, vmid, volume_of},
    inventory,
    tasks::{Order, Then},
    vms,
};
use crate::control::Faults;

impl Cluster {
    pub(super) fn new_mac(&mut self) -> String {
        self.macs += 1;
        let [_, a, b, c] = self.macs.to_be_bytes();
        format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}")
    }

    /// Checks a parameter, and makes up what it leaves to the server. `in_use` holds the guest's volume names.
    fn complete(
        &mut self,
        vmid: u32,
        vm: bool,
        key: &str,
        value: &str,
        in_use: &str,
    ) -> Result<String, Refusal> {
        let value = if vm { vms::check(key, value)? } else { config::check(key, value)? };
        let mut pairs = config::properties(&value, "volume");
        let root = self.user == "root@pam";
        if key == "features" && !root && pairs.keys().any(|name| name != "nesting") {
            return Err(forbidden("changing feature flags (except nesting) is only allowed for root@pam"));
        }
        if key.starts_with("net") {
            let mac = self.new_mac();
            if vm {
                return Ok(vms::interface(&value, Some(mac), false));
            }
            pairs.entry("hwaddr".to_owned()).or_insert(mac);
            pairs.insert("type".to_owned(), "veth".to_owned());
            return Ok(config::print(pairs, "name"));
        }
        if !config::is_volume(key) {
            return Ok(value);
        }
        match volume_of(&value).split_once(':') {
            None if !root => return Err(forbidden("mount point type bind is only allowed for root@pam")),
            Some((storage, rest)) => {
                inventory::check_holds(storage, vm)?;
                if rest == "cloudinit" {
                    return Ok(format!("{storage}:vm-{vmid}-cloudinit,media=cdrom"));
                }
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
            let stored = self.complete(vmid, false, &key, &value, &format!("{config:?}"))?;
            config.insert(key, stored);
        }
        config.retain(|key, value| key != "unprivileged" || value == "1");
        if let Some(holder) = self.guests.get(&vmid) {
            let kind = holder.noun();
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
            storages: storages(&config),
            failure,
            ..Order::new("vzcreate", node, vmid, Then::Create(config.clone()))
        };
        Ok(self.start_task(order, faults))
    }

    pub(super) fn configure(&mut self, vmid: u32, mut params: Params) -> Outcome {
        let guest = &self.guests[&vmid];
        let vm = guest.is_vm;
        guest.check_unlocked()?;
        if guest.locked_until.is_some_and(|until| until > Instant::now()) {
            return Err(fail(guest.lock_timeout(vmid)));
        }
        if params.remove("digest").is_some_and(|digest| digest != guest.digest()) {
            return Err(fail(if vm {
                "checksum mismatch (file change by other user?)"
            } else {
                "detected modified configuration - file changed by other user? Try again."
            }));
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
            if !vm && ["memory", "rootfs", "ostype"].contains(&key.as_str()) {
                return Err(fail(format!("unable to delete required option '{key}'")));
            }
            edits.push((key, None));
        }
        let known = format!("{:?}{:?}", guest.config, guest.pending);
        for (key, value) in params {
            let stored = self.complete(vmid, vm, &key, &value, &format!("{known}{edits:?}"))?;
            edits.push((key, Some(stored)));
        }
        let guest = self.guests.entry(vmid).or_default();
        guest.pending.retain(|key, _| !reverted.contains(key));
        for (key, value) in edits {
            guest.pending.remove(&key);
            let hot_pluggable = if vm { vms::hot_pluggable } else { config::hot_pluggable };
            if guest.started.is_none() || hot_pluggable(&key, !guest.config.contains_key(&key)) {
                guest.set(&key, value);
            } else if guest.config.get(&key) != value.as_ref() {
                guest.pending.insert(key, value);
            }
        }
        Ok(Value::Null)
    }

    pub(super) fn resize(&mut self, vmid: u32, params: &Params, faults: &mut Faults) -> Outcome {
        let guest = &self.guests[&vmid];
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
        if asked <= present && !guest.is_vm {
            return Err(fail(if asked < present {
                "unable to shrink disk size"
            } else {
                "disk is already at specified size"
            }));
        }
        let (node, failure) =
            (guest.node.clone(), (asked < present).then(|| "shrinking disks is not supported".to_owned()));
        let order = Order { failure, ..Order::new("resize", &node, vmid, Then::Resize(disk.clone(), asked)) };
        Ok(self.start_task(order, faults))
    }

    /// A container's refusals come at once, and a VM's in its task.
    pub(super) fn power(
        &mut self,
        node: &str,
        vmid: u32,
        vm: bool,
        verb: &str,
        faults: &mut Faults,
    ) -> Outcome {
        let guest = self.guest(node, vmid, vm);
        let running = guest.as_ref().is_ok_and(|guest| guest.started.is_some());
        let check = |guest: &Guest| match (verb, running) {
            ("start", true) => Err(fail(format!("{} {vmid} already running", guest.noun()))),
            ("start", _) if guest.is_template() => Err(fail("you can't start a vm if it's a template")),
            ("start", _) if vm && guest.memory() > self.free_memory(node) => Err(fail(
                "start failed: QEMU exited with code 1: cannot set up guest memory 'pc.ram': Cannot allocate memory",
            )),
            ("start", _) => vms::check_snippets(&guest.config),
            ("reboot", false) => Err(fail(format!("VM {vmid} not running"))),
            _ => Ok(()),
        };
        if !vm && running == (verb == "start") {
            return Err(fail(format!("CT {vmid} {} running", if running { "already" } else { "not" })));
        }
        let failure = guest
            .and_then(|guest| guest.check_unlocked().and(check(guest)))
            .err()
            .map(|Refusal(_, text, _)| text);
        let sort = format!("{}{verb}", if vm { "qm" } else { "vz" });
        let then = if matches!(verb, "start" | "reboot") { Then::Start } else { Then::Stop };
        Ok(self.start_task(Order { failure, ..Order::new(&sort, node, vmid, then) }, faults))
    }

    pub(super) fn destroy(&mut self, vmid: u32, params: &Params, faults: &mut Faults) -> Outcome {
        let guest = &self.guests[&vmid];
        if guest.is_vm && params.contains_key("force") {
            return Err(bad("force", config::UNDEFINED));
        }
        if guest.config.get("protection").is_some_and(|on| on == "1") {
            return Err(fail(format!("can't remove {} {vmid} - protection mode enabled", guest.noun())));
        }
        guest.check_unlocked()?;
        if guest.started.is_some() && params.get("force").is_none_or(|force| force != "1") {
            return Err(fail(if guest.is_vm {
                format!("VM {vmid} is running - destroy failed")
            } else {
                format!("unable to destroy CT {vmid} - container is running")
            }));
        }
        let (node, sort) = (guest.node.clone(), if guest.is_vm { "qmdestroy" } else { "vzdestroy" });
        let order =
            Order { storages: storages(&guest.config), ..Order::new(sort, &node, vmid, Then::Destroy) };
        Ok(self.start_task(order, faults))
    }
}
