//! Plugins that die, hang, linger or are the wrong version.

use drover_plugins::{Host, Request};

use super::source;
use crate::{
    interop::tool,
    plugins::note,
    support::{Machines, Sandbox, assert_has, install, key, stack},
};

fn python() -> String {
    format!("{} -B -u", tool("python/bin/python").display())
}

#[test]
#[ignore = "needs `just interop`"]
fn packs_behind_a_wrapper_leave_no_process_and_no_port() {
    let sandbox = Sandbox::new();
    let (wrapper, pack) = (sandbox.path("wrapper"), source("guard"));
    install(
        &wrapper,
        &format!(
            "cd {pack:?}\n{} -m pulumi.policy \"$1\" . | tee -a {:?}\necho ended",
            python(),
            sandbox.path("said")
        ),
    );
    sandbox.add_pack(&wrapper, "");
    sandbox.add_notes("shelf", "");
    for round in 0..20 {
        let entry = if round % 10 == 1 { note("memo", "text: rude", "") } else { key("key", "", "") };
        sandbox.on("plan", &[entry]).exits(i32::from(round % 10 == 1));
    }
    assert_eq!(sandbox.read("pack.pids").lines().count(), 20);
    // A port goes with its process, and may be another test's by now.
    sandbox.assert_gone("pack");
    assert!(sandbox.read("said").starts_with("hello\n"));
}

#[test]
#[ignore = "needs `just interop`"]
fn a_provider_that_dies_hangs_or_floods_fails_only_its_own_resources() {
    let sandbox = Sandbox::new();
    let acts = ["die", "hang", "flood"];
    acts.iter()
        .for_each(|act| sandbox.add_notes(act, if *act == "hang" { "task_timeout = \"2s\"" } else { "" }));
    let entries = |acting: bool| {
        let notes = acts.map(|act| {
            note(
                act,
                &format!("text: a, act: {}", if acting { act } else { "none" }),
                &format!("provider: {act}"),
            )
        });
        [&notes[..], &[key("key", "", "")]].concat()
    };
    let failed = sandbox.on("apply --yes", &entries(true)).exits(1);
    for wanted in [
        "exit status: 7",
        "out of paper",
        "no answer within 2s",
        "drover settle shop/die",
        "drover settle shop/hang",
    ] {
        assert_has(format!("{}{}", failed.stdout, failed.stderr), wanted);
    }
    assert_eq!(sandbox.cloud.all("ssh_keys").len(), 1);

    sandbox.on("apply --yes", &entries(false)).exits(1);
    for act in ["die", "hang"] {
        sandbox.ok(&format!("settle {act} --id {}", sandbox.notes(act)[0].0));
    }
    sandbox.converge(&entries(false), "2 to update");
    assert!(acts.iter().all(|act| sandbox.notes(act).len() == 1));
    acts.iter().for_each(|act| sandbox.assert_gone(act));
}

#[test]
#[ignore = "needs `just interop`"]
fn a_supervisor_starts_a_dead_plugin_again_and_takes_it_along_when_killed() {
    let sandbox = Sandbox::new();
    sandbox.add_notes("shelf", "");
    let supervisor = sandbox.supervise("run");
    sandbox.on("apply --yes", &[note("memo", "text: a, act: die", "")]).exits(1);
    sandbox.ok(&format!("settle memo --id {}", sandbox.notes("shelf")[0].0));
    assert_eq!(sandbox.read("shelf.pids").lines().count(), 2);

    sandbox.write("m.yaml", stack(&[note("memo", "text: a", ""), note("stuck", "text: b, act: hang", "")]));
    let mut client = sandbox.spawn("apply --yes -f m.yaml");
    sandbox.wait_until(&mut client, |sandbox| sandbox.notes("shelf").len() == 2);
    drop(supervisor);
    client.wait().unwrap();
    sandbox.assert_gone("shelf");

    let _supervisor = sandbox.supervise("run");
    assert_has(sandbox.run("plan -f m.yaml").stdout, "outcome unknown");
    assert_eq!(sandbox.notes("shelf").len(), 2);
}

#[test]
#[ignore = "needs `just interop`"]
fn a_build_on_path_does_not_shadow_the_version_that_is_asked_for() {
    let sandbox = Sandbox::new();
    let version = |path: &str, version: &str| {
        install(
            &sandbox.path(path),
            &format!("NOTES_VERSION={version} exec {} {:?} \"$1\"", python(), source("notes")),
        )
    };
    version("bin/pulumi-resource-notes", "1.0.0");
    sandbox.add_notes("shelf", "version = \"2.0.0\"");
    let plan =
        format!("PATH={} PULUMI_HOME={} plan", sandbox.path("bin").display(), sandbox.path("home").display());
    let refusal = sandbox.on(&plan, &[note("memo", "text: a", "")]).exits(1).stdout;
    ["1.0.0", "2.0.0", "bin/pulumi-resource-notes"].iter().for_each(|wanted| assert_has(&refusal, wanted));

    version("home/plugins/resource-notes-v2.0.0/pulumi-resource-notes", "2.0.0");
    sandbox.on(&plan, &[note("memo", "text: a", "")]).exits(0);
    assert_has(sandbox.read("shelf.env"), r#""NOTES_VERSION": "2.0.0""#);
    let listed = sandbox.ok(&plan.replace(" plan", " plugins --json")).json();
    assert_eq!(
        (listed[1]["version"].as_str(), listed[1]["used_by"][0].as_str()),
        (Some("2.0.0"), Some("providers.shelf"))
    );
}

#[test]
#[ignore = "needs `just interop`"]
fn healthy_providers_are_not_blamed_for_how_they_end() {
    let sandbox = Sandbox::new();
    install(
        &sandbox.path("grumpy"),
        &format!("trap 'exit 9' INT\n{} {:?} \"$1\"\nexit 9", python(), source("notes")),
    );
    sandbox.add_notes("a", "");
    sandbox.add_notes("b", "path = \"grumpy\"");
    sandbox.append(
        "drover.toml",
        &format!(
            "[providers.c]\ntype = \"plugin\"\nname = \"notes\"\npath = {:?}",
            tool("go/pulumi-resource-notes")
        ),
    );
    let entries = ["a", "b", "c"].map(|name| note(name, "text: a", &format!("provider: {name}")));
    sandbox.on("apply --yes", &entries).exits(0);
    let log = sandbox.on("destroy -v --yes", &entries).exits(0).stderr;
    assert!(log.contains("INFO") && !log.contains("WARN") && !log.contains("ERROR"), "{log}");
    ["a", "b"].iter().for_each(|name| sandbox.assert_gone(name));

    // The compiled one has no Cancel, which is no error.
    let (host, mut request) = (Host::builder().build(), Request::named("notes"));
    request.path = Some(tool("go/pulumi-resource-notes"));
    sandbox.runtime.block_on(async {
        let provider = host.provider(request).unwrap();
        provider.start().await.unwrap();
        assert!(host.cancel(std::time::Duration::from_secs(30)).await.is_empty());
        host.close().await;
    });
}
