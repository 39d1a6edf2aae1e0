//! The work and the data that a pool does not give up by itself.

use drover_pools::Scale;
use serde_json::{Value, json};

use crate::support::*;

fn forced(size: u32) -> Scale {
    let mut scale = Scale::new("workers", size);
    scale.force = true;
    scale
}

fn losses(world: &World) -> Vec<Value> {
    world.nomad.all("losses").iter().map(|loss| loss["what"].clone()).collect()
}

/// Jobs and changes to a node, each with how the pool names it.
fn stakes() -> [(Option<Value>, Value, &'static str); 7] {
    let job = |mut job: Value, named: &'static str| {
        job["memory"] = json!(100);
        (Some(job), json!({}), named)
    };
    [
        job(json!({"type": "batch"}), "the batch work default/it/main"),
        job(json!({"type": "sysbatch"}), "the batch work default/it/main"),
        job(json!({"volume": "pg"}), "the data of default/it/main in the host volume pg"),
        job(json!({"sticky": true}), "the sticky disk of default/it/main"),
        job(json!({"keep": true}), "default/it/main, which has the meta `drover.keep`"),
        (None, json!({"meta": {"drover.keep": "true"}}), "the meta `drover.keep`"),
        (None, json!({"dynamic_volumes": ["pg"]}), "the dynamic host volume pg"),
    ]
}

/// One member with a stake on it, and an idle node of someone else's that has room for all its work.
async fn stake_out(world: &mut World, job: Option<Value>, edit: Value) -> String {
    world.cluster().borrow_mut().traits.insert("cx23", json!({"host_volumes": ["pg"]}));
    let manifest = pool("cooldown: 1m");
    world.apply(&manifest).await;
    world.scale(1).await.unwrap();
    world.until(60, |world| world.nodes().len() == 1).await;
    if let Some(job) = job {
        world.job("it", 1, job);
    }
    world.edit_node(0, edit);
    world.nomad.order(json!({"do": "join", "name": "static", "host_volumes": ["pg"]}));
    manifest
}

#[test]
fn a_node_with_something_to_lose_stays_until_it_is_forced_out_by_name() {
    for (job, edit, named) in stakes() {
        simulate(async |world| {
            stake_out(world, job, edit).await;
            pass(200).await;
            assert_has(world.scale(0).await.unwrap_err(), named);
            assert_eq!((world.nomad.writes(), world.pool().await.size), (vec![], 1), "{named}");
            assert_has(world.pool().await.members[0].kept_by.join(""), named);

            let (events, scaled) = tokio::join!(world.listen(5), world.request(forced(0)));
            assert_eq!((scaled.unwrap().machines, world.spread()), (0, (0, 0)));
            assert_has(json!(events), named);
        });
    }
}

#[test]
fn a_roll_closes_a_node_with_something_to_lose_and_waits_for_it() {
    for (job, edit, named) in stakes() {
        simulate(async |world| {
            let manifest = stake_out(world, job, edit).await;
            let changed = manifest.replace("cx23", "cx33").replace("cooldown: 1m", "min: 1");
            let rolling = world.engine.apply(&world.plan(&changed).await).unwrap();
            pass(200).await;
            let old = &world.nodes()[0];
            assert_eq!(
                (world.spread(), &old["eligible"], &old["draining"]),
                ((0, 2), &json!(false), &json!(false))
            );
            assert_has(&world.pool().await.waiting[0], named);
            assert_eq!(losses(world), [""; 0]);

            world.job("it", 0, json!({}));
            world.edit_node(0, json!({"meta": {"drover.keep": null}, "dynamic_volumes": []}));
            assert!(rolling.finish().await.unwrap().is_success());
            world.until(30, |world| world.spread() == (0, 1)).await;
            assert_eq!(world.cloud.machines()[0]["server_type"], "cx33");
        });
    }
}

#[test]
fn a_roll_that_has_waited_makes_room_again_if_other_work_has_taken_it() {
    simulate(async |world| {
        world.cluster();
        world.apply(&pool("")).await;
        world.job("web", 1, json!({}));
        world.job("report", 1, json!({"type": "batch", "memory": 100, "runs": 200}));
        world.until_placed().await;
        let rolling = world.engine.apply(&world.plan(&pool("").replace("cx23", "cx33")).await).unwrap();
        world.until(100, |world| world.nodes()[0]["eligible"] == false).await;
        world.job("api", 1, json!({}));
        assert!(rolling.finish().await.unwrap().is_success());
        assert_eq!((losses(world), &world.nomad.state()["queued"]), (vec![], &json!(0)));
    });
}

#[test]
fn data_stays_when_an_update_moves_its_work_off_the_node_that_a_roll_has_closed() {
    simulate(async |world| {
        let manifest = stake_out(world, Some(json!({"volume": "pg"})), json!({})).await;
        let changed = manifest.replace("cx23", "cx33").replace("cooldown: 1m", "min: 1");
        let _rolling = world.engine.apply(&world.plan(&changed).await).unwrap();
        world.until(100, |world| world.nodes()[0]["eligible"] == false).await;
        world.job("it", 1, json!({"volume": "pg", "memory": 2000}));
        pass(200).await;
        assert_has(&world.pool().await.waiting[0], "host volume pg, though that work does not run there now");
        world.job("it", 0, json!({}));
        world.until(30, |world| world.spread() == (0, 1)).await;
    });
}

#[test]
fn a_destroy_names_the_work_that_it_ends() {
    simulate(async |world| {
        let manifest = stake_out(world, Some(json!({"type": "batch", "runs": 100})), json!({})).await;
        world.destroy(&manifest).await;
        assert_has(json!(world.events), "the batch work default/it/main on workers-");
    });
}

#[test]
fn a_deadline_that_is_written_ends_batch_work_in_a_roll_and_the_plan_and_the_event_say_so() {
    simulate(async |world| {
        world.cluster();
        let manifest = world.fixed_pool(1, "node_drain_deadline: 2m").await;
        world.job("report", 1, json!({"type": "batch"}));
        let plan = world.plan(&manifest.replace("cx23", "cx33")).await;
        assert_has(
            json!(plan),
            "batch work and local data that are still on one after its deadline of 2m are lost",
        );
        let rolling = world.engine.apply(&plan).unwrap();
        assert_has(json!(world.listen(100).await), "the batch work default/report/main on workers-");
        assert_eq!(losses(world), [""; 0]);
        assert!(rolling.finish().await.unwrap().is_success());
        assert_eq!(losses(world), ["the batch job report"]);
    });
}

#[test]
fn batch_work_is_waited_out_and_then_its_machine_goes() {
    simulate(async |world| {
        let clients = world.cluster();
        world.apply(&pool("")).await;
        world.nomad.order(json!({"do": "join", "name": "static", "class": "other"}));
        world.job("report", 1, json!({"type": "batch", "class": "worker", "runs": 1500}));
        pass(1500).await;
        assert_eq!((world.spread(), world.nomad.writes()), ((0, 1), vec![]));
        world.until(400, |world| world.spread() == (0, 0)).await;
        assert_eq!((losses(world), clients.borrow().cut_off.len()), (vec![], 0));
    });
}

#[test]
fn a_machine_outlives_the_copy_of_its_disk_also_when_the_store_is_lost_meanwhile() {
    for loses_store in [false, true] {
        simulate(async |world| {
            let clients = world.cluster();
            let manifest = world.fixed_pool(1, "").await;
            world.job("queue", 1, json!({"sticky": true, "migrate": 200}));
            world.nomad.order(json!({"do": "join", "name": "static"}));
            let _ = tokio::time::timeout(std::time::Duration::from_secs(20), world.scale(0)).await;
            if loses_store {
                world.lose_store();
                world.apply(&manifest).await;
            }
            pass(150).await;
            assert_has(world.pool().await.waiting.join("\n"), "the disk of default/queue/main");
            assert_eq!(world.spread(), (0, 1));
            world.until(90, |world| world.spread() == (0, 0)).await;
            pass(1).await;
            assert_eq!(clients.borrow().cut_off.len(), 0);
        });
    }
}

#[test]
fn a_drain_whose_work_blocks_is_undone_and_not_tried_again_until_the_nodes_change() {
    simulate(async |world| {
        let clients = world.cluster();
        world.apply(&pool("cooldown: 30s")).await;
        world.job("a", 1, json!({"memory": 100, "rival": "b"}));
        world.job("b", 1, json!({"memory": 100}));
        world.until_placed().await;
        pass(300).await;
        world.restart();
        pass(900).await;
        let counts =
            [world.cloud.count("POST /servers"), world.cloud.count("DELETE *"), world.nomad.writes().len()];
        assert_eq!((counts, &world.nomad.state()["queued"]), ([2, 0, 2], &json!(0)));
        assert_has(world.pool().await.waiting.join("\n"), "found no other place when it was drained");

        world.nomad.order(json!({"do": "join", "name": "static"}));
        world.until(100, |world| world.nomad.writes().len() > 2).await;
        pass(100).await;
        assert_eq!((clients.borrow().cut_off.len(), &world.nomad.state()["queued"]), (0, &json!(0)));
    });
}

#[test]
fn protection_is_read_afresh_and_another_member_goes() {
    for nomad in ["nomad: ~", "nomad: { autoscale: false }"] {
        simulate(async |world| {
            world.cluster();
            world.apply(&pool(nomad)).await;
            world.scale(3).await.unwrap();
            pass(60).await;
            let protect = |at: usize, on: bool| {
                let fields = json!({"protection": {"delete": on, "rebuild": on}});
                world
                    .cloud
                    .order(json!({"do": "edit", "id": world.cloud.machines()[at]["id"], "fields": fields}));
            };
            let protected: Vec<Value> =
                world.cloud.machines()[1..].iter().map(|one| one["id"].clone()).collect();
            protect(1, true);
            protect(2, true);
            world.scale(2).await.unwrap();
            assert_eq!(
                world.cloud.machines().iter().map(|one| one["id"].clone()).collect::<Vec<_>>(),
                protected
            );

            world.forget_requests();
            assert_has(world.request(forced(1)).await.unwrap_err(), "delete protection");
            assert_eq!((world.writes(), world.nomad.writes()), (vec![], vec![]));
            protect(0, false);
            assert_eq!(world.scale(1).await.unwrap().machines, 1);
        });
    }
}

#[test]
fn a_drain_that_begins_while_a_task_is_stopping_ends() {
    simulate(async |world| {
        world.cluster();
        world.fixed_pool(1, "").await;
        world.job("agent", 1, json!({"type": "system", "memory": 100}));
        world.job("web", 1, json!({"linger": 20}));
        world.job("web", 0, json!({}));
        let began = tokio::time::Instant::now();
        world.scale(0).await.unwrap();
        assert!((20..45).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    });
}
