//! Reservations as the addresses of Services and of a control plane, with the tags of Equinix's own controller.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_core::{
    Mark, Resource, Spec,
    cloud::{Delivery, Exposure, Frontend, Movable, Placement, Service, addresses},
    value::untyped,
};
use serde_json::json;

use crate::api::each;

const USAGE: &str = "usage=cloud-provider-equinix-metal-auto";
const DETAILS: &str = "Equinix Metal Kubernetes CCM auto-generated for Load Balancer";

/// The three tags that tie something to `service`.
pub(crate) fn identity(service: &Service) -> [String; 3] {
    let digest = BASE64_STANDARD.encode(Service::digest(&service.key));
    [USAGE.to_owned(), format!("service={digest}"), format!("cluster={}", service.cluster)]
}

/// The mark that those tags stand for, if `name` is the three joined by colons.
pub(crate) fn mark_of(name: &str) -> Option<Mark> {
    let (digest, cluster) = name.strip_prefix(USAGE)?.strip_prefix(":service=")?.split_once(":cluster=")?;
    Service::mark(cluster, &BASE64_STANDARD.decode(digest).ok()?.try_into().ok()?)
}

fn has_tag(block: &Resource, tag: &str) -> bool {
    block.spec.get("tags").into_iter().flat_map(each).any(|own| own == tag)
}

pub(super) struct Addresses;

impl Frontend for Addresses {
    fn delivery(&self) -> Delivery {
        Delivery::Announced
    }

    fn spec(
        &self,
        service: &Service,
        placement: &Placement,
        existing: Option<&Resource>,
    ) -> Result<Spec, String> {
        let others = existing.and_then(|block| block.spec.get("tags"));
        let mut spec = untyped(json!({"tags": [identity(service), others.unwrap_or(&json!([]))]}));
        if let Some(block) = existing {
            let place = ["type", "metro", "facility"].map(|field| (field, block.spec.get(field)));
            spec.extend(untyped(std::collections::BTreeMap::from(place)));
            return Ok(spec);
        }
        let places = [
            ("metro", service.annotation(&placement.metro_annotation)),
            ("facility", service.annotation(&placement.facility_annotation)),
            ("metro", placement.metro.as_deref()),
            ("facility", placement.facility.as_deref()),
        ];
        let (field, place) =
            places.into_iter().find_map(|(field, place)| Some((field, place?))).ok_or_else(|| {
                format!(
                    "it has no metro; add the annotation {}, or set `metro` in the config",
                    placement.metro_annotation
                )
            })?;
        spec.extend(untyped(json!({field: place, "details": DETAILS})));
        Ok(spec)
    }

    fn is_heirloom(&self, service: &Service, block: &Resource) -> bool {
        identity(service).iter().all(|tag| has_tag(block, tag))
    }

    fn expose(&self, _service: &Service, block: &Resource) -> Exposure {
        Exposure { addresses: addresses(block.outputs.get("ip")), ..Exposure::default() }
    }
}

impl Movable for Addresses {
    fn holder_field(&self) -> &'static str {
        "device"
    }

    fn answers_to(&self, block: &Resource, tag: &str) -> bool {
        has_tag(block, tag)
    }

    fn address(&self, block: &Resource) -> Result<IpAddr, String> {
        if super::assignments(block).count() > 1 {
            return Err("it is assigned to several devices; leave it one".to_owned());
        }
        addresses(block.outputs.get("ip")).pop().ok_or_else(|| "it has no address yet".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tags_are_those_of_equinixs_controller_and_stand_for_the_mark() {
        let service =
            Service { cluster: "c1".to_owned(), key: "default/web".to_owned(), ..Service::default() };
        assert_eq!(identity(&service)[1], "service=grOt6dAM0WQqTUIOZw1s2Y60hJou4P9m1mieZFyOsz8=");
        let mark = mark_of(&identity(&service).join(":"));
        assert!(mark.is_some() && mark == Service::mark("c1", &Service::digest("default/web")));
        assert_eq!(mark_of("front"), None);
    }
}
