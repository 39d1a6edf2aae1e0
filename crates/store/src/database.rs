//! The statements that read and write the tables, in either database.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use aws_lc_rs::digest;
use drover_core::{Address, JournalEntry, Operation, OperationState, Record, Spec, Stack, text::timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    OperationFilter, Purpose, Snapshot, StoreError, Write, schema,
    seal::Sealer,
    sql::{Cell, Connection, Statement, sql},
    sqlite::Sqlite,
};

/// The part of a record that is stored encrypted.
#[derive(Serialize, Deserialize)]
struct Sealed {
    fields: Spec,
    secrets: BTreeSet<String>,
    /// The resource's name and fingerprint, if either is a copy of a secret field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<(String, String)>,
}

pub(crate) struct Database {
    pub(crate) connection: Box<dyn Connection>,
    sealer: Arc<Sealer>,
    /// How many operations it keeps, if it is the one that writes.
    history: Option<u32>,
    /// The latest snapshot, which holds for as long as its serials do.
    latest: Arc<Snapshot>,
    /// Whether that is known without asking.
    is_current: bool,
}

fn parse<T: DeserializeOwned>(cell: &Cell) -> Result<T, StoreError> {
    serde_json::from_str(cell.text()?).map_err(StoreError::json)
}

fn encode(value: &impl Serialize) -> Result<String, StoreError> {
    serde_json::to_string(value).map_err(|error| StoreError::Failed(error.to_string()))
}

/// Fails unless `sealer` has the key of what is stored.
pub(crate) fn check_key(connection: &mut dyn Connection, sealer: &Sealer) -> Result<(), StoreError> {
    if schema::format(connection)? == 0 {
        return Ok(());
    }
    let any = sql!(
        "SELECT sealed FROM states UNION ALL SELECT sealed FROM orders
         UNION ALL SELECT sealed FROM records WHERE sealed IS NOT NULL LIMIT 1"
    );
    connection.collect(&any, |row| sealer.unseal(row[0].bytes()?)).map(drop)
}

/// Whether no resource has ever been recorded in it.
pub(crate) fn is_blank(connection: &mut dyn Connection) -> Result<bool, StoreError> {
    Ok(schema::format(connection)? == 0
        || connection.collect(&sql!("SELECT name FROM stacks LIMIT 1"), |_| Ok(()))?.is_empty())
}

impl Database {
    /// For the one that holds the lock, and has checked the key.
    pub(crate) fn for_writing(
        mut connection: Box<dyn Connection>,
        sealer: Arc<Sealer>,
        history: u32,
    ) -> Result<Self, StoreError> {
        schema::migrate(&mut *connection)?;
        // An operation that is still running belongs to a process that died.
        let orphans =
            connection.collect(&sql!("SELECT body FROM operations WHERE state = 'running'"), |row| {
                let mut operation: Operation = parse(&row[0])?;
                operation.state = OperationState::Interrupted;
                Ok(Write::Journal(operation.into(), "its process ended before it did".to_owned()))
            })?;
        let mut database =
            Self { connection, sealer, history: Some(history), latest: Arc::default(), is_current: false };
        database.commit(&orphans)?;
        Ok(database)
    }

    /// One that has never been written reads as empty.
    pub(crate) fn for_reading(
        mut connection: Box<dyn Connection>,
        sealer: Arc<Sealer>,
    ) -> Result<Self, StoreError> {
        if schema::format(&mut *connection)? == 0 {
            connection = Box::new(Sqlite::in_memory()?);
            schema::migrate(&mut *connection)?;
        }
        Ok(Self { connection, sealer, history: None, latest: Arc::default(), is_current: false })
    }

    pub(crate) fn commit(&mut self, writes: &[Write]) -> Result<(), StoreError> {
        let (mut statements, mut changes, mut ends) = (Vec::new(), BTreeMap::<String, i64>::new(), false);
        let mut count = |stack: &Stack, address: &Address| {
            *changes
                .entry(format!("{stack}{}", if address.member().is_some() { "/members" } else { "" }))
                .or_default() += 1;
        };
        for write in writes {
            match write {
                Write::Record(record) => {
                    count(&record.stack, &record.address);
                    statements.push(put_record(&self.sealer, record)?);
                }
                Write::Forget(stack, address) => {
                    count(stack, address);
                    statements.push(sql!(
                        "DELETE FROM records WHERE stack = ?1 AND address = ?2",
                        stack.as_str(),
                        address.to_string()
                    ));
                }
                Write::Journal(operation, message) => {
                    ends |= operation.state != OperationState::Running;
                    statements.extend(journal(operation, message)?);
                }
                Write::State(controller, name, sealed) => {
                    let (controller, name) = (controller.as_str(), short(name));
                    statements.push(sql!(
                        "DELETE FROM states WHERE controller = ?1 AND name = ?2",
                        controller,
                        &*name
                    ));
                    statements.extend(sealed.clone().map(|sealed| {
                        sql!("INSERT INTO states VALUES (?1, ?2, ?3)", controller, name, sealed)
                    }));
                }
                Write::Order(stack, purpose, sealed) => {
                    let (stack, purpose) = (stack.as_str(), purpose.as_str());
                    statements.push(sql!(
                        "DELETE FROM orders WHERE stack = ?1 AND purpose = ?2",
                        stack,
                        purpose
                    ));
                    statements.extend(sealed.clone().map(|sealed| {
                        sql!("INSERT INTO orders VALUES (?1, ?2, ?3)", stack, purpose, sealed)
                    }));
                }
            }
        }
        let changes_records = !changes.is_empty();
        statements.extend(changes.into_iter().map(|(name, count)| {
            sql!("INSERT INTO stacks VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET serial = stacks.serial + ?2", name, count)
        }));
        statements.extend(self.history.filter(|_| ends).into_iter().flat_map(prune));
        self.connection.writing(|connection| connection.execute(&statements))?;
        self.is_current &= !changes_records;
        Ok(())
    }

    pub(crate) fn serial(&mut self, stack: &Stack) -> Result<u64, StoreError> {
        let serials = self
            .connection
            .collect(&sql!("SELECT serial FROM stacks WHERE name = ?1", stack.as_str()), |row| {
                row[0].integer()
            })?;
        Ok(serials.first().map_or(0, |serial| serial.unsigned_abs()))
    }

    pub(crate) fn ordered(&mut self, purpose: Purpose) -> Result<Vec<Stack>, StoreError> {
        let select = sql!("SELECT stack FROM orders WHERE purpose = ?1 ORDER BY stack", purpose.as_str());
        self.connection
            .collect(&select, |row| serde_json::from_value(row[0].text()?.into()).map_err(StoreError::json))
    }

    pub(crate) fn order(&mut self, stack: &Stack, purpose: Purpose) -> Result<Option<Vec<u8>>, StoreError> {
        let select = sql!(
            "SELECT sealed FROM orders WHERE stack = ?1 AND purpose = ?2",
            stack.as_str(),
            purpose.as_str()
        );
        Ok(self.connection.collect(&select, |row| Ok(row[0].bytes()?.to_vec()))?.pop())
    }

    pub(crate) fn states(&mut self, controller: &str) -> Result<Vec<Vec<u8>>, StoreError> {
        let select = sql!("SELECT sealed FROM states WHERE controller = ?1 ORDER BY name", controller);
        self.connection.collect(&select, |row| Ok(row[0].bytes()?.to_vec()))
    }

    pub(crate) fn snapshot(&mut self) -> Result<Arc<Snapshot>, StoreError> {
        if self.is_current {
            return Ok(self.latest.clone());
        }
        let (sealer, latest) = (&self.sealer, &mut self.latest);
        self.connection.reading(|connection| {
            let serial = |row: &[Cell]| Ok((row[0].text()?.to_owned(), row[1].integer()?.unsigned_abs()));
            let serials =
                BTreeMap::from_iter(connection.collect(&sql!("SELECT name, serial FROM stacks"), serial)?);
            if serials != latest.serials {
                *latest = Arc::default();
                let select = sql!("SELECT body, sealed FROM records ORDER BY stack, address");
                *latest = Arc::new(Snapshot {
                    records: connection.collect(&select, |row| get_record(sealer, row))?,
                    serials,
                });
            }
            Ok(())
        })?;
        self.is_current = self.history.is_some();
        Ok(self.latest.clone())
    }

    pub(crate) fn operations(&mut self, filter: &OperationFilter) -> Result<Vec<Operation>, StoreError> {
        let select = sql!(
            "SELECT chosen.id, body, time, message FROM (
                 SELECT seq, id, body FROM operations
                 WHERE id = COALESCE(?1, id) AND stack = COALESCE(?2, stack) AND address = COALESCE(?3, address)
                 ORDER BY seq DESC LIMIT ?4
             ) AS chosen JOIN journal ON operation = chosen.id ORDER BY chosen.seq DESC, journal.seq",
            filter.id.clone(),
            filter.stack.clone(),
            filter.address.clone(),
            i64::from(filter.limit.unwrap_or(u32::MAX)),
        );
        let mut operations: Vec<Operation> = Vec::new();
        self.connection.query(&select, &mut |row| {
            let (id, line) =
                (row[0].text()?, JournalEntry::new(row[2].text()?.to_owned(), row[3].text()?.to_owned()));
            match operations.last_mut().filter(|last| last.id == id) {
                Some(last) => last.journal.push(line),
                None => operations.push_mut(parse(&row[1])?).journal = vec![line],
            }
            Ok(())
        })?;
        Ok(operations)
    }
}

/// A name is only a key, and PostgreSQL indexes none of more than about 2,700 bytes.
fn short(name: &str) -> String {
    if name.len() <= 1024 {
        name.to_owned()
    } else {
        hex::encode(digest::digest(&digest::SHA256, name.as_bytes()))
    }
}

fn put_record(sealer: &Sealer, record: &Record) -> Result<Statement, StoreError> {
    let (body, sealed) = if record.secret_fields.is_empty() && record.secrets.is_empty() {
        (encode(record)?, None)
    } else {
        let mut open = record.clone();
        let fields =
            record.secret_fields.iter().filter_map(|field| open.baseline.spec.remove_entry(field)).collect();
        let secret = drover_core::SecretFields::of(record);
        let tells = |text: &str| {
            secret.is_copy(&record.baseline.spec, text) || secret.found_in(text).next().is_some()
        };
        let identity = (tells(&record.name) || tells(&record.fingerprint))
            .then(|| (std::mem::take(&mut open.name), std::mem::take(&mut open.fingerprint)));
        let hidden = Sealed { fields, secrets: std::mem::take(&mut open.secrets), identity };
        let is_needed = !hidden.fields.is_empty() || !hidden.secrets.is_empty();
        (encode(&open)?, is_needed.then(|| sealer.seal(encode(&hidden)?.as_bytes())).transpose()?)
    };
    Ok(sql!(
        "INSERT INTO records VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (stack, address) DO UPDATE SET body = excluded.body, sealed = excluded.sealed",
        record.stack.as_str(),
        record.address.to_string(),
        body,
        sealed,
    ))
}

fn get_record(sealer: &Sealer, row: &[Cell]) -> Result<Record, StoreError> {
    let mut record: Record = parse(&row[0])?;
    if row[1] != Cell::Null {
        let Sealed { fields, secrets, identity } =
            serde_json::from_slice(&sealer.unseal(row[1].bytes()?)?).map_err(StoreError::json)?;
        record.baseline.spec.extend(fields);
        record.secrets = secrets;
        if let Some((name, fingerprint)) = identity {
            record.name = name;
            record.fingerprint = fingerprint;
        }
    }
    Ok(record)
}

/// There is one writer, so the next number is one more than the last.
fn journal(operation: &Operation, message: &str) -> Result<[Statement; 2], StoreError> {
    let Operation { id, stack, address, state, .. } = operation;
    let put = sql!(
        "INSERT INTO operations VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM operations), ?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (id) DO UPDATE SET state = excluded.state, body = excluded.body",
        id.as_str(),
        stack.as_str(),
        address.to_string(),
        state.as_str(),
        encode(operation)?,
    );
    Ok([
        put,
        sql!(
            "INSERT INTO journal VALUES ((SELECT COALESCE(MAX(seq), 0) + 1 FROM journal), ?1, ?2, ?3)",
            id.as_str(),
            timestamp(),
            message
        ),
    ])
}

/// Drops all but the newest operations. Recovery goes by the records, and never by these.
fn prune(kept: u32) -> [Statement; 2] {
    macro_rules! old {
        () => {
            " FROM operations WHERE seq <= (SELECT MAX(seq) FROM operations) - ?1 AND state <> 'running'"
        };
    }
    [concat!("DELETE FROM journal WHERE operation IN (SELECT id", old!(), ")"), concat!("DELETE", old!())]
        .map(|text| sql!(text, i64::from(kept)))
}
