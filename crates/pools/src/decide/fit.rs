//! Whether work fits onto nodes, as far as that can be told from outside the scheduler.

use std::{cmp::Reverse, collections::BTreeMap, fmt, sync::Arc};

use drover_core::scheduler::{
    Capacity, Claim, Constraint, Host, Needs, Node, Reading, Room, Spread, Workload,
};

use super::template::Prospect;

/// How sure it is that work which seems to fit does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Certain,
    /// It has a constraint that only the scheduler can judge. One machine that takes it shows that others like it will.
    Unproven,
    /// It depends on an attribute that differs from one machine to the next.
    Unknowable,
}

/// Why work does not fit. It is displayed as what the work needs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Misfit<'a> {
    Amount { what: &'a str, needed: u64, free: u64 },
    Claim(&'a str),
    Spread(&'a Spread),
    Constraint(&'a dyn Constraint),
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount { what, needed, free } => write!(to, "{needed} {what}, with {free} free"),
            Self::Claim(claim) => to.write_str(claim),
            Self::Spread(Spread { attribute, limit, .. }) => {
                write!(to, "a value of {attribute} that has fewer than {limit} of its instances")
            }
            Self::Constraint(constraint) => write!(to, "{constraint}"),
        }
    }
}

/// How many instances each spread has, by its group, its attribute and that attribute's value.
#[derive(Clone, Default)]
pub(super) struct Spreads<'a>(BTreeMap<(&'a str, &'a str, &'a str), u32>);

impl<'a> Spreads<'a> {
    pub(super) fn of(nodes: &'a [Node]) -> Self {
        let mut spreads = Self::default();
        for node in nodes {
            for workload in node.workloads.iter().filter(|workload| workload.is_live()) {
                spreads.change(&workload.needs, node, 1);
            }
        }
        spreads
    }

    fn change(&mut self, needs: &'a Needs, host: &'a dyn Host, by: i32) {
        for spread in &needs.spreads {
            if let Reading::Is(value) = host.read(&spread.attribute) {
                let count = self.0.entry((&spread.group, &spread.attribute, value)).or_default();
                *count = count.saturating_add_signed(by);
            }
        }
    }
}

/// A node, or a machine that is to become one, with what has been put on it in thought.
#[derive(Clone)]
pub(super) struct Bin<'a> {
    host: &'a dyn Host,
    free: Capacity,
    /// How many hold each claim.
    claims: BTreeMap<&'a str, u64>,
    /// The instances that have been put here, by their spread's group and attribute. They count where the attribute's
    /// value is not known.
    own_spreads: BTreeMap<(&'a str, &'a str), u32>,
}

impl<'a> Bin<'a> {
    fn empty(host: &'a dyn Host, capacity: &Capacity) -> Self {
        Self { host, free: capacity.clone(), claims: BTreeMap::new(), own_spreads: BTreeMap::new() }
    }

    fn with(node: &'a Node, workloads: impl Iterator<Item = &'a Workload>) -> Self {
        let mut bin = Self::empty(node, &node.capacity);
        for workload in workloads {
            bin.occupy(workload.usage.room, &workload.usage, &workload.claims);
        }
        bin
    }

    pub(super) fn of(node: &'a Node) -> Self {
        Self::with(node, node.workloads.iter())
    }

    /// As it will be once the work that was told to stop has.
    pub(super) fn soon(node: &'a Node) -> Self {
        Self::with(node, node.workloads.iter().filter(|workload| workload.is_live()))
    }

    /// A new machine, once the `daemons` have their share. Before a template has been seen, only those count that are
    /// sure to run there, so that no work is refused on a guess.
    pub(super) fn planned(prospect: &'a Prospect, daemons: &'a [Arc<Needs>]) -> Self {
        let mut bin = Self::empty(prospect, &prospect.profile.capacity);
        for daemon in daemons {
            let fit = bin.check(daemon, &Spreads::default());
            if fit.is_ok_and(|fit| fit == Fit::Certain || prospect.is_seen()) {
                bin.put(daemon, &mut Spreads::default());
            }
        }
        bin
    }

    pub(super) fn free_room(&self) -> Room {
        self.free.room
    }

    fn occupy(&mut self, room: Room, rest: &Capacity, claims: &'a [Claim]) {
        self.free.room = self.free.room.less(room);
        self.free.cores = self.free.cores.saturating_sub(rest.cores);
        for (name, amount) in &rest.others {
            if let Some(free) = self.free.others.get_mut(name) {
                *free = free.saturating_sub(*amount);
            }
        }
        for claim in claims {
            *self.claims.entry(&claim.what).or_default() += 1;
        }
    }

    fn room_for(&self, request: &Capacity) -> Room {
        request.room + Room::new(request.cores.saturating_mul(self.free.core_speed), 0)
    }

    /// Whether its host meets the constraints of `needs`, however full it is.
    pub(super) fn suits(&self, needs: &'a Needs) -> Result<Fit, Misfit<'a>> {
        let mut fit = Fit::Certain;
        for constraint in &needs.constraints {
            match constraint.check(self.host) {
                Some(true) => {}
                Some(false) => return Err(Misfit::Constraint(&**constraint)),
                None => fit = Fit::Unproven,
            }
        }
        Ok(fit)
    }

    /// Whether there is room for one more instance.
    fn has_room(&self, needs: &'a Needs, spreads: &Spreads<'a>) -> Result<Fit, Misfit<'a>> {
        let (request, room) = (&needs.request, self.room_for(&needs.request));
        let basics = [
            ("cores", request.cores, self.free.cores),
            ("MiB of memory", room.memory, self.free.room.memory),
            ("MHz of CPU", room.cpu, self.free.room.cpu),
        ];
        let others = request.others.iter();
        let others =
            others.filter_map(|(name, needed)| Some((name.as_str(), *needed, *self.free.others.get(name)?)));
        if let Some((what, needed, free)) =
            basics.into_iter().chain(others).find(|(_, needed, free)| needed > free)
        {
            return Err(Misfit::Amount { what, needed, free });
        }
        for claim in &needs.claims {
            let copies = claim.counted_by.as_ref().and_then(|name| self.free.others.get(name));
            if self.claims.get(claim.what.as_str()).is_some_and(|held| held >= copies.unwrap_or(&1)) {
                return Err(Misfit::Claim(&claim.what));
            }
        }
        let mut fit = Fit::Certain;
        for spread in &needs.spreads {
            let (group, attribute) = (spread.group.as_str(), spread.attribute.as_str());
            let reading = self.host.read(attribute);
            let count = match reading {
                Reading::Is(value) => spreads.0.get(&(group, attribute, value)),
                Reading::Unset => return Err(Misfit::Spread(spread)),
                Reading::Unique | Reading::Unknown => self.own_spreads.get(&(group, attribute)),
            };
            if count.copied().unwrap_or(0) >= spread.limit {
                return Err(Misfit::Spread(spread));
            }
            if reading == Reading::Unknown {
                fit = Fit::Unknowable;
            }
        }
        Ok(fit)
    }

    /// Whether one more instance fits.
    pub(super) fn check(&self, needs: &'a Needs, spreads: &Spreads<'a>) -> Result<Fit, Misfit<'a>> {
        Ok(self.suits(needs)?.max(self.has_room(needs, spreads)?))
    }

    fn put(&mut self, needs: &'a Needs, spreads: &mut Spreads<'a>) {
        self.occupy(self.room_for(&needs.request), &needs.request, &needs.claims);
        spreads.change(needs, self.host, 1);
        for spread in &needs.spreads {
            *self.own_spreads.entry((&spread.group, &spread.attribute)).or_default() += 1;
        }
    }

    /// Puts in as many as fit of `count` instances, and returns how many that is.
    pub(super) fn take(&mut self, needs: &'a Needs, count: u32, spreads: &mut Spreads<'a>) -> u32 {
        if count == 0 || self.has_room(needs, spreads).is_err() || self.suits(needs).is_err() {
            return 0;
        }
        let mut taken = 0;
        while taken < count && self.has_room(needs, spreads).is_ok() {
            self.put(needs, spreads);
            taken += 1;
        }
        taken
    }
}

/// A node that stays, with the instances that have been moved to it in thought.
#[derive(Clone)]
struct Refuge<'a> {
    node: &'a Node,
    bin: Bin<'a>,
    guests: Vec<&'a Needs>,
    is_gone: bool,
}

/// The nodes that stay, as others are taken away one by one.
pub(super) struct Remainder<'a> {
    refuges: Vec<Refuge<'a>>,
    spreads: Spreads<'a>,
}

impl<'a> Remainder<'a> {
    pub(super) fn new(nodes: &'a [Node]) -> Self {
        let open = nodes.iter().filter(|node| node.is_open());
        let refuges =
            open.map(|node| Refuge { node, bin: Bin::of(node), guests: Vec::new(), is_gone: false });
        Self { refuges: refuges.collect(), spreads: Spreads::of(nodes) }
    }

    /// The position of a node other than `origin` that takes `needs`.
    fn find(&self, needs: &'a Needs, origin: &Node, spreads: &Spreads<'a>) -> Result<usize, String> {
        // One that suits it and is full says more than one that was never in question.
        let (mut full, mut unsuited) = (None, None);
        for (at, refuge) in self.refuges.iter().enumerate() {
            if refuge.is_gone || refuge.node.id == origin.id {
                continue;
            }
            // A second copy of a claim is not as good as the first: a port would move to another sort of address.
            let held = needs.claims.iter().find(|claim| refuge.bin.claims.contains_key(claim.what.as_str()));
            let fit = refuge.bin.check(needs, spreads);
            match fit.and_then(|fit| held.map_or(Ok(fit), |claim| Err(Misfit::Claim(&claim.what)))) {
                Ok(_) => return Ok(at),
                Err(misfit @ Misfit::Constraint(_)) => unsuited = unsuited.or(Some((refuge.node, misfit))),
                Err(misfit) => full = full.or(Some((refuge.node, misfit))),
            }
        }
        Err(match full.or(unsuited) {
            Some((node, misfit)) => format!("on {} it needs {misfit}", node.name),
            None => "no other node takes work".to_owned(),
        })
    }

    /// Whether the instance at `at` among those `moving` from `origin` has a place wherever the scheduler puts the others.
    fn is_safe(&self, moving: &[&'a Needs], at: usize, origin: &'a Node) -> bool {
        let mut spreads = self.spreads.clone();
        spreads.change(moving[at], origin, -1);
        self.refuges.iter().filter(|refuge| !refuge.is_gone && refuge.node.id != origin.id).any(|refuge| {
            let mut bin = refuge.bin.clone();
            for (position, other) in moving.iter().enumerate() {
                if position != at && refuge.bin.check(other, &Spreads::default()).is_ok() {
                    bin.put(other, &mut Spreads::default());
                }
            }
            bin.check(moving[at], &spreads).is_ok_and(|fit| fit == Fit::Certain)
        })
    }

    /// Takes `node` away, and moves its services to the others. If one finds no place, nothing changes, and the error
    /// has its name and the cause.
    pub(super) fn remove(&mut self, node: &'a Node) -> Result<(), (&'a str, String)> {
        let own = self.refuges.iter().position(|refuge| refuge.node.id == node.id);
        let mut moving: Vec<&'a Needs> = node.services().map(|workload| &*workload.needs).collect();
        if let Some(at) = own {
            moving.extend(&self.refuges[at].guests);
        }
        moving.sort_by_key(|needs| Reverse((needs.request.room.memory, needs.request.room.cpu)));
        // Data that follows its work is lost if the work blocks, and no backstop can undo that.
        if let Some(at) =
            (0..moving.len()).find(|at| moving[*at].carries_data && !self.is_safe(&moving, *at, node))
        {
            return Err((
                &moving[at].name,
                "it has data, and no node is sure to have room for it".to_owned(),
            ));
        }
        let mut spreads = self.spreads.clone();
        let mut before: BTreeMap<usize, Refuge<'a>> = BTreeMap::new();
        for needs in moving {
            spreads.change(needs, node, -1);
            match self.find(needs, node, &spreads) {
                Ok(at) => {
                    let refuge = &mut self.refuges[at];
                    before.entry(at).or_insert_with(|| refuge.clone());
                    refuge.bin.put(needs, &mut spreads);
                    refuge.guests.push(needs);
                }
                Err(cause) => {
                    for (at, refuge) in before {
                        self.refuges[at] = refuge;
                    }
                    return Err((&needs.name, cause));
                }
            }
        }
        self.spreads = spreads;
        if let Some(at) = own {
            self.refuges[at].is_gone = true;
        }
        Ok(())
    }
}

/// The larger of the shares of CPU and of memory that are `used`, rounded up. Any use of no room is far above 100.
pub(super) fn percent(used: Room, of: Room) -> u64 {
    let share = |used: u64, of: u64| used.saturating_mul(100).div_ceil(of.max(1));
    share(used.cpu, of.cpu).max(share(used.memory, of.memory))
}
