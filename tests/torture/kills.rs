//! `kill -9` of the real binary, on its real store, at random moments of random applies.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread::sleep,
    time::Duration,
};

use fastrand::Rng;

use super::{
    estate::{Asset, Estate},
    seeds, spread,
    wishes::{Wish, Wishes},
};
use crate::support::*;

const APPLY: &str = "apply -f shop.yaml --yes --allow-destroy";
const KILLS_A_SEED: usize = 4;

/// Kills an apply of each of several edits, unless it ends first. Returns the number of kills.
fn play(seed: u64) -> usize {
    let sandbox =
        Sandbox::with(|options| (options.task_time, options.preload) = (Duration::from_millis(100), 2));
    let estate =
        Estate { cloud: sandbox.cloud.clone(), office: sandbox.office.clone(), metal: sandbox.metal.clone() };
    let (mut rng, mut wishes, strangers, mut kills) =
        (Rng::with_seed(seed), Wishes::default(), estate.assets(), 0);
    let ours = || estate.assets().into_iter().filter(|asset| asset.is_in("shop")).collect::<Vec<_>>();
    let mut kept: Vec<Asset> = Vec::new();
    while kills < KILLS_A_SEED {
        wishes.edit(&mut rng, 5, false);
        wishes.0.values_mut().for_each(|wish| wish.protect = false);
        sandbox.write("shop.yaml", wishes.manifest());
        kept.retain(|asset| wishes.0.get(asset.address()).is_some_and(|wish| wish.reborn == asset.reborn));

        let (writes, mut child) = (sandbox.writes().len() + rng.usize(..6), sandbox.spawn(APPLY));
        sandbox.wait_until(&mut child, |sandbox| sandbox.writes().len() >= writes);
        let longest = [1, 3000, 700_000][rng.usize(..3)];
        sleep(Duration::from_micros(rng.u64(..longest)));
        child.kill().unwrap();
        kills += usize::from(Output::of(child).code.is_none());
        // Otherwise the next edit meets what this kill has left.
        if rng.bool() && kills < KILLS_A_SEED {
            continue;
        }
        sandbox.ok(APPLY);
        sandbox.ok("plan -f shop.yaml --detailed-exitcode");
        let now = ours();
        let found = now
            .iter()
            .filter(|asset| asset.is_up())
            .map(|asset| (asset.address().to_owned(), Wish::met_by(asset)));
        assert_eq!((Wishes(found.collect()), now.len()), (wishes.clone(), wishes.0.len()), "seed {seed}");
        assert!(
            kept.iter().all(|old| now.iter().any(|new| new.key() == old.key())),
            "seed {seed}: {kept:?} became {now:?}"
        );
        kept = now;
    }
    sandbox.ok("destroy -f shop.yaml --yes");
    assert_eq!(estate.assets(), strangers, "seed {seed}");
    kills
}

#[test]
fn after_any_kills_one_more_apply_ends_in_the_declared_machines() {
    let kills = AtomicUsize::new(0);
    spread(&seeds("DROVER_KILL_SEEDS", 0..2), |seed| _ = kills.fetch_add(play(seed), Ordering::Relaxed));
    println!("{} kills", kills.into_inner());
}
