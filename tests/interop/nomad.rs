//! Pools, waits and the autoscaler's plugin, with real Nomad.

use std::{fs::File, path::Path, process::Command};

use serde_json::{Value, json};

use super::{
    agents::{Agents, ports},
    succeed, tool,
};
use crate::support::*;

fn sandbox(agents: &Agents) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.append("drover.toml", &agents.provider());
    sandbox
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn a_job_grows_an_empty_pool_across_providers_which_drains_to_zero_when_it_stops() {
    let mut agents = Agents::start();
    let sandbox = sandbox(&agents);
    sandbox.write(
        "pool.yaml",
        pool(&format!("cooldown: 3s, sources: [{}, {CLOUD}]", OFFICE.replace("max: 2", "max: 1"))),
    );
    let _supervisor = sandbox.supervise("run");
    sandbox.ok("apply -f pool.yaml --yes");
    agents.submit("huge", "service", 1, json!({"Resources": {"MemoryMB": 100_000}}));
    agents.submit("web", "service", 2, json!({}));
    agents.until(&sandbox, "the job runs", |agents| agents.running().len() == 2);
    assert_eq!((sandbox.office.machines().len(), sandbox.cloud.machines().len()), (1, 1));
    assert_has(sandbox.ok("pools").stdout, "the work needs 2 machines");
    assert_eq!(sandbox.ok("ls --kind nomad.node --refresh --json").json().as_array().unwrap().len(), 2);

    agents.call("DELETE /job/web", Value::Null);
    agents.until(&sandbox, "the pool is empty", |agents| {
        sandbox.office.machines().is_empty()
            && sandbox.cloud.machines().is_empty()
            && agents.list("/nodes").is_empty()
    });
    assert_eq!([sandbox.cloud.count("POST /servers"), sandbox.office.count("POST */clone")], [1, 1]);
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn a_kill_in_mid_drain_ends_in_that_one_server_deleted_after_its_task_has_stopped() {
    let mut agents = Agents::start();
    let sandbox = sandbox(&agents);
    let supervisor = sandbox.supervise("run");
    cut_a_drain(&mut agents, &sandbox, || {
        drop(supervisor);
        assert_eq!(sandbox.cloud.count("DELETE *"), 0);
        sandbox.supervise("run")
    });
}

/// Has the supervisor that is running begin a drain, calls `cut`, and sees the drain to its end.
pub fn cut_a_drain<T>(agents: &mut Agents, sandbox: &Sandbox, cut: impl FnOnce() -> T) {
    sandbox.write("pool.yaml", pool("nomad: { autoscale: false, node_drain_deadline: 2s }"));
    sandbox.ok("apply -f pool.yaml --yes");
    sandbox.ok("scale workers 2");
    agents.until(sandbox, "both have joined", |agents| agents.list("/nodes?filter=Status==ready").len() == 2);
    let stubborn = json!({"command": "/bin/sh", "args": ["-c", "trap '' TERM INT; exec sleep 600"]});
    agents.submit("stubborn", "batch", 2, json!({"Config": stubborn, "KillTimeout": 8_000_000_000_u64}));
    agents.until(sandbox, "the job runs", |agents| agents.running().len() == 2);

    let scaling = sandbox.spawn("scale workers 1 --force");
    let leaving =
        || agents.list("/nodes").into_iter().find(|node| node["SchedulingEligibility"] == "ineligible");
    let drained = eventually("a drain has begun", leaving)["Name"].clone();
    let _successor = cut();
    Output::of(scaling).exits(1);
    agents.until(sandbox, "the node is purged", |agents| agents.list("/nodes").len() == 1);
    let (servers, nodes) = (sandbox.cloud.machines(), agents.list("/nodes"));
    assert_eq!(
        (servers.len(), sandbox.cloud.count("DELETE *"), &nodes[0]["LastDrain"]),
        (1, 1, &Value::Null)
    );
    assert_ne!(servers[0]["name"], drained);
}

#[test]
#[ignore = "needs Nomad and Go: run `just interop`"]
fn a_csi_plugin_is_waited_for_from_absent_until_a_volume_can_be_made() {
    let mut agents = Agents::start();
    let sandbox = sandbox(&agents);
    agents.join("one");
    assert_has(
        sandbox.run("wait nomad.csi_plugin demo --timeout 1s").exits(1).stderr,
        "Nomad has no such plugin",
    );
    let mut waiting = sandbox.spawn("wait nomad.csi_plugin demo --for healthy --timeout 4m --json");
    let (program, source) = (
        agents.folder.path().join("csi"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/csi.go"),
    );
    succeed(Command::new("go").env("CGO_ENABLED", "0").args(["build", "-o"]).arg(&program).arg(source));
    let task = |role: &str| json!({"Config": {"command": program}, "Resources": {"MemoryMB": 100}, "CSIPluginConfig": {"ID": "demo", "Type": role}});
    agents.submit("nodes", "system", 1, task("node"));
    sandbox.ok("wait nomad.csi_plugin demo --for registered --timeout 2m");
    assert_has(
        sandbox.run("wait nomad.csi_plugin demo --timeout 2s").exits(1).stderr,
        "controllers 0/0 (it needs one), nodes 1/1",
    );
    assert!(waiting.try_wait().unwrap().is_none());

    agents.submit("controller", "service", 1, task("controller"));
    let outputs = Output::of(waiting).exits(0).json()["outputs"].take();
    assert_eq!(
        [&outputs["plugin_provider"], &outputs["controllers_healthy"], &outputs["nodes"][0]["healthy"]],
        [&json!("csi.example"), &json!(1), &json!(true)]
    );
    let modes = json!([{"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]);
    agents.call("PUT /volume/csi/data/create", json!({"Volumes": [{"ID": "data", "Name": "data", "PluginID": "demo", "RequestedCapabilities": modes}]}));
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn nomads_own_variables_reach_a_cluster_with_acls_and_mutual_tls() {
    let ((agents, variables), sandbox) = (Agents::guarded(), Sandbox::new());
    std::fs::remove_file(sandbox.path("drover.toml")).unwrap();
    let run = |token: &str, without: &str, line: &str| {
        let mut command = sandbox.command(line);
        command
            .envs(variables.iter().filter(|(name, _)| !name.starts_with(without)).cloned())
            .env("NOMAD_TOKEN", token);
        Output::of(command.spawn().unwrap())
    };
    let token = |name: &str, rules: &str| {
        std::fs::write(agents.folder.path().join("policy.hcl"), rules).unwrap();
        agents.secret(&variables, &format!("acl policy apply {name} policy.hcl"));
        agents.secret(&variables, &format!("acl token create -json -policy {name}")).unwrap()
    };
    let (least, reader) = (
        token("least", include_str!("../../config/nomad-policy.hcl")),
        token("reader", "node { policy = \"read\" }"),
    );
    assert_has(run(&least, "-", "doctor").exits(0).stdout, "all that pools and waits need");
    assert_has(
        run(&reader, "-", "doctor").stdout,
        "lacks `node { policy = \"write\" }` to drain, `plugin { policy = \"read\" }`, `namespace",
    );
    run(&least, "-", "ls").exits(0);
    assert_has(
        run(&reader, "-", "wait nomad.csi_plugin demo --timeout 1h").exits(1).stderr,
        "Permission denied (403)",
    );
    assert_has(run(&least, "NOMAD_CACERT", "ls").exits(1).stderr, "certificate");
    assert_has(run(&least, "NOMAD_CLIENT", "ls").exits(1).stderr, "cert_file");
}

struct Autoscaler(std::process::Child);

impl Drop for Autoscaler {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs Nomad and its autoscaler: run `just interop`"]
fn the_real_autoscaler_scales_out_in_and_as_a_dry_run_through_the_plugin() {
    let mut agents = Agents::start();
    let sandbox = sandbox(&agents);
    sandbox.write("key.yaml", stack(&[key("admin", "", "")]));
    sandbox.ok("apply -f key.yaml --yes");
    std::fs::create_dir(sandbox.path("plugins")).unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_drover")).with_file_name("hcloud-server");
    std::fs::copy(built, sandbox.path("plugins/hcloud-server")).expect("run this with `--workspace`");
    let [port] = ports();
    sandbox.write(
        "agent.hcl",
        format!(
            r#"
        http {{
          bind_address = "127.0.0.1"
          bind_port = {port}
        }}
        nomad {{ address = "{}" }}
        target "hcloud-server" {{
          driver = "hcloud-server"
          config = {{ hcloud_token = "{TOKEN}", hcloud_node_attr_id = "meta.server" }}
        }}"#,
            agents.url
        ),
    );
    let start = |count: u32, dry_run: bool| {
        sandbox.write(
            "policies/workers.hcl",
            format!(
                r##"
            scaling "workers" {{
              enabled = true
              max = 5
              policy {{
                evaluation_interval = "2s"
                cooldown = "2s"
                check "fixed" {{
                  strategy "fixed-value" {{ value = {count} }}
                }}
                target "hcloud-server" {{
                  dry-run = "{dry_run}"
                  node_class = "worker"
                  node_purge = "true"
                  hcloud_group_id = "workers"
                  hcloud_location = "fsn1"
                  hcloud_server_type = "cx23"
                  hcloud_image = "ubuntu-24.04"
                  hcloud_ssh_keys = "admin"
                  hcloud_user_data = "#cloud-config"
                }}
              }}
            }}"##
            ),
        );
        let (log, mut command) =
            (File::create(sandbox.path("run.log")).unwrap(), Command::new(tool("go/nomad-autoscaler")));
        command
            .env_clear()
            .env("CHECKPOINT_DISABLE", "1")
            .env("TMPDIR", sandbox.path(""))
            .env("HCLOUD_ENDPOINT", sandbox.cloud_server.url());
        command.current_dir(sandbox.path("")).args(
            "agent -config agent.hcl -policy-dir policies -plugin-dir plugins -log-level debug".split(' '),
        );
        Autoscaler(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    };
    let autoscaler = start(2, true);
    agents.until(&sandbox, "it has had a dry run", |_| sandbox.read("run.log").contains("cooldown"));
    assert_has(sandbox.read("run.log"), "dry-run");
    assert_eq!(sandbox.cloud.writes(), ["POST /ssh_keys"]);
    drop(autoscaler);

    let autoscaler = start(2, false);
    agents.until(&sandbox, "two have joined", |agents| agents.list("/nodes?filter=Status==ready").len() == 2);
    agents.submit("web", "service", 1, json!({}));
    agents.until(&sandbox, "the job runs", |agents| agents.running().len() == 1);
    let busy = agents.running()[0]["NodeName"].clone();
    drop(autoscaler);

    let _autoscaler = start(1, false);
    agents.until(&sandbox, "one is purged", |agents| agents.list("/nodes").len() == 1);
    let names: Vec<Value> = sandbox.cloud.machines().iter().map(|server| server["name"].clone()).collect();
    assert_eq!((names, sandbox.cloud.count("POST /servers")), (vec![busy], 2));
}
