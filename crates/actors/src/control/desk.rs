//! What the engine does for a controller.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actix::Addr;
use drover_core::{Address, ErrorClass, Kind, Lookup, Provider, ProviderError, Stack};
use drover_plan::{Catalog, Listing, Schedule};
use drover_store::{Snapshot, Store};

use crate::{
    Error, Event, EventKind, Events,
    engine::Services,
    executor::{self, Executor},
    planning::recorded,
    supervise::locked,
};

/// How long a listing serves an engine that does not keep its inventory current.
const SHELF_LIFE: Duration = Duration::from_secs(30);

/// A controller's way to the engine. It does not keep the engine alive, and fails once that has stopped.
#[derive(Clone, Default)]
pub struct Desk(Arc<Mutex<Option<Running>>>);

type Running = (Services, Addr<Executor>);

/// Closes a desk when it is dropped.
pub(crate) struct Opening(Desk);

impl Drop for Opening {
    fn drop(&mut self) {
        let _closed = locked(&self.0.0).take();
    }
}

impl Desk {
    pub(crate) fn open(&self, services: Services, executor: Addr<Executor>) -> Opening {
        *locked(&self.0) = Some((services, executor));
        Opening(self.clone())
    }

    pub(super) fn running(&self) -> Result<Running, Error> {
        locked(&self.0).clone().ok_or_else(executor::stopped)
    }

    pub(super) fn services(&self) -> Result<Services, Error> {
        Ok(self.running()?.0)
    }

    /// The store.
    pub fn store(&self) -> Result<Store, Error> {
        Ok(self.services()?.store)
    }

    /// The records of all stacks.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, Error> {
        self.services()?.snapshot().await
    }

    /// The configured providers' kinds.
    pub fn catalog(&self) -> Catalog {
        self.services().map(|services| services.accounts().catalog.clone()).unwrap_or_default()
    }

    /// What the apply of `stack` that is under way has been approved to do.
    pub fn apply_under_way(&self, stack: &Stack) -> Option<Arc<Schedule>> {
        self.services().ok()?.runs.schedule_of(stack)
    }

    /// Whether the engine is a supervisor, and so may act unasked.
    pub fn is_supervisor(&self) -> bool {
        self.services().is_ok_and(|services| services.watching)
    }

    /// Whether the engine is shutting down, and starts nothing new.
    pub fn is_draining(&self) -> bool {
        self.services().is_ok_and(|services| services.draining.is_cancelled())
    }

    /// `text` with the known secrets masked.
    pub fn scrub(&self, text: impl ToString) -> String {
        self.services().map(|services| services.bus.scrub(text)).unwrap_or_default()
    }

    /// Everything that happens from now on.
    pub fn events(&self) -> Result<Events, Error> {
        Ok(self.services()?.bus.subscribe())
    }

    /// Tells what a controller has decided about a resource, and why.
    pub fn announce(&self, stack: &Stack, address: &Address, reason: &str) {
        let Ok(services) = self.services() else { return };
        let reason = services.bus.scrub(reason);
        tracing::info!(%stack, %address, "{reason}");
        services.bus.publish(Event::new(Some(stack), Some(address), EventKind::Decided { reason }));
    }

    /// What one kind at one provider holds, with all that is recorded there looked up. A supervisor
    /// answers from its inventory at once, with `None` until its first listing has had time to end.
    pub async fn listing(&self, provider: &str, kind: &str) -> Result<Option<Arc<Listing>>, ProviderError> {
        let unavailable = |error: Error| ProviderError::new(ErrorClass::Unavailable, error.to_string());
        let (services, place) =
            (self.services().map_err(unavailable)?, (provider.to_owned(), kind.to_owned()));
        let shelf = services.cache.shelf(&place).ok_or_else(|| unconfigured(provider))?;
        if services.watching {
            return if shelf.is_starting() {
                Ok(None)
            } else {
                shelf.trouble().map_or(Ok(Some(shelf.listing)), Err)
            };
        }
        if let Some(recent) = shelf.recent(SHELF_LIFE) {
            return recent.map(Some);
        }
        let snapshot = services.snapshot().await.map_err(unavailable)?;
        let members = snapshot.records.iter().filter(|record| record.address.member().is_some());
        let wanted: Vec<_> = members.filter_map(recorded).collect();
        Ok(Some(services.observe(&services.accounts(), &place, &wanted, true).await?.0))
    }

    /// Lists one kind at one provider now, and returns once the inventory has the result.
    pub async fn refresh(&self, provider: &str, kind: &str) {
        let Ok(services) = self.services() else { return };
        drop(crate::inventory::look(&services.inventory, &(provider.to_owned(), kind.to_owned())).await);
    }

    /// Reads one resource now, and tells the inventory.
    pub async fn read(&self, provider: &str, kind: &str, id: &str) -> Lookup {
        let Ok(services) = self.services() else { return Lookup::Unknown(unconfigured(provider)) };
        let lookup = services.read(&services.accounts(), (provider, kind, id)).await;
        lookup.unwrap_or_else(|| Lookup::Unknown(unconfigured(provider)))
    }

    /// Has one kind at one provider listed again before it is next relied on.
    pub fn doubt(&self, provider: &str, kind: &str) {
        self.services()
            .iter()
            .for_each(|services| services.cache.doubt(&(provider.to_owned(), kind.to_owned()), true));
    }

    /// Has one kind at one provider listed next after two thirds of its adaptive pause, since a change is expected.
    pub fn hasten(&self, provider: &str, kind: &str) {
        let Ok(services) = self.services() else { return };
        services.cache.hasten(&(provider.to_owned(), kind.to_owned()));
    }

    /// Why nothing may be done for `stack` at `provider`, if its credentials may be another project's.
    pub fn suspicion(&self, stack: &Stack, provider: &str, snapshot: &Snapshot) -> Option<String> {
        let shelves = self.services().ok()?.cache.shelves();
        let listed = shelves.iter().filter(|(place, shelf)| place.0 == provider && shelf.listed.is_some());
        let listings = listed.map(|(place, shelf)| (place.1.clone(), shelf.listing.clone())).collect();
        drover_plan::suspicion(
            provider,
            self.catalog().credentials(provider),
            stack,
            &snapshot.records,
            &listings,
        )
    }

    /// Has the actor of `provider` make a call to it, once.
    pub async fn call<T: Send + 'static, F>(
        &self,
        provider: &str,
        call: impl FnOnce(Arc<dyn Provider>) -> F,
    ) -> Result<T, ProviderError>
    where
        F: Future<Output = Result<T, ProviderError>> + Send + 'static,
    {
        let handle =
            self.services().ok().and_then(|services| services.accounts().handles.get(provider).cloned());
        let handle = handle.ok_or_else(|| unconfigured(provider))?;
        handle.write(call(handle.provider.clone())).await
    }

    /// As [`Desk::call`], to one of its kinds.
    pub async fn call_kind<T: Send + 'static, F>(
        &self,
        provider: &str,
        kind: &str,
        call: impl FnOnce(Arc<dyn Kind>) -> F,
    ) -> Result<T, ProviderError>
    where
        F: Future<Output = Result<T, ProviderError>> + Send + 'static,
    {
        let kind = self.catalog().kind(provider, kind).cloned().ok_or_else(|| unconfigured(provider))?;
        self.call(provider, |_| call(kind)).await
    }
}

fn unconfigured(provider: &str) -> ProviderError {
    ProviderError::rejected(format!("the provider `{provider}` is not configured"))
}
