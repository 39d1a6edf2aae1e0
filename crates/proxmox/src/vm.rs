//! A VM's fields. They map onto the API by name and shape, so they are only ever read through the schema.
#![expect(dead_code, reason = "these types exist for their schemas")]

use drover_core::text::TimeSpan;
use schemars::JsonSchema;

use crate::{
    guest::{Outputs, Startup},
    sort::MODELS,
};

/// A QEMU virtual machine, cloned from a template. What is not declared stays as the template has it.
#[derive(JsonSchema)]
pub(crate) struct VmSpec {
    /// The node to create it on. A later migration is no difference.
    #[schemars(extend("x-change" = "birth"))]
    node: String,
    /// Its ID. The lowest free one is taken if none is given.
    #[schemars(range(min = 100, max = 999_999_999), extend("x-change" = "replace", "x-kept" = true, "x-unique" = true))]
    vmid: Option<u32>,
    /// The ID of the template to clone. On another node, its disks must be on shared storage.
    #[schemars(range(min = 100, max = 999_999_999), extend("x-change" = "birth", "x-needed" = true, "x-kept" = true))]
    template: Option<u32>,
    /// Whether it is a full copy. Without this it is linked to its template, unless `storage` is given.
    #[schemars(extend("x-change" = "nothing"))]
    full: Option<bool>,
    /// The storage for a full copy, and for new disks that name none.
    #[schemars(extend("x-change" = "nothing"))]
    storage: Option<String>,
    /// The resource pool to create it in. A later move is no difference, and a change here is refused.
    #[schemars(extend("x-change" = "birth", "x-kept" = true))]
    pool: Option<String>,
    /// Its name, which cloud-init makes its host name.
    #[schemars(extend("x-kept" = true))]
    name: Option<String>,
    /// Its notes. Drover keeps the ownership mark on a line after them.
    #[schemars(length(max = 7800), extend("default" = ""))]
    description: Option<String>,
    /// Its tags, as a list or as one text. Case and order make no difference.
    #[schemars(extend("default" = []))]
    tags: Option<Vec<String>>,
    /// Its cores in each socket.
    #[schemars(range(min = 1, max = 8192), extend("default" = 1))]
    cores: Option<u32>,
    /// Its processor sockets.
    #[schemars(range(min = 1, max = 64), extend("default" = 1))]
    sockets: Option<u32>,
    /// Its processor. As text: `host`.
    #[schemars(extend("x-kept" = true, "x-shorthand" = true))]
    cpu: Option<Cpu>,
    /// Its memory, in MiB.
    #[schemars(range(min = 16), extend("default" = 512))]
    memory: Option<u32>,
    /// The MiB to which the host may shrink its memory; 0 turns ballooning off.
    balloon: Option<u32>,
    /// A SCSI disk, `scsi0` to `scsi30`: the template's, or a new one. Removing the field leaves the disk.
    #[schemars(extend("x-slots" = 31, "x-kept" = true, "x-shorthand" = true))]
    scsi: Option<Disk>,
    /// A VirtIO disk, `virtio0` to `virtio15`, with the fields of a SCSI disk but `ssd`.
    #[schemars(extend("x-slots" = 16, "x-kept" = true, "x-shorthand" = true))]
    virtio: Option<Disk>,
    /// A SATA disk, `sata0` to `sata5`, with the fields of a SCSI disk but `iothread`.
    #[schemars(extend("x-slots" = 6, "x-kept" = true, "x-shorthand" = true))]
    sata: Option<Disk>,
    /// Its SCSI controller.
    #[schemars(extend("x-kept" = true, "default" = "lsi", "enum" = ["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"]))]
    scsihw: Option<String>,
    /// A network interface, `net0` to `net31`.
    #[schemars(extend("x-slots" = 32, "x-shorthand" = true))]
    net: Option<Interface>,
    /// The QEMU guest agent, which reports its addresses. As text: `true`.
    #[schemars(extend("x-kept" = true, "x-shorthand" = true))]
    agent: Option<Agent>,
    /// Its kind of operating system, such as `l26` for Linux.
    #[schemars(extend("x-kept" = true, "enum" = ["l26", "l24", "win11", "win10", "win8", "win7", "wvista", "w2k8", "w2k3", "w2k", "wxp", "solaris", "other"]))]
    ostype: Option<String>,
    /// Its firmware.
    #[schemars(extend("x-kept" = true, "default" = "seabios", "enum" = ["seabios", "ovmf"]))]
    bios: Option<String>,
    /// Its boot order, such as `order=scsi0;net0`.
    #[schemars(extend("x-kept" = true))]
    boot: Option<String>,
    /// The user that cloud-init sets up. A cloud-init drive is added if there is none.
    ciuser: Option<String>,
    /// That user's public keys, as a list or as lines of one text.
    #[schemars(extend("default" = []))]
    sshkeys: Option<Vec<String>>,
    /// The addresses that cloud-init gives an interface, `ipconfig0` to `ipconfig31`. As text: `ip=dhcp`.
    #[schemars(extend("x-slots" = 32, "x-shorthand" = true))]
    ipconfig: Option<IpConfig>,
    /// The DNS servers that cloud-init sets. Without this, the host's.
    #[schemars(extend("default" = []))]
    nameserver: Option<Vec<String>>,
    /// The DNS search domains that cloud-init sets. Without this, the host's.
    #[schemars(extend("default" = []))]
    searchdomain: Option<Vec<String>>,
    /// Snippets that replace parts of what cloud-init is given. They must be on the storage already.
    #[schemars(extend("x-shorthand" = true))]
    cicustom: Option<Snippets>,
    /// Whether cloud-init upgrades packages at the first boot.
    #[schemars(extend("default" = true))]
    ciupgrade: Option<bool>,
    /// Its place in the order of starting and stopping with the node.
    #[schemars(extend("x-kept" = true, "x-shorthand" = true))]
    startup: Option<Startup>,
    /// Whether it starts when its node does.
    #[schemars(extend("default" = false))]
    onboot: Option<bool>,
    /// Proxmox's own protection against removal, which also binds other tools.
    #[schemars(extend("default" = false))]
    protection: Option<bool>,
    /// Whether it is running.
    #[schemars(extend("default" = true, "x-assumed" = true))]
    running: Option<bool>,
    /// Whether an update restarts it when a change would otherwise wait for its next start.
    #[schemars(extend("x-change" = "nothing", "default" = false))]
    reboot: Option<bool>,
    /// How long a shutdown may take before it is killed.
    #[schemars(extend("x-change" = "nothing", "default" = "60s"))]
    shutdown_timeout: Option<TimeSpan>,
}

#[derive(JsonSchema)]
struct Cpu {
    /// The model, such as `host` or `x86-64-v2-AES`.
    #[schemars(extend("x-kept" = true))]
    cputype: Option<String>,
    /// Flags to add or take away, separated by `;`, such as `+aes`.
    flags: Option<String>,
}

#[derive(JsonSchema)]
struct Disk {
    /// The storage to create it on. A later move is no difference.
    #[schemars(extend("x-change" = "birth", "x-kept" = true))]
    storage: Option<String>,
    /// Its size, such as `32G`; a plain number is GiB. It grows in place and never shrinks.
    #[schemars(extend("x-kept" = true))]
    size: Option<String>,
    /// Whether the guest's trims reach the storage.
    #[schemars(extend("enum" = ["ignore", "on"], "default" = "ignore"))]
    discard: Option<String>,
    /// How the host caches it.
    #[schemars(extend("enum" = ["none", "writethrough", "writeback", "unsafe", "directsync"]))]
    cache: Option<String>,
    /// Whether it has a thread of its own.
    #[schemars(extend("default" = false))]
    iothread: Option<bool>,
    /// Whether the guest sees it as a solid-state drive.
    #[schemars(extend("default" = false))]
    ssd: Option<bool>,
    /// Whether backups include it.
    #[schemars(extend("default" = true))]
    backup: Option<bool>,
    /// Whether storage replication includes it.
    #[schemars(extend("default" = true))]
    replicate: Option<bool>,
}

#[derive(JsonSchema)]
struct Interface {
    /// The card that it imitates.
    #[schemars(extend("enum" = MODELS, "default" = "virtio"))]
    model: Option<String>,
    /// The bridge to attach it to.
    bridge: Option<String>,
    /// Its MAC address. Proxmox makes one up if none is given, and Drover keeps that.
    #[schemars(extend("x-kept" = true))]
    macaddr: Option<String>,
    /// Its VLAN.
    #[schemars(range(min = 1, max = 4094))]
    tag: Option<u32>,
    /// The VLANs to pass through, separated by `;`.
    trunks: Option<String>,
    /// Whether the Proxmox firewall applies to it.
    #[schemars(extend("default" = false))]
    firewall: Option<bool>,
    /// Whether its link is down.
    #[schemars(extend("default" = false))]
    link_down: Option<bool>,
    /// Its MTU; 1 for the bridge's.
    #[schemars(range(min = 1, max = 65520))]
    mtu: Option<u32>,
    /// Its number of packet queues.
    #[schemars(range(max = 64))]
    queues: Option<u32>,
    /// Its rate limit, in megabytes a second.
    #[schemars(range(min = 0))]
    rate: Option<f64>,
}

#[derive(JsonSchema)]
struct Agent {
    /// Whether Proxmox talks to it. The image must run `qemu-guest-agent`.
    #[schemars(extend("default" = false))]
    enabled: Option<bool>,
    /// Whether it trims the disks after they have moved.
    #[schemars(extend("default" = false))]
    fstrim_cloned_disks: Option<bool>,
}

#[derive(JsonSchema)]
struct IpConfig {
    /// An IPv4 address with its prefix length, or `dhcp`.
    ip: Option<String>,
    /// The IPv4 gateway.
    gw: Option<String>,
    /// An IPv6 address with its prefix length, `auto` or `dhcp`.
    ip6: Option<String>,
    /// The IPv6 gateway.
    gw6: Option<String>,
}

#[derive(JsonSchema)]
struct Snippets {
    /// The user data, as `STORAGE:snippets/FILE`. It takes the place of `ciuser` and `sshkeys`.
    user: Option<String>,
    /// The vendor data, which adds to the user data.
    vendor: Option<String>,
    /// The network configuration.
    network: Option<String>,
    /// The instance's metadata.
    meta: Option<String>,
}

#[derive(JsonSchema)]
pub(crate) struct VmOutputs {
    #[schemars(flatten)]
    common: Outputs,
    /// The system UUID that the guest sees.
    uuid: Option<String>,
}
