//! Pausing a pool, removing one of its members, and hearing why it is as it is.

use drover_pools::Scale;
use drover_store::Write;
use serde_json::{Value, json};

use crate::support::*;

fn names(world: &World) -> Vec<String> {
    world.cloud.machines().iter().map(|server| server["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_pause_calls_off_a_roll_at_once_and_outlasts_a_restart() {
    for job in [json!({"linger": 300}), json!({"type": "batch", "runs": 300})] {
        simulate(async |world| {
            world.cluster();
            let changed = world.fixed_pool(1, "").await.replace("cx23", "cx33");
            world.job("it", 1, job.clone());
            let rolling = world.engine.apply(&world.plan(&changed).await).unwrap();
            world.until(100, |world| world.nodes()[0]["eligible"] == false).await;

            let began = tokio::time::Instant::now();
            assert_eq!(world.request(Scale::set_paused("workers", true)).await.unwrap().state, "paused");
            assert!(
                began.elapsed().as_secs() < 3 && world.nodes().iter().all(|node| node["eligible"] == true)
            );
            assert_has(&rolling.finish().await.unwrap().failed[0].reason, "--resume");
            assert_has(world.scale(3).await.unwrap_err(), "--resume");
            world.restart();
            world.forget_requests();
            pass(400).await;
            assert_eq!((world.writes(), world.nomad.writes()), (vec![], vec![]));

            world.request(Scale::set_paused("workers", false)).await.unwrap();
            world.until(100, |world| world.spread() == (0, 1)).await;
            assert_eq!(world.cloud.machines()[0]["server_type"], "cx33");
            world.apply(&changed).await;
        });
    }
}

#[test]
fn a_member_is_removed_by_name_and_replaced_first_if_the_size_is_to_stay() {
    simulate(async |world| {
        let clients = world.cluster();
        world.fixed_pool(3, "").await;
        world.job("web", 2, json!({}));
        let before = names(world);
        assert_has(world.request(Scale::remove("workers", "workers-")).await.unwrap_err(), "has no member");
        assert_eq!(world.request(Scale::remove("workers", &before[0])).await.unwrap().size, 2);
        assert_eq!(names(world), before[1..]);

        let mut scale = Scale::remove("workers", &before[1]);
        assert_has(world.request(scale.clone()).await.unwrap_err(), "would fit nowhere else");
        pass(5).await;
        assert_eq!(world.pool().await.size, 2);
        scale.size = Some(2);
        world.request(scale).await.unwrap();
        assert_eq!((names(world).len(), &names(world)[0]), (2, &before[2]));
        assert_eq!((clients.borrow().cut_off.len(), &world.nomad.state()["queued"]), (0, &json!(0)));
    });
}

#[test]
fn force_pushes_a_roll_past_the_node_that_it_waits_for() {
    simulate(async |world| {
        world.cluster();
        let changed = world.fixed_pool(1, "").await.replace("cx23", "cx33");
        world.job("it", 1, json!({"sticky": true}));
        let rolling = world.engine.apply(&world.plan(&changed).await).unwrap();
        world.until(100, |world| world.nodes()[0]["eligible"] == false).await;
        let mut scale = Scale::remove("workers", &names(world)[0]);
        assert_has(world.request(scale.clone()).await.unwrap_err(), "the sticky disk");
        scale.force = true;
        assert_eq!(world.request(scale).await.unwrap().machines, 1);
        assert!(rolling.finish().await.unwrap().is_success());
    });
}

#[test]
fn the_reason_is_that_of_the_present() {
    simulate(async |world| {
        world.cluster();
        world.job("web", 1, json!({"linger": 60}));
        let expect = async |world: &World, seconds: u64, wanted: &str| {
            pass(seconds).await;
            assert_has(world.pool().await.reason, wanted);
        };
        world.apply(&pool("dry_run: true")).await;
        expect(world, 5, "dry run: add 1").await;
        world.apply(&pool("cooldown: 1m")).await;
        expect(world, 5, "work is blocked (1 of default/web/main)").await;
        expect(world, 60, "the work needs 1 machine").await;
        world.nomad.order(json!({"do": "join", "name": "static"}));
        expect(world, 30, "the work fits on 0 machines").await;
        expect(world, 60, "the only instance of default/web/main will be down for a moment").await;
        expect(world, 100, "no work needs a machine").await;
    });
}

#[test]
fn a_pool_that_cannot_be_tended_holds_up_no_other() {
    simulate(async |world| {
        world.cluster();
        let second = pool("").replace("workers", "yoke");
        world.apply(&(pool("") + second.split_once("resources:\n").unwrap().1)).await;
        let mut entry: Value = world.store.unseal(&world.store.states("pools").await.unwrap()[0]).unwrap();
        entry["spec"]["max"] = json!("many");
        let sealed = Some(world.store.seal(&entry).unwrap());
        world
            .store
            .commit(vec![Write::State("pools".to_owned(), "shop/workers".to_owned(), sealed)])
            .await
            .unwrap();
        world.job("web", 1, json!({}));
        world.until_placed().await;
        let pools = world.pools.list().await.unwrap();
        assert_eq!((pools[0].state.as_str(), pools[1].machines), ("stuck", 1));
        assert_has(&pools[0].reason, "it cannot be tended");
        assert_eq!(world.request(Scale::new("yoke", 2)).await.unwrap().machines, 2);
    });
}
