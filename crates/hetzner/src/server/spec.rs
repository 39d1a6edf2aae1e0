//! A server's fields, and how the API's reply maps onto them.

use drover_core::{ErrorClass, Lookup, ProviderError, Resource, text::TimeSpan, value::untyped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::decode,
    labels::{self, Labels},
};

/// A cloud server.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ServerSpec {
    /// The server's host name, unique in the project.
    #[schemars(extend("x-unique" = true))]
    pub(super) name: String,
    /// The name or ID of its type, such as `cx23`. A change shuts the server down for a while.
    pub(super) server_type: String,
    /// The name or ID of the image to install, such as `ubuntu-24.04`.
    #[schemars(extend("x-change" = "replace", "x-needed" = true, "x-kept" = true))]
    pub(super) image: Option<String>,
    /// The name or ID of its location, such as `fsn1`. Hetzner chooses one if none is given.
    #[schemars(extend("x-change" = "replace", "x-kept" = true))]
    pub(super) location: Option<String>,
    /// The names or IDs of the SSH keys to install for root.
    #[serde(default)]
    #[schemars(extend("x-change" = "birth"))]
    pub(super) ssh_keys: Vec<String>,
    /// Cloud-init user data, of up to 32 KiB.
    #[schemars(length(max = 32768), extend("x-change" = "birth", "x-sensitive" = true, "x-verbatim" = true, "default" = ""))]
    pub(super) user_data: Option<String>,
    /// Labels. Once declared, the map is managed as a whole.
    #[serde(default)]
    #[expect(dead_code, reason = "written as a map, together with the mark")]
    labels: Labels,
    /// Which public addresses it gets.
    #[schemars(extend("x-kept" = true))]
    pub(super) public_net: Option<PublicNet>,
    /// Whether it is powered on.
    #[schemars(extend("default" = true, "x-assumed" = true))]
    pub(super) running: Option<bool>,
    /// Hetzner's own protection against delete and rebuild, which also binds other tools.
    #[serde(default)]
    pub(super) protection: bool,
    /// Whether a change of type also grows the disk, which rules out going back to a smaller type.
    #[serde(default)]
    #[schemars(extend("x-change" = "nothing"))]
    pub(super) upgrade_disk: bool,
    /// How long a shutdown may take before the power is cut.
    #[schemars(extend("x-change" = "nothing", "default" = "60s"))]
    pub(super) shutdown_timeout: Option<TimeSpan>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct PublicNet {
    /// Whether it gets a public IPv4 address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-change" = "birth", "default" = true))]
    enable_ipv4: Option<bool>,
    /// Whether it gets a public IPv6 network.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-change" = "birth", "default" = true))]
    enable_ipv6: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ServerOutputs {
    /// Its public IPv4 address.
    ipv4: Option<String>,
    /// The first address of its public IPv6 network, which the server takes.
    ipv6: Option<String>,
    /// Its public IPv6 network.
    ipv6_network: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    id: i64,
    name: String,
    status: String,
    #[serde(default)]
    locked: bool,
    labels: Labels,
}

pub(super) fn observe(item: &Value) -> Lookup {
    let Reply { id, name, status, locked, labels } = match decode(item) {
        Ok(reply) => reply,
        Err(error) => return Lookup::Unknown(error),
    };
    if status == "deleting" {
        return Lookup::Unknown(ProviderError::new(ErrorClass::Busy, "it is being deleted"));
    }
    let (image, public) = (&item["image"], &item["public_net"]);
    let address = |family: &str| public[family]["ip"].as_str().map(str::to_owned);
    let ipv6 = address("ipv6").and_then(|network| Some(format!("{}1", network.split_once('/')?.0)));
    let mut resource = Resource::new(id.to_string(), &name, &status);
    resource.spec = untyped(json!({
        "name": name,
        "server_type": item["server_type"]["name"],
        // A snapshot has no name, and a deleted image leaves none at all.
        "image": image["name"].as_str().map(str::to_owned).or(image["id"].as_i64().map(|id| id.to_string())),
        "location": item["location"]["name"],
        "public_net": {"enable_ipv4": !public["ipv4"].is_null(), "enable_ipv6": !public["ipv6"].is_null()},
        "running": !matches!(status.as_str(), "off" | "stopping"),
        "protection": item["protection"]["delete"] == true,
    }));
    resource.outputs = untyped(ServerOutputs { ipv4: address("ipv4"), ipv6, ipv6_network: address("ipv6") });
    resource.busy = match status.as_str() {
        "initializing" | "starting" | "stopping" | "migrating" | "rebuilding" => {
            Some(format!("it is {status}"))
        }
        _ => locked.then(|| "it is locked by another action".to_owned()),
    };
    resource.private = json!({
        "ids": {"server_type": item["server_type"]["id"], "image": image["id"], "location": item["location"]["id"]},
        "architecture": item["server_type"]["architecture"],
        "disk": item["primary_disk_size"],
    });
    labels::read(&mut resource, labels);
    Lookup::Present(resource)
}
