//! The names by which a manifest knows its resources.

use std::{fmt, str::FromStr, sync::Arc};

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

/// A resource's place in its stack: `db`, `web[2]` under `count`, or `workers.kx2q7-9f3a1c` in a pool.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    name: Arc<str>,
    index: Option<u32>,
    member: Option<Arc<str>>,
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
    #[doc(hidden)]
    #[must_use]
    pub fn with_index(&self, index: Option<u32>) -> Self {
        Self { name: self.name.clone(), index, member: self.member.clone() }
    }

    /// For a pool's member, the pool. No manifest declares such an address.
    #[doc(hidden)]
    pub fn keeper(&self) -> Option<Self> {
        self.member.is_some().then(|| Self { name: self.name.clone(), index: self.index, member: None })
    }

    /// What tells a pool's member from the others.
    #[doc(hidden)]
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// The address of this pool's member `id`: lower-case letters, digits and `-`, with a letter first.
    #[doc(hidden)]
    pub fn with_member(&self, id: &str) -> Option<Self> {
        let allowed = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-';
        let valid =
            id.starts_with(|c: char| c.is_ascii_lowercase()) && id.contains('-') && id.bytes().all(allowed);
        valid.then(|| Self { member: Some(id.into()), ..self.clone() })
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
        Ok(Self { name: name.into(), index, member: None })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.index.iter().try_for_each(|index| write!(f, "[{index}]"))?;
        self.member.iter().try_for_each(|member| write!(f, ".{member}"))
    }
}

impl TryFrom<String> for Stack {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

/// Unlike parsing, which is for what people declare, this also takes a member's address.
impl TryFrom<String> for Address {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let member =
            text.split_once('.').and_then(|(keeper, id)| keeper.parse::<Self>().ok()?.with_member(id));
        member.map_or_else(|| text.parse(), Ok)
    }
}

impl From<Stack> for String {
    fn from(stack: Stack) -> Self {
        stack.0
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}
