//! Firewalls. A server holds the IDs of its own, and a firewall its selectors.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Outcome, Project, Refusal, drop_where, each, id_of, invalid, not_found, push, query, refuse};

fn rules(asked: &Value) -> Result<Value, Refusal> {
    let rule = |rule: &Value| {
        let used = if rule["direction"] == "in" { "source_ips" } else { "destination_ips" };
        let is_range = |text: &Value| {
            text.as_str().and_then(|text| text.parse::<IpNet>().ok()).is_some_and(|net| net.trunc() == net)
        };
        if each(&rule[used]).next().is_none() || !each(&rule[used]).all(is_range) {
            return Err(invalid(used, "must be ranges with no host bits"));
        }
        if rule["port"].is_string() != (rule["protocol"] == "tcp" || rule["protocol"] == "udp") {
            return Err(invalid("port", "must be given for tcp and udp, and only for them"));
        }
        let mut stored = json!({
            "direction": rule["direction"], "protocol": rule["protocol"], "port": rule["port"],
            "description": rule["description"], "source_ips": [], "destination_ips": [],
        });
        // The order in which they were sent is not kept.
        stored[used] = each(&rule[used]).collect::<Vec<_>>().into_iter().rev().cloned().collect();
        Ok(stored)
    };
    if each(asked).count() > 50 {
        return Err(invalid("rules", "more than 50 rules"));
    }
    each(asked).map(rule).collect()
}

impl Project {
    pub(super) fn selected(&self, selector: &Value) -> Vec<i64> {
        self.servers_where(|server| query::selects(selector.as_str().unwrap_or_default(), &server["labels"]))
    }

    pub(super) fn firewall_uses(&self, firewall: &Value) -> Vec<Value> {
        let entry = |id: i64| json!({"type": "server", "server": {"id": id}});
        let guarded =
            |server: &Value| each(&server["public_net"]["firewalls"]).any(|one| one["id"] == firewall["id"]);
        let by_selector = each(&firewall["applied_to"]).map(|selector| {
            let matched: Value = self.selected(selector).into_iter().map(entry).collect();
            json!({"type": "label_selector", "label_selector": {"selector": selector}, "applied_to_resources": matched})
        });
        self.servers_where(guarded).into_iter().map(entry).chain(by_selector).collect()
    }

    pub(super) fn create_firewall(&mut self, body: &Value) -> Result<(i64, Value), Refusal> {
        let fields = json!({"rules": rules(&body["rules"])?, "applied_to": []});
        self.check_uses(&fields, &body["apply_to"], true)?;
        let id = self.add("firewalls", body, fields);
        let mut actions = vec![self.start("set_firewall_rules", &[("firewall", id)], 1.0, |_, _| {})];
        actions.extend(self.start_uses(id, &body["apply_to"], true));
        Ok((id, json!({"actions": actions})))
    }

    fn check_uses(&self, firewall: &Value, asked: &Value, apply: bool) -> Result<(), Refusal> {
        let present = self.firewall_uses(firewall);
        for one in each(asked) {
            if one["type"] == "server" {
                let server = self.servers.get(&id_of(&one["server"]["id"]));
                let server =
                    server.ok_or_else(|| refuse(404, "firewall_resource_not_found", "server not found"))?;
                if apply && each(&server.summary["public_net"]["firewalls"]).count() >= 5 {
                    return Err(refuse(403, "resource_limit_exceeded", "a server takes five firewalls"));
                }
            } else if !one["label_selector"]["selector"].is_string() {
                return Err(invalid("apply_to", "needs a server or a label selector"));
            }
            let same = |other: &Value| ["server", "label_selector"].iter().all(|key| other[key] == one[key]);
            match (apply, present.iter().any(same)) {
                (true, true) => {
                    return Err(refuse(422, "firewall_already_applied", "the firewall is already applied"));
                }
                (false, false) => {
                    return Err(refuse(404, "firewall_resource_not_found", "the firewall is not applied"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn start_uses(&mut self, id: i64, asked: &Value, apply: bool) -> Vec<Value> {
        let start = |one: &Value| {
            let (holder, list, member) = match one["server"]["id"].as_i64() {
                Some(server) => (server, "/public_net/firewalls", json!({"id": id, "status": "applied"})),
                None => (id, "/applied_to", one["label_selector"]["selector"].clone()),
            };
            let subjects = [("firewall", id), ("server", holder)];
            let command = if apply { "apply_firewall" } else { "remove_firewall" };
            self.start(
                command,
                &subjects[..if holder == id { 1 } else { 2 }],
                1.0,
                move |project, succeeded| match project
                    .stored(holder)
                    .and_then(|holder| holder.pointer_mut(list))
                    .filter(|_| succeeded)
                {
                    Some(list) if apply => push(list, member),
                    Some(list) => drop_where(list, |other| *other == member),
                    None => {}
                },
            )
        };
        each(asked).map(start).collect()
    }

    pub(super) fn act_on_firewall(&mut self, firewall: &Value, name: &str, body: &Value) -> Outcome {
        let id = id_of(&firewall["id"]);
        let (asked, apply) = match name {
            "set_rules" => {
                let rules = rules(&body["rules"])?;
                let (_, reply) =
                    self.change("set_firewall_rules", &[("firewall", id)], |one| one["rules"] = rules)?;
                return Ok((201, json!({"actions": [reply["action"]]})));
            }
            "apply_to_resources" => (&body["apply_to"], true),
            "remove_from_resources" => (&body["remove_from"], false),
            _ => return Err(not_found("route")),
        };
        if self.is_busy(id) {
            return Err(refuse(409, "conflict", "the resource changed during the request"));
        }
        if each(asked).any(|one| self.is_busy(id_of(&one["server"]["id"]))) {
            return Err(refuse(423, "locked", "server is locked"));
        }
        self.check_uses(firewall, asked, apply)?;
        Ok((201, json!({"actions": self.start_uses(id, asked, apply)})))
    }
}
