//! The built-in providers. This is the only place that names them all.

use std::sync::Arc;

use drover_actors::Controller;
use drover_core::{Kind, Problem, Provider, Shape};
use drover_hetzner::{Hetzner, HetznerConfig};
use drover_metal::{Metal, MetalConfig};
use drover_nomad::{Nomad, NomadConfig};
use drover_plan::Catalog;
#[cfg(feature = "plugins")]
use drover_plugins::{Host, PluginConfig, PluginProvider};
use drover_pools::Pools;
use drover_proxmox::{Proxmox, ProxmoxConfig};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Runs all of this process's plugins, across reloads.
#[cfg(feature = "plugins")]
pub(crate) static HOST: std::sync::LazyLock<Host> = std::sync::LazyLock::new(|| Host::builder().build());

/// What `type = "..."` stands for in a config file.
pub(crate) struct ProviderType {
    pub(crate) name: &'static str,
    pub(crate) shape: fn() -> Shape,
    pub(crate) build: fn(&Value) -> Result<Arc<dyn Provider>, Problem>,
    /// Settings that are enough to build one that is never used, for its kinds.
    placeholder: fn() -> Value,
    /// The variables of the provider's own tools, each with the key that it sets. The first that is set wins.
    pub(crate) variables: &'static [(&'static str, &'static str)],
    /// The keys of which one must be set that way for there to be such a provider.
    pub(crate) essential: &'static [&'static str],
    /// How to set one up from those.
    pub(crate) advice: &'static str,
}

pub(crate) const TYPES: &[ProviderType] = &[
    ProviderType {
        name: "hetzner",
        shape: Shape::of::<HetznerConfig>,
        build: |settings| Ok(Arc::new(Hetzner::new(&typed(settings)?)?)),
        placeholder: || json!({"token": "unused"}),
        variables: &[("HCLOUD_TOKEN", "token"), ("HCLOUD_ENDPOINT", "endpoint")],
        essential: &["token"],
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
        essential: &["token", "password"],
        advice: "PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN",
    },
    ProviderType {
        name: "metal",
        shape: Shape::of::<MetalConfig>,
        build: |settings| Ok(Arc::new(Metal::new(&typed(settings)?)?)),
        placeholder: || json!({"token": "unused", "project_id": "unused"}),
        variables: &[
            ("METAL_API_KEY", "token"),
            ("METAL_AUTH_TOKEN", "token"),
            ("METAL_PROJECT_ID", "project_id"),
            ("METAL_ENDPOINT", "endpoint"),
        ],
        essential: &["token"],
        advice: "METAL_API_KEY and METAL_PROJECT_ID",
    },
    ProviderType {
        name: "nomad",
        shape: Shape::of::<NomadConfig>,
        build: |settings| Ok(Arc::new(Nomad::new(&typed(settings)?)?)),
        placeholder: || json!({}),
        variables: &[
            ("NOMAD_ADDR", "endpoint"),
            ("NOMAD_TOKEN", "token"),
            ("NOMAD_REGION", "region"),
            ("NOMAD_HTTP_AUTH", "http_auth"),
            ("NOMAD_CACERT", "ca_file"),
            ("NOMAD_CAPATH", "ca_file"),
            ("NOMAD_CLIENT_CERT", "cert_file"),
            ("NOMAD_CLIENT_KEY", "key_file"),
            ("NOMAD_TLS_SERVER_NAME", "tls_server_name"),
            ("NOMAD_SKIP_VERIFY", "insecure"),
        ],
        essential: &["endpoint", "token"],
        advice: "NOMAD_ADDR",
    },
    #[cfg(feature = "plugins")]
    ProviderType {
        name: "plugin",
        shape: Shape::of::<PluginConfig>,
        build: |settings| Ok(Arc::new(PluginProvider::new(&HOST, &typed(settings)?)?)),
        placeholder: || json!({"name": "unused"}),
        variables: &[],
        essential: &[],
        advice: "",
    },
];

/// Every kind that there is.
pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    let built_in = Pools::new().provider(&Catalog::default()).into_iter().flat_map(|own| own.kinds());
    TYPES.iter().flat_map(ProviderType::kinds).chain(built_in).collect()
}

fn typed<T: DeserializeOwned>(settings: &Value) -> Result<T, Problem> {
    T::deserialize(settings)
        .map_err(|error| Problem::new("type", error.to_string(), "correct this provider's settings"))
}

impl ProviderType {
    pub(crate) fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        (self.build)(&(self.placeholder)()).map(|provider| provider.kinds()).unwrap_or_default()
    }
}
