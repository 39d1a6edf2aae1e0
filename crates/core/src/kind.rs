//! One kind of resource: its rules, how to read it, and which write comes next.

use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Condition, Discovery, FieldChange, Keeper, Lookup, Machines, Mark, Next, Page, Pager, Path, Prices,
    Problem, ProviderError, Receipt, Resource, Schema, Spec, Step,
    schema::conform_fields,
    value::{is_known, is_unknown},
};

/// One kind of resource at one provider.
///
/// The plain methods are pure, since the planner calls them. Of the async ones only [`Kind::send`]
/// may write. A kind keeps no memory of a change in progress: the next step follows from what is
/// observed, which makes resuming after a crash the same as carrying on.
#[async_trait]
pub trait Kind: Send + Sync + 'static {
    /// The kind's name and fields.
    fn schema(&self) -> &Schema;

    /// Rewrites a field's shorthand, such as `local-lvm:8`, into the form that its schema has. Parts
    /// of `value` may be [`unknown`](crate::value::unknown).
    fn expand(&self, _field: &str, _value: &mut Value) -> Result<(), Problem> {
        Ok(())
    }

    /// Checks a field that fits its schema, and spells it as the provider would read it back.
    fn normalize(&self, _field: &str, _value: &mut Value) -> Result<(), Problem> {
        Ok(())
    }

    /// Checks rules that span fields. Any value may be [`unknown`](crate::value::unknown).
    fn validate(&self, _spec: &Spec) -> Vec<Problem> {
        Vec::new()
    }

    /// Whether `declared` is another way to write what `resource` has at `path`, such as an ID for a name.
    fn equivalent(&self, _path: &Path, _declared: &Value, _resource: &Resource) -> bool {
        false
    }

    /// The values in `spec` that no other resource of this kind may have, each with its field.
    fn unique_values(&self, spec: &Spec) -> Vec<(String, String)> {
        let unique = self.schema().fields.iter().filter(|field| field.unique);
        unique
            .filter_map(|field| {
                let value = spec.get(&field.name).filter(|value| is_known(value))?;
                Some((field.name.clone(), crate::value::scalar_text(value)?))
            })
            .collect()
    }

    /// Whether only a new resource can have this value, though the field can take others in place.
    fn forces_replacement(&self, _change: &FieldChange) -> bool {
        false
    }

    /// What a resource with these fields costs in a month, if that can be told.
    fn monthly_cost(&self, _spec: &Spec, _prices: &Prices) -> Option<f64> {
        Some(0.0)
    }

    /// Why `change` must not even be tried, if so: shrinking a disk, say.
    fn refuse_change(&self, _change: &FieldChange, _resource: &Resource) -> Option<String> {
        None
    }

    /// What someone who approves these changes in place should know.
    fn caution(&self, _changes: &[FieldChange]) -> Option<String> {
        None
    }

    /// What an update to `spec` would still do though no field differs, if anything. A store from a backup has
    /// forgotten the updates that were cut off, and asks this instead.
    fn unfinished_update(&self, _spec: &Spec, _resource: &Resource) -> Option<String> {
        None
    }

    /// What data these changes in place would lose, if any. They then need the same consent as a delete.
    fn loses_data(&self, _changes: &[FieldChange]) -> Option<String> {
        None
    }

    /// Why `resource` cannot be deleted as it is, if so.
    fn refuse_delete(&self, _resource: &Resource) -> Option<String> {
        None
    }

    /// The defaults for how the inventory treats this kind.
    fn discovery(&self) -> Discovery {
        Discovery::default()
    }

    /// Takes out of a resource's fields what is only ever read, so that they can be declared.
    fn declarable(&self, _spec: &mut Spec) {}

    /// Set if its resources are machines, and so can make up a pool.
    #[doc(hidden)]
    fn machines(&self) -> Option<&dyn Machines> {
        None
    }

    /// What its resources can be to a Kubernetes cluster.
    #[doc(hidden)]
    fn roles(&self) -> crate::cloud::Roles<'_> {
        crate::cloud::Roles::default()
    }

    /// Set if its resources are only ever read. Any other kind implements `create`, `update`, `delete` and `send`.
    fn condition(&self) -> Option<&dyn Condition> {
        None
    }

    /// `value` with its secrets masked, for a field that holds some only in places.
    #[doc(hidden)]
    fn masked(&self, _field: &str, _value: &Value) -> Option<Value> {
        None
    }

    /// Set if its resources [keep members](Schema::keeps_members).
    #[doc(hidden)]
    fn keeper(&self) -> Option<&dyn Keeper> {
        None
    }

    /// For a keeper: where in `spec` the templates of its members are, each with its kind.
    #[doc(hidden)]
    fn templates(&self, _spec: &Spec) -> Vec<(Path, String)> {
        Vec::new()
    }

    /// For an [open](Schema::is_open) kind, which alone knows what a change does. Any error holds the change.
    #[doc(hidden)]
    async fn forecast(
        &self,
        _mark: &Mark,
        _proposal: &Proposal,
    ) -> Result<crate::ledger::Forecast, ProviderError> {
        Ok(Default::default())
    }

    /// Says what came of the create that made `claim`, where no lookup can: the resource `id`, or none.
    #[doc(hidden)]
    async fn settle(&self, _claim: &str, _id: Option<&str>) -> Result<Option<Resource>, ProviderError> {
        Err(ProviderError::rejected("its provider can tell by itself; apply again"))
    }

    /// One page of all resources of this kind, managed or not. A failure is an error, never an empty page.
    ///
    /// A resource that exists throughout must be on some page, whatever is deleted between two of
    /// them. It may be on several, and the last one counts. A listing that a [`Pager`] refuses fails.
    async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError>;

    /// Reads one resource afresh.
    async fn read(&self, id: &str) -> Lookup;

    /// Reads several resources afresh, answering in order. Override it where that saves requests.
    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        let mut lookups = Vec::with_capacity(probes.len());
        for probe in probes {
            lookups.push(self.read(&probe.id).await);
        }
        lookups
    }

    /// Every resource that carries one of `marks`, protected or not. It may return others too.
    async fn find(&self, _marks: &[Mark]) -> Result<Page, ProviderError> {
        Pager::collect(|cursor| async move { self.list(cursor.as_deref()).await }).await
    }

    /// Asks the provider whether it could do what is proposed: for each change of a plan, and again
    /// before a replacement deletes. [`Rejected`](crate::ErrorClass::Rejected) and
    /// [`NoCapacity`](crate::ErrorClass::NoCapacity) mean no. Many calls come at once, so share lookups.
    async fn vet(&self, _proposal: &Proposal) -> Result<(), ProviderError> {
        Ok(())
    }

    /// The write that creates a resource carrying `mark`. What it leaves undone, [`Kind::update`] does.
    ///
    /// A request whose reply was lost can still arrive late. Drover looks for its result for ten seconds before it
    /// sends another. Against one that is later still, the step should hold something unique, a name or a
    /// [claimed ID](Step::claiming), that makes the second of the two fail as [`Taken`](crate::ErrorClass::Taken).
    /// `claim` is the ID that an earlier attempt asked for, to be asked for again.
    async fn create(&self, _spec: &Spec, _mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        Err(read_only())
    }

    /// What the resource needs next to match its declaration and mark. A mark that differs
    /// goes into the first write.
    async fn update(&self, _update: &Update) -> Result<Next, ProviderError> {
        Err(read_only())
    }

    /// What the resource needs next in order to be gone.
    async fn delete(&self, _resource: &Resource) -> Result<Next, ProviderError> {
        Err(read_only())
    }

    /// The write, if any, that undoes what a failed update did only as a means, such as powering off.
    fn restore(&self, _update: &Update) -> Option<Step> {
        None
    }

    /// Sends one step, once. If it may have arrived, the error is
    /// [`OutcomeUnknown`](crate::ErrorClass::OutcomeUnknown).
    async fn send(&self, _step: &Step) -> Result<Receipt, ProviderError> {
        Err(read_only())
    }
}

fn read_only() -> ProviderError {
    ProviderError::rejected("this kind is only read")
}

/// A request to read one resource.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Probe {
    /// The resource's ID.
    pub id: String,
    /// The mark that it probably carries, which may help to fetch many at once.
    pub mark: Option<Mark>,
}

impl Probe {
    /// A request to read `id`.
    pub fn new(id: impl Into<String>, mark: Option<Mark>) -> Self {
        Self { id: id.into(), mark }
    }
}

/// A change that is yet to be made.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Proposal {
    /// The fields to set: all that are declared for a new resource, and otherwise those that change.
    pub spec: Spec,
    /// All that is declared, changed or not.
    pub whole: Spec,
    /// The resource that is changed in place, unless a new one is made.
    pub changed: Option<Resource>,
    /// The ID of the resource that is deleted first.
    pub replaced: Option<String>,
    /// Whether other changes come first, which may make what it names or free what it wants.
    pub early: bool,
}

impl Proposal {
    /// A new resource, to be made now.
    pub fn new(spec: Spec) -> Self {
        Self { whole: spec.clone(), spec, changed: None, replaced: None, early: false }
    }

    /// The value of `field`, if it is to be set and is known.
    pub fn known(&self, field: &str) -> Option<&Value> {
        self.spec.get(field).filter(|value| is_known(value))
    }

    /// As [`Proposal::known`], for text.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.known(field)?.as_str()
    }
}

/// Where an update stands.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Update {
    /// The declaration, which is empty in a release. Act on `changes`, not on this: it also has the
    /// fields that are ignored.
    pub spec: Spec,
    /// The mark that the resource must carry; none if it is being released.
    pub mark: Option<Mark>,
    /// The resource, just read.
    pub resource: Resource,
    /// What still differs. All of it can be changed in place.
    pub changes: Vec<FieldChange>,
    /// The steps that this operation has completed, each with the time since.
    pub completed: Vec<(String, Duration)>,
}

impl Update {
    /// An update that has taken no step yet.
    pub fn new(spec: Spec, mark: Option<Mark>, resource: Resource, changes: Vec<FieldChange>) -> Self {
        Self { spec, mark, resource, changes, completed: Vec::new() }
    }

    /// The declaration as the kind's own type.
    pub fn declared<S: DeserializeOwned>(&self) -> Result<S, ProviderError> {
        crate::value::typed(&self.spec)
    }

    /// Whether anything in the top-level `field` differs.
    pub fn differs(&self, field: &str) -> bool {
        self.changes.iter().any(|change| change.path.field() == field)
    }

    /// Whether the mark has to be written or removed.
    pub fn mark_differs(&self) -> bool {
        self.resource.mark != self.mark
    }

    /// The resource's fields with the changes made, and so with all undeclared parts as they are.
    pub fn wanted(&self) -> Spec {
        let mut wanted = self.resource.spec.clone();
        self.changes.iter().for_each(|change| change.path.set(&mut wanted, change.new.clone()));
        wanted
    }

    /// The members that the list `field` has to lose, and those that it has to gain.
    pub fn members(&self, field: &str) -> (Vec<&Value>, Vec<&Value>) {
        fn only_in<'a>(one: &'a Value, other: &Value) -> Vec<&'a Value> {
            let lacks = |member: &&Value| !other.as_array().is_some_and(|members| members.contains(member));
            one.as_array().into_iter().flatten().filter(lacks).collect()
        }
        let change = self.changes.iter().find(|change| change.path.field() == field);
        change
            .map(|change| (only_in(&change.old, &change.new), only_in(&change.new, &change.old)))
            .unwrap_or_default()
    }

    /// How long ago this operation last completed the step called `name`.
    pub fn since(&self, name: &str) -> Option<Duration> {
        self.completed.iter().rev().find(|(step, _)| step == name).map(|(_, ago)| *ago)
    }
}

/// Checks a spec as it was typed, and spells it as the provider would read it back.
pub fn prepare(kind: &dyn Kind, mut spec: Spec) -> Result<Spec, Vec<Problem>> {
    let mut problems = Vec::new();
    for (field, value) in spec.iter_mut().filter(|(_, value)| !value.is_null() && !is_unknown(value)) {
        if let Err(problem) = kind.expand(field, value) {
            problems.push(problem);
            *value = crate::value::unknown();
        }
    }
    conform_fields(&kind.schema().fields, &mut spec, &Path::default(), &mut problems);
    for problem in &mut problems {
        let field = problem.path.field();
        if ["protect", "count", "depends_on", "ignore_changes", "moved_from", "adopt"].contains(&field)
            && kind.schema().field(field).is_none()
        {
            problem.help = format!("`{field}` goes beside `spec`, not in it");
        }
    }
    for (field, value) in spec.iter_mut().filter(|(_, value)| is_known(value)) {
        let spelt = |problem: &Problem| problem.path.field().replace('_', "-") == field.replace('_', "-");
        if !problems.iter().any(spelt) {
            problems.extend(kind.normalize(field, value).err());
        }
    }
    problems.extend(kind.validate(&spec));
    kind.schema().order(&mut spec);
    if problems.is_empty() { Ok(spec) } else { Err(problems) }
}
