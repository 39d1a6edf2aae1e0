//! Our clients' requests and our simulators' replies, held against the providers' own schemas.

use serde_json::{Value, json};

use super::{python, setting, succeed};
use crate::support::*;

fn check(api: &str, exchanges: &[Value]) -> std::process::Command {
    let file =
        tempfile::Builder::new().disable_cleanup(true).tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, json!(exchanges).to_string()).unwrap();
    let mut command = python("check_schemas.py");
    command.arg(api).arg(setting("DROVER_SPECS")).arg(file.path());
    command
}

/// Every scenario's exchanges with Hetzner, and with Proxmox.
fn record() -> [Vec<Value>; 2] {
    let mut all = [Vec::new(), Vec::new()];
    for scenario in 0..4 {
        simulate(async |world| {
            [&world.cloud, &world.office]
                .iter()
                .for_each(|simulator| simulator.order(json!({"do": "record"})));
            match scenario {
                0 => crate::stacks::change_in_place(world).await,
                1 => crate::vms::lifecycle(world).await,
                2 => {
                    world.apply(&crate::stacks::attached("protection: true")).await;
                    world
                        .apply(&crate::stacks::attached(&format!(
                            "{}, server_type: cx33",
                            crate::stacks::ALL
                        )))
                        .await;
                    world.apply(&crate::stacks::attached("server_type: cx33, running: false")).await;
                }
                _ => {
                    world.apply(WHOLE).await;
                    world
                        .apply(
                            &WHOLE
                                .replace("db_disk: 8G", "db_disk: 9G")
                                .replace("memory: 2048", "memory: 512"),
                        )
                        .await;
                    world.cloud.order(json!({"do": "server_limit", "limit": 2}));
                    world
                        .try_apply(
                            &WHOLE.replace("webs: 2", "webs: 3").replace("8G", "9G").replace("2048", "512"),
                        )
                        .await;
                    world.lose_store();
                    world.apply_with(WHOLE, &destroy_taking_over()).await;
                }
            }
            all[0].extend(world.cloud.exchanges());
            all[1].extend(world.office.exchanges());
        });
    }
    all
}

/// Those with Metal. Its load balancer API has no published schema.
fn record_metal() -> Vec<Value> {
    let mut all = Vec::new();
    simulate(async |world| {
        world.add_metal();
        world.metal.order(json!({"do": "record"}));
        crate::metal::lifecycle(world).await;
        world.apply(&stack(&[metal("device", "a", "", ""), metal("ip_reservation", "ip", "", "")])).await;
        world
            .apply(&stack(&[metal("device", "a", "", ""), metal("ip_reservation", "ip", "details: x", "")]))
            .await;
        let (devices, id) =
            (drover_core::Provider::kinds(&world.equinix()).remove(0), world.item("a").await.id);
        let peering = devices.roles().peering.unwrap();
        devices
            .send(&peering.enable(65000, Some(&"Passw0rdPass".into())).await.unwrap().unwrap())
            .await
            .unwrap();
        let connect = peering.connect(&id).await.unwrap().unwrap();
        for _ in 0..2 {
            devices.send(&connect).await.unwrap();
        }
        assert!(
            peering.enable(1, None).await.unwrap().is_none() && peering.connect(&id).await.unwrap().is_none()
        );
        assert_eq!(peering.peers(&id).await.unwrap().len(), 2);
        all = world.metal.exchanges();
    });
    all
}

#[test]
#[ignore = "needs the providers' schemas: run `just interop` with DROVER_SPECS"]
fn every_request_and_reply_fits_the_providers_schemas_and_one_that_does_not_is_caught() {
    let [hetzner, proxmox] = record();
    for (api, exchanges, good, bad) in [
        ("hetzner", hetzner, "\\\"server_type\\\":", "\\\"type\\\":"),
        ("equinix-metal", record_metal(), "\\\"quantity\\\":", "\\\"count\\\":"),
        ("proxmox", proxmox, "newid=", "new_id="),
    ] {
        println!("{}", succeed(&mut check(api, &exchanges)).stdout);
        let spoilt: Vec<Value> =
            serde_json::from_str(&json!(exchanges).to_string().replace(good, bad)).unwrap();
        assert_eq!(check(api, &spoilt).output().unwrap().status.code(), Some(1));
    }
}
