//! Signals to the real binary.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

/// How many writes an undisturbed apply of [`hybrid`] sends.
const WRITES: usize = 9;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_task_time(Duration::from_millis(150));
    sandbox.write("shop.yaml", hybrid());
    sandbox
}

fn assert_one_more_apply_converges(sandbox: &Sandbox) {
    sandbox.ok("apply -f shop.yaml --yes");
    sandbox.ok("plan -f shop.yaml --detailed-exitcode");
    let fleet = sandbox.ok("ls --json").json();
    assert!(
        fleet
            .as_array()
            .is_some_and(|items| items.len() == 5 && items.iter().all(|item| item["managed"] == true)),
        "{fleet:#}"
    );
    assert_eq!((sandbox.cloud.machines().len(), sandbox.office.machines().len()), (2, 2));
    assert!(!sandbox.writes().iter().any(|write| write.starts_with("DELETE")));
}

fn kill_after_each_write(lose_state: bool) {
    for writes in 0..=WRITES {
        let sandbox = sandbox();
        let mut child = sandbox.spawn("apply -f shop.yaml --yes");
        sandbox.wait_until(&mut child, |sandbox| {
            sandbox.writes().len() >= writes && sandbox.path(".drover").exists()
        });
        child.kill().unwrap();
        child.wait().unwrap();
        if lose_state {
            std::fs::remove_dir_all(sandbox.path(".drover")).unwrap();
        }
        assert_one_more_apply_converges(&sandbox);
    }
}

#[test]
fn after_kill_9_one_more_apply_ends_in_the_declared_machines() {
    kill_after_each_write(false);
}

#[test]
fn so_it_does_with_the_state_folder_deleted_too() {
    kill_after_each_write(true);
}

#[test]
fn create_replies_that_break_off_on_the_socket_are_settled_in_the_same_run() {
    let sandbox = sandbox();
    for simulator in [&sandbox.cloud, &sandbox.office] {
        simulator.order(json!({"do": "fault", "request": "POST *", "effect": "lose_reply"}));
    }
    assert_one_more_apply_converges(&sandbox);
    assert_eq!((sandbox.cloud.count("POST /servers"), sandbox.office.count("POST */lxc")), (2, 2));
}

#[test]
fn ctrl_c_leaves_the_rest_resumable_and_only_writers_wait_for_the_lock() {
    let sandbox = sandbox();
    let manifest = stack(&[server("first", "", ""), server("second", "", "depends_on: first")]);
    sandbox.write("shop.yaml", manifest);
    sandbox.cloud.order(json!({"do": "fault", "request": "GET /actions", "effect": "hang"}));
    let mut child = sandbox.spawn("apply -f shop.yaml --yes");
    sandbox.wait_until(&mut child, |sandbox| sandbox.cloud.count("GET /actions") > 0);

    assert_has(sandbox.run("destroy -f shop.yaml --yes").exits(1).stderr, &format!("process {}", child.id()));
    sandbox.ok("plan -f shop.yaml");
    assert_eq!(sandbox.ok("ops --json").json()[0]["state"], "running");

    signal(&child, "INT");
    assert_has(Output::of(child).exits(130).stderr, "again to resume");
    assert_eq!(
        (sandbox.writes().len(), &sandbox.ok("ops --json").json()[0]["state"]),
        (1, &json!("interrupted"))
    );
    sandbox.cloud.order(json!({"do": "clear_faults"}));
    sandbox.ok("apply -f shop.yaml --yes");
    assert_eq!(sandbox.writes(), ["POST /servers"; 2]);
}

#[test]
fn an_apply_goes_on_when_its_reader_goes_away() {
    let sandbox = sandbox();
    let mut child = sandbox.spawn("apply -f shop.yaml --yes");
    drop(child.stdout.take());
    Output::of(child).exits(0);
    assert_eq!(sandbox.writes().len(), WRITES);
}
