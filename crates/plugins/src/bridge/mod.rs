//! Plugins under Drover's engine: a provider as a `Provider`, and a pack as a `Policy`.

mod calls;
mod kind;
mod policy;
mod state;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use drover_core::{
    Check, ErrorClass, Kind, Limits, Problem, Provider, ProviderError, Verdict,
    ledger::{Ledger, Tone},
    text::TimeSpan,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::policy::{PolicyConfig, PolicyPack};
use crate::{Failure, Host, LoadedProvider, Request, values, wire::LogRequest};

/// The settings of one Pulumi provider.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PluginConfig {
    /// The plugin's name, which is also what its type tokens start with.
    pub name: String,
    /// That very version. The default is the highest that is stable.
    pub version: Option<String>,
    /// Its executable, or a folder with `PulumiPlugin.yaml`, in place of any search.
    pub path: Option<PathBuf>,
    /// The provider's own settings.
    #[serde(default)]
    pub config: Map<String, Value>,
    /// Variables for its process, which inherits few.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// How long it may take to start. The default is 20 seconds.
    pub start_timeout: Option<TimeSpan>,
    /// How long a call that changes nothing may take. The default is 60 seconds.
    pub request_timeout: Option<TimeSpan>,
    /// How long a create, an update or a delete may take. The default is 30 minutes.
    pub task_timeout: Option<TimeSpan>,
}

impl PluginConfig {
    /// The plugin called `name`, with no settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// What it asks of a host.
    #[doc(hidden)]
    pub fn request(&self) -> Result<Request, Problem> {
        let name = self.name.trim();
        if name.is_empty() || !name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c)) {
            return Err(Problem::new(
                "name",
                format!("`{name}` is no plugin's name"),
                "write it like `random`",
            ));
        }
        let version = self.version.as_deref().map(|text| {
            let parsed = text.trim().trim_start_matches('v').parse();
            parsed.map_err(|_| {
                Problem::new("version", format!("`{text}` is no version"), "write it like `4.18.0`")
            })
        });
        let (usual, or) = (Request::named(name), |given: Option<TimeSpan>, usual: Duration| {
            given.map_or(usual, |span| span.0)
        });
        Ok(Request {
            version: version.transpose()?,
            path: self.path.clone(),
            config: self.config.clone(),
            env: self.env.clone(),
            start_timeout: or(self.start_timeout, usual.start_timeout),
            request_timeout: or(self.request_timeout, usual.request_timeout),
            task_timeout: or(self.task_timeout, usual.task_timeout),
            ..usual
        })
    }
}

/// No call to a plugin is repeated unasked.
fn refusal(failure: Failure) -> ProviderError {
    ProviderError::rejected(failure.message)
}

/// What a provider's kinds share.
struct Shared {
    host: Host,
    request: Request,
    /// It is looked for on first need, so that a missing plugin stops only what uses it.
    plugin: Mutex<Option<LoadedProvider>>,
    ledger: Mutex<Option<Arc<dyn Ledger>>>,
    secrets: tokio::sync::OnceCell<crate::wire::SecretProperties>,
}

impl Shared {
    fn ledger(&self) -> Result<Arc<dyn Ledger>, ProviderError> {
        let ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner).clone();
        ledger.ok_or_else(|| {
            ProviderError::new(ErrorClass::Unavailable, "a plugin's resources need an engine's store")
        })
    }

    fn plugin(&self) -> Result<LoadedProvider, ProviderError> {
        let mut slot = self.plugin.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plugin) = &*slot {
            return Ok(plugin.clone());
        }
        let (plugin, ledger) = (self.host.provider(self.request.clone()).map_err(refusal)?, self.ledger()?);
        plugin.logger().redact_with(ledger.redactor());
        plugin.logger().listen(move |LogRequest { severity, message, urn, ephemeral }| {
            let tone = match severity {
                0 => return,
                _ if *ephemeral => Tone::Progress,
                1 => Tone::Info,
                2 => Tone::Warning,
                _ => Tone::Error,
            };
            ledger.tell(values::subject(urn), tone, message);
        });
        Ok(slot.insert(plugin).clone())
    }
}

/// A Pulumi provider as one of Drover's. Its kinds are the plugin's type tokens.
///
/// What it knows of its resources is in its engine's store, which stays open as long as this does.
pub struct PluginProvider(Arc<Shared>);

impl PluginProvider {
    /// A provider that `host` runs. It starts nothing until it is used.
    pub fn new(host: &Host, config: &PluginConfig) -> Result<Self, Problem> {
        let (plugin, ledger) = Default::default();
        Ok(Self(Arc::new(Shared {
            host: host.clone(),
            request: config.request()?,
            plugin,
            ledger,
            secrets: Default::default(),
        })))
    }
}

#[async_trait]
impl Provider for PluginProvider {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        Vec::new()
    }

    fn kind_named(&self, token: &str) -> Option<Arc<dyn Kind>> {
        let rest = token.strip_prefix(&self.0.request.name)?.strip_prefix(':')?;
        let is_plain =
            token.len() <= 256 && token.bytes().all(|c| c.is_ascii_alphanumeric() || b":/-_.".contains(&c));
        (is_plain && !token.contains("::") && !rest.is_empty() && !rest.ends_with(':'))
            .then(|| Arc::new(kind::Token::new(self.0.clone(), token)) as _)
    }

    fn attach(&self, ledger: Arc<dyn Ledger>) {
        *self.0.ledger.lock().unwrap_or_else(PoisonError::into_inner) = Some(ledger);
        *self.0.plugin.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.task_timeout = limits.task_timeout.max(self.0.request.task_timeout);
        limits
    }

    async fn diagnose(&self) -> Vec<Check> {
        let started = async {
            let plugin = self.0.plugin()?;
            plugin
                .start()
                .await
                .map_err(refusal)
                .map(|()| format!("{} starts, and takes its config", plugin.resolved()))
        };
        vec![started.await.map_or_else(
            |error| Check::new("plugin", Verdict::Failed, error),
            |detail| Check::new("plugin", Verdict::Ok, detail),
        )]
    }
}
