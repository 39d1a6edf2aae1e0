//! A container's fields. They map onto the API by name and shape, so most are only ever read
//! through the schema.
#![expect(dead_code, reason = "these types exist for their schemas")]

use drover_core::text::TimeSpan;
use schemars::JsonSchema;

use crate::guest::Startup;

/// An LXC container.
#[derive(JsonSchema)]
pub(crate) struct LxcSpec {
    /// The node to create it on. A later migration is no difference.
    #[schemars(extend("x-change" = "birth"))]
    node: String,
    /// Its ID. The lowest free one is taken if none is given.
    #[schemars(range(min = 100, max = 999_999_999), extend("x-change" = "replace", "x-kept" = true, "x-unique" = true))]
    vmid: Option<u32>,
    /// The template to unpack, such as `local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst`.
    #[schemars(length(max = 255), extend("x-change" = "birth", "x-needed" = "template", "x-kept" = true))]
    ostemplate: Option<String>,
    /// The ID of a container to clone, in place of `ostemplate`. What is not declared stays as it is there.
    #[schemars(range(min = 100, max = 999_999_999), extend("x-change" = "birth", "x-kept" = true))]
    template: Option<u32>,
    /// Whether a clone is a full copy. Without this it is linked to its template, unless `storage` is given.
    #[schemars(extend("x-change" = "nothing"))]
    full: Option<bool>,
    /// Its host name.
    hostname: Option<String>,
    /// Its notes. Drover keeps the ownership mark on a line after them.
    #[schemars(length(max = 7800), extend("default" = ""))]
    description: Option<String>,
    /// Its tags, as a list or as one text. Case and order make no difference.
    #[schemars(extend("default" = []))]
    tags: Option<Vec<String>>,
    /// How many cores it sees. Without this, all of the host's.
    #[schemars(range(min = 1, max = 8192))]
    cores: Option<u32>,
    /// How many cores' worth of time it may use; 0 for no limit.
    #[schemars(range(min = 0, max = 8192), extend("default" = 0))]
    cpulimit: Option<f64>,
    /// Its weight against other guests when cores are short.
    #[schemars(range(max = 500_000))]
    cpuunits: Option<u32>,
    /// Its memory, in MiB.
    #[schemars(range(min = 16), extend("default" = 512))]
    memory: Option<u32>,
    /// Its swap, in MiB.
    #[schemars(extend("default" = 512))]
    swap: Option<u32>,
    /// Its root volume. As text: `local-lvm:8`. Without it, 4 GiB on `storage`.
    #[schemars(extend("x-kept" = true, "x-shorthand" = true))]
    rootfs: Option<RootFs>,
    /// The storage for a full clone, or for a root volume that names none.
    #[schemars(extend("x-change" = "nothing"))]
    storage: Option<String>,
    /// A mount point, `mp0` to `mp255`. Removing one detaches its volume and keeps the data.
    #[schemars(extend("x-slots" = 256, "x-shorthand" = true))]
    mp: Option<MountPoint>,
    /// A network interface, `net0` to `net31`.
    #[schemars(extend("x-slots" = 32, "x-shorthand" = true))]
    net: Option<Interface>,
    /// Kernel features. All but `nesting` need a password login as root@pam.
    #[schemars(extend("x-kept" = true, "x-shorthand" = true))]
    features: Option<Features>,
    /// Its place in the order of starting and stopping with the node.
    #[schemars(extend("x-kept" = true, "x-shorthand" = true))]
    startup: Option<Startup>,
    /// Whether its root is an ordinary user on the host. Drover's default is the same on every version.
    #[schemars(extend("x-change" = "replace", "default" = true))]
    unprivileged: Option<bool>,
    /// Whether it starts when its node does.
    #[schemars(extend("default" = false))]
    onboot: Option<bool>,
    /// Proxmox's own protection against removal, which also binds other tools.
    #[schemars(extend("default" = false))]
    protection: Option<bool>,
    /// Its DNS servers. Without this, the host's.
    #[schemars(extend("default" = []))]
    nameserver: Option<Vec<String>>,
    /// Its DNS search domains. Without this, the host's.
    #[schemars(extend("default" = []))]
    searchdomain: Option<Vec<String>>,
    /// Its time zone, such as `Europe/Berlin` or `host`.
    timezone: Option<String>,
    /// Its distribution. Proxmox detects it if it is not given.
    #[schemars(extend("x-kept" = true))]
    ostype: Option<String>,
    /// Its processor architecture. Proxmox detects it if it is not given.
    #[schemars(extend("x-kept" = true))]
    arch: Option<String>,
    /// Whether it has a console device.
    #[schemars(extend("default" = true))]
    console: Option<bool>,
    /// How many terminals it has.
    #[schemars(range(max = 6), extend("default" = 2))]
    tty: Option<u32>,
    /// What the console attaches to.
    #[schemars(extend("enum" = ["shell", "console", "tty"], "default" = "tty"))]
    cmode: Option<String>,
    /// The resource pool to create it in. A later move is no difference, and a change here is refused.
    #[schemars(extend("x-change" = "birth", "x-kept" = true))]
    pool: Option<String>,
    /// Root's password.
    #[schemars(extend("x-change" = "birth", "x-sensitive" = true, "x-verbatim" = true))]
    password: Option<String>,
    /// Public keys for root, as a list or as lines of one text.
    #[schemars(rename = "ssh-public-keys", extend("x-change" = "birth", "default" = []))]
    ssh_public_keys: Option<Vec<String>>,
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
struct RootFs {
    /// The storage to create it on. A later move is no difference.
    #[schemars(extend("x-change" = "birth", "x-kept" = true))]
    storage: Option<String>,
    #[schemars(flatten)]
    volume: Volume,
}

#[derive(JsonSchema)]
struct MountPoint {
    /// Where it is mounted in the container.
    mp: String,
    /// The storage to create its volume on. A later move is no difference.
    #[schemars(extend("x-change" = "birth", "x-kept" = true))]
    storage: Option<String>,
    /// A path on the host to bind, in place of `storage` and `size`. It needs a password login as root@pam.
    #[schemars(extend("x-kept" = true))]
    volume: Option<String>,
    /// Whether backups include it.
    #[schemars(extend("default" = false))]
    backup: Option<bool>,
    #[schemars(flatten)]
    options: Volume,
}

#[derive(JsonSchema)]
struct Volume {
    /// Its size, such as `8G`; a plain number is GiB. It grows in place and never shrinks.
    #[schemars(extend("x-kept" = true))]
    size: Option<String>,
    /// Whether it has POSIX ACLs.
    acl: Option<bool>,
    /// Extra mount options, separated by `;`.
    mountoptions: Option<String>,
    /// Whether it has user quotas.
    #[schemars(extend("default" = false))]
    quota: Option<bool>,
    /// Whether storage replication includes it.
    #[schemars(extend("default" = true))]
    replicate: Option<bool>,
    /// Whether it is read-only.
    #[schemars(extend("default" = false))]
    ro: Option<bool>,
    /// Whether it is there on every node.
    #[schemars(extend("default" = false))]
    shared: Option<bool>,
}

#[derive(JsonSchema)]
struct Interface {
    /// Its name in the container, such as `eth0`.
    name: String,
    /// The bridge to attach it to.
    bridge: Option<String>,
    /// Its MAC address. Proxmox makes one up if none is given, and Drover keeps that.
    #[schemars(extend("x-kept" = true))]
    hwaddr: Option<String>,
    /// An IPv4 address with its prefix length, `dhcp` or `manual`.
    ip: Option<String>,
    /// The IPv4 gateway.
    gw: Option<String>,
    /// An IPv6 address with its prefix length, `auto`, `dhcp` or `manual`.
    ip6: Option<String>,
    /// The IPv6 gateway.
    gw6: Option<String>,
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
    /// Its MTU.
    #[schemars(range(min = 64, max = 65535))]
    mtu: Option<u32>,
    /// Its rate limit, in megabytes a second.
    #[schemars(range(min = 0))]
    rate: Option<f64>,
    /// Its type.
    #[schemars(rename = "type", extend("enum" = ["veth"], "default" = "veth"))]
    kind: Option<String>,
}

#[derive(JsonSchema)]
struct Features {
    /// Allow containers inside it. Recent versions of systemd need this.
    #[schemars(extend("default" = false))]
    nesting: Option<bool>,
    /// Allow the `keyctl` system call.
    #[schemars(extend("default" = false))]
    keyctl: Option<bool>,
    /// Allow FUSE file systems.
    #[schemars(extend("default" = false))]
    fuse: Option<bool>,
    /// Allow making device nodes.
    #[schemars(extend("default" = false))]
    mknod: Option<bool>,
    /// Mount `/sys` writable.
    #[schemars(extend("default" = false))]
    force_rw_sys: Option<bool>,
    /// The file system types that it may mount, separated by `;`.
    mount: Option<String>,
}
