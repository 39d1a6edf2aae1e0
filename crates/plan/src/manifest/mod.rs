//! A manifest with its variables and files resolved and its counts expanded.

mod bundle;
mod entry;
mod expand;
mod fields;
mod graph;
mod load;
mod sources;

use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc};

use drover_core::{
    Address, Kind, OnChange, Origin, Path, Problem, Record, Resource, Spec, Stack, prepare,
    value::{is_known, scalar_text, unknown},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use bundle::Bundle;
pub use entry::json_schema;
pub use load::Loader;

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
}

impl Manifest {
    /// A manifest of `stack` that declares nothing.
    #[doc(hidden)]
    pub fn empty(stack: Stack) -> Self {
        Self { stack, resources: Arc::new([]), secrets: BTreeSet::new(), reverts_drift: false }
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

    /// The values that came from `${env:...}`.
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
    template: Option<Template>,
    pub(crate) secret_fields: BTreeSet<String>,
    pub(crate) secrets: BTreeSet<String>,
    pub(crate) depends_on: Vec<Address>,
    pub(crate) protect: bool,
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
            secrets,
            depends_on,
            protect,
            ignore_changes,
            moved_from,
        }
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &Reference> {
        let parts = self.template.iter().flat_map(|template| &template.holes).flat_map(|(_, parts)| parts);
        parts.filter_map(|part| if let Part::Reference(reference) = part { Some(reference) } else { None })
    }

    /// The spec with its references filled in. Those to a resource for which `attributes` has no
    /// answer stay unknown.
    pub fn resolve<'a>(
        &self,
        kind: &dyn Kind,
        attributes: impl Fn(&Address) -> Option<&'a Attributes>,
    ) -> Result<Spec, Vec<Problem>> {
        let Some(template) = &self.template else { return Ok(self.spec.to_spec()) };
        let mut spec = template.spec.to_spec();
        for (path, parts) in &template.holes {
            let value = |part: &Part| match part {
                Part::Text(text) => Ok(Value::from(text.as_str())),
                Part::Reference(Reference { target, attribute }) => attributes(target)
                    .map_or(Some(unknown()), |known| known.get(attribute))
                    .ok_or_else(|| {
                        let help = format!("check that `{target}` is running and reachable, and has one");
                        vec![Problem::new(path.clone(), format!("`{target}` has no `{attribute}` now"), help)]
                    }),
            };
            let mut values = parts.iter().map(value).collect::<Result<Vec<Value>, _>>()?;
            let joined = if values.len() == 1 {
                values.remove(0)
            } else if values.iter().all(is_known) {
                values.iter().map(scalar_text).collect::<Option<String>>().map(Value::from).ok_or_else(
                    || {
                        vec![Problem::new(
                            path.clone(),
                            "a list or map cannot be part of a text",
                            "refer to one item",
                        )]
                    },
                )?
            } else {
                unknown()
            };
            path.set(&mut spec, joined);
        }
        prepare(kind, spec)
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

    /// The same, with the secrets that its references bring in counted as its own.
    #[doc(hidden)]
    pub fn tainted<'a>(&self, attributes: impl Fn(&Address) -> Option<&'a Attributes>) -> Cow<'_, Self> {
        let mut own = Cow::Borrowed(self);
        for (path, parts) in self.template.iter().flat_map(|template| &template.holes) {
            for Reference { target, attribute } in
                parts.iter().filter_map(|part| if let Part::Reference(one) = part { Some(one) } else { None })
            {
                if let Some(known) = attributes(target)
                    .filter(|known| known.secret.iter().any(|name| name == attribute.field()))
                {
                    let own = own.to_mut();
                    // A built-in kind also takes a field's name with the other dash.
                    let is_it = |name: &&String| name.replace('_', "-") == path.field().replace('_', "-");
                    own.secret_fields.extend(self.spec.keys().filter(is_it).cloned());
                    own.secrets.extend(known.get(attribute).filter(is_known).as_ref().and_then(scalar_text));
                }
            }
        }
        own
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

    /// Whether the resource must never be deleted or replaced.
    pub fn protect(&self) -> bool {
        self.protect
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

/// What other resources can refer to in one resource.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Attributes {
    declared: Spec,
    /// The observed fields, the outputs and `id`.
    pub(crate) seen: Spec,
    /// Whether the resource is still to be made, so that what is missing is unknown and not absent.
    unborn: bool,
    /// The fields and outputs that are secret.
    secret: Vec<String>,
}

impl Attributes {
    /// The attributes of a resource that exists. A declared field keeps its declared spelling, so
    /// that it is the same before and after an apply.
    pub fn of(declared: Spec, resource: &Resource) -> Self {
        let mut seen = resource.spec.clone();
        seen.extend(resource.outputs.clone());
        seen.insert(
            "id".to_owned(),
            resource.outputs.get("id").cloned().unwrap_or(resource.id.as_str().into()),
        );
        Self { declared, seen, unborn: false, secret: resource.secret.clone() }
    }

    pub(crate) fn unborn(declared: Spec) -> Self {
        Self { declared, unborn: true, ..Self::default() }
    }

    /// These after a change of which only the ID, and perhaps some `outputs`, can be foretold.
    pub(crate) fn foretold(mut self, outputs: Option<Spec>) -> Self {
        self.seen.retain(|name, _| name == "id");
        self.seen.extend(outputs.into_iter().flatten().filter(|(name, _)| name != "id"));
        Self { unborn: true, ..self }
    }

    fn get(&self, path: &Path) -> Option<Value> {
        let found = path.get(&self.declared).or_else(|| path.get(&self.seen)).cloned();
        let pending =
            || [&self.declared, &self.seen].iter().any(|spec| spec.get(path.field()) == Some(&unknown()));
        found.or_else(|| (self.unborn || pending()).then(unknown))
    }
}
