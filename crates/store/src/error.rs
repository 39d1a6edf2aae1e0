//! What can go wrong with a store.

use std::path::Path;

/// A failure to open, read or write the store.
#[derive(Debug, Clone, thiserror::Error)]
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
        "{0}. Restore `sealing.key` or `[store] sealing_key`; failing that, move the state folder away, \
         and the next apply finds its resources by their marks"
    )]
    Key(String),
    /// The store was opened for reading.
    #[error("the store is open for reading only")]
    ReadOnly,
    /// The database or the disk failed.
    #[error("the store failed: {0}")]
    Failed(String),
}

impl StoreError {
    pub(crate) fn io(path: &Path, error: &std::io::Error) -> Self {
        Self::Failed(format!("{}: {error}", path.display()))
    }

    pub(crate) fn sql(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match error.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => Self::Failed(format!(
                "{error}. Restore the state folder; or move it away, and the next apply finds its resources by their marks"
            )),
            _ => Self::Failed(error.to_string()),
        }
    }

    pub(crate) fn json(error: serde_json::Error) -> Self {
        Self::Failed(format!("a row cannot be read: {error}"))
    }
}
