//! The commands, as a user or a script runs them.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

fn applied(manifest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", manifest);
    sandbox.ok("apply -f shop.yaml --yes");
    sandbox
}

#[test]
fn a_plan_reads_as_terraform_users_expect() {
    let chain = |image: &str, rest: &[String]| stack(&[&[server("web", image, "")], rest].concat());
    let sandbox = applied(&chain("", &[container("db", "cores: 2", ""), key("old", "", "depends_on: web")]));
    let changed = [
        container("db", "memory: 1024", ""),
        server("new", "user_data: hush, labels: { peer: \"${web.id}\" }", ""),
    ];
    sandbox.write("shop.yaml", chain("image: debian-13", &changed));
    insta::assert_snapshot!(sandbox.run("plan -f shop.yaml --detailed-exitcode").exits(2).stdout);
}

#[test]
fn the_json_forms_have_their_promised_fields_and_nothing_else_is_on_stdout() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", hybrid());
    let plan = sandbox.ok("plan -f shop.yaml --json").json();
    assert_eq!(
        (&plan["changes"][0]["address"], &plan["changes"][0]["action"]),
        (&json!("db[0]"), &json!("create"))
    );
    assert!(!sandbox.path(".drover").exists());

    let stdout = sandbox.ok("apply -f shop.yaml --yes --json").stdout;
    let events: Vec<Value> = stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.iter().filter(|event| event["event"] == "succeeded").count(), 5);
    assert_eq!(events.last().unwrap()["report"]["done"]["create"], 5);

    let item = sandbox.ok("ls --json --kind hetzner.ssh_key").json()[0].clone();
    let promised =
        ["provider", "kind", "id", "name", "status", "managed", "drifted"].map(|key| item[key].clone());
    assert_eq!(json!(promised), json!(["cloud", "hetzner.ssh_key", "1001", "key", "available", true, false]));
    let mut shown = sandbox.ok("show shop/key --json").json();
    shown["observed_at"] = item["observed_at"].clone();
    assert_eq!(shown, item);
    assert_eq!(sandbox.ok("ops --json --address web[1]").json()[0]["state"], "succeeded");
    sandbox.ok("plan -f shop.yaml --detailed-exitcode");
}

#[test]
fn ls_show_and_ops_find_what_is_asked_for() {
    let sandbox = applied(&stack(&[
        server("web", "labels: { role: web }", ""),
        container("db", "tags: prod, description: \"\\e[2J\"", ""),
    ]));
    sandbox.office.order(json!({"do": "add", "vmid": 200}));
    let names = |flags: &str| {
        json!(
            sandbox
                .ok(&format!("ls --json {flags}"))
                .json()
                .as_array()
                .unwrap()
                .iter()
                .map(|item| &item["name"])
                .collect::<Vec<_>>()
        )
    };
    assert_eq!(names("-l role=web"), json!(["web"]));
    assert_eq!(names("-l prod"), json!(["db"]));
    assert_eq!(names("--unmanaged --provider office"), json!(["legacy-200"]));
    let shown = sandbox.ok("show 100").stdout;
    assert!(shown.contains("shop/db") && !shown.contains('\u{1b}'), "{shown}");
    assert_has(sandbox.run("show wbe").exits(1).stderr, "no resource has");
    assert_has(sandbox.run("ls --kind proxmox.lcx").exits(1).stderr, "did you mean `proxmox.lxc`?");

    sandbox.office.order(json!({"do": "remove", "vmid": 100}));
    assert_has(sandbox.ok("ls --drifted").stdout, "gone");
    let id = sandbox.ok("ops --json --address db").json()[0]["id"].clone();
    assert_has(sandbox.ok(&format!("ops {}", id.as_str().unwrap())).stdout, "create: sending as 100");

    sandbox.office.order(json!({"do": "fault", "request": "*", "effect": "error", "status": 403}));
    assert_has(sandbox.run("ls").exits(1).stdout, "shop/web");
}

#[test]
fn nothing_is_changed_without_a_yes_nor_deleted_unattended_without_leave() {
    let sandbox = applied(&stack(&[server("web", "", "count: 2")]));
    sandbox.write("shop.yaml", stack(&[server("web", "", "count: 1")]));
    let answer = |text: &str| {
        let mut child = sandbox.spawn("apply -f shop.yaml");
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        Output::of(child)
    };
    assert_has(answer("").exits(1).stderr, "--yes");
    answer("y\n").exits(1);
    assert_has(sandbox.run("apply -f shop.yaml --yes").exits(1).stderr, "--allow-destroy");
    assert_eq!(sandbox.cloud.machines().len(), 2);
    answer("yes\r\n").exits(0);
    assert_eq!(sandbox.cloud.machines().len(), 1);
    assert_has(sandbox.ok("destroy -f shop.yaml --yes").stdout, "web[0]: deleted in");
}

#[test]
fn a_saved_plan_is_applied_as_it_was_made_and_only_once() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", stack(&[server("web", "user_data: \"${env:DATA}\"", "")]));
    assert_has(sandbox.run("DATA=x plan -f shop.yaml --out shop.yaml").exits(1).stderr, "not overwritten");
    sandbox.ok("DATA=planted-secret plan -f shop.yaml --out saved");
    sandbox.write("shop.yaml", "changed since");
    assert_has(sandbox.run("DROVER_STATE_DIR=other apply saved").exits(1).stderr, "another store");
    sandbox.ok("apply saved");
    assert_has(sandbox.run("apply saved").exits(1).stderr, "plan again");
    assert_has(sandbox.run("apply shop.yaml").exits(1).stderr, "give a manifest with `-f`");
    assert_eq!(
        (sandbox.writes().len(), &sandbox.cloud.machines()[0]["user_data"]),
        (1, &json!("planted-secret"))
    );
}

#[test]
fn no_secret_reaches_the_output_the_trace_the_store_or_a_saved_plan() {
    let sandbox = Sandbox::new();
    sandbox.configure(&format!(
        "username = \"root@pam\"\npassword = \"{TOKEN}\"\nfingerprints = \"{}\"",
        sandbox.office_server.fingerprint().unwrap().to_lowercase()
    ));
    let secret = "\"${env:SECRET}\"";
    let web = server("web", &format!("user_data: {secret}, labels: {{ a: \"${{env:LABEL}}\" }}"), "");
    sandbox.write(
        "shop.yaml",
        stack(&[
            web,
            container("db", &format!("password: {secret}, description: {secret}, tags: {secret}"), ""),
        ]),
    );
    sandbox.cloud.order(json!({"do": "fault", "request": "POST *", "effect": "error", "code": "locked", "message": "saw Planted-Secret", "times": 1}));
    let mut seen = String::new();
    for line in [
        "plan -f shop.yaml --out saved",
        "apply saved",
        "plan -f shop.yaml --json",
        "ls --json",
        "show web",
        "show db",
        "ops --json",
    ] {
        let variable =
            if line.starts_with("plan") { "SECRET=Planted-Secret LABEL=planted-label" } else { "" };
        let output = sandbox.ok(&format!("{variable} {line} --trace-http -vv"));
        seen += &(output.stdout + &output.stderr);
    }
    assert_has(&seen, "/v1/servers {\"image\":\"ubuntu-24.04\"");
    let stored = std::fs::read_dir(sandbox.path(".drover")).unwrap().map(|entry| entry.unwrap().path());
    stored
        .chain([sandbox.path("saved")])
        .for_each(|path| seen += &String::from_utf8_lossy(&std::fs::read(path).unwrap()));
    for secret in ["planted-secret", "planted-label", "sim-token-5ecret", "root-password", "pve:root@pam"] {
        assert!(!seen.to_lowercase().contains(secret), "{secret}");
    }
    let mode =
        std::os::unix::fs::PermissionsExt::mode(&sandbox.path(".drover").metadata().unwrap().permissions());
    assert_eq!(mode & 0o777, 0o700);
}

#[test]
fn with_no_config_file_the_providers_own_variables_do() {
    let sandbox = Sandbox::new();
    std::fs::rename(sandbox.path("drover.toml"), sandbox.path("elsewhere.toml")).unwrap();
    sandbox.write("shop.yaml", hybrid());
    assert_has(sandbox.run("plan -f shop.yaml").exits(1).stderr, "set HCLOUD_TOKEN");
    let (cloud, office) =
        (sandbox.cloud_server.url(), sandbox.office_server.url().trim_end_matches("api2/json"));
    let common = format!(
        "HCLOUD_TOKEN={TOKEN} HCLOUD_ENDPOINT={cloud} PROXMOX_VE_ENDPOINT={office} PROXMOX_VE_INSECURE=true"
    );
    let (id, secret) = TOKEN.split_once('=').unwrap();
    sandbox.ok(&format!("{common} PROXMOX_VE_API_TOKEN={TOKEN} apply -f shop.yaml --yes"));
    for login in [
        format!("PROXMOX_USERNAME={id} PROXMOX_TOKEN={secret}"),
        format!("PROXMOX_VE_USERNAME=root@pam PROXMOX_VE_PASSWORD={secret}"),
    ] {
        sandbox.ok(&format!("{common} {login} plan -f shop.yaml --detailed-exitcode"));
    }
    sandbox.ok("DROVER_CONFIG=elsewhere.toml plan -f shop.yaml --detailed-exitcode");
}

#[test]
fn the_shipped_examples_load_and_apply() {
    let sandbox = Sandbox::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../config"))
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_file())
    {
        sandbox.write(
            &format!("config/{}", entry.file_name().to_str().unwrap()),
            std::fs::read(entry.path()).unwrap(),
        );
    }
    sandbox.write("config/pve.token", format!("\u{feff}{TOKEN}\r\n"));
    sandbox.write("config/pve-root-ca.pem", sandbox.office_server.ca_pem().unwrap());
    let (cloud, office) = (sandbox.cloud_server.url(), sandbox.office_server.url());
    let variables = format!(
        "DROVER_CONFIG=config/drover.toml HCLOUD_TOKEN={TOKEN} DROVER_PROVIDERS__CLOUD__ENDPOINT={cloud} DROVER_PROVIDERS__OFFICE__ENDPOINT={office}"
    );
    for manifest in ["config/shop.yaml", "config/containers.toml", "config/hybrid.yaml"] {
        sandbox.ok(&format!("{variables} apply -f {manifest} --yes"));
        sandbox.ok(&format!("{variables} plan -f {manifest} --detailed-exitcode"));
    }
    assert_eq!((sandbox.cloud.machines().len(), sandbox.office.machines().len()), (5, 5));
    assert!(sandbox.path("config/.drover/drover.db").exists());
}

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("drover.toml", "not even TOML");
    assert_has(sandbox.ok("DROVER_STATE_DIR=.drover demo").stdout, "Destroy complete");
    assert!(!sandbox.path(".drover").exists());
}

#[test]
fn schemas_and_completions_need_no_config() {
    let sandbox = Sandbox::new();
    sandbox.write("drover.toml", "not even TOML");
    let kinds = &sandbox.ok("schema").json()["properties"]["resources"]["additionalProperties"]["properties"]
        ["kind"]["anyOf"][0]["enum"];
    assert!(
        ["hetzner.server", "hetzner.load_balancer", "proxmox.vm"]
            .iter()
            .all(|kind| kinds.as_array().unwrap().contains(&json!(kind)))
    );
    assert_eq!(sandbox.ok("schema proxmox.lxc").json()["required"], json!(["node"]));
    assert_has(sandbox.ok("schema config").stdout, "fingerprints");
    assert_has(sandbox.ok("completions bash").stdout, "--allow-destroy");
}

#[test]
fn a_pool_is_shown_and_scaled_alike_alone_and_through_a_supervisor() {
    let sandbox = Sandbox::new();
    sandbox.configure_api("");
    sandbox.write("pool.yaml", include_str!("../config/pool.yaml"));
    assert_has(sandbox.run("scale workers 1").exits(1).stderr, "there is no pool");
    sandbox.ok("apply -f pool.yaml --yes");
    let check = |size: usize| {
        assert_has(sandbox.ok(&format!("scale workers {size}")).stdout, "from hetzner.server at `cloud`");
        let pools = sandbox.ok("pools --json").json();
        assert_eq!((&pools[0]["ready"], sandbox.cloud.machines().len()), (&size.into(), size - 2));
        assert_has(sandbox.ok("pools batch/workers").stdout, &format!("it was scaled to {size} by hand"));
        assert_has(sandbox.run("scale worker 3").exits(1).stderr, "batch/workers");
        assert_has(sandbox.run("scale workers 11").exits(1).stderr, "from 1 to 10");
        assert_has(sandbox.run("wait nomad.csi_plugin demo").exits(1).stderr, "NOMAD_ADDR");
        sandbox.ok("plan -f pool.yaml --detailed-exitcode");
    };
    check(3);
    let supervisor = sandbox.supervise("run");
    check(4);
    let metrics = supervisor.request("GET /metrics").send().unwrap().text().unwrap();
    assert_has(metrics, "drover_pool_ready{pool=\"batch/workers\"} 4");
    sandbox.ok("destroy -f pool.yaml --yes");
    assert_eq!(sandbox.cloud.machines().len() + sandbox.office.machines().len(), 0);
}

#[test]
fn a_mistyped_variable_is_not_echoed() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", stack(&[server("web", "", "")]));
    for words in [
        "--var hunter2",
        "--var=hunter2",
        "--var --hunter2",
        "--var =hunter2",
        "--var pw hunter2",
        "--var pw= hunter2",
        "--var pw=two hunter2",
    ] {
        for command in ["plan", "apply", "destroy"] {
            let stderr = sandbox.run(&format!("{command} -f shop.yaml {words}")).exits(1).stderr;
            assert!(!stderr.contains("hunter2"), "{command} {words}: {stderr}");
        }
    }
    assert_has(sandbox.run("plan -f shop.yaml --var hunter2").stderr, "NAME=VALUE");
    assert_has(sandbox.run("plan -f shop.yaml --var a=b --refrehs").stderr, "--refresh");
}
