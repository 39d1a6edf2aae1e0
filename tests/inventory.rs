//! A supervisor's inventory: its cost, its age, and providers that fail.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use drover_actors::{Account, Controller, Desk, FleetFilter, PlanOptions};
use futures_util::{FutureExt, future::LocalBoxFuture};
use serde_json::json;
use tokio::time::Instant;

use crate::support::*;

#[test]
fn a_no_change_plan_sends_no_request_and_says_how_old_it_is() {
    simulate(async |world| {
        world.supervise();
        pass(1).await;
        world.apply(&hybrid()).await;
        world.forget_requests();
        let plan = world.plan(&hybrid()).await;
        assert!(plan.is_empty() && plan.inventory_age > 1.0, "{plan:?}");
        assert_eq!(world.cloud.count("*") + world.office.count("*"), 0);

        world.cloud.order(json!({"do": "remove", "id": world.cloud.machines()[0]["id"]}));
        let mut afresh = PlanOptions::default();
        afresh.refresh = true;
        let plan = world.try_plan(&hybrid(), &afresh).await.unwrap();
        assert_eq!((plan.summary.create, plan.inventory_age), (1, 0.0));
    });
}

#[test]
fn a_plan_from_an_outdated_inventory_is_refused_and_the_next_one_holds() {
    simulate(async |world| {
        world.supervise();
        world.apply(&stack(&[container("db", "", "")])).await;
        world.office.order(json!({"do": "edit", "vmid": 100, "config": {"memory": "777"}}));
        let manifest = stack(&[container("db", "memory: 1024", "")]);
        let plan = world.plan(&manifest).await;
        assert_has(world.run(&plan).await.unwrap_err(), "no longer holds");
        assert_eq!(world.plan(&manifest).await.changes[0].fields[0].old, 777);
    });
}

#[test]
fn idle_discovery_stays_within_a_tenth_of_the_quota_at_any_size() {
    for (servers, quota) in [(0, 3600), (100, 3600), (1000, 3600), (1000, 7200)] {
        simulate_with(
            |options| (options.preload, options.rate_limit) = (servers, quota),
            async |world| {
                world.engine = drover_actors::Engine::builder(world.store.clone())
                    .provider("cloud", world.hetzner())
                    .watch()
                    .start_local();
                pass(3600).await;
                let spent = world.cloud.count("*") as u32;
                assert!((quota / 20..=quota / 10).contains(&spent), "{servers} servers: {spent} of {quota}");
            },
        );
    }
}

/// Expects a change among the servers, for its first hour.
#[derive(Default)]
struct Expectant(OnceLock<Desk>);

impl Controller for Expectant {
    fn name(&self) -> &'static str {
        "expectant"
    }

    fn attach(&self, desk: Desk) {
        self.0.get_or_init(|| desk);
    }

    fn run(&self) -> LocalBoxFuture<'static, ()> {
        let desk = self.0.get().unwrap().clone();
        async move {
            for _ in 0..3600 {
                desk.hasten("cloud", "hetzner.server");
                pass(1).await;
            }
        }
        .boxed_local()
    }
}

#[test]
fn listings_come_half_as_often_again_while_a_change_is_expected_unless_their_interval_is_set() {
    for (interval, expected) in [(None, 1.4..1.6), (Some(Duration::from_secs(60)), 0.95..1.05)] {
        simulate_with(
            |options| options.preload = 100,
            async |world| {
                let account = Account::new(Arc::new(world.hetzner()));
                world.engine = drover_actors::Engine::builder(world.store.clone())
                    .account("cloud", interval.into_iter().fold(account, Account::list_every))
                    .controller(Expectant::default())
                    .watch()
                    .start_local();
                let mut hours = Vec::new();
                for _ in 0..2 {
                    world.forget_requests();
                    pass(3600).await;
                    hours.push(world.cloud.count("GET /servers") as f64);
                }
                assert!(expected.contains(&(hours[0] / hours[1])), "{hours:?}");
            },
        );
    }
}

#[test]
fn a_vanished_resource_is_confirmed_once_and_not_at_every_listing() {
    simulate(async |world| {
        world.supervise();
        world.apply(&hybrid()).await;
        let id = &world.cloud.machines()[0]["id"];
        world.cloud.order(json!({"do": "remove", "id": id}));
        world.forget_requests();
        pass(600).await;
        assert_eq!(world.cloud.count(&format!("GET /servers/{id}")), 1);
    });
}

#[test]
fn a_delete_between_two_pages_of_a_listing_loses_no_live_resource() {
    // The second listing starts from what the first learned of the pages.
    for warm in [false, true] {
        for before in 1..=3 {
            simulate_with(
                |options| options.preload = 420,
                async |world| {
                    if warm {
                        world.fleet().await;
                    }
                    world.forget_requests();
                    let remove_after = async |simulator: &drover_sim::Simulator, route: &str, key: &str| {
                        while simulator.count(route) < before {
                            tokio::time::sleep(Duration::from_millis(5)).await;
                        }
                        simulator.machines()[..3]
                            .iter()
                            .for_each(|machine| simulator.order(json!({"do": "remove", key: machine[key]})));
                    };
                    let (items, (), ()) = tokio::join!(
                        world.fleet(),
                        remove_after(&world.cloud, "GET /servers", "id"),
                        remove_after(&world.office, "GET /cluster/resources", "vmid")
                    );
                    for machine in [world.cloud.machines(), world.office.machines()].concat() {
                        let id = machine.get("id").unwrap_or(&machine["vmid"]).to_string();
                        assert_eq!(
                            items.iter().filter(|item| item.id == id).count(),
                            1,
                            "{id}, after page {before}"
                        );
                    }
                },
            );
        }
    }
}

#[test]
fn a_provider_that_hangs_shows_as_stale_and_holds_up_no_other() {
    simulate(async |world| {
        world.supervise();
        world.apply(&hybrid()).await;
        world.office.order(json!({"do": "fault", "request": "*", "effect": "hang"}));
        let heard = world.listen(45).await;
        assert_eq!(
            (heard.len(), &heard[0]["event"], &heard[0]["provider"]),
            (1, &json!("provider_stale"), &json!("office"))
        );

        let began = Instant::now();
        let fleet = world.engine.fleet(&FleetFilter::default()).await.unwrap();
        assert_eq!((began.elapsed(), fleet.items.len()), (Duration::ZERO, 5));
        assert_eq!(fleet.errors.keys().collect::<Vec<_>>(), ["office"]);
        assert!(fleet.items.iter().all(|item| item.stale == (item.provider == "office")
            && item.observed_at.is_some()
            && !item.drifted));
        world.apply(&stack(&[server("other", "", "")]).replace("shop", "other")).await;
        assert_has(world.refusal(&hybrid()).await, "provider `office`");

        world.office.order(json!({"do": "clear_faults"}));
        assert_eq!(world.listen(200).await[0]["event"], "provider_recovered");
        assert!(world.fleet().await.iter().all(|item| !item.stale));
    });
}

#[test]
fn one_that_hangs_from_the_start_is_not_waited_for_long() {
    simulate(async |world| {
        world.apply(&hybrid()).await;
        world.office.order(json!({"do": "fault", "request": "*", "effect": "hang"}));
        world.supervise();
        let began = Instant::now();
        assert_eq!(world.item("db[0]").await.status, "unreachable");
        assert!(began.elapsed() < Duration::from_secs(6));
    });
}

#[test]
fn each_actor_can_panic_under_load_while_the_rest_keep_serving() {
    for actor in ["executor", "inventory", "poller", "provider:cloud", "provider:office", "drift", "resumer"]
    {
        simulate_with(
            |options| options.preload = 20,
            async |world| {
                world.supervise();
                let manifest = stack(&[server("web", "", "count: 30"), container("db", "", "count: 4")]);
                let run = world.engine.apply(&world.plan(&manifest).await).unwrap();
                let load = async {
                    for round in 0..60 {
                        assert!(round % 10 != 3 || world.engine.crash(actor));
                        tokio::time::sleep(Duration::from_millis(90)).await;
                        let began = Instant::now();
                        assert!(world.fleet().await.len() >= 40 && began.elapsed().is_zero(), "{actor}");
                        world.engine.operations(Default::default()).await.unwrap();
                    }
                };
                assert!(tokio::join!(run.finish(), load).0.unwrap().is_success(), "{actor}");
                assert_eq!(
                    (world.cloud.machines().len(), world.office.machines().len()),
                    (50, 24),
                    "{actor}"
                );

                pass(10).await;
                let vmid: u32 = world.item("db[0]").await.id.parse().unwrap();
                world.office.order(json!({"do": "remove", "vmid": vmid}));
                assert_eq!(world.listen(60).await[0]["event"], "vanished", "{actor}");
                let health = world.engine.health();
                assert!(
                    health
                        .iter()
                        .all(|one| one.running && one.restarts == if one.name == actor { 6 } else { 0 }),
                    "{health:?}"
                );
            },
        );
    }
}

#[test]
fn a_reader_that_falls_behind_loses_events_and_stalls_nothing() {
    simulate_with(
        |options| options.rate_limit = 100_000,
        async |world| {
            let mut events = world.engine.events();
            world.apply(&stack(&[server("web", "", "count: 1400")])).await;
            assert_eq!(json!(events.next().await)["event"], "lagged");
        },
    );
}

#[test]
fn a_reconfiguration_keeps_what_is_unchanged_and_lets_applies_finish() {
    simulate(async |world| {
        let (cloud, office) =
            (Account::new(Arc::new(world.hetzner())), Account::new(Arc::new(world.proxmox())));
        let builder = drover_actors::Engine::builder(world.store.clone()).watch();
        world.engine = builder.account("cloud", cloud.clone()).account("office", office).start_local();
        let mut run = world.engine.apply(&world.plan(&hybrid()).await).unwrap();
        run.accepted().await.unwrap();
        let listings = |world: &World| world.engine.status().providers[0].usage.listings;
        let before = listings(world);

        let renewed = BTreeMap::from([
            ("cloud".to_owned(), cloud.clone()),
            ("office".to_owned(), Account::new(Arc::new(world.proxmox()))),
        ]);
        world.engine.reconfigure(renewed).await.unwrap();
        assert!(run.finish().await.unwrap().is_success());
        assert!(world.plan(&hybrid()).await.is_empty());
        assert_eq!(listings(world), before);

        world.engine.reconfigure(BTreeMap::from([("cloud".to_owned(), cloud)])).await.unwrap();
        pass(1).await;
        assert!(world.engine.health().iter().all(|actor| actor.running && actor.name != "provider:office"));
        assert_eq!(world.fleet().await.len(), 3);
    });
}
