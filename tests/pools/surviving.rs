//! Crashes, lost stores and lost replies.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
fn a_crash_at_any_moment_of_a_scale_in_deletes_that_one_server_once() {
    let moments = (0..24)
        .map(|step| step * 130)
        .chain([6000, 10_100, 10_300, 10_500, 10_700, 11_000, 15_000, 20_400, 21_000, 22_000]);
    for (moment, lose_store) in moments.flat_map(|moment| [(moment, false), (moment, true)]) {
        simulate(async |world| {
            let clients = world.cluster();
            let manifest = pool("nomad: { autoscale: false, node_selector_strategy: oldest_create_index }");
            world.apply(&manifest).await;
            world.scale(3).await.unwrap();
            world.job("web", 2, json!({"linger": 5, "memory": 100}));
            world.until(60, |world| world.nodes().len() == 3).await;
            pass(2).await;
            let (first, case) = (
                world.nodes()[0]["id"].as_str().unwrap().to_owned(),
                format!("at {moment} ms, {lose_store}"),
            );
            let _ = tokio::time::timeout(Duration::from_millis(moment + 20), world.scale(2)).await;
            if lose_store {
                world.lose_store();
                pass(5).await;
                world.apply(&manifest).await;
                world.scale(2).await.unwrap();
            } else {
                world.restart();
            }
            pass(90).await;
            assert_eq!(
                (world.spread(), world.cloud.count("DELETE *"), world.cloud.count("POST /servers")),
                ((0, 2), 1, 3),
                "{case}"
            );
            assert!(
                world.nomad.writes().iter().all(|write| write.contains(&first)),
                "{case}: {:?}",
                world.nomad.writes()
            );
            assert_eq!(clients.borrow().cut_off.len(), 0, "{case}");
            // With the store and the machine both gone, nothing says that the dead node was ours.
            assert_eq!(
                world.nodes().iter().filter(|node| !lose_store || node["status"] != "down").count(),
                2,
                "{case}"
            );
        });
    }
}

#[test]
fn a_crash_at_any_moment_of_a_scale_out_makes_no_machine_twice() {
    for (moment, lose_store) in (0..24).flat_map(|step| [(step * step * 12, false), (step * step * 12, true)])
    {
        simulate(async |world| {
            world.cluster();
            let manifest = pool(&format!("sources: [{OFFICE}, {CLOUD}]"));
            world.apply(&manifest).await;
            world.job("web", 4, json!({}));
            tokio::time::sleep(Duration::from_millis(moment)).await;
            if lose_store {
                world.lose_store();
                pass(1).await;
                world.apply(&manifest).await;
            } else {
                world.restart();
            }
            world.until_placed().await;
            pass(30).await;
            let outcome = (
                world.spread(),
                world.pool().await.ready,
                world.writes().iter().filter(|write| write.starts_with("DELETE")).count(),
            );
            assert_eq!(outcome, ((2, 2), 4, 0), "at {moment} ms, {lose_store}: {:?}", world.writes());
        });
    }
}

#[test]
fn errors_in_the_watch_lost_replies_and_a_panic_change_no_outcome() {
    simulate(async |world| {
        let clients = world.cluster();
        for (simulator, request) in [
            (&world.cloud, "POST /servers"),
            (&world.cloud, "DELETE *"),
            (&world.nomad, "POST */drain"),
            (&world.nomad, "POST */purge"),
        ] {
            simulator.order(json!({"do": "fault", "request": request, "effect": "lose_reply", "times": 1}));
        }
        world.apply(&pool("min: 1, cooldown: 30s")).await;
        world.job("web", 2, json!({"linger": 120}));
        world.until_placed().await;
        world.job("web", 1, json!({"linger": 120}));
        world.until(100, |world| world.nomad.count("POST */drain") > 0).await;
        world
            .nomad
            .order(json!({"do": "fault", "request": "GET *", "effect": "error", "status": 504, "times": 12}));
        assert!(world.engine.crash("pools"));
        pass(400).await;
        assert_eq!((world.spread(), world.nodes().len(), clients.borrow().cut_off.len()), ((0, 1), 1, 0));
        assert_eq!(
            [
                world.cloud.count("POST /servers"),
                world.cloud.count("DELETE *"),
                world.nomad.count("POST */drain")
            ],
            // The drain began while the task was stopping, so it ends only when it is sent again.
            [2, 1, 2]
        );
    });
}

#[test]
fn a_provider_that_is_down_or_shows_nothing_loses_and_duplicates_no_member() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool(&format!("min: 2, sources: [{OFFICE}, {CLOUD}]"))).await;
        pass(60).await;
        world.forget_requests();
        world.office.order(json!({"do": "fault", "request": "*", "effect": "lose_request"}));
        pass(1000).await;
        world.office.order(json!({"do": "clear_faults"}));
        world.office.order(json!({"do": "blind", "on": true}));
        pass(1000).await;
        assert_eq!((world.writes(), world.nomad.writes(), world.pool().await.machines), (vec![], vec![], 2));
    });
}

#[test]
fn a_member_that_loses_its_mark_is_left_alone() {
    simulate(async |world| {
        world.cluster();
        let manifest = pool("min: 1");
        world.apply(&manifest).await;
        let id = world.cloud.machines()[0]["id"].clone();
        world.outside(&format!("PUT /v1/servers/{id}"), json!({"labels": {}})).await;
        world.until(200, |world| world.spread() == (0, 2)).await;
        pass(60).await;
        world.destroy(&manifest).await;
        assert_eq!(world.cloud.machines().iter().map(|server| &server["id"]).collect::<Vec<_>>(), [&id]);
    });
}
