//! The control plane's address. Each machine's API server is a relay at an address on loopback.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{MIRROR, Rig, text};
use crate::support::*;

const ROLE: &str = "node-role.kubernetes.io/control-plane";

/// The IDs of the machines that are down.
#[derive(Clone, Default)]
struct Outage(Arc<Mutex<Vec<Value>>>);

impl Outage {
    fn set(&self, machines: &[&Value]) {
        *self.0.lock().unwrap() = machines.iter().map(|id| (*id).clone()).collect();
    }

    /// Has the API server answer at `address` while the `machine` behind it is up.
    fn relay(
        &self,
        rig: &Rig,
        address: &str,
        silent: bool,
        machine: impl Fn() -> Value + Send + Sync + 'static,
    ) {
        let down = self.0.clone();
        rig.api.relay(&rig.sandbox.runtime, address, silent, move || {
            Some(machine()).is_some_and(|id| !id.is_null() && !down.lock().unwrap().contains(&id))
        });
    }
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn the_address_moves_though_the_api_server_is_reached_through_it_and_its_holder_takes_the_leader_along() {
    let (rig, outage) = (Rig::new(0), Outage::default());
    let metal = rig.sandbox.metal.clone();
    rig.configure("eip_tag = \"api\"");
    let holder = move || metal.state()["assignments"][0]["parent"].clone();
    let endpoint = rig.reserve(&json!(["api"]))["address"].take();
    let devices = ["cp-0", "cp-1", "cp-2"].map(|name| {
        let device = rig.device(name);
        for at in [0, 2] {
            let id = device["id"].clone();
            outage.relay(&rig, text(&device["ip_addresses"][at]["address"]), true, move || id.clone());
        }
        rig.api.join(name, true, &json!({"metadata": {"labels": {ROLE: ""}}}));
        device["id"].clone()
    });
    rig.outside(&format!("POST /metal/v1/devices/{}/ips", text(&devices[0])), &json!({"address": endpoint}));
    outage.relay(&rig, text(&endpoint), true, holder.clone());
    rig.sandbox.write("kubeconfig", rig.api.kubeconfig(text(&endpoint)));
    let slice = |name: &str, address: &str| {
        let metadata =
            json!({"namespace": "default", "name": name, "labels": {"kubernetes.io/service-name": name}});
        let endpoints = json!([{"addresses": [address], "conditions": {"ready": true}}]);
        rig.api.create(&json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": [{"name": "https", "port": rig.api.port}]}))
    };
    let original = slice("kubernetes", "192.0.2.1");
    let leader = rig.sandbox.supervise("run");
    assert_eq!(rig.served(MIRROR), endpoint);
    slice("application", "192.0.2.66");
    rig.initialised("cp-2");
    let replica = rig.sandbox.twin();
    let standby = replica.supervise("run");
    rig.until(1, || replica.logged("standing by").len());
    rig.settle();
    let copy = rig
        .api
        .get(&format!("/apis/discovery.k8s.io/v1/namespaces/{}", MIRROR.replace('/', "/endpointslices/")));
    assert_eq!((&copy["endpoints"], &copy["ports"]), (&original["endpoints"], &original["ports"]));
    assert_eq!(
        (&rig.service(MIRROR)["spec"]["ports"][0]["port"], holder()),
        (&json!(rig.api.port), devices[0].clone())
    );

    // The assignment that follows the detach fails once.
    rig.sandbox.metal.order(json!({"do": "fault", "request": "POST */ips", "effect": "error", "status": 422, "code": "api", "times": 1}));
    outage.set(&[&devices[0], &devices[1]]);
    drop(leader);
    rig.until(devices[2].clone(), &holder);
    rig.told("cp-2", "Normal ControlPlaneAddressMoved");

    // With no healthy Node it stays put. A new process knows the way from its store.
    outage.set(&devices.each_ref());
    let writes = rig.sandbox.metal.writes();
    (0..3).for_each(|_| rig.settle());
    assert_eq!(rig.sandbox.metal.writes(), writes);
    drop(standby);
    outage.set(&[&devices[0], &devices[2]]);
    let _restarted = replica.supervise("run");
    rig.until(devices[1].clone(), &holder);
    assert_eq!(rig.sandbox.metal.all("reservations")[0]["tags"], json!(["api"]));
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_floating_ip_is_assigned_and_leaves_a_holder_that_fails_or_is_cordoned_or_deleted() {
    let (rig, outage) = (Rig::new(0), Outage::default());
    let cloud = rig.sandbox.cloud.clone();
    rig.configure("eip_tag = \"role=api\"\neip_health_check_use_host_ip = true");
    let floating = rig.outside(
        "POST /v1/floating_ips",
        &json!({"type": "ipv4", "name": "api", "home_location": "fsn1", "labels": {"role": "api"}}),
    );
    cloud.order(json!({"do": "edit", "id": floating["floating_ip"]["id"], "fields": {"ip": "127.19.0.100"}}));
    let servers = [0, 1].map(|number| {
        let (mut server, address) = (rig.server(&format!("cp-{number}")), format!("127.19.0.{}", number + 1));
        (server["public_net"]["ipv4"]["ip"], server["public_net"]["ipv6"]) =
            (address.as_str().into(), Value::Null);
        cloud
            .order(json!({"do": "edit", "id": server["id"], "fields": {"public_net": server["public_net"]}}));
        let id = server["id"].clone();
        outage.relay(&rig, &address, false, move || id.clone());
        rig.api.join(&format!("cp-{number}"), true, &json!({"metadata": {"labels": {ROLE: ""}}}));
        server["id"].take()
    });
    let holder = move || cloud.state()["floating_ips"][0]["server"].clone();
    outage.relay(&rig, "127.19.0.100", false, holder.clone());
    outage.set(&[&servers[1]]);
    let _supervisor = rig.sandbox.supervise("run");
    rig.until(servers[0].clone(), &holder);
    assert_eq!(rig.served(MIRROR), "127.19.0.100");
    outage.set(&[&servers[0]]);
    rig.until(servers[1].clone(), &holder);
    outage.set(&[]);
    rig.api.call("PATCH", "/api/v1/nodes/cp-1", &json!({"spec": {"unschedulable": true}}));
    rig.until(servers[0].clone(), &holder);
    rig.api.call("DELETE", "/api/v1/nodes/cp-0", &Value::Null);
    rig.until(servers[1].clone(), &holder);
    let cloud = &rig.sandbox.cloud;
    assert_eq!(
        (
            cloud.count("POST */assign"),
            &cloud.all("floating_ips")[0]["labels"],
            cloud.count("POST /load_balancers")
        ),
        (4, &json!({"role": "api"}), 0)
    );
    assert_eq!(rig.sandbox.ok("ls --json --kind hetzner.floating_ip").json()[0]["managed"], false);
}
