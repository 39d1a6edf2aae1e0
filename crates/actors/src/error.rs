//! Why the engine could not do what was asked.

use drover_core::ProviderError;
use drover_plan::Diagnostics;
use drover_store::StoreError;

use crate::Setback;

/// Why the engine could not do what was asked. Unless it is `Stopped`, nothing was written to any provider.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manifest asks for something that must not be done.
    #[error(transparent)]
    Refused(#[from] Diagnostics),
    /// A provider could not be read.
    #[error("provider `{name}`: {error}")]
    #[non_exhaustive]
    Provider {
        /// The provider's name in the configuration.
        name: String,
        /// What it said.
        error: ProviderError,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// These resources have changed since the plan was made.
    #[error("the plan no longer holds, so nothing was done; plan again{}", list(.0))]
    Stale(Vec<Setback>),
    /// Another apply of the same stack is, or was, in the way.
    #[error("{0}")]
    Conflict(String),
    /// The request cannot be served as it stands.
    #[error("{0}")]
    Invalid(String),
    /// The actors are not running, or keep failing.
    #[error("the engine cannot serve this: {0}")]
    Stopped(String),
}

fn list(setbacks: &[Setback]) -> String {
    setbacks.iter().map(|setback| format!("\n  {}: {}", setback.address, setback.reason)).collect()
}
