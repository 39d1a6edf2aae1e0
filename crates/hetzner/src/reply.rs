//! Reads a reply's JSON.
//!
//! Each listed server repeats its type's prices and locations. They are two thirds of a listing, and nothing
//! reads them there, so they are stepped over.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const WAY_TO_BULK: &[&str] = &["servers", "server_type"];
const BULK: &[&str] = &["prices", "locations"];

/// The value of `body`, or null if it is not JSON.
pub(crate) fn parse(body: &[u8]) -> Value {
    let mut reader = serde_json::Deserializer::from_slice(body);
    let lean = Lean(WAY_TO_BULK).deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
    lean.or_else(|_| serde_json::from_slice(body)).unwrap_or_default()
}

/// Reads a map, or a list of maps, without the [`BULK`] that lies under these keys. Anything else is an error.
#[derive(Clone, Copy)]
struct Lean(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Lean {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Lean {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = match self.0 {
                [] if BULK.contains(&key.as_str()) => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                [next, rest @ ..] if key == *next => entries.next_value_seed(Self(rest))?,
                _ => entries.next_value()?,
            };
            map.insert(key, value);
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(value: &Value) -> Value {
        parse(value.to_string().as_bytes())
    }

    #[test]
    fn a_listed_server_loses_only_its_types_prices_and_locations() {
        let listing =
            |server_type| json!({"servers": [{"labels": {"prices": "a"}, "server_type": server_type}]});
        let whole = json!({"id": 1, "prices": [{"location": "fsn1"}], "locations": []});
        assert_eq!(read(&listing(whole)), listing(json!({"id": 1})));
    }

    #[test]
    fn any_other_reply_is_read_whole() {
        for reply in
            [json!({"server_type": {"locations": [1]}}), json!({"servers": [1, null]}), json!("text")]
        {
            assert_eq!(read(&reply), reply);
        }
    }

    #[test]
    fn what_is_not_json_is_null() {
        for body in [r#"{"servers": []} and more"#, r#"{"servers": ["#, ""] {
            assert_eq!(parse(body.as_bytes()), Value::Null);
        }
    }
}
