//! Devices, and what they can be.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Outcome, Project, Refusal, addresses::show_assignment, copy, each, includes, invalid};
use crate::{control::Faults, wire::Call};

pub(super) const METROS: [&str; 5] = ["am", "da", "fr", "ny", "sv"];
pub(super) const SYSTEMS: [&str; 5] =
    ["ubuntu_22_04", "ubuntu_24_04", "debian_12", "flatcar_stable", "custom_ipxe"];
const EDITABLE: [&str; 7] =
    ["hostname", "description", "tags", "userdata", "customdata", "locked", "billing_cycle"];

/// The prices are made up.
pub(super) fn plans() -> [Value; 3] {
    [("c3.small.x86", 8, 32, 0.5), ("c3.medium.x86", 24, 64, 1.5), ("m3.large.x86", 32, 256, 3.0)].map(|(slug, cores, memory, price)| {
        let specs = json!({"cpus": [{"count": 1, "type": format!("Simulated {cores}-Core Processor")}], "memory": {"total": format!("{memory}GB")}});
        json!({"slug": slug, "specs": specs, "pricing": {"hour": price}})
    })
}

/// The metro and the facility that `body` asks for. A facility's code is its metro's and a number.
pub(super) fn place(body: &Value) -> Result<(Value, Value), Refusal> {
    let facility = body["facility"].as_str().or(body["facility"][0].as_str());
    let metro =
        body["metro"].as_str().or(facility.map(|code| code.trim_end_matches(|c: char| c.is_ascii_digit())));
    match metro.filter(|metro| METROS.contains(metro)) {
        _ if facility.is_some() && !body["metro"].is_null() => {
            Err(invalid("metro and facility are mutually exclusive"))
        }
        Some(metro) => {
            Ok((json!({"code": metro}), json!({"code": facility.unwrap_or(&format!("{metro}11"))})))
        }
        None => Err(invalid("a valid metro or facility is required")),
    }
}

impl Project {
    pub(super) fn show_device(&self, call: &Call, device: &Value) -> Value {
        let mut view = device.clone();
        let elastic =
            self.all("assignments").filter(|one| one["parent"] == device["id"]).map(show_assignment);
        let own = each(&device["ip_addresses"]).cloned().map(|mut address| {
            if !includes(call, "ip_addresses.parent_block") {
                address["parent_block"] = json!({"href": "/metal/v1/ips/block"});
            }
            address
        });
        view["ip_addresses"] = elastic.chain(own).collect();
        view
    }

    pub(super) fn list_devices(&self, call: &Call) -> Outcome {
        let wanted = |device: &&Value| {
            call.first("tag").is_none_or(|tag| each(&device["tags"]).any(|own| own == tag))
                && call
                    .first("hostname")
                    .is_none_or(|name| device["hostname"].as_str().is_some_and(|own| own.contains(name)))
        };
        let devices: Vec<&Value> = self.all("devices").filter(wanted).collect();
        self.page(call, "devices", 10, &devices, |device| self.show_device(call, device))
    }

    pub(super) fn preload(&mut self, number: u32) {
        let body = json!({"hostname": format!("legacy-{number}"), "tags": ["origin=preload"], "plan": "c3.small.x86", "operating_system": SYSTEMS[0], "metro": "da"});
        drop(self.add_device(&body, "active"));
    }

    fn add_device(&mut self, body: &Value, state: &str) -> Result<Value, Refusal> {
        let (metro, facility) = place(body)?;
        let plan = plans()
            .into_iter()
            .find(|plan| plan["slug"] == body["plan"])
            .ok_or_else(|| invalid("plan is invalid"))?;
        if !SYSTEMS.iter().any(|slug| body["operating_system"] == *slug) {
            return Err(invalid("operating_system is invalid"));
        }
        if self.settings.sold_out.iter().any(|slug| plan["slug"] == **slug) {
            return Err(invalid("The metro has no provisionable servers matching your criteria"));
        }
        let address = |address: String, family: u8, public: bool| json!({"address": address, "address_family": family, "public": public, "management": true, "parent_block": {"network": "10.70.0.0", "cidr": 15}});
        let number = self.last_id + 1;
        let mut device = json!({
            "hostname": format!("device-{number}"), "state": state, "plan": plan, "operating_system": {"slug": body["operating_system"]},
            "metro": metro, "facility": facility, "tags": [], "locked": false, "billing_cycle": "hourly", "root_password": format!("root-password-{number}"),
            "ip_addresses": [
                address(self.next_address(true), 4, true),
                address(format!("2001:db8:e:{:x}::1", number % 65_536), 6, true),
                address(self.next_address(false), 4, false),
            ],
        });
        copy(&mut device, body, &EDITABLE);
        Ok(self.add("devices", device))
    }

    /// Puts a device in the state `now`, and in `then` once the task time has passed.
    fn transit(&mut self, id: &str, now: &str, then: &'static str) -> Result<(), Refusal> {
        self.stored(id)?["state"] = now.into();
        self.transitions.push((Instant::now() + self.task_time, id.to_owned(), then));
        Ok(())
    }

    /// Nothing about a device has to be unique.
    pub(super) fn create_device(&mut self, call: &Call, body: &Value, faults: &mut Faults) -> Outcome {
        let device = self.add_device(body, "queued")?;
        let end = if faults.for_task("provision").is_some() { "failed" } else { "active" };
        self.transit(device["id"].as_str().unwrap_or_default(), "provisioning", end)?;
        Ok((201, self.show_device(call, &device)))
    }

    pub(super) fn update_device(&mut self, call: &Call, id: &str, body: &Value) -> Outcome {
        self.get("devices", id)?;
        copy(self.stored(id)?, body, &EDITABLE);
        Ok((200, self.show_device(call, self.get("devices", id)?)))
    }

    pub(super) fn delete_device(&mut self, id: &str) -> Outcome {
        let device = self.get("devices", id)?;
        if device["locked"] == true || device["state"] == "provisioning" {
            return Err(invalid("Cannot delete a device that is locked or being provisioned"));
        }
        self.items.retain(|(_, item)| item["parent"] != id);
        self.transit(id, "deprovisioning", "deleted")?;
        Ok((204, Value::Null))
    }

    pub(super) fn act_on_device(&mut self, id: &str, body: &Value) -> Outcome {
        match (body["type"].as_str(), self.get("devices", id)?["state"].as_str()) {
            (Some("power_off"), Some("active")) => self.transit(id, "powering_off", "inactive")?,
            (Some("power_on"), Some("inactive")) | (Some("reboot"), Some("active")) => {
                self.transit(id, "powering_on", "active")?
            }
            _ => return Err(invalid("the device cannot do that in its present state")),
        }
        Ok((202, Value::Null))
    }
}
