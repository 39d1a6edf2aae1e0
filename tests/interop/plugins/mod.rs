//! Providers and policy packs on Pulumi's own SDKs, under the real binary.

mod processes;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{python, succeed, tool};
use crate::{
    plugins::note,
    support::{
        Machines, Output, Sandbox, assert_has, container, eventually, hetzner, is_running, key, server, stack,
    },
};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/interop/plugins").join(path)
}

/// The table `env` under which `python3` has the SDKs.
fn env(more: &str) -> String {
    format!(
        "env = {{ PATH = \"{}:{}\", {more} }}",
        tool("python/bin").display(),
        std::env::var("PATH").unwrap()
    )
}

impl Sandbox {
    /// Adds the Python provider as `name`. Its notes are in a folder of that name.
    fn add_notes(&self, name: &str, more: &str) {
        let shelf = format!("config = {{ shelf = {:?} }}", self.path(name));
        let place = if more.contains("path") || more.contains("version") {
            String::new()
        } else {
            format!("path = {:?}", source("notes"))
        };
        self.append(
            "drover.toml",
            &format!(
                "[providers.{name}]\ntype = \"plugin\"\nname = \"notes\"\n{place}\n{shelf}\n{}\n{more}",
                env("")
            ),
        );
    }

    fn add_pack(&self, path: &Path, more: &str) {
        let env = env(&format!("PIDS = {:?}", self.path("pack.pids")));
        self.append("drover.toml", &format!("[policies.base]\npath = {path:?}\n{env}\n{more}"));
    }

    /// By ID.
    fn notes(&self, shelf: &str) -> Vec<(String, Value)> {
        let names = std::fs::read_dir(self.path(shelf))
            .into_iter()
            .flatten()
            .map(|file| file.unwrap().file_name().into_string().unwrap());
        names
            .map(|id| {
                (id.clone(), serde_json::from_str(&self.read(&format!("{shelf}/{id}"))).unwrap_or_default())
            })
            .collect()
    }

    fn on(&self, command: &str, entries: &[String]) -> Output {
        self.write("m.yaml", stack(entries));
        self.run(&format!("{command} -f m.yaml"))
    }

    /// Applies `entries`, which must take these changes and leave none.
    #[track_caller]
    fn converge(&self, entries: &[String], counts: &str) -> String {
        let Output { stdout, stderr, .. } = self.on("apply --yes --allow-destroy", entries).exits(0);
        assert_has(&stdout, counts);
        self.ok("plan --detailed-exitcode -f m.yaml");
        stdout + &stderr
    }

    /// Waits for the end of the processes that have left their IDs in `NAME.pids`. One that was killed takes a moment.
    fn assert_gone(&self, name: &str) {
        let pids = self.read(&format!("{name}.pids"));
        eventually("its processes have gone", || (!pids.split_whitespace().any(is_running)).then_some(()));
    }
}

#[test]
#[ignore = "needs `just interop`"]
fn our_fields_are_those_of_the_sdks_descriptors() {
    let fields = drover_plugins::wire::FIELDS;
    let checked = succeed(python("plugins/check_fields.py").arg(json!(fields).to_string()));
    assert_eq!(checked.stdout.lines().count(), fields.len());
}

#[test]
#[ignore = "needs `just interop`"]
fn a_python_provider_runs_its_whole_lifecycle() {
    let sandbox = Sandbox::new();
    sandbox.add_notes("shelf", "");
    let with = |spec: &str, meta: &str| {
        [
            key("key", "", ""),
            note("memo", spec, meta),
            server("web", r#"user_data: "${memo.key}""#, "ignore_changes: [user_data]"),
        ]
    };
    assert_has(sandbox.on("plan", &with("folder: x", "")).exits(1).stdout, "`text`: a note needs one");
    let mut shown = sandbox.converge(&with(r#"text: "key ${key.id}""#, ""), "3 to create");
    let (id, made) = sandbox.notes("shelf").remove(0);
    assert_eq!(made["text"], format!("key {}", sandbox.cloud.all("ssh_keys")[0]["id"]));

    sandbox.write(
        &format!("shelf/{id}"),
        json!({"text": "scribbled", "folder": "inbox", "key": made["key"]}).to_string(),
    );
    assert_eq!(sandbox.ok("ls --drifted --json").json()[0]["id"], id);
    shown += &sandbox.converge(&with("text: b", ""), "1 to update");
    sandbox.ok("release --yes memo");
    shown += &sandbox.converge(&with("text: b", &format!("adopt: \"{id}\"")), "1 to adopt");
    shown += &sandbox.converge(&with("text: b, folder: old", ""), "1 to replace");
    assert!(matches!(&sandbox.notes("shelf")[..], [(new, note)] if *new != id && note["folder"] == "old"));

    shown += &["ls --json", "show memo", "ops --json", "plugins", "doctor"]
        .map(|line| sandbox.ok(line).stdout)
        .concat();
    assert!(!(shown + &sandbox.read(".drover/drover.db")).contains("5ecret-of"));
    sandbox.ok("HCLOUD_TOKEN=not-for-plugins destroy --yes -f m.yaml");
    assert!(sandbox.notes("shelf").is_empty());
    sandbox.assert_gone("shelf");
    assert!(!sandbox.read("shelf.env").contains("not-for-plugins"));
}

#[test]
#[ignore = "needs `just interop`"]
fn a_compiled_provider_runs_its_whole_lifecycle() {
    let sandbox = Sandbox::new();
    sandbox.append(
        "drover.toml",
        &format!(
            "[providers.notes]\ntype = \"plugin\"\nname = \"notes\"\npath = {:?}",
            tool("go/pulumi-resource-notes")
        ),
    );
    let large = format!("text: {}, act: halfway", "x".repeat(40_000));
    let Output { stdout, stderr, .. } = sandbox.on("apply --yes", &[note("memo", &large, "")]).exits(1);
    ["the ink ran out", "low on ink"]
        .iter()
        .for_each(|wanted| assert_has(format!("{stdout}{stderr}"), wanted));
    sandbox.converge(&[note("memo", &large, "")], "1 to update");
    sandbox.converge(&[note("memo", "text: b", "")], "1 to update");
    sandbox.converge(&[note("memo", "text: b, folder: old", "")], "1 to replace");
    sandbox.converge(&[], "1 to delete");
    assert_eq!(sandbox.ok("ls --json").json(), json!([]));
}

#[test]
#[ignore = "needs `just interop`"]
fn a_python_pack_blocks_remediates_and_passes_a_large_value_on() {
    let sandbox = Sandbox::new();
    sandbox.add_notes("shelf", "");
    sandbox.add_pack(&source("guard"), "");
    assert_has(
        sandbox.on("apply --yes", &[note("memo", "text: rude", "")]).exits(1).stderr,
        "mind your manners",
    );
    assert_has(
        sandbox.on("apply --yes", &[note("memo", "text: boom", "")]).exits(1).stderr,
        "this cannot be judged",
    );
    assert!(sandbox.notes("shelf").is_empty());

    let large = "0123456789abcdef".repeat(6 << 16);
    sandbox.write("part.txt", &large[..1 << 20]);
    sandbox
        .converge(&[note("memo", &format!("text: {:?}", "${file:part.txt}".repeat(6)), "")], "1 to create");
    let made = sandbox.notes("shelf").remove(0).1;
    assert!(made["text"] == large && made["folder"] == "filed");
    assert!(sandbox.ok("show memo --json").json()["outputs"]["text"] == drover_core::Secret::MASK);
}

#[test]
#[ignore = "needs `just interop`"]
fn a_node_pack_starts_from_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.add_pack(&tool("node-pack"), "");
    assert_has(
        sandbox.on("plan", &[key("key", "labels: { tone: rude }", "")]).exits(1).stderr,
        "mind your manners",
    );
    sandbox.converge(&[key("key", "", "")], "1 to create");
}

#[test]
#[ignore = "needs `just interop`"]
fn the_example_pack_keeps_ssh_closed_and_machines_small() {
    let sandbox = Sandbox::new();
    sandbox.add_pack(&source("../../../config/policies/baseline"), "");
    let rule = |port: &str, source: &str| {
        format!("rules: [{{ direction: in, protocol: tcp, port: {port}, source_ips: [\"{source}\"] }}]")
    };
    let bad = [
        hetzner("firewall", "open", &rule("1-1024", "::/0"), ""),
        server("web", "server_type: cx53", ""),
        container("db", "cores: 16", ""),
    ];
    let refusal = sandbox.on("apply --yes", &bad).exits(1).stderr;
    ["Port 22 is open to ::/0", "cx53 is not one of", "`cores` is over 8"]
        .iter()
        .for_each(|wanted| assert_has(&refusal, wanted));
    assert!(sandbox.writes().is_empty());

    sandbox.append(
        "drover.toml",
        "config = { size-cap = { maxCores = \"12\", enforcementLevel = \"advisory\" } }",
    );
    let shown = sandbox.converge(
        &[hetzner("firewall", "office", &rule("22", "192.0.2.0/24"), ""), container("db", "cores: 16", "")],
        "2 to create",
    );
    assert_has(shown, "`cores` is over 12");
}
