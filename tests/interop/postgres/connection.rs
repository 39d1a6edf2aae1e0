//! Reaching the database, losing it, and moving in and out.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use drover_core::OperationState::Succeeded;
use drover_store::{PostgresConfig, StoreError};

use super::{Postgres, server::PASSWORD};
use crate::{
    store::{Place, history, line},
    support::*,
};

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn tls_is_verified_and_a_refusal_names_its_cause_and_never_the_password() {
    let (postgres, sandbox) = (Postgres::start(), Sandbox::new());
    postgres.serve(&sandbox);
    sandbox.write("m.yaml", stack(&[key("key", "", "")]));
    let (by_name, ca) =
        (postgres.url().replace("127.0.0.1", "localhost"), postgres.path("server.crt").display().to_string());
    for (variables, cause) in [
        (format!("DROVER_STORE_URL={by_name}?sslmode=require"), "`[store] ca_file`"),
        ("DROVER_STORE_CA_FILE=ca.pem".to_owned(), "no trusted authority signed it"),
        ("DROVER_STORE_PASSWORD=wrong".to_owned(), "password authentication failed"),
        (format!("DROVER_STORE_URL={by_name}2"), "\"drover2\" does not exist"),
        (format!("DROVER_STORE_URL={by_name}?colour=red"), "unknown option `colour`"),
    ] {
        for command in ["apply -f m.yaml --yes", "run"] {
            let refusal = sandbox.run(&format!("{variables} {command}")).exits(1).stderr;
            assert!(refusal.contains(cause) && !refusal.contains(PASSWORD), "{refusal}");
        }
    }
    let _supervisor =
        sandbox.supervise(&format!("DROVER_STORE_URL={by_name}?sslmode=verify-full&sslrootcert={ca} run"));
    assert_eq!(
        postgres.sql(
            "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'drover'"
        ),
        "t"
    );
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn a_store_moves_to_postgres_and_back() {
    let (postgres, sandbox) = (Postgres::start(), Sandbox::new());
    sandbox.write("m.yaml", stack(&[server("web", "user_data: hush", "count: 2"), container("db", "", "")]));
    sandbox.ok("apply -f m.yaml --yes");
    sandbox.ok("plan -f m.yaml --destroy --out saved");
    let (local, operations) = (sandbox.read("drover.toml"), sandbox.ok("ops --json").json());
    sandbox.append("drover.toml", &format!("[store]\nurl = \"{}\"", postgres.url()));
    assert_has(sandbox.run("ls").exits(1).stderr, "needs `sealing_key`");
    sandbox.append("drover.toml", "sealing_key = \"${file:.drover/sealing.key}\"");
    assert_has(
        sandbox.run("apply -f m.yaml --yes").exits(1).stderr,
        "drover store restore --resume .drover/drover.db",
    );

    sandbox.ok("store restore --resume .drover/drover.db");
    std::fs::remove_file(sandbox.path(".drover/drover.db")).unwrap();
    assert_eq!(sandbox.ok("ops --json").json(), operations);
    assert_has(sandbox.ok("doctor").stdout, "/drover holds 3 records");
    sandbox.ok("store backup copy");
    sandbox.write("drover.toml", local);
    sandbox.ok("store restore --resume copy");
    assert_eq!(sandbox.ok("ops --json").json(), operations);
    sandbox.ok("apply saved --allow-destroy");
    assert!(sandbox.cloud.machines().is_empty());
}

/// Passes connections on to `port`. Once armed, it lets one more journal line be committed, and cuts off the answer.
fn lossy(port: u16, armed: Arc<AtomicBool>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, armed) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), armed.clone());
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                let (mut buffer, mut has_line) = ([0; 8192], false);
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    let text = String::from_utf8_lossy(&buffer[..length]);
                    has_line |= text.contains("only once");
                    if has_line && text.contains("COMMIT\0") && armed.swap(false, Ordering::SeqCst) {
                        client.shutdown(Shutdown::Both).unwrap();
                    }
                    server.write_all(&buffer[..length]).unwrap();
                }
            });
        }
    });
    own
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn a_commit_whose_answer_is_lost_counts_once_and_one_that_the_database_loses_ends_the_term() {
    let (place, armed) = (Place::new(Some(Postgres::start())), Arc::new(AtomicBool::new(true)));
    let postgres = place.postgres.as_ref().unwrap();
    let url = postgres
        .url()
        .replace(&format!(":{}/", postgres.port), &format!(":{}/", lossy(postgres.port, armed.clone())));
    let store = place.options.clone().postgres(&PostgresConfig::new(url)).unwrap().open().unwrap();
    place.sandbox.runtime.block_on(async {
        store.commit(vec![line("a", Succeeded, "only once")]).await.unwrap();
        store.commit(vec![line("b", Succeeded, "next")]).await.unwrap();
        assert!(!armed.load(Ordering::SeqCst));
        assert_eq!(history(&store).await, ["b succeeded: next", "a succeeded: only once"]);

        postgres.sql("UPDATE drover.store SET commits = commits - 2");
        assert!(matches!(
            store.commit(vec![line("c", Succeeded, "never")]).await,
            Err(StoreError::Deposed(_))
        ));
        assert_has(store.deposed().await, "lost commits");
        assert_eq!(history(&place.options.open_read_only().unwrap()).await.len(), 2);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn a_leader_that_is_frozen_in_a_transaction_does_not_keep_the_next_out() {
    let place = Place::new(Some(Postgres::start()));
    let postgres = place.postgres.as_ref().unwrap();
    drop(place.options.open().unwrap());
    let mut psql = postgres.command("psql");
    psql.args([
        "-c",
        "BEGIN; UPDATE drover.store SET commits = commits + 1; SELECT pg_sleep(600)",
        "drover",
        "drover",
    ]);
    let frozen = psql.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it holds the row", || {
        (postgres.sql("SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1")
            .then_some(())
    });
    let _supervisor = place.sandbox.supervise("run");
    assert_has(Output::of(frozen).stderr, "terminating connection");
}
