//! `[policies]`, and the providers that are plugins.

use std::{collections::BTreeMap, sync::Arc};

use drover_actors::Builder;
use drover_core::{Path, Problem};
use drover_plugins::{PluginConfig, PluginKind, PolicyConfig, PolicyPack, Request};
use serde::Deserialize;
use serde_json::Value;

use super::{Config, within};
use crate::providers::HOST;

impl Config {
    /// The plugins that it names, each with the table that does.
    pub(crate) fn plugins(&self) -> Vec<(String, PluginKind, Request)> {
        let providers = self.providers.iter().filter(|(_, one)| one.makings.0[0] == "plugin").filter_map(
            |(name, one)| {
                let request = PluginConfig::deserialize(&one.makings.0[1]).ok()?.request().ok()?;
                Some((format!("providers.{name}"), PluginKind::Resource, request))
            },
        );
        providers
            .chain(
                self.policies.iter().map(|(name, request)| {
                    (format!("policies.{name}"), PluginKind::Analyzer, request.clone())
                }),
            )
            .collect()
    }

    pub(super) fn add_policies(&self, builder: Builder) -> Builder {
        self.policies.iter().fold(builder, |builder, (name, request)| {
            builder.policy(name, Arc::new(PolicyPack::new(&HOST, request.clone())))
        })
    }
}

/// A pack whose settings cannot be used is an error, and never a pack that is left out.
pub(super) fn policies(tables: &Value, problems: &mut Vec<Problem>) -> BTreeMap<String, Request> {
    let packs = tables.as_object().into_iter().flatten().filter_map(|(name, settings)| {
        let config = PolicyConfig::deserialize(settings)
            .map_err(|error| Problem::new("path", error.to_string(), "correct this pack's settings"));
        let pack = config.and_then(|config| config.request(name));
        let at = Path::from("policies").join(name);
        let is_told = problems.iter().any(|problem| problem.path.keys().starts_with(at.keys()));
        let request =
            pack.map_err(|problem| problems.extend((!is_told).then(|| within(&at, problem)))).ok()?;
        Some((name.clone(), request))
    });
    packs.collect()
}
