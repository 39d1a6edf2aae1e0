//! Runs the real binary on default settings against the Hetzner simulator, and holds its time and
//! its requests against the targets. Exits 1 if one is missed.

use std::{
    error::Error,
    net::Ipv4Addr,
    process::{Command, ExitCode},
    time::Duration,
};

use drover_sim::{Options, Server, Simulator};
use serde_json::json;
use tokio::{runtime::Runtime, time::Instant};

const RUNS: usize = 3;

type Fallible<T> = Result<T, Box<dyn Error>>;

/// An empty project, and a folder with a manifest of so many servers.
struct Rig {
    simulator: Simulator,
    server: Server,
    folder: tempfile::TempDir,
}

impl Rig {
    fn new(runtime: &Runtime, servers: u32, task_time: Duration) -> Fallible<Self> {
        let mut options = Options::new("bench-token");
        (options.task_time, options.latency) = (task_time, Duration::from_millis(50));
        let simulator = Simulator::hetzner(&options);
        let server = runtime.block_on(simulator.listen((Ipv4Addr::LOCALHOST, 0).into(), false))?;
        let spec = json!({"name": "web-${index}", "server_type": "cx23", "image": "ubuntu-24.04", "ssh_keys": ["${key.id}"]});
        let manifest = json!({"stack": "bench", "resources": {
            "key": {"kind": "hetzner.ssh_key", "spec": {"name": "key", "public_key": "ssh-ed25519 YmVuY2g="}},
            "web": {"kind": "hetzner.server", "count": servers, "spec": spec},
        }});
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("bench.json"), manifest.to_string())?;
        Ok(Self { simulator, server, folder })
    }

    /// The seconds and the requests that a command takes, from the start of its process to the end.
    fn measure(&self, command: &str, flag: &str) -> Fallible<[f64; 2]> {
        self.simulator.control(json!({"do": "reset_requests"}))?;
        let began = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_drover"))
            .args([command, flag, "-f", "bench.json"])
            .current_dir(&self.folder)
            .env_clear()
            .envs([("HCLOUD_TOKEN", "bench-token"), ("HCLOUD_ENDPOINT", self.server.url())])
            .output()?;
        if !output.status.success() {
            return Err(
                format!("{command}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into()
            );
        }
        Ok([began.elapsed().as_secs_f64(), self.simulator.requests().len() as f64])
    }
}

/// Prints the range of `runs` in one column, and returns whether the worst is within `target`.
fn row(what: &str, runs: &[[f64; 2]], column: usize, target: Option<f64>) -> bool {
    let values = || runs.iter().map(|run| run[column]);
    let (best, worst) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
    let met = target.is_none_or(|target| worst <= target);
    let verdict = target
        .map(|target| format!("target {target}: {}", if met { "met" } else { "MISSED" }))
        .unwrap_or_default();
    println!("{what:46} {best:7.2} to {worst:7.2}  {verdict}");
    met
}

fn main() -> Fallible<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let create = |_| Rig::new(&runtime, 100, Duration::from_secs(10))?.measure("apply", "--yes");
    let creates = (0..RUNS).map(create).collect::<Fallible<Vec<_>>>()?;
    let fleet = Rig::new(&runtime, 1000, Duration::ZERO)?;
    fleet.measure("apply", "--yes")?;
    let plans =
        (0..RUNS).map(|_| fleet.measure("plan", "--detailed-exitcode")).collect::<Fallible<Vec<_>>>()?;

    let verdicts = [
        row("create 100 servers, 10 s tasks: seconds", &creates, 0, Some(12.5)),
        row("create 100 servers, 10 s tasks: requests", &creates, 1, Some(200.0)),
        row("cold no-change plan, 1,000 servers: seconds", &plans, 0, None),
        row("cold no-change plan, 1,000 servers: requests", &plans, 1, Some(30.0)),
    ];
    Ok(if verdicts.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
