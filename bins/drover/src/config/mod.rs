//! `drover.toml`, with what the environment adds to it.

pub(crate) mod variables;

use std::{
    collections::BTreeMap,
    path::{Path as FilePath, PathBuf},
    sync::Arc,
};

use drover_actors::StoreOptions;
use drover_core::{
    Address, ErrorClass, Path, Problem, Provider, Redactor, Secret, Shape,
    text::suggest,
    value::{is_known, unknown},
};
use drover_plan::{
    Catalog, Diagnostic, Diagnostics, Location,
    document::{Format, Node, read_text},
    template::substitute,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::variables::{Override, Variables};
use crate::providers::TYPES;

const MAX_BYTES: usize = 1 << 20;
const SECRET_KEYS: [&str; 3] = ["token", "password", "sealing_key"];
const PATH_KEYS: [&str; 2] = ["state_dir", "ca_file"];

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// The folder of the store and the sealing key. The default is `.drover`, beside this file.
    state_dir: Option<PathBuf>,
    /// The store.
    store: Option<StoreSettings>,
    /// The accounts to manage, each under the name by which manifests and records know it.
    #[serde(default)]
    #[expect(dead_code, reason = "each is checked against the schema of its own type")]
    providers: BTreeMap<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct StoreSettings {
    /// Any text of 32 characters or more, to seal stored secrets with in place of a key file.
    sealing_key: Option<Secret>,
}

/// A configuration that has been checked.
pub(crate) struct Config {
    pub(crate) store: StoreOptions,
    pub(crate) providers: BTreeMap<String, Arc<dyn Provider>>,
    origins: Origins,
}

/// Where each setting came from.
struct Origins {
    file: Option<Node>,
    overrides: Vec<Override>,
}

impl Origins {
    fn locate(&self, keys: &[String]) -> Location {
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

    fn diagnose(&self, problem: Problem) -> Diagnostic {
        self.locate(problem.path.keys()).error(problem.message, problem.help)
    }
}

impl Config {
    /// Reads `explicit`, or else `drover.toml` here, or else only the environment. Its secrets go to `redactor`.
    pub(crate) fn load(
        explicit: Option<&FilePath>,
        variables: &Variables,
        redactor: &Redactor,
    ) -> Result<Self, Diagnostics> {
        let path =
            explicit.or(Some(FilePath::new("drover.toml")).filter(|path| path.symlink_metadata().is_ok()));
        let folder = path.and_then(FilePath::parent).unwrap_or(FilePath::new(""));
        let file = path.map(parse).transpose()?;
        let mut tree = file.as_ref().map_or(json!({}), Node::to_value);

        let mut overrides = if file.is_none() { variables::providers(variables) } else { Vec::new() };
        let in_file = tree["providers"].as_object().into_iter().flat_map(Map::keys);
        let names: Vec<String> = in_file.chain(overrides.iter().map(|one| &one.keys[1])).cloned().collect();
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
        Resolver { folder, variables, origins: &origins, problems: &mut problems }
            .resolve(&mut tree, &Path::default());
        let mut tree = layer(tree, &origins.overrides)?;
        note_secrets(&tree, redactor);
        let assembled = assemble(&mut tree, folder, &mut problems);
        match assembled.filter(|_| problems.is_empty()) {
            Some((store, providers)) => Ok(Self { store, providers, origins }),
            None => {
                Err(problems.into_iter().map(|problem| origins.diagnose(problem)).collect::<Vec<_>>().into())
            }
        }
    }

    /// The kinds of the configured providers, with advice for those of the others.
    pub(crate) fn catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        self.providers.iter().for_each(|(name, provider)| catalog.add(name, &**provider));
        for provider in &TYPES {
            let advice = format!(
                "add a provider with `type = \"{}\"` to drover.toml, or with no such file set {}",
                provider.name, provider.advice
            );
            provider.kinds().iter().for_each(|kind| catalog.advise(&kind.schema().kind, &advice));
        }
        catalog
    }

    /// A provider's refusal, placed at the setting that is most likely at fault.
    pub(crate) fn blame(&self, name: &str, error: &drover_core::ProviderError) -> Diagnostic {
        let keys: &[&str] = match error.class {
            ErrorClass::Denied if error.message.contains("certificate") => {
                &["ca_file", "fingerprints", "endpoint"]
            }
            ErrorClass::Denied => &["token", "password"],
            _ => &["endpoint"],
        };
        let at = |key: &str| self.origins.locate(&["providers", name, key].map(str::to_owned));
        let location =
            keys.iter().map(|key| at(key)).find(|location| *location != at("")).unwrap_or_else(|| at(""));
        location.error(format!("provider `{name}`: {error}"), "")
    }
}

/// The JSON Schema of `drover.toml`.
pub(crate) fn json_schema() -> Value {
    let object = |shape: Shape| shape.json_schema()["anyOf"][0].take();
    let provider = TYPES.iter().map(|provider| {
        let mut schema = object((provider.shape)());
        schema["properties"]["type"] = json!({"const": provider.name});
        schema
    });
    let mut schema = object(Shape::of::<Settings>());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["properties"]["providers"]["anyOf"][0]["additionalProperties"] =
        json!({"required": ["type"], "anyOf": provider.collect::<Vec<_>>()});
    schema
}

fn parse(path: &FilePath) -> Result<Node, Diagnostics> {
    let (at, mut errors) = (Location::whole(path.display()), Vec::new());
    let text = read_text(path, MAX_BYTES).map_err(|cause| {
        at.error(format!("cannot read the config: {cause}"), "check `--config` and DROVER_CONFIG")
    })?;
    Node::parse(&text, Format::Toml, &at, &mut errors)
        .filter(|_| errors.is_empty())
        .ok_or_else(|| errors.into())
}

/// Substitutes `${...}` in the file's values, and starts its paths from its folder.
struct Resolver<'a> {
    folder: &'a FilePath,
    variables: &'a Variables,
    origins: &'a Origins,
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
                    Ok(plain) if path.keys().last().is_some_and(|key| PATH_KEYS.contains(&key.as_str())) => {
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
        match value.as_str().filter(|_| SECRET_KEYS.contains(&key.as_str()) && is_known(value)) {
            // A Proxmox token's secret is what follows its ID.
            Some(secret) => [secret, secret.rsplit('=').next().unwrap_or(secret)]
                .into_iter()
                .for_each(|part| redactor.add(part)),
            None => note_secrets(value, redactor),
        }
    }
}

type Providers = BTreeMap<String, Arc<dyn Provider>>;

fn assemble(
    tree: &mut Value,
    folder: &FilePath,
    problems: &mut Vec<Problem>,
) -> Option<(StoreOptions, Providers)> {
    Shape::of::<Settings>().conform(tree, &Path::default(), problems);
    let declared = tree["providers"].as_object().cloned().unwrap_or_default();
    let providers = declared
        .into_iter()
        .filter_map(|(name, settings)| Some((name.clone(), provider(&name, settings, problems)?)))
        .collect();

    let Settings { state_dir, store, .. } = Settings::deserialize(&*tree).ok()?;
    let options = StoreOptions::new(state_dir.unwrap_or_else(|| folder.join(".drover")));
    let Some(key) = store.and_then(|store| store.sealing_key) else { return Some((options, providers)) };
    if key.expose().len() < 32 && is_known(&key.expose().into()) {
        let at: Path = ["store", "sealing_key"].into_iter().collect();
        problems.push(Problem::new(
            at,
            "`sealing_key` is shorter than 32 characters",
            "make one with `openssl rand -hex 32`",
        ));
    }
    Some((options.sealing_key(key), providers))
}

fn provider(name: &str, mut settings: Value, problems: &mut Vec<Problem>) -> Option<Arc<dyn Provider>> {
    let at = Path::from("providers").join(name);
    let named = settings.as_object_mut().and_then(|settings| settings.remove("type"));
    let type_name = named.as_ref().and_then(Value::as_str).unwrap_or_default().trim();
    let Some(provider) = TYPES.iter().find(|provider| provider.name.eq_ignore_ascii_case(type_name)) else {
        let cause = if named.is_none() {
            format!("provider `{name}` has no `type`")
        } else {
            format!("unknown provider type `{type_name}`")
        };
        problems.push(Problem::new(
            at.join("type"),
            cause,
            suggest(type_name, TYPES.iter().map(|provider| provider.name)),
        ));
        return None;
    };
    let before = problems.len();
    (provider.shape)().conform(&mut settings, &at, problems);
    if problems.len() > before || !is_known(&settings) {
        return None;
    }
    let placed = |problem: Problem| {
        problems.push(Problem::new(at.join(problem.path.field()), problem.message, problem.help))
    };
    (provider.build)(&settings).map_err(placed).ok()
}
