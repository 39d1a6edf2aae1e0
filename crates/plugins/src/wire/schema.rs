//! What a package's schema says about secrets.
//!
//! Pulumi's generated SDKs mark these properties before a provider sees them, so a provider need not.

use std::collections::{HashMap, HashSet};

use drover_core::{Spec, ledger::Ledger};
use serde::Deserialize;

use super::GetSchemaRequest;
use crate::{LoadedProvider, ResourceProvider, failure::optional, values};

/// A schema can have tens of megabytes, of which these structs keep little.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Package {
    resources: HashMap<String, Object>,
    types: HashMap<String, Object>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    properties: HashMap<String, Property>,
    input_properties: HashMap<String, Property>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Property {
    secret: bool,
    #[serde(rename = "$ref")]
    reference: String,
    items: Option<Box<Property>>,
    additional_properties: Option<Box<Property>>,
}

impl Property {
    /// Whether it is secret, or is made of one of `types`.
    fn holds_secret(&self, types: &HashSet<&str>) -> bool {
        let name = self.reference.strip_prefix("#/types/").map(|name| name.replace("%2F", "/"));
        self.secret
            || name.is_some_and(|name| types.contains(name.as_str()))
            || self.items.iter().chain(&self.additional_properties).any(|inner| inner.holds_secret(types))
    }
}

#[derive(Default)]
struct Names {
    /// The properties that are secret as a whole.
    whole: HashSet<String>,
    /// Those, and the ones that have a secret property inside.
    all: HashSet<String>,
}

/// The inputs and outputs that hold secrets, by type token.
#[derive(Default)]
pub(crate) struct SecretProperties(HashMap<String, Names>);

impl SecretProperties {
    /// Asks `plugin` for its schema. Without one, only the values that it marks are secret.
    pub(crate) async fn fetch(plugin: &LoadedProvider) -> Self {
        let parsed = match optional(plugin.get_schema(GetSchemaRequest::default()).await) {
            Ok(Some(reply)) if !reply.schema.is_empty() => {
                Self::parse(&reply.schema).map_err(|e| e.to_string())
            }
            Ok(_) => Ok(Self::default()),
            Err(failure) => Err(failure.message),
        };
        parsed.unwrap_or_else(|cause| {
            tracing::warn!(
                "a plugin's schema cannot be read, so only the values that it marks are secret: {cause}"
            );
            Self::default()
        })
    }

    fn parse(schema: &str) -> serde_json::Result<Self> {
        let package: Package = serde_json::from_str(schema)?;
        // Types refer to each other, in cycles too, so this goes round until it finds no more.
        let mut types = HashSet::new();
        loop {
            let known = types.len();
            for (name, object) in &package.types {
                if object.properties.values().any(|property| property.holds_secret(&types)) {
                    types.insert(name.as_str());
                }
            }
            if types.len() == known {
                break;
            }
        }
        let mut kinds: HashMap<String, Names> = HashMap::new();
        for (token, resource) in &package.resources {
            for (name, property) in resource.properties.iter().chain(&resource.input_properties) {
                if property.holds_secret(&types) {
                    let names = kinds.entry(token.clone()).or_default();
                    names.all.insert(name.clone());
                    names.whole.extend(property.secret.then(|| name.clone()));
                }
            }
        }
        Ok(Self(kinds))
    }

    /// Masks the secret ones among `properties` of a `kind` from now on, and returns their names.
    pub(crate) fn conceal(&self, kind: &str, properties: &Spec, ledger: &dyn Ledger) -> Vec<String> {
        let Some(names) = self.0.get(kind) else { return Vec::new() };
        for (name, value) in properties {
            if names.whole.contains(name) && drover_core::value::is_known(value) {
                values::texts(value, true, &mut |text, _| ledger.conceal(text));
            }
        }
        properties.keys().filter(|name| names.all.contains(*name)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_found_through_lists_and_types_that_refer_to_each_other() {
        let schema = json!({
            "types": {
                "db:index/user:User": {"properties": {"login": {"$ref": "#/types/db:index:Login"}}},
                "db:index:Login": {"properties": {"key": {"secret": true}, "user": {"$ref": "#/types/db:index/user:User"}}},
            },
            "resources": {"db:index:Server": {
                "inputProperties": {"name": {"type": "string"}, "users": {"items": {"$ref": "#/types/db:index%2Fuser:User"}}},
                "properties": {"url": {"secret": true}},
            }},
        });
        let names = &SecretProperties::parse(&schema.to_string()).unwrap().0["db:index:Server"];
        assert_eq!(names.all, ["users".to_owned(), "url".to_owned()].into());
        assert_eq!(names.whole, ["url".to_owned()].into());
    }
}
