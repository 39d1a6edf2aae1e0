//! Substitutes `${...}` in one value of a manifest.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use drover_core::{
    Address, Path, Schema,
    text::suggest,
    value::{is_unknown, scalar_text, unknown},
};
use serde_json::Value;

use super::{
    Part, Reference,
    size::{
        MAP_BYTES, MAX_EXPANDED_BYTES, REFERENCE_BYTES, TOO_LARGE, TOO_LARGE_HELP, VALUE_BYTES, weigh,
        weigh_text,
    },
};
use crate::{
    Diagnostic, Location,
    document::{Content, Node},
    template::{self, Complaint, Environment, Pick, Piece},
};

/// A variable's value, and the secrets that went into it.
#[derive(Clone, Default)]
pub(super) struct Variable {
    pub(super) value: Value,
    pub(super) secrets: BTreeSet<String>,
    /// Where in the value they are.
    pub(super) secret_paths: Vec<Path>,
}

impl Variable {
    pub(super) fn plain(value: impl Into<Value>) -> Self {
        Self { value: value.into(), ..Self::default() }
    }

    pub(super) fn secret(text: String) -> Self {
        Self { value: text.as_str().into(), secrets: [text].into(), secret_paths: vec![Path::default()] }
    }
}

/// What a reference may point at. `schema` is `None` for an entry that has errors of its own.
pub(super) struct Target<'a> {
    pub(super) count: Option<u32>,
    pub(super) schema: Option<&'a Schema>,
}

/// Gives the text of a `${file:PATH}`.
pub(super) type Files<'a> = &'a dyn Fn(&str) -> Result<String, Complaint>;

/// The state that all substitutions of one manifest share.
pub(super) struct Expander<'a> {
    pub(super) environment: Environment<'a>,
    pub(super) vars: BTreeMap<String, Variable>,
    pub(super) targets: BTreeMap<String, Target<'a>>,
    pub(super) secrets: BTreeSet<String>,
    pub(super) errors: Vec<Diagnostic>,
    read: Files<'a>,
    files: HashMap<String, Result<String, Complaint>>,
    /// Each `${NAME[*].FIELD}` so far.
    lists: HashMap<(Address, Path), Arc<[Reference]>>,
    spent: usize,
}

/// Where a value stands, and what its substitution found.
#[derive(Default)]
pub(super) struct Scope {
    index: Option<u32>,
    in_spec: bool,
    pub(super) holes: Vec<(Path, Vec<Part>)>,
    /// The places that secrets went into.
    pub(super) secret_paths: Vec<Path>,
    pub(super) secrets: BTreeSet<String>,
    pub(super) depends_on: BTreeSet<Address>,
}

impl Scope {
    /// For everything but a spec. Its value must be known now, so it cannot refer to resources.
    pub(super) fn plain(index: Option<u32>) -> Self {
        Self { index, ..Self::default() }
    }

    pub(super) fn spec(index: Option<u32>) -> Self {
        Self { in_spec: true, ..Self::plain(index) }
    }
}

fn complain<T>(message: impl Into<String>, help: impl Into<String>) -> Result<T, Complaint> {
    Err((message.into(), help.into()))
}

impl<'a> Expander<'a> {
    pub(super) fn new(environment: Environment<'a>, read: Files<'a>, errors: Vec<Diagnostic>) -> Self {
        let (vars, targets, secrets, files) = Default::default();
        Self { environment, read, vars, targets, secrets, errors, files, lists: HashMap::new(), spent: 0 }
    }

    pub(super) fn exhausted(&self) -> bool {
        self.spent > MAX_EXPANDED_BYTES
    }

    /// Checks the size limit ahead of time, for `copies` more of what was expanded since `mark`.
    pub(super) fn forecast(&mut self, mark: usize, copies: usize, at: &Location) {
        let more = (self.spent - mark).saturating_mul(copies);
        if !self.exhausted() && self.spent.saturating_add(more) > MAX_EXPANDED_BYTES {
            let refusal = self.spend(more).err();
            self.errors.extend(refusal.map(|(message, help)| at.error(message, help)));
        }
    }

    pub(super) fn spent(&self) -> usize {
        self.spent
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Complaint> {
        self.spent = self.spent.saturating_add(bytes);
        if self.exhausted() {
            return complain(TOO_LARGE, TOO_LARGE_HELP);
        }
        Ok(())
    }

    /// The value of `node`. What cannot be substituted is reported, and becomes unknown so that it
    /// causes no second error.
    pub(super) fn value(&mut self, node: &Node, path: &Path, scope: &mut Scope) -> Value {
        if self.exhausted() {
            return unknown();
        }
        let outcome = match &node.content {
            Content::List(items) => self.spend(VALUE_BYTES).map(|()| {
                let items =
                    items.iter().enumerate().map(|(index, item)| self.value(item, &path.join(index), scope));
                items.collect()
            }),
            Content::Map(entries) => {
                // A spec's own fields are kept in a list.
                let own = if path.keys().is_empty() { VALUE_BYTES } else { MAP_BYTES };
                let keys: usize = entries.iter().map(|(key, _)| weigh_text(key)).sum();
                self.spend(own + keys).map(|()| {
                    let entry = |(key, item): &(String, Node)| {
                        (key.clone(), self.value(item, &path.join(key), scope))
                    };
                    entries.iter().map(entry).collect()
                })
            }
            Content::Scalar(Value::String(text)) if text.contains("${") => self.text(text, path, scope),
            Content::Scalar(value) => self.spend(weigh(value)).map(|()| value.clone()),
        };
        outcome.unwrap_or_else(|(message, help)| {
            self.errors.push(node.location().error(message, help));
            unknown()
        })
    }

    fn text(&mut self, text: &str, path: &Path, scope: &mut Scope) -> Result<Value, Complaint> {
        let pieces = template::parse(text)?;
        let whole = pieces.len() == 1;
        let mut parts = Vec::new();
        for piece in pieces {
            let value = match piece {
                Piece::Attribute { target, pick, path: attribute } => {
                    let attribute: Path = attribute.iter().collect();
                    let address = self.referent(&target, pick, &attribute, scope)?;
                    if pick == Pick::All {
                        if !whole {
                            return complain(
                                "a list cannot be part of a text",
                                "let `${NAME[*].FIELD}` stand alone",
                            );
                        }
                        return self.list(address, attribute, path, scope);
                    }
                    let keys: usize =
                        path.keys().iter().chain(attribute.keys()).map(|key| weigh_text(key)).sum();
                    self.spend(REFERENCE_BYTES + keys)?;
                    parts.push(Part::Reference(Reference { target: address, attribute }));
                    continue;
                }
                known => self.known(known, path, scope)?,
            };
            self.spend(weigh(&value))?;
            if whole || is_unknown(&value) {
                return Ok(value);
            }
            let Some(text) = scalar_text(&value) else {
                return complain("a list or map cannot be part of a text", "let the variable stand alone");
            };
            parts.push(Part::Text(text));
        }
        let texts =
            parts.iter().map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None });
        Ok(texts.collect::<Option<String>>().map(Value::from).unwrap_or_else(|| {
            parts.shrink_to_fit();
            scope.holes.push((path.clone(), parts));
            unknown()
        }))
    }

    /// Stands for `attribute` of every instance of `entry`.
    fn list(
        &mut self,
        entry: Address,
        attribute: Path,
        path: &Path,
        scope: &mut Scope,
    ) -> Result<Value, Complaint> {
        let count = self.target(&entry)?.count;
        let length = count.unwrap_or(1) as usize;
        self.spend(VALUE_BYTES + length * weigh(&unknown()))?;
        let key = (entry, attribute);
        if !self.lists.contains_key(&key) {
            let (entry, attribute) = &key;
            self.spend(length * (REFERENCE_BYTES + weigh_text(&attribute.to_string())))?;
            let indexes = count.map_or(vec![None], |count| (0..count).map(Some).collect());
            let reference =
                |index| Reference { target: entry.with_index(index), attribute: attribute.clone() };
            self.lists.insert(key.clone(), indexes.into_iter().map(reference).collect());
        }
        if length > 0 {
            scope.holes.push((path.clone(), vec![Part::List(self.lists[&key].clone())]));
        }
        Ok(vec![unknown(); length].into())
    }

    fn secret(&mut self, text: String) -> Variable {
        if !self.secrets.contains(&text) {
            self.secrets.insert(text.clone());
        }
        Variable::secret(text)
    }

    fn known(&mut self, piece: Piece, path: &Path, scope: &mut Scope) -> Result<Value, Complaint> {
        let Variable { value, secrets, secret_paths } = match piece {
            Piece::Text(text) => Variable::plain(text),
            Piece::Index => match scope.index {
                Some(index) => Variable::plain(index),
                None => {
                    return complain(
                        "`${index}` has no value here",
                        "use it inside a resource that has `count`",
                    );
                }
            },
            Piece::Env(name) => self.secret(template::variable(&name, self.environment)?),
            Piece::File(name) => {
                let text = self.files.entry(name.clone()).or_insert_with(|| (self.read)(&name)).clone()?;
                self.secret(text)
            }
            Piece::Var(name) => match self.vars.get(&name) {
                Some(Variable { value: Value::Null, .. }) => {
                    return complain(
                        format!("the variable `{name}` has no value"),
                        format!("pass `--var {name}=...`"),
                    );
                }
                Some(variable) => variable.clone(),
                None if self.vars.is_empty() => {
                    let help = "declare it under `vars`; one variable cannot use another";
                    return complain(format!("unknown variable `{name}`"), help);
                }
                None => {
                    let help = suggest(&name, self.vars.keys().map(String::as_str));
                    return complain(
                        format!("unknown variable `{name}`"),
                        format!("declare it under `vars`, or {help}"),
                    );
                }
            },
            Piece::Attribute { .. } => Variable::plain(unknown()),
        };
        scope.secrets.extend(secrets);
        for inner in secret_paths {
            scope.secret_paths.push(path.keys().iter().chain(inner.keys()).collect());
        }
        Ok(value)
    }

    /// Checks that `address` names an entry, or one instance of it.
    pub(super) fn target(&self, address: &Address) -> Result<&Target<'a>, Complaint> {
        let name = address.name();
        let Some(target) = self.targets.get(name) else {
            return complain(
                format!("unknown resource `{name}`"),
                if name == "count" {
                    "write `${index}`".to_owned()
                } else {
                    suggest(name, self.targets.keys().map(String::as_str))
                },
            );
        };
        match (address.index(), target.count) {
            _ if target.schema.is_none() => Ok(target),
            (Some(_), None) => {
                complain(format!("`{name}` has no `count`"), format!("write `{name}` with no index"))
            }
            (Some(index), Some(count)) if index >= count => {
                complain(format!("`{address}` does not exist: the count is {count}"), "indexes start at 0")
            }
            _ => Ok(target),
        }
    }

    /// The instance that a reference means, or for `[*]` the entry.
    fn referent(
        &self,
        named: &Address,
        pick: Pick,
        attribute: &Path,
        scope: &mut Scope,
    ) -> Result<Address, Complaint> {
        if !scope.in_spec {
            return complain("a resource can only be referred to inside a `spec`", "use a variable here");
        }
        let address = match pick {
            Pick::Same if scope.index.is_none() => {
                return complain("`[index]` has no value here", "use it inside a resource that has `count`");
            }
            Pick::Same => named.with_index(scope.index),
            Pick::Named | Pick::All => named.clone(),
        };
        let target = self.target(&address)?;
        scope.depends_on.insert(address.clone());
        let field = attribute.field();
        if let Some(schema) = target.schema
            && field != "id"
            && schema.field(field).or(schema.output(field)).is_none()
        {
            let names: Vec<String> =
                schema.outputs.iter().chain(&schema.fields).map(|f| f.example_name()).collect();
            let help = suggest(field, ["id"].into_iter().chain(names.iter().map(String::as_str)));
            return complain(format!("a {} has no `{field}`", schema.kind), help);
        }
        match (pick, target.count) {
            (Pick::Named, Some(_)) if named.index().is_none() => complain(
                format!("`{named}` has a `count`, so say which one is meant"),
                format!("write `{named}[0]`, `{named}[index]`, or `{named}[*]` for a list of all"),
            ),
            _ => Ok(address),
        }
    }
}
