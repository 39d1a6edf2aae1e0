//! A pool as a resource, and sized by hand.

use drover_actors::Release;
use serde_json::json;

use crate::support::*;

fn plain(spec: &str) -> String {
    pool(&format!("nomad: null, {spec}"))
}

#[test]
fn sources_fill_in_order_and_empty_in_reverse_with_no_supervisor() {
    simulate(async |world| {
        let manifest = plain(&format!("min: 1, sources: [{OFFICE}, {CLOUD}]"));
        world.apply(&manifest).await;
        assert_eq!(world.spread(), (1, 0));
        for (size, spread) in [(5, (2, 3)), (3, (2, 1)), (1, (1, 0)), (3, (2, 1))] {
            world.restart();
            assert_eq!(world.scale(size).await.unwrap().machines, size);
            assert_eq!(world.spread(), spread);
        }
        assert!(world.plan(&manifest).await.is_empty());
        for size in [0, 6] {
            assert_has(world.scale(size).await.unwrap_err(), "from 1 to 5 machines");
        }
        assert_eq!(
            world.fleet().await.iter().filter(|item| item.managed && !item.stray && !item.drifted).count(),
            4
        );
        world.destroy(&manifest).await;
        assert_eq!(world.spread(), (0, 0));
        assert!(world.pools.list().await.unwrap().is_empty());
        assert!(world.store.snapshot().await.unwrap().records.is_empty());
    });
}

#[test]
fn what_is_wrong_in_a_pool_is_named_at_load() {
    simulate(async |world| {
        world.add_nomad();
        let server = |spec: &str| format!("sources: [{}]", CLOUD.replace("fsn1", &format!("fsn1, {spec}")));
        for (spec, wanted) in [
            ("nomad: { node_selector_stratgy: empty }".to_owned(), "node_selector_strategy"),
            ("nomad: { node_selector_strategy: emty }".to_owned(), "empty"),
            ("nomad: { provider: cloud }".to_owned(), "which Nomad"),
            ("min: 6".to_owned(), "above `max`"),
            ("sources: []".to_owned(), "is empty"),
            (format!("min: 3, sources: [{OFFICE}]"), "the sources allow 2"),
            ("sources: [{ kind: hetzner.volume, spec: {} }]".to_owned(), "kind of machine"),
            (server("name: a"), "a pool names its machines"),
            (server("imge: a"), "image"),
            (server("protection: true"), "cannot have"),
            ("take_over: \"!a\"".to_owned(), "no label"),
            ("external: { hex_digits: 4 }".to_owned(), "external"),
            ("converged: true".to_owned(), "converged"),
        ] {
            assert_has(world.refusal(&pool(&spec)).await, wanted);
        }
        assert_has(world.hold(&pool("min: 1").replace("cx23", "cx00")).await, "cx00");
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_changed_template_rolls_new_machines_first_within_the_budget() {
    simulate(async |world| {
        let clients = world.cluster();
        let manifest = pool("min: 3, max: 3");
        world.apply(&manifest).await;
        world.job("web", 3, json!({}));
        world.until_placed().await;
        let changed = manifest.replace("cx23", "cx33");
        assert_eq!(world.plan(&changed).await.destructive().count(), 1);
        world.apply(&changed).await;
        world.until(60, |world| world.spread().1 == 3 && world.nodes().len() == 3).await;
        assert!(world.cloud.machines().iter().all(|server| server["server_type"] == "cx33"));
        assert_eq!((world.cloud.count("POST /servers"), world.cloud.count("DELETE /servers/*")), (6, 3));
        assert_eq!((clients.borrow().peak, clients.borrow().cut_off.len()), (4, 0));
    });
}

#[test]
fn a_template_that_never_joins_costs_no_old_machine() {
    simulate(async |world| {
        let clients = world.cluster();
        let manifest = pool("min: 2, join_timeout: 2m");
        world.apply(&manifest).await;
        world.until(60, |world| world.nodes().len() == 2).await;
        clients.borrow_mut().duds = usize::MAX;
        let report = world.try_apply(&manifest.replace("cx23", "cx33")).await;
        assert_has(&report.failed[0].reason, "did not join Nomad");
        pass(1800).await;
        assert_eq!(world.cloud.machines().iter().filter(|server| server["server_type"] == "cx23").count(), 2);
        assert_eq!(world.nomad.writes(), [""; 0]);
        assert!((4..=9).contains(&world.cloud.count("POST /servers")), "{:?}", world.cloud.writes());
    });
}

#[test]
fn a_dry_run_says_what_it_would_do_and_a_paused_pool_does_nothing() {
    simulate(async |world| {
        world.cluster();
        world.job("web", 2, json!({}));
        world.apply(&pool("dry_run: true")).await;
        pass(30).await;
        assert_has(world.pool().await.reason, "dry run: add 1 from hetzner.server at `cloud` (cx23 fsn1)");
        assert_has(world.scale(4).await.unwrap().reason, "dry run: add 4");
        world.apply(&pool("min: 1, paused: true")).await;
        pass(30).await;
        assert_has(world.scale(4).await.unwrap_err(), "paused");
        assert_eq!(world.writes(), [""; 0]);
        world.apply(&pool("min: 1")).await;
        world.until_placed().await;
        assert_eq!(world.spread(), (0, 2));
    });
}

#[test]
fn machines_are_taken_over_by_label_and_released_with_their_pool() {
    simulate(async |world| {
        for (name, group) in [("old", "workers"), ("other", "db")] {
            let server = json!({"name": name, "server_type": "cx23", "image": "ubuntu-24.04", "labels": {"group-id": group}});
            world.outside("POST /v1/servers", server).await;
        }
        world.apply(&plain("min: 2, take_over: group-id=workers")).await;
        assert_eq!(world.spread(), (0, 3));
        assert_eq!(world.pool().await.members.iter().filter(|member| member.name == "old").count(), 1);
        let mut release = Release::default();
        release.resources = vec!["workers".to_owned()];
        let plan = world.engine.plan_release(&release).await.unwrap();
        assert!(world.run(&plan).await.unwrap().is_success());
        assert_eq!(
            (world.spread(), world.fleet().await.iter().filter(|item| item.managed).count()),
            ((0, 3), 0)
        );
    });
}

#[test]
fn a_template_may_refer_to_resources_which_then_outlive_its_machines() {
    simulate(async |world| {
        let manifest = plain("min: 2")
            .replace("fsn1", "fsn1, networks: [\"${net.id}\"], user_data: join-with-hunter2")
            + &hetzner("network", "net", "", "");
        assert!(!json!(world.plan(&manifest).await).to_string().contains("hunter2"));
        world.apply(&manifest).await;
        assert!(
            world.cloud.machines().iter().all(|server| server["private_net"].as_array().unwrap().len() == 1)
        );
        assert!(
            !json!([json!(world.fleet().await), json!(world.pool().await), json!(world.events)])
                .to_string()
                .contains("hunter2")
        );
        world.destroy(&manifest).await;
        assert_eq!((world.spread(), &world.cloud.state()["networks"]), ((0, 0), &json!([])));
    });
}

#[test]
fn a_protected_pool_is_not_destroyed() {
    simulate(async |world| {
        let manifest = plain("min: 1").replace("kind: drover.pool,", "kind: drover.pool, protect: true,");
        world.apply(&manifest).await;
        assert_has(world.refusal(&stack(&[])).await, "protect");
    });
}

async fn unmanaged(world: &World, count: usize) {
    for index in 0..count {
        let server = json!({"name": format!("old-{index}"), "server_type": "cx23", "image": "ubuntu-24.04", "labels": {"group": "x"}});
        world.outside("POST /v1/servers", server).await;
    }
    world.forget_requests();
}

#[test]
fn taking_over_deletes_nothing_and_gives_each_machine_to_one_pool() {
    simulate(async |world| {
        unmanaged(world, 3).await;
        for idle in ["dry_run", "paused"] {
            let manifest = plain(&format!("take_over: group=x, {idle}: true"));
            world.apply(&manifest).await;
            world.destroy(&manifest).await;
        }
        assert_has(
            &world.try_apply(&plain("take_over: group=x, max: 1")).await.failed[0].reason,
            "3 machines match",
        );
        world.destroy(&stack(&[])).await;
        assert_eq!(world.writes(), [""; 0]);
        let one = plain("take_over: group=x");
        world
            .apply(&(one.clone() + one.replace("workers", "yoke").split_once("resources:\n").unwrap().1))
            .await;
        assert_eq!((world.spread(), world.writes().len()), ((0, 3), 3));
    });
}

#[test]
fn edits_to_the_sources_limits_end() {
    let source =
        |size: &str, max: u32| CLOUD.replace("cx23", size).replace("spec:", &format!("max: {max}, spec:"));
    let two = |first: u32, size: &str, more: &str| {
        plain(&format!("{more}, sources: [{}, {}]", source("cx23", first), source(size, 3)))
    };
    let one = |max: u32| plain(&format!("sources: [{}]", source("cx23", max)));
    for (before, after, types) in [
        (one(4), one(2), &["cx23", "cx23"][..]),
        (two(3, "cx33", "min: 3, max: 3"), two(1, "cx33", "min: 3, max: 3"), &["cx23", "cx33", "cx33"]),
        (
            two(1, "cx33", "disruption_budget: 0"),
            two(1, "cx43", "disruption_budget: 0"),
            &["cx23", "cx33", "cx33"],
        ),
    ] {
        simulate(async |world| {
            world.apply(&before).await;
            world.scale(3).await.unwrap();
            world.apply(&after).await;
            let mut found: Vec<String> = world
                .cloud
                .machines()
                .iter()
                .map(|server| server["server_type"].as_str().unwrap().to_owned())
                .collect();
            found.sort();
            assert_eq!(found, types);
        });
    }
}

#[test]
fn a_shrinking_that_failed_is_not_carried_out_by_a_later_apply() {
    for destroy in [false, true] {
        simulate(async |world| {
            world.apply(&plain("min: 1")).await;
            world.scale(3).await.unwrap();
            world.cloud.order(json!({"do": "fault", "request": "DELETE *", "effect": "error", "status": 403, "code": "forbidden"}));
            if destroy {
                assert!(!world.try_apply(&stack(&[])).await.is_success());
            } else {
                assert_has(world.scale(1).await.unwrap_err(), "stays, since");
            }
            world.cloud.order(json!({"do": "clear_faults"}));
            world.forget_requests();
            world.apply(&plain("min: 1, max: 6")).await;
            assert_eq!((world.spread(), world.writes()), ((0, 3), vec![]), "{destroy}");
        });
    }
}

#[test]
fn an_apply_finishes_a_scale_out_that_was_killed() {
    simulate(async |world| {
        world.apply(&plain("min: 1")).await;
        assert!(tokio::time::timeout(std::time::Duration::from_secs(1), world.scale(4)).await.is_err());
        world.restart();
        world.apply(&plain("min: 1")).await;
        assert_eq!((world.spread(), world.pool().await.ready), ((0, 4), 4));
    });
}

#[test]
fn after_a_lost_store_a_member_that_will_not_start_is_kept() {
    simulate(async |world| {
        world.apply(&plain("min: 2")).await;
        world
            .cloud
            .order(json!({"do": "edit", "id": world.cloud.machines()[0]["id"], "fields": {"status": "off"}}));
        world.cloud.order(json!({"do": "fault", "request": "POST */poweron", "effect": "error", "status": 412, "code": "resource_unavailable"}));
        world.lose_store();
        world.try_apply(&plain("min: 2")).await;
        assert_eq!((world.spread(), world.cloud.count("DELETE *")), ((0, 2), 0));
    });
}
