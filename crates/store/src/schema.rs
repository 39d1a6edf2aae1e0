//! The tables, and the way from each format to the next.

use crate::{StoreError, sql::Connection};

/// Each entry takes the store from the format with its index to the next. Only a writer migrates, so an
/// entry has to leave readable what commands that only read ask of the format before it.
const MIGRATIONS: [&str; 2] = ["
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
", "
    -- No table changes. A Drover that knows only format 1 must not open it, since it would not know the pools' members
    -- by their keyed tags, and would replace them.
"];

/// How to copy one table.
pub(crate) struct Table {
    pub(crate) select: &'static str,
    pub(crate) insert: &'static str,
    pub(crate) clear: &'static str,
}

macro_rules! tables {
    ($($name:literal $columns:literal,)*) => {
        [$(Table {
            select: concat!("SELECT * FROM ", $name),
            insert: concat!("INSERT INTO ", $name, " VALUES (", $columns, ")"),
            clear: concat!("DELETE FROM ", $name),
        }),*]
    };
}

pub(crate) const TABLES: [Table; 6] = tables![
    "stacks" "?1, ?2",
    "records" "?1, ?2, ?3, ?4",
    "operations" "?1, ?2, ?3, ?4, ?5, ?6",
    "journal" "?1, ?2, ?3, ?4",
    "orders" "?1, ?2, ?3",
    "states" "?1, ?2, ?3",
];

/// Its format, unless that is newer than ours.
pub(crate) fn format(connection: &mut dyn Connection) -> Result<u32, StoreError> {
    let format = connection.format()?;
    if format as usize > MIGRATIONS.len() { Err(StoreError::TooNew(format)) } else { Ok(format) }
}

pub(crate) fn migrate(connection: &mut dyn Connection) -> Result<(), StoreError> {
    migrate_to(connection, MIGRATIONS.len() as u32)
}

pub(crate) fn migrate_to(connection: &mut dyn Connection, wanted: u32) -> Result<(), StoreError> {
    let done = format(connection)? as usize;
    let mut due = (1..=wanted).zip(MIGRATIONS).skip(done);
    due.try_for_each(|(format, script)| connection.writing(|connection| connection.migrate(script, format)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{sql::sql, sqlite::Sqlite};

    #[test]
    fn a_backup_copies_every_table_that_the_migrations_make() {
        let connection: &mut dyn Connection = &mut Sqlite::in_memory().unwrap();
        migrate(connection).unwrap();
        let tables = sql!("SELECT 'SELECT * FROM ' || name FROM sqlite_schema WHERE type = 'table'");
        assert_eq!(
            connection.collect(&tables, |row| Ok(row[0].text()?.to_owned())).unwrap(),
            TABLES.map(|table| table.select)
        );
    }
}
