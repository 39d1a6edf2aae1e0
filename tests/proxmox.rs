//! `proxmox.lxc`, and the faults that users of other Proxmox tools have met.

use drover_actors::{EventKind, PlanOptions};
use serde_json::{Value, json};

use crate::support::*;

const CT: &str = "/api2/json/nodes/pve1/lxc/100";

fn db(spec: &str) -> String {
    stack(&[container("db", spec, "")])
}

fn config(world: &World) -> Value {
    world.office.machines()[0]["config"].clone()
}

fn ours(world: &World) -> Vec<Value> {
    let marked = |guest: &Value| {
        guest["config"]["description"].as_str().is_some_and(|notes| notes.contains("stack=shop"))
    };
    world.office.machines().into_iter().filter(marked).collect()
}

#[test]
fn twenty_creates_get_distinct_ids_while_another_client_takes_some() {
    simulate(async |world| {
        world.office.order(json!({"do": "steal_ids", "times": 7}));
        world.apply(&stack(&[container("ct", "", "count: 20")])).await;
        assert_eq!((ours(world).len(), world.office.machines().len()), (20, 27));
        for stranger in world.office.machines().iter().filter(|guest| !ours(world).contains(guest)) {
            assert!(
                !world.writes().iter().any(|write| write.contains(&format!("/lxc/{}", stranger["vmid"])))
            );
        }
    });
}

#[test]
fn ten_creates_converge_where_the_storage_lock_allows_fewer() {
    for (limit, any_failed) in [(2, false), (1, true)] {
        simulate(async |world| {
            world.office.order(json!({"do": "allocation_limit", "limit": limit}));
            let manifest = stack(&[container("ct", "", "count: 10")]);
            world.apply(&manifest).await;
            assert_eq!(world.office.machines().len(), 10);
            assert_eq!(world.office.state()["failed_tasks"] != 0, any_failed);
            world.destroy(&manifest).await;
            assert_eq!(world.office.machines().len(), 0);
        });
    }
}

#[test]
fn a_task_that_ends_with_a_warning_has_succeeded_and_the_warning_shows() {
    simulate(async |world| {
        world.apply(&db("")).await;
        assert_eq!(
            world.writes(),
            [
                "POST /nodes/pve1/lxc",
                "POST /nodes/pve1/lxc/100/status/start",
                "PUT /nodes/pve1/lxc/100/config"
            ]
        );
        assert!(world.events.iter().any(
            |event| matches!(&event.kind, EventKind::Warning { message, .. } if message.contains("nesting"))
        ));
    });
}

#[test]
fn a_migrated_container_is_followed_to_its_new_node() {
    simulate(async |world| {
        world.apply(&db("")).await;
        world.office.order(json!({"do": "migrate", "vmid": 100, "node": "pve2"}));
        world.forget_requests();
        let item = world.item("db").await;
        assert_eq!((&item.spec["node"], item.drifted), (&json!("pve2"), false));
        world.apply(&db("memory: 1024")).await;
        world.apply(&db("memory: 1024, node: pve2")).await;
        // The second write notes the new node in the mark.
        assert_eq!(world.writes(), ["PUT /nodes/pve2/lxc/100/config"; 2]);
    });
}

#[test]
fn a_dead_node_holds_up_only_its_own_guests() {
    simulate(async |world| {
        let far = container("far", "node: pve3", "");
        world.apply(&stack(std::slice::from_ref(&far))).await;
        world.office.order(json!({"do": "node_down", "node": "pve3", "down": true}));
        world.forget_requests();
        assert_eq!(world.item("far").await.status, "unreachable");

        let near = container("near", "", "");
        assert_eq!(world.apply(&stack(&[far.clone(), near.clone()])).await.done.create, 1);
        for changed in [
            stack(&[container("far", "node: pve3, cores: 4", ""), near.clone()]),
            stack(std::slice::from_ref(&near)),
        ] {
            assert_has(&world.try_apply(&changed).await.skipped[0].reason, "unreachable");
        }
        assert!(world.writes().iter().all(|write| write.contains("/pve1/")));

        world.office.order(json!({"do": "node_down", "node": "pve3", "down": false}));
        assert!(world.plan(&stack(&[far, near])).await.is_empty());
    });
}

#[test]
fn with_the_store_lost_a_guest_on_a_dead_node_is_not_made_again() {
    simulate(async |world| {
        let manifest = stack(&[container("ct", "", "count: 2")]);
        world.apply(&manifest).await;
        world.office.order(json!({"do": "migrate", "vmid": 101, "node": "pve3"}));
        world.office.order(json!({"do": "node_down", "node": "pve3", "down": true}));
        world.lose_store();
        for _ in 0..2 {
            assert_has(&world.try_apply(&manifest).await.skipped[0].reason, "may be this stack's");
        }
        world.office.order(json!({"do": "node_down", "node": "pve3", "down": false}));
        assert_eq!(world.apply(&manifest).await.done.adopt, 2);
        assert_eq!(world.office.machines().len(), 2);
    });
}

#[test]
fn a_stranger_that_inherits_the_id_gets_no_write() {
    for (vm, destroy) in [(false, false), (false, true), (true, false), (true, true)] {
        simulate(async |world| {
            world.apply(&db("")).await;
            world.office.order(json!({"do": "remove", "vmid": 100}));
            world.office.order(json!({"do": "add", "vmid": 100, "vm": vm}));
            let stranger = world.office.machines()[0].clone();
            world.forget_requests();
            assert_eq!(world.item("db").await.status, "gone");
            if destroy {
                world.destroy(&db("")).await
            } else {
                world.apply(&db("cores: 4")).await
            };
            assert!(!world.writes().iter().any(|write| write.contains("/100")));
            assert_eq!((&world.office.machines()[0], ours(world).len()), (&stranger, usize::from(!destroy)));
        });
    }
}

#[test]
fn a_stranger_that_inherits_the_id_between_plan_and_apply_is_not_deleted() {
    simulate(async |world| {
        world.apply(&db("")).await;
        let plan = world.try_plan(&db(""), &PlanOptions::destroy()).await.unwrap();
        world.office.order(json!({"do": "remove", "vmid": 100}));
        world.office.order(json!({"do": "add", "vmid": 100}));
        world.forget_requests();
        assert!(world.run(&plan).await.unwrap().is_success());
        assert_eq!((world.writes().len(), world.office.machines().len()), (0, 1));
    });
}

#[test]
fn description_and_tags_as_proxmox_respells_them_are_no_difference() {
    simulate(async |world| {
        world.apply(&db("description: web, tags: \"Zeta, alpha\"")).await;
        assert_eq!(config(world)["tags"], "alpha;zeta");
        assert!(
            config(world)["description"]
                .as_str()
                .unwrap()
                .starts_with("web\n\ndrover/2 stack=shop address=db ")
        );
        world.forget_requests();
        world.apply(&db("description: \"web\\r\\n\", tags: [alpha, ZETA, alpha]")).await;
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_generated_mac_address_and_undeclared_properties_survive_a_change() {
    simulate(async |world| {
        world.apply(&db("")).await;
        let net = format!("{},mtu=1400", config(world)["net0"].as_str().unwrap());
        world.outside(&format!("PUT {CT}/config"), json!({"net0": &net})).await;
        world.forget_requests();
        world.apply(&db("")).await;
        assert_eq!(world.writes(), [""; 0]);
        world.apply(&db("net0: \"name=eth0,bridge=vmbr0,ip=dhcp,tag=20\"")).await;
        assert_eq!(config(world)["net0"], net.replace("type=veth,mtu=1400", "mtu=1400,tag=20,type=veth"));
    });
}

#[test]
fn a_volume_grows_in_place_and_never_shrinks() {
    simulate(async |world| {
        let sized = |size: &str| db(&format!("mp0: {{ storage: local-lvm, size: {size}, mp: /data }}"));
        world.apply(&sized("10G")).await;
        world.forget_requests();
        world.apply(&sized("20G")).await;
        assert_has(world.refusal(&sized("15G")).await, "cannot shrink from 20G to 15G");
        assert_has(
            world.refusal(&db("mp0: { storage: local-zfs, size: 20G, mp: /data }")).await,
            "leave the volume's data behind",
        );
        assert_eq!(world.writes(), ["PUT /nodes/pve1/lxc/100/resize"]);
        assert_eq!(config(world)["mp0"], "local-lvm:vm-100-disk-1,mp=/data,size=20G");
        assert_eq!(config(world)["unused0"], Value::Null);
    });
}

#[test]
fn a_removed_mount_point_keeps_its_data() {
    simulate(async |world| {
        world.apply(&db("running: false, mp0: \"local-lvm:0.5,mp=/data\"")).await;
        world.apply(&db("running: false")).await;
        assert_eq!(config(world)["unused0"], "local-lvm:vm-100-disk-1");
    });
}

#[test]
fn destroy_takes_a_running_a_stopped_and_a_removed_container() {
    simulate(async |world| {
        let manifest = stack(&[
            container("up", "", ""),
            container("down", "running: false", ""),
            container("lost", "vmid: 500", ""),
        ]);
        world.apply(&manifest).await;
        world.office.order(json!({"do": "remove", "vmid": 500}));
        assert_eq!(world.destroy(&manifest).await.done.delete, 2);
        assert_eq!((world.office.machines().len(), world.fleet().await.len()), (0, 0));
    });
}

#[test]
fn a_pending_change_is_reported_and_applied_only_by_a_reboot_that_was_asked_for() {
    simulate(async |world| {
        world.apply(&db("")).await;
        world.apply(&db("features: { nesting: true, keyctl: false }")).await;
        assert_has(
            &world.plan(&db("features: { nesting: true }")).await.notices[0].message,
            "features wait for its next start",
        );
        assert_eq!(
            (world.item("db").await.outputs["pending"].clone(), world.office.count("POST */reboot")),
            (json!(["features"]), 0)
        );
        world.apply(&db("features: { nesting: true }, nameserver: 10.0.0.1, reboot: true")).await;
        assert_eq!(
            (world.item("db").await.outputs["pending"].clone(), world.office.count("POST */reboot")),
            (json!([]), 1)
        );
        assert_eq!(config(world)["features"], "nesting=1");
    });
}

#[test]
fn a_dependent_waits_for_the_address_from_dhcp() {
    simulate(async |world| {
        world
            .apply(&stack(&[container("db", "", ""), server("web", "user_data: \"db=${db.ipv4}\"", "")]))
            .await;
        assert_eq!(world.cloud.machines()[0]["user_data"], "db=10.0.0.100");
    });
}

#[test]
fn both_versions_make_unprivileged_containers_and_give_their_error_texts() {
    for major in [8, 9] {
        simulate(async |world| {
            world.office.order(json!({"do": "version", "major": major}));
            let report = world
                .try_apply(&stack(&[
                    container("db", "", ""),
                    container("bad", "ostemplate: \"nowhere:vztmpl/a.tar\"", ""),
                ]))
                .await;
            assert_has(&report.skipped[0].reason, "storage 'nowhere' does not exist");
            assert_eq!(config(world)["unprivileged"], "1");
        });
    }
}

#[test]
fn a_password_login_renews_its_ticket_and_may_do_what_only_root_may() {
    simulate(async |world| {
        let manifest = |cores: u32| {
            db(&format!("cores: {cores}, features: \"keyctl=1\", mp0: {{ volume: /srv, mp: /srv }}"))
        };
        assert_has(&world.try_apply(&manifest(1)).await.failed[0].reason, "only allowed for root@pam");
        let login = &mut world.office_config;
        (login.token, login.username, login.password) =
            (None, Some("root@pam".to_owned()), Some(TOKEN.into()));
        world.restart();
        world.apply(&manifest(1)).await;
        world.office.order(json!({"do": "expire_tickets"}));
        world.apply(&manifest(2)).await;
        assert_eq!(world.office.count("POST /access/ticket"), 2);
    });
}

#[test]
fn a_declared_id_that_a_vm_holds_fails_without_a_retry_storm() {
    simulate(async |world| {
        world.office.order(json!({"do": "add", "vmid": 200, "vm": true}));
        assert_has(world.hold(&db("vmid: 200")).await, "another guest has the ID 200");
        let plan = world.plan(&db("vmid: 201")).await;
        world.office.order(json!({"do": "add", "vmid": 201, "vm": true}));
        assert_has(&world.run(&plan).await.unwrap().failed[0].reason, "already exists");
        assert!(world.writes().len() <= 2 && world.fleet().await.iter().all(|item| !item.managed));
    });
}

#[test]
fn a_locked_container_is_waited_for() {
    simulate(async |world| {
        world.apply(&db("")).await;
        world.office.order(json!({"do": "lock", "vmid": 100, "lock": "backup"}));
        world.forget_requests();
        let office = world.office.clone();
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_secs(600)).await;
            office.order(json!({"do": "lock", "vmid": 100}));
        });
        world.apply(&db("cores: 2")).await;
        assert_eq!(world.office.count("PUT */config"), 1);
    });
}

#[test]
fn the_request_rate_is_kept() {
    simulate_with(
        |options| options.preload = 30,
        async |world| {
            world.office_config.requests_per_second = Some(2.0);
            world.restart();
            let began = tokio::time::Instant::now();
            world.fleet().await;
            let requests = world.office.requests().len() as f64;
            assert!(requests > 60.0 && requests <= 2.0 + 2.0 * began.elapsed().as_secs_f64());
        },
    );
}

#[test]
fn listing_pages_through_every_node() {
    simulate_with(
        |options| options.preload = 450,
        async |world| {
            assert_eq!(
                world
                    .fleet()
                    .await
                    .iter()
                    .filter(|item| item.provider == "office" && item.status == "running")
                    .count(),
                450
            );
            assert_eq!(world.office.count("GET /cluster/resources"), 3 + 1);
        },
    );
}

#[test]
fn an_error_status_or_a_failed_task_is_never_success() {
    let faults = [
        json!({"do": "fault", "request": "POST */lxc", "effect": "error", "status": 401, "message": "nope"}),
        json!({"do": "fault", "request": "POST */lxc", "effect": "error", "status": 500, "message": "nope"}),
        json!({"do": "fail_task", "task": "vzcreate", "message": "nope"}),
    ];
    for fault in faults {
        simulate(async |world| {
            world.office.order(fault);
            assert_has(&world.try_apply(&db("")).await.failed[0].reason, "nope");
            assert_eq!((world.office.machines().len(), world.fleet().await.len()), (0, 0));
        });
    }
}

#[test]
fn a_failed_update_or_delete_is_reported_as_what_it_was() {
    simulate(async |world| {
        world.apply(&db("")).await;
        world.office.order(json!({"do": "fault", "request": "PUT *", "effect": "error", "status": 400}));
        world.office.order(json!({"do": "fail_task", "task": "vzdestroy"}));
        for (manifest, wanted) in [(db("cores: 2"), "update"), (stack(&[]), "delete")] {
            assert_eq!(world.try_apply(&manifest).await.failed.len(), 1);
            let operation = world.engine.operations(Default::default()).await.unwrap().remove(0);
            assert_eq!((operation.action.to_string().as_str(), operation.state.as_str()), (wanted, "failed"));
        }
        assert_eq!(world.item("db").await.status, "running");
    });
}

#[test]
fn a_change_of_cores_or_memory_alone_is_written_and_unset_numbers_are_not() {
    simulate(async |world| {
        world.apply(&db("")).await;
        assert_eq!((&config(world)["cores"], &config(world)["memory"]), (&Value::Null, &json!("512")));
        world.apply(&db("cores: 3")).await;
        world.apply(&db("cores: 3, memory: 1024")).await;
        assert_eq!((&config(world)["cores"], &config(world)["memory"]), (&json!("3"), &json!("1024")));
    });
}

#[test]
fn a_failed_or_blind_or_silent_listing_is_an_error_and_not_an_empty_cluster() {
    let faults = [
        (json!({"do": "fault", "request": "GET /cluster/resources", "effect": "error"}), "injected"),
        (
            json!({"do": "fault", "request": "GET /cluster/resources", "effect": "hang"}),
            "no answer within 40s",
        ),
        (json!({"do": "blind", "on": true}), "VM.Audit"),
    ];
    for (fault, cause) in faults {
        simulate(async |world| {
            world.apply(&db("")).await;
            world.office.order(fault);
            assert_has(world.refusal(&db("")).await, cause);
        });
    }
}

#[test]
fn a_create_whose_final_read_fails_is_not_reported_done_but_stays_tracked() {
    simulate(async |world| {
        world.office.order(json!({"do": "fault", "request": "GET */config", "effect": "error"}));
        let plan = world.try_plan(&db(""), &confirm_gone("office")).await.unwrap();
        assert_eq!(world.run(&plan).await.unwrap().failed.len(), 1);
        world.office.order(json!({"do": "clear_faults"}));
        world.apply(&db("")).await;
        assert_eq!(world.office.count("POST */lxc"), 1);
    });
}

#[test]
fn a_volume_with_a_pending_change_still_grows() {
    simulate(async |world| {
        for rootfs in ["local-lvm:8", "local-lvm:8,acl=1", "local-lvm:12,acl=1"] {
            world.apply(&db(&format!("rootfs: \"{rootfs}\""))).await;
        }
        assert_eq!(world.office.machines()[0]["pending"]["rootfs"], "local-lvm:vm-100-disk-0,acl=1,size=12G");
    });
}
