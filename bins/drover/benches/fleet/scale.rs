//! Large fleets, and a provider that does little at once.

use std::time::Duration;

use drover_sim::Simulator;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{
    APPLY, PLAN, RUNS,
    rig::{Fallible, Rig, TOKEN, options},
    row,
};

/// The mean CPU seconds of a creating apply and of a no-change plan, and the last fleet. Linux counts in
/// hundredths of a second, so it takes many plans.
fn cpu(runtime: &Runtime, servers: u32, applies: usize) -> Fallible<([f64; 2], Rig)> {
    const PLANS: usize = 5;
    let (mut apply, mut plan, mut last) = (0.0, 0.0, None);
    for _ in 0..applies {
        let rig = last.insert(Rig::unlimited(runtime, servers)?);
        apply += rig.cost(rig.command(APPLY))?.cpu / applies as f64;
        for _ in 0..PLANS {
            plan += rig.cost(rig.command(PLAN))?.cpu / (applies * PLANS) as f64;
        }
    }
    row(&format!("apply {servers} servers: CPU seconds"), [apply], None);
    row(&format!("plan {servers} servers: CPU seconds"), [plan], None);
    Ok(([apply, plan], last.ok_or("there was no run")?))
}

pub(crate) fn tenfold(runtime: &Runtime) -> Fallible<bool> {
    let ((small, _), (large, fleet)) = (cpu(runtime, 1000, RUNS)?, cpu(runtime, 10_000, 1)?);
    let met = row("apply, 10,000 against 1,000: times the CPU", [large[0] / small[0]], Some(12.0))
        & row("plan, 10,000 against 1,000: times the CPU", [large[1] / small[1]], Some(12.0));
    let supervisor = fleet.supervise()?;
    fleet.run("ls --json --refresh")?;
    row("supervisor of 10,000 servers, one list: peak MiB", [supervisor.memory("VmHWM")?], None);
    for _ in 0..RUNS {
        [PLAN, "ls --json --refresh"].into_iter().try_for_each(|line| fleet.run(line).map(drop))?;
    }
    Ok(met
        & row(
            "supervisor of 10,000 servers, plans and lists: peak MiB",
            [supervisor.memory("VmHWM")?],
            Some(150.0),
        ))
}

pub(crate) fn allocations(runtime: &Runtime) -> Fallible<bool> {
    const TASK_TIME: Duration = Duration::from_secs(2);
    // Fifteen pairs of creates, one after another, and then the last pair's start.
    let least = (TASK_TIME * 16).as_secs_f64();
    let create = |_| {
        let rig = Rig::with(runtime, 0, &Simulator::proxmox(&options(TASK_TIME)))?;
        rig.simulator.control(json!({"do": "allocation_limit", "limit": 2}))?;
        let endpoint = rig.server.url();
        rig.write("drover.toml", &format!("[providers.office]\ntype = 'proxmox'\nendpoint = '{endpoint}'\ntoken = 'bench@pve!ci={TOKEN}'"))?;
        let spec = json!({
            "node": "pve1", "hostname": "box-${index}", "rootfs": "local-lvm:8",
            "ostemplate": "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst",
        });
        rig.declare(json!({"box": {"kind": "proxmox.lxc", "count": 30, "spec": spec}}))?;
        let seconds = rig.cost(rig.command(APPLY))?.seconds;
        Ok([
            seconds / least,
            rig.simulator.state()["failed_tasks"].as_f64().ok_or("no count of failed tasks")?,
        ])
    };
    let runs = (0..RUNS).map(create).collect::<Fallible<Vec<_>>>()?;
    Ok(row(
        "create 30 containers, two at once: times the least 32 s",
        runs.iter().map(|run| run[0]),
        Some(1.2),
    ) & row("the same: failed tasks", runs.iter().map(|run| run[1]), Some(0.0)))
}
