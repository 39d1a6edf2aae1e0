//! What plans and the inventory say that things cost.

use serde_json::json;

use crate::support::*;

async fn change(world: &World, manifest: &str) -> String {
    let plan = world.plan(manifest).await;
    plan.cost.iter().map(|cost| format!("{:+.2} {}", cost.monthly, cost.currency)).collect()
}

#[test]
fn a_plan_gives_the_change_and_the_inventory_the_present_cost() {
    simulate(async |world| {
        // Two servers with an address each, 40 GB of volumes, a floating IP and a balancer.
        assert_eq!(change(world, WHOLE).await, "+20.00 EUR");
        world.apply(WHOLE).await;
        let total: f64 =
            world.fleet().await.iter().filter_map(|item| Some(item.cost.as_ref()?.monthly)).sum();
        assert!((total - 20.0).abs() < 1e-9 && world.item("worker").await.cost.is_none());
        assert_eq!(change(world, &WHOLE.replace("web_type: cx23", "web_type: cx33")).await, "+6.00 EUR");
        assert_eq!(change(world, &WHOLE.replace("webs: 2", "webs: 1")).await, "-5.50 EUR");
        assert_eq!(change(world, &WHOLE.replace("size: 20", "size: 30")).await, "+1.00 EUR");
    });
}

#[test]
fn location_backups_and_addresses_count() {
    simulate(async |world| {
        let web = |spec: &str| stack(&[server("web", spec, "")]);
        assert_eq!(change(world, &web("location: sin")).await, "+6.75 EUR");
        assert_eq!(
            change(world, &web("backups: true, public_net: { enable_ipv4: false }")).await,
            "+4.80 EUR"
        );
    });
}

#[test]
fn a_plan_works_without_prices_and_says_so() {
    simulate(async |world| {
        world.cloud.order(json!({"do": "fault", "request": "GET /pricing", "effect": "error", "status": 403, "code": "forbidden"}));
        let manifest = stack(&[server("web", "", "")]);
        let plan = world.plan(&manifest).await;
        assert!(plan.cost.is_empty());
        assert_has(&plan.notices[0].message, "price");
        world.apply(&manifest).await;
    });
}
