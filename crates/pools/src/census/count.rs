//! Finds a pool's machines, in the records and in the inventory.

use std::collections::{BTreeMap, BTreeSet};

use drover_actors::{Desk, Error};
use drover_core::{
    Action, Address, ErrorClass, Lookup, Machines, Mark, Origin, Record, Resource, Selector, Stack, Standing,
    ownership::{Case, Claim, Owner, judge},
};
use drover_plan::{Catalog, Listing};
use drover_store::Snapshot;
use sha2::{Digest, Sha256};

use super::{Census, Machine, Presence, TAKEN_OVER, member_name};
use crate::{
    spec::Pool,
    state::{Entry, Fate},
};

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
    let is_ours = |stack: &Stack, address: &Address| {
        *stack == entry.stack && address.keeper().as_ref() == Some(&entry.address)
    };
    let (errands, foreign): (Vec<_>, Vec<_>) =
        desk.busy().into_iter().partition(|(stack, address)| is_ours(stack, address));
    let busy: BTreeSet<Address> =
        errands.into_iter().map(|(_, address)| address).chain(underway.iter().cloned()).collect();
    let (snapshot, catalog, apply) =
        (desk.snapshot().await?, desk.catalog(), desk.apply_under_way(&entry.stack));
    let records = snapshot.records.iter().filter(|record| is_ours(&record.stack, &record.address));
    let mut counter = Counter {
        entry,
        pool,
        catalog: &catalog,
        snapshot: &snapshot,
        records: records.map(|record| (&record.address, record)).collect(),
        foreign,
        approved: apply.as_ref().map(|apply| &apply.members),
        unasked: Vec::new(),
        census: Census::default(),
    };
    let own =
        snapshot.records.iter().find(|record| record.stack == entry.stack && record.address == entry.address);
    let has_secrets = own.is_some_and(|own| own.secret_fields.contains("sources") && !own.secrets.is_empty());
    let mut tags = entry.state.tags.clone();
    for source in &pool.sources {
        let tagging = tags.tagging(source.template(&catalog), has_secrets);
        tags.note(&tagging);
        counter.census.taggings.push(tagging);
        counter.census.summaries.push(source.summary(&catalog, own));
    }

    let places = pool.sources.iter().map(|source| (&source.provider, &source.kind));
    let places: BTreeSet<_> =
        places.chain(counter.records.values().map(|record| (&record.provider, &record.kind))).collect();
    for (provider, kind) in places {
        let is_confirmed = confirmed.contains(provider)
            || apply.as_ref().is_some_and(|apply| apply.intent.options.confirm_gone.contains(provider));
        let listing = desk.listing(provider, kind).await;
        let suspicion = if is_confirmed { None } else { desk.suspicion(&entry.stack, provider, &snapshot) };
        counter.census.starting |= matches!(listing, Ok(None));
        let cause = match (listing, suspicion) {
            (Err(error), _) => desk.scrub(error),
            (_, Some(suspicion)) => format!("{suspicion} to `drover scale`"),
            (Ok(None), _) => "it has not been listed yet".to_owned(),
            (Ok(Some(listing)), _) => {
                counter.count_recorded(provider, kind, Some(&listing));
                counter.count_marked(provider, kind, &listing);
                counter.count_granted(provider, kind, &listing);
                if !is_confirmed {
                    counter.note_blind_spots(provider, kind, &listing);
                }
                continue;
            }
        };
        counter.census.closed.insert(provider.clone(), cause);
        counter.count_recorded(provider, kind, None);
    }
    counter.refuse_surplus();
    counter.count_busy(busy);
    counter.census.objections.extend(counter.census.contested.clone());
    Ok(counter.census)
}

/// A census that is being taken.
struct Counter<'a> {
    entry: &'a Entry,
    pool: &'a Pool,
    catalog: &'a Catalog,
    snapshot: &'a Snapshot,
    /// Those of this pool's members.
    records: BTreeMap<&'a Address, &'a Record>,
    /// The errands of other pools.
    foreign: Vec<(Stack, Address)>,
    /// The members with no record that the apply under way lets it take over.
    approved: Option<&'a BTreeSet<Address>>,
    /// Those that it takes over with no such leave.
    unasked: Vec<Address>,
    census: Census,
}

impl Counter<'_> {
    fn machines(&self, record: &Record) -> Option<&dyn Machines> {
        self.catalog.kind(&record.provider, &record.kind)?.machines()
    }

    fn power(&self, record: &Record, resource: &Resource) -> Presence {
        let power = self.machines(record).and_then(|machines| resource.spec.get(machines.power_field()));
        if power == Some(&false.into()) { Presence::Stopped } else { Presence::Running }
    }

    fn presence(&self, record: &Record, lookup: Option<&Lookup>) -> Presence {
        match lookup.map(|lookup| record.standing(lookup)) {
            _ if record.id.is_none() || record.is_amid(Action::Create) => Presence::Making,
            Some(Standing::Ours(resource)) => self.power(record, resource),
            Some(Standing::NotOurs(resource)) if record.is_amid(Action::Adopt) => {
                self.power(record, resource)
            }
            Some(Standing::NotOurs(_)) => Presence::Disowned,
            Some(Standing::Gone) => Presence::Gone,
            Some(Standing::Unknown(_)) | None => Presence::Unreachable,
        }
    }

    fn machine(
        &self,
        record: Record,
        claim: Claim,
        presence: Presence,
        resource: Option<&Resource>,
    ) -> Machine {
        let sources = &self.pool.sources;
        let here = |at: &usize| {
            record.provider.is_empty()
                || (&sources[*at].provider, &sources[*at].kind) == (&record.provider, &record.kind)
        };
        let exact =
            (0..sources.len()).filter(here).find(|at| self.census.taggings[*at].covers(&record.address));
        let (kind, machines) = (self.catalog.kind(&record.provider, &record.kind), self.machines(&record));
        let mark = resource.and_then(|resource| resource.mark.as_ref());
        Machine {
            claim,
            presence,
            source: exact.or((0..sources.len()).find(here)),
            outdated: exact.is_none(),
            is_finished: mark.is_some_and(|mark| mark.version() > 1 && !mark.is_creating()),
            busy: false,
            is_protected: kind
                .zip(resource)
                .is_some_and(|(kind, resource)| kind.refuse_delete(resource).is_some()),
            billed_since: machines
                .zip(resource)
                .and_then(|(machines, resource)| machines.billed_since(resource)),
            record,
        }
    }

    /// A machine that has no record yet.
    fn newcomer(&self, mut record: Record, resource: &Resource, claim: Claim) -> Machine {
        record.bind(resource);
        record.note_seen_with(self.catalog.credentials(&record.provider));
        record.baseline.origin = if claim == Claim::Granted { Origin::Adopted } else { Origin::Recovered };
        if let Some(mark) = &resource.mark {
            record.secret_fields.extend(resource.spec.keys().filter(|field| mark.hides(field)).cloned());
        }
        let presence = self.power(&record, resource);
        self.machine(record, claim, presence, Some(resource))
    }

    fn blank(&self, address: Address, provider: &str, kind: &str) -> Record {
        let mut record = Record::new(self.entry.stack.clone(), address, provider.to_owned(), kind.to_owned());
        record.protect = self.entry.protect;
        record
    }

    fn count_recorded(&mut self, provider: &str, kind: &str, listing: Option<&Listing>) {
        for record in
            self.records.values().filter(|record| record.provider == provider && record.kind == kind)
        {
            let lookup = listing.zip(record.id.as_ref()).map(|(listing, id)| listing.lookup(id));
            let resource = if let Some(Lookup::Present(resource)) = lookup { Some(resource) } else { None };
            let machine =
                self.machine((*record).clone(), Claim::Recorded, self.presence(record, lookup), resource);
            self.census.machines.push(machine);
        }
    }

    /// Finds the members that only their marks tell of.
    fn count_marked(&mut self, provider: &str, kind: &str, listing: &Listing) {
        let mut by_address: BTreeMap<Address, Vec<&Resource>> = BTreeMap::new();
        for resource in listing.resources() {
            self.census.names.insert(resource.name.clone());
            let mark = resource.mark.as_ref().filter(|mark| *mark.stack() == self.entry.stack);
            if let Some(address) = mark.and_then(Mark::address)
                && address.keeper().as_ref() == Some(&self.entry.address)
            {
                by_address.entry(address).or_default().push(resource);
            }
        }
        for (address, mut marked) in by_address {
            if let Some(record) = self.records.get(&address) {
                if let Some((id, rival)) =
                    record.id.as_ref().zip(marked.iter().find(|other| record.is_rivalled_by(other)))
                {
                    self.census.objections.push(format!(
                        "{}: {}",
                        record.name,
                        record.rivalry(id, &rival.id)
                    ));
                }
                continue;
            }
            // Among marks of version 1, the name that the pool gave tells the original.
            let name = member_name(self.pool.name.as_deref(), &address);
            if marked.iter().any(|resource| resource.name == name) {
                marked.retain(|resource| resource.name == name);
            }
            let record = self.blank(address, provider, kind);
            match judge(Case {
                record: &record,
                is_stored: false,
                lookup: None,
                marked: &marked,
                granted: &[],
            })
            .owner
            {
                Owner::Found(resource, _) => self.admit(record, resource),
                Owner::Ambiguous(several) => {
                    let ids: Vec<&str> = several.iter().map(|resource| resource.id.as_str()).collect();
                    let remedy = "`drover release` the copy by its ID";
                    self.census
                        .objections
                        .push(format!("{kind} {} carry the same mark; {remedy}", ids.join(" and ")));
                    if self.is_approved(&record.address) {
                        let machine = self.newcomer(record, several[0], Claim::Marked);
                        self.census.machines.push(Machine { presence: Presence::Unreachable, ..machine });
                    }
                }
                _ => {}
            }
        }
    }

    /// An outside autoscaler has no plans, and its pools replace nothing.
    fn is_approved(&self, member: &Address) -> bool {
        self.pool.external.is_some() || self.approved.is_some_and(|approved| approved.contains(member))
    }

    /// Takes over a marked machine if an apply allows that, or if it is just as the pool would have made it.
    fn admit(&mut self, record: Record, resource: &Resource) {
        let is_approved = self.is_approved(&record.address);
        for (source, tagging) in self.pool.sources.iter().zip(&mut self.census.taggings) {
            if source.provider == record.provider && source.kind == record.kind {
                tagging.learn(source.template(self.catalog), &record.address, resource, is_approved);
            }
        }
        let machine = self.newcomer(record, resource, Claim::Marked);
        if is_approved {
            self.census.machines.push(machine);
        } else if machine.is_finished && !machine.outdated && self.entry.fate == Fate::Keep {
            self.unasked.push(machine.record.address.clone());
            self.census.machines.push(machine);
        } else if resource.mark.as_ref().is_some_and(|mark| mark.version() > 1) {
            self.census.contested = Some(unrecorded(&resource.name));
        }
    }

    /// Finds the unmanaged machines that match `take_over`.
    fn count_granted(&mut self, provider: &str, kind: &str, listing: &Listing) {
        let selector = self.pool.take_over.as_deref().and_then(|text| text.parse::<Selector>().ok());
        let source =
            self.pool.sources.iter().position(|source| source.provider == provider && source.kind == kind);
        let (Some(selector), Some(source), Fate::Keep) = (selector, source, self.entry.fate) else { return };
        let machines = self.catalog.kind(provider, kind).and_then(|kind| kind.machines());
        for resource in listing.resources() {
            let is_image = machines.is_some_and(|machines| machines.is_image(resource));
            if resource.mark.is_some() || is_image || !selector.matches(&resource.labels) {
                continue;
            }
            let is_recorded = self.snapshot.records.iter().any(|record| {
                record.provider == provider && record.kind == kind && record.id.as_ref() == Some(&resource.id)
            });
            let id = hex::encode(&Sha256::digest(format!("{provider} {kind} {}", resource.id))[..4]);
            let prefix = format!("{TAKEN_OVER}{id}-");
            // Another pool may be taking it at this moment.
            let is_contested = self
                .foreign
                .iter()
                .any(|(_, other)| other.member().is_some_and(|id| id.starts_with(&prefix)));
            let address =
                self.entry.address.with_member(&format!("{prefix}{}", self.census.taggings[source].tag));
            if let Some(address) = address.filter(|address| !self.records.contains_key(address))
                && !is_recorded
                && !is_contested
            {
                let machine = self.newcomer(self.blank(address, provider, kind), resource, Claim::Granted);
                self.census.machines.push(machine);
            }
        }
    }

    /// With the store lost, what cannot be read may be a member.
    fn note_blind_spots(&mut self, provider: &str, kind: &str, listing: &Listing) {
        let (Some((id, error)), false) = (listing.unreadable().next(), self.entry.state.surveyed) else {
            return;
        };
        self.census.starting |= error.class == ErrorClass::Busy;
        if self.census.machines.iter().any(|machine| machine.claim == Claim::Marked) {
            let cause = format!("{kind} {id} cannot be read, and may be a member: {error}");
            self.census.closed.insert(provider.to_owned(), cause);
        }
    }

    /// Taking over more machines than there is room for would delete the surplus, so it takes none.
    fn refuse_surplus(&mut self) {
        let (census, pool, state) = (&mut self.census, self.pool, &self.entry.state);
        let is_full = |census: &Census, room: u32| {
            census.machines.len() > room as usize || census.is_crowded(pool, state)
        };
        if is_full(census, if state.manual { state.size } else { pool.most() }) {
            for machine in
                census.machines.extract_if(.., |machine| self.unasked.contains(&machine.record.address))
            {
                census.contested = Some(unrecorded(&machine.record.name));
            }
        }
        let matching = census.machines.iter().filter(|machine| machine.claim == Claim::Granted).count();
        if matching > 0 && is_full(census, pool.most()) {
            census.machines.retain(|machine| machine.claim != Claim::Granted);
            census.objections.push(format!(
                "{matching} machines match `take_over`, which is more than it has room for; raise `max`"
            ));
            census.overrun = true;
        }
    }

    /// Notes the members for which an order is under way. One that is being created may have no record yet.
    fn count_busy(&mut self, busy: BTreeSet<Address>) {
        for address in busy {
            match self.census.machines.iter_mut().find(|machine| machine.record.address == address) {
                Some(machine) => machine.busy = true,
                None if self.entry.state.departures.contains_key(&address) => {}
                None => {
                    let machine =
                        self.machine(self.blank(address, "", ""), Claim::Recorded, Presence::Making, None);
                    self.census.machines.push(Machine { busy: true, ..machine });
                }
            }
        }
    }
}

fn unrecorded(name: &str) -> String {
    format!(
        "{name} carries its mark but has no record, so it is left alone and none is made; `drover plan` says what can be done"
    )
}
