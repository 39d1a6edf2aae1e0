//! The Equinix Metal provider: devices, IP reservations, BGP, and the load balancers of Kubernetes Services.
//!
//! It has met only Drover's simulator.

mod api;
mod balancer;
mod bgp;
mod device;
mod reservation;
mod tags;

use std::sync::Arc;

use async_trait::async_trait;
use drover_core::{
    Check, Credentials, Kind, Limits, Mark, Prices, Problem, Provider, ProviderError, Secret, Usage,
    text::TimeSpan,
};
use drover_http::{Network, Request, Transport, Trust};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{api::Api, balancer::Balancers, device::Devices, reservation::Reservations};

/// The settings of one Equinix Metal project.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MetalConfig {
    /// An API key of the project, or of a user in it.
    pub token: Secret,
    /// The project's ID.
    pub project_id: String,
    /// The API's base URL. The default is `https://api.equinix.com/metal/v1`.
    pub endpoint: Option<String>,
    /// Whether to use the load balancer API. The Kubernetes mode `emlb` turns this on.
    #[serde(default)]
    pub load_balancers: bool,
    /// That API's base URL. The default is `https://lb.metalctrl.io`.
    pub load_balancer_endpoint: Option<String>,
    /// Where the key is exchanged for that API's tokens. The default is `https://iam.metalctrl.io`.
    pub token_endpoint: Option<String>,
    /// Which certificates to believe.
    #[serde(flatten)]
    pub trust: Trust,
    /// How many requests to send in a second at most. The default is 10.
    #[schemars(range(min = 0.01, max = 100_000))]
    pub requests_per_second: Option<f64>,
    /// How long to wait for one reply. The default is 60 seconds.
    pub request_timeout: Option<TimeSpan>,
    /// How long one step may take. The default is 90 minutes.
    pub task_timeout: Option<TimeSpan>,
}

impl MetalConfig {
    /// The default settings, with this key and project.
    pub fn new(token: impl Into<Secret>, project_id: impl Into<String>) -> Self {
        Self {
            token: token.into(),
            project_id: project_id.into(),
            endpoint: None,
            load_balancers: false,
            load_balancer_endpoint: None,
            token_endpoint: None,
            trust: Trust::default(),
            requests_per_second: None,
            request_timeout: None,
            task_timeout: None,
        }
    }

    /// Sets the API's base URL.
    #[must_use]
    pub fn endpoint(mut self, endpoint: impl Into<String>) -> Self {
        self.endpoint = Some(endpoint.into());
        self
    }
}

/// One Equinix Metal project.
pub struct Metal {
    api: Arc<Api>,
    credentials: Credentials,
    balancers: Option<Arc<Balancers>>,
    trust: Trust,
    task_timeout: Option<TimeSpan>,
}

impl Metal {
    /// A provider that talks to the network. It sends nothing until it is used.
    pub fn new(config: &MetalConfig) -> Result<Self, Problem> {
        Self::with_transport(config, Arc::new(Network::new(&config.trust)?))
    }

    /// A provider whose requests go through `transport`.
    pub fn with_transport(config: &MetalConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let api = Arc::new(Api::new(config, transport.clone())?);
        let balancers =
            config.load_balancers.then(|| Balancers::new(config, &api.project, transport)).transpose()?;
        let account = [config.endpoint.as_deref().unwrap_or_default(), &api.project];
        Ok(Self {
            credentials: Credentials::token(&account, config.token.expose().trim()),
            api,
            balancers: balancers.map(Arc::new),
            trust: config.trust.clone(),
            task_timeout: config.task_timeout,
        })
    }
}

#[async_trait]
impl Provider for Metal {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        let mut kinds: Vec<Arc<dyn Kind>> =
            vec![Arc::new(Devices::new(self.api.clone())), Arc::new(Reservations::new(self.api.clone()))];
        kinds.extend(self.balancers.clone().map(|balancers| balancers as _));
        kinds
    }

    fn credentials(&self) -> Option<Credentials> {
        Some(self.credentials.clone())
    }

    /// A balancer has no tags. Its name stands for a mark of version 1.
    fn mark_version(&self, kind: &str) -> u32 {
        let is_balancer = self.balancers.as_ref().is_some_and(|balancers| balancers.schema().kind == kind);
        if is_balancer { 1 } else { Mark::VERSION }
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.operations = 128;
        limits.task_timeout = self.task_timeout.map_or(limits.task_timeout, |span| span.0);
        limits
    }

    async fn prices(&self) -> Result<Option<Prices>, ProviderError> {
        Ok(Some(Prices::new("USD", self.api.catalogue("/plans", "plans").await?.into())))
    }

    fn usage(&self) -> Usage {
        self.api.client.usage()
    }

    async fn diagnose(&self) -> Vec<Check> {
        let began = Instant::now();
        let failure =
            self.api.attempt(Request::get(self.api.path("devices")).query("per_page", 1)).await.err();
        self.api.client.contact(&self.trust, began.elapsed(), failure.as_ref())
    }
}
