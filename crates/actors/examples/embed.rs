//! Starts the actors in a plain tokio program, applies one server and follows the events.
//!
//! A real program needs `drover-actors`, `drover-hetzner` and `tokio`. The simulator stands in for
//! Hetzner here, so that this runs anywhere: `cargo run -p drover-actors --example embed`.

use std::{error::Error, net::Ipv4Addr};

use drover_actors::{Engine, EventKind, FleetFilter, PlanOptions, Store};
use drover_hetzner::{Hetzner, HetznerConfig};
use drover_sim::{Options, Simulator};

const MANIFEST: &str = "
stack: example
resources:
  web:
    kind: hetzner.server
    spec: { name: web, server_type: cx23, image: ubuntu-24.04 }
";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let api =
        Simulator::hetzner(&Options::new("token")).listen((Ipv4Addr::LOCALHOST, 0).into(), false).await?;
    let state = tempfile::tempdir()?;

    let hetzner = Hetzner::new(&HetznerConfig::new("token").endpoint(api.url()))?;
    let engine = Engine::builder(Store::open(&state)?).provider("cloud", hetzner).start().await?;

    let manifest = engine.loader().load_yaml(MANIFEST)?;
    let plan = engine.plan(&manifest, &PlanOptions::default()).await?;
    println!("{}", plan.summary);

    // `engine.events()` is the same stream for all runs.
    let mut run = engine.apply(&plan)?;
    while let Some(event) = run.next_event().await {
        match (event.address, event.kind) {
            (Some(address), EventKind::Step { step, .. }) => println!("{address}: {step}"),
            (Some(address), EventKind::Succeeded { seconds, .. }) => {
                println!("{address}: ready after {seconds} s")
            }
            _ => {}
        }
    }
    let report = run.finish().await?;
    assert_eq!(report.done.create, 1, "{report:?}");

    for item in engine.fleet(&FleetFilter::default()).await?.items {
        println!("{} is {} at {}", item.name, item.status, item.outputs["ipv4"]);
    }
    engine.shutdown().await;
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn Error>> {
    main()
}
