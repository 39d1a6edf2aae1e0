//! A device's fields, how the API's reply maps onto them, and what a Node shows of them.

use drover_core::{
    ErrorClass, Lookup, ProviderError, Resource, Schema,
    cloud::{Instance, Instances, Locator, addresses},
    value::untyped,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{each, garbled, is_id},
    tags,
};

/// A bare-metal server.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct Device {
    /// Its host name.
    hostname: String,
    /// Its plan, such as `c3.small.x86`.
    #[schemars(extend("x-change" = "replace"))]
    plan: String,
    /// The system to install, such as `ubuntu_24_04`.
    #[schemars(extend("x-change" = "replace", "x-needed" = true, "x-kept" = true))]
    operating_system: Option<String>,
    /// The code of its metro, such as `da`.
    #[schemars(extend("x-change" = "replace", "x-needed" = "facility", "x-kept" = true))]
    metro: Option<String>,
    /// The code of its facility, such as `da11`.
    #[schemars(extend("x-change" = "replace", "x-kept" = true))]
    facility: Option<String>,
    /// What it is for.
    #[schemars(extend("default" = ""))]
    description: Option<String>,
    /// How it is billed.
    #[schemars(extend("enum" = ["hourly", "daily", "monthly", "yearly"], "default" = "hourly", "x-kept" = true))]
    billing_cycle: Option<String>,
    /// User data for its first boot.
    #[schemars(extend("x-change" = "birth", "x-sensitive" = true, "x-verbatim" = true, "default" = ""))]
    userdata: Option<String>,
    /// The IDs of the project's SSH keys to install. With none, it gets them all.
    #[serde(default)]
    #[schemars(extend("x-change" = "birth", "x-set" = true))]
    project_ssh_keys: Vec<String>,
    /// The script that the system `custom_ipxe` boots.
    #[schemars(extend("x-change" = "birth"))]
    ipxe_script_url: Option<String>,
    /// Tags. The prefix `drover/` is reserved.
    #[serde(default)]
    #[schemars(extend("x-set" = true))]
    tags: Vec<String>,
    /// Metal's own protection against deletion, which also binds other tools.
    #[serde(default)]
    locked: bool,
    /// Whether it is powered on.
    #[schemars(extend("default" = true, "x-assumed" = true))]
    running: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Outputs {
    /// Its public IPv4 address.
    ipv4: Option<String>,
    /// Its public IPv6 address.
    ipv6: Option<String>,
    /// Its private IPv4 address.
    private_ipv4: Option<String>,
}

pub(super) fn observe(schema: &Schema, item: &Value) -> Lookup {
    let text = |key: &str| item[key].as_str().unwrap_or_default();
    let state = text("state");
    match state {
        "" => return Lookup::Unknown(garbled("state")),
        "deleted" => return Lookup::Gone,
        "deprovisioning" => {
            return Lookup::Unknown(ProviderError::new(ErrorClass::Busy, "it is being deleted"));
        }
        _ => {}
    }
    let mut device = Resource::new(text("id"), text("hostname"), state);
    device.spec = untyped(json!({
        "hostname": item["hostname"], "plan": item["plan"]["slug"], "operating_system": item["operating_system"]["slug"],
        "metro": item["metro"]["code"], "facility": item["facility"]["code"], "description": item["description"],
        "billing_cycle": item["billing_cycle"], "locked": item["locked"],
        "running": !matches!(state, "inactive" | "powering_off" | "failed"),
    }));
    tags::read(&mut device, &item["tags"]);
    schema.respell(&mut device.spec);
    // The others are elastic, and may be another device's tomorrow.
    let own = |public: bool, family: u8| {
        each(&item["ip_addresses"]).find(|one| {
            one["management"] != false && (one["public"] == true) == public && one["address_family"] == family
        })
    };
    let address = |public, family| Some(own(public, family)?["address"].as_str()?.to_owned());
    device.outputs =
        untyped(Outputs { ipv4: address(true, 4), ipv6: address(true, 6), private_ipv4: address(false, 4) });
    let block = own(false, 4).map(|private| &private["parent_block"]);
    let network =
        block.and_then(|block| Some(format!("{}/{}", block["network"].as_str()?, block["cidr"].as_u64()?)));
    device.private = json!({"network": network});
    device.busy =
        matches!(state, "queued" | "provisioning" | "reinstalling" | "powering_on" | "powering_off")
            .then(|| format!("it is {}", state.replace('_', " ")));
    Lookup::Present(device)
}

pub(super) struct Nodes;

impl Instances for Nodes {
    fn locate(&self, _provider: &str, provider_id: &str) -> Option<Locator> {
        let id = ["equinixmetal://", "packet://"].iter().find_map(|scheme| provider_id.strip_prefix(scheme));
        // With no scheme, only a UUID is taken for one of Metal's.
        let bare = Some(provider_id).filter(|id| id.len() == 36 && id.matches('-').count() == 4);
        id.or(bare).filter(|id| is_id(id)).map(|id| Locator::Id(id.to_ascii_lowercase()))
    }

    fn describe(&self, _provider: &str, device: &Resource) -> Option<Instance> {
        let text =
            |field: &str| device.spec.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
        Some(Instance {
            provider_id: format!("equinixmetal://{}", device.id),
            instance_type: text("plan"),
            region: text("metro"),
            internal: addresses(device.outputs.get("private_ipv4")),
            external: addresses(["ipv4", "ipv6"].iter().filter_map(|output| device.outputs.get(*output))),
            shut_down: device.status == "inactive",
            ..Instance::default()
        })
    }
}
