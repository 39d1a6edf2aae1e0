//! The executor's side of a plan: jobs, and the order among them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use drover_core::{Action, Address, FieldChange, Kind, Mark, Record, Spec};
use petgraph::{algo::kosaraju_scc, graph::DiGraph};
use serde::{Deserialize, Serialize};

use crate::{Attributes, Declared, Intent, Mandate, Notes};

/// All that the executor needs. It holds secrets, so seal its serialized form.
#[derive(Clone, Serialize, Deserialize)]
pub struct Schedule {
    /// What the plan was made from.
    pub intent: Intent,
    /// The stack's serial in the store when the plan was made.
    pub serial: u64,
    /// The jobs.
    pub jobs: Vec<Job>,
    /// For each job, those that must succeed before it starts.
    pub after: Vec<Vec<usize>>,
    /// The attributes of resources that are referred to and do not change.
    pub known: BTreeMap<Address, Attributes>,
    /// Records to update although their resources need no write.
    pub remember: Vec<Record>,
    /// Records to drop, since their resources are gone or no longer ours.
    pub forget: Vec<Record>,
    /// What approving the plan allows.
    pub approved: Mandate,
    /// Why something is held for a cause that may pass, such as a node that is down.
    pub passing: Option<String>,
    /// The members that the stack's pools may take over, though they have no record.
    #[serde(default)]
    pub members: BTreeSet<Address>,
    /// The stack's notes, if this plan changes them.
    #[serde(default)]
    pub notes: Option<Notes>,
    /// The resources that are held while they are busy, by provider, kind and ID. They may match once they are not.
    #[serde(skip)]
    pub unsettled: Vec<(String, String, String)>,
}

impl Schedule {
    pub(crate) fn new(intent: Intent, serial: u64) -> Self {
        Self {
            intent,
            serial,
            jobs: Vec::new(),
            after: Vec::new(),
            known: BTreeMap::new(),
            remember: Vec::new(),
            forget: Vec::new(),
            approved: Mandate::default(),
            passing: None,
            members: BTreeSet::new(),
            notes: None,
            unsettled: Vec::new(),
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("jobs", &self.jobs.len()).finish_non_exhaustive()
    }
}

/// One node of the schedule.
#[derive(Clone, Serialize, Deserialize)]
pub enum Job {
    /// Bring a resource in line with its declaration, creating it if need be.
    Apply(Box<ApplyJob>),
    /// Delete a resource, for good or as the first half of a replacement; or only release it.
    Delete(Box<DeleteJob>),
    /// Wait until something that is only read is as declared.
    Wait(Box<Declared>),
    /// Write the mark of this record's resource again, and change nothing else. If that fails, the next apply does it.
    Remark(Box<Record>),
    /// Nothing to do; it only passes an order on.
    Pass,
    /// This resource is held, so whatever waits for it is skipped.
    Held(Address),
}

/// See [`Job::Apply`].
#[derive(Clone, Serialize, Deserialize)]
pub struct ApplyJob {
    /// What the plan calls it.
    pub action: Action,
    /// The declaration.
    pub declared: Declared,
    /// The record to start from, with the operation already noted as unfinished.
    pub record: Record,
    /// The address under which the record is stored now, if it moves.
    pub vacates: Option<Address>,
    /// The differences that were approved. `None` allows any in-place change, for a resource that
    /// was in the middle of something.
    pub approved: Option<Vec<FieldChange>>,
    /// Set when the manifest grants taking over a resource: the mark that it was seen with.
    pub grant: Option<Grant>,
    /// The outputs that other resources use, and which are therefore worth waiting for.
    pub needed_outputs: BTreeSet<String>,
    /// Whether any other resource refers to this one.
    pub referenced: bool,
    /// Whether the plan showed no loss of data, so that a change which has one by now is refused.
    #[serde(default)]
    pub keeps_data: bool,
    /// The fields that policies changed for the plan; null for one that they removed.
    pub remedies: Spec,
}

impl ApplyJob {
    /// Its spec as far as the plan knew it, given the attributes that do not change.
    pub fn planned(&self, kind: &dyn Kind, known: &BTreeMap<Address, Attributes>) -> Option<Spec> {
        let mut spec = self.declared.resolve(kind, |target| known.get(target)).ok()?;
        spec.extend(self.remedies.clone());
        spec.retain(|_, value| !value.is_null());
        Some(spec)
    }
}

/// Leave to write to one resource that does not carry our mark.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    /// The mark that it carried when the plan was made.
    pub mark: Option<Mark>,
    /// Whether it stays its owner's: it keeps whatever mark it has, and gets no record.
    pub borrowed: bool,
}

/// See [`Job::Delete`].
#[derive(Clone, Serialize, Deserialize)]
pub struct DeleteJob {
    /// The record to start from, with the operation already noted as unfinished.
    pub record: Record,
    /// The address under which the record is stored now, if it moves.
    pub vacates: Option<Address>,
    /// For a replacement, the job that creates the new resource.
    pub successor: Option<usize>,
    /// For a stray, its mark. A stray's record is never stored.
    pub stray: Option<Mark>,
    /// Set for a resource that only the manifest's `adopt` ties to the address.
    #[serde(default)]
    pub grant: Option<Grant>,
}

impl DeleteJob {
    /// Whether the resource stays, and only its mark goes.
    pub fn releases(&self) -> bool {
        self.record.is_amid(Action::Release)
    }
}

/// How much an ordering matters. Where orderings contradict each other, the weakest give way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strength {
    /// A resource is changed only after those that used it and are being deleted are gone.
    Tidy,
    /// A replacement keeps the old resource until what the new one needs is ready.
    Cautious,
    /// A resource is deleted only after those that stay have let go of it.
    LetGo,
    /// A name or ID is freed before it is taken again.
    Freed,
    /// Deletion runs against the recorded dependencies.
    Recorded,
    /// The declared dependencies, which have no cycle.
    Declared,
}

/// A place in the order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Point {
    /// This address, or with a bare name all its instances, is as declared.
    Applied(Address),
    /// The resource that was at this address is gone.
    Deleted(Address),
    /// The mark of the resource at this address is up to date.
    Remarked(Address),
    /// The stray with this position in the plan is gone.
    Stray(usize),
    /// The resource with no record that has this position in the plan is released.
    Unrecorded(usize),
    /// All that depended on this address and are being deleted are gone.
    UsersDeleted(Address),
    /// All that depended on this address and stay have been updated.
    UsersUpdated(Address),
    /// All of this provider and open kind that go for good are gone. A plugin's create may take over what
    /// has the same name, which a delete after it would then remove.
    Cleared(String, String),
}

#[derive(Default)]
pub(crate) struct Builder {
    points: HashMap<Point, usize>,
    jobs: Vec<Job>,
    edges: Vec<(usize, usize, Strength)>,
}

impl Builder {
    pub(crate) fn index(&mut self, point: Point) -> usize {
        *self.points.entry(point).or_insert_with(|| {
            self.jobs.push(Job::Pass);
            self.jobs.len() - 1
        })
    }

    pub(crate) fn put(&mut self, point: Point, job: Job) {
        let index = self.index(point);
        self.jobs[index] = job;
    }

    pub(crate) fn order(&mut self, earlier: Point, later: Point, strength: Strength) {
        let edge = (self.index(earlier), self.index(later), strength);
        self.edges.push(edge);
    }

    pub(crate) fn finish(mut self) -> (Vec<Job>, Vec<Vec<usize>>) {
        for weakest in
            [Strength::Tidy, Strength::Cautious, Strength::LetGo, Strength::Freed, Strength::Recorded]
        {
            let pairs = self.edges.iter().map(|(earlier, later, _)| (*earlier as u32, *later as u32));
            let mut component = vec![0; self.jobs.len()];
            for (number, members) in
                kosaraju_scc(&DiGraph::<(), ()>::from_edges(pairs)).into_iter().enumerate()
            {
                members.into_iter().for_each(|member| component[member.index()] = number);
            }
            self.edges.retain(|(earlier, later, strength)| {
                *strength > weakest || component[*earlier] != component[*later]
            });
        }
        let mut after = vec![Vec::new(); self.jobs.len()];
        for (earlier, later, _) in self.edges {
            after[later].push(earlier);
        }
        (self.jobs, after)
    }
}
