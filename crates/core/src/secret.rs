//! Keeping secrets out of everything that is printed.
//!
//! Secrets are followed by field, which works at any length. The [`Redactor`] matches text, and is
//! the second line of defence.

mod escapes;
mod fields;
mod fragments;
mod patterns;
mod redactor;
mod scope;

use std::fmt;

use serde::Deserialize;

pub use self::{fields::SecretFields, redactor::Redactor, scope::TraceScope};

/// Text that is never printed or serialized.
#[derive(Clone, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// What stands in for a secret wherever one would be shown.
    pub const MASK: &str = "(sensitive)";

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
