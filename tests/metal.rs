//! What is special about Equinix Metal, and its controller's settings.

use std::time::Duration;

use drover_core::{Lookup, Provider};
use serde_json::json;

use crate::support::*;

pub async fn lifecycle(world: &mut World) {
    let manifest = |holder: &str, more: &str| {
        stack(&[
            metal("device", "a", &format!("userdata: hush-hush, tags: [role=web], {more}"), ""),
            metal("device", "b", "metro: null, facility: da11", ""),
            metal("ip_reservation", "ip", &format!("quantity: 2, device: \"${{{holder}.id}}\""), ""),
        ])
    };
    world.apply(&manifest("a", "locked: true")).await;
    assert_has(world.refusal(&stack(&[])).await, "locked");
    let reserved = world.metal.all("reservations");
    world.apply(&manifest("b", "running: false")).await;
    assert_eq!(world.metal.all("assignments")[0]["parent"], world.item("b").await.id);
    assert_eq!(
        (world.item("a").await.status.as_str(), world.metal.all("reservations")),
        ("inactive", reserved)
    );
    assert!(!json!(world.fleet().await).to_string().contains("hush-hush"));
    world.apply(&manifest("b", "")).await;
    world.destroy(&stack(&[])).await;
    pass(5).await;
    assert_eq!((world.metal.machines().len(), world.metal.all("reservations").len()), (0, 0));
}

#[test]
fn an_address_moves_between_devices_and_is_given_up_only_with_its_declaration() {
    simulate(async |world| {
        world.add_metal();
        lifecycle(world).await;
    });
}

#[test]
fn a_listing_reads_every_page_whatever_is_deleted_meanwhile_or_fails_whole() {
    simulate_with(
        |options| options.preload = 250,
        async |world| {
            world.metal.order(json!({"do": "settings", "to": {"page_size": 10}}));
            let devices = world.equinix().kinds().remove(0);
            let (listed, ()) = tokio::join!(devices.list(None), async {
                tokio::time::sleep(Duration::from_millis(300)).await;
                world.metal.order(json!({"do": "remove", "id": world.metal.machines()[249]["id"]}));
            });
            let names: Vec<String> =
                listed.unwrap().resources.into_iter().map(|device| device.name).collect();
            assert!((0..249).all(|number| names.contains(&format!("legacy-{number}"))));
            world.metal.order(json!({"do": "fault", "request": "GET *", "effect": "error", "skip": 1}));
            assert!(devices.list(None).await.is_err());
        },
    );
}

#[test]
fn only_the_apis_own_404_says_that_a_device_is_gone() {
    simulate(async |world| {
        let devices = world.equinix().kinds().remove(0);
        for (status, code, gone) in [
            (404, None, false),
            (403, Some("api"), false),
            (500, Some("api"), false),
            (404, Some("api"), true),
        ] {
            world.metal.order(json!({"do": "clear_faults"}));
            world.metal.order(json!({"do": "fault", "request": "*", "effect": "error", "status": status, "code": code, "message": "Not Found"}));
            assert_eq!(devices.read("abc").await == Lookup::Gone, gone, "{status}");
        }
    });
}

#[test]
fn an_address_that_another_owners_device_has_is_not_given_up() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            world.add_metal();
            world
                .apply(&stack(&[metal(
                    "ip_reservation",
                    "ip",
                    &format!("device: {}", world.metal.machines()[0]["id"]),
                    "",
                )]))
                .await;
            assert_has(&world.try_apply(&stack(&[])).await.failed[0].reason, "`legacy-0` has it");
            assert_eq!(world.metal.count("DELETE *"), 0);
        },
    );
}

#[test]
fn a_plan_prices_a_device_and_holds_what_could_not_be_made() {
    simulate(async |world| {
        world.add_metal();
        assert_has(json!(world.plan(&stack(&[metal("device", "a", "", "")])).await.cost), "365.0");
        assert_has(
            world.hold(&stack(&[metal("device", "a", "plan: c3.smal.x86", "")])).await,
            "did you mean `c3.small.x86`",
        );
        assert_has(
            world.refusal(&stack(&[metal("ip_reservation", "a", "metro: null", "")])).await,
            "needs a `metro`",
        );
        assert_has(
            world.refusal(&stack(&[metal("device", "a", "tags: [drover/stack=x]", "")])).await,
            "reserved",
        );
    });
}

#[test]
fn a_pool_takes_devices_and_falls_through_when_they_are_sold_out_or_fail() {
    let source = "{ kind: metal.device, max: 2, spec: { plan: c3.small.x86, operating_system: debian_12, metro: da } }";
    for (trouble, devices) in [
        (json!({"do": "clear_faults"}), 2),
        (json!({"do": "settings", "to": {"sold_out": ["c3.small.x86"]}}), 0),
        (json!({"do": "fail_task", "task": "provision"}), 0),
    ] {
        simulate(async |world| {
            world.add_metal();
            world.metal.order(trouble);
            world.apply(&pool(&format!("nomad: null, sources: [{source}, {CLOUD}]"))).await;
            world.scale(3).await.unwrap();
            pass(10).await;
            assert_eq!((world.metal.machines().len(), world.cloud.machines().len()), (devices, 3 - devices));
            world.destroy(&stack(&[])).await;
            pass(10).await;
            assert_eq!(world.metal.machines().len(), 0);
        });
    }
}

#[test]
fn a_bad_setting_stops_the_cloud_controller_before_any_request() {
    let sandbox = Sandbox::new();
    let good = format!(
        "\u{feff}{{\r\n\"apiKey\": \"{TOKEN}\", \"projectID\": \"p1\", \"base-url\": \"{}\",\r\n",
        sandbox.metal_server.url()
    );
    for (setting, variable, complaint) in [
        (
            r#""loadbalancer": "metalb://""#,
            "",
            "cloud-sa.json:3: `metalb` is no load balancer mode\n  help: did you mean `metallb`?",
        ),
        (r#""BGPNODESELECTOR": "a b""#, "", "cloud-sa.json:3: `a b` is not a label condition"),
        (r#""localASN": "many""#, "", "cloud-sa.json:3: `kubernetes.local_asn` must be a whole number"),
        (r#""eipTag": "a", "loadBalancerID": "b""#, "", "not both"),
        (r#""loadBalancerID": "b""#, "METAL_LOAD_BALANCER=kube-vip://", "needs managed balancers"),
        (r#""unknown": 1"#, "METAL_API_SERVER_PORT=70000", "METAL_API_SERVER_PORT: "),
        (r#""unknown": 1"#, "METAL_EIP_HEALTH_CHECK_USE_HOST_IP=maybe", "true or false"),
        (r#""unknown": 1"#, "METAL_ANNOTATION_PEER_IP=a/b/c", "cannot name an annotation"),
        (r#""unknown": 1"#, "METAL_EIP_HEALTH_CHECK_USE_HOST_IP=t", "no pod with a service account"),
        (r#""unknown": 1"#, "KUBECONFIG=cloud-sa.json", "KUBECONFIG: cloud-sa.json cannot be used"),
        (r#""unknown": ["#, "", "cloud-sa.json:3: "),
    ] {
        sandbox.write("cloud-sa.json", format!("{good}{setting}}}"));
        let stderr = sandbox.run(&format!("{variable} run --cloud-config cloud-sa.json")).exits(1).stderr;
        assert_has(&stderr, complaint);
        assert!(!stderr.contains(TOKEN), "{stderr}");
    }
    assert_eq!([sandbox.metal.requests(), sandbox.cloud.requests()].concat(), [""; 0]);
}
