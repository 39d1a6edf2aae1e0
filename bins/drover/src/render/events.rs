//! Events in words.

use console::style;
use drover_actors::{Cause, Event, EventKind, Report};
use drover_core::{Action, FieldChange, text::printable};

use super::{duration, plan::value};

/// What an action is called while it goes on, and once it is done.
pub(super) fn verbs(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Create => ("creating", "created"),
        Action::Delete => ("deleting", "deleted"),
        Action::Adopt => ("adopting", "adopted"),
        Action::Release => ("releasing", "released"),
        Action::Wait => ("awaiting", "as declared"),
        Action::Drain => ("draining", "drained"),
        _ => ("updating", "updated"),
    }
}

pub(super) fn drift(change: &FieldChange) -> String {
    format!(
        "{} is {}, and was applied as {}",
        printable(&change.path.to_string()),
        value(&change.old),
        value(&change.new)
    )
}

pub(super) fn counts(report: &Report) -> String {
    let done = report.done;
    let rest = [
        (done.wait, "awaited"),
        (done.adopt, "adopted"),
        (done.release, "released"),
        (report.failed.len(), "failed"),
        (report.skipped.len(), "skipped"),
        (report.interrupted, "left"),
    ];
    let rest: String = rest
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!(", {count} {word}"))
        .collect();
    format!(
        "{} created, {} updated, {} replaced, {} deleted{rest}",
        done.create, done.update, done.replace, done.delete
    )
}

pub(crate) fn words(kind: &EventKind) -> String {
    let labelled = |label: console::StyledObject<&str>, text: &str| format!("{label} {}", printable(text));
    match kind {
        EventKind::RunStarted { cause: Cause::Resume, planned, .. } => format!("resuming: {planned}"),
        EventKind::RunStarted { cause: Cause::Revert, planned, .. } => format!("reverting drift: {planned}"),
        EventKind::RunStarted { planned, .. } => format!("applying: {planned}"),
        EventKind::RunFinished { report, .. } => format!("ended: {}", counts(report)),
        EventKind::Started { action, .. } => verbs(*action).0.to_owned(),
        EventKind::Step { step, .. } => labelled(style("sent"), step),
        EventKind::Waiting { reason, .. } => labelled(style("waiting:"), reason),
        EventKind::Retrying { reason, .. } => labelled(style("will look and try again:").dim(), reason),
        EventKind::Warning { message, .. } => labelled(style("warning:").yellow(), message),
        EventKind::Succeeded { action, id, seconds, .. } => {
            let id = id.as_ref().map(|id| format!(" (id {})", printable(id))).unwrap_or_default();
            format!("{} in {}{id}", style(verbs(*action).1).green(), duration(*seconds))
        }
        EventKind::Failed { reason, .. } => labelled(style("failed:").red().bold(), reason),
        EventKind::Skipped { reason, .. } => labelled(style("skipped:").yellow(), reason),
        EventKind::Interrupted { .. } => style("interrupted").yellow().to_string(),
        EventKind::Drifted { fields, .. } if fields.is_empty() => {
            labelled(style("drifted:").yellow(), "it no longer carries its mark")
        }
        EventKind::Drifted { fields, .. } => {
            labelled(style("drifted:").yellow(), &fields.iter().map(drift).collect::<Vec<_>>().join("; "))
        }
        EventKind::Vanished { kind, id, .. } => {
            labelled(style("vanished:").red().bold(), &format!("{kind} {id} is gone"))
        }
        EventKind::DriftEnded { .. } => style("drift ended").green().to_string(),
        EventKind::ProviderStale { provider, reason, .. } => {
            labelled(style("stale:").red().bold(), &format!("provider `{provider}`: {reason}"))
        }
        EventKind::ProviderRecovered { provider, .. } => {
            labelled(style("recovered:").green(), &format!("provider `{provider}`"))
        }
        EventKind::Decided { reason, .. } => labelled(style("decided:").cyan(), reason),
        EventKind::Logged { provider, severity, message, .. } => {
            labelled(style(format!("{provider} {severity}:").as_str()).dim(), message)
        }
        EventKind::Reconfigured { providers, .. } => labelled(style("reloaded:"), &providers.join(", ")),
        EventKind::ActorPanicked { actor, cause, .. } => {
            labelled(style("panic:").red().bold(), &format!("actor {actor}: {cause}"))
        }
        EventKind::Lagged { missed, .. } => {
            format!("{missed} events were dropped, since they were not read in time")
        }
        other => super::json_line(other),
    }
}

/// One line of `drover events`.
pub(crate) fn line(event: &Event) -> String {
    let subject = match (&event.stack, &event.address) {
        (Some(stack), Some(address)) => format!("{stack}/{address}: "),
        (Some(stack), None) => format!("{stack}: "),
        _ => String::new(),
    };
    format!("{} {subject}{}", style(printable(&event.time)).dim(), words(&event.kind))
}
