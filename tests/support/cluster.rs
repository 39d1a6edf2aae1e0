//! A world whose machines become Nomad nodes.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use drover_actors::Error;
use drover_pools::{PoolStatus, Scale};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Machines, World, stack};

pub const CLOUD: &str =
    "{ kind: hetzner.server, spec: { server_type: cx23, image: ubuntu-24.04, location: fsn1 } }";
pub const OFFICE: &str =
    "{ kind: proxmox.vm, max: 2, spec: { node: pve1, template: 9000, cores: 2, memory: 4096 } }";
/// From running to joining.
const BOOT: Duration = Duration::from_secs(20);

/// A manifest with the pool `workers`. `spec` is YAML flow pairs, which override a pool of up to five servers.
pub fn pool(spec: &str) -> String {
    let defaults = format!("max: 5, nomad: {{ node_class: worker }}, sources: [{CLOUD}]");
    stack(&[format!("  workers: {{ kind: drover.pool, spec: {{ <<: {{ {defaults} }}, {spec} }} }}\n")])
}

#[derive(Default)]
pub struct Clients {
    /// How many of the next machines never join.
    pub duds: usize,
    /// What the next nodes have, as fields of the simulator's `join` command, by their server's type.
    pub traits: BTreeMap<&'static str, Value>,
    /// The jobs and the data that were still on a node when its machine went.
    pub cut_off: Vec<Value>,
    /// The most machines that there have been at once.
    pub peak: usize,
}

impl World {
    pub fn add_nomad(&mut self) {
        self.has_nomad = true;
        self.restart();
    }

    /// Restarts as a supervisor with Nomad. From now on each machine that runs joins it.
    pub fn cluster(&mut self) -> Rc<RefCell<Clients>> {
        self.has_nomad = true;
        self.supervise();
        let (clients, [cloud, office, nomad]) = (
            Rc::new(RefCell::new(Clients::default())),
            [&self.cloud, &self.office, &self.nomad].map(Clone::clone),
        );
        let shared = clients.clone();
        tokio::task::spawn_local(async move {
            let (mut booting, mut nodes) = (BTreeMap::<String, Option<Instant>>::new(), Vec::new());
            loop {
                let machines = [cloud.machines(), office.machines()].concat();
                let name = |machine: &Value| {
                    machine["name"]
                        .as_str()
                        .or(machine["config"]["name"].as_str())
                        .unwrap_or_default()
                        .to_owned()
                };
                let names: Vec<String> = machines.iter().map(name).collect();
                {
                    let clients = &mut *shared.borrow_mut();
                    clients.peak = clients.peak.max(names.len());
                    for machine in machines
                        .iter()
                        .filter(|machine| machine["status"] == "running" || machine["running"] == true)
                    {
                        let due = booting.entry(name(machine)).or_insert_with(|| {
                            let dud = clients.duds > 0;
                            clients.duds -= usize::from(dud);
                            (!dud).then(|| Instant::now() + BOOT)
                        });
                        if due.take_if(|due| *due <= Instant::now()).is_some() {
                            let traits =
                                clients.traits.get(machine["server_type"].as_str().unwrap_or_default());
                            let mut join = traits.cloned().unwrap_or(json!({}));
                            join["do"] = json!("join");
                            join["name"] = json!(name(machine));
                            nomad.order(join);
                        }
                    }
                    // As they were a moment ago, since a node is purged soon after its machine goes.
                    for node in nodes.iter().filter(|node: &&Value| {
                        node["status"] != "down" && !names.iter().any(|name| node["name"] == **name)
                    }) {
                        let name = node["name"].as_str().unwrap();
                        if booting.remove(name).is_some() {
                            // A drain may have ended since that moment, and just before the delete.
                            let now = nomad.all("nodes").into_iter().find(|now| now["id"] == node["id"]);
                            for list in ["jobs", "holds"] {
                                clients
                                    .cut_off
                                    .extend(now.as_ref().unwrap_or(node)[list].as_array().unwrap().clone());
                            }
                            let _ = nomad.control(json!({"do": "node", "name": name, "status": "down"}));
                        }
                    }
                }
                nodes = nomad.state()["nodes"].as_array().unwrap().clone();
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        clients
    }

    /// Submits a job, by default a service of which one allocation fills most of a node.
    pub fn job(&self, id: &str, count: u32, mut more: Value) {
        (more["do"], more["id"], more["count"]) = ("job".into(), id.into(), count.into());
        self.nomad.order(more);
    }

    pub fn nodes(&self) -> Vec<Value> {
        self.nomad.state()["nodes"].as_array().unwrap().clone()
    }

    /// How many machines there are at Proxmox and at Hetzner.
    pub fn spread(&self) -> (usize, usize) {
        (self.office.machines().len(), self.cloud.machines().len())
    }

    pub async fn pool(&self) -> PoolStatus {
        self.pools.list().await.unwrap().remove(0)
    }

    pub async fn scale(&self, size: u32) -> Result<PoolStatus, Error> {
        self.request(Scale::new("workers", size)).await
    }

    pub async fn request(&self, scale: Scale) -> Result<PoolStatus, Error> {
        tokio::time::timeout(Duration::from_secs(7200), self.pools.scale(&scale))
            .await
            .expect("it never ends")
    }

    /// Applies a pool of `size` nodes that only changes by hand. `nomad` is YAML flow pairs.
    pub async fn fixed_pool(&mut self, size: u32, nomad: &str) -> String {
        let manifest = pool(&format!("nomad: {{ autoscale: false, {nomad} }}"));
        self.apply(&manifest).await;
        for size in 1..=size {
            self.scale(size).await.unwrap();
            self.until(60, |world| world.nodes().len() == size as usize).await;
        }
        manifest
    }

    /// Changes the node at position `at`, by fields of the simulator's `node` command.
    pub fn edit_node(&self, at: usize, mut fields: Value) {
        fields["do"] = json!("node");
        fields["name"] = self.nodes()[at]["name"].clone();
        self.nomad.order(fields);
    }

    /// Lets up to `seconds` pass, until `condition` holds.
    pub async fn until(&self, seconds: u64, condition: impl Fn(&Self) -> bool) {
        for _ in 0..seconds * 4 {
            if condition(self) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        panic!(
            "it did not come to be in {seconds}s: {}\n{}",
            json!(self.pools.list().await.unwrap()),
            self.nomad.state()
        );
    }

    pub async fn until_placed(&self) {
        self.until(200, |world| world.nomad.state()["queued"] == 0).await;
    }
}
