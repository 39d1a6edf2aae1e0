//! Labels, and the ownership mark among them.
//!
//! The mark is `drover/mark` (the format's version), `drover/stack`, `drover/address` and, only
//! while protected, `drover/protect=true`.

use std::collections::BTreeMap;

use drover_core::{
    Mark, Path, Problem, Resource, Spec,
    text::{is_hostname, is_label},
};
use serde_json::{Value, json};

pub(crate) type Labels = BTreeMap<String, String>;

const VERSION: &str = "drover/mark";
pub(crate) const STACK: &str = "drover/stack";
pub(crate) const ADDRESS: &str = "drover/address";
const PROTECT: &str = "drover/protect";

/// Gives `resource` its mark, its labels, and the user's labels as its `labels` field.
pub(crate) fn read(resource: &mut Resource, mut labels: Labels) {
    let protect = labels.get(PROTECT).is_some_and(|value| value == "true");
    resource.mark =
        labels.get(STACK).zip(labels.get(ADDRESS)).and_then(|(stack, key)| Mark::parse(stack, key, protect));
    resource.labels = labels.clone();
    labels.retain(|key, _| ![VERSION, STACK, ADDRESS, PROTECT].contains(&key.as_str()));
    resource.spec.insert("labels".to_owned(), json!(labels));
}

/// The `labels` field of `spec` with `mark` added. A write replaces the whole map.
pub(crate) fn marked(spec: &Spec, mark: Option<&Mark>) -> Value {
    let mut labels = spec.get("labels").and_then(Value::as_object).cloned().unwrap_or_default();
    let Some(mark) = mark else { return labels.into() };
    labels.insert(VERSION.to_owned(), Mark::VERSION.to_string().into());
    labels.insert(STACK.to_owned(), mark.stack().as_str().into());
    labels.insert(ADDRESS.to_owned(), mark.key().into());
    labels.extend(mark.protect().then(|| (PROTECT.to_owned(), "true".into())));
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
