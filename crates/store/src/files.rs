//! Notices when the files of an open store are removed or replaced.
//!
//! The process keeps its descriptors then, so its lock would exclude nobody and its commits would reach nobody.

use std::{
    fs::Metadata,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{StoreError, lock::Lock};

/// A device and an inode. No other file gets them while this process has the file open.
type Identity = (u64, u64);

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino())
}

/// What changes whenever a file is written or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version {
    identity: Identity,
    length: u64,
    modified: (i64, i64),
}

impl Version {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            identity: identity(&file),
            length: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }
}

/// The write-ahead log of the SQLite file at `database`.
pub(crate) fn log_of(database: &Path) -> PathBuf {
    // SQLite follows a symbolic link, and keeps the log beside its target.
    let target = if database.is_symlink() { database.canonicalize().ok() } else { None };
    let mut name = target.unwrap_or_else(|| database.to_owned()).into_os_string();
    name.push("-wal");
    name.into()
}

/// The files of a store that this process writes.
pub(crate) struct OpenFiles {
    files: Vec<(PathBuf, Identity)>,
    database: PathBuf,
    /// The database as this process last left it; none while it commits.
    version: Mutex<Option<Version>>,
}

impl OpenFiles {
    pub(crate) fn new(database: PathBuf, lock: &Lock) -> Result<Self, StoreError> {
        let opened = database.metadata().map_err(|error| StoreError::io(&database, &error))?;
        let locked = lock.file.metadata().map_err(|error| StoreError::io(&lock.path, &error))?;
        let mut files = vec![(database.clone(), identity(&opened)), (lock.path.clone(), identity(&locked))];
        let log = log_of(&database);
        if let Ok(file) = log.metadata() {
            files.push((log, identity(&file)));
        }
        Ok(Self { files, version: Mutex::new(Version::of(&database)), database })
    }

    fn version(&self) -> MutexGuard<'_, Option<Version>> {
        self.version.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn verify(&self) -> Result<(), StoreError> {
        let lost = |path: &Path, how: &str| Err(StoreError::Removed(format!("{} was {how}", path.display())));
        for (path, own) in &self.files {
            match path.metadata().map_err(|error| error.kind()) {
                Ok(file) if identity(&file) != *own => return lost(path, "replaced"),
                Err(ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::StaleNetworkFileHandle) => {
                    return lost(path, "removed");
                }
                // Any other error says nothing about the file.
                _ => {}
            }
        }
        // A copy onto the file keeps its inode. The mutex stays locked, so that no commit begins meanwhile.
        let expected = self.version();
        match (*expected, Version::of(&self.database)) {
            (Some(expected), Some(found)) if found != expected => {
                lost(&self.database, "written by another program")
            }
            _ => Ok(()),
        }
    }

    /// Runs `commit`, which may change the database's file.
    pub(crate) fn while_writing<T>(&self, commit: impl FnOnce() -> T) -> T {
        *self.version() = None;
        let result = commit();
        *self.version() = Version::of(&self.database);
        result
    }
}
