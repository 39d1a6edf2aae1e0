//! Listings that are newer than a Node.
//!
//! A provider ID can never be changed. So a Node is matched by name only against a listing that began
//! after it appeared: an older one may still show the machine that its own has replaced. All the Nodes
//! that appear together share one.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{directory::Source, rules::Place};

/// A listing waits until no Node has appeared for this long, or the first has waited `LONGEST_WAIT`.
const LULL: Duration = Duration::from_millis(300);
const LONGEST_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
struct State {
    /// When the latest listing that has ended began.
    listed: Option<Instant>,
    running: bool,
    /// When the first and the last of the Nodes that wait for the next appeared.
    wanted: Option<(Instant, Instant)>,
    /// The pause after a listing, which grows with what it costs.
    pause: Duration,
}

#[derive(Default)]
pub(super) struct Freshness(BTreeMap<Place, State>);

impl Freshness {
    /// Whether `source` has been listed since `moment`. If not, it will be.
    pub(super) fn covers(&mut self, source: &Source, moment: Instant) -> bool {
        let state = self.0.entry(source.place.clone()).or_default();
        let covered = state.listed.is_some_and(|listed| listed >= moment);
        if !covered {
            let (first, last) = state.wanted.unwrap_or((moment, moment));
            state.wanted = Some((first.min(moment), last.max(moment)));
        }
        covered
    }

    /// The listings to begin now, of those that were asked for since the last call.
    pub(super) fn begin(&mut self) -> Vec<Place> {
        let due = self.0.iter_mut().filter_map(|(place, state)| {
            let (first, last) = state.wanted.take()?;
            let rested = !state.running && state.listed.is_none_or(|listed| listed.elapsed() >= state.pause);
            (rested && (last.elapsed() >= LULL || first.elapsed() >= LONGEST_WAIT)).then(|| {
                state.running = true;
                place.clone()
            })
        });
        due.collect()
    }

    pub(super) fn end(&mut self, place: Place, began: Instant, machines: usize) {
        let pause = Duration::from_secs(1) + Duration::from_millis(7) * machines as u32;
        self.0.insert(place, State { listed: Some(began), pause, ..State::default() });
    }
}
