//! Makes a node of each server that runs, and silences it when its server or its link goes.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::checker::{Checker, text};
use crate::support::*;

const BOOT: Duration = Duration::from_secs(8);

fn client(server: &Value) -> Value {
    let (memory, meta) = match server["server_type"].as_str() {
        Some("cx23") => (3800, json!({"tier": "small", "server": server["name"]})),
        _ => (7600, json!({"tier": "large", "lan": "eth1", "server": server["name"]})),
    };
    json!({"do": "join", "name": server["name"], "memory": memory, "meta": meta, "host_volumes": ["data"]})
}

pub async fn run(checker: Checker) {
    loop {
        let (servers, nodes) = (checker.cloud.machines(), checker.nomad.all("nodes"));
        let running: Vec<&Value> = servers.iter().filter(|server| server["status"] == "running").collect();
        for server in &running {
            let (name, mut book) = (text(&server["name"]), checker.book());
            let booted = *book.boots.entry(name.clone()).or_insert_with(|| Instant::now() + BOOT);
            let can_join =
                booted <= Instant::now() && !book.is_link_down && !book.cut_off.contains_key(&name);
            if can_join && nodes.iter().all(|node| node["name"] != name) {
                drop(book);
                checker.nomad.order(client(server));
                checker.joined(&name);
            }
        }
        for node in &nodes {
            let is_running = running.iter().any(|server| server["name"] == node["name"]);
            let silence = checker.book().cut_off.get(&text(&node["name"])).copied();
            let status = if is_running { silence.unwrap_or("ready") } else { "down" };
            if node["status"] != status {
                if status == "ready" {
                    checker.book().joins.insert(text(&node["name"]), Instant::now());
                }
                checker.nomad.order(json!({"do": "node", "name": node["name"], "status": status}));
            }
        }
        checker.audit();
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
