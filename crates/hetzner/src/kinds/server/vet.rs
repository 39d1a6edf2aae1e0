//! What Hetzner's catalogues say against a server.

use drover_core::{ErrorClass, Proposal, ProviderError, Resource, text::timestamp, value::is_known};
use serde_json::Value;

use crate::{api::Api, ids::each};

/// The entry of the type `name`, if it can be ordered at `location`, or with none anywhere.
async fn orderable(api: &Api, name: &str, location: Option<&str>) -> Result<Value, ProviderError> {
    let entry = api.entry("server_types", name, None).await?;
    let meant = |offer: &&Value| {
        location.is_none_or(|location| {
            offer["name"] == location || offer["id"].as_u64().is_some_and(|id| location.parse() == Ok(id))
        })
    };
    let current = |offer: &&Value| {
        offer["deprecation"]["unavailable_after"].as_str().is_none_or(|end| *end > *timestamp())
    };
    let on_sale = |offer: &&Value| current(offer) && offer["available"] != false;
    let (offers, place) = (
        || each(&entry["locations"]),
        location.map(|location| format!(" in {location}")).unwrap_or_default(),
    );
    if offers().next().is_none() || offers().filter(meant).any(|offer| on_sale(&offer)) {
        return Ok(entry);
    }
    let elsewhere: Vec<&str> = offers().filter(on_sale).filter_map(|offer| offer["name"].as_str()).collect();
    let advice = if elsewhere.is_empty() {
        "choose another type".to_owned()
    } else {
        format!("choose another type, or one of {}", elsewhere.join(", "))
    };
    Err(if offers().filter(meant).any(|offer| current(&offer)) {
        ProviderError::new(
            ErrorClass::NoCapacity,
            format!("`{name}` is sold out{place}; try later, or {advice}"),
        )
    } else {
        ProviderError::rejected(format!("`{name}` is not offered{place}; {advice}"))
    })
}

/// Refuses a type that `server` cannot take, before it is shut down for the change.
pub(super) async fn type_change(api: &Api, wanted: &str, server: &Resource) -> Result<(), ProviderError> {
    let (entry, disk) = (
        orderable(api, wanted, server.spec.get("location").and_then(Value::as_str)).await?,
        &server.private["disk"],
    );
    if entry["architecture"] != server.private["architecture"] {
        return Err(ProviderError::rejected(format!(
            "`{wanted}` has another processor architecture, which needs a new server"
        )));
    }
    if entry["disk"].as_f64() < disk.as_f64() {
        return Err(ProviderError::rejected(format!(
            "`{wanted}` has less disk than the server's {disk} GB, and disks never shrink"
        )));
    }
    Ok(())
}

pub(super) async fn vet(api: &Api, proposal: &Proposal) -> Result<(), ProviderError> {
    let Some(name) = proposal.text("server_type") else { return Ok(()) };
    if let Some(server) = &proposal.changed {
        return type_change(api, name, server).await;
    }
    let entry = orderable(api, name, proposal.text("location")).await?;
    if let Some(image) = proposal.text("image") {
        api.entry("images", image, entry["architecture"].as_str()).await?;
    }
    let named = [
        ("ssh_keys", "ssh_keys"),
        ("networks", "networks"),
        ("firewalls", "firewalls"),
        ("volumes", "volumes"),
        ("placement_group", "placement_groups"),
    ];
    // Otherwise a create that fails says the same, and nothing is lost by trying.
    for (field, catalogue) in named.into_iter().filter(|_| proposal.replaced.is_some() && !proposal.early) {
        for reference in drover_core::value::flatten(proposal.spec.get(field).cloned().unwrap_or_default())
            .iter()
            .filter(|one| is_known(one))
            .filter_map(Value::as_str)
        {
            let found = api.entry(catalogue, reference, None).await?;
            check_usable(api, proposal, field, &found).await?;
        }
    }
    Ok(())
}

/// Whether the server that takes another's place could use `found`, which its `field` names.
async fn check_usable(
    api: &Api,
    proposal: &Proposal,
    field: &str,
    found: &Value,
) -> Result<(), ProviderError> {
    let place = match proposal.text("location") {
        Some(location) => api.entry("locations", location, None).await?,
        None => Value::Null,
    };
    let (name, here) = (&found["name"], &place["name"]);
    let is_another = |server: &&Value| !server.is_null() && Some(server.to_string()) != proposal.replaced;
    let holder = crate::kinds::volume::holder(found);
    let in_zone = |subnet: &Value| place.is_null() || subnet["network_zone"] == place["network_zone"];
    Err(ProviderError::rejected(match field {
        "volumes" if !place.is_null() && found["location"]["name"] != *here => {
            format!("volume {name} is in {}, and cannot be attached in {here}", found["location"]["name"])
        }
        "volumes" if is_another(&holder) => {
            format!("volume {name} is attached to server {holder}; take it off there first")
        }
        "networks" if !each(&found["subnets"]).any(in_zone) => {
            format!("network {name} has no subnet in the server's zone")
        }
        "placement_group" if each(&found["servers"]).filter(is_another).count() >= 10 => {
            format!("placement group {name} is full")
        }
        _ => return Ok(()),
    }))
}
