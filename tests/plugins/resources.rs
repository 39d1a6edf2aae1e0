//! A plugin as a provider like any other.

use std::time::Duration;

use drover_actors::{PlanOptions, Settlement};
use serde_json::json;

use super::notes::{UNKNOWN, both_ways, note, secret};
use crate::support::{Machines, assert_has, key, stack};

fn one(spec: &str) -> String {
    stack(&[note("memo", spec, "")])
}

#[test]
fn a_resource_is_created_updated_replaced_and_deleted() {
    both_ways(async |world, shelf| {
        assert_eq!(world.actions(&one("text: a")).await, ["create memo"]);
        assert!(shelf.texts().is_empty());
        world.apply(&one("text: a")).await;
        let title = shelf.get().notes["n1"]["title"].clone();

        world.restart();
        assert_eq!(world.actions(&one("text: bb")).await, ["update memo"]);
        world.apply(&one("text: bb")).await;
        assert_eq!(
            (shelf.texts(), shelf.get().notes["n1"]["title"].clone()),
            (vec![json!("bb")], title.clone())
        );

        let moved = one("text: bb, folder: archive");
        let change = json!(world.plan(&moved).await)["changes"][0].clone();
        assert_eq!(
            (&change["action"], &change["fields"][0]["forces_replacement"]),
            (&json!("replace"), &json!(true))
        );
        world.apply(&moved).await;
        assert_eq!(Vec::from_iter(shelf.get().notes.keys().cloned()), ["n2"]);
        assert_ne!(shelf.get().notes["n2"]["title"], title);

        world.destroy(&moved).await;
        assert!(shelf.texts().is_empty() && world.fleet().await.is_empty());
    });
}

#[test]
fn what_the_plugin_refuses_shows_in_the_plan() {
    both_ways(async |world, shelf| {
        assert_has(world.hold(&one("folder: x")).await, "`text`: a note needs one");
        assert!(shelf.given("create memo").is_empty());
    });
}

#[test]
fn references_go_both_ways_and_are_unknown_until_applied() {
    both_ways(async |world, shelf| {
        let yaml = |text: &str| {
            stack(&[
                note("memo", text, ""),
                key("key", r#"labels: { size: "n${memo.length}" }"#, ""),
                note("echo", r#"text: "key ${key.id}""#, ""),
            ])
        };
        world.plan(&yaml("text: abc")).await;
        assert_eq!(shelf.given("check echo")[0]["text"], UNKNOWN);
        world.apply(&yaml("text: abc")).await;
        let key = world.cloud.all("ssh_keys")[0].clone();
        assert_eq!(
            (&key["labels"]["size"], &shelf.texts()[1]),
            (&json!("n3"), &json!(format!("key {}", key["id"])))
        );

        assert_eq!(world.actions(&yaml("text: abcd")).await, ["update key", "update memo"]);
        world.apply(&yaml("text: abcd")).await;
        assert_eq!(world.cloud.all("ssh_keys")[0]["labels"]["size"], "n4");
        world.destroy(&yaml("text: abcd")).await;
        assert!(shelf.texts().is_empty());
    });
}

#[test]
fn a_secret_output_reaches_its_user_marked_and_shows_nowhere() {
    both_ways(async |world, shelf| {
        let yaml = |more: &str| {
            stack(&[
                note("memo", "text: a", ""),
                note("echo", &format!(r#"text: "${{memo.key}}"{more}"#), ""),
            ])
        };
        world.apply(&yaml("")).await;
        assert_eq!(shelf.given("create echo")[0]["text"], secret("made-up-5ecret"));
        let events = world.events.clone();
        world.restart();
        let (plan, history) = (
            world.plan(&yaml(", folder: b")).await,
            world.engine.operations(Default::default()).await.unwrap(),
        );
        let shown = json!([events, world.fleet().await, plan, history]).to_string();
        assert!(!shown.contains("5ecret") && !shown.contains("__meta"), "{shown}");
    });
}

#[test]
fn a_create_that_fails_halfway_is_kept_and_updated_next_time() {
    both_ways(async |world, shelf| {
        let yaml = one("text: a, act: halfway");
        assert_has(json!(world.try_apply(&yaml).await), "the ink ran out");
        world.restart();
        assert_eq!(world.actions(&yaml).await, ["update memo"]);
        world.apply(&yaml).await;
        assert_eq!((shelf.given("create memo").len(), shelf.given("update memo").len()), (1, 1));
    });
}

#[test]
fn a_refused_create_leaves_nothing_and_stops_nothing_else() {
    both_ways(async |world, shelf| {
        let yaml = |act: &str| {
            stack(&[note("memo", &format!("text: a, act: {act}"), ""), note("other", "text: b", "")])
        };
        assert_has(json!(world.try_apply(&yaml("refuse")).await), "the shelf is full");
        assert_eq!((shelf.texts(), shelf.given("create memo").len()), (vec![json!("b")], 1));
        world.apply(&yaml("none")).await;
    });
}

#[test]
fn a_create_that_is_cut_off_is_never_repeated_until_it_is_settled() {
    for act in ["hang", "break"] {
        both_ways(async |world, shelf| {
            let (yaml, mended) = (one(&format!("text: a, act: {act}")), one("text: a"));
            let run = world.engine.apply(&world.plan(&yaml).await).unwrap();
            if act == "break" {
                assert_has(json!(run.finish().await.unwrap()), "drover settle shop/memo");
            }
            while shelf.texts().is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            world.restart();
            assert_has(world.hold(&mended).await, "outcome unknown");
            assert!(!world.try_apply(&mended).await.is_success());
            assert_eq!(world.try_plan(&yaml, &PlanOptions::destroy()).await.unwrap().held.len(), 1);

            let settle = |id: &str| Settlement::new("memo", Some(id.to_owned()));
            assert_has(world.engine.settle(&settle("n7")).await.unwrap_err(), "no resource n7");
            world.engine.settle(&settle("n1")).await.unwrap();
            world.apply(&mended).await;
            assert_eq!((shelf.given("create memo").len(), world.item("memo").await.id), (1, "n1".to_owned()));
            assert_has(
                world.engine.settle(&settle("n1")).await.unwrap_err(),
                "no create has an unknown outcome",
            );
        });
    }
}

#[test]
fn a_create_that_is_settled_as_gone_is_made_again() {
    both_ways(async |world, shelf| {
        world.try_apply(&one("text: a, act: break")).await;
        shelf.get().notes.clear();
        world.engine.settle(&Settlement::new("shop/memo", None)).await.unwrap();
        world.apply(&one("text: a")).await;
        assert_eq!(shelf.texts(), ["a"]);
    });
}

#[test]
fn after_a_lost_store_a_resource_is_adopted_by_its_id_with_no_write() {
    both_ways(async |world, shelf| {
        world.apply(&one("text: a")).await;
        world.lose_store();
        let adopting = |id: &str| stack(&[note("memo", "text: a", &format!("adopt: {id}"))]);
        assert_has(world.refusal(&adopting("n9")).await, "n9");
        assert_eq!(world.actions(&adopting("n1")).await, ["adopt memo"]);
        world.apply(&adopting("n1")).await;
        assert!(shelf.given("create memo").len() == 1 && shelf.given("update memo").is_empty());
        world.destroy(&adopting("n1")).await;
        assert!(shelf.texts().is_empty());
    });
}

#[test]
fn drift_shows_and_is_undone_and_a_failed_read_is_no_loss() {
    both_ways(async |world, shelf| {
        let yaml = one("text: a");
        world.apply(&yaml).await;
        shelf.get().notes.get_mut("n1").unwrap()["text"] = json!("scribbled");
        assert!(world.item("memo").await.drifted);
        world.apply(&yaml).await;
        assert_eq!(shelf.texts(), ["a"]);

        shelf.get().unreadable = true;
        assert!(world.actions(&yaml).await.is_empty());
        assert_has(world.hold(&one("text: b")).await, "the shelf is locked");
        shelf.get().unreadable = false;
        shelf.get().notes.clear();
        assert_eq!(world.actions(&yaml).await, ["create memo"]);
        world.apply(&yaml).await;
        assert_eq!(shelf.texts(), ["a"]);
    });
}

#[test]
fn resources_that_a_plugin_gives_one_id_are_told_apart() {
    both_ways(async |world, shelf| {
        let yaml = stack(&[note("memo", "text: a, act: share", "count: 3")]);
        world.apply(&yaml).await;
        let fleet = world.fleet().await;
        assert!(
            fleet.len() == 3
                && fleet.iter().all(|item| item.managed && json!(item)["outputs"]["id"] == "shared")
        );
        assert_eq!(shelf.given("create memo[2]").len(), 1);
    });
}

#[test]
fn a_resource_that_a_create_took_over_is_not_deleted_with_its_old_address() {
    both_ways(async |world, shelf| {
        let named = |names: &[&str]| {
            stack(&Vec::from_iter(names.iter().map(|name| note(name, "text: a, act: share", ""))))
        };
        for names in [&["old"][..], &["new"], &["new", "newer"], &["newer"]] {
            world.apply(&named(names)).await;
            assert_eq!(shelf.texts(), ["a"], "{names:?}");
        }
        world.apply(&named(&["new", "newer"])).await;
        world.destroy(&named(&["new"])).await;
        assert!(shelf.texts().is_empty());
    });
}

#[test]
fn a_resource_is_kept_if_the_plugin_refuses_what_would_replace_it() {
    both_ways(async |world, _| {
        world.apply(&stack(&[key("memo", "", "")])).await;
        assert_has(world.hold(&one("folder: x")).await, "a note needs one");
        world.try_apply(&one("folder: x")).await;
        assert_eq!(world.cloud.all("ssh_keys").len(), 1);
    });
}

#[test]
fn another_spelling_of_an_id_adopts_nothing_that_has_an_owner() {
    both_ways(async |world, _| {
        world.apply(&one("text: a")).await;
        let both = stack(&[note("memo", "text: a", ""), note("other", "text: a", "adopt: N1")]);
        assert_has(world.hold(&both).await, "n1 is `memo` in stack `shop`");
    });
}

#[test]
fn a_field_that_the_plugin_calls_secret_shows_nowhere_and_forces_nothing_at_adoption() {
    both_ways(async |world, shelf| {
        let yaml = |pin: &str, meta: &str| stack(&[note("memo", &format!("text: a, pin: {pin}"), meta)]);
        let first = json!(world.plan(&yaml("z7q", "")).await);
        world.apply(&yaml("z7q", "")).await;
        let shown = json!([first, world.plan(&yaml("z8q", "")).await, world.fleet().await]).to_string();
        assert!(!shown.contains("z7q") && !shown.contains("z8q"), "{shown}");

        world.lose_store();
        world.apply(&yaml("z7q", "adopt: n1")).await;
        assert!(shelf.given("create memo").len() == 1 && shelf.given("update memo").is_empty());
        assert_eq!(world.actions(&yaml("z8q", "")).await, ["replace memo"]);
    });
}

#[test]
fn an_update_that_is_cut_off_is_undone_when_its_declaration_is() {
    both_ways(async |world, shelf| {
        world.apply(&one("text: a")).await;
        assert!(!world.try_apply(&one("text: a, act: break")).await.is_success());
        world.apply(&one("text: a")).await;
        assert_eq!(shelf.get().notes["n1"].get("act"), None);
    });
}

#[test]
fn a_plugins_log_reaches_the_apply_that_it_is_about() {
    both_ways(async |world, _| {
        world.apply(&one("text: a, act: talk")).await;
        let events: Vec<_> = world
            .events
            .iter()
            .map(|event| json!(event))
            .filter(|event| event["address"] == "memo")
            .collect();
        assert!(events.iter().any(|event| event["event"] == "waiting" && event["reason"] == "half done"));
        assert!(
            events.iter().any(|event| event["severity"] == "warning" && event["message"] == "low on paper")
        );
    });
}

#[test]
fn a_missing_plugin_stops_the_plan_before_anything_is_made() {
    crate::support::simulate_live(async |world| {
        let host = drover_plugins::Host::builder().folder("/nonexistent").search_path(Vec::new()).build();
        let config = drover_plugins::PluginConfig::new("notes");
        world.extend(move |builder| {
            builder.provider("notes", drover_plugins::PluginProvider::new(&host, &config).unwrap())
        });
        assert_has(
            world.refusal(&stack(&[key("key", "", ""), note("memo", "text: a", "")])).await,
            "there is no resource plugin `notes`",
        );
        world.apply(&stack(&[key("key", "", "")])).await;
    });
}
