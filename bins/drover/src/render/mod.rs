//! Everything that is printed. Text from providers and manifests passes through [`printable`].

pub(crate) mod events;
pub(crate) mod plan;
pub(crate) mod pools;
pub(crate) mod progress;
pub(crate) mod stdout;
pub(crate) mod tables;

use std::{fmt::Display, io::Write};

use console::style;
use drover_api::ClientError;
use drover_core::{
    Redactor,
    text::{printable, printable_json},
};
use drover_plan::Diagnostics;
use serde::Serialize;

pub(crate) use self::stdout::say;

/// The most errors that are printed at once.
const MAX_ERRORS: usize = 100;

/// A line on standard error.
pub(crate) fn note(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub(crate) fn json(value: &impl Serialize) -> anyhow::Result<()> {
    say(printable_json(&serde_json::to_string_pretty(value)?));
    Ok(())
}

pub(crate) fn json_line(value: &impl Serialize) -> String {
    printable_json(&serde_json::to_string(value).unwrap_or_default()).into_owned()
}

pub(crate) fn error(error: &anyhow::Error, redactor: &Redactor) {
    let print = |text: String| {
        let lines: Vec<String> =
            redactor.scrub(&text).lines().map(|line| printable(line).into_owned()).collect();
        note(format_args!("{} {}", style("error:").red().bold().for_stderr(), lines.join("\n")));
    };
    let remote = if let Some(ClientError::Refused(diagnostics)) = error.downcast_ref() {
        Some(diagnostics)
    } else {
        None
    };
    let Some(diagnostics) = error.downcast_ref::<Diagnostics>().or(remote) else {
        return print(format!("{error:#}"));
    };
    diagnostics.iter().take(MAX_ERRORS).for_each(|diagnostic| print(diagnostic.to_string()));
    match diagnostics.iter().len() {
        0 | 1 => {}
        count @ ..=MAX_ERRORS => note(format_args!("{count} errors. Nothing was changed.")),
        count => note(format_args!(
            "{count} errors, of which these are the first {MAX_ERRORS}. Nothing was changed."
        )),
    }
}

/// `2.4s`, `3m 07s`.
pub(crate) fn duration(seconds: f64) -> String {
    if seconds < 60.0 {
        format!("{seconds:.1}s")
    } else {
        format!("{}m {:02}s", seconds as u64 / 60, seconds as u64 % 60)
    }
}

/// How long ago `time`, in RFC 3339, was: `12s`, `5m`, `3h`.
pub(crate) fn age(time: Option<&str>) -> String {
    let Some(time) = time.and_then(|time| humantime::parse_rfc3339(time).ok()) else { return String::new() };
    match time.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}
