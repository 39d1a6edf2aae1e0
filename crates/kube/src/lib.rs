//! A Kubernetes cloud controller for every provider that Drover has: Nodes, Services of type
//! LoadBalancer, BGP, and the control plane's address.
//!
//! [`Kubernetes`] is a controller for a supervising engine. It reads from that engine's inventory, and
//! writes through its executor.
//!
//! ```no_run
//! # async fn example(provider: impl drover_core::Provider) -> Result<(), Box<dyn std::error::Error>> {
//! use drover_actors::{Engine, Store};
//! use drover_kube::{Kubernetes, KubernetesConfig};
//!
//! let kubernetes = Kubernetes::new(&KubernetesConfig::default(), [("cloud", &provider as _)])?;
//! let builder = Engine::builder(Store::open(".drover")?).provider("cloud", provider);
//! let engine = builder.controller(kubernetes.clone()).watch().start().await?;
//! // Later:
//! engine.shutdown().await;
//! kubernetes.resign().await;
//! # Ok(()) }
//! ```

mod bgp;
mod cache;
mod cluster;
mod directory;
mod endpoint;
mod events;
mod lease;
mod link;
mod metallb;
mod nodes;
mod objects;
mod retry;
mod rules;
mod services;
mod settings;

use std::sync::{Arc, OnceLock};

use drover_actors::{Controller, Desk};
use drover_core::{Problem, Provider};
use drover_plan::Catalog;
use futures_util::{FutureExt, future::LocalBoxFuture};

pub use crate::settings::KubernetesConfig;
use crate::{link::Routes, rules::Rules};

/// The cloud controllers of one cluster. Clones share them.
#[derive(Clone)]
pub struct Kubernetes(Arc<Shared>);

struct Shared {
    rules: Rules,
    routes: Routes,
    /// Who this process is to the Lease. It outlives a panic, so the Lease need not run out after one.
    identity: String,
    desk: OnceLock<Desk>,
}

impl Kubernetes {
    /// Checks `config` against the engine's `providers`, and reads its credentials. It sends nothing.
    pub fn new<'a>(
        config: &KubernetesConfig,
        providers: impl IntoIterator<Item = (&'a str, &'a dyn Provider)>,
    ) -> Result<Self, Problem> {
        let mut catalog = Catalog::default();
        providers.into_iter().for_each(|(name, provider)| catalog.add(name, provider));
        let rules = Rules::new(config, &catalog)?;
        let routes = Routes::new(config.kubeconfig.as_deref())?;
        Ok(Self(Arc::new(Shared { rules, routes, identity: lease::identity(), desk: OnceLock::new() })))
    }

    /// Gives the Lease up, so that a standby need not wait it out. Call it once the engine has shut down.
    pub async fn resign(&self) {
        lease::resign(&self.0).await;
    }
}

impl Controller for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn attach(&self, desk: Desk) {
        self.0.desk.get_or_init(|| desk);
    }

    fn run(&self) -> LocalBoxFuture<'static, ()> {
        let shared = self.0.clone();
        async move {
            if let Some(desk) = shared.desk.get().filter(|desk| desk.is_supervisor()) {
                cluster::run(&shared, desk).await;
            }
        }
        .boxed_local()
    }
}
