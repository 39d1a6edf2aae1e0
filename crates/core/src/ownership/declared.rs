//! What a mark says about the fields that apply only at creation, most of which no provider can read back.
//!
//! It is a list of words with `.` between them. The first tells which token keyed the digests of secrets, and is `0`
//! if none did. Each of the others is three hex digits for a field's name, a letter, and six hex digits for its value:
//!
//! | Letter | The value is |
//! |---|---|
//! | `p` | no secret, and has a salted SHA-256 |
//! | `k` | a secret, and has an HMAC under the provider's token |
//! | `u` | a secret, and there was no token. No digits follow |
//!
//! A field that is not listed was not declared, or had its default.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Credentials, digest};
use crate::{Field, OnChange, Schema, Spec, text::unix_text};

const UNKEYED: &str = "0";

/// How a value compares with the one that a resource was made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Same,
    Different,
    /// The mark does not say.
    Unrecorded,
    /// Only a holder of another token can tell.
    OtherKey,
}

/// Writes and reads that list for one resource.
pub(super) struct Digests<'a> {
    pub(super) schema: &'a Schema,
    /// The resource's birth, which salts every digest.
    pub(super) birth: &'a str,
    pub(super) credentials: Option<&'a Credentials>,
}

fn tag(field: &Field) -> String {
    digest(&[&field.name], 3)
}

/// `value`, unless it says nothing.
fn given<'a>(field: &Field, value: Option<&'a Value>) -> Option<&'a Value> {
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    value.filter(|value| !is_empty(value) && Some(*value) != field.default.as_ref())
}

/// The JSON of `value`, whatever the order of its keys.
pub(super) fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

impl<'a> Digests<'a> {
    pub(super) fn fields(&self) -> impl Iterator<Item = &'a Field> + use<'a> {
        self.schema.fields.iter().filter(|field| field.on_change == OnChange::Birth)
    }

    fn key_check(&self) -> Option<String> {
        self.credentials?.sign(&[self.birth], 8)
    }

    fn word(&self, field: &Field, value: &Value, is_secret: bool) -> String {
        let text = match value {
            Value::String(text) => unix_text(text),
            other => canonical(other.clone()),
        };
        let parts = [self.birth, &field.name, &text];
        if !is_secret {
            return format!("{}p{}", tag(field), digest(&parts, 6));
        }
        match self.credentials.and_then(|credentials| credentials.sign(&parts, 6)) {
            Some(signature) => format!("{}k{signature}", tag(field)),
            None => format!("{}u", tag(field)),
        }
    }

    fn list(&self, words: &[String]) -> String {
        let is_keyed = words.iter().any(|word| word.contains('k'));
        let check = if is_keyed { self.key_check() } else { None };
        let mut list = check.unwrap_or_else(|| UNKEYED.to_owned());
        for word in words {
            list = format!("{list}.{word}");
        }
        list
    }

    /// The list for a resource that is made from `spec`, or none if its kind has no such field.
    pub(super) fn write(&self, spec: &Spec, secret_fields: &BTreeSet<String>) -> Option<String> {
        self.fields().next()?;
        let mut words = Vec::new();
        for field in self.fields() {
            if let Some(value) = given(field, spec.get(&field.name)) {
                words.push(self.word(field, value, field.sensitive || secret_fields.contains(&field.name)));
            }
        }
        Some(self.list(&words))
    }

    /// `list` for the present token. If another keyed it, the secrets' digests are made again from `spec`.
    pub(super) fn rekey(&self, list: &str, spec: &Spec) -> String {
        let mut words = list.split('.');
        let check = words.next().unwrap_or(UNKEYED);
        if check == UNKEYED || self.key_check().is_none_or(|own| own == check) {
            return list.to_owned();
        }
        let rekeyed = |word: &str| {
            let Some(field) = self.fields().find(|field| word.starts_with(&format!("{}k", tag(field))))
            else {
                return word.to_owned();
            };
            match given(field, spec.get(&field.name)) {
                Some(value) => self.word(field, value, true),
                None => format!("{}u", tag(field)),
            }
        };
        self.list(&words.map(rekeyed).collect::<Vec<_>>())
    }

    /// Compares `value` with what `list` says that `field` was.
    pub(super) fn compare(&self, list: &str, field: &Field, value: Option<&Value>) -> Comparison {
        let mut words = list.split('.');
        let check = words.next().unwrap_or(UNKEYED);
        let word = words.find(|word| word.starts_with(&tag(field)));
        let (word, value) = match (word, given(field, value)) {
            (Some(word), Some(value)) => (word, value),
            (None, None) => return Comparison::Same,
            _ => return Comparison::Different,
        };
        let is_secret = word.contains('k');
        if word.contains('u') {
            Comparison::Unrecorded
        } else if is_secret && self.key_check().as_deref() != Some(check) {
            Comparison::OtherKey
        } else if self.word(field, value, is_secret) == word {
            Comparison::Same
        } else {
            Comparison::Different
        }
    }
}
