//! Drover's supervised actors, and the entry point for embedding them.
//!
//! [`Engine`] starts one actor per provider, an inventory, a status poller and an executor, and is
//! the typed handle on all of them. It works from any tokio runtime.
//!
//! ```no_run
//! # async fn example(provider: impl drover_core::Provider) -> Result<(), Box<dyn std::error::Error>> {
//! use drover_actors::{Engine, PlanOptions, Store};
//!
//! let engine = Engine::builder(Store::open(".drover")?).provider("cloud", provider).start().await?;
//! let manifest = engine.loader().load("shop.yaml")?;
//! let plan = engine.plan(&manifest, &PlanOptions::default()).await?;
//! let report = engine.apply(&plan)?.finish().await?;
//! assert!(report.is_success());
//! # Ok(()) }
//! ```

mod engine;
mod error;
mod event;
mod executor;
mod fleet;
mod inventory;
mod pace;
mod planning;
mod poller;
mod provider;
mod saved;
mod supervise;

pub use drover_plan::{Change, Diagnostics, Loader, Manifest, Plan, PlanOptions};
pub use drover_store::{OperationFilter, Store, StoreError, StoreOptions};
pub use engine::{Builder, Engine};
pub use error::Error;
pub use event::{Event, EventKind, Events};
pub use executor::{Canceller, Report, Run, Setback};
pub use fleet::{Fleet, FleetFilter, Item};
pub use supervise::ActorHealth;
