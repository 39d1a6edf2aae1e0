//! Holds each new listing against the records, and says what has changed.

mod revert;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::{Actor, Addr, AsyncContext, Context, Supervised, fut::wrap_future};
use drover_core::{Address, Record, Stack, Standing};
use drover_store::Snapshot;

use self::revert::Reverter;
use crate::{
    Error, Event, EventKind,
    engine::Services,
    executor::Executor,
    fleet::{Section, drift},
    supervise::{crashable, locked},
};

const TICK: Duration = Duration::from_millis(250);

/// The drift that has been reported and has not ended, as the event that reported it.
pub(crate) type Drifts = Arc<Mutex<BTreeMap<(Stack, Address), EventKind>>>;

#[derive(Clone)]
pub(crate) struct Watcher {
    services: Services,
    executor: Addr<Executor>,
    drifts: Drifts,
}
crashable!(Watcher);

/// What the watcher can do without after a panic.
#[derive(Default)]
struct Memory {
    round: u64,
    stale: BTreeSet<String>,
    serials: Option<BTreeMap<String, u64>>,
}

impl Actor for Watcher {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let watcher = self.clone();
        context.spawn(wrap_future(async move {
            let (mut memory, mut reverter) = (Memory::default(), Reverter::new(&watcher));
            loop {
                tokio::time::sleep(TICK).await;
                watcher.note_staleness(&mut memory.stale);
                let round = watcher.services.cache.rounds();
                if std::mem::replace(&mut memory.round, round) != round {
                    let judged = watcher.judge(&mut memory).await;
                    if let Err(error) = judged.and(reverter.consider().await) {
                        tracing::error!("drift cannot be judged: {error}");
                    }
                }
            }
        }));
    }
}

impl Supervised for Watcher {}

impl Watcher {
    pub(crate) fn new(services: Services, executor: Addr<Executor>, drifts: &Drifts) -> Self {
        Self { services, executor, drifts: drifts.clone() }
    }

    fn note_staleness(&self, stale: &mut BTreeSet<String>) {
        let providers = self.services.providers();
        stale.retain(|name| providers.iter().any(|status| status.name == *name));
        for status in providers {
            let provider = status.name;
            match status.error {
                Some(reason) if stale.insert(provider.clone()) => {
                    tracing::warn!(provider, "its inventory is stale: {reason}");
                    self.services.bus.announce(EventKind::ProviderStale { provider, reason });
                }
                None if stale.remove(&provider) => {
                    tracing::info!(provider, "its inventory is current again");
                    self.services.bus.announce(EventKind::ProviderRecovered { provider });
                }
                _ => {}
            }
        }
    }

    async fn judge(&self, memory: &mut Memory) -> Result<(), Error> {
        let services = &self.services;
        let snapshot = services.snapshot().await?;
        let earlier = memory.serials.replace(snapshot.serials.clone());
        if !services.store.is_writable() && earlier.is_some_and(|earlier| earlier != snapshot.serials) {
            // Another process has applied something, which the listings may not show yet.
            services.cache.shelves().keys().for_each(|place| services.cache.doubt(place, false));
        }
        let watcher = self.clone();
        services.compute(move || watcher.compare(&snapshot)).await
    }

    /// Reports what has changed.
    fn compare(&self, snapshot: &Snapshot) {
        let accounts = self.services.accounts();
        for ((provider, kind), shelf) in
            self.services.cache.shelves().into_iter().filter(|(_, shelf)| shelf.is_current())
        {
            let Some(section) = accounts.section(&provider, &kind, &shelf.listing, snapshot) else {
                continue;
            };
            for (record, id) in section.records().filter_map(|record| Some((record, record.id.as_deref()?))) {
                match record.standing(shelf.listing.lookup(id)) {
                    Standing::Unknown(_) => continue,
                    Standing::Ours(resource) if resource.busy.is_some() => continue,
                    _ => {}
                }
                if record.unfinished.is_none() {
                    self.report(
                        (record.stack.clone(), record.address.clone()),
                        self.finding(&section, record, id),
                    );
                }
            }
        }
        let recorded: HashSet<_> =
            snapshot.records.iter().map(|record| (&record.stack, &record.address)).collect();
        let reported: Vec<_> = locked(&self.drifts).keys().cloned().collect();
        reported
            .into_iter()
            .filter(|key| !recorded.contains(&(&key.0, &key.1)))
            .for_each(|key| self.report(key, None));
    }

    fn finding(&self, section: &Section<'_>, record: &Record, id: &str) -> Option<EventKind> {
        let lookup = section.listing.lookup(id);
        drift(section.kind, record, lookup)?;
        let (provider, kind) = (record.provider.clone(), record.kind.clone());
        if matches!(record.standing(lookup), Standing::Gone) {
            return Some(EventKind::Vanished { provider, kind, id: id.to_owned() });
        }
        let mut item = section.recorded(record, id);
        item.scrub(&self.services.bus.redactor);
        Some(EventKind::Drifted { provider, kind, id: item.id, fields: item.drift })
    }

    fn report(&self, key: (Stack, Address), finding: Option<EventKind>) {
        let earlier = match &finding {
            Some(finding) => locked(&self.drifts).insert(key.clone(), finding.clone()),
            None => locked(&self.drifts).remove(&key),
        };
        if earlier == finding {
            return;
        }
        let (stack, address) = key;
        match &finding {
            Some(EventKind::Drifted { fields, .. }) => {
                let paths: Vec<String> = fields.iter().map(|field| field.path.to_string()).collect();
                let what = if paths.is_empty() { "its mark".to_owned() } else { paths.join(", ") };
                tracing::warn!(%stack, %address, "it has drifted in {what}");
            }
            Some(_) => tracing::warn!(%stack, %address, "it has vanished"),
            None => tracing::info!(%stack, %address, "its drift has ended"),
        }
        self.services.bus.publish(Event::new(
            Some(&stack),
            Some(&address),
            finding.unwrap_or(EventKind::DriftEnded {}),
        ));
    }
}
