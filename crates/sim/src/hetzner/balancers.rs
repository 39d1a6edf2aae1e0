//! Load balancers, their services and their targets.

use serde_json::{Value, json};

use super::{
    Outcome, Project, Refusal, catalogue, drop_where, each, id_of, invalid, items::location, not_found, push,
    refuse, servers::public_ipv4,
};

/// Lays `given` over `base`, map by map.
fn merge(base: &mut Value, given: &Value) {
    for (key, value) in given.as_object().into_iter().flatten() {
        match base.get_mut(key) {
            Some(inner) if inner.is_object() && value.is_object() => merge(inner, value),
            _ => base[key] = value.clone(),
        }
    }
}

/// A service with the defaults filled in, and without what does not apply to its protocol.
fn service(asked: &Value) -> Result<Value, Refusal> {
    let (listen, check) = match asked["protocol"].as_str() {
        Some("tcp") => (asked["listen_port"].as_u64(), "tcp"),
        Some("http") => (asked["listen_port"].as_u64().or(Some(80)), "http"),
        Some("https") => (asked["listen_port"].as_u64().or(Some(443)), "http"),
        _ => return Err(invalid("protocol", "must be tcp, http or https")),
    };
    let listen = listen.ok_or_else(|| invalid("listen_port", "missing data for required field"))?;
    let destination = asked["destination_port"].as_u64().unwrap_or(if check == "tcp" { listen } else { 80 });
    let mut service = json!({
        "listen_port": listen, "destination_port": destination, "proxyprotocol": false,
        "health_check": {
            "protocol": check, "port": destination, "interval": 15, "timeout": 10, "retries": 3,
            "http": {"domain": "", "path": "/", "response": "", "status_codes": ["2??", "3??"], "tls": false},
        },
        "http": {
            "cookie_name": "HCLBSTICKY", "cookie_lifetime": 300, "timeout_idle": 50, "sticky_sessions": false,
            "certificates": [], "redirect_http": false,
        },
    });
    merge(&mut service, asked);
    for part in ["/health_check", ""] {
        let part = service.pointer_mut(part).and_then(Value::as_object_mut);
        part.filter(|part| part["protocol"] == "tcp").map(|part| part.remove("http"));
    }
    Ok(service)
}

fn same_target(one: &Value, other: &Value) -> bool {
    ["/server/id", "/label_selector/selector", "/ip/ip"]
        .iter()
        .all(|key| one.pointer(key) == other.pointer(key))
}

fn sort(reference: &Value) -> Result<&'static Value, Refusal> {
    catalogue::find("load_balancer_types", reference, None)
        .ok_or_else(|| invalid("load_balancer_type", "type not found"))
}

fn check_limits(balancer: &Value) -> Result<(), Refusal> {
    for what in ["services", "targets"] {
        if Some(each(&balancer[what]).count() as u64)
            > balancer["load_balancer_type"][format!("max_{what}")].as_u64()
        {
            return Err(refuse(403, "resource_limit_exceeded", format!("too many {what} for this type")));
        }
    }
    Ok(())
}

impl Project {
    pub(super) fn show_targets(&self, balancer: &Value) -> Value {
        let health = |status: &str| -> Value {
            each(&balancer["services"])
                .map(|one| json!({"listen_port": one["listen_port"], "status": status}))
                .collect()
        };
        let server = |id: i64, private: &Value| {
            let summary = self.servers.get(&id).map_or(&Value::Null, |server| &server.summary);
            let ip =
                if *private == true { &summary["private_net"][0] } else { &summary["public_net"]["ipv4"] };
            json!({
                "type": "server", "server": {"id": id, "ip": ip["ip"].as_str().unwrap_or_default()}, "use_private_ip": private,
                "health_status": health(if summary["status"] == "running" { "healthy" } else { "unhealthy" }),
            })
        };
        let show = |target: &Value| {
            let (mut view, private) = (target.clone(), &target["use_private_ip"]);
            match target["type"].as_str() {
                Some("server") => view = server(id_of(&target["server"]["id"]), private),
                Some("ip") => view["health_status"] = health("unknown"),
                _ => {
                    view["targets"] = self
                        .selected(&target["label_selector"]["selector"])
                        .into_iter()
                        .map(|id| server(id, private))
                        .collect()
                }
            }
            view
        };
        each(&balancer["targets"]).map(show).collect()
    }

    /// Does to `balancer` what the action `name` asks.
    fn edit_balancer(&self, balancer: &mut Value, name: &str, body: &Value) -> Result<(), Refusal> {
        let on_port = |one: &Value| one["listen_port"] == body["listen_port"];
        let network = balancer["private_net"][0]["network"].clone();
        match name {
            "add_service" => {
                let service = service(body)?;
                if each(&balancer["services"]).any(|one| one["listen_port"] == service["listen_port"]) {
                    return Err(refuse(412, "source_port_already_used", "the port is in use"));
                }
                push(&mut balancer["services"], service);
            }
            "update_service" | "delete_service" => {
                let mut old = each(&balancer["services"])
                    .find(|one| on_port(one))
                    .ok_or_else(|| not_found("service"))?
                    .clone();
                drop_where(&mut balancer["services"], on_port);
                if name == "update_service" {
                    merge(&mut old, body);
                    push(&mut balancer["services"], service(&old)?);
                }
            }
            "add_target" => {
                let (private, sort) =
                    (body["use_private_ip"] == true, body["type"].as_str().unwrap_or_default());
                if !body[sort].is_object() {
                    return Err(invalid("type", "must be server, label_selector or ip, with that field"));
                }
                if each(&balancer["targets"]).any(|one| same_target(one, body)) {
                    return Err(refuse(422, "target_already_defined", "the target is already defined"));
                }
                if private && network.is_null() {
                    return Err(refuse(422, "load_balancer_not_attached_to_network", "it is in no network"));
                }
                if sort == "server" {
                    let server = self.named("servers", "server", &body["server"]["id"])?;
                    if private && !each(&server["private_net"]).any(|net| net["network"] == network) {
                        return Err(refuse(
                            422,
                            "server_not_attached_to_network",
                            "the server is not in its network",
                        ));
                    }
                }
                push(
                    &mut balancer["targets"],
                    json!({"type": sort, sort: body[sort], "use_private_ip": private}),
                );
            }
            "remove_target" if !each(&balancer["targets"]).any(|one| same_target(one, body)) => {
                return Err(not_found("target"));
            }
            "remove_target" => drop_where(&mut balancer["targets"], |one| same_target(one, body)),
            "change_algorithm" => balancer["algorithm"]["type"] = body["type"].clone(),
            "change_type" => balancer["load_balancer_type"] = sort(&body["load_balancer_type"])?.clone(),
            "attach_to_network" if !network.is_null() => {
                return Err(refuse(422, "load_balancer_already_attached", "it is in a network"));
            }
            "attach_to_network" => {
                let lease = self.lease(&body["network"], &balancer["location"], &body["ip"])?;
                balancer["private_net"] = json!([{"network": lease["network"], "ip": lease["ip"]}]);
            }
            "detach_from_network" | "disable_public_interface" if network.is_null() => {
                return Err(refuse(422, "load_balancer_not_attached_to_network", "it is in no network"));
            }
            "detach_from_network" if each(&balancer["targets"]).any(|one| one["use_private_ip"] == true) => {
                return Err(refuse(422, "service_error", "targets use the network"));
            }
            "detach_from_network" => balancer["private_net"] = json!([]),
            "disable_public_interface"
                if each(&balancer["targets"]).any(|one| one["use_private_ip"] != true) =>
            {
                return Err(refuse(422, "targets_without_use_private_ip", "targets use public addresses"));
            }
            "enable_public_interface" | "disable_public_interface" => {
                balancer["public_net"]["enabled"] = name.starts_with("enable").into()
            }
            _ => return Err(not_found("route")),
        }
        check_limits(balancer)
    }

    pub(super) fn create_balancer(&mut self, body: &Value) -> Result<(i64, Value), Refusal> {
        let in_zone = catalogue::entries("locations")
            .iter()
            .find(|place| place["network_zone"] == body["network_zone"]);
        let number = self.last_id + 1;
        let mut balancer = json!({
            "load_balancer_type": sort(&body["load_balancer_type"])?, "location": in_zone.map_or_else(|| location(body, "location"), Ok)?,
            "algorithm": {"type": body["algorithm"]["type"].as_str().unwrap_or("round_robin")},
            "public_net": {
                "enabled": true, "ipv4": {"ip": public_ipv4(number), "dns_ptr": null},
                "ipv6": {"ip": format!("2001:db8:b:{:x}::1", number % 65_536), "dns_ptr": null},
            },
            "private_net": [], "services": [], "targets": [], "protection": {"delete": false},
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": 20_u64 << 40,
        });
        let parts = (body.get("network").map(|_| ("attach_to_network", body)).into_iter())
            .chain(each(&body["services"]).map(|one| ("add_service", one)))
            .chain(each(&body["targets"]).map(|one| ("add_target", one)))
            .chain((body["public_interface"] == false).then_some(("disable_public_interface", body)));
        for (name, part) in parts {
            self.edit_balancer(&mut balancer, name, part)?;
        }
        let id = self.add("load_balancers", body, balancer);
        Ok((
            id,
            json!({"action": self.start("create_load_balancer", &[("load_balancer", id)], 1.0, |_, _| {})}),
        ))
    }

    pub(super) fn act_on_balancer(&mut self, balancer: &Value, name: &str, body: &Value) -> Outcome {
        let mut changed = balancer.clone();
        self.edit_balancer(&mut changed, name, body)?;
        let network = body["network"].as_i64().map(|id| ("network", id));
        let subjects: Vec<_> =
            [("load_balancer", id_of(&balancer["id"]))].into_iter().chain(network).collect();
        let before = balancer.clone();
        self.change(name, &subjects, move |balancer| {
            let fields = changed.as_object().into_iter().flatten();
            fields
                .filter(|(key, value)| before[key] != **value)
                .for_each(|(key, value)| balancer[key] = value.clone());
        })
    }
}
