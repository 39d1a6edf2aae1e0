//! A state folder that is in a repository, is read-only, or goes away.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Command, Stdio},
    time::Duration,
};

use drover_store::{Store, StoreError};
use serde_json::json;

use crate::support::*;

const APPLY: &str = "apply -f m.yaml --yes";

/// A sandbox whose manifest has a secret, so that the store needs its key.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.yaml", stack(&[server("web", "user_data: hush-hush", "")]));
    sandbox
}

fn shell(sandbox: &Sandbox, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .current_dir(sandbox.path(""))
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    Output::of(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).exits(0).stdout
}

fn files_git_would_add(sandbox: &Sandbox) -> Vec<String> {
    shell(sandbox, "git init -q && git ls-files --others --exclude-standard")
        .lines()
        .map(str::to_owned)
        .collect()
}

#[test]
fn git_ignores_a_new_state_folder_and_an_older_one() {
    for folder in [".drover", "state"] {
        let sandbox = project();
        sandbox.ok(&format!("DROVER_STATE_DIR={folder} {APPLY}"));
        assert_eq!(files_git_would_add(&sandbox), ["ca.pem", "drover.toml", "m.yaml"]);
        fs::remove_file(sandbox.path(folder).join(".gitignore")).unwrap();
        sandbox.ok(&format!("DROVER_STATE_DIR={folder} plan -f m.yaml"));
        assert_eq!(files_git_would_add(&sandbox), ["ca.pem", "drover.toml", "m.yaml"]);
    }
}

#[test]
fn in_a_projects_root_git_ignores_only_the_store() {
    for own_rules in [None, Some("*.pem")] {
        let sandbox = project();
        let mut wanted = vec![".gitignore", "ca.pem", "drover.toml", "m.yaml"];
        if let Some(rules) = own_rules {
            sandbox.write(".gitignore", rules);
            wanted.remove(1);
        }
        sandbox.ok(&format!("DROVER_STATE_DIR=. {APPLY}"));
        assert!(sandbox.path("sealing.key").exists());
        assert_eq!(files_git_would_add(&sandbox), wanted);
        let rules = sandbox.read(".gitignore");
        sandbox.ok(&format!("DROVER_STATE_DIR=. {APPLY}"));
        assert_eq!(sandbox.read(".gitignore"), rules);
    }
}

#[test]
fn no_write_leaves_once_a_file_of_the_store_is_removed_or_replaced() {
    for script in [
        "rm -r .drover",
        "mv .drover old && cp -r old .drover",
        "rm .drover/drover.db",
        "rm .drover/drover.db-wal",
        "rm .drover/lock",
        "mv backup.db .drover/drover.db",
        "cp backup.db .drover/drover.db",
    ] {
        let sandbox = project();
        sandbox.ok(APPLY);
        sandbox.ok("store backup backup.db");
        let store = Store::open(sandbox.path(".drover")).unwrap();
        sandbox.runtime.block_on(async {
            let mut sent = false;
            // The write has been journaled, and is waiting for its turn.
            let write = store.while_leading(async {
                shell(&sandbox, script);
                tokio::task::yield_now().await;
                sent = true;
            });
            assert!(matches!(write.await, Err(StoreError::Removed(_))) && !sent, "{script}");
            assert!(matches!(store.commit(Vec::new()).await, Err(StoreError::Removed(_))), "{script}");
        });
    }
}

#[test]
fn a_supervisor_whose_state_folder_is_removed_exits_and_reverts_nothing() {
    let sandbox = project();
    sandbox.write("m.yaml", format!("drift: revert\n{}", sandbox.read("m.yaml")));
    sandbox.configure_api("");
    let mut supervisor = sandbox.supervise("run");
    sandbox.ok(APPLY);
    fs::remove_dir_all(sandbox.path(".drover")).unwrap();
    sandbox.cloud.order(json!({"do": "remove", "id": sandbox.cloud.machines()[0]["id"]}));
    let status = eventually("the supervisor exits", || supervisor.child.try_wait().unwrap());
    assert_eq!(status.code(), Some(1));
    assert_has(sandbox.read("run.log"), "was removed while the store was in use");
    assert!(sandbox.cloud.machines().is_empty() && !sandbox.path(".drover").exists());
}

#[test]
fn an_apply_whose_state_folder_is_removed_stops_without_waiting_for_its_tasks() {
    for supervised in [false, true] {
        let sandbox = Sandbox::with_task_time(Duration::from_secs(3600));
        let supervisor = supervised.then(|| sandbox.supervise("run"));
        sandbox.write("m.yaml", stack(&[server("one", "", ""), server("two", "", "depends_on: one")]));
        let mut apply = sandbox.spawn(APPLY);
        let mut lines = BufReader::new(apply.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "one: sent create"));
        sandbox.wait_until(&mut apply, |sandbox| !sandbox.writes().is_empty());
        fs::remove_dir_all(sandbox.path(".drover")).unwrap();
        eventually("the apply exits", || apply.try_wait().unwrap());
        assert_has(Output::of(apply).exits(1).stderr, "was removed while the store was in use");
        if let Some(mut supervisor) = supervisor {
            eventually("the supervisor exits", || supervisor.child.try_wait().unwrap());
        }
        assert_eq!(sandbox.writes().len(), 1);
    }
}

/// Runs `line` as a user whom permissions bind, which root is not.
fn run_unprivileged(sandbox: &Sandbox, line: &str) -> Output {
    const NOBODY: u32 = 65534;
    if sandbox.path("").metadata().unwrap().uid() != 0 {
        return sandbox.run(line);
    }
    // That user may not be able to reach the build's folder.
    let binary = env!("CARGO_BIN_EXE_drover");
    shell(
        sandbox,
        &format!("test -e drover || ln '{binary}' drover || cp '{binary}' drover; chmod -R a+rX ."),
    );
    let mut command = Command::new(sandbox.path("drover"));
    command.args(line.split(' ')).current_dir(sandbox.path("")).env_clear().uid(NOBODY).gid(NOBODY);
    Output::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

#[test]
fn a_read_only_state_folder_serves_every_command_that_only_reads() {
    let sandbox = project();
    sandbox.ok(APPLY);
    shell(&sandbox, "chmod -R a-w .drover");
    run_unprivileged(&sandbox, "plan -f m.yaml --detailed-exitcode").exits(0);
    for line in ["ls", "show web", "ops"] {
        assert_has(run_unprivileged(&sandbox, line).exits(0).stdout, "shop");
    }
    assert_has(run_unprivileged(&sandbox, APPLY).exits(1).stderr, "a user who may write there");
    shell(&sandbox, "chmod -R u+w .drover");
}

#[test]
fn a_read_only_state_folder_is_never_read_without_its_latest_commits() {
    let sandbox = project();
    let supervisor = sandbox.supervise("run");
    sandbox.ok(APPLY);
    drop(supervisor);
    shell(&sandbox, "chmod -R a-w .drover");
    run_unprivileged(&sandbox, "plan -f m.yaml --detailed-exitcode").exits(0);
    shell(&sandbox, "chmod u+w .drover && rm -f .drover/drover.db-shm && chmod a-w .drover");
    assert_has(run_unprivileged(&sandbox, "plan -f m.yaml").exits(1).stderr, "drover.db-wal");
    shell(&sandbox, "chmod -R u+w .drover");
}
