//! Backups. One is an SQLite file with the store's own tables, whichever database it is from.

use std::{fs::File, path::Path};

use tempfile::TempPath;

use crate::{
    Store, StoreError, StoreOptions,
    database::{self, Database},
    delay::delay,
    lock::{self, Lock},
    options::{Seized, apart},
    schema::{self, TABLES},
    sql::{Connection, Statement, sql},
    sqlite::Sqlite,
    tenure::Tenure,
    writer::Title,
};

/// How many rows are written at once.
const ROWS: usize = 256;

/// Replaces all that is in `to` with what `from` holds at one moment, in one transaction.
fn copy(from: &mut dyn Connection, to: &mut dyn Connection) -> Result<(), StoreError> {
    schema::migrate_to(to, schema::format(from)?)?;
    from.reading(|from| {
        to.writing(|to| {
            TABLES.iter().try_for_each(|table| {
                let mut rows = vec![sql!(table.clear)];
                from.query(&sql!(table.select), &mut |row| {
                    rows.push(Statement(table.insert, row));
                    if rows.len() < ROWS { Ok(()) } else { to.execute(&std::mem::take(&mut rows)) }
                })?;
                to.execute(&rows)
            })
        })
    })
}

/// A private copy in `folder`, which goes when it is dropped.
fn draft(from: &mut dyn Connection, folder: &Path) -> Result<TempPath, StoreError> {
    let file = tempfile::Builder::new().prefix(".drover-").tempfile_in(folder);
    let path = file.map_err(|error| StoreError::io(folder, &error))?.into_temp_path();
    copy(from, &mut Sqlite::private(&path)?).map(|()| path)
}

/// A backup that has been checked and migrated, and may be amended before it is restored.
#[doc(hidden)]
pub struct Staged {
    /// A copy of it.
    pub store: Store,
    path: TempPath,
}

impl StoreOptions {
    /// Copies the store, as of one moment, to the new file `path`. It takes no lock, and the sealing key is not in the copy.
    #[doc(hidden)]
    pub fn backup(&self, path: &Path) -> Result<(), StoreError> {
        let exists = || {
            StoreError::Refused(format!(
                "{} exists, and is not overwritten; give another name",
                path.display()
            ))
        };
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let _delay = delay(format_args!("the store at {self} to be copied"));
        let made = apart(|| match self.reader()? {
            _ if path.exists() => Err(exists()),
            mut from => match schema::format(&mut *from)? {
                0 => Err(StoreError::Refused(format!("there is no store at {self} yet; check the config"))),
                _ => draft(&mut *from, folder),
            },
        })?;
        let placed = made
            .persist_noclobber(path)
            .map_err(|error| error.error)
            .and_then(|()| File::open(folder)?.sync_all());
        placed.map_err(|error| StoreError::io(path, &error))
    }

    /// Reads the backup at `path`, which stays as it is.
    #[doc(hidden)]
    pub fn stage(&self, path: &Path) -> Result<Staged, StoreError> {
        let unusable = |cause: &dyn std::fmt::Display| {
            StoreError::Refused(format!(
                "{} is not a whole backup, so nothing was changed: {cause}",
                path.display()
            ))
        };
        path.metadata().map_err(|error| unusable(&error))?;
        lock::make_folder(self.folder())?;
        let stage = || {
            let (mut from, sealer) = (Sqlite::for_reading(path)?, self.sealer());
            if schema::format(&mut from)? == 0 {
                return Err(unusable(&"it has no store"));
            }
            from.check()?;
            database::check_key(&mut from, &sealer)?;
            let path = draft(&mut from, self.folder())?;
            let mut database =
                Database::for_writing(Box::new(Sqlite::private(&path)?), sealer.clone(), u32::MAX)?;
            database.snapshot()?;
            Ok(Staged {
                store: Store::start(database, Title::None, Tenure::new(), sealer, self, true)?,
                path,
            })
        };
        stage().map_err(|error| if let StoreError::Damaged(cause) = error { unusable(&cause) } else { error })
    }

    /// Makes the store what `staged` is, under its lock. One that has been used, or is damaged, is replaced only with `force`.
    #[doc(hidden)]
    pub fn restore(&self, staged: Staged, force: bool) -> Result<(), StoreError> {
        staged.store.close();
        let vet = |connection: &mut dyn Connection| match force || database::is_blank(connection)? {
            true => Ok(()),
            false => Err(StoreError::Refused(format!(
                "{self} is not empty, so nothing was changed. Back it up, and add `--force` to replace it"
            ))),
        };
        apart(|| {
            let seize = || self.seize(&vet, &mut self.wait_for_lapse());
            let mut seized: Seized = match seize() {
                Err(StoreError::Damaged(_)) if force && !self.is_shared() => {
                    self.set_aside().and_then(|()| seize())
                }
                seized => seized,
            }?;
            let _delay = delay(format_args!("the backup to be copied to {self}"));
            copy(&mut Sqlite::for_reading(&staged.path)?, &mut *seized.0)
        })
    }

    /// Renames a damaged file, and its log, which must never meet another.
    fn set_aside(&self) -> Result<(), StoreError> {
        let (_lock, time) = (Lock::take(self.folder())?, drover_core::text::timestamp());
        let files = ["db-wal", "db-shm", "db"]
            .map(|ending| (self.file().with_extension(ending), format!("damaged-{time}.{ending}")));
        let mut present = files.iter().filter(|(file, _)| file.exists());
        present.try_for_each(|(file, name)| {
            std::fs::rename(file, self.folder().join(name)).map_err(|error| StoreError::io(file, &error))
        })
    }
}
