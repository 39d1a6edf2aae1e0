//! `drover doctor`.

use serde_json::{Value, json};

use crate::support::*;

/// The checks that did not come out `ok`, each as `provider check verdict: detail`.
fn complaints(sandbox: &Sandbox, code: i32) -> String {
    let findings = sandbox.run("doctor --json").exits(code).json();
    let text = |one: &Value, key: &str| one[key].as_str().unwrap_or("drover").to_owned();
    let bad = findings.as_array().unwrap().iter().filter(|one| one["verdict"] != "ok");
    bad.map(|one| {
        format!(
            "{} {} {}: {}\n",
            text(one, "provider"),
            text(one, "check"),
            text(one, "verdict"),
            text(one, "detail")
        )
    })
    .collect()
}

#[test]
fn a_sound_set_up_passes_and_nothing_is_changed() {
    let sandbox = Sandbox::with(|options| options.preload = 1);
    let before = sandbox.cloud.state();
    assert_eq!(complaints(&sandbox, 0), "");
    assert_has(sandbox.ok("doctor").stdout, "of 3600 requests an hour are left");
    assert!(
        sandbox.cloud.state() == before
            && sandbox.office.writes().is_empty()
            && !sandbox.path(".drover").exists()
    );
}

#[test]
fn read_only_tokens_are_named_and_are_enough_to_look_and_export() {
    let sandbox = Sandbox::with(|options| options.preload = 1);
    sandbox.cloud.order(json!({"do": "read_only", "on": true}));
    sandbox.office.order(json!({"do": "revoke", "privileges": ["VM.Allocate", "SDN.Use"]}));
    sandbox.office.order(json!({"do": "node_down", "node": "pve3", "down": true}));
    let _supervisor = sandbox.supervise("run");
    sandbox.write("all.yaml", sandbox.ok("export").stdout);
    assert_has(sandbox.ok("plan -f all.yaml").stdout, "2 to adopt");

    sandbox.cloud.order(json!({"do": "quota", "remaining": 100}));
    let said = complaints(&sandbox, 0);
    for wanted in [
        "cloud permissions warning: the token is read-only",
        "cloud quota warning",
        "office permissions warning: applying also needs VM.Allocate, SDN.Use",
        "office nodes warning: not online: pve3",
    ] {
        assert_has(&said, wanted);
    }
}

#[test]
fn each_way_of_not_working_is_told_apart() {
    let sandbox = Sandbox::new();
    sandbox.office.order(json!({"do": "blind", "on": true}));
    sandbox.cloud.order(json!({"do": "token", "token": "another"}));
    let said = complaints(&sandbox, 1);
    assert_has(&said, "office permissions failed: the credentials lack VM.Audit");
    assert_has(&said, "cloud credentials failed");

    sandbox.configure(&format!("token = \"{TOKEN}\"\n[api]\nlisten = \"127.0.0.1:0\""));
    sandbox.cloud.order(json!({"do": "fault", "request": "*", "effect": "lose_request"}));
    sandbox.write(".drover/drover.db", "not a database, though long enough to be taken for one");
    let said = complaints(&sandbox, 1);
    for wanted in [
        "office tls failed",
        "its fingerprint is",
        "cloud reach failed",
        "drover api failed",
        "drover store failed",
    ] {
        assert_has(&said, wanted);
    }
    sandbox.configure(&format!("token = \"{TOKEN}\"\ninsecure = true"));
    assert_has(complaints(&sandbox, 1), "office tls warning");
}
