//! The one picture of what each provider holds.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Supervised};
use drover_core::{Lookup, ProviderError};
use drover_plan::Listing;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;

use crate::{
    provider::ProviderHandle,
    supervise::{Crash, ask, messages},
};

/// One provider's listings, by kind.
pub(crate) type View = BTreeMap<String, Arc<Listing>>;

type Reply = oneshot::Sender<Result<View, ProviderError>>;

#[derive(Default)]
struct Slot {
    scan: Option<Scan>,
    /// Those who asked after the running scan began. It may be too old for them, so they share the next.
    waiting: Vec<Reply>,
}

struct Scan {
    served: Vec<Reply>,
    /// What operations have read since the scan began, which is at least as new as what it finds.
    newer: Vec<Seen>,
}

pub(crate) struct Inventory {
    providers: Arc<BTreeMap<String, Arc<ProviderHandle>>>,
    slots: HashMap<String, Slot>,
    generation: u64,
}

struct Look(String, Reply);
struct Scanned(u64, String, Result<View, ProviderError>);

/// The result of reading one resource.
pub(crate) struct Seen {
    pub(crate) provider: String,
    pub(crate) kind: String,
    pub(crate) id: String,
    pub(crate) lookup: Lookup,
}
messages!(Look, Scanned, Seen);

impl Actor for Inventory {
    type Context = Context<Self>;
}

impl Supervised for Inventory {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.slots.clear();
        self.generation += 1;
    }
}

impl Inventory {
    pub(crate) fn new(providers: Arc<BTreeMap<String, Arc<ProviderHandle>>>) -> Self {
        Self { providers, slots: HashMap::new(), generation: 0 }
    }

    fn scan_if_wanted(&mut self, name: String, context: &Context<Self>) {
        let (Some(slot), Some(provider)) = (self.slots.get_mut(&name), self.providers.get(&name).cloned())
        else {
            return;
        };
        if slot.scan.is_some() || slot.waiting.is_empty() {
            return;
        }
        slot.scan = Some(Scan { served: std::mem::take(&mut slot.waiting), newer: Vec::new() });
        let (inventory, generation) = (context.address(), self.generation);
        tokio::task::spawn_local(async move {
            let listings = try_join_all(provider.kinds.iter().map(async |kind| {
                Ok((kind.schema().kind.clone(), Arc::new(Listing::from(provider.list(kind).await?))))
            }));
            inventory.do_send(Scanned(generation, name, listings.await.map(View::from_iter)));
        });
    }
}

impl Handler<Look> for Inventory {
    type Result = ();

    fn handle(&mut self, Look(provider, reply): Look, context: &mut Context<Self>) {
        if self.providers.contains_key(&provider) {
            self.slots.entry(provider.clone()).or_default().waiting.push(reply);
            self.scan_if_wanted(provider, context);
        }
    }
}

impl Handler<Scanned> for Inventory {
    type Result = ();

    fn handle(&mut self, Scanned(generation, provider, mut result): Scanned, context: &mut Context<Self>) {
        let slot = self.slots.get_mut(&provider).filter(|_| generation == self.generation);
        let Some(scan) = slot.and_then(|slot| slot.scan.take()) else { return };
        if let Ok(view) = &mut result {
            for Seen { kind, id, lookup, .. } in scan.newer {
                Arc::make_mut(view.entry(kind).or_default()).insert(id, lookup);
            }
        }
        scan.served.into_iter().for_each(|reply| drop(reply.send(result.clone())));
        self.scan_if_wanted(provider, context);
    }
}

impl Handler<Seen> for Inventory {
    type Result = ();

    fn handle(&mut self, seen: Seen, _: &mut Context<Self>) {
        if let Some(scan) = self.slots.get_mut(&seen.provider).and_then(|slot| slot.scan.as_mut()) {
            scan.newer.push(seen);
        }
    }
}

impl Handler<Crash> for Inventory {
    type Result = ();

    fn handle(&mut self, crash: Crash, _: &mut Context<Self>) {
        crash.unwind();
    }
}

/// All that `provider` holds, as listed after this call began.
pub(crate) async fn look(inventory: &Addr<Inventory>, provider: &str) -> Result<View, ProviderError> {
    let view = ask(|reply| inventory.do_send(Look(provider.to_owned(), reply))).await;
    view.unwrap_or_else(|| Err(ProviderError::rejected("the inventory has stopped, or keeps panicking")))
}
