//! Plans as files.
//!
//! A saved plan is JSON: `format` (1), `plan` (what `plan --json` prints, for reading) and `sealed`
//! (in hex, the plan and its schedule, deflated, under the store's key). Only the sealed part is applied,
//! and only if the readable part says the same.

use drover_plan::{Plan, Schedule};
use drover_store::StoreError;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Engine, Error};

const FORMAT: u32 = 1;

const NOT_A_PLAN: &str =
    "this is not a saved plan, or only part of one; make one with `plan --out`, or give a manifest with `-f`";
const DAMAGED: &str = "the sealed part of this plan is damaged; copy the file again, or plan again";
const OTHER_KEY: &str = "this store's sealing key does not open this plan, so it was made with another store, or is \
     damaged. To plan on one machine and apply on another, give both the same store and the same key: `[store] \
     sealing_key`, DROVER_STORE_SEALING_KEY, or a copy of `sealing.key` from the state folder";
const OTHER_VERSION: &str =
    "another version of Drover saved this plan, and this one cannot read it; plan again";
const ALTERED: &str = "the readable part of this plan differs from its sealed part, so the file was changed after it \
     was saved and does not show what it would do; plan again";

#[derive(Serialize)]
struct Saved<'a> {
    format: u32,
    plan: &'a Plan,
    sealed: String,
}

#[derive(Deserialize)]
struct Envelope<P> {
    format: u32,
    plan: Option<P>,
    sealed: String,
}

impl Engine {
    /// `plan` as text that [`Engine::load_plan`] reads. Only this store's key opens its secrets.
    pub fn save_plan(&self, plan: &Plan) -> Result<String, Error> {
        let sealed = hex::encode(self.0.services.store.seal(&(plan, crate::executor::schedule(plan)?))?);
        serde_json::to_string_pretty(&Saved { format: FORMAT, plan, sealed })
            .map_err(|error| Error::Invalid(format!("the plan cannot be saved: {error}")))
    }

    /// Reads what [`Engine::save_plan`] wrote. The readable part may be left out, but not changed.
    pub fn load_plan(&self, text: &str) -> Result<Plan, Error> {
        let invalid = |cause: &str| Error::Invalid(cause.to_owned());
        let envelope: Envelope<Value> = serde_json::from_str(text).map_err(|_| invalid(NOT_A_PLAN))?;
        if envelope.format > FORMAT {
            return Err(invalid("a newer Drover saved this plan; upgrade, or plan again"));
        }
        let sealed = hex::decode(envelope.sealed).map_err(|_| invalid(DAMAGED))?;
        let (sealed_plan, schedule): (Value, Schedule) =
            self.0.services.store.unseal(&sealed).map_err(|error| match error {
                StoreError::Key(_) => invalid(OTHER_KEY),
                _ => invalid(OTHER_VERSION),
            })?;
        let plan = Plan::deserialize(&sealed_plan).map_err(|_| invalid(OTHER_VERSION))?;
        if let Some(readable) = &envelope.plan {
            // One version wrote both parts, so as plain JSON they are equal whatever fields `Plan` has now.
            // Plain JSON hides a field that is given twice, which reading it as a `Plan` refuses.
            if !is_same(readable, &sealed_plan) || serde_json::from_str::<Envelope<Plan>>(text).is_err() {
                return Err(invalid(ALTERED));
            }
        }
        Ok(plan.with_schedule(schedule))
    }
}

/// Equality that survives another JSON writer, which may write `4.0` as `4` or round a fraction's last digit.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same(a, b)))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 4.0 * f64::EPSILON * b.abs())
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_are_compared_by_value_and_all_else_exactly() {
        assert!(is_same(&json!({"cost": [4, 0, 0.3]}), &json!({"cost": [4.0, 0.0, 0.1 + 0.2]})));
        for (a, b) in [
            (json!(4.5), json!(4.51)),
            (json!(u64::MAX), json!(u64::MAX - 1)),
            (json!({"a": null}), json!({})),
            (json!({"a": null}), json!({"b": null})),
            (json!([1, 2]), json!([1])),
            (json!("4"), json!(4)),
        ] {
            assert!(!is_same(&a, &b) && !is_same(&b, &a), "{a} {b}");
        }
    }
}
