//! Sits between Drover and the providers, and holds each write against the invariants as it leaves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use drover_actors::{OperationFilter, Store};
use drover_core::Record;
use drover_http::{Transport, TransportError};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    estate::{Asset, Estate, Sort},
    wishes::{POOL_MAX, Wishes},
};

/// How far a stale list is behind.
const LAG: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Book {
    /// Each manifest of `shop` that an apply may still be working towards.
    pub wishes: Vec<Wishes>,
    /// The least size that the pool may be working towards.
    pub least: usize,
    /// Copies that someone else made, mark and all.
    pub copies: BTreeSet<String>,
    /// Those of them that have the ID that their original once had.
    pub heirs: BTreeSet<String>,
    /// The provider for which the config has another project's token.
    pub wrong_project: Option<&'static str>,
    /// Whether the writes come from someone else's store, which has the same stack names.
    pub intruding: bool,
    /// The guests that someone has taken the mark off, by ID.
    pub disowned: BTreeSet<String>,
    /// What only a lost store knew.
    pub forgotten: BTreeSet<String>,
    /// Whether lists repeat an earlier reply, and lack what is new.
    pub stale: bool,
    /// Whether lists lack some of what is recorded.
    pub partial: bool,
    pub breaches: Vec<String>,
    /// All that has happened, for a failure's report and for comparing two plays.
    pub trace: Vec<String>,
    pub writes: usize,
    pub deletes: usize,
    /// When each asset was last known not to exist, and when they were last looked at.
    births: BTreeMap<String, Instant>,
    looked: Option<Instant>,
    /// What Drover has sent a delete for.
    doomed: BTreeSet<String>,
    /// The servers whose SSH key was deleted while they were strays. Declared again, they are replaced for the new one.
    keyless: BTreeSet<String>,
    lists: BTreeMap<String, (Instant, Bytes)>,
}

impl Book {
    fn spoils_lists(&self) -> bool {
        self.stale || self.partial
    }
}

#[derive(Clone)]
pub struct Referee {
    pub estate: Estate,
    book: Arc<Mutex<Book>>,
    began: Instant,
}

impl Referee {
    pub fn new(estate: Estate) -> Self {
        Self { estate, book: Arc::default(), began: Instant::now() }
    }

    pub fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn note(&self, line: impl std::fmt::Display) {
        self.book().trace.push(format!("{:9.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub fn breach(&self, breach: String) {
        self.note(format_args!("BREACH: {breach}"));
        self.book().breaches.push(breach);
    }

    fn assets(&self) -> Vec<Asset> {
        let (assets, book) = (self.estate.assets(), &mut *self.book());
        let earlier = book.looked.replace(Instant::now()).unwrap_or(self.began);
        book.births = assets
            .iter()
            .map(|asset| (asset.key(), *book.births.get(&asset.key()).unwrap_or(&earlier)))
            .collect();
        // Proxmox gives a freed ID out again.
        book.doomed.retain(|key| book.births.contains_key(key));
        assets
    }

    /// What carries one of our marks, and is no copy.
    pub fn ours(&self) -> Vec<Asset> {
        let (mut assets, book) = (self.assets(), self.book());
        assets.retain(|asset| asset.mark.is_some() && !book.copies.contains(&asset.key()));
        assets
    }

    /// A pool that has lost its size takes that of what it finds, and one that rolls may not know yet of an outside delete.
    pub fn forget_size(&self) {
        let up = self.ours().iter().filter(|asset| asset.is_in("batch") && asset.is_up()).count();
        let book = &mut *self.book();
        book.least = book.least.min(up);
    }

    /// Finds two assets with one mark, and any that the store does not know.
    pub async fn audit(&self, store: &Store) {
        let (snapshot, ours) = (store.snapshot().await.unwrap(), self.ours());
        let ours: Vec<&Asset> = ours.iter().filter(|asset| !asset.is_going()).collect();
        for (at, asset) in ours.iter().enumerate() {
            if let Some(other) = ours[..at].iter().find(|other| other.address() == asset.address()) {
                self.breach(format!("duplicate: {asset:?} and {other:?}"));
            }
            let knows = |record: &Record| {
                record.address.to_string() == asset.address()
                    && record.id.as_ref().is_none_or(|id| *id == asset.id)
            };
            if !snapshot.records.iter().any(knows) && !self.book().forgotten.contains(&asset.key()) {
                self.breach(format!("orphan: {asset:?}"));
            }
        }
        if ours.iter().filter(|asset| asset.is_in("batch") && asset.is_up()).count() > POOL_MAX as usize + 1 {
            self.breach("duplicate: the pool is past its `max` and the one more of a roll".to_owned());
        }
    }

    async fn judge(&self, provider: &str, request: &http::Request<Bytes>, store: &Store) {
        let records = &store.snapshot().await.unwrap().records;
        let (path, body) = (request.uri().path(), String::from_utf8_lossy(request.body()));
        let (line, segments) = (format!("{} {path}", request.method()), path.split('/').collect::<Vec<_>>());
        let asks_for = |record: &Record| match &record.id {
            Some(id) => segments.contains(&id.as_str()),
            None => body.contains(&record.address.to_string()),
        };
        let mut open =
            records.iter().filter(|record| record.provider == provider && record.open_step().is_some());
        let mut sender = open.find(|record| asks_for(record)).map(|record| record.address.to_string());
        if sender.is_none() {
            // The delete of a stray has a journal, and no record.
            let operations = store.operations(OperationFilter::default()).await.unwrap().into_iter();
            let mut sending = operations
                .filter(|one| one.journal.last().is_some_and(|line| line.message.ends_with(": sending")));
            let own = sending
                .find(|one| one.resource_id.as_ref().is_some_and(|id| segments.contains(&id.as_str())));
            sender = own.map(|one| one.address.to_string());
        }
        self.note(format_args!("  {line} for {}", sender.as_deref().unwrap_or("nothing")));
        if sender.is_none() {
            self.breach(format!("unjournaled write: {line}"));
        }
        self.book().writes += 1;
        if request.method() == "DELETE" && segments.contains(&"ssh_keys") {
            let book = &mut *self.book();
            book.keyless.extend(book.forgotten.clone());
        }
        let is_target = |asset: &Asset| asset.provider() == provider && segments.contains(&asset.id.as_str());
        let Some(target) = self.assets().into_iter().find(is_target) else { return };
        let deletes = request.method() == "DELETE";
        // Proxmox wipes the mark as its task ends, which can be between a read and the repeat of a delete.
        if deletes && target.is_going() && self.book().doomed.contains(&target.key()) {
            return;
        }
        if self.book().copies.contains(&target.key()) {
            return self.breach(format!("write to a copy: {line}, {target:?}"));
        }
        if target.mark.is_none() {
            return self.breach(format!("write to what is not ours: {line}, {target:?}"));
        }
        self.book().doomed.extend(deletes.then(|| target.key()));
        self.book().deletes += usize::from(deletes);
        let is_wanted = if target.is_in("batch") {
            // A guest is stopped before it is deleted.
            let up = self.ours().iter().filter(|asset| asset.is_in("batch") && asset.is_up()).count();
            let ends = deletes || path.ends_with("/stop") || path.ends_with("/shutdown");
            ends && target.is_up() && up <= self.book().least
        } else {
            let wants = |wishes: &Wishes| {
                wishes.0.get(target.address()).is_some_and(|wish| wish.reborn == target.reborn)
            };
            let book = self.book();
            let is_keyless = target.sort == Sort::Server && book.keyless.contains(&target.key());
            let is_protected = target.mark.as_ref().is_some_and(|mark| mark.protect);
            deletes && (is_protected || (!is_keyless && book.wishes.iter().all(wants)))
        };
        if is_wanted && !target.is_going() {
            self.breach(format!("wrongful delete: {line}, {target:?}"));
        }
    }

    /// Makes the reply to a listing of machines stale or partial, while lists are so.
    fn spoil(&self, provider: &str, uri: &str, body: Bytes, records: &[Record]) -> Bytes {
        let (_, book) = (self.assets(), &mut *self.book());
        if let Some((_, earlier)) = book.lists.get(uri).filter(|(at, _)| book.stale && at.elapsed() < LAG / 2)
        {
            return earlier.clone();
        }
        let Ok(Value::Object(mut reply)) = serde_json::from_slice(&body) else { return body };
        for rows in reply.values_mut().filter_map(Value::as_array_mut) {
            rows.retain(|row| {
                let id = row.get("vmid").unwrap_or(&row["id"]).to_string().replace('"', "");
                let is_new =
                    book.births.get(&format!("{provider}/{id}")).is_some_and(|born| born.elapsed() < LAG / 2);
                let is_recorded = records
                    .iter()
                    .any(|record| record.provider == provider && record.id.as_ref() == Some(&id));
                !(book.stale && is_new || book.partial && is_recorded && fastrand::bool())
            });
        }
        let body = Bytes::from(Value::Object(reply).to_string());
        book.lists.insert(uri.to_owned(), (Instant::now(), body.clone()));
        body
    }
}

/// One process's line to one provider.
pub struct Line {
    pub referee: Referee,
    pub provider: &'static str,
    pub store: Store,
    pub inner: Arc<dyn Transport>,
    /// Why this process must write nothing here, if so.
    pub ban: Option<&'static str>,
}

#[async_trait::async_trait]
impl Transport for Line {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        let (referee, uri) = (&self.referee, request.uri().clone());
        if request.method() != "GET" {
            if let Some(ban) = self.ban {
                referee.breach(format!("{ban}: {} {}", request.method(), uri.path()));
                return self.inner.send(request).await;
            }
            referee.judge(self.provider, &request, &self.store).await;
            let reply = self.inner.send(request).await;
            if !reply.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                referee.note(format_args!(
                    "    {}: {:?}",
                    uri.path(),
                    reply.as_ref().map(http::Response::status)
                ));
            }
            referee.audit(&self.store).await;
            return reply;
        }
        let reply = self.inner.send(request).await?;
        let lists = ["/servers", "/volumes", "/devices", "/resources", "/lxc", "/qemu"];
        let is_list = lists.iter().any(|end| uri.path().ends_with(end)) && reply.status().is_success();
        let is_spoilt = is_list && self.ban.is_none() && referee.book().spoils_lists();
        if !is_spoilt {
            return Ok(reply);
        }
        let snapshot = self.store.snapshot().await.unwrap();
        Ok(reply.map(|body| referee.spoil(self.provider, &uri.to_string(), body, &snapshot.records)))
    }
}
