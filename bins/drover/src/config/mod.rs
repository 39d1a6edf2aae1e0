//! `drover.toml`, with what the environment adds to it.

mod cloud;
#[cfg(feature = "kubernetes")]
mod cluster;
mod discovery;
pub(crate) mod layers;
#[cfg(feature = "plugins")]
mod plugins;
mod store;
pub(crate) mod variables;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use drover_actors::{Account, BUILT_IN, Builder, Controller, Engine, Store, StoreOptions};
use drover_api::{ApiConfig, Tcp};
use drover_core::{ErrorClass, Path, Problem, Provider, Shape, text::suggest, value::is_known};
use drover_plan::{Catalog, Diagnostic, Diagnostics};
use drover_pools::Pools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{
    discovery::DiscoverySettings,
    layers::{Layers, Origins},
};
use crate::providers::TYPES;

#[derive(JsonSchema)]
#[expect(dead_code, reason = "each part is read on its own, so that one's errors hide no other's")]
struct Settings {
    /// The folder of the store, the sealing key and the local socket. The default is `.drover`, beside this file.
    state_dir: Option<PathBuf>,
    /// The store.
    store: Option<store::StoreSettings>,
    /// The supervisor's HTTP API and web page.
    api: Option<ApiConfig>,
    /// The accounts to manage, each under the name by which manifests and records know it.
    providers: Option<BTreeMap<String, Value>>,
    /// The policy packs that every declared resource has to pass, each under a name.
    #[cfg(feature = "plugins")]
    policies: Option<BTreeMap<String, drover_plugins::PolicyConfig>>,
    /// Makes the supervisor a Kubernetes cluster's cloud controller.
    #[cfg(feature = "kubernetes")]
    kubernetes: Option<drover_kube::KubernetesConfig>,
}

/// A configuration that has been checked.
pub(crate) struct Config {
    pub(crate) store: StoreOptions,
    /// Only a supervisor needs this, so its errors stop no other command.
    pub(crate) api: Result<Option<Tcp>, Diagnostics>,
    #[cfg(feature = "kubernetes")]
    cluster: Option<drover_kube::KubernetesConfig>,
    /// What each pack's settings ask for.
    #[cfg(feature = "plugins")]
    pub(crate) policies: BTreeMap<String, drover_plugins::Request>,
    /// The tables that only a restart takes up.
    pub(crate) fixed: [(&'static str, Value); 4],
    providers: BTreeMap<String, Configured>,
    origins: Origins,
}

struct Configured {
    provider: Arc<dyn Provider>,
    account: Account,
    /// All that the provider was built from.
    makings: (Value, [Option<String>; 3]),
}

impl Config {
    /// Checks `layers`. A provider that is just as it was in `previous` is taken over, with its budget.
    pub(crate) fn new(layers: Layers, previous: Option<&Self>) -> Result<Self, Diagnostics> {
        let state_dir = layers.state_dir();
        let Layers { mut tree, origins, mut problems, .. } = layers;
        if let Some(problem) = left_out(&tree) {
            return Err(origins.diagnose(problem).into());
        }
        Shape::of::<Settings>().conform(&mut tree, &Path::default(), &mut problems);
        let providers = tree["providers"].as_object().into_iter().flatten().filter_map(|(name, settings)| {
            let previous = previous.and_then(|config| config.providers.get(name));
            Some((name.clone(), provider(name, settings.clone(), previous, &mut problems)?))
        });
        let providers = providers.collect();
        #[cfg(feature = "plugins")]
        let policies = plugins::policies(&tree["policies"], &mut problems);
        let store = store::options(state_dir.unwrap_or_default(), &tree["store"], &mut problems);

        let (mut of_api, others): (Vec<Problem>, Vec<Problem>) =
            problems.into_iter().partition(|problem| problem.path.field() == "api");
        let api = ApiConfig::deserialize(&tree["api"]).ok().filter(|_| of_api.is_empty()).unwrap_or_default();
        let tcp = api.check().map_err(|problem| of_api.push(within(&"api".into(), problem))).ok().flatten();
        let diagnose = |problems: Vec<Problem>| {
            problems.into_iter().map(|problem| origins.diagnose(problem)).collect::<Vec<_>>()
        };
        if !others.is_empty() {
            return Err([diagnose(others), diagnose(of_api)].concat().into());
        }
        #[cfg(feature = "kubernetes")]
        let cluster = Option::deserialize(&tree["kubernetes"])
            .map_err(|error| origins.diagnose(Problem::new("kubernetes", error.to_string(), "correct it")))?;
        Ok(Self {
            store,
            api: Diagnostics::check(diagnose(of_api)).map(|()| tcp),
            #[cfg(feature = "kubernetes")]
            cluster,
            providers,
            #[cfg(feature = "plugins")]
            policies,
            fixed: ["state_dir", "store", "policies", "kubernetes"].map(|key| (key, tree[key].clone())),
            origins,
        })
    }

    /// Checks only what says where the store is, so that a backup needs no provider's token.
    pub(crate) fn store_only(mut layers: Layers) -> Result<StoreOptions, Diagnostics> {
        let others = ["providers", "policies", "kubernetes", "api"];
        layers
            .tree
            .as_object_mut()
            .into_iter()
            .for_each(|tree| tree.retain(|key, _| !others.contains(&key.as_str())));
        layers.problems.retain(|problem| !others.contains(&problem.path.field()));
        Ok(Self::new(layers, None)?.store)
    }

    pub(crate) fn accounts(&self) -> BTreeMap<String, Account> {
        self.providers.iter().map(|(name, one)| (name.clone(), one.account.clone())).collect()
    }

    /// An engine with these providers, which tends `pools`.
    pub(crate) fn engine(&self, store: Store, pools: &Pools) -> Builder {
        let builder = Engine::builder(store).controller(pools.clone());
        #[cfg(feature = "plugins")]
        let builder = self.add_policies(builder);
        let builder = advice().fold(builder, |builder, (kind, advice)| builder.advise(&kind, &advice));
        self.accounts().into_iter().fold(builder, |builder, (name, account)| builder.account(&name, account))
    }

    /// The kinds of the configured providers, with advice for those of the others.
    pub(crate) fn catalog(&self) -> Catalog {
        let mut catalog = Catalog::default();
        for (name, Configured { provider, .. }) in &self.providers {
            catalog.add(name, &**provider);
            catalog.add_offer(name, drover_plan::Offer::new(provider.kinds(), Some(provider.clone())).into());
        }
        advice().for_each(|(kind, advice)| catalog.advise(&kind, &advice));
        Pools::new().provider(&catalog).into_iter().for_each(|own| catalog.add(BUILT_IN, &*own));
        catalog
    }

    /// Fails if there is no provider, which would make every list an empty one.
    pub(crate) fn require_provider(&self) -> anyhow::Result<()> {
        let variables: Vec<&str> =
            TYPES.iter().map(|provider| provider.advice).filter(|advice| !advice.is_empty()).collect();
        anyhow::ensure!(
            !self.providers.is_empty(),
            "no provider is configured; add one to drover.toml, or with no such file set {}",
            variables.join(", or ")
        );
        Ok(())
    }

    /// A provider's refusal, placed at the setting that is most likely at fault.
    pub(crate) fn blame(&self, name: &str, error: &drover_core::ProviderError) -> Diagnostic {
        let keys: &[&str] = match error.class {
            ErrorClass::Denied if error.message.contains("certificate") => {
                &["ca_file", "fingerprints", "endpoint"]
            }
            ErrorClass::Denied => &["token", "password"],
            _ => &["endpoint", "path", "version", "name"],
        };
        let at = |key: &str| self.origins.locate(&["providers", name, key].map(str::to_owned));
        let location =
            keys.iter().map(|key| at(key)).find(|location| *location != at("")).unwrap_or_else(|| at(""));
        location.error(format!("provider `{name}`: {error}"), "")
    }
}

/// The pools of a process, which may itself be a Nomad allocation.
pub(crate) fn pools(variables: &variables::Variables) -> Pools {
    variables.get("NOMAD_ALLOC_ID").map_or_else(Pools::new, Pools::running_as)
}

/// The JSON Schema of `drover.toml`.
pub(crate) fn json_schema() -> Value {
    let object = |shape: Shape| shape.json_schema()["anyOf"][0].take();
    let provider = TYPES.iter().map(|provider| {
        let mut schema = object((provider.shape)());
        schema["properties"]["type"] = json!({"const": provider.name});
        schema["properties"]["discovery"] = Shape::of::<DiscoverySettings>().json_schema();
        schema
    });
    let mut schema = object(Shape::of::<Settings>());
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["properties"]["providers"]["anyOf"][0]["additionalProperties"] =
        json!({"required": ["type"], "anyOf": provider.collect::<Vec<_>>()});
    schema
}

/// How to set up each kind.
fn advice() -> impl Iterator<Item = (String, String)> {
    TYPES.iter().flat_map(|provider| {
        let advice = format!(
            "add a provider with `type = \"{}\"` to drover.toml, or with no such file set {}",
            provider.name, provider.advice
        );
        provider.kinds().into_iter().map(move |kind| (kind.schema().kind.clone(), advice.clone()))
    })
    .chain([("*:*".to_owned(), "add a provider with `type = \"plugin\"` to drover.toml, whose `name` is what the token starts with".to_owned())])
}

/// The first setting that needs a feature that this build lacks.
fn left_out(tree: &Value) -> Option<Problem> {
    let providers = tree["providers"].as_object().into_iter().flatten();
    let plugin = providers
        .filter(|(_, one)| one["type"] == "plugin")
        .map(|(name, _)| vec!["providers", name, "type"])
        .next();
    let needs = [
        ("kubernetes", cfg!(feature = "kubernetes"), vec!["kubernetes"]),
        ("postgres", cfg!(feature = "postgres"), vec!["store", "url"]),
        ("plugins", cfg!(feature = "plugins"), plugin.unwrap_or(vec!["policies"])),
    ];
    let (feature, _, keys) = needs
        .into_iter()
        .find(|(_, has, keys)| !has && !keys.iter().fold(tree, |value, key| &value[key]).is_null())?;
    Some(Problem::new(
        Path::from_iter(keys),
        format!("this needs the feature `{feature}`, which this build lacks"),
        "install Drover with its default features",
    ))
}

fn within(section: &Path, problem: Problem) -> Problem {
    Problem::new(section.join(problem.path.field()), problem.message, problem.help)
}

fn provider(
    name: &str,
    mut settings: Value,
    previous: Option<&Configured>,
    problems: &mut Vec<Problem>,
) -> Option<Configured> {
    let at = Path::from("providers").join(name);
    if name == BUILT_IN {
        problems.push(Problem::new(
            at,
            format!("the name `{name}` is that of Drover's own kinds"),
            "choose another",
        ));
        return None;
    }
    let mut take = |key: &str| settings.as_object_mut().and_then(|settings| settings.remove(key));
    let (named, mut discovery) = (take("type"), take("discovery").unwrap_or(json!({})));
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
    Shape::of::<DiscoverySettings>().conform(&mut discovery, &at.join("discovery"), problems);
    if problems.len() > before || !is_known(&settings) || !is_known(&discovery) {
        return None;
    }
    let files = ["ca_file", "cert_file", "key_file"]
        .map(|key| drover_plan::document::read_text(settings[key].as_str()?.as_ref(), 4 << 20).ok());
    let makings = (json!([provider.name, settings]), files);
    let provider = match previous.filter(|previous| previous.makings == makings) {
        Some(previous) => previous.provider.clone(),
        None => (provider.build)(&settings).map_err(|problem| problems.push(within(&at, problem))).ok()?,
    };
    let account = DiscoverySettings::deserialize(&discovery).ok()?.account(
        provider.clone(),
        &at.join("discovery"),
        problems,
    );
    Some(Configured { provider, account, makings })
}
