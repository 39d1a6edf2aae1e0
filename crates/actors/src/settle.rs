//! Settles a create whose outcome no lookup can tell.

use drover_core::{Action, Operation, OperationState, Record, text::timestamp};
use drover_store::Write;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Engine, Error, executor::random_id};

/// What came of a plugin's create that was cut off, as someone has found by looking.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Settlement {
    /// The resource's address, or `STACK/ADDRESS`.
    pub resource: String,
    /// The ID of what was made, or null if nothing was.
    #[serde(deserialize_with = "Option::deserialize")]
    pub id: Option<String>,
}

impl Settlement {
    /// Says that `resource` was made as `id`, or with `None` that it was not made.
    pub fn new(resource: impl Into<String>, id: Option<String>) -> Self {
        Self { resource: resource.into(), id }
    }
}

impl Engine {
    /// Records what came of a create whose outcome is unknown. The next apply goes on from there.
    pub async fn settle(&self, settlement: &Settlement) -> Result<Operation, Error> {
        let (services, wanted) = (&self.0.services, settlement.resource.trim());
        let (snapshot, name) =
            (services.snapshot().await?, |record: &Record| format!("{}/{}", record.stack, record.address));
        let open =
            snapshot.records.iter().filter(|record| record.id.is_none() && record.likely_id().is_some());
        let mut record = match open
            .clone()
            .filter(|record| name(record) == wanted || record.address.to_string() == wanted)
            .collect::<Vec<_>>()[..]
        {
            [record] => record.clone(),
            [] if open.clone().next().is_none() => {
                return Err(Error::Invalid("no create has an unknown outcome".to_owned()));
            }
            _ => {
                let names: Vec<String> = open.map(name).collect();
                return Err(Error::Invalid(format!(
                    "`{wanted}` does not name one create with an unknown outcome; those are: {}",
                    names.join(", ")
                )));
            }
        };
        if services
            .runs
            .all()
            .iter()
            .any(|run| run.stack == record.stack && run.cause != crate::Cause::Resume && !run.has_ended())
        {
            return Err(Error::Conflict(format!(
                "stack `{}` is being applied; wait for that to end",
                record.stack
            )));
        }
        let accounts = services.accounts();
        let (provider, kind) = (accounts.kind(&record.provider, &record.kind))
            .ok_or_else(|| Error::Invalid(format!("its provider `{}` is not configured", record.provider)))?;
        let (settler, claim, id) =
            (kind.clone(), record.likely_id().unwrap_or_default().to_owned(), settlement.id.clone());
        let settled =
            provider.write(async move { settler.settle(&claim, id.as_deref().map(str::trim)).await }).await;
        let made = settled.map_err(|error| {
            Error::Invalid(services.bus.scrub(format!("`{wanted}` is not settled: {error}")))
        })?;
        services.cache.doubt(&(record.provider.clone(), record.kind.clone()), true);

        made.iter().for_each(|resource| record.bind(resource));
        record.unfinished.iter_mut().for_each(|unfinished| unfinished.step = None);
        let run = random_id();
        let mut operation = Operation::begin(format!("{run}-0"), run, Action::Create, &record);
        operation.finished = Some(timestamp());
        let (line, write) = match made {
            Some(resource) => {
                (format!("settled: it was made as {}", resource.id), Write::Record(record.into()))
            }
            None => ("settled: it was not made".to_owned(), Write::Forget(record.stack, record.address)),
        };
        operation.state =
            if operation.resource_id.is_some() { OperationState::Succeeded } else { OperationState::Failed };
        services.store.commit(vec![Write::Journal(operation.clone().into(), line), write]).await?;
        Ok(operation)
    }
}
