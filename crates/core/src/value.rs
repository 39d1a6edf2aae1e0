//! Specs as JSON values, and paths into them.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::ProviderError;

/// A resource's fields by name.
pub type Spec = Map<String, Value>;

/// The NUL keeps it apart from any text in a manifest, where NUL is refused.
const UNKNOWN: &str = "\0unknown";

/// Stands for a value that another resource will only have once it is applied.
pub fn unknown() -> Value {
    Value::from(UNKNOWN)
}

/// Whether `value` itself is [`unknown`].
pub fn is_unknown(value: &Value) -> bool {
    value.as_str() == Some(UNKNOWN)
}

/// Whether no part of `value` is [`unknown`].
pub fn is_known(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_known),
        Value::Object(map) => map.values().all(is_known),
        other => !is_unknown(other),
    }
}

/// A string, number or boolean as text.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The way to a value inside a spec. Printed with dots: `net0.tag`.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(transparent)]
pub struct Path(Vec<String>);

impl Path {
    /// This path, one key or list index deeper.
    #[must_use]
    pub fn join(&self, key: impl ToString) -> Self {
        let mut keys = self.0.clone();
        keys.push(key.to_string());
        Self(keys)
    }

    /// The keys, outermost first.
    pub fn keys(&self) -> &[String] {
        &self.0
    }

    /// The top-level field that the path is in.
    pub fn field(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// Whether this is the dotted path `outer`, or lies inside it.
    pub(crate) fn is_within(&self, outer: &str) -> bool {
        self.to_string().strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// The value at this path.
    pub fn get<'a>(&self, spec: &'a Spec) -> Option<&'a Value> {
        self.within(spec.get(self.0.first()?)?)
    }

    /// The value at this path, given that of its top-level `field`.
    pub fn within<'a>(&self, field: &'a Value) -> Option<&'a Value> {
        self.0.iter().skip(1).try_fold(field, |value, key| match value {
            Value::Array(items) => items.get(key.parse::<usize>().ok()?),
            other => other.get(key),
        })
    }

    /// Puts `value` at this path, making maps on the way. Null removes a map's key.
    pub fn set(&self, spec: &mut Spec, value: Value) {
        let mut root = Value::Object(std::mem::take(spec));
        set(&mut root, &self.0, value);
        if let Value::Object(map) = root {
            *spec = map;
        }
    }
}

fn set(target: &mut Value, keys: &[String], value: Value) {
    let Some((key, rest)) = keys.split_first() else {
        *target = value;
        return;
    };
    match target {
        Value::Array(items) => {
            if let Some(item) = key.parse().ok().and_then(|index: usize| items.get_mut(index)) {
                set(item, rest, value);
            }
        }
        Value::Object(map) if rest.is_empty() && value.is_null() => drop(map.remove(key)),
        Value::Object(map) => set(map.entry(key).or_insert(Value::Null), rest, value),
        other => {
            *other = Value::Object(Map::new());
            set(other, keys, value);
        }
    }
}

impl From<&str> for Path {
    fn from(field: &str) -> Self {
        Self(vec![field.to_owned()])
    }
}

impl<S: ToString> FromIterator<S> for Path {
    fn from_iter<I: IntoIterator<Item = S>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| key.to_string()).collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// Reads a prepared spec as a kind's own type.
pub fn typed<S: DeserializeOwned>(spec: &Spec) -> Result<S, ProviderError> {
    S::deserialize(spec)
        .map_err(|error| ProviderError::rejected(format!("the spec does not fit its kind: {error}")))
}

/// Writes a kind's own type as a spec, without the fields that have no value.
pub fn untyped(fields: impl Serialize) -> Spec {
    let Ok(Value::Object(mut spec)) = serde_json::to_value(fields) else { return Spec::new() };
    spec.retain(|_, value| !value.is_null());
    spec
}

/// Gives a list whose order and repeats mean nothing its one spelling. Unknown members may all differ, and stay.
pub(crate) fn sort_members(members: &mut Vec<Value>) {
    members.sort_by_cached_key(|member| {
        let text = member.to_string();
        (member.is_string().then_some(text.len()), text)
    });
    members.dedup_by(|a, b| a == b && is_known(a));
}

/// The members of a list, with those of the lists in it. Anything else is a list of one.
#[doc(hidden)]
pub fn flatten(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.into_iter().flat_map(flatten).collect(),
        single => vec![single],
    }
}

/// The members of `list`, or none if it is no list.
#[doc(hidden)]
pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
