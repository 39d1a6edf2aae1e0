//! Bodies as they appear in traces.

use drover_core::Secret;
use serde_json::Value;

use crate::{Response, request::Body};

/// A field is masked if its name holds one of these.
const SECRET_NAMES: [&str; 8] =
    ["password", "token", "ticket", "secret", "user_data", "userdata", "customdata", "md5"];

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
    mask(&mut value);
    value.to_string()
}

fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(map) => {
            for (name, item) in map {
                let name = name.to_ascii_lowercase();
                if !item.is_null() && SECRET_NAMES.iter().any(|secret| name.contains(secret)) {
                    *item = Secret::MASK.into();
                } else {
                    mask(item);
                }
            }
        }
        _ => {}
    }
}
