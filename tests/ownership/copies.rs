//! Clones, restored copies and reused IDs.

use drover_actors::{PlanOptions, Store};
use drover_pools::Scale;
use serde_json::{Value, json};

use crate::support::*;

fn guest(world: &World, vmid: u32) -> Value {
    world.office.machines().into_iter().find(|guest| guest["vmid"] == vmid).unwrap_or_default()
}

fn restore(world: &World, from: u32, vmid: u32, unique: bool) -> Value {
    world.office.order(json!({"do": "restore", "from": from, "vmid": vmid, "unique": unique}));
    guest(world, vmid)
}

#[test]
fn a_copy_stays_a_stray_after_its_original_and_the_store_are_gone() {
    for (entry, unique) in
        [(vm("db", "", ""), true), (vm("db", "", ""), false), (container("db", "", ""), true)]
    {
        simulate(async |world| {
            let manifest = stack(&[entry]);
            world.apply(&manifest).await;
            let copy = restore(world, 100, 300, unique);
            assert_eq!(world.destroy(&manifest).await.done.delete, 1);
            assert_eq!(world.destroy(&manifest).await.done.delete, 0);
            assert_eq!(world.apply(&manifest).await.done.create, 1);

            world.office.order(json!({"do": "remove", "vmid": world.office.machines()[0]["vmid"]}));
            world.lose_store();
            assert!(world.fleet().await.iter().any(|item| item.id == "300" && item.stray));
            assert_eq!(world.apply_with(&manifest, &take_over()).await.done.create, 1);
            assert_eq!(guest(world, 300), copy);

            let mut options = PlanOptions::default();
            options.delete_strays.insert("300".to_owned());
            world.apply_with(&manifest, &options).await;
            assert_eq!(world.office.machines().len(), 1);
        });
    }
}

#[test]
fn adopt_makes_a_restored_copy_the_resource_for_good() {
    simulate(async |world| {
        world.apply(&stack(&[vm("db", "", "")])).await;
        restore(world, 100, 300, false);
        world.office.order(json!({"do": "remove", "vmid": 100}));
        assert_eq!(world.apply(&stack(&[vm("db", "", "adopt: 300")])).await.done.adopt, 1);
        world.lose_store();
        assert_eq!(world.apply(&stack(&[vm("db", "", "")])).await.done.adopt, 1);
    });
}

#[test]
fn a_clone_of_a_clone_that_gets_the_original_id_takes_no_write() {
    for (entry, name, creates) in [(vm("db", "", ""), "name", 1), (container("db", "", ""), "hostname", 0)] {
        simulate(async |world| {
            let manifest = stack(&[entry]);
            world.apply(&manifest).await;
            restore(world, 100, 300, true);
            world.office.order(json!({"do": "remove", "vmid": 100}));
            restore(world, 300, 100, true);
            world.office.order(json!({"do": "edit", "vmid": 100, "config": {name: "payroll"}}));
            let heir = guest(world, 100);
            // A container has no UUID, so it could also be the original after an edit.
            assert_eq!(world.try_apply(&manifest).await.done.create, creates);
            world.destroy(&manifest).await;
            assert_eq!(guest(world, 100), heir);
        });
    }
}

#[test]
fn a_container_whose_interface_was_set_again_by_hand_stays_ours() {
    simulate(async |world| {
        let manifest = stack(&[container("db", "", "")]);
        world.apply(&manifest).await;
        world
            .outside("PUT /api2/json/nodes/pve1/lxc/100/config", json!({"net0": "name=eth0,bridge=vmbr1"}))
            .await;
        assert_eq!(world.apply(&manifest).await.done.update, 1);
        world
            .apply(&stack(&[container("db", "hostname: renamed, net1: \"name=eth1,bridge=vmbr0\"", "")]))
            .await;
        assert_eq!(world.office.machines().len(), 1);
    });
}

#[test]
fn a_server_with_copied_labels_is_never_taken_for_the_original() {
    simulate(async |world| {
        let manifest = stack(&[server("web", "", "")]);
        world.apply(&manifest).await;
        let labels = world.cloud.machines()[0]["labels"].clone();
        let body = json!({"name": "copy", "server_type": "cx23", "image": "ubuntu-24.04", "labels": labels});
        world.outside("POST /v1/servers", body).await;
        world.lose_store();
        assert_eq!(world.apply(&manifest).await.done.adopt, 1);
        world.destroy(&manifest).await;
        assert_eq!(world.destroy(&manifest).await.done.delete, 0);
        assert_has(
            &world.try_plan(&manifest, &take_over()).await.unwrap().held[0].reason,
            "either a copy or",
        );
        assert_eq!(world.cloud.machines()[0]["name"], "copy");
    });
}

#[test]
fn a_pool_leaves_the_clone_of_a_member_alone() {
    simulate(async |world| {
        let manifest = pool(&format!("nomad: ~, sources: [{OFFICE}]"));
        world.supervise();
        world.apply(&manifest).await;
        world.pools.scale(&Scale::new("workers", 1)).await.unwrap();
        let copy = restore(world, 100, 300, true);
        world.office.order(json!({"do": "remove", "vmid": 100}));
        pass(120).await;
        world.pools.scale(&Scale::new("workers", 0)).await.unwrap();
        assert_has(&world.plan(&manifest).await.notices[0].message, "--delete-stray 300");
        world.destroy(&manifest).await;
        world.destroy(&manifest).await;
        assert_eq!(world.office.machines(), [copy]);
    });
}

#[test]
fn a_stranger_with_the_id_that_adopt_names_takes_no_write() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            let manifest = stack(&[container("db", "hostname: legacy-100", "adopt: 100")]);
            world.apply(&manifest).await;
            world.destroy(&manifest).await;
            world.office.order(json!({"do": "add", "vmid": 100}));
            world.office.order(json!({"do": "edit", "vmid": 100, "config": {"hostname": "payroll"}}));
            world.forget_requests();
            assert_has(&world.try_apply(&manifest).await.skipped[0].reason, "the ID is now someone else's");
            world.apply_with(&manifest, &destroy_taking_over()).await;
            assert_eq!(world.writes(), [""; 0]);
        },
    );
}

#[test]
fn a_copy_of_a_mark_of_version_1_that_the_store_has_seen_stays_a_stray() {
    simulate(async |world| {
        let manifest = stack(&[vm("db", "", "")]);
        world.apply(&manifest).await;
        world.office.order(
            json!({"do": "edit", "vmid": 100, "config": {"description": "drover/1 stack=shop address=db"}}),
        );
        let copy = restore(world, 100, 300, false);
        world.apply(&manifest).await;
        for _ in 0..2 {
            assert_eq!(world.destroy(&manifest).await.done.delete, 1);
            assert_eq!(world.apply(&manifest).await.done.create, 1);
        }
        assert_eq!(guest(world, 300), copy);
        world.destroy(&manifest).await;
        assert_eq!(world.apply(&stack(&[vm("db", "", "adopt: 300")])).await.done.adopt, 1);
    });
}

#[test]
fn a_stranger_that_matches_is_not_adopted_in_place_of_what_had_its_id() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            let manifest =
                "stack: shop\nresources:\n  box: { kind: proxmox.lxc, adopt: 100, spec: { node: pve1 } }";
            world.apply(manifest).await;
            world.destroy(manifest).await;
            world.office.order(json!({"do": "add", "vmid": 100}));
            assert_has(world.hold(manifest).await, "the one that had this ID");
            assert_eq!(world.apply_with(manifest, &destroy_taking_over()).await.done.delete, 0);
        },
    );
}

#[test]
fn a_container_clone_that_keeps_the_host_name_is_not_taken_for_its_original() {
    let manifest = stack(&[container("db", "", "")]);
    simulate(async |world| {
        world.apply(&manifest).await;
        restore(world, 100, 300, true);
        world.destroy(&manifest).await;
        restore(world, 300, 100, true);
        assert_has(world.hold(&manifest).await, "either a copy or");
    });
    simulate(async |world| {
        world.apply(&manifest).await;
        world.office.order(
            json!({"do": "edit", "vmid": 100, "config": {"description": "drover/1 stack=shop address=db"}}),
        );
        restore(world, 100, 300, true);
        world.office.order(json!({"do": "remove", "vmid": 100}));
        assert_has(world.hold(&manifest).await, "either a copy or");
        let mut options = PlanOptions::default();
        options.delete_strays.insert("300".to_owned());
        assert_eq!(world.apply_with(&manifest, &options).await.done.create, 1);
    });
}

#[test]
fn a_pool_keeps_the_member_that_has_the_id_of_one_that_is_gone() {
    simulate(async |world| {
        let manifest = pool(&format!("nomad: ~, sources: [{OFFICE}]"));
        world.apply(&manifest).await;
        world.pools.scale(&Scale::new("workers", 1)).await.unwrap();
        let first = world.switch_store(Store::in_memory().unwrap());
        world.apply(&manifest).await;
        for size in [0, 1] {
            world.pools.scale(&Scale::new("workers", size)).await.unwrap();
        }
        let heir = guest(world, 100);
        world.switch_store(first);
        world.forget_requests();
        world.supervise();
        pass(300).await;
        assert_eq!((world.office.machines(), world.writes()), (vec![heir], vec![]));
    });
}

#[test]
fn a_volume_that_is_renamed_while_it_is_made_stays_ours() {
    simulate(async |world| {
        let manifest = stack(&[hetzner("volume", "disk", "", "")]);
        world.cloud.order(json!({"do": "task_time", "seconds": 20}));
        assert!(!world.cut(&manifest, 3000, false).await);
        let id = world.cloud.all("volumes")[0]["id"].clone();
        world.cloud.order(json!({"do": "edit", "id": id, "fields": {"name": "other"}}));
        world.apply(&manifest).await;
        let volumes = world.cloud.all("volumes");
        assert_eq!((volumes.len(), &volumes[0]["id"], &volumes[0]["name"]), (1, &id, &json!("disk")));
    });
}
