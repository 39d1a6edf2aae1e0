//! Tokens that are new, and tokens that are another project's.

use drover_actors::{Error, PlanOptions};
use drover_sim::{Options, Simulator};
use serde_json::json;

use crate::support::*;

const NEW_TOKEN: &str = "ci@pve!new=another-token";

fn switch_project(world: &mut World) -> Simulator {
    let earlier = std::mem::replace(&mut world.cloud, Simulator::hetzner(&Options::new(NEW_TOKEN)));
    world.cloud_config.token = NEW_TOKEN.into();
    world.restart();
    earlier
}

fn rotate_token(world: &mut World) {
    world.cloud.order(json!({"do": "token", "token": NEW_TOKEN}));
    world.cloud_config.token = NEW_TOKEN.into();
    world.restart();
}

#[test]
fn another_projects_token_holds_even_one_resource() {
    simulate(async |world| {
        let manifest = stack(&[server("web", "", "")]);
        world.apply(&manifest).await;
        switch_project(world);
        assert_has(&world.try_apply(&manifest).await.skipped[0].reason, "--confirm-gone cloud");
        let destroy = world.try_plan(&manifest, &PlanOptions::destroy()).await.unwrap();
        assert_eq!(world.run(&destroy).await.unwrap().skipped.len(), 1);
        assert_eq!((world.writes().len(), world.store.snapshot().await.unwrap().records.len()), (0, 1));
        assert_eq!(world.apply_with(&manifest, &confirm_gone("cloud")).await.done.create, 1);
    });
}

#[test]
fn a_plan_is_refused_if_the_token_has_become_another_projects() {
    simulate(async |world| {
        world.apply(&stack(&[server("web", "", "")])).await;
        let growth = world.plan(&stack(&[server("web", "", ""), server("api", "", "")])).await;
        let removal = world.plan(&stack(&[])).await;
        switch_project(world);
        for plan in [growth, removal] {
            assert!(matches!(world.run(&plan).await, Err(Error::Stale(_))));
        }
        assert_eq!(world.writes(), [""; 0]);
    });
}

#[test]
fn a_new_token_for_the_same_project_changes_nothing_and_rolls_no_pool() {
    simulate(async |world| {
        let batch =
            pool("nomad: ~, min: 1").replace("fsn1", "fsn1, user_data: join").replace("shop", "batch");
        let shop = stack(&[server("web", "user_data: one", "")]);
        world.apply(&shop).await;
        world.apply(&batch).await;
        rotate_token(world);
        for manifest in [&shop, &batch] {
            assert!(world.plan(manifest).await.is_empty());
            world.apply(manifest).await;
        }
        assert_eq!(world.cloud.count("POST /servers"), 2);

        // That apply has keyed the marks for the new token, and has noted it.
        let store = world.switch_store(drover_actors::Store::in_memory().unwrap());
        assert_has(world.hold(&shop.replace("one", "two")).await, "be replaced");
        world.switch_store(store);
        for server in world.cloud.machines() {
            world.cloud.order(json!({"do": "remove", "id": server["id"]}));
        }
        assert_eq!(world.actions(&shop).await, ["create web"]);
    });
}

#[test]
fn a_secret_that_only_another_token_can_check_is_not_taken_on_trust() {
    simulate(async |world| {
        let manifest = stack(&[server("web", "user_data: one", ""), server("plain", "", "")]);
        world.apply(&manifest).await;
        rotate_token(world);
        world.lose_store();
        assert_has(world.hold(&manifest).await, "only the token that made it can check");
        assert_eq!(world.apply_with(&manifest, &take_over()).await.done.adopt, 2);
        world.lose_store();
        assert_has(world.hold(&manifest.replace("one", "two")).await, "be replaced");
        assert_eq!(world.apply(&manifest).await.done.adopt, 2);
    });
}

#[test]
fn a_pool_is_found_again_after_a_new_token_and_a_lost_store() {
    for has_applied_since in [true, false] {
        simulate(async |world| {
            let manifest = pool("nomad: ~, min: 2").replace("fsn1", "fsn1, user_data: join");
            world.apply(&manifest).await;
            rotate_token(world);
            if has_applied_since {
                world.apply(&manifest).await;
            }
            world.lose_store();
            assert_eq!(world.plan(&manifest).await.held.is_empty(), has_applied_since);
            assert_eq!(world.plan(&manifest.replace("join", "leave")).await.held.len(), 1);
            world.apply_with(&manifest, &take_over()).await;
            assert!(world.plan(&manifest).await.is_empty());
            assert_eq!(world.cloud.count("POST /servers"), 2);
        });
    }
}

#[test]
fn a_pool_under_another_projects_token_is_held() {
    simulate(async |world| {
        let manifest = pool("nomad: ~, min: 1");
        world.apply(&manifest).await;
        switch_project(world);
        assert_has(world.hold(&manifest).await, "--confirm-gone cloud");
        assert_has(
            &world.try_plan(&manifest, &PlanOptions::destroy()).await.unwrap().held[0].reason,
            "--confirm-gone cloud",
        );
    });
}
