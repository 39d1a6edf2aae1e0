//! What goes wrong at the providers, and what other people do there.

use drover_sim::Simulator;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    estate::{Asset, Sort},
    referee::Referee,
};
use crate::support::*;

const NODES: [&str; 3] = ["pve1", "pve2", "pve3"];
const EFFECTS: [&str; 7] =
    ["lose_reply", "lose_request", "arrive_late", "error", "error_after", "hang", "hang_after"];
const HETZNER_TASKS: [&str; 6] = [
    "create_server",
    "start_server",
    "delete_server",
    "change_server_type",
    "shutdown_server",
    "create_volume",
];
const PROXMOX_TASKS: [&str; 8] =
    ["vzcreate", "vzstart", "vzshutdown", "vzdestroy", "qmclone", "qmstart", "qmshutdown", "qmdestroy"];

impl Referee {
    fn command(&self, name: &str, simulator: &Simulator, command: Value) {
        self.note(format_args!("{name}: {command}"));
        simulator.order(command);
    }

    /// Arms one more fault.
    pub fn brew(&self, rng: &mut Rng) {
        let (estate, times) = (&self.estate, [1, 1, 2, 3, 12][rng.usize(..5)]);
        let at = rng.usize(..3);
        let (name, simulator) = (["cloud", "office", "metal"][at], estate.simulators()[at]);
        let request = rng.choice(["*", "GET *", "POST *", "POST *", "PUT *", "DELETE *"]);
        let mut fault = json!({"do": "fault", "request": request, "effect": "error", "skip": rng.u8(..4), "times": times});
        match (rng.u8(..16), name) {
            (..7, _) => {
                (fault["effect"], fault["status"]) =
                    (json!(rng.choice(EFFECTS)), json!(rng.choice([500, 502, 503, 504])))
            }
            (7, _) => (fault["status"], fault["code"]) = (429.into(), "rate_limit_exceeded".into()),
            (8, _) => (fault["status"], fault["code"]) = (403.into(), "forbidden".into()),
            (9 | 10, "cloud") => {
                fault = json!({"do": "fail_task", "task": rng.choice(HETZNER_TASKS), "times": times})
            }
            (9 | 10, "office") => {
                fault = json!({"do": "fail_task", "task": rng.choice(PROXMOX_TASKS), "times": times})
            }
            (9..=12, "metal") => fault = json!({"do": "fail_task", "task": "provision", "times": 1}),
            (11, "cloud") => fault = json!({"do": "quota", "remaining": rng.u8(..20)}),
            (12, "cloud") => fault = json!({"do": "sold_out", "server_types": ["cx23", "cx33"]}),
            (11, _) => fault = json!({"do": "node_down", "node": rng.choice(NODES), "down": true}),
            (12, _) => fault = json!({"do": "steal_ids", "times": rng.u8(1..3)}),
            (13, _) => fault = json!({"do": "task_time", "seconds": rng.choice([0.1, 2.0, 20.0])}),
            (14, _) => {
                self.book().stale = true;
                return self.note("lists are stale");
            }
            _ => {
                self.book().partial = true;
                return self.note("lists are partial");
            }
        }
        self.command(name, simulator, fault);
    }

    /// Ends all faults.
    pub fn calm(&self) {
        self.note("the faults end");
        let (estate, book) = (&self.estate, &mut *self.book());
        (book.stale, book.partial) = (false, false);
        estate.simulators().iter().for_each(|simulator| simulator.order(json!({"do": "clear_faults"})));
        estate.cloud.order(json!({"do": "sold_out", "server_types": []}));
        estate.office.order(json!({"do": "steal_ids", "times": 0}));
        NODES
            .iter()
            .for_each(|node| estate.office.order(json!({"do": "node_down", "node": node, "down": false})));
    }

    fn victim(&self, rng: &mut Rng, fits: impl Fn(&Asset) -> bool) -> Option<Asset> {
        rng.choice(self.ours().into_iter().filter(|asset| asset.is_up() && fits(asset)).collect::<Vec<_>>())
    }

    /// An outside change that leaves all ownership as it is, and so may come at any moment.
    pub fn meddle(&self, rng: &mut Rng) {
        let Some(asset) = self.victim(rng, |asset| asset.is_in("shop")) else { return };
        let command = match (asset.sort, rng.bool()) {
            (Sort::Server, _) => json!({"do": "edit", "fields": {"status": "off"}}),
            (Sort::Device, _) => json!({"do": "edit", "fields": {"description": "meddled"}}),
            (Sort::Volume, _) => json!({"do": "edit", "fields": {"name": "meddled"}}),
            (_, true) => json!({"do": "migrate", "node": rng.choice(NODES)}),
            (_, false) => json!({"do": "edit", "config": {"cores": "2"}}),
        };
        self.note(format_args!("someone changes {}: {command}", asset.address()));
        self.estate.order(&asset, command);
    }

    /// An outside change of who owns what. No API can tie a write to the mark that was read just before it, so
    /// these come only while no write is under way.
    pub fn usurp(&self, rng: &mut Rng) {
        let deed = rng.u8(..3);
        let fits =
            |asset: &Asset| deed == 0 || asset.is_in("shop") && (deed == 1 || asset.provider() == "office");
        let Some(asset) = self.victim(rng, fits) else { return };
        let estate = &self.estate;
        match deed {
            0 => estate.remove(&asset),
            1 => {
                estate.disown(&asset);
                self.book().disowned.insert(asset.id.clone());
            }
            _ => {
                estate.remove(&asset);
                estate.order(&asset, json!({"do": "add", "vm": asset.sort == Sort::Vm}));
            }
        }
        let verb = ["deletes", "takes the mark off", "reuses the ID of"][usize::from(deed)];
        self.note(format_args!("someone {verb} {} ({})", asset.address(), asset.key()));
    }

    /// Someone clones a guest or restores its backup under another ID. The copy stays to the end of the story.
    pub fn copy(&self, rng: &mut Rng) -> Option<(Asset, usize)> {
        let asset = self.victim(rng, |asset| asset.provider() == "office")?;
        let (vmid, unique) = (700 + self.book().copies.len(), rng.bool());
        let from = asset.id.parse::<u32>().ok();
        self.estate.office.order(json!({"do": "restore", "vmid": vmid, "from": from, "unique": unique}));
        self.book().copies.insert(format!("office/{vmid}"));
        let verb = if unique { "clones" } else { "restores" };
        self.note(format_args!("someone {verb} {} ({}) as {vmid}", asset.address(), asset.key()));
        Some((asset, vmid))
    }

    /// Someone copies a guest and deletes it. A clone of the copy then gets its ID, and so has a mark with that ID.
    pub fn succeed(&self, rng: &mut Rng) {
        let Some((asset, copy)) = self.copy(rng) else { return };
        if asset.mark.as_ref().is_some_and(|mark| mark.creating) {
            return;
        }
        self.estate.remove(&asset);
        self.estate.order(&asset, json!({"do": "restore", "from": copy, "unique": true}));
        let name = if asset.sort == Sort::Vm { "name" } else { "hostname" };
        self.estate.order(&asset, json!({"do": "edit", "config": {name: "heir"}}));
        self.book().copies.insert(asset.key());
        self.book().heirs.insert(asset.key());
        self.note(format_args!("someone deletes it, and clones {copy} as {}", asset.key()));
    }

    /// Takes down the node of one of our guests, after moving that off the node that it was made on.
    pub fn kill_a_node(&self, rng: &mut Rng) {
        let Some(asset) = self.victim(rng, |asset| asset.provider() == "office") else { return };
        let node = NODES[rng.usize(1..3)];
        self.estate.order(&asset, json!({"do": "migrate", "node": node}));
        self.command("office", &self.estate.office, json!({"do": "node_down", "node": node, "down": true}));
    }
}
