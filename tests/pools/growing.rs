//! Scaling out.

use serde_json::json;

use crate::support::*;

#[test]
fn an_empty_pool_grows_for_blocked_work_by_just_enough_and_drains_to_zero() {
    simulate(async |world| {
        let clients = world.cluster();
        world.apply(&pool(&format!("sources: [{OFFICE}, {CLOUD}]"))).await;
        world.job("web", 7, json!({"memory": 1800}));
        pass(10).await;
        assert_has(world.pool().await.reason, "7 of default/web/main");
        world.until_placed().await;
        pass(400).await;
        assert_eq!((world.spread(), clients.borrow().peak), ((2, 2), 4));
        assert_eq!(world.pool().await.reason, "the work needs 4 machines");

        world.job("web", 0, json!({}));
        pass(280).await;
        assert_eq!(world.spread(), (2, 2));
        world.until(120, |world| world.spread() == (0, 0) && world.nodes().is_empty()).await;
        assert_eq!(clients.borrow().cut_off.len(), 0);
        world.job("web", 1, json!({}));
        world.until_placed().await;
        assert_eq!(world.spread(), (1, 0));
    });
}

#[test]
fn work_that_no_new_machine_could_hold_orders_none() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("")).await;
        world.job("huge", 1, json!({"memory": 64000}));
        world.job("elsewhere", 1, json!({"class": "gpu"}));
        pass(120).await;
        assert_eq!(world.writes(), [""; 0]);
        assert_has(
            world.pool().await.waiting.join("\n"),
            "default/huge/main is blocked, and a new machine would not hold it",
        );
        world.job("apart", 9, json!({"memory": 10, "distinct_hosts": true}));
        pass(120).await;
        assert_eq!(world.spread(), (0, 5));
        assert_has(
            world.pool().await.waiting.join("\n"),
            "4 allocations stay blocked: the pool is at its `max`",
        );
    });
}

#[test]
fn work_that_waits_only_for_its_predecessor_to_stop_orders_none() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("")).await;
        world.job("old", 1, json!({"linger": 25}));
        world.until_placed().await;
        pass(60).await;
        world.job("old", 0, json!({}));
        world.job("new", 1, json!({}));
        world.until_placed().await;
        assert_eq!(world.cloud.writes(), ["POST /servers"]);
    });
}

#[test]
fn two_pools_do_not_both_order_for_the_same_work() {
    simulate(async |world| {
        world.cluster();
        let second = pool("").replace("workers", "yoke");
        world.apply(&(pool("max: 2") + second.split_once("resources:\n").unwrap().1)).await;
        world.job("web", 3, json!({}));
        world.until_placed().await;
        assert_eq!(world.cloud.count("POST /servers"), 3);
    });
}

#[test]
fn a_sold_out_type_and_a_full_host_fall_through_and_are_tried_again() {
    simulate(async |world| {
        world.cluster();
        world.office.order(json!({"do": "node_memory", "mib": 2048}));
        world.cloud.order(json!({"do": "sold_out", "server_types": ["cx23"]}));
        let larger = CLOUD.replace("cx23", "cx33").replace("spec:", "max: 1, spec:");
        world.apply(&pool(&format!("sources: [{OFFICE}, {CLOUD}, {larger}]"))).await;
        world.job("web", 1, json!({}));
        world.until_placed().await;
        assert_eq!((world.spread(), &world.cloud.machines()[0]["server_type"]), ((0, 1), &json!("cx33")));
        world.job("web", 2, json!({}));
        pass(1800).await;
        assert_has(world.pool().await.waiting.join("\n"), "resource_unavailable");
        assert!(world.cloud.count("POST /servers") < 10, "{:?}", world.cloud.writes());
        world.office.order(json!({"do": "node_memory", "mib": 65536}));
        world.until(1000, |world| world.spread() == (1, 1)).await;
    });
}

#[test]
fn scaling_by_hand_fails_with_the_cause_when_no_source_can_give() {
    simulate(async |world| {
        world.apply(&pool("nomad: null")).await;
        world.cloud.order(json!({"do": "sold_out", "server_types": ["cx23"]}));
        assert_has(world.scale(2).await.unwrap_err(), "resource_unavailable");
        world.cloud.order(json!({"do": "sold_out", "server_types": []}));
        world.scale(2).await.unwrap();
        assert_eq!((world.spread(), world.store.snapshot().await.unwrap().records.len()), ((0, 2), 3));
    });
}

#[test]
fn a_server_whose_start_fails_is_started_or_deleted() {
    simulate(async |world| {
        world.cluster();
        world.cloud.order(json!({"do": "fail_task", "task": "start_server", "times": 2}));
        world.try_apply(&pool("min: 3")).await;
        world.until(300, |world| world.nodes().len() == 3).await;
        assert_eq!(
            world.cloud.machines().iter().map(|server| &server["status"]).collect::<Vec<_>>(),
            ["running"; 3]
        );
    });
}

#[test]
fn a_create_of_a_quarter_of_an_hour_is_waited_for() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("")).await;
        world.cloud.order(json!({"do": "task_time", "seconds": 900}));
        world.job("web", 1, json!({}));
        pass(1100).await;
        assert_eq!((world.cloud.writes(), world.pool().await.ready), (vec!["POST /servers".to_owned()], 1));
    });
}

#[test]
fn a_machine_that_never_joins_or_that_vanishes_is_replaced() {
    simulate(async |world| {
        world.cluster().borrow_mut().duds = 1;
        world.apply(&pool("min: 2")).await;
        pass(590).await;
        assert_eq!(world.cloud.writes().len(), 2);
        world.until(200, |world| world.nodes().len() == 2).await;
        assert_eq!((world.spread(), world.cloud.count("DELETE /servers/*")), ((0, 2), 1));
        world.cloud.order(json!({"do": "remove", "id": world.cloud.machines()[0]["id"]}));
        world.until(200, |world| world.cloud.count("POST /servers") == 4).await;
        pass(60).await;
        assert_eq!((world.spread(), world.nodes().len(), world.pool().await.ready), ((0, 2), 2, 2));
    });
}

#[test]
fn ineligible_nodes_are_no_capacity() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("min: 3, nomad: { node_class: worker, target: 70 }")).await;
        world.until(60, |world| world.nodes().len() == 3).await;
        for node in &world.nodes()[..2] {
            world.nomad.order(json!({"do": "node", "name": node["name"], "eligible": false}));
        }
        pass(5).await;
        assert_eq!(world.pool().await.allocatable.memory, 4000);
        world.job("web", 1, json!({}));
        pass(900).await;
        let pool = world.pool().await;
        assert_eq!((world.spread(), pool.ready), ((0, 4), 2));
        assert_has(pool.reason, "under a target of 70%");
    });
}

#[test]
fn with_nomad_down_a_pool_reaches_its_min_and_never_shrinks() {
    simulate(async |world| {
        world.cluster();
        world.nomad.order(json!({"do": "fault", "request": "*", "effect": "lose_request"}));
        assert!(world.try_apply(&pool("min: 5")).await.is_success());
        assert_eq!(world.spread(), (0, 5));
        assert!(world.try_apply(&pool("min: 0")).await.is_success());
        pass(1800).await;
        assert_has(world.scale(1).await.unwrap_err(), "Nomad cannot be read");
        assert_eq!(world.cloud.writes().len(), 5);
    });
}

#[test]
fn an_idle_pool_adds_no_requests_to_those_of_discovery() {
    simulate(async |world| {
        world.cluster();
        let mut counts = Vec::new();
        for manifest in [stack(&[server("web", "", "count: 2")]), pool("min: 2")] {
            world.apply(&manifest).await;
            pass(300).await;
            world.forget_requests();
            pass(1800).await;
            counts.push(world.cloud.requests().len());
        }
        assert!(counts[1] <= counts[0] + 8 && counts[0] > 0, "{counts:?}");
    });
}
