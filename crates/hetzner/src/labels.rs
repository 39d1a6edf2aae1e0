//! Labels, and the ownership mark among them.
//!
//! The mark is `drover/mark` (the format's version), and each of its values under the prefix `drover/`.

use std::collections::BTreeMap;

use drover_core::{
    Mark, Path, Problem, Resource, Spec,
    text::{is_hostname, is_label},
};
use serde_json::Value;

pub(crate) type Labels = BTreeMap<String, String>;

const PREFIX: &str = "drover/";
const VERSION: &str = "mark";
pub(crate) const STACK: &str = "drover/stack";
pub(crate) const ADDRESS: &str = "drover/address";

/// Gives `resource` its mark, its labels, and the user's labels as its `labels` field.
pub(crate) fn read(resource: &mut Resource, labels: Labels) {
    let mut own = BTreeMap::new();
    let mut users = Spec::new();
    for (key, value) in &labels {
        match key.strip_prefix(PREFIX).filter(|key| *key == VERSION || Mark::KEYS.contains(key)) {
            Some(key) => drop(own.insert(key, value.as_str())),
            None => drop(users.insert(key.clone(), value.as_str().into())),
        }
    }
    resource.mark = Mark::from_values(|key| own.get(key).copied());
    resource.spec.insert("labels".to_owned(), users.into());
    resource.labels = labels;
}

/// The `labels` field of `spec` with `mark` added. A write replaces the whole map.
pub(crate) fn marked(spec: &Spec, mark: Option<&Mark>) -> Value {
    let mut labels = spec.get("labels").and_then(Value::as_object).cloned().unwrap_or_default();
    let Some(mark) = mark else { return labels.into() };
    labels.insert(format!("{PREFIX}{VERSION}"), mark.version().to_string().into());
    for (key, value) in mark.values() {
        labels.insert(format!("{PREFIX}{key}"), value.into());
    }
    labels.into()
}

pub(crate) fn check(labels: &Value) -> Result<(), Problem> {
    let rule = "use up to 63 letters, digits, `-`, `_` or `.`, with a letter or digit at both ends";
    for (key, value) in labels.as_object().into_iter().flatten() {
        let at = Path::from("labels").join(key);
        let (prefix, name) =
            key.split_once('/').map_or((None, key.as_str()), |(prefix, name)| (Some(prefix), name));
        if matches!(prefix, Some("drover" | "hetzner.cloud")) {
            return Err(Problem::new(
                at,
                format!("the label `{key}` has a reserved prefix"),
                "choose another",
            ));
        }
        if !is_label(name) || !prefix.is_none_or(is_hostname) {
            return Err(Problem::new(at, format!("`{key}` is not a valid label name"), rule));
        }
        if value.as_str().is_some_and(|value| !value.is_empty() && !is_label(value)) {
            return Err(Problem::new(at, format!("the label `{key}` cannot be {value}"), rule));
        }
    }
    Ok(())
}
