//! A policy pack as a policy.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use async_trait::async_trait;
use drover_core::{
    Problem, ProviderError,
    policy::{Policy, Subject, Violation},
    text::TimeSpan,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{PluginConfig, refusal};
use crate::{
    Analyzer, Host, LoadedAnalyzer, Request,
    failure::optional,
    values,
    wire::{AnalyzeRequest, AnalyzeResponse, AnalyzeStackRequest, AnalyzerResource, AnalyzerResourceOptions},
};

/// The settings of one policy pack.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyConfig {
    /// Its folder, which has `PulumiPolicy.yaml`, or an executable that starts it.
    pub path: Option<PathBuf>,
    /// The name of an installed analyzer, if there is no `path`. The default is the pack's own name here.
    pub name: Option<String>,
    /// That one's version.
    pub version: Option<String>,
    /// By policy, or under `all`: a level, or a table of its settings and `enforcementLevel`.
    #[serde(default)]
    pub config: Map<String, Value>,
    /// Variables for its process, which inherits few.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// How long it may take to start. The default is 20 seconds.
    pub start_timeout: Option<TimeSpan>,
    /// How long it may take over one resource. The default is 60 seconds.
    pub request_timeout: Option<TimeSpan>,
}

impl PolicyConfig {
    /// What it asks of a host, for the pack called `pack`.
    pub fn request(&self, pack: &str) -> Result<Request, Problem> {
        let Self { path, name, version, config, env, start_timeout, request_timeout } = self.clone();
        PluginConfig {
            name: name.unwrap_or(pack.to_owned()),
            version,
            path,
            config,
            env,
            start_timeout,
            request_timeout,
            task_timeout: None,
        }
        .request()
    }
}

/// A Pulumi policy pack, for all of Drover's kinds. A resource's type is its kind, and its name its address.
pub struct PolicyPack {
    host: Host,
    request: Request,
    /// It is looked for on first need. One that is missing denies.
    analyzer: Mutex<Option<LoadedAnalyzer>>,
}

fn request(subject: &Subject) -> AnalyzeRequest {
    let name = subject.part.iter().fold(subject.address.to_string(), |name, part| format!("{name}.{part}"));
    AnalyzeRequest {
        urn: values::urn(subject.stack.as_str(), &subject.kind, &name),
        name,
        r#type: subject.kind.clone(),
        properties: values::encode(&subject.spec, |_| false),
        // A Node pack fails without them.
        options: Some(AnalyzerResourceOptions { protect: subject.protect }),
    }
}

/// What a remediation should have mended, and has not, blocks too.
fn violations(reply: AnalyzeResponse) -> Vec<Violation> {
    let live = reply.diagnostics.into_iter().filter(|one| one.enforcement_level != 2);
    live.map(|one| {
        let text = if one.message.is_empty() { one.description } else { one.message };
        Violation::new(
            one.policy_name,
            text.split_whitespace().collect::<Vec<_>>().join(" "),
            one.enforcement_level != 0,
        )
    })
    .collect()
}

impl PolicyPack {
    /// The pack that `host` loads for `request`. It starts nothing until it is used.
    pub fn new(host: &Host, request: Request) -> Self {
        Self { host: host.clone(), request, analyzer: Mutex::default() }
    }

    /// The analyzer behind it.
    fn analyzer(&self) -> Result<LoadedAnalyzer, ProviderError> {
        let mut slot = self.analyzer.lock().unwrap_or_else(PoisonError::into_inner);
        let analyzer =
            slot.take().map_or_else(|| self.host.analyzer(self.request.clone()), Ok).map_err(refusal)?;
        Ok(slot.insert(analyzer).clone())
    }
}

#[async_trait]
impl Policy for PolicyPack {
    async fn remediate(&self, subject: &mut Subject) -> Result<Vec<Violation>, ProviderError> {
        let reply = optional(self.analyzer()?.remediate(request(subject)).await).map_err(refusal)?;
        let done = reply.unwrap_or_default().remediations.into_iter().filter_map(|one| {
            if !one.diagnostic.is_empty() {
                return Some(Violation::new(one.policy_name, one.diagnostic, false));
            }
            let old = std::mem::replace(&mut subject.spec, values::decode(&one.properties));
            (old != subject.spec)
                .then(|| Violation::new(one.policy_name, format!("remediated: {}", one.description), false))
        });
        Ok(done.collect())
    }

    async fn analyze(&self, subject: &Subject) -> Result<Vec<Violation>, ProviderError> {
        self.analyzer()?.analyze(request(subject)).await.map(violations).map_err(refusal)
    }

    async fn analyze_stack(&self, subjects: &[Subject]) -> Result<Vec<Violation>, ProviderError> {
        let resource = |AnalyzeRequest { r#type, properties, urn, name, options }| AnalyzerResource {
            r#type,
            properties,
            urn,
            name,
            options,
        };
        let stack = AnalyzeStackRequest { resources: subjects.iter().map(request).map(resource).collect() };
        Ok(optional(self.analyzer()?.analyze_stack(stack).await)
            .map_err(refusal)?
            .map(violations)
            .unwrap_or_default())
    }
}
