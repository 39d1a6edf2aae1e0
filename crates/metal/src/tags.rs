//! Tags, and the ownership mark among them.
//!
//! The mark is the tag `drover/mark=VERSION`, and a tag `drover/NAME=VALUE` for each of its values.

use drover_core::{Mark, Problem, Resource, Spec, Update};
use serde_json::Value;

use crate::api::each;

const PREFIX: &str = "drover/";

pub(crate) fn of_stack(mark: &Mark) -> String {
    format!("{PREFIX}stack={}", mark.stack())
}

/// Gives `resource` its mark, its labels, and the user's tags as its `tags` field.
pub(crate) fn read(resource: &mut Resource, tags: &Value) {
    let tags = || each(tags).filter_map(Value::as_str);
    let pairs = tags().map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    resource.labels = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    resource.mark =
        Mark::from_values(|key| resource.labels.get(&format!("{PREFIX}{key}")).map(String::as_str));
    resource.spec.insert("tags".to_owned(), tags().filter(|tag| !tag.starts_with(PREFIX)).collect());
}

/// The `tags` field of `spec` with `mark` added. A write replaces the whole list.
pub(crate) fn marked(spec: &Spec, mark: Option<&Mark>) -> Value {
    let mut tags: Vec<Value> = spec.get("tags").into_iter().flat_map(each).cloned().collect();
    if let Some(mark) = mark {
        tags.push(format!("{PREFIX}mark={}", mark.version()).into());
        tags.extend(mark.values().into_iter().map(|(key, value)| format!("{PREFIX}{key}={value}").into()));
    }
    tags.into()
}

/// The body of the one write of the mark, the tags and those of `fields` that differ.
pub(crate) fn edit(update: &Update, fields: &[&str]) -> Option<Value> {
    let wanted = update.wanted();
    let differing = fields.iter().filter(|field| update.differs(field));
    let mut body: Spec = differing
        .map(|field| ((*field).to_owned(), wanted.get(*field).cloned().unwrap_or_default()))
        .collect();
    if update.mark_differs() || update.differs("tags") {
        body.insert("tags".to_owned(), marked(&wanted, update.mark.as_ref()));
    }
    (!body.is_empty()).then(|| body.into())
}

/// Checks and spells the fields that devices and reservations share.
pub(crate) fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
    match (field, &mut *value) {
        ("metro" | "facility", Value::String(code)) => code.make_ascii_lowercase(),
        ("tags", _) => {
            if let Some(tag) =
                each(value).filter_map(Value::as_str).find(|tag| tag.is_empty() || tag.starts_with(PREFIX))
            {
                return Err(Problem::new(
                    field,
                    format!("the tag `{tag}` is empty or has a reserved prefix"),
                    "choose another",
                ));
            }
        }
        _ => {}
    }
    Ok(())
}
