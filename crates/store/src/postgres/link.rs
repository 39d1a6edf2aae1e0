//! One connection, which is made again on the next use after it has failed. Every call blocks, with a deadline.

use std::{collections::HashMap, error::Error as _, io::ErrorKind, pin::pin, time::Duration};

use futures_util::{TryStreamExt, future::try_join_all};
use tokio::runtime::Runtime;
use tokio_postgres::{
    Client, Error, Row,
    types::{IsNull, ToSql, Type, private::BytesMut, to_sql_checked},
};

use super::Target;
use crate::{
    StoreError,
    sql::{Cell, Rows, Statement},
};

const DEADLINE: Duration = Duration::from_secs(10);
/// How many statements are on their way at once.
const PIPELINE: usize = 256;
/// An intent must survive the database's crash, whatever its default is.
const SESSION: &str = "SET search_path = drover; SET lock_timeout = '1s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

impl ToSql for Cell {
    fn to_sql(
        &self,
        wanted: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(wanted, out),
            Self::Text(text) => text.to_sql_checked(wanted, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn cells(row: &Row) -> Result<Vec<Cell>, Error> {
    let cell = |(at, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(at).map(Cell::from),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(at).map(Cell::from),
        _ => row.try_get::<_, Option<String>>(at).map(Cell::from),
    };
    row.columns().iter().enumerate().map(cell).collect()
}

pub(super) fn describe(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(told), _) => told.message().to_owned(),
        (_, Some(cause)) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}

/// Sorts `error` by whether waiting may cure it.
fn classify(target: &Target, error: &Error) -> StoreError {
    let (cause, io) = (
        format!("{target}: {}", describe(error)),
        error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()),
    );
    let is_tls = error.to_string().contains("TLS") && io.is_none_or(|io| io.kind() == ErrorKind::InvalidData);
    match error.code().map(|code| code.code()) {
        Some("53100") => StoreError::Disk(cause),
        Some("XX001" | "XX002" | "42P01") => StoreError::Damaged(cause),
        // A lock that is held, or a replica; then connections, conflicts, resources and shutdowns.
        Some("55P03" | "25006") => StoreError::Away(cause),
        Some(code) if ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class)) => {
            StoreError::Away(cause)
        }
        None if is_tls => StoreError::Failed(format!(
            "{cause}. Name its authority in `[store] ca_file`, or for no TLS end `url` with `?sslmode=disable`"
        )),
        None if error.is_closed() || io.is_some() => StoreError::Away(cause),
        _ => StoreError::Failed(format!(
            "{cause}. Check `[store] url` and `password`, and that this role owns the database"
        )),
    }
}

/// The runtime goes with the connection, which closes its socket at once.
struct Open {
    client: Client,
    prepared: HashMap<&'static str, tokio_postgres::Statement>,
    runtime: Runtime,
}

fn wait<T>(
    target: &Target,
    runtime: &Runtime,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, StoreError> {
    let answer = runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await });
    answer
        .map_err(|_| StoreError::Away(format!("{target}: no answer within {DEADLINE:?}")))?
        .map_err(|error| classify(target, &error))
}

impl Open {
    fn new(target: &Target) -> Result<Self, StoreError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| StoreError::Away(error.to_string()))?;
        let connecting = async {
            let (client, connection) = target.config.connect(target.tls.clone()).await?;
            tokio::spawn(connection);
            client.batch_execute(SESSION).await.map(|()| client)
        };
        match wait(target, &runtime, connecting) {
            Ok(client) => Ok(Self { client, prepared: HashMap::new(), runtime }),
            Err(error) => {
                // It must not wait for a name that is still being resolved.
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    fn prepare(
        &mut self,
        target: &Target,
        text: &'static str,
    ) -> Result<tokio_postgres::Statement, StoreError> {
        if !self.prepared.contains_key(text) {
            self.prepared
                .insert(text, wait(target, &self.runtime, self.client.prepare(&text.replace('?', "$")))?);
        }
        Ok(self.prepared[text].clone())
    }
}

pub(super) struct Link {
    pub(super) target: Target,
    open: Option<Open>,
}

impl Link {
    pub(super) fn new(target: Target) -> Self {
        Self { target, open: None }
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Any error closes the connection, and with it a transaction.
    fn with(
        &mut self,
        work: impl FnOnce(&Target, &mut Open) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut open = self.open.take().map_or_else(|| Open::new(&self.target), Ok)?;
        work(&self.target, &mut open).map(|()| self.open = Some(open))
    }

    pub(super) fn script(&mut self, script: &str) -> Result<(), StoreError> {
        self.with(|target, open| wait(target, &open.runtime, open.client.batch_execute(script)))
    }

    pub(super) fn query(
        &mut self,
        Statement(text, parameters): &Statement,
        each: Rows<'_>,
    ) -> Result<(), StoreError> {
        self.with(|target, open| {
            let statement = open.prepare(target, text)?;
            let mut rows = pin!(wait(target, &open.runtime, open.client.query_raw(&statement, parameters))?);
            while let Some(row) =
                wait(target, &open.runtime, async { rows.try_next().await?.as_ref().map(cells).transpose() })?
            {
                each(row)?;
            }
            Ok(())
        })
    }

    /// Its last row.
    pub(super) fn row(&mut self, statement: &Statement) -> Result<Option<Vec<Cell>>, StoreError> {
        let mut last = None;
        self.query(statement, &mut |row| {
            last = Some(row);
            Ok(())
        })?;
        Ok(last)
    }

    pub(super) fn execute(&mut self, statements: &[Statement]) -> Result<(), StoreError> {
        self.with(|target, open| {
            statements.chunks(PIPELINE).try_for_each(|chunk| {
                let prepared: Vec<_> = chunk
                    .iter()
                    .map(|statement| open.prepare(target, statement.0))
                    .collect::<Result<_, _>>()?;
                // Each is sent when it is first polled, and so in this order.
                let sent = prepared
                    .iter()
                    .zip(chunk)
                    .map(|(prepared, statement)| open.client.execute_raw(prepared, &statement.1));
                wait(target, &open.runtime, try_join_all(sent)).map(drop)
            })
        })
    }
}
