//! Nodes that fall silent, or that cannot be matched.

use drover_pools::{Phase, Scale};
use serde_json::json;

use crate::support::*;

async fn two_busy_members(world: &mut World) -> String {
    let manifest = pool("min: 2, max: 2, join_timeout: 1m");
    world.apply(&manifest).await;
    world.job("web", 2, json!({}));
    world.until_placed().await;
    pass(5).await;
    manifest
}

#[test]
fn members_that_can_no_longer_be_matched_are_unknown_and_stay() {
    for cause in ["misspelt", "misspelt with a lost store", "collected"] {
        simulate(async |world| {
            world.cluster();
            let manifest = two_busy_members(world).await;
            if cause.ends_with("lost store") {
                world.lose_store();
            }
            if cause == "collected" {
                for node in world.nodes() {
                    world.nomad.order(json!({"do": "collect", "name": node["name"]}));
                }
            } else {
                world.apply(&manifest.replace("node_class: worker", "node_attribute: meta.misspelt")).await;
            }
            world.restart();
            pass(400).await;
            let status = world.pool().await;
            assert_eq!((status.state.as_str(), world.cloud.writes().len()), ("stuck", 2), "{cause}");
            assert!(status.members.iter().all(|member| member.phase == Phase::Unknown), "{cause}");
        });
    }
}

#[test]
fn an_attribute_that_was_misspelt_from_the_start_costs_no_working_machine() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("join_timeout: 1m, nomad: { node_attribute: meta.misspelt }")).await;
        world.job("web", 1, json!({}));
        pass(400).await;
        assert_eq!(world.cloud.writes(), ["POST /servers"]);
        assert_has(world.pool().await.reason, "no node by `node_attribute`, but the node workers-");
        assert_has(world.scale(0).await.unwrap_err(), "may be its own");
    });
}

#[test]
fn a_lost_link_to_the_scheduler_deletes_nothing_and_is_reported() {
    simulate(async |world| {
        let clients = world.cluster();
        two_busy_members(world).await;
        clients.borrow_mut().duds = usize::MAX;
        for at in 0..2 {
            world.edit_node(at, json!({"status": "down"}));
        }
        pass(900).await;
        let status = world.pool().await;
        assert_eq!(
            (status.state.as_str(), world.cloud.count("DELETE *"), world.spread()),
            ("stuck", 0, (0, 3))
        );
        assert_has(status.reason, "it has stopped deleting, since 2 of its 2 machines have fallen silent");

        for at in 0..2 {
            world.edit_node(at, json!({"status": "ready"}));
        }
        pass(60).await;
        assert_eq!(
            (world.pool().await.state.as_str(), world.spread(), world.nodes().len()),
            ("steady", (0, 2), 2)
        );
    });
}

#[test]
fn one_that_is_down_goes_only_once_a_replacement_has_joined() {
    simulate(async |world| {
        let clients = world.cluster();
        two_busy_members(world).await;
        let down = world.nodes()[0]["name"].clone();
        let is_there = |world: &World| world.cloud.machines().iter().any(|server| server["name"] == down);
        clients.borrow_mut().duds = 2;
        world.edit_node(0, json!({"status": "down"}));
        world.until(200, |world| world.cloud.count("POST /servers") == 4).await;
        assert!(is_there(world));
        assert_has(world.pool().await.reason, "is down and its replacement failed");
        world.until(300, |world| !is_there(world)).await;
        pass(10).await;
        assert_eq!((world.spread(), world.pool().await.ready, clients.borrow().peak), ((0, 2), 2, 3));
    });
}

#[test]
fn data_that_a_node_went_down_with_keeps_its_machine_also_once_it_is_back() {
    simulate(async |world| {
        world.cluster().borrow_mut().traits.insert("cx23", json!({"host_volumes": ["pg"]}));
        world.apply(&pool("cooldown: 30s, join_timeout: 1m")).await;
        world.job("db", 1, json!({"volume": "pg"}));
        world.until_placed().await;
        pass(15).await;
        world.edit_node(0, json!({"status": "down"}));
        pass(200).await;
        assert_has(world.pool().await.reason, "is down and is kept: it has the data of default/db/main");
        world.restart();
        world.edit_node(0, json!({"status": "ready"}));
        pass(200).await;
        assert_eq!(world.spread(), (0, 2));
        world.job("db", 0, json!({}));
        world.until(200, |world| world.spread() == (0, 0)).await;
    });
}

#[test]
fn a_disconnected_node_is_not_steady_and_force_removes_it() {
    simulate(async |world| {
        world.cluster();
        world.fixed_pool(2, "").await;
        let healthy = world.nodes()[1]["name"].clone();
        world.job("web", 1, json!({}));
        world.edit_node(0, json!({"status": "disconnected"}));
        pass(5).await;
        assert_eq!(world.pool().await.state, "degraded");
        let mut scale = Scale::new("workers", 1);
        scale.force = true;
        world.request(scale).await.unwrap();
        assert_eq!((world.nodes().len(), &world.cloud.machines()[0]["name"]), (1, &healthy));
    });
}
