//! Carries out what a round has decided.

use drover_actors::{Desk, Errand};
use drover_core::{
    Address, ErrorClass, Lookup, ProviderError, Record,
    ownership::Claim,
    scheduler::{Capacity, Node, NodeOrder, Room},
};
use drover_store::{Snapshot, Write};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::survey;
use crate::{
    census::{self, Census, Machine, Presence},
    decide::{Clearance, Order, is_node_of},
    spec::{Pool, member_secret_fields},
    state::Entry,
};

/// A guess at the speed of a core, until a machine has joined. It is generous, so that no work is
/// refused on it and too few machines are ordered rather than too many.
const MHZ: u64 = 6000;

/// What came of an order.
pub(super) enum Outcome {
    Created(usize, Result<(), String>),
    Measured(usize, String, Result<Capacity, String>),
    /// Whether its provider protects this member.
    Inspected(Address, Result<bool, String>),
    Other(Result<(), String>),
}

/// An order that is under way, with the member that it is for.
pub(super) type Task = (Option<Address>, LocalBoxFuture<'static, Outcome>);

pub(super) struct Dispatch<'a> {
    pub(super) desk: &'a Desk,
    pub(super) entry: &'a Entry,
    pub(super) pool: &'a Pool,
    pub(super) census: &'a Census,
    pub(super) snapshot: &'a Snapshot,
    /// The names that this round has given, each with its source.
    pub(super) named: Vec<(String, usize)>,
}

impl Dispatch<'_> {
    fn machine(&self, address: &Address) -> Option<&Machine> {
        self.census.machines.iter().find(|machine| machine.record.address == *address)
    }

    fn record(&self, address: &Address) -> Option<Record> {
        let machine = self.machine(address)?;
        let mut record = machine.record.clone();
        if let Some(source) = machine.source.filter(|_| {
            machine.claim == Claim::Marked && !machine.outdated && !census::is_taken_over(address)
        }) {
            let name = record.name.clone();
            self.declare(&mut record, source, &name);
        }
        Some(record)
    }

    /// Gives `record` its source's template, with the pool's secrets where they went.
    fn declare(&self, record: &mut Record, source: usize, name: &str) {
        record.baseline.spec = census::template(self.desk, self.pool, source, name);
        self.add_secrets(record, self.own_record());
    }

    fn own_record(&self) -> Option<&Record> {
        let mut records = self.snapshot.records.iter();
        records.find(|own| (&own.stack, &own.address) == (&self.entry.stack, &self.entry.address))
    }

    /// Notes in a member's `record` where the secrets of its pool, whose record is `own`, went.
    fn add_secrets(&self, record: &mut Record, own: Option<&Record>) {
        record.secrets.extend(own.into_iter().flat_map(|own| &own.secrets).cloned());
        let catalog = self.desk.catalog();
        if let Some(kind) = catalog.kind(&record.provider, &record.kind) {
            let name_field = kind.machines().map_or("name", |machines| machines.name_field());
            let fields = member_secret_fields(own, kind.schema(), name_field, &record.baseline.spec);
            record.secret_fields.extend(fields);
        }
    }

    /// Brings up to date the records of members that were last seen with other credentials, or that do not know of the
    /// pool's protection or of all its secrets.
    pub(super) fn refresh_records(&self) -> Vec<Write> {
        let (catalog, own, mut writes) = (self.desk.catalog(), self.own_record(), Vec::new());
        for machine in &self.census.machines {
            let (record, credentials) = (&machine.record, catalog.credentials(&machine.record.provider));
            let is_seen = matches!(machine.presence, Presence::Running | Presence::Stopped);
            let is_settled = machine.claim == Claim::Recorded && !machine.busy && record.unfinished.is_none();
            let lacks_secrets =
                !machine.outdated && own.is_some_and(|own| !own.secrets.is_subset(&record.secrets));
            if is_seen
                && is_settled
                && (lacks_secrets
                    || record.protect != self.entry.protect
                    || !record.was_seen_with(credentials))
            {
                let mut fresh = record.clone();
                fresh.protect = self.entry.protect;
                fresh.note_seen_with(credentials);
                self.add_secrets(&mut fresh, own);
                writes.push(Write::Record(Box::new(fresh)));
            }
        }
        writes
    }

    /// The orders that only change the records, which go into the round's own commit.
    pub(super) fn write(&self, order: &Order) -> Option<Write> {
        match order {
            Order::Enrol(address) => Some(Write::Record(Box::new(self.record(address)?))),
            Order::Forget(address) => Some(Write::Forget(self.entry.stack.clone(), address.clone())),
            _ => None,
        }
    }

    pub(super) fn start(&mut self, order: Order) -> Option<Task> {
        match order {
            Order::Enrol(_) | Order::Forget(_) => None,
            Order::Create(source) => self.create(source),
            Order::Measure(source) => Some(self.measure(source)),
            Order::Inspect(member) => self.inspect(member),
            Order::Complete(member) => self.complete(member),
            Order::Adopt(member) => self.errand(Errand::Adopt(None), member),
            Order::Release(member) => self.errand(Errand::Release, member),
            Order::Delete { member, node, clearance } => self.delete(member, node, clearance),
            Order::Node { member, node, order, clearance } => self.order_node(member, node, order, clearance),
        }
    }

    fn errand(&self, errand: Errand, member: Address) -> Option<Task> {
        let sent = self.desk.send(errand, self.record(&member)?);
        Some((Some(member), sent.map(Outcome::Other).boxed_local()))
    }

    fn measure(&self, at: usize) -> Task {
        let (desk, source) = (self.desk.clone(), self.pool.sources[at].clone());
        let measure = async move {
            let (digest, spec) = (source.digest(), source.spec);
            let size = desk.call_kind(&source.provider, &source.kind, |kind| async move {
                kind.machines().ok_or_else(no_machine)?.size(&spec).await
            });
            let guess = |(cores, memory)| Capacity {
                room: Room::new(cores * MHZ, memory),
                cores,
                core_speed: MHZ,
                ..Capacity::default()
            };
            Outcome::Measured(at, digest, size.await.map(guess).map_err(|error| desk.scrub(error)))
        };
        (None, measure.boxed_local())
    }

    fn inspect(&self, member: Address) -> Option<Task> {
        let (desk, record) = (self.desk.clone(), self.machine(&member)?.record.clone());
        let inspect = async move {
            let kind = desk.catalog().kind(&record.provider, &record.kind).cloned();
            let protection =
                match desk.read(&record.provider, &record.kind, &record.id.unwrap_or_default()).await {
                    Lookup::Present(machine) => {
                        Ok(kind.is_some_and(|kind| kind.refuse_delete(&machine).is_some()))
                    }
                    Lookup::Gone => Ok(false),
                    Lookup::Unknown(error) => Err(desk.scrub(error)),
                };
            Outcome::Inspected(member, protection)
        };
        Some((None, inspect.boxed_local()))
    }

    fn complete(&self, member: Address) -> Option<Task> {
        let machine = self.machine(&member)?;
        // Only a create that is known never to have ended can condemn a machine by failing.
        let unborn = (machine.presence == Presence::Making).then(|| machine.source.unwrap_or(usize::MAX));
        let sent = self.desk.send(Errand::Converge, self.record(&member)?);
        let outcome = move |result| match unborn {
            Some(source) => Outcome::Created(source, result),
            None => Outcome::Other(result),
        };
        Some((Some(member), sent.map(outcome).boxed_local()))
    }

    fn delete(&self, member: Address, node: Option<String>, clearance: Clearance) -> Option<Task> {
        let (desk, machine, record) =
            (self.desk.clone(), self.machine(&member)?.clone(), self.record(&member)?);
        let is_gone = machine.presence == Presence::Gone;
        let (Some(scheduling), false) = (self.pool.scheduling.clone(), is_gone) else {
            return self.errand(Errand::Delete, member);
        };
        let delete = async move {
            if let Some(id) = node {
                if read_node(&desk, &scheduling.provider, id)
                    .await?
                    .is_some_and(|node| !clearance.allows_delete(&node))
                {
                    return Err("its node has work after all".to_owned());
                }
            } else {
                let cluster =
                    survey(&desk, &scheduling.provider, None).await.map_err(|error| desk.scrub(error))?;
                let mut own = cluster.nodes.iter().filter(|node| is_node_of(&scheduling, node, &machine));
                if own.any(|node| !clearance.allows_delete(node)) {
                    return Err("it has just joined".to_owned());
                }
            }
            desk.send(Errand::Delete, record).await
        };
        Some((Some(member), delete.map(Outcome::Other).boxed_local()))
    }

    fn order_node(
        &self,
        member: Address,
        id: String,
        order: NodeOrder,
        clearance: Clearance,
    ) -> Option<Task> {
        let (desk, provider) = (self.desk.clone(), self.pool.scheduling.as_ref()?.provider.clone());
        let send = async move {
            // If the node has changed since the survey, the next round decides again.
            if let NodeOrder::Drain { tag, .. } = &order
                && !read_node(&desk, &provider, id.clone())
                    .await?
                    .is_some_and(|node| clearance.allows_drain(&node, tag))
            {
                return Ok(());
            }
            let sent = desk.call(&provider, |provider| async move {
                provider.scheduler().ok_or_else(no_scheduler)?.order(&id, &order).await
            });
            sent.await.map_err(|error| desk.scrub(error))
        };
        Some((Some(member), send.map(Outcome::Other).boxed_local()))
    }

    fn name(&self, address: &Address) -> String {
        let name = census::member_name(self.pool.name.as_deref(), address);
        let (Some(external), Some((prefix, _))) = (&self.pool.external, name.rsplit_once('-')) else {
            return name;
        };
        let digits = external.hex_digits;
        let random =
            || format!("{prefix}-{}", &format!("{:032x}", fastrand::u128(..))[..digits.clamp(1, 32)]);
        let is_free = |name: &String| {
            !self.census.names.contains(name) && self.named.iter().all(|(other, _)| other != name)
        };
        (0..1000).map(|_| random()).find(is_free).unwrap_or_else(random)
    }

    fn create(&mut self, at: usize) -> Option<Task> {
        let (desk, source) = (self.desk.clone(), self.pool.sources[at].clone());
        let address = census::new_address(&self.entry.address, &self.census.taggings[at].tag)?;
        let mut record = Record::new(
            self.entry.stack.clone(),
            address.clone(),
            source.provider.clone(),
            source.kind.clone(),
        );
        record.name = self.name(&address);
        record.protect = self.entry.protect;
        let name = record.name.clone();
        self.declare(&mut record, at, &name);
        let making = self
            .census
            .machines
            .iter()
            .filter(|machine| machine.source == Some(at) && machine.presence == Presence::Making);
        let others = (making.count() + self.named.iter().filter(|(_, other)| *other == at).count()) as u32;
        self.named.push((name, at));
        let create = async move {
            let room = desk.call_kind(&source.provider, &source.kind, |kind| async move {
                kind.machines().ok_or_else(no_machine)?.check_room(&source.spec, others).await
            });
            match room.await {
                // Where there is no telling, the create will.
                Err(error) if matches!(error.class, ErrorClass::NoCapacity | ErrorClass::Rejected) => {
                    Err(desk.scrub(error))
                }
                _ => desk.send(Errand::Converge, record).await,
            }
        };
        Some((Some(address), create.map(move |result| Outcome::Created(at, result)).boxed_local()))
    }
}

fn no_machine() -> ProviderError {
    ProviderError::rejected("that is no kind of machine")
}

fn no_scheduler() -> ProviderError {
    ProviderError::rejected("that provider is no scheduler")
}

async fn read_node(desk: &Desk, provider: &str, id: String) -> Result<Option<Node>, String> {
    let read = desk.call(provider, |provider| async move {
        provider.scheduler().ok_or_else(no_scheduler)?.node(&id).await
    });
    read.await.map_err(|error| desk.scrub(error))
}
