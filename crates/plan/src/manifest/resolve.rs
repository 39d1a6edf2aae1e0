//! Fills in one resource's references to others.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use drover_core::{
    Address, Kind, Path, Problem, Resource, SecretFields, Spec, prepare,
    value::{is_known, is_unknown, scalar_text, unknown},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Declared, Expansion, Part, Reference, secrecy,
    size::{TOO_LARGE, TOO_LARGE_HELP, weigh_content},
};

/// The deepest nesting that references may build. The store cannot read back much more.
const MAX_DEPTH: usize = 64;

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Fills in the references of one resource, and counts what they add.
struct Filler<F> {
    attributes: F,
    room: usize,
    added: usize,
}

impl<'a, F: Fn(&Address) -> Option<&'a Attributes>> Filler<F> {
    fn value(&mut self, path: &Path, Reference { target, attribute }: &Reference) -> Result<Value, Problem> {
        let Some(known) = (self.attributes)(target) else { return Ok(unknown()) };
        let Some(value) = known.get(attribute) else {
            let help = format!("check that `{target}` is running and reachable, and has one");
            return Err(Problem::new(path.clone(), format!("`{target}` has no `{attribute}` now"), help));
        };
        if !is_unknown(&value) {
            self.added += weigh_content(&value);
        }
        if self.added > self.room {
            return Err(Problem::new(path.clone(), TOO_LARGE, TOO_LARGE_HELP));
        }
        if path.keys().len() + depth(&value) > MAX_DEPTH {
            let cause = format!("references nest `{path}` past the limit of {MAX_DEPTH} levels");
            return Err(Problem::new(path.clone(), cause, "flatten the structure"));
        }
        Ok(value.into_owned())
    }

    fn hole(&mut self, path: &Path, parts: &[Part]) -> Result<Value, Problem> {
        let mut values = Vec::new();
        for part in parts {
            values.push(match part {
                Part::Text(text) => text.as_str().into(),
                Part::Reference(reference) => self.value(path, reference)?,
                Part::List(references) => references
                    .iter()
                    .map(|reference| self.value(path, reference))
                    .collect::<Result<_, _>>()?,
            });
        }
        if values.len() == 1 {
            return Ok(values.remove(0));
        }
        if !values.iter().all(is_known) {
            return Ok(unknown());
        }
        match values.iter().map(scalar_text).collect::<Option<String>>() {
            Some(text) => Ok(text.into()),
            None => {
                Err(Problem::new(path.clone(), "a list or map cannot be part of a text", "refer to one item"))
            }
        }
    }
}

impl Declared {
    /// The spec with its references filled in. Those to a resource for which `attributes` has no
    /// answer stay unknown.
    pub fn resolve<'a>(
        &self,
        kind: &dyn Kind,
        attributes: impl Fn(&Address) -> Option<&'a Attributes>,
    ) -> Result<Spec, Vec<Problem>> {
        self.resolve_within(&Expansion::default(), kind, attributes)
    }

    /// As [`resolve`](Self::resolve), with the size limit shared among all the resources of `expansion`.
    pub fn resolve_within<'a>(
        &self,
        expansion: &Expansion,
        kind: &dyn Kind,
        attributes: impl Fn(&Address) -> Option<&'a Attributes>,
    ) -> Result<Spec, Vec<Problem>> {
        let Some(template) = &self.template else { return Ok(self.spec.to_spec()) };
        let mut spec = template.spec.to_spec();
        let mut filler = Filler { attributes: &attributes, room: expansion.room(&self.address), added: 0 };
        for (path, parts) in &template.holes {
            let value = filler.hole(path, parts);
            // What passes the limit counts too, so that the next resource does not fill the room again.
            expansion.record(&self.address, filler.added);
            path.set(&mut spec, value.map_err(|problem| vec![problem])?);
        }
        prepare(kind, spec).map_err(|mut problems| {
            let tainted = self.tainted(&attributes);
            let fields: Vec<Path> = tainted.secret_fields.iter().map(|field| field.as_str().into()).collect();
            secrecy::hide_values(&mut problems, &fields, &tainted.secrets);
            problems
        })
    }

    /// The same, with the secrets that its references bring in counted as its own.
    #[doc(hidden)]
    pub fn tainted<'a>(&self, attributes: impl Fn(&Address) -> Option<&'a Attributes>) -> Cow<'_, Self> {
        let mut own = Cow::Borrowed(self);
        for (path, parts) in self.holes() {
            for reference in parts.iter().flat_map(Part::references) {
                let Some(secrets) =
                    attributes(&reference.target).and_then(|known| known.secrets_in(&reference.attribute))
                else {
                    continue;
                };
                let own = own.to_mut();
                own.mark_secret(path);
                if !secrets.is_empty() {
                    Arc::make_mut(&mut own.secrets).extend(secrets);
                }
            }
        }
        own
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
    /// The fields and outputs that its provider calls secret.
    secret: Vec<String>,
    /// The fields that its declaration makes secret, and the outputs that give those away.
    #[serde(default)]
    secret_fields: BTreeSet<String>,
    /// The secrets that went into them.
    #[serde(default)]
    secrets: Arc<BTreeSet<String>>,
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
        Self { declared, seen, secret: resource.secret.clone(), ..Self::default() }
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

    /// Makes whatever refers to a secret of `tainted`, which is this resource's declaration, secret in turn.
    pub fn inherit_secrets(&mut self, tainted: &Declared, kind: &dyn Kind) {
        if !tainted.secret_fields.is_empty() {
            self.secret_fields.clone_from(&tainted.secret_fields);
            let derived = tainted.secret().derived_outputs(kind.schema(), &self.declared, &self.seen);
            self.secret_fields.extend(derived);
            self.secrets = tainted.secrets.clone();
        }
    }

    /// The secrets in the attribute at `path`, or `None` if it is no secret.
    fn secrets_in(&self, path: &Path) -> Option<Vec<String>> {
        let text = || self.get(path).filter(|value| is_known(value)).and_then(|value| scalar_text(&value));
        if self.secret.iter().any(|name| name == path.field()) {
            return Some(text().into_iter().collect());
        }
        if !self.secret_fields.contains(path.field()) {
            return None;
        }
        // The value as a whole may be an ordinary word that only stands beside a secret.
        let own = SecretFields { fields: &self.secret_fields, secrets: &self.secrets };
        Some(text().map(|text| own.found_in(&text).cloned().collect()).unwrap_or_default())
    }

    fn get(&self, path: &Path) -> Option<Cow<'_, Value>> {
        if let Some(found) = path.get(&self.declared).or_else(|| path.get(&self.seen)) {
            return Some(Cow::Borrowed(found));
        }
        let pending =
            [&self.declared, &self.seen].iter().any(|spec| spec.get(path.field()).is_some_and(is_unknown));
        (self.unborn || pending).then(|| Cow::Owned(unknown()))
    }
}
