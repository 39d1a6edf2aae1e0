//! The project's BGP config, and its devices' sessions.

use serde_json::{Value, json};

use super::{Outcome, Project, each, invalid, not_found};

impl Project {
    pub(super) fn enable_bgp(&mut self, body: &Value) -> Outcome {
        let is_strong = |text: &str| {
            let sorts = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
            (10..=20).contains(&text.len()) && sorts.iter().all(|sort| text.as_bytes().iter().any(sort))
        };
        if !body["asn"].is_u64()
            || !body["deployment_type"].is_string()
            || !body["md5"].as_str().is_none_or(is_strong)
        {
            return Err(invalid("asn, deployment_type or md5 is invalid"));
        }
        self.bgp = json!({"asn": body["asn"], "md5": body["md5"], "deployment_type": body["deployment_type"], "status": "enabled", "max_prefix": 10});
        self.bgp["id"] = self.add("configs", json!({}))["id"].take();
        Ok((204, Value::Null))
    }

    pub(super) fn on_device_bgp(&mut self, method: &str, id: &str, leaf: &str, body: &Value) -> Outcome {
        let device = self.get("devices", id)?;
        let show = |session: &Value| json!({"id": session["id"], "address_family": session["address_family"], "status": "unknown"});
        let sessions: Vec<Value> =
            self.all("sessions").filter(|session| session["parent"] == id).map(show).collect();
        match (method, leaf) {
            ("GET", "sessions") => Ok((200, json!({"bgp_sessions": sessions}))),
            ("POST", "sessions") if self.bgp["status"] != "enabled" => {
                Err(invalid("BGP is not enabled for the project"))
            }
            ("POST", "sessions")
                if sessions.iter().any(|one| one["address_family"] == body["address_family"]) =>
            {
                Err(invalid("Device already has session for this address family"))
            }
            ("POST", "sessions") => Ok((
                201,
                show(&self.add("sessions", json!({"parent": id, "address_family": body["address_family"]}))),
            )),
            ("GET", "neighbors") => {
                let private = each(&device["ip_addresses"]).find(|address| address["public"] == false);
                let neighbour = json!({
                    "address_family": 4, "customer_as": self.bgp["asn"], "customer_ip": private.map(|address| &address["address"]),
                    "peer_as": 65530, "peer_ips": device.get("peer_ips").unwrap_or(&json!(["169.254.255.2", "169.254.255.1"])), "multihop": true,
                    "md5_enabled": self.bgp["md5"].is_string(), "md5_password": self.bgp["md5"].as_str().unwrap_or_default(),
                });
                Ok((200, json!({"bgp_neighbors": sessions.first().map(|_| neighbour).as_slice()})))
            }
            _ => Err(not_found()),
        }
    }
}
