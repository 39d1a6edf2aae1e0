//! The journal and the records, in SQLite.
//!
//! A [`Store`] lives in a state folder: `drover.db`, `sealing.key` and `lock`. One thread owns the
//! connection and commits what has queued up as one transaction, so a hundred operations that
//! journal at once share one sync to disk.

mod database;
mod error;
mod lock;
mod seal;
mod writer;

use std::{
    io::{BufReader, BufWriter},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use drover_core::{Operation, OperationState, Secret, Stack};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Serialize, de::DeserializeOwned};

use crate::{database::Database, lock::Lock, seal::Sealer, writer::Writer};
pub use crate::{
    database::{OperationFilter, Purpose, Snapshot, Write},
    error::StoreError,
};

/// How to open a store on disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreOptions {
    folder: PathBuf,
    sealing_key: Option<Secret>,
}

impl StoreOptions {
    /// The store in the state folder `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), sealing_key: None }
    }

    /// Seals secrets with `key`, and not with a key file in the state folder.
    #[must_use]
    pub fn sealing_key(mut self, key: Secret) -> Self {
        self.sealing_key = Some(key);
        self
    }

    /// Opens the store for writing, making it if need be, and takes its lock. The operating system
    /// holds the lock for the process, so it ends with the process however that ends.
    pub fn open(&self) -> Result<Store, StoreError> {
        lock::make_folder(&self.folder)?;
        let lock = Lock::take(&self.folder)?;
        let sealer = self.sealer();
        let database = Database::open_for_writing(&self.folder.join(DATABASE), sealer.clone())?;
        Ok(Store::new(Backend::Thread(Writer::start(database, Some(lock))?), sealer, None))
    }

    /// Opens the store for reading. It takes no lock, and a store that does not exist reads as empty.
    pub fn open_read_only(&self) -> Result<Store, StoreError> {
        let sealer = self.sealer();
        let database = Database::open_for_reading(&self.folder.join(DATABASE), sealer.clone())?;
        Ok(Store::new(Backend::Thread(Writer::start(database, None)?), sealer, Some(self.folder.clone())))
    }

    /// The state folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn sealer(&self) -> Arc<Sealer> {
        Arc::new(
            self.sealing_key.as_ref().map_or_else(|| Sealer::from_folder(&self.folder), Sealer::from_secret),
        )
    }
}

const DATABASE: &str = "drover.db";

/// A handle on the journal and the records. Clones share one store, which closes with the last.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Backend,
    sealer: Arc<Sealer>,
    /// The state folder, if this store only reads it.
    read_only: Option<PathBuf>,
}

enum Backend {
    Thread(Writer),
    /// No thread, so that virtual time does not run on while a commit is under way.
    Inline(Mutex<Database>),
}

impl Store {
    fn new(backend: Backend, sealer: Arc<Sealer>, read_only: Option<PathBuf>) -> Self {
        Self(Arc::new(Inner { backend, sealer, read_only }))
    }

    /// Opens the store in `folder` for writing; see [`StoreOptions::open`].
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, StoreError> {
        StoreOptions::new(folder.as_ref()).open()
    }

    /// A store that lasts as long as its handles, for tests and simulations.
    pub fn in_memory() -> Result<Self, StoreError> {
        let sealer = Arc::new(Sealer::ephemeral()?);
        Ok(Self::new(Backend::Inline(Mutex::new(Database::in_memory(sealer.clone())?)), sealer, None))
    }

    /// Whether this handle may write.
    pub fn is_writable(&self) -> bool {
        self.0.read_only.is_none()
    }

    /// Makes `writes` durable, all or none. Dropping the future does not withdraw them.
    #[doc(hidden)]
    pub async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        match &self.0.backend {
            _ if !self.is_writable() => Err(StoreError::ReadOnly),
            Backend::Thread(writer) => writer.commit(writes).await,
            Backend::Inline(database) => {
                database.lock().unwrap_or_else(PoisonError::into_inner).commit(&writes)
            }
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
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
        let mut operations = self.read(move |database| database.operations(&filter)).await?;
        if self.0.read_only.as_deref().is_some_and(|folder| !Lock::is_held(folder)) {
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
