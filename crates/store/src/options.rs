//! Where a store is, and opening it.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_core::Secret;
use tokio::sync::oneshot;

#[cfg(feature = "postgres")]
use crate::postgres::{Postgres, PostgresConfig, Target};
use crate::{
    Store, StoreError, Write,
    database::{self, Database},
    delay::delay,
    files::OpenFiles,
    gitignore,
    lock::{self, Lock},
    seal::Sealer,
    sql::Connection,
    sqlite::Sqlite,
    tenure::Tenure,
    writer::Title,
};

pub(crate) const DEFAULT_HISTORY: u32 = 20_000;

/// How to open a store. It shows as the place where that is.
#[derive(Clone)]
pub struct StoreOptions {
    folder: PathBuf,
    sealing_key: Option<Secret>,
    pub(crate) history: u32,
    holder: String,
    #[cfg(feature = "postgres")]
    shared: Option<Target>,
}

impl fmt::Display for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "postgres")]
        if let Some(target) = &self.shared {
            return target.fmt(f);
        }
        self.file().display().fmt(f)
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoreOptions({self})")
    }
}

/// Runs `work` on a thread that no runtime has, since a connection to PostgreSQL drives one of its own.
pub(crate) fn apart<T: Send>(work: impl FnOnce() -> Result<T, StoreError> + Send) -> Result<T, StoreError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, work)
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Looks a store over before its lock is used.
pub(crate) type Vet<'a> = &'a dyn Fn(&mut dyn Connection) -> Result<(), StoreError>;
/// Hears why the lease cannot be had, and whether it may be about to run out. Says whether to try again.
type Patience<'a> = &'a mut dyn FnMut(&StoreError, bool) -> bool;

/// A connection that may write.
pub(crate) struct Seized(pub(crate) Box<dyn Connection>, Title, Tenure);

impl StoreOptions {
    /// The store in the state folder `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let host =
            std::fs::read_to_string("/proc/sys/kernel/hostname").map(|host| format!(" on {}", host.trim()));
        Self {
            folder: folder.into(),
            sealing_key: None,
            history: DEFAULT_HISTORY,
            holder: format!("process {}{}", std::process::id(), host.unwrap_or_default()),
            #[cfg(feature = "postgres")]
            shared: None,
        }
    }

    /// Seals secrets with `key`, and not with a key file in the state folder.
    #[must_use]
    pub fn sealing_key(mut self, key: Secret) -> Self {
        self.sealing_key = Some(key);
        self
    }

    /// Keeps the newest so many operations, with their journals. The default is 20,000.
    #[must_use]
    pub fn history(mut self, operations: u32) -> Self {
        self.history = operations.max(1);
        self
    }

    /// Tells those who find the store taken that this process is a supervisor, and where.
    #[doc(hidden)]
    #[must_use]
    pub fn supervisor(mut self, url: Option<&str>) -> Self {
        let at = url.map(|url| format!(" at {url}")).unwrap_or_default();
        self.holder = format!("the supervisor{at} ({})", self.holder);
        self
    }

    /// Keeps the store in the database that `config` names, if it names one. Give the sealing key first.
    #[cfg(feature = "postgres")]
    pub fn postgres(mut self, config: &PostgresConfig) -> Result<Self, drover_core::Problem> {
        self.shared = Target::new(config)?;
        if self.shared.is_some() && self.sealing_key.is_none() {
            let help = "give every supervisor the same: `sealing.key` from the store that this replaces, or else `openssl rand -hex 32`";
            return Err(drover_core::Problem::new("url", "a store in PostgreSQL needs `sealing_key`", help));
        }
        Ok(self)
    }

    /// Whether it is in a database, where several supervisors may stand by for it.
    #[doc(hidden)]
    pub fn is_shared(&self) -> bool {
        #[cfg(feature = "postgres")]
        return self.shared.is_some();
        #[cfg(not(feature = "postgres"))]
        false
    }

    /// The state folder.
    #[doc(hidden)]
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Opens the store for writing, making it if need be, and takes its lock. That ends with the
    /// process however that ends: at once for a file, and with its lease in a database.
    pub fn open(&self) -> Result<Store, StoreError> {
        apart(|| self.open_with(&mut self.wait_for_lapse()))
    }

    /// What a caller of this store waits for, in messages.
    pub(crate) fn awaited(&self) -> String {
        format!("the store at {self} to answer")
    }

    /// The patience of a command: it waits only for a lease that may be running out. Until it is dropped, it
    /// reports what it is waiting for.
    pub(crate) fn wait_for_lapse(&self) -> impl FnMut(&StoreError, bool) -> bool {
        let span = delay(self.awaited());
        move |cause, may_lapse| {
            let reason = match cause {
                StoreError::Locked(holder) => format!("the store's lock, which {holder} has, to run out"),
                _ => self.awaited(),
            };
            span.record("reason", tracing::field::display(reason));
            may_lapse
        }
    }

    /// As [`StoreOptions::open`], but waits while another leads or the database is away. It tells `waiting` why, at each look.
    pub async fn stand_by(
        &self,
        mut waiting: impl FnMut(&StoreError) + Send + 'static,
    ) -> Result<Store, StoreError> {
        let (options, (reply, opened)) = (self.clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("drover-standby".to_owned()).spawn(move || {
            let store = options.open_with(&mut |cause, _| {
                waiting(cause);
                !reply.is_closed()
            });
            drop(reply.send(store));
        });
        thread.map_err(|error| StoreError::Failed(error.to_string()))?;
        opened.await.map_err(|error| StoreError::Failed(error.to_string()))?
    }

    /// Opens the store for reading. It takes no lock, and a store that does not exist reads as empty.
    pub fn open_read_only(&self) -> Result<Store, StoreError> {
        let _delay = delay(self.awaited());
        apart(|| {
            let sealer = self.sealer();
            Store::start(
                Database::for_reading(self.reader()?, sealer.clone())?,
                Title::None,
                Tenure::new(),
                sealer,
                self,
                false,
            )
        })
    }

    /// Has git ignore the store's files, if there are any. Opening the store for writing does so too.
    pub fn ignore_in_git(&self) {
        if self.file().exists() || self.folder.join("sealing.key").exists() {
            gitignore::ensure(&self.folder);
        }
    }

    /// Whether the state folder's lock can be read, and no process holds it.
    pub fn is_unlocked(&self) -> bool {
        Lock::is_free(&self.folder)
    }

    /// Reads the store as one that writes would, and says who holds its lock. It changes nothing.
    #[doc(hidden)]
    pub fn check(&self) -> Result<Option<String>, StoreError> {
        let _delay = delay(self.awaited());
        apart(|| self.vet(&mut *self.reader()?, &self.sealer()))?;
        self.holder()
    }

    pub(crate) fn holder(&self) -> Result<Option<String>, StoreError> {
        #[cfg(feature = "postgres")]
        if let Some(target) = &self.shared {
            return apart(|| Ok(Postgres::new(target.clone()).leader()?.map(|leader| leader.holder)));
        }
        Ok(Lock::holder(&self.folder))
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.join("drover.db")
    }

    pub(crate) fn sealer(&self) -> Arc<Sealer> {
        Arc::new(
            self.sealing_key.as_ref().map_or_else(|| Sealer::from_folder(&self.folder), Sealer::from_secret),
        )
    }

    fn local_reader(&self) -> Result<Sqlite, StoreError> {
        let path = self.file();
        if path.try_exists().map_err(|error| StoreError::io(&path, &error))? {
            Sqlite::for_reading(&path)
        } else {
            Sqlite::in_memory()
        }
    }

    pub(crate) fn reader(&self) -> Result<Box<dyn Connection>, StoreError> {
        #[cfg(feature = "postgres")]
        if let Some(target) = &self.shared {
            return Ok(Box::new(Postgres::new(target.clone())));
        }
        Ok(Box::new(self.local_reader()?))
    }

    fn vet(&self, connection: &mut dyn Connection, sealer: &Sealer) -> Result<(), StoreError> {
        database::check_key(connection, sealer)?;
        if self.is_shared()
            && database::is_blank(connection)?
            && !database::is_blank(&mut self.local_reader()?)?
        {
            let file = self.file().display().to_string();
            return Err(StoreError::Refused(format!(
                "{self} is empty, and the store that was used before is not. Move it over with `drover store restore --resume {file}`, or move that file away"
            )));
        }
        Ok(())
    }

    fn open_with(&self, patience: Patience<'_>) -> Result<Store, StoreError> {
        let sealer = self.sealer();
        loop {
            let Seized(connection, title, tenure) =
                self.seize(&|connection| self.vet(connection, &sealer), patience)?;
            let opened =
                Database::for_writing(connection, sealer.clone(), self.history).and_then(|mut database| {
                    if self.is_shared() {
                        // So that a standby with another key fails now, and not when it is needed.
                        database.commit(&[Write::State(
                            "store".to_owned(),
                            "key".to_owned(),
                            Some(sealer.seal(b"key")?),
                        )])?;
                    }
                    Ok(database)
                });
            match opened {
                Err(error @ (StoreError::Away(_) | StoreError::Deposed(_))) if patience(&error, false) => {}
                opened => {
                    let database = opened?;
                    let tenure = match &title {
                        Title::Lock(lock) => Tenure::over(OpenFiles::new(self.file(), lock)?),
                        _ => tenure,
                    };
                    return Store::start(database, title, tenure, sealer, self, true);
                }
            }
        }
    }

    #[cfg_attr(
        not(feature = "postgres"),
        expect(unused_variables, reason = "nobody waits for a file's lock")
    )]
    pub(crate) fn seize(&self, vet: Vet<'_>, patience: Patience<'_>) -> Result<Seized, StoreError> {
        lock::make_folder(&self.folder)?;
        #[cfg(feature = "postgres")]
        if let Some(target) = &self.shared {
            return self.seize_lease(Postgres::new(target.clone()), vet, patience);
        }
        let (lock, mut connection) = (Lock::take(&self.folder)?, Sqlite::for_writing(&self.file())?);
        vet(&mut connection)?;
        Ok(Seized(Box::new(connection), Title::Lock(lock), Tenure::new()))
    }

    #[cfg(feature = "postgres")]
    fn seize_lease(
        &self,
        mut connection: Postgres,
        vet: Vet<'_>,
        patience: Patience<'_>,
    ) -> Result<Seized, StoreError> {
        let (tenure, beat, mut pulse) = (Tenure::new(), connection.beat(), None);
        loop {
            let mut attempt = || {
                let format = crate::schema::format(&mut connection)?;
                vet(&mut connection)?;
                match connection.leader()? {
                    Some(leader) => Ok(Some((
                        StoreError::Locked(leader.holder),
                        *pulse.get_or_insert(leader.pulse) == leader.pulse,
                    ))),
                    None => Ok((!connection.take(&self.holder, format, &tenure)?)
                        .then(|| (StoreError::Locked("another process".to_owned()), true))),
                }
            };
            let (cause, may_lapse) = match attempt() {
                Ok(None) => return Ok(Seized(Box::new(connection), Title::Lease(beat), tenure)),
                Ok(Some(locked)) => locked,
                Err(away @ StoreError::Away(_)) => (away, pulse.take().is_some()),
                Err(error) => return Err(error),
            };
            if !patience(&cause, may_lapse) {
                return Err(cause);
            }
            std::thread::sleep(beat / 2);
        }
    }
}
