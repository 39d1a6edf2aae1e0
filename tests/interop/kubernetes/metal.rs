//! Services on Equinix Metal, in each mode.

use serde_json::{Value, json};

use super::{MIRROR, Rig, pluck, text};
use crate::support::*;

fn tags(rig: &Rig) -> Value {
    let cluster = rig.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"].take();
    json!([
        "usage=cloud-provider-equinix-metal-auto",
        "service=grOt6dAM0WQqTUIOZw1s2Y60hJou4P9m1mieZFyOsz8=",
        format!("cluster={}", text(&cluster))
    ])
}

fn join(rig: &Rig, name: &str) -> Value {
    let device = rig.device(name);
    rig.api.join(name, true, &json!({"metadata": {"labels": {"edge": "yes"}}}));
    device
}

fn reserved(rig: &Rig) -> Value {
    pluck(&rig.sandbox.metal.all("reservations").into(), "/address")
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_cluster_switches_over_with_its_cloud_config_its_variables_and_its_addresses() {
    let rig = Rig::new(0);
    let metal = &rig.sandbox.metal;
    std::fs::remove_file(rig.sandbox.path("drover.toml")).unwrap();
    let config = json!({
        "APIKEY": TOKEN, "projectID": "p1", "base-url": rig.sandbox.metal_server.url(), "loadbalancer": "metallb://",
        "bgpPass": "Passw0rdPass", "localASN": 65001, "bgpNodeSelector": "edge in (yes)", "annotationSrcIP": "example.com/source-{{n}}", "new": 1,
    });
    rig.sandbox.write("cloud-sa.json", config.to_string());
    let device = join(&rig, "edge");
    rig.device("inner");
    rig.api.join("inner", true, &json!({}));
    // Its address is past the first page.
    let old = rig.reserve(&tags(&rig))["address"].take();
    (0..260).for_each(|_| drop(rig.reserve(&json!([]))));
    rig.expose("web", &json!({}), json!({"loadBalancerIP": old}));
    metal.order(json!({"do": "reset_requests"}));
    metal.order(
        json!({"do": "fault", "request": "GET */bgp-config", "effect": "error", "status": 403, "times": 1}),
    );
    let variables = "METAL_LOAD_BALANCER=kube-vip:// PACKNGO_DEBUG=1 KUBECONFIG=kubeconfig DROVER_KUBERNETES_RESYNC=1s DROVER_PROVIDERS_METAL_DISCOVERY_INTERVAL=1s";
    let _supervisor = rig.sandbox.supervise(&format!("{variables} run --cloud-config cloud-sa.json"));
    assert_eq!(rig.served("web"), old);

    let annotations = |name: &str| rig.node(name)["metadata"]["annotations"].take();
    let peer = |number: u32, what: &str| {
        annotations("edge")[format!("metal.equinix.com/bgp-peers-{number}-{what}")].take()
    };
    rig.until("169.254.255.2", || peer(1, "peer-ip"));
    assert_eq!(
        ["peer-ip", "node-asn", "peer-asn", "bgp-pass"].map(|what| peer(0, what)),
        ["169.254.255.1", "65001", "65530", "UGFzc3cwcmRQYXNz"]
    );
    assert_eq!(annotations("edge")["example.com/source-0"], device["ip_addresses"][2]["address"]);
    assert_eq!(annotations("edge")["metal.equinix.com/network-4-private"], "10.70.0.0/15");
    assert_eq!(
        (annotations("inner"), metal.all("sessions").len(), metal.count("POST */bgp-configs")),
        (Value::Null, 1, 1)
    );
    metal.order(json!({"do": "edit", "id": device["id"], "fields": {"peer_ips": ["169.254.255.9"]}}));

    rig.expose("own", &json!({}), json!({"loadBalancerIP": "192.0.2.7"}));
    rig.expose("nowhere", &json!({}), json!({}));
    rig.expose("placed", &json!({"metal.equinix.com/eip-facility": "ny5"}), json!({}));
    rig.told("nowhere", "Warning SyncLoadBalancerFailed it has no metro");
    assert_eq!(
        (rig.served("own"), rig.served("placed")),
        ("192.0.2.7".to_owned(), text(&rig.service("placed")["spec"]["loadBalancerIP"]).to_owned())
    );
    let block = metal.all("reservations").pop().unwrap();
    assert_eq!((metal.count("POST */ips"), &block["facility"]["code"]), (1, &json!("ny5")));
    assert_has(&block["details"], "auto-generated for Load Balancer");

    // An address that is lost is replaced, and one that is shared goes with the last Service that has it.
    metal.order(json!({"do": "remove", "id": block["id"]}));
    rig.until(true, || rig.served("placed") != block["address"]);
    rig.expose("sharing", &json!({}), json!({"loadBalancerIP": old}));
    ["own", "placed", "web"].iter().for_each(|name| rig.withdraw(name));
    rig.settle();
    assert_eq!((&reserved(&rig)[0], metal.all("reservations").len()), (&old, 261));
    rig.withdraw("sharing");
    rig.until(260, || metal.all("reservations").len());
    rig.until((json!("169.254.255.9"), Value::Null), || (peer(0, "peer-ip"), peer(1, "peer-ip")));

    let log = rig.sandbox.read("run.log");
    assert_has(&rig.sandbox.logged("settings")[0]["config"], "kube-vip://");
    assert!(
        log.contains("bgp_neighbors")
            && ![TOKEN, "Passw0rdPass", "root-password"].iter().any(|secret| log.contains(secret))
    );
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn an_address_that_is_lost_while_it_is_being_updated_is_replaced_in_the_service_too() {
    let rig = Rig::new(0);
    let metal = &rig.sandbox.metal;
    rig.configure("load_balancer = \"empty://\"\nmetro = \"da\"");
    // The first read ends the create. The second begins the update that follows it.
    metal.order(json!({"do": "fault", "request": "GET /ips/*", "effect": "error", "skip": 1}));
    let _supervisor = rig.sandbox.supervise("run");
    rig.expose("web", &json!({}), json!({}));
    let lost = rig.served("web");
    rig.until(true, || metal.count("GET /ips/*") > 1);

    metal.order(json!({"do": "remove", "id": metal.all("reservations")[0]["id"]}));
    metal.order(json!({"do": "clear_faults"}));
    rig.until(true, || rig.served("web") != lost);
    assert_eq!(reserved(&rig), json!([rig.served("web")]));
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_kill_between_reserving_an_address_and_recording_it_leaks_nothing() {
    let rig = Rig::new(0);
    let metal = &rig.sandbox.metal;
    rig.configure("load_balancer = \"empty://\"\nmetro = \"da\"");
    for (name, lose_store, withdraw) in
        [("kept", false, false), ("lost", true, false), ("unwanted", true, true)]
    {
        let (supervisor, before) = (rig.sandbox.supervise("run"), metal.all("reservations").len());
        metal.order(json!({"do": "fault", "request": "POST */ips", "effect": "hang_after", "times": 1}));
        rig.expose(name, &json!({}), json!({}));
        rig.until(before + 1, || metal.all("reservations").len());
        drop(supervisor);
        if lose_store {
            std::fs::remove_dir_all(rig.sandbox.path(".drover")).unwrap();
        }
        if withdraw {
            rig.api.call("DELETE", &super::service_path(name), &Value::Null);
        }
        let supervisor = rig.sandbox.supervise("run");
        if withdraw {
            rig.until(Value::Null, || rig.service(name))
        } else {
            drop(rig.served(name))
        }
        rig.stop(supervisor);
    }
    assert_eq!(
        (reserved(&rig), metal.count("POST */ips")),
        (json!([rig.served("kept"), rig.served("lost")]), 3)
    );
}

/// Starts in `mode`, with a control-plane address, two Nodes, and the Services `web` and `shared` at one address.
fn start_metallb(rig: &Rig, mode: &str, install: impl FnOnce()) -> (Supervisor, String) {
    rig.configure(&format!("load_balancer = \"{mode}\"\nmetro = \"da\"\neip_tag = \"api\""));
    let endpoint = rig.reserve(&json!(["api"]))["address"].take();
    rig.api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "metallb-system"}}));
    join(rig, "a");
    let supervisor = rig.sandbox.supervise("run");
    rig.expose("web", &json!({}), json!({}));
    rig.told("web", "missing; install MetalLB");
    assert_eq!(reserved(rig), json!([endpoint]));
    install();
    let address = rig.served("web");
    rig.expose("shared", &json!({}), json!({"loadBalancerIP": address}));
    rig.expose("thief", &json!({}), json!({"loadBalancerIP": endpoint}));
    rig.told("thief", "is the control plane's address");
    assert_eq!((rig.served("shared"), rig.served(MIRROR)), (address.clone(), text(&endpoint).to_owned()));
    join(rig, "b");
    (supervisor, format!("{address}/32"))
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn metallbs_config_map_has_each_address_and_peer_and_never_the_control_planes() {
    let rig = Rig::new(0);
    let path = "/api/v1/namespaces/metallb-system/configmaps/config";
    let own = "address-pools:\n- {name: lan, protocol: layer2, addresses: [10.0.0.0/24]}\n";
    let (_supervisor, cidr) = start_metallb(&rig, "metallb://", || {
        rig.api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "metallb-system", "name": "config"}, "data": {"config": own}}));
    });
    let config = || serde_saphyr::from_str::<Value>(text(&rig.api.get(path)["data"]["config"])).unwrap();
    let state = || {
        (
            pluck(&config()["address-pools"], "/name"),
            pluck(&config()["peers"], "/node-selectors/0/match-labels/kubernetes.io~1hostname"),
        )
    };
    rig.until((json!(["lan", "default/shared,default/web"]), json!(["a", "a", "b", "b"])), state);
    assert_eq!(
        config()["address-pools"][1],
        json!({"name": "default/shared,default/web", "protocol": "bgp", "addresses": [cidr], "auto-assign": false})
    );
    let peer = config()["peers"][3].take();
    assert_eq!((&peer["my-asn"], &peer["peer-asn"]), (&json!(65000), &json!(65530)));
    assert_eq!(
        pluck(&peer["node-selectors"], "/match-labels/nomatch.metal.equinix.com~1service-name"),
        json!(["shared", "web"])
    );

    rig.api.call("DELETE", "/api/v1/nodes/a", &Value::Null);
    rig.withdraw("shared");
    rig.until((json!(["lan", "default/web"]), json!(["b", "b"])), state);

    // While MetalLB cannot be cleaned, the address is kept.
    rig.api.call("PATCH", path, &json!({"data": {"config": "peers: ["}}));
    rig.api.call("DELETE", &super::service_path("web"), &Value::Null);
    rig.told("web", "is not a YAML map");
    assert_eq!(rig.sandbox.metal.count("DELETE *"), 0);
    rig.api.call("PATCH", path, &json!({"data": {"config": own}}));
    rig.until(Value::Null, || rig.service("web"));
    rig.change(MIRROR, &json!({"metadata": {"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]}}));
    rig.withdraw(MIRROR);
    assert_eq!((state(), reserved(&rig)), ((json!(["lan"]), json!([])), json!([rig.served(MIRROR)])));
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn metallbs_resources_have_each_address_and_peer_and_are_repaired() {
    let rig = Rig::new(0);
    let kinds = [("IPAddressPool", "v1beta1"), ("BGPAdvertisement", "v1beta1"), ("BGPPeer", "v1beta2")];
    let (supervisor, cidr) = start_metallb(&rig, "metallb:///metallb-system?crdConfiguration=true", || {
        for (kind, version) in kinds {
            let (plural, schema) = (
                kind.to_lowercase() + "s",
                json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}),
            );
            let spec = json!({"group": "metallb.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]});
            rig.api.create(&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.metallb.io")}, "spec": spec}));
        }
    });
    let paths = kinds.map(|(kind, version)| {
        format!("/apis/metallb.io/{version}/namespaces/metallb-system/{}s", kind.to_lowercase())
    });
    let objects = |at: usize| rig.api.get(&paths[at])["items"].take();
    let names = || json!([0, 1, 2].map(|at| pluck(&objects(at), "/metadata/name")));
    rig.api.create(&json!({"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool", "metadata": {"namespace": "metallb-system", "name": "lan"}}));
    let whole = json!([["default.web", "lan"], ["equinix-metal-bgp-adv"], ["a-0", "a-1", "b-0", "b-1"]]);
    rig.until(whole.clone(), names);
    assert_eq!(objects(0)[0]["spec"], json!({"addresses": [cidr], "autoAssign": false}));
    assert_eq!(
        objects(0)[0]["metadata"]["labels"],
        json!({"cloud-provider": "equinix-metal", "service-web": "namespace-default"})
    );
    assert_eq!(objects(1)[0]["spec"]["ipAddressPools"], json!(["default.web"]));
    for peer in objects(2).as_array().unwrap() {
        assert_eq!(
            pluck(&peer["spec"]["nodeSelectors"], "/matchLabels/nomatch.metal.equinix.com~1service-name"),
            json!(["shared", "web"])
        );
    }
    assert_eq!(objects(2)[0]["spec"]["peerAddress"], "169.254.255.2");

    rig.api.call("DELETE", &format!("{}/equinix-metal-bgp-adv", paths[1]), &Value::Null);
    rig.withdraw("web");
    rig.until(whole, names);

    // A pool that cannot be made fails only its own Service.
    rig.api.create(&json!({"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool", "metadata": {"namespace": "metallb-system", "name": "default.clash"}}));
    rig.expose("clash", &json!({}), json!({"loadBalancerIP": "192.0.2.1"}));
    rig.told("clash", "`default.clash` is not ours");
    rig.expose("fine", &json!({}), json!({"loadBalancerIP": "192.0.2.2"}));
    rig.served("fine");
    ["fine", "clash"].iter().for_each(|name| rig.withdraw(name));
    rig.api.call("DELETE", &format!("{}/default.clash", paths[0]), &Value::Null);

    // A replica that never knew `web` gives up the address that it left behind.
    rig.stop(supervisor);
    let replica = rig.sandbox.twin();
    let _supervisor = replica.supervise("run");
    rig.withdraw("shared");
    rig.until(json!([["lan"], [], []]), names);
    rig.until(json!([rig.served(MIRROR)]), || reserved(&rig));
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_managed_balancer_is_made_once_changed_in_place_and_never_for_the_mirror() {
    let rig = Rig::new(0);
    let metal = &rig.sandbox.metal;
    rig.configure("load_balancer = \"emlb:///da\"\neip_tag = \"api\"\nnode_selector = \"edge\"");
    let (endpoint, first) = (rig.reserve(&json!(["api"]))["address"].take(), join(&rig, "a"));
    metal.order(json!({"do": "fault", "request": "POST */ports", "effect": "error", "status": 422, "code": "api", "times": 1}));
    metal.order(json!({"do": "fault", "request": "POST */pools", "effect": "lose_reply", "times": 1}));
    let supervisor = rig.sandbox.supervise("run");
    rig.initialised("a");
    let ports = json!([{"name": "web", "port": 80, "nodePort": 30080}, {"name": "dns", "port": 53, "protocol": "UDP", "nodePort": 30053}]);
    rig.expose("web", &json!({}), json!({"ports": ports}));
    let (address, all) =
        (rig.served("web"), |collection: &str, at: &str| pluck(&metal.all(collection).into(), at));
    let balancer = metal.all("loadbalancers").remove(0);
    assert_eq!(
        (all("loadbalancers", "/ips/0"), rig.served(MIRROR)),
        (json!([address]), text(&endpoint).to_owned())
    );
    assert_eq!(
        balancer["name"],
        tags(&rig).as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(":")
    );
    assert_eq!(
        rig.service("web")["metadata"]["annotations"],
        json!({"equinix.com/loadbalancerID": balancer["id"], "equinix.com/loadbalancerMetro": "da"})
    );
    assert_eq!(
        (all("pools", "/protocol"), all("origins", "/port_number")),
        (json!(["udp", "tcp"]), json!([30053, 30080]))
    );

    let kept = metal.all("origins").remove(1);
    assert_eq!(
        (&kept["target"], metal.count("POST /api-keys/exchange")),
        (&first["ip_addresses"][0]["address"], 1)
    );
    metal.order(json!({"do": "expire_tickets"}));
    rig.device("inner");
    rig.api.join("inner", true, &json!({}));
    join(&rig, "b");
    rig.change("web", &json!({"spec": {"ports": [ports[0]]}}));
    rig.until((json!([30080, 30080]), json!(["tcp"])), || {
        (all("origins", "/port_number"), all("pools", "/protocol"))
    });
    assert_eq!((metal.all("origins").remove(0), metal.count("GET */bgp-config")), (kept, 0));

    let body = json!({"name": "api", "location_id": balancer["location_id"], "provider_id": balancer["provider_id"]});
    let own = rig.outside("POST /v1/projects/p1/loadbalancers", &body)["id"].take();
    rig.settle();
    rig.expose("thief", &json!({"equinix.com/loadbalancerID": own}), json!({}));
    rig.told("thief", "which was not made for it");
    ["thief", "web"].iter().for_each(|name| rig.withdraw(name));
    assert_eq!((all("loadbalancers", "/id"), all("pools", "/id")), (json!([own]), json!([])));
    rig.expose("gone", &json!({}), json!({}));
    rig.served("gone");
    metal.order(json!({"do": "remove", "id": all("loadbalancers", "/id")[1]}));
    rig.withdraw("gone");
    rig.stop(supervisor);

    // The control plane's own balancer is wired, and never deleted.
    rig.configure(&format!(
        "load_balancer = \"emlb:///da\"\nload_balancer_id = {own}\napi_server_port = 6443"
    ));
    let _supervisor = rig.sandbox.supervise("run");
    rig.until(all("loadbalancers", "/ips/0"), || rig.ingress(MIRROR));
    let (mirror, wired) = (rig.service(MIRROR), || metal.all("origins").pop().unwrap()["port_number"].take());
    assert_eq!(
        (&mirror["metadata"]["annotations"]["equinix.com/loadbalancerID"], &mirror["spec"]["loadBalancerIP"]),
        (&own, &Value::Null)
    );
    assert_eq!(
        (all("ports", "/number"), wired()),
        (json!([6443]), mirror["spec"]["ports"][0]["nodePort"].clone())
    );
    rig.withdraw(MIRROR);
    rig.served(MIRROR);
    assert_eq!(all("loadbalancers", "/id"), json!([own]));
}

#[test]
#[ignore = "needs etcd and kube-apiserver: run `just interop`"]
fn a_replica_in_another_mode_finds_what_a_service_has_and_leaks_nothing() {
    let rig = Rig::new(0);
    rig.configure("load_balancer = \"empty://\"\nmetro = \"da\"");
    join(&rig, "a");
    let supervisor = rig.sandbox.supervise("run");
    rig.expose("web", &json!({}), json!({}));
    rig.served("web");
    rig.stop(supervisor);

    rig.configure("load_balancer = \"emlb:///da\"");
    let replica = rig.sandbox.twin();
    let _supervisor = replica.supervise("run");
    rig.told("web", "it has a metal.ip_reservation");
    rig.withdraw("web");
    assert_eq!((reserved(&rig), rig.sandbox.metal.count("POST */loadbalancers")), (json!([]), 0));
}
