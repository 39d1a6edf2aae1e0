//! What a store may do to a resource that it has no record of.

use drover_actors::{PlanOptions, Store};
use serde_json::json;

use crate::support::*;

#[test]
fn another_project_with_the_same_stack_name_changes_nothing() {
    simulate(async |world| {
        let web = |spec: &str, meta: &str| stack(&[server("web", spec, meta)]);
        world.apply(&web("name: shop-web", "")).await;
        world.lose_store();
        world.forget_requests();
        for theirs in [web("name: blog-web", ""), web("name: shop-web, image: debian-13", "")] {
            let reason = world.try_apply(&theirs).await.skipped.remove(0).reason;
            for part in ["store was lost", "someone else's stack", "--take-over"] {
                assert_has(&reason, part);
            }
        }
        let destroy = world.try_plan(&web("name: shop-web", ""), &PlanOptions::destroy()).await.unwrap();
        assert_has(&world.run(&destroy).await.unwrap().skipped[0].reason, "it would be deleted");
        assert_eq!(world.writes(), [""; 0]);

        world.apply_with(&web("name: blog-web", "protect: true"), &take_over()).await;
        world.lose_store();
        assert_has(world.hold(&web("name: blog-web", "protect: false")).await, "lose its protection");
        world.apply_with(&web("name: blog-web", "protect: false"), &take_over()).await;
        world.lose_store();
        assert_eq!(world.apply_with(&web("", ""), &destroy_taking_over()).await.done.delete, 1);
    });
}

#[test]
fn another_projects_pool_of_the_same_name_is_held() {
    simulate(async |world| {
        let ours = pool("nomad: ~, min: 3");
        world.apply(&ours).await;
        world.lose_store();
        world.forget_requests();
        for theirs in [ours.replace("cx23", "cx33"), pool("nomad: ~, max: 2")] {
            assert_has(&world.try_apply(&theirs).await.skipped[0].reason, "--take-over");
        }
        assert_eq!(world.try_plan(&ours, &PlanOptions::destroy()).await.unwrap().summary.delete, 0);
        assert_eq!(world.writes(), [""; 0]);

        world.apply_with(&ours.replace("cx23", "cx33"), &take_over()).await;
        assert_eq!(world.cloud.machines().iter().filter(|one| one["server_type"] == "cx33").count(), 3);
        world.lose_store();
        world.apply_with(&ours, &destroy_taking_over()).await;
        assert!(world.cloud.machines().is_empty());
    });
}

#[test]
fn a_plain_lost_store_heals_with_one_apply_and_no_write() {
    simulate(async |world| {
        world.add_metal();
        let manifest = stack(&[
            server("web", "user_data: hello, backups: true", "protect: true"),
            container("db", "password: hunter22", ""),
            vm("worker", "", ""),
            metal("device", "big", "userdata: hello", ""),
        ]);
        world.apply(&manifest).await;
        world.lose_store();
        world.forget_requests();
        assert_eq!(world.apply(&manifest).await.done.adopt, 4);
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_finished_guest_that_was_stopped_by_hand_is_no_cut_off_create() {
    simulate(async |world| {
        let manifest = stack(&[container("db", "", "")]);
        world.apply(&manifest).await;
        world.outside("POST /api2/json/nodes/pve1/lxc/100/status/stop", json!(null)).await;
        world.lose_store();
        assert_has(world.hold(&manifest).await, "be changed in `running`");
    });
}

#[test]
fn only_its_own_declaration_finishes_a_cut_off_create() {
    simulate(async |world| {
        let db = |cores: u32| stack(&[vm("db", &format!("cores: {cores}"), "")]);
        world
            .office
            .order(json!({"do": "fault", "request": "POST */config", "effect": "error", "status": 403}));
        assert_eq!(world.try_apply(&db(4)).await.failed.len(), 1);
        world.office.order(json!({"do": "clear_faults"}));
        world.lose_store();
        assert_has(world.hold(&db(8)).await, "--take-over");
        assert_eq!(world.apply(&db(4)).await.done.adopt, 1);
    });
}

#[test]
fn two_stores_that_take_turns_replace_only_what_was_edited() {
    let versions: [fn(usize) -> String; 3] = [
        |at| vm("db", ["template: 9002", "template: 9000"][at], ""),
        |at| container("db", ["password: first-one", "password: second-one"][at], ""),
        |at| server("db", ["user_data: one", "user_data: two"][at], "count: 3"),
    ];
    for version in versions {
        simulate(async |world| {
            let [old, new] = [0, 1].map(|at| stack(&[version(at)]));
            world.apply(&old).await;
            let first = world.switch_store(Store::in_memory().unwrap());
            let edit = world.plan(&new).await;
            assert!(edit.changes.is_empty() && edit.held[0].reason.contains("be replaced"), "{edit:#?}");
            assert!(world.apply_with(&new, &take_over()).await.done.replace > 0);

            world.switch_store(first);
            world.forget_requests();
            assert!(world.plan(&old).await.changes.is_empty());
            assert!(world.apply(&new).await.done.adopt > 0);
            assert_eq!(world.writes(), [""; 0]);
        });
    }
}

#[test]
fn an_edit_that_was_ignored_is_still_known_after_a_lost_store() {
    simulate(async |world| {
        let web = |spec: &str, meta: &str| stack(&[server("web", spec, meta)]);
        world.apply(&web("user_data: one", "")).await;
        world.lose_store();
        world.apply(&web("user_data: two", "ignore_changes: [user_data]")).await;
        assert_eq!(world.actions(&web("user_data: two", "")).await, ["replace web"]);
        assert_eq!(world.actions(&web("user_data: one", "")).await, [""; 0]);
        assert_eq!(world.actions(&web("", "")).await, ["replace web"]);
    });
}

#[test]
fn marks_hold_nothing_by_which_two_equal_secrets_can_be_told() {
    let mut addresses = Vec::new();
    for token in ["a@pve!a=first-token", "a@pve!a=second-token"] {
        simulate_with(
            |options| options.token = token.to_owned(),
            async |world| {
                world.cloud_config.token = token.into();
                world.restart();
                world.apply(&pool("nomad: ~, min: 2").replace("fsn1", "fsn1, user_data: hunter2")).await;
                let [first, second] = [0, 1].map(|at| world.cloud.machines()[at]["labels"].clone());
                assert_ne!(first["drover/declared"], second["drover/declared"]);
                addresses
                    .push(first["drover/address"].as_str().unwrap().rsplit('-').next().unwrap().to_owned());
            },
        );
    }
    assert_ne!(addresses[0], addresses[1]);
}

#[test]
fn a_guest_that_migrates_there_and_back_around_a_lost_store_is_not_replaced() {
    simulate(async |world| {
        let moved = stack(&[vm("db", "node: pve2", "")]);
        world.apply(&stack(&[vm("db", "", "")])).await;
        world.office.order(json!({"do": "migrate", "vmid": 100, "node": "pve2"}));
        world.apply(&moved).await;
        world.office.order(json!({"do": "migrate", "vmid": 100, "node": "pve1"}));
        world.lose_store();
        assert_eq!(world.apply(&moved).await.done.adopt, 1);
    });
}

#[test]
fn an_edit_within_a_field_that_applies_at_creation_is_seen_with_no_store() {
    simulate(async |world| {
        let without_ipv4 = stack(&[server("web", "public_net: { enable_ipv4: false }", "")]);
        world.apply(&stack(&[server("web", "", "")])).await;
        world.lose_store();
        assert_has(world.hold(&without_ipv4).await, "`public_net.enable_ipv4` differs");
        world.apply_with(&without_ipv4, &take_over()).await;
        world.lose_store();
        assert_eq!(world.apply(&without_ipv4).await.done.adopt, 1);
    });
}

#[test]
fn a_secret_in_a_readable_field_stays_hidden_with_no_record_and_no_declaration() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "shop.yaml",
        stack(&[
            server("web", "labels: { a: \"${env:LABEL}\" }", ""),
            vm("db", "description: \"${env:LABEL}\"", ""),
        ]),
    );
    sandbox.ok("LABEL=zq7 apply -f shop.yaml --yes");
    std::fs::remove_dir_all(sandbox.path(".drover")).unwrap();
    assert!(!sandbox.ok("ls --json").stdout.contains("zq7"));
    sandbox.write("shop.yaml", stack(&[server("web", "", ""), vm("db", "", "")]));
    sandbox.ok("apply -f shop.yaml --yes");
    assert_has(json!(sandbox.office.machines()), "zq7");
    assert!(!sandbox.ok("ls --json").stdout.contains("zq7"));
}
