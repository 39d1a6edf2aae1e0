//! Requests and replies as they appear in traces.

use std::borrow::Cow;

use drover_core::{Secret, TraceScope};
use serde_json::Value;

use crate::{Request, Response, request::Body};

/// A field is masked if its name holds one of these.
const SECRET_NAMES: [&str; 8] =
    ["password", "token", "ticket", "secret", "user_data", "userdata", "customdata", "md5"];

/// The path and the query.
pub(crate) fn target(request: &Request) -> String {
    let scope = TraceScope::current();
    let target = request.target();
    let Some((path, query)) = target.split_once('?') else { return scope.scrub(&target).into_owned() };
    let pairs: Vec<String> = query
        .split('&')
        .map(|pair| match pair.split_once('=') {
            Some((name, _)) if is_secret(name, &scope) => format!("{name}={}", Secret::MASK),
            Some((name, value)) => format!("{name}={}", scrub(value, &scope)),
            None => pair.to_owned(),
        })
        .collect();
    format!("{}?{}", scope.scrub(path), pairs.join("&"))
}

/// Forms are shown decoded, so that a later scrub recognises the secrets in them.
pub(crate) fn request_body(body: &Body) -> String {
    match body {
        Body::None => String::new(),
        Body::Json(value) => masked(value.clone()),
        Body::Form(pairs) => masked(pairs.iter().cloned().collect()),
    }
}

pub(crate) fn response_body(response: &Response) -> String {
    match response.json() {
        Value::Null => format!("({} bytes, not JSON)", response.body.len()),
        value => masked(value),
    }
}

fn masked(mut value: Value) -> String {
    mask(&mut value, &TraceScope::current());
    value.to_string()
}

fn is_secret(name: &str, scope: &TraceScope) -> bool {
    let lower = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|secret| lower.contains(secret)) || scope.is_secret_field(name)
}

/// Finds the secrets that an API has under a name of its own. A number below 100 is masked by its
/// field alone, since pages, flags and counts would match it.
fn scrub<'a>(text: &'a str, scope: &TraceScope) -> Cow<'a, str> {
    if text.len() <= 2 && text.parse::<u8>().is_ok() { Cow::Borrowed(text) } else { scope.scrub(text) }
}

fn mask(value: &mut Value, scope: &TraceScope) {
    match value {
        Value::Array(items) => {
            for item in items {
                mask(item, scope);
            }
        }
        Value::Object(map) => {
            // A list of settings may give each field as a row, with its name under `key`.
            let is_secret_row =
                map.get("key").and_then(Value::as_str).is_some_and(|key| is_secret(key, scope));
            for (name, item) in map {
                if !item.is_null() && (is_secret(name, scope) || (is_secret_row && name != "key")) {
                    *item = Secret::MASK.into();
                } else {
                    mask(item, scope);
                }
            }
        }
        Value::String(text) => {
            if let Cow::Owned(clean) = scrub(text, scope) {
                *text = clean;
            }
        }
        Value::Number(number) => {
            if scrub(&number.to_string(), scope) == Secret::MASK {
                *value = Secret::MASK.into();
            }
        }
        Value::Bool(_) | Value::Null => {}
    }
}
