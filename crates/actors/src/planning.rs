//! Gathers what the planner needs: the records, and what the providers hold.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use drover_core::{ErrorClass, Lookup, Probe, ProviderError, Record};
use drover_plan::{Manifest, Observed, Plan, PlanOptions};
use drover_store::Snapshot;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::{
    Engine, Error, Event, EventKind,
    inventory::{self, View},
};

/// A resource to look for even if no listing shows it, by provider and kind.
pub(crate) type Wanted<'a> = (&'a str, &'a str, Probe);

pub(crate) fn recorded(record: &Record) -> Option<Wanted<'_>> {
    // With no mark as a hint, since a listing has already failed to show it.
    Some((&record.provider, &record.kind, Probe::new(record.likely_id()?, None)))
}

impl Engine {
    /// Works out what must be done for the stack to match `manifest`. It writes nothing.
    pub async fn plan(&self, manifest: &Manifest, options: &PlanOptions) -> Result<Plan, Error> {
        let services = &self.0.services;
        manifest.secrets().for_each(|secret| services.bus.redactor.add(secret));
        if let Some(unknown) =
            options.confirm_gone.iter().find(|name| !services.providers.contains_key(*name))
        {
            return Err(Error::Invalid(format!(
                "cannot confirm anything about `{unknown}`: no provider has that name"
            )));
        }
        let snapshot = Arc::new(self.snapshot().await?);
        let ours = || snapshot.records.iter().filter(|record| record.stack == *manifest.stack());
        let declared = manifest.resources().iter();
        let mut used: BTreeSet<&str> =
            declared.clone().map(|d| &*d.provider).chain(ours().map(|r| &*r.provider)).collect();
        if !options.delete_strays.is_empty() || used.is_empty() {
            used.extend(services.providers.keys().map(String::as_str));
        }
        used.retain(|name| services.providers.contains_key(*name));
        let adopted =
            declared.filter_map(|d| Some((&*d.provider, &*d.kind, Probe::new(d.adopt.as_ref()?, None))));
        let wanted: Vec<Wanted<'_>> = ours().filter_map(recorded).chain(adopted).collect();

        let mut observed = Observed::new();
        for (name, view) in
            used.iter().zip(join_all(used.iter().map(|name| self.observe(name, &wanted))).await)
        {
            let view = view.map_err(|error| Error::Provider { name: (*name).to_owned(), error })?;
            observed.insert((*name).to_owned(), view);
        }
        let plan = self.decide(manifest, &snapshot, &observed, options).await?;
        if !plan.held.is_empty() && self.settle(&mut observed).await {
            return self.decide(manifest, &snapshot, &observed, options).await;
        }
        Ok(plan)
    }

    /// The records. Their secrets are masked from here on, since providers may echo them.
    pub(crate) async fn snapshot(&self) -> Result<Snapshot, Error> {
        let services = &self.0.services;
        let snapshot = services.store.snapshot().await?;
        let secrets: BTreeSet<&String> = snapshot.records.iter().flat_map(|record| &record.secrets).collect();
        secrets.into_iter().for_each(|secret| services.bus.redactor.add(secret));
        Ok(snapshot)
    }

    /// What one provider holds. A `wanted` resource that its listing lacks is looked up by ID,
    /// since only that can show it to be gone.
    pub(crate) async fn observe(&self, name: &str, wanted: &[Wanted<'_>]) -> Result<View, ProviderError> {
        let services = &self.0.services;
        let scrubbed = |error: ProviderError| ProviderError::new(error.class, services.bus.scrub(&error));
        let mut view = inventory::look(&services.inventory, name).await.map_err(scrubbed)?;
        let unlisted = wanted.iter().filter_map(|(provider, kind, probe)| {
            let handle = services.providers.get(*provider).filter(|_| *provider == name)?;
            let reader = handle
                .kind(kind)
                .filter(|_| view.get(*kind).is_some_and(|listing| !listing.covers(&probe.id)))?;
            Some(async move { (*kind, probe.id.clone(), handle.read(reader, probe.clone()).await) })
        });
        for (kind, id, lookup) in join_all(unlisted).await {
            Arc::make_mut(view.entry(kind.to_owned()).or_default()).insert(id, lookup);
        }
        Ok(view)
    }

    /// Waits for the resources that are half made or half destroyed, as an interrupted run leaves
    /// them. Returns whether there were any.
    async fn settle(&self, observed: &mut Observed) -> bool {
        let services = &self.0.services;
        let mut waits = Vec::new();
        for (name, view) in observed.iter() {
            for (kind, listing) in view {
                for (id, error) in listing.unreadable().filter(|(_, error)| error.class == ErrorClass::Busy) {
                    let Some((provider, reader)) =
                        services.providers.get(name).and_then(|p| Some((p, p.kind(kind)?)))
                    else {
                        continue;
                    };
                    let reason = services.bus.scrub(format!("{kind} {id} at `{name}`: {error}"));
                    services.bus.publish(Event::new(None, None, EventKind::Waiting { reason }));
                    let key = (name.clone(), kind.clone(), id.to_owned());
                    waits.push(async move {
                        let began = Instant::now();
                        loop {
                            tokio::time::sleep(
                                (began.elapsed() / 4)
                                    .clamp(Duration::from_millis(250), Duration::from_secs(10)),
                            )
                            .await;
                            let lookup = provider.read(reader, Probe::new(&key.2, None)).await;
                            let settling =
                                matches!(&lookup, Lookup::Unknown(error) if error.class == ErrorClass::Busy);
                            if !settling || began.elapsed() > provider.limits.task_timeout {
                                return (key, lookup);
                            }
                        }
                    });
                }
            }
        }
        let any = !waits.is_empty();
        for ((name, kind, id), lookup) in join_all(waits).await {
            Arc::make_mut(observed.entry(name).or_default().entry(kind).or_default()).insert(id, lookup);
        }
        any
    }

    async fn decide(
        &self,
        manifest: &Manifest,
        snapshot: &Arc<Snapshot>,
        observed: &Observed,
        options: &PlanOptions,
    ) -> Result<Plan, Error> {
        let (engine, manifest, snapshot, observed, options) =
            (self.clone(), manifest.clone(), snapshot.clone(), observed.clone(), options.clone());
        let planning = tokio::task::spawn_blocking(move || {
            let serial = snapshot.serials.get(manifest.stack().as_str()).copied().unwrap_or(0);
            drover_plan::plan(&manifest, &snapshot.records, serial, &observed, &engine.0.catalog, &options)
        });
        let redactor = &self.0.services.bus.redactor;
        let planned = planning.await.map_err(|error| Error::Stopped(self.0.services.bus.scrub(error)))?;
        Ok(planned.map_err(|refusals| refusals.scrubbed(redactor))?.scrubbed(redactor))
    }
}
