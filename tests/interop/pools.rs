//! What a pool must not lose, drain or buy, on real Nomad. Only the timers are shorter than by default.

use std::{fs, process::Child};

use serde_json::{Value, json};

use super::agents::{Agents, STATIC};
use crate::support::*;

/// Several cooldowns.
const A_WHILE: u64 = 8;

/// Nomad, the simulators and a supervisor, with one pool.
struct Rig {
    _supervisor: Supervisor,
    agents: Agents,
    sandbox: Sandbox,
}

impl Rig {
    fn new(spec: &str) -> Self {
        let (agents, sandbox) = (Agents::start(), Sandbox::new());
        sandbox.append("drover.toml", &agents.provider());
        let rig = Self { _supervisor: sandbox.supervise("run"), agents, sandbox };
        rig.declare(spec);
        rig.sandbox.ok("apply -f pool.yaml --yes");
        rig
    }

    fn declare(&self, spec: &str) {
        self.sandbox.write("pool.yaml", pool(&format!("cooldown: 2s, scale_out_cooldown: 1s, {spec}")));
    }

    fn submit(&self, id: &str, kind: &str, group: Value, memory: u32) {
        self.agents.submit_group(id, kind, group, json!({"Resources": {"CPU": 100, "MemoryMB": memory}}));
    }

    fn stop(&self, id: &str) {
        self.agents.call(&format!("DELETE /job/{id}"), Value::Null);
    }

    fn status(&self) -> Value {
        self.sandbox.ok("pools --json").json()[0].take()
    }

    fn until_running(&mut self, count: usize) {
        self.agents.until(&self.sandbox, "the work runs", |agents| agents.running().len() == count);
    }

    #[track_caller]
    fn until_said(&mut self, wanted: &str) {
        let sandbox = &self.sandbox;
        self.agents.until(sandbox, wanted, |_| {
            std::thread::sleep(std::time::Duration::from_millis(400));
            sandbox.ok("pools workers").stdout.contains(wanted)
        });
    }

    fn until_machines(&mut self, count: usize) {
        let sandbox = &self.sandbox;
        self.agents.until(sandbox, "the pool has its size", |_| sandbox.cloud.machines().len() == count);
    }

    fn until_exit(&mut self, mut command: Child) -> Output {
        self.agents.until(&self.sandbox, "the command ends", |_| command.try_wait().unwrap().is_some());
        Output::of(command)
    }

    fn pass(&mut self, seconds: u64) {
        self.agents.pass(&self.sandbox, seconds);
    }

    /// How many machines have been made and deleted, and how many of the nodes have been drained.
    fn counts(&self) -> [usize; 3] {
        let drained = self.agents.list("/nodes").into_iter().filter(|node| node["LastDrain"].is_object());
        [self.sandbox.cloud.count("POST /servers"), self.sandbox.cloud.count("DELETE *"), drained.count()]
    }
}

fn constraint(attribute: &str, operand: &str, value: &str) -> Value {
    json!([{"LTarget": format!("${{{attribute}}}"), "Operand": operand, "RTarget": value}])
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn batch_work_outlasts_shrinking_and_a_roll_that_can_be_paused() {
    let mut rig = Rig::new("");
    rig.submit("report", "batch", json!({}), 100);
    rig.until_running(1);
    rig.submit("sweep", "sysbatch", json!({}), 100);
    rig.until_running(2);
    rig.agents.join(STATIC);
    rig.pass(A_WHILE);
    assert_has(rig.sandbox.run("scale workers 0").exits(1).stderr, "the batch work default/report/main");

    rig.declare(&format!("sources: [{}]", CLOUD.replace("cx23", "cx33")));
    let rolling = rig.sandbox.spawn("apply -f pool.yaml --yes --allow-destroy");
    rig.until_said("the roll waits while it has the batch work");
    rig.sandbox.ok("scale workers --pause");
    assert!(rig.agents.list("/nodes").iter().all(|node| node["SchedulingEligibility"] == "eligible"));
    rig.until_exit(rolling).exits(1);
    rig.sandbox.ok("scale workers --resume");
    rig.stop("report");
    rig.pass(A_WHILE);
    let sweeps =
        rig.agents.running().into_iter().filter(|one| one["JobID"] == "sweep" && one["NodeName"] != STATIC);
    assert!(sweeps.count() > 0 && rig.sandbox.cloud.machines()[0]["server_type"] == "cx23");
    rig.stop("sweep");
    rig.until_machines(0);
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn host_volumes_keep_their_node() {
    let mut rig = Rig::new("");
    let traits = json!({"host_volume": [{"pg": [{"path": rig.agents.folder.path()}]}]});
    rig.agents.traits.insert("cx23", traits.clone());
    rig.submit("db", "service", json!({"Volumes": {"data": {"Type": "host", "Source": "pg"}}}), 100);
    rig.until_running(1);
    let node = rig.agents.running()[0]["NodeID"].clone();
    rig.agents.join_with(STATIC, &traits);
    rig.pass(A_WHILE);
    rig.until_said("it has the data of default/db/main in the host volume pg");

    let modes = json!([{"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]);
    let volume =
        json!({"Name": "scratch", "PluginID": "mkdir", "NodeID": node, "RequestedCapabilities": modes});
    rig.agents.call("PUT /volume/host/create", json!({"Volume": volume}));
    rig.until_said("the dynamic host volume scratch");
    rig.stop("db");
    rig.pass(A_WHILE);
    assert_eq!(rig.counts(), [1, 0, 0]);
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn a_migrating_disk_arrives_whole_before_its_machine_goes() {
    let mut rig = Rig::new("");
    let script = "[ -e $NOMAD_ALLOC_DIR/data/0 ] && touch $NOMAD_ALLOC_DIR/data/moved; \
                  [ -e $NOMAD_ALLOC_DIR/data/0 ] || for n in $(seq 0 199); do head -c 1000000 /dev/zero > $NOMAD_ALLOC_DIR/data/$n; done; \
                  exec sleep 600";
    let task = json!({"Config": {"command": "/bin/sh", "args": ["-c", script]}});
    rig.agents.submit_group(
        "queue",
        "service",
        json!({"EphemeralDisk": {"Sticky": true, "Migrate": true, "SizeMB": 300}}),
        task,
    );
    rig.until_running(1);
    let files = |agents: &Agents| {
        let folder = agents.running().first().map(|one| agents.folder_of(one).join("alloc/data"));
        folder.and_then(|folder| fs::read_dir(folder).ok()).map_or(0, Iterator::count)
    };
    rig.agents.until(&rig.sandbox, "it has its data", |agents| files(agents) == 200);
    rig.agents.join(STATIC);
    rig.until_machines(0);
    assert_eq!((&rig.agents.running()[0]["NodeName"], files(&rig.agents)), (&json!(STATIC), 201));
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn work_that_cannot_share_a_node_is_left_on_two() {
    let mut rig = Rig::new("min: 2");
    // A port is given out once for each address, and loopback may have two.
    rig.agents.traits.insert("cx23", json!({"host_network": [{"v4": [{"cidr": "127.0.0.1/32"}]}]}));
    rig.agents.until(&rig.sandbox, "both have joined", |agents| {
        agents.list("/nodes?filter=Status==ready").len() == 2
    });
    let disk =
        rig.agents.list("/nodes?resources=true")[0]["NodeResources"]["Disk"]["DiskMB"].as_u64().unwrap();
    let cases = [
        (
            json!({"Networks": [{"ReservedPorts": [{"Label": "http", "Value": 23_456, "HostNetwork": "v4"}]}]}),
            "port 23456",
        ),
        (json!({"EphemeralDisk": {"SizeMB": disk * 6 / 10}}), "MiB of disk"),
        (
            json!({"Count": 2, "Constraints": constraint("meta.server", "distinct_property", "")}),
            "a value of meta.server",
        ),
    ];
    for (number, (group, cause)) in cases.into_iter().enumerate() {
        let jobs: &[&str] = if group["Count"] == 2 { &["a"] } else { &["a", "b"] };
        let jobs: Vec<String> = jobs.iter().map(|job| format!("{job}{number}")).collect();
        for job in &jobs {
            rig.submit(job, "service", group.clone(), 100);
        }
        rig.until_running(2);
        for min in [0, 2] {
            rig.declare(&format!("min: {min}"));
            rig.sandbox.ok("apply -f pool.yaml --yes");
            if min == 0 {
                rig.pass(5);
                assert_has(rig.sandbox.run("scale workers 1").exits(1).stderr, cause);
            }
        }
        for job in &jobs {
            rig.stop(job);
        }
        rig.until_running(0);
    }
    assert_eq!(rig.counts(), [2, 0, 0]);
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn a_drain_whose_work_blocks_on_what_cannot_be_judged_is_undone_once() {
    let mut rig = Rig::new("");
    rig.agents.traits.insert("cx23", json!({"meta": {"network": "default"}}));
    let network = json!([{"DynamicPorts": [{"Label": "http", "HostNetwork": "${meta.network}"}]}]);
    rig.submit("web", "service", json!({"Networks": network}), 100);
    rig.until_running(1);
    rig.agents.join(STATIC);
    rig.until_said("no work is moved until the work or the nodes change");
    rig.until_running(1);
    rig.pass(A_WHILE);
    assert_eq!((rig.counts(), rig.agents.list("/allocations").len()), ([1, 0, 1], 2));
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn a_template_is_known_without_its_last_nodes_system_jobs_and_meta() {
    let mut rig = Rig::new("");
    rig.submit("agent", "system", json!({}), 1270);
    rig.submit("small", "service", json!({}), 100);
    rig.until_running(2);
    let node = rig.agents.running()[0]["NodeID"].as_str().unwrap().to_owned();
    rig.agents
        .call(&format!("POST /client/metadata?node_id={node}"), json!({"Meta": {"maintenance": "true"}}));
    rig.agents.until(&rig.sandbox, "the server knows", |agents| {
        agents.call(&format!("GET /node/{node}"), Value::Null)["Meta"]["maintenance"] == "true"
    });
    // The drain begins while this is stopping.
    let stubborn = json!({"command": "/bin/sh", "args": ["-c", "trap '' TERM INT; exec sleep 600"]});
    rig.agents.submit("slow", "service", 1, json!({"Config": stubborn, "Resources": {"MemoryMB": 100}}));
    rig.until_running(3);
    rig.stop("small");
    rig.stop("slow");
    rig.until_machines(0);

    rig.submit("web", "service", json!({"Constraints": constraint("meta.maintenance", "!=", "true")}), 3000);
    rig.until_said("it needs 3000 MiB of memory, with 2730 free");
    rig.stop("agent");
    rig.until_running(1);
    assert_eq!(rig.counts()[..2], [2, 1]);
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn no_more_than_one_machine_of_a_source_is_bought_for_work_that_cannot_run_there() {
    let larger = CLOUD.replace("cx23", "cx33");
    let mut rig = Rig::new("");
    rig.agents.traits.insert("cx33", json!({"meta": {"disk": "nvme-2"}}));
    rig.agents.submit("cores", "service", 3, json!({"Resources": {"Cores": 4, "MemoryMB": 100}}));
    rig.until_said("it needs 4 cores, with 2 free");
    rig.stop("cores");
    rig.submit("large", "service", json!({"Count": 5}), 4050);
    rig.until_said("it needs 4050 MiB of memory, with 4000 free");
    let version = constraint("attr.nomad.version", "version", ">= 9.0");
    rig.submit("future", "service", json!({"Count": 8, "Constraints": version}), 3000);
    rig.until_said("it needs the constraint `${attr.nomad.version} version >= 9.0`");
    assert_eq!((rig.counts()[0], &rig.status()["refused"]), (1, &json!(13)));
    rig.stop("large");
    rig.stop("future");

    rig.declare(&format!("sources: [{CLOUD}, {larger}]"));
    rig.sandbox.ok("apply -f pool.yaml --yes");
    rig.submit(
        "fast",
        "service",
        json!({"Constraints": constraint("meta.disk", "regexp", "^nvme-[0-9]+$")}),
        3000,
    );
    rig.until_running(1);
    assert_eq!(rig.counts()[0], 2);
    assert_has(rig.sandbox.ok("pools workers").stdout, "hetzner.server cx33 fsn1");
    let member = rig.agents.running()[0]["NodeName"].as_str().unwrap().to_owned();
    assert_eq!(rig.sandbox.ok(&format!("show {member} --json")).json()["kind"], "hetzner.server");
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn neither_a_misspelt_attribute_nor_a_lost_link_deletes_a_machine() {
    let spec = "min: 2, max: 2, join_timeout: 12s";
    let mut rig = Rig::new(spec);
    rig.submit("web", "service", json!({"Count": 2}), 3000);
    rig.until_running(2);
    rig.declare(&format!("{spec}, nomad: {{ node_attribute: meta.misspelt }}"));
    rig.sandbox.ok("apply -f pool.yaml --yes");
    rig.pass(15);
    rig.until_said("check `node_attribute`");
    rig.declare(spec);
    rig.sandbox.ok("apply -f pool.yaml --yes");

    rig.agents.set_link_down(true);
    rig.until_said("did not join Nomad within 12s");
    rig.pass(5);
    assert_has(rig.status()["reason"].to_string(), "2 of its 2 machines have fallen silent");
    assert_eq!(rig.counts(), [3, 0, 0]);
}

#[test]
#[ignore = "needs Nomad: run `just interop`"]
fn a_protected_member_is_passed_over_and_a_disconnected_one_goes_by_force() {
    let mut rig = Rig::new("nomad: { autoscale: false }");
    rig.sandbox.ok("scale workers 2");
    rig.agents.until(&rig.sandbox, "both have joined", |agents| {
        agents.list("/nodes?filter=Status==ready").len() == 2
    });
    let protected = rig.sandbox.cloud.machines().remove(1);
    let protect = |rig: &Rig, on: bool| {
        let fields = json!({"protection": {"delete": on, "rebuild": on}});
        rig.sandbox.cloud.order(json!({"do": "edit", "id": protected["id"], "fields": fields}));
    };
    protect(&rig, true);
    rig.sandbox.ok("scale workers 1");
    rig.until_machines(1);
    assert_eq!(rig.sandbox.cloud.machines()[0]["id"], protected["id"]);
    protect(&rig, false);

    rig.submit("web", "service", json!({"Disconnect": {"LostAfter": 3_600_000_000_000_u64}}), 100);
    rig.until_running(1);
    rig.agents.set_link_down(true);
    rig.until_said("on its disconnected node");
    assert_eq!(rig.status()["state"], "degraded");
    let remove = format!("scale workers --remove {}", protected["name"].as_str().unwrap());
    rig.sandbox.run(&remove).exits(1);
    rig.sandbox.ok(&format!("{remove} --force"));
    assert!(rig.sandbox.cloud.machines().is_empty());
}
