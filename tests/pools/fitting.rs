//! What a pool buys, and what it leaves alone, for work with more needs than memory.

use serde_json::json;

use crate::support::*;

#[test]
fn work_that_cannot_share_a_node_is_never_drained() {
    for (first, second) in [
        (json!({"port": 8080}), Some(json!({"port": 8080}))),
        (json!({"disk": 6000}), Some(json!({"disk": 6000}))),
        (json!({"distinct_property": "rack"}), None),
    ] {
        simulate(async |world| {
            let clients = world.cluster();
            for (size, rack) in [("cx23", "a"), ("cx33", "b")] {
                clients.borrow_mut().traits.insert(size, json!({"meta": {"rack": rack}}));
            }
            world
                .apply(&pool(&format!(
                    "cooldown: 10s, sources: [{CLOUD}, {}]",
                    CLOUD.replace("cx23", "cx33")
                )))
                .await;
            let count = if second.is_some() { 1 } else { 2 };
            for (id, job) in [("a", Some(first.clone())), ("b", second)] {
                if let Some(mut job) = job {
                    job["memory"] = json!(100);
                    world.job(id, count, job);
                }
            }
            pass(400).await;
            assert_eq!((world.cloud.writes().len(), world.nomad.writes()), (2, vec![]), "{first}");
            assert_eq!(world.nomad.state()["queued"], 0);
        });
    }
}

#[test]
fn a_pool_at_zero_is_not_misled_by_what_its_last_node_once_had() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("cooldown: 30s")).await;
        world.job("agent", 1, json!({"type": "system", "memory": 1270}));
        world.job("small", 1, json!({"memory": 100}));
        world.until_placed().await;
        pass(5).await;
        world.edit_node(0, json!({"meta": {"maintenance": "true"}}));
        world.job("small", 0, json!({}));
        world.until(200, |world| world.nodes().is_empty()).await;
        world.job("web", 2, json!({"constraints": [["maintenance", "!=", "true"]]}));
        pass(30).await;
        let status = world.pool().await;
        assert_eq!((status.refused, status.blocked), (2, 0));
        assert_has(
            &status.waiting[0],
            "on hetzner.server at `cloud` (cx23 fsn1) it needs 3000 MiB of memory, with 2730 free",
        );
        world.restart();
        world.job("agent", 0, json!({}));
        world.until_placed().await;
        assert_eq!(world.spread(), (0, 2));
    });
}

#[test]
fn work_that_cannot_run_costs_one_machine_ever() {
    for job in [
        json!({"memory": 4050}),
        json!({"host_network": "lan"}),
        json!({"constraints": [["gpu", "=", "yes"]]}),
    ] {
        simulate(async |world| {
            world.cluster();
            world.apply(&pool("cooldown: 30s")).await;
            world.job("web", 5, job.clone());
            pass(300).await;
            world.job("web", 0, job.clone());
            pass(30).await;
            world.restart();
            world.job("web", 4, job.clone());
            pass(300).await;
            assert_eq!((world.cloud.count("POST /servers"), world.spread()), (1, (0, 0)), "{job}");
            assert_eq!(world.pool().await.refused, 4);
        });
    }
}

#[test]
fn work_that_only_the_second_source_suits_gets_there_and_goes_straight_there_next_time() {
    for job in [json!({"host_network": "lan"}), json!({"constraints": [["lan", "=", "eth1"]]})] {
        simulate(async |world| {
            world.cluster().borrow_mut().traits.insert("cx33", json!({"meta": {"lan": "eth1"}}));
            world
                .apply(&pool(&format!(
                    "cooldown: 30s, sources: [{CLOUD}, {}]",
                    CLOUD.replace("cx23", "cx33")
                )))
                .await;
            for bought in [4, 7] {
                world.job("web", 3, job.clone());
                world.until_placed().await;
                assert_eq!(world.cloud.count("POST /servers"), bought, "{job}");
                world.job("web", 0, json!({}));
                world.until(200, |world| world.spread() == (0, 0)).await;
            }
        });
    }
}

#[test]
fn a_system_job_that_has_no_room_on_a_member_is_reported() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("")).await;
        world.job("web", 1, json!({}));
        world.until_placed().await;
        world.job("agent", 1, json!({"type": "system", "memory": 1270}));
        pass(5).await;
        assert_has(world.pool().await.waiting.join("\n"), "default/agent/main has no room on workers-");
    });
}
