//! Servers as a pool's machines.

use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use drover_core::{Machines, Problem, ProviderError, Resource, Spec};
use serde_json::Value;

use crate::api::{Api, decode};

#[async_trait]
impl Machines for Api {
    fn name_field(&self) -> &'static str {
        "name"
    }

    fn summary_fields(&self) -> &'static [&'static str] {
        &["server_type", "location"]
    }

    fn protection_field(&self) -> &'static str {
        "protection"
    }

    fn check_template(&self, spec: &Spec) -> Vec<Problem> {
        match spec.get("volumes") {
            Some(volumes) if !volumes.as_array().is_some_and(Vec::is_empty) => {
                vec![Problem::new("volumes", "only one machine can have these `volumes`", "remove it")]
            }
            _ => Vec::new(),
        }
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
