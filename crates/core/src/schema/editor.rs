//! JSON Schema for editors. It accepts `${...}` wherever a value may stand.

use serde_json::{Map, Value, json};

use super::{Field, OnChange, Schema, Shape};

impl Schema {
    /// The JSON Schema of this kind's `spec`, for completion and checks in an editor.
    #[doc(hidden)]
    pub fn json_schema(&self) -> Value {
        let mut schema = object(&self.fields);
        schema["description"] = self.description.as_str().into();
        schema
    }
}

impl Shape {
    /// The JSON Schema of this shape.
    #[doc(hidden)]
    pub fn json_schema(&self) -> Value {
        let exact = match self {
            Self::Any => return json!({}),
            Self::Text { choices, .. } if choices.is_empty() => {
                return json!({"type": ["string", "number", "boolean"]});
            }
            Self::Text { choices, .. } => json!({"enum": choices}),
            Self::Duration => return json!({"type": ["string", "integer"]}),
            Self::Bool => json!({"type": "boolean"}),
            Self::Number { whole, min, max } => {
                let mut schema = json!({"type": if *whole { "integer" } else { "number" }});
                for (key, bound) in [("minimum", min), ("maximum", max)] {
                    if let Some(bound) = bound {
                        schema[key] = json!(bound);
                    }
                }
                schema
            }
            Self::List(inner) => {
                let item = inner.json_schema();
                return json!({"anyOf": [{"type": "array", "items": item}, item]});
            }
            Self::Map(inner) => json!({"type": "object", "additionalProperties": inner.json_schema()}),
            Self::Object(fields) => object(fields),
        };
        json!({"anyOf": [exact, {"type": "string", "pattern": "\\$\\{"}]})
    }
}

fn object(fields: &[Field]) -> Value {
    let (mut properties, mut patterns) = (Map::new(), Map::new());
    for field in fields {
        let mut schema = field.shape.json_schema();
        if field.shorthand {
            let short = if matches!(field.shape, Shape::List(_)) {
                json!({"type": ["array", "string"]})
            } else {
                json!({"type": ["string", "number", "boolean"]})
            };
            schema = json!({"anyOf": [schema, short]});
        }
        let effect = match field.on_change {
            OnChange::Replace | OnChange::Birth => " Changing it replaces the resource.",
            OnChange::Update | OnChange::Nothing => "",
        };
        schema["description"] = format!("{}{effect}", field.description).into();
        if let Some(default) = &field.default {
            schema["default"] = default.clone();
        }
        if field.slots.is_some() {
            patterns.insert(format!("^{}[0-9]+$", field.name), schema.clone());
        }
        properties.insert(field.example_name(), schema);
    }
    let required: Vec<&str> = fields.iter().filter(|f| f.required).map(|f| f.name.as_str()).collect();
    json!({
        "type": "object",
        "properties": properties,
        "patternProperties": patterns,
        "required": required,
        "additionalProperties": false,
    })
}
