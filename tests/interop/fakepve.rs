//! Our Proxmox client against `fakepve`.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use serde_json::json;

use crate::support::*;

/// `fakepve`, an independent imitation of Proxmox, on loopback.
struct FakePve {
    process: Child,
    url: String,
}

impl FakePve {
    fn start(sandbox: &Sandbox) -> Self {
        let mut process = super::python("serve_fakepve.py")
            .arg(TOKEN)
            .arg(sandbox.path("fakepve"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(process.stdout.as_mut().unwrap())
            .lines()
            .map(Result::unwrap)
            .find(|line| line.starts_with("https://"));
        Self { url: url.expect("fakepve did not start"), process }
    }
}

impl Drop for FakePve {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn lifecycle(login: &str) {
    let sandbox = Sandbox::new();
    let pve = FakePve::start(&sandbox);
    sandbox.write(
        "drover.toml",
        format!("[providers.pve]\ntype = \"proxmox\"\nendpoint = \"{}\"\n{login}\n", pve.url),
    );
    let apply = |spec: &str| {
        sandbox.write(
            "shop.yaml",
            stack(&[container("db", spec, ""), container("ct", "node: pve2", "count: 3")]),
        );
        let done = sandbox.ok("apply -f shop.yaml --yes --allow-destroy").stdout;
        sandbox.ok("plan -f shop.yaml --detailed-exitcode");
        (done, sandbox.ok("show db --json").json())
    };
    let first = format!(
        "cores: 2, description: web, tags: \"Zeta, alpha\", mp0: \"local-lvm:1,mp=/data\", ssh-public-keys: \"{KEY_A}\""
    );
    let (done, born) = apply(&first);
    assert_has(done, "4 created");
    assert_eq!((&born["status"], &born["spec"]["tags"]), (&json!("running"), &json!(["alpha", "zeta"])));

    let second = format!(
        "memory: 1024, cpulimit: 1.5, rootfs: \"local-lvm:12\", mp0: \"local-lvm:2,mp=/data\", features: {{ nesting: true }}, \
         net0: \"name=eth0,bridge=vmbr0,ip=10.0.0.5/24,tag=7\", ssh-public-keys: \"{KEY_A}\""
    );
    let (done, changed) = apply(&second);
    assert_has(done, "1 updated");
    assert_eq!(changed["spec"]["net0"]["hwaddr"], born["spec"]["net0"]["hwaddr"]);
    assert_eq!(
        (&changed["spec"]["rootfs"]["size"], &changed["spec"]["mp0"]["volume"]),
        (&json!("12G"), &born["spec"]["mp0"]["volume"])
    );
    assert_eq!(
        changed["outputs"],
        json!({"ipv4": "10.0.0.5", "addresses": ["10.0.0.5"], "pending": ["features"]})
    );
    assert_eq!(apply(&format!("{second}, running: false")).1["status"], "stopped");

    std::fs::remove_dir_all(sandbox.path(".drover")).unwrap();
    assert_has(apply(&format!("{second}, running: false")).0, "4 adopted");
    assert_eq!(apply(&second).1["status"], "running");
    assert_has(apply("vmid: 500, running: false").0, "1 replaced");
    assert_has(sandbox.ok("destroy -f shop.yaml --yes").stdout, "4 deleted");
    assert_eq!(sandbox.ok("ls --json").json(), json!([]));
}

#[test]
#[ignore = "needs fakepve: run `just interop`"]
fn the_container_lifecycle_passes_against_fakepve_with_a_token() {
    lifecycle(&format!("token = \"{TOKEN}\"\nca_file = \"fakepve/ca.pem\""));
}

#[test]
#[ignore = "needs fakepve: run `just interop`"]
fn the_container_lifecycle_passes_against_fakepve_with_a_password() {
    lifecycle("username = \"root@pam\"\npassword = \"secret\"\ninsecure = true");
}

/// It does not resize a VM's disks.
#[test]
#[ignore = "needs fakepve: run `just interop`"]
fn vms_and_containers_are_cloned_changed_and_deleted_against_fakepve() {
    let sandbox = Sandbox::new();
    let pve = FakePve::start(&sandbox);
    let settings = format!("endpoint = \"{}\"\ntoken = \"{TOKEN}\"\nca_file = \"fakepve/ca.pem\"", pve.url);
    sandbox.write("drover.toml", format!("[providers.pve]\ntype = \"proxmox\"\n{settings}\n"));
    let apply = |spec: &str| {
        let source = container("base", "vmid: 800, running: false", "");
        let copy = container("copy", "ostemplate: ~, template: \"${base.id}\", rootfs: { size: 9G }", "");
        sandbox.write("shop.yaml", stack(&[vm("app", spec, ""), source, copy]));
        sandbox.ok("apply -f shop.yaml --yes");
        sandbox.ok("plan -f shop.yaml --detailed-exitcode");
        sandbox.ok("show app --json").json()
    };
    let first =
        format!("cores: 2, ciuser: ops, sshkeys: \"{KEY_A}\", ipconfig0: ip=dhcp, net0: {{ tag: 7 }}");
    let born = apply(&first);
    assert_eq!((&born["status"], &born["spec"]["sshkeys"]), (&json!("running"), &json!([KEY_A])));
    let changed = apply("memory: 4096, net0: { tag: 8 }, running: false");
    assert_eq!(changed["spec"]["net0"]["macaddr"], born["spec"]["net0"]["macaddr"]);
    assert_eq!((&changed["status"], &changed["spec"]["memory"]), (&json!("stopped"), &json!(4096)));
    assert_has(sandbox.ok("destroy -f shop.yaml --yes").stdout, "3 deleted");
}
