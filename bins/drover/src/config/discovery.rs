//! `[providers.NAME.discovery]`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_actors::Account;
use drover_core::{
    Filter, Path, Problem, Provider, Query,
    text::{TimeSpan, suggest},
};
use schemars::JsonSchema;
use serde::Deserialize;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// How the inventory treats this provider.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct DiscoverySettings {
    /// List every kind this often, whatever that costs. By default the interval adapts to the quota.
    interval: Option<TimeSpan>,
    /// Filters that hide unmanaged resources, in place of the provider's own.
    exclude: Option<Vec<Exclusion>>,
    /// By kind, a JSONPath query that gives the name to show, such as `$.labels.role`.
    #[serde(default)]
    names: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
struct Exclusion {
    /// The kind that it applies to; every kind by default.
    kind: Option<String>,
    /// Conditions that must all hold. With none, the whole kind is hidden.
    #[serde(default)]
    when: Vec<Condition>,
}

#[derive(Deserialize, JsonSchema)]
struct Condition {
    /// A JSONPath query into the resource's `id`, `name`, `status`, `labels`, `spec` and `outputs`.
    path: String,
    /// What it must find. By default, anything.
    equals: Option<String>,
}

impl DiscoverySettings {
    /// `provider` under these settings, which lie at `at`.
    pub(super) fn account(
        &self,
        provider: Arc<dyn Provider>,
        at: &Path,
        problems: &mut Vec<Problem>,
    ) -> Account {
        let kinds = provider.kinds();
        let known = || kinds.iter().map(|kind| kind.schema().kind.as_str());
        let mut mentions: Vec<(Path, &str)> =
            self.names.keys().map(|kind| (at.join("names").join(kind), kind.as_str())).collect();
        let mut query = |text: &str, at: Path| {
            let help = "write it like `$.labels.role`, or for a name with other signs `$.labels['my-role']`";
            text.parse::<Query>().map_err(|cause| problems.push(Problem::new(at, cause, help))).ok()
        };
        let names: BTreeMap<&String, Query> = self
            .names
            .iter()
            .filter_map(|(kind, text)| Some((kind, query(text, at.join("names").join(kind))?)))
            .collect();
        let mut filters: Vec<(Option<&String>, Filter)> = Vec::new();
        for (position, Exclusion { kind, when }) in self.exclude.iter().flatten().enumerate() {
            let at = at.join("exclude").join(position);
            mentions.extend(kind.as_deref().map(|kind| (at.join("kind"), kind)));
            let conditions = when.iter().enumerate().filter_map(|(position, one)| {
                Some((query(&one.path, at.join("when").join(position))?, one.equals.as_deref()))
            });
            filters.push((
                kind.as_ref(),
                conditions.fold(Filter::default(), |filter, (query, value)| filter.when(query, value)),
            ));
        }
        for (position, _) in self
            .exclude
            .iter()
            .flatten()
            .enumerate()
            .filter(|(_, one)| one.kind.is_none() && one.when.is_empty())
        {
            problems.push(Problem::new(
                at.join("exclude").join(position),
                "this filter would hide everything",
                "give it `kind` or `when`",
            ));
        }
        for (at, kind) in mentions.into_iter().filter(|(_, kind)| known().all(|known| known != *kind)) {
            problems.push(Problem::new(
                at,
                format!("this provider has no kind `{kind}`"),
                suggest(kind, known()),
            ));
        }
        if self.interval.is_some_and(|interval| interval.0 < SHORTEST_INTERVAL) {
            problems.push(Problem::new(
                at.join("interval"),
                "`interval` is shorter than 100 ms",
                "raise it, or remove it",
            ));
        }

        let account = self
            .interval
            .iter()
            .fold(Account::new(provider), |account, interval| account.list_every(interval.0));
        kinds.iter().fold(account, |account, kind| {
            let (name, mut discovery) = (&kind.schema().kind, kind.discovery());
            if self.exclude.is_some() {
                let own = filters.iter().filter(|(kind, _)| kind.is_none_or(|kind| kind == name));
                discovery.exclude = own.map(|(_, filter)| filter.clone()).collect();
            }
            discovery.name = names.get(name).cloned().or(discovery.name);
            account.discovery(name, discovery)
        })
    }
}
