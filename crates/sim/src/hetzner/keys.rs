//! SSH keys.

use base64::{Engine, engine::general_purpose::STANDARD};
use md5::{Digest, Md5};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Outcome, Project, Refusal, invalid, not_found, not_unique, query};

impl Project {
    fn check_key_name(&self, name: &Value, own: i64) -> Result<(), Refusal> {
        if name.as_str().is_none_or(str::is_empty) {
            return Err(invalid("name", "missing data for required field"));
        }
        if self.keys.iter().any(|(id, key)| *id != own && key["name"] == *name) {
            return Err(not_unique("name", "SSH key name is already used"));
        }
        Ok(())
    }

    pub(super) fn create_key(&mut self, body: &Value) -> Outcome {
        let text = body["public_key"].as_str().unwrap_or_default();
        let blob = text
            .split(' ')
            .nth(1)
            .and_then(|blob| STANDARD.decode(blob.trim_end()).ok())
            .filter(|blob| !blob.is_empty());
        let blob = blob.ok_or_else(|| invalid("public_key", "not a valid SSH public key"))?;
        let fingerprint =
            Md5::digest(blob).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
        let labels = query::labels(body)?.unwrap_or(json!({}));
        self.check_key_name(&body["name"], 0)?;
        if self.keys.values().any(|key| key["fingerprint"] == fingerprint) {
            return Err(not_unique("public_key", "SSH key with the same fingerprint already exists"));
        }
        let id = self.next_id();
        let key = json!({
            "id": id, "name": body["name"], "public_key": text, "fingerprint": fingerprint, "labels": labels,
            "created": self.clock.rfc3339(Instant::now()),
        });
        self.keys.insert(id, key.clone());
        Ok((201, json!({"ssh_key": key})))
    }

    pub(super) fn update_key(&mut self, id: i64, body: &Value) -> Outcome {
        let mut key = self.keys.get(&id).ok_or_else(|| not_found("ssh_key"))?.clone();
        if let Some(name) = body.get("name") {
            self.check_key_name(name, id)?;
            key["name"] = name.clone();
        }
        query::labels(body)?.into_iter().for_each(|labels| key["labels"] = labels);
        self.keys.insert(id, key.clone());
        Ok((200, json!({"ssh_key": key})))
    }
}
