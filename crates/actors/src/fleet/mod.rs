//! The inventory joined with the records: every resource, and whose it is.

mod export;
mod item;
mod release;
mod secrets;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_core::{
    ProviderError, Redactor, Selector,
    text::{suggest, timestamp},
};
use drover_plan::Listing;
use drover_store::Snapshot;
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::item::{Section, drift};
pub use self::{export::Export, item::Item, release::Release};
use crate::{Engine, Error, accounts::Accounts, engine::Services, inventory::Place, planning::recorded};

/// Which resources to list. Everything that is set must hold.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FleetFilter {
    /// Only at this provider.
    pub provider: Option<String>,
    /// Only of this kind.
    pub kind: Option<String>,
    /// Only those whose labels match this selector, such as `role=web,env!=test`.
    pub selector: Option<String>,
    /// Only those that answer to this address, `STACK/ADDRESS`, name or ID.
    pub resource: Option<String>,
    /// Only those that no stack manages.
    pub unmanaged: bool,
    /// Only those that are gone, or differ from what was applied.
    pub drifted: bool,
    /// Also those that discovery filters hide.
    pub all: bool,
    /// Read the providers afresh, where the inventory would otherwise do.
    pub refresh: bool,
}

/// The answer to a [`FleetFilter`].
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fleet {
    /// The resources, by provider, kind and ID.
    pub items: Vec<Item>,
    /// The providers that cannot be listed now. Their resources are stale, or show as unreachable.
    pub errors: BTreeMap<String, ProviderError>,
}

/// What is known of one kind at one provider.
struct Sighting {
    place: Place,
    listing: Arc<Listing>,
    time: Option<String>,
    trouble: Option<ProviderError>,
}

/// All that is needed to answer a filter.
struct Survey {
    accounts: Arc<Accounts>,
    snapshot: Arc<Snapshot>,
    sightings: Vec<Sighting>,
    filter: FleetFilter,
    selector: Selector,
    redactor: Redactor,
}

impl Engine {
    /// The resources at the providers, managed or not. A supervisor answers from its inventory, and
    /// waits for no provider that is down.
    pub async fn fleet(&self, filter: &FleetFilter) -> Result<Fleet, Error> {
        let (items, errors) = self.fleet_as(filter, |item| item).await?;
        Ok(Fleet { items, errors })
    }

    /// The same, with each item as `pack` leaves it. As JSON, an item takes a fifth of the room.
    #[doc(hidden)]
    pub async fn fleet_as<T: Send + 'static>(
        &self,
        filter: &FleetFilter,
        pack: fn(Item) -> T,
    ) -> Result<(Vec<T>, BTreeMap<String, ProviderError>), Error> {
        let survey = self.0.services.survey(filter).await?;
        self.0.services.compute(move || survey.rows(pack)).await
    }
}

impl Services {
    async fn survey(&self, filter: &FleetFilter) -> Result<Survey, Error> {
        let (accounts, _) = (self.accounts(), self.snapshot().await?);
        let catalog = &accounts.catalog;
        let selector = filter.selector.as_deref().unwrap_or_default().parse().map_err(Error::Invalid)?;
        check_known("provider", filter.provider.as_deref(), catalog.providers().collect())?;
        check_known("kind", filter.kind.as_deref(), catalog.known_kinds().collect())?;
        let allows =
            |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
        let mut places: Vec<Place> = self.cache.shelves().into_keys().collect();
        places.retain(|(provider, kind)| allows(&filter.provider, provider) && allows(&filter.kind, kind));

        while self.watching
            && places.iter().any(|place| self.cache.shelf(place).is_some_and(|shelf| shelf.is_starting()))
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        // The records first: an operation shows the inventory its result before it records that.
        let (snapshot, now) = (self.snapshot().await?, timestamp());
        let wanted: Vec<_> = snapshot.records.iter().filter_map(recorded).collect();
        let sight = async |place: Place| {
            let fresh =
                (filter.refresh || !self.watching).then(|| self.observe(&accounts, &place, &wanted, true));
            match (
                futures_util::future::OptionFuture::from(fresh).await,
                self.cache.shelf(&place).filter(|_| self.watching),
            ) {
                (Some(Ok((listing, _))), _) => {
                    Sighting { place, listing, time: Some(now.clone()), trouble: None }
                }
                (_, Some(shelf)) => Sighting {
                    place,
                    trouble: shelf.trouble(),
                    listing: shelf.listing,
                    time: shelf.listed.map(|moment| moment.time),
                },
                (failed, None) => Sighting {
                    place,
                    listing: Arc::default(),
                    time: None,
                    trouble: failed.and_then(Result::err),
                },
            }
        };
        let sightings = join_all(places.into_iter().map(sight).collect::<Vec<_>>()).await;
        let stocked =
            sightings.iter().filter(|one| !self.watching && one.listing.resources().next().is_some());
        join_all(
            stocked.filter_map(|one| Some(accounts.handles.get(&one.place.0)?.prices())).collect::<Vec<_>>(),
        )
        .await;
        let redactor = self.bus.redactor.clone();
        Ok(Survey {
            accounts: accounts.clone(),
            snapshot: snapshot.clone(),
            sightings,
            filter: filter.clone(),
            selector,
            redactor,
        })
    }
}

impl Survey {
    fn rows<T>(&self, pack: fn(Item) -> T) -> (Vec<T>, BTreeMap<String, ProviderError>) {
        let (mut rows, mut errors, filter) = (Vec::new(), BTreeMap::new(), &self.filter);
        let wanted = filter.resource.as_deref().map(str::trim);
        for Sighting { place: (provider, kind), listing, time, trouble } in &self.sightings {
            if let Some(error) = trouble {
                errors.entry(provider.clone()).or_insert_with(|| error.clone());
            }
            let Some(section) = self.accounts.section(provider, kind, listing, &self.snapshot) else {
                continue;
            };
            let first = rows.len();
            section.join(|mut item, hidden| {
                let asked_for = wanted.map_or(filter.all || !hidden, |wanted| {
                    item.has_address(wanted) || item.is_called(wanted)
                });
                if asked_for
                    && self.selector.matches(&item.labels)
                    && !(filter.unmanaged && item.managed)
                    && (item.drifted || !filter.drifted)
                {
                    (item.provider, item.kind, item.observed_at, item.stale) =
                        (provider.clone(), kind.clone(), time.clone(), trouble.is_some());
                    item.scrub(&self.redactor);
                    rows.push((
                        item.id.clone(),
                        wanted.is_some_and(|wanted| item.has_address(wanted)),
                        pack(item),
                    ));
                }
            });
            rows[first..].sort_by(|(a, ..), (b, ..)| (a.len(), a).cmp(&(b.len(), b)));
        }
        // An address says more than a name that happens to be the same.
        let any_by_address = rows.iter().any(|(_, by_address, _)| *by_address);
        let meant = rows.into_iter().filter(|(_, by_address, _)| *by_address == any_by_address);
        (meant.map(|(.., item)| item).collect(), errors)
    }
}

impl Accounts {
    pub(crate) fn section<'a>(
        &'a self,
        provider: &'a str,
        kind: &str,
        listing: &'a Listing,
        snapshot: &'a Snapshot,
    ) -> Option<Section<'a>> {
        let ((handle, rules), discovery) = (self.kind(provider, kind)?, self.discovery(provider, kind)?);
        Some(Section {
            provider,
            kind: &**rules,
            discovery,
            prices: handle.known_prices(),
            listing,
            snapshot,
            accounts: self,
        })
    }
}

impl Item {
    /// Whether `wanted` is its address, with or without the stack. A bare name covers a whole `count`.
    fn has_address(&self, wanted: &str) -> bool {
        let Some((stack, address)) =
            self.stack.as_ref().zip(self.address.as_deref()).filter(|_| self.managed)
        else {
            return false;
        };
        let wanted =
            wanted.strip_prefix(stack.as_str()).and_then(|rest| rest.strip_prefix('/')).unwrap_or(wanted);
        address.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
    }

    fn is_called(&self, wanted: &str) -> bool {
        wanted == self.id || wanted == self.name || Some(wanted) == self.own_name.as_deref()
    }
}

fn check_known(what: &str, name: Option<&str>, known: Vec<&str>) -> Result<(), Error> {
    match name.filter(|name| !known.contains(name)) {
        Some(name) => Err(Error::Invalid(format!("unknown {what} `{name}`; {}", suggest(name, known)))),
        None => Ok(()),
    }
}
