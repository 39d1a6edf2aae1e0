//! The settings as they were given: the file, with its substitutions made and the variables over it.

use std::path::{Path as FilePath, PathBuf};

use drover_core::{
    Address, Path, Problem, Redactor, Secret,
    value::{is_known, unknown},
};
use drover_plan::{
    Diagnostic, Diagnostics, Location,
    document::{Format, Node, read_text},
    template::substitute,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    cloud,
    variables::{self, Override, Variables},
};
use crate::cli::CloudArgs;

const MAX_BYTES: usize = 1 << 20;
pub(super) const SECRET_KEYS: [&str; 5] = ["token", "password", "http_auth", "sealing_key", "bgp_pass"];
/// What a plugin is given. Any key in these is the plugin's own.
pub(super) const PLUGIN_TABLES: [&str; 2] = ["config", "env"];
const PATH_KEYS: [&str; 6] = ["state_dir", "ca_file", "cert_file", "key_file", "kubeconfig", "path"];

/// Where each setting came from.
pub(super) struct Origins {
    file: Option<Node>,
    overrides: Vec<Override>,
}

impl Origins {
    pub(super) fn locate(&self, keys: &[String]) -> Location {
        let variable = |sets: fn(&[String], &[String]) -> bool| {
            self.overrides.iter().rev().find(|one| sets(&one.keys, keys))
        };
        match (variable(|set, keys| keys.starts_with(set)), &self.file) {
            (Some(exact), _) => Location::whole(&exact.variable),
            (None, Some(file)) => file.locate(keys).clone(),
            (None, None) => Location::whole(
                variable(|set, keys| set.get(..2) == keys.get(..2))
                    .map_or("environment", |near| &near.variable),
            ),
        }
    }

    pub(super) fn diagnose(&self, problem: Problem) -> Diagnostic {
        self.locate(problem.path.keys()).error(problem.message, problem.help)
    }
}

/// Settings that are not checked yet. That is enough to find a supervisor, whose caller needs none
/// of the providers' secrets.
pub(crate) struct Layers {
    pub(super) tree: Value,
    pub(super) origins: Origins,
    pub(super) problems: Vec<Problem>,
    default_state_dir: PathBuf,
}

/// `explicit`, or else `drover.toml` here, or else none.
fn path(explicit: Option<&FilePath>) -> Option<&FilePath> {
    explicit.or(Some(FilePath::new("drover.toml")).filter(|path| path.symlink_metadata().is_ok()))
}

fn folder(explicit: Option<&FilePath>) -> &FilePath {
    explicit.and_then(FilePath::parent).unwrap_or(FilePath::new(""))
}

/// The state folder unless the file says otherwise.
pub(crate) fn default_state_dir(explicit: Option<&FilePath>) -> PathBuf {
    folder(explicit).join(".drover")
}

impl Layers {
    /// Reads `explicit`, or else `drover.toml` here, or else only the environment. Its secrets go to `redactor`.
    pub(crate) fn read(
        explicit: Option<&FilePath>,
        variables: &Variables,
        redactor: &Redactor,
    ) -> Result<Self, Diagnostics> {
        Self::with_cloud(explicit, &CloudArgs::default(), variables, redactor)
    }

    /// As [`Layers::read`], with what `run`'s Kubernetes flags add.
    pub(crate) fn with_cloud(
        explicit: Option<&FilePath>,
        cloud: &CloudArgs,
        variables: &Variables,
        redactor: &Redactor,
    ) -> Result<Self, Diagnostics> {
        let read = |path| parse(path, Format::Toml, "check `--config` and DROVER_CONFIG");
        let (file, folder) = (path(explicit).map(read).transpose()?, folder(explicit));
        let mut tree = file.as_ref().map_or(json!({}), Node::to_value);

        let mut overrides = if file.is_none() { variables::providers(variables) } else { Vec::new() };
        let is_cloud = cloud::is_on(cloud, &tree, variables);
        if is_cloud {
            overrides.extend(cloud::overrides(cloud, &tree, variables)?);
        }
        let in_file = tree["providers"].as_object().into_iter().flat_map(Map::keys);
        let added = overrides.iter().filter(|one| one.keys[0] == "providers").map(|one| &one.keys[1]);
        let names: Vec<String> = in_file.chain(added).cloned().collect();
        overrides.extend(variables::overrides(variables, &names));
        let origins = Origins { file, overrides };

        let mut problems = Vec::new();
        for name in
            names.iter().filter(|name| !name.parse::<Address>().is_ok_and(|name| name.index().is_none()))
        {
            let at: Path = ["providers", name].into_iter().collect();
            problems.push(Problem::new(
                at,
                format!("`{name}` cannot be a provider's name"),
                "use letters, digits, `-` and `_`",
            ));
        }
        Resolver { folder, variables, origins: &origins, redactor, problems: &mut problems }
            .resolve(&mut tree, &Path::default());
        let mut tree = layer(tree, &origins.overrides)?;
        if is_cloud {
            cloud::complete(&mut tree);
        }
        note_secrets(&tree, redactor);
        Ok(Self { tree, origins, problems, default_state_dir: default_state_dir(explicit) })
    }

    /// `None` if it is given, but not in a way that can be used.
    pub(crate) fn state_dir(&self) -> Option<PathBuf> {
        match self.tree.get("state_dir").or(self.tree.get("state-dir")) {
            Some(given) => text(given).map(PathBuf::from),
            None => Some(self.default_state_dir.clone()),
        }
    }

    pub(crate) fn api_token(&self) -> Option<Secret> {
        text(&self.tree["api"]["token"]).map(Secret::from)
    }
}

fn text(value: &Value) -> Option<String> {
    drover_core::value::scalar_text(value).filter(|_| is_known(value)).map(|text| text.trim().to_owned())
}

pub(super) fn parse(path: &FilePath, format: Format, help: &str) -> Result<Node, Diagnostics> {
    let (at, mut errors) = (Location::whole(path.display()), Vec::new());
    let text = read_text(path, MAX_BYTES)
        .map_err(|cause| at.error(format!("cannot read the config: {cause}"), help))?;
    Node::parse(&text, format, &at, &mut errors).filter(|_| errors.is_empty()).ok_or_else(|| errors.into())
}

/// Substitutes `${...}` in the file's values, and starts its paths from its folder.
struct Resolver<'a> {
    folder: &'a FilePath,
    variables: &'a Variables,
    origins: &'a Origins,
    redactor: &'a Redactor,
    problems: &'a mut Vec<Problem>,
}

impl Resolver<'_> {
    fn resolve(&mut self, value: &mut Value, path: &Path) {
        match value {
            _ if self.origins.overrides.iter().any(|one| one.keys == path.keys()) => {}
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| self.resolve(item, &path.join(key))),
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, item)| self.resolve(item, &path.join(index)))
            }
            Value::String(text) => {
                match substitute(text, self.folder, &|name| self.variables.get(name).cloned()) {
                    Ok(plain)
                        if path.keys().get(2).is_some_and(|key| PLUGIN_TABLES.contains(&key.as_str())) =>
                    {
                        let key = path.keys().last().map(|key| key.to_lowercase()).unwrap_or_default();
                        let is_credential =
                            ["token", "secret", "password", "key"].iter().any(|word| key.ends_with(word));
                        if is_credential || text.contains("${env:") || text.contains("${file:") {
                            self.redactor.add(&plain);
                        }
                        *text = plain;
                    }
                    Ok(plain)
                        if path
                            .keys()
                            .last()
                            .filter(|_| path.keys().len() <= 3)
                            .is_some_and(|key| PATH_KEYS.contains(&&*key.replace('-', "_"))) =>
                    {
                        *text = self.folder.join(plain.trim()).to_string_lossy().into_owned();
                    }
                    Ok(plain) => *text = plain,
                    Err((message, help)) => {
                        self.problems.push(Problem::new(path.clone(), message, help));
                        *value = unknown();
                    }
                }
            }
            _ => {}
        }
    }
}

/// The file's settings with the variables' over them.
fn layer(tree: Value, overrides: &[Override]) -> Result<Value, Diagnostic> {
    let mut builder = config::Config::builder();
    let failed = |at: &str, error: config::ConfigError| {
        Location::whole(at).error(format!("this setting cannot be used: {error}"), "")
    };
    for (key, value) in tree.as_object().into_iter().flatten() {
        builder = config::Value::deserialize(value)
            .map_err(|error| config::ConfigError::Message(error.to_string()))
            .and_then(|value| builder.set_default(key, value))
            .map_err(|error| failed(key, error))?;
    }
    for Override { variable, keys, value } in overrides {
        builder =
            builder.set_override(keys.join("."), value.as_str()).map_err(|error| failed(variable, error))?;
    }
    builder.build().and_then(config::Config::try_deserialize).map_err(|error| failed("config", error))
}

fn note_secrets(tree: &Value, redactor: &Redactor) {
    for (key, value) in tree.as_object().into_iter().flatten() {
        match value.as_str().filter(|_| SECRET_KEYS.contains(&&*key.replace('-', "_")) && is_known(value)) {
            // A Proxmox token's secret is what follows its ID.
            Some(secret) => [secret, secret.rsplit('=').next().unwrap_or(secret)]
                .into_iter()
                .for_each(|part| redactor.add(part)),
            None => note_secrets(value, redactor),
        }
    }
}
