//! Plans as files.
//!
//! A saved plan is JSON: `format` (1), `plan` (what `plan --json` prints, for reading) and `sealed`
//! (in hex, the plan and its schedule, deflated, under the store's key). Only the sealed part is applied.

use drover_plan::{Plan, Schedule};
use serde::{Deserialize, Serialize};

use crate::{Engine, Error};

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Saved<'a> {
    format: u32,
    plan: &'a Plan,
    sealed: String,
}

#[derive(Deserialize)]
struct Envelope {
    format: u32,
    sealed: String,
}

impl Engine {
    /// `plan` as text that [`Engine::load_plan`] reads. Only this store's key opens its secrets.
    pub fn save_plan(&self, plan: &Plan) -> Result<String, Error> {
        let sealed = hex::encode(self.0.services.store.seal(&(plan, crate::executor::schedule(plan)?))?);
        serde_json::to_string_pretty(&Saved { format: FORMAT, plan, sealed })
            .map_err(|error| Error::Invalid(format!("the plan cannot be saved: {error}")))
    }

    /// Reads what [`Engine::save_plan`] wrote.
    pub fn load_plan(&self, text: &str) -> Result<Plan, Error> {
        let invalid = |cause: &str| Error::Invalid(cause.to_owned());
        let envelope: Envelope = serde_json::from_str(text).map_err(|_| {
            invalid("this is not a saved plan; make one with `plan --out`, or give a manifest with `-f`")
        })?;
        if envelope.format > FORMAT {
            return Err(invalid("a newer Drover saved this plan; upgrade, or plan again"));
        }
        let opened: Option<(Plan, Schedule)> =
            hex::decode(envelope.sealed).ok().and_then(|sealed| self.0.services.store.unseal(&sealed).ok());
        let (plan, schedule) = opened
            .ok_or_else(|| invalid("this plan is damaged, or was made with another store; plan again"))?;
        Ok(plan.with_schedule(schedule))
    }
}
