//! How often, and how long, to try again.

use std::{collections::HashMap, time::Duration};

use drover_core::ErrorClass;
use tokio::time::Instant;

use crate::supervise::jitter;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// One operation's failed calls, by what was called.
pub(super) struct Patience {
    /// How long to put up with locks and throttling, which say nothing against the request.
    deadline: Duration,
    /// Whether another source can be tried, so that want of capacity is not worth waiting out.
    has_fallback: bool,
    streaks: HashMap<String, Streak>,
}

struct Streak {
    began: Instant,
    pauses: u32,
    faults: u32,
}

impl Patience {
    pub(super) fn new(deadline: Duration, has_fallback: bool) -> Self {
        Self { deadline, has_fallback, streaks: HashMap::new() }
    }

    /// How long to pause after `call` failed with `class`, or `None` to give up.
    pub(super) fn after(&mut self, call: &str, class: ErrorClass) -> Option<Duration> {
        let streak = self.streaks.entry(call.to_owned()).or_insert(Streak {
            began: Instant::now(),
            pauses: 0,
            faults: 0,
        });
        let allowed = match class {
            ErrorClass::Busy | ErrorClass::Throttled => None,
            ErrorClass::Unavailable | ErrorClass::OutcomeUnknown => Some(8),
            ErrorClass::NoCapacity if self.has_fallback => return None,
            ErrorClass::Taken | ErrorClass::NotFound | ErrorClass::NoCapacity => Some(4),
            _ => return None,
        };
        streak.faults += u32::from(allowed.is_some());
        streak.pauses += 1;
        let go_on = allowed.map_or(streak.began.elapsed() < self.deadline, |allowed| streak.faults < allowed);
        go_on.then(|| jitter(LONGEST_PAUSE.min(FIRST_PAUSE * 2u32.pow(streak.pauses.min(8) - 1))))
    }

    /// Forgets the failures of `call`, which has now worked.
    pub(super) fn reset(&mut self, call: &str) {
        self.streaks.remove(call);
    }
}

/// When to look again at something that has been waited for since `began`. The times lie on a grid
/// from `origin`, so that many waiting operations read at once and share a request.
pub(super) fn next_look(origin: Instant, began: Instant) -> Instant {
    let step: u64 = (began.elapsed().as_millis() as u64 / 4).clamp(256, 16_384).next_power_of_two();
    origin + Duration::from_millis((origin.elapsed().as_millis() as u64 / step + 1) * step)
}
