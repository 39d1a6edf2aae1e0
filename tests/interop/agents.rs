//! Real Nomad on loopback: a server, and a client for each simulated machine.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::TcpListener,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command},
    time::Duration,
};

use serde_json::{Value, json};

use super::{succeed, tool};
use crate::support::*;

const NOBODY: u32 = 65534;
/// The name of a client that is no pool's machine.
pub const STATIC: &str = "static";

pub struct Agents {
    pub url: String,
    /// With ACLs, the management token.
    pub token: String,
    /// What is added to the config of the next clients, by their server's type. `meta` adds to theirs.
    pub traits: BTreeMap<&'static str, Value>,
    /// Whether clients cannot reach the server. They are then stopped where they stand, and no new one joins.
    is_link_down: bool,
    rpc: u16,
    server: Option<Child>,
    clients: BTreeMap<String, Child>,
    http: reqwest::blocking::Client,
    /// Where agents dial Consul even when told not to use it. Nothing is accepted there.
    consul: TcpListener,
    /// Short, since a CSI plugin's socket is inside.
    pub folder: tempfile::TempDir,
}

/// Ports that were free a moment ago.
pub fn ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port())
}

impl Agents {
    fn new() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let agents = Self {
            url: String::new(),
            token: String::new(),
            traits: BTreeMap::new(),
            is_link_down: false,
            rpc: 0,
            server: None,
            clients: BTreeMap::new(),
            http: reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            consul: TcpListener::bind("127.0.0.1:0").unwrap(),
            folder: tempfile::Builder::new().prefix("n").tempdir_in("/tmp").unwrap(),
        };
        if agents.folder.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(agents.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // That user may have no way into the checkout.
        let (program, copy) = (tool("nomad/bin/nomad"), agents.folder.path().join("nomad"));
        fs::hard_link(&program, &copy).or_else(|_| fs::copy(&program, &copy).map(drop)).unwrap();
        agents
    }

    /// Never as root, since clients would then change the host's cgroups.
    fn nomad(&self) -> Command {
        let (mut command, owner) =
            (Command::new(self.folder.path().join("nomad")), self.folder.path().metadata().unwrap());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("CHECKPOINT_DISABLE", "1");
        command
            .env("HOME", self.folder.path())
            .current_dir(self.folder.path())
            .uid(owner.uid())
            .gid(owner.gid());
        command
    }

    /// Returns it, with its HTTP and RPC ports.
    fn agent(&self, name: &str, mut config: Value) -> (Child, u16, u16) {
        let [http, rpc, serf] = ports();
        let path = self.folder.path().join(http.to_string());
        let common = json!({
            "name": name, "data_dir": path, "bind_addr": "127.0.0.1", "disable_update_check": true, "log_level": "warn",
            "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
            "ports": {"http": http, "rpc": rpc, "serf": serf},
            "consul": {"address": self.consul.local_addr().unwrap().to_string(), "timeout": "100ms", "auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
        });
        config.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        if let Some(client) = config.get_mut("client") {
            client["alloc_mounts_dir"] = json!(path.join("mounts"));
        }
        let file = self.folder.path().join(format!("{name}.json"));
        fs::write(&file, config.to_string()).unwrap();
        let log = || File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        (
            self.nomad().arg("agent").arg("-config").arg(file).stdout(log()).stderr(log()).spawn().unwrap(),
            http,
            rpc,
        )
    }

    fn serve(&mut self, scheme: &str, mut config: Value) {
        config["server"] = json!({"enabled": true, "bootstrap_expect": 1, "heartbeat_grace": "8s", "min_heartbeat_ttl": "2s"});
        let (server, http, rpc) = self.agent("server", config);
        (self.server, self.url, self.rpc) = (Some(server), format!("{scheme}://127.0.0.1:{http}"), rpc);
    }

    pub fn start() -> Self {
        let mut agents = Self::new();
        agents.serve("http", json!({}));
        eventually("Nomad has a leader", || agents.try_call("GET /nodes", Value::Null));
        agents
    }

    /// With ACLs, and TLS that asks for a certificate. Returns also the variables that reach it, without a token.
    pub fn guarded() -> (Self, Vec<(&'static str, String)>) {
        let mut agents = Self::new();
        for line in ["ca create", "cert create -server", "cert create -cli"] {
            succeed(agents.nomad().arg("tls").args(line.split(' ')));
        }
        let folder = agents.folder.path().to_owned();
        let file = |name: &str| folder.join(name).display().to_string();
        let tls = json!({
            "http": true, "rpc": true, "verify_https_client": true, "ca_file": file("nomad-agent-ca.pem"),
            "cert_file": file("global-server-nomad.pem"), "key_file": file("global-server-nomad-key.pem"),
        });
        agents.serve("https", json!({"tls": tls, "acl": {"enabled": true}}));
        let variables = vec![
            ("NOMAD_ADDR", agents.url.clone()),
            ("NOMAD_CACERT", file("nomad-agent-ca.pem")),
            ("NOMAD_CLIENT_CERT", file("global-cli-nomad.pem")),
            ("NOMAD_CLIENT_KEY", file("global-cli-nomad-key.pem")),
            ("NOMAD_TLS_SERVER_NAME", "server.global.nomad".to_owned()),
        ];
        agents.token = eventually("ACLs are set up", || agents.secret(&variables, "acl bootstrap -json"));
        (agents, variables)
    }

    /// Runs a command of Nomad's own, and returns the secret of the token that it prints, if it does.
    pub fn secret(&self, variables: &[(&str, String)], line: &str) -> Option<String> {
        let output = self
            .nomad()
            .envs(variables.iter().cloned())
            .env("NOMAD_TOKEN", &self.token)
            .args(line.split(' '))
            .output()
            .unwrap();
        Some(serde_json::from_slice::<Value>(&output.stdout).ok()?["SecretID"].as_str()?.to_owned())
    }

    /// Its table in `drover.toml`.
    pub fn provider(&self) -> String {
        format!("[providers.nomad]\ntype = \"nomad\"\nendpoint = \"{}\"", self.url)
    }

    fn try_call(&self, request: &str, body: Value) -> Option<Value> {
        let (method, path) = request.split_once(' ').unwrap();
        let request = self.http.request(method.parse().unwrap(), format!("{}/v1{path}", self.url));
        let request = if body.is_null() { request } else { request.json(&body) };
        request.send().ok()?.error_for_status().ok()?.json().ok()
    }

    #[track_caller]
    pub fn call(&self, request: &str, body: Value) -> Value {
        self.try_call(request, body).expect(request)
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.call(&format!("GET {path}"), Value::Null).as_array().cloned().unwrap_or_default()
    }

    pub fn running(&self) -> Vec<Value> {
        self.list("/allocations").into_iter().filter(|one| one["ClientStatus"] == "running").collect()
    }

    /// Submits a job of one task, to which `task` adds.
    pub fn submit(&self, id: &str, kind: &str, count: u32, task: Value) {
        self.submit_group(id, kind, json!({"Count": count}), task);
    }

    /// So too, with the group's own fields.
    pub fn submit_group(&self, id: &str, kind: &str, mut group: Value, task: Value) {
        let mut all = json!({"Name": "task", "Driver": "raw_exec", "LogConfig": {"Disabled": true}, "Resources": {"CPU": 100, "MemoryMB": 3000}, "Config": {"command": "/bin/sleep", "args": ["600"]}});
        all.as_object_mut().unwrap().extend(task.as_object().unwrap().clone());
        group["Name"] = json!("main");
        group["Tasks"] = json!([all]);
        self.call(
            "POST /jobs",
            json!({"Job": {"ID": id, "Type": kind, "Datacenters": ["*"], "TaskGroups": [group]}}),
        );
    }

    /// The folder of a running allocation.
    pub fn folder_of(&self, allocation: &Value) -> PathBuf {
        let node = self.call(&format!("GET /node/{}", allocation["NodeID"].as_str().unwrap()), Value::Null);
        let port = node["HTTPAddr"].as_str().unwrap().rsplit(':').next().unwrap();
        self.folder.path().join(port).join("alloc").join(allocation["ID"].as_str().unwrap())
    }

    pub fn set_link_down(&mut self, is_down: bool) {
        self.is_link_down = is_down;
        for client in self.clients.values() {
            succeed(
                Command::new("kill")
                    .arg(if is_down { "-STOP" } else { "-CONT" })
                    .arg(client.id().to_string()),
            );
        }
    }

    pub fn join(&mut self, name: &str) {
        self.join_with(name, &json!({}));
    }

    /// Starts a client, to whose config `traits` adds.
    pub fn join_with(&mut self, name: &str, traits: &Value) {
        // The cloud fingerprinters would ask metadata addresses.
        let options = json!({"driver.allowlist": "raw_exec", "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"});
        let mut client = json!({
            "enabled": true, "servers": [format!("127.0.0.1:{}", self.rpc)], "node_class": "worker", "network_interface": "lo",
            "cpu_total_compute": 4000, "memory_total_mb": 4000, "meta": {"server": name}, "options": options,
        });
        client.as_object_mut().unwrap().extend(traits.as_object().unwrap().clone());
        client["meta"]["server"] = json!(name);
        let (child, ..) = self.agent(
            name,
            json!({"client": client, "plugin": [{"raw_exec": [{"config": [{"enabled": true}]}]}]}),
        );
        self.clients.insert(name.to_owned(), child);
    }

    /// Keeps a client running for each machine, for so many seconds.
    pub fn pass(&mut self, sandbox: &Sandbox, seconds: u64) {
        let began = tokio::time::Instant::now();
        self.until(sandbox, "the time has passed", |_| began.elapsed().as_secs() >= seconds);
    }

    /// Keeps a client running for each machine, until `condition` holds. No machine may go while its node has work.
    #[track_caller]
    pub fn until(&mut self, sandbox: &Sandbox, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        for _ in 0..1800 {
            let machines = [sandbox.cloud.machines(), sandbox.office.machines()].concat();
            let running = machines
                .iter()
                .filter(|machine| machine["status"] == "running" || machine["running"] == true);
            let names: Vec<&str> = running
                .filter_map(|machine| machine["name"].as_str().or(machine["config"]["name"].as_str()))
                .collect();
            let is_gone = |name: &String, _: &mut Child| name != STATIC && !names.contains(&name.as_str());
            for (name, mut client) in self.clients.extract_if(.., is_gone).collect::<Vec<_>>() {
                let _ = (client.kill(), client.wait());
                assert!(
                    !self.running().iter().any(|one| one["NodeName"] == *name),
                    "{name} went with work on it"
                );
                // Until it was killed it could register again, which no deleted machine does.
                for node in self
                    .list("/nodes")
                    .iter()
                    .filter(|node| node["Name"] == *name && node["SchedulingEligibility"] == "eligible")
                {
                    self.try_call(&format!("POST /node/{}/purge", node["ID"].as_str().unwrap()), Value::Null);
                }
            }
            for name in names {
                if !self.clients.contains_key(name) && !self.is_link_down {
                    let server = machines.iter().find(|machine| machine["name"] == name);
                    let traits = server.and_then(|server| self.traits.get(server["server_type"].as_str()?));
                    self.join_with(name, &traits.cloned().unwrap_or(json!({})));
                }
            }
            if condition(self) {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        let log = |path| fs::read_to_string(path).unwrap_or_default();
        panic!(
            "it never came to be that {what}\n{}\n{}",
            log(self.folder.path().join("log")),
            log(sandbox.path("run.log"))
        );
    }
}

impl Drop for Agents {
    /// Tasks outlive their client, so they are stopped first.
    fn drop(&mut self) {
        if self.is_link_down {
            self.set_link_down(false);
        }
        let list = |path: &str| {
            self.try_call(path, Value::Null).and_then(|list| list.as_array().cloned()).unwrap_or_default()
        };
        if !self.clients.is_empty() {
            list("GET /jobs").iter().for_each(|job| {
                drop(self.try_call(
                    &format!("DELETE /job/{}", job["ID"].as_str().unwrap_or_default()),
                    Value::Null,
                ))
            });
            let is_busy = || {
                list("GET /allocations")
                    .iter()
                    .any(|one| one["ClientStatus"] == "running" || one["ClientStatus"] == "pending")
            };
            (0..300).take_while(|_| is_busy()).for_each(|_| std::thread::sleep(Duration::from_millis(100)));
        }
        for agent in self.clients.values_mut().chain(&mut self.server) {
            let _ = (agent.kill(), agent.wait());
        }
    }
}
