//! The names by which a manifest knows its resources.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A stack name or an address that breaks the naming rules.
#[derive(Debug, Clone, thiserror::Error)]
#[error("`{text}` is not a valid {what}: {rule}")]
pub struct InvalidName {
    text: String,
    what: &'static str,
    rule: &'static str,
}

/// The name of a stack: everything that one manifest declares.
///
/// It is a valid label value at every provider, so that marks can hold it as it is.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Stack(String);

impl Stack {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Stack {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if crate::text::is_label(text) {
            return Ok(Self(text.to_owned()));
        }
        Err(InvalidName {
            text: text.to_owned(),
            what: "stack name",
            rule: "use up to 63 letters, digits, `-`, `_` or `.`, with a letter or digit at both ends",
        })
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A resource's place in its stack: `db`, or `web[2]` under `count`.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    name: String,
    index: Option<u32>,
}

impl Address {
    /// The name of the manifest entry, without the index.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The position under `count`.
    pub fn index(&self) -> Option<u32> {
        self.index
    }

    /// The same name with another index, or with none.
    #[must_use]
    pub fn with_index(&self, index: Option<u32>) -> Self {
        Self { name: self.name.clone(), index }
    }
}

impl FromStr for Address {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let invalid = |rule| InvalidName { text: text.to_owned(), what: "resource name", rule };
        let (name, index) = match text.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((name, index)) => {
                (name, Some(index.trim().parse().map_err(|_| invalid("an index is a whole number"))?))
            }
            None => (text, None),
        };
        let allowed = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'_';
        if name.is_empty() || name.len() > 128 || !name.bytes().all(allowed) {
            return Err(invalid("use up to 128 letters, digits, `-` or `_`"));
        }
        Ok(Self { name: name.to_owned(), index })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{}[{index}]", self.name),
            None => f.write_str(&self.name),
        }
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(name: $name) -> Self {
                name.to_string()
            }
        }
    )*};
}
stored_as_text!(Stack, Address);
