//! What the ledger holds of a plugin's resource, and how that shows as a resource.

use drover_core::{
    Mark, ProviderError, Resource, Spec,
    ledger::{Entry, Ledger},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{values, wire::Properties};

/// What the ID of a create that has not been answered starts with.
pub(super) const PENDING: &str = "pending:";

/// Its JSON form is part of the store's format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// The plugin's own ID, which others may have too.
    pub(super) id: String,
    /// Tells it from any other resource that has had that ID.
    pub(super) birth: String,
    /// The spec that it was last given.
    pub(super) declared: Spec,
    /// That spec as the plugin completed it.
    pub(super) inputs: Properties,
    pub(super) outputs: Properties,
    /// Why the last write failed halfway, or for a pending create what cut it off.
    pub(super) trouble: Option<String>,
    /// Whether it was found by its ID, and has yet to be brought in line with a declaration.
    pub(super) adopting: bool,
}

/// `value` without what `shape` does not have, such as the keys that a provider adds to a declared map.
fn within(shape: &Value, value: &Value) -> Value {
    match (shape, value) {
        (Value::Object(shape), Value::Object(map)) => shape
            .iter()
            .filter_map(|(key, inner)| Some((key.clone(), within(inner, map.get(key)?))))
            .collect(),
        (Value::Array(shape), Value::Array(items)) if shape.len() == items.len() => {
            shape.iter().zip(items).map(|(inner, item)| within(inner, item)).collect()
        }
        _ => value.clone(),
    }
}

impl State {
    pub(super) fn of(value: &Value) -> Result<Self, ProviderError> {
        Self::deserialize(value)
            .map_err(|error| ProviderError::rejected(format!("what is stored of it cannot be read: {error}")))
    }

    pub(super) fn entry(&self, kind: &str, id: &str, mark: &Mark) -> Entry {
        Entry { kind: kind.to_owned(), id: id.to_owned(), mark: mark.clone(), state: json!(self) }
    }

    /// Takes in what has just been read. A declared field has drifted if its output has changed: inputs alone
    /// may only be spelt another way.
    pub(super) fn refresh(&mut self, inputs: &Properties, outputs: Properties) {
        let [old, new, was, is] = [&self.outputs, &outputs, &self.inputs, inputs].map(values::decode);
        for (name, declared) in self.declared.clone() {
            let [before, after] =
                [&old, &new].map(|all| all.get(&name).map(|value| within(&declared, value)));
            let (plain, raw) = match is.get(&name).filter(|input| Some(*input) != was.get(&name)) {
                Some(input) if old.get(&name) != new.get(&name) => (Some(input.clone()), inputs.get(&name)),
                _ if before != after => (after, outputs.get(&name)),
                _ => continue,
            };
            for (own, read) in [(&mut self.declared, plain), (&mut self.inputs.0, raw.cloned())] {
                match read {
                    Some(value) => own.insert(name.clone(), value),
                    None => own.remove(&name),
                };
            }
        }
        self.outputs = outputs;
    }

    /// Masks its secrets from now on, and returns the fields and outputs that hold any.
    pub(super) fn conceal(&self, ledger: &dyn Ledger) -> Vec<String> {
        let all = || self.inputs.iter().chain(self.outputs.iter());
        let marked = all().filter(|(_, value)| {
            values::texts(value, false, &mut |text, secret| {
                if secret {
                    ledger.conceal(text)
                }
            })
        });
        let mut names: Vec<String> = marked.map(|(name, _)| name.clone()).collect();
        // A provider that does not know of secrets hands them back unmarked.
        for (name, value) in all() {
            let mut echoes = false;
            values::texts(value, false, &mut |text, _| echoes |= ledger.is_secret(text));
            names.extend(echoes.then(|| name.clone()));
        }
        names
    }

    pub(super) fn show(&self, id: &str, mark: Option<&Mark>, ledger: &dyn Ledger) -> Resource {
        let mut resource = Resource::new(
            id,
            mark.map_or(id, Mark::key),
            if self.trouble.is_some() { "incomplete" } else { "available" },
        );
        (resource.mark, resource.spec, resource.outputs) =
            (mark.cloned(), self.declared.clone(), values::decode(&self.outputs));
        resource.outputs.insert("id".to_owned(), self.id.as_str().into());
        resource.incomplete =
            self.trouble.as_ref().map(|cause| format!("its last write failed halfway: {cause}"));
        (resource.fingerprint, resource.secret, resource.private) =
            (self.birth.clone(), self.conceal(ledger), json!(self));
        resource
    }
}

#[cfg(test)]
mod tests {
    use drover_core::value::untyped;

    use super::*;

    #[test]
    fn what_a_provider_adds_inside_a_declared_field_is_no_drift() {
        let rules = |rule: Value| Properties(untyped(json!({"rules": [rule]})));
        let declared = rules(json!({"port": 80}));
        let (inputs, outputs) = (declared.clone(), rules(json!({"port": 80, "hits": 1})));
        let mut state = State { declared: declared.0.clone(), inputs, outputs, ..State::default() };
        state.refresh(&Properties::default(), rules(json!({"port": 80, "hits": 2})));
        assert_eq!(state.declared, declared.0);
        state.refresh(&Properties::default(), rules(json!({"port": 81, "hits": 2})));
        assert_eq!(state.declared, rules(json!({"port": 81})).0);
    }
}
