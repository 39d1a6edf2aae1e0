//! Services on Hetzner's load balancers.

use serde_json::{Value, json};

use super::{Rig, pluck, text};
use crate::support::*;

fn annotations(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| (format!("load-balancer.hetzner.cloud/{name}"), *value)).collect()
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_service_gets_a_balancer_that_follows_it_and_its_nodes_and_a_bad_one_holds_up_no_other() {
    let rig = Rig::new(0);
    let cloud = &rig.sandbox.cloud;
    let [first, second, _] = ["a", "b", "excluded"].map(|name| rig.server(name));
    rig.api.join("a", true, &json!({}));
    rig.api.join(
        "excluded",
        true,
        &json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}}),
    );
    rig.api.join("k3s", false, &json!({"spec": {"providerID": "k3s://x", "taints": []}}));
    rig.api.join("bare", false, &json!({"spec": {"taints": []}}));
    let _supervisor = rig.sandbox.supervise("run");
    let placed = |name: &str, value: &str| annotations(&[("location", "fsn1"), (name, value)]);
    let classed =
        rig.expose("classed", &placed("name", "x"), json!({"loadBalancerClass": "example.com/other"}));
    for (name, annotations, spec, complaint) in [
        ("nowhere", json!({}), json!({}), "it has no location"),
        ("moon", annotations(&[("location", "moon1")]), json!({}), "no location `moon1`"),
        ("flag", placed("uses-proxyprotocol", "perhaps"), json!({}), "uses-proxyprotocol is `perhaps`"),
        ("range", placed("health-check-retries", "99"), json!({}), "retries` must be at most 5"),
        ("private", placed("use-private-ip", "true"), json!({}), "needs a network"),
        ("udp", placed("name", "udp"), json!({"ports": [{"port": 53, "protocol": "UDP"}]}), "carry only TCP"),
        (
            "portless",
            placed("name", "p"),
            json!({"allocateLoadBalancerNodePorts": false}),
            "has no node port",
        ),
    ] {
        rig.expose(name, &annotations, spec);
        rig.told(name, "Warning SyncLoadBalancerFailed");
        rig.told(name, complaint);
    }
    assert_eq!(cloud.all("load_balancers"), [""; 0]);

    let wishes = [
        ("location", "fsn1"),
        ("name", "front"),
        ("health-check-interval", "5s"),
        ("health-check-http-path", "/up"),
        ("colour", "red"),
    ];
    let service = rig.expose("web", &annotations(&wishes), json!({}));
    let (address, balancer) = (rig.served("web"), || cloud.all("load_balancers").remove(0));
    let targets = || pluck(&balancer()["targets"], "/server/id");
    rig.until(json!([first["id"]]), targets);
    let (made, port) = (balancer(), &service["spec"]["ports"][0]["nodePort"]);
    assert_eq!((text(&made["name"]), text(&made["public_net"]["ipv4"]["ip"])), ("front", &*address));
    let wiring = ["/destination_port", "/health_check/interval", "/health_check/http/path"]
        .map(|at| pluck(&made["services"], at)[0].take());
    assert_eq!(wiring, [port.clone(), json!(5), json!("/up")]);
    rig.told("web", "Normal EnsuredLoadBalancer");
    rig.told("web", "colour has no effect");
    ["k3s", "bare"].iter().for_each(|name| rig.told(name, "Warning NotALoadBalancerTarget"));

    // At rest nothing is written, there or here.
    rig.settle();
    let (writes, resting) = (cloud.writes(), rig.service("web"));
    rig.settle();
    assert_eq!((cloud.writes(), rig.service("web")), (writes, resting));

    rig.api.join("b", false, &json!({}));
    rig.until(json!([first["id"], second["id"]]), targets);
    rig.api.call("DELETE", "/api/v1/nodes/a", &Value::Null);
    rig.until(json!([second["id"]]), targets);
    cloud.order(json!({"do": "edit", "id": made["id"], "fields": {"targets": [], "services": []}}));
    rig.until((json!([second["id"]]), json!([80])), || {
        (targets(), pluck(&balancer()["services"], "/listen_port"))
    });
    let wishes = [
        ("type", "lb21"),
        ("algorithm-type", "least_connections"),
        ("uses-proxyprotocol", "true"),
        ("ipv6-disabled", "true"),
    ];
    rig.change("web", &json!({"metadata": {"annotations": annotations(&wishes)}}));
    rig.until(json!([{"ip": address, "ipMode": "Proxy"}]), || {
        rig.service("web")["status"]["loadBalancer"]["ingress"].take()
    });
    assert_eq!(
        [&balancer()["load_balancer_type"]["name"], &balancer()["algorithm"]["type"]],
        ["lb21", "least_connections"]
    );
    assert_eq!(rig.sandbox.ok("ls --json --drifted").json(), json!([]));

    cloud.order(json!({"do": "remove", "id": made["id"]}));
    rig.until(true, || rig.served("web") != address);
    rig.change("web", &json!({"spec": {"type": "ClusterIP"}}));
    rig.until(Value::Null, || rig.service("web")["metadata"]["finalizers"].take());
    rig.withdraw("udp");
    assert_eq!((cloud.all("load_balancers").len(), rig.service("classed")), (0, classed));

    // Taking the finalizer off by hand leaks nothing.
    rig.change(
        "nowhere",
        &json!({"metadata": {"annotations": annotations(&[("network-zone", "eu-central")])}}),
    );
    rig.served("nowhere");
    cloud.order(
        json!({"do": "fault", "request": "DELETE *", "effect": "error", "status": 403, "code": "forbidden"}),
    );
    rig.api.call("DELETE", &super::service_path("nowhere"), &Value::Null);
    rig.told("nowhere", "Warning DeleteLoadBalancerFailed");
    rig.change("nowhere", &json!({"metadata": {"finalizers": null}}));
    cloud.order(json!({"do": "clear_faults"}));
    rig.until(0, || cloud.all("load_balancers").len());
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn the_official_controllers_balancer_is_taken_over_only_on_request_and_any_replica_finds_it() {
    let rig = Rig::new(0);
    let cloud = &rig.sandbox.cloud;
    let subnet = json!({"type": "cloud", "ip_range": "10.0.1.0/24", "network_zone": "eu-central"});
    let network = rig
        .outside("POST /v1/networks", &json!({"name": "n", "ip_range": "10.0.0.0/16", "subnets": [subnet]}))
        ["network"]["id"]
        .take();
    rig.outside("POST /v1/servers", &json!({"name": "a", "server_type": "cx23", "image": "debian-13", "location": "fsn1", "networks": [network]}));
    rig.api.join("a", true, &json!({}));
    let uid =
        rig.expose("web", &annotations(&[("use-private-ip", "true")]), json!({}))["metadata"]["uid"].take();
    let labels = json!({"hcloud-ccm/service-uid": uid, "team": "x"});
    rig.outside(
        "POST /v1/load_balancers",
        &json!({"name": "old", "load_balancer_type": "lb21", "location": "nbg1", "labels": labels}),
    );
    let before = cloud.all("load_balancers");
    let supervisor = rig.sandbox.supervise("run");
    rig.told("web", "set `adopt_load_balancers = true`");
    assert_eq!(cloud.all("load_balancers"), before);
    rig.stop(supervisor);

    rig.configure(&format!("adopt_load_balancers = true\nnetwork = {network}\nlocation = \"fsn1\""));
    let supervisor = rig.sandbox.supervise("run");
    assert_eq!(rig.served("web"), before[0]["public_net"]["ipv4"]["ip"]);
    let now = cloud.all("load_balancers").remove(0);
    assert_eq!(
        [&now["name"], &now["labels"]["team"], &now["load_balancer_type"]["name"]],
        ["old", "x", "lb21"]
    );
    rig.until(json!([true]), || pluck(&cloud.all("load_balancers")[0]["targets"], "/use_private_ip"));
    rig.stop(supervisor);

    // Another replica deletes it and makes the next, of which the first one's store knows nothing.
    let replica = rig.sandbox.twin();
    let supervisor = replica.supervise("run");
    rig.withdraw("web");
    rig.expose("web", &json!({}), json!({}));
    let address = rig.served("web");
    rig.stop(supervisor);
    let _supervisor = rig.sandbox.supervise("run");
    rig.until(1, || rig.sandbox.logged("leading").len());
    rig.settle();
    assert_eq!((rig.served("web"), cloud.count("POST /load_balancers")), (address, 2));
    rig.withdraw("web");
    assert_eq!(cloud.all("load_balancers"), [""; 0]);
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_provider_that_shows_none_of_the_cluster_gets_no_balancer_changed_or_made_again() {
    let rig = Rig::new(0);
    let (cloud, machine) = (&rig.sandbox.cloud, rig.server("a"));
    rig.api.join("a", true, &json!({}));
    let supervisor = rig.sandbox.supervise("run");
    rig.initialised("a");
    rig.expose("web", &annotations(&[("location", "fsn1")]), json!({}));
    rig.served("web");
    rig.stop(supervisor);

    let balancer = cloud.all("load_balancers").remove(0);
    [machine, balancer].iter().for_each(|gone| cloud.order(json!({"do": "remove", "id": gone["id"]})));
    let (writes, replica) = (cloud.writes(), rig.sandbox.twin());
    let _supervisor = replica.supervise("run");
    rig.told("web", "lists none of the Nodes' machines");
    rig.api.call("DELETE", &super::service_path("web"), &Value::Null);
    rig.told("web", "as with a token for another project");
    assert_eq!(cloud.writes(), writes);
}
