//! Tests that span crates.
//!
//! Most drive the actors and the real clients against in-process simulators, on virtual time.
//! `plugins` do so on real time, since plugins have a thread of their own.
//! `api`, `bad_input`, `cli`, `doctor`, `interop`, `kill`, `limits`, `saved_plans` and `supervisor` run the real binary over sockets.
#![allow(clippy::unwrap_used, unreachable_pub)]

mod actors;
mod adoption;
mod api;
mod bad_input;
mod cli;
mod conformance;
mod costs;
mod doctor;
mod drift;
mod hetzner;
mod interop;
mod inventory;
mod kill;
mod limits;
mod manifests;
mod metal;
mod ownership;
mod plugins;
mod pools;
mod property;
mod proxmox;
mod recovery;
mod released;
mod resume;
mod saved_plans;
mod stacks;
mod store;
mod supervisor;
mod support;
mod torture;
mod vms;
mod waits;

mod paging;
mod secrets;
