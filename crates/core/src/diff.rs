//! The three-way comparison of what is declared, what was declared last time, and what is there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Field, Kind, OnChange, Path, Resource, Shape, Spec, schema::find, value::is_unknown};

/// What was declared when a resource was last applied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Baseline {
    /// The fields that were declared.
    pub spec: Spec,
    /// How far it can be trusted about fields that cannot be read back.
    pub origin: Origin,
}

/// How a resource came under this store's management.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// This store saw it created, so its baseline is exactly what it was made from.
    Created,
    /// It was found by its mark. What was declared then is believed, and nothing is known of the rest.
    #[default]
    Recovered,
    /// Something else made it. What is declared about its birth is a guess, and forces nothing.
    Adopted,
}

impl Baseline {
    /// The baseline of a resource that is created from `spec`.
    pub fn born(spec: Spec) -> Self {
        Self { spec, origin: Origin::Created }
    }
}

/// One field that differs from its declaration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct FieldChange {
    /// The field.
    pub path: Path,
    /// Its value now; null if unset.
    pub old: Value,
    /// Its wanted value; null to unset it.
    pub new: Value,
    /// Whether only a new resource can have the wanted value.
    pub forces_replacement: bool,
}

impl FieldChange {
    /// A change that can be made in place.
    pub fn new(path: impl Into<Path>, old: impl Into<Value>, new: impl Into<Value>) -> Self {
        Self { path: path.into(), old: old.into(), new: new.into(), forces_replacement: false }
    }
}

/// The fields in which `resource` differs from `declared`, less those under an `ignored` path.
///
/// A field that was never declared is left alone. One that is in `baseline` but no longer declared
/// goes back to its default.
pub fn diff(
    kind: &dyn Kind,
    declared: &Spec,
    baseline: &Baseline,
    ignored: &[String],
    resource: &Resource,
) -> Vec<FieldChange> {
    let mut differ = Differ { kind, resource, origin: baseline.origin, changes: Vec::new() };
    let sides =
        Sides { declared: Some(declared), recorded: Some(&baseline.spec), seen: Some(&resource.spec) };
    differ.object(&kind.schema().fields, &Path::default(), sides);
    differ.changes.retain(|change| !ignored.iter().any(|outer| change.path.is_within(outer)));
    differ.changes
}

#[derive(Clone, Copy)]
struct Sides<T> {
    declared: Option<T>,
    recorded: Option<T>,
    seen: Option<T>,
}

impl<T> Sides<T> {
    fn narrow<U>(self, into: impl Fn(T) -> Option<U>) -> Sides<U> {
        Sides {
            declared: self.declared.and_then(&into),
            recorded: self.recorded.and_then(&into),
            seen: self.seen.and_then(&into),
        }
    }
}

struct Differ<'a> {
    kind: &'a dyn Kind,
    resource: &'a Resource,
    origin: Origin,
    changes: Vec<FieldChange>,
}

fn keys(maps: [Option<&Spec>; 2]) -> BTreeSet<&String> {
    maps.into_iter().flatten().flat_map(Spec::keys).collect()
}

impl Differ<'_> {
    fn object(&mut self, fields: &[Field], path: &Path, sides: Sides<&Spec>) {
        for name in keys([sides.declared, sides.recorded]) {
            if let Some(field) = find(fields, name) {
                self.field(field, path.join(name), sides.narrow(|map| map.get(name)));
            }
        }
    }

    fn field(&mut self, field: &Field, path: Path, sides: Sides<&Value>) {
        let default = field.default.as_ref();
        let (wanted, seen) = (sides.declared.or(default), sides.seen.or(default));
        let left_alone = sides.declared.is_none() && field.kept;
        let maps = sides.narrow(Value::as_object);
        let unknown = wanted.is_some_and(is_unknown);
        match (&field.shape, field.on_change) {
            (_, OnChange::Nothing) => {}
            (Shape::Object(fields), OnChange::Update)
                if !unknown
                    && ((field.kept && !field.is_slot())
                        || (maps.declared.is_some() && maps.seen.is_some())) =>
            {
                self.object(fields, &path, maps);
            }
            _ if field.is_wildcard() && maps.declared.is_some() && maps.seen.is_some() => {
                self.object(std::slice::from_ref(field), &path, maps);
            }
            _ if left_alone => {}
            (Shape::Map(_), OnChange::Update) if !unknown => {
                for key in keys([maps.declared, maps.seen]) {
                    let entry = maps.narrow(|map| map.get(key));
                    self.compare(path.join(key), entry.seen, entry.declared, false);
                }
            }
            (Shape::List(_), OnChange::Update) if !unknown && field.shared => {
                let members =
                    |list: Option<&Value>| list.and_then(Value::as_array).cloned().unwrap_or_default();
                let (mut all, recorded) = (members(seen), members(sides.recorded));
                all.retain(|member| !recorded.contains(member));
                all.extend(members(wanted));
                crate::value::sort_members(&mut all);
                self.compare(path, seen, Some(&all.into()), false);
            }
            (_, OnChange::Update) => self.compare(path, seen, wanted, false),
            (_, OnChange::Replace) if seen.is_some() => self.compare(path, seen, wanted, true),
            (_, OnChange::Replace | OnChange::Birth) => {
                let recorded = sides.recorded.or(default);
                let remembered = match self.origin {
                    Origin::Created => true,
                    Origin::Recovered => sides.recorded.is_some(),
                    Origin::Adopted => sides.recorded.is_some() && sides.seen.is_some(),
                };
                let moved = sides.seen.is_some() && sides.recorded.is_some() && sides.seen != sides.recorded;
                if remembered && !field.is_same(wanted, recorded) && !moved {
                    self.compare(path, sides.seen.or(recorded), wanted, true);
                }
            }
        }
    }

    fn compare(&mut self, path: Path, old: Option<&Value>, new: Option<&Value>, forces_replacement: bool) {
        if old == new || new.is_some_and(|new| self.kind.equivalent(&path, new, self.resource)) {
            return;
        }
        let (old, new) = (old.cloned().unwrap_or_default(), new.cloned().unwrap_or_default());
        let change = self.changes.push_mut(FieldChange { path, old, new, forces_replacement });
        change.forces_replacement |= self.kind.forces_replacement(change);
    }
}
