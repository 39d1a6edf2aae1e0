//! Saved plans as files that people review, pass on and tamper with.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use serde_json::{Value, json};

use crate::support::*;

/// Runs `test` alone and through a supervisor, with a plan of a server and a firewall in `saved`.
fn both_ways(test: impl Fn(&Sandbox, Option<&Supervisor>)) {
    for supervised in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.configure_api("");
        let supervisor = supervised.then(|| sandbox.supervise("run"));
        sandbox.write(
            "m.yaml",
            stack(&[server("web", "user_data: hush-hush", ""), hetzner("firewall", "wall", "", "")]),
        );
        sandbox.ok("plan -f m.yaml --out saved");
        test(&sandbox, supervisor.as_ref());
    }
}

#[test]
fn a_plan_whose_readable_part_was_changed_is_neither_shown_nor_applied() {
    both_ways(|sandbox, supervisor| {
        let text = sandbox.read("saved");
        let edited = |edit: fn(&mut Value)| {
            let mut saved: Value = serde_json::from_str(&text).unwrap();
            edit(&mut saved["plan"]);
            saved.to_string()
        };
        for altered in [
            edited(|plan| drop(plan["changes"].as_array_mut().unwrap().remove(0))),
            edited(|plan| plan["summary"]["create"] = json!(1)),
            edited(|plan| plan["stack"] = json!("staging")),
            edited(|plan| plan["remark"] = json!("only a label changes")),
            edited(|plan| drop(plan.as_object_mut().unwrap().remove("reverts_drift"))),
            text.replace("0.0.0.0/0", "10.0.0.0/8"),
            text.replacen("\"changes\":", "\"changes\": [], \"changes\":", 1),
        ] {
            sandbox.write("altered", &altered);
            for line in ["show altered", "apply altered"] {
                let output = sandbox.run(line).exits(1);
                assert_has(output.stderr, "differs from its sealed part");
                assert_eq!(output.stdout, "");
            }
            if let Some(supervisor) = supervisor {
                assert_eq!(
                    supervisor.request("POST /v1/applies").body(altered).send().unwrap().status(),
                    400
                );
            }
        }
        sandbox.write("altered", edited(|plan| *plan = Value::Null));
        assert_has(sandbox.run("apply altered").exits(1).stderr, "readable part of this plan is missing");
        assert!(sandbox.writes().is_empty());

        // Another layout and another order of the keys change nothing.
        sandbox.write("reformatted", edited(|_| {}));
        sandbox.ok("apply reformatted");
        assert_eq!(sandbox.cloud.machines().len(), 1);
    });
}

#[test]
fn show_prints_a_saved_plan_and_still_finds_a_resource_named_like_a_file() {
    both_ways(|sandbox, _| {
        let shown = sandbox.ok("show saved").stdout;
        for part in ["stack shop", "+ create wall", "0.0.0.0/0", "2 to create"] {
            assert_has(&shown, part);
        }
        assert!(!shown.contains("hush-hush"));
        let saved: Value = serde_json::from_str(&sandbox.read("saved")).unwrap();
        assert_eq!(sandbox.ok("show saved --json").json()["changes"], saved["plan"]["changes"]);
        sandbox.write("half", &sandbox.read("saved")[..200]);
        assert_has(sandbox.run("show half").exits(1).stderr, "only part of one");

        sandbox.ok("apply saved");
        sandbox.write("web", "notes on the web server");
        assert_eq!(sandbox.ok("show web --json").json()["kind"], "hetzner.server");
        sandbox.write("web", sandbox.read("saved"));
        assert_eq!(sandbox.ok("show shop/web --json").json()["kind"], "hetzner.server");
    });
}

#[test]
fn only_its_owner_can_read_a_saved_plan() {
    both_ways(|sandbox, _| {
        let mode = || sandbox.path("saved").metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(), 0o600);
        fs::set_permissions(sandbox.path("saved"), Permissions::from_mode(0o666)).unwrap();
        sandbox.write("m.yaml", stack(&[server("web", "", "")]));
        sandbox.ok("plan -f m.yaml --out saved");
        assert_eq!(mode(), 0o600);
        assert_has(sandbox.ok("show saved").stdout, "1 to create");
    });
}

#[test]
fn a_second_runner_is_told_to_share_the_sealing_key_which_works() {
    let sandbox = Sandbox::new();
    sandbox.write("m.yaml", stack(&[server("web", "", "")]));
    sandbox.ok("plan -f m.yaml --out saved");
    let refusal = sandbox.run("DROVER_STATE_DIR=second apply saved").exits(1).stderr;
    assert!(refusal.contains("DROVER_STORE_SEALING_KEY") && !refusal.contains("plan again"), "{refusal}");
    let key = sandbox.read(".drover/sealing.key");
    sandbox.ok(&format!("DROVER_STATE_DIR=second DROVER_STORE_SEALING_KEY={key} apply saved"));
}
