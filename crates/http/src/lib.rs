//! What every API client shares: TLS, a request budget, deadlines, retries and masked tracing.
//!
//! Traffic is traced under the target `drover_http`: a line per request at `debug`, with bodies at
//! `trace`. Headers are never traced, and fields that hold credentials are masked.

mod budget;
mod client;
mod contact;
mod delay;
mod memo;
mod request;
mod tls;
mod trace;
mod transport;

pub use ::{bytes, http};
pub use budget::{Budget, Priority};
pub use client::{Client, Dialect, Failure, base_url, credential};
pub use delay::delay;
#[doc(hidden)]
pub use memo::Memo;
pub use request::{Request, Response, segment};
pub use tls::Trust;
pub use transport::{Network, Transport, TransportError};
#[doc(hidden)]
pub use transport::{is_loopback, root_cause};

/// What every request sends as its `User-Agent`.
#[doc(hidden)]
pub const USER_AGENT: &str = concat!("drover/", env!("CARGO_PKG_VERSION"));
