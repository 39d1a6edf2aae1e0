//! The one picture of what each provider holds.
//!
//! The picture is the [`Cache`], which anyone may read at any time. The actor fills it: on request,
//! and in a supervisor also unasked. Each kind of each provider is listed on its own, so that none
//! waits for another.

mod cache;
mod rhythm;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Supervised};
use drover_core::{ErrorClass, Kind, Probe, ProviderError};
use drover_plan::Listing;
use drover_store::Store;
use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};

pub(crate) use self::cache::{Cache, Place};
use crate::{
    accounts::Accounts,
    event::Bus,
    provider::ProviderHandle,
    supervise::{ask, crashable, messages},
};

/// How often a supervisor's inventory looks for listings that are due.
const TICK: Duration = Duration::from_millis(250);

type Reply = oneshot::Sender<Result<Arc<Listing>, ProviderError>>;

struct Scan {
    number: u64,
    provider: Arc<ProviderHandle>,
    served: Vec<Reply>,
    /// Those who asked after it began. It may be too old for them, so they share the next.
    waiting: Vec<Reply>,
}

pub(crate) struct Inventory {
    accounts: watch::Receiver<Arc<Accounts>>,
    cache: Cache,
    bus: Bus,
    /// Set if the picture is to be kept current.
    watching: Option<Store>,
    scans: BTreeMap<Place, Scan>,
    scans_begun: u64,
}

struct Look(Place, Reply);
/// A scan's place and number, its result, and the requests that it cost.
struct Scanned(Place, u64, Result<Listing, ProviderError>, u64);
messages!(Look, Scanned);
crashable!(Inventory);

impl Actor for Inventory {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if self.watching.is_some() {
            self.tick(context);
            context.run_interval(TICK, Self::tick);
        }
    }
}

impl Supervised for Inventory {
    /// Dropping the scans makes their callers ask again.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.scans.clear();
    }
}

impl Inventory {
    pub(crate) fn new(
        accounts: watch::Receiver<Arc<Accounts>>,
        cache: Cache,
        bus: Bus,
        watching: Option<Store>,
    ) -> Self {
        Self { accounts, cache, bus, watching, scans: BTreeMap::new(), scans_begun: 0 }
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        for place in self.cache.due() {
            if self.running(&place).is_none() {
                self.scan(place, Vec::new(), context);
            }
        }
    }

    /// The scan of `place`, unless a reload has replaced its provider.
    fn running(&mut self, place: &Place) -> Option<&mut Scan> {
        let current = self.accounts.borrow().handles.get(&place.0).cloned();
        self.scans
            .get_mut(place)
            .filter(|scan| current.is_some_and(|current| Arc::ptr_eq(&current, &scan.provider)))
    }

    fn scan(&mut self, place: Place, served: Vec<Reply>, context: &Context<Self>) {
        let accounts = self.accounts.borrow().clone();
        let Some((provider, kind)) =
            accounts.kind(&place.0, &place.1).map(|(provider, kind)| (provider.clone(), kind.clone()))
        else {
            let error = ProviderError::rejected("it is no longer configured");
            return served.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))));
        };
        self.scans_begun += 1;
        let (number, inventory, store) = (self.scans_begun, context.address(), self.watching.clone());
        let (earlier, is_trusted) = self.cache.begin(&place).unwrap_or_default();
        // Someone who asks wants it all read afresh.
        let afresh = !is_trusted || !served.is_empty();
        self.scans
            .insert(place.clone(), Scan { number, provider: provider.clone(), served, waiting: Vec::new() });
        tokio::task::spawn_local(async move {
            let mut cost = 0;
            let listing = tokio::time::timeout(
                provider.limits.task_timeout,
                list(&provider, &kind, store, &earlier, afresh, &mut cost),
            );
            let late = || {
                Err(ProviderError::new(
                    ErrorClass::Unavailable,
                    "the listing did not end within `task_timeout`",
                ))
            };
            inventory.do_send(Scanned(place, number, listing.await.unwrap_or_else(|_| late()), cost));
        });
    }
}

/// Lists `kind`, and looks up what `store` has recorded and the listing lacks, since only that can
/// show it to be gone. What was gone `earlier` is asked about again only `afresh`.
async fn list(
    provider: &ProviderHandle,
    kind: &Arc<dyn Kind>,
    store: Option<Store>,
    earlier: &Listing,
    afresh: bool,
    cost: &mut u64,
) -> Result<Listing, ProviderError> {
    let mut listing = provider.list(kind, earlier, cost).await?;
    if store.is_some() && listing.resources().next().is_some() {
        // So that they are at hand for readers, who wait for no provider.
        drop(provider.prices().await);
    }
    // A store that fails is reported by whoever reads the records next.
    let Some(Ok(snapshot)) =
        futures_util::future::OptionFuture::from(store.as_ref().map(Store::snapshot)).await
    else {
        return Ok(listing);
    };
    let records = snapshot
        .records
        .iter()
        .filter(|record| record.provider == provider.name && record.kind == kind.schema().kind);
    let unlisted: Vec<&str> = records
        .filter_map(|record| {
            let id = record
                .id
                .as_deref()
                .filter(|id| !listing.covers(id) && (afresh || !listing.keep_gone(id, earlier)))?;
            // An operation reports on its own resource.
            record.unfinished.is_none().then_some(id)
        })
        .collect();
    let lookups = join_all(unlisted.iter().map(|id| provider.read(kind, Probe::new(*id, None)))).await;
    for (id, lookup) in unlisted.into_iter().zip(lookups) {
        *cost += 1;
        listing.insert(id.to_owned(), lookup);
    }
    Ok(listing)
}

impl Handler<Look> for Inventory {
    type Result = ();

    fn handle(&mut self, Look(place, reply): Look, context: &mut Context<Self>) {
        match self.running(&place) {
            Some(scan) => scan.waiting.push(reply),
            None => self.scan(place, vec![reply], context),
        }
    }
}

impl Handler<Scanned> for Inventory {
    type Result = ();

    fn handle(&mut self, Scanned(place, number, result, cost): Scanned, context: &mut Context<Self>) {
        if self.scans.get(&place).is_none_or(|scan| scan.number != number) {
            return;
        }
        let outdated = self.running(&place).is_none();
        let Some(scan) = self.scans.remove(&place).filter(|_| !outdated) else { return };
        let result = result.map_err(|error| ProviderError::new(error.class, self.bus.scrub(&error)));
        let result = self.cache.end(&place, result, cost);
        self.cache.pace(&scan.provider, &self.accounts.borrow());
        scan.served.into_iter().for_each(|reply| drop(reply.send(result.clone())));
        if !scan.waiting.is_empty() {
            self.scan(place, scan.waiting, context);
        }
    }
}

/// All of one kind at one provider, as listed after this call began.
pub(crate) async fn look(inventory: &Addr<Inventory>, place: &Place) -> Result<Arc<Listing>, ProviderError> {
    let listing = ask(|reply| inventory.do_send(Look(place.clone(), reply))).await;
    listing.unwrap_or_else(|| Err(ProviderError::rejected("the inventory has stopped, or keeps panicking")))
}
