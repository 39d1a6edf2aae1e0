//! The tables, and the statements that read and write them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use drover_core::{Address, JournalEntry, Operation, OperationState, Record, Spec, Stack, text::timestamp};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Transaction, params};
use serde::{Deserialize, Serialize};

use crate::{Sealer, StoreError, lock};

/// Each entry takes the store from the format with its index to the next.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE stacks (name TEXT PRIMARY KEY, serial INTEGER NOT NULL);
    CREATE TABLE records (
        stack TEXT NOT NULL, address TEXT NOT NULL, body TEXT NOT NULL, sealed BLOB,
        PRIMARY KEY (stack, address)
    );
    CREATE TABLE operations (
        seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, stack TEXT NOT NULL, address TEXT NOT NULL,
        state TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE INDEX running_operations ON operations (state) WHERE state = 'running';
    CREATE TABLE journal (seq INTEGER PRIMARY KEY, operation TEXT NOT NULL, time TEXT NOT NULL, message TEXT NOT NULL);
    CREATE INDEX journal_by_operation ON journal (operation);
    CREATE TABLE orders (stack TEXT NOT NULL, purpose TEXT NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (stack, purpose));
    CREATE TABLE states (controller TEXT NOT NULL, name TEXT NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (controller, name));
"];

/// One part of a commit.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub enum Write {
    /// Stores a record. Its secret fields are sealed.
    Record(Box<Record>),
    /// Drops a record.
    Forget(Stack, Address),
    /// Stores how an operation stands, and adds a line to its journal.
    Journal(Box<Operation>, String),
    /// Stores a stack's order, which is sealed already, or drops it.
    Order(Stack, Purpose, Option<Vec<u8>>),
    /// Stores what a controller remembers under a name, which is sealed already, or drops it.
    State(String, String, Option<Vec<u8>>),
}

/// What a supervisor is to do for a stack without being asked again.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Finish an apply that it accepted.
    Resume,
    /// Undo drift.
    Revert,
}

impl Purpose {
    fn as_str(self) -> &'static str {
        match self {
            Self::Resume => "resume",
            Self::Revert => "revert",
        }
    }
}

/// The records as of one moment.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// The records of all stacks.
    pub records: Vec<Record>,
    /// How often each stack's records have changed. Those of pools' members, which come and go unasked,
    /// are counted apart, so that they make no plan stale.
    pub serials: BTreeMap<String, u64>,
}

/// Which operations to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OperationFilter {
    /// Only the one with this ID.
    pub id: Option<String>,
    /// Only this stack's.
    pub stack: Option<String>,
    /// Only this address's.
    pub address: Option<String>,
    /// Only the newest so many.
    pub limit: Option<u32>,
}

/// The part of a record that is stored encrypted.
#[derive(Serialize, Deserialize)]
struct Sealed {
    fields: Spec,
    secrets: BTreeSet<String>,
}

pub(crate) struct Database {
    connection: Connection,
    sealer: Arc<Sealer>,
    /// The latest snapshot, which holds for as long as its serials do.
    latest: Arc<Snapshot>,
}

/// Lets `?` serve both SQL errors and our own inside this file.
struct Fault(StoreError);

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self(StoreError::sql(error))
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self(StoreError::json(error))
    }
}

fn attempt<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, StoreError> {
    work().map_err(|Fault(error)| error)
}

fn format(connection: &Connection) -> Result<usize, Fault> {
    connection.busy_timeout(Duration::from_secs(10))?;
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format as usize > MIGRATIONS.len() {
        Err(Fault(StoreError::TooNew(format)))
    } else {
        Ok(format as usize)
    }
}

fn naming(path: &Path) -> impl Fn(StoreError) -> StoreError {
    move |error| match error {
        StoreError::Failed(cause) => StoreError::Failed(format!("{}: {cause}", path.display())),
        other => other,
    }
}

impl Database {
    pub(crate) fn in_memory(sealer: Arc<Sealer>) -> Result<Self, StoreError> {
        attempt(|| Self::migrate(Connection::open_in_memory()?, sealer))
    }

    pub(crate) fn open_for_writing(path: &Path, sealer: Arc<Sealer>) -> Result<Self, StoreError> {
        if !path.exists() {
            lock::private_file().open(path).map_err(|error| StoreError::io(path, &error))?;
        }
        attempt(|| {
            let connection = Connection::open(path)?;
            format(&connection)?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            // An intent must survive a power cut, not just a crash.
            connection.pragma_update(None, "synchronous", "FULL")?;
            let mut database = Self::migrate(connection, sealer)?;
            database.close_orphans()?;
            Ok(database)
        })
        .map_err(naming(path))
    }

    pub(crate) fn open_for_reading(path: &Path, sealer: Arc<Sealer>) -> Result<Self, StoreError> {
        if !path.try_exists().map_err(|error| StoreError::io(path, &error))? {
            return Self::in_memory(sealer);
        }
        attempt(|| {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.pragma_update(None, "query_only", true)?;
            match format(&connection)? {
                0 => Self::migrate(Connection::open_in_memory()?, sealer),
                _ => Ok(Self { connection, sealer, latest: Arc::default() }),
            }
        })
        .map_err(naming(path))
    }

    fn migrate(mut connection: Connection, sealer: Arc<Sealer>) -> Result<Self, Fault> {
        for (index, migration) in MIGRATIONS.iter().enumerate().skip(format(&connection)?) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", index as u32 + 1)?;
            transaction.commit()?;
        }
        Ok(Self { connection, sealer, latest: Arc::default() })
    }

    /// We hold the lock, so an operation that is still running belongs to a process that died.
    fn close_orphans(&mut self) -> Result<(), Fault> {
        let transaction = self.connection.transaction()?;
        let bodies: Vec<String> = transaction
            .prepare("SELECT body FROM operations WHERE state = 'running'")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for body in bodies {
            let mut operation: Operation = serde_json::from_str(&body)?;
            operation.state = OperationState::Interrupted;
            journal(&transaction, &operation, "its process ended before it did")?;
        }
        Ok(transaction.commit()?)
    }

    pub(crate) fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        attempt(|| {
            let transaction = self.connection.transaction()?;
            for write in writes {
                let (stack, address) = match write {
                    Write::Record(record) => {
                        put_record(&transaction, &self.sealer, record)?;
                        (&record.stack, &record.address)
                    }
                    Write::Forget(stack, address) => {
                        let mut delete = transaction
                            .prepare_cached("DELETE FROM records WHERE stack = ? AND address = ?")?;
                        delete.execute([stack.to_string(), address.to_string()])?;
                        (stack, address)
                    }
                    Write::Journal(operation, message) => {
                        journal(&transaction, operation, message)?;
                        continue;
                    }
                    Write::State(controller, name, sealed) => {
                        transaction.execute(
                            "DELETE FROM states WHERE controller = ? AND name = ?",
                            [controller, name],
                        )?;
                        if let Some(sealed) = sealed {
                            transaction.execute(
                                "INSERT INTO states VALUES (?, ?, ?)",
                                params![controller, name, sealed],
                            )?;
                        }
                        continue;
                    }
                    Write::Order(stack, purpose, sealed) => {
                        let key = [stack.as_str(), purpose.as_str()];
                        transaction.execute("DELETE FROM orders WHERE stack = ? AND purpose = ?", key)?;
                        if let Some(sealed) = sealed {
                            transaction.execute(
                                "INSERT INTO orders VALUES (?, ?, ?)",
                                params![key[0], key[1], sealed],
                            )?;
                        }
                        continue;
                    }
                };
                transaction
                    .prepare_cached("INSERT INTO stacks VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET serial = stacks.serial + 1")?
                    .execute([format!("{stack}{}", if address.member().is_some() { "/members" } else { "" })])?;
            }
            Ok(transaction.commit()?)
        })
    }

    pub(crate) fn serial(&mut self, stack: &Stack) -> Result<u64, StoreError> {
        let serial =
            self.connection
                .query_row("SELECT serial FROM stacks WHERE name = ?", [stack.as_str()], |row| row.get(0));
        Ok(serial.optional().map_err(StoreError::sql)?.map_or(0, i64::unsigned_abs))
    }

    pub(crate) fn ordered(&mut self, purpose: Purpose) -> Result<Vec<Stack>, StoreError> {
        attempt(|| {
            let mut select = self
                .connection
                .prepare_cached("SELECT stack FROM orders WHERE purpose = ? ORDER BY stack")?;
            let names = select.query_map([purpose.as_str()], |row| row.get::<_, String>(0))?;
            names.map(|name| Ok(serde_json::from_value(name?.into())?)).collect()
        })
    }

    pub(crate) fn order(&mut self, stack: &Stack, purpose: Purpose) -> Result<Option<Vec<u8>>, StoreError> {
        let select = "SELECT sealed FROM orders WHERE stack = ? AND purpose = ?";
        let sealed = self.connection.query_row(select, [stack.as_str(), purpose.as_str()], |row| row.get(0));
        sealed.optional().map_err(StoreError::sql)
    }

    pub(crate) fn states(&mut self, controller: &str) -> Result<Vec<Vec<u8>>, StoreError> {
        attempt(|| {
            let mut select = self
                .connection
                .prepare_cached("SELECT sealed FROM states WHERE controller = ? ORDER BY name")?;
            Ok(select.query_map([controller], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn snapshot(&mut self) -> Result<Arc<Snapshot>, StoreError> {
        attempt(|| {
            let transaction = self.connection.transaction()?;
            let serials: BTreeMap<String, u64> = transaction
                .prepare("SELECT name, serial FROM stacks")?
                .query_map([], |row| Ok((row.get(0)?, row.get(1).map(i64::unsigned_abs)?)))?
                .collect::<Result<_, _>>()?;
            if serials == self.latest.serials {
                return Ok(self.latest.clone());
            }
            let mut statement =
                transaction.prepare("SELECT body, sealed FROM records ORDER BY stack, address")?;
            let (mut rows, mut records) = (statement.query([])?, Vec::new());
            while let Some(row) = rows.next()? {
                let mut record: Record = serde_json::from_str(&row.get::<_, String>(0)?)?;
                if let Some(sealed) = row.get::<_, Option<Vec<u8>>>(1)? {
                    let Sealed { fields, secrets } =
                        serde_json::from_slice(&self.sealer.unseal(&sealed).map_err(Fault)?)?;
                    record.baseline.spec.extend(fields);
                    record.secrets = secrets;
                }
                records.push(record);
            }
            self.latest = Arc::new(Snapshot { records, serials });
            Ok(self.latest.clone())
        })
    }

    pub(crate) fn operations(&mut self, filter: &OperationFilter) -> Result<Vec<Operation>, StoreError> {
        attempt(|| {
            let mut select = self.connection.prepare_cached(
                "SELECT body FROM operations
                 WHERE (?1 IS NULL OR id = ?1) AND (?2 IS NULL OR stack = ?2) AND (?3 IS NULL OR address = ?3)
                 ORDER BY seq DESC LIMIT ?4",
            )?;
            let mut entries = self
                .connection
                .prepare_cached("SELECT time, message FROM journal WHERE operation = ? ORDER BY seq")?;
            let limit = filter.limit.unwrap_or(u32::MAX);
            let bodies = select
                .query_map(params![filter.id, filter.stack, filter.address, limit], |row| {
                    row.get::<_, String>(0)
                })?;
            bodies
                .map(|body| {
                    let mut operation: Operation = serde_json::from_str(&body?)?;
                    let lines = entries
                        .query_map([&operation.id], |row| Ok(JournalEntry::new(row.get(0)?, row.get(1)?)))?;
                    operation.journal = lines.collect::<Result<_, _>>()?;
                    Ok(operation)
                })
                .collect()
        })
    }
}

fn put_record(transaction: &Transaction<'_>, sealer: &Sealer, record: &Record) -> Result<(), Fault> {
    let mut open = record.clone();
    let fields =
        record.secret_fields.iter().filter_map(|field| open.baseline.spec.remove_entry(field)).collect();
    let hidden = Sealed { fields, secrets: std::mem::take(&mut open.secrets) };
    let sealed = if hidden.fields.is_empty() && hidden.secrets.is_empty() {
        None
    } else {
        Some(sealer.seal(&serde_json::to_vec(&hidden)?).map_err(Fault)?)
    };
    transaction
        .prepare_cached(
            "INSERT INTO records VALUES (?, ?, ?, ?)
             ON CONFLICT (stack, address) DO UPDATE SET body = excluded.body, sealed = excluded.sealed",
        )?
        .execute(params![
            record.stack.as_str(),
            record.address.to_string(),
            serde_json::to_string(&open)?,
            sealed
        ])?;
    Ok(())
}

fn journal(transaction: &Transaction<'_>, operation: &Operation, message: &str) -> Result<(), Fault> {
    let Operation { id, stack, address, state, .. } = operation;
    transaction
        .prepare_cached(
            "INSERT INTO operations (id, stack, address, state, body) VALUES (?, ?, ?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET state = excluded.state, body = excluded.body",
        )?
        .execute(params![
            id,
            stack.as_str(),
            address.to_string(),
            state.as_str(),
            serde_json::to_string(operation)?
        ])?;
    let mut append =
        transaction.prepare_cached("INSERT INTO journal (operation, time, message) VALUES (?, ?, ?)")?;
    append.execute(params![id, timestamp(), message])?;
    Ok(())
}
