//! `hetzner.ssh_key`.

use std::sync::Arc;

use async_trait::async_trait;
use drover_core::{
    Kind, Lookup, Mark, Next, Page, Path, Probe, Problem, ProviderError, Receipt, Resource, Schema, Spec,
    Step, Update,
    text::is_public_key,
    value::{is_known, typed, untyped},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{Api, decode},
    collection::Collection,
    labels::{self, Labels},
};

/// A public key that new servers can be given.
#[derive(Serialize, Deserialize, JsonSchema)]
struct KeySpec {
    /// The key's name, unique in the project.
    #[schemars(extend("x-unique" = true))]
    name: String,
    /// One public key in OpenSSH form. Its comment does not count as a difference.
    #[schemars(extend("x-change" = "replace"))]
    public_key: String,
    /// Labels. Once declared, the map is managed as a whole.
    #[serde(default)]
    labels: Labels,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct KeyOutputs {
    /// The key's MD5 fingerprint.
    fingerprint: String,
}

pub(crate) struct SshKey {
    keys: Collection,
    schema: Schema,
}

impl SshKey {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        let observe = |item: &Value| observe(item).map_or_else(Lookup::Unknown, Lookup::Present);
        Self {
            keys: Collection::new(api, "ssh_keys", observe),
            schema: Schema::new::<KeySpec, KeyOutputs>("hetzner.ssh_key"),
        }
    }
}

fn observe(item: &Value) -> Result<Resource, ProviderError> {
    let spec: KeySpec = decode(item)?;
    let mut resource = Resource::new(decode::<i64>(&item["id"])?.to_string(), &spec.name, "available");
    resource.spec = untyped(&spec);
    resource.outputs = untyped(decode::<KeyOutputs>(item)?);
    labels::read(&mut resource, spec.labels);
    Ok(resource)
}

/// The key itself, without its type and comment.
fn material(key: Option<&Value>) -> Option<&str> {
    key.filter(|key| is_known(key))?.as_str()?.split_whitespace().nth(1)
}

#[async_trait]
impl Kind for SshKey {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        match (field, value.as_str()) {
            ("labels", _) => labels::check(value),
            ("name", Some("")) => Err(Problem::new(field, "`name` is empty", "give the key a name")),
            ("public_key", Some(key)) if !is_public_key(key) => Err(Problem::new(
                field,
                "`public_key` is not one OpenSSH public key",
                "give the single line of a `.pub` file, such as `${file:id_ed25519.pub}`",
            )),
            _ => Ok(()),
        }
    }

    fn equivalent(&self, path: &Path, declared: &Value, resource: &Resource) -> bool {
        path.field() == "public_key" && material(Some(declared)) == material(resource.spec.get("public_key"))
    }

    fn unique_values(&self, spec: &Spec) -> Vec<(String, String)> {
        let name = spec.get("name").filter(|name| is_known(name)).and_then(Value::as_str);
        let values = [("name", name), ("public_key", material(spec.get("public_key")))];
        values.into_iter().filter_map(|(field, value)| Some((field.to_owned(), value?.to_owned()))).collect()
    }

    async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.keys.list(cursor).await
    }

    async fn read(&self, id: &str) -> Lookup {
        self.keys.read(id).await
    }

    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        self.keys.read_many(probes).await
    }

    async fn find(&self, marks: &[Mark]) -> Result<Page, ProviderError> {
        self.keys.find(marks).await
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let KeySpec { name, public_key, .. } = typed(spec)?;
        Ok(self.keys.create(
            json!({"name": name, "public_key": public_key, "labels": labels::marked(spec, Some(mark))}),
        ))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        Ok(self.keys.relabel(update).map_or(Next::Done, Next::Send))
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        Ok(Next::Send(self.keys.delete(&resource.id)))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        self.keys.send(step).await
    }
}
