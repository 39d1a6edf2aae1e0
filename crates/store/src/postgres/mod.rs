//! A store in PostgreSQL, and the lease that makes one process its leader.
//!
//! The table `drover.store` has one row: the format, who leads, and until when by the database's clock.
//! Every transaction that writes begins by updating that row, on the condition that it still names this
//! process. So a takeover and a commit exclude each other, and a former leader commits nothing.

mod link;
mod settings;

use std::time::Duration;

use tokio::time::Instant;

use self::link::Link;
pub use self::settings::PostgresConfig;
pub(crate) use self::settings::Target;
use crate::{
    StoreError,
    seal::random,
    sql::{Connection, Rows, Statement, sql},
    tenure::Tenure,
};

/// No migration may change this table, since every version has to understand it.
const FOUNDATION: &str = "DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(7700);
    IF to_regnamespace('drover') IS NULL THEN CREATE SCHEMA drover; END IF;
    CREATE TABLE IF NOT EXISTS drover.store (
        format BIGINT NOT NULL, term TEXT NOT NULL, holder TEXT NOT NULL, expires TIMESTAMPTZ NOT NULL, commits BIGINT NOT NULL
    );
    INSERT INTO drover.store SELECT 0, '', '', '-infinity', 0 WHERE NOT EXISTS (SELECT FROM drover.store);
END $$";

/// A process that was frozen or cut off in a transaction holds the row until its connection is ended.
const EVICT: &str = "SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE relation = 'store'::regclass AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// One spell of leading.
struct Term {
    token: String,
    tenure: Tenure,
    /// The commits that are known to have happened.
    commits: i64,
    /// Whether one more may have.
    unanswered: bool,
    /// When the latest transaction began.
    began: Instant,
    /// Why the last write could not begin. Reads then fail at once, and hold up no further try.
    outage: Option<StoreError>,
}

pub(crate) struct Postgres {
    link: Link,
    term: Option<Term>,
}

/// Who holds the lease.
pub(crate) struct Leader {
    pub(crate) holder: String,
    /// It changes whenever the lease is renewed.
    pub(crate) pulse: i64,
}

impl Postgres {
    pub(crate) fn new(target: Target) -> Self {
        Self { link: Link::new(target), term: None }
    }

    /// How often a leader renews its lease, and a standby looks at it.
    pub(crate) fn beat(&self) -> Duration {
        (self.link.target.lease / 6).min(Duration::from_secs(1))
    }

    fn lease(&self) -> i64 {
        self.link.target.lease.as_millis() as i64
    }

    fn is_founded(&mut self) -> Result<bool, StoreError> {
        Ok(self
            .link
            .row(&sql!("SELECT FROM pg_tables WHERE schemaname = 'drover' AND tablename = 'store'"))?
            .is_some())
    }

    pub(crate) fn leader(&mut self) -> Result<Option<Leader>, StoreError> {
        let select = sql!("SELECT holder, commits FROM store WHERE expires > clock_timestamp()");
        let row = if self.is_founded()? { self.link.row(&select)? } else { None };
        row.map(|row| Ok(Leader { holder: row[0].text()?.to_owned(), pulse: row[1].integer()? })).transpose()
    }

    /// Runs `update` on the one row, and frees that for the next try if it is stuck.
    fn update(&mut self, update: &Statement) -> Result<Option<i64>, StoreError> {
        let began = Instant::now();
        let row = self.link.row(update).inspect_err(|_| {
            if began.elapsed() >= Duration::from_secs(1) {
                drop(self.link.script(EVICT));
            }
        });
        row?.map(|row| row[0].integer()).transpose()
    }

    /// Takes the lease if it has run out, and the store still has `format`.
    pub(crate) fn take(&mut self, holder: &str, format: u32, tenure: &Tenure) -> Result<bool, StoreError> {
        if !self.is_founded()? {
            self.link.script(FOUNDATION)?;
        }
        let (token, began) = (hex::encode(random::<16>()?), Instant::now());
        let commits = self.update(&sql!(
            "UPDATE store SET term = ?1, holder = ?2, expires = clock_timestamp() + ?3::BIGINT * INTERVAL '1 ms', commits = commits + 1
             WHERE expires <= clock_timestamp() AND format = ?4 RETURNING commits",
            &*token,
            holder,
            self.lease(),
            i64::from(format),
        ))?;
        self.term = commits.map(|commits| Term {
            token,
            tenure: tenure.clone(),
            commits,
            unanswered: false,
            began,
            outage: None,
        });
        Ok(self.term.is_some())
    }

    fn term(&mut self) -> Result<&mut Term, StoreError> {
        self.term.as_mut().ok_or(StoreError::ReadOnly)
    }

    fn fence(&mut self) -> Result<bool, StoreError> {
        let (token, began) = (self.term()?.token.clone(), Instant::now());
        // Whatever keeps a leader from connecting again, what it has to store waits for that to be mended.
        let away =
            |error| if let StoreError::Failed(cause) = error { StoreError::Away(cause) } else { error };
        self.link.script("BEGIN ISOLATION LEVEL READ COMMITTED").map_err(away)?;
        let before = self.update(&sql!(
            "UPDATE store SET expires = clock_timestamp() + ?2::BIGINT * INTERVAL '1 ms', commits = commits + 1
             WHERE term = ?1 RETURNING commits - 1",
            token,
            self.lease(),
        ))?;
        let term = self.term()?;
        match (before.map(|before| before - term.commits), std::mem::take(&mut term.unanswered)) {
            (Some(0), _) => term.began = began,
            (Some(1), true) => {
                term.commits += 1;
                self.roll_back();
                return Ok(false);
            }
            (Some(_), _) => {
                return Err(StoreError::Deposed(
                    "the database has lost commits, as a replica that lagged would".to_owned(),
                ));
            }
            (None, _) => return Err(StoreError::Deposed("another has taken over".to_owned())),
        }
        Ok(true)
    }

    fn reachable(&mut self) -> Result<&mut Link, StoreError> {
        self.term.as_ref().and_then(|term| term.outage.clone()).map_or(Ok(&mut self.link), Err)
    }
}

impl Connection for Postgres {
    fn begin_reading(&mut self) -> Result<(), StoreError> {
        self.reachable()?.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn begin_writing(&mut self) -> Result<bool, StoreError> {
        let begun = self.fence();
        self.term()?.outage = begun.clone().err();
        begun
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        let (lease, term) = (self.link.target.lease, self.term.as_mut().ok_or(StoreError::ReadOnly)?);
        term.unanswered = true;
        self.link.script("COMMIT")?;
        (term.commits, term.unanswered) = (term.commits + 1, false);
        // The last third is for requests that are on their way.
        term.tenure.extend(term.began + lease * 2 / 3);
        Ok(())
    }

    fn roll_back(&mut self) {
        if self.link.is_open() {
            drop(self.link.script("ROLLBACK"));
        }
    }

    fn query(&mut self, statement: &Statement, each: Rows<'_>) -> Result<(), StoreError> {
        self.reachable()?.query(statement, each)
    }

    fn execute(&mut self, statements: &[Statement]) -> Result<(), StoreError> {
        self.link.execute(statements)
    }

    fn format(&mut self) -> Result<u32, StoreError> {
        let row = if self.is_founded()? { self.link.row(&sql!("SELECT format FROM store"))? } else { None };
        row.map_or(Ok(0), |row| Ok(row[0].integer()?.try_into().unwrap_or(u32::MAX)))
    }

    fn migrate(&mut self, script: &str, format: u32) -> Result<(), StoreError> {
        let script = script
            .replace(" INTEGER", " BIGINT")
            .replace(" BLOB", " BYTEA")
            .replace(" TEXT", " TEXT COLLATE \"C\"");
        self.link.script(&format!("{script}; UPDATE store SET format = {format}"))
    }
}

impl Drop for Postgres {
    /// Spares the next leader the wait.
    fn drop(&mut self) {
        if let Some(term) = self.term.take().filter(|_| self.link.is_open()) {
            drop(
                self.link
                    .execute(&[sql!("UPDATE store SET expires = '-infinity' WHERE term = ?1", term.token)]),
            );
        }
    }
}
