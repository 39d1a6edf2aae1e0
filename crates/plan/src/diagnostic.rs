//! Errors in what a person wrote: where, why, and the likely fix.

use std::{fmt, sync::Arc};

use drover_core::{Redactor, text::printable};
use serde::{Deserialize, Serialize};

/// A place in a file, or some other source of input such as a variable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Location {
    /// The file's path as it was given, or the other source's name.
    pub file: Arc<str>,
    /// The line, from 1; 0 for the source as a whole.
    pub line: u32,
}

impl Location {
    /// A whole file, or a source that has no lines.
    #[doc(hidden)]
    pub fn whole(source: impl fmt::Display) -> Self {
        Self { file: source.to_string().into(), line: 0 }
    }

    pub(crate) fn at_line(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: line.try_into().unwrap_or(u32::MAX) }
    }

    /// An error at this place.
    #[doc(hidden)]
    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic { location: self.clone(), message: message.into(), help: help.into() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 { f.write_str(&self.file) } else { write!(f, "{}:{}", self.file, self.line) }
    }
}

/// One error.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Where.
    pub location: Location,
    /// The cause.
    pub message: String,
    /// The likely fix; empty if the message says it.
    pub help: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", printable(&self.location.to_string()), printable(&self.message))?;
        if !self.help.is_empty() {
            write!(f, "\n  help: {}", printable(self.help.trim_end()))?;
        }
        Ok(())
    }
}

/// All the errors that were found, in file order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Fails with `found`, unless there are none.
    #[doc(hidden)]
    pub fn check(found: Vec<Diagnostic>) -> Result<(), Self> {
        if found.is_empty() { Ok(()) } else { Err(found.into()) }
    }

    /// The same errors with the secrets that `redactor` knows masked.
    #[doc(hidden)]
    #[must_use]
    pub fn scrubbed(mut self, redactor: &Redactor) -> Self {
        for text in self.0.iter_mut().flat_map(|one| [&mut one.message, &mut one.help]) {
            *text = redactor.scrub(text).into_owned();
        }
        self
    }

    /// Each error.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Diagnostic> {
        self.0.iter()
    }
}

impl From<Vec<Diagnostic>> for Diagnostics {
    fn from(mut found: Vec<Diagnostic>) -> Self {
        found.sort();
        found.dedup();
        Self(found)
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}
