//! A spec in a form that takes little room, since a manifest holds up to two for each resource.

use std::sync::Arc;

use drover_core::{Path, Spec};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// A spec's fields in order. A map takes room for eleven, however few it has. Its JSON form is the map's.
/// Clones share it.
#[derive(Clone, Deserialize)]
#[serde(from = "Spec")]
pub(crate) struct Fields(Arc<[(String, Value)]>);

impl Fields {
    pub(crate) fn to_spec(&self) -> Spec {
        self.0.iter().cloned().collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    /// The value at `path`.
    pub(crate) fn get(&self, path: &Path) -> Option<&Value> {
        let (_, field) = self.iter().find(|(name, _)| *name == path.field())?;
        path.within(field)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(name, _)| name)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().map(|(_, value)| value)
    }

    pub(crate) fn contains_key(&self, name: &str) -> bool {
        self.keys().any(|key| key == name)
    }
}

impl From<Spec> for Fields {
    fn from(spec: Spec) -> Self {
        Self(spec.into_iter().collect())
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
