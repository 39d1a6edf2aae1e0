//! Hides a managed resource's secret fields, and their copies, in the inventory.

use std::collections::BTreeSet;

use drover_core::{Kind, Mark, Record, Secret, SecretFields, Spec};

use super::Item;

impl Item {
    /// Masks the fields that `record` calls secret, whatever their values are now.
    pub(super) fn hide_secrets(&mut self, record: &Record, kind: &dyn Kind) {
        self.hide(SecretFields::of(record), &record.baseline.spec, kind);
    }

    /// So too going by its mark, which also knows of secrets that no record does.
    pub(super) fn hide_marked_secrets(&mut self, mark: &Mark, kind: &dyn Kind) {
        let fields = self.spec.keys().filter(|field| mark.hides(field)).cloned().collect();
        self.hide(SecretFields { fields: &fields, secrets: &BTreeSet::new() }, &Spec::new(), kind);
    }

    fn hide(&mut self, secret: SecretFields<'_>, declared: &Spec, kind: &dyn Kind) {
        if secret.fields.is_empty() {
            return;
        }
        for name in secret.derived_outputs(kind.schema(), declared, &self.outputs) {
            self.outputs.insert(name, Secret::MASK.into());
        }
        // The name and the labels are copies of fields. One that is gone has only its recorded fields.
        let is_copy = |text: &str| secret.is_copy(&self.spec, text) || secret.is_copy(declared, text);
        for name in [&mut self.name].into_iter().chain(&mut self.own_name) {
            if is_copy(name) {
                *name = Secret::MASK.to_owned();
            }
        }
        self.labels.retain(|key, _| !is_copy(key));
        for field in secret.fields {
            let Some(value) = self.spec.get_mut(field) else { continue };
            // A tag such as `role=web` is a label too.
            let tags = value.as_array().into_iter().flatten().filter_map(|tag| tag.as_str()?.split_once('='));
            for (key, _) in tags {
                self.labels.remove(key);
            }
            for (key, label) in &mut self.labels {
                if value.get(key).is_some_and(|entry| entry == label.as_str()) {
                    *label = Secret::MASK.to_owned();
                }
            }
            *value = secret.shown(kind, field, value);
        }
        for change in &mut self.drift {
            if secret.fields.contains(change.path.field()) {
                change.old = Secret::MASK.into();
                change.new = Secret::MASK.into();
            }
        }
    }
}
