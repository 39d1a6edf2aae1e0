//! Says on standard error what the process is waiting for, once that has taken a few seconds.
//!
//! Code that waits holds a span with the target `delay` and a `reason`, as [`drover_http::delay`] makes. A thread of
//! this module watches the open ones, so it speaks even while the command's own thread is blocked.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{Debug, Display},
    sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use drover_api::Delay;
use drover_core::{Redactor, text::printable};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tracing::{
    Level, Span, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, registry::LookupSpan};

use crate::render::note;

/// How long a wait lasts before it is reported.
const THRESHOLD: Duration = Duration::from_secs(3);
/// The same for a [`phase`], which gives a more exact reason time to show.
const PHASE_THRESHOLD: Duration = Duration::from_secs(5);
/// The pause before a reason is repeated doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(250);

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::default);

#[derive(Default)]
struct Registry {
    open: Mutex<HashMap<Id, Wait>>,
    opened: Condvar,
    overdue: watch::Sender<Vec<Delay>>,
    /// Takes the lines in place of standard error, for as long as its receiver lives.
    diversion: Mutex<Option<mpsc::UnboundedSender<String>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Wait {
    reason: String,
    began: Instant,
    is_phase: bool,
}

impl Visit for Wait {
    fn record_f64(&mut self, _age: &Field, seconds: f64) {
        let age = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.began = self.began.checked_sub(age).unwrap_or(self.began);
    }

    fn record_debug(&mut self, _reason: &Field, value: &dyn Debug) {
        self.reason = format!("{value:?}");
    }
}

/// Marks a stage of a command until the span is dropped. It is reported only while no more exact reason is.
pub(crate) fn phase(reason: impl Display) -> Span {
    tracing::trace_span!(target: "delay", parent: None, "phase", %reason)
}

/// The waits that are being reported, with secrets masked.
pub(crate) fn overdue() -> watch::Receiver<Vec<Delay>> {
    REGISTRY.overdue.subscribe()
}

/// Sends the lines to the receiver and not to standard error, until that is dropped.
pub(crate) fn divert() -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    *locked(&REGISTRY.diversion) = Some(sender);
    receiver
}

/// The layer that notes the waits. Its thread prints them, or with `to_log` logs them.
pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(
    redactor: Redactor,
    to_log: bool,
) -> impl Layer<S> {
    // A command works as well without the thread, if less talkatively.
    drop(
        std::thread::Builder::new().name("drover-delays".to_owned()).spawn(move || report(&redactor, to_log)),
    );
    Recorder.with_filter(Targets::new().with_target("delay", Level::TRACE))
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        let is_phase = span.metadata().name() == "phase";
        let mut wait = Wait { reason: String::new(), began: Instant::now(), is_phase };
        span.record(&mut wait);
        locked(&REGISTRY.open).insert(id.clone(), wait);
        REGISTRY.opened.notify_one();
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        if let Some(wait) = locked(&REGISTRY.open).get_mut(id) {
            values.record(wait);
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        locked(&REGISTRY.open).remove(&id);
    }
}

fn report(redactor: &Redactor, to_log: bool) {
    let mut schedule = Schedule::default();
    loop {
        std::thread::sleep(TICK);
        let open = locked(&REGISTRY.open);
        if open.is_empty() {
            REGISTRY.overdue.send_replace(Vec::new());
            drop(REGISTRY.opened.wait(open));
            continue;
        }
        let now = Instant::now();
        let due = schedule.due(open.values(), now);
        drop(open);
        let masked = |(reason, age): (&String, Duration)| {
            Delay::new(redactor.scrub(reason).into_owned(), age.as_secs())
        };
        REGISTRY.overdue.send_replace(schedule.current(now).map(masked).collect());
        for (reason, age) in due {
            let age = humantime::format_duration(Duration::from_secs(age.as_secs()));
            let line = format!("Waiting for {} ({age} so far)", printable(&redactor.scrub(&reason)));
            if to_log {
                tracing::warn!("{line}");
                continue;
            }
            let diversion = locked(&REGISTRY.diversion).clone();
            if diversion.is_none_or(|diversion| diversion.send(line.clone()).is_err()) {
                note(line);
            }
        }
    }
}

/// Decides when each reason is printed.
#[derive(Default)]
struct Schedule(BTreeMap<String, Reported>);

struct Reported {
    began: Instant,
    seen: Instant,
    next: Instant,
    pause: Duration,
    is_phase: bool,
}

impl Schedule {
    /// Notes which waits are `open`, and returns the reasons to print `now`, each with its age.
    fn due<'a>(&mut self, open: impl Iterator<Item = &'a Wait>, now: Instant) -> Vec<(String, Duration)> {
        // A reason that comes back after a short break, as between two tries, is the same wait.
        self.0.retain(|_, reported| now - reported.seen < THRESHOLD);
        for wait in open {
            if now - wait.began >= if wait.is_phase { PHASE_THRESHOLD } else { THRESHOLD } {
                let new = Reported {
                    began: wait.began,
                    seen: now,
                    next: now,
                    pause: FIRST_PAUSE,
                    is_phase: wait.is_phase,
                };
                let reported = self.0.entry(wait.reason.clone()).or_insert(new);
                reported.began = reported.began.min(wait.began);
                reported.seen = now;
            }
        }
        let has_exact_reason = self.0.values().any(|reported| !reported.is_phase);
        let mut due = Vec::new();
        for (reason, reported) in &mut self.0 {
            if reported.seen == now && reported.next <= now && !(reported.is_phase && has_exact_reason) {
                reported.next = now + reported.pause;
                reported.pause = LONGEST_PAUSE.min(reported.pause * 2);
                due.push((reason.clone(), now - reported.began));
            }
        }
        due
    }

    /// The reasons that were overdue at the look of `now`, each with its age.
    fn current(&self, now: Instant) -> impl Iterator<Item = (&String, Duration)> {
        let open = self.0.iter().filter(move |(_, reported)| reported.seen == now);
        open.map(move |(reason, reported)| (reason, now - reported.began))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which each reason is printed, of waits given as a reason, a start and an end.
    fn printed(waits: &[(&str, u64, u64)]) -> Vec<String> {
        let (start, mut schedule, mut lines) = (Instant::now(), Schedule::default(), Vec::new());
        let at = |second| start + Duration::from_secs(second);
        for second in 0..200 {
            let open: Vec<Wait> = waits
                .iter()
                .filter(|(_, from, to)| (*from..*to).contains(&second))
                .map(|(reason, from, _)| Wait {
                    reason: (*reason).to_owned(),
                    began: at(*from),
                    is_phase: *reason == "phase",
                })
                .collect();
            lines.extend(
                schedule.due(open.iter(), at(second)).iter().map(|(reason, _)| format!("{second} {reason}")),
            );
        }
        lines
    }

    #[test]
    fn a_short_wait_is_silent_and_a_long_one_is_repeated_ever_less_often() {
        let waits = [("short", 0, 3), ("long", 0, 200), ("long", 1, 200)];
        assert_eq!(printed(&waits), ["3 long", "13 long", "33 long", "73 long", "133 long", "193 long"]);
    }

    #[test]
    fn a_phase_is_reported_only_while_nothing_more_exact_is() {
        assert_eq!(printed(&[("phase", 0, 15), ("exact", 0, 10)]), ["3 exact", "12 phase"]);
    }
}
