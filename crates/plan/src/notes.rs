//! What a store remembers about a stack besides its records.

use std::collections::BTreeSet;

use drover_core::Resource;
use serde::{Deserialize, Serialize};

/// Its JSON form is part of the store's format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Whether the store comes from a backup, and has not seen all guests since. Its records may lack some.
    pub is_restored: bool,
    /// Whether an apply has found resources by their marks alone, and none has seen all guests since.
    #[serde(default)]
    pub(crate) is_healing: bool,
    /// What carried a mark of version 1 beside the recorded resource. Nothing else will tell it from that one.
    pub(crate) copies: BTreeSet<Sighted>,
    /// What each `adopt` in the manifest meant, which is not whatever gets its ID later.
    pub(crate) adoptees: BTreeSet<Sighted>,
}

/// One resource, told from any later one with its ID.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Sighted {
    pub(crate) provider: String,
    pub(crate) kind: String,
    pub(crate) id: String,
    pub(crate) fingerprint: String,
}

impl Sighted {
    pub(crate) fn new(provider: &str, kind: &str, resource: &Resource) -> Self {
        Self {
            provider: provider.to_owned(),
            kind: kind.to_owned(),
            id: resource.id.clone(),
            fingerprint: resource.fingerprint.clone(),
        }
    }

    pub(crate) fn has_id(&self, provider: &str, kind: &str, id: &str) -> bool {
        self.provider == provider && self.kind == kind && self.id == id
    }
}
