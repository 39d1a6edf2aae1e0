//! A Service's load balancer, from the annotations that Hetzner's own controller reads.

use drover_core::{
    Resource, Selector, Spec,
    cloud::{Delivery, Exposure, Frontend, Placement, Port, Service, addresses, parse_flag},
    text::{is_hostname, suggest},
    value::untyped,
};
use serde_json::{Value, json};

const PREFIX: &str = "load-balancer.hetzner.cloud/";
/// The label by which Hetzner's controller finds a Service's balancer. Ours have it too, so that it can take them back.
const OWNER: &str = "hcloud-ccm/service-uid";
const KNOWN: [&str; 21] = [
    "name",
    "type",
    "location",
    "network-zone",
    "protocol",
    "algorithm-type",
    "hostname",
    "node-selector",
    "http-certificates",
    "http-redirect-http",
    "health-check-protocol",
    "health-check-port",
    "health-check-interval",
    "health-check-timeout",
    "health-check-retries",
    "health-check-http-path",
    "use-private-ip",
    "uses-proxyprotocol",
    "disable-public-network",
    "disable-private-ingress",
    "ipv6-disabled",
];

struct Annotations<'a>(&'a Service);

impl Annotations<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.0.annotation(&format!("{PREFIX}{name}"))
    }

    fn parsed<T>(
        &self,
        name: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let read = |text| {
            parse(text).ok_or_else(|| format!("the annotation {PREFIX}{name} is `{text}`; write {wanted}"))
        };
        self.text(name).map(read).transpose()
    }

    fn flag(&self, name: &str) -> Result<bool, String> {
        Ok(self.parsed(name, "`true` or `false`", parse_flag)?.unwrap_or(false))
    }

    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
        let find = |text: &str| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text));
        self.parsed(name, &format!("one of {}", choices.join(", ")), find)
    }

    fn number(&self, name: &str) -> Result<Option<u32>, String> {
        self.parsed(name, "a whole number", |text| text.parse().ok())
    }

    fn seconds(&self, name: &str) -> Result<Option<u64>, String> {
        let seconds =
            |text: &str| text.parse().ok().or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs()));
        self.parsed(name, "a time such as `15s`", seconds)
    }

    fn service(&self, port: &Port) -> Result<Value, String> {
        if port.protocol != "tcp" {
            let Port { port, protocol, .. } = port;
            return Err(format!("port {port} is {protocol}, and Hetzner's balancers carry only TCP"));
        }
        let protocol = self.choice("protocol", &["tcp", "http", "https"])?.unwrap_or("tcp");
        let ids = |text: &str| text.split(',').map(|id| id.trim().parse().ok()).collect::<Option<Vec<u64>>>();
        let https = json!({
            "certificates": self.parsed("http-certificates", "the certificates' IDs, with commas", ids)?,
            "redirect_http": self.flag("http-redirect-http")?,
        });
        let path = self.text("health-check-http-path");
        let check = self.choice("health-check-protocol", &["tcp", "http", "https"])?;
        let check = check.or(path.map(|_| "http")).unwrap_or("tcp");
        Ok(json!({
            "protocol": protocol, "listen_port": port.port, "destination_port": port.target()?,
            "proxyprotocol": self.flag("uses-proxyprotocol")?, "http": (protocol == "https").then_some(https),
            "health_check": {
                "protocol": if check == "tcp" { "tcp" } else { "http" }, "port": self.number("health-check-port")?,
                "interval": self.seconds("health-check-interval")?, "timeout": self.seconds("health-check-timeout")?,
                "retries": self.number("health-check-retries")?,
                "http": (check != "tcp").then(|| json!({"path": path, "tls": check == "https"})),
            },
        }))
    }

    /// A balancer cannot move, so this counts only for a new one.
    fn place(&self, placement: &Placement) -> Result<(&'static str, String), String> {
        let places = [
            ("location", self.text("location")),
            ("network_zone", self.text("network-zone")),
            ("location", placement.location.as_deref()),
            ("network_zone", placement.network_zone.as_deref()),
        ];
        places.into_iter().find_map(|(field, place)| Some((field, place?.to_owned()))).ok_or_else(|| {
            format!("it has no location; add the annotation {PREFIX}location, or set `location` under `[kubernetes]`")
        })
    }
}

pub(crate) struct Balancers;

impl Frontend for Balancers {
    fn delivery(&self) -> Delivery {
        Delivery::Balanced("hetzner")
    }

    fn is_default(&self) -> bool {
        true
    }

    fn is_asked_for(&self, service: &Service) -> bool {
        ["location", "network-zone"].iter().any(|name| Annotations(service).text(name).is_some())
    }

    fn spec(
        &self,
        service: &Service,
        placement: &Placement,
        existing: Option<&Resource>,
    ) -> Result<Spec, String> {
        let given = Annotations(service);
        let (private, hidden) = (given.flag("use-private-ip")?, given.flag("disable-public-network")?);
        if (private || hidden) && placement.network.is_none() {
            return Err("private traffic needs a network; set `network` under `[kubernetes]`".to_owned());
        }
        // These only shape its status, and are checked before anything is bought.
        ["disable-private-ingress", "ipv6-disabled"]
            .iter()
            .try_for_each(|name| given.flag(name).map(drop))?;
        given.parsed("hostname", "a host name", |name| {
            (is_hostname(name) && addresses([&name.into()]).is_empty()).then_some(())
        })?;
        let selector =
            given.parsed("node-selector", "a label selector", |text| text.parse::<Selector>().ok())?;
        let backends = service
            .backends
            .iter()
            .filter(|node| selector.as_ref().is_none_or(|only| only.matches(&node.labels)));

        let kept = |field: &str| existing.and_then(|balancer| balancer.spec.get(field));
        let mut labels = kept("labels").cloned().unwrap_or(json!({}));
        labels[OWNER] = service.uid.as_str().into();
        let default_name: String = format!("a{}", service.uid.replace('-', "")).chars().take(32).collect();
        let mut spec = untyped(json!({
            "name": given.text("name").or(existing.map(|balancer| &*balancer.name)).unwrap_or(&default_name),
            "load_balancer_type": given.text("type").or(kept("load_balancer_type").and_then(Value::as_str)).unwrap_or("lb11"),
            "algorithm": given.choice("algorithm-type", &["round_robin", "least_connections"])?.unwrap_or("round_robin"),
            "network": placement.network, "public_interface": !hidden, "labels": labels,
            "services": service.ports.iter().map(|port| given.service(port)).collect::<Result<Value, _>>()?,
            "targets": backends.map(|node| json!({"server": node.machine, "use_private_ip": private})).collect::<Value>(),
        }));
        if existing.is_none() {
            let (field, place) = given.place(placement)?;
            spec.insert(field.to_owned(), place.into());
        }
        Ok(spec)
    }

    fn wiring(&self) -> &'static [&'static str] {
        &["services", "targets"]
    }

    fn is_heirloom(&self, service: &Service, balancer: &Resource) -> bool {
        balancer.labels.get(OWNER) == Some(&service.uid)
    }

    fn expose(&self, service: &Service, balancer: &Resource) -> Exposure {
        let given = Annotations(service);
        let is_on = |name: &str| given.flag(name) == Ok(true);
        let shown = [
            ("ipv4", true),
            ("ipv6", !is_on("ipv6-disabled")),
            ("private_ipv4", !is_on("disable-private-ingress")),
        ];
        let shown = shown
            .into_iter()
            .filter(|(_, shown)| *shown)
            .filter_map(|(output, _)| balancer.outputs.get(output));
        let unknown = service
            .annotations
            .keys()
            .filter_map(|key| key.strip_prefix(PREFIX))
            .filter(|name| !KNOWN.contains(name));
        Exposure {
            addresses: addresses(shown),
            hostname: given.text("hostname").map(str::to_ascii_lowercase),
            proxied: is_on("uses-proxyprotocol"),
            cautions: unknown
                .map(|name| format!("the annotation {PREFIX}{name} has no effect; {}", suggest(name, KNOWN)))
                .collect(),
            ..Exposure::default()
        }
    }
}
