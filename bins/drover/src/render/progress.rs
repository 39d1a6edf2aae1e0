//! An apply as it goes: live in a terminal, as plain lines in a pipe, or as JSON.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use console::{Term, style, truncate_str};
use drover_actors::{Event, EventKind, Plan, Report, Setback};
use drover_core::{Address, text::printable};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{
    duration,
    events::{counts, verbs, words},
    json_line, note,
    plan::grouped,
    say,
};

/// The most running operations that a terminal shows.
const SHOWN: usize = 8;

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
            return say(json_line(event));
        }
        let Some(address) = &event.address else {
            if matches!(event.kind, EventKind::Warning { .. }) {
                self.print(&words(&event.kind));
            }
            return;
        };
        let mut doing = |detail: &str| {
            self.running.entry(address.clone()).or_default().1 =
                if detail.is_empty() { String::new() } else { format!("({})", printable(detail)) }
        };
        // What a terminal shows live, a pipe gets as a line.
        let lasting = match &event.kind {
            EventKind::Started { action, .. } => {
                self.running.insert(address.clone(), (verbs(*action).0, String::new()));
                false
            }
            EventKind::Step { step, .. } => {
                doing(if ["create", "update", "delete"].contains(&step.as_str()) { "" } else { step });
                false
            }
            EventKind::Waiting { reason, .. } => {
                doing(reason);
                false
            }
            EventKind::Warning { message, .. } if !self.warned.insert((address.clone(), message.clone())) => {
                return;
            }
            _ => true,
        };
        if lasting || self.live.is_none() {
            self.print(&format!("{address}: {}", words(&event.kind)));
        }
        if lasting
            && !matches!(
                event.kind,
                EventKind::Retrying { .. } | EventKind::Warning { .. } | EventKind::Logged { .. }
            )
        {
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
    let headline = match (report.is_success(), report.interrupted) {
        (true, _) => style(format!("{verb} complete")).green(),
        (false, 0) => style(format!("{verb} incomplete")).red(),
        (false, _) => style(format!("{verb} interrupted")).yellow(),
    };
    if !json {
        say(format_args!("\n{} after {}: {}.", headline.bold(), duration(seconds), counts(report)));
    }
    let list = |label: &str, setbacks: &[Setback]| {
        let messages = setbacks.iter().map(|setback| (Some(setback.address.to_string()), &*setback.reason));
        grouped(style(label).red().bold().for_stderr(), messages).into_iter().for_each(note);
    };
    list("error:", &report.failed);
    list("skipped:", &report.skipped);
    if report.suspended {
        note("The supervisor is shutting down, and goes on with this when it next starts.");
    } else if report.interrupted > 0 {
        note("What was sent goes on at the providers. Run the same command again to resume.");
    }
}
