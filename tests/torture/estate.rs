//! What the providers really hold, read from the simulators and with none of Drover's code.

use drover_sim::Simulator;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Server,
    Volume,
    Container,
    Vm,
    Device,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mark {
    pub stack: String,
    pub address: String,
    pub protect: bool,
    /// Whether its create has yet to end.
    pub creating: bool,
}

/// A machine or a volume.
#[derive(Debug, Clone, PartialEq)]
pub struct Asset {
    pub sort: Sort,
    pub id: String,
    pub mark: Option<Mark>,
    /// Whether the field that only a replacement changes has its second value.
    pub reborn: bool,
    /// So too, for the field that changes in place.
    pub tuned: bool,
    pub status: String,
}

impl Asset {
    pub fn is_up(&self) -> bool {
        ["running", "active", "available"].contains(&&*self.status)
    }

    pub fn is_going(&self) -> bool {
        ["deleting", "deprovisioning", "destroyed"].contains(&&*self.status)
    }

    pub fn is_in(&self, stack: &str) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.stack == stack)
    }

    pub fn address(&self) -> &str {
        self.mark.as_ref().map_or("", |mark| &mark.address)
    }

    pub fn provider(&self) -> &'static str {
        match self.sort {
            Sort::Server | Sort::Volume => "cloud",
            Sort::Container | Sort::Vm => "office",
            Sort::Device => "metal",
        }
    }

    /// Unique across the providers.
    pub fn key(&self) -> String {
        format!("{}/{}", self.provider(), self.id)
    }
}

#[derive(Clone)]
pub struct Estate {
    pub cloud: Simulator,
    pub office: Simulator,
    pub metal: Simulator,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn mark(value: impl Fn(&str) -> Option<String>) -> Option<Mark> {
    Some(Mark {
        stack: value("stack")?,
        address: value("address")?,
        protect: value("protect").is_some(),
        creating: value("creating").is_some(),
    })
}

fn labelled(sort: Sort, item: &Value, reborn: bool, tuned: bool) -> Asset {
    let mark = mark(|key| item["labels"].get(format!("drover/{key}")).map(text));
    Asset { sort, id: text(&item["id"]), mark, reborn, tuned, status: text(&item["status"]) }
}

fn guest(item: &Value) -> Asset {
    let (config, sort) = (&item["config"], if item["type"] == "lxc" { Sort::Container } else { Sort::Vm });
    let words = config["description"].as_str().unwrap_or_default().split_whitespace();
    let status = if item["running"] == true { "running" } else { "stopped" };
    Asset {
        sort,
        id: text(&item["vmid"]),
        mark: mark(|key| {
            words.clone().find_map(|word| word.strip_prefix(&format!("{key}=")).map(str::to_owned))
        }),
        reborn: match sort {
            Sort::Container => config["unprivileged"] != "1",
            _ => config["scsi0"].as_str().is_some_and(|disk| disk.starts_with("local-lvm:")),
        },
        tuned: config["cores"] == "3",
        status: config["lock"].as_str().filter(|lock| *lock != "backup").unwrap_or(status).to_owned(),
    }
}

fn device(item: &Value) -> Asset {
    let tags = item["tags"].as_array().unwrap().iter().map(text);
    Asset {
        sort: Sort::Device,
        id: text(&item["id"]),
        mark: mark(|key| {
            tags.clone().find_map(|tag| tag.strip_prefix(&format!("drover/{key}=")).map(str::to_owned))
        }),
        reborn: item["operating_system"]["slug"] == "debian_12",
        tuned: item["description"] == "tuned",
        status: text(&item["state"]),
    }
}

impl Estate {
    pub fn assets(&self) -> Vec<Asset> {
        let cloud = self.cloud.state();
        let all = |collection: &str| cloud[collection].as_array().unwrap().iter();
        let servers = all("servers").map(|one| {
            let reborn = one["image"] == "debian-13"
                || one["user_data"].as_str().is_some_and(|data| data.ends_with("-2"));
            labelled(Sort::Server, one, reborn, one["server_type"] == "cx33")
        });
        let volumes = all("volumes").map(|one| {
            labelled(Sort::Volume, one, one["location"]["name"] == "nbg1", one["labels"]["tuned"] == "true")
        });
        let (guests, devices) = (self.office.machines(), self.metal.machines());
        servers.chain(volumes).chain(guests.iter().map(guest)).chain(devices.iter().map(device)).collect()
    }

    pub fn simulators(&self) -> [&Simulator; 3] {
        [&self.cloud, &self.office, &self.metal]
    }

    /// Gives `command` about `asset` to its simulator.
    pub fn order(&self, asset: &Asset, mut command: Value) {
        let number = json!(asset.id.parse::<u64>().ok());
        let (simulator, key, id) = match asset.provider() {
            "cloud" => (&self.cloud, "id", number),
            "office" => (&self.office, "vmid", number),
            _ => (&self.metal, "id", json!(asset.id)),
        };
        command[key] = id;
        simulator.order(command);
    }

    pub fn remove(&self, asset: &Asset) {
        self.order(asset, json!({"do": "remove"}));
    }

    /// Takes the mark off, as someone who wants it for themselves would.
    pub fn disown(&self, asset: &Asset) {
        self.order(
            asset,
            match asset.provider() {
                "cloud" => json!({"do": "edit", "fields": {"labels": {}}}),
                "office" => json!({"do": "edit", "config": {"description": "mine now"}}),
                _ => json!({"do": "edit", "fields": {"tags": []}}),
            },
        );
    }
}
