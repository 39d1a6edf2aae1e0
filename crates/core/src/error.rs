//! Provider errors, sorted by what the caller may do next.

use serde::{Deserialize, Serialize};

/// What a failed call means for the next one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorClass {
    /// Nothing changed: the request budget is spent. Repeated until the operation's deadline.
    Throttled,
    /// Nothing changed: something else holds a lock. Repeated until the operation's deadline.
    Busy,
    /// Nothing changed: the API or a node is out of reach, or had a passing fault. Repeated a few times.
    Unavailable,
    /// The write may have happened. The resource is read before anything is sent again.
    OutcomeUnknown,
    /// The name or ID is in use, perhaps by an earlier attempt at this same create.
    Taken,
    /// The target is not where the request looked for it.
    NotFound,
    /// The provider has no room for this now.
    NoCapacity,
    /// The credentials or the server's certificate were refused.
    Denied,
    /// Nothing changed, and nothing will until the request does.
    Rejected,
}

/// A failed call to a provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, schemars::JsonSchema)]
#[error("{message}")]
#[non_exhaustive]
pub struct ProviderError {
    /// What the caller may do next.
    pub class: ErrorClass,
    /// The cause and, where there is one, the remedy.
    pub message: String,
}

impl ProviderError {
    /// An error of the given class.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into() }
    }

    /// An error that repeating the request cannot cure.
    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Rejected, message)
    }
}
