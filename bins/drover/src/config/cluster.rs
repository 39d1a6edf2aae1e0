//! `[kubernetes]`.

use drover_core::Secret;
use drover_kube::Kubernetes;
use drover_plan::Diagnostics;
use serde_json::{Value, json};

use super::{Config, layers, within};

impl Config {
    /// The cloud controllers, if they are turned on.
    pub(crate) fn kubernetes(&self) -> Result<Option<Kubernetes>, Diagnostics> {
        let providers = self.providers.iter().map(|(name, one)| (name.as_str(), &*one.provider));
        let made = self.cluster.as_ref().map(|config| Kubernetes::new(config, providers)).transpose();
        Ok(made.map_err(|problem| self.origins.diagnose(within(&"kubernetes".into(), problem)))?)
    }

    /// The settings of the cloud controllers and of the providers, with the secrets masked.
    pub(crate) fn effective(&self) -> Value {
        let providers = self.providers.iter().map(|(name, one)| {
            let mut settings = one.makings.0[1].clone();
            settings["type"] = one.makings.0[0].clone();
            let secret = settings.as_object_mut().into_iter().flatten().filter(|(key, _)| {
                layers::SECRET_KEYS.iter().chain(&layers::PLUGIN_TABLES).any(|secret| key == secret)
            });
            secret.for_each(|(_, value)| *value = Secret::MASK.into());
            (name, settings)
        });
        json!({"kubernetes": self.cluster, "providers": providers.collect::<Value>()})
    }
}
