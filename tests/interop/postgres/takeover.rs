//! Whatever befalls the leader or the database, it ends in exactly the declared machines.

use std::time::Duration;

use serde_json::{Value, json};

use super::Postgres;
use crate::{interop::agents::Agents, store::KEY, support::*};

const CHAIN: usize = 6;

struct Pair {
    leader: Supervisor,
    standby: Supervisor,
    sandbox: Sandbox,
    /// The standby's folder.
    other: Sandbox,
    postgres: Postgres,
}

impl Pair {
    fn new(more: &str) -> Self {
        let (postgres, sandbox) = (Postgres::start(), Sandbox::with_task_time(Duration::from_millis(400)));
        sandbox.append("drover.toml", more);
        sandbox.configure_api("");
        postgres.serve(&sandbox);
        let (leader, other) = (sandbox.supervise("run"), sandbox.twin());
        Self { leader, standby: other.start("run", "standing by: the supervisor"), sandbox, other, postgres }
    }

    /// Starts to apply servers that each wait for the one before, and returns once two have been asked for.
    fn begin(&self) {
        let link = |at: usize| {
            server(
                &format!("s{at}"),
                "",
                &if at == 0 { String::new() } else { format!("depends_on: s{}", at - 1) },
            )
        };
        for folder in [&self.sandbox, &self.other] {
            folder.write("m.yaml", stack(&Vec::from_iter((0..CHAIN).map(link))));
        }
        let mut client = self.sandbox.spawn("apply -f m.yaml --yes");
        self.sandbox.wait_until(&mut client, |sandbox| sandbox.writes().len() >= 2);
        client.kill().unwrap();
        client.wait().unwrap();
    }

    #[track_caller]
    fn assert_converges(&self) {
        eventually("the apply has ended", || {
            (self.postgres.sql("SELECT COUNT(*) FROM drover.orders") == "0").then_some(())
        });
        self.other.ok("plan -f m.yaml --refresh --detailed-exitcode");
        assert_eq!((self.sandbox.cloud.machines().len(), self.sandbox.cloud.count("DELETE *")), (CHAIN, 0));
    }
}

fn status(supervisor: &Supervisor, route: &str) -> (u16, String) {
    let reply = supervisor.request(route).send().unwrap();
    (reply.status().as_u16(), reply.text().unwrap())
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn a_standby_says_who_leads_and_finishes_the_apply_of_a_leader_that_is_killed() {
    let pair = Pair::new("");
    let codes =
        ["GET /healthz", "GET /readyz", "GET /v1/resources"].map(|route| status(&pair.standby, route).0);
    assert_eq!(codes, [200, 503, 503]);
    assert_has(status(&pair.standby, "POST /v1/plans").1, &pair.leader.url);
    assert_has(status(&pair.standby, "GET /metrics").1, "drover_leader 0");
    pair.other.write("m.yaml", stack(&[key("key", "", "")]));
    assert_has(pair.other.run("apply -f m.yaml --yes").exits(1).stderr, &pair.leader.url);

    pair.begin();
    signal(&pair.leader.child, "KILL");
    assert!(pair.sandbox.writes().len() < CHAIN);
    pair.assert_converges();
    assert_eq!(pair.standby.await_apply("succeeded")["cause"], "resume");
    assert_has(status(&pair.standby, "GET /metrics").1, "drover_leader 1");
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn a_leader_that_was_frozen_past_its_lease_writes_nothing_more_and_stands_by() {
    let pair = Pair::new("");
    pair.begin();
    signal(&pair.leader.child, "STOP");
    pair.assert_converges();
    // All that it still means to make is gone again, so any write of its own would show.
    pair.other.ok("destroy -f m.yaml --yes");
    let stored = || {
        pair.postgres
            .sql("SELECT (SELECT COUNT(*) FROM drover.journal), (SELECT COUNT(*) FROM drover.records)")
    };
    let before = (pair.sandbox.writes(), stored());
    signal(&pair.leader.child, "CONT");
    eventually("it stands by", || pair.sandbox.logged("standing by: the supervisor").pop());
    assert_eq!((pair.sandbox.writes(), stored()), before);

    signal(&pair.standby.child, "TERM");
    eventually("it leads again", || pair.leader.request("GET /readyz").send().ok()?.error_for_status().ok());
    pair.sandbox.ok("apply -f m.yaml --yes");
    assert_eq!(pair.sandbox.cloud.machines().len(), CHAIN);
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn while_the_database_is_away_nothing_is_sent_and_then_the_apply_goes_on() {
    let pair = Pair::new("");
    pair.begin();
    pair.postgres.halt();
    eventually("it has noticed", || pair.leader.get("/v1/status")["store_error"].as_str().map(drop));
    let writes = pair.sandbox.writes();
    std::thread::sleep(Duration::from_secs(5));
    assert!(pair.sandbox.writes() == writes && writes.len() < CHAIN);
    assert_has(status(&pair.leader, "GET /metrics").1, "drover_store_up 0");
    assert_eq!([&pair.leader, &pair.standby].map(|one| status(one, "GET /healthz").0), [200, 200]);
    pair.postgres.resume();
    pair.assert_converges();
    assert_eq!(pair.sandbox.writes().len(), CHAIN);
}

#[test]
#[ignore = "needs PostgreSQL: run `just interop`"]
fn a_command_alone_waits_for_the_database_and_its_lock_goes_when_it_is_killed() {
    let (postgres, sandbox) = (Postgres::start(), Sandbox::with_task_time(Duration::from_millis(400)));
    postgres.serve(&sandbox);
    sandbox.write(
        "m.yaml",
        stack(&[server("a", "", ""), server("b", "", "depends_on: a"), server("c", "", "depends_on: b")]),
    );
    let mut alone = sandbox.spawn("apply -f m.yaml --yes");
    sandbox.wait_until(&mut alone, |sandbox| sandbox.writes().len() == 1);
    postgres.halt();
    assert_has(sandbox.run("ops").exits(1).stderr, "database is away");
    postgres.resume();
    sandbox.wait_until(&mut alone, |sandbox| sandbox.writes().len() == 2);
    assert!(alone.try_wait().unwrap().is_none());
    alone.kill().unwrap();
    alone.wait().unwrap();
    sandbox.ok("apply -f m.yaml --yes");
    assert_eq!(sandbox.writes(), ["POST /servers"; 3]);
    assert_eq!(postgres.sql("SELECT expires FROM drover.store"), "-infinity");
}

#[test]
#[ignore = "needs PostgreSQL and Nomad: run `just interop`"]
fn a_standby_finishes_the_drain_of_a_leader_that_is_killed() {
    let mut agents = Agents::start();
    let pair = Pair::new(&agents.provider());
    crate::interop::nomad::cut_a_drain(&mut agents, &pair.sandbox, || signal(&pair.leader.child, "KILL"));
}

#[test]
#[ignore = "needs PostgreSQL and Nomad: run `just interop`"]
fn the_shipped_job_runs_a_leader_and_a_standby_on_nomad() {
    let (postgres, mut agents, sandbox) = (Postgres::start(), Agents::start(), Sandbox::new());
    ["one", "two"].iter().for_each(|name| agents.join(name));
    let program = agents.folder.path().join("drover");
    std::fs::copy(env!("CARGO_BIN_EXE_drover"), &program).unwrap();
    let config = format!(
        "[providers.cloud]\ntype = \"hetzner\"\nendpoint = \"{}\"\ntoken = \"{TOKEN}\"",
        sandbox.cloud_server.url()
    );
    let items =
        json!({"config": config, "store_url": postgres.url(), "sealing_key": KEY, "api_token": API_TOKEN});
    agents.call("PUT /var/nomad/jobs/drover", json!({"Items": items}));
    // Only `raw_exec` works without root.
    let variables = format!("driver = \"raw_exec\"\nprogram = {program:?}\nnode_class = \"worker\"");
    let job = agents.call(
        "POST /jobs/parse",
        json!({"JobHCL": include_str!("../../../config/drover.nomad.hcl"), "Variables": variables}),
    );
    agents.call("POST /jobs", json!({"Job": job}));
    eventually("it is deployed", || {
        agents.list("/job/drover/deployments").iter().any(|one| one["Status"] == "successful").then_some(())
    });

    sandbox.write("m.yaml", stack(&[server("web", "", "")]));
    let apply = |service: &Value| {
        let address = format!("{}:{}", service["Address"].as_str().unwrap(), service["Port"]);
        sandbox.run(&format!("DROVER_TOKEN={API_TOKEN} apply -f m.yaml --yes --addr {address}"))
    };
    let mut outputs = Vec::from_iter(agents.list("/service/drover").iter().map(apply));
    outputs.sort_by_key(|output| output.code);
    assert_eq!(Vec::from_iter(outputs.iter().map(|output| output.code)), [Some(0), Some(1)], "{outputs:?}");
    assert_has(&outputs[1].stderr, "standing by");
    assert_eq!(sandbox.cloud.machines().len(), 1);
}
