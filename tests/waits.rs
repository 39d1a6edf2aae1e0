//! Waiting for a CSI plugin, with replies that real Nomad gives only by accident.

use drover_actors::{Error, Item, Wait};
use drover_core::value::untyped;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::*;

/// Sets the plugin `demo`. Each pair is the healthy and the expected.
fn plugin(world: &World, controllers: (u32, u32), nodes: (u32, u32)) {
    let node = |at| {
        (
            format!("node-{}", 9 - at),
            json!({"Healthy": true, "HealthDescription": "healthy", "RequiresControllerPlugin": true}),
        )
    };
    world.nomad.order(json!({"do": "plugin", "id": "demo", "reply": {
        "ID": "demo", "Provider": if nodes.0 > 0 { "csi.example" } else { "" }, "Version": "1.2", "ControllerRequired": controllers.0 > 0,
        "ControllersHealthy": controllers.0, "ControllersExpected": controllers.1, "NodesHealthy": nodes.0, "NodesExpected": nodes.1,
        "Nodes": (0..nodes.0).map(node).collect::<serde_json::Map<_, _>>(),
    }}));
}

async fn wait(world: &World, spec: Value) -> Result<Item, Error> {
    let mut wait = Wait::default();
    (wait.kind, wait.id, wait.spec) = ("nomad.csi_plugin".to_owned(), "demo".to_owned(), untyped(spec));
    world.engine.wait(&wait).await
}

#[test]
fn what_depends_on_a_plugin_waits_until_it_has_its_controller() {
    simulate(async |world| {
        world.add_nomad();
        let csi = "  csi: { kind: nomad.csi_plugin, spec: { plugin_id: demo, wait_for_healthy: true } }\n"
            .to_owned();
        let manifest = stack(&[
            csi,
            hetzner("volume", "data", "labels: { csi: \"${csi.plugin_provider_version}\" }", ""),
        ]);
        let run = world.engine.apply(&world.plan(&manifest).await).unwrap();
        let (report, ()) = tokio::join!(run.finish(), async {
            for (controllers, nodes) in
                [((0, 0), (0, 0)), ((0, 0), (2, 2)), ((0, 1), (2, 2)), ((1, 1), (2, 2))]
            {
                pass(30).await;
                assert_eq!(world.writes(), [""; 0]);
                plugin(world, controllers, nodes);
            }
        });
        assert!(report.unwrap().is_success());
        assert_eq!(world.cloud.state()["volumes"][0]["labels"]["csi"], "1.2");
        assert!(world.plan(&manifest).await.is_empty());
        world.destroy(&manifest).await;
        assert_eq!(world.nomad.writes(), [""; 0]);
    });
}

#[test]
fn stale_expected_counts_fail_with_the_counts_or_yield_to_a_minimum() {
    simulate(async |world| {
        world.add_nomad();
        assert_has(wait(world, json!({})).await.unwrap_err(), "no such plugin");
        plugin(world, (0, 0), (0, 0));
        assert_has(
            wait(world, json!({"wait_for_registration": true, "timeout": "5s"})).await.unwrap_err(),
            "not registered",
        );
        plugin(world, (1, 4), (3, 3));
        let error = wait(world, json!({"wait_for_healthy": true, "timeout": "1m"})).await.unwrap_err();
        assert_has(error, "after 1m, it is not healthy: controllers 1/4, nodes 3/3");
        let outputs = wait(world, json!({"min_controllers": 1})).await.unwrap().outputs;
        assert_eq!(
            outputs["nodes"].as_array().unwrap().iter().map(|node| &node["name"]).collect::<Vec<_>>(),
            ["node-7", "node-8", "node-9"]
        );
        plugin(world, (4, 0), (3, 3));
        assert_eq!(wait(world, json!({"wait_for_healthy": true})).await.unwrap().status, "healthy");
    });
}

#[test]
fn a_refusal_fails_at_once_and_a_passing_error_is_retried() {
    simulate(async |world| {
        world.add_nomad();
        plugin(world, (1, 1), (1, 1));
        world.nomad.order(json!({"do": "fault", "request": "*", "effect": "error", "status": 403, "times": 1, "message": "Permission denied"}));
        let began = Instant::now();
        assert_has(
            wait(world, json!({"wait_for_healthy": true})).await.unwrap_err(),
            "Permission denied (403)",
        );
        assert_eq!(began.elapsed().as_secs(), 0);
        pass(1).await;
        world.nomad.order(json!({"do": "fault", "request": "*", "effect": "error", "times": 20, "message": "No cluster leader"}));
        wait(world, json!({"wait_for_healthy": true})).await.unwrap();
    });
}

#[test]
fn nodes_and_plugins_are_in_the_inventory_and_nobody_owns_them() {
    simulate(async |world| {
        world.add_nomad();
        plugin(world, (0, 1), (1, 1));
        world.nomad.order(json!({"do": "join", "name": "one"}));
        let fleet = world.fleet().await;
        let seen: Vec<_> = fleet
            .iter()
            .filter(|item| item.provider == "nomad")
            .map(|item| (&*item.name, &*item.status, item.managed))
            .collect();
        assert_eq!(seen, [("demo", "unhealthy", false), ("one", "ready", false)]);
    });
}
