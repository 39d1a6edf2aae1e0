//! `drover run` and the commands that go through it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// A supervisor, and a client whose apply of two servers, one after the other, is stuck on the first.
fn stuck(run: &str) -> (Sandbox, Supervisor, std::process::Child) {
    let sandbox = Sandbox::with_task_time(Duration::from_millis(100));
    sandbox.configure_api("");
    sandbox.write("shop.yaml", stack(&[server("first", "", ""), server("second", "", "depends_on: first")]));
    sandbox.cloud.order(json!({"do": "task_time", "seconds": 2}));
    sandbox
        .cloud
        .order(json!({"do": "fault", "request": "GET /servers/*", "effect": "error", "status": 429}));
    let supervisor = sandbox.supervise(run);
    let mut client = sandbox.spawn("apply -f shop.yaml --yes");
    sandbox.wait_until(&mut client, |sandbox| !sandbox.writes().is_empty());
    (sandbox, supervisor, client)
}

fn unstick(sandbox: &Sandbox) {
    sandbox.cloud.order(json!({"do": "task_time", "seconds": 0}));
    sandbox.cloud.order(json!({"do": "clear_faults"}));
}

fn reload(sandbox: &Sandbox, supervisor: &Supervisor) -> String {
    let before = sandbox.logged("reloaded").len();
    signal(&supervisor.child, "HUP");
    eventually("it has reloaded", || {
        sandbox.logged("reloaded").get(before).map(|entry| entry["message"].to_string())
    })
}

#[test]
fn every_command_says_the_same_alone_through_the_socket_and_through_addr() {
    let transcript = |way: &str| {
        let sandbox = Sandbox::with(|options| options.preload = 1);
        sandbox.configure_api("");
        sandbox.write("m/key.pub", format!("\u{feff}{KEY_B}\r\n"));
        sandbox.write(
            "m/a.yaml",
            stack(&[
                key("key", "public_key: \"${file:key.pub}\"", ""),
                server("web", "user_data: \"${env:DATA}\"", "depends_on: key"),
            ]),
        );
        sandbox.write("m/b.toml", "[vars]\nn = 1\nunused = \"${file:absent}\"\n");
        sandbox.write(
            "bad.yaml",
            stack(&[server("web", "nmae: x, user_data: \"${file:absent}${env:UNSET}\"", "")]),
        );
        let supervisor = (way != "alone").then(|| sandbox.supervise("run"));
        let prefix = match &supervisor {
            Some(supervisor) if way == "addr" => {
                std::fs::remove_file(sandbox.path("drover.toml")).unwrap();
                format!(
                    "DROVER_TOKEN={API_TOKEN} DROVER_ADDR={}",
                    supervisor.url.trim_start_matches("http://")
                )
            }
            _ => String::new(),
        };
        let mut said = String::new();
        for line in [
            "plan -f bad.yaml",
            "plan -f m --var n=2 --var unused=x --refresh --detailed-exitcode --out saved",
            "apply saved",
            "apply saved",
            "apply -f m --var unused=x --yes",
            "plan -f m --var unused=x --destroy --refresh --json",
            "ls -l origin --unmanaged",
            "ls --kind nope",
            "show web",
            "show wbe",
            "export --provider office --stack old",
            "export -l nothing",
            "release key --yes",
            "ops nope",
            "destroy -f m --var unused=x --yes",
        ] {
            let output = sandbox.run(&format!("{prefix} DATA=hush {line}"));
            said += &format!("$ {line}\n{}{}{:?}\n", output.stdout, output.stderr, output.code);
        }
        let timeless = |word: &str| {
            if word.starts_with(char::is_numeric) && word.trim_end_matches(':').ends_with('s') {
                "TIME"
            } else {
                word
            }
            .to_owned()
        };
        said.split(' ').map(timeless).collect::<Vec<_>>().join(" ")
    };
    let alone = transcript("alone");
    assert_has(&alone, "Destroy complete");
    assert_has(&alone, "1 released");
    for way in ["socket", "addr"] {
        let through = transcript(way);
        alone.lines().zip(through.lines()).for_each(|(alone, through)| assert_eq!(through, alone, "{way}"));
        assert_eq!(alone.lines().count(), through.lines().count());
    }
}

#[test]
fn a_client_needs_none_of_the_providers_secrets_and_a_deep_folder_is_no_obstacle() {
    let sandbox = Sandbox::new();
    let deep = sandbox.path(&"deep/".repeat(30));
    sandbox.configure("token = \"${env:PVE}\"\nca_file = \"ca.pem\"");
    sandbox.write("drover.toml", format!("state_dir = {deep:?}\n{}", sandbox.read("drover.toml")));
    sandbox.write("shop.yaml", hybrid());
    let _supervisor = sandbox.supervise(&format!("PVE={TOKEN} run"));
    sandbox.ok("apply -f shop.yaml --yes");
    assert_has(sandbox.ok("plan -f shop.yaml").stdout, "old; `--refresh` reads afresh");
    assert_has(sandbox.run(&format!("PVE={TOKEN} run")).exits(1).stderr, "a supervisor is running");
    assert_eq!(
        std::os::unix::fs::PermissionsExt::mode(&deep.join("drover.sock").metadata().unwrap().permissions())
            & 0o777,
        0o600
    );
    let span = &sandbox.logged("create: sending")[0]["span"];
    assert!(span["name"] == "operation" && span["stack"] == "shop" && span["id"].is_string(), "{span}");
}

#[test]
fn an_apply_goes_on_when_its_client_dies() {
    for name in ["KILL", "TERM"] {
        let (sandbox, supervisor, client) = stuck("run");
        signal(&client, name);
        Output::of(client);
        unstick(&sandbox);
        supervisor.await_apply("succeeded");
        assert_eq!(sandbox.writes(), ["POST /servers"; 2]);
    }
}

#[test]
fn ctrl_c_in_the_client_cancels_it_and_so_does_cancel() {
    for by_command in [false, true] {
        let (sandbox, supervisor, client) = stuck("run");
        if by_command {
            drop(sandbox.ok("cancel shop"))
        } else {
            signal(&client, "INT")
        }
        assert_has(Output::of(client).exits(130).stderr, "again to resume");
        supervisor.await_apply("interrupted");
        unstick(&sandbox);
        drop(supervisor);
        let supervisor = sandbox.supervise("run");
        sandbox.ok("ls");
        assert_eq!((supervisor.get("/v1/applies"), sandbox.writes().len()), (json!([]), 1));
        assert_has(sandbox.run("cancel shop").exits(1).stderr, "no apply");
    }
}

#[test]
fn it_resumes_unasked_after_kill_9_and_after_a_drain_that_ran_out() {
    for (name, code, said) in
        [("KILL", 1, "goes on, after a restart too"), ("TERM", 130, "when it next starts")]
    {
        let (sandbox, mut supervisor, client) = stuck("run --drain-timeout 100ms");
        signal(&supervisor.child, name);
        assert_eq!(supervisor.child.wait().unwrap().success(), name == "TERM");
        assert_has(Output::of(client).exits(code).stderr, said);
        unstick(&sandbox);
        // A dead supervisor's socket stops nobody.
        sandbox.ok("ls");
        assert_eq!(sandbox.supervise("run").await_apply("succeeded")["cause"], "resume");
        assert_eq!(sandbox.writes(), ["POST /servers"; 2]);
    }
}

#[test]
fn a_dead_supervisors_apply_can_be_cancelled_before_it_resumes() {
    let (sandbox, supervisor, client) = stuck("run");
    drop(supervisor);
    Output::of(client).exits(1);
    unstick(&sandbox);
    sandbox.ok("cancel shop");
    let supervisor = sandbox.supervise("run");
    sandbox.ok("ls");
    assert_eq!((supervisor.get("/v1/applies"), sandbox.writes().len()), (json!([]), 1));
}

#[test]
fn sigterm_lets_an_apply_finish_and_takes_no_new_one() {
    let (sandbox, mut supervisor, client) = stuck("run --drain-timeout 10m");
    signal(&supervisor.child, "TERM");
    eventually("it is not ready", || {
        (supervisor.anonymous("GET /readyz").send().unwrap().status() == 503).then_some(())
    });
    sandbox.write("other.yaml", stack(&[container("db", "", "")]).replace("shop", "other"));
    assert_has(sandbox.run("apply -f other.yaml --yes").exits(1).stderr, "shutting down");
    unstick(&sandbox);
    Output::of(client).exits(0);
    assert!(supervisor.child.wait().unwrap().success() && !sandbox.path(".drover/drover.sock").exists());
}

#[test]
fn sighup_takes_new_tokens_and_a_bad_config_changes_nothing() {
    let sandbox = Sandbox::with(|options| options.preload = 1);
    sandbox.configure_api("");
    let good = sandbox
        .read("drover.toml")
        .replacen(TOKEN, "${file:cloud.token}", 1)
        .replace(API_TOKEN, "${file:api.token}");
    sandbox.write("drover.toml", &good);
    sandbox.write("cloud.token", TOKEN);
    sandbox.write("api.token", format!("{API_TOKEN}\n"));
    let supervisor = sandbox.supervise("run");
    sandbox.ok("ls");

    let bad = [
        "= not TOML".to_owned(),
        String::new(),
        good.replace("interval", "intervall"),
        good.replace("127.0.0.1:0", "127.0.0.1:1"),
        format!("state_dir = \"x\"\n{good}"),
    ];
    for (config, cause) in
        bad.iter().zip(["drover.toml:1", "no provider", "did you mean `interval`", "restart", "restart"])
    {
        sandbox.write("drover.toml", config);
        assert_has(reload(&sandbox, &supervisor), cause);
        assert_eq!(supervisor.get("/v1/resources?refresh=true").as_array().unwrap().len(), 2);
    }
    sandbox.write("drover.toml", &bad[0]);
    assert_has(sandbox.ok("ls").stdout, "legacy-0");
    assert_has(sandbox.run("doctor").exits(1).stdout, "the latest reload was refused");
    assert_has(sandbox.run("release --stack shop --yes").exits(1).stderr, "drover.toml:1");
    assert_has(sandbox.run("ls --config mistyped.toml").exits(1).stderr, "cannot read the config");
    assert_has(
        supervisor.request("GET /metrics").send().unwrap().text().unwrap(),
        "drover_config_reload_failed 1",
    );

    sandbox.write("drover.toml", &good);
    sandbox.cloud.order(json!({"do": "token", "token": "rotated-token"}));
    let stale = eventually("it is stale", || {
        Some(sandbox.run("ls --kind hetzner.server")).filter(|output| output.code == Some(1))
    });
    assert!(
        stale.stdout.contains("running (stale)") && stale.stderr.contains("provider `cloud` is stale"),
        "{stale:?}"
    );
    sandbox.write("cloud.token", "rotated-token\r\n");
    sandbox.write("api.token", "another-api-token");
    assert_has(reload(&sandbox, &supervisor), "reloaded the config");
    eventually("it is current", || (sandbox.run("ls").code == Some(0)).then_some(()));
    let status = |token: &str| {
        eventually("it answers", || supervisor.anonymous("GET /v1/status").bearer_auth(token).send().ok())
            .status()
            .as_u16()
    };
    assert_eq!((status(API_TOKEN), status("another-api-token")), (401, 200));
}

#[test]
fn drift_reaches_ls_show_and_events_with_or_without_a_supervisor() {
    for supervised in [true, false] {
        let sandbox = Sandbox::new();
        sandbox.configure_api("");
        sandbox.write("shop.yaml", stack(&[container("db", "description: plain", "")]));
        sandbox.ok("apply -f shop.yaml --yes");
        let _supervisor = supervised.then(|| sandbox.supervise("run"));
        let mut events = sandbox
            .command("events")
            .stdout(std::fs::File::create(sandbox.path("events")).unwrap())
            .spawn()
            .unwrap();
        let mut round = 0;
        // Until the listener has subscribed, each round is a new drift.
        eventually("the drift is an event", || {
            round += 1;
            let notes = format!("\u{1b}[2J{}\ndrover/1 stack=shop address=db", round / 100);
            sandbox.office.order(json!({"do": "edit", "vmid": 100, "config": {"description": notes}}));
            sandbox.read("events").contains("shop/db: drifted: description is").then_some(())
        });
        signal(&events, "INT");
        assert!(events.wait().unwrap().success());
        for text in [sandbox.read("events"), sandbox.ok("ls --drifted").stdout, sandbox.ok("show db").stdout]
        {
            assert!(text.contains("and was applied as \"plain\"") && !text.contains('\u{1b}'), "{text}");
        }
    }
}

#[test]
fn discovery_filters_and_names_have_defaults_that_the_config_overrides() {
    let sandbox = Sandbox::with(|options| options.preload = 3);
    sandbox.office.order(json!({"do": "edit", "vmid": 100, "config": {"template": "1"}}));
    sandbox
        .office
        .order(json!({"do": "edit", "vmid": 101, "config": {"tags": "test", "description": "Mail"}}));
    sandbox.office.order(json!({"do": "edit", "vmid": 102, "config": {"tags": "test", "memory": "1024"}}));
    sandbox.write("shop.yaml", stack(&[container("db", "tags: test, memory: 1024", "")]));
    sandbox.ok("apply -f shop.yaml --yes");
    let names = |flags: &str| -> Vec<Value> {
        sandbox
            .ok(&format!("ls --json -p office {flags}"))
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["name"].clone())
            .collect()
    };
    assert_eq!(names(""), ["legacy-101", "legacy-102", "db"]);
    assert_eq!(names("--all").len(), 4 + sandbox.office.state()["templates"].as_array().unwrap().len() - 1);
    sandbox.ok("show 100");

    let settings = r#"[providers.office.discovery]
names = { "proxmox.lxc" = "$.spec.description" }
exclude = [{ when = [{ path = "$.labels.test" }, { path = "$.spec.memory", equals = 1024 }] }]"#;
    sandbox.append("drover.toml", settings);
    assert_eq!(names(""), ["legacy-100", "Mail", "db", "debian-13-9001", "debian-13-9000", "debian-13-9002"]);
    assert_has(sandbox.ok("show legacy-101").stdout, "Mail");

    sandbox.write(
        "drover.toml",
        sandbox
            .read("drover.toml")
            .replace("$.labels", "labels")
            .replace("$.spec.memory", "$.spce.memory")
            .replace("proxmox.lxc", "proxmox.lcx"),
    );
    let said = sandbox.run("ls").exits(1).stderr;
    assert_has(&said, "drover.toml:13: `labels.test` is not a JSONPath query");
    assert_has(&said, "did you mean `proxmox.lxc`?");
    assert_has(&said, "did you mean `spec`?");
}
