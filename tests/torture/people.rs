//! What ordinary people do between two commands: they clone, share a name, mix up tokens, and lose or restore stores.

use std::collections::BTreeMap;

use drover_actors::{Engine, PlanOptions, Store};
use drover_pools::Pools;
use drover_sim::{Options, Simulator};
use drover_store::Write;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    estate::Asset,
    story::{LULL, PATIENCE, Story},
    wishes::{Wish, Wishes, batch, other_batch},
};
use crate::support::*;

const OTHER_TOKEN: &str = "ci@pve!other=another-token";

/// The records and the pools of a store, as the writes that put them into another.
pub struct Backup {
    records: Vec<Write>,
    pools: Vec<Value>,
}

impl Story<'_> {
    pub(super) async fn interlude(&mut self) {
        match self.rng.u8(..32) {
            0 | 1 => self.lose_store().await,
            2..5 => self.back_up().await,
            5..8 => self.restore().await,
            8..11 => drop(self.referee.copy(&mut self.rng)),
            11 => {
                self.lull().await;
                self.referee.succeed(&mut self.rng);
                self.referee.forget_size();
            }
            12 | 13 => self.export(),
            14 => self.adopted.clear(),
            15 | 16 => self.inherit_adopted_id().await,
            17 | 18 => self.share_the_name().await,
            19 | 20 => self.mix_up_tokens().await,
            _ => {}
        }
    }

    async fn lose_store(&mut self) {
        self.referee.note("the store is lost");
        self.start_over(Store::in_memory().unwrap()).await;
    }

    /// Nobody starts again in the same second.
    async fn start_over(&mut self, store: Store) {
        self.world.store = store;
        self.world.restart();
        self.has_forgotten = true;
        self.referee.calm();
        pass(LULL).await;
        let ours = self.referee.ours();
        self.referee.book().forgotten.extend(ours.iter().map(Asset::key));
        self.referee.forget_size();
        if self.rng.bool() {
            self.referee.kill_a_node(&mut self.rng);
        }
    }

    async fn back_up(&mut self) {
        self.referee.note("the store is backed up");
        let store = &self.world.store;
        let records = store.snapshot().await.unwrap().records.clone();
        let pools = store.states("pools").await.unwrap();
        self.backup = Some(Backup {
            records: records.into_iter().map(|record| Write::Record(record.into())).collect(),
            pools: pools.iter().map(|sealed| store.unseal(sealed).unwrap()).collect(),
        });
    }

    /// As `drover store restore` does it.
    async fn restore(&mut self) {
        let Some(Backup { mut records, pools }) = self.backup.take() else { return };
        self.referee.note("the backup is restored");
        let store = Store::in_memory().unwrap();
        for pool in pools {
            records.push(Write::State(
                "pools".to_owned(),
                "batch/workers".to_owned(),
                Some(store.seal(&pool).unwrap()),
            ));
        }
        store.commit(records).await.unwrap();
        drover_pools::pause_all(&store).await.unwrap();
        drover_actors::note_restored(&store).await.unwrap();
        self.start_over(store).await;
    }

    /// The manifest gets `adopt: ID` for each guest, and keeps it whatever becomes of them.
    fn export(&mut self) {
        let guests = self
            .referee
            .ours()
            .into_iter()
            .filter(|asset| asset.is_in("shop") && asset.provider() == "office");
        self.adopted = guests.map(|asset| (asset.address().to_owned(), asset.id)).collect();
        self.referee.note(format_args!("the manifest adopts {:?}", self.adopted));
    }

    /// The stack is destroyed, and strangers get the IDs that its manifest still adopts.
    async fn inherit_adopted_id(&mut self) {
        self.lull().await;
        self.export();
        let guests: Vec<Asset> = self
            .referee
            .ours()
            .into_iter()
            .filter(|asset| self.adopted.contains_key(asset.address()))
            .collect();
        let manifest = self.wishes.manifest_adopting(&self.adopted);
        let destroy = PlanOptions::destroy();
        drop(timeout(PATIENCE, self.apply(&manifest, &destroy, Some(Wishes::default()), false)).await);
        self.lull().await;
        let left = self.referee.estate.assets();
        for guest in guests.iter().filter(|guest| left.iter().all(|asset| asset.key() != guest.key())) {
            self.referee.note(format_args!("a stranger gets {}", guest.key()));
            let vm = guest.sort == super::estate::Sort::Vm;
            self.referee.estate.order(guest, serde_json::json!({"do": "add", "vm": vm}));
        }
    }

    /// Someone else, with a store of their own, applies or destroys stacks of the same names and addresses.
    async fn share_the_name(&mut self) {
        self.lull().await;
        let (ours, mut theirs) = (self.referee.ours(), BTreeMap::new());
        for asset in ours.iter().filter(|asset| asset.is_in("shop") && asset.is_up()) {
            // A create that was cut off is anyone's to finish who has its declaration.
            if asset.mark.as_ref().is_some_and(|mark| !mark.creating) {
                let wish = Wish { tuned: !asset.tuned, protect: false, ..Wish::met_by(asset) };
                theirs.insert(asset.address().to_owned(), wish);
            }
        }
        let has_key = !self.world.cloud.all("ssh_keys").is_empty();
        let has_members = ours.iter().any(|asset| asset.is_in("batch") && asset.is_up());
        let manifest = match self.rng.bool() {
            true if has_members => other_batch().replace("spec: { max", "spec: { min: 1, max"),
            _ if has_key => Wishes(theirs).manifest(),
            _ => return,
        };
        let options = if self.rng.bool() { PlanOptions::destroy() } else { PlanOptions::default() };
        self.referee
            .note(format_args!("someone else has the same stack name, and destroy is {}", options.destroy));

        self.referee.book().intruding = true;
        let world = &self.world;
        let engine = Engine::builder(Store::in_memory().unwrap())
            .controller(Pools::new())
            .provider("cloud", world.hetzner())
            .provider("office", world.proxmox())
            .provider("metal", world.equinix())
            .start_local();
        self.referee.book().intruding = false;
        let command = async {
            let plan = engine.plan(&engine.loader().load_yaml(&manifest).unwrap(), &options).await?;
            engine.apply(&plan)?.finish().await
        };
        let outcome = timeout(PATIENCE, command).await;
        self.referee.note(format_args!("it ends: {outcome:?}"));
    }

    /// One provider gets the token of an empty project for one command, however few resources it has.
    async fn mix_up_tokens(&mut self) {
        self.lull().await;
        let provider = ["cloud", "office"][self.rng.usize(..2)];
        let snapshot = self.world.store.snapshot().await.unwrap();
        if !snapshot.records.iter().any(|record| record.provider == provider && record.id.is_some()) {
            return;
        }
        self.referee.note(format_args!("`{provider}` gets another project's token"));
        let (cloud_config, office_config) =
            (self.world.cloud_config.clone(), self.world.office_config.clone());
        if provider == "cloud" {
            self.world.cloud = Simulator::hetzner(&Options::new(OTHER_TOKEN));
            self.world.cloud_config.token = OTHER_TOKEN.into();
        } else {
            self.world.office = Simulator::proxmox(&Options::new(OTHER_TOKEN));
            self.world.office_config.token = Some(OTHER_TOKEN.into());
        }
        self.referee.book().wrong_project = Some(provider);
        self.world.restart();

        let (shop, batch) = (self.wishes.manifest(), batch(self.is_pool_reborn));
        let (plain, destroy) = (PlanOptions::default(), PlanOptions::destroy());
        let command = match self.rng.u8(..3) {
            0 => self.apply(&shop, &plain, Some(self.wishes.clone()), false),
            1 => self.apply(&shop, &destroy, Some(Wishes::default()), false),
            _ => self.apply(&batch, &plain, None, false),
        };
        let outcome = timeout(PATIENCE, command).await;
        self.referee.note(format_args!("it ends: {outcome:?}"));
        self.lull().await;

        self.world.cloud = self.referee.estate.cloud.clone();
        self.world.office = self.referee.estate.office.clone();
        self.world.cloud_config = cloud_config;
        self.world.office_config = office_config;
        self.referee.book().wrong_project = None;
        self.world.restart();
    }
}
