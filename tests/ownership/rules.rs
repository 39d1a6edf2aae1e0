//! The rules on what may be changed, replaced and deleted.

use drover_actors::{Error, PlanOptions};
use serde_json::json;

use crate::support::*;

fn web(spec: &str, meta: &str) -> String {
    stack(&[server("web", spec, meta)])
}

async fn relabel(world: &World, change: impl FnOnce(&mut serde_json::Value)) {
    let mut server = world.cloud.machines().remove(0);
    change(&mut server["labels"]);
    world.outside(&format!("PUT /v1/servers/{}", server["id"]), json!({"labels": server["labels"]})).await;
    world.forget_requests();
}

#[test]
fn the_create_call_itself_carries_the_mark() {
    simulate(async |world| {
        world.apply(&web("labels: { role: web }", "count: 1, protect: true")).await;
        assert_eq!(world.writes(), ["POST /servers"]);
        let labels = world.cloud.machines()[0]["labels"].clone();
        let values = ["role", "drover/mark", "drover/stack", "drover/address", "drover/protect"]
            .map(|key| &labels[key]);
        assert_eq!(values, ["web", "2", "shop", "web.0", "true"]);
    });
}

#[test]
fn protection_outlives_the_declaration_and_the_store() {
    simulate(async |world| {
        world.apply(&web("", "protect: true")).await;
        assert_has(world.refusal(&stack(&[])).await, "is protected");
        assert_has(
            world.refusal(&web("image: debian-13", "protect: false")).await,
            "replaced because `image` changed",
        );
        world.lose_store();
        assert_has(world.try_plan(&web("", ""), &PlanOptions::destroy()).await.unwrap_err(), "is protected");
        world.apply_with(&web("", "protect: false"), &take_over()).await;
        assert_eq!(world.destroy(&web("", "")).await.done.delete, 1);
    });
}

#[test]
fn a_stray_is_reported_and_deleted_only_by_name() {
    simulate(async |world| {
        world.apply(&stack(&[server("web", "", ""), server("_old", "name: old", "")])).await;
        world.lose_store();
        world.apply(&web("", "")).await;
        assert_has(&world.plan(&web("", "")).await.notices[0].message, "is a stray");
        assert!(world.fleet().await.iter().any(|item| item.stray && item.name == "old"));

        let mut options = PlanOptions::default();
        options.delete_strays.insert("web".to_owned());
        assert_has(world.try_plan(&web("", ""), &options).await.unwrap_err(), "no stray with that name");
        options.delete_strays = ["old".to_owned()].into();
        let plan = world.try_plan(&web("", ""), &options).await.unwrap();
        assert_eq!(world.run(&plan).await.unwrap().done.delete, 1);
        assert_eq!(world.cloud.machines().iter().map(|server| &server["name"]).collect::<Vec<_>>(), ["web"]);
    });
}

#[test]
fn of_two_with_one_mark_of_version_1_the_recorded_one_is_ours_and_with_no_record_neither() {
    simulate(async |world| {
        let db = |spec: &str, meta: &str| stack(&[container("db", spec, meta)]);
        let downgrade = |world: &World| {
            let config = json!({"description": "drover/1 stack=shop address=db"});
            world
                .office
                .order(json!({"do": "edit", "vmid": world.office.machines()[0]["vmid"], "config": config}));
        };
        world.apply(&db("", "")).await;
        downgrade(world);
        world.office.order(json!({"do": "add", "vmid": 300, "copy_of": 100}));
        let copy = world.office.machines()[1].clone();
        world.office.order(json!({"do": "fault", "request": "POST */lxc", "effect": "lose_reply"}));
        assert_eq!(world.apply(&db("unprivileged: false", "")).await.done.replace, 1);

        downgrade(world);
        world.lose_store();
        world.forget_requests();
        assert_has(
            &world.try_apply(&db("unprivileged: false", "")).await.skipped[0].reason,
            "carry the same mark",
        );
        assert_eq!(world.writes(), [""; 0]);
        let ours = world.office.machines()[0]["vmid"].clone();
        world.apply(&db("unprivileged: false", &format!("adopt: {ours}"))).await;
        world.apply(&stack(&[])).await;
        assert_eq!(world.office.machines(), [copy]);
    });
}

#[test]
fn a_resource_that_lost_its_mark_is_neither_written_to_nor_duplicated() {
    simulate(async |world| {
        let both = |meta: [&str; 2]| stack(&[server("web", "", meta[0]), container("db", "", meta[1])]);
        world.apply(&both(["", ""])).await;
        world.outside("PUT /api2/json/nodes/pve1/lxc/100/config", json!({"description": "tidied"})).await;
        relabel(world, |labels| *labels = json!({})).await;
        assert_eq!(world.try_apply(&both(["", ""])).await.skipped.len(), 2);
        assert_eq!(world.writes(), [""; 0]);

        assert_eq!(world.apply(&both(["adopt: 1001", "adopt: 100"])).await.done.adopt, 2);
        relabel(world, |labels| *labels = json!({})).await;
        world.apply(&stack(&[])).await;
        assert_eq!((world.cloud.machines().len(), world.office.machines().len()), (1, 0));
    });
}

#[test]
fn when_everything_vanishes_at_once_nothing_happens_until_it_is_confirmed() {
    simulate(async |world| {
        let manifest = stack(&[server("web", "", "count: 3"), container("db", "", "")]);
        world.apply(&web("", "count: 3")).await;
        world.cloud = drover_sim::Simulator::hetzner(&drover_sim::Options::new(TOKEN));
        world.restart();
        let report = world.try_apply(&manifest).await;
        assert_has(&report.skipped[0].reason, "--confirm-gone cloud");
        assert_eq!((report.done.create, world.cloud.writes().len()), (1, 0));
        assert_eq!(world.try_plan(&manifest, &PlanOptions::destroy()).await.unwrap().held.len(), 3);

        let mut options = PlanOptions::default();
        options.confirm_gone.insert("cloud".to_owned());
        let plan = world.try_plan(&manifest, &options).await.unwrap();
        assert_eq!(world.run(&plan).await.unwrap().done.create, 3);
    });
}

#[test]
fn a_lookup_that_fails_never_recreates_or_forgets() {
    for (status, code) in [(403, json!("forbidden")), (500, json!("server_error")), (404, json!(null))] {
        simulate(async |world| {
            world.apply(&web("", "")).await;
            world.outside("DELETE /v1/servers/1001", json!(null)).await;
            world.cloud.order(json!({"do": "fault", "request": "GET /servers/*", "effect": "error", "status": status, "code": code}));
            world.forget_requests();
            world.try_apply(&web("", "")).await;
            assert_eq!(world.try_apply(&stack(&[])).await.skipped.len(), 1);
            assert_eq!((world.writes().len(), world.item("web").await.status.as_str()), (0, "unreachable"));
        });
    }
}

#[test]
fn an_undeclared_field_is_left_alone_and_a_dropped_one_returns_to_its_default() {
    simulate(async |world| {
        let db = |spec: &str| stack(&[container("db", spec, "")]);
        world.apply(&db("memory: 2048, cores: 2, tags: a, description: hi")).await;
        world.outside("PUT /api2/json/nodes/pve1/lxc/100/config", json!({"swap": 64, "onboot": true})).await;
        // Declaring a value that is already there writes nothing, and yet makes the field ours.
        world.apply(&db("memory: 2048, cores: 2, tags: a, description: hi, onboot: true")).await;
        world.apply(&db("")).await;
        let config = world.office.machines()[0]["config"].clone();
        let kept = ["memory", "swap", "cores", "tags", "onboot"].map(|key| config[key].clone());
        assert_eq!(json!(kept), json!(["512", "64", null, null, "0"]));
        assert!(config["description"].as_str().unwrap().starts_with("drover/2 stack=shop address=db "));
    });
}

#[test]
fn drift_is_reported_and_ignored_fields_are_not() {
    simulate(async |world| {
        let manifest = web("labels: { role: web, team: a }", "ignore_changes: [labels.team]");
        world.apply(&manifest).await;
        relabel(world, |labels| (labels["role"], labels["team"]) = (json!("db"), json!("b"))).await;
        let item = world.item("web").await;
        assert_eq!(
            item.drift.iter().map(|drift| drift.path.to_string()).collect::<Vec<_>>(),
            ["labels.role"]
        );
        assert_eq!(world.writes(), [""; 0]);
        world.apply(&manifest).await;
        assert_eq!(world.item("web").await.spec["labels"], json!({"role": "web", "team": "b"}));
    });
}

#[test]
fn adoption_writes_only_the_mark_and_unreadable_fields_force_nothing() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            let adopted = |spec: &str| web(&format!("name: legacy-0, {spec}"), "adopt: 1001");
            assert_has(world.hold(&adopted("location: hel1")).await, "would be replaced");
            assert_has(world.refusal(&web("", "adopt: 7")).await, "does not exist");
            assert_eq!(world.apply(&adopted("user_data: x")).await.done.adopt, 1);
            let edited = adopted("user_data: y, ssh_keys: [old]");
            assert_eq!(world.plan(&edited).await.notices.len(), 2);
            world.apply(&edited).await;
            assert_eq!(world.writes(), ["PUT /servers/1001"]);
            assert_eq!(world.cloud.machines()[0]["labels"]["origin"], "preload");
            assert_has(world.refusal(&adopted("").replace("shop", "other")).await, "in stack `shop`");
        },
    );
}

#[test]
fn a_rename_or_a_new_count_moves_the_mark_and_keeps_the_machine() {
    simulate(async |world| {
        world.apply(&web("", "")).await;
        assert_eq!(world.actions(&web("", "count: 2")).await, ["update web[0]", "create web[1]"]);
        world.apply(&web("", "count: 2")).await;
        world.apply(&stack(&[server("app", "", "count: 2, moved_from: web")])).await;
        world.lose_store();
        world.apply_with(&stack(&[server("api", "", "count: 2, moved_from: app")]), &take_over()).await;
        assert_eq!((world.cloud.count("POST /servers"), world.cloud.count("DELETE *")), (2, 0));
    });
}

#[test]
fn a_name_is_freed_before_it_is_taken_again() {
    simulate(async |world| {
        world
            .apply(&stack(&[key("old", "name: deploy", ""), server("web", "ssh_keys: \"${old.name}\"", "")]))
            .await;
        world.forget_requests();
        world
            .apply(&stack(&[key("new", "name: deploy", ""), server("web", "ssh_keys: \"${new.name}\"", "")]))
            .await;
        assert_eq!(world.writes(), ["DELETE /ssh_keys/1001", "POST /ssh_keys"]);
    });
}

#[test]
fn a_replacement_that_could_not_be_created_deletes_nothing() {
    simulate(async |world| {
        world.apply(&stack(&[server("web", "", ""), container("db", "", "")])).await;
        world.forget_requests();
        let typos = [
            server("web", "image: ubuntu-24.4", ""),
            container("db", "ostemplate: \"local:vztmpl/typo.tar.zst\"", ""),
        ];
        assert_eq!(world.try_apply(&stack(&typos)).await.skipped.len(), 2);
        let needy = [
            server("web", "user_data: \"${bad.id}\"", ""),
            container("db", "", ""),
            container("bad", "node: pve9", ""),
        ];
        assert_eq!(world.try_apply(&stack(&needy)).await.skipped.len(), 2);
        // What was on sale when the plan was made is asked about again.
        let plan =
            world.plan(&stack(&[server("web", "image: debian-13", ""), container("db", "", "")])).await;
        world.cloud.order(json!({"do": "sold_out", "server_types": ["cx23"], "announced": true}));
        pass(5).await;
        assert_has(&world.run(&plan).await.unwrap().failed[0].reason, "sold out");
        assert!(!world.writes().iter().any(|write| write.starts_with("DELETE")));
    });
}

#[test]
fn a_planned_replacement_is_spared_when_the_unknown_value_turns_out_the_same() {
    simulate(async |world| {
        let both = |net: &str| {
            stack(&[
                container("db", &format!("net0: \"name=eth0,ip=dhcp{net}\""), ""),
                server("web", "user_data: \"${db.ipv4}\"", ""),
            ])
        };
        world.apply(&both("")).await;
        assert_eq!(world.actions(&both(",mtu=1400")).await, ["update db", "replace web"]);
        let done = world.apply(&both(",mtu=1400")).await.done;
        assert_eq!((world.cloud.count("DELETE *"), done.replace), (0, 0));
    });
}

#[test]
fn a_plan_that_no_longer_holds_is_refused_before_any_write() {
    simulate(async |world| {
        world.apply(&web("labels: { role: a }", "")).await;
        let edit =
            world.plan(&stack(&[server("web", "labels: { role: b }", ""), container("db", "", "")])).await;
        let removal = world.plan(&stack(&[])).await;
        relabel(world, |labels| (labels["role"], labels["drover/protect"]) = (json!("c"), json!("true")))
            .await;
        for plan in [&edit, &removal] {
            assert!(matches!(world.run(plan).await, Err(Error::Stale(_))));
        }
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_plan_cannot_be_applied_twice_nor_after_another_store_applied_it() {
    simulate(async |world| {
        let plan = world.plan(&hybrid()).await;
        world.run(&plan).await.unwrap();
        world.forget_requests();
        assert_has(world.run(&plan).await.unwrap_err(), "has been applied since");
        world.lose_store();
        assert_has(world.run(&plan).await.unwrap_err(), "it exists by now");
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_provider_under_a_new_name_keeps_its_resources() {
    simulate(async |world| {
        world.apply(&web("", "")).await;
        world.engine = drover_actors::Engine::builder(world.store.clone())
            .provider("renamed", world.hetzner())
            .start_local();
        assert_has(world.refusal(&stack(&[])).await, "`cloud`, which is not configured");
        world.apply(&web("", "")).await;
        assert_eq!((world.writes().len(), world.apply(&stack(&[])).await.done.delete), (1, 1));
    });
}

#[test]
fn an_adopted_container_needs_no_template_until_it_has_to_be_created() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            let db = |meta: &str| stack(&[container("db", "hostname: legacy-100, ostemplate: ~", meta)]);
            assert_has(world.refusal(&db("")).await, "`ostemplate` is missing");
            world.apply(&db("adopt: 100")).await;
            assert_eq!(world.writes(), ["PUT /nodes/pve1/lxc/100/config"]);
            world.office.order(json!({"do": "remove", "vmid": 100}));
            assert_has(world.hold(&db("adopt: 100")).await, "has to be created");
        },
    );
}

#[test]
fn after_a_lost_store_an_edit_of_user_data_still_replaces() {
    simulate(async |world| {
        world.apply(&web("user_data: one", "")).await;
        world.lose_store();
        world.apply(&web("user_data: one", "")).await;
        assert_eq!(world.actions(&web("user_data: two", "")).await, ["replace web"]);
    });
}
