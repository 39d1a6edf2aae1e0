//! A server's fields, and how the API's reply maps onto them.

use drover_core::{ErrorClass, ProviderError, Resource, text::TimeSpan, value::untyped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{api::decode, ids::pluck, labels::Labels};

/// A cloud server.
#[derive(Deserialize, JsonSchema)]
pub(in crate::kinds) struct Server {
    /// The server's host name, unique in the project.
    #[expect(dead_code, reason = "written for every kind alike")]
    name: String,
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
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    #[expect(dead_code, reason = "written as a map, together with the mark")]
    labels: Labels,
    /// Which public addresses it gets.
    #[schemars(extend("x-kept" = true))]
    pub(super) public_net: Option<PublicNet>,
    /// The IDs of the private networks that it is in.
    #[serde(default)]
    #[schemars(extend("x-shared" = true, "x-refers" = "hetzner.network"))]
    pub(super) networks: Vec<String>,
    /// The IDs of the firewalls that guard it, from its first moment.
    #[serde(default)]
    #[schemars(extend("x-shared" = true, "x-refers" = "hetzner.firewall"))]
    pub(super) firewalls: Vec<String>,
    /// The IDs of the volumes that are attached to it.
    #[serde(default)]
    #[schemars(extend("x-shared" = true, "x-refers" = "hetzner.volume"))]
    pub(super) volumes: Vec<String>,
    /// Whether Hetzner mounts a volume in the server when it attaches it.
    #[serde(default)]
    #[schemars(extend("x-change" = "nothing"))]
    pub(super) automount: bool,
    /// The ID of its placement group. Joining one shuts the server down for a while.
    #[schemars(extend("x-refers" = "hetzner.placement_group", "x-shorthand" = true))]
    pub(super) placement_group: Option<String>,
    /// Whether Hetzner backs it up daily. Turning this off deletes those backups.
    #[serde(default)]
    pub(super) backups: bool,
    /// Whether it is powered on.
    #[schemars(extend("default" = true, "x-assumed" = true))]
    pub(super) running: Option<bool>,
    /// Hetzner's own protection against delete and rebuild, which also binds other tools.
    #[serde(default)]
    #[expect(dead_code, reason = "written for every kind alike")]
    protection: bool,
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
    /// Its address in the first network that it joined.
    #[schemars(extend("x-follows" = ["networks"]))]
    private_ipv4: Option<String>,
}

pub(super) fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
    let status: String = decode(&item["status"])?;
    if status == "deleting" {
        return Err(ProviderError::new(ErrorClass::Busy, "it is being deleted"));
    }
    let (image, public) = (&item["image"], &item["public_net"]);
    let address = |family: &str| public[family]["ip"].as_str().map(str::to_owned);
    let ipv6 = address("ipv6").and_then(|network| Some(format!("{}1", network.split_once('/')?.0)));
    resource.spec = untyped(json!({
        "server_type": item["server_type"]["name"],
        // A snapshot has no name, and a deleted image leaves none at all.
        "image": image["name"].as_str().map(str::to_owned).or(image["id"].as_i64().map(|id| id.to_string())),
        "location": item["location"]["name"],
        "public_net": {"enable_ipv4": !public["ipv4"].is_null(), "enable_ipv6": !public["ipv6"].is_null()},
        "running": !matches!(status.as_str(), "off" | "stopping"),
        "networks": pluck(&item["private_net"], "/network"),
        "firewalls": pluck(&public["firewalls"], "/id"),
        "volumes": item["volumes"],
        "placement_group": item["placement_group"]["id"],
        "backups": !item["backup_window"].is_null(),
    }));
    let private_ipv4 = item["private_net"][0]["ip"].as_str().map(str::to_owned);
    resource.outputs =
        untyped(ServerOutputs { ipv4: address("ipv4"), ipv6, ipv6_network: address("ipv6"), private_ipv4 });
    resource.busy = match status.as_str() {
        "initializing" | "starting" | "stopping" | "migrating" | "rebuilding" => {
            Some(format!("it is {status}"))
        }
        _ => (item["locked"] == true).then(|| "it is locked by another action".to_owned()),
    };
    resource.private = json!({
        "server_type_id": item["server_type"]["id"],
        "image_id": image["id"],
        "location_id": item["location"]["id"],
        "architecture": item["server_type"]["architecture"],
        "disk": item["primary_disk_size"],
        "created": item["created"],
        "private_ips": pluck(&item["private_net"], "/ip"),
    });
    resource.status = status;
    Ok(())
}
