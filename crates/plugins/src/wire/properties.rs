//! `google.protobuf.Struct`, as JSON.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
};

use bytes::{Buf, BufMut};
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A resource's inputs or outputs, with secrets and unknowns as the protocol spells them.
///
/// Numbers travel as doubles. A whole one comes back as an integer, and one past 2^53 rounded.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Properties(pub Map<String, Value>);

/// The values may be secret.
impl std::fmt::Debug for Properties {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Deref for Properties {
    type Target = Map<String, Value>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Properties {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

#[derive(Clone, PartialEq, Message)]
struct Struct {
    #[prost(btree_map = "string, message", tag = 1)]
    fields: BTreeMap<String, Item>,
}

#[derive(Clone, PartialEq, Message)]
struct List {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Item>,
}

#[derive(Clone, PartialEq, Message)]
struct Item {
    #[prost(oneof = "Sort", tags = "1, 2, 3, 4, 5, 6")]
    sort: Option<Sort>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Sort {
    #[prost(int32, tag = 1)]
    Null(i32),
    #[prost(double, tag = 2)]
    Number(f64),
    #[prost(string, tag = 3)]
    Text(String),
    #[prost(bool, tag = 4)]
    Bool(bool),
    #[prost(message, tag = 5)]
    Struct(Struct),
    #[prost(message, tag = 6)]
    List(List),
}

fn pack(map: &Map<String, Value>) -> Struct {
    fn item(value: &Value) -> Item {
        let sort = match value {
            Value::Null => Sort::Null(0),
            Value::Bool(flag) => Sort::Bool(*flag),
            Value::Number(number) => Sort::Number(number.as_f64().unwrap_or_default()),
            Value::String(text) => Sort::Text(text.clone()),
            Value::Array(items) => Sort::List(List { values: items.iter().map(item).collect() }),
            Value::Object(map) => Sort::Struct(pack(map)),
        };
        Item { sort: Some(sort) }
    }
    Struct { fields: map.iter().map(|(key, value)| (key.clone(), item(value))).collect() }
}

fn unpack(packed: Struct) -> Map<String, Value> {
    fn value(item: Item) -> Value {
        match item.sort {
            None | Some(Sort::Null(_)) => Value::Null,
            Some(Sort::Bool(flag)) => flag.into(),
            Some(Sort::Number(number)) if number.fract() == 0.0 && number.abs() <= 2f64.powi(53) => {
                (number as i64).into()
            }
            Some(Sort::Number(number)) => number.into(),
            Some(Sort::Text(text)) => text.into(),
            Some(Sort::List(list)) => list.values.into_iter().map(value).collect(),
            Some(Sort::Struct(inner)) => unpack(inner).into(),
        }
    }
    packed.fields.into_iter().map(|(key, item)| (key, value(item))).collect()
}

impl Message for Properties {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        pack(self).encode_raw(buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut one = Struct::default();
        one.merge_field(tag, wire_type, buffer, context)?;
        self.0.extend(unpack(one));
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        pack(self).encoded_len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
