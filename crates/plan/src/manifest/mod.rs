//! A manifest with its variables and files resolved and its counts expanded.

mod bundle;
mod entry;
mod expand;
mod fields;
mod graph;
mod load;
mod resolve;
mod secrecy;
mod size;
mod sources;

use std::{collections::BTreeSet, fmt, sync::Arc};

use drover_core::{Address, Kind, OnChange, Origin, Path, Record, Spec, Stack};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use bundle::Bundle;
pub use entry::json_schema;
pub use load::Loader;
pub use resolve::Attributes;
pub use size::Expansion;

use self::fields::Fields;
use crate::Location;

/// Everything that one stack declares. It holds secrets, so seal its serialized form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub(crate) stack: Stack,
    /// Each comes after all that it depends on.
    pub(crate) resources: Arc<[Declared]>,
    pub(crate) secrets: BTreeSet<String>,
    pub(crate) reverts_drift: bool,
    /// What it takes of the size limit before its references are filled in.
    #[serde(default)]
    size: usize,
}

impl Manifest {
    /// A manifest of `stack` that declares nothing.
    #[doc(hidden)]
    pub fn empty(stack: Stack) -> Self {
        Self { stack, resources: Arc::new([]), secrets: BTreeSet::new(), reverts_drift: false, size: 0 }
    }

    /// Whether it says `drift: revert`.
    pub fn reverts_drift(&self) -> bool {
        self.reverts_drift
    }

    /// The stack's name.
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// The declared resources, each after all that it depends on.
    #[doc(hidden)]
    pub fn resources(&self) -> &[Declared] {
        &self.resources
    }

    /// The values that came from `${env:...}` and `${file:...}`.
    #[doc(hidden)]
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(String::as_str)
    }
}

impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("stack", &self.stack).finish_non_exhaustive()
    }
}

/// One declared resource.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Declared {
    /// Its address.
    pub address: Address,
    /// The provider's name in the configuration.
    pub provider: String,
    /// Its kind.
    pub kind: String,
    /// The ID of an existing resource to take over.
    pub adopt: Option<String>,
    pub(crate) location: Location,
    /// Prepared, with each reference as an unknown value.
    pub(crate) spec: Fields,
    /// Present if there are references to fill in.
    template: Option<Arc<Template>>,
    pub(crate) secret_fields: BTreeSet<String>,
    pub(crate) secrets: Arc<BTreeSet<String>>,
    /// Whether its spec holds the templates of other resources, whose fields are secret one by one.
    #[serde(default)]
    has_templates: bool,
    pub(crate) depends_on: Vec<Address>,
    pub(crate) protect: bool,
    /// Whether `protect` is left out, so that a protection stays as it is.
    #[serde(default)]
    keeps_protection: bool,
    pub(crate) ignore_changes: Vec<String>,
    pub(crate) moved_from: Option<Address>,
}

/// A spec as it was typed, and the places in it that refer to other resources.
#[derive(Clone, Serialize, Deserialize)]
struct Template {
    spec: Fields,
    holes: Vec<(Path, Vec<Part>)>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Part {
    Text(String),
    Reference(Reference),
    /// `${NAME[*].FIELD}`. All that use the same one share it.
    List(Arc<[Reference]>),
}

impl Part {
    fn references(&self) -> &[Reference] {
        match self {
            Self::Text(_) => &[],
            Self::Reference(reference) => std::slice::from_ref(reference),
            Self::List(references) => references,
        }
    }
}

/// The keys of `path` with one sort of dash, since a built-in kind takes a field's name with either.
fn respelt(path: &Path) -> Vec<String> {
    path.keys().iter().map(|key| key.replace('-', "_")).collect()
}

/// One resource's use of another's attribute.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub(crate) target: Address,
    pub(crate) attribute: Path,
}

impl Declared {
    /// The declaration that `record` was last stamped with.
    #[doc(hidden)]
    pub fn recorded(record: &Record) -> Self {
        let Record {
            address,
            provider,
            kind,
            secret_fields,
            secrets,
            depends_on,
            protect,
            ignore_changes,
            ..
        } = record.clone();
        let (location, spec) = (Location::whole(&address), record.baseline.spec.clone().into());
        let (adopt, template, moved_from) = (None, None, None);
        Self {
            address,
            provider,
            kind,
            adopt,
            location,
            spec,
            template,
            secret_fields,
            secrets: secrets.into(),
            has_templates: false,
            depends_on,
            protect,
            keeps_protection: true,
            ignore_changes,
            moved_from,
        }
    }

    fn holes(&self) -> &[(Path, Vec<Part>)] {
        self.template.as_ref().map_or(&[], |template| &template.holes)
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &Reference> {
        self.holes().iter().flat_map(|(_, parts)| parts).flat_map(Part::references)
    }

    /// Notes in `record` that its resource now matches this declaration, resolved as `spec`.
    pub fn stamp(&self, kind: &dyn Kind, record: &mut Record, mut spec: Spec) {
        let mut secret_fields = self.secret_fields.clone();
        for ignored in &self.ignore_changes {
            // An ignored change to such a field was not made, and only the record knows that.
            let from_birth =
                kind.schema().field(ignored).is_some_and(|field| field.on_change == OnChange::Birth);
            if from_birth && record.id.is_some() && record.baseline.origin == Origin::Created {
                Path::from(ignored.as_str())
                    .set(&mut spec, record.baseline.spec.get(ignored).cloned().unwrap_or_default());
                secret_fields.extend(record.secret_fields.get(ignored).cloned());
            }
        }
        record.baseline.spec = spec;
        record.secret_fields = secret_fields;
        record.secrets.clone_from(&self.secrets);
        record.ignore_changes.clone_from(&self.ignore_changes);
        record.depends_on.clone_from(&self.depends_on);
        record.protect = self.protect;
    }

    /// Notes in `record` what an update may set before it ends, so that a field which it sets and
    /// the manifest then drops still goes back to its default.
    pub fn stamp_intent(&self, kind: &dyn Kind, record: &mut Record, spec: &Spec) {
        for (name, value) in spec {
            let Some(field) = kind.schema().field(name).filter(|field| field.on_change == OnChange::Update)
            else {
                continue;
            };
            match (record.baseline.spec.entry(name).or_insert(Value::Null), value) {
                (Value::Array(recorded), Value::Array(declared)) if field.shared => {
                    recorded.extend(
                        declared
                            .iter()
                            .filter(|member| !recorded.contains(member))
                            .cloned()
                            .collect::<Vec<_>>(),
                    );
                }
                (recorded, _) => widen(recorded, value),
            }
        }
        record.secret_fields.extend(self.secret_fields.iter().cloned());
        record.secrets.extend(self.secrets.iter().cloned());
        record.ignore_changes.clone_from(&self.ignore_changes);
        record.protect |= self.protect;
    }

    /// The providers that the items of its lists name, as a pool's sources do.
    #[doc(hidden)]
    pub fn providers_named(&self) -> impl Iterator<Item = &str> {
        self.spec.values().filter_map(Value::as_array).flatten().filter_map(|item| item["provider"].as_str())
    }

    /// The paths whose differences do not count.
    pub fn ignore_changes(&self) -> &[String] {
        &self.ignore_changes
    }

    /// Whether the resource must never be deleted or replaced, given whether it `is_protected` now.
    pub fn protects(&self, is_protected: bool) -> bool {
        self.protect || (self.keeps_protection && is_protected)
    }
}

fn widen(recorded: &mut Value, declared: &Value) {
    match (recorded, declared) {
        (Value::Object(recorded), Value::Object(declared)) => {
            declared.iter().for_each(|(key, value)| widen(recorded.entry(key).or_insert(Value::Null), value));
        }
        (absent @ Value::Null, _) => *absent = declared.clone(),
        _ => {}
    }
}
