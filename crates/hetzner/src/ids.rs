//! IDs, which a spec holds as text and the API takes as numbers.

pub(crate) use drover_core::value::each;
use drover_core::{Path, Problem, value::scalar_text};
use serde_json::Value;

/// Checks an ID, or a list of them, and takes off leading zeros.
pub(crate) fn check(at: &Path, value: &mut Value) -> Result<(), Problem> {
    if let Value::Array(ids) = value {
        return ids.iter_mut().try_for_each(|id| check(at, id));
    }
    let text = scalar_text(value).unwrap_or_default();
    let id = text.parse::<u64>().ok().filter(|id| (1..1 << 53).contains(id)).ok_or_else(|| {
        Problem::new(
            at.clone(),
            format!("`{at}` takes an ID, and `{text}` is none"),
            "refer to the resource as `${NAME.id}`, or take its ID from `drover ls`",
        )
    })?;
    *value = id.to_string().into();
    Ok(())
}

/// An ID, or a list of them, as numbers. A name stays as it is.
pub(crate) fn wire(value: Option<&Value>) -> Value {
    match value {
        Some(Value::Array(ids)) => ids.iter().map(Some).map(wire).collect(),
        Some(Value::String(text)) => text.parse::<u64>().map_or_else(|_| text.as_str().into(), Value::from),
        other => other.cloned().unwrap_or_default(),
    }
}

/// What lies at the JSON pointer `at` in each member of `list`.
pub(crate) fn pluck(list: &Value, at: &str) -> Value {
    each(list).filter_map(|member| member.pointer(at).filter(|found| !found.is_null()).cloned()).collect()
}
