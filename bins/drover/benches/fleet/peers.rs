//! Drover beside OpenTofu with Hetzner's own provider, each against a simulator with the same settings.

#[path = "../../../../tests/interop/opentofu.rs"]
#[expect(clippy::unwrap_used, unreachable_pub, reason = "it is the tests' harness")]
mod opentofu;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Runtime;

use self::opentofu::OpenTofu;
use crate::{
    APPLY, PLAN, RUNS,
    rig::{Cost, Fallible, Rig, TOKEN, tools},
    row,
};

const TASK_TIME: Duration = Duration::from_secs(10);
/// OpenTofu's default, and one that has it start all at once.
const PARALLELISMS: [u32; 2] = [10, 100];

/// The same as [`Rig`] declares.
fn servers(count: u32) -> Value {
    let server = json!({
        "count": count, "name": "web-${count.index}", "server_type": "cx23", "image": "ubuntu-24.04", "ssh_keys": ["${hcloud_ssh_key.key.id}"],
    });
    json!({
        "terraform": {"required_providers": {"hcloud": {"source": "hetznercloud/hcloud"}}},
        "resource": {"hcloud_ssh_key": {"key": {"name": "key", "public_key": "ssh-ed25519 YmVuY2g="}}, "hcloud_server": {"web": server}},
    })
}

fn tofu(rig: &Rig, config: &Value) -> Fallible<OpenTofu> {
    let tofu = OpenTofu::new(&tools("")?, rig.folder.path(), rig.server.url(), TOKEN);
    rig.write("main.tf.json", &config.to_string())?;
    rig.cost(tofu.command("init"))?;
    Ok(tofu)
}

fn runs(work: impl Fn() -> Fallible<Cost>) -> Fallible<Vec<Cost>> {
    (0..RUNS).map(|_| work()).collect()
}

/// Prints seconds, requests, CPU seconds and peak MiB, each with its target.
fn rows(what: &str, runs: &[Cost], targets: [Option<f64>; 4]) -> bool {
    let columns = ["seconds", "requests", "CPU seconds", "peak MiB"].into_iter().zip(targets).enumerate();
    let verdicts = columns.map(|(at, (unit, target))| {
        row(
            &format!("{what}: {unit}"),
            runs.iter().map(|run| [run.seconds, run.requests, run.cpu, run.peak_mib][at]),
            target,
        )
    });
    verdicts.filter(|met| !met).count() == 0
}

pub(crate) fn create(runtime: &Runtime) -> Fallible<bool> {
    let ours = runs(|| Rig::new(runtime, 100, TASK_TIME).and_then(|rig| rig.cost(rig.command(APPLY))))?;
    let met = rows("create 100 servers, Drover", &ours, [Some(11.0), Some(150.0), None, None]);
    for parallelism in PARALLELISMS {
        let theirs = runs(|| {
            let rig = Rig::new(runtime, 0, TASK_TIME)?;
            rig.cost(
                tofu(&rig, &servers(100))?
                    .command(&format!("apply -auto-approve -parallelism={parallelism}")),
            )
        })?;
        rows(&format!("create 100 servers, OpenTofu at {parallelism}"), &theirs, [None; 4]);
    }
    Ok(met)
}

pub(crate) fn plan(runtime: &Runtime) -> Fallible<bool> {
    let mut blocks = Vec::new();
    let data =
        json!({"resource": {"terraform_data": {"web": {"count": 1000, "input": "web-${count.index}"}}}});
    for (what, config) in [("servers", servers(1000)), ("terraform_data", data)] {
        // Hetzner's real quota would not let it create so many within an hour.
        let rig = Rig::unlimited(runtime, 0)?;
        let tofu = tofu(&rig, &config)?;
        rig.cost(tofu.command("apply -auto-approve -parallelism=100"))?;
        for parallelism in PARALLELISMS {
            let theirs = runs(|| {
                rig.cost(tofu.command(&format!("plan -detailed-exitcode -parallelism={parallelism}")))
            })?;
            rows(&format!("plan 1,000 {what}, OpenTofu at {parallelism}"), &theirs, [None; 4]);
            blocks.extend(theirs.into_iter().filter(|_| what == "terraform_data"));
        }
    }
    let least = |figure: fn(&Cost) -> f64| blocks.iter().map(figure).fold(f64::MAX, f64::min);
    let rig = Rig::new(runtime, 1000, Duration::ZERO)?;
    rig.run(APPLY)?;
    let targets =
        [None, Some(30.0), Some(least(|run| run.cpu) / 10.0), Some(least(|run| run.peak_mib) / 3.0)];
    Ok(rows("plan 1,000 servers, Drover", &runs(|| rig.cost(rig.command(PLAN)))?, targets))
}
