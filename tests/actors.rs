//! The actors by their messages: ordering, cancelling, and panics.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use drover_actors::{Engine, EventKind};
use drover_core::*;
use serde_json::json;

use crate::support::{Machines, *};

const ACTORS: [&str; 5] = ["executor", "inventory", "poller", "provider:cloud", "provider:office"];

#[test]
fn a_failed_resource_stops_only_what_depends_on_it() {
    simulate(async |world| {
        let entries = [
            server("bad", "ssh_keys: nonesuch", ""),
            server("child", "", "depends_on: bad"),
            container("grandchild", "description: \"${child.ipv4}\"", ""),
            container("free", "", ""),
        ];
        let report = world.try_apply(&stack(&entries)).await;
        let addresses = |list: &[drover_actors::Setback]| {
            list.iter().map(|one| one.address.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(
            (addresses(&report.failed), addresses(&report.skipped)),
            (vec!["bad".into()], vec!["child".into(), "grandchild".into()])
        );
        assert_eq!(
            (report.done.create, world.cloud.machines().len(), world.office.machines().len()),
            (1, 0, 1)
        );
    });
}

#[test]
fn creates_follow_dependencies_and_deletes_run_against_them() {
    simulate(async |world| {
        let manifest = stack(&[
            server("c", "labels: { up: \"${b[1].id}\" }", ""),
            server("b", "", "count: 2, depends_on: a"),
            container("a", "", ""),
        ]);
        let order = |world: &World| {
            let marks = world.events.iter().filter(|event| {
                matches!(event.kind, EventKind::Started { .. } | EventKind::Succeeded { .. })
            });
            marks.map(|event| event.address.as_ref().unwrap().name()).collect::<String>()
        };
        world.apply(&manifest).await;
        assert!(order(world).starts_with("aabbb") && order(world).ends_with('c'), "{}", order(world));
        world.destroy(&manifest).await;
        assert!(
            order(world).ends_with("baa") && order(world).rfind('c') < order(world).rfind('b'),
            "{}",
            order(world)
        );
    });
}

#[test]
fn every_write_is_in_the_journal_before_it_leaves() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "fault", "request": "POST *", "effect": "hang"}));
        let _run = world.engine.apply(&world.plan(&stack(&[server("web", "", "")])).await).unwrap();
        while world.writes().is_empty() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let operations = world.engine.operations(Default::default()).await.unwrap();
        assert_eq!(operations[0].journal[0].message, "create: sending");
        assert_eq!(world.store.snapshot().await.unwrap().records[0].open_step().unwrap().name, "create");
    });
}

#[test]
fn a_cancel_starts_no_new_step_and_the_next_apply_finishes() {
    simulate(async |world| {
        let manifest = stack(&[container("ct", "", "count: 6")]);
        let run = world.engine.apply(&world.plan(&manifest).await).unwrap();
        tokio::time::sleep(Duration::from_millis(1500)).await;
        let sent = world.writes();
        run.canceller().cancel();
        assert_eq!(run.finish().await.unwrap().interrupted, 6);
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!((world.writes(), sent.len()), (sent, 2));
        world.apply(&manifest).await;
        assert_eq!((world.office.count("POST */lxc"), world.office.machines().len()), (6, 6));
    });
}

#[test]
fn a_panic_in_any_actor_at_any_moment_loses_no_operation() {
    for actor in ACTORS {
        for moment in (0..6000).step_by(170) {
            simulate(async |world| {
                let engine = world.engine.clone();
                let crash = tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(moment)).await;
                    assert!(engine.crash(actor));
                });
                world.apply(&hybrid()).await;
                crash.await.unwrap();
                assert_eq!(
                    (world.cloud.machines().len(), world.office.machines().len()),
                    (2, 2),
                    "{actor} at {moment} ms"
                );
                world.destroy(&hybrid()).await;
                let health = world.engine.health();
                assert!(
                    health.iter().all(|one| one.running && one.restarts == u64::from(one.name == actor)),
                    "{health:?}"
                );
            });
        }
    }
}

#[test]
fn restarts_back_off_and_are_announced() {
    simulate(async |world| {
        let (mut events, mut times) = (world.engine.events(), Vec::new());
        (0..6).for_each(|_| assert!(world.engine.crash("poller")));
        while times.len() < 6 {
            assert!(
                matches!(events.next().await.unwrap().kind, EventKind::ActorPanicked { actor, .. } if actor == "poller")
            );
            times.push(tokio::time::Instant::now());
        }
        let gaps: Vec<Duration> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps.is_sorted() && gaps[4] > gaps[0] * 10, "{gaps:?}");
        assert!(world.engine.health().iter().any(|one| one.name == "poller" && !one.running));
    });
}

/// A kind whose `send` does its work and then panics, so many times.
struct Treacherous(Arc<dyn Kind>, AtomicU32);

#[async_trait]
impl Kind for Treacherous {
    fn schema(&self) -> &Schema {
        self.0.schema()
    }
    async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.0.list(cursor).await
    }
    async fn read(&self, id: &str) -> Lookup {
        self.0.read(id).await
    }
    async fn create(&self, spec: &Spec, mark: &Mark, claim: Option<&str>) -> Result<Step, ProviderError> {
        assert_ne!(spec["name"], "cursed", "a bug in the provider");
        self.0.create(spec, mark, claim).await
    }
    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        self.0.update(update).await
    }
    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        self.0.delete(resource).await
    }
    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        let receipt = self.0.send(step).await;
        assert!(self.1.fetch_add(1, Ordering::Relaxed) >= 3, "a bug in the provider");
        receipt
    }
}

struct Wrapped(drover_hetzner::Hetzner);

#[async_trait]
impl Provider for Wrapped {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        self.0.kinds().into_iter().map(|kind| Arc::new(Treacherous(kind, 0.into())) as _).collect()
    }
    async fn poll(&self, tasks: &[TaskId]) -> Result<Vec<(TaskId, TaskState)>, ProviderError> {
        self.0.poll(tasks).await
    }
}

#[test]
fn a_providers_own_panic_repeats_no_write_and_fails_at_most_its_resource() {
    simulate(async |world| {
        world.engine =
            Engine::builder(world.store.clone()).provider("cloud", Wrapped(world.hetzner())).start_local();
        let report =
            world.try_apply(&stack(&[server("web", "", "count: 5"), server("cursed", "", "")])).await;
        assert_has(&report.failed[0].reason, "keeps panicking");
        assert_eq!((report.done.create, world.cloud.count("POST /servers")), (5, 5));
    });
}

#[test]
fn callers_that_ask_together_share_a_listing() {
    simulate(async |world| {
        futures_util::future::join_all((0..20).map(|_| world.fleet())).await;
        assert_eq!(world.cloud.count("GET /servers"), 2);
    });
}

#[test]
fn one_stack_is_applied_by_one_run_at_a_time() {
    simulate(async |world| {
        let plan = world.plan(&hybrid()).await;
        let (first, second) = (world.engine.apply(&plan).unwrap(), world.engine.apply(&plan).unwrap());
        assert_has(second.finish().await.unwrap_err(), "is being applied");
        assert!(first.finish().await.unwrap().is_success());
    });
}

#[test]
fn a_task_that_cannot_be_polled_is_settled_by_looking_at_the_resource() {
    simulate(async |world| {
        world
            .cloud
            .order(json!({"do": "fault", "request": "GET /actions", "effect": "error", "status": 403}));
        world.office.order(json!({"do": "fault", "request": "GET */tasks/*", "effect": "error", "status": 400, "message": "no such task"}));
        world.apply(&hybrid()).await;
        assert_eq!((world.cloud.count("POST /servers"), world.office.count("POST */lxc")), (2, 2));
    });
}
