//! Bad input exits 1 before any write, and names the place, the cause and the fix.

use crate::support::*;

const BROKEN: &str = r#"stack: shop
vars: { webs: 2 }
resources:
  web:
    kind: hetzner.server
    count: ${var.web}
    spec:
      name: web_${index}
      server_typ: cx23
      image: ubuntu-24.04
      user_data: ${file:missing.yaml}
      labels: { token: "${env:UNSET}", db: "${db.ip4}" }
  db:
    kind: proxmox.lxc
    depends_on: [cache]
    spec:
      node: pve1
      ostemplate: local:vztmpl/x.tar.zst
      memory: 2G
      net0: { name: eth0, ip: 10.0.0.5 }
  cache:
    kind: hetzner.server
    depends_on: [db]
    protected: true
    spec: { name: cache, server_type: cx23, image: debian-13 }
  twin:
    kind: hetzner.server
    spec: { name: cache, server_type: cx23, image: debian-13 }
  twin:
    kind: hetzner.server
  lb:
    kind: hetzner.sever
"#;

#[test]
fn all_of_a_manifests_errors_are_reported_together() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", BROKEN);
    let output = sandbox.run("apply -f shop.yaml --yes --var nope=1").exits(1);
    insta::assert_snapshot!(output.stderr);
    assert_eq!((sandbox.cloud.requests().len(), sandbox.office.requests().len()), (0, 0));
    assert!(!sandbox.path(".drover").exists());
}

#[test]
fn broken_syntax_names_its_line_in_every_format() {
    let sandbox = Sandbox::new();
    for (name, text, wanted) in [
        ("a.yaml", "stack: a\nresources:\n  web: { name: web-${index} }\n", "a.yaml:3: invalid YAML"),
        ("a.toml", "stack = \"a\"\nstack = \"b\"\n", "a.toml:2: duplicate name `stack`"),
        ("a.json", "{\n\"stack\": \"a\"\n\"resources\": {}}", "a.json:2: invalid JSON"),
        ("b.toml", "stack\u{a0}= \"a\"\n", "line 1 has a non-breaking space"),
        ("a.txt", "", "a.txt: the format is not known"),
    ] {
        sandbox.write(name, text);
        assert_has(sandbox.run(&format!("plan -f {name}")).exits(1).stderr, wanted);
    }
    assert_has(
        sandbox.run("plan -f absent.yaml").exits(1).stderr,
        "absent.yaml: cannot read the manifest: it does not exist",
    );
    sandbox.run("plan --detailed-exitcode --no-such-flag").exits(1);
}

#[test]
fn a_bad_config_names_the_line_of_each_fault() {
    let sandbox = Sandbox::new();
    let lines = [
        "stat_dir = \"x\"",
        "[store]\nsealing_key = \"tiny-key\"",
        "[providers.a]\ntype = \"hetzer\"",
        "[providers.b]\ntype = \"hetzner\"\ntoken = \"${env:UNSET}\"\nmax_concurrent_requests = \"many\"",
        "[providers.c]\ntype = \"proxmox\"\nendpoint = \"https://127.0.0.1:1\"\ntoken = \"only-the-secret\"",
        "[providers.d]\ntype = \"proxmox\"\nendpoint = \"https://127.0.0.1:1\"\ntoken = \"a@b!c=d\"\nca_file = \"absent.pem\"",
    ];
    sandbox.write("drover.toml", lines.join("\n"));
    insta::assert_snapshot!(sandbox.run("ls").exits(1).stderr);
}

#[test]
fn a_refused_token_or_an_untrusted_certificate_stops_all_writes() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", hybrid());
    let pin = format!("token = \"{TOKEN}\"\nfingerprints = [\"{}\"]", "AB".repeat(32));
    for (settings, wanted) in [
        (
            "token = \"ci@pve!test=wrong-secret\"\ninsecure = true".to_owned(),
            ["drover.toml:9: provider `office`", "check `token`"],
        ),
        (format!("token = \"{TOKEN}\""), ["drover.toml:8: provider `office`", "set `ca_file`"]),
        (pin, ["drover.toml:10: provider `office`", sandbox.office_server.fingerprint().unwrap()]),
    ] {
        sandbox.configure(&settings);
        let stderr = sandbox.run("apply -f shop.yaml --yes").exits(1).stderr;
        wanted.iter().for_each(|part| assert_has(&stderr, part));
        assert!(!stderr.contains("wrong-secret"));
    }
    let stderr =
        sandbox.run("DROVER_PROVIDERS_CLOUD_TOKEN=wrong-secret apply -f shop.yaml --yes").exits(1).stderr;
    assert_has(stderr, "DROVER_PROVIDERS_CLOUD_TOKEN: provider `cloud`: unable to authenticate");
    assert_eq!(sandbox.writes(), [""; 0]);
}

#[test]
fn a_damaged_or_newer_store_or_a_lost_key_is_refused_untouched() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.yaml", stack(&[server("web", "user_data: hush", "")]));
    sandbox.ok("apply -f shop.yaml --yes");
    let refused = |cause: &str| assert_has(sandbox.run("destroy -f shop.yaml --yes").exits(1).stderr, cause);
    sandbox.write(".drover/sealing.key", "k".repeat(64));
    refused("does not open the stored secrets");
    rusqlite::Connection::open(sandbox.path(".drover/drover.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    refused("upgrade Drover");
    sandbox.write(".drover/drover.db", "garbage ".repeat(999));
    refused("move it away");
    assert_eq!(std::fs::read_to_string(sandbox.path(".drover/drover.db")).unwrap(), "garbage ".repeat(999));
    assert_eq!(sandbox.writes(), ["POST /servers"]);
}
