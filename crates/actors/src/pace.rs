//! When to ask about a task again.
//!
//! Tasks of one sort take about as long as each other. So while none has been seen to end, only the
//! oldest batch, the scouts, is polled closely. The rest are left nearly alone until they are as old
//! as a finished task was when last seen running.

use std::time::Duration;

/// A closely watched task is noticed within this fraction of its running time.
const LAG: u32 = 20;
/// The longest gap for a closely watched task, and the shortest for one that is left alone.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// The age at which to poll a task that was last seen running at age `seen`.
///
/// `expected` is the age that such tasks are known to reach, and `floor` the provider's shortest gap.
pub(crate) fn next_poll(
    seen: Duration,
    expected: Option<Duration>,
    scout: bool,
    floor: Duration,
) -> Duration {
    let close = seen + (seen / LAG).min(LONGEST_GAP).max(floor);
    let idle = seen + seen.max(if scout { floor * 2 } else { LONGEST_GAP });
    match expected {
        Some(expected) if seen < expected => idle.min(expected).max(close),
        None if !scout => idle,
        _ => close,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many polls a task of `seconds` costs, and how late its end is noticed.
    fn cost(seconds: u64, expected: Option<u64>, scout: bool) -> (u32, Duration) {
        let (mut age, mut polls, end) = (Duration::ZERO, 0, Duration::from_secs(seconds));
        while age < end {
            age = next_poll(age, expected.map(Duration::from_secs), scout, Duration::from_millis(500));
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
        let (polls, late) = cost(600, Some(590), false);
        assert!(polls <= 10 && polls * 5 < cost(600, None, true).0, "{polls}");
        assert!(late <= LONGEST_GAP);
    }
}
