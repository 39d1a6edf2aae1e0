//! What the controller, the kind and callers share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use drover_actors::{Desk, Error};
use tokio::sync::{Notify, watch};

use crate::{PoolStatus, book, state::Entry};

/// What the controller's latest round made of one pool.
#[derive(Clone, PartialEq)]
pub(crate) struct Verdict {
    /// The latest request that it went by.
    pub(crate) revision: u64,
    pub(crate) settled: bool,
    /// Whether it has its size, though a roll may be waiting.
    pub(crate) sized: bool,
    /// Whether a departure has yet to be called off.
    pub(crate) is_turning_back: bool,
    pub(crate) stuck: Option<String>,
    /// Why an apply would have something left to do, if so.
    pub(crate) shortfall: Option<&'static str>,
    /// Whether its size is still the one that a person set.
    pub(crate) manual: bool,
    pub(crate) status: PoolStatus,
}

#[derive(Default)]
pub(crate) struct Reports {
    pub(crate) verdicts: BTreeMap<String, Verdict>,
    /// Why no round can be completed, if so.
    pub(crate) failure: Option<String>,
    /// Why one pool's round cannot be, by its ID.
    pub(crate) failures: BTreeMap<String, String>,
}

#[derive(Default)]
struct Requests {
    /// The pools that someone in this process is waiting for.
    engaged: BTreeSet<String>,
    confirmed: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) own_workload: Option<String>,
    desk: Mutex<Desk>,
    /// Held from reading a pool's entry to storing it.
    pub(crate) writing: tokio::sync::Mutex<()>,
    pub(crate) wake: Notify,
    pub(crate) reports: watch::Sender<Reports>,
    requests: Mutex<Requests>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub(crate) fn new(own_workload: Option<String>) -> Self {
        Self { own_workload, ..Self::default() }
    }

    pub(crate) fn attach(&self, desk: Desk) {
        *locked(&self.desk) = desk;
    }

    pub(crate) fn desk(&self) -> Desk {
        locked(&self.desk).clone()
    }

    /// Stores a request to the pool `id`, which starts as `blank` if there is none. Returns its revision.
    /// A supervisor takes it up at once, and any other engine once it is [engaged](Shared::engage).
    pub(crate) async fn ask(
        &self,
        id: &str,
        blank: Option<Entry>,
        edit: impl FnOnce(&mut Entry),
    ) -> Result<u64, Error> {
        let (desk, _writing) = (self.desk(), self.writing.lock().await);
        let mut entry = book::find(&desk, id)
            .await?
            .or(blank)
            .ok_or_else(|| Error::Conflict(format!("the pool {id} is gone")))?;
        edit(&mut entry);
        entry.revision += 1;
        book::save(&desk, &entry, true, Vec::new()).await?;
        self.wake.notify_one();
        Ok(entry.revision)
    }

    pub(crate) fn engage(&self, id: &str) {
        if locked(&self.requests).engaged.insert(id.to_owned()) {
            self.wake.notify_one();
        }
    }

    pub(crate) fn is_engaged(&self, id: &str) -> bool {
        locked(&self.requests).engaged.contains(id)
    }

    pub(crate) fn disengage(&self, id: &str) {
        locked(&self.requests).engaged.remove(id);
        if !self.desk().is_supervisor() {
            self.report(id, None);
        }
    }

    pub(crate) fn confirm(&self, id: &str, providers: BTreeSet<String>) {
        locked(&self.requests).confirmed.insert(id.to_owned(), providers);
    }

    pub(crate) fn take_confirmed(&self, id: &str) -> BTreeSet<String> {
        locked(&self.requests).confirmed.remove(id).unwrap_or_default()
    }

    pub(crate) fn verdict(&self, id: &str) -> Option<Verdict> {
        self.reports.borrow().verdicts.get(id).cloned()
    }

    /// Returns whether the pool, as a resource, now reads differently.
    pub(crate) fn report(&self, id: &str, verdict: Option<Verdict>) -> bool {
        let gist = |verdict: Option<&Verdict>| {
            verdict.map(|verdict| (verdict.shortfall, verdict.status.size, verdict.status.state.clone()))
        };
        let differs = gist(self.reports.borrow().verdicts.get(id)) != gist(verdict.as_ref());
        self.reports.send_modify(|reports| {
            reports.verdicts.remove(id);
            reports.verdicts.extend(verdict.map(|verdict| (id.to_owned(), verdict)));
        });
        differs
    }

    /// Why the pool `id` cannot be tended, if so.
    pub(crate) fn failure(&self, id: &str) -> Option<String> {
        let reports = self.reports.borrow();
        reports.failure.as_ref().or(reports.failures.get(id)).cloned()
    }

    /// Returns whether that is news.
    pub(crate) fn report_failures(&self, of_all: Option<String>, by_pool: BTreeMap<String, String>) -> bool {
        self.reports.send_if_modified(|reports| {
            let is_news = reports.failure != of_all || reports.failures != by_pool;
            reports.failure = of_all;
            reports.failures = by_pool;
            is_news
        })
    }
}
