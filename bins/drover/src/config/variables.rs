//! Settings that come from the environment.

use std::collections::BTreeMap;

use crate::providers::TYPES;

/// The variables that a command sees.
pub(crate) type Variables = BTreeMap<String, String>;

pub(crate) fn of_process() -> Variables {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// One key set by one variable.
pub(super) struct Override {
    pub(super) variable: String,
    pub(super) keys: Vec<String>,
    pub(super) value: String,
}

/// Providers as the variables of their own tools describe them, each named after its type.
pub(super) fn providers(variables: &Variables) -> Vec<Override> {
    let get = |name: &str| variables.get(name).filter(|value| !value.trim().is_empty());
    let mut overrides = Vec::new();
    for provider in TYPES {
        let mut settings: BTreeMap<&str, (&str, String)> = BTreeMap::new();
        for (variable, key) in provider.variables {
            let value = match (*variable, get(variable), get("PROXMOX_USERNAME")) {
                // This pair splits a token into its ID and its secret.
                ("PROXMOX_TOKEN", Some(secret), Some(id)) if !secret.contains('!') => {
                    format!("{}={}", id.trim(), secret.trim())
                }
                (_, Some(value), _) => value.clone(),
                _ => continue,
            };
            settings.entry(key).or_insert((variable, value));
        }
        if settings.contains_key("token") {
            settings.retain(|key, _| !["username", "password"].contains(key));
        }
        let Some((variable, _)) = provider.essential.iter().find_map(|key| settings.get(key)) else {
            if let Some((variable, _)) = settings.get("endpoint") {
                tracing::warn!(
                    "{variable} is set with no credentials, so it is not used; set {}",
                    provider.advice
                );
            }
            continue;
        };
        settings.insert("type", (variable, provider.name.to_owned()));
        overrides.extend(settings.into_iter().map(|(key, (variable, value))| Override {
            variable: variable.to_owned(),
            keys: ["providers", provider.name, key].map(str::to_owned).into(),
            value,
        }));
    }
    overrides
}

/// What `DROVER_...` variables set. `__` always separates keys, and `_` will do where it is clear.
/// Other names with the prefix are the user's own, such as one that `${env:...}` reads.
pub(super) fn overrides(variables: &Variables, providers: &[String]) -> Vec<Override> {
    let keys = |name: &str| -> Option<Vec<String>> {
        let name = name
            .strip_prefix("DROVER_")
            .filter(|name| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_'))?;
        let (name, flat) = (name.to_lowercase(), name.to_lowercase().replace("__", "_"));
        let of_provider = |provider: &String| {
            let key =
                flat.strip_prefix(&format!("providers_{}_", provider.to_lowercase().replace('-', "_")))?;
            let keys = key.strip_prefix("discovery_").map_or(vec![key], |key| vec!["discovery", key]);
            Some(["providers", provider].into_iter().chain(keys).map(str::to_owned).collect::<Vec<_>>())
        };
        match flat.split_once('_').filter(|(section, _)| ["store", "api", "kubernetes"].contains(section)) {
            Some((section, key)) => Some(vec![section.to_owned(), key.to_owned()]),
            None if flat == "state_dir" => Some(vec![flat]),
            None => {
                (providers.iter().filter_map(of_provider).max_by_key(|keys| keys[1].len())).or_else(|| {
                    name.starts_with("providers__").then(|| name.split("__").map(str::to_owned).collect())
                })
            }
        }
    };
    let set = variables.iter().filter(|(_, value)| !value.is_empty());
    set.filter_map(|(name, value)| {
        Some(Override { variable: name.clone(), keys: keys(name)?, value: value.clone() })
    })
    .collect()
}
