//! Carries out what a round has decided.

use drover_actors::{Desk, Errand};
use drover_core::{
    Action, Address, ErrorClass, ProviderError, Record,
    ownership::Claim,
    scheduler::{NodeOrder, Room},
};
use drover_store::{Snapshot, Write};
use futures_util::{FutureExt, future::LocalBoxFuture};

use super::survey;
use crate::{
    census::{self, Census, Presence},
    decide::{Order, is_node_of, is_vacated},
    spec::{Pool, member_secret_fields},
    state::Entry,
};

/// A guess at the speed of a core, until a machine has joined. It is generous, so that too few
/// machines are ordered rather than too many.
const MHZ: u64 = 3000;

/// What came of an order.
pub(super) enum Outcome {
    Created(usize, Result<(), String>),
    Measured(usize, String, Result<Room, String>),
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
    fn record(&self, address: &Address) -> Option<Record> {
        let machine = self.census.machines.iter().find(|machine| machine.record.address == *address)?;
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
        let desk = self.desk.clone();
        let scheduler = self
            .pool
            .nomad
            .as_ref()
            .map(|nomad| (nomad.provider.clone(), nomad.node_drain_ignore_system_jobs))
            .unwrap_or_default();
        let errand = |errand: Errand, address: Address| {
            let sent = desk.send(errand, self.record(&address)?);
            Some((Some(address), sent.map(Outcome::Other).boxed_local()))
        };
        match order {
            Order::Enrol(_) | Order::Forget(_) => None,
            Order::Create(source) => self.create(source),
            Order::Measure(at) => {
                let source = self.pool.sources[at].clone();
                let measure = async move {
                    let (digest, spec) = (source.digest(), source.spec);
                    let size = desk.call_kind(&source.provider, &source.kind, |kind| async move {
                        kind.machines().ok_or_else(no_machine)?.size(&spec).await
                    });
                    let room = size.await.map(|(cores, memory)| Room::new(cores * MHZ, memory));
                    Outcome::Measured(at, digest, room.map_err(|error| desk.scrub(error)))
                };
                Some((None, measure.boxed_local()))
            }
            Order::Complete(address) => {
                let machine =
                    self.census.machines.iter().find(|machine| machine.record.address == address)?;
                // Only a create that is known never to have ended can condemn a machine by failing.
                let unborn =
                    (machine.presence == Presence::Making).then(|| machine.source.unwrap_or(usize::MAX));
                let sent = desk.send(Errand::Converge, self.record(&address)?);
                let outcome = move |result| match unborn {
                    Some(source) => Outcome::Created(source, result),
                    None => Outcome::Other(result),
                };
                Some((Some(address), sent.map(outcome).boxed_local()))
            }
            Order::Adopt(address) => errand(Errand::Adopt(None), address),
            Order::Release(address) => errand(Errand::Release, address),
            Order::Delete(address, None) => {
                let machine =
                    self.census.machines.iter().find(|machine| machine.record.address == address)?.clone();
                let begun = machine.record.is_amid(Action::Delete) || machine.presence == Presence::Gone;
                let Some(nomad) = self.pool.nomad.clone().filter(|_| !begun) else {
                    return errand(Errand::Delete, address);
                };
                let record = self.record(&address)?;
                let delete = async move {
                    let now =
                        survey(&desk, &nomad.provider, None).await.map_err(|error| desk.scrub(error))?;
                    if now
                        .nodes
                        .iter()
                        .any(|node| is_node_of(&nomad, node, &machine) && !is_vacated(node, scheduler.1))
                    {
                        return Err("it has just joined".to_owned());
                    }
                    desk.send(Errand::Delete, record).await
                };
                Some((Some(address), delete.map(Outcome::Other).boxed_local()))
            }
            Order::Delete(address, Some(node)) => {
                let record = self.record(&address)?;
                let delete = async move {
                    let now = desk.call(&scheduler.0, |provider| async move {
                        provider.scheduler().ok_or_else(no_scheduler)?.node(&node).await
                    });
                    if !now
                        .await
                        .map_err(|error| desk.scrub(error))?
                        .is_none_or(|node| is_vacated(&node, scheduler.1))
                    {
                        return Err("its node has work after all".to_owned());
                    }
                    desk.send(Errand::Delete, record).await
                };
                Some((Some(address), delete.map(Outcome::Other).boxed_local()))
            }
            Order::Node(address, node, order) => {
                let send = async move {
                    let sent = desk.call(&scheduler.0, |provider| async move {
                        let scheduler = provider.scheduler().ok_or_else(no_scheduler)?;
                        // A drain that is sent again starts its deadline again, or takes over someone else's.
                        if matches!(order, NodeOrder::Drain { .. })
                            && scheduler.node(&node).await?.is_none_or(|node| node.is_draining())
                        {
                            return Ok(());
                        }
                        scheduler.order(&node, &order).await
                    });
                    Outcome::Other(sent.await.map_err(|error| desk.scrub(error)))
                };
                Some((Some(address), send.boxed_local()))
            }
        }
    }

    fn name(&self, address: &Address) -> String {
        let name = census::member_name(self.pool.name.as_deref(), address);
        let (Some(digits), Some((prefix, _))) = (self.pool.hex_digits, name.rsplit_once('-')) else {
            return name;
        };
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
    ProviderError::rejected("that provider is not a Nomad")
}
