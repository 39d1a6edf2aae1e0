//! Filters, label selectors and paging, and the rules for labels.

use serde_json::{Value, json};

use super::{Outcome, Refusal, invalid};
use crate::wire::Call;

pub(super) fn list<'a>(call: &Call, key: &str, items: impl Iterator<Item = &'a Value>) -> Outcome {
    list_as(call, key, items.map(|item| (item, item)), Value::clone)
}

/// Filters on each item's summary, and renders only the page that is asked for.
pub(super) fn list_as<'a, T: Copy>(
    call: &Call,
    key: &str,
    items: impl Iterator<Item = (&'a Value, T)>,
    render: impl Fn(T) -> Value,
) -> Outcome {
    let terms = terms(call.first("label_selector").unwrap_or_default());
    let wanted = |(item, _): &(&Value, T)| {
        let among = |field| call.first(field).is_none() || call.all(field).any(|value| item[field] == value);
        ["name", "status", "architecture", "fingerprint", "type"].into_iter().all(among)
            && terms.iter().all(|term| holds(term, &item["labels"]))
    };
    let mut items: Vec<(&Value, T)> = items.filter(wanted).collect();
    let (field, direction) =
        call.first("sort").map_or(("id", "asc"), |sort| sort.split_once(':').unwrap_or((sort, "asc")));
    items.sort_by(|(a, _), (b, _)| a[field].as_str().cmp(&b[field].as_str()));
    if direction == "desc" {
        items.reverse();
    }
    let number = |name| {
        call.first(name).and_then(|text| text.parse::<u32>().ok()).filter(|n| *n > 0).map(|n| n as usize)
    };
    let (page, per_page) = (number("page").unwrap_or(1), number("per_page").unwrap_or(25).min(50));
    let last = items.len().div_ceil(per_page).max(1);
    let shown: Vec<Value> =
        items.iter().skip((page - 1) * per_page).take(per_page).map(|(_, item)| render(*item)).collect();
    let pagination = json!({
        "page": page, "per_page": per_page, "last_page": last, "total_entries": items.len(),
        "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last).then(|| page + 1),
    });
    Ok((200, json!({key: shown, "meta": {"pagination": pagination}})))
}

pub(super) fn selects(selector: &str, labels: &Value) -> bool {
    terms(selector).iter().all(|term| holds(term, labels))
}

fn terms(selector: &str) -> Vec<&str> {
    let mut depth = 0;
    let split = selector.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    split.map(str::trim).filter(|term| !term.is_empty()).collect()
}

fn holds(term: &str, labels: &Value) -> bool {
    let has = |key: &str, values: &str| {
        values.trim_matches([' ', '(', ')']).split(',').any(|value| labels[key.trim()] == value.trim())
    };
    for (operator, wanted) in [(" notin ", false), (" in ", true), ("!=", false), ("==", true), ("=", true)] {
        if let Some((key, values)) = term.split_once(operator) {
            return has(key, values) == wanted;
        }
    }
    term.strip_prefix('!').map_or(!labels[term].is_null(), |key| labels[key].is_null())
}

pub(super) fn well_formed(text: &str, inner: &str, longest: usize) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

/// The labels of a request, if it has any.
pub(super) fn labels(body: &Value) -> Result<Option<Value>, Refusal> {
    let valid = |(key, value): (&String, &Value)| {
        let (prefix, name) = key.split_once('/').unwrap_or(("x", key));
        let value_ok = value.as_str().is_some_and(|value| value.is_empty() || well_formed(value, "-_.", 63));
        value_ok
            && well_formed(name, "-_.", 63)
            && well_formed(prefix, "-.", 253)
            && prefix != "hetzner.cloud"
    };
    match &body["labels"] {
        Value::Null => Ok(None),
        Value::Object(labels) if labels.iter().all(valid) => Ok(Some(body["labels"].clone())),
        _ => Err(invalid("labels", "invalid label key or value")),
    }
}
