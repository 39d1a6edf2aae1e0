//! What a kind's fields are, and what changing each one does.

mod conform;
mod derive;
mod editor;
mod reference;
mod spelling;

use schemars::JsonSchema;
use serde_json::Value;

pub use conform::Problem;
pub(crate) use conform::conform_fields;

/// Describes one kind of resource. It drives validation, diffing and editor completion.
///
/// A schema comes from two Rust types, the spec and the outputs. Their doc comments, ranges and
/// `Option`s carry over, and these keys in `#[schemars(extend(...))]` say the rest:
///
/// | Key | Meaning |
/// |---|---|
/// | `"x-change" = "replace"`, `"birth"` or `"nothing"` | See [`OnChange`] |
/// | `"default" = value` | The provider's default: what an absent field means, and a removed one returns to |
/// | `"x-assumed" = true` | The default counts as declared, and so is enforced |
/// | `"x-needed" = true` | Optional for a resource that exists, but needed to create one. A field's name in place of `true` offers that one instead |
/// | `"x-kept" = true` | Removing the field from a manifest leaves its value as it is |
/// | `"x-sensitive" = true` | Never shown, and sealed in the store. It may mark an output too |
/// | `"x-unique" = true` | No two resources of the kind share a value |
/// | `"x-set" = true` | A list whose order and repeats mean nothing, and whose members are compared whole |
/// | `"x-shared" = true` | Such a list, of which only the members that are or were declared are managed |
/// | `"x-refers" = kind` | It holds the IDs of resources of that kind, so an export writes references |
/// | `"x-slots" = n` | Stands for `n` numbered fields: `net` for `net0`, `net1`, ... |
/// | `"x-shorthand" = true` | May also be written as text, which [`Kind::expand`](crate::Kind::expand) reads |
/// | `"x-follows" = [fields]` | An output that can change when one of these fields does, and is secret if one is; `*` is any change |
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Schema {
    /// The kind's name in manifests, such as `hetzner.server`.
    pub kind: String,
    /// What the kind is.
    pub description: String,
    /// The fields of a spec.
    pub fields: Vec<Field>,
    /// What other resources can refer to, besides `id` and the spec's fields.
    pub outputs: Vec<Field>,
    /// Whether deleting one loses data, as with a machine or a volume.
    pub holds_data: bool,
    /// Whether one makes and deletes other resources by itself: its [members](crate::Address::keeper).
    #[doc(hidden)]
    pub keeps_members: bool,
}

impl Schema {
    /// The schema of a kind whose spec is `S` and whose outputs are `O`.
    pub fn new<S: JsonSchema, O: JsonSchema>(kind: &str) -> Self {
        let (description, spec) = derive::describe::<S>();
        Self {
            kind: kind.to_owned(),
            description,
            fields: spec.fields().to_vec(),
            outputs: Shape::of::<O>().fields().to_vec(),
            holds_data: false,
            keeps_members: false,
        }
    }

    /// Declares that deleting one loses data, so that an unattended apply needs explicit leave.
    #[must_use]
    pub fn holding_data(mut self) -> Self {
        self.holds_data = true;
        self
    }

    /// The spec field called `name`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        find(&self.fields, name)
    }

    /// What `spec` lacks for creating a resource, though an adopted one can do without.
    #[doc(hidden)]
    pub fn lacks_for_create(&self, spec: &crate::Spec) -> Vec<Problem> {
        let lacking = self.fields.iter().filter(|field| {
            !field.needed.is_empty() && !field.needed.iter().any(|name| spec.contains_key(name))
        });
        lacking.map(|field| conform::missing(field, &crate::Path::default())).collect()
    }

    /// The output called `name`.
    #[doc(hidden)]
    pub fn output(&self, name: &str) -> Option<&Field> {
        find(&self.outputs, name)
    }

    /// The schema of a kind that takes any field, and has any output.
    #[doc(hidden)]
    pub fn open(kind: &str) -> Self {
        #[derive(JsonSchema)]
        #[expect(dead_code, reason = "it exists for its schema")]
        struct Anything {
            /// Whatever its provider takes.
            #[schemars(rename = "*")]
            any: Option<Value>,
        }
        Self { outputs: Vec::new(), ..Self::new::<Anything, Anything>(kind) }
    }

    /// Whether it is such a schema.
    #[doc(hidden)]
    pub fn is_open(&self) -> bool {
        self.fields.first().is_some_and(Field::is_wildcard)
    }
}

/// What a difference in a field leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnChange {
    /// It is changed in place.
    Update,
    /// The resource is replaced.
    Replace,
    /// The field applies at creation, and cannot be read back or may move later. The resource is
    /// replaced only when the declaration differs from the recorded one, and the value has not moved since.
    Birth,
    /// Nothing: the field only tunes how other changes are made.
    Nothing,
}

/// One field of a spec. [`Schema`] explains the flags.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Field {
    /// Its name, or the stem of its numbered names.
    pub name: String,
    /// What it means.
    pub description: String,
    /// Its type.
    pub shape: Shape,
    /// Whether a spec must have it.
    pub required: bool,
    /// What an absent value means.
    pub default: Option<Value>,
    /// What a difference leads to.
    pub on_change: OnChange,
    /// Whether it is never shown.
    pub sensitive: bool,
    /// Whether no two resources share a value.
    pub unique: bool,
    /// Whether only the members of this list that are or were declared are managed.
    pub shared: bool,
    /// The kind whose IDs it holds.
    pub refers: Option<String>,
    pub(crate) assumed: bool,
    pub(crate) kept: bool,
    /// The fields of which one is needed for a create, this one among them.
    needed: Vec<String>,
    set: bool,
    shorthand: bool,
    slots: Option<u32>,
    follows: Vec<String>,
}

impl Field {
    /// Whether this output can change when the spec field `field` does.
    #[doc(hidden)]
    pub fn follows(&self, field: &str) -> bool {
        let stem = field.trim_end_matches(|c: char| c.is_ascii_digit());
        self.follows.iter().any(|followed| ["*", field, stem].contains(&followed.as_str()))
    }

    /// Whether this output names `field` as one that it follows, and so gives it away.
    pub(crate) fn derives_from(&self, field: &str) -> bool {
        self.follows(field) && !self.follows.iter().any(|followed| followed == "*")
    }

    /// Whether it is sensitive, or has a field inside that is.
    pub fn holds_sensitive(&self) -> bool {
        let mut shape = &self.shape;
        while let Shape::List(inner) | Shape::Map(inner) = shape {
            shape = inner;
        }
        self.sensitive || shape.fields().iter().any(Self::holds_sensitive)
    }

    /// Whether `a` and `b` are one value of this field. A verbatim text may have been saved on another system.
    pub fn is_same(&self, a: Option<&Value>, b: Option<&Value>) -> bool {
        match (&self.shape, a, b) {
            (Shape::Text { verbatim: true, .. }, Some(Value::String(a)), Some(Value::String(b))) => {
                a == b || crate::text::unix_text(a) == crate::text::unix_text(b)
            }
            _ => a == b,
        }
    }

    /// The name to offer someone who misspelt it.
    #[doc(hidden)]
    pub fn example_name(&self) -> String {
        if self.slots.is_some() { format!("{}0", self.name) } else { self.name.clone() }
    }

    /// Whether it stands for numbered things, each of which is there or not.
    pub(crate) fn is_slot(&self) -> bool {
        self.slots.is_some()
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.name == "*"
    }

    fn answers_to(&self, name: &str) -> bool {
        match self.slots {
            None => self.name == name || self.is_wildcard(),
            Some(slots) => name.strip_prefix(&self.name).is_some_and(|digits| {
                digits.parse().is_ok_and(|slot: u32| slot < slots && slot.to_string() == digits)
            }),
        }
    }
}

pub(crate) fn find<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    fields.iter().find(|field| field.answers_to(name))
}

/// The type of a value.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Shape {
    /// Anything.
    Any,
    /// True or false.
    Bool,
    /// Text.
    #[non_exhaustive]
    Text {
        /// The allowed values; any if empty.
        choices: Vec<String>,
        /// The longest allowed length, in bytes.
        max_bytes: Option<usize>,
        /// Whether spaces around it are part of it (`"x-verbatim" = true`).
        verbatim: bool,
    },
    /// Text such as `90s`.
    Duration,
    /// A number.
    #[non_exhaustive]
    Number {
        /// Whether fractions are refused.
        whole: bool,
        /// The least allowed value.
        min: Option<f64>,
        /// The greatest allowed value.
        max: Option<f64>,
    },
    /// A list. A single value stands for a list of one.
    List(Box<Shape>),
    /// A map with any keys, owned as a whole.
    Map(Box<Shape>),
    /// Named fields, each owned only if declared.
    Object(Vec<Field>),
}

impl Shape {
    /// The shape of a Rust type.
    #[doc(hidden)]
    pub fn of<T: JsonSchema>() -> Self {
        derive::describe::<T>().1
    }

    /// The fields of an object; none for any other shape.
    #[doc(hidden)]
    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Object(fields) => fields,
            _ => &[],
        }
    }

    /// The field called `name` of an object.
    pub fn field(&self, name: &str) -> Option<&Field> {
        find(self.fields(), name)
    }

    /// The shape of what lies under `key`.
    #[doc(hidden)]
    pub fn child(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Any => Some(self),
            Self::Map(inner) => Some(inner),
            Self::List(inner) => key.parse::<usize>().ok().map(|_| &**inner),
            _ => find(self.fields(), key).map(|field| &field.shape),
        }
    }
}
