//! Checks a value against its shape, and respells what people type loosely.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Field, Shape, find};
use crate::{
    Path, Spec,
    text::{parse_duration, suggest},
    value::{is_unknown, scalar_text},
};

/// Something wrong with one value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}; {help}")]
#[non_exhaustive]
pub struct Problem {
    /// Where the value is.
    pub path: Path,
    /// The cause.
    pub message: String,
    /// The likely fix.
    pub help: String,
}

impl Problem {
    /// A problem with the value at `path`.
    pub fn new(path: impl Into<Path>, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into(), help: help.into() }
    }
}

impl Shape {
    /// Checks `value`, which lies at `path`, and gives it this shape's types: `"2"` becomes `2`
    /// where a number is wanted, and nulls are dropped. Unknown values pass.
    #[doc(hidden)]
    pub fn conform(&self, value: &mut Value, path: &Path, problems: &mut Vec<Problem>) {
        if is_unknown(value) {
            return;
        }
        match (self, value) {
            (Self::Any, _) => {}
            (Self::Object(fields), Value::Object(map)) => conform_fields(fields, map, path, problems),
            (Self::Map(inner), Value::Object(map)) => {
                // YAML reads `{ role:web }` as one key with no value.
                for (key, (name, meant)) in map
                    .iter()
                    .filter(|(_, item)| item.is_null())
                    .filter_map(|(key, _)| Some((key, key.split_once([':', '=', ' '])?)))
                {
                    problems.push(Problem::new(
                        path.join(key),
                        format!("`{key}` in `{path}` has no value"),
                        format!("write `{}: {}`", name.trim(), meant.trim_start_matches([':', '=', ' '])),
                    ));
                }
                map.retain(|_, item| !item.is_null());
                map.iter_mut().for_each(|(key, item)| inner.conform(item, &path.join(key), problems));
            }
            (Self::List(inner), Value::Array(items)) => {
                // As in `["${web[*].id}", "${db.id}"]`.
                if items.iter().any(Value::is_array) && !matches!(**inner, Self::List(_) | Self::Any) {
                    *items = crate::value::flatten(std::mem::take(items).into());
                }
                for (index, item) in items.iter_mut().enumerate() {
                    inner.conform(item, &path.join(index), problems);
                }
            }
            (Self::List(inner), single) => {
                inner.conform(single, path, problems);
                *single = Value::Array(vec![single.take()]);
            }
            (_, value) => match self.scalar(value) {
                Ok(respelt) => *value = respelt,
                Err((cause, help)) => {
                    problems.push(Problem::new(path.clone(), format!("`{path}` {cause}"), help));
                }
            },
        }
    }

    fn scalar(&self, value: &Value) -> Result<Value, (String, String)> {
        let wrong = |wanted: &str, help: &str| {
            (format!("must be {wanted}, but is {}", describe(value)), help.to_owned())
        };
        let raw = scalar_text(value);
        let text = raw.as_deref().map(str::trim);
        match self {
            Self::Bool => match text.map(str::to_lowercase).as_deref() {
                Some("true" | "yes" | "on" | "1") => Ok(true.into()),
                Some("false" | "no" | "off" | "0") => Ok(false.into()),
                _ => Err(wrong("true or false", "write `true` or `false`")),
            },
            Self::Number { whole, min, max } => {
                let wanted = if *whole { "a whole number" } else { "a number" };
                let number = text
                    .and_then(|text| text.parse::<f64>().ok())
                    .filter(|number| number.abs() < 2f64.powi(53) && (!whole || number.fract() == 0.0))
                    .ok_or_else(|| wrong(wanted, "write digits only, with no unit or separator"))?;
                match (min, max) {
                    (Some(min), _) if number < *min => Err(wrong(&format!("at least {min}"), "raise it")),
                    (_, Some(max)) if number > *max => Err(wrong(&format!("at most {max}"), "lower it")),
                    _ if number.fract() == 0.0 => Ok((number as i64).into()),
                    _ => Ok(number.into()),
                }
            }
            Self::Duration => match text {
                Some(text) if parse_duration(text).is_ok() => Ok(text.into()),
                _ => Err(wrong("a duration of up to 30 days", "write it like `90s`, `15m` or `2h`")),
            },
            Self::Text { choices, max_bytes, verbatim } => {
                let text = if *verbatim { raw.as_deref() } else { text };
                let text = text.ok_or_else(|| wrong("text", "write a single value, in quotes if need be"))?;
                if let Some(max) = max_bytes.filter(|max| text.len() > *max) {
                    let cause = format!("is {} bytes long, and the limit is {max}", text.len());
                    return Err((cause, "shorten it".to_owned()));
                }
                if choices.is_empty() {
                    return Ok(text.into());
                }
                let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text));
                choice.map(|choice| choice.as_str().into()).ok_or_else(|| {
                    (
                        format!("cannot be {}", describe(value)),
                        suggest(text, choices.iter().map(String::as_str)),
                    )
                })
            }
            _ => Err(wrong("a map", "write it as `key: value` pairs")),
        }
    }
}

pub(crate) fn conform_fields(fields: &[Field], map: &mut Spec, path: &Path, problems: &mut Vec<Problem>) {
    let mut meant = Vec::new();
    for (written, mut value) in std::mem::take(map) {
        // Providers mix `ssh-public-keys` with `link_down`; nobody should have to remember which.
        let spelt = |name: String| Some((find(fields, &name)?, name));
        let found = spelt(written.clone())
            .or_else(|| spelt(written.replace('_', "-")))
            .or_else(|| spelt(written.replace('-', "_")));
        let at = path.join(&written);
        match found {
            None => {
                let names: Vec<String> = fields.iter().map(Field::example_name).collect();
                let help = suggest(&written, names.iter().map(String::as_str));
                meant.extend(help.split('`').nth(1).map(str::to_owned));
                problems.push(Problem::new(at.clone(), format!("unknown field `{at}`"), help));
            }
            Some((_, name)) if map.contains_key(&name) => {
                problems.push(Problem::new(at, format!("`{name}` is given twice"), "keep one spelling"));
            }
            Some(_) if value.is_null() => {}
            Some((field, name)) => {
                field.shape.conform(&mut value, &at, problems);
                map.insert(name, value);
            }
        }
    }
    for field in fields.iter().filter(|field| field.assumed || field.required) {
        if map.contains_key(&field.name) {
            continue;
        }
        if let Some(default) = field.default.as_ref().filter(|_| field.assumed) {
            map.insert(field.name.clone(), default.clone());
        } else if field.required && !meant.contains(&field.name) {
            problems.push(missing(field, path));
        }
    }
}

pub(super) fn missing(field: &Field, path: &Path) -> Problem {
    let message = format!("`{}` is missing", path.join(&field.name));
    Problem::new(path.clone(), message, format!("add it. {}", field.description))
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "empty".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a map".to_owned(),
        Value::String(text) if text.len() > 60 => "a long text".to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A spec.
    #[derive(schemars::JsonSchema)]
    #[expect(dead_code)]
    struct Sample {
        name: String,
        #[schemars(range(min = 1))]
        cores: Option<u32>,
        link_down: Option<bool>,
        keys: Option<Vec<String>>,
    }

    fn conform(mut value: Value) -> (Value, Vec<String>) {
        let mut problems = Vec::new();
        Shape::of::<Sample>().conform(&mut value, &Path::default(), &mut problems);
        (value, problems.into_iter().map(|problem| problem.message).collect())
    }

    #[test]
    fn loosely_typed_values_get_their_types() {
        let (value, problems) = conform(json!({"name": " a ", "cores": " 2", "link-down": "Yes", "keys": 7}));
        assert_eq!(value, json!({"name": "a", "cores": 2, "link_down": true, "keys": ["7"]}));
        assert_eq!(problems, [""; 0]);
    }

    #[test]
    fn every_problem_is_reported_once() {
        let (_, problems) = conform(json!({"nmae": "a", "cores": 0, "link_down": []}));
        assert_eq!(
            problems,
            [
                "`cores` must be at least 1, but is 0",
                "`link_down` must be true or false, but is a list",
                "unknown field `nmae`"
            ]
        );
    }
}
