//! Hetzner's networks, firewalls, volumes and balancers, together with the servers that use them.

use serde_json::{Value, json};

use crate::support::*;

const KINDS: [&str; 8] = [
    "servers",
    "ssh_keys",
    "networks",
    "firewalls",
    "placement_groups",
    "volumes",
    "floating_ips",
    "load_balancers",
];

fn counts(world: &World) -> Vec<usize> {
    let state = world.cloud.state();
    KINDS
        .iter()
        .map(|kind| state[kind].as_array().unwrap().len())
        .chain([world.office.machines().len()])
        .collect()
}

const WHOLE_COUNTS: [usize; 9] = [2, 1, 1, 1, 1, 2, 1, 1, 2];

fn first(world: &World, kind: &str) -> Value {
    world.cloud.state()[kind][0].clone()
}

#[test]
fn a_whole_stack_is_made_with_no_retry_and_torn_down_in_one_run() {
    for slow_delete in [false, true] {
        simulate(async |world| {
            world.cloud.order(json!({"do": "slow_delete", "on": slow_delete}));
            let retries = |world: &World| json!(world.events).to_string().matches("retrying").count();
            world.apply(WHOLE).await;
            assert_eq!((counts(world), retries(world)), (WHOLE_COUNTS.into(), 0));
            assert_eq!(first(world, "load_balancers")["targets"][0]["targets"].as_array().unwrap().len(), 2);
            assert_eq!(first(world, "floating_ips")["server"].to_string(), world.item("web[0]").await.id);

            world.forget_requests();
            world.destroy(WHOLE).await;
            assert_eq!((counts(world), retries(world)), (vec![0; 9], 0));
            let writes = world.cloud.writes();
            let last = |start: &str| writes.iter().rposition(|write| write.starts_with(start)).unwrap();
            assert!(last("DELETE /servers") < last("DELETE /networks"), "{writes:?}");
        });
    }
}

#[test]
fn a_whole_stack_is_torn_down_after_its_store_is_lost() {
    simulate(async |world| {
        world.apply(WHOLE).await;
        world.lose_store();
        world.apply_with(WHOLE, &destroy_taking_over()).await;
        assert_eq!(counts(world), [0; 9]);
    });
}

#[test]
fn a_whole_stack_survives_a_crash_at_any_moment_and_the_loss_of_every_reply() {
    for moment in (0..16_000).step_by(431) {
        simulate(async |world| {
            world.cut(WHOLE, moment, moment % 2 == 0).await;
            // With no record, a plan does not wait for an address that DHCP has yet to give.
            pass(if moment % 2 == 0 { 4 } else { 0 }).await;
            world.apply(WHOLE).await;
            assert_eq!(counts(world), WHOLE_COUNTS, "{moment}");
        });
    }
    simulate(async |world| {
        for method in ["POST", "PUT", "DELETE"] {
            for simulator in [&world.cloud, &world.office] {
                simulator
                    .order(json!({"do": "fault", "request": format!("{method} *"), "effect": "lose_reply"}));
            }
        }
        world.apply(WHOLE).await;
        assert_eq!(counts(world), WHOLE_COUNTS);
        world.destroy(WHOLE).await;
        assert_eq!(counts(world), [0; 9]);
    });
}

pub fn attached(spec: &str) -> String {
    stack(&[
        hetzner("network", "net", "", ""),
        hetzner("volume", "disk", "", "count: 2"),
        hetzner("firewall", "guard", "", ""),
        hetzner("placement_group", "group", "", ""),
        server("web", spec, ""),
    ])
}

pub const ALL: &str = r#"networks: "${net.id}", volumes: "${disk[*].id}", firewalls: ["${guard.id}"], placement_group: "${group.id}", backups: true"#;

#[test]
fn two_volumes_and_a_network_converge_on_one_server_however_a_clash_shows() {
    let refused = json!({"do": "fault", "request": "POST */attach*", "effect": "error", "status": 423, "code": "locked", "times": 3});
    let failed =
        json!({"do": "fail_task", "task": "attach_volume", "message": "server is locked", "times": 2});
    for clash in [json!({"do": "late_locks", "on": true}), refused, failed] {
        simulate(async |world| {
            world.apply(&attached("")).await;
            world.cloud.order(clash.clone());
            assert_eq!(world.apply(&attached(ALL)).await.done.update, 1);
            let web = world.item("web").await;
            assert_eq!(
                (web.spec["volumes"].as_array().unwrap().len(), &web.outputs["private_ipv4"]),
                (2, &json!("10.0.1.1"))
            );
            assert_eq!((&*web.status, world.cloud.count("POST /servers")), ("running", 1));

            world.apply(&attached("")).await;
            let spec = world.item("web").await.spec;
            assert_eq!(
                json!([
                    spec["volumes"],
                    spec["networks"],
                    spec["firewalls"],
                    spec.get("placement_group"),
                    spec["backups"]
                ]),
                json!([[], [], [], null, false])
            );
        });
    }
}

#[test]
fn many_servers_join_one_network_and_one_firewall_without_a_conflict() {
    simulate(async |world| {
        let with = |spec: &str| {
            stack(&[
                hetzner("network", "net", "", ""),
                hetzner("firewall", "guard", "", ""),
                server("web", spec, "count: 6"),
            ])
        };
        world.apply(&with("")).await;
        world.apply(&with(r#"networks: "${net.id}", firewalls: "${guard.id}""#)).await;
        assert_eq!(
            (world.cloud.count("POST */attach_to_network"), world.cloud.count("POST */apply_to_resources")),
            (6, 6)
        );
    });
}

#[test]
fn what_is_attached_can_leave_the_manifest_with_its_server_staying() {
    simulate(async |world| {
        world.apply(&attached(ALL)).await;
        world.apply(&stack(&[server("web", "", "")])).await;
        assert_eq!((counts(world), world.cloud.count("POST /servers")), (vec![1, 0, 0, 0, 0, 0, 0, 0, 0], 1));
    });
}

#[test]
fn a_volume_outlives_the_replacement_of_its_server_and_moves_to_another() {
    simulate(async |world| {
        let with = |a: &str, b: &str| {
            stack(&[hetzner("volume", "disk", "", ""), server("a", a, ""), server("b", b, "")])
        };
        let holds = r#"volumes: "${disk.id}""#;
        world.apply(&with("", holds)).await;
        world.apply(&with("", &format!("{holds}, image: debian-13"))).await;
        assert_eq!(first(world, "volumes")["server"].to_string(), world.item("b").await.id);
        world.apply(&with(holds, "image: debian-13")).await;
        assert_eq!(first(world, "volumes")["server"].to_string(), world.item("a").await.id);
        assert_eq!(world.cloud.count("POST /volumes"), 1);
    });
}

#[test]
fn a_replaced_network_gets_its_servers_back() {
    simulate(async |world| {
        world.apply(&attached(ALL)).await;
        let done = world.apply(&attached(ALL).replace("10.0.", "10.9.")).await.done;
        assert_eq!((done.replace, &world.item("web").await.outputs["private_ipv4"]), (1, &json!("10.9.1.1")));
    });
}

#[test]
fn nothing_is_pulled_from_under_a_server_of_another_owner() {
    simulate(async |world| {
        let parts = stack(
            &["network", "volume", "firewall", "placement_group"].map(|kind| hetzner(kind, kind, "", "")),
        );
        world.apply(&parts).await;
        let id = |kind: &str| first(world, kind)["id"].clone();
        let stranger = json!({
            "name": "theirs", "server_type": "cx23", "image": "debian-13", "location": "fsn1", "networks": [id("networks")],
            "volumes": [id("volumes")], "firewalls": [{"firewall": id("firewalls")}], "placement_group": id("placement_groups"),
        });
        world.outside("POST /v1/servers", stranger).await;
        world.forget_requests();
        let report = world.try_apply(&stack(&[])).await;
        assert!(
            report.failed.len() == 4 && report.failed.iter().all(|one| one.reason.contains("`theirs`")),
            "{report:#?}"
        );
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn routes_and_volumes_that_others_add_are_no_drift() {
    simulate(async |world| {
        let with =
            |routes: &str| stack(&[hetzner("network", "net", routes, ""), server("web", "volumes: []", "")]);
        let own = "routes: [{ destination: 10.8.0.0/24, gateway: 10.0.1.9 }]";
        world.apply(&with(own)).await;
        let (net, web) = (first(world, "networks")["id"].clone(), first(world, "servers")["id"].clone());
        let theirs = json!({"destination": "10.244.0.0/24", "gateway": "10.0.1.2"});
        world.outside(&format!("POST /v1/networks/{net}/actions/add_route"), theirs.clone()).await;
        world.outside("POST /v1/volumes", json!({"name": "pvc-1", "size": 10, "server": web})).await;
        assert!(world.plan(&with(own)).await.is_empty());
        world.apply(&with("")).await;
        assert_eq!(first(world, "networks")["routes"], json!([theirs]));
    });
}

#[test]
fn other_spellings_of_the_same_values_change_nothing() {
    let spellings = [
        (
            "firewall",
            r#"rules: [{ direction: in, protocol: tcp, port: any, source_ips: [10.0.0.1, "2001:DB8:0::/32", 10.1.0.0/16] }, { direction: out, protocol: udp, port: 53, destination_ips: 0.0.0.0/0 }], apply_to: a=b"#,
            r#"rules: [{ direction: out, protocol: udp, port: "53-53", destination_ips: [0.0.0.0/0], description: "" }, { direction: in, protocol: tcp, port: 1-65535, source_ips: [10.1.0.0/16, "2001:db8::/32", 10.0.0.1/32] }], apply_to: [{ label_selector: a=b }]"#,
        ),
        ("network", "", "subnets: [{ ip_range: 10.0.1.0/24, network_zone: EU-Central, type: server }]"),
        ("volume", "", r#"size: "10 GB", location: 1"#),
        (
            "load_balancer",
            "",
            "load_balancer_type: LB11, algorithm: { type: round_robin }, services: [{ protocol: http, listen_port: 80, destination_port: \"80\", health_check: { protocol: http, port: 80, interval: 15, http: { path: / } } }]",
        ),
    ];
    for (kind, one, other) in spellings {
        simulate(async |world| {
            world.apply(&stack(&[hetzner(kind, "it", one, "")])).await;
            let plan = world.plan(&stack(&[hetzner(kind, "it", other, "")])).await;
            assert!(plan.is_empty(), "{plan:#?}");
        });
    }
}

/// Changes every part of a balancer, a network and a floating IP, none of which is replaced.
pub async fn change_in_place(world: &mut World) {
    let with = |balancer: &str, network: &str, holder: &str| {
        stack(&[
            hetzner("network", "net", network, ""),
            server("web", r#"networks: "${net.id}", labels: { role: web }"#, "count: 2"),
            hetzner("load_balancer", "front", balancer, ""),
            hetzner("floating_ip", "ip", holder, ""),
            hetzner("volume", "disk", if holder.is_empty() { "size: 30" } else { "" }, ""),
            hetzner(
                "firewall",
                "guard",
                if network.is_empty() { "" } else { "apply_to: role=web, rules: []" },
                "",
            ),
        ])
    };
    world.apply(&with(r#"targets: "${web[*].id}""#, "", r#"server: "${web[0].id}""#)).await;
    let private = r#"load_balancer_type: lb21, algorithm: least_connections, network: "${net.id}", public_interface: false,
        targets: [{ server: "${web[0].id}", use_private_ip: true }, { label_selector: role=api, use_private_ip: true }],
        services: [{ protocol: tcp, listen_port: 80, proxyprotocol: true }, { protocol: https, http: { certificates: 7, redirect_http: true } }]"#;
    let wider = "subnets: [{ ip_range: 10.0.1.0/24, network_zone: eu-central }, { ip_range: 10.0.2.0/24, network_zone: eu-central }], \
                 routes: [{ destination: 0.0.0.0/0, gateway: 10.0.1.1 }], expose_routes_to_vswitch: true";
    assert_eq!(world.apply(&with(private, wider, r#"server: "${web[1].id}""#)).await.done.update, 4);
    assert!(world.item("front").await.outputs.get("ipv4").is_none());
    assert_eq!(first(world, "floating_ips")["server"].to_string(), world.item("web[1]").await.id);
    let done = world.apply(&with("targets: [{ ip: 203.0.113.5 }]", "", "")).await.done;
    assert_eq!((done.update, world.cloud.count("DELETE *")), (5, 0));
    world.destroy(&stack(&[])).await;
}

#[test]
fn whatever_the_api_can_change_in_place_is_changed_in_place() {
    simulate(change_in_place);
}

#[test]
fn what_can_be_known_to_fail_is_refused_by_the_plan() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "sold_out", "server_types": ["cx53"], "announced": true}));
        let many: Vec<String> =
            (1..=6).map(|port| format!("{{ protocol: tcp, listen_port: {port} }}")).collect();
        let held = [
            (server("web", "server_type: cx53", ""), "sold out in fsn1"),
            (server("web", "image: windows", ""), "no image `windows`"),
            (hetzner("volume", "disk", "location: mars1", ""), "no location `mars1`"),
            (
                hetzner("load_balancer", "front", &format!("services: [{}]", many.join(", ")), ""),
                "takes 5 services",
            ),
        ];
        for (entry, cause) in held {
            assert_has(world.hold(&stack(&[entry])).await, cause);
        }
        let refused = [
            (hetzner("network", "net", "ip_range: 10.5.0.0/16", ""), "not inside 10.5.0.0/16"),
            (
                hetzner(
                    "firewall",
                    "guard",
                    "rules: [{ direction: in, protocol: icmp, source_ips: 10.0.0.5/8 }]",
                    "",
                ),
                "10.0.0.5/8",
            ),
            (server("web", "networks: backend", ""), "backend"),
        ];
        for (entry, cause) in refused {
            assert_has(world.refusal(&stack(&[entry])).await, cause);
        }
        world.apply(&stack(&[hetzner("volume", "disk", "size: 20", "")])).await;
        assert_has(
            world.refusal(&stack(&[hetzner("volume", "disk", "", "")])).await,
            "cannot shrink from 20 to 10",
        );
        assert_eq!(world.writes(), ["POST /volumes"]);
    });
}

#[test]
fn a_quota_fails_only_what_is_over_it_and_leaves_nothing_untracked() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "server_limit", "limit": 1}));
        let report = world.try_apply(WHOLE).await;
        assert_eq!(report.failed.len(), 1);
        assert_has(&report.failed[0].reason, "server_limit");
        assert!(world.fleet().await.iter().all(|item| item.managed));
        world.destroy(WHOLE).await;
        assert_eq!(counts(world), [0; 9]);
    });
}

#[test]
fn an_export_of_a_whole_stack_refers_by_name_and_can_build_it_again_elsewhere() {
    let mut export = String::new();
    simulate(async |world| {
        world.apply(WHOLE).await;
        let mut release = drover_actors::Release::default();
        release.resources = world.fleet().await.into_iter().filter_map(|item| item.address).collect();
        let plan = world.engine.plan_release(&release).await.unwrap();
        assert!(world.run(&plan).await.unwrap().is_success());
        let mut filter = drover_actors::FleetFilter::default();
        filter.provider = Some("cloud".to_owned());
        export = world.engine.export(&filter, None).await.unwrap().manifest;
        assert_has(&export, "${backend.id}");
        assert!(world.plan(&export).await.changes.iter().all(|change| change.fields.is_empty()));
        assert_eq!(world.apply(&export).await.done.adopt, 10);
    });
    simulate(async |world| {
        let fresh: Vec<&str> = export.lines().filter(|line| !line.contains("adopt:")).collect();
        world.apply(&fresh.join("\n")).await;
        assert_eq!(counts(world)[..8], WHOLE_COUNTS[..8]);
    });
}

#[test]
fn nothing_is_deleted_for_a_replacement_that_could_not_use_what_it_names() {
    simulate(async |world| {
        let with = |web: &str, other: &str| format!("{}{}", attached(web), server("other", other, ""));
        let base = r#"networks: "${net.id}", volumes: "${disk[0].id}""#;
        world.apply(&with(base, "")).await;
        world.forget_requests();
        assert_has(
            world.hold(&with(r#"networks: "${net.id}", location: ash"#, "")).await,
            "no subnet in the server's zone",
        );
        assert_has(
            world
                .hold(
                    &with(base, "")
                        .replace("10.0.1.0", "10.0.2.0")
                        .replace(r#""${net.id}""#, &world.item("net").await.id),
                )
                .await,
            "has an address in the subnet",
        );
        let moved = with(base, "").replace("size: 10, location: fsn1", "size: 10, location: nbg1");
        assert_has(
            &world.try_apply(&moved.replace("count: 2", "count: 1")).await.failed[0].reason,
            "could not attach the new one",
        );
        assert_has(
            world.refusal(&with(base, r#"volumes: "${disk[0].id}", image: debian-13"#)).await,
            "both have",
        );
        assert_has(
            world.refusal(&with(base, "public_net: { enable_ipv4: false, enable_ipv6: false }")).await,
            "needs a network",
        );
        assert_eq!((world.cloud.count("DELETE /servers*"), world.cloud.count("POST */detach")), (0, 0));
    });
}

#[test]
fn a_plan_says_that_ending_backups_deletes_them() {
    simulate(async |world| {
        world.apply(&stack(&[server("web", "backups: true", "")])).await;
        assert_has(
            world.plan(&stack(&[server("web", "", "")])).await.destructive().next().unwrap().loss(),
            "deletes the backups",
        );
    });
}
