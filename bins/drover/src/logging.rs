//! The log, on standard error, with every known secret masked.

use std::io::{self, Write};

use drover_core::{Redactor, text::printable};
use tracing_subscriber::EnvFilter;

use crate::cli::Global;

/// `DROVER_LOG` takes a `tracing` filter, to which the flags add.
pub(crate) fn install(global: &Global, redactor: Redactor) {
    let mut filter = std::env::var("DROVER_LOG").unwrap_or_else(|_| "warn".to_owned());
    filter += ["", ",drover=info", ",drover=debug"][usize::from(global.verbose.min(2))];
    if global.trace_http {
        filter += ",drover_http=trace";
    }
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().parse_lossy(filter))
        .with_ansi(false)
        .with_writer(move || Line(Vec::new(), redactor.clone()))
        .init();
}

/// One event, held until it is whole so that no secret is split between two writes.
struct Line(Vec<u8>, Redactor);

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let text = String::from_utf8_lossy(&self.0);
        crate::render::note(printable(&self.1.scrub(text.trim_end())));
    }
}
