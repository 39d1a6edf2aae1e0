//! Harnesses, and pieces of manifests.

mod cluster;
mod process;
mod sandbox;
mod supervisor;
mod world;

pub use cluster::{CLOUD, OFFICE, pool};
pub use process::{install, is_running};
pub use sandbox::{Output, Sandbox};
pub use supervisor::{API_TOKEN, Supervisor, eventually, signal};
pub use world::{
    World, confirm_gone, destroy_taking_over, pass, simulate, simulate_live, simulate_with, take_over,
};

pub const TOKEN: &str = "ci@pve!test=sim-token-5ecret";
pub const TEMPLATE: &str = "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst";
pub const KEY_A: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh a@test";
pub const KEY_B: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJi b@test";

/// A manifest of stack `shop`.
pub fn stack(entries: &[String]) -> String {
    format!(
        "stack: shop\nresources:\n{}",
        if entries.is_empty() { "  {}\n".to_owned() } else { entries.concat() }
    )
}

/// One entry. `spec` overrides `defaults`, and `meta` holds keys such as `count`. All are YAML flow pairs.
fn entry(name: &str, kind: &str, defaults: &str, spec: &str, meta: &str) -> String {
    format!("  {name}: {{ kind: {kind}, spec: {{ <<: {{ {defaults} }}, {spec} }}, {meta} }}\n")
}

fn own_name(name: &str, meta: &str) -> String {
    if meta.contains("count") { format!("\"{name}-${{index}}\"") } else { name.to_owned() }
}

pub fn server(name: &str, spec: &str, meta: &str) -> String {
    let defaults =
        format!("name: {}, server_type: cx23, image: ubuntu-24.04, location: fsn1", own_name(name, meta));
    entry(name, "hetzner.server", &defaults, spec, meta)
}

pub fn key(name: &str, spec: &str, meta: &str) -> String {
    entry(name, "hetzner.ssh_key", &format!("name: {name}, public_key: \"{KEY_A}\""), spec, meta)
}

pub fn container(name: &str, spec: &str, meta: &str) -> String {
    let defaults = format!(
        "node: pve1, hostname: {}, ostemplate: \"{TEMPLATE}\", rootfs: {{ storage: local-lvm, size: 8G }}, \
         net0: {{ name: eth0, bridge: vmbr0, ip: dhcp }}",
        own_name(name, meta)
    );
    entry(name, "proxmox.lxc", &defaults, spec, meta)
}

pub fn vm(name: &str, spec: &str, meta: &str) -> String {
    entry(
        name,
        "proxmox.vm",
        &format!("node: pve1, name: {}, template: 9000", own_name(name, meta)),
        spec,
        meta,
    )
}

/// An entry of one of Hetzner's other kinds, such as `network`.
pub fn hetzner(kind: &str, name: &str, spec: &str, meta: &str) -> String {
    let defaults = match kind {
        "network" => "ip_range: 10.0.0.0/16, subnets: [{ ip_range: 10.0.1.0/24, network_zone: eu-central }]",
        "firewall" => "rules: [{ direction: in, protocol: tcp, port: 22, source_ips: [0.0.0.0/0] }]",
        "volume" => "size: 10, location: fsn1",
        "floating_ip" => "home_location: fsn1",
        "load_balancer" => "load_balancer_type: lb11, location: fsn1, services: [{ protocol: http }]",
        _ => "",
    };
    entry(
        name,
        &format!("hetzner.{kind}"),
        &format!("name: {}, {defaults}", own_name(name, meta)),
        spec,
        meta,
    )
}

/// An entry of one of Metal's kinds.
pub fn metal(kind: &str, name: &str, spec: &str, meta: &str) -> String {
    let device = format!(
        "hostname: {}, plan: c3.small.x86, operating_system: ubuntu_24_04, metro: da",
        own_name(name, meta)
    );
    entry(name, &format!("metal.{kind}"), if kind == "device" { &device } else { "metro: da" }, spec, meta)
}

/// `config/hybrid.yaml`, which has every kind of machine and all that goes with one.
pub const WHOLE: &str = include_str!("../../config/hybrid.yaml");

/// A key, two servers that use it, and two containers.
pub fn hybrid() -> String {
    stack(&[
        key("key", "", ""),
        server("web", "ssh_keys: [\"${key.id}\"]", "count: 2"),
        container("db", "", "count: 2"),
    ])
}

#[track_caller]
pub fn assert_has(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "`{wanted}` is not in:\n{text}");
}

/// The machines in a simulator's state.
pub trait Machines {
    fn machines(&self) -> Vec<serde_json::Value>;
    /// One collection of its state, such as `reservations`.
    fn all(&self, collection: &str) -> Vec<serde_json::Value>;
    /// How many requests were `METHOD /path`, in which one `*` stands for any text.
    fn count(&self, pattern: &str) -> usize;
    fn writes(&self) -> Vec<String>;
    fn order(&self, command: serde_json::Value);
}

impl Machines for drover_sim::Simulator {
    fn machines(&self) -> Vec<serde_json::Value> {
        let state = self.state();
        ["servers", "guests", "devices"].iter().find_map(|key| state[key].as_array()).unwrap().clone()
    }

    fn all(&self, collection: &str) -> Vec<serde_json::Value> {
        self.state()[collection].as_array().unwrap().clone()
    }

    fn count(&self, pattern: &str) -> usize {
        let matches = |line: &&String| {
            pattern
                .split_once('*')
                .map_or(*line == pattern, |(a, b)| line.starts_with(a) && line.ends_with(b))
        };
        self.requests().iter().filter(matches).count()
    }

    fn writes(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .filter(|line| {
                !line.starts_with("GET") && !line.ends_with("/ticket") && !line.ends_with("/exchange")
            })
            .collect()
    }

    fn order(&self, command: serde_json::Value) {
        self.control(command).unwrap();
    }
}
