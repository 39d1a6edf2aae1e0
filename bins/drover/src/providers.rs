//! The built-in providers. This is the only place that names them all.

use std::sync::Arc;

use drover_core::{Kind, Problem, Provider, Shape};
use drover_hetzner::{Hetzner, HetznerConfig};
use drover_proxmox::{Proxmox, ProxmoxConfig};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What `type = "..."` stands for in a config file.
pub(crate) struct ProviderType {
    pub(crate) name: &'static str,
    pub(crate) shape: fn() -> Shape,
    pub(crate) build: fn(&Value) -> Result<Arc<dyn Provider>, Problem>,
    /// Settings that are enough to build one that is never used, for its kinds.
    placeholder: fn() -> Value,
    /// The variables of the provider's own tools, each with the key that it sets. The first that is set wins.
    pub(crate) variables: &'static [(&'static str, &'static str)],
    /// How to set one up from those.
    pub(crate) advice: &'static str,
}

pub(crate) const TYPES: [ProviderType; 2] = [
    ProviderType {
        name: "hetzner",
        shape: Shape::of::<HetznerConfig>,
        build: |settings| Ok(Arc::new(Hetzner::new(&typed(settings)?)?)),
        placeholder: || json!({"token": "unused"}),
        variables: &[("HCLOUD_TOKEN", "token"), ("HCLOUD_ENDPOINT", "endpoint")],
        advice: "HCLOUD_TOKEN",
    },
    ProviderType {
        name: "proxmox",
        shape: Shape::of::<ProxmoxConfig>,
        build: |settings| Ok(Arc::new(Proxmox::new(&typed(settings)?)?)),
        placeholder: || json!({"endpoint": "https://unused.invalid", "token": "unused@pve!unused=unused"}),
        variables: &[
            ("PROXMOX_VE_ENDPOINT", "endpoint"),
            ("PROXMOX_ENDPOINT", "endpoint"),
            ("PROXMOX_URL", "endpoint"),
            ("PROXMOX_VE_API_TOKEN", "token"),
            ("PROXMOX_TOKEN", "token"),
            ("PROXMOX_VE_USERNAME", "username"),
            ("PROXMOX_VE_PASSWORD", "password"),
            ("PROXMOX_VE_INSECURE", "insecure"),
        ],
        advice: "PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN",
    },
];

fn typed<T: DeserializeOwned>(settings: &Value) -> Result<T, Problem> {
    T::deserialize(settings)
        .map_err(|error| Problem::new("type", error.to_string(), "correct this provider's settings"))
}

impl ProviderType {
    pub(crate) fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        (self.build)(&(self.placeholder)()).map(|provider| provider.kinds()).unwrap_or_default()
    }
}
