//! A pool's machines, and what they are called.

mod count;

use std::collections::{BTreeMap, BTreeSet};

use drover_actors::Desk;
use drover_core::{Action, Address, Record, Spec, ownership::Claim};

pub(crate) use self::count::take;
use crate::{
    spec::{Pool, Source},
    state::{Entry, Fate, State, Why},
    tags::{Tagging, Tags, tag_of},
};

/// What the ID of a member that was taken over starts with. That of no other does.
const TAKEN_OVER: char = 'a';

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// Its create has not ended.
    Making,
    Running,
    Stopped,
    Unreachable,
    Gone,
    /// It no longer carries its mark.
    Disowned,
}

#[derive(Debug, Clone)]
pub(crate) struct Machine {
    /// As it is stored, or as it will be.
    pub(crate) record: Record,
    /// One that matches `take_over` is [granted](Claim::Granted).
    pub(crate) claim: Claim,
    pub(crate) presence: Presence,
    /// The source whose `max` it counts against.
    pub(crate) source: Option<usize>,
    /// Whether no source has its template.
    pub(crate) outdated: bool,
    /// Whether its mark says that its create has ended.
    pub(crate) is_finished: bool,
    /// Whether an order for it is under way.
    pub(crate) busy: bool,
    /// Whether its provider would refuse to delete it, as of the latest listing.
    pub(crate) is_protected: bool,
    pub(crate) billed_since: Option<u64>,
}

impl Machine {
    pub(crate) fn is_being_adopted(&self) -> bool {
        self.busy && (self.claim == Claim::Granted || self.record.is_amid(Action::Adopt))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Census {
    pub(crate) machines: Vec<Machine>,
    /// The providers at which nothing can be done, and why.
    pub(crate) closed: BTreeMap<String, String>,
    /// Whether a supervisor has yet to list one of them.
    pub(crate) starting: bool,
    /// Why machines that could be members are not used.
    pub(crate) objections: Vec<String>,
    /// Why it must not grow, if another store has made machines for it that it has not taken over.
    pub(crate) contested: Option<String>,
    /// Whether more match `take_over` than it may have, so that none is taken.
    pub(crate) overrun: bool,
    /// The names of all machines that were seen, members or not.
    pub(crate) names: BTreeSet<String>,
    /// How the members of each source are known.
    pub(crate) taggings: Vec<Tagging>,
    /// What sort of machine each source gives.
    pub(crate) summaries: Vec<String>,
}

pub(crate) fn is_taken_over(member: &Address) -> bool {
    member.member().is_some_and(|id| id.starts_with(TAKEN_OVER))
}

/// The address of a new member. Without vowels, no ID spells a word.
pub(crate) fn new_address(pool: &Address, tag: &str) -> Option<Address> {
    let pick = |alphabet: &str| fastrand::choice(alphabet.chars().collect::<Vec<_>>()).unwrap_or('x');
    let letters = "bcdfghjklmnpqrstvwxz";
    let id: String =
        [pick(letters)].into_iter().chain((0..5).map(|_| pick(&format!("{letters}2456789")))).collect();
    pool.with_member(&format!("{id}-{tag}"))
}

/// The name of the member at `address`. Without a `prefix` it starts with that of its pool.
pub(crate) fn member_name(prefix: Option<&str>, address: &Address) -> String {
    let pool = address.keeper().map(|pool| pool.to_string()).unwrap_or_default();
    let own = pool.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let id = address.member().and_then(|id| id.split('-').next()).unwrap_or_default();
    format!("{}-{id}", prefix.unwrap_or(own.trim_matches('-')))
}

/// What a member is to be: its source's template, with its own name.
pub(crate) fn template(desk: &Desk, pool: &Pool, source: usize, name: &str) -> Spec {
    let (source, catalog) = (&pool.sources[source], desk.catalog());
    let field = catalog
        .kind(&source.provider, &source.kind)
        .and_then(|kind| kind.machines())
        .map(|machines| machines.name_field());
    source.spec.clone().into_iter().chain(field.map(|field| (field.to_owned(), name.into()))).collect()
}

impl Census {
    /// Keeps in `tags` those of the sources and of the members, and no others.
    pub(crate) fn note_tags(&self, tags: &mut Tags) {
        let in_use: BTreeSet<&str> =
            self.machines.iter().map(|machine| tag_of(&machine.record.address)).collect();
        for tagging in &self.taggings {
            tags.note(tagging);
        }
        tags.retain(|tag| in_use.contains(tag) || self.taggings.iter().any(|tagging| tagging.tag == tag));
    }

    /// What messages call the source at `at`.
    pub(crate) fn source_label(&self, pool: &Pool, at: usize) -> String {
        let label = |at: usize| {
            let Source { kind, provider, .. } = &pool.sources[at];
            match self.summaries.get(at).filter(|summary| !summary.is_empty()) {
                Some(summary) => format!("{kind} at `{provider}` ({summary})"),
                None => format!("{kind} at `{provider}`"),
            }
        };
        let is_ambiguous = (0..pool.sources.len()).any(|other| other != at && label(other) == label(at));
        if is_ambiguous { format!("{}, source {}", label(at), at + 1) } else { label(at) }
    }

    /// The machines that are there, but for those that are down and have been replaced.
    fn present<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().filter(|machine| {
            let is_written_off =
                state.members.get(&machine.record.address).is_some_and(|one| one.is_written_off);
            !is_written_off && !matches!(machine.presence, Presence::Gone | Presence::Disowned)
        })
    }

    /// Whether a source has more machines of its present template than its `max`.
    fn is_crowded(&self, pool: &Pool, state: &State) -> bool {
        pool.sources.iter().enumerate().any(|(at, source)| {
            let own = self.present(state).filter(|machine| !machine.outdated && machine.source == Some(at));
            source.max.is_some_and(|max| own.count() > max as usize)
        })
    }

    /// Why an apply would have something left to do, if so.
    pub(crate) fn shortfall(&self, entry: &Entry, pool: &Pool) -> Option<&'static str> {
        let (state, present) = (&entry.state, || self.present(&entry.state));
        let is_made = |machine: &&Machine| {
            machine.presence != Presence::Making && !state.departures.contains_key(&machine.record.address)
        };
        let spare = state.departures.values().filter(|departure| departure.why == Why::Spare).count();
        let is_unrecorded =
            |machine: &Machine| machine.claim == Claim::Marked && machine.presence != Presence::Unreachable;
        if entry.fate != Fate::Keep {
            Some("its deletion or release has not ended")
        } else if !state.surveyed || self.machines.iter().any(is_unrecorded) {
            Some("its machines have not all been counted")
        } else if pool.is_idle() {
            None
        } else if present().any(|machine| machine.presence == Presence::Making && !machine.busy) {
            Some("the create of a machine was cut off")
        } else if pool.budget() > 0 && present().any(|machine| machine.outdated) {
            Some("it has machines of an older template")
        } else if present().filter(is_made).count() < pool.min as usize {
            Some("it has fewer machines than its `min`")
        } else if present().count() > pool.max as usize + spare || self.is_crowded(pool, state) {
            Some("it has more machines than a `max` allows")
        } else {
            None
        }
    }
}
