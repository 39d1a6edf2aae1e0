//! Servers.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Outcome, Project, Refusal, catalogue, each, id_of, invalid, not_found, not_unique, query, refuse, volumes,
};
use crate::wire::Call;

/// An address from the range that is set aside for benchmarks.
pub(super) fn public_ipv4(id: i64) -> String {
    format!("198.{}.{}.{}", 18 + (id >> 16) % 2, (id >> 8) % 256, id % 256)
}

pub(super) struct Server {
    /// Its own fields. Those that many servers share are added when it is shown.
    pub(super) summary: Value,
    pub(super) server_type: &'static Value,
    image: &'static Value,
    pub(super) location: &'static Value,
    /// What the API takes and never gives back.
    hidden: Value,
    /// Locked through the control route.
    pub(super) held: bool,
}

impl Server {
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
}

impl Project {
    pub(super) fn show_server(&self, server: &Server) -> Value {
        let (mut view, id) = (server.summary.clone(), &server.summary["id"]);
        let ids = |kind: &str, holds: &dyn Fn(&Value) -> bool| -> Value {
            self.all(kind).filter(|item| holds(item)).map(|item| item["id"].clone()).collect()
        };
        let group = self.item("placement_groups", id_of(&view["placement_group"])).ok();
        view["public_net"]["floating_ips"] = ids("floating_ips", &|address| address["server"] == *id);
        view["placement_group"] = group.map(|group| self.show("placement_groups", group)).into();
        let rest = json!({
            "server_type": server.server_type, "image": server.image, "location": server.location,
            "locked": self.is_busy(id_of(id)), "volumes": ids("volumes", &|volume| volume["server"] == *id),
            "load_balancers": ids("load_balancers", &|one| each(&one["targets"]).any(|target| target["server"]["id"] == *id)),
            "iso": null, "rescue_enabled": false, "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": 20_u64 << 40,
        });
        if let (Value::Object(view), Value::Object(rest)) = (&mut view, rest) {
            for (key, value) in rest {
                view.entry(key).or_insert(value);
            }
        }
        view
    }

    /// An entry of a catalogue, with what is known to be sold out.
    pub(super) fn on_offer(&self, entry: &Value) -> Value {
        let mut entry = entry.clone();
        if self.settings.announced && self.settings.sold_out.iter().any(|name| entry["name"] == **name) {
            entry["locations"]
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|offer| offer["available"] = false.into());
        }
        entry
    }

    pub(super) fn server(&self, id: i64) -> Result<&Server, Refusal> {
        self.servers.get(&id).ok_or_else(|| not_found("server"))
    }

    pub(super) fn list_servers(&self, call: &Call) -> Outcome {
        query::list_as(
            call,
            "servers",
            self.servers.values().map(|server| (&server.summary, server)),
            |server| self.show_server(server),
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
        let ipv4 = json!({"id": id, "ip": public_ipv4(id), "blocked": false, "dns_ptr": "sim.invalid"});
        let ipv6 = json!({"id": id, "ip": format!("2001:db8:{:x}:{:x}::/64", 1 + (id >> 16), id % 65_536), "blocked": false, "dns_ptr": []});
        let enabled = |family: &str| body["public_net"][family] != false;
        let summary = json!({
            "id": id, "name": body["name"], "status": status, "created": self.clock.rfc3339(Instant::now()),
            "labels": body["labels"].as_object().cloned().unwrap_or_default(), "primary_disk_size": server_type["disk"],
            "protection": {"delete": false, "rebuild": false}, "private_net": [], "backup_window": null,
            "placement_group": body["placement_group"],
            "public_net": {
                "ipv4": enabled("enable_ipv4").then_some(ipv4), "ipv6": enabled("enable_ipv6").then_some(ipv6),
                "firewalls": each(&body["firewalls"]).map(|one| json!({"id": one["firewall"], "status": "applied"})).collect::<Value>(),
            },
        });
        let hidden = json!({"user_data": body["user_data"], "ssh_keys": body["ssh_keys"]});
        self.servers.insert(id, Server { summary, server_type, image, location, hidden, held: false });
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

    pub(super) fn orderable(&self, reference: &Value) -> Result<&'static Value, Refusal> {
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

    pub(super) fn check_room_in(&self, group: &Value) -> Result<(), Refusal> {
        self.named("placement_groups", "placement_group", group)?;
        if self.servers_where(|server| server["placement_group"] == *group).len() >= 10 {
            return Err(refuse(422, "placement_group_member_limit_reached", "the placement group is full"));
        }
        Ok(())
    }

    pub(super) fn create_server(&mut self, body: &Value) -> Outcome {
        self.check_server_name(&body["name"], 0)?;
        query::labels(body)?;
        let server_type = self.orderable(&body["server_type"])?;
        let image = catalogue::find("images", &body["image"], Some(&server_type["architecture"]));
        let image = image.ok_or_else(|| invalid("image", "image not found"))?;
        let location = catalogue::find("locations", body.get("location").unwrap_or(&json!("nbg1")), None);
        let location = location.ok_or_else(|| invalid("location", "location not found"))?;
        let keys = body["ssh_keys"].as_array().map_or(&[][..], Vec::as_slice);
        if !keys.iter().all(|reference| self.all("ssh_keys").any(|key| catalogue::refers_to(reference, key)))
        {
            return Err(invalid("ssh_keys", "SSH key not found"));
        }
        if body["user_data"].as_str().is_some_and(|data| data.len() > 32 << 10) {
            return Err(invalid("user_data", "longer than 32 KiB"));
        }
        let start = body["start_after_create"] != false;
        let leases = each(&body["networks"]).map(|network| self.lease(network, location, &Value::Null));
        let leases = leases.collect::<Result<Vec<_>, _>>()?;
        each(&body["firewalls"])
            .try_for_each(|one| self.named("firewalls", "firewalls", &one["firewall"]).map(drop))?;
        each(&body["volumes"])
            .try_for_each(|id| volumes::check_attachable(self.named("volumes", "volumes", id)?, location))?;
        body.get("placement_group").map_or(Ok(()), |group| self.check_room_in(group))?;
        let public = &body["public_net"];
        if start && leases.is_empty() && public["enable_ipv4"] == false && public["enable_ipv6"] == false {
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
        let subject = [("server", id)];
        let action = self.start("create_server", &subject, share, becomes(id, status));
        let mut next: Vec<Value> =
            each(&body["volumes"]).map(|volume| self.start_attach(id_of(volume), id)).collect();
        for lease in leases {
            let network = lease["network"].clone();
            self.stored(id)
                .into_iter()
                .for_each(|server| super::push(&mut server["private_net"], lease.clone()));
            next.push(self.start("attach_to_network", &subject, 1.0, move |project, succeeded| {
                if let Some(server) = project.stored(id).filter(|_| !succeeded) {
                    super::drop_where(&mut server["private_net"], |net| net["network"] == network);
                }
            }));
        }
        next.extend(start.then(|| self.start("start_server", &subject, 1.0, becomes(id, "running"))));
        if self.will_fail(&action) {
            next.iter().for_each(|later| self.doom(later, "action_failed", "the server was not created"));
        }
        let password = keys.is_empty().then(|| format!("root-password-{id}"));
        Ok((
            201,
            json!({"server": self.show_server(self.server(id)?), "action": action, "next_actions": next, "root_password": password}),
        ))
    }

    pub(super) fn update_server(&mut self, id: i64, body: &Value) -> Outcome {
        let name = body.get("name").unwrap_or(&self.server(id)?.summary["name"]).clone();
        self.check_server_name(&name, id)?;
        let labels = query::labels(body)?;
        let server = self.servers.get_mut(&id).ok_or_else(|| not_found("server"))?;
        server.summary["name"] = name;
        labels.into_iter().for_each(|labels| server.summary["labels"] = labels);
        Ok((200, json!({"server": self.show_server(self.server(id)?)})))
    }

    pub(super) fn delete_server(&mut self, id: i64) -> Outcome {
        if self.server(id)?.summary["protection"]["delete"] == true {
            return Err(refuse(423, "protected", "server is protected"));
        }
        if self.is_busy(id) {
            return Err(refuse(423, "locked", "server is locked"));
        }
        becomes(id, "deleting")(self, true);
        if !self.settings.slow_delete {
            self.remove(id);
        }
        let action = self.start("delete_server", &[("server", id)], 1.0, move |project, succeeded| {
            if succeeded { project.remove(id) } else { becomes(id, "off")(project, false) }
        });
        Ok((200, json!({"action": action})))
    }
}

/// The end of an action that gives a server `status`, or leaves it off if it fails.
fn becomes(id: i64, status: &'static str) -> impl FnOnce(&mut Project, bool) {
    move |project, succeeded| {
        project
            .stored(id)
            .into_iter()
            .for_each(|server| server["status"] = if succeeded { status } else { "off" }.into());
    }
}
