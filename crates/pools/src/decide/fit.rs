//! Whether work fits onto nodes, as far as that can be told from outside the scheduler.

use std::collections::BTreeSet;

use drover_core::{
    scheduler::{Attributes, Needs, Node, Room, Test, Workload},
    text::matches_pattern,
};

/// A node, or a machine that is to become one, with what has been put on it in thought.
#[derive(Clone)]
pub(super) struct Bin<'a> {
    pub(super) free: Room,
    attributes: &'a Attributes,
    /// Whether an attribute that is missing is known not to be set.
    complete: bool,
    apart: BTreeSet<&'a str>,
}

impl<'a> Bin<'a> {
    pub(super) fn new(free: Room, attributes: &'a Attributes, complete: bool) -> Self {
        Self { free, attributes, complete, apart: BTreeSet::new() }
    }

    pub(super) fn of(node: &'a Node) -> Self {
        let apart = node.workloads.iter().filter_map(|workload| workload.needs.apart.as_deref()).collect();
        Self { apart, ..Self::new(node.room.less(node.used()), &node.attributes, true) }
    }

    /// As it will be once the work that was told to stop has.
    pub(super) fn soon(node: &'a Node) -> Self {
        let staying = || node.workloads.iter().filter(|workload| !workload.stopping);
        let (used, apart) =
            (staying().map(|one| one.size).sum(), staying().filter_map(|one| one.needs.apart.as_deref()));
        Self { apart: apart.collect(), ..Self::new(node.room.less(used), &node.attributes, true) }
    }

    /// Work that is running at `origin` passes a test that cannot be judged only where the attribute is
    /// the same. Work that waits gets the benefit of the doubt.
    fn suits(&self, needs: &Needs, origin: Option<&Attributes>) -> bool {
        needs.constraints.iter().all(|(name, test)| match (self.attributes.get(name), test) {
            // A new node is never the one that is meant.
            (None, Test::OneOf(patterns)) if name.contains(".unique.") => {
                patterns.iter().any(|pattern| pattern == "*")
            }
            (None, _) if !self.complete => true,
            (value, Test::OneOf(patterns)) => {
                value.is_some_and(|value| patterns.iter().any(|pattern| matches_pattern(pattern, value)))
            }
            (value, Test::IsNot(other)) => value != Some(other),
            (value, Test::Unset) => value.is_none(),
            (value, Test::Opaque) => origin.is_none_or(|origin| origin.get(name) == value),
        })
    }

    /// Puts in as many as fit of `count` pieces of work, and returns how many that is.
    pub(super) fn take(
        &mut self,
        size: Room,
        needs: &'a Needs,
        count: u32,
        origin: Option<&Attributes>,
    ) -> u32 {
        let times = |free: u64, each: u64| free.checked_div(each).unwrap_or(u64::MAX);
        let mut taken =
            times(self.free.cpu, size.cpu).min(times(self.free.memory, size.memory)).min(count.into());
        if taken == 0 || !self.suits(needs, origin) {
            return 0;
        }
        if let Some(apart) = &needs.apart {
            taken = self.apart.insert(apart).into();
        }
        self.free = self.free.less(Room::new(size.cpu * taken, size.memory * taken));
        taken as u32
    }
}

/// A piece of work that has to move, and where it runs now.
type Mover<'a> = (&'a Workload, &'a Attributes);

fn movers(node: &Node) -> impl Iterator<Item = Mover<'_>> {
    let moving = node.workloads.iter().filter(|workload| !workload.system && !workload.stopping);
    moving.map(|workload| (workload, &*node.attributes))
}

/// The nodes that stay, as others are taken away one by one.
#[derive(Clone)]
pub(super) struct Remainder<'a>(Vec<(&'a Node, Bin<'a>, Vec<Mover<'a>>)>);

impl<'a> Remainder<'a> {
    pub(super) fn new(nodes: &'a [Node]) -> Self {
        Self(
            nodes
                .iter()
                .filter(|node| node.is_open())
                .map(|node| (node, Bin::of(node), Vec::new()))
                .collect(),
        )
    }

    /// Takes `node` away, and moves its work to the others. The error names work that finds no place.
    pub(super) fn without(&self, node: &'a Node) -> Result<Self, String> {
        let mut rest = self.clone();
        let position = rest.0.iter().position(|(other, ..)| other.id == node.id);
        let mut moving: Vec<Mover<'a>> = position.map(|at| rest.0.remove(at).2).unwrap_or_default();
        moving.extend(movers(node));
        moving.sort_by_key(|(workload, _)| std::cmp::Reverse((workload.size.memory, workload.size.cpu)));
        for (workload, origin) in moving {
            let place = rest.0.iter_mut().find_map(|(_, bin, guests)| {
                (bin.take(workload.size, &workload.needs, 1, Some(origin)) == 1).then_some(guests)
            });
            let name = if workload.needs.name.is_empty() { &workload.id } else { &workload.needs.name };
            place.ok_or_else(|| name.clone())?.push((workload, origin));
        }
        Ok(rest)
    }
}
