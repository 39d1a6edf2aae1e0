//! The writes. Each ends with the ledger saying what came of it.

use std::sync::Arc;

use drover_core::{ErrorClass, Mark, ProviderError, Receipt, Spec, Step, ledger::Entry};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::{JUST_NOW, Token};
use crate::{
    Failure, Outcome,
    bridge::{refusal, state::State},
    wire::{CreateResponse, Properties},
};

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    /// In the ledger.
    pub(super) id: String,
    pub(super) mark: Mark,
    pub(super) state: State,
    /// For an update, the new spec and inputs.
    pub(super) news: Option<(Spec, Properties)>,
}

impl Order {
    pub(super) fn step(&self, name: &str) -> Step {
        Step::new(name, json!(self))
    }

    pub(super) fn of(step: &Step) -> Result<Self, ProviderError> {
        Self::deserialize(&step.request).map_err(|error| ProviderError::rejected(error.to_string()))
    }
}

/// Notes that a create is under way, until it is dropped.
struct Making<'a>(&'a Token, &'a str);

impl Drop for Making<'_> {
    fn drop(&mut self) {
        self.0.lately().making.remove(self.1);
    }
}

impl Token {
    pub(super) async fn carry_out(
        &self,
        step: &str,
        Order { id, mark, mut state, news }: Order,
    ) -> Result<Receipt, ProviderError> {
        let (ledger, kind) = (self.shared.ledger()?, &self.schema.kind);
        match (step, news) {
            ("create", _) => return self.make(&id, &mark, state).await,
            ("delete" | "release", _) => {
                let entry = Arc::new(state.entry(kind, &id, &mark));
                if step == "delete" && !self.gives_way(&entry).await? {
                    self.calls(Some(&mark)).await?.delete(&state).await.map_err(refusal)?;
                }
                return ledger.write(&[entry], None, false).await.map(|_| Receipt::default());
            }
            (_, Some((declared, inputs))) => {
                (state.outputs, state.trouble) =
                    match self.calls(Some(&mark)).await?.update(&state, &inputs, false).await {
                        Ok(outputs) => (outputs, None),
                        Err(Failure { partial: Some(partial), message, .. }) => {
                            (partial.properties, Some(message))
                        }
                        Err(failure) => {
                            if failure.outcome == Outcome::Unknown {
                                // Any part of it may be done, so the next apply has to update it whatever is declared.
                                state.trouble = Some(failure.message.clone());
                                ledger.write(&[], Some(state.entry(kind, &id, &mark)), false).await?;
                            }
                            return Err(refusal(failure));
                        }
                    };
                (state.declared, state.inputs) = (declared, inputs);
            }
            _ => {}
        }
        ledger.write(&[], Some(state.entry(kind, &id, &mark)), false).await?;
        self.note_written(id);
        Ok(Receipt::default())
    }

    /// Drops `entry` if another stands for the very same resource, as after a create that took it over.
    async fn gives_way(&self, entry: &Arc<Entry>) -> Result<bool, ProviderError> {
        let (ledger, _turn) = (self.shared.ledger()?, self.yielding.lock().await);
        let is_double = |other: &Arc<Entry>| {
            other.id != entry.id && ["id", "outputs"].iter().all(|key| other.state[key] == entry.state[key])
        };
        if !ledger.all(&entry.kind).await?.iter().any(is_double) {
            return Ok(false);
        }
        ledger.write(std::slice::from_ref(entry), None, false).await.map(|_| true)
    }

    fn note_written(&self, id: String) {
        let written = &mut self.lately().written;
        written.retain(|_, at| at.elapsed() < JUST_NOW);
        written.insert(id, Instant::now());
    }

    /// No plugin can be asked whether a create has happened. So the ledger says that one has begun before
    /// it does, and only an answer or a person takes that back.
    async fn make(&self, claim: &str, mark: &Mark, mut state: State) -> Result<Receipt, ProviderError> {
        let (ledger, kind, calls) = (self.shared.ledger()?, &self.schema.kind, self.calls(Some(mark)).await?);
        let earlier = ledger.marked(kind, mark).await?;
        for entry in &earlier {
            if self.observe(entry, true).await?.is_some() {
                return Err(ProviderError::rejected(format!(
                    "it exists by now, as {}; plan again",
                    entry.id
                )));
            }
        }
        self.lately().making.insert(claim.to_owned());
        let (_making, pending) = (Making(self, claim), state.entry(kind, claim, mark));
        ledger.write(&earlier, Some(pending.clone()), false).await?;
        let made = match calls.create(&state.inputs, false).await {
            Err(Failure { partial: Some(partial), message, .. }) if !partial.id.is_empty() => {
                state.trouble = Some(message);
                Ok(CreateResponse { id: partial.id, properties: partial.properties })
            }
            Ok(made) if made.id.is_empty() => {
                Err(Failure::new(Outcome::Unknown, "its plugin answered with no ID"))
            }
            made => made,
        };
        let unknown = |cause: String| ProviderError::new(ErrorClass::OutcomeUnknown, cause);
        match made {
            Ok(made) => {
                (state.id, state.outputs, state.birth) =
                    (made.id, made.properties, format!("{:016x}", fastrand::u64(..)));
                let stored =
                    ledger.write(&[pending.into()], Some(state.entry(kind, &state.id, mark)), true).await;
                let id = stored.map_err(|error| {
                    unknown(format!("it was made as {}, which could not be stored: {error}", state.id))
                })?;
                self.note_written(id.clone());
                Ok(Receipt::default().created(id))
            }
            Err(failure) if failure.outcome == Outcome::Unknown => {
                state.trouble = Some(failure.message.clone());
                drop(ledger.write(&[], Some(state.entry(kind, claim, mark)), false).await);
                Err(unknown(failure.message))
            }
            Err(failure) => {
                ledger
                    .write(&[pending.into()], None, false)
                    .await
                    .map_err(|error| unknown(format!("{failure}; {error}")))?;
                Err(refusal(failure))
            }
        }
    }
}
