//! Finding out whether an operation's resource is there, and ours.

use std::time::Duration;

use drover_core::{Action, ErrorClass, Kind, Lookup, Probe, ProviderError, Resource, Standing};

use super::{FRESH, Operation, Stop};
use crate::executor::premise::DISOWNED;

/// How long a create that was never answered may yet take to arrive, and to be listed. Until then it is not sent
/// again and its record stays. A unique name alone does not do, since a rename or a delete frees it.
pub(in crate::executor) fn in_flight(kind: &dyn Kind) -> Duration {
    // A plugin's ledger knows of its creates at once.
    Duration::from_secs(if kind.schema().is_open() { 0 } else { 10 })
}

/// Ends a create that another store has forestalled.
fn preempted(resource: &Resource) -> Stop {
    Stop::Failed(format!("it exists by now, as {}, which another store has made; plan again", resource.id))
}

impl Operation<'_> {
    /// Our resource as it is now, or `None` if it is certain that there is none. `taken` says that
    /// the last create was refused because its name or ID is in use.
    pub(in crate::executor) async fn look(&mut self, taken: bool) -> Result<Option<Resource>, Stop> {
        loop {
            let may_arrive = self.state.doubt && self.state.sent.elapsed() < in_flight(&**self.kind);
            let error = match self.try_look().await? {
                Ok(None) if may_arrive && self.state.record.id.is_none() => {
                    ProviderError::new(ErrorClass::Busy, "an earlier create may yet arrive")
                }
                Ok(found) => {
                    self.patience.reset("read");
                    if let Some(resource) = &found {
                        self.state.record.bind(resource);
                        self.state.record.note_seen_with(self.provider.kinds.credentials());
                        self.state.doubt = false;
                    }
                    if !self.state.doubt {
                        self.set_open_step(None);
                    }
                    return Ok(found);
                }
                Err(error) => error,
            };
            match error.class {
                ErrorClass::Busy => self.wait(error.message).await?,
                // We sent nothing that could have made it, so whatever holds the ID is a stranger.
                _ if taken && !self.state.doubt => {
                    self.set_open_step(None);
                    return Ok(None);
                }
                _ => self.bear("read", &error).await?,
            }
        }
    }

    /// One look, with no patience: `None` if it does not tell.
    pub(in crate::executor) async fn glance(&mut self) -> Option<Option<Resource>> {
        self.try_look().await.ok()?.ok()
    }

    async fn try_look(&mut self) -> Result<Result<Option<Resource>, ProviderError>, Stop> {
        let first_read = self.state.first_read.take().filter(|(at, _)| at.elapsed() < FRESH);
        let record = &self.state.record;
        let Some(id) = record.likely_id() else {
            if record.open_step().is_none() {
                return Ok(Ok(None));
            }
            let found = match self.unless_cancelled(self.provider.find(self.kind, &record.mark())).await? {
                Ok(found) => found,
                Err(error) => return Ok(Err(error)),
            };
            // A list that lags still shows what was just deleted, which has the same mark as its replacement.
            let (mut ours, mut others) = (Vec::new(), Vec::new());
            for listed in found.resources.iter().filter(|listed| record.is_preempted_by(listed)) {
                let probe = Probe::new(&listed.id, Some(record.mark()));
                match self.unless_cancelled(self.provider.read(self.kind, probe)).await? {
                    Lookup::Gone => {}
                    Lookup::Unknown(error) => return Ok(Err(error)),
                    Lookup::Present(_) if record.has_made(listed) => ours.push(listed),
                    Lookup::Present(_) => others.push(listed),
                }
            }
            if let (true, Some(other)) = (ours.is_empty() && self.state.created, others.first()) {
                return Err(preempted(other));
            }
            return match (ours.as_slice(), found.unreadable.first()) {
                ([only], _) => {
                    self.report_seen(&only.id, Lookup::Present((*only).clone()));
                    Ok(Ok(Some((*only).clone())))
                }
                ([], Some(unreadable)) => Ok(Err(unreadable.error.clone())),
                ([], None) => Ok(Ok(None)),
                ([first, second, ..], _) => Err(Stop::Failed(format!(
                    "its create has arrived twice, as {} and {}; name the one to keep with `adopt: ID`",
                    first.id, second.id
                ))),
            };
        };
        let lookup = match first_read {
            Some((_, lookup)) => lookup,
            None => {
                self.unless_cancelled(self.provider.read(self.kind, Probe::new(id, Some(record.mark()))))
                    .await?
            }
        };
        // Two stores that race for one address also ask for the same ID.
        if let Lookup::Present(other) = &lookup
            && self.state.created
            && record.is_preempted_by(other)
            && !record.has_made(other)
        {
            return Err(preempted(other));
        }
        let found = match self.title.standing(record, &lookup) {
            Standing::Ours(resource) => Some(resource.clone()),
            Standing::NotOurs(_) if record.id.is_some() && !record.is_amid(Action::Release) => {
                return Err(Stop::Failed(DISOWNED.to_owned()));
            }
            Standing::Gone | Standing::NotOurs(_) => None,
            Standing::Unknown(error) => return Ok(Err(error.clone())),
        };
        self.state.has_successor = found.is_none() && matches!(lookup, Lookup::Present(_));
        self.report_seen(id, lookup);
        Ok(Ok(found))
    }

    pub(in crate::executor) fn report_seen(&self, id: &str, lookup: Lookup) {
        self.run.services.cache.see(self.provider, &self.state.record.kind, id, lookup);
    }
}
