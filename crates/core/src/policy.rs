//! Rules that resources have to pass, whatever their provider.

use async_trait::async_trait;

use crate::{Address, ProviderError, Spec, Stack};

/// A resource as it is declared, or a template from which a pool makes some.
#[derive(Clone)]
#[non_exhaustive]
pub struct Subject {
    /// Its stack.
    pub stack: Stack,
    /// Its address, or its pool's.
    pub address: Address,
    /// For a template, where it is in the pool's spec.
    pub part: Option<String>,
    /// Its kind.
    pub kind: String,
    /// Its fields, with secrets in the clear. In a plan, any may be [`unknown`](crate::value::unknown).
    pub spec: Spec,
    /// Whether it is declared protected.
    pub protect: bool,
}

impl Subject {
    /// A whole resource, unprotected.
    pub fn new(stack: Stack, address: Address, kind: impl Into<String>, spec: Spec) -> Self {
        Self { stack, address, part: None, kind: kind.into(), spec, protect: false }
    }
}

/// What a policy has to say against a subject.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The rule's name.
    pub rule: String,
    /// What is wrong.
    pub message: String,
    /// Whether it blocks.
    pub mandatory: bool,
}

impl Violation {
    /// A violation of `rule`.
    pub fn new(rule: impl Into<String>, message: impl Into<String>, mandatory: bool) -> Self {
        Self { rule: rule.into(), message: message.into(), mandatory }
    }
}

/// A set of rules. It sees each declared resource in a plan, and again with real values before that
/// is written. An error denies.
#[async_trait]
pub trait Policy: Send + Sync + 'static {
    /// Changes `subject`'s spec so that it passes, and says what it did or could not do.
    async fn remediate(&self, _subject: &mut Subject) -> Result<Vec<Violation>, ProviderError> {
        Ok(Vec::new())
    }

    /// What is wrong with `subject`.
    async fn analyze(&self, subject: &Subject) -> Result<Vec<Violation>, ProviderError>;

    /// What is wrong with a planned stack as a whole.
    async fn analyze_stack(&self, _subjects: &[Subject]) -> Result<Vec<Violation>, ProviderError> {
        Ok(Vec::new())
    }
}
