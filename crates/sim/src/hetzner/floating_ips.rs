//! Floating IPs.

use serde_json::{Value, json};

use super::{Outcome, Project, Refusal, id_of, invalid, items::location, not_found, refuse};

impl Project {
    pub(super) fn create_floating_ip(&mut self, body: &Value) -> Result<(i64, Value), Refusal> {
        let (server, number) = (body["server"].as_i64(), self.last_id + 1);
        let home = match server {
            Some(server) => self.server(server).map_err(|_| invalid("server", "server not found"))?.location,
            None => location(body, "home_location")?,
        };
        let ip = match body["type"].as_str() {
            Some("ipv4") => super::servers::public_ipv4(number),
            Some("ipv6") => format!("2001:db8:f:{:x}::/64", number % 65_536),
            _ => return Err(invalid("type", "must be ipv4 or ipv6")),
        };
        let fields = json!({
            "type": body["type"], "ip": ip, "home_location": home, "server": server, "description": body["description"],
            "dns_ptr": [], "blocked": false, "protection": {"delete": false},
        });
        let id = self.add("floating_ips", body, fields);
        let action = server.map(|server| {
            self.start("assign_floating_ip", &[("floating_ip", id), ("server", server)], 1.0, |_, _| {})
        });
        Ok((id, json!({"action": action})))
    }

    pub(super) fn act_on_floating_ip(&mut self, address: &Value, name: &str, body: &Value) -> Outcome {
        let own = ("floating_ip", id_of(&address["id"]));
        match (name, address["server"].as_i64()) {
            ("assign", Some(_)) => Err(refuse(422, "floating_ip_assigned", "the IP is already assigned")),
            ("assign", None) => {
                let server = id_of(&self.named("servers", "server", &body["server"])?["id"]);
                if self.server(server)?.location["network_zone"] != address["home_location"]["network_zone"] {
                    return Err(invalid("server", "the server is in another network zone"));
                }
                self.change("assign_floating_ip", &[own, ("server", server)], move |one| {
                    one["server"] = server.into()
                })
            }
            ("unassign", server) => {
                let subjects: Vec<_> = [own].into_iter().chain(server.map(|id| ("server", id))).collect();
                self.change("unassign_floating_ip", &subjects, |one| one["server"] = Value::Null)
            }
            _ => Err(not_found("route")),
        }
    }
}
