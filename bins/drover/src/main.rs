//! The `drover` command.

mod cli;
mod commands;
mod config;
mod logging;
mod providers;
mod render;
mod signals;

use std::{process::ExitCode, time::Duration};

use clap::Parser;
use drover_core::Redactor;

use crate::cli::Cli;

fn main() -> ExitCode {
    // Fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // Not clap's own code, since 2 means "there are changes".
        Err(error) => {
            return if error.print().is_ok() && !error.use_stderr() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            };
        }
    };
    let redactor = Redactor::default();
    logging::install(&cli, redactor.clone());
    // The allocator gives each thread an arena, which stays as large as the largest plan made in it.
    // So one thread does the computing, and never ends, since its successor might get another arena.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .thread_keep_alive(Duration::MAX)
        .enable_all()
        .build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        runtime.block_on(commands::run(cli, &config::variables::of_process(), &redactor))
    });
    outcome.unwrap_or_else(|error| {
        render::error(&error, &redactor);
        ExitCode::FAILURE
    })
}
