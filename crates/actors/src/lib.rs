//! Drover's supervised actors, and the entry point for embedding them.
//!
//! [`Engine`] starts one actor per provider, an inventory, a status poller and an executor, and is
//! the typed handle on all of them. It works from any tokio runtime. With [`Builder::watch`] it is a
//! supervisor.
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

mod accounts;
mod control;
mod drift;
mod engine;
mod error;
mod event;
mod executor;
mod fleet;
mod inventory;
mod ledger;
mod notes;
mod pace;
mod planning;
mod poller;
mod provider;
mod resume;
mod saved;
mod scrutiny;
mod settle;
mod status;
mod supervise;
mod tariff;
mod waiting;

pub use accounts::Account;
#[doc(hidden)]
pub use control::{BUILT_IN, Controller, Desk, Errand};
#[doc(hidden)]
pub use drover_plan::Bundle;
pub use drover_plan::{
    Change, Diagnostic, Diagnostics, Held, Loader, Location, Manifest, Notice, Plan, PlanOptions, Summary,
};
#[cfg(feature = "postgres")]
pub use drover_store::PostgresConfig;
pub use drover_store::{OperationFilter, Store, StoreError, StoreOptions};
pub use engine::{Builder, Engine};
pub use error::Error;
pub use event::{Event, EventKind, Events};
pub use executor::{Canceller, Cause, Report, Run, RunState, RunStatus, Setback};
pub use fleet::{Export, Fleet, FleetFilter, Item, Release};
pub use notes::note_restored;
pub use settle::Settlement;
pub use status::{KindStatus, OperationCount, ProviderStatus, Status};
pub use supervise::ActorHealth;
pub use waiting::Wait;
