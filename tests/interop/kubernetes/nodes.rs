//! Nodes, and the Lease.

use serde_json::{Value, json};

use super::{Rig, UNINITIALISED, server::LEASE, text};
use crate::support::*;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

fn addresses(node: &Value) -> String {
    let line = |address: &Value| format!("{}={}", text(&address["type"]), text(&address["address"]));
    node["status"]["addresses"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join(" ")
}

/// Its provider ID, type, region and zone. The beta labels have to agree.
fn identity(node: &Value) -> String {
    let pairs = [
        ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"),
        ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"),
        ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"),
    ];
    let labels = pairs.map(|(stable, beta)| {
        assert_eq!(node["metadata"]["labels"][stable], node["metadata"]["labels"][beta]);
        node["metadata"]["labels"][stable].as_str().unwrap_or("-")
    });
    format!("{} {}", text(&node["spec"]["providerID"]), labels.join(" "))
}

fn make_vm(rig: &Rig) -> Value {
    rig.sandbox.write(
        "vm.yaml",
        stack(&[vm("kube-1", "cores: 2, memory: 4096, ipconfig0: { ip: 10.1.0.5/24 }", "")]),
    );
    rig.sandbox.ok("apply --yes -f vm.yaml");
    rig.sandbox.ok("ls --json --kind proxmox.vm").json()[0].take()
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn one_cluster_has_nodes_of_all_three_providers_and_foreign_ones_that_are_never_touched() {
    let rig = Rig::new(0);
    let (Sandbox { cloud, office, metal, .. }, none) = (&rig.sandbox, json!({}));
    let (guest, server, device, old) =
        (make_vm(&rig), rig.server("cloud-1"), rig.device("metal-1"), rig.device("other-name"));
    (0..248).for_each(|number| drop(rig.device(&format!("filler-{number}"))));
    metal.order(json!({"do": "settings", "to": {"page_size": 10}}));
    metal.order(json!({"do": "fault", "request": "GET */devices", "effect": "error", "skip": 1}));
    let foreign = [
        rig.api.join("k3s", false, &json!({"spec": {"providerID": "k3s://x"}})),
        rig.api.join("robot", false, &json!({"spec": {"providerID": "hcloud://bm-7"}})),
        rig.api.join("elsewhere", false, &json!({"spec": {"providerID": "proxmox://another/777"}})),
        rig.api.join("bare", false, &json!({"spec": {"taints": []}})),
    ];
    let _supervisor = rig.sandbox.supervise("run");
    rig.api.join("cloud-1", true, &none);
    rig.api.join("metal-1", true, &none);
    rig.api.join(
        "vm",
        true,
        &json!({"status": {"nodeInfo": {"systemUUID": text(&guest["outputs"]["uuid"]).to_uppercase()}}}),
    );
    let provided = json!({"annotations": {"alpha.kubernetes.io/provided-node-ip": "10.9.0.1,fd00::1"}});
    rig.api.join(
        "packet",
        true,
        &json!({"metadata": provided, "spec": {"providerID": format!("packet://{}", text(&old["id"]))}}),
    );

    // A provider that fails on its second page holds up no other, and its Node is not "not found".
    let node = rig.initialised("cloud-1");
    assert_eq!(identity(&node), format!("hcloud://{} cx23 fsn1 fsn1-dc14", server["id"]));
    assert_eq!(
        addresses(&node),
        format!("ExternalIP={} Hostname=cloud-1", text(&server["public_net"]["ipv4"]["ip"]))
    );
    assert_eq!(identity(&rig.initialised("vm")), "proxmox://office/100 2VCPU-4GB office pve1");
    rig.told("metal-1", "Warning InitializationFailed its machine is not known yet");
    metal.order(json!({"do": "clear_faults"}));
    let (node, address) =
        (rig.initialised("metal-1"), |at: usize| text(&device["ip_addresses"][at]["address"]));
    assert_eq!(identity(&node), format!("equinixmetal://{} c3.small.x86 da -", text(&device["id"])));
    assert_eq!(
        addresses(&node),
        format!("InternalIP={} ExternalIP={} Hostname=metal-1", address(2), address(0))
    );
    assert!(
        addresses(&rig.initialised("packet"))
            .starts_with("InternalIP=10.9.0.1 InternalIP=fd00::1 ExternalIP=")
    );
    rig.told("metal-1", "Normal Synced");

    rig.server("twin");
    rig.device("twin");
    rig.api.join("twin", true, &none);
    rig.told("twin", "it could be any of hcloud://");
    assert!(rig.has_taint("twin", UNINITIALISED));

    // A migration changes nothing but what the guest reports.
    rig.set_ready("vm", false);
    office.order(json!({"do": "migrate", "vmid": 100, "node": "pve2"}));
    office.order(json!({"do": "edit", "vmid": 100, "config": {"ipconfig0": "ip=10.1.0.6/24"}}));
    rig.until(true, || addresses(&rig.node("vm")).starts_with("InternalIP=10.1.0.6"));
    assert!(identity(&rig.node("vm")).ends_with("office pve1") && !rig.has_taint("vm", SHUTDOWN));

    cloud.order(json!({"do": "edit", "id": server["id"], "fields": {"status": "off"}}));
    metal.order(json!({"do": "edit", "id": device["id"], "fields": {"state": "inactive"}}));
    for name in ["cloud-1", "metal-1"] {
        rig.set_ready(name, false);
        rig.until(true, || rig.has_taint(name, SHUTDOWN));
        rig.set_ready(name, true);
        rig.until(false, || rig.has_taint(name, SHUTDOWN));
    }

    cloud.order(json!({"do": "remove", "id": server["id"]}));
    metal.order(json!({"do": "remove", "id": device["id"]}));
    rig.settle();
    for name in ["cloud-1", "metal-1"] {
        rig.set_ready(name, false);
        rig.told(name, "Normal DeletingNode");
        assert_eq!(rig.node(name), Value::Null);
    }
    foreign.iter().for_each(|node| assert_eq!(rig.node(text(&node["metadata"]["name"])), *node));
    assert_eq!(metal.count("GET */bgp-config"), 0);
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn an_unready_node_goes_only_when_its_own_provider_confirms_it_and_costs_nothing_until_then() {
    let rig = Rig::new(0);
    let Sandbox { cloud, office, metal, .. } = &rig.sandbox;
    rig.configure("strict_node_ip = true");
    let (_, device) = (make_vm(&rig), rig.device("metal-1"));
    let servers: Vec<Value> = (0..20).map(|number| rig.server(&format!("cloud-{number}"))).collect();
    let names: Vec<&str> =
        servers.iter().map(|server| text(&server["name"])).chain(["kube-1", "metal-1"]).collect();
    names.iter().for_each(|name| drop(rig.api.join(name, false, &json!({}))));
    rig.server("vpn");
    rig.api.join(
        "vpn",
        false,
        &json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": "10.9.0.1"}}}),
    );
    let supervisor = rig.sandbox.supervise("run");
    names.iter().for_each(|name| drop(rig.initialised(name)));
    rig.told("vpn", "Warning InvalidNodeIP its node IP 10.9.0.1");
    assert!(rig.has_taint("vpn", UNINITIALISED));
    rig.settle();
    assert_eq!(cloud.count("GET /servers/*"), 0);

    let nodes = || rig.api.get("/api/v1/nodes")["items"].take();
    let before = nodes();
    cloud.order(json!({"do": "fault", "request": "GET /servers*", "effect": "error", "status": 429, "code": "rate_limit_exceeded"}));
    for (effect, status) in [("error", 401), ("error", 403), ("error", 500), ("hang", 0)] {
        office.order(json!({"do": "fault", "request": "GET *", "effect": effect, "status": status}));
        rig.settle();
        office.order(json!({"do": "clear_faults"}));
    }
    office.order(json!({"do": "blind", "on": true}));
    metal.order(json!({"do": "fault", "request": "GET /devices/*", "effect": "error", "status": 404, "message": "Not Found"}));
    metal.order(json!({"do": "remove", "id": device["id"]}));
    rig.told("metal-1", "is neither listed nor confirmed gone");
    rig.settle();
    assert_eq!(nodes(), before);

    office.order(json!({"do": "blind", "on": false}));
    office.order(json!({"do": "remove", "vmid": 100}));
    rig.until(Value::Null, || rig.node("kube-1"));

    // To a new process, twenty machines missing at once look like a token for another project.
    rig.stop(supervisor);
    [cloud, metal].iter().for_each(|simulator| simulator.order(json!({"do": "clear_faults"})));
    servers.iter().for_each(|server| cloud.order(json!({"do": "remove", "id": server["id"]})));
    let _supervisor = rig.sandbox.supervise("run");
    rig.told("cloud-19", "as with a token for another project");
    rig.until(Value::Null, || rig.node("metal-1"));
    assert_eq!(nodes().as_array().unwrap().len(), 21);
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn only_the_holder_of_the_standard_lease_acts_and_it_hands_over() {
    let rig = Rig::new(0);
    let join = |name: &str| {
        rig.server(name);
        rig.api.join(name, true, &json!({}));
    };
    // Its times are from another clock, and count for nothing.
    let spec = json!({"holderIdentity": "go-ccm", "leaseDurationSeconds": 3600, "renewTime": "2001-01-01T00:00:00.000000Z"});
    rig.api.create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"namespace": "kube-system", "name": "cloud-controller-manager"}, "spec": spec}));
    let first = rig.sandbox.supervise("run");
    join("a");
    rig.until(1, || rig.sandbox.logged("standing by").len());
    rig.settle();
    assert!(rig.has_taint("a", UNINITIALISED));
    rig.api.call("PATCH", LEASE, &json!({"spec": {"leaseDurationSeconds": 1}}));
    rig.initialised("a");

    // A leader that was frozen past its term stands by.
    let replica = rig.sandbox.twin();
    let second = replica.supervise("run");
    rig.until(1, || replica.logged("standing by").len());
    signal(&first.child, "STOP");
    join("b");
    rig.initialised("b");
    signal(&first.child, "CONT");
    rig.until(2, || rig.sandbox.logged("standing by").len());
    assert_eq!((rig.sandbox.logged("Lease is lost").len(), replica.logged("leading").len()), (1, 1));

    rig.stop(second);
    join("c");
    rig.initialised("c");
    rig.stop(first);
    let lease = rig.api.get(LEASE)["spec"].take();
    assert_eq!((&lease["holderIdentity"], &lease["leaseTransitions"]), (&json!(""), &json!(3)));
}

#[test]
#[ignore = "needs etcd, kube-apiserver and PostgreSQL: run `just interop`"]
fn the_lease_follows_the_leader_of_a_shared_store() {
    let (rig, postgres) = (Rig::new(0), crate::interop::postgres::Postgres::start());
    postgres.serve(&rig.sandbox);
    let (first, twin) = (rig.sandbox.supervise("run"), rig.sandbox.twin());
    let _second = twin.start("run", "standing by");
    rig.until(1, || rig.sandbox.logged("leading").len());
    assert!(twin.logged("Lease").is_empty());

    signal(&first.child, "STOP");
    rig.server("a");
    rig.api.join("a", true, &json!({}));
    rig.initialised("a");
    signal(&first.child, "CONT");
    rig.until(1, || rig.sandbox.logged("standing by: the supervisor").len());
    rig.settle();
    assert_eq!(
        (twin.logged("leading").len(), &rig.api.get(LEASE)["spec"]["leaseTransitions"]),
        (1, &json!(1))
    );
}
