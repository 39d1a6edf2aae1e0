//! The two sorts of guest, and the words in which the API tells them apart.

use std::{collections::BTreeMap, fmt::Display};

use crate::{api::segment, property};

/// The network cards that a VM can have.
pub(crate) const MODELS: [&str; 14] = [
    "virtio",
    "e1000",
    "e1000e",
    "vmxnet3",
    "rtl8139",
    "e1000-82540em",
    "e1000-82544gc",
    "e1000-82545em",
    "i82551",
    "i82557b",
    "i82559er",
    "ne2k_isa",
    "ne2k_pci",
    "pcnet",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sort {
    Container,
    Vm,
}

/// A field's name without its number: `net` for `net0`.
pub(crate) fn stem(field: &str) -> &str {
    field.trim_end_matches(|c: char| c.is_ascii_digit())
}

pub(crate) fn is_volume(field: &str) -> bool {
    matches!(stem(field), "rootfs" | "mp" | "scsi" | "virtio" | "sata" | "ide")
}

impl Sort {
    fn pick(self, container: &'static str, vm: &'static str) -> &'static str {
        if self == Self::Container { container } else { vm }
    }

    pub(crate) fn noun(self) -> &'static str {
        self.pick("container", "VM")
    }

    /// The command that manages it on a node.
    pub(crate) fn tool(self) -> &'static str {
        self.pick("pct", "qm")
    }

    pub(crate) fn name_field(self) -> &'static str {
        self.pick("hostname", "name")
    }

    /// What Proxmox calls one that has no name.
    pub(crate) fn default_name(self, vmid: impl Display) -> String {
        format!("{}{vmid}", self.pick("CT", "VM "))
    }

    /// The key of an interface's MAC address.
    pub(crate) fn mac_key(self) -> &'static str {
        self.pick("hwaddr", "macaddr")
    }

    /// The content type of a storage that can hold its volumes.
    pub(crate) fn content(self) -> &'static str {
        self.pick("rootdir", "images")
    }

    /// The path of a node's guests of this sort.
    pub(crate) fn on(self, node: &str) -> String {
        format!("/nodes/{}/{}", segment(node), self.pick("lxc", "qemu"))
    }

    pub(crate) fn path(self, node: &str, vmid: impl Display) -> String {
        format!("{}/{vmid}", self.on(node))
    }

    /// The key that a property string's bare value stands under, if `field` is a property string.
    pub(crate) fn default_key(self, field: &str) -> Option<&'static str> {
        match stem(field) {
            _ if is_volume(field) => Some("volume"),
            "startup" => Some("order"),
            "agent" => Some("enabled"),
            "cpu" => Some("cputype"),
            "net" => Some(self.pick("", "model")),
            "features" | "ipconfig" | "cicustom" => Some(""),
            _ => None,
        }
    }

    /// The pairs of the property string `text`, with aliases resolved.
    pub(crate) fn properties(self, field: &str, text: &str) -> BTreeMap<String, String> {
        let mut pairs = property::parse(text, self.default_key(field).unwrap_or_default());
        if let Some(volume) = pairs.remove("file") {
            pairs.insert("volume".to_owned(), volume);
        }
        // A VM's interface is stored as `virtio=BC:24:11:00:00:01`.
        if let Some((model, mac)) = MODELS.iter().find_map(|model| pairs.remove_entry(*model)) {
            pairs.extend([("model".to_owned(), model), ("macaddr".to_owned(), mac)]);
        }
        pairs
    }

    /// The storage of the volume that `text` sets `field` to. A path on the host has none.
    pub(crate) fn storage_of(self, field: &str, text: &str) -> Option<String> {
        let volume =
            self.properties(field, text).remove("volume").filter(|volume| !volume.starts_with('/'))?;
        Some(volume.split_once(':')?.0.to_owned())
    }
}
