//! Pools, waits and the autoscaler's plugin.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use drover_sim::{Options, Simulator};
use serde_json::{Value, json};
use tokio::{runtime::Runtime, time::Instant};

use crate::{
    rig::{Fallible, IDLE, Process, Rig, TOKEN, hourly, is_listing, tools, until},
    row,
};

fn port() -> Fallible<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

fn tool(rig: &Rig, path: &str, line: &str) -> Fallible<Process> {
    let mut command = Command::new(tools(path)?);
    command
        .args(line.split(' '))
        .current_dir(&rig.folder)
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
        .env("CHECKPOINT_DISABLE", "1")
        .env("TMPDIR", rig.folder.path())
        .env("HCLOUD_ENDPOINT", rig.server.url());
    Ok(Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
}

/// A real Nomad server, with no client.
fn nomad(rig: &mut Rig) -> Fallible<Process> {
    let (http, here) = (port()?, "127.0.0.1");
    let config = json!({
        "data_dir": rig.folder.path().join("nomad"), "bind_addr": here, "disable_update_check": true,
        "advertise": {"http": here, "rpc": here, "serf": here}, "ports": {"http": http, "rpc": port()?, "serf": port()?},
        "consul": {"address": format!("{here}:{}", port()?), "auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
        "server": {"enabled": true, "bootstrap_expect": 1},
    });
    fs::write(rig.folder.path().join("nomad.json"), config.to_string())?;
    let server = tool(rig, "nomad/bin/nomad", "agent -config nomad.json")?;
    rig.nomad = Some(format!("http://{here}:{http}"));
    until(|| rig.run("ls --provider nomad").is_ok())?;
    Ok(server)
}

pub(crate) fn pools(runtime: &Runtime) -> Fallible<bool> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let source = json!({"kind": "hetzner.server", "spec": {"server_type": "cx23", "image": "ubuntu-24.04"}});
    let pool = json!({"kind": "drover.pool", "spec": {"max": 5, "nomad": {}, "sources": [source]}});
    let task = json!({"Name": "t", "Driver": "exec", "Config": {"command": "true"}, "Resources": {"MemoryMB": 3000}});
    let job = json!({"Job": {"ID": "web", "TaskGroups": [{"Name": "g", "Count": 2, "Tasks": [task]}]}});
    let (mut delays, mut last) = (Vec::new(), None);
    for _ in 0..5 {
        let mut rig = Rig::new(runtime, 2, Duration::ZERO)?;
        let processes = (nomad(&mut rig)?, rig.supervise()?);
        fs::write(
            rig.folder.path().join("pool.json"),
            json!({"stack": "pool", "resources": {"workers": pool}}).to_string(),
        )?;
        rig.run("apply --yes -f pool.json")?;
        sleep(Duration::from_millis(fastrand::u64(1000..3000)));
        let began = Instant::now();
        http.post(format!("{}/v1/jobs", rig.nomad.as_deref().unwrap_or_default()))
            .json(&job)
            .send()?
            .error_for_status()?;
        until(|| rig.simulator.requests().iter().any(|request| request == "POST /servers"))?;
        delays.push(began.elapsed().as_secs_f64());
        last = Some((processes, rig));
    }
    let met = row("a job on an empty pool to the create request: seconds", delays, Some(2.0));

    // Side by side: two servers of a pool, and two that are declared one by one.
    let (_processes, pooled) = last.ok_or("there was no run")?;
    let plain = Rig::new(runtime, 2, Duration::ZERO)?;
    plain.run(crate::APPLY)?;
    let _supervisor = plain.supervise()?;
    sleep(Duration::from_secs(10));
    plain.simulator.control(json!({"do": "reset_requests"}))?;
    let with = hourly(&pooled)?;
    let without = plain.simulator.requests().len() as f64 * 3600.0 / IDLE.as_secs_f64();
    row("idle supervisor with no pool: requests an hour", [without], None);
    row("idle supervisor with a pool: requests an hour", [with], None);
    // Listings are spread at random, so what counts is any request that is not one.
    let others = pooled.simulator.requests().iter().filter(|request| !is_listing(request)).count();
    Ok(met & row("of those, requests other than discovery's listings", [others as f64], Some(0.0)))
}

/// Against the model of Nomad, in which a plugin's change wakes no blocking query.
pub(crate) fn waits(runtime: &Runtime) -> Fallible<bool> {
    let (mut rig, nomad) = (Rig::new(runtime, 0, Duration::ZERO)?, Simulator::nomad(&Options::new("")));
    let server = runtime.block_on(nomad.listen((Ipv4Addr::LOCALHOST, 0).into(), false))?;
    rig.nomad = Some(server.url().to_owned());
    let plugin = |healthy: u32| -> Value {
        json!({"do": "plugin", "id": "csi", "reply": {"ID": "csi", "NodesExpected": 1, "NodesHealthy": healthy}})
    };
    let mut delays = Vec::new();
    for _ in 0..10 {
        nomad.control(plugin(0))?;
        let mut waiting =
            rig.command("wait nomad.csi_plugin csi --timeout 1m").stdout(Stdio::null()).spawn()?;
        sleep(Duration::from_millis(fastrand::u64(1000..2000)));
        nomad.control(plugin(1))?;
        let began = Instant::now();
        delays
            .push(waiting.wait()?.success().then(|| began.elapsed().as_secs_f64()).ok_or("the wait failed")?);
    }
    Ok(row("a plugin turning healthy to the end of the wait: seconds", delays, Some(2.0)))
}

pub(crate) fn autoscaler(runtime: &Runtime) -> Fallible<bool> {
    let mut rig = Rig::new(runtime, 0, Duration::ZERO)?;
    let _nomad = nomad(&mut rig)?;
    rig.run(crate::APPLY)?;
    let (folder, address) = (rig.folder.path(), rig.nomad.as_deref().unwrap_or_default());
    ["plugins", "policies"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
    fs::copy(
        Path::new(env!("CARGO_BIN_EXE_drover")).with_file_name("hcloud-server"),
        folder.join("plugins/hcloud-server"),
    )?;
    let target = json!({"hcloud-server": {"driver": "hcloud-server", "config": {"hcloud_token": TOKEN}}});
    let agent = json!({"http": {"bind_address": "127.0.0.1", "bind_port": port()?}, "nomad": {"address": address}, "target": target});
    fs::write(folder.join("agent.json"), agent.to_string())?;
    let keys = json!({"node_class": "worker", "hcloud_group_id": "workers", "hcloud_location": "fsn1", "hcloud_ssh_keys": "key", "hcloud_user_data": "#cloud-config"});
    let policy = json!({"check": {"fixed": {"strategy": {"fixed-value": {"value": 2}}}}, "target": {"hcloud-server": keys}});
    fs::write(
        folder.join("policies/workers.json"),
        json!({"scaling": {"workers": {"enabled": true, "max": 5, "policy": policy}}}).to_string(),
    )?;
    let _autoscaler = tool(
        &rig,
        "go/nomad-autoscaler",
        "agent -config agent.json -policy-dir policies -plugin-dir plugins",
    )?;
    until(|| rig.simulator.state()["servers"][1]["status"] == "running")?;
    sleep(Duration::from_secs(5));
    Ok(row("the autoscaler's plugin, idle: requests an hour", [hourly(&rig)?], Some(400.0)))
}
