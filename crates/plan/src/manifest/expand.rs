//! Substitutes `${...}` in one value of a manifest.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drover_core::{
    Address, Path, Schema,
    text::suggest,
    value::{is_unknown, scalar_text, unknown},
};
use serde_json::Value;

use super::{Part, Reference};
use crate::{
    Diagnostic, Location,
    document::{Content, Node},
    template::{self, Complaint, Environment, Pick, Piece},
};

/// The most that a manifest may grow to through `count`, variables and files.
const MAX_EXPANDED_BYTES: usize = 512 << 20;
/// Roughly what a value costs in memory besides its text.
const VALUE_BYTES: usize = 64;

/// A variable's value, and the secrets that went into it.
pub(super) type Variable = (Value, BTreeSet<String>);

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
    spent: usize,
}

/// Where a value stands, and what its substitution found.
pub(super) struct Scope {
    index: Option<u32>,
    in_spec: bool,
    pub(super) holes: Vec<(Path, Vec<Part>)>,
    pub(super) secret_fields: BTreeSet<String>,
    pub(super) secrets: BTreeSet<String>,
    pub(super) depends_on: BTreeSet<Address>,
}

impl Scope {
    /// For everything but a spec. Its value must be known now, so it cannot refer to resources.
    pub(super) fn plain(index: Option<u32>) -> Self {
        let (holes, secret_fields, secrets, depends_on) = Default::default();
        Self { index, in_spec: false, holes, secret_fields, secrets, depends_on }
    }

    pub(super) fn spec(index: Option<u32>) -> Self {
        Self { in_spec: true, ..Self::plain(index) }
    }
}

fn complain<T>(message: impl Into<String>, help: impl Into<String>) -> Result<T, Complaint> {
    Err((message.into(), help.into()))
}

fn weigh(value: &Value) -> usize {
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weigh).sum(),
            Value::Object(map) => map.iter().map(|(key, item)| key.len() + weigh(item)).sum(),
            _ => 0,
        }
}

impl<'a> Expander<'a> {
    pub(super) fn new(environment: Environment<'a>, read: Files<'a>, errors: Vec<Diagnostic>) -> Self {
        let (vars, targets, secrets, files) = Default::default();
        Self { environment, read, vars, targets, secrets, errors, files, spent: 0 }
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

    fn spend(&mut self, bytes: usize) -> Result<(), Complaint> {
        self.spent = self.spent.saturating_add(bytes);
        if self.exhausted() {
            return complain("the manifest expands past the limit of 512 MiB here", "split it into stacks");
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
            Content::List(items) => {
                let items =
                    items.iter().enumerate().map(|(index, item)| self.value(item, &path.join(index), scope));
                Ok(items.collect())
            }
            Content::Map(entries) => {
                self.spent += entries.iter().map(|(key, _)| key.len() + VALUE_BYTES).sum::<usize>();
                let entry =
                    |(key, item): &(String, Node)| (key.clone(), self.value(item, &path.join(key), scope));
                Ok(entries.iter().map(entry).collect())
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
                    let targets = self.referents(&target, pick, &attribute, scope)?;
                    self.spend(targets.len() * VALUE_BYTES * 4)?;
                    let references =
                        targets.into_iter().map(|target| Reference { target, attribute: attribute.clone() });
                    if pick != Pick::All {
                        parts.extend(references.map(Part::Reference));
                        continue;
                    }
                    if !whole {
                        return complain(
                            "a list cannot be part of a text",
                            "let `${NAME[*].FIELD}` stand alone",
                        );
                    }
                    let hole = |(index, reference)| {
                        scope.holes.push((path.join(index), vec![Part::Reference(reference)]));
                        unknown()
                    };
                    return Ok(references.enumerate().map(hole).collect());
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

    fn known(&mut self, piece: Piece, path: &Path, scope: &mut Scope) -> Result<Value, Complaint> {
        let (value, secrets) = match piece {
            Piece::Text(text) => (text.into(), BTreeSet::new()),
            Piece::Index => match scope.index {
                Some(index) => (index.into(), BTreeSet::new()),
                None => {
                    return complain(
                        "`${index}` has no value here",
                        "use it inside a resource that has `count`",
                    );
                }
            },
            Piece::Env(name) => {
                let value = template::variable(&name, self.environment)?;
                self.secrets.insert(value.clone());
                (value.as_str().into(), [value].into())
            }
            Piece::File(name) => {
                let read = self.files.entry(name.clone());
                (read.or_insert_with(|| (self.read)(&name)).clone()?.into(), BTreeSet::new())
            }
            Piece::Var(name) => match self.vars.get(&name) {
                Some((Value::Null, _)) => {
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
            Piece::Attribute { .. } => (unknown(), BTreeSet::new()),
        };
        if !secrets.is_empty() {
            scope.secrets.extend(secrets);
            scope.secret_fields.insert(path.field().to_owned());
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

    fn referents(
        &self,
        named: &Address,
        pick: Pick,
        attribute: &Path,
        scope: &mut Scope,
    ) -> Result<Vec<Address>, Complaint> {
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
            (Pick::All, Some(count)) => Ok((0..count).map(|index| named.with_index(Some(index))).collect()),
            (Pick::Named, Some(_)) if named.index().is_none() => complain(
                format!("`{named}` has a `count`, so say which one is meant"),
                format!("write `{named}[0]`, `{named}[index]`, or `{named}[*]` for a list of all"),
            ),
            _ => Ok(vec![address]),
        }
    }
}
