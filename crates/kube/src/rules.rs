//! The settings, checked against the providers.

use std::time::Duration;

use drover_core::{
    Kind, Problem, Selector,
    cloud::{Delivery, Frontend, Placement, parse_flag},
    text::{is_hostname, is_label, suggest},
};
use drover_plan::Catalog;

use crate::KubernetesConfig;

const MODES: [&str; 6] = ["hetzner", "kube-vip", "empty", "metallb", "emlb", "none"];

/// A kind at a provider.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) provider: String,
    pub(crate) kind: String,
}

impl Place {
    pub(crate) fn of(provider: &str, kind: &dyn Kind) -> Self {
        Self { provider: provider.to_owned(), kind: kind.schema().kind.clone() }
    }
}

/// Where MetalLB reads its configuration.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct MetalLb {
    pub(crate) namespace: String,
    /// `None` for its custom resources.
    pub(crate) config_map: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
struct Mode {
    /// The mode's own name, which is empty if none is set.
    name: String,
    metallb: Option<MetalLb>,
    metro: Option<String>,
}

impl Mode {
    /// Equinix's controller reads only a URL's path, and loses `da` in `emlb://da`. This reads both.
    fn parse(text: &str) -> Result<Self, Problem> {
        let wrong = |cause: String, help: &str| Problem::new("load_balancer", cause, help);
        let (name, rest) = text.split_once(':').unwrap_or((text, ""));
        let (name, (path, query)) = (name.to_ascii_lowercase(), rest.split_once('?').unwrap_or((rest, "")));
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        let mut mode = Self { name, ..Self::default() };
        match (mode.name.as_str(), &parts[..]) {
            ("metallb", [] | [_] | [_, _]) if parts.iter().all(|part| is_hostname(part)) => {
                let crd = match query.split_once('=') {
                    Some((key, value)) if key.eq_ignore_ascii_case("crdConfiguration") => parse_flag(value),
                    _ => query.is_empty().then_some(false),
                };
                let crd = crd.ok_or_else(|| {
                    wrong(format!("`{query}` is no option of `metallb`"), "write `crdConfiguration=true`")
                })?;
                let part = |at: usize, default: &str| parts.get(at).copied().unwrap_or(default).to_owned();
                mode.metallb = Some(MetalLb {
                    namespace: part(0, "metallb-system"),
                    config_map: (!crd).then(|| part(1, "config")),
                });
            }
            ("metallb", _) => {
                return Err(wrong(
                    format!("`{path}` names no ConfigMap"),
                    "write `metallb:///NAMESPACE/NAME`",
                ));
            }
            ("emlb", [] | [_]) => mode.metro = parts.first().map(|metro| metro.to_ascii_lowercase()),
            ("emlb", _) => return Err(wrong(format!("`{path}` is no metro"), "write `emlb:///da`")),
            (name, _) if text.is_empty() || MODES.contains(&name) => {}
            (name, _) => {
                return Err(wrong(format!("`{name}` is no load balancer mode"), &suggest(name, MODES)));
            }
        }
        Ok(mode)
    }

    fn is_announced(&self) -> bool {
        ["kube-vip", "empty", "metallb"].contains(&self.name.as_str())
    }

    fn takes(&self, frontend: &dyn Frontend) -> bool {
        match frontend.delivery() {
            _ if self.name.is_empty() => frontend.is_default(),
            Delivery::Announced => self.is_announced(),
            Delivery::Balanced(name) => name == self.name,
        }
    }
}

pub(crate) struct Rules {
    /// With no text that is blank.
    pub(crate) config: KubernetesConfig,
    /// What serves Services: first the mode's, then any that a Service may ask for. Empty if they are left alone.
    pub(crate) fronts: Vec<Place>,
    /// The machines that announce the mode's addresses by BGP.
    pub(crate) speakers: Option<Place>,
    pub(crate) metallb: Option<MetalLb>,
    pub(crate) selector: Selector,
    pub(crate) placement: Placement,
}

impl Rules {
    pub(crate) fn new(config: &KubernetesConfig, catalog: &Catalog) -> Result<Self, Problem> {
        let config = tidy(config.clone());
        check(&config, catalog)?;
        let mode = Mode::parse(config.load_balancer.as_deref().unwrap_or_default())?;
        let selector = config.node_selector.as_deref().unwrap_or_default().parse();
        let selector =
            selector.map_err(|cause| Problem::new("node_selector", cause, "write it like `role=edge`"))?;
        let fronts = fronts(&config, &mode, catalog)?;
        let first = fronts.first().filter(|_| mode.is_announced());
        let speakers = catalog.offers().find(|(name, kind)| {
            first.is_some_and(|first| first.provider == *name) && kind.roles().peering.is_some()
        });
        if config.load_balancer_id.is_some() && (fronts.is_empty() || mode.is_announced()) {
            let cause = "`load_balancer_id` needs managed balancers";
            return Err(Problem::new(
                "load_balancer_id",
                cause,
                "set the mode to `emlb:///METRO` or `hetzner`",
            ));
        }
        let placement = Placement {
            metro: mode.metro.or(config.metro.clone()),
            facility: config.facility.clone(),
            metro_annotation: config.annotation_eip_metro.clone(),
            facility_annotation: config.annotation_eip_facility.clone(),
            location: config.location.clone(),
            network_zone: config.network_zone.clone(),
            network: config.network.clone(),
        };
        let speakers = speakers.map(|(name, kind)| Place::of(name, &**kind));
        Ok(Self { config, fronts, speakers, metallb: mode.metallb, selector, placement })
    }

    pub(crate) fn resync(&self) -> Duration {
        self.config.resync.0
    }

    /// Whether the control plane has an address or a balancer to look after.
    pub(crate) fn has_endpoint(&self) -> bool {
        self.config.eip_tag.is_some() || self.config.load_balancer_id.is_some()
    }

    /// Whether `provider` may have the control plane's address, or the mode's frontends.
    pub(crate) fn is_chosen(&self, provider: &str) -> bool {
        self.config.provider.as_ref().is_none_or(|chosen| chosen == provider)
    }
}

fn tidy(mut config: KubernetesConfig) -> KubernetesConfig {
    for text in [
        &mut config.provider,
        &mut config.load_balancer,
        &mut config.location,
        &mut config.network_zone,
        &mut config.network,
        &mut config.metro,
        &mut config.facility,
        &mut config.eip_tag,
        &mut config.load_balancer_id,
    ] {
        *text = text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    }
    config.bgp_pass.take_if(|password| password.expose().is_empty());
    config
}

/// The rules that need no mode.
fn check(config: &KubernetesConfig, catalog: &Catalog) -> Result<(), Problem> {
    let refuse = |key: &str, cause: String, help: &str| Err(Problem::new(key, cause, help));
    if let Some(name) =
        config.provider.as_deref().filter(|name| catalog.providers().all(|known| known != *name))
    {
        return refuse(
            "provider",
            format!("there is no provider `{name}`"),
            &suggest(name, catalog.providers()),
        );
    }
    let chosen =
        || catalog.offers().filter(|(name, _)| config.provider.as_ref().is_none_or(|chosen| chosen == name));
    if config.eip_tag.is_some() && chosen().all(|(_, kind)| kind.roles().movable.is_none()) {
        return refuse(
            "eip_tag",
            "no provider has addresses that move".to_owned(),
            "add a Metal or a Hetzner provider",
        );
    }
    if config.eip_tag.is_some() && config.load_balancer_id.is_some() {
        return refuse(
            "eip_tag",
            "the control plane can have an address or a load balancer, and not both".to_owned(),
            "keep one",
        );
    }
    if let Some(network) = config.network.as_ref().filter(|id| id.parse::<u64>().is_err()) {
        return refuse("network", format!("`{network}` is no network's ID"), "take its ID from `drover ls`");
    }
    for (key, span, least) in [("resync", config.resync, 1), ("lease_duration", config.lease_duration, 3)] {
        if span.0 < Duration::from_secs(least) {
            return refuse(key, format!("`{key}` is less than {least}s"), "raise it");
        }
    }
    for (key, pattern) in [
        ("annotation_local_asn", &config.annotation_local_asn),
        ("annotation_peer_asn", &config.annotation_peer_asn),
        ("annotation_peer_ip", &config.annotation_peer_ip),
        ("annotation_src_ip", &config.annotation_src_ip),
        ("annotation_bgp_pass", &config.annotation_bgp_pass),
        ("annotation_network_ipv4_private", &config.annotation_network_ipv4_private),
    ] {
        let name = pattern.replace("{{n}}", "0");
        let (prefix, name) = name.split_once('/').unwrap_or(("none", &name));
        if !is_hostname(prefix) || !is_label(name) {
            return refuse(
                key,
                format!("`{pattern}` cannot name an annotation"),
                "write it like `example.com/peer-{{n}}`",
            );
        }
    }
    Ok(())
}

fn fronts(config: &KubernetesConfig, mode: &Mode, catalog: &Catalog) -> Result<Vec<Place>, Problem> {
    let offering = |wanted: &dyn Fn(&dyn Frontend) -> bool| -> Vec<Place> {
        let offers = catalog.offers().filter(|(_, kind)| kind.roles().frontend.is_some_and(wanted));
        offers.map(|(name, kind)| Place::of(name, &**kind)).collect()
    };
    let mut fronts = offering(&|frontend| mode.takes(frontend));
    fronts.retain(|place| config.provider.as_ref().is_none_or(|chosen| *chosen == place.provider));
    match &fronts[..] {
        [] if ["", "none"].contains(&mode.name.as_str()) => return Ok(fronts),
        [] => {
            let help = "add a provider of that cloud, or correct `provider`; for `emlb` it needs `load_balancers = true`";
            return Err(Problem::new(
                "load_balancer",
                format!("no provider has the mode `{}`", mode.name),
                help,
            ));
        }
        [_] => {}
        [first, second, ..] => {
            let cause = format!("both `{}` and `{}` could serve Services", first.provider, second.provider);
            return Err(Problem::new(
                "provider",
                cause,
                "set `provider` to one, or `load_balancer` to `none`",
            ));
        }
    }
    let others = offering(&|frontend| frontend.is_default() && !mode.takes(frontend));
    fronts.extend(Some(others).filter(|others| others.len() == 1).unwrap_or_default());
    Ok(fronts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_modes_settings_come_from_its_path_or_its_host() {
        let metallb =
            |text: &str| Mode::parse(text).unwrap().metallb.map(|at| (at.namespace, at.config_map)).unwrap();
        assert_eq!(metallb("metallb://"), ("metallb-system".to_owned(), Some("config".to_owned())));
        assert_eq!(metallb("metallb:///a/b"), ("a".to_owned(), Some("b".to_owned())));
        assert_eq!(metallb("metallb://a?crdConfiguration=true"), ("a".to_owned(), None));
        assert_eq!(Mode::parse("emlb://da").unwrap(), Mode::parse("emlb:///DA").unwrap());
        for text in [
            "metalb://",
            "://",
            "metallb:///a/b/c",
            "metallb:///a?crd=true",
            "metallb:///a?crdConfiguration=maybe",
        ] {
            assert!(Mode::parse(text).is_err(), "{text}");
        }
    }
}
