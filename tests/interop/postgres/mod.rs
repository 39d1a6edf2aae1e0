//! Several supervisors on one real PostgreSQL.

mod connection;
mod server;
mod takeover;

pub use self::server::Postgres;
use crate::{store::KEY, support::Sandbox};

impl Postgres {
    pub fn start() -> Self {
        Self::start_from(&super::tool("postgres"))
    }

    /// Makes it the store of `sandbox`.
    pub fn serve(&self, sandbox: &Sandbox) {
        sandbox.append(
            "drover.toml",
            &format!("[store]\nurl = \"{}\"\nsealing_key = \"{KEY}\"\nlease = \"3s\"", self.url()),
        );
    }
}
