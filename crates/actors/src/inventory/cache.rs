//! What was last seen. It lies outside the actor, so that it outlives a panic and reading never waits.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use drover_core::{ErrorClass, Lookup, ProviderError, text::timestamp};
use drover_plan::Listing;
use tokio::time::Instant;

use super::rhythm::{self, Effort};
use crate::{accounts::Accounts, provider::ProviderHandle, supervise::locked};

/// A listing that takes this long, and three times as long as the last, makes its kind stale.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long readers wait for a kind's first listing before they go on without.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// The client tries a failing read this many times more.
const RETRIES: u64 = 3;

/// A provider's name and a kind.
pub(crate) type Place = (String, String);

/// When a listing began: all in it is at least this new.
#[derive(Clone)]
pub(crate) struct Moment {
    pub(crate) instant: Instant,
    pub(crate) time: String,
}

/// One kind at one provider.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub(crate) listing: Arc<Listing>,
    pub(crate) listed: Option<Moment>,
    pub(crate) interval: Duration,
    /// The pause in place of `interval` if the next scan is `hastened`.
    short_interval: Duration,
    hastened: bool,
    provider: Weak<ProviderHandle>,
    configured: Instant,
    /// Why the latest scan failed.
    error: Option<ProviderError>,
    /// Whether something may have been written since, unseen. The second is for the running scan.
    doubted: [bool; 2],
    scanning: Option<Moment>,
    /// When the latest scan ended; none if the next is due at once.
    ended: Option<Instant>,
    cost: u64,
    took: Duration,
}

impl Shelf {
    /// Why the listing is not current, if it is not.
    pub(crate) fn trouble(&self) -> Option<ProviderError> {
        let awaited =
            self.scanning.as_ref().map(|scan| scan.instant).or(self.ended.map(|ended| ended + self.interval));
        let late = awaited.is_some_and(|since| since.elapsed() > PATIENCE.max(self.took * 3));
        let cause = match self.listed {
            None => Some("its first listing has not ended yet"),
            Some(_) => late.then_some("its listing is overdue"),
        };
        self.error.clone().or(cause.map(|cause| ProviderError::new(ErrorClass::Unavailable, cause)))
    }

    /// Whether its first listing is still worth waiting for.
    pub(crate) fn is_starting(&self) -> bool {
        self.listed.is_none() && self.error.is_none() && self.configured.elapsed() < FIRST_WAIT
    }

    /// The result of its latest scan, if that ended within `life` and nothing has cast doubt on it.
    pub(crate) fn recent(&self, life: Duration) -> Option<Result<Arc<Listing>, ProviderError>> {
        self.ended.filter(|ended| ended.elapsed() < life)?;
        Some(self.error.clone().map_or_else(|| Ok(self.listing.clone()), Err))
    }

    /// Whether it can stand in for a fresh listing.
    pub(crate) fn is_current(&self) -> bool {
        !self.doubted[0] && self.trouble().is_none()
    }
}

#[derive(Default)]
struct Shelves {
    shelves: BTreeMap<Place, Shelf>,
    /// What operations have read during each running scan, which is as new as what that finds.
    newer: BTreeMap<Place, Listing>,
    revision: u64,
    rounds: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Cache(Arc<Mutex<Shelves>>);

impl Cache {
    /// Makes a shelf for each kind in `accounts`. Those of a replaced provider are listed again at once.
    pub(crate) fn arrange(&self, accounts: &Accounts) {
        let mut inner = locked(&self.0);
        let mut old = std::mem::take(&mut inner.shelves);
        for (name, handle) in &accounts.handles {
            for kind in handle.kinds.all() {
                let (place, provider) = ((name.clone(), kind.schema().kind.clone()), Arc::downgrade(handle));
                let shelf = match old.remove(&place) {
                    Some(shelf) if shelf.provider.ptr_eq(&provider) => shelf,
                    Some(shelf) => {
                        Shelf { provider, doubted: [true; 2], scanning: None, ended: None, ..shelf }
                    }
                    None => Shelf {
                        listing: Arc::default(),
                        listed: None,
                        interval: Duration::ZERO,
                        short_interval: Duration::ZERO,
                        hastened: false,
                        provider,
                        configured: Instant::now(),
                        error: None,
                        doubted: [false; 2],
                        scanning: None,
                        ended: None,
                        cost: 1,
                        took: Duration::ZERO,
                    },
                };
                inner.shelves.insert(place, shelf);
            }
        }
        inner.newer.retain(|place, _| !old.contains_key(place));
        inner.revision += 1;
        drop(inner);
        accounts.handles.values().for_each(|handle| self.pace(handle, accounts));
    }

    /// Makes shelves for the kinds that have been named since.
    pub(crate) fn admit(&self, accounts: &Accounts) {
        let lacking = locked(&self.0).shelves.len() != accounts.catalog.offers().count();
        if lacking {
            self.arrange(accounts);
        }
    }

    pub(crate) fn shelves(&self) -> BTreeMap<Place, Shelf> {
        locked(&self.0).shelves.clone()
    }

    pub(crate) fn shelf(&self, place: &Place) -> Option<Shelf> {
        locked(&self.0).shelves.get(place).cloned()
    }

    /// Counts every change to what is seen.
    pub(crate) fn revision(&self) -> u64 {
        locked(&self.0).revision
    }

    /// Counts the listings and applies that have ended, after each of which drift may be different.
    pub(crate) fn rounds(&self) -> u64 {
        locked(&self.0).rounds
    }

    /// Notes that an apply has ended.
    pub(crate) fn end_round(&self) {
        let mut inner = locked(&self.0);
        (inner.revision, inner.rounds) = (inner.revision + 1, inner.rounds + 1);
    }

    /// Notes what `reader` has just read.
    pub(crate) fn see(&self, reader: &Arc<ProviderHandle>, kind: &str, id: &str, lookup: Lookup) {
        let (place, inner) = ((reader.name.clone(), kind.to_owned()), &mut *locked(&self.0));
        let Some(shelf) = inner.shelves.get_mut(&place) else { return };
        if !shelf.provider.ptr_eq(&Arc::downgrade(reader)) {
            // It was read with the settings from before a reload, which may be another account's.
            shelf.doubted = [true; 2];
            return;
        }
        if let Some(newer) = inner.newer.get_mut(&place) {
            newer.insert(id.to_owned(), lookup.clone());
        }
        Arc::make_mut(&mut shelf.listing).insert(id.to_owned(), lookup);
        inner.revision += 1;
    }

    /// Notes that `place` may have changed unseen, and with `hurry` makes its next listing due.
    pub(crate) fn doubt(&self, place: &Place, hurry: bool) {
        if let Some(shelf) = locked(&self.0).shelves.get_mut(place) {
            shelf.doubted = [true; 2];
            shelf.ended.take_if(|_| hurry);
        }
    }

    /// Shortens the pause before the next listing of `place`.
    pub(crate) fn hasten(&self, place: &Place) {
        locked(&self.0).shelves.get_mut(place).into_iter().for_each(|shelf| shelf.hastened = true);
    }

    pub(super) fn due(&self) -> Vec<Place> {
        let pause = |shelf: &Shelf| if shelf.hastened { shelf.short_interval } else { shelf.interval };
        let is_due = |shelf: &Shelf| shelf.ended.is_none_or(|ended| ended.elapsed() >= pause(shelf));
        locked(&self.0)
            .shelves
            .iter()
            .filter(|(_, shelf)| is_due(shelf))
            .map(|(place, _)| place.clone())
            .collect()
    }

    /// Notes that a scan begins. Returns the listing that it replaces, and whether that is beyond doubt.
    pub(super) fn begin(&self, place: &Place) -> Option<(Arc<Listing>, bool)> {
        let inner = &mut *locked(&self.0);
        let shelf = inner.shelves.get_mut(place)?;
        inner.newer.insert(place.clone(), Listing::default());
        (shelf.scanning, shelf.doubted[1]) =
            (Some(Moment { instant: Instant::now(), time: timestamp() }), false);
        Some((shelf.listing.clone(), !shelf.doubted[0]))
    }

    /// Notes how a scan ended, and returns its result with what has been read meanwhile.
    pub(super) fn end(
        &self,
        place: &Place,
        result: Result<Listing, ProviderError>,
        cost: u64,
    ) -> Result<Arc<Listing>, ProviderError> {
        let inner = &mut *locked(&self.0);
        let newer = inner.newer.remove(place).unwrap_or_default();
        let result = result.map(|listing| Arc::new(listing.overlaid(newer)));
        let Some(shelf) = inner.shelves.get_mut(place) else { return result };
        let (began, was_failing) = (shelf.scanning.take(), shelf.error.is_some());
        (shelf.ended, shelf.error) = (Some(Instant::now()), result.as_ref().err().cloned());
        shelf.hastened = false;
        shelf.cost = if result.is_ok() { cost } else { cost + RETRIES };
        if let Ok(listing) = &result {
            shelf.took = began.as_ref().map_or(Duration::ZERO, |began| began.instant.elapsed());
            (shelf.listing, shelf.listed, shelf.doubted[0]) = (listing.clone(), began, shelf.doubted[1]);
        }
        if was_failing && result.is_ok() {
            // The provider is back, so its other kinds need not wait for their turn.
            let others =
                inner.shelves.iter_mut().filter(|(other, shelf)| other.0 == place.0 && shelf.error.is_some());
            others.for_each(|(_, shelf)| shelf.ended = None);
        }
        (inner.revision, inner.rounds) = (inner.revision + 1, inner.rounds + 1);
        result
    }

    /// Sets the intervals of `provider`'s kinds from what their listings cost.
    pub(super) fn pace(&self, provider: &ProviderHandle, accounts: &Accounts) {
        let (quota, mut inner) = (provider.provider.usage().quota, locked(&self.0));
        let mut shelves: Vec<_> =
            inner.shelves.iter_mut().filter(|(place, _)| place.0 == provider.name).collect();
        let effort = |((name, kind), shelf): &(&Place, &mut Shelf)| Effort {
            urgent: accounts.discovery(name, kind).is_some_and(|discovery| discovery.urgent),
            requests: shelf.cost,
            took: shelf.took,
        };
        let intervals = rhythm::intervals(&shelves.iter().map(effort).collect::<Vec<_>>(), quota);
        for ((_, shelf), interval) in shelves.iter_mut().zip(intervals) {
            (shelf.interval, shelf.short_interval) = (accounts.interval(&provider.name))
                .map_or((interval, rhythm::hastened(interval)), |fixed| (fixed, fixed));
        }
    }
}
