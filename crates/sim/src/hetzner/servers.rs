//! Servers.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Outcome, Project, Refusal, actions::Then, catalogue, invalid, not_found, not_unique, query, refuse,
};
use crate::{control::Faults, wire::Call};

pub(super) struct Server {
    /// Its own fields. Those that many servers share are added when it is shown.
    pub(super) summary: Value,
    pub(super) server_type: &'static Value,
    image: &'static Value,
    location: &'static Value,
    /// What the API takes and never gives back.
    hidden: Value,
    /// How many actions are running on it.
    pub(super) actions: u32,
    /// Locked through the control route.
    pub(super) held: bool,
    /// Its create failed, so the start that follows must too.
    pub(super) stillborn: bool,
}

impl Server {
    pub(super) fn view(&self) -> Value {
        let mut view = json!({
            "server_type": self.server_type, "image": self.image, "location": self.location,
            "locked": self.held || self.actions > 0, "private_net": [], "volumes": [], "load_balancers": [],
            "placement_group": null, "iso": null, "rescue_enabled": false, "backup_window": null,
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": 20_u64 << 40,
        });
        self.summary.as_object().into_iter().flatten().for_each(|(key, value)| view[key] = value.clone());
        view
    }

    pub(super) fn with_hidden_fields(&self) -> Value {
        let mut state = self.summary.clone();
        for (key, entry) in
            [("server_type", self.server_type), ("image", self.image), ("location", self.location)]
        {
            state[key] = entry["name"].clone();
        }
        self.hidden.as_object().into_iter().flatten().for_each(|(key, value)| state[key] = value.clone());
        state
    }

    fn check_unlocked(&self) -> Result<(), Refusal> {
        if self.held || self.actions > 0 { Err(refuse(423, "locked", "server is locked")) } else { Ok(()) }
    }
}

impl Project {
    pub(super) fn server(&self, id: i64) -> Result<&Server, Refusal> {
        self.servers.get(&id).ok_or_else(|| not_found("server"))
    }

    pub(super) fn list_servers(&self, call: &Call) -> Outcome {
        query::list_as(
            call,
            "servers",
            self.servers.values().map(|server| (&server.summary, server)),
            Server::view,
        )
    }

    pub(super) fn preload(&mut self, number: u32) {
        let first = |name| &catalogue::entries(name)[0];
        let body = json!({"name": format!("legacy-{number}"), "labels": {"origin": "preload"}});
        self.add_server(&body, [first("server_types"), first("images"), first("locations")], "running");
    }

    fn add_server(
        &mut self,
        body: &Value,
        [server_type, image, location]: [&'static Value; 3],
        status: &str,
    ) -> i64 {
        let id = self.next_id();
        // From the ranges that are set aside for benchmarks and documentation.
        let ipv4 = json!({"id": id, "ip": format!("198.{}.{}.{}", 18 + (id >> 16) % 2, (id >> 8) % 256, id % 256), "blocked": false, "dns_ptr": "sim.invalid"});
        let ipv6 = json!({"id": id, "ip": format!("2001:db8:{:x}:{:x}::/64", 1 + (id >> 16), id % 65_536), "blocked": false, "dns_ptr": []});
        let enabled = |family: &str| body["public_net"][family] != false;
        let summary = json!({
            "id": id, "name": body["name"], "status": status, "created": self.clock.rfc3339(Instant::now()),
            "labels": body["labels"].as_object().cloned().unwrap_or_default(), "primary_disk_size": server_type["disk"],
            "protection": {"delete": false, "rebuild": false},
            "public_net": {
                "ipv4": enabled("enable_ipv4").then_some(ipv4), "ipv6": enabled("enable_ipv6").then_some(ipv6),
                "floating_ips": [], "firewalls": [],
            },
        });
        let hidden = json!({"user_data": body["user_data"], "ssh_keys": body["ssh_keys"]});
        self.servers.insert(
            id,
            Server {
                summary,
                server_type,
                image,
                location,
                hidden,
                actions: 0,
                held: false,
                stillborn: false,
            },
        );
        id
    }

    fn check_server_name(&self, name: &Value, own: i64) -> Result<(), Refusal> {
        if !name.as_str().is_some_and(|name| {
            name.len() <= 253 && name.split('.').all(|part| query::well_formed(part, "-", 63))
        }) {
            return Err(invalid("name", "must be a valid hostname"));
        }
        if self.servers.iter().any(|(id, server)| *id != own && server.summary["name"] == *name) {
            return Err(not_unique("name", "server name is already used"));
        }
        Ok(())
    }

    fn orderable(&self, reference: &Value) -> Result<&'static Value, Refusal> {
        let server_type = catalogue::find("server_types", reference, None)
            .ok_or_else(|| invalid("server_type", "server type not found"))?;
        if self.settings.sold_out.iter().any(|name| server_type["name"] == **name) {
            return Err(refuse(
                412,
                "resource_unavailable",
                "the server type is unavailable in this location",
            ));
        }
        Ok(server_type)
    }

    pub(super) fn create_server(&mut self, body: &Value, faults: &mut Faults) -> Outcome {
        self.check_server_name(&body["name"], 0)?;
        query::labels(body)?;
        let server_type = self.orderable(&body["server_type"])?;
        let image = catalogue::find("images", &body["image"], Some(&server_type["architecture"]));
        let image = image.ok_or_else(|| invalid("image", "image not found"))?;
        let location = catalogue::find("locations", body.get("location").unwrap_or(&json!("nbg1")), None);
        let location = location.ok_or_else(|| invalid("location", "location not found"))?;
        let keys = body["ssh_keys"].as_array().map_or(&[][..], Vec::as_slice);
        if !keys.iter().all(|reference| self.keys.values().any(|key| catalogue::refers_to(reference, key))) {
            return Err(invalid("ssh_keys", "SSH key not found"));
        }
        if body["user_data"].as_str().is_some_and(|data| data.len() > 32 << 10) {
            return Err(invalid("user_data", "longer than 32 KiB"));
        }
        let start = body["start_after_create"] != false;
        if start && body["public_net"]["enable_ipv4"] == false && body["public_net"]["enable_ipv6"] == false {
            return Err(invalid("public_net", "a server with no public address needs a network to start"));
        }
        if self.settings.server_limit.is_some_and(|limit| self.servers.len() >= limit) {
            let details = json!({"limits": [{"name": "server_limit"}]});
            return Err(Refusal(
                403,
                "resource_limit_exceeded".to_owned(),
                "server limit reached".to_owned(),
                details,
            ));
        }
        let id = self.add_server(body, [server_type, image, location], "initializing");
        let (share, status) = if start { (0.8, "starting") } else { (1.0, "off") };
        let action = self.start("create_server", id, share, Then::Status(status), faults);
        let next: Vec<Value> = start
            .then(|| self.start("start_server", id, 1.0, Then::Status("running"), faults))
            .into_iter()
            .collect();
        let password = keys.is_empty().then(|| format!("root-password-{id}"));
        Ok((
            201,
            json!({"server": self.server(id)?.view(), "action": action, "next_actions": next, "root_password": password}),
        ))
    }

    pub(super) fn update_server(&mut self, id: i64, body: &Value) -> Outcome {
        let name = body.get("name").unwrap_or(&self.server(id)?.summary["name"]).clone();
        self.check_server_name(&name, id)?;
        let labels = query::labels(body)?;
        let server = self.servers.get_mut(&id).ok_or_else(|| not_found("server"))?;
        server.summary["name"] = name;
        labels.into_iter().for_each(|labels| server.summary["labels"] = labels);
        Ok((200, json!({"server": server.view()})))
    }

    pub(super) fn delete_server(&mut self, id: i64, faults: &mut Faults) -> Outcome {
        let server = self.servers.get_mut(&id).ok_or_else(|| not_found("server"))?;
        if server.summary["protection"]["delete"] == true {
            return Err(refuse(423, "protected", "server is protected"));
        }
        server.check_unlocked()?;
        server.summary["status"] = "deleting".into();
        if !self.settings.slow_delete {
            self.servers.remove(&id);
        }
        Ok((200, json!({"action": self.start("delete_server", id, 1.0, Then::Remove, faults)})))
    }

    pub(super) fn act_on_server(
        &mut self,
        id: i64,
        name: &str,
        body: &Value,
        faults: &mut Faults,
    ) -> Outcome {
        let server = self.server(id)?;
        server.check_unlocked()?;
        let (command, then) = match name {
            "poweron" => ("start_server", Then::Status("running")),
            "poweroff" => ("stop_server", Then::Status("off")),
            "reboot" => ("reboot_server", Then::Status("running")),
            "shutdown" => ("shutdown_server", Then::Shutdown),
            "change_protection" if body["delete"] != body["rebuild"] => {
                return Err(invalid("delete", "delete and rebuild must be equal"));
            }
            "change_protection" => ("change_protection", Then::Protect(body["delete"] == true)),
            "change_type" => {
                let upgrade_disk = body["upgrade_disk"]
                    .as_bool()
                    .ok_or_else(|| invalid("upgrade_disk", "missing data for required field"))?;
                if server.summary["status"] != "off" {
                    return Err(refuse(422, "server_not_stopped", "the server must be off"));
                }
                let wanted = self.orderable(&body["server_type"])?;
                let too_small = wanted["disk"].as_u64() < server.summary["primary_disk_size"].as_u64();
                if too_small || wanted["architecture"] != server.server_type["architecture"] {
                    return Err(refuse(
                        422,
                        "invalid_server_type",
                        "the server type does not fit this server",
                    ));
                }
                ("change_server_type", Then::Retype(wanted, upgrade_disk))
            }
            _ => return Err(not_found("route")),
        };
        Ok((201, json!({"action": self.start(command, id, 1.0, then, faults)})))
    }
}
