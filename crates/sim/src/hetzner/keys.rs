//! SSH keys.

use base64::{Engine, engine::general_purpose::STANDARD};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::{Project, Refusal, invalid, not_unique};

impl Project {
    pub(super) fn create_key(&mut self, body: &Value) -> Result<(i64, Value), Refusal> {
        let text = body["public_key"].as_str().unwrap_or_default();
        let blob = text
            .split(' ')
            .nth(1)
            .and_then(|blob| STANDARD.decode(blob.trim_end()).ok())
            .filter(|blob| !blob.is_empty());
        let blob = blob.ok_or_else(|| invalid("public_key", "not a valid SSH public key"))?;
        let fingerprint =
            Md5::digest(blob).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
        if self.all("ssh_keys").any(|key| key["fingerprint"] == fingerprint) {
            return Err(not_unique("public_key", "SSH key with the same fingerprint already exists"));
        }
        Ok((self.add("ssh_keys", body, json!({"public_key": text, "fingerprint": fingerprint})), json!({})))
    }
}
