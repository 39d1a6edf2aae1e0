//! The journal and the records, in SQLite or, with the feature `postgres`, in PostgreSQL.
//!
//! One thread owns the connection and commits what has queued up as one transaction, so a hundred
//! operations that journal at once share one sync to disk.

mod backup;
mod database;
mod delay;
mod error;
mod files;
#[cfg(feature = "fault-injection")]
mod fuse;
mod gitignore;
mod items;
mod lock;
mod options;
#[cfg(feature = "postgres")]
mod postgres;
mod schema;
mod seal;
mod sql;
mod sqlite;
mod tenure;
mod writer;

use std::{
    io::{BufReader, BufWriter},
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use drover_core::{Operation, OperationState, Stack};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Serialize, de::DeserializeOwned};

#[cfg(feature = "postgres")]
pub use crate::postgres::PostgresConfig;
pub use crate::{
    backup::Staged,
    error::StoreError,
    items::{OperationFilter, Purpose, Snapshot, Write},
    options::StoreOptions,
};
use crate::{
    database::Database,
    seal::Sealer,
    sqlite::Sqlite,
    tenure::Tenure,
    writer::{Title, Writer},
};

/// A handle on the journal and the records. Clones share one store, which closes with the last.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Backend,
    sealer: Arc<Sealer>,
    tenure: Tenure,
    /// Where it is, if this handle only reads it.
    read_only: Option<StoreOptions>,
    #[cfg(feature = "fault-injection")]
    fuse: fuse::Fuse,
}

enum Backend {
    Thread(Writer),
    /// No thread, so that virtual time does not run on while a commit is under way.
    Inline(Mutex<Database>),
}

impl Store {
    fn start(
        database: Database,
        title: Title,
        tenure: Tenure,
        sealer: Arc<Sealer>,
        options: &StoreOptions,
        is_writable: bool,
    ) -> Result<Self, StoreError> {
        let backend = Backend::Thread(Writer::start(database, title, tenure.clone(), options.awaited())?);
        Ok(Self::of(backend, sealer, tenure, (!is_writable).then(|| options.clone())))
    }

    fn of(backend: Backend, sealer: Arc<Sealer>, tenure: Tenure, read_only: Option<StoreOptions>) -> Self {
        Self(Arc::new(Inner {
            backend,
            sealer,
            tenure,
            read_only,
            #[cfg(feature = "fault-injection")]
            fuse: fuse::Fuse::default(),
        }))
    }

    /// Opens the store in `folder` for writing; see [`StoreOptions::open`].
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, StoreError> {
        StoreOptions::new(folder.as_ref()).open()
    }

    /// A store that lasts as long as its handles, for tests and simulations.
    pub fn in_memory() -> Result<Self, StoreError> {
        let sealer = Arc::new(Sealer::ephemeral()?);
        let database =
            Database::for_writing(Box::new(Sqlite::in_memory()?), sealer.clone(), options::DEFAULT_HISTORY)?;
        Ok(Self::of(Backend::Inline(database.into()), sealer, Tenure::new(), None))
    }

    /// Gives its lock up now, whatever clones there are. It blocks while what is queued gets one more try.
    pub fn close(&self) {
        if let Backend::Thread(writer) = &self.0.backend {
            writer.stop();
        }
    }

    /// Ends, with the reason, once this process may write no more. Shut its engine down then. Stand by again
    /// unless the reason is [`StoreError::Removed`], after which opening the store would make an empty one.
    pub async fn deposed(&self) -> StoreError {
        self.0.tenure.ended().await
    }

    /// Why nothing can be written at the moment.
    #[doc(hidden)]
    pub fn trouble(&self) -> Option<StoreError> {
        self.0.tenure.trouble()
    }

    /// Drives `work` only while nobody else can be leading. So a request that has waited for its turn,
    /// or in a process that was frozen, does not leave after a takeover.
    #[doc(hidden)]
    pub async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Result<T, StoreError> {
        self.0.tenure.guard(work).await
    }

    /// Whether this handle may write.
    pub fn is_writable(&self) -> bool {
        self.0.read_only.is_none()
    }

    /// Makes `writes` durable, all or none. It waits while the database is away. Dropping the future does not withdraw them.
    #[doc(hidden)]
    pub async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        match &self.0.backend {
            _ if !self.is_writable() => Err(StoreError::ReadOnly),
            Backend::Thread(writer) => writer.commit(writes).await,
            Backend::Inline(database) => {
                let commit = || database.lock().unwrap_or_else(PoisonError::into_inner).commit(&writes);
                #[cfg(feature = "fault-injection")]
                return self.0.fuse.guard(commit).await;
                #[cfg(not(feature = "fault-injection"))]
                commit()
            }
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        match &self.0.backend {
            Backend::Thread(writer) => writer.read(query).await,
            Backend::Inline(database) => query(&mut database.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    /// The records of all stacks, as of one moment.
    #[doc(hidden)]
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>, StoreError> {
        self.read(Database::snapshot).await
    }

    /// How often the records of `stack` have changed.
    #[doc(hidden)]
    pub async fn serial(&self, stack: &Stack) -> Result<u64, StoreError> {
        let stack = stack.clone();
        self.read(move |database| database.serial(&stack)).await
    }

    /// The stacks that have an order for `purpose`.
    #[doc(hidden)]
    pub async fn ordered(&self, purpose: Purpose) -> Result<Vec<Stack>, StoreError> {
        self.read(move |database| database.ordered(purpose)).await
    }

    /// A stack's order for `purpose`, sealed.
    #[doc(hidden)]
    pub async fn order(&self, stack: &Stack, purpose: Purpose) -> Result<Option<Vec<u8>>, StoreError> {
        let stack = stack.clone();
        self.read(move |database| database.order(&stack, purpose)).await
    }

    /// All that `controller` remembers, sealed.
    #[doc(hidden)]
    pub async fn states(&self, controller: &'static str) -> Result<Vec<Vec<u8>>, StoreError> {
        self.read(move |database| database.states(controller)).await
    }

    /// The operations that `filter` selects, newest first.
    pub async fn operations(&self, filter: OperationFilter) -> Result<Vec<Operation>, StoreError> {
        let read_only = self.0.read_only.clone();
        let (mut operations, is_abandoned) = (self.read(move |database| {
            let operations = database.operations(&filter)?;
            let any_runs = operations.iter().any(|operation| operation.state == OperationState::Running);
            let holder = read_only.as_ref().filter(|_| any_runs).map(StoreOptions::holder).transpose()?;
            Ok((operations, holder == Some(None)))
        }))
        .await?;
        if is_abandoned {
            let orphans =
                operations.iter_mut().filter(|operation| operation.state == OperationState::Running);
            orphans.for_each(|operation| operation.state = OperationState::Interrupted);
        }
        Ok(operations)
    }

    /// `value` as deflated JSON that only this store's key opens.
    #[doc(hidden)]
    pub fn seal(&self, value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
        let mut packer = BufWriter::new(DeflateEncoder::new(Vec::new(), Compression::fast()));
        serde_json::to_writer(&mut packer, value).map_err(|error| StoreError::Failed(error.to_string()))?;
        let packed = packer.into_inner().map_err(std::io::Error::from).and_then(DeflateEncoder::finish);
        self.0.sealer.seal(&packed.map_err(|error| StoreError::Failed(error.to_string()))?)
    }

    /// Reverses [`Store::seal`].
    #[doc(hidden)]
    pub fn unseal<T: DeserializeOwned>(&self, sealed: &[u8]) -> Result<T, StoreError> {
        let packed = self.0.sealer.unseal(sealed)?;
        serde_json::from_reader(BufReader::new(DeflateDecoder::new(&packed[..]))).map_err(StoreError::json)
    }
}
