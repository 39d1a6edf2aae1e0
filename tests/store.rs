//! The store. What is in `both!` runs on SQLite here, and on PostgreSQL under `just interop`.

use drover_core::{Action, Operation, OperationState, Record, Stack};
use drover_store::{OperationFilter, Purpose, Store, StoreError, StoreOptions, Write};
use serde_json::json;

use crate::{interop::postgres::Postgres, support::*};

pub const KEY: &str = "0123456789abcdef0123456789abcdef";

/// A sandbox, and the store that its config names.
pub struct Place {
    pub sandbox: Sandbox,
    pub options: StoreOptions,
    pub postgres: Option<Postgres>,
}

impl Place {
    pub fn new(postgres: Option<Postgres>) -> Self {
        let sandbox = Sandbox::new();
        let mut options = StoreOptions::new(sandbox.path(".drover")).sealing_key(KEY.into());
        match &postgres {
            Some(postgres) => {
                postgres.serve(&sandbox);
                options = options.postgres(&drover_store::PostgresConfig::new(postgres.url())).unwrap();
            }
            None => sandbox.append("drover.toml", &format!("[store]\nsealing_key = \"{KEY}\"")),
        }
        Self { sandbox, options, postgres }
    }

    /// Runs the first in SQLite, or the second in PostgreSQL.
    fn sql(&self, sqlite: &str, postgres: &str) {
        match &self.postgres {
            Some(server) => drop(server.sql(postgres)),
            None => rusqlite::Connection::open(self.sandbox.path(".drover/drover.db"))
                .unwrap()
                .execute_batch(sqlite)
                .unwrap(),
        }
    }

    /// All that is stored, as it is stored.
    fn contents(&self) -> String {
        self.postgres.as_ref().map_or_else(
            || {
                self.sandbox.read(".drover/drover.db")
                    + &std::fs::read(self.sandbox.path(".drover/drover.db-wal"))
                        .unwrap_or_default()
                        .len()
                        .to_string()
            },
            |server| {
                ["store", "stacks", "records", "operations", "journal", "states"]
                    .map(|table| server.sql(&format!("TABLE drover.{table}")))
                    .concat()
            },
        )
    }

    fn with_store(&self, test: impl AsyncFnOnce(&Store)) {
        self.sandbox.runtime.block_on(test(&self.options.open().unwrap()));
    }
}

macro_rules! both {
    ($($name:ident: $test:ident,)*) => {
        mod sqlite {
            $(#[test] fn $name() { super::$test(&super::Place::new(None)) })*
        }

        mod postgres {
            $(
                #[test]
                #[ignore = "needs PostgreSQL: run `just interop`"]
                fn $name() { super::$test(&super::Place::new(Some(super::Postgres::start()))) }
            )*
        }
    };
}

fn shop() -> Stack {
    "shop".parse().unwrap()
}

fn record(address: &str) -> Record {
    Record::new(shop(), address.parse().unwrap(), "cloud".to_owned(), "hetzner.server".to_owned())
}

pub fn line(id: &str, state: OperationState, message: &str) -> Write {
    let mut operation = Operation::begin(id.to_owned(), "run".to_owned(), Action::Create, &record("web"));
    operation.state = state;
    Write::Journal(operation.into(), message.to_owned())
}

/// Each operation, newest first, as `id state: line, line`.
pub async fn history(store: &Store) -> Vec<String> {
    let lines =
        |one: &Operation| Vec::from_iter(one.journal.iter().map(|entry| entry.message.as_str())).join(", ");
    store
        .operations(OperationFilter::default())
        .await
        .unwrap()
        .iter()
        .map(|one| format!("{} {}: {}", one.id, one.state.as_str(), lines(one)))
        .collect()
}

fn records_come_back(place: &Place) {
    let mut secret = record("Web");
    secret.baseline.spec.insert("user_data".to_owned(), json!("hush'; --\0"));
    secret.secret_fields.extend(["user_data".to_owned()]);
    let name = String::from_iter((0..9000).map(|_| fastrand::alphanumeric()));
    place.with_store(async |store| {
        let writes =
            [record("b"), record("a"), record("gone"), secret.clone()].map(|one| Write::Record(one.into()));
        store.commit(writes.into()).await.unwrap();
        assert_eq!(store.snapshot().await.unwrap().records.len(), 4);
        let sealed = |number: u8| Some(store.seal(&number).unwrap());
        let more = [
            Write::Forget(shop(), "gone".parse().unwrap()),
            Write::Order(shop(), Purpose::Revert, sealed(1)),
            Write::Order(shop(), Purpose::Revert, sealed(2)),
            Write::State("test".to_owned(), name.clone(), sealed(3)),
            Write::State("test".to_owned(), format!("{name}\0"), sealed(4)),
            Write::State("test".to_owned(), name, None),
            line("one", OperationState::Running, "a\0b"),
        ];
        store.commit(more.into()).await.unwrap();
        assert_eq!(
            (store.snapshot().await.unwrap().records.len(), store.serial(&shop()).await.unwrap()),
            (3, 5)
        );
    });
    assert!(!place.contents().contains("hush"));
    let reader = place.options.open_read_only().unwrap();
    place.sandbox.runtime.block_on(async {
        assert_eq!(reader.snapshot().await.unwrap().records, [secret, record("a"), record("b")]);
        let sealed = [
            reader.states("test").await.unwrap(),
            Vec::from_iter(reader.order(&shop(), Purpose::Revert).await.unwrap()),
        ]
        .concat();
        assert_eq!(Vec::from_iter(sealed.iter().map(|one| reader.unseal::<u8>(one).unwrap())), [4, 2]);
        assert_eq!(
            (reader.ordered(Purpose::Revert).await, reader.ordered(Purpose::Resume).await),
            (Ok(vec![shop()]), Ok(vec![]))
        );
        assert_eq!(history(&reader).await, ["one interrupted: a\u{fffd}b"]);
        assert_eq!(reader.commit(Vec::new()).await, Err(StoreError::ReadOnly));
    });
}

fn one_writes_at_a_time(place: &Place) {
    place.with_store(async |store| {
        store.commit(vec![line("one", OperationState::Running, "sending")]).await.unwrap();
        assert!(matches!(place.options.open(), Err(StoreError::Locked(_))));
        assert_eq!(history(&place.options.open_read_only().unwrap()).await, ["one running: sending"]);
        store.close();
        assert!(matches!(store.commit(Vec::new()).await, Err(StoreError::Deposed(_))));
        assert!(store.while_leading(async {}).await.is_err());
        assert_eq!(
            history(&place.options.open().unwrap()).await,
            ["one interrupted: sending, its process ended before it did"]
        );
    });
}

fn history_is_bounded(place: &Place) {
    let store = place.options.clone().history(2).open().unwrap();
    place.sandbox.runtime.block_on(async {
        store.commit(vec![line("slow", OperationState::Running, "x")]).await.unwrap();
        for id in ["a", "b", "c", "d"] {
            store
                .commit(vec![
                    line(id, OperationState::Running, "x"),
                    line(id, OperationState::Succeeded, "y"),
                ])
                .await
                .unwrap();
        }
        assert_eq!(history(&store).await, ["d succeeded: x, y", "c succeeded: x, y", "slow running: x"]);
    });
    place.options.backup(&place.sandbox.path("copy")).unwrap();
    let copy = rusqlite::Connection::open(place.sandbox.path("copy")).unwrap();
    assert_eq!(copy.query_row("SELECT COUNT(*) FROM journal", [], |row| row.get(0)), Ok(5));
}

fn apply(sandbox: &Sandbox, entries: &[String]) -> Output {
    sandbox.write("m.yaml", stack(entries));
    sandbox.run("apply -f m.yaml --yes")
}

fn what_cannot_be_opened_stays_as_it_is(place: &Place) {
    let sandbox = &place.sandbox;
    apply(sandbox, &[server("web", "user_data: hush", "")]).exits(0);
    let refused = |variables: &str, cause: &str| {
        let before = place.contents();
        for command in ["destroy -f m.yaml --yes", "run"] {
            assert_has(sandbox.run(&format!("{variables} {command}")).exits(1).stderr, cause);
        }
        assert!(place.contents() == before && sandbox.writes().len() == 1);
    };
    refused(&format!("DROVER_STORE_SEALING_KEY=x{KEY}"), "this sealing key does not open");
    place.sql("PRAGMA user_version = 99", "UPDATE drover.store SET format = 99");
    refused("", "only a newer Drover can open");
    assert_has(sandbox.run("store backup copy").exits(1).stderr, "newer Drover");
    place.sql(
        "PRAGMA user_version = 1; UPDATE records SET body = '{'",
        "UPDATE drover.store SET format = 1; UPDATE drover.records SET body = '{'",
    );
    assert_has(sandbox.run("destroy -f m.yaml --yes").exits(1).stderr, "the store is damaged");
    assert_eq!(sandbox.writes().len(), 1);
}

fn a_backup_is_restored_halted(place: &Place) {
    let sandbox = &place.sandbox;
    let yaml = |size: u32| {
        let pool = format!(
            "  workers: {{ kind: drover.pool, spec: {{ min: {size}, max: {size}, sources: [{CLOUD}] }} }}\n"
        );
        sandbox.write(
            "m.yaml",
            stack(&[server("web", &format!("user_data: hush, labels: {{ v: \"{size}\" }}"), ""), pool])
                + "drift: revert\n",
        );
    };
    assert_has(sandbox.run("store backup copy").exits(1).stderr, "there is no store");
    let supervisor = sandbox.supervise("run");
    yaml(1);
    sandbox.ok("apply -f m.yaml --yes");
    sandbox.ok("store backup copy");
    assert_has(sandbox.run("store backup copy").exits(1).stderr, "is not overwritten");
    yaml(2);
    sandbox.ok("apply -f m.yaml --yes");
    assert_has(sandbox.run("store restore copy --force").exits(1).stderr, "is changing this store");
    drop(supervisor);

    let copy = std::fs::read(sandbox.path("copy")).unwrap();
    sandbox.write("half", &copy[..copy.len() / 2]);
    sandbox.write("empty", "");
    for (line, cause) in [
        ("store restore copy", "add `--force`"),
        ("store restore half --force", "not a whole backup"),
        ("store restore empty --force", "not a whole backup"),
        ("store restore missing --force", "not a whole backup"),
        (&format!("DROVER_STORE_SEALING_KEY=x{KEY} store restore copy --force"), "does not open"),
    ] {
        assert_has(sandbox.run(line).exits(1).stderr, cause);
    }
    sandbox.ok("plan -f m.yaml --detailed-exitcode");

    let writes = sandbox.writes();
    assert_eq!(sandbox.ok("store restore copy --force --json").json()["halted"], json!(["shop"]));
    let _supervisor = sandbox.supervise("run");
    eventually("the pool has found the machine that it has no room for", || {
        let pool = sandbox.ok("pools --json").json()[0].take();
        (pool["state"] == "paused" && pool["waiting"].to_string().contains("has no record")).then_some(())
    });
    sandbox.ok("apply -f m.yaml --yes");
    sandbox.ok("plan -f m.yaml --detailed-exitcode");
    assert_eq!(
        (sandbox.writes(), &sandbox.ok("pools --json").json()[0]["state"]),
        (writes, &json!("steady"))
    );
}

both! {
    records_orders_and_states_come_back_as_they_went_in: records_come_back,
    one_writes_at_a_time_and_the_next_ends_what_it_left_running: one_writes_at_a_time,
    history_keeps_the_newest_operations_and_those_that_run: history_is_bounded,
    a_wrong_key_a_newer_format_or_a_damaged_row_changes_nothing: what_cannot_be_opened_stays_as_it_is,
    an_old_backup_is_restored_and_undoes_nothing_that_was_applied_since: a_backup_is_restored_halted,
}

#[test]
fn a_damaged_file_is_refused_and_set_aside_by_a_restore() {
    let sandbox = Sandbox::new();
    apply(&sandbox, &[server("web", "", "count: 3")]).exits(0);
    sandbox.ok("store backup copy");
    let mut bytes = std::fs::read(sandbox.path("copy")).unwrap();
    let length = bytes.len();
    bytes[length - 8192..].fill(0xff);
    sandbox.write(".drover/drover.db", &bytes);
    assert_has(sandbox.run("destroy -f m.yaml --yes").exits(1).stderr, "drover store restore --force");
    assert_eq!(std::fs::read(sandbox.path(".drover/drover.db")).unwrap(), bytes);
    sandbox.ok("store restore copy --force");
    assert_eq!(sandbox.ok("ops --json").json().as_array().unwrap().len(), 3);
    let files = std::fs::read_dir(sandbox.path(".drover")).unwrap();
    assert!(files.into_iter().any(|file| std::fs::read(file.unwrap().path()).unwrap() == bytes));
}

#[test]
fn with_a_full_disk_nothing_is_sent_and_afterwards_nothing_is_missing() {
    let sandbox = Sandbox::new();
    apply(&sandbox, &[server("web", "", "")]).exits(0);
    sandbox.write("m.yaml", stack(&[server("web", "", ""), server("more", "", "count: 100")]));
    // No file may grow past 32 KiB, which the log's index just fits.
    let cramped = |line: &str| {
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            &format!("trap '' XFSZ; ulimit -f 64; exec \"$0\" {line}"),
            env!("CARGO_BIN_EXE_drover"),
        ]);
        let output = shell.env_clear().current_dir(sandbox.path("")).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_has(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), "Its disk is full");
    };
    cramped("apply -f m.yaml --yes");
    cramped("store backup copy");
    assert!(sandbox.writes().len() == 1 && !sandbox.path("copy").exists());
    sandbox.ok("apply -f m.yaml --yes");
    assert_eq!((sandbox.cloud.machines().len(), sandbox.writes().len()), (101, 101));
}
