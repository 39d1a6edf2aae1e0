//! Tells whoever traces the process what it is waiting for.

use std::{fmt::Display, time::Duration};

use tracing::Span;

/// Marks a wait that has lasted `age` already, until the span is dropped. `reason` completes "Waiting for".
///
/// The span has the target `delay` and the level `trace`, and is never entered. The `drover` command reports
/// those that last more than a few seconds.
pub fn delay(reason: impl Display, age: Duration) -> Span {
    tracing::trace_span!(target: "delay", parent: None, "delay", %reason, age = age.as_secs_f64())
}
