//! The planner: declared, recorded and observed in, a plan out.

mod converge;
mod guards;
mod inquiry;
mod locate;
mod members;
mod noting;
mod observed;
mod release;
mod remark;
mod remove;
mod shown;
mod strays;
mod unique;
mod wait;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use drover_core::{Action, Address, Record, Resource, Secret, SecretFields};

pub use self::{
    inquiry::{Finding, Question},
    observed::{Listing, Observed, suspicion},
};
use self::{
    locate::{Found, Located},
    world::World,
};
use crate::{
    Attributes, Catalog, Change, Declared, Diagnostic, Diagnostics, Held, Intent, Location, Mandate,
    Manifest, Notes, Notice, Plan, PlanOptions, Schedule,
    schedule::{Builder, Job, Point},
};

/// What the store holds, and what an earlier draft of the plan has brought to light.
pub struct Recorded<'a> {
    /// The records of all stacks.
    pub records: &'a [Record],
    /// How often this stack's records have changed.
    pub serial: u64,
    /// Whether this stack's drift is being reverted.
    pub reverting: bool,
    /// What it remembers about this stack besides its records.
    pub notes: &'a Notes,
    /// What the providers have said that they cannot do, and why.
    pub objections: &'a BTreeMap<Address, String>,
    /// The answers to earlier drafts' questions.
    pub findings: &'a BTreeMap<Address, Finding>,
    /// Whether every resource has to be asked about.
    pub has_policies: bool,
}

/// Works out what must be done for the stack to be as intended.
///
/// `observed` must list every kind of each provider that the stack uses, and cover each ID that the
/// stack has recorded or adopts. A plan that must not run at all, such as one that deletes a
/// protected resource, is an error. Either is only a draft while any of its questions has no finding.
pub fn plan(
    intent: &Intent,
    recorded: &Recorded<'_>,
    observed: &Observed,
    catalog: &Catalog,
) -> (Result<Plan, Diagnostics>, Vec<Question>) {
    let Intent { manifest, options, .. } = intent;
    let world = World::new(manifest, recorded, observed, options, catalog);
    let mut planner = Planner::new(intent, recorded, &world, catalog);
    if !intent.release.is_empty() {
        intent.release.iter().for_each(|(provider, kind, id)| planner.release((provider, kind, id)));
        return (planner.finish(), Vec::new());
    }
    let policy_changes =
        manifest.reverts_drift != recorded.reverting && !options.destroy && intent.mandate.is_none();
    planner.reverts_drift = policy_changes.then_some(manifest.reverts_drift);

    let is_read_only = |declared: &Declared| {
        catalog.kind(&declared.provider, &declared.kind).is_some_and(|kind| kind.condition().is_some())
    };
    let in_scope = |declared: &&Declared| {
        !(options.destroy && (world.records.contains_key(&declared.address) || is_read_only(declared)))
    };
    let mut located: Vec<(&Declared, Located<'_>)> = Vec::with_capacity(manifest.resources.len());
    located.extend(manifest.resources.iter().filter(in_scope).map(|declared| {
        (declared, if is_read_only(declared) { world.nowhere(declared) } else { world.declared(declared) })
    }));
    let carried: HashSet<&Address> =
        located.iter().filter_map(|(_, one)| Some(&one.stored?.address)).collect();
    let leftovers = world.records.values().filter(|record| !carried.contains(&record.address));
    let mut leftovers: Vec<Located<'_>> = leftovers.map(|record| world.recorded(record)).collect();
    planner.guard_against_blind_spots(&mut located, &mut leftovers);

    located.iter().map(|(_, one)| one).chain(&leftovers).for_each(|one| planner.note_owner(one));
    for (declared, one) in &located {
        planner.find_members(declared, one);
    }
    for leftover in &leftovers {
        planner.find_members(&Declared::recorded(&leftover.record), leftover);
    }
    planner.take_notes(located.iter().map(|(_, one)| one).chain(&leftovers));
    planner.strays();
    leftovers.iter().for_each(|leftover| planner.remove(leftover));
    // Unless it is a destroy, `located` has all of the manifest, in order.
    for (position, (declared, one)) in located.iter_mut().enumerate() {
        planner.position = position;
        if options.destroy {
            one.record.to_mut().depends_on.clone_from(&declared.depends_on);
            planner.destroy(declared, one);
        } else {
            planner.converge(declared, one);
        }
    }
    planner.remark_members();
    let questions = std::mem::take(&mut planner.questions);
    (planner.finish(), questions)
}

/// A resource by provider, kind and ID.
type Key<'a> = (&'a str, &'a str, &'a str);

/// Who holds each unique value, by field and value.
type Holders<'a> = HashMap<(String, String), &'a Resource>;

struct Planner<'a> {
    manifest: &'a Manifest,
    world: &'a World<'a>,
    catalog: &'a Catalog,
    options: &'a PlanOptions,
    mandate: Option<&'a Mandate>,
    objections: &'a BTreeMap<Address, String>,
    findings: &'a BTreeMap<Address, Finding>,
    has_policies: bool,
    /// The stack's notes, as they are to be.
    notes: Notes,
    /// Whether each pool that stays is to be protected.
    pool_protection: HashMap<Address, bool>,
    questions: Vec<Question>,
    /// Where in the manifest the resource that is being planned is.
    position: usize,
    declared: HashMap<&'a Address, &'a Declared>,
    /// For each resource that others refer to, the attributes that they use.
    referenced: HashMap<&'a Address, BTreeSet<&'a str>>,
    /// The address that each of our resources stands behind.
    owners: HashMap<(String, String, String), Address>,
    /// The members that each pool has no record of, and would take over.
    found_members: HashMap<Address, Vec<(Address, &'a Resource)>>,
    /// The strays that this plan deletes.
    doomed_strays: HashMap<Key<'a>, usize>,
    holders: HashMap<(&'a str, &'a str), Holders<'a>>,
    /// The resources of each provider and kind, by name.
    names: HashMap<(&'a str, &'a str), HashMap<&'a str, Vec<&'a Resource>>>,
    /// Who declares each unique value, by provider, kind, field and value.
    claims: HashMap<(&'a str, &'a str, String, String), &'a Address>,
    attributes: BTreeMap<Address, Attributes>,
    expansion: crate::Expansion,
    /// The addresses, and bare names, that will not be as declared after this plan.
    stuck: HashSet<Address>,
    order: Builder,
    schedule: Schedule,
    changes: Vec<Change>,
    held: Vec<Held>,
    notices: Vec<Notice>,
    errors: Vec<Diagnostic>,
    reverts_drift: Option<bool>,
}

impl<'a> Planner<'a> {
    fn new(intent: &'a Intent, recorded: &Recorded<'a>, world: &'a World<'a>, catalog: &'a Catalog) -> Self {
        let Intent { manifest, options, mandate, .. } = intent;
        let mut referenced: HashMap<_, BTreeSet<_>> = HashMap::new();
        for reference in manifest.resources.iter().flat_map(Declared::references) {
            referenced.entry(&reference.target).or_default().insert(reference.attribute.field());
        }
        Self {
            manifest,
            world,
            catalog,
            options,
            mandate: mandate.as_ref(),
            objections: recorded.objections,
            findings: recorded.findings,
            has_policies: recorded.has_policies,
            notes: recorded.notes.clone(),
            pool_protection: HashMap::new(),
            questions: Vec::new(),
            position: 0,
            declared: manifest.resources.iter().map(|declared| (&declared.address, declared)).collect(),
            referenced,
            owners: HashMap::new(),
            found_members: HashMap::new(),
            doomed_strays: HashMap::new(),
            holders: HashMap::new(),
            names: HashMap::new(),
            claims: HashMap::new(),
            attributes: BTreeMap::new(),
            expansion: crate::Expansion::of(manifest),
            stuck: HashSet::new(),
            order: Builder::default(),
            schedule: Schedule::new(intent.clone(), recorded.serial),
            changes: Vec::new(),
            held: Vec::new(),
            notices: Vec::new(),
            errors: Vec::new(),
            reverts_drift: None,
        }
    }

    fn note_owner(&mut self, located: &Located<'_>) {
        let record = &located.record;
        let ids = match located.found {
            Found::Resource(resource, _) => std::slice::from_ref(&resource.id),
            Found::Held(_) => &located.twins[..],
            _ => &[],
        };
        for id in ids {
            self.owners
                .insert((record.provider.clone(), record.kind.clone(), id.clone()), record.address.clone());
        }
    }

    fn owner(&self, (provider, kind, id): Key<'_>) -> Option<&Address> {
        self.owners.get(&(provider.to_owned(), kind.to_owned(), id.to_owned()))
    }

    fn notice(&mut self, address: &Address, message: String) {
        self.notices.push(Notice { address: Some(address.clone()), message });
    }

    fn hold(&mut self, point: Point, address: &Address, reason: String) {
        self.stuck.extend([address.clone(), address.with_index(None)]);
        self.order.put(point, Job::Held(address.clone()));
        if !self.is_out_of_bounds(address) {
            self.held.push(Held { address: address.clone(), reason });
        }
    }

    fn refuse(&mut self, address: &Address, message: String, help: impl Into<String>) {
        let undeclared = || Location::whole(format!("stack {}", self.manifest.stack));
        let at = self.declared.get(address).map_or_else(undeclared, |declared| declared.location.clone());
        self.errors.push(at.error(message, help));
    }

    /// A refusal, which under a mandate holds the one resource, since nobody is there to mend the plan.
    fn reject(&mut self, address: &Address, message: String, help: &str) -> Result<(), String> {
        if self.mandate.is_some() {
            return Err(if help.is_empty() { message } else { format!("{message}; {help}") });
        }
        self.refuse(address, message, help);
        Ok(())
    }

    /// Notes that `address` is held for a `reason` that may pass, and returns that.
    fn passing(&mut self, address: &Address, reason: &str) -> String {
        if !self.is_out_of_bounds(address) {
            self.schedule.passing = Some(format!("`{address}`: {reason}"));
        }
        reason.to_owned()
    }

    fn is_out_of_bounds(&self, address: &Address) -> bool {
        self.mandate.is_some_and(|mandate| !mandate.covers(address))
    }

    fn announce(&mut self, record: &Record, action: Action, resource: Option<&Resource>) -> &mut Change {
        let holds_data =
            self.catalog.kind(&record.provider, &record.kind).is_some_and(|kind| kind.schema().holds_data);
        self.changes.push_mut(Change {
            address: record.address.clone(),
            action,
            provider: record.provider.clone(),
            kind: record.kind.clone(),
            id: resource.map(|resource| resource.id.clone()),
            name: resource.map(|resource| {
                let declared = self.declared.get(&record.address).map(|declared| declared.secret());
                let mut secret = declared.into_iter().chain([SecretFields::of(record)]);
                if secret.any(|secret| secret.is_copy(&resource.spec, &resource.name)) {
                    Secret::MASK.to_owned()
                } else {
                    resource.name.clone()
                }
            }),
            fields: Vec::new(),
            reason: None,
            destroys_data: holds_data && matches!(action, Action::Delete | Action::Replace),
            cost: None,
        })
    }

    fn finish(mut self) -> Result<Plan, Diagnostics> {
        Diagnostics::check(self.errors)?;
        self.changes.sort_by(|a, b| a.address.cmp(&b.address));
        self.held.sort_by(|a, b| a.address.cmp(&b.address));
        self.notices.sort_by(|a, b| a.address.cmp(&b.address));
        for change in &self.changes {
            self.schedule.approved.approve(
                change,
                self.world.records.get(&change.address).and_then(|record| record.id.as_ref()),
            );
        }
        if self.notes != *self.world.notes {
            self.schedule.notes = Some(self.notes);
        }
        let (jobs, after) = self.order.finish();
        Ok(Plan {
            stack: self.manifest.stack.clone(),
            summary: self.changes.iter().map(|change| change.action).collect(),
            changes: self.changes,
            held: self.held,
            notices: self.notices,
            reverts_drift: self.reverts_drift,
            cost: Vec::new(),
            inventory_age: 0.0,
            schedule: Some(Arc::new(Schedule { jobs, after, ..self.schedule })),
        })
    }
}
