//! The Hetzner Cloud provider: servers, and the networks, firewalls, volumes and balancers around them.

mod actions;
mod api;
mod cidr;
mod collection;
mod doctor;
mod ids;
mod kind;
mod kinds;
mod kubernetes;
mod labels;
mod members;
mod prices;
mod reply;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Check, Credentials, Kind, Limits, Mark, Prices, Problem, Provider, ProviderError, Secret, TaskId,
    TaskState, Usage, text::TimeSpan,
};
use drover_http::{Network, Transport, Trust};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::Api;

/// The settings of one Hetzner Cloud project.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HetznerConfig {
    /// An API token of the project.
    pub token: Secret,
    /// The API's base URL. The default is `https://api.hetzner.cloud/v1`.
    pub endpoint: Option<String>,
    /// Which certificates to believe.
    #[serde(flatten)]
    pub trust: Trust,
    /// How many requests may be under way at once. The default is 32.
    #[schemars(range(min = 1, max = 1024))]
    pub max_concurrent_requests: Option<u32>,
    /// How long to wait for one reply. The default is 30 seconds.
    pub request_timeout: Option<TimeSpan>,
    /// How long one step may take. The default is 90 minutes.
    pub task_timeout: Option<TimeSpan>,
}

impl HetznerConfig {
    /// The default settings, with this token.
    pub fn new(token: impl Into<Secret>) -> Self {
        Self {
            token: token.into(),
            endpoint: None,
            trust: Trust::default(),
            max_concurrent_requests: None,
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

/// One Hetzner Cloud project.
pub struct Hetzner {
    api: Arc<Api>,
    credentials: Credentials,
    trust: Trust,
    task_timeout: Option<TimeSpan>,
}

impl Hetzner {
    /// A provider that talks to the network. It sends nothing until it is used.
    pub fn new(config: &HetznerConfig) -> Result<Self, Problem> {
        Self::with_transport(config, Arc::new(Network::new(&config.trust)?))
    }

    /// A provider whose requests go through `transport`.
    pub fn with_transport(config: &HetznerConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let endpoint = config.endpoint.as_deref().unwrap_or_default();
        Ok(Self {
            api: Arc::new(Api::new(config, transport)?),
            credentials: Credentials::token(&[endpoint], config.token.expose().trim()),
            trust: config.trust.clone(),
            task_timeout: config.task_timeout,
        })
    }
}

#[async_trait]
impl Provider for Hetzner {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        kinds::all(&self.api)
    }

    fn credentials(&self) -> Option<Credentials> {
        Some(self.credentials.clone())
    }

    fn mark_version(&self, _kind: &str) -> u32 {
        Mark::VERSION
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.operations = 256;
        limits.poll_batch = actions::BATCH;
        limits.poll_interval = Duration::from_millis(500);
        limits.task_timeout = self.task_timeout.map_or(limits.task_timeout, |span| span.0);
        limits
    }

    async fn poll(&self, tasks: &[TaskId]) -> Result<Vec<(TaskId, TaskState)>, ProviderError> {
        actions::poll(&self.api, tasks).await
    }

    async fn prices(&self) -> Result<Option<Prices>, ProviderError> {
        prices::fetch(&self.api).await.map(Some)
    }

    fn usage(&self) -> Usage {
        self.api.client.usage()
    }

    async fn diagnose(&self) -> Vec<Check> {
        doctor::diagnose(&self.api, &self.trust).await
    }
}
