//! Finds a pool's machines, in the records and in the inventory.

use std::collections::{BTreeMap, BTreeSet};

use drover_actors::{Desk, Error};
use drover_core::{Address, Lookup, Mark, Origin, Record, Resource, Selector, Spec, Standing};
use sha2::{Digest, Sha256};

use crate::{
    spec::Pool,
    state::{Entry, Fate},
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

/// What makes a machine a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    Recorded,
    Marked,
    /// It matches `take_over`.
    Granted,
}

#[derive(Debug, Clone)]
pub(crate) struct Machine {
    /// As it is stored, or as it will be.
    pub(crate) record: Record,
    pub(crate) claim: Claim,
    pub(crate) presence: Presence,
    /// The source whose `max` it counts against.
    pub(crate) source: Option<usize>,
    /// Whether no source has its template.
    pub(crate) outdated: bool,
    /// Whether an order for it is under way.
    pub(crate) busy: bool,
    pub(crate) billed_since: Option<u64>,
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
    /// Whether more match `take_over` than it may have, so that none is taken.
    pub(crate) overrun: bool,
    /// The names of all machines that were seen, members or not.
    pub(crate) names: BTreeSet<String>,
}

/// The digest of the template that a member was made from.
pub(crate) fn digest_of(member: &Address) -> &str {
    member.member().and_then(|id| id.rsplit('-').next()).unwrap_or_default()
}

pub(crate) fn is_taken_over(member: &Address) -> bool {
    member.member().is_some_and(|id| id.starts_with(TAKEN_OVER))
}

/// The address of a new member. Without vowels, no ID spells a word.
pub(crate) fn new_address(pool: &Address, digest: &str) -> Option<Address> {
    let pick = |alphabet: &str| fastrand::choice(alphabet.chars().collect::<Vec<_>>()).unwrap_or('x');
    let letters = "bcdfghjklmnpqrstvwxz";
    let id: String =
        [pick(letters)].into_iter().chain((0..5).map(|_| pick(&format!("{letters}2456789")))).collect();
    pool.with_member(&format!("{id}-{digest}"))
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

fn machine(
    pool: &Pool,
    record: Record,
    claim: Claim,
    presence: Presence,
    digests: &[Vec<String>],
) -> Machine {
    let here = |at: &usize| {
        record.provider.is_empty()
            || (&pool.sources[*at].provider, &pool.sources[*at].kind) == (&record.provider, &record.kind)
    };
    let exact = (0..pool.sources.len())
        .filter(here)
        .find(|at| digests[*at].iter().any(|one| one == digest_of(&record.address)));
    let source = exact.or((0..pool.sources.len()).find(here));
    Machine { record, claim, presence, source, outdated: exact.is_none(), busy: false, billed_since: None }
}

fn power(resource: &Resource) -> Presence {
    if resource.spec.get("running") == Some(&false.into()) { Presence::Stopped } else { Presence::Running }
}

fn presence(record: &Record, lookup: Option<&Lookup>) -> Presence {
    match lookup.map(|lookup| record.standing(lookup)) {
        _ if record.id.is_none() || record.is_amid(drover_core::Action::Create) => Presence::Making,
        Some(Standing::Ours(resource)) => power(resource),
        Some(Standing::NotOurs(resource)) if record.is_amid(drover_core::Action::Adopt) => power(resource),
        Some(Standing::NotOurs(_)) => Presence::Disowned,
        Some(Standing::Gone) => Presence::Gone,
        Some(Standing::Unknown(_)) | None => Presence::Unreachable,
    }
}

/// `underway` are the members for which the caller has an order out. At the `confirmed` providers,
/// what is missing is gone however much of it there is.
pub(crate) async fn take(
    desk: &Desk,
    entry: &Entry,
    pool: &Pool,
    underway: &BTreeSet<Address>,
    confirmed: &BTreeSet<String>,
) -> Result<Census, Error> {
    // In this order, an errand that ends meanwhile is seen either as under way or with its result.
    let is_ours = |address: &Address| address.keeper().as_ref() == Some(&entry.address);
    let (errands, foreign): (Vec<_>, Vec<_>) =
        desk.busy().into_iter().partition(|(stack, address)| *stack == entry.stack && is_ours(address));
    let busy: BTreeSet<Address> =
        errands.into_iter().map(|(_, address)| address).chain(underway.iter().cloned()).collect();
    let (snapshot, catalog) = (desk.snapshot().await?, desk.catalog());
    let records: Vec<&Record> = snapshot
        .records
        .iter()
        .filter(|record| record.stack == entry.stack && is_ours(&record.address))
        .collect();
    let places = pool.sources.iter().map(|source| (&source.provider, &source.kind));
    let places: BTreeSet<_> =
        places.chain(records.iter().map(|record| (&record.provider, &record.kind))).collect();
    let digests: Vec<_> =
        pool.sources.iter().map(|source| crate::spec::digests(&source.kind, &source.spec)).collect();
    let selector = pool
        .take_over
        .as_deref()
        .filter(|_| entry.fate == Fate::Keep)
        .and_then(|text| text.parse::<Selector>().ok());

    let mut census = Census::default();
    for (provider, kind) in places {
        let listing =
            desk.listing(provider, kind).await.map_err(|error| desk.scrub(error)).and_then(|listing| {
                census.starting |= listing.is_none();
                let suspicion = desk.suspicion(provider, &snapshot).filter(|_| !confirmed.contains(provider));
                suspicion.map_or(listing.ok_or_else(|| "it has not been listed yet".to_owned()), |why| {
                    Err(format!("{why} to `drover scale`"))
                })
            });
        let listing = listing.map_err(|cause| census.closed.insert(provider.clone(), cause)).ok();
        let billed = |resource: &Resource| catalog.kind(provider, kind)?.machines()?.billed_since(resource);
        let here: Vec<&Record> = records
            .iter()
            .copied()
            .filter(|record| (&record.provider, &record.kind) == (provider, kind))
            .collect();
        for record in &here {
            let lookup = listing.as_ref().zip(record.id.as_ref()).map(|(listing, id)| listing.lookup(id));
            let mut machine =
                machine(pool, (*record).clone(), Claim::Recorded, presence(record, lookup), &digests);
            machine.billed_since =
                if let Some(Lookup::Present(resource)) = lookup { billed(resource) } else { None };
            census.machines.push(machine);
        }
        let mut unrecorded: BTreeMap<Address, Vec<(&Resource, Claim)>> = BTreeMap::new();
        for resource in listing.iter().flat_map(|listing| listing.resources()) {
            census.names.insert(resource.name.clone());
            let marked = resource
                .mark
                .as_ref()
                .filter(|mark| *mark.stack() == entry.stack)
                .and_then(Mark::address)
                .filter(is_ours);
            let granted = || {
                let wanted = resource.mark.is_none()
                    && resource.status != "template"
                    && selector.as_ref()?.matches(&resource.labels);
                let known = || {
                    snapshot.records.iter().any(|record| {
                        (&record.provider, &record.kind, record.id.as_ref())
                            == (provider, kind, Some(&resource.id))
                    })
                };
                let source = pool
                    .sources
                    .iter()
                    .position(|source| (&source.provider, &source.kind) == (provider, kind))
                    .filter(|_| wanted && !known())?;
                let id = hex::encode(&Sha256::digest(format!("{provider} {kind} {}", resource.id))[..4]);
                let prefix = format!("{TAKEN_OVER}{id}-");
                // Another pool may be taking it at this moment.
                let contested =
                    foreign.iter().any(|(_, other)| other.member().is_some_and(|id| id.starts_with(&prefix)));
                entry.address.with_member(&format!("{prefix}{}", digests[source][0])).filter(|_| !contested)
            };
            if let Some((address, claim)) =
                marked.map(|address| (address, Claim::Marked)).or_else(|| Some((granted()?, Claim::Granted)))
            {
                unrecorded.entry(address).or_default().push((resource, claim));
            }
        }
        // Of several with one mark, only a recorded one is ours.
        for (address, found) in unrecorded
            .into_iter()
            .filter(|(address, _)| !records.iter().any(|record| record.address == *address))
        {
            let mut record = Record::new(entry.stack.clone(), address, provider.clone(), kind.clone());
            let (resource, claim) = found[0];
            record.bind(resource);
            record.baseline.origin =
                if claim == Claim::Granted { Origin::Adopted } else { Origin::Recovered };
            if let [(first, _), (second, _), ..] = found[..] {
                let remedy = "`drover release` the copy by its ID";
                census
                    .objections
                    .push(format!("{kind} {} and {} carry the same mark; {remedy}", first.id, second.id));
            }
            let presence = if found.len() == 1 { power(resource) } else { Presence::Unreachable };
            census.machines.push(Machine {
                billed_since: billed(resource),
                ..machine(pool, record, claim, presence, &digests)
            });
        }
        // With the store lost, what cannot be read may be a member.
        if let Some((id, error)) = listing
            .iter()
            .flat_map(|listing| listing.unreadable())
            .next()
            .filter(|_| !entry.state.surveyed && !confirmed.contains(provider))
        {
            let members = census.machines.iter().any(|machine| machine.claim == Claim::Marked);
            census.starting |= error.class == drover_core::ErrorClass::Busy;
            census.closed.extend(members.then(|| {
                (provider.clone(), format!("{kind} {id} cannot be read, and may be a member: {error}"))
            }));
        }
    }
    // Taking machines over is no leave to delete some of them.
    let matching = census.machines.iter().filter(|machine| machine.claim == Claim::Granted).count();
    if matching > 0 && (census.machines.len() > pool.most() as usize || census.is_crowded(pool)) {
        census.machines.retain(|machine| machine.claim != Claim::Granted);
        census.objections.push(format!(
            "{matching} machines match `take_over`, which is more than it has room for; raise `max`"
        ));
        census.overrun = true;
    }
    for address in busy {
        match census.machines.iter_mut().find(|machine| machine.record.address == address) {
            Some(machine) => machine.busy = true,
            None if entry.state.departures.contains_key(&address) => {}
            None => {
                let record = Record::new(entry.stack.clone(), address, String::new(), String::new());
                census.machines.push(Machine {
                    busy: true,
                    ..machine(pool, record, Claim::Recorded, Presence::Making, &digests)
                });
            }
        }
    }
    Ok(census)
}

impl Census {
    /// Whether a source has more machines of its present template than its `max`.
    fn is_crowded(&self, pool: &Pool) -> bool {
        let present = || {
            self.machines.iter().filter(|machine| {
                !machine.outdated && !matches!(machine.presence, Presence::Gone | Presence::Disowned)
            })
        };
        let count = |at: usize| present().filter(|machine| machine.source == Some(at)).count();
        pool.sources
            .iter()
            .enumerate()
            .any(|(at, source)| source.max.is_some_and(|max| count(at) > max as usize))
    }

    /// Whether an apply has nothing left to do.
    pub(crate) fn is_converged(&self, entry: &Entry, pool: &Pool) -> bool {
        let present = || {
            self.machines
                .iter()
                .filter(|machine| !matches!(machine.presence, Presence::Gone | Presence::Disowned))
        };
        let staying =
            || present().filter(|machine| !entry.state.departures.contains_key(&machine.record.address));
        let made = staying().filter(|machine| machine.presence != Presence::Making).count();
        let shaped = made >= pool.min as usize
            && present().count()
                <= pool.max as usize
                    + entry
                        .state
                        .departures
                        .values()
                        .filter(|one| one.why == crate::state::Why::Spare)
                        .count()
            && !self.is_crowded(pool)
            && !present().any(|machine| machine.presence == Presence::Making && !machine.busy)
            && (pool.budget() == 0 || !present().any(|machine| machine.outdated));
        entry.fate == Fate::Keep && entry.state.surveyed && (shaped || pool.is_idle())
    }
}
