//! Turns the JSON Schema that `schemars` derives into a [`Shape`].

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use super::{Field, OnChange, Shape};

pub(super) fn describe<T: JsonSchema>() -> (String, Shape) {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    (description(&schema), shape(&schema))
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| item.as_str().map(str::to_owned)).collect()
}

fn shape(schema: &Value) -> Shape {
    // `Option<T>` is `T` or null, and null is how an absent field is written.
    if let Some(inner) = schema["anyOf"].as_array().and_then(|any| any.iter().find(|s| s["type"] != "null")) {
        return shape(inner);
    }
    let names = strings(&schema["type"]);
    let name = schema["type"].as_str().or_else(|| names.iter().map(String::as_str).find(|t| *t != "null"));
    match name {
        Some("boolean") => Shape::Bool,
        Some("string") if schema["format"] == "duration" => Shape::Duration,
        Some("string") => Shape::Text {
            choices: strings(&schema["enum"]),
            max_bytes: schema["maxLength"].as_u64().map(|max| max as usize),
            verbatim: schema["x-verbatim"] == true,
        },
        Some(name @ ("integer" | "number")) => Shape::Number {
            whole: name == "integer",
            min: schema["minimum"].as_f64(),
            max: schema["maximum"].as_f64().or((schema["format"] == "uint32").then_some(u32::MAX.into())),
        },
        Some("array") => Shape::List(Box::new(shape(&schema["items"]))),
        Some("object") if schema["properties"].is_object() => Shape::Object(fields(schema)),
        Some("object") => Shape::Map(Box::new(shape(&schema["additionalProperties"]))),
        _ => Shape::Any,
    }
}

fn fields(schema: &Value) -> Vec<Field> {
    let required = strings(&schema["required"]);
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .map(|(name, property)| Field {
            name: name.clone(),
            description: description(property),
            shape: shape(property),
            required: required.contains(name),
            default: property.get("default").filter(|default| !default.is_null()).cloned(),
            on_change: match property["x-change"].as_str() {
                Some("replace") => OnChange::Replace,
                Some("birth") => OnChange::Birth,
                Some("nothing") => OnChange::Nothing,
                _ => OnChange::Update,
            },
            sensitive: property["x-sensitive"] == true,
            unique: property["x-unique"] == true,
            assumed: property["x-assumed"] == true,
            needed: match &property["x-needed"] {
                Value::Null => Vec::new(),
                other => [name.as_str()].into_iter().chain(other.as_str()).map(str::to_owned).collect(),
            },
            set: property["x-set"] == true || property["x-shared"] == true,
            shared: property["x-shared"] == true,
            refers: property["x-refers"].as_str().map(str::to_owned),
            kept: property["x-kept"] == true,
            shorthand: property["x-shorthand"] == true,
            slots: property["x-slots"].as_u64().map(|slots| slots as u32),
            follows: strings(&property["x-follows"]),
        })
        .collect()
}
