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
use crate::{Field, OnChange, Path, Schema, Spec, text::unix_text};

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

/// A field that applies only at creation, at the top of a spec or within an object there.
pub(super) struct BirthField<'a> {
    pub(super) path: Path,
    field: &'a Field,
}

impl BirthField<'_> {
    fn tag(&self) -> String {
        digest(&[&self.path.to_string()], 3)
    }
}

/// `value`, unless it says nothing.
fn given<'a>(BirthField { field, .. }: &BirthField<'_>, value: Option<&'a Value>) -> Option<&'a Value> {
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    value.filter(|value| !is_empty(value) && Some(*value) != field.default.as_ref())
}

/// The JSON of `value`, whatever the order of its keys.
pub(super) fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

impl<'a> Digests<'a> {
    /// Numbered fields, such as disks, are left out, since there may be more than a mark has room for.
    pub(super) fn fields(&self) -> Vec<BirthField<'a>> {
        let mut all = Vec::new();
        for outer in self.schema.fields.iter().filter(|outer| !outer.is_slot()) {
            let path = Path::from(outer.name.as_str());
            all.extend(
                outer.shape.fields().iter().map(|field| BirthField { path: path.join(&field.name), field }),
            );
            all.push(BirthField { path, field: outer });
        }
        all.retain(|one| one.field.on_change == OnChange::Birth);
        all
    }

    fn key_check(&self) -> Option<String> {
        self.credentials?.sign(&[self.birth], 8)
    }

    fn word(&self, field: &BirthField<'_>, value: &Value, is_secret: bool) -> String {
        let text = match value {
            Value::String(text) => unix_text(text),
            other => canonical(other.clone()),
        };
        let parts = [self.birth, &field.path.to_string(), &text];
        if !is_secret {
            return format!("{}p{}", field.tag(), digest(&parts, 6));
        }
        match self.credentials.and_then(|credentials| credentials.sign(&parts, 6)) {
            Some(signature) => format!("{}k{signature}", field.tag()),
            None => format!("{}u", field.tag()),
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
        let fields = self.fields();
        let mut words = Vec::new();
        for field in &fields {
            if let Some(value) = given(field, field.path.get(spec)) {
                let is_secret = field.field.sensitive || secret_fields.contains(field.path.field());
                words.push(self.word(field, value, is_secret));
            }
        }
        (!fields.is_empty()).then(|| self.list(&words))
    }

    /// `list` with the digests made again that are out of date, as far as `declared` has their values: those that
    /// another token keyed, and those of fields in which the declaration has followed what is `seen`.
    pub(super) fn renew(&self, list: &str, declared: &Spec, seen: &Spec) -> String {
        let mut words: Vec<String> = list.split('.').map(str::to_owned).collect();
        let mut check = words.remove(0);
        let fields = self.fields();
        let known = |word: &str| {
            let field = fields.iter().find(|field| word.starts_with(&field.tag()))?;
            Some((field, given(field, field.path.get(declared))?))
        };
        let can_rekey = words.iter().all(|word| !word.contains('k') || known(word).is_some());
        let new_check = self.key_check().filter(|own| can_rekey && check != UNKEYED && *own != check);
        for word in &mut words {
            let Some((field, value)) = known(word) else { continue };
            if word.contains('k') && new_check.is_some() {
                *word = self.word(field, value, true);
            } else if word.contains('p') && field.path.get(seen) == Some(value) {
                *word = self.word(field, value, false);
            }
        }
        check = new_check.unwrap_or(check);
        words.insert(0, check);
        words.join(".")
    }

    /// Compares `value` with what `list` says that `field` was.
    pub(super) fn compare(&self, list: &str, field: &BirthField<'_>, value: Option<&Value>) -> Comparison {
        let mut words = list.split('.');
        let check = words.next().unwrap_or(UNKEYED);
        let word = words.find(|word| word.starts_with(&field.tag()));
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
