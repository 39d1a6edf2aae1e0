//! No apply makes a machine twice and calls that a success.

use std::time::Duration;

use drover_actors::{Engine, PlanOptions, Report, Store};
use drover_pools::Pools;
use serde_json::json;

use crate::support::*;

fn kill_node_of(world: &World, vmid: u32) {
    world.office.order(json!({"do": "migrate", "vmid": vmid, "node": "pve2"}));
    world.office.order(json!({"do": "node_down", "node": "pve2", "down": true}));
}

#[test]
fn a_new_store_creates_nothing_where_it_cannot_read_every_guest() {
    let guest = stack(&[server("web", "", ""), container("db", "", "")]);
    for manifest in [guest, pool(&format!("nomad: ~, min: 1, sources: [{OFFICE}]"))] {
        simulate(async |world| {
            world.apply(&manifest).await;
            kill_node_of(world, 100);
            world.lose_store();
            world.forget_requests();
            // The first of these records what is at the other provider, which says nothing about this one.
            for _ in 0..2 {
                assert_has(&world.try_apply(&manifest).await.skipped[0].reason, "--confirm-gone office");
            }
            let destroy = world.try_plan(&manifest, &PlanOptions::destroy()).await.unwrap();
            assert_eq!((destroy.held.len(), world.writes().len()), (1, 0));
            world.apply_with(&manifest, &confirm_gone("office")).await;
            assert_eq!(world.office.machines().len(), 2);
        });
    }
}

#[test]
fn a_restored_store_creates_nothing_where_it_cannot_read_every_guest() {
    simulate(async |world| {
        world.apply(&stack(&[container("old", "", "")])).await;
        let backup = Store::in_memory().unwrap();
        let records = world.store.snapshot().await.unwrap().records.clone();
        backup
            .commit(records.into_iter().map(|record| drover_store::Write::Record(record.into())).collect())
            .await
            .unwrap();
        drover_actors::note_restored(&backup).await.unwrap();
        let manifest = stack(&[container("old", "vmid: 200", ""), container("new", "vmid: 201", "")]);
        world.apply(&manifest).await;
        kill_node_of(world, 200);
        kill_node_of(world, 201);
        world.switch_store(backup);
        for _ in 0..2 {
            let skipped =
                world.try_apply(&manifest.replace("vmid: 200", "").replace("vmid: 201", "")).await.skipped;
            assert!(
                skipped.len() == 2 && skipped.iter().all(|one| one.reason.contains("--confirm-gone office"))
            );
        }
        world.office.order(json!({"do": "node_down", "node": "pve2", "down": false}));
        assert_eq!(world.apply(&manifest).await.done.adopt, 2);
    });
}

#[test]
fn a_guest_whose_adoption_waits_for_a_dead_node_is_no_stray() {
    simulate(async |world| {
        let manifest = stack(&[container("db", "", "count: 2")]);
        world.apply(&manifest).await;
        kill_node_of(world, 100);
        world.lose_store();
        let plan = world.plan(&manifest).await;
        assert_eq!((plan.held.len(), plan.notices), (2, Vec::new()));
    });
}

async fn apply_alone(world: &World, manifest: &str, delay: u64) -> Result<Report, String> {
    let engine = Engine::builder(Store::in_memory().unwrap())
        .controller(Pools::new())
        .provider("cloud", world.hetzner())
        .provider("office", world.proxmox())
        .provider("metal", world.equinix())
        .start_local();
    tokio::time::sleep(Duration::from_millis(delay)).await;
    let plan =
        engine.plan(&engine.loader().load_yaml(manifest).unwrap(), &PlanOptions::default()).await.unwrap();
    engine.apply(&plan).unwrap().finish().await.map_err(|error| error.to_string())
}

#[test]
fn two_stores_that_race_end_in_one_machine_or_in_an_error_that_names_both() {
    let entries =
        [container("db", "", ""), vm("db", "", ""), server("db", "", ""), metal("device", "db", "", "")];
    let pools = [pool("nomad: ~, min: 1"), pool(&format!("nomad: ~, min: 1, sources: [{OFFICE}]"))];
    let mut duplicated = 0;
    for manifest in entries.map(|entry| stack(&[entry])).into_iter().chain(pools) {
        for delay in [0, 40, 100, 200, 400, 1000] {
            simulate(async |world| {
                let (first, second) =
                    tokio::join!(apply_alone(world, &manifest, 0), apply_alone(world, &manifest, delay));
                let machines =
                    [world.cloud.machines(), world.office.machines(), world.metal.machines()].concat();
                let ids = machines
                    .iter()
                    .map(|one| one.get("vmid").unwrap_or(&one["id"]).to_string().replace('"', ""));
                let reports = [&first, &second].into_iter().flatten();
                let mut failures = reports.flat_map(|report| &report.failed);
                let names_all = failures.any(|failure| ids.clone().all(|id| failure.reason.contains(&id)));
                assert!(machines.len() == 1 || names_all, "{delay} {manifest}: {first:?} {second:?}");
                duplicated += usize::from(machines.len() > 1);
            });
        }
    }
    assert!(duplicated > 0, "no race was close enough");
}

#[test]
fn a_metal_create_that_arrives_late_is_an_error_until_one_device_is_chosen() {
    simulate(async |world| {
        world.add_metal();
        let manifest = stack(&[metal("device", "big", "", "")]);
        world.metal.order(json!({"do": "fault", "request": "POST */devices", "effect": "arrive_late", "seconds": 25, "times": 1}));
        let reason = world.try_apply(&manifest).await.failed.remove(0).reason;
        let ids: Vec<String> =
            world.metal.machines().iter().map(|one| one["id"].as_str().unwrap().to_owned()).collect();
        assert!(ids.len() == 2 && ids.iter().all(|id| reason.contains(id)), "{reason}");
        assert_eq!(world.hold(&manifest).await, reason);
        assert_eq!(world.try_plan(&manifest, &PlanOptions::destroy()).await.unwrap().held.len(), 1);

        let mut options = PlanOptions::default();
        options
            .delete_strays
            .extend(world.fleet().await.into_iter().filter(|item| item.stray).map(|item| item.id));
        assert_eq!(world.apply_with(&manifest, &options).await.done.delete, 1);
        assert!(world.plan(&manifest).await.is_empty());
    });
}

#[test]
fn a_renamed_stack_or_a_released_guest_is_not_made_again() {
    simulate(async |world| {
        let manifest = stack(&[container("db", "", "")]);
        world.apply(&manifest).await;
        assert_has(world.hold(&manifest.replace("shop", "store")).await, "If the stack was renamed");
        let mut release = drover_actors::Release::default();
        release.resources.push("db".to_owned());
        let plan = world.engine.plan_release(&release).await.unwrap();
        world.run(&plan).await.unwrap();
        assert_has(world.hold(&manifest).await, "adopt: 100");
        assert_eq!(world.apply_with(&manifest, &confirm_gone("office")).await.done.create, 1);
    });
}

#[test]
fn a_pool_that_another_store_has_rolled_makes_no_machine_of_its_own() {
    simulate(async |world| {
        let old = pool("nomad: ~, min: 2, max: 2");
        let new = old.replace("cx23", "cx33");
        world.apply(&old).await;
        let first = world.switch_store(Store::in_memory().unwrap());
        world.apply_with(&new, &take_over()).await;
        world.switch_store(first);
        world.forget_requests();
        world.supervise();
        pass(300).await;
        assert_has(json!(world.pool().await), "has no record");
        assert!(world.plan(&new).await.destructive().next().is_none());
        world.apply(&new).await;
        assert_eq!((world.writes().len(), world.pool().await.members.len()), (0, 2));
    });
}

#[test]
fn a_move_after_a_lost_store_keeps_the_guest() {
    for (name, meta) in [("moved", "moved_from: db"), ("db", "count: 1")] {
        simulate(async |world| {
            world.apply(&stack(&[container("db", "", "")])).await;
            world.lose_store();
            world.apply_with(&stack(&[container(name, "hostname: db", meta)]), &take_over()).await;
            assert_eq!(world.office.machines().len(), 1, "{meta}");
        });
    }
}
