//! The end of a story: what must hold once the faults are over.

use std::collections::BTreeMap;

use drover_actors::{Error, OperationFilter, PlanOptions, Report};
use serde_json::json;
use tokio::time::timeout;

use super::{
    estate::{Asset, Sort},
    story::{PATIENCE, Story},
    wishes::{POOL_MAX, Wish, Wishes, batch},
};
use crate::support::*;

impl Story<'_> {
    /// With the faults over, and what only a person can mend mended, one apply ends in exactly what is declared.
    pub(super) async fn reckon(&mut self) -> Result<(), String> {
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
            let is_copy = referee.book().copies.contains(&asset.key());
            // Only a person can tell it from the original after an edit by hand.
            let is_doubtful = asset.sort == Sort::Container && referee.book().heirs.contains(&asset.key());
            match asset.mark.as_ref() {
                _ if is_doubtful => {
                    referee.estate.remove(&asset);
                    referee.book().copies.remove(&asset.key());
                }
                _ if is_copy => {}
                _ if is_usurped || (asset.is_in("shop") && asset.status == "failed") => {
                    referee.estate.remove(&asset)
                }
                Some(mark) if mark.protect || is_protected(&mark.address) => {
                    _ = self.wishes.0.insert(mark.address.clone(), Wish::met_by(&asset))
                }
                _ => {}
            }
        }
        for volume in referee.ours().iter().filter(|asset| asset.sort == Sort::Volume) {
            referee.estate.order(volume, json!({"do": "edit", "fields": {"name": volume.address()}}));
        }
        self.wishes.0.values_mut().for_each(|wish| wish.protect = false);
        let (shop, batch, size) =
            (self.wishes.manifest(), batch(self.is_pool_reborn), self.rng.u32(..=POOL_MAX));
        let mut options = PlanOptions::default();
        options.confirm_gone = ["cloud", "office", "metal"].map(str::to_owned).into();
        options.refresh = true;
        options.take_over = self.has_forgotten;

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

        if self.rng.u8(..3) == 0 {
            self.heal(&shop, &batch).await?;
        }

        options.destroy = true;
        referee.book().least = 0;
        // The second finds only copies.
        for _ in 0..2 {
            self.must(self.apply(&shop, &options, Some(Wishes::default()), false)).await?;
            self.must(self.apply(&batch, &options, None, false)).await?;
        }
        self.lull().await;
        self.check_secrets(
            &json!(self.world.engine.operations(OperationFilter::default()).await.unwrap()).to_string(),
        );
        let (mut left, copies) = (referee.estate.assets(), referee.book().copies.clone());
        left.retain(|asset| !copies.contains(&asset.key()));
        if left == self.strangers { Ok(()) } else { Err(format!("destroy has left {left:?}")) }
    }

    /// A store that is lost while all is as declared heals with one plain apply, and no write.
    async fn heal(&mut self, shop: &str, batch: &str) -> Result<(), String> {
        self.referee.note("the store is lost once more");
        self.world.lose_store();
        let writes = self.referee.book().writes;
        for manifest in [shop, batch] {
            self.must(self.apply(manifest, &PlanOptions::default(), None, false)).await?;
        }
        if self.referee.book().writes == writes {
            Ok(())
        } else {
            Err("a plain lost store takes writes".to_owned())
        }
    }

    async fn must(&self, command: impl Future<Output = Result<Report, Error>>) -> Result<(), String> {
        match timeout(PATIENCE * 6, command).await {
            Ok(Ok(report)) if report.is_success() => Ok(()),
            outcome => Err(format!("with no faults, a command ends in {outcome:?}")),
        }
    }
}
