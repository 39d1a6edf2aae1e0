//! Drover's HTTP API, metrics and web page, and a client for them.
//!
//! A [`Server`] serves one engine on a local socket, which its file's permissions guard, and over
//! TCP, which a token guards.

mod auth;
mod client;
mod connections;
mod extract;
mod metrics;
mod openapi;
mod page;
mod probes;
mod routes;
mod server;
mod settings;
mod socket;
mod standby;
mod wire;

#[doc(hidden)]
pub use client::{Client, ClientError, EventStream};
pub use server::{Bound, Server};
pub use settings::{ApiConfig, Tcp};
pub use wire::Delay;
#[doc(hidden)]
pub use wire::{PlanRequest, SavedPlan};
