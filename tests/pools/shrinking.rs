//! Scaling in.

use drover_actors::OperationFilter;
use drover_pools::Scale;
use serde_json::{Value, json};

use crate::support::*;

fn names(world: &World) -> Vec<Value> {
    world.nodes().iter().map(|node| node["name"].clone()).collect()
}

#[test]
fn each_strategy_chooses_its_node() {
    for (strategy, goes) in [
        ("least_busy", Some(1)),
        ("oldest_create_index", Some(0)),
        ("newest_create_index", Some(2)),
        ("empty_ignore_system", Some(1)),
        ("empty", None),
    ] {
        simulate(async |world| {
            world.cluster();
            world.fixed_pool(3, &format!("node_selector_strategy: {strategy}")).await;
            world.job("agent", 1, json!({"type": "system", "memory": 100}));
            for (id, count) in [("a", 1), ("b", 1), ("a", 2), ("b", 0)] {
                world.job(id, count, json!({}));
            }
            pass(5).await;
            let (mut expected, outcome) = (names(world), world.scale(2).await);
            match goes {
                Some(at) => drop((expected.remove(at), outcome.unwrap())),
                None => assert_has(outcome.unwrap_err(), "only empty nodes"),
            }
            assert_eq!((names(world), world.spread().1), (expected.clone(), expected.len()), "{strategy}");
        });
    }
}

#[test]
fn work_that_fits_nowhere_else_keeps_its_node_unless_forced() {
    simulate(async |world| {
        world.cluster();
        world.fixed_pool(2, "").await;
        world.job("web", 2, json!({}));
        pass(5).await;
        assert_has(world.scale(1).await.unwrap_err(), "would fit nowhere else");
        assert_eq!(world.nomad.writes(), [""; 0]);
        let mut scale = Scale::new("shop/workers", 1);
        scale.force = true;
        world.pools.scale(&scale).await.unwrap();
        assert_eq!(world.spread(), (0, 1));
    });
}

#[test]
fn nothing_is_deleted_under_a_task_that_is_still_stopping() {
    simulate(async |world| {
        let clients = world.cluster();
        world.fixed_pool(2, "node_drain_deadline: 2s, node_selector_strategy: oldest_create_index").await;
        world.job("stubborn", 2, json!({"linger": 80, "memory": 100}));
        pass(5).await;
        let (scaled, ()) = tokio::join!(world.scale(1), async {
            pass(70).await;
            assert_eq!(
                (&world.nodes()[0]["draining"], &world.nodes()[0]["eligible"]),
                (&json!(false), &json!(false))
            );
            assert_eq!(world.cloud.count("DELETE *"), 0);
        });
        assert_eq!(
            (scaled.unwrap().machines, world.nodes().len(), clients.borrow().cut_off.len()),
            (1, 1, 0)
        );
        let operations = world.store.operations(OperationFilter::default()).await.unwrap();
        let done: Vec<String> =
            operations.iter().map(|one| format!("{} {}", one.action, one.state.as_str())).collect();
        assert!(
            ["drain succeeded", "delete succeeded"].iter().all(|wanted| done.iter().any(|one| one == wanted)),
            "{done:?}"
        );
    });
}

#[test]
fn an_ignored_system_job_holds_nothing_up() {
    simulate(async |world| {
        let clients = world.cluster();
        world.fixed_pool(1, "node_drain_ignore_system_jobs: true").await;
        world.job("agent", 1, json!({"type": "system"}));
        pass(5).await;
        world.scale(0).await.unwrap();
        pass(1).await;
        assert_eq!(
            (world.spread(), world.nodes().len(), &clients.borrow().cut_off[..]),
            ((0, 0), 0, &[json!("agent")][..])
        );
    });
}

#[test]
fn a_failed_drain_or_delete_leaves_the_machine_and_restores_the_node() {
    for failure in ["drain", "task", "delete"] {
        simulate(async |world| {
            world.cluster();
            world.fixed_pool(2, "node_drain_deadline: 1m, node_selector_strategy: oldest_create_index").await;
            world.job("web", 2, json!({"linger": if failure == "task" { 9999 } else { 1 }, "memory": 100}));
            match failure {
                "drain" => world.nomad.order(json!({"do": "fault", "request": "POST *", "effect": "error", "status": 403})),
                "delete" => world.cloud.order(json!({"do": "fault", "request": "DELETE *", "effect": "error", "status": 403, "code": "forbidden"})),
                _ => {}
            }
            pass(5).await;
            assert_has(world.scale(1).await.unwrap_err(), "stays, since");
            assert_eq!(world.spread(), (0, 2));
            assert!(
                world.nodes().iter().all(|node| node["eligible"] == true),
                "{failure}: {:?}",
                world.nodes()
            );
        });
    }
}

#[test]
fn a_token_that_sees_no_work_deletes_nothing() {
    simulate(async |world| {
        world.cluster();
        world.fixed_pool(1, "").await;
        world.job("web", 1, json!({}));
        world.nomad.order(json!({"do": "blind", "on": true}));
        pass(5).await;
        assert_has(world.scale(0).await.unwrap_err(), "reads no namespace");
        assert_eq!(world.spread(), (0, 1));
    });
}

/// Two nodes, of which one is spare and being drained of a service that takes ten minutes to stop.
async fn amid_a_long_drain(world: &mut World) {
    world.apply(&pool("min: 0, cooldown: 1m")).await;
    world.job("pin", 2, json!({}));
    world.until_placed().await;
    world.job("a", 1, json!({"linger": 600, "memory": 600}));
    world.job("b", 1, json!({"linger": 600, "memory": 600}));
    world.job("pin", 0, json!({}));
    world.until(200, |world| world.nodes().iter().any(|node| node["draining"] == true)).await;
}

#[test]
fn returning_demand_calls_a_drain_off_and_is_not_held_up_by_it() {
    simulate(async |world| {
        world.cluster();
        amid_a_long_drain(world).await;
        world.job("web", 4, json!({"memory": 2500}));
        world.until_placed().await;
        assert_eq!((world.spread(), world.cloud.count("DELETE *")), ((0, 4), 0));
        assert!(world.nodes().iter().all(|node| node["eligible"] == true && node["draining"] == false));
    });
}

#[test]
fn a_node_that_has_to_go_is_no_capacity_and_blocks_no_scale_out() {
    simulate(async |world| {
        world.cluster();
        let manifest = pool("nomad: { node_class: worker, node_drain_deadline: 45m }");
        world.apply(&manifest).await;
        world.job("crunch", 1, json!({"type": "batch", "memory": 100}));
        world.until_placed().await;
        let _rolling = world.engine.apply(&world.plan(&manifest.replace("cx23", "cx33")).await).unwrap();
        world.until(200, |world| world.nodes()[0]["draining"] == true).await;
        world.job("web", 3, json!({}));
        world.until_placed().await;
        assert_eq!((world.spread(), &world.nodes()[0]["draining"]), ((0, 4), &json!(true)));
    });
}

#[test]
fn a_paid_hour_is_used_up_first() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("use_paid_hour: true")).await;
        world.job("web", 1, json!({}));
        world.until_placed().await;
        world.job("web", 0, json!({}));
        pass(3200).await;
        assert_eq!(world.spread(), (0, 1));
        world.until(300, |world| world.spread() == (0, 0)).await;
    });
}

#[test]
fn no_working_machine_goes_in_place_of_one_that_is_being_made() {
    simulate(async |world| {
        world.apply(&pool("nomad: ~")).await;
        world.scale(1).await.unwrap();
        let first = world.cloud.machines();
        assert!(tokio::time::timeout(std::time::Duration::from_millis(500), world.scale(3)).await.is_err());
        world.scale(1).await.unwrap();
        assert_eq!((world.cloud.count("POST /servers"), world.cloud.machines()), (3, first));
    });
}
