//! The real binary in a folder of its own, against simulators on loopback.

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use drover_sim::{Options, Server, Simulator};
use serde_json::Value;

use super::{Machines, TOKEN};

pub struct Sandbox {
    pub cloud: Simulator,
    pub office: Simulator,
    /// It is no provider unless a test makes it one.
    pub metal: Simulator,
    pub metal_server: Server,
    pub cloud_server: Server,
    pub office_server: Server,
    folder: tempfile::TempDir,
    pub runtime: tokio::runtime::Runtime,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with_task_time(Duration::ZERO)
    }

    pub fn with_task_time(task_time: Duration) -> Self {
        Self::with(|options| options.task_time = task_time)
    }

    pub fn with(tune: impl FnOnce(&mut Options)) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let mut options = Options::new(TOKEN);
        options.task_time = Duration::ZERO;
        tune(&mut options);
        let (cloud, office) = (Simulator::hetzner(&options), Simulator::proxmox(&options));
        let listen = |simulator: &Simulator, tls| {
            runtime.block_on(simulator.listen((Ipv4Addr::LOCALHOST, 0).into(), tls)).unwrap()
        };
        let (cloud_server, office_server) = (listen(&cloud, false), listen(&office, true));
        let metal = Simulator::metal(&options);
        let sandbox = Self {
            metal_server: listen(&metal, false),
            metal,
            cloud,
            office,
            cloud_server,
            office_server,
            folder: tempfile::tempdir().unwrap(),
            runtime,
        };
        sandbox.write("ca.pem", sandbox.office_server.ca_pem().unwrap());
        sandbox.configure(&format!("token = \"{TOKEN}\"\nca_file = \"ca.pem\""));
        sandbox
    }

    /// Writes `drover.toml`. The Proxmox provider's other settings, `office`, start on line 9.
    pub fn configure(&self, office: &str) {
        let (cloud_url, office_url) = (self.cloud_server.url(), self.office_server.url());
        let cloud = format!(
            "[providers.cloud]\ntype = \"hetzner\"\nendpoint = \"{cloud_url}\"\ntoken = \"{TOKEN}\"\n"
        );
        self.write(
            "drover.toml",
            format!(
                "{cloud}\n[providers.office]\ntype = \"proxmox\"\nendpoint = \"{office_url}\"\n{office}\n"
            ),
        );
    }

    /// Another machine's folder, with the same config.
    pub fn twin(&self) -> Self {
        let twin = Self::new();
        let shared =
            ["drover.toml", "ca.pem", "kubeconfig"].into_iter().filter(|name| self.path(name).exists());
        shared.for_each(|name| twin.write(name, self.read(name)));
        twin
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into_owned()
    }

    pub fn append(&self, name: &str, text: &str) {
        self.write(name, self.read(name) + text + "\n");
    }

    /// `drover` with these words, in an empty environment. Leading `NAME=value` words set variables.
    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drover"));
        command
            .current_dir(self.folder.path())
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut words = line.split_whitespace().peekable();
        while let Some((name, value)) =
            words.next_if(|word| word.contains('=')).and_then(|word| word.split_once('='))
        {
            command.env(name, value);
        }
        command.args(words);
        command
    }

    pub fn run(&self, line: &str) -> Output {
        Output::of(self.spawn(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Output {
        self.run(line).exits(0)
    }

    pub fn writes(&self) -> Vec<String> {
        [self.cloud.writes(), self.office.writes()].concat()
    }

    /// Waits until `condition` holds, or `child` has ended.
    pub fn wait_until(&self, child: &mut Child, condition: impl Fn(&Self) -> bool) {
        for _ in 0..120_000 {
            if condition(self) || child.try_wait().unwrap().is_some() {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        panic!("the condition never held");
    }
}
