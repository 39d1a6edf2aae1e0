//! `hetzner.server` and `hetzner.ssh_key`, and the faults that users of other Hetzner tools have met.

use std::time::Duration;

use drover_core::text::TimeSpan;
use serde_json::json;

use crate::support::*;

fn web(spec: &str) -> String {
    stack(&[server("web", spec, "")])
}

fn actions(world: &World) -> Vec<String> {
    world.writes().iter().map(|write| write.rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn a_hundred_slow_creates_fit_the_hourly_quota() {
    simulate_with(
        |options| options.task_time = Duration::from_secs(600),
        async |world| {
            world.apply(&stack(&[server("web", "", "count: 100")])).await;
            assert_eq!((world.cloud.machines().len(), &world.cloud.state()["throttled"]), (100, &json!(0)));
            assert!(world.cloud.requests().len() < 400, "{}", world.cloud.stats());
        },
    );
}

#[test]
fn with_the_quota_spent_work_slows_and_nothing_fails() {
    simulate_with(
        |options| options.task_time = Duration::from_secs(600),
        async |world| {
            world.cloud.order(json!({"do": "quota", "remaining": 0}));
            world.apply(&stack(&[server("web", "", "count: 100")])).await;
            assert_eq!(world.cloud.machines().len(), 100);
            assert!(
                world.cloud.state()["throttled"].as_u64().unwrap() < 10,
                "{}",
                world.cloud.state()["throttled"]
            );
        },
    );
}

#[test]
fn a_hundred_creates_cost_at_most_one_and_a_half_requests_each() {
    simulate_with(
        |options| options.task_time = Duration::from_secs(10),
        async |world| {
            assert_eq!(world.try_apply(&stack(&[server("web", "", "count: 100")])).await.done.create, 100);
            assert!(world.cloud.requests().len() <= 150, "{}", world.cloud.stats());
            assert_eq!(
                world.cloud.stats()["user_agents"].as_object().unwrap().keys().collect::<Vec<_>>(),
                [concat!("drover/", env!("CARGO_PKG_VERSION"))]
            );
        },
    );
}

#[test]
fn a_same_named_server_without_our_mark_is_reported_and_left_alone() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            let report = world
                .try_apply(&stack(&[server("web", "name: legacy-0", ""), server("other", "", "")]))
                .await;
            assert_has(&report.skipped[0].reason, "adopt: 1001");
            assert_eq!((report.done.create, world.writes().len()), (1, 1));
        },
    );
}

#[test]
fn a_name_that_is_taken_after_the_plan_fails_that_server_alone() {
    simulate(async |world| {
        let plan = world.plan(&web("")).await;
        world
            .outside("POST /v1/servers", json!({"name": "web", "server_type": "cx33", "image": "debian-13"}))
            .await;
        let stranger = world.cloud.machines();
        assert_has(&world.run(&plan).await.unwrap().failed[0].reason, "uniqueness_error");
        assert_eq!(world.cloud.machines(), stranger);
        assert!(!world.fleet().await[0].managed);
    });
}

#[test]
fn a_create_of_fifteen_minutes_is_one_post_and_no_delete() {
    simulate_with(
        |options| options.task_time = Duration::from_secs(900),
        async |world| {
            world.apply(&web("")).await;
            assert_eq!(world.writes(), ["POST /servers"]);
        },
    );
}

#[test]
fn a_create_past_the_configured_limit_is_kept_and_taken_up_again() {
    simulate_with(
        |options| options.task_time = Duration::from_secs(900),
        async |world| {
            world.cloud_config.task_timeout = Some(TimeSpan(Duration::from_secs(600)));
            world.restart();
            assert_has(&world.try_apply(&web("")).await.failed[0].reason, "task_timeout");
            world.apply(&web("")).await;
            assert_eq!(
                (world.writes(), &world.cloud.machines()[0]["status"]),
                (vec!["POST /servers".to_owned()], &json!("running"))
            );
        },
    );
}

#[test]
fn a_server_whose_start_failed_is_started() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "fail_task", "task": "start_server", "times": 1}));
        world.apply(&web("")).await;
        assert_eq!(actions(world), ["servers", "poweron"]);
    });
}

#[test]
fn a_server_whose_create_failed_stays_tracked() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "fail_task", "task": "create_server", "times": 1}));
        assert_has(&world.try_apply(&web("")).await.failed[0].reason, "create_server failed");
        assert_eq!(world.apply(&stack(&[])).await.done.delete, 1);
        assert_eq!(world.cloud.machines().len(), 0);
    });
}

#[test]
fn a_type_change_shuts_down_first_and_ends_in_the_declared_power_state() {
    simulate(async |world| {
        world.apply(&web("")).await;
        world.forget_requests();
        world.apply(&web("server_type: cx33")).await;
        world.apply(&web("server_type: cx23, running: false")).await;
        assert_eq!(actions(world), ["shutdown", "change_type", "shutdown", "change_type", "shutdown"]);
        assert_eq!(world.cloud.machines()[0]["primary_disk_size"], 40);
    });
}

#[test]
fn the_power_is_cut_only_after_a_shutdown_was_ignored() {
    simulate(async |world| {
        world.apply(&web("")).await;
        world.cloud.order(json!({"do": "ignore_shutdown", "on": true}));
        let began = tokio::time::Instant::now();
        world.apply(&web("running: false, shutdown_timeout: 5m")).await;
        assert_eq!(actions(world), ["servers", "shutdown", "poweroff"]);
        assert!(began.elapsed() > Duration::from_secs(300));
    });
}

#[test]
fn a_type_change_that_cannot_work_leaves_the_server_running() {
    simulate(async |world| {
        world.apply(&web("")).await;
        world.cloud.order(json!({"do": "sold_out", "server_types": ["cx43"]}));
        for (wanted, cause, shutdowns) in
            [("cx99", "no server type", 0), ("cax11", "architecture", 0), ("cx43", "resource_unavailable", 1)]
        {
            let report = world.try_apply(&web(&format!("server_type: {wanted}"))).await;
            assert_has(&[report.skipped, report.failed].concat()[0].reason, cause);
            assert_eq!(
                (&world.cloud.machines()[0]["status"], world.cloud.count("POST */shutdown")),
                (&json!("running"), shutdowns)
            );
        }
    });
}

#[test]
fn hetzners_protection_is_set_after_the_create_and_blocks_a_plan_to_delete() {
    simulate(async |world| {
        world.apply(&web("protection: { delete: true, rebuild: true }")).await;
        assert_eq!(world.cloud.machines()[0]["protection"], json!({"delete": true, "rebuild": true}));
        assert_has(world.refusal(&stack(&[])).await, "protection: false");
        world.apply(&web("")).await;
        assert_eq!(world.apply(&stack(&[])).await.done.delete, 1);
    });
}

#[test]
fn ids_stand_for_names_and_a_keys_comment_is_no_difference() {
    simulate(async |world| {
        world.apply(&stack(&[server("web", "", ""), key("key", "", "")])).await;
        let respelt = [
            server("web", "server_type: 101, image: 201, location: 1", ""),
            key("key", &format!("public_key: \"{KEY_A}.new\""), ""),
        ];
        assert!(world.plan(&stack(&respelt)).await.is_empty());
    });
}

#[test]
fn a_replacement_waits_for_a_slow_delete_to_free_the_name() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "slow_delete", "on": true}));
        world.apply(&web("user_data: one")).await;
        world.cloud.order(json!({"do": "fault", "request": "DELETE *", "effect": "lose_reply"}));
        assert_eq!(world.apply(&web("user_data: two")).await.done.replace, 1);
        assert_eq!(
            (world.cloud.count("POST /servers"), &world.cloud.machines()[0]["user_data"]),
            (2, &json!("two"))
        );
    });
}

#[test]
fn a_quota_or_a_read_only_token_fails_with_the_reason_and_leaves_no_record() {
    for (command, cause) in [
        (json!({"do": "server_limit", "limit": 0}), "server_limit"),
        (json!({"do": "read_only", "on": true}), "Read & Write"),
    ] {
        simulate(async |world| {
            world.cloud.order(command);
            assert_has(&world.try_apply(&web("")).await.failed[0].reason, cause);
            assert_eq!((world.writes().len(), world.store.snapshot().await.unwrap().records.len()), (1, 0));
        });
    }
}

#[test]
fn a_refused_label_selector_falls_back_to_the_whole_list() {
    simulate(async |world| {
        let plan = world.plan(&web("")).await;
        world.cloud.order(json!({"do": "fault", "request": "GET /servers", "effect": "error", "status": 422, "code": "invalid_input", "times": 1}));
        assert!(world.run(&plan).await.unwrap().is_success());
    });
}
