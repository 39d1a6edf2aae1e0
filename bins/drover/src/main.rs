//! The `drover` command.

mod cli;
mod commands;
mod config;
mod delays;
mod logging;
mod providers;
mod render;
mod signals;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use drover_core::Redactor;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Cli;

/// The signal for a file that has reached `ulimit -f`. Its number is the same on Linux, macOS and the BSDs.
const SIGXFSZ: i32 = 25;

fn main() -> ExitCode {
    // Fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let redactor = Redactor::default();
    let fail = |error: anyhow::Error| {
        render::error(&error, &redactor);
        ExitCode::FAILURE
    };
    let code = run(&redactor).unwrap_or_else(fail);
    render::stdout::check().map_or_else(fail, |()| code)
}

fn run(redactor: &Redactor) -> Result<ExitCode> {
    // The allocator gives each thread an arena, which stays as large as the largest plan made in it.
    // So one thread does the computing, and never ends, since its successor might get another arena.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .thread_keep_alive(Duration::MAX)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        // Once the signal is caught, the write fails like any other, and the process lives to report it.
        let _caught = signal(SignalKind::from_raw(SIGXFSZ))?;
        let cli = match Cli::from_arguments() {
            Ok(cli) => cli,
            Err(error) => return Ok(usage(&error)),
        };
        logging::install(&cli, redactor.clone());
        commands::run(cli, &config::variables::of_process(), redactor).await
    })
}

/// Prints the help, the version or a usage error. clap's code for the last is 2, which here means "there are changes".
fn usage(error: &clap::Error) -> ExitCode {
    if error.use_stderr() {
        let _ = error.print();
        return ExitCode::FAILURE;
    }
    let text = error.render();
    let text = if console::colors_enabled() { text.ansi().to_string() } else { text.to_string() };
    render::say(text.trim_end());
    ExitCode::SUCCESS
}
