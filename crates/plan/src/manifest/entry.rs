//! The keys of a manifest and of each entry under `resources`.

use drover_core::{Schema, Shape};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

/// The most resources that one manifest may declare, counts included.
pub(super) const MAX_RESOURCES: usize = 100_000;

/// The top-level keys.
pub(super) const SECTIONS: [&str; 4] = ["stack", "drift", "vars", "resources"];

/// One entry under `resources`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Entry {
    /// The kind of resource, such as `hetzner.server`.
    pub(super) kind: String,
    /// The provider's name in drover.toml. Optional while only one provider has this kind.
    pub(super) provider: Option<String>,
    /// How many to make. Their addresses are `NAME[0]`, `NAME[1]`, and so on.
    #[schemars(range(max = MAX_RESOURCES))]
    pub(super) count: Option<u32>,
    /// Refuse to delete or replace it, even after this line or its declaration is removed. Only `false` lifts that.
    pub(super) protect: Option<bool>,
    /// Resources to apply before this one, besides those that it refers to.
    #[serde(default)]
    pub(super) depends_on: Vec<String>,
    /// Fields, such as `labels` or `net0.tag`, that are set at creation and then left alone.
    #[serde(default)]
    pub(super) ignore_changes: Vec<String>,
    /// Its former address, after a rename.
    pub(super) moved_from: Option<String>,
    /// The provider's ID of an existing resource to take over.
    pub(super) adopt: Option<String>,
    /// The fields of the kind.
    #[expect(dead_code, reason = "here for the schema; each instance evaluates its own")]
    pub(super) spec: Option<Value>,
}

/// The JSON Schema of a manifest that uses `kinds`, for editors.
pub fn json_schema<'a>(kinds: impl IntoIterator<Item = &'a Schema>) -> Value {
    let kinds: Vec<&Schema> = kinds.into_iter().collect();
    let mut entry = Shape::of::<Entry>().json_schema()["anyOf"][0].take();
    entry["properties"]["kind"] = json!({
        "description": "The kind of resource.",
        // The second is a plugin's type token.
        "anyOf": [{"enum": kinds.iter().map(|schema| &schema.kind).collect::<Vec<_>>()}, {"type": "string", "pattern": "^[^:]+:.+$"}],
    });
    let spec_of = |schema: &&Schema| {
        json!({
            "if": {"properties": {"kind": {"const": schema.kind}}, "required": ["kind"]},
            "then": {"properties": {"spec": schema.json_schema()}},
        })
    };
    entry["allOf"] = kinds.iter().map(spec_of).collect();
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Drover manifest",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "$schema": {"type": "string"},
            "stack": {"type": "string", "description": "The name under which these resources are owned."},
            "drift": {"type": "string", "examples": ["report", "revert"], "description": "What a supervisor does about drift: `report` it, or `revert` it."},
            "vars": {"type": "object", "description": "Values for `${var.NAME}`, which `--var` overrides."},
            "resources": {"type": "object", "additionalProperties": entry},
        },
    })
}
