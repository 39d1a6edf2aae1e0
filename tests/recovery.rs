//! Lost replies, crashes and lost stores, at every point of an apply.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use drover_actors::PlanOptions;
use drover_http::{Transport, TransportError};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::*;

/// The declared machines are there and running, and are the first and only ones that were made.
#[track_caller]
fn assert_exactly_hybrid(world: &World, context: impl std::fmt::Debug) {
    let up = |machine: &Value| machine["status"] == "running" || machine["running"] == true;
    for simulator in [&world.cloud, &world.office] {
        let machines = simulator.machines();
        assert!(machines.len() == 2 && machines.iter().all(up), "{context:?}: {machines:#?}");
        assert_eq!(simulator.count("DELETE *"), 0, "{context:?}");
    }
    assert_eq!(world.cloud.state()["ssh_keys"].as_array().unwrap().len(), 1, "{context:?}");
}

#[test]
fn an_apply_succeeds_though_the_reply_to_every_write_is_lost() {
    for effect in ["lose_reply", "error_after"] {
        simulate(async |world| {
            for (simulator, method) in [&world.cloud, &world.office]
                .into_iter()
                .flat_map(|one| ["POST", "PUT", "DELETE"].map(|m| (one, m)))
            {
                simulator.order(
                    json!({"do": "fault", "request": format!("{method} *"), "effect": effect, "status": 504}),
                );
            }
            world.apply(&hybrid()).await;
            assert_exactly_hybrid(world, effect);
            assert_eq!((world.cloud.count("POST /servers"), world.office.count("POST */lxc")), (2, 2));
            world.apply(&hybrid().replace("cx23", "cx33").replace("8G", "9G")).await;
            world.destroy(&hybrid()).await;
            assert_eq!(world.fleet().await, []);
        });
    }
}

#[test]
fn any_one_request_may_fail_in_any_way() {
    for effect in ["lose_reply", "lose_request", "error", "error_after", "hang"] {
        for skip in 0..40 {
            simulate(async |world| {
                for simulator in [&world.cloud, &world.office] {
                    simulator.order(json!({"do": "fault", "request": "*", "effect": effect, "status": 502, "skip": skip, "times": 1}));
                }
                world.apply(&hybrid()).await;
                assert_exactly_hybrid(world, (effect, skip));
            });
        }
    }
}

/// Runs `scenario` with a cut at ever later moments, until it says that the cut came too late.
fn at_every_moment(step: usize, scenario: impl AsyncFn(&mut World, u64, bool) -> bool) {
    for lose_store in [false, true] {
        let ended = (0..60_000).step_by(step).position(|moment| {
            let mut ended = false;
            simulate(async |world| ended = scenario(world, moment, lose_store).await);
            ended
        });
        assert!(ended.is_some_and(|cuts| cuts > 20), "{ended:?}");
    }
}

#[test]
fn after_a_crash_at_any_moment_of_a_create_one_more_apply_finishes_it() {
    at_every_moment(37, async |world, moment, lose_store| {
        let ended = world.cut(&hybrid(), moment, lose_store).await;
        world.apply(&hybrid()).await;
        assert_exactly_hybrid(world, (moment, lose_store));
        ended
    });
}

#[test]
fn after_a_crash_at_any_moment_of_a_change_one_more_apply_finishes_it() {
    let before =
        stack(&[server("a", "", ""), server("b", "", ""), container("c", "", ""), container("d", "", "")]);
    let after = stack(&[
        server("a", "server_type: cx33", ""),
        server("b", "image: debian-13", ""),
        container("moved", "rootfs: \"local-lvm:9\", cores: 2", "moved_from: c"),
        container("d", "unprivileged: false", ""),
    ]);
    at_every_moment(97, async |world, moment, lose_store| {
        world.apply(&before).await;
        let (a, c) = (world.item("a").await.id, world.item("c").await.id);
        let ended = world.cut(&after, moment, lose_store).await;
        let mut options = PlanOptions::default();
        options.take_over = lose_store;
        world.apply_with(&after, &options).await;
        assert!(world.plan(&after).await.is_empty());
        tokio::time::sleep(Duration::from_secs(60)).await;
        let fleet = world.fleet().await;
        assert!(
            fleet.len() == 4 && fleet.iter().all(|item| item.managed),
            "{moment} {lose_store}: {fleet:#?}"
        );
        assert_eq!((world.item("a").await.id, world.item("moved").await.id), (a, c));
        // A task that a lost store knew of may end after the apply. It then shows as drift.
        assert!(lose_store || fleet.iter().all(|item| !item.drifted), "{moment}: {fleet:#?}");
        ended
    });
}

/// Until the given time, repeats the last listing of devices from before it was given.
struct Lagging(Arc<dyn Transport>, Arc<Mutex<(Option<Instant>, Bytes)>>);

#[async_trait::async_trait]
impl Transport for Lagging {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        let is_list = request.method() == "GET" && request.uri().path().ends_with("/devices");
        let mut reply = self.0.send(request).await?;
        let (until, listed) = &mut *self.1.lock().unwrap();
        match until {
            Some(until) if is_list && Instant::now() < *until => *reply.body_mut() = listed.clone(),
            None if is_list => *listed = reply.body().clone(),
            _ => {}
        }
        Ok(reply)
    }
}

fn device(spec: &str) -> String {
    stack(&[metal("device", "it", spec, "")])
}

const REPLACED: &str = "plan: c3.medium.x86";

/// Replaces a device until the reply to its create is lost. Lists show only the old one for three seconds more.
async fn replace_behind_a_lagging_list(world: &mut World) -> drover_actors::Run {
    let lag = Arc::new(Mutex::new((None, Bytes::new())));
    let shared = lag.clone();
    world.tap = Box::new(move |_, _, line| Arc::new(Lagging(line, shared.clone())));
    world.add_metal();
    world.apply(&device("")).await;
    let plan = world.plan(&device(REPLACED)).await;
    lag.lock().unwrap().0 = Some(Instant::now() + Duration::from_secs(3600));
    world
        .metal
        .order(json!({"do": "fault", "request": "POST */devices", "effect": "lose_reply", "times": 1}));
    let run = world.engine.apply(&plan).unwrap();
    while world.metal.count("POST */devices") < 2 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    lag.lock().unwrap().0 = Some(Instant::now() + Duration::from_secs(3));
    run
}

#[test]
fn an_apply_does_not_take_what_a_lagging_list_still_shows_for_its_replacement() {
    simulate(async |world| {
        let mut run = replace_behind_a_lagging_list(world).await;
        while run.next_event().await.is_some() {}
        assert!(world.plan(&device(REPLACED)).await.is_empty());
        assert_eq!((world.metal.count("POST */devices"), world.metal.machines().len()), (2, 1));
        assert!(run.status().report.is_some_and(|report| report.failed.is_empty()));
    });
}

#[test]
fn a_plan_does_not_take_what_a_lagging_list_still_shows_for_its_replacement() {
    for (next, devices) in [(device(REPLACED), 1), (stack(&[]), 0)] {
        simulate(async |world| {
            let _run = replace_behind_a_lagging_list(world).await;
            world.restart();

            // It may be refused, since its premise turns out to be false.
            drop(world.run(&world.plan(&next).await).await);
            pass(60).await;
            world.apply(&next).await;
            pass(60).await;
            assert_eq!((world.metal.count("POST */devices"), world.metal.machines().len()), (2, devices));
        });
    }
}

#[test]
fn what_an_interrupted_apply_made_is_deleted_when_it_is_no_longer_declared() {
    for moment in (0..2500).step_by(31) {
        simulate(async |world| {
            world.cut(&hybrid(), moment, false).await;
            world.apply(&stack(&[])).await;
            tokio::time::sleep(Duration::from_secs(60)).await;
            assert_eq!(world.fleet().await, [], "{moment}");
        });
    }
}

#[test]
fn with_the_store_lost_an_apply_finds_everything_and_writes_nothing() {
    simulate(async |world| {
        world.apply(&hybrid()).await;
        world.lose_store();
        world.forget_requests();
        assert_eq!(world.apply(&hybrid()).await.done.adopt, 5);
        assert_eq!(world.writes(), [""; 0]);
        world.lose_store();
        assert_eq!(world.apply_with(&hybrid(), &destroy_taking_over()).await.done.delete, 5);
    });
}

#[test]
fn a_create_that_arrives_after_its_declaration_is_gone_is_not_forgotten() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "fault", "request": "POST /servers", "effect": "arrive_late"}));
        let run = world.engine.apply(&world.plan(&stack(&[server("web", "", "")])).await).unwrap();
        world.until(5, |world| world.cloud.count("POST /servers") > 0).await;
        run.canceller().cancel();
        run.finish().await.unwrap();
        let plan = world.plan(&stack(&[])).await;
        assert_has(world.run(&plan).await.unwrap_err(), "has arrived after all");
        assert_eq!(world.apply(&stack(&[])).await.done.delete, 1);
        assert_eq!(world.fleet().await, []);
    });
}
