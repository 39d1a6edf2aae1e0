//! Nothing is destroyed, and no protection is lifted, unless someone says so.

use serde_json::json;

use crate::support::*;

#[test]
fn every_delete_replacement_and_loss_of_data_needs_allow_destroy() {
    let sandbox = Sandbox::new();
    let manifest = |backups: bool, others: &[String]| {
        stack(&[&[server("web", &format!("backups: {backups}"), "")], others].concat())
    };
    let others =
        [hetzner("floating_ip", "ip", "", ""), hetzner("firewall", "wall", "", ""), key("key", "", "")];
    sandbox.write("shop.yaml", manifest(true, &others));
    sandbox.ok("apply -f shop.yaml --yes");
    let writes = sandbox.writes().len();
    let edits = [
        manifest(false, &others),
        manifest(true, &others[1..]),
        manifest(true, &others[..1]),
        manifest(true, &others).replace(KEY_A, KEY_B),
    ];
    for edit in &edits {
        sandbox.write("shop.yaml", edit);
        assert_has(sandbox.run("apply -f shop.yaml --yes").exits(1).stderr, "--allow-destroy");
        sandbox.ok("plan -f shop.yaml --out shop.plan");
        assert_has(sandbox.run("apply shop.plan").exits(1).stderr, "--allow-destroy");
    }
    assert_eq!(sandbox.writes().len(), writes);
    sandbox.write("shop.yaml", manifest(false, &[]));
    sandbox.ok("apply -f shop.yaml --yes --allow-destroy");
    assert!(sandbox.cloud.all("floating_ips").is_empty());
}

#[test]
fn a_revert_does_not_turn_off_backups_that_someone_turned_on() {
    simulate(async |world| {
        world.supervise();
        world.apply(&format!("drift: revert\n{}", stack(&[server("web", "backups: false", "")]))).await;
        world.outside("POST /v1/servers/1001/actions/enable_backup", json!(null)).await;
        assert_has(json!(world.listen(300).await), "drift is not reverted");
        assert_eq!(world.cloud.count("POST */disable_backup"), 0);
    });
}

#[test]
fn only_a_written_false_lifts_protection() {
    simulate(async |world| {
        let web = |spec: &str, meta: &str| stack(&[server("web", spec, meta)]);
        world.apply(&web("", "protect: true")).await;
        assert!(world.plan(&web("", "")).await.is_empty());
        world.apply(&web("labels: { a: b }", "")).await;
        world.lose_store();
        world.apply(&web("labels: { a: b }", "protect: ~")).await;
        assert_has(world.refusal(&stack(&[])).await, "is protected");
        world.apply(&web("labels: { a: b }", "protect: false")).await;
        assert_eq!(world.apply(&stack(&[])).await.done.delete, 1);
    });
}

#[test]
fn a_pools_protection_outlives_the_store_and_lets_it_shrink() {
    simulate(async |world| {
        let plain = pool("nomad: ~");
        let with = |protect: &str| {
            plain.replace("kind: drover.pool,", &format!("kind: drover.pool, protect: {protect},"))
        };
        world.apply(&plain).await;
        world.scale(1).await.unwrap();
        world.apply(&with("true")).await;
        world.scale(3).await.unwrap();
        world.scale(2).await.unwrap();
        world.lose_store();
        assert_has(world.try_plan(&plain, &destroy_taking_over()).await.unwrap_err(), "is protected");
        assert_has(world.hold(&with("false")).await, "lose their protection");
        world.apply(&plain).await;
        assert_has(world.refusal(&stack(&[])).await, "is protected");
        world.apply(&with("false")).await;
        world.lose_store();
        assert_eq!(world.apply_with(&plain, &destroy_taking_over()).await.done.delete, 2);
    });
}
