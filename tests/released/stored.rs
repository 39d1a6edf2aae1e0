//! A store, its backup, a saved plan, and the requests that made and marked its resources.

use std::{fs, path::Path};

use drover_actors::{OperationFilter, Store};
use drover_pools::Scale;
use drover_sim::Simulator;
use serde_json::{Value, json};

use super::{new_release, releases};
use crate::{
    plugins::{note, with_notes},
    support::*,
};

const STATE: [&str; 2] = ["drover.db", "sealing.key"];

fn simulators(world: &World) -> [(&'static str, &Simulator, &'static str, String); 3] {
    [
        ("/v1", &world.cloud, "authorization", format!("Bearer {TOKEN}")),
        ("/api2/json", &world.office, "authorization", format!("PVEAPIToken={TOKEN}")),
        ("/metal/v1", &world.metal, "x-auth-token", TOKEN.to_owned()),
    ]
}

fn manifests() -> [(&'static str, String); 5] {
    let shop = [
        key("key", "", ""),
        server("web", "ssh_keys: \"${key.id}\", user_data: first-5ecret", "count: 2"),
        hetzner("volume", "_data", "name: data", "protect: true"),
        container("db", "", "protect: true"),
        vm("worker", "", ""),
        metal("device", "big", "", ""),
    ];
    let named = |name: &str, text: String| text.replace("stack: shop", &format!("stack: {name}"));
    [
        ("shop", format!("drift: revert\n{}", stack(&shop))),
        ("batch", named("batch", pool("nomad: ~"))),
        ("notes", named("notes", stack(&[note("memo", "text: kept", "")]))),
        ("saved", named("saved", stack(&[server("planned", "", "")]))),
        ("resumed", named("resumed", stack(&[server("late", "", "")]))),
    ]
}

fn make(folder: &Path) {
    let (write, sandbox) =
        (|name: &str, text: &str| fs::write(folder.join(name), text).unwrap(), Sandbox::new());
    with_notes(false, async |world, shelf| {
        world.store = Store::open(sandbox.path(".drover")).unwrap();
        world.add_metal();
        world.supervise();
        simulators(world).iter().for_each(|(_, simulator, ..)| simulator.order(json!({"do": "record"})));
        manifests().iter().for_each(|(name, text)| write(&format!("{name}.yaml"), text));
        let [shop, batch, notes, saved, resumed] = manifests().map(|(_, text)| text);
        for manifest in [shop, batch, notes] {
            world.apply(&manifest).await;
        }
        world.pools.scale(&Scale::new("workers", 2)).await.unwrap();
        write("saved.plan", &world.engine.save_plan(&world.plan(&saved).await).unwrap());

        let creates = world.cloud.count("POST /servers");
        world.cloud.order(json!({"do": "fault", "request": "POST /servers", "effect": "hang"}));
        world.engine.apply(&world.plan(&resumed).await).unwrap();
        world.until(60, |world| world.cloud.count("POST /servers") > creates).await;
        world.engine.clone().shutdown().await;
        world.store.close();

        let writes = simulators(world).map(|(base, simulator, ..)| {
            let writes = simulator.exchanges().into_iter().filter(|one| one["method"] != "GET");
            (base, writes.map(|one| json!([one["method"], one["path"], one["body"]])).collect::<Value>())
        });
        write("writes.json", &format!("{:#}\n", Value::from_iter(writes)));
        write("notes.json", &format!("{:#}\n", json!(shelf.get().notes)));
    });
    STATE
        .iter()
        .for_each(|name| _ = fs::copy(sandbox.path(".drover").join(name), folder.join(name)).unwrap());
    sandbox.ok("store backup backup.db");
    fs::copy(sandbox.path("backup.db"), folder.join("backup.db")).unwrap();
}

/// Gives the simulators the resources and the marks that the release gave them.
async fn replay(world: &World, writes: &Value) {
    for (base, simulator, header, token) in simulators(world) {
        for write in writes[base].as_array().unwrap() {
            let [method, path, body] = [0, 1, 2].map(|at| write[at].as_str().unwrap());
            let request =
                http::Request::builder().method(method).uri(format!("{base}{path}")).header(header, &token);
            let reply = simulator.handle(request.body(body.to_owned().into()).unwrap()).await.unwrap();
            assert!(reply.status().is_success(), "{write}: {reply:?}");
        }
    }
    world.forget_requests();
}

fn check(folder: &Path) {
    let (read, sandbox) = (|name: &str| fs::read_to_string(folder.join(name)).unwrap(), Sandbox::new());
    for (name, copy) in [
        ("drover.db", "old/drover.db"),
        ("sealing.key", "old/sealing.key"),
        ("sealing.key", ".drover/sealing.key"),
        ("backup.db", "backup.db"),
    ] {
        sandbox.write(copy, fs::read(folder.join(name)).unwrap());
    }
    sandbox.ok("store restore backup.db --resume");
    for state_dir in ["old", ".drover"] {
        with_notes(false, async |world, shelf| {
            replay(world, &serde_json::from_str(&read("writes.json")).unwrap()).await;
            shelf.get().notes = serde_json::from_str(&read("notes.json")).unwrap();
            world.store = Store::open(sandbox.path(state_dir)).unwrap();
            world.add_metal();
            let shop = read("shop.yaml");
            for manifest in [&shop, &read("batch.yaml"), &read("notes.yaml")] {
                assert!(
                    world.plan(manifest).await.is_empty(),
                    "{folder:?}: {:#?}",
                    world.plan(manifest).await
                );
            }
            assert_eq!(
                world.actions(&shop.replace("first-", "second-")).await,
                ["replace web[0]", "replace web[1]"]
            );
            assert_eq!((world.pool().await.size, world.pool().await.members.len()), (2, 2));
            let history = world.engine.operations(OperationFilter::default()).await.unwrap();
            assert!(
                history.len() == 12 && history.iter().all(|operation| !operation.journal.is_empty()),
                "{history:#?}"
            );

            let saved = world.engine.load_plan(&read("saved.plan")).unwrap();
            assert_eq!(world.run(&saved).await.unwrap().done.create, 1);

            let web = world.item("web[0]").await.id.parse::<u64>().unwrap();
            world.cloud.order(json!({"do": "edit", "id": web, "fields": {"status": "off"}}));
            world.supervise();
            world
                .until(60, |world| {
                    world.cloud.machines().iter().filter(|server| server["status"] == "running").count() == 6
                })
                .await;
            world.engine.drain().await;
            world.store.close();

            world.lose_store();
            assert_eq!(
                world.plan(&shop).await.summary.to_string(),
                "0 to create, 0 to update, 0 to replace, 0 to delete, 7 to adopt"
            );
            let unprotected = world
                .try_plan(&shop.replace("protect: true", ""), &drover_actors::PlanOptions::destroy())
                .await;
            assert_has(unprotected.unwrap_err(), "protected");
            world.apply(&read("batch.yaml")).await;
            assert_eq!((world.pool().await.members.len(), world.cloud.machines().len()), (2, 6));
        });
    }
}

#[test]
fn what_this_version_stores_opens_whole() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = new_release().unwrap_or_else(|| temporary.path().to_owned());
    make(&folder);
    check(&folder);
}

#[test]
fn what_each_release_stored_opens_whole() {
    releases().iter().for_each(|folder| check(folder));
}

#[test]
fn an_empty_apply_rewrites_marks_of_version_1_and_changes_nothing_else() {
    let (folder, sandbox) = (&releases()[0], Sandbox::new());
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    for state_dir in ["new", "old"] {
        for name in STATE {
            sandbox.write(&format!("{state_dir}/{name}"), fs::read(folder.join(name)).unwrap());
        }
    }
    simulate_live(async |world| {
        replay(world, &serde_json::from_str(&read("writes.json")).unwrap()).await;
        world.store = Store::open(sandbox.path("new")).unwrap();
        world.add_metal();
        let (shop, batch) = (read("shop.yaml"), read("batch.yaml"));
        for manifest in [&shop, &batch] {
            assert!(world.plan(manifest).await.is_empty());
            assert_eq!(world.apply(manifest).await.done, Default::default());
        }
        // One for each of the seven resources and the two members.
        let writes = world.writes();
        assert!(
            writes.len() == 9
                && writes.iter().all(|write| write.starts_with("PUT") || write.ends_with("/config")),
            "{writes:?}"
        );
        let marks = json!([world.cloud.state(), world.office.state(), world.metal.state()]).to_string();
        assert_eq!(marks.matches("birth").count(), 9);

        // A copy of the store from before that still knows them all.
        world.forget_requests();
        world.switch_store(Store::open(sandbox.path("old")).unwrap()).close();
        for manifest in [&shop, &batch] {
            assert!(world.plan(manifest).await.is_empty());
            world.apply(manifest).await;
        }
        assert_eq!(world.writes(), [""; 0]);
        world.lose_store();
        assert_eq!(world.plan(&shop.replace("first-", "second-")).await.held.len(), 2);
    });
}
