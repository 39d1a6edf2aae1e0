//! How the inventory treats a kind: what it hides, what it calls things, and how soon it looks again.

use std::str::FromStr;

use serde_json::Value;
use serde_json_path::JsonPath;

use crate::{Resource, value::scalar_text};

const ROOTS: [&str; 6] = ["id", "name", "status", "labels", "spec", "outputs"];

/// A JSONPath query (RFC 9535) into a resource's `id`, `name`, `status`, `labels`, `spec` and `outputs`.
#[derive(Debug, Clone, PartialEq)]
pub struct Query(JsonPath);

impl Query {
    /// The parser recurses, so its input is bounded.
    const MAX_BYTES: usize = 1024;
    const MAX_BRACKETS: usize = 8;

    fn texts(&self, document: &Value) -> impl Iterator<Item = String> {
        self.0.query(document).into_iter().filter_map(scalar_text)
    }
}

impl FromStr for Query {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > Self::MAX_BYTES || text.matches(['[', '(']).count() > Self::MAX_BRACKETS {
            return Err("a JSONPath query may have 1,024 bytes and 8 pairs of brackets".to_owned());
        }
        let root = text.trim().strip_prefix("$.").and_then(|rest| rest.split(['.', '[', ' ']).next());
        if let Some(root) = root.filter(|root| !["", "*"].contains(root) && !ROOTS.contains(root)) {
            return Err(format!("a resource has no `{root}`: {}", crate::text::suggest(root, ROOTS)));
        }
        let parsed = JsonPath::parse(text.trim());
        parsed.map(Self).map_err(|error| format!("`{text}` is not a JSONPath query ({error})"))
    }
}

/// Hides the resources that meet all of its conditions. With no condition, that is all of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter(Vec<(Query, Option<String>)>);

impl Filter {
    /// Adds the condition that `query` finds `value`, or with `None` anything at all.
    #[must_use]
    pub fn when(mut self, query: Query, value: Option<&str>) -> Self {
        self.0.push((query, value.map(str::to_owned)));
        self
    }

    fn matches(&self, document: &Value) -> bool {
        self.0.iter().all(|(query, wanted)| match wanted {
            Some(wanted) => query.texts(document).any(|found| found == *wanted),
            None => !query.0.query(document).is_empty(),
        })
    }
}

/// How the inventory treats one kind. It shapes what people see; plans always see everything.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Discovery {
    /// A resource that no stack manages is hidden if one of these matches.
    pub exclude: Vec<Filter>,
    /// What to call a resource. Where it finds nothing, [`Resource::name`] stands.
    pub name: Option<Query>,
    /// Whether it is listed most often, as machines are. Other kinds share what is left of the budget.
    pub urgent: bool,
}

impl Discovery {
    /// Declares that this kind is listed most often.
    #[must_use]
    pub fn urgent(mut self) -> Self {
        self.urgent = true;
        self
    }

    /// Hides the resources in which `query` finds `value`, or with `None` anything at all.
    ///
    /// # Panics
    /// If `query` is no JSONPath query.
    #[must_use]
    pub fn excluding(mut self, query: &'static str, value: Option<&str>) -> Self {
        self.exclude.push(Filter::default().when(literal(query), value));
        self
    }

    /// Calls resources by what `query` finds.
    ///
    /// # Panics
    /// If `query` is no JSONPath query.
    #[must_use]
    pub fn named_by(mut self, query: &'static str) -> Self {
        self.name = Some(literal(query));
        self
    }

    /// What to call `resource`, or its own name, and whether a filter matches it.
    #[doc(hidden)]
    pub fn judge(&self, resource: &Resource) -> (String, bool) {
        if self.exclude.is_empty() && self.name.is_none() {
            return (resource.name.clone(), false);
        }
        let Resource { id, name, status, labels, spec, outputs, .. } = resource;
        let document = serde_json::json!({
            "id": id, "name": name, "status": status, "labels": labels, "spec": spec, "outputs": outputs,
        });
        let found = self.name.as_ref().and_then(|query| query.texts(&document).find(|text| !text.is_empty()));
        (found.unwrap_or_else(|| name.clone()), self.exclude.iter().any(|filter| filter.matches(&document)))
    }
}

fn literal(query: &'static str) -> Query {
    query.parse().unwrap_or_else(|cause| panic!("{cause}"))
}
