//! Looks for duplicates of what a run has created.
//!
//! Where a provider has no unique names, two stores can both create a resource, and a create that was given up for
//! lost can arrive after its repeat. Each side looks once its own create has ended, so at least one sees the other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use drover_core::{
    Action, Lookup, Origin, Probe, Record,
    ownership::{Provenance, provenance},
};
use drover_plan::{Declared, Job};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Setback, run::Progress};
use crate::{EventKind, inventory};

/// How long after it was sent a create that was repeated is still looked for.
const LATE: Duration = Duration::from_secs(30);

/// A resource that a run has created, and that could have been created twice.
#[derive(Clone)]
pub(super) struct Created {
    pub(super) record: Record,
    /// What carried its mark beforehand, and is a stray.
    pub(super) twins: Vec<String>,
    /// When a create was sent that was never answered, if nothing keeps that from arriving too.
    pub(super) unanswered: Option<Instant>,
}

impl Progress {
    /// The resources of this run that have a rival, or that may have.
    pub(super) async fn find_rivals(&self) -> Vec<Setback> {
        let created = self.created.borrow().clone();
        let unanswered = created.iter().filter_map(|one| Some((one.unanswered?, &one.record.address))).max();
        if let Some((sent, address)) = unanswered.filter(|(sent, _)| sent.elapsed() < LATE) {
            let reason = "a create that was never answered may yet arrive".to_owned();
            self.emit(Some(address), EventKind::Waiting { reason });
            tokio::time::sleep_until(sent + LATE).await;
        }
        let mut setbacks = join_all(created.iter().map(|one| self.find_rival(one))).await;
        for job in &self.schedule.jobs {
            if let Job::Apply(job) = job
                && job.action == Action::Create
                && self.provider(&job.record).is_ok_and(|(_, kind)| kind.keeper().is_some())
            {
                setbacks.push(self.find_rival_members(&job.declared).await);
            }
        }
        setbacks.into_iter().flatten().collect()
    }

    /// Members have random addresses, so two stores that both create a pool fill it twice with no clash of marks.
    async fn find_rival_members(&self, pool: &Declared) -> Option<Setback> {
        let (snapshot, accounts) = (self.services.snapshot().await.ok()?, self.services.accounts());
        let records = snapshot.records.iter().filter(|record| record.stack == self.stack);
        let made: BTreeMap<_, _> = records
            .filter(|record| {
                record.baseline.origin != Origin::Recovered
                    && record.address.keeper().as_ref() == Some(&pool.address)
            })
            .map(|record| (record.address.clone(), record))
            .collect();
        let places: BTreeSet<_> = accounts
            .catalog
            .offers()
            .filter(|(provider, kind)| {
                kind.machines().is_some() && made.values().any(|own| own.provider == *provider)
            })
            .map(|(provider, kind)| (provider.to_owned(), kind.schema().kind.clone()))
            .collect();
        let mut others = Vec::new();
        for place in places {
            let Ok(listing) = inventory::look(&self.services.inventory, &place).await else { continue };
            for machine in listing.resources() {
                if let Some(mark) =
                    machine.mark.as_ref().filter(|mark| *mark.stack() == self.stack && mark.version() > 1)
                    && let Some(member) =
                        mark.address().filter(|member| member.keeper().as_ref() == Some(&pool.address))
                    && matches!(provenance(machine), Some(Provenance::Original | Provenance::Unproven))
                    && !made.contains_key(&member)
                    && !self.schedule.members.contains(&member)
                    && let Some(Lookup::Present(_)) =
                        self.services.read(&accounts, (&place.0, &place.1, &machine.id)).await
                {
                    others.push(machine.id.clone());
                }
            }
        }
        if others.is_empty() {
            return None;
        }
        let own: Vec<&str> = made.values().filter_map(|record| record.id.as_deref()).collect();
        let reason = format!(
            "this store has made its machines {}, and another has made {} meanwhile; keep one store, and with it run `apply --take-over --allow-destroy`",
            own.join(", "),
            others.join(", ")
        );
        Some(Setback { address: pool.address.clone(), reason })
    }

    async fn find_rival(&self, Created { record, twins, .. }: &Created) -> Option<Setback> {
        let (provider, kind) = self.provider(record).ok()?;
        let found = match provider.find(kind, &record.mark()).await {
            Ok(found) => found,
            Err(error) => {
                let message = format!(
                    "it was created, but a second one cannot be ruled out until the next plan: {error}"
                );
                self.emit(
                    Some(&record.address),
                    EventKind::Warning { message: self.services.bus.scrub(message) },
                );
                return None;
            }
        };
        for rival in &found.resources {
            if !record.is_rivalled_by(rival) || twins.contains(&rival.id) {
                continue;
            }
            // A list that lags still shows what this one has replaced.
            let lookup = provider.read(kind, Probe::new(&rival.id, None)).await;
            let is_there = matches!(lookup, Lookup::Present(_));
            self.services.cache.see(provider, &record.kind, &rival.id, lookup);
            if is_there {
                let reason = record.rivalry(record.id.as_deref()?, &rival.id);
                return Some(Setback { address: record.address.clone(), reason });
            }
        }
        None
    }
}
