//! Serves one simulated API until it is interrupted.

use std::{
    io::{self, ErrorKind, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::{Parser, ValueEnum};
use drover_sim::{Options, Simulator};
use tokio::signal::unix::{SignalKind, signal};

/// The signal for a file that has reached `ulimit -f`. Its number is the same on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;

/// Serves a simulated Proxmox VE, Hetzner Cloud or Equinix Metal API.
///
/// `GET /_sim/stats` counts requests, `GET /_sim/state` shows the machines, and
/// `POST /_sim/control` injects faults.
#[derive(Parser)]
#[command(name = "drover-sim", version)]
struct Arguments {
    /// Which API to serve
    api: Api,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The token to accept; for Proxmox `user@realm!id=secret`, whose secret is also every user's password
    #[arg(long)]
    token: String,
    /// The time from a request to the end of all the tasks that it starts
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    task_time: Duration,
    /// The time from a request to its reply
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    latency: Duration,
    /// How many unmanaged machines to start with
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100_000))]
    preload: u32,
    /// Hetzner's request quota; the others have none
    #[arg(long, value_name = "PER_HOUR", default_value_t = 3600, value_parser = clap::value_parser!(u32).range(1..))]
    rate_limit: u32,
    /// Serve HTTPS, with a certificate from an authority made for this run
    #[arg(long)]
    tls: bool,
    /// Write that authority's certificate to FILE
    #[arg(long, value_name = "FILE", requires = "tls")]
    ca_out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Api {
    Hetzner,
    Proxmox,
    Metal,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = humantime::parse_duration(text).ok().filter(|duration| duration.as_secs() <= 30 * 86_400);
    parsed.ok_or("write a time of up to 30 days, such as `50ms` or `2s`")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // Fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            let _ = writeln!(io::stderr(), "error: {cause}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), String> {
    // Once the signal is caught, the write fails like any other, and the process lives to report it.
    let _caught = signal(SignalKind::from_raw(SIGXFSZ)).map_err(|error| error.to_string())?;
    match Arguments::try_parse() {
        Ok(arguments) => serve(arguments).await,
        Err(error) if error.use_stderr() => error.exit(),
        Err(help) => check_output(help.print()),
    }
}

/// A closed pipe is no failure, since whoever started the simulator need not listen to it.
fn check_output(written: io::Result<()>) -> Result<(), String> {
    match written.and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}; make room, or send it elsewhere"))
        }
        _ => Ok(()),
    }
}

async fn serve(arguments: Arguments) -> Result<(), String> {
    let mut options = Options::new(arguments.token);
    (options.task_time, options.latency) = (arguments.task_time, arguments.latency);
    (options.preload, options.rate_limit) = (arguments.preload, arguments.rate_limit);
    let simulator = match arguments.api {
        Api::Hetzner => Simulator::hetzner(&options),
        Api::Metal => Simulator::metal(&options),
        Api::Proxmox => Simulator::proxmox(&options),
    };
    let server = simulator.listen(arguments.listen, arguments.tls).await;
    let server = server.map_err(|error| format!("cannot listen on {}: {error}", arguments.listen))?;
    if let Some((path, pem)) = arguments.ca_out.zip(server.ca_pem()) {
        std::fs::write(&path, pem).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let fingerprint =
        server.fingerprint().map(|fingerprint| format!("\nfingerprint {fingerprint}")).unwrap_or_default();
    check_output(writeln!(io::stdout(), "drover-sim listening on {}{fingerprint}", server.url()))?;
    tokio::signal::ctrl_c().await.map_err(|error| error.to_string())
}
