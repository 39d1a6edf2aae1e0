//! The ledgers of the providers that can hold no mark.
//!
//! They are read from the store once and then kept here, so that a provider and the one that replaces
//! it at a reload never disagree.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use drover_core::{
    Action, Address, ErrorClass, Mark, ProviderError, Stack, async_trait,
    ledger::{Entry, Ledger, Tone},
};
use drover_store::{Store, StoreError, Write};
use tokio::sync::OnceCell;

use crate::{Event, EventKind, event::Bus, executor::Runs, supervise::locked};

const CONTROLLER: &str = "ledger";

/// One kind at one provider.
#[derive(Default)]
struct Book {
    entries: BTreeMap<String, Arc<Entry>>,
    /// The IDs, by the stack and the key of their mark.
    marks: HashMap<(Stack, String), BTreeSet<String>>,
    /// The IDs that are being stored for the first time.
    reserved: BTreeSet<String>,
}

fn owner(mark: &Mark) -> (Stack, String) {
    (mark.stack().clone(), mark.key().to_owned())
}

impl Book {
    fn remove(&mut self, id: &str) {
        let Some(owner) = self.entries.remove(id).map(|old| owner(&old.mark)) else { return };
        if self.marks.get_mut(&owner).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
            self.marks.remove(&owner);
        }
    }

    fn insert(&mut self, entry: Entry) {
        self.remove(&entry.id);
        self.marks.entry(owner(&entry.mark)).or_default().insert(entry.id.clone());
        self.entries.insert(entry.id.clone(), entry.into());
    }
}

/// By provider and kind.
type Shelves = Mutex<HashMap<(String, String), Book>>;

#[derive(Clone)]
pub(crate) struct Books {
    pub(crate) store: Store,
    bus: Bus,
    runs: Runs,
    shelves: Arc<OnceCell<Shelves>>,
}

fn fault(error: StoreError) -> ProviderError {
    ProviderError::new(ErrorClass::Unavailable, error.to_string())
}

impl Books {
    pub(crate) fn new(store: Store, bus: Bus, runs: Runs) -> Self {
        Self { store, bus, runs, shelves: Arc::default() }
    }

    pub(crate) fn of(&self, provider: &str) -> Arc<dyn Ledger> {
        Arc::new(Own { books: self.clone(), provider: provider.to_owned() })
    }

    async fn load(&self) -> Result<Shelves, StoreError> {
        let mut shelves = HashMap::<_, Book>::new();
        for sealed in self.store.states(CONTROLLER).await? {
            let (provider, entry): (String, Entry) = self.store.unseal(&sealed)?;
            shelves.entry((provider, entry.kind.clone())).or_default().insert(entry);
        }
        Ok(shelves.into())
    }
}

struct Own {
    books: Books,
    provider: String,
}

impl Own {
    async fn book<T>(&self, kind: &str, work: impl FnOnce(&mut Book) -> T) -> Result<T, ProviderError> {
        let shelves = self.books.shelves.get_or_try_init(|| self.books.load()).await.map_err(fault)?;
        Ok(work(locked(shelves).entry((self.provider.clone(), kind.to_owned())).or_default()))
    }

    fn state(&self, entry: &Entry, sealed: Option<Vec<u8>>) -> Write {
        Write::State(CONTROLLER.to_owned(), format!("{} {} {}", self.provider, entry.kind, entry.id), sealed)
    }
}

#[async_trait]
impl Ledger for Own {
    async fn all(&self, kind: &str) -> Result<Vec<Arc<Entry>>, ProviderError> {
        self.book(kind, |book| book.entries.values().cloned().collect()).await
    }

    async fn get(&self, kind: &str, id: &str) -> Result<Option<Arc<Entry>>, ProviderError> {
        self.book(kind, |book| book.entries.get(id).cloned()).await
    }

    async fn marked(&self, kind: &str, mark: &Mark) -> Result<Vec<Arc<Entry>>, ProviderError> {
        self.book(kind, |book| {
            book.marks
                .get(&owner(mark))
                .into_iter()
                .flatten()
                .filter_map(|id| book.entries.get(id).cloned())
                .collect()
        })
        .await
    }

    async fn write(
        &self,
        dropped: &[Arc<Entry>],
        mut stored: Option<Entry>,
        fresh: bool,
    ) -> Result<String, ProviderError> {
        let Some(kind) =
            stored.iter().chain(dropped.iter().map(Arc::as_ref)).next().map(|entry| entry.kind.clone())
        else {
            return Ok(String::new());
        };
        let mut writes: Vec<Write> = dropped.iter().map(|entry| self.state(entry, None)).collect();
        if let Some(entry) = &mut stored {
            let number = |book: &mut Book| {
                let ids = (1_u64..).map(|number| {
                    if number == 1 { entry.id.clone() } else { format!("{}#{number}", entry.id) }
                });
                let mut ids = ids.filter(|id| !fresh || !book.entries.contains_key(id));
                ids.find(|id| !fresh || book.reserved.insert(id.clone())).unwrap_or_default()
            };
            entry.id = self.book(&kind, number).await?;
            writes.push(
                self.state(entry, Some(self.books.store.seal(&(&self.provider, &entry)).map_err(fault)?)),
            );
        }
        let (committed, id) = (
            self.books.store.commit(writes).await,
            stored.as_ref().map(|entry| entry.id.clone()).unwrap_or_default(),
        );
        self.book(&kind, |book| {
            book.reserved.remove(&id);
            committed.map_err(fault)?;
            dropped.iter().for_each(|entry| book.remove(&entry.id));
            stored.into_iter().for_each(|entry| book.insert(entry));
            Ok(id)
        })
        .await?
    }

    async fn is_recorded(&self, kind: &str, id: &str) -> Result<bool, ProviderError> {
        let snapshot = self.books.store.snapshot().await.map_err(fault)?;
        let mut ours =
            snapshot.records.iter().filter(|record| record.provider == self.provider && record.kind == kind);
        Ok(ours.any(|record| record.id.as_deref() == Some(id) && !record.is_amid(Action::Adopt)))
    }

    fn conceal(&self, secret: &str) {
        self.books.bus.redactor.add(secret);
    }

    fn is_secret(&self, text: &str) -> bool {
        self.books.bus.redactor.scrub(text) != text
    }

    fn redactor(&self) -> drover_core::Redactor {
        self.books.bus.redactor.clone()
    }

    fn tell(&self, subject: Option<(Stack, Address)>, tone: Tone, message: &str) {
        let (message, (stack, address)) = (self.books.bus.scrub(message), subject.unzip());
        let logged = |severity: &str, message| EventKind::Logged {
            provider: self.provider.clone(),
            severity: severity.to_owned(),
            message,
        };
        let kind = match tone {
            Tone::Progress => EventKind::Waiting { reason: message },
            Tone::Info => logged("info", message),
            Tone::Warning => logged("warning", message),
            Tone::Error => logged("error", message),
        };
        let run = self
            .books
            .runs
            .all()
            .into_iter()
            .find(|run| Some(&run.stack) == stack.as_ref() && !run.has_ended());
        let event = Event {
            run: run.as_ref().map(|run| run.id.clone()),
            ..Event::new(stack.as_ref(), address.as_ref(), kind)
        };
        run.into_iter().for_each(|run| run.push(event.clone()));
        self.books.bus.publish(event);
    }
}
