//! Clones, and the templates that a new cluster has.

use tokio::time::Instant;

use super::{
    Cluster, NODES, Outcome, Params, bad, config, fail,
    guests::{self, Guest, storages},
    inventory::{self, SHARED},
    tasks::{Order, Then},
    vms,
};
use crate::control::Faults;

/// Each with its ID, whether it is a VM, and its storage. Only the first has a cloud-init drive.
pub(super) const TEMPLATES: [(u32, bool, &str); 3] =
    [(9000, true, SHARED), (9001, false, SHARED), (9002, true, "local-lvm")];

impl Cluster {
    pub(super) fn add_templates(&mut self) {
        for (vmid, is_vm, storage) in TEMPLATES {
            let mut guest = self.stock(vmid, NODES[0], is_vm, &format!("debian-13-{vmid}"), storage);
            guest.config.extend(config::properties("template=1,tags=debian", ""));
            guest.config.extend(
                (vmid == 9000)
                    .then(|| ("ide2".to_owned(), format!("{storage}:vm-{vmid}-cloudinit,media=cdrom"))),
            );
            self.guests.insert(vmid, guest);
        }
    }

    pub(super) fn new_uuid(&mut self) -> String {
        self.macs += 1;
        format!("uuid=00000000-0000-4000-8000-{:012x}", self.macs)
    }

    /// The config of a clone of `original`, with volumes, addresses and an identity of its own.
    fn copy(&mut self, original: &Params, vm: bool, ids: (u32, u32), storage: Option<&String>) -> Params {
        let kept = original.iter().filter(|(key, _)| *key != "template" && !key.starts_with("unused"));
        let copy = |(key, text): (&String, &String)| {
            let mut pairs = config::properties(text, "volume");
            let text = match guests::volume_of(text).split_once(':') {
                _ if key == "smbios1" => self.new_uuid(),
                _ if key.starts_with("net") && vm => vms::interface(text, Some(self.new_mac()), true),
                _ if key.starts_with("net") => {
                    pairs.insert("hwaddr".to_owned(), self.new_mac());
                    config::print(pairs, "name")
                }
                Some((own, name)) if config::is_volume(key) => {
                    let name = name.replace(&format!("-{}-", ids.0), &format!("-{}-", ids.1));
                    pairs.insert(
                        "volume".to_owned(),
                        format!("{}:{name}", storage.map_or(own, String::as_str)),
                    );
                    config::print(pairs, "mp")
                }
                _ => text.clone(),
            };
            (key.clone(), text)
        };
        kept.map(copy).collect()
    }

    /// Restores a backup of `from` as `vmid`, and starts it. It keeps its addresses and its UUID, unless `unique`.
    pub(super) fn restore(&mut self, vmid: u32, from: u32, unique: bool) -> Option<()> {
        let original = self.guests.get(&from)?;
        let (node, is_vm, backup) = (original.node.clone(), original.is_vm, original.config.clone());
        let mut config = self.copy(&backup, is_vm, (from, vmid), None);
        config.remove("lock");
        if !unique {
            config.extend(backup.into_iter().filter(|(key, _)| key == "smbios1" || key.starts_with("net")));
        }
        let started = Some(Instant::now());
        let guest = Guest { node, is_vm, booted_with: config.clone(), config, started, ..Guest::default() };
        self.guests.insert(vmid, guest);
        Some(())
    }

    pub(super) fn clone_guest(&mut self, source: u32, mut params: Params, faults: &mut Faults) -> Outcome {
        let original = &self.guests[&source];
        let (node, vm, config) = (original.node.clone(), original.is_vm, original.config.clone());
        let newid = params
            .remove("newid")
            .ok_or_else(|| bad("newid", "property is missing and it is not optional"))?;
        let newid = guests::vmid(&newid)?;
        let [full, storage, target, pool] =
            ["full", "storage", "target", "pool"].map(|key| params.remove(key));
        let name = if vm { "name" } else { "hostname" };
        if let Some(unknown) = params.keys().find(|key| *key != name && *key != "description") {
            return Err(bad(unknown, config::UNDEFINED));
        }
        original.check_unlocked()?;
        let (full, target) =
            (full.map_or(!original.is_template(), |full| full == "1"), target.unwrap_or(node.clone()));
        storage.iter().try_for_each(|storage| inventory::check_holds(storage, vm))?;
        let noun = original.noun();
        match &storage {
            Some(_) if !full => return Err(fail("parameter 'storage' not allowed for linked clones")),
            _ if !full && !original.is_template() => {
                return Err(fail("Linked clone feature is not supported for this volume"));
            }
            _ if !NODES.contains(&&*target) => return Err(fail(format!("no such cluster node '{target}'"))),
            _ if target == node => {}
            _ if storages(&config).iter().any(|storage| storage != SHARED) => {
                return Err(fail(format!(
                    "can't clone {noun} to node '{target}' ({noun} uses local storage)"
                )));
            }
            Some(storage) if storage != SHARED => {
                return Err(fail(format!("can't clone to non-shared storage '{storage}'")));
            }
            _ => {}
        }
        let mut config = self.copy(&config, vm, (source, newid), storage.as_ref());
        config.extend(vm.then(|| (name.to_owned(), format!("Copy-of-VM-{source}"))));
        for (key, value) in params {
            config.insert(
                key.clone(),
                if vm { vms::check(&key, &value)? } else { config::check(&key, &value)? },
            );
        }
        let sort = if vm { "qmclone" } else { "vzclone" };
        // A container's ID is claimed before the answer, and a VM's only in the task.
        if let Some(holder) = self.guests.get(&newid) {
            if !vm {
                return Err(fail(format!(
                    "{} {newid} already exists on node '{}'",
                    holder.noun(),
                    holder.node
                )));
            }
            let failure = Some(format!("unable to create VM {newid}: config file already exists"));
            return Ok(self.start_task(
                Order { failure, source: Some(source), ..Order::new(sort, &node, 0, Then::Nothing) },
                faults,
            ));
        }
        let placeholder = config::properties(
            if vm { "lock=clone,description=qmclone temporary file" } else { "lock=create" },
            "",
        );
        let hidden = pool.map(|pool| ("pool".to_owned(), pool)).into_iter().collect();
        let born = Some(Instant::now());
        self.guests.insert(
            newid,
            Guest { node: node.clone(), is_vm: vm, config: placeholder, hidden, born, ..Guest::default() },
        );
        if !vm {
            self.guests.entry(source).and_modify(|original| original.set("lock", Some("disk".to_owned())));
        }
        let order = Order {
            storages: storages(&config),
            source: Some(source),
            ..Order::new(sort, &node, newid, Then::Clone(config.clone(), target))
        };
        Ok(self.start_task(order, faults))
    }
}
