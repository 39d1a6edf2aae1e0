//! `hetzner.ssh_key`.

use drover_core::{
    Path, Problem, ProviderError, Resource, Schema, Spec,
    text::is_public_key,
    value::{is_known, untyped},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{api::decode, kind::Rules, labels::Labels};

/// A public key that new servers can be given.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(super) struct SshKey {
    /// Its name, unique in the project.
    name: String,
    /// One public key in OpenSSH form, unique in the project. Its comment does not count as a difference.
    #[schemars(extend("x-change" = "replace"))]
    public_key: String,
    /// Labels. Once declared, the map is managed as a whole. The prefix `drover/` is reserved.
    #[serde(default)]
    labels: Labels,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Outputs {
    /// The key's MD5 fingerprint.
    #[schemars(extend("x-follows" = ["public_key"]))]
    fingerprint: String,
}

/// The key itself, without its type and comment.
fn material(key: Option<&Value>) -> Option<&str> {
    key.filter(|key| is_known(key))?.as_str()?.split_whitespace().nth(1)
}

impl Rules for SshKey {
    const PLURAL: &'static str = "ssh_keys";

    fn schema() -> Schema {
        Schema::new::<Self, Outputs>("hetzner.ssh_key")
    }

    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError> {
        resource.spec = untyped(json!({"public_key": decode::<String>(&item["public_key"])?}));
        resource.outputs = untyped(decode::<Outputs>(item)?);
        Ok(())
    }

    fn create(spec: &Spec) -> Result<Value, ProviderError> {
        Ok(json!({"public_key": spec.get("public_key")}))
    }

    fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
        if field == "public_key" && !value.as_str().is_some_and(is_public_key) {
            let help = "give the single line of a `.pub` file, such as `${file:id_ed25519.pub}`";
            return Err(Problem::new(field, "`public_key` is not one OpenSSH public key", help));
        }
        Ok(())
    }

    fn equivalent(path: &Path, declared: &Value, resource: &Resource) -> bool {
        path.field() == "public_key" && material(Some(declared)) == material(resource.spec.get("public_key"))
    }

    fn unique_values(spec: &Spec) -> Vec<(String, String)> {
        material(spec.get("public_key"))
            .map(|key| ("public_key".to_owned(), key.to_owned()))
            .into_iter()
            .collect()
    }
}
