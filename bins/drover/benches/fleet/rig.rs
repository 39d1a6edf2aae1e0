//! The real binary, a Hetzner simulator, and a manifest of so many servers.

use std::{
    error::Error,
    io::{Read, Write},
    net::Ipv4Addr,
    os::unix::net::UnixStream,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use drover_sim::{Options, Server, Simulator};
use serde_json::{Value, json};
use tokio::{runtime::Runtime, time::Instant};

pub(crate) type Fallible<T> = Result<T, Box<dyn Error>>;

/// Hetzner's own provider takes only a token of this length.
pub(crate) const TOKEN: &str = "bench00000000000000000000000000000000000000000000000000000000000";

/// An empty project, and a folder with a manifest of so many servers.
pub(crate) struct Rig {
    pub(crate) simulator: Simulator,
    /// The address of a Nomad, for the commands from now on.
    pub(crate) nomad: Option<String>,
    pub(crate) server: Server,
    pub(crate) folder: tempfile::TempDir,
}

pub(crate) fn options(task_time: Duration) -> Options {
    let mut options = Options::new(TOKEN);
    (options.task_time, options.latency) = (task_time, Duration::from_millis(50));
    options
}

impl Rig {
    pub(crate) fn new(runtime: &Runtime, servers: u32, task_time: Duration) -> Fallible<Self> {
        Self::with(runtime, servers, &Simulator::hetzner(&options(task_time)))
    }

    /// With tasks that take no time, and a quota that is never reached.
    pub(crate) fn unlimited(runtime: &Runtime, servers: u32) -> Fallible<Self> {
        let mut options = options(Duration::ZERO);
        options.rate_limit = 10_000_000;
        Self::with(runtime, servers, &Simulator::hetzner(&options))
    }

    pub(crate) fn with(runtime: &Runtime, servers: u32, simulator: &Simulator) -> Fallible<Self> {
        let simulator = simulator.clone();
        let server = runtime.block_on(simulator.listen((Ipv4Addr::LOCALHOST, 0).into(), false))?;
        let spec = json!({"name": "web-${index}", "server_type": "cx23", "image": "ubuntu-24.04", "ssh_keys": ["${key.id}"]});
        let rig = Self { simulator, nomad: None, server, folder: tempfile::tempdir()? };
        rig.declare(json!({
            "key": {"kind": "hetzner.ssh_key", "spec": {"name": "key", "public_key": "ssh-ed25519 YmVuY2g="}},
            "web": {"kind": "hetzner.server", "count": servers, "spec": spec},
        }))?;
        Ok(rig)
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drover"));
        command.args(line.split(' ')).current_dir(&self.folder).env_clear();
        command.envs([("HCLOUD_TOKEN", TOKEN), ("HCLOUD_ENDPOINT", self.server.url())]);
        command.envs(self.nomad.iter().map(|address| ("NOMAD_ADDR", address)));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Fallible<String> {
        let output = self.command(line).output()?;
        if !output.status.success() {
            return Err(
                format!("{line}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into()
            );
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The seconds and the requests that a command takes, from the start of its process to the end.
    pub(crate) fn measure(&self, line: &str) -> Fallible<[f64; 2]> {
        self.cost(self.command(line)).map(|cost| [cost.seconds, cost.requests])
    }

    /// Runs `command`, which must succeed.
    pub(crate) fn cost(&self, mut command: Command) -> Fallible<Cost> {
        self.simulator.control(json!({"do": "reset_requests"}))?;
        let (began, mut peak_mib) = (Instant::now(), 0.0);
        let mut process = Process(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?);
        // Until it is waited for, Linux keeps an ended process's times, in hundredths of a second.
        let ticks: f64 = loop {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id()))?;
            let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
            if fields[0] == "Z" {
                break fields[11].parse::<f64>()? + fields[12].parse::<f64>()?;
            }
            peak_mib = process.memory("VmHWM").unwrap_or(peak_mib);
            sleep(Duration::from_millis(2));
        };
        let (seconds, status) = (began.elapsed().as_secs_f64(), process.0.wait()?);
        if !status.success() {
            return Err(format!("{command:?}: {status}").into());
        }
        let requests = self.simulator.stats()["total"].as_f64().unwrap_or_default();
        Ok(Cost { seconds, requests, cpu: ticks / 100.0, peak_mib })
    }

    /// Makes `resources` the whole manifest.
    pub(crate) fn declare(&self, resources: Value) -> Fallible<()> {
        self.write("bench.json", &json!({"stack": "bench", "resources": resources}).to_string())
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> Fallible<()> {
        Ok(std::fs::write(self.folder.path().join(name), text)?)
    }

    /// Writes a config with `store` as its `[store]`. With a file, the variables no longer name the provider.
    pub(crate) fn configure_store(&self, store: &str) -> Fallible<()> {
        let provider = format!("type = 'hetzner'\nendpoint = '{}'\ntoken = '{TOKEN}'", self.server.url());
        self.write("drover.toml", &format!("[store]\n{store}\n[providers.cloud]\n{provider}"))
    }

    /// Starts `drover run`, and waits for its first listing.
    pub(crate) fn supervise(&self) -> Fallible<Process> {
        let supervisor = Process(self.command("run").stderr(Stdio::null()).spawn()?);
        let began = Instant::now();
        while !self.status().is_ok_and(|status| status["providers"][0]["starting"] == false) {
            if began.elapsed() > Duration::from_secs(30) {
                return Err("the supervisor does not start".into());
            }
            sleep(Duration::from_millis(50));
        }
        Ok(supervisor)
    }

    pub(crate) fn status(&self) -> Fallible<Value> {
        self.status_in(".drover")
    }

    /// That of the supervisor with this `state_dir`.
    pub(crate) fn status_in(&self, state_dir: &str) -> Fallible<Value> {
        let (mut socket, mut reply) =
            (UnixStream::connect(self.folder.path().join(state_dir).join("drover.sock"))?, String::new());
        socket.write_all(b"GET /v1/status HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut reply)?;
        Ok(serde_json::from_str(reply.split_once("\r\n\r\n").unwrap_or_default().1)?)
    }
}

/// It is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    /// A figure of Linux's about its memory, such as `VmHWM`, in MiB.
    pub(crate) fn memory(&self, figure: &str) -> Fallible<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find(|line| line.starts_with(figure)).ok_or("no such figure")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// What a command took.
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) requests: f64,
    /// Seconds in user and kernel mode, without those of the processes that it started.
    pub(crate) cpu: f64,
    pub(crate) peak_mib: f64,
}

/// How long idleness is watched.
pub(crate) const IDLE: Duration = Duration::from_secs(180);

/// The seconds until `condition` holds.
pub(crate) fn until(condition: impl Fn() -> bool) -> Fallible<f64> {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > Duration::from_secs(60) {
            return Err("it never happened".into());
        }
        sleep(Duration::from_millis(2));
    }
    Ok(began.elapsed().as_secs_f64())
}

pub(crate) fn is_listing(request: &str) -> bool {
    request.starts_with("GET") && request.matches('/').count() == 1
}

/// The requests an hour, as so many over [`IDLE`].
pub(crate) fn hourly(rig: &Rig) -> Fallible<f64> {
    rig.simulator.control(json!({"do": "reset_requests"}))?;
    sleep(IDLE);
    Ok(rig.simulator.requests().len() as f64 * 3600.0 / IDLE.as_secs_f64())
}

/// Something that `just bench` has installed.
pub(crate) fn tools(path: &str) -> Fallible<std::path::PathBuf> {
    let tools = std::env::var("DROVER_INTEROP_TOOLS").map_err(|_| "run this through `just bench`")?;
    Ok(std::path::Path::new(&tools).join(path))
}
