//! Servers as a pool's machines.

use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use drover_core::{Machines, ProviderError, Resource, Spec};
use serde_json::Value;

use crate::api::{Api, decode};

#[async_trait]
impl Machines for Api {
    fn name_field(&self) -> &'static str {
        "name"
    }

    async fn size(&self, spec: &Spec) -> Result<(u64, u64), ProviderError> {
        let name = spec.get("server_type").and_then(Value::as_str).unwrap_or_default();
        let entry = self.entry("server_types", name, None).await?;
        Ok((decode::<f64>(&entry["cores"])? as u64, (decode::<f64>(&entry["memory"])? * 1024.0) as u64))
    }

    fn billed_since(&self, server: &Resource) -> Option<u64> {
        let created =
            humantime::parse_rfc3339_weak(&server.private["created"].as_str()?.replace("+00:00", "Z"))
                .ok()?;
        Some(created.duration_since(UNIX_EPOCH).ok()?.as_secs())
    }
}
