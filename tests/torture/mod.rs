//! Random commands under random faults, judged by what the providers hold. `just torture` runs many more.
//!
//! `DROVER_SEEDS` is a range such as `0..10000`, or one seed, whose whole story is then printed.

mod estate;
mod kills;
mod mischief;
mod people;
mod reckoning;
mod referee;
mod story;
mod wishes;
mod work;

use std::{
    ops::Range,
    panic::catch_unwind,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use self::story::Story;
use crate::support::simulate_with;

#[derive(Default)]
struct Outcome {
    breaches: Vec<String>,
    trace: Vec<String>,
    /// Writes, deletes, drains and crashes.
    counts: [usize; 4],
}

fn play(seed: u64) -> Outcome {
    fastrand::seed(seed);
    let mut outcome = Outcome::default();
    simulate_with(
        |options| options.preload = 2,
        async |world| {
            let mut story = Story::new(world, seed);
            story.play().await;
            let referee = story.referee();
            let book = std::mem::take(&mut *referee.book());
            outcome = Outcome {
                breaches: book.breaches,
                trace: book.trace,
                counts: [book.writes, book.deletes, 0, story.crashes],
            };
        },
    );
    outcome
}

fn seeds(variable: &str, default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(variable) else { return default };
    let number = |text: &str| {
        text.parse::<u64>().unwrap_or_else(|_| panic!("{variable} is a seed, or a range such as 0..100"))
    };
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// Calls `work` for each seed, on all cores.
fn spread(seeds: &Range<u64>, work: impl Fn(u64) + Sync) {
    let next = AtomicU64::new(seeds.start);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(take).for_each(&work));
        }
    });
}

fn campaign(play: fn(u64) -> Outcome) {
    let (seeds, tally) = (seeds("DROVER_SEEDS", 0..40), Mutex::new((Vec::new(), [0; 4])));
    spread(&seeds, |seed| {
        let panicked = |_| Outcome { breaches: vec!["a panic".to_owned()], ..Outcome::default() };
        let Outcome { breaches, trace, counts } = catch_unwind(|| play(seed)).unwrap_or_else(panicked);
        if seeds.end - seeds.start == 1 {
            println!("{}", trace.join("\n"));
        }
        let (failures, sums) = &mut *tally.lock().unwrap();
        failures.extend(breaches.first().map(|breach| format!("replay with `just replay {seed}`: {breach}")));
        for (sum, count) in sums.iter_mut().zip(counts) {
            *sum += count;
        }
    });
    let (failures, [writes, deletes, drains, crashes]) = tally.into_inner().unwrap();
    println!(
        "seeds {seeds:?}: {writes} writes, {deletes} deletes, {drains} drains, {crashes} crashes, {} failures",
        failures.len()
    );
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    assert!(deletes > 0 || seeds.end - seeds.start == 1, "nothing was at stake");
}

#[test]
fn no_seed_orphans_duplicates_or_wrongly_deletes_a_machine() {
    campaign(play);
}

#[test]
fn no_seed_loses_work_or_buys_a_machine_for_nothing() {
    campaign(work::play);
}

#[test]
fn a_seed_tells_the_same_story_each_time() {
    spread(&seeds("DROVER_SEEDS", 0..6), |seed| {
        for play in [play, work::play] {
            let (first, second) = (play(seed).trace, play(seed).trace);
            assert_eq!(
                first.iter().zip(&second).find(|(first, second)| first != second),
                None,
                "seed {seed}"
            );
            assert!(first.len() == second.len() && first.len() > 10);
        }
    });
}
