//! IP reservations and their assignments, which share the route `/ips/{id}`.

use serde_json::{Value, json};

use super::{Outcome, Project, copy, devices::place, includes, invalid};
use crate::wire::Call;

fn link(collection: &str, id: &Value) -> Value {
    json!({"href": format!("/metal/v1/{collection}/{}", id.as_str().unwrap_or_default())})
}

pub(super) fn show_assignment(one: &Value) -> Value {
    json!({
        "id": one["id"], "address": one["address"], "address_family": 4, "cidr": one["cidr"], "public": true,
        "management": false, "assigned_to": link("devices", &one["parent"]),
    })
}

impl Project {
    /// Every project has a block for its devices' own addresses. The VRF's has another shape.
    pub(super) fn add_given_blocks(&mut self) {
        self.add("given", json!({"type": "private_ipv4", "address": "10.70.0.0", "network": "10.70.0.0", "cidr": 15, "management": true}));
        self.add("given", json!({"type": "vrf", "vrf": {}, "network": "10.90.0.0", "cidr": 24}));
    }

    fn show_reservation(&self, call: &Call, block: &Value) -> Value {
        let (mut view, whole) = (block.clone(), includes(call, "assignments"));
        let assignments = self.all("assignments").filter(|one| one["reservation"] == block["id"]);
        if block["type"] != "vrf" {
            view["assignments"] = assignments
                .map(|one| if whole { show_assignment(one) } else { link("ips", &one["id"]) })
                .collect();
        }
        view
    }

    pub(super) fn list_reservations(&self, call: &Call) -> Outcome {
        let blocks: Vec<&Value> = self.all("given").chain(self.all("reservations")).collect();
        self.page(call, "ip_addresses", 250, &blocks, |block| self.show_reservation(call, block))
    }

    pub(super) fn reserve(&mut self, call: &Call, body: &Value) -> Outcome {
        let quantity = body["quantity"].as_u64().filter(|count| count.is_power_of_two() && *count <= 256);
        let quantity = quantity.ok_or_else(|| invalid("quantity must be a power of two"))?;
        // A block starts at a multiple of its size, and no other has its addresses.
        self.last_id = (self.last_id + 1).next_multiple_of(quantity) - 1;
        let address = self.next_address(true);
        let mut block = json!({
            "type": body["type"], "address": address, "network": address, "cidr": 32 - quantity.ilog2(), "address_family": 4,
            "public": true, "management": false, "state": "created", "tags": [],
        });
        match body["type"].as_str() {
            Some("global_ipv4") => {}
            Some("public_ipv4") => {
                let (metro, facility) = place(body)?;
                block["metro"] = metro;
                if !body["facility"].is_null() {
                    block["facility"] = facility;
                }
            }
            _ => return Err(invalid("type is invalid")),
        }
        if self.settings.reservations.is_some_and(|quota| self.all("reservations").count() >= quota) {
            if body["fail_on_approval_required"] == true {
                return Err(invalid("the request exceeds the project's quota, and needs approval"));
            }
            block["state"] = "pending".into();
        }
        copy(&mut block, body, &["tags", "details"]);
        let block = self.add("reservations", block);
        self.last_id += quantity - 1;
        Ok((201, self.show_reservation(call, &block)))
    }

    pub(super) fn on_address(&mut self, call: &Call, method: &str, id: &str, body: &Value) -> Outcome {
        let assignment = self.get("assignments", id).ok().map(show_assignment);
        if assignment.is_none() {
            self.get("reservations", id).or_else(|_| self.get("given", id))?;
        }
        if method == "DELETE" {
            self.items.retain(|(_, item)| item["id"] != id && item["reservation"] != id);
            return Ok((204, Value::Null));
        }
        let block = self.stored(id)?;
        copy(block, body, &["tags", "details"]);
        let block = block.clone();
        Ok((200, assignment.unwrap_or_else(|| self.show_reservation(call, &block))))
    }

    pub(super) fn assign(&mut self, device: &str, body: &Value) -> Outcome {
        let device = self.get("devices", device)?;
        let address = body["address"].as_str().and_then(|text| text.split('/').next());
        let block = self.all("reservations").find(|block| block["address"].as_str() == address);
        let block = block.ok_or_else(|| invalid("the address is not the project's"))?;
        if self.all("assignments").any(|one| one["reservation"] == block["id"]) {
            return Err(invalid("Address has already been taken"));
        }
        if !block["metro"].is_null() && block["metro"] != device["metro"] {
            return Err(invalid("the address is in another metro"));
        }
        let assignment = json!({"parent": device["id"], "reservation": block["id"], "address": address, "cidr": block["cidr"]});
        Ok((201, show_assignment(&self.add("assignments", assignment))))
    }
}
