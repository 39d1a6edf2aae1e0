//! A host for Pulumi's plugins: resource providers and policy packs, unmodified.
//!
//! A [`Host`] finds plugins, starts them, and supervises them. [`ResourceProvider`] and [`Analyzer`] are
//! the same whether a plugin is a process or a value in this one. [`PluginProvider`] and [`PolicyPack`]
//! put them under Drover's engine, and the rest works without it.
//!
//! ```
//! use std::sync::Arc;
//!
//! use drover_plugins::{Failure, Host, Request, ResourceProvider, Version, async_trait, wire::*};
//!
//! struct Pets;
//!
//! #[async_trait]
//! impl ResourceProvider for Pets {
//!     async fn create(&self, _: CreateRequest) -> Result<CreateResponse, Failure> {
//!         Ok(CreateResponse { id: "rex".to_owned(), ..Default::default() })
//!     }
//! }
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
//! // With `over_grpc`, the same calls go through the real protocol.
//! let host = Host::builder().provider("pets", Version::new(1, 0, 0), |_| Ok(Arc::new(Pets))).over_grpc(true).build();
//! let pets = host.provider(Request::named("pets"))?;
//! assert_eq!(pets.create(CreateRequest::default()).await?.id, "rex");
//! host.close().await;
//! # Ok::<_, Failure>(()) }).unwrap();
//! ```

mod bridge;
mod failure;
mod grpc;
mod host;
mod instance;
mod interface;
mod locate;
mod log;
mod process;
mod setup;
mod values;
pub mod wire;

pub use async_trait::async_trait;
pub use bridge::{PluginConfig, PluginProvider, PolicyConfig, PolicyPack};
pub use failure::{Failure, Outcome};
pub use host::{Context, Host, HostBuilder, LoadedAnalyzer, LoadedProvider, Request};
pub use interface::{Analyzer, ResourceProvider};
pub use locate::{PluginKind, Resolved, Source};
pub use log::Logger;
pub use semver::Version;
