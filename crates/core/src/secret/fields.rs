//! Follows secrets by field.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Redactor, Secret};
use crate::{
    Kind, Path, Record, Schema, Spec,
    value::{is_unknown, scalar_text},
};

/// A part is named by this many keys at most, which reaches the fields of a pool's templates.
const PART_KEYS: usize = 3;

/// Which fields of one resource are secret, and which secrets went into them.
#[derive(Clone, Copy)]
pub struct SecretFields<'a> {
    /// The top-level fields. For one that is secret only in places, there are also its
    /// [parts](Self::part), such as `sources.spec.description`.
    pub fields: &'a BTreeSet<String>,
    /// The texts that came from `${env:...}`, `${file:...}` and references to other secrets.
    pub secrets: &'a BTreeSet<String>,
}

/// The strings and numbers in `value`.
fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(map) => map.values().flat_map(texts).collect(),
        Value::String(_) | Value::Number(_) if !is_unknown(value) => scalar_text(value).into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Masks what lies under `keys` in `value`, in every item of a list.
fn mask_part(value: &mut Value, keys: &[&str]) {
    match (keys, value) {
        ([] | ["*"], value) => *value = Secret::MASK.into(),
        (_, Value::Array(items)) => {
            for item in items {
                mask_part(item, keys);
            }
        }
        ([key, rest @ ..], Value::Object(map)) => {
            for (name, item) in map {
                if name.replace('-', "_") == *key {
                    mask_part(item, rest);
                }
            }
        }
        _ => {}
    }
}

impl<'a> SecretFields<'a> {
    /// Those of a stored resource.
    pub fn of(record: &'a Record) -> Self {
        Self { fields: &record.secret_fields, secrets: &record.secrets }
    }

    /// The name of the part that holds `path`. It has no list indexes, since a list's items may move.
    pub fn part(path: &Path) -> String {
        let keys = path.keys().iter().filter(|key| key.parse::<usize>().is_err());
        let mut keys: Vec<String> = keys.take(PART_KEYS).map(|key| key.replace('-', "_")).collect();
        if keys.len() == 1 {
            keys.push("*".to_owned());
        }
        keys.join(".")
    }

    /// Whether `path` lies in a secret part.
    pub fn covers(self, path: &Path) -> bool {
        let wanted = format!("{}.", Self::part(path));
        let mut parts = self.fields.iter().filter(|name| name.contains('.'));
        parts.any(|part| wanted.starts_with(&format!("{}.", part.trim_end_matches(".*"))))
    }

    /// What to show of `value`, which is that of the secret `field`.
    pub fn shown(self, kind: &dyn Kind, field: &str, value: &Value) -> Value {
        let Some(mut masked) = kind.masked(field, value) else { return Secret::MASK.into() };
        let parts = self.fields.iter().filter_map(|name| name.strip_prefix(field)?.strip_prefix('.'));
        let parts: Vec<&str> = parts.collect();
        // With no parts on record, only the redactor can find the secrets, and it misses short ones.
        if parts.is_empty() && self.secrets.iter().any(|secret| secret.trim().len() < Redactor::SHORTEST) {
            return Secret::MASK.into();
        }
        for part in parts {
            mask_part(&mut masked, &part.split('.').collect::<Vec<_>>());
        }
        masked
    }

    /// The outputs that give a secret field of `spec` away: they have its name, follow from it or echo it.
    pub fn derived_outputs(self, schema: &Schema, spec: &Spec, outputs: &Spec) -> Vec<String> {
        let follows = |name: &str| {
            let output = schema.output(name);
            self.fields.iter().any(|field| field == name || output.is_some_and(|one| one.derives_from(field)))
        };
        // A built-in kind declares what its outputs follow from, and a plugin does not.
        let redactor = Redactor::default();
        if schema.is_open() {
            self.register(&redactor, "", spec);
        }
        let echoes = |value: &Value| {
            schema.is_open()
                && !value.is_number()
                && texts(value).iter().any(|text| redactor.scrub_echo(text) != *text)
        };
        let derived = outputs.iter().filter(|(name, value)| follows(name) || echoes(value));
        derived.map(|(name, _)| name.clone()).collect()
    }

    /// Tells `redactor` of the secrets, and of the secret ones among `spec`'s fields at `provider`.
    pub fn register<'s>(
        self,
        redactor: &Redactor,
        provider: &str,
        spec: impl IntoIterator<Item = (&'s String, &'s Value)>,
    ) {
        for secret in self.secrets {
            redactor.add(secret);
        }
        for (name, value) in spec {
            if !self.fields.contains(name) {
                continue;
            }
            redactor.add_field(provider, name);
            for text in texts(value) {
                // A list or a map also holds texts that are no secret.
                if !self.secrets.contains(&text)
                    && (value.is_string() || self.found_in(&text).next().is_some())
                {
                    redactor.add_echo(&text);
                }
            }
        }
    }

    /// Whether one of the secrets is anywhere in `value`.
    pub fn is_in(self, value: &Value) -> bool {
        texts(value).iter().any(|text| self.found_in(text).next().is_some())
    }

    /// The secrets that are anywhere in `text`, in any case.
    pub fn found_in(self, text: &str) -> impl Iterator<Item = &'a String> {
        let text = text.to_lowercase();
        self.secrets.iter().filter(move |secret| {
            let secret = secret.trim();
            (1..=text.len()).contains(&secret.len()) && text.contains(&secret.to_lowercase())
        })
    }

    /// Whether `text` is a copy of a secret field of `spec`, or of one of its items, as a name may be.
    pub fn is_copy(self, spec: &Spec, text: &str) -> bool {
        let is_it = |value: &Value| value.as_str().is_some_and(|own| own.eq_ignore_ascii_case(text));
        let mut values = self.fields.iter().filter_map(|field| spec.get(field));
        values.any(|value| is_it(value) || crate::value::each(value).any(is_it))
    }
}
