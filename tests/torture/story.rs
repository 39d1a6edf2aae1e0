//! One seed's story: a user's commands, each under faults and perhaps cut short, and then a reckoning.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use drover_actors::{Error, PlanOptions, Report, RunState};
use drover_pools::Scale;
use fastrand::Rng;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    estate::{Asset, Estate},
    people::Backup,
    referee::{Line, Referee},
    wishes::{POOL_MAX, USER_DATA, Wishes, batch},
};
use crate::support::*;

const COMMANDS: usize = 10;
/// After this the user stops waiting for a command.
pub(super) const PATIENCE: Duration = Duration::from_secs(600);
/// Longer than a late request takes to arrive and its tasks to end.
pub(super) const LULL: u64 = 30;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Command {
    Apply,
    Destroy,
    ApplyPool,
    DestroyPool,
    Scale(u32),
    Idle,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Cut {
    Never,
    /// A crash just after so many more commits to the journal.
    AtRecord(u32),
    AtMillisecond(u64),
    CancelAt(u64),
}

pub struct Story<'a> {
    pub(super) world: &'a mut World,
    pub(super) referee: Referee,
    pub(super) rng: Rng,
    pub(super) wishes: Wishes,
    pub(super) is_pool_reborn: bool,
    /// The `adopt: ID` lines that an export has left in the manifest, by address.
    pub(super) adopted: BTreeMap<String, String>,
    pub(super) backup: Option<Backup>,
    /// Whether the store has been lost or put back, so that the user has a reason for `--take-over`.
    pub(super) has_forgotten: bool,
    /// What belonged to others from the start.
    pub(super) strangers: Vec<Asset>,
    pub crashes: usize,
}

impl<'a> Story<'a> {
    pub fn new(world: &'a mut World, seed: u64) -> Self {
        let estate =
            Estate { cloud: world.cloud.clone(), office: world.office.clone(), metal: world.metal.clone() };
        let (referee, mut rng, strangers) =
            (Referee::new(estate.clone()), Rng::with_seed(seed), estate.assets());
        let own = referee.clone();
        world.tap = Box::new(move |provider, store, inner| {
            let ban = match &*own.book() {
                book if book.intruding => Some("write by someone else's store"),
                book if book.wrong_project == Some(provider) => Some("write to the wrong project"),
                _ => None,
            };
            Arc::new(Line { referee: own.clone(), provider, store: store.clone(), inner, ban })
        });
        world.office.order(json!({"do": "version", "major": rng.u8(8..=9)}));
        for quirk in ["slow_delete", "late_locks"] {
            world.cloud.order(json!({"do": quirk, "on": rng.bool()}));
        }
        world.add_metal();
        if rng.bool() {
            referee.note("a supervisor runs");
            world.supervise();
        }
        Self {
            world,
            referee,
            rng,
            wishes: Wishes::default(),
            is_pool_reborn: false,
            adopted: BTreeMap::new(),
            backup: None,
            has_forgotten: false,
            strangers,
            crashes: 0,
        }
    }

    pub fn referee(&self) -> Referee {
        self.referee.clone()
    }

    pub async fn play(&mut self) {
        let edits = [1, 2, 6, 6][self.rng.usize(..4)];
        self.wishes.edit(&mut self.rng, edits, true);
        for _ in 0..COMMANDS {
            self.turn().await;
            self.referee.audit(&self.world.store).await;
            if !self.referee.book().breaches.is_empty() {
                return;
            }
        }
        if let Err(breach) = self.reckon().await {
            self.referee.breach(breach);
        }
    }

    async fn turn(&mut self) {
        // `adopt` is how a user takes back what has lost its mark, and this one does not want to.
        let disowned = std::mem::take(&mut self.referee.book().disowned);
        self.adopted.retain(|_, id| !disowned.contains(id));
        let rng = &mut self.rng;
        (0..rng.u8(..5)).for_each(|_| self.referee.brew(rng));
        let command = match rng.u8(..20) {
            ..10 => Command::Apply,
            10 => Command::Destroy,
            11..14 => Command::ApplyPool,
            14 if rng.bool() => Command::DestroyPool,
            14..19 => Command::Scale(rng.u32(..=POOL_MAX)),
            _ => Command::Idle,
        };
        let cut = match rng.u8(..10) {
            ..3 => Cut::AtRecord(rng.u32(1..16)),
            3 => Cut::AtMillisecond(rng.u64(..6000)),
            4 => Cut::CancelAt(rng.u64(..6000)),
            _ => Cut::Never,
        };
        let edits = rng.usize(..5);
        self.wishes.edit(rng, if command == Command::Apply { edits } else { 0 }, true);
        self.is_pool_reborn ^= command == Command::ApplyPool && rng.bool();
        self.referee.note(format_args!("== {command:?}, cut: {cut:?}"));

        let (own, other) = (&mut self.rng.fork(), &mut self.rng.fork());
        let crashed = tokio::select! {
            biased;
            crashes = self.cut(cut) => crashes,
            _ = timeout(PATIENCE, self.carry_out(command, own)) => false,
            never = self.harass(other) => never,
        };
        if crashed {
            self.referee.note("the process dies");
            self.crashes += 1;
            self.world.restart();
        } else {
            self.world.engine.runs().iter().for_each(|run| run.canceller().cancel());
        }
        if self.rng.u8(..3) > 0 {
            self.referee.calm();
        }
        self.interlude().await;
        sleep(Duration::from_millis([0, 0, 300, 3000, 60_000][self.rng.usize(..5)])).await;
    }

    /// Ends when the command is to be cut short, and says whether by a crash.
    async fn cut(&self, cut: Cut) -> bool {
        match cut {
            Cut::Never => pending().await,
            Cut::AtRecord(commits) => self.world.store.freeze_after(commits).await,
            Cut::AtMillisecond(moment) | Cut::CancelAt(moment) => sleep(Duration::from_millis(moment)).await,
        }
        !matches!(cut, Cut::CancelAt(_))
    }

    async fn harass(&self, rng: &mut Rng) -> bool {
        while rng.u8(..3) > 0 {
            sleep(Duration::from_millis(rng.u64(..3000))).await;
            let actor = rng.choice(self.world.engine.health()).unwrap().name;
            if rng.u8(..4) == 0 {
                self.referee.meddle(rng);
            } else {
                self.referee.note(format_args!("{actor} panics"));
                assert!(self.world.engine.crash(&actor));
            }
        }
        pending().await
    }

    /// Waits until no write is under way.
    pub(super) async fn lull(&self) {
        loop {
            pass(LULL).await;
            let runs = self.world.engine.runs();
            let mut open =
                runs.iter().filter(|run| matches!(run.status().state, RunState::Waiting | RunState::Running));
            match open.next() {
                Some(run) => run.canceller().cancel(),
                None => return,
            }
        }
    }

    async fn carry_out(&self, command: Command, rng: &mut Rng) {
        let (mut plain, mut destroy) = (PlanOptions::default(), PlanOptions::destroy());
        // With a stale `adopt` in the manifest, the flag would rightly take a stranger.
        plain.take_over = self.has_forgotten && self.adopted.is_empty() && rng.bool();
        destroy.take_over = plain.take_over;
        let (shop, batch) = (self.wishes.manifest_adopting(&self.adopted), batch(self.is_pool_reborn));
        let outcome = match command {
            Command::Apply => self.apply(&shop, &plain, Some(self.wishes.clone()), rng.u8(..4) == 0).await,
            Command::Destroy => self.apply(&shop, &destroy, Some(Wishes::default()), rng.bool()).await,
            Command::ApplyPool => self.apply(&batch, &plain, None, false).await,
            Command::DestroyPool => {
                self.referee.book().least = 0;
                self.apply(&batch, &destroy, None, false).await
            }
            Command::Scale(size) => self.scale(size).await.map(|()| Report::default()),
            Command::Idle => {
                pass(120).await;
                return;
            }
        };
        self.referee.note(format_args!("it ends: {outcome:?}"));
    }

    pub(super) async fn apply(
        &self,
        manifest: &str,
        options: &PlanOptions,
        wishes: Option<Wishes>,
        usurped: bool,
    ) -> Result<Report, Error> {
        let plan = self.world.try_plan(manifest, options).await?;
        let changes: Vec<_> =
            plan.changes.iter().map(|change| format!("{} {}", change.action, change.address)).collect();
        self.referee.note(format_args!("plan: {changes:?}, held: {:?}", plan.held));
        if usurped {
            self.lull().await;
            self.referee.usurp(&mut Rng::new());
            self.referee.forget_size();
        }
        self.referee.book().wishes.extend(wishes.clone());
        let mut run = self.world.engine.apply(&plan)?;
        run.accepted().await?;
        wishes.into_iter().for_each(|wishes| self.referee.book().wishes = vec![wishes]);
        while let Some(event) = run.next_event().await {
            self.check_secrets(&json!(event).to_string());
        }
        run.finish().await
    }

    pub(super) async fn scale(&self, size: u32) -> Result<(), Error> {
        let least = self.referee.book().least;
        self.referee.book().least = least.min(size as usize);
        self.world.pools.scale(&Scale::new("workers", size)).await?;
        self.referee.book().least = size as usize;
        Ok(())
    }

    pub(super) fn check_secrets(&self, shown: &str) {
        if [USER_DATA, TOKEN].iter().any(|secret| shown.contains(secret)) {
            self.referee.breach(format!("a secret shows: {shown}"));
        }
    }
}
