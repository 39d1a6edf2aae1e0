//! Waits until something that is only read is as wanted.

use std::{sync::Arc, time::Duration};

use drover_core::{
    ErrorClass, Kind, Lookup, Probe, Resource, Spec, prepare,
    text::{suggest, timestamp},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::{Engine, Error, Item, engine::Services, provider::ProviderHandle};

/// Nomad's blocking queries miss a plugin's changes, so a wait reads, and this often.
const PACE: Duration = Duration::from_millis(500);
/// The least that one read gets, however short the wait.
const ONE_READ: Duration = Duration::from_secs(2);

/// What to wait for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Wait {
    /// A kind that is only read, such as `nomad.csi_plugin`.
    pub kind: String,
    /// The resource's ID.
    pub id: String,
    /// The provider's name. Optional while only one has this kind.
    pub provider: Option<String>,
    /// The kind's other fields, as in a manifest.
    pub spec: Spec,
}

impl Engine {
    /// Waits until the resource is as `wait` says, and returns it. The error has its last state.
    pub async fn wait(&self, wait: &Wait) -> Result<Item, Error> {
        let (services, accounts) = (&self.0.services, self.0.services.accounts());
        let meant = accounts
            .handles
            .values()
            .filter(|handle| wait.provider.as_ref().is_none_or(|name| *name == handle.name));
        let offers: Vec<_> = meant.filter_map(|handle| Some((handle, handle.kind(&wait.kind)?))).collect();
        let (name, catalog) = (&wait.kind, &accounts.catalog);
        let (provider, kind) = match offers[..] {
            [only] => only,
            [] => {
                let advice =
                    catalog.advice(name).map_or_else(|| suggest(name, catalog.known_kinds()), str::to_owned);
                return Err(Error::Invalid(format!("no such provider offers `{name}`; {advice}")));
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "several providers offer `{name}`; choose one with `--provider`"
                )));
            }
        };
        let condition =
            kind.condition().ok_or_else(|| Error::Invalid(format!("a {name} cannot be waited for")))?;
        let mut spec = wait.spec.clone();
        spec.insert(condition.id_field().to_owned(), wait.id.clone().into());
        let spec = prepare(&**kind, spec).map_err(|problems| Error::Invalid(problems[0].to_string()))?;
        let resource = services.wait(provider, kind, &spec, |_| {}).await;
        let resource = resource.map_err(|reason| Error::Conflict(services.bus.scrub(reason)))?;
        let mut item = Item::read(&resource, &resource.name);
        (item.provider, item.kind, item.observed_at) =
            (provider.name.clone(), name.clone(), Some(timestamp()));
        item.scrub(&services.bus.redactor);
        Ok(item)
    }
}

impl Services {
    /// Reads until `spec` holds. A refusal ends that at once, and other errors only with the time.
    pub(crate) async fn wait(
        &self,
        provider: &Arc<ProviderHandle>,
        kind: &Arc<dyn Kind>,
        spec: &Spec,
        tell: impl Fn(&str),
    ) -> Result<Resource, String> {
        let condition = kind.condition().ok_or("it cannot be waited for")?;
        let id = spec.get(condition.id_field()).and_then(|id| id.as_str()).unwrap_or_default();
        let (patience, began) = (condition.patience(spec), Instant::now());
        let (mut state, mut told) = (None, String::new());
        loop {
            let read =
                timeout_at(began + patience.max(ONE_READ), provider.read(kind, Probe::new(id, None))).await;
            let trouble = match read {
                Ok(Lookup::Unknown(error))
                    if matches!(error.class, ErrorClass::Denied | ErrorClass::Rejected) =>
                {
                    return Err(error.message);
                }
                Ok(Lookup::Unknown(error)) => Some(error.message),
                Ok(lookup) => {
                    self.cache.see(provider, &kind.schema().kind, id, lookup.clone());
                    state = match (condition.unmet(spec, &lookup), lookup) {
                        (None, Lookup::Present(resource)) => return Ok(resource),
                        (unmet, _) => unmet,
                    };
                    None
                }
                Err(_) => state.is_none().then(|| "there is no answer".to_owned()),
            };
            let latest = match (&state, trouble) {
                (Some(state), Some(trouble)) => format!("{state}; since then, {trouble}"),
                (state, trouble) => trouble.or(state.clone()).unwrap_or_default(),
            };
            if began.elapsed() >= patience {
                let waited = humantime::format_duration(patience);
                return Err(if patience.is_zero() { latest } else { format!("after {waited}, {latest}") });
            }
            if told != latest {
                tell(&latest);
                told = latest;
            }
            tokio::time::sleep(PACE.min(patience.saturating_sub(began.elapsed()))).await;
        }
    }
}
