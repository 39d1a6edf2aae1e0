//! Tests against programs that others wrote. `just interop` installs those and runs these.

mod agents;
mod browser;
mod embedding;
mod fakepve;
mod formats;
mod kubernetes;
mod nomad;
mod opentofu;
mod page;
mod plugins;
mod pools;
pub mod postgres;
mod schemas;
mod sdks;
mod tofu;

use std::process::Command;

use crate::support::Output;

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through `just interop`"))
}

/// A program that `just interop` has installed, such as `go/nomad-autoscaler`.
fn tool(path: &str) -> std::path::PathBuf {
    let path = std::path::Path::new(&setting("DROVER_INTEROP_TOOLS")).join(path);
    assert!(path.exists(), "{} is missing; run this through `just interop`", path.display());
    path
}

/// One of the scripts in this folder.
fn python(script: &str) -> Command {
    let mut command = Command::new(setting("DROVER_INTEROP_PYTHON"));
    command.env_clear().args([
        "-B",
        "-u",
        &format!("{}/../../tests/interop/{script}", env!("CARGO_MANIFEST_DIR")),
    ]);
    command
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let piped = std::process::Stdio::piped;
    Output::of(command.stdout(piped()).stderr(piped()).spawn().unwrap()).exits(0)
}
