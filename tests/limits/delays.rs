//! A command that waits says what for.

use std::{fs::File, net::TcpListener, process::Child, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

/// A command whose standard error goes to a file. It is killed when this is dropped.
struct Waiter<'a> {
    sandbox: &'a Sandbox,
    child: Child,
    log: String,
}

impl<'a> Waiter<'a> {
    fn start(sandbox: &'a Sandbox, line: &str) -> Self {
        let log = format!("stderr-{}", fastrand::u64(..));
        let child = sandbox.command(line).stderr(File::create(sandbox.path(&log)).unwrap()).spawn().unwrap();
        Self { sandbox, child, log }
    }

    #[track_caller]
    fn says(&mut self, reason: &str) {
        let wanted = format!("Waiting for {reason}");
        eventually(&wanted, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let said = self.sandbox.read(&self.log);
            assert!(said.contains(&wanted) || !has_ended, "`{wanted}` is not in:\n{said}");
            said.contains(&wanted).then_some(())
        });
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}

fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.yaml", stack(&[server("web", "", "")]));
    sandbox
}

#[test]
fn every_command_says_that_a_frozen_supervisor_does_not_answer() {
    let sandbox = project();
    sandbox.configure_api("");
    let supervisor = sandbox.supervise("run");
    sandbox.ok("plan -f m.yaml --out saved");
    signal(&supervisor.child, "STOP");
    let local = [
        "ls --json",
        "plan -f m.yaml",
        "apply saved",
        "release web",
        "export",
        "ops",
        "events",
        "pools",
        "scale workers 1",
        "cancel shop",
        "doctor",
        "wait nomad.node any",
        "settle web --gone",
    ];
    let mut waiters = local.map(|line| Waiter::start(&sandbox, line));
    let mut remote = Waiter::start(&sandbox, &format!("ls --addr {}", supervisor.url));
    remote.says(&format!("the supervisor at {}, which does not answer", supervisor.url));
    for waiter in &mut waiters {
        waiter.says("the supervisor in ");
    }
    signal(&supervisor.child, "CONT");
    let stdout = waiters[0].child.stdout.take().unwrap();
    assert_eq!(serde_json::from_reader::<_, Value>(stdout).unwrap(), json!([]));
}

#[test]
fn a_provider_that_hangs_or_throttles_is_named_alone_and_through_a_supervisor() {
    let throttle = json!({"do": "fault", "request": "GET *", "effect": "error", "status": 429, "code": "rate_limit_exceeded"});
    let cases = [
        (json!({"do": "fault", "request": "GET *", "effect": "hang"}), "API to answer"),
        (throttle, "API, which answers 429 Too Many Requests and is tried again"),
        (json!({"do": "quota", "remaining": 0}), "the request budget of API to refill"),
    ];
    std::thread::scope(|scope| {
        for (fault, reason) in &cases {
            for prefix in ["", "the supervisor, which waits for "] {
                scope.spawn(move || {
                    let sandbox = project();
                    let _supervisor = (!prefix.is_empty()).then(|| sandbox.supervise("run"));
                    sandbox.cloud.order(fault.clone());
                    let reason = reason.replace("API", sandbox.cloud_server.url());
                    Waiter::start(&sandbox, "ls --refresh").says(&format!("{prefix}{reason}"));
                });
            }
        }
    });
}

#[test]
fn a_quiet_apply_names_what_it_works_on_and_keeps_its_json_clean() {
    let sandbox = Sandbox::with_task_time(Duration::from_secs(3600));
    sandbox.write("m.yaml", stack(&[server("web", "", "")]));
    let mut apply = Waiter::start(&sandbox, "apply -f m.yaml --yes --json");
    apply.says("the work on web to finish");
    signal(&apply.child, "INT");
    let events =
        serde_json::Deserializer::from_reader(apply.child.stdout.take().unwrap()).into_iter::<Value>();
    assert_eq!(events.map(Result::unwrap).last().unwrap()["event"], "run_finished");
}

#[test]
fn a_store_that_is_locked_or_silent_is_named() {
    let locked = project();
    locked.ok("apply -f m.yaml --yes");
    let other = rusqlite::Connection::open(locked.path(".drover/drover.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut writer = Waiter::start(&locked, "destroy -f m.yaml --yes");

    let (silent, listener) = (project(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let url = format!("postgres://drover@{address}/drover?sslmode=disable");
    silent
        .append("drover.toml", &format!("[store]\nurl = \"{url}\"\nsealing_key = \"{}\"", crate::store::KEY));
    for mut waiter in ["ls", "apply -f m.yaml", "store backup copy"].map(|line| Waiter::start(&silent, line))
    {
        waiter.says(&format!("the store at postgres://{address}/drover"));
    }
    writer.says("the store at ");
}

#[test]
fn a_plugin_that_starts_slowly_is_named() {
    let sandbox = project();
    install(&sandbox.path("slow"), "exec sleep 600");
    sandbox.append("drover.toml", "[providers.slow]\ntype = 'plugin'\nname = 'slow'\npath = 'slow'");
    Waiter::start(&sandbox, "PATH=/usr/bin:/bin doctor").says("the plugin slow to start");
}
