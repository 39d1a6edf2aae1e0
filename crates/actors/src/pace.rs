//! When to ask about a task again.
//!
//! Tasks of one sort take about as long as each other. So while none has been seen to end, only the
//! oldest batch, the scouts, is polled closely. The rest are left nearly alone until they are as old
//! as a finished task was when it was seen to have ended.

use std::time::Duration;

/// A closely watched task is noticed within this fraction of its running time.
const LAG: u32 = 20;
/// The longest gap for a closely watched task, and the shortest for one that is left alone.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// Between which ages tasks of one sort have been seen to end.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    running: Duration,
    ended: Duration,
}

impl Expected {
    /// From a task that was running at age `seen`, and had ended at age `ended`. After a long gap the
    /// first says little, so the estimate moves down from the second in steps.
    pub(crate) fn new(seen: Duration, ended: Duration) -> Self {
        Self { running: seen.max(ended.mul_f64(0.9)), ended }
    }

    pub(crate) fn sooner(self, other: Self) -> Self {
        Self { running: self.running.min(other.running), ended: self.ended.min(other.ended) }
    }
}

/// The age at which to poll a task that was last seen running at age `seen`.
///
/// `floor` is the provider's shortest gap. It gives way once, at the age by which such tasks have ended.
pub(crate) fn next_poll(
    seen: Duration,
    expected: Option<Expected>,
    scout: bool,
    floor: Duration,
) -> Duration {
    let close = seen + (seen / LAG).min(LONGEST_GAP).max(floor);
    let idle = seen + seen.max(if scout { floor * 2 } else { LONGEST_GAP });
    match expected {
        Some(Expected { running, ended }) if seen < ended => {
            if scout { idle.min(running).max(close) } else { idle }.min(ended)
        }
        None if !scout => idle,
        _ => close,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many polls a task of `seconds` costs, and how late its end is noticed.
    fn cost(seconds: u64, expected: Option<[u64; 2]>, scout: bool) -> (u32, Duration) {
        let (mut age, mut polls, end) = (Duration::ZERO, 0, Duration::from_secs(seconds));
        let expected = expected
            .map(|[seen, ended]| Expected::new(Duration::from_secs(seen), Duration::from_secs(ended)));
        while age < end {
            age = next_poll(age, expected, scout, Duration::from_millis(500));
            polls += 1;
        }
        (polls, age - end)
    }

    #[test]
    fn a_scout_notices_the_end_within_a_twentieth_of_the_time() {
        for seconds in [10, 60, 600, 5400] {
            assert!(cost(seconds, None, true).1 <= Duration::from_secs(seconds) / LAG);
        }
    }

    #[test]
    fn a_learned_duration_saves_most_polls_and_no_promptness() {
        let (polls, late) = cost(600, Some([590, 605]), false);
        assert!(polls <= 10 && polls * 5 < cost(600, None, true).0, "{polls}");
        assert!(late <= LONGEST_GAP);
    }

    #[test]
    fn a_task_that_is_left_alone_is_asked_once_when_its_like_had_ended() {
        assert_eq!(cost(10, Some([9, 10]), false), (1, Duration::ZERO));
    }

    #[test]
    fn a_scout_finds_out_that_tasks_have_become_quicker() {
        assert!(cost(540, Some([0, 600]), true).1 < Duration::from_secs(1));
    }
}
