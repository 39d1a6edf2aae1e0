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
        let drifted: Vec<String> =
            self.declared.keys().filter(|name| old.get(*name) != new.get(*name)).cloned().collect();
        for name in drifted {
            let (plain, raw) = if is.get(&name).is_some_and(|input| Some(input) != was.get(&name)) {
                (&is, inputs)
            } else {
                (&new, &outputs)
            };
            for (own, read) in [(&mut self.declared, plain), (&mut self.inputs.0, &raw.0)] {
                match read.get(&name) {
                    Some(value) => own.insert(name.clone(), value.clone()),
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
