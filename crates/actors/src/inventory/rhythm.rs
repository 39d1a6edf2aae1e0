//! How often to list each of a provider's kinds.

use std::time::Duration;

use drover_core::Quota;

/// The part of an hourly quota that listings aim for. It leaves room under a tenth for rounding.
const SHARE: f64 = 0.09;
/// Of that, the most that urgent kinds take while there are others.
const URGENT_SHARE: f64 = 2.0 / 3.0;
const URGENT_FLOOR: Duration = Duration::from_secs(20);
const OTHER_FLOOR: Duration = Duration::from_secs(60);
/// An API with no quota is left alone for this many times as long as a listing kept it busy.
const REST: u32 = 8;
const LONGEST_REST: Duration = Duration::from_secs(600);

/// What one kind's latest listing took.
pub(super) struct Effort {
    pub(super) urgent: bool,
    pub(super) requests: u64,
    pub(super) took: Duration,
}

/// The pause between two listings of each kind.
pub(super) fn intervals(efforts: &[Effort], quota: Option<Quota>) -> Vec<Duration> {
    let Some(quota) = quota else {
        let floor = |effort: &Effort| if effort.urgent { URGENT_FLOOR } else { OTHER_FLOOR };
        return efforts
            .iter()
            .map(|effort| (effort.took * REST).clamp(floor(effort), LONGEST_REST))
            .collect();
    };
    let requests = |urgent: bool| {
        efforts.iter().filter(|one| one.urgent == urgent).map(|one| one.requests).sum::<u64>() as f64
    };
    let per_second = f64::from(quota.per_hour.max(1)) * SHARE / 3600.0;
    let share = if requests(false) > 0.0 { URGENT_SHARE } else { 1.0 };
    let urgent = (requests(true) / (per_second * share)).max(URGENT_FLOOR.as_secs_f64());
    let other = (requests(false) / (per_second - requests(true) / urgent)).max(OTHER_FLOOR.as_secs_f64());
    efforts.iter().map(|effort| Duration::from_secs_f64(if effort.urgent { urgent } else { other })).collect()
}

/// The pause in place of `interval` while a change is expected. The listings cost half as much again.
pub(super) fn hastened(interval: Duration) -> Duration {
    (interval * 2 / 3).max(URGENT_FLOOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fleet_stays_within_a_tenth_of_any_quota() {
        for (pages, others, per_hour) in
            [(1, 0, 3600), (2, 7, 3600), (20, 1, 3600), (200, 7, 7200), (3, 2, 1)]
        {
            let effort = |urgent, requests| Effort { urgent, requests, took: Duration::ZERO };
            let efforts: Vec<_> =
                [effort(true, pages)].into_iter().chain((0..others).map(|_| effort(false, 1))).collect();
            let pauses = intervals(&efforts, Some(Quota::new(per_hour, 0)));
            let spent: f64 = efforts
                .iter()
                .zip(&pauses)
                .map(|(one, pause)| one.requests as f64 * 3600.0 / pause.as_secs_f64())
                .sum();
            assert!(spent < f64::from(per_hour) / 10.0, "{spent} of {per_hour}");
            assert!(pages > 2 || pauses[0].as_secs() < 40, "{pauses:?}");

            let hourly = |pause: Duration| pages as f64 * 3600.0 / pause.as_secs_f64();
            let haste = hastened(pauses[0]);
            assert!(hourly(haste) - hourly(pauses[0]) < f64::from(per_hour) / 20.0, "{haste:?}");
            assert!(pages > 2 || (20..25).contains(&haste.as_secs()), "{haste:?}");
        }
    }
}
