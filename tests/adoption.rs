//! Export, adoption and release.

use drover_actors::{Export, FleetFilter, Plan, Release};
use drover_core::Action;
use serde_json::{Value, json};

use crate::support::*;

async fn export(world: &World, stack: Option<&str>) -> Export {
    world.engine.export(&FleetFilter::default(), stack.map(|stack| stack.parse().unwrap())).await.unwrap()
}

async fn plan_release(world: &World, resources: &[&str]) -> Result<Plan, drover_actors::Error> {
    let mut release = Release::default();
    release.resources = resources.iter().map(|name| (*name).to_owned()).collect();
    world.engine.plan_release(&release).await
}

/// Machines as people have them, with values that YAML or a manifest would misread.
async fn populate(world: &World) {
    world.outside("POST /v1/ssh_keys", json!({"name": "web", "public_key": KEY_A})).await;
    world
        .outside(
            "POST /v1/ssh_keys",
            json!({"name": "Zoë's: \"laptop\" #1", "public_key": format!("{KEY_B}\n")}),
        )
        .await;
    let labels = json!({"no": "1.10", "example.com/team": "", "on": "null", "n": "010"});
    let server = json!({"name": "web", "server_type": "cx33", "image": "debian-13", "ssh_keys": ["web"], "user_data": "#cloud-config", "labels": labels});
    world.outside("POST /v1/servers", server).await;
    let stopped = json!({"name": "1234", "server_type": "cax11", "image": "debian-12", "start_after_create": false, "public_net": {"enable_ipv4": false}, "labels": {"drover/old": "x"}});
    world.outside("POST /v1/servers", stopped).await;
    for vmid in 100..104 {
        world.office.order(json!({"do": "add", "vmid": vmid}));
    }
    let config = json!({
        "hostname": "web", "description": "  costs ${HOME} or $${x}  \n\n- a: b # c\t\u{1b}[2J\u{202e}\u{85}ü\n", "tags": "b;a", "onboot": "1", "cpulimit": "1.5",
        "mp0": "local-zfs:vm-100-disk-1,mp=/data,backup=1,size=1536M", "mp1": "/srv/media,mp=/media,ro=1", "features": "nesting=1,keyctl=0",
        "net1": "name=eth1,bridge=vmbr1,hwaddr=BC:24:11:00:00:99,ip=10.0.0.5/24,gw=10.0.0.1,tag=7,type=veth", "startup": "order=2",
        "nameserver": "10.0.0.1 10.0.0.2", "protection": "1",
    });
    world.office.order(json!({"do": "edit", "vmid": 100, "config": config}));
    world
        .office
        .order(json!({"do": "edit", "vmid": 101, "config": {"hostname": "not_a_host", "unprivileged": "0"}}));
    world.office.order(json!({"do": "edit", "vmid": 102, "config": {"template": "1"}}));
    world.outside("POST /api2/json/nodes/pve1/lxc/103/status/stop", Value::Null).await;
}

fn state(world: &World) -> Value {
    json!([world.cloud.state(), world.office.state()])
}

#[test]
fn an_export_adopts_by_writing_the_mark_alone_and_a_release_puts_all_back() {
    simulate(async |world| {
        populate(world).await;
        let (before, export) = (state(world), export(world, Some("shop")).await);
        insta::assert_snapshot!(export.manifest);
        let plan = world.plan(&export.manifest).await;
        assert!(
            plan.changes.iter().all(|change| change.action == Action::Adopt && change.fields.is_empty()),
            "{plan:#?}"
        );
        assert_eq!((plan.changes.len(), plan.held.len(), plan.notices.len()), (7, 0, 0));

        world.forget_requests();
        world.apply(&export.manifest).await;
        assert!(
            world.writes().len() == 7 && world.writes().iter().all(|write| write.starts_with("PUT")),
            "{:?}",
            world.writes()
        );
        assert!(world.fleet().await.iter().all(|item| item.managed && !item.drifted));

        let mut everything = Release::default();
        everything.stack = Some(export.stack);
        assert_eq!(
            world.run(&world.engine.plan_release(&everything).await.unwrap()).await.unwrap().done.release,
            7
        );
        assert_eq!(state(world), before);
        assert!(world.fleet().await.iter().all(|item| !item.managed));
    });
}

#[test]
fn an_exported_server_may_gain_its_keys_and_user_data_with_no_replacement() {
    simulate(async |world| {
        populate(world).await;
        let manifest = export(world, None).await.manifest;
        world.apply(&manifest).await;
        let completed = manifest
            .replace("server_type: cx33", "server_type: cx33\n      ssh_keys: [web]\n      user_data: other");
        assert!(completed != manifest && world.plan(&completed).await.is_empty());
    });
}

#[test]
fn an_export_leaves_out_what_has_an_owner_and_warns_of_a_stack_that_exists() {
    simulate(async |world| {
        world.apply(&stack(&[server("legacy-200", "", "")])).await;
        world.office.order(json!({"do": "add", "vmid": 200}));
        let (fresh, merged) = (export(world, None).await, export(world, Some("shop")).await);
        assert!(
            fresh.stack.as_str().starts_with("adopted-") && fresh.resources == 1 && fresh.notices.len() == 1
        );
        assert_has(&merged.manifest, "# Careful: stack `shop` has other resources");
        assert_has(&merged.manifest, "  legacy-200-2:");
    });
}

#[test]
fn a_release_frees_a_count_a_protected_resource_and_a_stray_and_deletes_nothing() {
    simulate(async |world| {
        world
            .apply(&stack(&[
                server("web", "", "count: 2, protect: true"),
                container("db", "", ""),
                container("old", "", "depends_on: db"),
            ]))
            .await;
        world.office.order(json!({"do": "add", "vmid": 300, "copy_of": 100}));
        world.office.order(json!({"do": "remove", "vmid": 101}));
        assert_has(plan_release(world, &["wbe"]).await.unwrap_err(), "no managed resource");
        let plan = plan_release(world, &["shop/web", "300", "old"]).await.unwrap();
        assert_eq!(world.run(&plan).await.unwrap().done.release, 4);

        let owned: Vec<_> =
            world.fleet().await.into_iter().filter(|item| item.stack.is_some()).map(|item| item.id).collect();
        assert_eq!(owned, ["100"]);
        assert!(world.plan(&stack(&[container("db", "", "")])).await.is_empty());
        world.lose_store();
        assert_eq!(world.run(&plan_release(world, &["db"]).await.unwrap()).await.unwrap().done.release, 1);
        assert!(!world.writes().iter().any(|write| write.starts_with("DELETE")));
    });
}

#[test]
fn a_release_that_is_cut_off_never_turns_into_a_delete() {
    for effect in ["hang", "lose_reply"] {
        simulate(async |world| {
            world.apply(&stack(&[server("web", "", ""), container("db", "", "")])).await;
            for simulator in [&world.cloud, &world.office] {
                simulator.order(json!({"do": "fault", "request": "PUT *", "effect": effect, "times": 1}));
            }
            let _run = world.engine.apply(&plan_release(world, &["web", "db"]).await.unwrap()).unwrap();
            while world.cloud.count("PUT *") + world.office.count("PUT *") < 2 {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            world.restart();
            world.apply(&stack(&[])).await;
            let fleet = world.fleet().await;
            assert!(
                fleet.len() == 2 && fleet.iter().all(|item| item.stack.is_none()),
                "{effect}: {fleet:#?}"
            );
        });
    }
}

#[test]
fn a_record_is_not_dropped_if_its_resource_is_back_by_the_time_of_the_apply() {
    simulate(async |world| {
        world.apply(&stack(&[container("db", "", "")])).await;
        world.office.order(json!({"do": "restore", "vmid": 300, "from": 100}));
        world.office.order(json!({"do": "remove", "vmid": 100}));
        let plan = world.plan(&stack(&[])).await;
        world.office.order(json!({"do": "restore", "vmid": 100, "from": 300}));
        assert_has(world.run(&plan).await.unwrap_err(), "it is there after all");
    });
}

#[test]
fn nor_does_one_that_fails_or_is_never_reached() {
    for refused in [true, false] {
        simulate(async |world| {
            world.apply(&stack(&[server("web", "", "")])).await;
            world.cloud.order(json!({"do": "read_only", "on": refused}));
            let mut run = world.engine.apply(&plan_release(world, &["web"]).await.unwrap()).unwrap();
            run.accepted().await.unwrap();
            if !refused {
                world.cloud.order(json!({"do": "fault", "request": "PUT *", "effect": "hang", "times": 1}));
                run.canceller().cancel();
            }
            assert!(!run.finish().await.unwrap().is_success());
            assert_eq!(world.actions(&stack(&[])).await, ["release web"]);
        });
    }
}

#[test]
fn an_adopted_container_that_cannot_be_made_again_holds_up_nothing_else() {
    simulate(async |world| {
        populate(world).await;
        let manifest = export(world, None).await.manifest;
        world.apply(&manifest).await;
        world.office.order(json!({"do": "remove", "vmid": 103}));
        let plan = world
            .plan(&manifest.replace("name: web\n      server_type", "name: www\n      server_type"))
            .await;
        assert_has(&plan.held[0].reason, "`ostemplate` is missing");
        assert_eq!(plan.summary.update, 1);
    });
}

#[test]
fn an_adoption_that_a_read_only_token_refuses_leaves_the_resource_unmanaged() {
    simulate_with(
        |options| options.preload = 1,
        async |world| {
            let manifest = stack(&[server("old", "name: legacy-0", "adopt: 1001")]);
            world.cloud.order(json!({"do": "read_only", "on": true}));
            assert_eq!(world.try_apply(&manifest).await.failed.len(), 1);
            assert!(world.fleet().await.iter().all(|item| !item.managed && !item.drifted));
            world.cloud.order(json!({"do": "read_only", "on": false}));
            assert_eq!(world.apply(&manifest).await.done.adopt, 1);
        },
    );
}
