//! A balancer's services and targets. A spec holds them without what is the default, and the API with it.

use drover_core::{Path, Problem, Selector, value::untyped};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::{cidr, ids};

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct Service {
    /// Its protocol.
    #[schemars(extend("enum" = ["tcp", "http", "https"]))]
    protocol: String,
    /// The port that it listens on: by default 80 for `http` and 443 for `https`.
    #[schemars(range(min = 1, max = 65_535))]
    listen_port: Option<u32>,
    /// The targets' port: by default the same, and 80 for `https`.
    #[schemars(range(min = 1, max = 65_535))]
    destination_port: Option<u32>,
    /// Whether it speaks the PROXY protocol to the targets.
    #[serde(default)]
    proxyprotocol: bool,
    /// How the targets are checked.
    health_check: Option<HealthCheck>,
    /// Options for `http` and `https`.
    http: Option<Http>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct HealthCheck {
    /// By default `tcp` for such a service, and otherwise `http`.
    #[schemars(extend("enum" = ["tcp", "http"]))]
    protocol: Option<String>,
    /// By default the service's `destination_port`.
    #[schemars(range(min = 1, max = 65_535))]
    port: Option<u32>,
    /// Seconds between two checks.
    #[schemars(range(min = 3, max = 60), extend("default" = 15))]
    interval: Option<u32>,
    /// Seconds to wait for an answer.
    #[schemars(range(min = 1, max = 60), extend("default" = 10))]
    timeout: Option<u32>,
    /// How many must fail, or succeed, in a row.
    #[schemars(range(min = 1, max = 5), extend("default" = 3))]
    retries: Option<u32>,
    /// Options for `http`.
    http: Option<HttpCheck>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct HttpCheck {
    /// The `Host` to send.
    #[schemars(extend("default" = ""))]
    domain: Option<String>,
    /// The path to ask for.
    #[schemars(extend("default" = "/"))]
    path: Option<String>,
    /// Text that the answer must hold.
    #[schemars(extend("default" = ""))]
    response: Option<String>,
    /// The statuses that count as healthy, in which `?` is any digit.
    #[schemars(extend("x-set" = true, "default" = ["2??", "3??"]))]
    status_codes: Option<Vec<String>>,
    /// Whether the check uses TLS.
    #[serde(default)]
    tls: bool,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Http {
    /// For `https`: the IDs of its certificates.
    #[schemars(extend("x-set" = true, "default" = []))]
    certificates: Option<Vec<String>>,
    /// For `https` on port 443: whether port 80 redirects to it.
    #[serde(default)]
    redirect_http: bool,
    /// Whether a cookie keeps a client on one target.
    #[serde(default)]
    sticky_sessions: bool,
    /// That cookie's name.
    #[schemars(extend("default" = "HCLBSTICKY"))]
    cookie_name: Option<String>,
    /// Its life in seconds.
    #[schemars(range(min = 30, max = 86_400), extend("default" = 300))]
    cookie_lifetime: Option<u32>,
    /// Seconds after which an idle connection is closed.
    #[schemars(range(min = 30, max = 300), extend("default" = 50))]
    timeout_idle: Option<u32>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct Target {
    /// A server's ID. A target that is only an ID means this.
    #[schemars(extend("x-refers" = "hetzner.server"))]
    server: Option<String>,
    /// A selector, such as `role=web`, for all servers that it matches.
    label_selector: Option<String>,
    /// The address of a dedicated server.
    ip: Option<String>,
    /// Whether traffic goes through the balancer's `network`.
    #[serde(default)]
    use_private_ip: bool,
}

/// Each sort of target, with the key that holds its value in the API.
const SORTS: [(&str, &str); 3] = [("server", "id"), ("label_selector", "selector"), ("ip", "ip")];

/// `defaults` with `given` laid over it.
fn over(mut defaults: Value, given: &Value) -> Value {
    untyped(given).into_iter().for_each(|(key, value)| defaults[key] = value);
    defaults
}

/// The defaults that follow from other fields: the destination port, and the check's protocol and port.
fn implied(service: &Value) -> (Value, Value) {
    let destination = if service["protocol"] == "https" { 80.into() } else { service["listen_port"].clone() };
    let protocol = if service["protocol"] == "tcp" { "tcp" } else { "http" };
    let check =
        json!({"protocol": protocol, "port": service.get("destination_port").unwrap_or(&destination)});
    (destination, check)
}

/// Takes out what is implied or does not apply. The schema's own defaults go later.
pub(super) fn shorten(service: &mut Value) {
    let ((destination, check), whole) =
        (implied(service), over(implied(service).1, &service["health_check"]));
    let mut own = untyped(&whole);
    own.retain(|key, value| check.get(key) != Some(value) && (key != "http" || whole["protocol"] == "http"));
    service["health_check"] = own.into();
    let is_tcp = service["protocol"] == "tcp";
    if let Some(fields) = service.as_object_mut() {
        fields.retain(|key, value| {
            (key != "destination_port" || *value != destination) && (key != "http" || !is_tcp)
        });
    }
}

pub(super) fn normalize_service(at: &Path, service: &mut Value) -> Result<(), Problem> {
    let wrong = |message: &str, help: &str| Err(Problem::new(at.clone(), message, help));
    let (protocol, http) =
        (service["protocol"].as_str().unwrap_or_default().to_owned(), service["http"].clone());
    match (protocol.as_str(), service["listen_port"].is_null()) {
        ("tcp", true) => return wrong("a `tcp` service needs a `listen_port`", "add it"),
        ("tcp", _) if !http.is_null() => {
            return wrong("a `tcp` service takes no `http`", "remove it, or change `protocol`");
        }
        ("https", _) if ids::each(&http["certificates"]).next().is_none() => {
            return wrong("an `https` service needs `http.certificates`", "add their IDs, or use `tcp`");
        }
        ("http", _) if ids::each(&http["certificates"]).next().is_some() || http["redirect_http"] == true => {
            return wrong("`certificates` and `redirect_http` are for `https`", "change `protocol`");
        }
        (_, true) => service["listen_port"] = if protocol == "https" { 443 } else { 80 }.into(),
        _ => {}
    }
    if !service["health_check"]["http"].is_null() && service["health_check"]["protocol"].is_null() {
        service["health_check"]["protocol"] = "http".into();
    }
    service
        .pointer_mut("/http/certificates")
        .map_or(Ok(()), |certificates| ids::check(&at.join("http").join("certificates"), certificates))?;
    shorten(service);
    Ok(())
}

/// A service with everything spelt out, so that an update also resets what is no longer declared.
pub(super) fn service_body(service: &Value) -> Value {
    let (destination, check) = implied(service);
    let mut body = over(json!({"destination_port": destination, "proxyprotocol": false}), service);
    let mut check =
        over(over(json!({"interval": 15, "timeout": 10, "retries": 3}), &check), &service["health_check"]);
    if check["protocol"] == "http" {
        check["http"] = over(
            json!({"domain": null, "path": "/", "response": "", "status_codes": ["2??", "3??"], "tls": false}),
            &check["http"],
        );
    }
    body["health_check"] = check;
    if service["protocol"] != "tcp" {
        body["http"] = over(
            json!({"cookie_name": "HCLBSTICKY", "cookie_lifetime": 300, "timeout_idle": 50, "sticky_sessions": false}),
            &service["http"],
        );
    }
    if service["protocol"] == "https" {
        body["http"]["certificates"] = ids::wire(service["http"].get("certificates"));
        body["http"]["redirect_http"] = (service["http"]["redirect_http"] == true).into();
    }
    body
}

/// A target as a spec holds it, from that form, a bare ID, the API's or Terraform's.
pub(super) fn flatten_target(target: Value) -> Value {
    let Value::Object(mut fields) = target else { return json!({"server": target}) };
    fields.remove("type");
    if let Some(id) = fields.remove("server_id") {
        fields.insert("server".to_owned(), id);
    }
    for (sort, key) in SORTS {
        if let Some(inner) = fields.get(sort).and_then(|value| value.get(key)).cloned() {
            fields.insert(sort.to_owned(), inner);
        }
    }
    fields.into()
}

pub(super) fn normalize_target(at: &Path, target: &mut Value) -> Result<(), Problem> {
    let given: Vec<&str> =
        SORTS.iter().map(|(sort, _)| *sort).filter(|sort| target.get(sort).is_some()).collect();
    match given[..] {
        ["server"] => ids::check(&at.join("server"), &mut target["server"]),
        ["ip"] if target["use_private_ip"] != true => {
            cidr::normalize_address(&at.join("ip"), &mut target["ip"])
        }
        ["label_selector"] => match target["label_selector"].as_str().map(str::parse::<Selector>) {
            Some(Err(cause)) => {
                Err(Problem::new(at.join("label_selector"), cause, "write it like `role=web`"))
            }
            _ => Ok(()),
        },
        _ => Err(Problem::new(
            at.clone(),
            "a target is one of `server`, `label_selector` and `ip`",
            "keep one; `ip` takes no `use_private_ip`",
        )),
    }
}

/// What names `target` to the API, and its value.
pub(super) fn target_key(target: &Value) -> (Value, &Value) {
    let (sort, key) = SORTS.into_iter().find(|(sort, _)| target.get(sort).is_some()).unwrap_or(SORTS[0]);
    let value = if sort == "server" { ids::wire(target.get(sort)) } else { target[sort].clone() };
    (json!({"type": sort, sort: {key: value}}), &target[sort])
}

pub(super) fn target_body(target: &Value) -> Value {
    over(target_key(target).0, &json!({"use_private_ip": target.get("use_private_ip")}))
}
