//! An accepted apply belongs to the supervisor.

use std::time::Duration;

use drover_actors::{Cause, PlanOptions, Run, RunState};
use serde_json::json;

use crate::support::*;

async fn accept(world: &World, yaml: &str, options: &PlanOptions) -> Run {
    let mut run = world.engine.apply(&world.try_plan(yaml, options).await.unwrap()).unwrap();
    run.accepted().await.unwrap();
    run
}

fn changed() -> String {
    stack(&[
        key("key", "", ""),
        server("web", "image: debian-13", "count: 1"),
        container("db", "memory: 1024", "count: 3"),
    ])
}

#[test]
fn cut_off_at_any_moment_it_is_finished_unasked_under_the_same_id() {
    for moment in (0..7000).step_by(230) {
        simulate(async |world| {
            world.supervise();
            for (manifest, options, machines) in [
                (hybrid(), PlanOptions::default(), (2, 2)),
                (changed(), PlanOptions::default(), (1, 3)),
                (changed(), PlanOptions::destroy(), (0, 0)),
            ] {
                let id = accept(world, &manifest, &options).await.id().to_owned();
                tokio::time::sleep(Duration::from_millis(moment)).await;
                world.restart();
                pass(60).await;
                let resumed: Vec<_> = world.engine.runs().iter().map(Run::status).collect();
                assert!(
                    resumed.iter().all(|run| run.id == id
                        && run.cause == Cause::Resume
                        && run.state == RunState::Succeeded),
                    "{resumed:#?}"
                );
                assert!(world.try_plan(&manifest, &options).await.unwrap().is_empty(), "at {moment} ms");
                assert_eq!(
                    (world.cloud.machines().len(), world.office.machines().len()),
                    machines,
                    "at {moment} ms"
                );
            }
            assert_eq!(
                (world.cloud.count("POST /servers"), world.office.count("POST */lxc")),
                (3, 3),
                "at {moment} ms"
            );
        });
    }
}

#[test]
fn a_resumed_apply_does_only_what_was_approved() {
    simulate(async |world| {
        world.supervise();
        let entries = |memory: &str| {
            [
                container("a", &format!("vmid: 100, {memory}"), ""),
                container("b", "vmid: 101, memory: 600", ""),
                container("c", "vmid: 102", ""),
                server("web", "", ""),
            ]
        };
        world.apply(&stack(&entries(""))).await;
        world.office.order(json!({"do": "fault", "request": "PUT *", "effect": "hang"}));
        accept(world, &stack(&entries("memory: 1024, unprivileged: true")), &PlanOptions::default()).await;
        pass(1).await;
        world.office.order(json!({"do": "clear_faults"}));
        world.office.order(json!({"do": "edit", "vmid": 100, "config": {"unprivileged": "0"}}));
        world.office.order(json!({"do": "edit", "vmid": 101, "config": {"memory": "700"}}));
        world.office.order(json!({"do": "remove", "vmid": 102}));
        world.forget_requests();
        world.restart();
        pass(60).await;
        assert_eq!(world.writes(), [""; 0]);
        let skipped = world.engine.runs()[0].status().report.unwrap().skipped;
        assert!(skipped.len() == 1 && skipped[0].reason.contains("nobody has approved"), "{skipped:?}");
    });
}

#[test]
fn what_was_cancelled_or_ran_alone_is_not_resumed() {
    for supervised in [true, false] {
        simulate(async |world| {
            if supervised {
                world.supervise();
            }
            world.office.order(json!({"do": "fault", "request": "POST *", "effect": "hang"}));
            let run = accept(world, &hybrid(), &PlanOptions::default()).await;
            pass(1).await;
            if supervised {
                run.canceller().cancel();
            }
            // Killed while the cancel still waits for a reply.
            tokio::time::sleep(Duration::from_millis(10)).await;
            world.supervise();
            world.forget_requests();
            pass(60).await;
            assert!(world.engine.runs().is_empty() && world.writes().is_empty());
        });
    }
}

#[test]
fn a_shutdown_suspends_and_a_drain_waits() {
    simulate(async |world| {
        world.supervise();
        let run = accept(world, &hybrid(), &PlanOptions::default()).await;
        world.engine.clone().shutdown().await;
        assert!(run.finish().await.unwrap().suspended);
        world.restart();
        pass(60).await;
        assert!(world.plan(&hybrid()).await.is_empty());

        let run = accept(world, &changed(), &PlanOptions::default()).await;
        world.engine.drain().await;
        assert_eq!(run.status().state, RunState::Succeeded);
        assert_has(world.run(&world.plan(&hybrid()).await).await.unwrap_err(), "shutting down");
    });
}

#[test]
fn while_a_provider_is_down_it_waits_and_can_be_cancelled_or_superseded() {
    for ending in ["recover", "cancel", "supersede"] {
        simulate(async |world| {
            world.supervise();
            accept(
                world,
                &stack(&[server("web", "", ""), container("db", "", "depends_on: web")]),
                &PlanOptions::default(),
            )
            .await;
            pass(1).await;
            world.office.order(json!({"do": "fault", "request": "*", "effect": "error", "status": 503}));
            world.restart();
            pass(30).await;
            let waiting = world.engine.runs().remove(0);
            assert_eq!((waiting.status().state, waiting.status().error.is_some()), (RunState::Waiting, true));
            match ending {
                "cancel" => waiting.canceller().cancel(),
                "supersede" => drop(world.apply(&stack(&[server("web", "", "")])).await),
                _ => {}
            }
            world.office.order(json!({"do": "clear_faults"}));
            pass(300).await;
            world.restart();
            pass(60).await;
            assert_eq!(world.office.machines().len(), usize::from(ending == "recover"), "{ending}");
            assert!(
                waiting.status().state != RunState::Waiting && world.engine.runs().is_empty(),
                "{ending}"
            );
        });
    }
}

#[test]
fn it_outwaits_a_node_that_comes_back_later_than_the_api() {
    simulate(async |world| {
        world.supervise();
        accept(world, &stack(&[container("db", "node: pve2", "")]), &PlanOptions::default()).await;
        pass(1).await;
        world.office.order(json!({"do": "node_down", "node": "pve2", "down": true}));
        world.restart();
        pass(300).await;
        world.office.order(json!({"do": "node_down", "node": "pve2", "down": false}));
        pass(300).await;
        assert_eq!(
            (world.engine.runs()[0].status().state, &world.office.machines()[0]["running"]),
            (RunState::Succeeded, &json!(true))
        );
    });
}

#[test]
fn with_another_projects_token_it_makes_nothing_again_and_forgets_nothing() {
    for options in [PlanOptions::default(), PlanOptions::destroy()] {
        simulate(async |world| {
            world.supervise();
            let manifest = stack(&[server("web", "", ""), container("db", "", "depends_on: web")]);
            if options.destroy {
                world.apply(&manifest).await;
            }
            accept(world, &manifest, &options).await;
            pass(if options.destroy { 1 } else { 4 }).await;
            world.cloud = drover_sim::Simulator::hetzner(&drover_sim::Options::new(TOKEN));
            world.restart();
            pass(60).await;
            assert!(world.cloud.writes().is_empty() && world.item("web").await.status == "gone");
        });
    }
}

#[test]
fn a_saved_destroy_is_refused_where_all_that_it_deletes_is_missing() {
    simulate(async |world| {
        let manifest = stack(&[server("web", "", "count: 3")]);
        world.apply(&manifest).await;
        let plan = world.try_plan(&manifest, &PlanOptions::destroy()).await.unwrap();
        world.cloud = drover_sim::Simulator::hetzner(&drover_sim::Options::new(TOKEN));
        world.restart();
        assert_has(world.run(&plan).await.unwrap_err(), "all 3 resources");
    });
}
