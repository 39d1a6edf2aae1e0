//! What all resources but servers share: names, labels, protection, and the plain routes.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Outcome, Project, Refusal, catalogue, drop_where, each, invalid, not_found, not_unique, query, refuse,
};
use crate::wire::Call;

pub(super) const KINDS: [&str; 7] =
    ["ssh_keys", "networks", "firewalls", "placement_groups", "volumes", "floating_ips", "load_balancers"];

fn singular(kind: &str) -> &str {
    kind.trim_end_matches('s')
}

pub(super) fn location(body: &Value, field: &str) -> Result<&'static Value, Refusal> {
    catalogue::find("locations", &body[field], None).ok_or_else(|| invalid(field, "location not found"))
}

impl Project {
    pub(super) fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.items.values().filter(move |(own, _)| *own == kind).map(|(_, item)| item)
    }

    pub(super) fn item(&self, kind: &str, id: i64) -> Result<&Value, Refusal> {
        let found = self.items.get(&id).filter(|(own, _)| *own == kind);
        found.map(|(_, item)| item).ok_or_else(|| not_found(singular(kind)))
    }

    /// The resource that the field `field` of a request names by its ID.
    pub(super) fn named(&self, kind: &str, field: &str, id: &Value) -> Result<&Value, Refusal> {
        let found = id.as_i64().and_then(|id| match kind {
            "servers" => self.servers.get(&id).map(|server| &server.summary),
            _ => self.item(kind, id).ok(),
        });
        found.ok_or_else(|| invalid(field, &format!("{} not found", singular(kind))))
    }

    /// The own fields of any resource. IDs are unique across kinds.
    pub(super) fn stored(&mut self, id: i64) -> Option<&mut Value> {
        let server = self.servers.get_mut(&id).map(|server| &mut server.summary);
        server.or(self.items.get_mut(&id).map(|(_, item)| item))
    }

    /// Stores a new resource, of `fields` and what every one has.
    pub(super) fn add(&mut self, kind: &'static str, body: &Value, mut fields: Value) -> i64 {
        let id = self.next_id();
        (fields["id"], fields["name"]) = (id.into(), body["name"].clone());
        fields["labels"] = body["labels"].as_object().cloned().unwrap_or_default().into();
        fields["created"] = self.clock.rfc3339(Instant::now()).into();
        self.items.insert(id, (kind, fields));
        id
    }

    /// Takes a resource away, and everything that refers to it.
    pub(super) fn remove(&mut self, id: i64) {
        let was_server = self.servers.remove(&id).is_some();
        self.items.remove(&id);
        for server in self.servers.values_mut().filter(|_| !was_server).map(|server| &mut server.summary) {
            drop_where(&mut server["private_net"], |net| net["network"] == id);
            drop_where(&mut server["public_net"]["firewalls"], |firewall| firewall["id"] == id);
            if server["placement_group"] == id {
                server["placement_group"] = Value::Null;
            }
        }
        for (kind, item) in self.items.values_mut() {
            if *kind == "load_balancers" {
                drop_where(&mut item["private_net"], |net| net["network"] == id);
                drop_where(&mut item["targets"], |target| target["server"]["id"] == id);
            } else if item["server"] == id {
                item["server"] = Value::Null;
            }
        }
    }

    pub(super) fn servers_where(&self, holds: impl Fn(&Value) -> bool) -> Vec<i64> {
        self.servers.iter().filter(|(_, server)| holds(&server.summary)).map(|(id, _)| *id).collect()
    }

    /// A resource with what others' fields say of it.
    pub(super) fn show(&self, kind: &str, item: &Value) -> Value {
        let (mut view, id) = (item.clone(), &item["id"]);
        let joined = |member: &Value| each(&member["private_net"]).any(|net| net["network"] == *id);
        match kind {
            "networks" => {
                view["servers"] = self.servers_where(joined).into();
                view["load_balancers"] = self
                    .all("load_balancers")
                    .filter(|one| joined(one))
                    .map(|one| one["id"].clone())
                    .collect();
            }
            "placement_groups" => {
                view["servers"] = self.servers_where(|server| server["placement_group"] == *id).into()
            }
            "firewalls" => view["applied_to"] = self.firewall_uses(item).into(),
            "volumes" => {
                view["assignee"] =
                    item["server"].as_i64().map(|id| json!({"id": id, "type": "server"})).into()
            }
            "load_balancers" => view["targets"] = self.show_targets(item),
            _ => {}
        }
        view
    }

    pub(super) fn list(&self, call: &Call, kind: &str) -> Outcome {
        query::list_as(call, kind, self.all(kind).map(|item| (item, item)), |item| self.show(kind, item))
    }

    pub(super) fn get(&self, kind: &str, id: i64) -> Outcome {
        Ok((200, json!({singular(kind): self.show(kind, self.item(kind, id)?)})))
    }

    fn check_name(&self, kind: &str, name: &Value, own: i64) -> Result<(), Refusal> {
        if name.as_str().is_none_or(str::is_empty) {
            return Err(invalid("name", "missing data for required field"));
        }
        if self.all(kind).any(|item| item["id"] != own && item["name"] == *name) {
            return Err(not_unique("name", &format!("{} name is already used", singular(kind))));
        }
        Ok(())
    }

    pub(super) fn create(&mut self, kind: &'static str, body: &Value) -> Outcome {
        let mut body = body.clone();
        if kind == "floating_ips" && body["name"].is_null() {
            body["name"] = format!("floating-ip-{}", self.last_id + 1).into();
        }
        query::labels(&body)?;
        self.check_name(kind, &body["name"], 0)?;
        let (id, mut reply) = match kind {
            "ssh_keys" => self.create_key(&body)?,
            "networks" => self.create_network(&body)?,
            "firewalls" => self.create_firewall(&body)?,
            "volumes" => self.create_volume(&body)?,
            "floating_ips" => self.create_floating_ip(&body)?,
            "load_balancers" => self.create_balancer(&body)?,
            _ if body["type"] != "spread" => return Err(invalid("type", "must be spread")),
            _ => (self.add(kind, &body, json!({"type": "spread"})), json!({"action": null})),
        };
        reply[singular(kind)] = self.show(kind, self.item(kind, id)?);
        Ok((201, reply))
    }

    pub(super) fn update(&mut self, kind: &str, id: i64, body: &Value) -> Outcome {
        self.check_name(kind, body.get("name").unwrap_or(&self.item(kind, id)?["name"]), id)?;
        query::labels(body)?;
        let item = self.stored(id).ok_or_else(|| not_found(singular(kind)))?;
        for field in ["name", "labels", "description", "expose_routes_to_vswitch"] {
            if let Some((old, new)) = item.get_mut(field).zip(body.get(field)) {
                *old = new.clone();
            }
        }
        self.get(kind, id)
    }

    pub(super) fn delete(&mut self, kind: &str, id: i64) -> Outcome {
        let item = self.show(kind, self.item(kind, id)?);
        match kind {
            _ if item["protection"]["delete"] == true => {
                Err(refuse(423, "protected", format!("{} is protected", singular(kind))))
            }
            _ if self.is_busy(id) => Err(refuse(423, "locked", format!("{} is locked", singular(kind)))),
            "firewalls" if item["applied_to"] != json!([]) => {
                Err(refuse(422, "resource_in_use", "firewall is still in use"))
            }
            "placement_groups" if item["servers"] != json!([]) => {
                Err(refuse(422, "service_error", "placement group has servers"))
            }
            "volumes" if !item["server"].is_null() => {
                Err(refuse(422, "service_error", "volume is still attached"))
            }
            "floating_ips" if !item["server"].is_null() => {
                Err(refuse(422, "must_be_unassigned", "the IP is assigned"))
            }
            "load_balancers" => {
                let action = self.act("delete_load_balancer", &[("load_balancer", id)], move |project| {
                    project.remove(id)
                })?;
                Ok((201, json!({"action": action})))
            }
            _ => {
                self.remove(id);
                Ok((204, Value::Null))
            }
        }
    }

    pub(super) fn act_on(&mut self, kind: &str, id: i64, name: &str, body: &Value) -> Outcome {
        let item = self.item(kind, id)?.clone();
        match kind {
            _ if name == "change_protection" && item.get("protection").is_some() => {
                let on = body["delete"] == true;
                self.change(name, &[(singular(kind), id)], move |item| {
                    item["protection"]["delete"] = on.into()
                })
            }
            "networks" => self.act_on_network(&item, name, body),
            "firewalls" => self.act_on_firewall(&item, name, body),
            "volumes" => self.act_on_volume(&item, name, body),
            "floating_ips" => self.act_on_floating_ip(&item, name, body),
            "load_balancers" => self.act_on_balancer(&item, name, body),
            _ => Err(not_found("route")),
        }
    }
}
