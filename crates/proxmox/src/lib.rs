//! The Proxmox VE provider, for versions 8 and 9: `proxmox.lxc` and `proxmox.vm`.

mod api;
mod cluster;
mod doctor;
mod errors;
mod guest;
mod lxc;
mod mark;
mod property;
mod size;
mod sort;
mod tasks;
mod vm;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Check, Credentials, Kind, Limits, Mark, Problem, Provider, ProviderError, Secret, TaskId, TaskState,
    Usage, text::TimeSpan,
};
use drover_http::{Network, Transport, Trust};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{api::Api, cluster::Cluster, guest::GuestKind, sort::Sort, tasks::Tasks};

/// The settings of one Proxmox VE cluster.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProxmoxConfig {
    /// The URL of any node, such as `https://pve1:8006`.
    pub endpoint: String,
    /// An API token, as `user@realm!id=secret`.
    pub token: Option<Secret>,
    /// The user to log in as, such as `root@pam`, if there is no token.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// Which certificates to believe.
    #[serde(flatten)]
    pub trust: Trust,
    /// How many requests to send in a second at most. The default is 100.
    #[schemars(range(min = 0.01, max = 100_000))]
    pub requests_per_second: Option<f64>,
    /// How many requests may be under way at once. The default is 4, as a node has 3 API workers.
    #[schemars(range(min = 1, max = 1024))]
    pub max_concurrent_requests: Option<u32>,
    /// How many tasks may allocate or free volumes on one storage of one node at once. The default is 2.
    #[schemars(range(min = 1, max = 1024))]
    pub max_concurrent_allocations: Option<u32>,
    /// How long to wait for one reply. The default is 40 seconds, as nodes forward for 30.
    pub request_timeout: Option<TimeSpan>,
    /// How long one step may take, or wait for a lock. The default is 30 minutes.
    pub task_timeout: Option<TimeSpan>,
}

impl ProxmoxConfig {
    /// The default settings for the cluster at `endpoint`, with no credentials yet.
    pub fn new(endpoint: impl Into<String>) -> Self {
        Self {
            endpoint: endpoint.into(),
            token: None,
            username: None,
            password: None,
            trust: Trust::default(),
            requests_per_second: None,
            max_concurrent_requests: None,
            max_concurrent_allocations: None,
            request_timeout: None,
            task_timeout: None,
        }
    }

    /// Sets the API token, as `user@realm!id=secret`.
    #[must_use]
    pub fn token(mut self, token: impl Into<Secret>) -> Self {
        self.token = Some(token.into());
        self
    }

    fn credentials(&self) -> Credentials {
        match self.token.as_ref().and_then(|token| token.expose().trim().rsplit_once('=')) {
            Some((id, secret)) => Credentials::token(&[&self.endpoint, id], secret),
            None => Credentials::login(&[&self.endpoint, self.username.as_deref().unwrap_or_default()]),
        }
    }
}

/// One Proxmox VE cluster.
pub struct Proxmox {
    cluster: Arc<Cluster>,
    credentials: Credentials,
    tasks: Tasks,
    trust: Trust,
    task_timeout: Duration,
}

impl Proxmox {
    /// A provider that talks to the network. It sends nothing until it is used.
    pub fn new(config: &ProxmoxConfig) -> Result<Self, Problem> {
        Self::with_transport(config, Arc::new(Network::new(&config.trust)?))
    }

    /// A provider whose requests go through `transport`.
    pub fn with_transport(config: &ProxmoxConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let allocations = config.max_concurrent_allocations.unwrap_or(2) as usize;
        Ok(Self {
            cluster: Arc::new(Cluster::new(Api::new(config, transport)?, allocations)),
            credentials: config.credentials(),
            tasks: Tasks::default(),
            trust: config.trust.clone(),
            task_timeout: config.task_timeout.map_or(Duration::from_secs(30 * 60), |span| span.0),
        })
    }
}

#[async_trait]
impl Provider for Proxmox {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        [Sort::Container, Sort::Vm]
            .map(|sort| Arc::new(GuestKind::new(sort, self.cluster.clone())) as _)
            .into()
    }

    fn credentials(&self) -> Option<Credentials> {
        Some(self.credentials.clone())
    }

    fn mark_version(&self, _kind: &str) -> u32 {
        Mark::VERSION
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.operations = 64;
        limits.poll_batch = 256;
        limits.poll_interval = Duration::from_millis(200);
        limits.task_timeout = self.task_timeout;
        limits
    }

    async fn poll(&self, tasks: &[TaskId]) -> Result<Vec<(TaskId, TaskState)>, ProviderError> {
        self.tasks.poll(&self.cluster.api, tasks).await
    }

    fn usage(&self) -> Usage {
        self.cluster.api.client.usage()
    }

    async fn diagnose(&self) -> Vec<Check> {
        doctor::diagnose(&self.cluster.api, &self.trust).await
    }
}
