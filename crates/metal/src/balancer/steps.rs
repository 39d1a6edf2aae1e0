//! The next write to a balancer's listeners, pools and origins. Only what differs is touched.

use drover_core::{Resource, Step};
use http::Method;
use serde_json::{Value, json};

use super::{target, text};
use crate::api::{each, step};

pub(super) struct Steps<'a> {
    /// The path of the project's balancers.
    project: &'a str,
    balancer: &'a Resource,
}

fn delete(what: &str, collection: &str, item: &Value) -> Step {
    let id = text(&item["id"]);
    step(
        format!("delete {what} {id}"),
        &Method::DELETE,
        format!("/v1/loadbalancers/{collection}/{id}"),
        Value::Null,
    )
}

impl<'a> Steps<'a> {
    pub(super) fn new(project: &'a str, balancer: &'a Resource) -> Self {
        Self { project, balancer }
    }

    /// What is wanted comes before what is not goes.
    pub(super) fn towards(&self, ports: &Value) -> Option<Step> {
        let private = &self.balancer.private;
        let is_dropped =
            |listener: &&Value| each(ports).all(|port| port["number"] != listener["port"]["number"]);
        (each(ports).find_map(|port| self.serve(port)))
            .or_else(|| {
                each(&private["listeners"])
                    .find(is_dropped)
                    .map(|one| delete("listener", "ports", &one["port"]))
            })
            .or_else(|| each(&private["spare"]).next().map(|pool| delete("pool", "pools", pool)))
    }

    fn serve(&self, port: &Value) -> Option<Step> {
        let (Resource { id, name, private, .. }, number) = (self.balancer, &port["number"]);
        let listener = each(&private["listeners"]).find(|one| one["port"]["number"] == *number);
        if let Some(listener) = listener {
            return if listener["pool"].is_null() {
                Some(delete("listener", "ports", &listener["port"]))
            } else {
                fill(listener, port)
            };
        }
        let pool_name = format!("{name}-pool-{number}");
        Some(match each(&private["spare"]).find(|pool| pool["name"] == pool_name) {
            None => {
                let body = json!({"name": pool_name, "protocol": port["protocol"]});
                step(format!("add pool {number}"), &Method::POST, format!("{}/pools", self.project), body)
            }
            Some(pool) => {
                let body = json!({"name": format!("{name}-port-{number}"), "number": number, "pool_ids": [pool["id"]]});
                step(
                    format!("add listener {number}"),
                    &Method::POST,
                    format!("/v1/loadbalancers/{id}/ports"),
                    body,
                )
            }
        })
    }
}

/// The next write to the pool of a listener that stays.
fn fill(listener: &Value, port: &Value) -> Option<Step> {
    let (pool, origins) = (&listener["pool"], each(&listener["origins"]).collect::<Vec<_>>());
    let path = format!("/v1/loadbalancers/pools/{}", text(&pool["id"]));
    if pool["protocol"] != port["protocol"] {
        return Some(step(
            format!("change pool {}", port["number"]),
            &Method::PATCH,
            path,
            json!({"protocol": port["protocol"]}),
        ));
    }
    let wanted = || each(&port["origins"]).map(text);
    let add = wanted().find(|wanted| origins.iter().all(|origin| target(origin) != *wanted)).and_then(|missing| {
        let (address, number) = missing.rsplit_once(':')?;
        let mut names = (0..).map(|index| format!("{}-origin-{index}", text(&pool["name"])));
        let name = names.find(|name| origins.iter().all(|origin| origin["name"] != *name));
        let body = json!({"name": name, "target": address, "port_number": number.parse::<u16>().ok()?, "active": true, "pool_id": pool["id"]});
        Some(step(format!("add origin {missing}"), &Method::POST, path + "/origins", body))
    });
    let is_surplus = |(at, origin): &(usize, &&Value)| {
        wanted().all(|wanted| wanted != target(origin))
            || origins[..*at].iter().any(|earlier| target(earlier) == target(origin))
    };
    add.or_else(|| {
        origins
            .iter()
            .enumerate()
            .find(is_surplus)
            .map(|(_, origin)| delete("origin", "pools/origins", origin))
    })
}
