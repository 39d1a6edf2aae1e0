//! What plans there are, how large they are and what they cost.

use async_trait::async_trait;
use drover_core::{Machines, Proposal, ProviderError, Spec, text::suggest};
use serde_json::Value;

use crate::api::{Api, each};

const HOURS_A_MONTH: f64 = 730.0;
/// For a processor whose name does not say. It is generous, so that a pool orders too few machines rather than too many.
const CORES: u64 = 64;

async fn entry(api: &Api, path: &str, list: &str, key: &str, wanted: &str) -> Result<Value, ProviderError> {
    let entries = api.catalogue(path, list).await?;
    entries.iter().find(|entry| entry[key] == wanted).cloned().ok_or_else(|| {
        let help = suggest(wanted, entries.iter().filter_map(|entry| entry[key].as_str()));
        ProviderError::rejected(format!("`{wanted}` is not among Metal's {}; {help}", list.replace('_', " ")))
    })
}

/// Fails if `proposal` names a plan, a metro or a system that Metal does not have.
pub(crate) async fn vet(api: &Api, proposal: &Proposal) -> Result<(), ProviderError> {
    for (field, path, list, key) in [
        ("plan", "/plans", "plans", "slug"),
        ("metro", "/locations/metros", "metros", "code"),
        ("operating_system", "/operating-systems", "operating_systems", "slug"),
    ] {
        if let Some(wanted) = proposal.text(field) {
            entry(api, path, list, key, wanted).await?;
        }
    }
    Ok(())
}

pub(super) fn monthly(plans: &Value, slug: &Value) -> Option<f64> {
    Some(each(plans).find(|plan| plan["slug"] == *slug)?["pricing"]["hour"].as_f64()? * HOURS_A_MONTH)
}

#[async_trait]
impl Machines for Api {
    fn name_field(&self) -> &'static str {
        "hostname"
    }

    fn summary_fields(&self) -> &'static [&'static str] {
        &["plan", "metro"]
    }

    fn protection_field(&self) -> &'static str {
        "locked"
    }

    async fn size(&self, spec: &Spec) -> Result<(u64, u64), ProviderError> {
        let slug = spec.get("plan").and_then(Value::as_str).unwrap_or_default();
        let plan = entry(self, "/plans", "plans", "slug", slug).await?;
        let cores = each(&plan["specs"]["cpus"]).map(|cpu| {
            let mut words = cpu["type"].as_str().unwrap_or_default().split(' ');
            cpu["count"].as_u64().unwrap_or(1)
                * words.find_map(|word| word.strip_suffix("-Core")?.parse().ok()).unwrap_or(CORES)
        });
        let memory = plan["specs"]["memory"]["total"].as_str().unwrap_or_default();
        let memory = [("GB", 10), ("TB", 20)]
            .iter()
            .find_map(|(unit, shift)| Some(memory.strip_suffix(unit)?.trim().parse::<u64>().ok()? << shift));
        let memory = memory.ok_or_else(|| {
            ProviderError::rejected(format!("Metal does not say how much memory `{slug}` has"))
        })?;
        Ok((cores.sum::<u64>().max(1), memory))
    }
}
