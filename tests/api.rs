//! The HTTP API, as a program or a stranger meets it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use crate::support::*;

fn served() -> (Sandbox, Supervisor) {
    let sandbox = Sandbox::with(|options| options.preload = 1);
    sandbox.configure_api("");
    let supervisor = sandbox.supervise("run");
    (sandbox, supervisor)
}

fn plan_request(yaml: &str) -> Value {
    json!({"manifest": {"sources": [{"name": "shop.yaml", "text": yaml}]}})
}

/// Every route of the OpenAPI document, such as `GET /v1/applies/{id}`.
fn routes(supervisor: &Supervisor) -> Vec<String> {
    let document = supervisor.get("/v1/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, methods)| {
            methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect()
}

#[test]
fn only_the_probes_and_the_login_answer_without_the_token() {
    let (_sandbox, supervisor) = served();
    supervisor.get("/v1/resources");
    let others =
        ["GET /page/main.js", "GET /nonesuch", "DELETE /v1/status", "GET /healthz/../metrics", "POST /"]
            .map(str::to_owned);
    for route in routes(&supervisor).into_iter().chain(others) {
        let wanted = if ["GET /healthz", "GET /readyz"].contains(&&*route) { 200 } else { 401 };
        for request in [
            supervisor.anonymous(&route),
            supervisor.anonymous(&route).bearer_auth(&API_TOKEN[1..]),
            supervisor.anonymous(&route).header("cookie", "drover_session=99999999999.00"),
        ] {
            assert_eq!(request.send().unwrap().status(), wanted, "{route}");
        }
    }
    let login = supervisor.anonymous("GET /").send().unwrap().text().unwrap();
    assert!(login.contains("type=\"password\"") && !login.contains("<script"));
}

#[test]
fn the_pages_cookie_reads_and_never_writes() {
    let (_sandbox, supervisor) = served();
    let log_in =
        |token: &str| supervisor.anonymous("POST /login").body(format!("token={token}")).send().unwrap();
    assert_eq!(log_in("wrong").status(), 401);
    let cookie = log_in(API_TOKEN).headers()["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly; SameSite=Strict") && !cookie.contains(API_TOKEN));
    let status = |route: &str| {
        supervisor
            .anonymous(route)
            .header("cookie", cookie.split(';').next().unwrap())
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!(
        ["GET /v1/resources", "GET /page/main.js", "POST /v1/plans", "POST /v1/applies"].map(status),
        [200, 200, 401, 401]
    );
}

#[test]
fn a_program_plans_applies_follows_and_lists() {
    let (sandbox, supervisor) = served();
    let (status, saved) = supervisor.post("/v1/plans", &plan_request(&hybrid()));
    assert_eq!((status, &saved["plan"]["summary"]["create"]), (200, &json!(5)));
    let (status, apply) = supervisor.post("/v1/applies", &saved);
    let id = apply["id"].as_str().unwrap();
    let stream = supervisor.request(&format!("GET /v1/applies/{id}/events")).send().unwrap().text().unwrap();
    let events: Vec<Value> =
        stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()).collect();
    assert_eq!(
        (status, &events[0]["event"], &events.last().unwrap()["report"]["done"]["create"]),
        (202, &json!("run_started"), &json!(5))
    );
    assert_eq!(supervisor.post("/v1/applies", &saved).0, 409);

    let timeless = |mut items: Value| {
        items
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|item| assert!(item["observed_at"].take().is_string()));
        items
    };
    assert_eq!(
        timeless(supervisor.get("/v1/resources?kind=hetzner.server")),
        timeless(sandbox.ok("ls --json -k hetzner.server").json())
    );
    let operation = supervisor.get("/v1/operations?address=key")[0].take();
    assert_eq!(
        (&operation["run"], &operation),
        (&apply["id"], &supervisor.get(&format!("/v1/operations/{}", operation["id"].as_str().unwrap())))
    );

    let metrics = supervisor.request("GET /metrics").send().unwrap().text().unwrap();
    for sample in [
        "drover_operations_total{action=\"create\",state=\"succeeded\"} 5\n",
        "drover_provider_requests_total{class=\"write\",provider=\"cloud\"} 3\n",
        "drover_budget_limit{provider=\"cloud\"} 3600\n",
        "drover_actor_restarts_total{actor=\"executor\"} 0\n",
        "drover_inventory_age_seconds{kind=\"proxmox.lxc\",provider=\"office\"} ",
    ] {
        assert_has(&metrics, sample);
    }

    let saved = supervisor.post("/v1/plans", &plan_request(&stack(&[]))).1;
    assert_has(&supervisor.post("/v1/applies", &saved).1["error"], "allow_destroy=true");
    assert_eq!(supervisor.post("/v1/applies?allow_destroy=true", &saved).0, 202);
    supervisor.await_apply("succeeded");
}

#[test]
fn every_documented_route_exists_and_bad_requests_get_a_reason() {
    let (_sandbox, supervisor) = served();
    for route in routes(&supervisor).iter().filter(|route| *route != "GET /v1/events") {
        let body = supervisor.request(route).send().unwrap().text().unwrap();
        assert!(
            !body.contains("no such route") && !body.contains("takes another method")
                || route.contains("openapi"),
            "{route}: {body}"
        );
    }
    for (route, body, status, cause) in [
        ("GET /v1/resources?knid=x", "", 400, "unknown field `knid`"),
        ("GET /v1/resources?selector=a%20b", "", 400, "not a label condition"),
        ("GET /v1/export?stack=-", "", 400, "not a valid stack name"),
        ("POST /v1/plans", "{", 400, "line 1 column 1"),
        ("POST /v1/plans", &"[".repeat(100_000), 400, "not a plan request"),
        ("POST /v1/plans", "{}", 400, "either `manifest` or `release`"),
        ("POST /v1/plans", r#"{"manifest": {}}"#, 422, "`resources` is missing"),
        ("POST /v1/applies", r#"{"format": 1, "sealed": "00"}"#, 400, "damaged"),
        ("PUT /v1/plans", "", 405, "another method"),
    ] {
        let response = supervisor.request(route).body(body.to_owned()).send().unwrap();
        assert_eq!(response.status(), status, "{route}");
        assert_has(&response.json::<Value>().unwrap()["error"], cause);
    }
}

#[test]
fn no_request_makes_it_read_a_file_or_a_variable() {
    let sandbox = Sandbox::new();
    sandbox.configure_api("");
    sandbox.write("private", "in-a-file");
    let supervisor = sandbox.supervise("PRIVATE=in-a-variable run");
    let absolute = format!("${{file:{}}}", sandbox.path("private").display());
    for named in ["${env:PRIVATE}", "${file:private}", &absolute] {
        let (status, reply) = supervisor.post(
            "/v1/plans",
            &plan_request(&stack(&[container("db", &format!("description: \"{named}\""), "")])),
        );
        assert!(
            status == 422
                && reply["diagnostics"][0]["location"]["line"] == 3
                && !reply.to_string().contains("in-a-"),
            "{reply}"
        );
    }
    let mut request = plan_request(&stack(&[container("db", "description: \"${file:private}\"", "")]));
    request["manifest"]["files"] = json!({"private": "sent along"});
    let plan = supervisor.post("/v1/plans", &request).1["plan"].to_string();
    assert!(plan.contains("(sensitive)") && !plan.contains("sent along"), "{plan}");
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_read() {
    let (_sandbox, supervisor) = served();
    let connect = |framing: &str| {
        let mut stream = TcpStream::connect(supervisor.url.trim_start_matches("http://")).unwrap();
        write!(
            stream,
            "POST /v1/plans HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {API_TOKEN}\r\n{framing}\r\n\r\n"
        )
        .unwrap();
        stream
    };
    let status = |stream: TcpStream| BufReader::new(stream).lines().next().unwrap().unwrap();
    assert_has(status(connect("content-length: 40000000")), "413");

    let mut endless = connect("transfer-encoding: chunked");
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    assert!((0..200).any(|_| endless.write_all(chunk.as_bytes()).is_err()), "it read 200 MiB");
}

#[test]
fn a_subscriber_that_never_reads_stalls_nothing() {
    let (sandbox, supervisor) = served();
    let _deaf = supervisor.request("GET /v1/events").send().unwrap();
    // Each warning is an event of 100 kB, so that the socket's buffers fill.
    let message = "x".repeat(100_000);
    sandbox.cloud.order(json!({"do": "fault", "request": "POST /servers", "effect": "error", "status": 423, "code": "locked", "message": message, "times": 150}));
    let saved = supervisor.post("/v1/plans", &plan_request(&stack(&[server("web", "", "count: 150")]))).1;
    assert_eq!(supervisor.post("/v1/applies", &saved).0, 202);
    supervisor.await_apply("succeeded");
}

#[test]
fn beyond_loopback_it_needs_tls_or_an_opt_out_and_always_a_token() {
    let sandbox = Sandbox::new();
    let providers = sandbox.read("drover.toml");
    for (api, cause) in [
        ("listen = \"0.0.0.0:7700\"\ntoken = \"t\"", "drover.toml:12: 0.0.0.0:7700 is beyond loopback"),
        ("listen = \"127.0.0.1:0\"", "needs a `token`"),
        ("listen = \"127.0.0.1:0\"\ntoken = \"${env:UNSET}\"", "`UNSET` is not set"),
        ("listen = 7700\ntoken = \"t\"", "not an address and a port"),
        (
            "listen = \"127.0.0.1:0\"\ntoken = \"t\"\ncert_file = \"ca.pem\"\nkey_file = \"ca.pem\"",
            "no unencrypted private key",
        ),
    ] {
        sandbox.write("drover.toml", format!("{providers}[api]\n{api}\n"));
        assert_has(sandbox.run("run").exits(1).stderr, cause);
        sandbox.ok("ls");
    }
    sandbox.write(
        "drover.toml",
        format!("{providers}[api]\nlisten = \"0.0.0.0:7700\"\ntoken = \"{API_TOKEN}\"\ninsecure = true\n"),
    );
    assert_has(sandbox.ok("doctor").stdout, "has no TLS");

    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    sandbox.write("api.pem", identity.cert.pem());
    sandbox.write("api.key", identity.signing_key.serialize_pem());
    sandbox.write("drover.toml", providers);
    sandbox.configure_api("cert_file = \"api.pem\"\nkey_file = \"api.key\"");
    let url = &sandbox.supervise("run");
    sandbox.ok(&format!("ls --addr {} --ca-file api.pem", url.url));
    assert_has(sandbox.run(&format!("ls --addr {} --ca-file ca.pem", url.url)).exits(1).stderr, "--ca-file");
    assert_has(
        sandbox.run(&format!("DROVER_TOKEN=guess ls --addr {} --ca-file api.pem", url.url)).exits(1).stderr,
        "token is missing or wrong",
    );
}

#[test]
fn a_planted_secret_is_in_no_log_event_reply_saved_plan_or_store_file() {
    let sandbox = Sandbox::new();
    sandbox.configure_api("");
    let mut supervisor = sandbox.supervise("run -vv --trace-http");
    let mut events = supervisor.request("GET /v1/events").send().unwrap();
    let secret = "\"${env:SECRET}\"";
    let entries = [
        server("web", &format!("user_data: {secret}, labels: {{ a: {secret} }}"), ""),
        container("db", &format!("password: {secret}, description: {secret}, tags: {secret}"), ""),
    ];
    sandbox.write("shop.yaml", format!("drift: revert\n{}", stack(&entries)));
    sandbox.cloud.order(json!({"do": "fault", "request": "POST *", "effect": "error", "code": "locked", "message": "saw Planted-Secret", "times": 1}));
    let mut seen = String::new();
    for line in ["plan -f shop.yaml --out saved", "apply saved --json", "show db"] {
        let output = sandbox.ok(&format!("SECRET=Planted-Secret {line}"));
        seen += &(output.stdout + &output.stderr);
    }
    sandbox.office.order(json!({"do": "add", "vmid": 200}));
    sandbox.office.order(json!({"do": "edit", "vmid": 200, "config": {"description": "a copy of Planted-Secret", "tags": "planted-secret"}}));
    sandbox.office.order(json!({"do": "edit", "vmid": 100, "config": {"tags": "planted-secret;more"}}));
    eventually("the drift is reverted", || {
        Some(()).filter(|()| supervisor.await_apply("succeeded")["cause"] == "revert")
    });
    sandbox.cloud.order(json!({"do": "fault", "request": "GET *", "effect": "error", "status": 403, "code": "forbidden", "message": format!("{TOKEN} Planted-Secret")}));
    eventually("it is stale", || sandbox.logged("stale").pop());
    for route in routes(&supervisor)
        .iter()
        .filter(|route| *route != "GET /v1/events")
        .map(String::as_str)
        .chain(["GET /v1/export?provider=office"])
    {
        seen += &supervisor.request(route).send().unwrap().text().unwrap();
    }
    seen += &supervisor.post("/v1/plans", &json!({"manifest": {"env": "Planted-Secret"}})).1.to_string();
    seen.extend([".drover/drover.db", ".drover/drover.db-wal", "saved"].map(|name| sandbox.read(name)));
    signal(&supervisor.child, "TERM");
    events.read_to_string(&mut seen).unwrap();
    supervisor.child.wait().unwrap();
    seen += &sandbox.read("run.log");

    for witness in
        ["\"event\":\"drifted\"", "saw (sensitive)", "\"event\":\"provider_stale\"", "a copy of (sensitive)"]
    {
        assert_has(&seen, witness);
    }
    for secret in ["planted-secret", "sim-token-5ecret", API_TOKEN] {
        let found = seen.lines().find(|line| line.to_lowercase().contains(secret));
        assert_eq!(found, None, "{secret}");
    }
}
