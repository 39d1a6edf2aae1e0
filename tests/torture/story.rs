//! One seed's story: a user's commands, each under faults and perhaps cut short, and then a reckoning.

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use drover_actors::{Error, OperationFilter, PlanOptions, Report, RunState};
use drover_pools::Scale;
use fastrand::Rng;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    estate::{Asset, Estate},
    referee::{Line, Referee},
    wishes::{POOL_MAX, USER_DATA, Wish, Wishes, batch},
};
use crate::support::*;

const COMMANDS: usize = 10;
/// After this the user stops waiting for a command.
const PATIENCE: Duration = Duration::from_secs(600);
/// Longer than a late request takes to arrive and its tasks to end.
const LULL: u64 = 30;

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
    world: &'a mut World,
    referee: Referee,
    rng: Rng,
    wishes: Wishes,
    is_pool_reborn: bool,
    /// What belonged to others from the start.
    strangers: Vec<Asset>,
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
            Arc::new(Line { referee: own.clone(), provider, store: store.clone(), inner })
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
        Self { world, referee, rng, wishes: Wishes::default(), is_pool_reborn: false, strangers, crashes: 0 }
    }

    pub fn referee(&self) -> Referee {
        self.referee.clone()
    }

    pub async fn play(&mut self) {
        self.wishes.edit(&mut self.rng, 6, true);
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
        if self.rng.u8(..25) == 0 {
            self.lose_store().await;
        } else if !self.referee.book().copies.is_empty() {
            self.lull().await;
            self.referee.remove_copies();
        }
        if self.rng.u8(..3) > 0 {
            self.referee.calm();
        }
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
    async fn lull(&self) {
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

    /// Nobody starts again in the same second, and the docs ask to wait for all nodes.
    async fn lose_store(&mut self) {
        self.referee.note("the store is lost");
        self.world.lose_store();
        self.referee.remove_copies();
        self.referee.calm();
        pass(LULL).await;
        let ours = self.referee.ours();
        self.referee.book().forgotten.extend(ours.iter().map(Asset::key));
        self.referee.forget_size();
    }

    async fn carry_out(&self, command: Command, rng: &mut Rng) {
        let (plain, destroy) = (PlanOptions::default(), PlanOptions::destroy());
        let (shop, batch) = (self.wishes.manifest(), batch(self.is_pool_reborn));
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

    async fn apply(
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
            let snapshot = self.world.store.snapshot().await.unwrap();
            if !snapshot.records.iter().any(|record| record.kind == "drover.pool") {
                self.referee.forget_size();
            }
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

    async fn scale(&self, size: u32) -> Result<(), Error> {
        let least = self.referee.book().least;
        self.referee.book().least = least.min(size as usize);
        self.world.pools.scale(&Scale::new("workers", size)).await?;
        self.referee.book().least = size as usize;
        Ok(())
    }

    fn check_secrets(&self, shown: &str) {
        if [USER_DATA, TOKEN].iter().any(|secret| shown.contains(secret)) {
            self.referee.breach(format!("a secret shows: {shown}"));
        }
    }

    /// With the faults over, and what only a person can mend mended, one apply ends in exactly what is declared.
    async fn reckon(&mut self) -> Result<(), String> {
        let referee = self.referee.clone();
        referee.note("== the reckoning");
        referee.calm();
        self.lull().await;
        let snapshot = self.world.store.snapshot().await.unwrap();
        let is_protected = |address: &str| {
            snapshot.records.iter().any(|record| record.protect && record.address.to_string() == address)
        };
        let is_stranger = |asset: &Asset| self.strangers.iter().any(|stranger| stranger.key() == asset.key());
        for asset in referee.estate.assets() {
            let is_usurped = asset.mark.is_none() && !is_stranger(&asset) && !asset.is_going();
            match asset.mark.as_ref() {
                _ if is_usurped || (asset.is_in("shop") && asset.status == "failed") => {
                    referee.estate.remove(&asset)
                }
                Some(mark) if mark.protect || is_protected(&mark.address) => {
                    _ = self.wishes.0.insert(mark.address.clone(), Wish::met_by(&asset))
                }
                _ => {}
            }
        }
        self.wishes.0.values_mut().for_each(|wish| wish.protect = false);
        let (shop, batch, size) =
            (self.wishes.manifest(), batch(self.is_pool_reborn), self.rng.u32(..=POOL_MAX));
        let mut options = PlanOptions::default();
        (options.confirm_gone, options.refresh) =
            (["cloud", "office", "metal"].map(str::to_owned).into(), true);

        self.must(self.apply(&shop, &options, Some(self.wishes.clone()), false)).await?;
        self.must(self.apply(&batch, &options, None, false)).await?;
        self.must(async { self.scale(size).await.map(|()| Report::default()) }).await?;
        if referee.ours().iter().any(|asset| asset.is_in("batch") && !asset.is_up() && !asset.is_going()) {
            referee.note("a supervisor gets the time to replace the members that are down");
            self.world.supervise();
            pass(1200).await;
        }
        self.lull().await;
        referee.audit(&self.world.store).await;
        let next = self.world.try_plan(&shop, &options).await.map_err(|error| error.to_string())?;
        if !next.is_empty() {
            return Err(format!("the next plan is not empty: {next:?}"));
        }
        let (fleet, mut found, mut members) = (self.world.fleet().await, BTreeMap::new(), 0);
        for asset in referee.ours() {
            let is_reported = fleet
                .iter()
                .any(|item| item.stray && item.id == asset.id && item.provider == asset.provider());
            if asset.is_in("batch") && asset.is_up() {
                members += 1;
            } else if self.wishes.0.contains_key(asset.address()) && asset.is_up() {
                found.insert(asset.address().to_owned(), Wish::met_by(&asset));
            } else if asset.is_in("shop") && is_reported && referee.book().forgotten.contains(&asset.key()) {
                referee.estate.remove(&asset);
            } else {
                return Err(format!("orphan, or not running: {asset:?}"));
            }
        }
        if (&found, members) != (&self.wishes.0, size) {
            return Err(format!(
                "not as declared: {found:?} and {members} members, for {:?} and {size}",
                self.wishes
            ));
        }

        (options.destroy, referee.book().least) = (true, 0);
        self.must(self.apply(&shop, &options, Some(Wishes::default()), false)).await?;
        self.must(self.apply(&batch, &options, None, false)).await?;
        self.lull().await;
        self.check_secrets(
            &json!(self.world.engine.operations(OperationFilter::default()).await.unwrap()).to_string(),
        );
        let left = referee.estate.assets();
        if left == self.strangers { Ok(()) } else { Err(format!("destroy has left {left:?}")) }
    }

    async fn must(&self, command: impl Future<Output = Result<Report, Error>>) -> Result<(), String> {
        match timeout(PATIENCE * 6, command).await {
            Ok(Ok(report)) if report.is_success() => Ok(()),
            outcome => Err(format!("with no faults, a command ends in {outcome:?}")),
        }
    }
}
