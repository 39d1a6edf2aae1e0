//! Keeping secrets out of everything that is printed.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::BTreeSet,
    fmt,
    sync::{Arc, PoisonError, RwLock},
};

use serde::Deserialize;

/// Text that is never printed or serialized.
#[derive(Clone, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// What stands in for a secret wherever one would be shown.
    pub const MASK: &str = "(sensitive)";

    /// What to show of a secret field: the form that is `masked` in places, if it has one and a
    /// [`Redactor`] can be relied on for the `secrets` that went into it, and otherwise nothing.
    #[doc(hidden)]
    pub fn hide<'a>(
        masked: Option<serde_json::Value>,
        secrets: impl IntoIterator<Item = &'a String>,
    ) -> serde_json::Value {
        let scrubbed = secrets.into_iter().all(|secret| secret.trim().len() >= Redactor::SHORTEST);
        masked.filter(|_| scrubbed).unwrap_or_else(|| Self::MASK.into())
    }

    /// The text itself, for the one place that sends it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::MASK)
    }
}

/// Removes known secrets from text that came from elsewhere, such as an API error that echoes one.
///
/// Clones share one set. Fields that hold secrets are masked by name whatever their length; this
/// is the second line of defence, and skips secrets so short that they would match ordinary words.
#[derive(Clone, Default)]
pub struct Redactor(Arc<RwLock<Spellings>>);

/// Longest first, so that a secret which contains another is masked whole.
type Spellings = BTreeSet<(Reverse<usize>, String)>;

impl Redactor {
    const SHORTEST: usize = 5;

    /// Masks `secret` from now on, also as JSON would escape it and in lower case.
    pub fn add(&self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < Self::SHORTEST {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        let spellings = [secret.to_owned(), quoted[1..quoted.len() - 1].to_owned(), secret.to_lowercase()];
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        known.extend(spellings.map(|text| (Reverse(text.len()), text)));
    }

    /// `text` with every known secret replaced by [`Secret::MASK`].
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for (_, secret) in self.0.read().unwrap_or_else(PoisonError::into_inner).iter() {
            if text.contains(secret) {
                text = Cow::Owned(text.replace(secret, Secret::MASK));
            }
        }
        text
    }

    /// Scrubs every string inside `value`.
    #[doc(hidden)]
    pub fn scrub_value(&self, value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => {
                if let Cow::Owned(clean) = self.scrub(text) {
                    *text = clean;
                }
            }
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_value(item)),
            serde_json::Value::Object(map) => map.values_mut().for_each(|item| self.scrub_value(item)),
            _ => {}
        }
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redactor")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_whole_in_each_spelling() {
        let redactor = Redactor::default();
        redactor.add("Hunter");
        redactor.add("Hunter\"2");
        assert_eq!(redactor.scrub(r#"Hunter"2 Hunter\"2 hunter"#), "(sensitive) (sensitive) (sensitive)");
    }
}
