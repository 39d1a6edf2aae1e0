//! The load balancer API, and the exchange of a key for its tokens.

use serde_json::{Value, json};

use super::{Outcome, Project, Refusal, copy, each, invalid, not_found};
use crate::wire::Call;

impl Project {
    fn children<'a>(&'a self, collection: &'a str, parent: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.all(collection).filter(move |item| item["parent"] == parent["id"])
    }

    fn show_balancer(&self, balancer: &Value) -> Value {
        let ports = || self.children("ports", balancer);
        let pools = |port: &Value| -> Value {
            let pools = each(&port["pool_ids"]).filter_map(|id| self.get("pools", id.as_str()?).ok());
            pools.map(|pool| json!({"id": pool["id"], "name": pool["name"]})).collect()
        };
        json!({
            "id": balancer["id"], "name": balancer["name"], "ips": balancer["ips"],
            "location": {"id": balancer["location_id"]}, "provider": {"id": balancer["provider_id"]},
            "ports": ports().map(|port| json!({"id": port["id"], "name": port["name"], "number": port["number"]})).collect::<Value>(),
            "pools": ports().map(pools).collect::<Value>(),
        })
    }

    /// A create answers with the ID alone.
    fn create(
        &mut self,
        collection: &'static str,
        mut item: Value,
        body: &Value,
        required: &[&str],
    ) -> Outcome {
        if let Some(key) = required.iter().find(|key| body[key].is_null()) {
            return Err(invalid(format!("{key} is required")));
        }
        copy(&mut item, body, required);
        Ok((200, json!({"id": self.add(collection, item)["id"]})))
    }

    fn delete(&mut self, collection: &str, id: &str) -> Outcome {
        self.get(collection, id)?;
        self.remove(id);
        Ok((204, Value::Null))
    }

    fn child_of(&self, collection: &str, id: &str) -> Result<Value, Refusal> {
        Ok(json!({"parent": self.get(collection, id)?["id"]}))
    }

    pub(super) fn route_balancers(&mut self, call: &Call, body: &Value) -> Outcome {
        let bearer =
            call.header("authorization").and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        if call.method == "POST" && call.path == "/api-keys/exchange" && bearer == self.token {
            let token = format!("jwt-{:016x}", fastrand::u64(..));
            self.tokens.insert(token.clone());
            return Ok((200, json!({"access_token": token, "expires_in": 3600})));
        }
        if !self.tokens.contains(bearer) {
            return Err((401, "invalid token".to_owned()));
        }
        match (call.method.as_str(), &call.segments()[1..]) {
            ("GET", ["projects", _, "loadbalancers"]) => Ok((
                200,
                json!({"loadbalancers": self.all("loadbalancers").map(|one| self.show_balancer(one)).collect::<Value>()}),
            )),
            ("POST", ["projects", _, "loadbalancers"]) => self.create(
                "loadbalancers",
                json!({"ips": [self.next_address(true)]}),
                body,
                &["name", "location_id", "provider_id"],
            ),
            ("GET", ["projects", _, "loadbalancers", "pools"]) => {
                Ok((200, json!({"pools": self.all("pools").collect::<Vec<_>>()})))
            }
            ("POST", ["projects", _, "loadbalancers", "pools"]) => {
                self.create("pools", json!({}), body, &["name", "protocol"])
            }
            ("DELETE", ["loadbalancers", "pools", "origins", id]) => self.delete("origins", id),
            ("DELETE", ["loadbalancers", collection @ ("pools" | "ports"), id]) => {
                self.delete(collection, id)
            }
            ("PATCH", ["loadbalancers", "pools", id]) => {
                self.get("pools", id)?;
                copy(self.stored(id)?, body, &["name", "protocol"]);
                Ok((200, json!({"id": id})))
            }
            ("GET", ["loadbalancers", "pools", id, "origins"]) => Ok((
                200,
                json!({"origins": self.children("origins", self.get("pools", id)?).collect::<Vec<_>>()}),
            )),
            ("POST", ["loadbalancers", "pools", id, "origins"]) => self.create(
                "origins",
                self.child_of("pools", id)?,
                body,
                &["name", "target", "port_number", "active", "pool_id"],
            ),
            ("POST", ["loadbalancers", id, "ports"]) => {
                if self
                    .children("ports", self.get("loadbalancers", id)?)
                    .any(|port| port["number"] == body["number"])
                {
                    return Err(invalid("the port is in use"));
                }
                self.create(
                    "ports",
                    self.child_of("loadbalancers", id)?,
                    body,
                    &["name", "number", "pool_ids"],
                )
            }
            ("GET", ["loadbalancers", id]) => Ok((200, self.show_balancer(self.get("loadbalancers", id)?))),
            ("DELETE", ["loadbalancers", id]) => self.delete("loadbalancers", id),
            _ => Err(not_found()),
        }
    }
}
