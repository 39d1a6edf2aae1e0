//! Checks that a plan still holds.

use std::collections::{BTreeMap, HashMap, HashSet};

use drover_core::{
    FieldChange, Lookup, Mark, Probe, Record, Resource, Standing, diff, ownership::Evidence, value::is_known,
};
use drover_plan::{ApplyJob, DeleteJob, Job};
use futures_util::future::join_all;

use super::{Setback, operation::in_flight, run::Progress};
use crate::Error;

/// What entitles an operation to write to its resource, besides its record's own mark.
#[derive(Clone, Copy)]
pub(super) enum Title<'a> {
    Record,
    /// The manifest adopts it, as it was seen: with this mark or none.
    Grant(Option<&'a Mark>),
    /// The config names it, and it stays its owner's.
    Borrowed,
    /// The user asked for this stray by name.
    Stray(&'a Mark),
    /// Its record's mark alone does, and the record stays as it is.
    Remark,
}

impl<'a> Title<'a> {
    pub(super) fn of_apply(job: &'a ApplyJob) -> Self {
        match &job.grant {
            None => Self::Record,
            Some(grant) if grant.borrowed => Self::Borrowed,
            Some(grant) => Self::Grant(grant.mark.as_ref()),
        }
    }

    pub(super) fn of_delete(job: &'a DeleteJob) -> Self {
        match (&job.stray, &job.grant) {
            (Some(mark), _) => Self::Stray(mark),
            (None, Some(grant)) => Self::Grant(grant.mark.as_ref()),
            (None, None) => Self::Record,
        }
    }

    pub(super) fn standing<'l>(self, record: &Record, lookup: &'l Lookup) -> Standing<'l> {
        match (self, record.standing(lookup)) {
            (Self::Grant(seen), Standing::NotOurs(resource)) if resource.mark.as_ref() == seen => {
                Standing::Ours(resource)
            }
            (Self::Borrowed, Standing::NotOurs(resource)) => Standing::Ours(resource),
            (Self::Stray(seen), Standing::NotOurs(resource)) if resource.mark.as_ref() == Some(seen) => {
                Standing::Ours(resource)
            }
            (_, standing) => standing,
        }
    }
}

pub(super) const DISOWNED: &str = "its ownership mark has changed since the plan was made";

/// Why `changes` go beyond what was `approved`, if they do.
pub(super) fn beyond(changes: &[FieldChange], approved: Option<&[FieldChange]>) -> Option<String> {
    let covers = |planned: &FieldChange, change: &FieldChange| {
        // What it waits for may itself change the field, as a replaced volume leaves its server.
        let open = !is_known(&planned.new) && change.path.keys().starts_with(planned.path.keys());
        open || (&planned.path, &planned.old, &planned.new) == (&change.path, &change.old, &change.new)
    };
    let unplanned = changes.iter().filter(|change| is_known(&change.new)).find(|change| {
        change.forces_replacement
            || approved.is_some_and(|approved| !approved.iter().any(|planned| covers(planned, change)))
    });
    unplanned.map(|change| format!("`{}` is no longer as the plan found it", change.path))
}

/// Why `resource` must not be deleted after all, if so.
pub(super) fn shielded(resource: &Resource) -> Option<String> {
    resource
        .mark
        .as_ref()
        .is_some_and(Mark::protect)
        .then(|| "it has been protected since the plan was made".to_owned())
}

impl Progress {
    /// Reads all that the plan is about to change, before anything is written. Returns what was
    /// read, by job. A resource that cannot be read now is left to its own operation.
    pub(super) async fn check_premises(&self) -> Result<HashMap<usize, Lookup>, Error> {
        if self.services.store.serial(&self.stack).await? != self.schedule.serial {
            let cause = "has been applied since this plan was made, so nothing was done; plan again";
            return Err(Error::Conflict(format!("stack `{}` {cause}", self.stack)));
        }
        let checks = self.schedule.jobs.iter().enumerate().filter_map(|(index, job)| match job {
            Job::Apply(apply) => Some(self.check(index, &apply.record, job)),
            Job::Delete(delete) => Some(self.check(index, &delete.record, job)),
            _ => None,
        });
        let (mut lookups, mut broken) = (HashMap::new(), Vec::new());
        let forgotten = self.schedule.forget.iter().map(|record| self.check_forgettable(record));
        let (checks, forgotten) = tokio::join!(join_all(checks), join_all(forgotten));
        broken.extend(forgotten.into_iter().flatten());
        for checked in checks {
            let (index, lookup, setback) = checked?;
            lookups.extend(lookup.map(|lookup| (index, lookup)));
            broken.extend(setback);
        }
        broken.extend(self.check_accounts(&lookups).await?);
        if broken.is_empty() { Ok(lookups) } else { Err(Error::Stale(broken)) }
    }

    /// The credentials may have become another project's since the plan was made, as when it was saved and is
    /// applied elsewhere. `lookups` are what has been read for the jobs.
    async fn check_accounts(&self, lookups: &HashMap<usize, Lookup>) -> Result<Vec<Setback>, Error> {
        let mut accounts: BTreeMap<&str, (&Record, Evidence)> = BTreeMap::new();
        let mut judged: HashSet<_> = self.schedule.forget.iter().map(|record| &record.address).collect();
        for (index, job) in self.schedule.jobs.iter().enumerate() {
            let record = match job {
                Job::Apply(job) => &job.record,
                Job::Delete(job) => &job.record,
                _ => continue,
            };
            judged.insert(&record.address);
            let (_, evidence) = accounts.entry(&record.provider).or_insert((record, Evidence::default()));
            if let (Some(lookup), Ok((provider, _))) = (lookups.get(&index), self.provider(record)) {
                // The plan found it there, so its own operation cannot be why it is gone.
                let mut found = record.clone();
                found
                    .unfinished
                    .take_if(|unfinished| unfinished.step.is_none() && unfinished.former.is_none());
                evidence.extend(found.sighting(lookup, false, provider.kinds.credentials()));
            }
        }

        let snapshot = self.services.snapshot().await?;
        for record in snapshot.records.iter().filter(|record| record.stack == self.stack) {
            let (Some((_, evidence)), Some(id), Ok((provider, kind))) =
                (accounts.get_mut(record.provider.as_str()), &record.id, self.provider(record))
            else {
                continue;
            };
            let credentials = provider.kinds.credentials();
            let is_needed =
                evidence.is_suspect() || (!evidence.is_proof() && !record.was_seen_with(credentials));
            if is_needed && !judged.contains(&record.address) {
                let lookup = provider.read(kind, Probe::new(id, None)).await;
                evidence.extend(record.sighting(&lookup, false, credentials));
            }
        }

        accounts.retain(|provider, _| !self.schedule.intent.options.confirm_gone.contains(*provider));
        let setback = |(provider, (record, evidence)): (&str, (&Record, Evidence))| {
            Some(Setback { address: record.address.clone(), reason: evidence.suspicion(provider)? })
        };
        Ok(accounts.into_iter().filter_map(setback).collect())
    }

    /// A record is dropped only while its resource is still seen to be gone, or someone else's.
    async fn check_forgettable(&self, record: &Record) -> Option<Setback> {
        let (provider, kind) = self.provider(record).ok()?;
        if record.id.is_none() {
            record.open_step()?;
            tokio::time::sleep(in_flight(&**kind)).await;
            let reason = match provider.find(kind, &record.mark()).await {
                Ok(found) => (found.resources.iter())
                    .find(|resource| record.has_made(resource))
                    .map(|late| format!("its create has arrived after all, as {}", late.id)),
                Err(error) => {
                    Some(self.services.bus.scrub(format!("its create cannot be ruled out: {error}")))
                }
            };
            if let Some(reason) = reason {
                self.services.cache.doubt(&(record.provider.clone(), record.kind.clone()), true);
                return Some(Setback { address: record.address.clone(), reason });
            }
        }
        let id = record.likely_id()?;
        let lookup = provider.read(kind, Probe::new(id, None)).await;
        let reason = match record.standing(&lookup) {
            Standing::Gone | Standing::NotOurs(_) => return None,
            Standing::Ours(_) => "it is there after all".to_owned(),
            Standing::Unknown(error) => {
                self.services.bus.scrub(format!("it cannot be confirmed to be gone: {error}"))
            }
        };
        self.services.cache.see(provider, &record.kind, id, lookup);
        Some(Setback { address: record.address.clone(), reason })
    }

    async fn check(
        &self,
        index: usize,
        record: &Record,
        job: &Job,
    ) -> Result<(usize, Option<Lookup>, Option<Setback>), Error> {
        let (provider, kind) = self.provider(record).map_err(Error::Invalid)?;
        let setback =
            |reason: Option<String>| reason.map(|reason| Setback { address: record.address.clone(), reason });
        let Some(id) = &record.id else {
            // A replacement's old resource still carries the mark, and a cut-off create may land yet.
            if record.open_step().is_some()
                || matches!(job, Job::Apply(apply) if apply.action == drover_core::Action::Replace)
            {
                return Ok((index, None, None));
            }
            let found = provider.find(kind, &record.mark()).await;
            let found = found.map_err(|error| self.services.blame(&record.provider, &error))?;
            let rival = found.resources.iter().find(|resource| record.is_preempted_by(resource));
            return Ok((
                index,
                None,
                setback(rival.map(|rival| format!("it exists by now, as {}", rival.id))),
            ));
        };
        let lookup = provider.read(kind, Probe::new(id, Some(record.mark()))).await;
        let reason = match job {
            Job::Apply(job) => match Title::of_apply(job).standing(record, &lookup) {
                Standing::Ours(resource) => {
                    let spec = job.planned(&**kind, &self.schedule.known).unwrap_or_default();
                    let changes =
                        diff(&**kind, &spec, &record.baseline, job.declared.ignore_changes(), resource);
                    beyond(&changes, job.approved.as_deref())
                }
                Standing::Gone => job.approved.is_some().then(|| "it is gone".to_owned()),
                Standing::NotOurs(_) => Some(DISOWNED.to_owned()),
                Standing::Unknown(_) => None,
            },
            Job::Delete(job) if job.releases() => None,
            Job::Delete(job) => match Title::of_delete(job).standing(record, &lookup) {
                Standing::Ours(resource) => shielded(resource).or_else(|| kind.refuse_delete(resource)),
                Standing::NotOurs(_) => Some(DISOWNED.to_owned()),
                Standing::Gone | Standing::Unknown(_) => None,
            },
            _ => None,
        };
        Ok((index, Some(lookup), setback(reason)))
    }
}
