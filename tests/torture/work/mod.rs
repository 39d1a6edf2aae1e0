//! A pool under a scheduler: random jobs, commands and faults, judged by what becomes of the work.

mod checker;
mod clients;
mod jobs;
mod scenario;

use super::Outcome;
use crate::support::simulate_with;

pub(super) fn play(seed: u64) -> Outcome {
    fastrand::seed(seed);
    let mut outcome = Outcome::default();
    simulate_with(
        |options| options.rate_limit = 1_000_000,
        async |world| outcome = scenario::play(world, seed).await,
    );
    outcome
}
