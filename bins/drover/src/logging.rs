//! The log, on standard error, with every known secret masked.

use std::io::{self, Write};

use drover_core::{
    Redactor,
    text::{printable, printable_json},
};
use tracing_subscriber::{EnvFilter, Layer, layer::SubscriberExt, util::SubscriberInitExt};

use crate::cli::{Cli, Command, LogFormat};

/// `DROVER_LOG` takes a `tracing` filter, to which the flags add.
pub(crate) fn install(Cli { command, global }: &Cli, redactor: Redactor) {
    let supervising = matches!(command, Command::Run { .. });
    let usual = match command {
        // The controllers say what a failed request to the cluster was for, and say it once.
        Command::Run { .. } => "warn,drover=info,kube=off",
        // It prints the same things as events.
        Command::Events => "error",
        _ => "warn",
    };
    let mut filter = std::env::var("DROVER_LOG").unwrap_or_else(|_| usual.to_owned());
    filter += ["", ",drover=info", ",drover=debug"][usize::from(global.verbose.min(2))];
    if global.trace_http || std::env::var_os("PACKNGO_DEBUG").is_some_and(|value| !value.is_empty()) {
        filter += ",drover_http=trace";
    }
    let json = global.log_format == LogFormat::Json || (supervising && global.json);
    let delays = crate::delays::layer(redactor.clone(), supervising || json);
    let log = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(move || Line {
        text: Vec::new(),
        redactor: redactor.clone(),
        json,
    });
    let log = if json {
        log.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        log.with_target(false).boxed()
    };
    let log = log.with_filter(EnvFilter::builder().parse_lossy(filter));
    tracing_subscriber::registry().with(log).with(delays).init();
}

/// One event, held until it is whole so that no secret is split between two writes.
struct Line {
    text: Vec<u8>,
    redactor: Redactor,
    json: bool,
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let text = String::from_utf8_lossy(&self.text);
        let text = self.redactor.scrub(text.trim_end());
        crate::render::note(if self.json { printable_json(&text) } else { printable(&text) });
    }
}
