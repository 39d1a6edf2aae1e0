//! Reads a manifest, and reports all that is wrong with it at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path as FilePath,
    sync::Arc,
};

use drover_core::{
    Address, Kind, Path, Problem, Redactor, Shape, Stack, prepare,
    text::suggest,
    value::{is_known, scalar_text, unknown},
};
use serde_json::Value;

use super::{
    Bundle, Declared, Manifest, Template,
    entry::{Entry, MAX_RESOURCES},
    expand::{Expander, Files, Scope, Target, Variable},
    graph, secrecy, size,
    sources::{self, Sources},
};
use crate::{
    Catalog, Diagnostic, Diagnostics, Location,
    document::{Content, Format, Node},
    template::{self, Piece},
};

/// Reads manifests.
pub struct Loader {
    catalog: Catalog,
    overrides: BTreeMap<String, String>,
    environment: Option<BTreeMap<String, String>>,
}

/// An entry under `resources` whose kind and count are settled.
struct Block<'a> {
    address: Address,
    source: &'a Node,
    provider: String,
    kind: &'a Arc<dyn Kind>,
    count: Option<u32>,
}

impl Loader {
    /// A loader that checks manifests against `catalog`.
    #[doc(hidden)]
    pub fn new(catalog: &Catalog) -> Self {
        Self { catalog: catalog.clone(), overrides: BTreeMap::new(), environment: None }
    }

    /// Overrides a variable, as `--var` does. A value that starts with `[` or `{` is read as YAML.
    #[must_use]
    pub fn var(mut self, name: &str, value: &str) -> Self {
        self.overrides.insert(name.trim().to_owned(), value.to_owned());
        self
    }

    /// Resolves `${env:NAME}` from `variables` and not from the process's environment.
    #[must_use]
    pub fn environment(mut self, variables: BTreeMap<String, String>) -> Self {
        self.environment = Some(variables);
        self
    }

    /// Reads a YAML, TOML or JSON file, or a folder of them.
    pub fn load(&self, path: impl AsRef<FilePath>) -> Result<Manifest, Diagnostics> {
        let (path, mut errors) = (path.as_ref(), Vec::new());
        let sources = Sources::parse(&sources::read(path)?, &mut errors);
        self.build(
            &sources,
            &|file| template::file(file, sources::folder(path)),
            &Location::whole(path.display()),
            errors,
        )
    }

    /// Reads YAML text. `${file:PATH}` starts from the current folder.
    pub fn load_yaml(&self, text: &str) -> Result<Manifest, Diagnostics> {
        let (mut sources, mut errors, at) = (Sources::default(), Vec::new(), Location::whole("manifest"));
        sources.add(text, Format::Yaml, &at, &mut errors);
        self.build(&sources, &|file| template::file(file, FilePath::new("")), &at, errors)
    }

    /// Reads a manifest that was gathered elsewhere. No file or variable of this machine is read.
    #[doc(hidden)]
    pub fn load_bundle(mut self, bundle: &Bundle) -> Result<Manifest, Diagnostics> {
        let mut errors = Vec::new();
        let sources = Sources::parse(&bundle.sources, &mut errors);
        self.overrides.extend(bundle.vars.clone());
        let whole = Location::whole(bundle.sources.first().map_or("manifest", |source| &source.name));
        self.environment(bundle.env.clone()).build(&sources, &|file| bundle.file(file), &whole, errors)
    }

    fn build(
        &self,
        sources: &Sources,
        files: Files<'_>,
        whole: &Location,
        errors: Vec<Diagnostic>,
    ) -> Result<Manifest, Diagnostics> {
        if sources.incomplete {
            return Err(errors.into());
        }
        let environment = |name: &str| match &self.environment {
            Some(variables) => variables.get(name).cloned(),
            None => std::env::var(name).ok(),
        };
        let mut expander = Expander::new(&environment, files, errors);
        self.variables(sources, &mut expander);
        let stack = stack(sources, whole, &mut expander);
        let reverts_drift = reverts_drift(sources, &mut expander);
        if !sources.has_resources {
            // A truncated file must not read as "delete everything".
            let help = "to declare a stack with nothing in it, write `resources: {}`";
            expander.errors.push(whole.at_line(1).error("`resources` is missing", help));
        }
        let shape = Shape::of::<Entry>();
        let blocks: Vec<Block<'_>> = sources
            .resources
            .iter()
            .filter_map(|(name, source)| self.block(name, source, &shape, &mut expander))
            .collect();

        for block in &blocks {
            block.hide_sensitive_vars(&mut expander);
        }
        let mut total = 0;
        for block in &blocks {
            total += block.count.unwrap_or(1) as usize;
            if total > MAX_RESOURCES {
                let message = format!("the manifest passes the limit of {MAX_RESOURCES} resources here");
                expander.errors.push(block.source.location().error(message, "split it into stacks"));
                return Err(expander.errors.into());
            }
        }
        let mut resources = Vec::with_capacity(total);
        for block in &blocks {
            block.instances(&shape, &mut expander, &mut resources);
        }
        let size = expander.spent();
        let mut errors = expander.errors;
        graph::check_duplicates(&resources, &self.catalog, sources, &mut errors);
        let mut resources = graph::order(resources, &mut errors);
        if errors.is_empty() {
            errors.extend(size::check_references(&resources, size).err());
        }
        match stack {
            Some(stack) if errors.is_empty() => {
                secrecy::follow_references(&mut resources);
                Ok(Manifest {
                    stack,
                    resources: resources.into(),
                    secrets: expander.secrets,
                    reverts_drift,
                    size,
                })
            }
            _ => {
                let redactor = Redactor::default();
                for secret in &expander.secrets {
                    redactor.add(secret);
                }
                Err(Diagnostics::from(errors).scrubbed(&redactor))
            }
        }
    }

    fn variables(&self, sources: &Sources, expander: &mut Expander<'_>) {
        for (name, value) in self.overrides.iter().filter(|(name, _)| !sources.vars.contains_key(*name)) {
            let help = format!(
                "declare it under `vars`, or {}",
                suggest(name, sources.vars.keys().map(String::as_str))
            );
            // A secret in base64 that was given with no name ends in `=`, and reads as a name.
            let is_named = !value.trim_matches('=').is_empty();
            let message =
                if is_named { format!("unknown variable `{name}`") } else { "unknown variable".to_owned() };
            expander.errors.push(Location::whole("--var").error(message, help));
        }
        let mut vars = BTreeMap::new();
        for (name, source) in &sources.vars {
            let mut scope = Scope::plain(None);
            let value = match self.overrides.get(name) {
                _ if expander.exhausted() => unknown(),
                Some(text) if text.starts_with(['[', '{']) => {
                    let at = Location::whole(format!("--var {name}"));
                    let value = Node::parse(text, Format::Yaml, &at, &mut expander.errors)
                        .map_or_else(unknown, |node| node.to_value());
                    if let Err((message, help)) = expander.spend(size::weigh(&value)) {
                        expander.errors.push(at.error(message, help));
                    }
                    value
                }
                Some(text) => text.as_str().into(),
                None => expander.value(source, &Path::default(), &mut scope),
            };
            vars.insert(
                name.clone(),
                Variable { value, secrets: scope.secrets, secret_paths: scope.secret_paths },
            );
        }
        expander.vars = vars;
    }

    fn block<'b>(
        &'b self,
        name: &str,
        source: &'b Node,
        shape: &Shape,
        expander: &mut Expander<'b>,
    ) -> Option<Block<'b>> {
        let at = source.location();
        expander.targets.insert(name.to_owned(), Target { count: None, schema: None });
        if expander.exhausted() {
            return None;
        }
        let address = match name.parse::<Address>() {
            Ok(address) if address.index().is_none() && name != "var" => Some(address),
            Ok(_) => {
                expander.errors.push(at.error(format!("`{name}` cannot be a resource's name"), "rename it"));
                None
            }
            Err(error) => {
                expander.errors.push(at.error(error.to_string(), "rename it"));
                None
            }
        };
        let index = source.get("count").map(|_| 0);
        let entry = entry(source, index, shape, expander)?;
        let (provider, kind) = self.kind(&entry, source).map_err(|error| expander.errors.push(error)).ok()?;
        expander.targets.insert(name.to_owned(), Target { count: entry.count, schema: Some(kind.schema()) });
        Some(Block { address: address?, source, provider, kind, count: entry.count })
    }

    fn kind(&self, entry: &Entry, node: &Node) -> Result<(String, &Arc<dyn Kind>), Diagnostic> {
        let (catalog, kind) = (&self.catalog, entry.kind.as_str());
        let at = |key: &str| node.locate(&[key.to_owned()]);
        let offers: Vec<(&str, &Arc<dyn Kind>)> =
            catalog.providers().filter_map(|name| Some((name, catalog.kind(name, kind)?))).collect();
        let names = || offers.iter().map(|(name, _)| *name);
        match (entry.provider.as_deref(), offers.as_slice()) {
            (_, []) => Err(match catalog.advice(kind) {
                Some(advice) => at("kind").error(format!("no configured provider offers `{kind}`"), advice),
                None => {
                    at("kind").error(format!("unknown kind `{kind}`"), suggest(kind, catalog.known_kinds()))
                }
            }),
            (None, [(name, kind)]) => Ok(((*name).to_owned(), kind)),
            (None, _) => Err(at("kind").error(
                format!("several providers offer `{kind}`"),
                format!("add `provider:` with one of: {}", names().collect::<Vec<_>>().join(", ")),
            )),
            (Some(name), _) => {
                catalog.kind(name, kind).map(|kind| (name.to_owned(), kind)).ok_or_else(|| {
                    at("provider")
                        .error(format!("no provider called `{name}` offers `{kind}`"), suggest(name, names()))
                })
            }
        }
    }
}

fn stack(sources: &Sources, whole: &Location, expander: &mut Expander<'_>) -> Option<Stack> {
    if sources.stacks.is_empty() {
        let help = "add `stack: NAME`, the name under which these resources are owned";
        expander.errors.push(whole.at_line(1).error("`stack` is missing", help));
    }
    let mut first: Option<Stack> = None;
    for node in &sources.stacks {
        let value = expander.value(node, &Path::default(), &mut Scope::plain(None));
        let error = match (scalar_text(&value).unwrap_or_default().trim().parse::<Stack>(), &first) {
            _ if !is_known(&value) => continue,
            (Err(error), _) => node.location().error(error.to_string(), "rename the stack"),
            (Ok(stack), Some(first)) if stack != *first => node.location().error(
                format!("this file names stack `{stack}`, and another `{first}`"),
                "keep one stack in a folder",
            ),
            (Ok(stack), _) => {
                first = Some(stack);
                continue;
            }
        };
        expander.errors.push(error);
    }
    first
}

fn reverts_drift(sources: &Sources, expander: &mut Expander<'_>) -> bool {
    for repeat in sources.drift.iter().skip(1) {
        expander.errors.push(repeat.location().error("`drift` is given in two files", "keep one"));
    }
    let Some(node) = sources.drift.first() else { return false };
    let value = expander.value(node, &Path::default(), &mut Scope::plain(None));
    let word = scalar_text(&value).unwrap_or_default().trim().to_lowercase();
    if is_known(&value) && !["report", "revert"].contains(&word.as_str()) {
        expander.errors.push(
            node.location().error(format!("`drift` cannot be {value}"), suggest(&word, ["report", "revert"])),
        );
    }
    word == "revert"
}

fn report(problems: Vec<Problem>, node: &Node, errors: &mut Vec<Diagnostic>) {
    errors.extend(problems.into_iter().map(|p| node.locate(p.path.keys()).error(p.message, p.help)));
}

/// An entry's keys other than `spec`. Those with errors are left out, so that the rest is still checked.
fn entry(source: &Node, index: Option<u32>, shape: &Shape, expander: &mut Expander<'_>) -> Option<Entry> {
    let Content::Map(entries) = &source.content else {
        expander
            .errors
            .push(source.location().error("a resource must be a map", "give it `kind` and `spec`"));
        return None;
    };
    let mut value: Value = entries
        .iter()
        .filter(|(key, _)| key != "spec")
        .map(|(key, node)| {
            let index = index.filter(|_| !matches!(key.as_str(), "kind" | "provider" | "count"));
            (key.clone(), expander.value(node, &Path::default(), &mut Scope::plain(index)))
        })
        .collect();
    let mut problems = Vec::new();
    shape.conform(&mut value, &Path::default(), &mut problems);
    let map = value.as_object_mut()?;
    let counted = map.contains_key("count");
    map.retain(|key, item| is_known(item) && !problems.iter().any(|problem| problem.path.field() == key));
    if counted {
        map.entry("count").or_insert(1.into());
    }
    report(problems, source, &mut expander.errors);
    serde_json::from_value(value).ok()
}

impl Block<'_> {
    /// A variable that is the whole of a sensitive field, such as a password, is a secret wherever else it is used.
    fn hide_sensitive_vars(&self, expander: &mut Expander<'_>) {
        for (field, node) in self.source.get("spec").map_or(&[][..], Node::entries) {
            if self.kind.schema().field(field).is_some_and(|field| field.sensitive)
                && let Content::Scalar(Value::String(text)) = &node.content
                && let Ok([Piece::Var(name)]) = template::parse(text).as_deref()
                && let Some(variable) = expander.vars.get_mut(name)
                && variable.secrets.is_empty()
                && is_known(&variable.value)
                && let Some(text) = variable.value.as_str()
            {
                expander.secrets.insert(text.to_owned());
                *variable = Variable::secret(text.to_owned());
            }
        }
    }

    fn instances(&self, shape: &Shape, expander: &mut Expander<'_>, into: &mut Vec<Declared>) {
        // With a count of 0 there is nothing to make, and references may rightly point at nothing.
        let indexes: Vec<Option<u32>> = self.count.map_or(vec![None], |count| (0..count).map(Some).collect());
        for (position, index) in indexes.iter().enumerate() {
            let (errors, spent) = (expander.errors.len(), expander.spent());
            if let Some(mut declared) = self.instance(*index, shape, expander) {
                // Instances mostly have the same secrets, and a file can be large.
                if let Some(previous) = into.last().filter(|previous| previous.secrets == declared.secrets) {
                    declared.secrets = previous.secrets.clone();
                }
                into.push(declared);
            }
            expander.forecast(spent, indexes.len() - position - 1, self.source.location());
            if expander.errors.len() > errors || expander.exhausted() {
                break;
            }
        }
    }

    fn instance(&self, index: Option<u32>, shape: &Shape, expander: &mut Expander<'_>) -> Option<Declared> {
        let (node, kind) = (self.source, &**self.kind);
        let entry = entry(self.source, index, shape, expander)?;
        let mut scope = Scope::spec(index);
        let spec_node = node.get("spec").unwrap_or(node);
        let typed = match node.get("spec").map(|spec| expander.value(spec, &Path::default(), &mut scope)) {
            Some(Value::Object(map)) => map,
            None | Some(Value::Null) => Default::default(),
            Some(other) => {
                if is_known(&other) || !scope.holes.is_empty() {
                    expander
                        .errors
                        .push(spec_node.location().error("`spec` must be a map", "list the kind's fields"));
                }
                return None;
            }
        };
        if expander.exhausted() {
            return None;
        }
        let (read_only, keeps) = (kind.condition().is_some(), kind.schema().keeps_members);
        for key in ["adopt", "moved_from", "protect"]
            .into_iter()
            .filter(|key| read_only || (keeps && *key != "protect"))
        {
            let refusal = |given: &Node| {
                given.location().error(format!("a {} takes no `{key}`", kind.schema().kind), "remove it")
            };
            expander.errors.extend(node.get(key).map(refusal));
        }
        if entry.adopt.is_none() {
            let given = typed
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, _)| (name.clone(), Value::Null));
            report(kind.schema().lacks_for_create(&given.collect()), spec_node, &mut expander.errors);
        }
        scope.holes.shrink_to_fit();
        let template = (!scope.holes.is_empty())
            .then(|| Arc::new(Template { spec: typed.clone().into(), holes: scope.holes }));
        let spec = prepare(kind, typed).unwrap_or_else(|mut problems| {
            secrecy::hide_values(&mut problems, &scope.secret_paths, &scope.secrets);
            report(problems, spec_node, &mut expander.errors);
            Default::default()
        });

        let at = |key: &str, position: usize| node.locate(&[key.to_owned(), position.to_string()]);
        let address_at =
            |text: &str, at: &Location| text.parse::<Address>().map_err(|e| at.error(e.to_string(), ""));
        for (position, name) in entry.depends_on.iter().enumerate() {
            let at = at("depends_on", position);
            let checked = address_at(name, at).and_then(|address| match expander.target(&address) {
                Ok(_) => Ok(address),
                Err((message, help)) => Err(at.error(message, help)),
            });
            scope.depends_on.extend(checked.map_err(|error| expander.errors.push(error)));
        }
        for (position, ignored) in entry.ignore_changes.iter().enumerate() {
            if let Err(help) = self.check_path(ignored) {
                let message = format!("a {} has no field `{ignored}`", kind.schema().kind);
                expander.errors.push(at("ignore_changes", position).error(message, help));
            }
        }
        let moved_from = entry.moved_from.and_then(|text| {
            let former =
                address_at(&text, at("moved_from", 0)).map_err(|error| expander.errors.push(error)).ok()?;
            Some(former.with_index(former.index().or(index)))
        });
        let mut declared = Declared {
            address: self.address.with_index(index),
            provider: self.provider.clone(),
            kind: kind.schema().kind.clone(),
            adopt: entry.adopt,
            location: node.location().clone(),
            spec: spec.into(),
            template,
            secret_fields: BTreeSet::new(),
            secrets: scope.secrets.into(),
            has_templates: keeps,
            depends_on: scope.depends_on.into_iter().collect(),
            protect: entry.protect == Some(true),
            keeps_protection: entry.protect.is_none(),
            ignore_changes: entry.ignore_changes,
            moved_from,
        };
        declared.mark_sensitive(kind);
        for path in &scope.secret_paths {
            declared.mark_secret(path);
        }
        Some(declared)
    }

    /// Checks a dotted path against the kind's schema. The error is advice.
    fn check_path(&self, dotted: &str) -> Result<(), String> {
        let root = Shape::Object(self.kind.schema().fields.clone());
        let mut shape = &root;
        for key in dotted.split('.') {
            if matches!(shape, Shape::Map(_) | Shape::Any) {
                break;
            }
            shape = shape.child(key).ok_or_else(|| {
                let names: Vec<String> = shape.fields().iter().map(|field| field.example_name()).collect();
                suggest(key, names.iter().map(String::as_str))
            })?;
        }
        Ok(())
    }
}
