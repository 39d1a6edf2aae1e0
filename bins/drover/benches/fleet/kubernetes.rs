//! The cloud controllers, against a real API server.

#[path = "../../../../tests/interop/kubernetes/server.rs"]
#[expect(clippy::unwrap_used, unreachable_pub, reason = "it is the tests' harness")]
mod server;

use std::{
    fs,
    process::Stdio,
    sync::{Arc, Mutex},
    thread::sleep,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{runtime::Runtime, time::Instant};

use self::server::{ApiServer, LEASE};
use crate::{
    APPLY, RUNS,
    rig::{Fallible, IDLE, Process, Rig, TOKEN, is_listing, tools, until},
    row,
};

/// So many servers, and an API server that is reached at `host`.
fn cluster(runtime: &Runtime, servers: u32, host: &str) -> Fallible<(Rig, ApiServer)> {
    let (rig, api) =
        (Rig::new(runtime, servers, Duration::ZERO)?, ApiServer::start(&tools("kubernetes/bin")?));
    rig.run(APPLY)?;
    fs::write(rig.folder.path().join("kubeconfig"), api.kubeconfig(host))?;
    Ok((rig, api))
}

/// One more replica, once some replica leads.
fn replica(rig: &Rig, api: &ApiServer, variables: &[(&str, &str)]) -> Fallible<Process> {
    let mut command = rig.command("run --kubeconfig kubeconfig");
    let process = Process(command.envs(variables.iter().copied()).stderr(Stdio::null()).spawn()?);
    until(|| !api.get(LEASE).is_null())?;
    sleep(Duration::from_secs(3));
    Ok(process)
}

fn until_initialised(api: &ApiServer) -> Fallible<f64> {
    until(|| {
        sleep(Duration::from_millis(200));
        api.get("/api/v1/nodes?limit=1&labelSelector=!node.kubernetes.io/instance-type")["items"][0].is_null()
    })
}

pub(crate) fn nodes(runtime: &Runtime) -> Fallible<bool> {
    crate::timed("500 Nodes join and are initialised", [Some(10.0), Some(30.0)], || {
        let (rig, api) = cluster(runtime, 500, "127.0.0.1")?;
        let _leader = replica(&rig, &api, &[])?;
        rig.simulator.control(json!({"do": "reset_requests"}))?;
        let (began, api) = (Instant::now(), &api);
        std::thread::scope(|scope| {
            for first in 0..10 {
                scope.spawn(move || {
                    (first..500)
                        .step_by(10)
                        .for_each(|at| drop(api.join(&format!("web-{at}"), true, &json!({}))))
                });
            }
        });
        until_initialised(api)?;
        Ok([began.elapsed().as_secs_f64(), rig.simulator.requests().len() as f64])
    })
}

pub(crate) fn unready(runtime: &Runtime) -> Fallible<bool> {
    let ((rig, api), plain) = (cluster(runtime, 50, "127.0.0.1")?, Rig::new(runtime, 50, Duration::ZERO)?);
    plain.run(APPLY)?;
    (0..50).for_each(|at| drop(api.join(&format!("web-{at}"), at >= 20, &json!({}))));
    let _processes = (plain.supervise()?, replica(&rig, &api, &[])?);
    until_initialised(&api)?;
    for rig in [&rig, &plain] {
        rig.simulator.control(json!({"do": "reset_requests"}))?;
    }
    sleep(IDLE);
    // The other kinds are listed so rarely that it is chance on which side of the window's edge they fall.
    let [with, without] = [&rig, &plain].map(|rig| {
        let requests = rig.simulator.requests();
        let counted = requests.iter().filter(|request| request.contains("/servers") || !is_listing(request));
        counted.count() as f64 * 3600.0 / IDLE.as_secs_f64()
    });
    row("50 servers and no cluster: requests an hour for servers", [without], None);
    let met = row("what 20 unready Nodes add: requests an hour", [with - without], Some(200.0));

    // Each machine but the first goes just after a listing, which is the worst moment.
    let servers = rig.simulator.state()["servers"].take();
    let remove = |at: usize| {
        let server =
            servers.as_array().into_iter().flatten().find(|server| server["name"] == format!("web-{at}"));
        rig.simulator.control(json!({"do": "remove", "id": server.ok_or("no such server")?["id"]}))?;
        until(|| {
            sleep(Duration::from_millis(50));
            api.get(&format!("/api/v1/nodes/web-{at}")).is_null()
        })
    };
    Ok(met
        & row(
            "a Node goes after its machine: seconds",
            (0..RUNS).map(remove).collect::<Fallible<Vec<_>>>()?,
            Some(30.0),
        ))
}

/// A failed machine leaves connections hanging, each action takes two seconds, and the replicas reach the API
/// server through the address itself.
pub(crate) fn failover(runtime: &Runtime) -> Fallible<bool> {
    const ADDRESS: &str = "127.19.0.100";
    let mut delays = [Vec::new(), Vec::new()];
    for with_leader in (0..RUNS * 2).map(|run| run % 2 == 1) {
        let (rig, api) = cluster(runtime, 3, ADDRESS)?;
        let (simulator, down) = (rig.simulator.clone(), Arc::new(Mutex::new(Value::Null)));
        let is_up = {
            let down = down.clone();
            move |id: &Value| !id.is_null() && down.lock().is_ok_and(|down| *down != *id)
        };
        let servers = simulator.state()["servers"].take();
        for (at, server) in servers.as_array().into_iter().flatten().enumerate() {
            let (id, address, is_up) = (server["id"].clone(), format!("127.19.0.{}", at + 1), is_up.clone());
            let public = json!({"ipv4": {"ip": address}, "ipv6": null, "firewalls": []});
            simulator.control(json!({"do": "edit", "id": id, "fields": {"public_net": public}}))?;
            api.relay(runtime, &address, true, move || is_up(&id));
            let role = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
            api.join(server["name"].as_str().unwrap_or_default(), true, &role);
        }
        let body = json!({"name": "api", "type": "ipv4", "server": servers[0]["id"]}).to_string();
        let request = http::Request::post("/v1/floating_ips")
            .header("authorization", format!("Bearer {TOKEN}"))
            .body(body.into())?;
        runtime.block_on(simulator.handle(request));
        simulator.control(json!({"do": "edit", "id": simulator.state()["floating_ips"][0]["id"], "fields": {"ip": ADDRESS}}))?;
        simulator.control(json!({"do": "task_time", "seconds": 2}))?;
        let holder = move || simulator.state()["floating_ips"][0]["server"].take();
        let (behind, was_up) = (holder.clone(), is_up.clone());
        api.relay(runtime, ADDRESS, true, move || was_up(&behind()));

        let tag = ("DROVER_KUBERNETES_EIP_TAG", "api");
        let mut leader = Some(replica(&rig, &api, &[tag])?);
        let _standby = replica(&rig, &api, &[tag, ("DROVER_STATE_DIR", "standby")])?;
        sleep(Duration::from_millis(fastrand::u64(0..2000)));
        *down.lock().map_err(|_| "a relay panicked")? = holder();
        leader.take_if(|_| with_leader);
        delays[usize::from(with_leader)].push(until(|| is_up(&holder()))?);
    }
    let [alone, with_leader] = delays;
    Ok(row("the address moves after its holder fails: seconds", alone, Some(10.0))
        & row("and when the leader dies with it: seconds", with_leader, Some(25.0)))
}
