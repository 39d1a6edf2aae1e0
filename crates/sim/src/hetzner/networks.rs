//! Networks, their subnets and routes, and the addresses of their members.

use std::{collections::HashSet, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{Outcome, Project, Refusal, drop_where, each, id_of, invalid, not_found, push, refuse};

fn range(value: &Value) -> Result<Ipv4Net, Refusal> {
    let range = value.as_str().and_then(|text| text.parse::<Ipv4Net>().ok());
    range.filter(|range| range.trunc() == *range).ok_or_else(|| invalid("ip_range", "not a valid IPv4 range"))
}

pub(super) fn overlap(one: &Value, other: &Value) -> bool {
    range(one).is_ok_and(|one| range(other).is_ok_and(|other| one.contains(&other) || other.contains(&one)))
}

/// `asked` as a subnet of `network`.
fn subnet(network: &Value, asked: &Value) -> Result<Value, Refusal> {
    let whole = range(&network["ip_range"])?;
    let is_free = |text: &Value| !each(&network["subnets"]).any(|other| overlap(&other["ip_range"], text));
    let first_free =
        || whole.subnets(24).into_iter().flatten().map(|one| json!(one.to_string())).find(is_free);
    let text = asked.get("ip_range").cloned().or_else(first_free).unwrap_or_default();
    if !whole.contains(&range(&text)?) || range(&text)?.prefix_len() > 30 || !is_free(&text) {
        return Err(invalid("ip_range", "the subnet is outside the network, too small, or overlaps another"));
    }
    let zone = &asked["network_zone"];
    let known = super::catalogue::entries("locations").iter().any(|place| place["network_zone"] == *zone);
    if !known || each(&network["subnets"]).any(|other| other["network_zone"] != *zone) {
        return Err(invalid("network_zone", "unknown, or not the zone of the other subnets"));
    }
    if !["cloud", "server", "vswitch"].iter().any(|sort| asked["type"] == *sort) {
        return Err(invalid("type", "must be cloud, server or vswitch"));
    }
    Ok(json!({
        "type": asked["type"], "ip_range": text, "network_zone": zone, "vswitch_id": asked["vswitch_id"],
        "gateway": whole.hosts().next().map(|ip| ip.to_string()),
    }))
}

fn route(network: &Value, asked: &Value) -> Result<Value, Refusal> {
    range(&asked["destination"]).map_err(|_| invalid("destination", "not a valid IPv4 range"))?;
    let (whole, gateway) =
        (range(&network["ip_range"])?, asked["gateway"].as_str().and_then(|ip| ip.parse::<Ipv4Addr>().ok()));
    if gateway.is_none_or(|gateway| !whole.contains(&gateway) || whole.hosts().next() == Some(gateway)) {
        return Err(invalid("gateway", "must be in the network, and not its first address"));
    }
    if each(&network["routes"]).any(|other| other["destination"] == asked["destination"]) {
        return Err(invalid("destination", "another route has this destination"));
    }
    Ok(json!({"destination": asked["destination"], "gateway": asked["gateway"]}))
}

impl Project {
    pub(super) fn create_network(&mut self, body: &Value) -> Result<(i64, Value), Refusal> {
        if !range(&body["ip_range"]).is_ok_and(|whole| whole.addr().is_private() && whole.prefix_len() <= 24)
        {
            return Err(invalid("ip_range", "must be a private range of at least /24"));
        }
        let mut network = json!({
            "ip_range": body["ip_range"], "subnets": [], "routes": [], "protection": {"delete": false},
            "expose_routes_to_vswitch": body["expose_routes_to_vswitch"] == true,
        });
        for asked in each(&body["subnets"]) {
            let subnet = subnet(&network, asked)?;
            push(&mut network["subnets"], subnet);
        }
        for asked in each(&body["routes"]) {
            let route = route(&network, asked)?;
            push(&mut network["routes"], route);
        }
        Ok((self.add("networks", body, network), json!({})))
    }

    fn addresses_in(&self, network: &Value) -> HashSet<Ipv4Addr> {
        let members = self.servers.values().map(|server| &server.summary).chain(self.all("load_balancers"));
        let nets = members.flat_map(|member| each(&member["private_net"]));
        nets.filter(|net| net["network"] == network["id"])
            .filter_map(|net| net["ip"].as_str()?.parse().ok())
            .collect()
    }

    /// A new member's entry in `private_net`, with the address that it asks for or the first free one.
    pub(super) fn lease(&self, network: &Value, location: &Value, asked: &Value) -> Result<Value, Refusal> {
        let network = self.named("networks", "network", network)?;
        let usable = |subnet: &&Value| {
            subnet["network_zone"] == location["network_zone"] && subnet["type"] != "vswitch"
        };
        let subnets: Vec<Ipv4Net> =
            each(&network["subnets"]).filter(usable).filter_map(|one| range(&one["ip_range"]).ok()).collect();
        if subnets.is_empty() {
            return Err(refuse(422, "no_subnet_available", "the network has no subnet in this zone"));
        }
        let (used, gateway) = (self.addresses_in(network), range(&network["ip_range"])?.hosts().next());
        let mut free =
            subnets.iter().flat_map(Ipv4Net::hosts).filter(|ip| !used.contains(ip) && Some(*ip) != gateway);
        let ip = free.find(|ip| asked.as_str().is_none_or(|asked| asked.parse() == Ok(*ip)));
        let ip = ip.ok_or_else(|| refuse(422, "ip_not_available", "the address is not available"))?;
        let [_, a, b, c] = ip.octets();
        let mac = format!("86:00:00:{a:02x}:{b:02x}:{c:02x}");
        Ok(json!({"network": network["id"], "ip": ip.to_string(), "alias_ips": [], "mac_address": mac}))
    }

    pub(super) fn act_on_network(&mut self, network: &Value, name: &str, body: &Value) -> Outcome {
        let (subject, body) = ([("network", id_of(&network["id"]))], body.clone());
        match name {
            "add_subnet" => {
                let subnet = subnet(network, &body)?;
                self.change(name, &subject, |network| push(&mut network["subnets"], subnet))
            }
            "add_route" => {
                let route = route(network, &body)?;
                self.change(name, &subject, |network| push(&mut network["routes"], route))
            }
            "delete_subnet" => {
                let doomed = range(&body["ip_range"])?;
                if !each(&network["subnets"]).any(|subnet| subnet["ip_range"] == body["ip_range"]) {
                    return Err(not_found("subnet"));
                }
                if self.addresses_in(network).iter().any(|ip| doomed.contains(ip)) {
                    return Err(refuse(
                        422,
                        "service_error",
                        "cannot remove subnet because servers are attached to it",
                    ));
                }
                self.change(name, &subject, move |network| {
                    drop_where(&mut network["subnets"], |one| one["ip_range"] == body["ip_range"])
                })
            }
            "delete_route" if !each(&network["routes"]).any(|route| *route == body) => {
                Err(not_found("route"))
            }
            "delete_route" => self.change(name, &subject, move |network| {
                drop_where(&mut network["routes"], |one| *one == body)
            }),
            "change_ip_range" => {
                let (old, new) = (range(&network["ip_range"])?, range(&body["ip_range"])?);
                if new.addr() != old.addr() || !new.contains(&old) {
                    return Err(invalid("ip_range", "a range can only be extended"));
                }
                self.change(name, &subject, move |network| network["ip_range"] = body["ip_range"].clone())
            }
            _ => Err(not_found("route")),
        }
    }
}
