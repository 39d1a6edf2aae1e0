//! A store in a file.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{
    ErrorCode, OpenFlags, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use crate::{
    StoreError,
    files::{Version, log_of},
    lock, schema,
    sql::{Cell, Connection, Rows, Statement},
};

pub(crate) struct Sqlite {
    connection: rusqlite::Connection,
    /// For messages.
    place: String,
    /// The file as it was when it was opened, if it is read without SQLite's locks.
    unlocked: Option<(PathBuf, Version)>,
}

/// The version of the file at `path`, if it holds the whole store: its log is empty, or there is none.
fn whole_version(path: &Path) -> Option<Version> {
    let has_log = log_of(path).metadata().is_ok_and(|log| log.len() > 0);
    if has_log { None } else { Version::of(path) }
}

impl ToSql for Cell {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Integer(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Bytes(bytes) => bytes.to_sql(parameter),
        }
    }
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Integer(number) => number.into(),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => bytes.to_vec().into(),
        ValueRef::Null | ValueRef::Real(_) => Cell::Null,
    }
}

fn fault(place: &str) -> impl Fn(rusqlite::Error) -> StoreError {
    move |error| {
        let cause = format!("{place}: {error}");
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StoreError::Damaged(cause),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => StoreError::Disk(cause),
            _ => StoreError::Failed(cause),
        }
    }
}

impl Sqlite {
    pub(crate) fn in_memory() -> Result<Self, StoreError> {
        let place = "in memory".to_owned();
        let connection = rusqlite::Connection::open_in_memory().map_err(fault(&place))?;
        Ok(Self { connection, place, unlocked: None })
    }

    fn open(path: &Path) -> Result<Self, StoreError> {
        let place = path.display().to_string();
        let connection = rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let connection = connection.map_err(fault(&place))?;
        connection.busy_timeout(Duration::from_secs(10)).map_err(fault(&place))?;
        Ok(Self { connection, place, unlocked: None })
    }

    /// A file that nobody else reads while it is written, and that is whole with no other beside it.
    pub(crate) fn private(path: &Path) -> Result<Self, StoreError> {
        let mut own = Self::open(path)?;
        own.check()?;
        Ok(own)
    }

    pub(crate) fn for_writing(path: &Path) -> Result<Self, StoreError> {
        if !path.exists() {
            lock::private_file().open(path).map_err(|error| StoreError::io(path, &error))?;
        }
        let own = Self::private(path)?;
        // An intent must survive a power cut, not just a crash.
        own.script(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608",
        )?;
        Ok(own)
    }

    pub(crate) fn for_reading(path: &Path) -> Result<Self, StoreError> {
        let own = Self::open(path)?;
        own.script("PRAGMA query_only = true")?;
        // The first read makes the log and its index, which a read-only folder does not allow.
        let first_read = own.connection.execute_batch("PRAGMA user_version");
        match first_read.err().and_then(|error| error.sqlite_error_code()) {
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => Self::without_locks(path),
            _ => Ok(own),
        }
    }

    /// Reads the file alone. Another user may still write it, so each read ends with [`Sqlite::check_unchanged`].
    fn without_locks(path: &Path) -> Result<Self, StoreError> {
        let place = path.display().to_string();
        let version = whole_version(path).ok_or_else(|| {
            StoreError::Failed(format!(
                "the latest commits are in {place}-wal, which cannot be read in a read-only folder; \
                 run this once as a user who may write there"
            ))
        })?;
        let uri =
            format!("file:{}?immutable=1", percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC));
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = rusqlite::Connection::open_with_flags(uri, flags).map_err(fault(&place))?;
        Ok(Self { connection, place, unlocked: Some((path.to_owned(), version)) })
    }

    fn check_unchanged(&self) -> Result<(), StoreError> {
        match &self.unlocked {
            Some((path, version)) if whole_version(path) != Some(*version) => {
                Err(StoreError::Failed(format!(
                    "{} has changed since it was opened in a read-only folder; run this again",
                    self.place
                )))
            }
            _ => Ok(()),
        }
    }

    fn read_rows(&self, Statement(text, parameters): &Statement, each: Rows<'_>) -> Result<(), StoreError> {
        let fault = fault(&self.place);
        let mut statement = self.connection.prepare_cached(text).map_err(&fault)?;
        let columns = statement.column_count();
        let rows = statement.query_map(params_from_iter(parameters), |row| {
            (0..columns).map(|at| row.get_ref(at).map(cell)).collect()
        });
        rows.map_err(&fault)?.try_for_each(|row| each(row.map_err(&fault)?))
    }

    /// Reads every page, so that damage shows before anything is written beside it.
    pub(crate) fn check(&mut self) -> Result<(), StoreError> {
        schema::format(self)?;
        let verdict: String = self
            .connection
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
            .map_err(fault(&self.place))?;
        if verdict == "ok" {
            Ok(())
        } else {
            Err(StoreError::Damaged(format!("{}: {}", self.place, verdict.replace('\n', " "))))
        }
    }

    fn script(&self, script: &str) -> Result<(), StoreError> {
        self.connection.execute_batch(script).map_err(fault(&self.place))
    }
}

impl Connection for Sqlite {
    fn begin_reading(&mut self) -> Result<(), StoreError> {
        self.script("BEGIN")
    }

    fn begin_writing(&mut self) -> Result<bool, StoreError> {
        self.script("BEGIN IMMEDIATE").map(|()| true)
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        self.script("COMMIT")
    }

    /// After some errors SQLite has rolled back by itself.
    fn roll_back(&mut self) {
        drop(self.script("ROLLBACK"));
    }

    fn query(&mut self, statement: &Statement, each: Rows<'_>) -> Result<(), StoreError> {
        let result = self.read_rows(statement, each);
        self.check_unchanged().and(result)
    }

    fn execute(&mut self, statements: &[Statement]) -> Result<(), StoreError> {
        let run = |Statement(text, parameters): &Statement| {
            self.connection.prepare_cached(text)?.execute(params_from_iter(parameters)).map(drop)
        };
        statements.iter().try_for_each(run).map_err(fault(&self.place))
    }

    fn format(&mut self) -> Result<u32, StoreError> {
        self.connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(fault(&self.place))
    }

    fn migrate(&mut self, script: &str, format: u32) -> Result<(), StoreError> {
        self.script(&format!("{script}; PRAGMA user_version = {format}"))
    }
}
