//! Tests that span crates.
//!
//! Most drive the actors and the real clients against in-process simulators, on virtual time.
//! `cli`, `bad_input`, `kill` and `interop` run the real binary over sockets.
#![allow(clippy::unwrap_used, unreachable_pub)]

mod actors;
mod bad_input;
mod cli;
mod conformance;
mod hetzner;
mod interop;
mod kill;
mod manifests;
mod ownership;
mod property;
mod proxmox;
mod recovery;
mod support;
