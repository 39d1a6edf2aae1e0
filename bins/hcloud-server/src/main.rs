//! A target plugin for the Nomad Autoscaler, which starts it and calls it over gRPC.

mod keys;
mod plugin;
mod settings;
mod target;
mod wire;

use std::{
    fmt::Display,
    io::Write,
    os::unix::{fs::PermissionsExt, process::parent_id},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use drover_core::text::printable;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

use crate::plugin::Plugin;

/// The host sets this public constant, to tell a program that it runs as a plugin.
const COOKIE: (&str, &str) = (
    "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
    "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
);

/// A line of the host's log, at `level`.
fn log(level: &str, line: impl Display) {
    let _ = writeln!(std::io::stderr(), "[{level}] {}", printable(&line.to_string()));
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if std::env::var(COOKIE.0).as_deref() != Ok(COOKIE.1) {
        let version = env!("CARGO_PKG_VERSION");
        let advice = "put it in the autoscaler's `plugin_dir`, which then runs it";
        let _ = writeln!(
            std::io::stderr(),
            "hcloud-server {version} is a plugin of the Nomad Autoscaler; {advice}"
        );
        return ExitCode::FAILURE;
    }
    // Fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    serve().await.map_or_else(
        |error| {
            log("ERROR", format_args!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn serve() -> Result<()> {
    // Tokens pass through the socket, and nothing on it is authenticated.
    let folder =
        tempfile::Builder::new().prefix("hcloud-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
    let folder = folder.context("cannot make a folder for the socket; set TMPDIR")?;
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket).context("cannot listen; set TMPDIR to a short path")?;
    // Ctrl-C reaches the host too, which then ends its plugins in order.
    let (_ignored, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (plugin, host) = (Arc::new(Plugin::new()), parent_id());
    writeln!(std::io::stdout(), "1|1|unix|{}|grpc|", socket.display())
        .context("cannot write to standard output")?;
    let mut tick = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => drop(tokio::spawn(wire::converse(stream, plugin.clone()))),
            // Two plugins must not tend one pool, so this does not outlive a host that was killed.
            _ = tick.tick() => if parent_id() != host { break },
            _ = terminate.recv() => break,
            () = plugin.dismissed.notified() => break,
        }
    }
    // Time for the reply to `Shutdown`.
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok(())
}
