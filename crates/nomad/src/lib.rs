//! The Nomad provider: nodes and CSI plugins for the inventory, and the scheduler behind pools.

mod allocation;
mod api;
mod doctor;
mod job;
mod node;
mod node_kind;
mod pending;
mod placement;
mod plugin;
mod scheduler;
mod wire;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use drover_core::{Check, Kind, Problem, Provider, Secret, Usage, scheduler::Scheduler, text::TimeSpan};
use drover_http::{Network, Transport, Trust};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{api::Api, node_kind::Nodes, plugin::Plugins, scheduler::Region};

/// The settings of one Nomad region.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NomadConfig {
    /// The URL of any agent, or `unix://` and its socket. The default is `http://127.0.0.1:4646`.
    pub endpoint: Option<String>,
    /// An ACL token.
    pub token: Option<Secret>,
    /// The region, if it is not the agent's own.
    pub region: Option<String>,
    /// `user:password`, for a proxy that asks for it.
    pub http_auth: Option<Secret>,
    /// Which certificates to believe, and which to show.
    #[serde(flatten)]
    pub trust: Trust,
    /// How long to wait for one reply. The default is 20 seconds.
    pub request_timeout: Option<TimeSpan>,
}

impl NomadConfig {
    /// The default settings for the agent at `endpoint`.
    pub fn new(endpoint: impl Into<String>) -> Self {
        Self { endpoint: Some(endpoint.into()), ..Self::default() }
    }

    fn socket(&self) -> Option<&Path> {
        self.endpoint.as_deref()?.trim().strip_prefix("unix://").map(Path::new)
    }
}

/// One Nomad region.
pub struct Nomad {
    api: Arc<Api>,
    region: Region,
    trust: Trust,
}

impl Nomad {
    /// A provider that talks to the network. It sends nothing until it is used.
    pub fn new(config: &NomadConfig) -> Result<Self, Problem> {
        Self::with_transport(config, Arc::new(Network::through(&config.trust, config.socket())?))
    }

    /// A provider whose requests go through `transport`.
    pub fn with_transport(config: &NomadConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let api = Arc::new(Api::new(config, transport)?);
        Ok(Self { region: Region::new(api.clone()), api, trust: config.trust.clone() })
    }
}

#[async_trait]
impl Provider for Nomad {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        vec![Arc::new(Plugins::new(self.api.clone())), Arc::new(Nodes::new(self.api.clone()))]
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(&self.region)
    }

    fn usage(&self) -> Usage {
        self.api.client.usage()
    }

    async fn diagnose(&self) -> Vec<Check> {
        doctor::diagnose(&self.api, &self.trust).await
    }
}
