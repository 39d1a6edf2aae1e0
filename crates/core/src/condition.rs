//! The capability of a kind that is only ever read, and can be waited for.

use std::time::Duration;

use crate::{Lookup, Spec};

/// What a declaration of a read-only kind asks for. Nothing is written, marked or recorded for it.
pub trait Condition: Send + Sync {
    /// The field that holds the ID of the resource that is meant.
    fn id_field(&self) -> &'static str;

    /// How long to wait until [`Condition::unmet`] has nothing to say.
    fn patience(&self, spec: &Spec) -> Duration;

    /// How the resource, which is present or gone, falls short of `spec`, if it does.
    fn unmet(&self, spec: &Spec, lookup: &Lookup) -> Option<String>;
}
