//! Tells whoever traces the process what the store is waiting for.

use std::fmt::Display;

use tracing::Span;

/// Marks a wait, until the span is dropped. `reason` completes "Waiting for", and the `drover` command reports long ones.
pub(crate) fn delay(reason: impl Display) -> Span {
    tracing::trace_span!(target: "delay", parent: None, "delay", %reason)
}
