//! Drift: seeing it, and reverting it where a stack asks for that.

use drover_actors::{FleetFilter, Release};
use serde_json::{Value, json};

use crate::support::*;

fn reverting(entries: &[String]) -> String {
    format!("drift: revert\n{}", stack(entries))
}

fn of_kind<'a>(heard: &'a [Value], event: &str) -> Vec<&'a Value> {
    heard.iter().filter(|one| one["event"] == event).collect()
}

fn set_memory(world: &World, memory: &str) {
    world.office.order(json!({"do": "edit", "vmid": 100, "config": {"memory": memory}}));
}

#[test]
fn with_a_hundred_machines_drift_shows_within_a_minute_whenever_it_happens() {
    simulate_with(
        |options| options.preload = 99,
        async |world| {
            world.supervise();
            world.apply(&stack(&[server("web", "", ""), container("db", "memory: 1024", "")])).await;
            let id = world.item("web").await.id.parse::<u64>().unwrap();
            for round in 0..12 {
                pass(7).await;
                world.cloud.order(json!({"do": "edit", "id": id, "fields": {"name": format!("x{round}")}}));
                world.office.order(
                    json!({"do": "edit", "vmid": 199, "config": {"memory": (2000 + round).to_string()}}),
                );
                assert_eq!(of_kind(&world.listen(59).await, "drifted").len(), 2, "round {round}");
            }
        },
    );
}

#[test]
fn drift_is_reported_once_by_field_and_left_alone_until_an_apply() {
    simulate(async |world| {
        world.supervise();
        let manifest = stack(&[server("web", "", ""), container("db", "memory: 1024", "")]);
        world.apply(&manifest).await;
        set_memory(world, "2048");
        world.cloud.order(json!({"do": "remove", "id": 1001}));
        world.forget_requests();

        let heard = world.listen(600).await;
        assert_eq!(
            (heard.len(), &of_kind(&heard, "vanished")[0]["address"], world.writes().len()),
            (2, &json!("web"), 0)
        );
        assert_eq!(
            of_kind(&heard, "drifted")[0]["fields"],
            json!([{"path": ["memory"], "old": 2048, "new": 1024, "forces_replacement": false}])
        );
        let mut filter = FleetFilter::default();
        filter.drifted = true;
        assert_eq!(
            (world.engine.fleet(&filter).await.unwrap().items.len(), world.engine.status().drifted),
            (2, 2)
        );

        let run = world.engine.apply(&world.plan(&manifest).await).unwrap();
        assert_eq!(of_kind(&world.listen(30).await, "drift_ended").len(), 2);
        assert!(run.finish().await.unwrap().is_success() && world.engine.status().drifted == 0);
    });
}

#[test]
fn drovers_own_changes_are_never_drift() {
    simulate(async |world| {
        world.supervise();
        let mut events = world.engine.events();
        for spec in [
            ("", ""),
            ("server_type: cx33", "rootfs: \"local-lvm:9\", running: false"),
            ("image: debian-13", "vmid: 300"),
        ] {
            world.cloud.order(json!({"do": "task_time", "seconds": 25}));
            world.office.order(json!({"do": "task_time", "seconds": 25}));
            world.apply(&stack(&[server("web", spec.0, "count: 2"), container("db", spec.1, "")])).await;
        }
        world.destroy(&stack(&[])).await;
        while let Ok(Some(event)) =
            tokio::time::timeout(std::time::Duration::from_secs(90), events.next()).await
        {
            assert!(!["drifted", "vanished"].contains(&json!(event)["event"].as_str().unwrap()), "{event:?}");
        }
    });
}

#[test]
fn a_stack_that_opts_in_has_its_drift_reverted_also_after_a_restart() {
    simulate(async |world| {
        let manifest = reverting(&[
            server("web", "", ""),
            container("db", "memory: 1024, description: \"${web.id}\"", ""),
        ]);
        assert_eq!(world.plan(&manifest).await.reverts_drift, Some(true));
        world.apply(&manifest).await;
        world.supervise();
        pass(5).await;
        set_memory(world, "2048");
        world.cloud.order(json!({"do": "remove", "id": 1001}));
        assert_eq!(of_kind(&world.listen(120).await, "run_started")[0]["cause"], "revert");
        let (web, db) = (world.item("web").await, world.item("db").await);
        assert_eq!(
            (&db.spec["memory"], &db.spec["description"], world.cloud.machines().len()),
            (&json!(1024), &json!(web.id), 1)
        );

        world.apply(&manifest.replace("revert", "report")).await;
        set_memory(world, "2048");
        world.forget_requests();
        pass(3600).await;
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_revert_never_deletes_or_replaces_and_does_the_rest() {
    simulate(async |world| {
        world.supervise();
        let entries = [
            container("a", "vmid: 100, memory: 1024", ""),
            container("b", "vmid: 101, unprivileged: true", ""),
            container("c", "vmid: 102", ""),
        ];
        world.apply(&reverting(&entries)).await;
        set_memory(world, "2048");
        world.office.order(json!({"do": "edit", "vmid": 101, "config": {"unprivileged": "0"}}));
        world.office.order(
            json!({"do": "edit", "vmid": 102, "config": {"rootfs": "local-lvm:vm-102-disk-0,size=20G"}}),
        );
        world.forget_requests();
        let heard = world.listen(3600).await;
        assert_eq!(world.writes(), ["PUT /nodes/pve1/lxc/100/config"]);
        let excuses: Vec<_> =
            of_kind(&heard, "warning").into_iter().filter(|one| one["address"] == "b").collect();
        assert_has(&excuses[0]["message"], "nobody has approved");
        assert!(
            (2..10).contains(&excuses.len()),
            "it tries again, and less and less often: {}",
            excuses.len()
        );
    });
}

#[test]
fn a_revert_creates_nothing_in_a_project_where_it_has_never_seen_the_stack() {
    simulate(async |world| {
        world.apply(&reverting(&[server("web", "", "")])).await;
        world.cloud = drover_sim::Simulator::hetzner(&drover_sim::Options::new("another"));
        world.cloud_config.token = "another".into();
        world.supervise();
        assert_eq!(of_kind(&world.listen(600).await, "vanished").len(), 1);
        assert_eq!(world.cloud.writes(), [""; 0]);
    });
}

#[test]
fn a_revert_undoes_no_release_destroy_or_cancelled_apply() {
    simulate(async |world| {
        world.supervise();
        let entries = |memory: &str| {
            [container("a", &format!("vmid: 100, memory: {memory}"), ""), container("b", "", "depends_on: a")]
        };
        world.apply(&reverting(&entries("1024"))).await;
        let mut release = Release::default();
        release.resources = vec!["b".into()];
        world.run(&world.engine.plan_release(&release).await.unwrap()).await.unwrap();
        set_memory(world, "2048");
        world.forget_requests();
        pass(120).await;
        assert_eq!(world.writes(), ["PUT /nodes/pve1/lxc/100/config"]);

        let mut run = world.engine.apply(&world.plan(&reverting(&entries("4096"))).await).unwrap();
        run.accepted().await.unwrap();
        run.canceller().cancel();
        run.finish().await.unwrap();
        set_memory(world, "3000");
        world.forget_requests();
        pass(600).await;
        assert_eq!(world.writes(), [""; 0]);

        world.apply(&reverting(&entries("1024")[..1])).await;
        world.destroy(&reverting(&entries("1024")[..1])).await;
        pass(600).await;
        assert_eq!(world.office.machines().len(), 1);
    });
}

#[test]
fn a_revert_adopts_no_copy_of_what_has_vanished() {
    simulate(async |world| {
        world.supervise();
        world.apply(&reverting(&[container("db", "", "")])).await;
        world.office.order(json!({"do": "add", "vmid": 300, "copy_of": 100}));
        pass(60).await;
        world.office.order(json!({"do": "remove", "vmid": 100}));
        world.forget_requests();
        pass(120).await;
        assert_eq!((world.office.count("POST */lxc"), world.office.machines().len()), (1, 2));
        assert!(!world.writes().iter().any(|write| write.contains("/300")));
    });
}

#[test]
fn a_revert_never_makes_a_change_that_an_apply_held() {
    simulate(async |world| {
        world.supervise();
        let manifest = |far: &str| {
            reverting(&[
                container("a", "vmid: 100, memory: 1024", ""),
                container("b", &format!("vmid: 101, node: pve2, {far}"), ""),
            ])
        };
        world.apply(&manifest("")).await;
        world.office.order(json!({"do": "node_down", "node": "pve2", "down": true}));
        pass(60).await;
        assert_eq!(world.try_apply(&manifest("running: false")).await.skipped.len(), 1);
        assert_has(json!(world.events), "not reverted until an apply of it succeeds");
        world.office.order(json!({"do": "node_down", "node": "pve2", "down": false}));
        set_memory(world, "2048");
        world.forget_requests();
        pass(600).await;
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_renamed_providers_resources_are_no_strays_and_their_drift_shows() {
    simulate(async |world| {
        world.apply(&stack(&[container("db", "memory: 1024", "")])).await;
        world.engine = drover_actors::Engine::builder(world.store.clone())
            .provider("lab", world.proxmox())
            .start_local();
        set_memory(world, "2048");
        assert!(world.item("db").await.drifted);
    });
}
