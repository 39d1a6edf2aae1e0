//! A secret shows nowhere, whatever its source and its length, and hides nothing else.

use std::{collections::BTreeMap, sync::Arc};

use drover_actors::{FleetFilter, Plan, PlanOptions};
use drover_core::{Kind, Lookup, Page, Provider, ProviderError, Resource, Schema, Secret, value::untyped};
use drover_plugins::{Failure, Host, PluginConfig, PluginProvider, ResourceProvider, Version, wire::*};
use serde_json::{Value, json};

use crate::{
    plugins::{note, with_notes},
    support::*,
};

const CLOUD_INIT: &str = "#cloud-config\npackages:\n  - git\nruncmd:\n  - join --with tulip-bulb\n";

#[track_caller]
fn assert_hidden(text: impl ToString, secrets: &[&str]) {
    let text = text.to_string().to_lowercase();
    for secret in secrets {
        let found = text.lines().find(|line| line.contains(&secret.to_lowercase()));
        assert_eq!(found, None, "`{secret}` shows");
    }
}

/// The output and the log of each command, with the requests traced.
fn transcript(sandbox: &Sandbox, lines: &[&str]) -> String {
    let outputs = lines.iter().map(|line| sandbox.ok(&format!("{line} --trace-http -vv")));
    outputs.map(|output| output.stdout + &output.stderr).collect()
}

/// The text in the store and its backup. Sealed bytes could spell a short secret by chance.
fn stored(sandbox: &Sandbox) -> String {
    sandbox.ok("store backup backup.db");
    let files = sandbox.read(".drover/drover.db") + &sandbox.read("backup.db");
    let runs = files.split(|c: char| !c.is_ascii_graphic() && c != ' ').filter(|run| run.len() > 24);
    runs.collect::<Vec<_>>().join("\n")
}

async fn plan_with(world: &World, yaml: &str, secret: &str) -> Plan {
    let environment = BTreeMap::from([("S".to_owned(), secret.to_owned())]);
    let manifest = world.engine.loader().environment(environment).load_yaml(yaml).unwrap();
    world.engine.plan(&manifest, &PlanOptions::default()).await.unwrap()
}

/// Applies `plan`, and returns all that is then shown of it and of the resources.
async fn apply_and_look(world: &mut World, plan: &Plan) -> Value {
    let report = world.run(plan).await.unwrap();
    let operations = world.engine.operations(Default::default()).await.unwrap();
    json!([plan, report, world.events, operations, world.fleet().await])
}

#[test]
fn a_file_of_any_length_shows_in_no_output_trace_or_store() {
    for secret in ["filesecret-5d3e88", "zq7x", "zq7"] {
        let sandbox = Sandbox::new();
        sandbox.write("s.txt", secret);
        let entries = [
            container(
                "db",
                r#"description: "pin${var.s}", tags: "${var.s};b", hostname: "${file:s.txt}""#,
                "",
            ),
            container("app", r#"description: "${db.description}""#, ""),
            server("web", r#"name: "w${file:s.txt}", labels: { a: "${app.description}" }"#, ""),
        ];
        let manifest = format!("vars: {{ s: \"${{file:s.txt}}\" }}\n{}", stack(&entries));
        sandbox.write("shop.yaml", &manifest);
        sandbox.write("next.yaml", manifest.replace("pin$", "new$").replace("cx23", "cx33"));
        let message = format!("saw pin{secret} and '{secret}'");
        sandbox.cloud.order(json!({"do": "fault", "request": "POST *", "effect": "error", "code": "locked", "message": message, "times": 1}));
        let mut seen = transcript(
            &sandbox,
            &[
                "plan -f shop.yaml --out saved",
                "apply saved",
                "apply -f next.yaml --yes",
                "ls --json",
                "show db",
                "show web",
                "ops --json",
                "plan -f next.yaml --destroy",
            ],
        );
        seen += &(sandbox.read("saved") + &stored(&sandbox));
        assert_hidden(&seen, &[secret]);
        assert_has(&seen, "saw (sensitive) and '(sensitive)'");
        assert_has(&seen, "\"bridge\": \"vmbr0\"");
        assert_has(json!(sandbox.cloud.machines()), &format!("new{secret}"));
    }
}

#[test]
fn a_secret_file_leaves_unrelated_text_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("init.yaml", CLOUD_INIT);
    sandbox.write("key.pub", format!("{KEY_A}\n"));
    let entries = [
        key("key", r#"public_key: "${file:key.pub}""#, ""),
        key("other", &format!("public_key: \"{KEY_B}\""), ""),
        server("web", r#"user_data: "${file:init.yaml}", ssh_keys: "${key.id}""#, ""),
        container("db", r##"description: "#cloud-config lists packages: - git""##, ""),
    ];
    sandbox.write("shop.yaml", stack(&entries));
    let seen = transcript(&sandbox, &["apply -f shop.yaml --yes", "ls --json"]);
    assert_hidden(&seen, &["tulip-bulb", KEY_A.split(' ').nth(1).unwrap()]);
    let listed = sandbox.ok("ls --json").stdout;
    assert_has(&listed, KEY_B);
    assert_has(&listed, "#cloud-config lists packages: - git");
    assert_has(sandbox.ok("show key --json").stdout, r#""fingerprint": "(sensitive)""#);
}

#[test]
fn an_escaped_or_partial_echo_is_masked_before_it_is_shown_or_stored() {
    let echoes = [r"caf\u00e9 noir", "caf%C3%A9%20noir", "second-line", "Y2Fmw6kgbm9pcgpzZWNvbmQtbGluZQ"];
    // One that is typed into a sensitive field counts too.
    for user_data in [r#""${env:S}""#, r#""café noir\nsecond-line""#] {
        simulate(async |world| {
            let message = format!("bad #cloud-config: {}", echoes.join(", "));
            world.cloud.order(json!({"do": "fault", "request": "POST *", "effect": "error", "status": 400, "code": "invalid_input", "message": message}));
            let yaml = stack(&[server("web", &format!("user_data: {user_data}"), "")]);
            let plan = plan_with(world, &yaml, "café noir\nsecond-line").await;
            let shown = apply_and_look(world, &plan).await;
            assert_has(shown, &format!("bad #cloud-config: {}", [Secret::MASK; 4].join(", ")));
        });
    }
}

#[test]
fn a_pools_template_and_members_hide_the_fields_that_hold_a_secret_and_no_others() {
    for secret in ["zq7;Second-Tag", "zq7", "e"] {
        simulate(async |world| {
            let source = r#"{ kind: proxmox.vm, spec: { node: pve1, template: 9000, tags: "${env:S}", description: "${db.description}" } }"#;
            let yaml = pool(&format!("nomad: ~, min: 1, sources: [{source}]"))
                + &container("db", r#"description: "${env:S}""#, "");
            let plan = plan_with(world, &yaml, secret).await;
            let shown = apply_and_look(world, &plan).await;
            assert_hidden(&shown, &["zq7", "second-tag"]);
            let member =
                world.fleet().await.into_iter().find(|item| item.managed && item.kind == "proxmox.vm");
            for spec in
                [json!(member.unwrap().spec), world.item("workers").await.spec["sources"][0]["spec"].clone()]
            {
                assert_eq!(
                    json!([spec["tags"], spec["description"], spec["node"]]),
                    json!([Secret::MASK, Secret::MASK, "pve1"])
                );
            }
        });
    }
}

#[test]
fn a_value_that_becomes_a_secret_or_gets_other_line_ends_replaces_nothing() {
    let manifest = |user_data: &str| {
        let spec = format!("server_type: cx23, image: ubuntu-24.04, user_data: {user_data}");
        pool(&format!("nomad: ~, min: 2, sources: [{{ kind: hetzner.server, spec: {{ {spec} }} }}]"))
            + &server("web", &format!("user_data: {user_data}"), "")
    };
    let windows = CLOUD_INIT.replace('\n', "\r\n");
    for (before, after) in [(CLOUD_INIT, CLOUD_INIT), (CLOUD_INIT, &windows), (&windows, CLOUD_INIT)] {
        simulate(async |world| {
            world.apply(&manifest(&json!(before).to_string())).await;
            world.forget_requests();
            let folder = tempfile::tempdir().unwrap();
            let file = folder.path().join("init.yaml");
            let from_file = manifest(&format!("\"${{file:{}}}\"", file.display()));
            std::fs::write(&file, format!("\u{feff}{after}")).unwrap();
            let plan = world.plan(&from_file).await;
            assert!(plan.destructive().next().is_none() && (before != after || plan.is_empty()), "{plan:#?}");
            world.apply(&from_file).await;
            assert_eq!(world.writes(), [""; 0]);

            std::fs::write(&file, after.replace("git", "vim")).unwrap();
            assert_eq!(world.plan(&from_file).await.destructive().count(), 2);
        });
    }
}

#[test]
fn a_variable_that_is_a_password_is_hidden_wherever_else_it_is_used() {
    let sandbox = Sandbox::new();
    let entries = [
        container("db", r#"password: "${var.pw}""#, ""),
        container("app", r#"description: "db: ${var.pw}""#, ""),
    ];
    sandbox.write("shop.yaml", format!("vars: {{ pw: ~ }}\n{}", stack(&entries)));
    let seen = transcript(&sandbox, &["apply -f shop.yaml --yes --var pw=tulip-bulb", "ls --json"]);
    assert_hidden(seen + &stored(&sandbox), &["tulip-bulb"]);
}

#[test]
fn a_refusal_explains_itself_unless_that_would_show_the_secret() {
    simulate(async |world| {
        let refusal = |yaml: String, secret: &str| {
            let loader = world.engine.loader().environment([("S".to_owned(), secret.to_owned())].into());
            loader.load_yaml(&yaml).unwrap_err().to_string()
        };
        let script =
            refusal(stack(&[server("web", r#"user_data: "${env:S}""#, "")]), "#!/bin/sh\r\nexit\r\n");
        assert_has(script, "is a script with Windows line ends");
        let source = r#"{ kind: hetzner.server, spec: { server_typ: cx23, user_data: "${env:S}" } }"#;
        assert_has(
            refusal(pool(&format!("nomad: ~, sources: [{source}]")), "zq7"),
            "unknown field `server_typ`",
        );
        for spec in
            [r#"tags: "a;${env:S}""#, r#"memory: "1${env:S}""#, r#"net0: { name: eth0, ip: "${env:S}" }"#]
        {
            assert_hidden(refusal(stack(&[container("db", spec, "")]), "zq7!;b"), &["zq7"]);
        }

        let entries = [
            container("db", r#"description: "${env:S}""#, ""),
            container("app", r#"memory: "${db.description}""#, ""),
        ];
        let plan = plan_with(world, &stack(&entries), "zq7").await;
        assert_has(&plan.held[0].reason, "`memory` holds a secret");
        assert_hidden(json!(plan), &["zq7"]);
    });
}

#[test]
fn a_short_value_that_a_plugin_marks_stays_hidden_along_a_chain_of_references() {
    with_notes(false, async |world, _| {
        let yaml = stack(&[
            note("memo", "text: a, pin: zq7", ""),
            container("db", r#"description: "x${memo.pin}""#, ""),
            container("app", r#"description: "y${db.description}""#, ""),
        ]);
        let plan = world.plan(&yaml).await;
        assert_hidden(apply_and_look(world, &plan).await, &["zq7"]);
        world.restart();
        let more =
            world.plan(&(yaml + &container("last", r#"description: "z${app.description}""#, ""))).await;
        assert_hidden(json!([more, world.fleet().await]), &["zq7"]);
        assert_has(json!(world.office.machines()), "yxzq7");
    });
}

/// It marks no value. Only its schema says that `password` is secret.
struct Databases;

#[async_trait::async_trait]
impl ResourceProvider for Databases {
    async fn configure(&self, _: ConfigureRequest) -> Result<ConfigureResponse, Failure> {
        Ok(ConfigureResponse::default())
    }

    async fn get_schema(&self, _: GetSchemaRequest) -> Result<GetSchemaResponse, Failure> {
        let user = json!({"inputProperties": {"password": {"type": "string", "secret": true}}});
        Ok(GetSchemaResponse { schema: json!({"resources": {"db:index:User": user}}).to_string() })
    }

    async fn create(&self, request: CreateRequest) -> Result<CreateResponse, Failure> {
        let mut properties = request.properties;
        let url = format!("db://admin:{}@host", properties["password"].as_str().unwrap());
        let hint = format!("it is {}", properties["motto"].as_str().unwrap());
        properties.extend([("url".to_owned(), url.into()), ("hint".to_owned(), hint.into())]);
        properties.insert("port".to_owned(), "5432".into());
        Ok(CreateResponse { id: "u1".to_owned(), properties })
    }
}

#[test]
fn what_a_plugins_schema_calls_secret_is_hidden_with_the_outputs_that_echo_it() {
    for (password, motto) in [("tulip-bulb", "onion-soup"), ("zq7", "wk9")] {
        simulate_live(async |world| {
            let host =
                Host::builder().provider("db", Version::new(1, 0, 0), |_| Ok(Arc::new(Databases))).build();
            let own = host.clone();
            world.extend(move |builder| {
                builder.provider("db", PluginProvider::new(&own, &PluginConfig::new("db")).unwrap())
            });
            let spec = r#"{ password: "${var.pw}", motto: "${env:S}" }"#;
            let entries = [
                format!("  user: {{ kind: \"db:index:User\", spec: {spec} }}\n"),
                container("app", r#"description: "${user.url}""#, ""),
                container("web", r#"description: "${user.hint}""#, ""),
            ];
            let yaml = format!("vars: {{ pw: {password} }}\n{}", stack(&entries));
            let plan = plan_with(world, &yaml, motto).await;
            assert_hidden(apply_and_look(world, &plan).await, &[password, motto]);
            world.restart();
            assert_hidden(json!(world.fleet().await), &[password, motto]);
            assert_eq!(world.item("user").await.outputs["port"], "5432");
            assert_has(json!(world.office.machines()), &format!("admin:{password}@"));
        });
    }
}

/// A login.
#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Login {
    name: String,
    #[schemars(extend("x-sensitive" = true))]
    pin: String,
    backups: Option<Vec<Code>>,
}

#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Code {
    #[schemars(extend("x-sensitive" = true))]
    code: Option<String>,
}

/// A kind whose API gives its sensitive fields back.
#[derive(Clone)]
struct Logins(Schema);

impl Provider for Logins {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        vec![Arc::new(self.clone())]
    }
}

fn login() -> Resource {
    let mut login = Resource::new("1", "admin", "active");
    login.spec = untyped(json!({"name": "admin", "pin": "zq7", "backups": [{"code": "wk9"}]}));
    login.outputs = untyped(json!({"code": "vj4"}));
    login
}

#[async_trait::async_trait]
impl Kind for Logins {
    fn schema(&self) -> &Schema {
        &self.0
    }

    async fn list(&self, _: Option<&str>) -> Result<Page, ProviderError> {
        Ok(Page::new(vec![login()], None))
    }

    async fn read(&self, _: &str) -> Lookup {
        Lookup::Present(login())
    }
}

#[test]
fn a_sensitive_field_of_an_unmanaged_resource_is_in_neither_the_inventory_nor_an_export() {
    simulate(async |world| {
        world.extend(|builder| builder.provider("own", Logins(Schema::new::<Login, Code>("own.login"))));
        let mut filter = FleetFilter::default();
        filter.provider = Some("own".to_owned());
        let export = world.engine.export(&filter, Some("shop".parse().unwrap())).await.unwrap().manifest;
        assert_hidden(json!([world.fleet().await, export]), &["zq7", "wk9", "vj4"]);
        assert_has(&export, r#"pin: "${env:ADMIN_PIN}""#);
        assert_hidden(export, &[Secret::MASK]);
    });
}
