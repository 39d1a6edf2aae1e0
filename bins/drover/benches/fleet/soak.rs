//! A supervisor under churn for twenty minutes.

use std::{
    fs,
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::json;
use tokio::{runtime::Runtime, time::Instant};

use crate::{
    rig::{Fallible, Process, Rig},
    row,
};

const QUARTER: Duration = Duration::from_secs(300);
const SERVERS: usize = 100;

/// Replaces ten servers, updates all, resizes a pool, and causes drift, lost replies and a reload, while a
/// follower of the events comes and goes.
fn churn(rig: &Rig, supervisor: &Process, round: usize) -> Fallible<()> {
    let _follower =
        Process(rig.command("events --json").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let spec = |name: String| json!({"name": name, "server_type": "cx23", "image": "ubuntu-24.04", "labels": {"round": round / 5}});
    let source = json!({"kind": "hetzner.server", "spec": {"server_type": "cx23", "image": "ubuntu-24.04"}});
    rig.declare(json!({
        "web": {"kind": "hetzner.server", "count": SERVERS - 10, "spec": spec("web-${index}".to_owned())},
        format!("job{round}"): {"kind": "hetzner.server", "count": 10, "spec": spec(format!("job{round}-${{index}}"))},
        "workers": {"kind": "drover.pool", "spec": {"max": 10, "sources": [source]}},
    }))?;
    rig.simulator
        .control(json!({"do": "fault", "request": "POST /servers", "effect": "lose_reply", "times": 2}))?;
    rig.run("apply --yes --allow-destroy -f bench.json")?;
    let size = round % 7;
    rig.run(&format!("scale workers {size}"))?;
    let servers = rig.simulator.state()["servers"].take();
    if servers.as_array().map(Vec::len) != Some(SERVERS + size) {
        return Err(format!("round {round} has not ended in {} servers", SERVERS + size).into());
    }
    rig.simulator
        .control(json!({"do": "edit", "id": servers[round % 50]["id"], "fields": {"status": "off"}}))?;
    ["ls --json --refresh", "ops --json", "pools"]
        .into_iter()
        .try_for_each(|line| rig.run(line).map(drop))?;
    if round.is_multiple_of(10) {
        Command::new("sh").args(["-c", &format!("kill -HUP {}", supervisor.0.id())]).status()?;
    }
    Ok(())
}

/// Resident MiB, open files, and the MiB of the state folder.
fn sample(rig: &Rig, supervisor: &Process) -> Fallible<[f64; 3]> {
    let files = fs::read_dir(format!("/proc/{}/fd", supervisor.0.id()))?.count();
    let sizes = fs::read_dir(rig.folder.path().join(".drover"))?.map(|file| Ok(file?.metadata()?.len()));
    Ok([supervisor.memory("VmRSS")?, files as f64, sizes.sum::<Fallible<u64>>()? as f64 / f64::from(1 << 20)])
}

pub(crate) fn soak(runtime: &Runtime) -> Fallible<bool> {
    let rig = Rig::unlimited(runtime, 0)?;
    // The history is short, so that it is full before the quarters that are compared.
    rig.configure_store("history = 1000")?;
    let (supervisor, mut round, mut means) = (rig.supervise()?, 0, Vec::new());
    for quarter in 1..=4 {
        let (began, mut samples) = (Instant::now(), Vec::new());
        while began.elapsed() < QUARTER {
            churn(&rig, &supervisor, round)?;
            samples.push(sample(&rig, &supervisor)?);
            round += 1;
        }
        let mean =
            [0, 1, 2].map(|at| samples.iter().map(|sample| sample[at]).sum::<f64>() / samples.len() as f64);
        println!(
            "quarter {quarter}, to round {round}: {:.1} MiB, {:.1} files, a store of {:.2} MiB",
            mean[0], mean[1], mean[2]
        );
        means.push(mean);
    }
    let growth = |at: usize, what: &str| {
        row(&format!("{what}: the last quarter over the second"), [means[3][at] / means[1][at]], Some(1.1))
    };
    Ok(growth(0, "memory") & growth(1, "open files") & growth(2, "the store's size"))
}
