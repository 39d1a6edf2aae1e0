//! VMs, and containers by clone.

use serde_json::{Value, json};

use crate::support::*;

fn app(spec: &str) -> String {
    stack(&[vm("app", spec, "")])
}

fn guest(world: &World) -> Value {
    world.office.machines().remove(0)
}

fn clone(spec: &str, meta: &str) -> String {
    container("db", &format!("ostemplate: ~, template: 9001, rootfs: {{ size: 10G }}, {spec}"), meta)
}

/// Makes a VM with every field, changes most of them, and deletes it.
pub async fn lifecycle(world: &mut World) {
    let first = format!(
        r#"node: pve2, cores: 2, sockets: 2, cpu: host, memory: 4096, balloon: 0, scsi0: {{ size: 20G, discard: on }}, scsi1: "ceph:50,ssd=1",
        virtio0: {{ storage: ceph, size: 1.5G }}, net0: {{ bridge: vmbr1, tag: 7 }}, net1: "e1000,bridge=vmbr2", agent: true, ciuser: ops,
        sshkeys: ["{KEY_B}", "{KEY_A}"], ipconfig0: "ip=192.168.7.5/24,gw=192.168.7.1", nameserver: [1.1.1.1], description: "web\n",
        cicustom: {{ vendor: "local:snippets/nomad.yaml" }}, ciupgrade: false, tags: "Zeta, alpha", onboot: true, startup: 2"#
    );
    world.apply(&app(&first)).await;
    let born = guest(world);
    let config = &born["config"];
    assert_eq!(
        (&born["node"], &born["running"], &born["pending"]),
        (&json!("pve2"), &json!(true), &json!({}))
    );
    assert_eq!(config["scsi0"], "ceph:vm-100-disk-0,discard=on,size=20G");
    assert_eq!(config["scsi1"], "ceph:vm-100-disk-1,size=50G,ssd=1");
    assert_eq!((&config["tags"], &config["scsihw"]), (&json!("alpha;zeta"), &json!("virtio-scsi-single")));
    assert_has(&config["sshkeys"], "a%40test%0Assh%2Ded25519%20");
    // One for all fields, and one that ends the create in its mark.
    assert_eq!(world.office.count("POST */config"), 2);

    let second = first
        .replace("tag: 7", "tag: 8")
        .replace("ceph:50", "ceph:60")
        .replace("cores: 2,", "")
        .replace("ops", "dev");
    world.apply(&app(&second)).await;
    let (item, changed) = (world.item("app").await, guest(world));
    assert_eq!(changed["config"]["net0"], config["net0"].as_str().unwrap().replace("tag=7", "tag=8"));
    assert_eq!(changed["config"]["scsi1"], "ceph:vm-100-disk-1,size=60G,ssd=1");
    assert_eq!(item.outputs["pending"], json!(["ciuser", "cores"]));
    assert_eq!(item.outputs["addresses"], json!(["192.168.7.5", "10.0.0.100"]));

    world.apply(&app(&format!("{}, reboot: true", second.replace("4096", "2048")))).await;
    assert_eq!(
        (&world.item("app").await.outputs["pending"], world.office.count("POST */reboot")),
        (&json!([]), 1)
    );
    world.apply(&app("node: pve2, running: false")).await;
    assert!(guest(world)["config"]["scsi1"].is_string() && guest(world)["config"]["ciuser"].is_null());
    world.apply(&stack(&[vm("app", "node: pve2", ""), clone("", "")])).await;
    world.destroy(&app("")).await;
    assert_eq!(world.office.machines(), [Value::Null; 0]);
}

#[test]
fn a_vm_is_cloned_configured_changed_in_place_and_deleted_while_running() {
    simulate(lifecycle);
}

#[test]
fn its_address_comes_from_the_agent_and_is_not_a_bridge_of_its_own() {
    simulate_with(
        |options| options.task_time = std::time::Duration::from_secs(200),
        async |world| {
            world
                .apply(&stack(&[vm("app", "", ""), server("web", r#"labels: { app: "${app.ipv4}" }"#, "")]))
                .await;
            assert_eq!(world.cloud.machines()[0]["labels"]["app"], "10.0.0.100");
        },
    );
}

#[test]
fn a_full_clone_goes_to_its_storage_and_gets_the_cloud_init_drive_that_it_lacks() {
    simulate(async |world| {
        world.apply(&app("template: 9002, storage: local-zfs, ciuser: ops, scsi1: 5G")).await;
        let config = &guest(world)["config"];
        assert_eq!(config["ide2"], "local-zfs:vm-100-cloudinit,media=cdrom");
        assert!(
            ["scsi0", "scsi1"].iter().all(|disk| config[disk].as_str().unwrap().starts_with("local-zfs:"))
        );
    });
}

#[test]
fn twenty_clones_get_distinct_ids_though_another_client_takes_some_and_locks_time_out() {
    simulate(async |world| {
        world.office.order(json!({"do": "steal_ids", "times": 5}));
        world.office.order(json!({"do": "allocation_limit", "limit": 2}));
        world.apply(&stack(&[vm("app", "", "count: 20"), clone("node: pve3", "count: 4")])).await;
        let (ours, theirs): (Vec<_>, Vec<_>) = world.fleet().await.into_iter().partition(|item| item.managed);
        assert_eq!((ours.len(), theirs.len()), (24, 5));
        assert!(
            theirs
                .iter()
                .all(|item| world.writes().iter().all(|write| !write.contains(&format!("/{}", item.id))))
        );
        assert!(!json!(world.events).to_string().contains("lock"));
    });
}

#[test]
fn a_clone_that_times_out_on_the_storage_lock_is_tried_again() {
    simulate(async |world| {
        let message = "clone failed: cfs-lock 'storage-ceph' error: got lock request timeout";
        world.office.order(json!({"do": "fail_task", "task": "qmclone", "message": message, "times": 12}));
        world.apply(&stack(&[vm("app", "", "count: 10")])).await;
        assert_eq!(world.office.machines().len(), 10);
    });
}

#[test]
fn any_one_request_may_fail_and_there_is_still_exactly_one_vm() {
    for effect in ["lose_reply", "lose_request", "error_after"] {
        for skip in 0..30 {
            simulate(async |world| {
                let plan = world.plan(&app("cores: 2")).await;
                world.office.order(json!({"do": "fault", "request": "*", "effect": effect, "status": 502, "skip": skip, "times": 1}));
                assert!(world.run(&plan).await.unwrap().is_success(), "{effect} {skip}");
                assert_eq!(world.office.machines().len(), 1, "{effect} {skip}");
            });
        }
    }
}

#[test]
fn a_migration_is_neither_drift_nor_a_reason_to_replace() {
    simulate(async |world| {
        world.apply(&app("")).await;
        world.office.order(json!({"do": "migrate", "vmid": 100, "node": "pve3"}));
        let item = world.item("app").await;
        assert!(!item.drifted && item.spec["node"] == "pve3" && world.plan(&app("")).await.is_empty());
        world.forget_requests();
        world.apply(&app("onboot: true")).await;
        world.apply(&app("onboot: true, node: pve3")).await;
        // The second write notes the new node in the mark.
        assert_eq!(world.writes(), ["POST /nodes/pve3/qemu/100/config"; 2]);
        world.office.order(json!({"do": "migrate", "vmid": 100, "node": "pve2"}));
        assert!(world.plan(&app("onboot: true, full: false")).await.is_empty());
    });
}

#[test]
fn a_stranger_that_inherits_its_id_and_a_dead_node_get_no_write() {
    simulate(async |world| {
        let both = stack(&[vm("app", "vmid: 100", ""), vm("far", "node: pve2", "")]);
        world.apply(&both).await;
        world.office.order(json!({"do": "remove", "vmid": 100}));
        world.office.order(json!({"do": "add", "vmid": 100, "vm": true}));
        world.office.order(json!({"do": "node_down", "node": "pve2", "down": true}));
        world.forget_requests();
        let report = world.try_apply(&both).await;
        assert_has(&report.skipped[0].reason, "which Drover does not manage");
        assert_eq!(world.item("far").await.status, "unreachable");
        world.try_apply(&stack(&[])).await;
        assert_eq!((world.writes().len(), world.office.machines().len()), (0, 2));
    });
}

#[test]
fn what_the_template_rules_out_is_held_by_the_plan() {
    simulate(async |world| {
        let cases = [
            ("template: 9001", "see no VM with that ID"),
            ("scsi0: 4G", "has 8G in template 9000"),
            ("scsi0: \"local-lvm:20\"", "would be on `ceph`"),
            ("scsi1: 20G", "has no `scsi1`"),
            ("template: 9002, node: pve2", "local storage `local-lvm`"),
            ("storage: local", "not set to hold"),
            ("cicustom: \"user=local:snippets/typo.yaml\"", "no snippet"),
            ("pool: nope", "no pool `nope`"),
            ("node: pve9", "no such `node`"),
        ];
        for (spec, cause) in cases {
            assert_has(world.hold(&app(spec)).await, cause);
        }
        assert_has(
            world.hold(&stack(&[clone("unprivileged: false", "")])).await,
            "as `unprivileged` as its template",
        );
        assert_has(world.refusal(&app("full: false, storage: ceph")).await, "linked clone");
        assert_has(
            world.refusal(&stack(&[clone("password: hunter2", "")])).await,
            "a clone cannot take `password`",
        );
        world.apply(&app("scsi0: 20G")).await;
        assert_has(world.hold(&app("scsi1: 5G")).await, "give its `storage`");
        assert_has(world.refusal(&app("pool: lab")).await, "do that in Proxmox first");
        assert_has(world.refusal(&app("scsi0: 10G")).await, "cannot shrink");
    });
}

#[test]
fn a_vm_that_cannot_start_fails_alone_and_stays_tracked() {
    simulate(async |world| {
        world.office.order(json!({"do": "node_memory", "mib": 4096}));
        let report = world.try_apply(&stack(&[vm("big", "memory: 8192", ""), vm("small", "", "")])).await;
        assert_has(&report.failed[0].reason, "Cannot allocate memory");
        assert_eq!((report.done.create, &*world.item("big").await.status), (1, "stopped"));
    });
}

#[test]
fn discovery_does_not_keep_asking_an_agent_that_is_silent() {
    simulate(async |world| {
        world.office.order(json!({"do": "add", "vmid": 100, "vm": true}));
        let silence = "QEMU guest agent is not running";
        world
            .office
            .order(json!({"do": "fault", "request": "GET */agent/*", "effect": "error", "message": silence}));
        pass(700).await;
        world.supervise();
        pass(500).await;
        assert!(world.office.count("GET */100/config") > 5);
        assert_eq!(world.office.count("GET */network-get-interfaces"), 1);
    });
}
