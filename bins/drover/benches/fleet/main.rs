//! Runs the real binary on default settings against the Hetzner simulator, and holds its time, its
//! requests and its memory against the targets. Exits 1 if one is missed.
//!
//! An argument, such as `supervisor`, runs only the parts with that in their name. `soak` runs only when named.

mod kubernetes;
mod nomad;
mod peers;
mod rig;
mod scale;
mod soak;
mod standby;

use std::{process::ExitCode, time::Duration};

use serde_json::json;
use tokio::{runtime::Runtime, time::Instant};

use self::rig::{Fallible, Rig, tools};

const RUNS: usize = 3;
const APPLY: &str = "apply --yes -f bench.json";
const PLAN: &str = "plan --detailed-exitcode -f bench.json";

/// Prints the range of `values`, and returns whether the worst is within `target`.
fn row(what: &str, values: impl IntoIterator<Item = f64>, target: Option<f64>) -> bool {
    let (best, worst) =
        values.into_iter().fold((f64::MAX, 0.0), |(best, worst), value| (value.min(best), value.max(worst)));
    let met = target.is_none_or(|target| worst <= target);
    let verdict = target
        .map(|target| format!("target {target}: {}", if met { "met" } else { "MISSED" }))
        .unwrap_or_default();
    println!("{what:62} {best:8.3} to {worst:8.3}  {verdict}");
    met
}

/// Measures `work` several times, and holds its seconds and its requests against `targets`.
fn timed(what: &str, targets: [Option<f64>; 2], work: impl Fn() -> Fallible<[f64; 2]>) -> Fallible<bool> {
    let runs = (0..RUNS).map(|_| work()).collect::<Fallible<Vec<_>>>()?;
    let column = |index: usize, unit: &str| {
        row(&format!("{what}: {unit}"), runs.iter().map(|run| run[index]), targets[index])
    };
    Ok(column(0, "seconds") & column(1, "requests"))
}

fn supervisor(runtime: &Runtime) -> Fallible<bool> {
    let fleet = Rig::new(runtime, 1000, Duration::ZERO)?;
    let creator = fleet.supervise()?;
    fleet.run(APPLY)?;
    let mut met = row("supervisor creating 1,000 servers: peak MiB", [creator.memory("VmHWM")?], None);
    drop(creator);

    let supervisor = fleet.supervise()?;
    met &= timed("no-change plan through it, 1,000 servers", [Some(0.2), Some(0.0)], || fleet.measure(PLAN))?;
    for _ in 0..10 {
        [PLAN, "ls --json --refresh"].into_iter().try_for_each(|line| fleet.run(line).map(drop))?;
    }
    met &= row(
        "supervisor of 1,000 servers, plans and lists: peak MiB",
        [supervisor.memory("VmHWM")?],
        Some(50.0),
    );

    // An hour is too long to wait, so this takes what each kind's listing costs, and the pause that follows it.
    let mut hourly = 0.0;
    for kind in fleet.status()?["providers"][0]["kinds"].as_array().into_iter().flatten() {
        let [_, requests] = fleet
            .measure(&format!("ls --json --refresh --kind {}", kind["kind"].as_str().unwrap_or_default()))?;
        hourly += requests * 3600.0 / kind["interval"].as_f64().unwrap_or_default();
    }
    Ok(met & row("idle discovery, 1,000 servers: requests an hour", [hourly], Some(360.0)))
}

fn drift(runtime: &Runtime) -> Fallible<bool> {
    let fleet = Rig::new(runtime, 100, Duration::ZERO)?;
    fleet.run(APPLY)?;
    let _supervisor = fleet.supervise()?;
    let mut delays = Vec::new();
    // Each change comes just after a listing, which is the worst moment.
    for (count, server) in (1..=2).zip(fleet.simulator.state()["servers"].as_array().into_iter().flatten()) {
        fleet.simulator.control(json!({"do": "edit", "id": server["id"], "fields": {"status": "off"}}))?;
        let began = Instant::now();
        while fleet.status()?["drifted"] != count && began.elapsed() < Duration::from_secs(300) {
            std::thread::sleep(Duration::from_millis(100));
        }
        delays.push(began.elapsed().as_secs_f64());
    }
    Ok(row("a server's drift shows, 100 servers: seconds", delays, Some(60.0)))
}

fn plugin(runtime: &Runtime) -> Fallible<bool> {
    let apply = |_| {
        let (rig, path) = (Rig::new(runtime, 0, Duration::ZERO)?, tools("go/pulumi-resource-notes")?);
        rig.write(
            "drover.toml",
            &format!("[providers.notes]\ntype = 'plugin'\nname = 'notes'\npath = {path:?}"),
        )?;
        rig.declare(
            json!({"memo": {"kind": "notes:index:Note", "count": 1000, "spec": {"text": "${index}"}}}),
        )?;
        rig.cost(rig.command(APPLY))
    };
    let runs = (0..RUNS).map(apply).collect::<Fallible<Vec<_>>>()?;
    row("apply 1,000 resources of a plugin: seconds", runs.iter().map(|run| run.seconds), None);
    row("the same: the host's peak MiB", runs.iter().map(|run| run.peak_mib), None);
    Ok(row("the same: the host's CPU seconds", runs.iter().map(|run| run.cpu), Some(1.0)))
}

fn main() -> Fallible<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let parts = [
        ("peers-create", peers::create as fn(&Runtime) -> Fallible<bool>),
        ("peers-plan", peers::plan),
        ("tenfold", scale::tenfold),
        ("proxmox", scale::allocations),
        ("supervisor", supervisor),
        ("drift", drift),
        ("plugin", plugin),
        ("takeover", standby::takeover),
        ("pools", nomad::pools),
        ("waits", nomad::waits),
        ("autoscaler", nomad::autoscaler),
        ("kubernetes-nodes", kubernetes::nodes),
        ("kubernetes-unready", kubernetes::unready),
        ("kubernetes-failover", kubernetes::failover),
        ("soak", soak::soak),
    ];
    let mut met = true;
    for (_, part) in
        parts.into_iter().filter(|(name, _)| name.contains(&wanted) && (*name != "soak" || wanted == "soak"))
    {
        met &= part(&runtime)?;
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
