//! Learns what a template's machines offer, apart from what is only true of one node for a while.

use std::collections::BTreeMap;

use drover_core::scheduler::{Attribute, Capacity, Host, Node, Reading, Scope};

use super::{Member, Order, Round, roster::names_in};
use crate::{
    census::is_taken_over,
    state::{Learnt, Profile},
};

/// A machine that one source would give.
pub(super) struct Prospect {
    pub(super) profile: Profile,
    /// The attributes that the pool's declaration gives it.
    declared: BTreeMap<String, String>,
}

impl Prospect {
    /// Whether a machine of its template has joined.
    pub(super) fn is_seen(&self) -> bool {
        self.profile.attributes.is_some()
    }
}

impl Host for Prospect {
    fn read(&self, attribute: &str) -> Reading<'_> {
        let Some(learnt) = &self.profile.attributes else {
            return self.declared.get(attribute).map_or(Reading::Unknown, |value| Reading::Is(value));
        };
        match learnt.get(attribute) {
            Some(Learnt::Fact(value) | Learnt::Label(value)) => Reading::Is(value),
            Some(Learnt::Varies) => Reading::Unknown,
            Some(Learnt::Unique) => Reading::Unique,
            None => Reading::Unset,
        }
    }

    fn exists(&self) -> bool {
        false
    }
}

fn classify(attribute: &Attribute, member: &Member<'_>) -> Learnt {
    let (value, record) = (&attribute.value, &member.machine.record);
    let names_machine = || {
        record.id.as_ref() == Some(value)
            || (value.len() >= record.name.len()
                && names_in(value).contains(&record.name.to_ascii_lowercase()))
    };
    match attribute.scope {
        Scope::Node => Learnt::Unique,
        Scope::Label if names_machine() => Learnt::Unique,
        Scope::Label => Learnt::Label(value.clone()),
        Scope::Template => Learnt::Fact(value.clone()),
    }
}

fn first_sight(member: &Member<'_>, node: &Node, is_firsthand: bool) -> Profile {
    let attributes =
        node.attributes.iter().map(|(name, attribute)| (name.clone(), classify(attribute, member)));
    Profile { capacity: node.capacity.clone(), attributes: Some(attributes.collect()), is_firsthand }
}

/// What one node lacks, such as disk that it has filled, the next may have.
fn widen(capacity: &mut Capacity, other: &Capacity) {
    capacity.room = capacity.room.max(other.room);
    capacity.cores = capacity.cores.max(other.cores);
    capacity.core_speed = capacity.core_speed.max(other.core_speed);
    for (name, amount) in &other.others {
        if capacity.others.get(name).is_none_or(|known| known < amount) {
            capacity.others.insert(name.clone(), *amount);
        }
    }
}

/// A fact may show late, or fail for a while. A label that comes, goes or changes is nothing to rely on.
fn merge(learnt: &mut BTreeMap<String, Learnt>, member: &Member<'_>, node: &Node) {
    for (name, attribute) in node.attributes.iter() {
        let merged = match learnt.get(name) {
            Some(Learnt::Fact(value) | Learnt::Label(value)) if *value != attribute.value => Learnt::Varies,
            Some(_) => continue,
            None if attribute.scope == Scope::Label => Learnt::Varies,
            None => classify(attribute, member),
        };
        learnt.insert(name.clone(), merged);
    }
    for (name, known) in learnt {
        if matches!(known, Learnt::Label(_)) && !node.attributes.contains_key(name) {
            *known = Learnt::Varies;
        }
    }
}

impl<'a> Round<'a, '_> {
    /// The source whose present template `member` was made from.
    pub(super) fn template_of(&self, member: &Member<'_>) -> Option<usize> {
        if member.machine.outdated || is_taken_over(member.address()) { None } else { member.machine.source }
    }

    /// `witnessed` are the positions of the members that have been seen to join just now.
    pub(super) fn learn_templates(&mut self, witnessed: &[usize]) {
        let digests: Vec<String> = self.view.pool.sources.iter().map(|source| source.digest()).collect();
        self.state.templates.retain(|digest, _| digests.contains(digest));
        for (source, digest) in digests.into_iter().enumerate() {
            let mut examples: Vec<(usize, &'a Node)> = Vec::new();
            for (at, member) in self.members.iter().enumerate() {
                if let Some(node) = member.node
                    && node.is_open()
                    && self.template_of(member) == Some(source)
                {
                    examples.push((at, node));
                }
            }
            let newcomer = examples.iter().find(|(at, _)| witnessed.contains(at));
            let Some((first, node)) = newcomer.or(examples.first()) else { continue };
            let known = self.state.templates.get(&digest);
            let is_better = known.is_none_or(|known| {
                known.attributes.is_none() || (newcomer.is_some() && !known.is_firsthand)
            });
            if is_better {
                let mut profile = first_sight(&self.members[*first], node, newcomer.is_some());
                // Of one node that has been there a while, there is no telling who set its labels.
                if newcomer.is_none() && examples.len() == 1 {
                    let learnt = profile.attributes.iter_mut().flat_map(BTreeMap::values_mut);
                    for label in learnt.filter(|learnt| matches!(learnt, Learnt::Label(_))) {
                        *label = Learnt::Varies;
                    }
                }
                self.state.templates.insert(digest.clone(), profile);
            }
            if let Some(Profile { capacity, attributes: Some(learnt), .. }) =
                self.state.templates.get_mut(&digest)
            {
                for (at, node) in examples {
                    widen(capacity, &node.capacity);
                    merge(learnt, &self.members[at], node);
                }
            }
        }
    }

    /// What each source's machines will offer, where that is known or guessed.
    pub(super) fn prospects(&self) -> Vec<Option<Prospect>> {
        let declared =
            self.view.scheduling().map(|scheduling| scheduling.attributes.clone()).unwrap_or_default();
        let profiles = self.view.pool.sources.iter().map(|source| self.state.templates.get(&source.digest()));
        profiles
            .map(|profile| Some(Prospect { profile: profile?.clone(), declared: declared.clone() }))
            .collect()
    }

    /// Asks how large the machines are of which nothing is known yet. Returns whether there are any.
    pub(super) fn measure(&mut self, prospects: &[Option<Prospect>]) -> bool {
        let mut is_measuring = false;
        for (at, source) in self.view.pool.sources.iter().enumerate() {
            let is_resting = self.memory.sources.get(&at).is_some_and(|setback| setback.holds(self.view.now));
            if prospects[at].is_none()
                && !is_resting
                && !self.view.census.closed.contains_key(&source.provider)
            {
                is_measuring = true;
                if !self.decision.orders.contains(&Order::Measure(at)) {
                    self.decision.orders.push(Order::Measure(at));
                }
            }
        }
        is_measuring
    }
}
