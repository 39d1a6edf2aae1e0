//! What can go wrong with a store.

use std::{io::ErrorKind, path::Path};

/// A failure to open, read or write the store.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another live process is writing.
    #[error("{0} is changing this store; wait for it to end. The lock goes by itself when it does")]
    Locked(String),
    /// The store was written by a later version.
    #[error("the store has format {0}, which only a newer Drover can open; upgrade Drover")]
    TooNew(u32),
    /// The key is missing, or is not the one that sealed the data.
    #[error(
        "{0}. Restore `sealing.key` or `[store] sealing_key`; failing that, start a new store, \
         and the next apply finds its resources by their marks"
    )]
    Key(String),
    /// The store was opened for reading.
    #[error("the store is open for reading only")]
    ReadOnly,
    /// The database cannot be reached, or takes no writes, for now.
    #[error("the store's database is away: {0}")]
    Away(String),
    /// This process may write no more: another has taken over, or it has closed the store.
    #[error("this process no longer leads: {0}")]
    Deposed(String),
    /// The state folder, or a file of the store, was removed or replaced while this process had it open.
    #[error(
        "{0} while the store was in use, so nothing more is sent to any provider. Bring a backup back with \
         `drover store restore --force`; or start again, and the next apply finds its resources by their marks"
    )]
    Removed(String),
    /// The disk is full, or has failed.
    #[error("the store cannot be written: {0}. Its disk is full or failing; make room, and try again")]
    Disk(String),
    /// What is stored cannot be read.
    #[error(
        "the store is damaged: {0}. Bring a backup back with `drover store restore --force`; or move it away, \
         and the next apply finds its resources by their marks"
    )]
    Damaged(String),
    /// What was asked would lose something, so nothing was done.
    #[error("{0}")]
    Refused(String),
    /// Something else has failed.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl StoreError {
    pub(crate) fn io(path: &Path, error: &std::io::Error) -> Self {
        let is_full = matches!(
            error.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge
        );
        if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) {
            return Self::Failed(format!(
                "{}: {error}; run this as a user who may write there",
                path.display()
            ));
        }
        (if is_full { Self::Disk } else { Self::Failed })(format!("{}: {error}", path.display()))
    }

    pub(crate) fn json(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a row cannot be read: {error}"))
    }
}
