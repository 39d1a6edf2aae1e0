//! An apply as it goes: live in a terminal, as plain lines in a pipe, or as JSON.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use console::{Term, style, truncate_str};
use drover_actors::{Event, EventKind, Plan, Report, Setback};
use drover_core::{Action, Address, text::printable};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{duration, note, plan::grouped, say};

/// The most running operations that a terminal shows.
const SHOWN: usize = 8;

fn verbs(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Create => ("creating", "created"),
        Action::Delete => ("deleting", "deleted"),
        Action::Adopt => ("adopting", "adopted"),
        _ => ("updating", "updated"),
    }
}

pub(crate) struct Progress {
    json: bool,
    live: Option<ProgressBar>,
    /// What each running operation is doing.
    running: BTreeMap<Address, (&'static str, String)>,
    warned: HashSet<(Address, String)>,
}

impl Progress {
    pub(crate) fn new(plan: &Plan, json: bool) -> Self {
        let target = Some(ProgressDrawTarget::stdout())
            .filter(|target| !json && !target.is_hidden() && !plan.changes.is_empty());
        let live = target.map(|target| {
            let bar = ProgressBar::with_draw_target(
                Some((plan.changes.len() + plan.summary.replace) as u64),
                target,
            );
            let template = ProgressStyle::with_template(
                "{msg}{spinner:.cyan} {bar:30.cyan/dim} {pos}/{len} in {elapsed}",
            );
            bar.set_style(template.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━━─"));
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        Self { json, live, running: BTreeMap::new(), warned: HashSet::new() }
    }

    /// A line that stays, above what is live.
    pub(crate) fn print(&self, line: &str) {
        match &self.live {
            Some(bar) => bar.println(line),
            None if self.json => note(line),
            None => say(line),
        }
    }

    pub(crate) fn show(&mut self, event: &Event) {
        if self.json {
            return serde_json::to_string(event).into_iter().for_each(say);
        }
        let Some(address) = &event.address else { return };
        let mut doing = |detail: &str| {
            self.running.entry(address.clone()).or_default().1 =
                if detail.is_empty() { String::new() } else { format!("({})", printable(detail)) }
        };
        // What a terminal shows live, a pipe gets as a line.
        let (line, lasting) = match &event.kind {
            EventKind::Started { action, .. } => {
                self.running.insert(address.clone(), (verbs(*action).0, String::new()));
                (verbs(*action).0.to_owned(), false)
            }
            EventKind::Step { step, .. } => {
                doing(if ["create", "update", "delete"].contains(&step.as_str()) { "" } else { step });
                (format!("sent {}", printable(step)), false)
            }
            EventKind::Waiting { reason, .. } => {
                doing(reason);
                (format!("waiting: {}", printable(reason)), false)
            }
            EventKind::Retrying { reason, .. } => {
                (format!("{} {}", style("will look and try again:").dim(), printable(reason)), true)
            }
            EventKind::Warning { message, .. } if self.warned.insert((address.clone(), message.clone())) => {
                (format!("{} {}", style("warning:").yellow(), printable(message)), true)
            }
            EventKind::Succeeded { action, id, seconds, .. } => {
                let id = id.as_ref().map(|id| format!(" (id {})", printable(id))).unwrap_or_default();
                (format!("{} in {}{id}", style(verbs(*action).1).green(), duration(*seconds)), true)
            }
            EventKind::Failed { reason, .. } => {
                (format!("{} {}", style("failed:").red().bold(), printable(reason)), true)
            }
            EventKind::Skipped { reason, .. } => {
                (format!("{} {}", style("skipped:").yellow(), printable(reason)), true)
            }
            EventKind::Interrupted { .. } => (style("interrupted").yellow().to_string(), true),
            _ => return,
        };
        if lasting || self.live.is_none() {
            self.print(&format!("{address}: {line}"));
        }
        if lasting && !matches!(event.kind, EventKind::Retrying { .. } | EventKind::Warning { .. }) {
            self.running.remove(address);
            self.live.iter().for_each(|bar| bar.inc(1));
        }
        self.redraw();
    }

    fn redraw(&self) {
        let Some(bar) = &self.live else { return };
        let width = usize::from(Term::stdout().size().1).saturating_sub(1);
        let line = |(address, (verb, detail)): (&Address, &(&str, String))| {
            format!("{}\n", truncate_str(&format!("  {address}: {verb} {}", style(detail).dim()), width, "…"))
        };
        let mut message: String = self.running.iter().take(SHOWN).map(line).collect();
        if self.running.len() > SHOWN {
            message += &format!("  and {} more\n", self.running.len() - SHOWN);
        }
        bar.set_message(message);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.live.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// The closing lines of an apply or, with that `verb`, a destroy. What went wrong goes to standard error.
pub(crate) fn report(report: &Report, verb: &str, seconds: f64, json: bool) {
    let done = report.done;
    let mut counts = format!(
        "{} created, {} updated, {} replaced, {} deleted",
        done.create, done.update, done.replace, done.delete
    );
    let rest = [
        (done.adopt, "adopted"),
        (report.failed.len(), "failed"),
        (report.skipped.len(), "skipped"),
        (report.interrupted, "left"),
    ];
    rest.iter()
        .filter(|(count, _)| *count > 0)
        .for_each(|(count, word)| counts += &format!(", {count} {word}"));
    let headline = match (report.is_success(), report.interrupted) {
        (true, _) => style(format!("{verb} complete")).green(),
        (false, 0) => style(format!("{verb} incomplete")).red(),
        (false, _) => style(format!("{verb} interrupted")).yellow(),
    };
    if !json {
        say(format_args!("\n{} after {}: {counts}.", headline.bold(), duration(seconds)));
    }
    let list = |label: &str, setbacks: &[Setback]| {
        let messages = setbacks.iter().map(|setback| (Some(setback.address.to_string()), &*setback.reason));
        grouped(style(label).red().bold().for_stderr(), messages).into_iter().for_each(note);
    };
    list("error:", &report.failed);
    list("skipped:", &report.skipped);
    if report.interrupted > 0 {
        note("What was sent goes on at the providers. Run the same command again to resume.");
    }
}
