//! Gathers what the planner needs: the records, and what the providers hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use drover_core::{Address, ErrorClass, Lookup, Prices, Probe, ProviderError, Record};
use drover_plan::{Intent, Job, Listing, Manifest, Observed, Plan, PlanOptions, Recorded};
use drover_store::{Purpose, Snapshot};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::{
    BUILT_IN, Engine, Error, EventKind,
    accounts::Accounts,
    engine::Services,
    inventory::{self, Place},
    notes,
    scrutiny::Findings,
};

/// A resource to look for even if no listing shows it: its provider, kind and ID.
pub(crate) type Wanted<'a> = (&'a str, &'a str, &'a str);

pub(crate) fn recorded(record: &Record) -> Option<Wanted<'_>> {
    Some((&record.provider, &record.kind, record.likely_id()?))
}

/// What a resource is in the middle of, if that makes it unreadable, or with `idle` if it is only busy too.
fn unsettled(lookup: &Lookup, idle: bool) -> Option<&str> {
    match lookup {
        Lookup::Unknown(error) if error.class == ErrorClass::Busy => Some(&error.message),
        Lookup::Present(resource) if idle => resource.busy.as_deref(),
        _ => None,
    }
}

impl Engine {
    /// Works out what must be done for the stack to match `manifest`. It writes nothing.
    ///
    /// A supervisor plans from its inventory, and sends no request while that is current.
    pub async fn plan(&self, manifest: &Manifest, options: &PlanOptions) -> Result<Plan, Error> {
        let accounts = self.0.services.accounts();
        if let Some(unknown) = options.confirm_gone.iter().find(|name| !accounts.handles.contains_key(*name))
        {
            return Err(Error::Invalid(format!(
                "cannot confirm anything about `{unknown}`: no provider has that name"
            )));
        }
        self.0.services.plan(&Intent::new(manifest.clone(), options.clone())).await
    }
}

impl Services {
    pub(crate) async fn plan(&self, intent: &Intent) -> Result<Plan, Error> {
        let (Intent { manifest, options, release, .. }, accounts) = (intent, self.accounts());
        manifest.register_secrets(&self.bus.redactor);
        manifest
            .resources()
            .iter()
            .for_each(|declared| _ = accounts.kind(&declared.provider, &declared.kind));
        let snapshot = self.snapshot().await?;
        let ours = || snapshot.records.iter().filter(|record| record.stack == *manifest.stack());
        let declared = manifest.resources().iter();
        let mut used: BTreeSet<&str> =
            declared.clone().map(|d| &*d.provider).chain(ours().map(|r| &*r.provider)).collect();
        // A pool may have members wherever its spec names a provider. One that the store knows can be planned while
        // a provider is down at which it has none.
        let mut optional = BTreeSet::new();
        for pool in declared.clone().filter(|declared| declared.provider == BUILT_IN) {
            let is_recorded = ours().any(|record| record.address == pool.address);
            if is_recorded {
                optional.extend(pool.providers_named())
            } else {
                used.extend(pool.providers_named())
            }
        }
        if !release.is_empty() {
            used = release.iter().map(|(provider, ..)| provider.as_str()).collect();
        } else if !options.delete_strays.is_empty() || used.is_empty() {
            used.extend(accounts.handles.keys().map(String::as_str));
        }
        let adopted = declared.filter_map(|d| Some((&*d.provider, &*d.kind, d.adopt.as_deref()?)));
        let wanted: Vec<Wanted<'_>> = ours().filter_map(recorded).chain(adopted).collect();
        let places = used.union(&optional).flat_map(|&name| {
            accounts.catalog.kinds_of(name).map(move |kind| (name.to_owned(), kind.to_owned()))
        });
        let places: Vec<Place> = places.collect();

        let (mut observed, mut age) = (Observed::new(), Duration::ZERO);
        let listings =
            join_all(places.iter().map(|place| self.observe(&accounts, place, &wanted, options.refresh)))
                .await;
        for ((provider, kind), listing) in places.into_iter().zip(listings) {
            let (listing, own_age) = match listing {
                Ok(listed) => listed,
                Err(_) if !used.contains(provider.as_str()) => continue,
                Err(error) => return Err(self.blame(&provider, &error)),
            };
            age = age.max(own_age);
            observed.entry(provider).or_default().insert(kind, listing);
        }
        self.confirm_creates(&accounts, ours(), &mut observed).await;
        let (none, mut findings) = Default::default();
        let mut plan = self.decide(intent, &snapshot, &observed, &accounts, &none, &mut findings).await?;
        if !plan.held.is_empty() && self.settle(&plan, &accounts, &mut observed).await {
            plan = self.decide(intent, &snapshot, &observed, &accounts, &none, &mut findings).await?;
        }
        let (objections, prices) =
            tokio::join!(self.vet(&plan, &observed, &accounts), self.prices(&plan, &accounts));
        if !objections.is_empty() {
            plan = self.decide(intent, &snapshot, &observed, &accounts, &objections, &mut findings).await?;
        }
        self.examine_stack(manifest, &accounts, &findings, &mut plan).await?;
        let known = prices
            .iter()
            .filter_map(|(name, prices)| Some((name.as_str(), prices.as_ref().ok()?.as_deref()?)));
        plan.appraise(&observed, &accounts.catalog, &known.collect());
        for (name, error) in prices.iter().filter_map(|(name, prices)| Some((name, prices.as_ref().err()?))) {
            plan.remark(self.bus.scrub(format!(
                "the prices at `{name}` cannot be read, so its costs are not shown: {error}"
            )));
        }
        plan.inventory_age = age.as_millis() as f64 / 1000.0;
        Ok(plan)
    }

    /// The records. Their secrets are masked from here on, since providers may echo them, and their kinds are listed.
    pub(crate) async fn snapshot(&self) -> Result<Arc<Snapshot>, Error> {
        let snapshot = self.store.snapshot().await?;
        let secrets: BTreeSet<&String> = snapshot.records.iter().flat_map(|record| &record.secrets).collect();
        secrets.into_iter().for_each(|secret| self.bus.redactor.add(secret));
        for record in &snapshot.records {
            for field in &record.secret_fields {
                self.bus.redactor.add_field(&record.provider, field);
            }
        }
        let accounts = self.accounts();
        snapshot.records.iter().for_each(|record| _ = accounts.kind(&record.provider, &record.kind));
        self.cache.admit(&accounts);
        Ok(snapshot)
    }

    /// What `place` holds, and how old that is. A `wanted` resource that the listing lacks is looked
    /// up by ID, since only that can show it to be gone.
    pub(crate) async fn observe(
        &self,
        accounts: &Accounts,
        place: &Place,
        wanted: &[Wanted<'_>],
        refresh: bool,
    ) -> Result<(Arc<Listing>, Duration), ProviderError> {
        let current = self.cache.shelf(place).filter(|shelf| self.watching && !refresh && shelf.is_current());
        let (mut listing, age) =
            match current.and_then(|shelf| Some((shelf.listing, shelf.listed?.instant.elapsed()))) {
                Some(cached) => cached,
                None => (inventory::look(&self.inventory, place).await?, Duration::ZERO),
            };
        let unlisted =
            wanted.iter().filter(|(at, of, id)| *at == place.0 && *of == place.1 && !listing.covers(id));
        let reads = unlisted.map(|&one| async move { Some((one.2, self.read(accounts, one).await?)) });
        for (id, lookup) in join_all(reads.collect::<Vec<_>>()).await.into_iter().flatten() {
            Arc::make_mut(&mut listing).insert(id.to_owned(), lookup);
        }
        Ok((listing, age))
    }

    /// Reads one resource now, and tells the inventory. `None` if its provider or kind is not configured.
    pub(crate) async fn read(&self, accounts: &Accounts, (provider, kind, id): Wanted<'_>) -> Option<Lookup> {
        let (handle, reader) = accounts.kind(provider, kind)?;
        // With no mark as a hint, which would have it looked for in a list.
        let lookup = handle.read(reader, Probe::new(id, None)).await;
        self.cache.see(handle, kind, id, lookup.clone());
        Some(lookup)
    }

    /// Reads by ID whatever is listed with the mark of a cut-off create. A list that lags still shows
    /// what that create was to replace, and taking that for its result would lose the real one.
    async fn confirm_creates<'a>(
        &self,
        accounts: &Accounts,
        records: impl Iterator<Item = &'a Record>,
        observed: &mut Observed,
    ) {
        let mut reads = Vec::new();
        for record in records.filter(|record| record.id.is_none() && record.open_step().is_some()) {
            let listing = observed.get(&record.provider).and_then(|kinds| kinds.get(&record.kind));
            let Some(listing) = listing else { continue };
            for id in listing
                .resources()
                .filter(|listed| record.is_named_on(listed))
                .map(|listed| listed.id.clone())
            {
                reads.push(async move {
                    let lookup = self.read(accounts, (&record.provider, &record.kind, &id)).await?;
                    Some((record, id, lookup))
                });
            }
        }
        for (record, id, lookup) in join_all(reads).await.into_iter().flatten() {
            let kinds = observed.entry(record.provider.clone()).or_default();
            Arc::make_mut(kinds.entry(record.kind.clone()).or_default()).insert(id, lookup);
        }
    }

    /// Waits for the resources that are half made or half destroyed, as an interrupted run leaves them, and for those
    /// that `plan` cannot judge while they are busy. Returns whether there were any.
    async fn settle(&self, plan: &Plan, accounts: &Accounts, observed: &mut Observed) -> bool {
        let mut busy = plan.schedule().map(|schedule| schedule.unsettled.clone()).unwrap_or_default();
        let held = busy.len();
        for (name, view) in observed.iter() {
            for (kind, listing) in view {
                let unreadable = listing.unreadable().filter(|(_, error)| error.class == ErrorClass::Busy);
                busy.extend(unreadable.map(|(id, _)| (name.clone(), kind.clone(), id.to_owned())));
            }
        }
        let waits = busy.iter().enumerate().map(|(position, (name, kind, id))| {
            let lookup = observed.get(name).and_then(|view| view.get(kind)).map(|listing| listing.lookup(id));
            if let Some(cause) = lookup.and_then(|lookup| unsettled(lookup, true)) {
                let reason = self.bus.scrub(format!("{kind} {id} at `{name}`: {cause}"));
                self.bus.announce(EventKind::Waiting { reason });
            }
            self.await_settled(accounts, (name, kind, id), position < held)
        });
        let lookups = join_all(waits.collect::<Vec<_>>()).await;
        for ((name, kind, id), lookup) in busy.iter().cloned().zip(lookups) {
            let Some(lookup) = lookup else { continue };
            Arc::make_mut(observed.entry(name).or_default().entry(kind).or_default()).insert(id, lookup);
        }
        !busy.is_empty()
    }

    /// Reads a resource until it can be read, and with `idle` until it is not busy either.
    async fn await_settled(
        &self,
        accounts: &Accounts,
        (name, kind, id): Wanted<'_>,
        idle: bool,
    ) -> Option<Lookup> {
        let ((provider, reader), began) = (accounts.kind(name, kind)?, Instant::now());
        loop {
            let pause = (began.elapsed() / 4).clamp(Duration::from_millis(250), Duration::from_secs(10));
            tokio::time::sleep(pause).await;
            let lookup = provider.read(reader, Probe::new(id, None)).await;
            if unsettled(&lookup, idle).is_none() || began.elapsed() > provider.limits.task_timeout {
                self.cache.see(provider, kind, id, lookup.clone());
                return Some(lookup);
            }
        }
    }

    /// What the providers say that they cannot do. Where they do not answer, the apply will tell.
    async fn vet(&self, plan: &Plan, observed: &Observed, accounts: &Accounts) -> BTreeMap<Address, String> {
        let proposals = plan
            .proposals(observed, &accounts.catalog)
            .into_iter()
            .filter(|(_, proposal)| !proposal.spec.is_empty());
        let verdicts = proposals.map(|(job, proposal)| async move {
            let ((provider, kind), proposal) =
                (accounts.kind(&job.declared.provider, &job.declared.kind)?, Arc::new(proposal));
            let vetted = provider.query(|| {
                let (kind, proposal) = (kind.clone(), proposal.clone());
                async move { kind.vet(&proposal).await }
            });
            let refusal = vetted
                .await
                .err()
                .filter(|error| matches!(error.class, ErrorClass::Rejected | ErrorClass::NoCapacity))?;
            Some((job.declared.address.clone(), refusal.message))
        });
        join_all(verdicts.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    /// The prices of the providers at which `plan` changes something.
    async fn prices(
        &self,
        plan: &Plan,
        accounts: &Accounts,
    ) -> Vec<(String, Result<Option<Arc<Prices>>, ProviderError>)> {
        let jobs = plan.schedule().into_iter().flat_map(|schedule| &schedule.jobs);
        let applied = jobs
            .filter_map(|job| if let Job::Apply(job) = job { Some(&job.declared.provider) } else { None });
        let names: BTreeSet<&String> =
            plan.changes.iter().map(|change| &change.provider).chain(applied).collect();
        let handles = names.into_iter().filter_map(|name| accounts.handles.get(name));
        join_all(
            handles
                .map(|handle| async move { (handle.name.clone(), handle.prices().await) })
                .collect::<Vec<_>>(),
        )
        .await
    }

    /// Drafts until no answer to the planner's questions changes anything. Each round settles one more
    /// link of the longest chain of references.
    async fn decide(
        &self,
        intent: &Intent,
        snapshot: &Arc<Snapshot>,
        observed: &Observed,
        accounts: &Arc<Accounts>,
        objections: &BTreeMap<Address, String>,
        findings: &mut Arc<Findings>,
    ) -> Result<Plan, Error> {
        let reverting = self.store.ordered(Purpose::Revert).await?.contains(intent.manifest.stack());
        let notes = notes::load(&self.store, intent.manifest.stack()).await?;
        let inputs = Arc::new((
            intent.clone(),
            snapshot.clone(),
            observed.clone(),
            accounts.clone(),
            objections.clone(),
            notes,
        ));
        loop {
            let (inputs, found, has_policies) = (inputs.clone(), findings.clone(), !self.policies.is_empty());
            let draft = self.compute(move || {
                let (intent, snapshot, observed, accounts, objections, notes) = &*inputs;
                let serial = snapshot.serials.get(intent.manifest.stack().as_str()).copied().unwrap_or(0);
                let recorded = Recorded {
                    records: &snapshot.records,
                    serial,
                    reverting,
                    notes,
                    objections,
                    findings: &found,
                    has_policies,
                };
                drover_plan::plan(intent, &recorded, observed, &accounts.catalog)
            });
            let (planned, questions) = draft.await?;
            if !self.answer(&intent.manifest, accounts, &questions, findings).await {
                let redactor = &self.bus.redactor;
                return Ok(planned.map_err(|refusals| refusals.scrubbed(redactor))?.scrubbed(redactor));
            }
        }
    }

    /// Does `work` where it holds up nobody.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if self.local {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            return result
                .map_err(|panic| Error::Stopped(self.bus.scrub(crate::supervise::panic_text(&*panic))));
        }
        tokio::task::spawn_blocking(work).await.map_err(|error| Error::Stopped(self.bus.scrub(error)))
    }
}
