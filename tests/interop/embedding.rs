//! A crate outside the workspace.

use std::{fs, path::Path, process::Command};

use super::{succeed, tool};
use crate::support::assert_has;

#[test]
#[ignore = "needs git, and compiles: run `just interop`"]
fn another_crate_embeds_the_actors_through_a_git_dependency() {
    let (workspace, folder) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), tempfile::tempdir().unwrap());
    let (repository, own) = (folder.path().join("drover"), folder.path().join("own"));
    [&repository, &own.join("src")].iter().for_each(|path| fs::create_dir_all(path).unwrap());
    succeed(
        Command::new("cp")
            .arg("-r")
            .args(["Cargo.toml", "crates", "bins"])
            .arg(&repository)
            .current_dir(&workspace),
    );
    for line in [
        "init",
        "add .",
        "-c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -m all",
    ] {
        succeed(Command::new("git").args(line.split(' ')).current_dir(&repository));
    }
    let git = format!("{{ git = \"file://{}\" }}", repository.display());
    let manifest = format!(
        "[package]\nname = \"own\"\nedition = \"2024\"\n[profile.dev]\ndebug = false\n[dependencies]\n\
         drover-actors = {git}\ndrover-core = {git}\nschemars = \"1\"\nserde = \"1\"\nserde_json = \"1\"\n\
         tokio = {{ version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }}\n"
    );
    fs::write(own.join("Cargo.toml"), manifest).unwrap();
    fs::copy(workspace.join("Cargo.lock"), own.join("Cargo.lock")).unwrap();
    fs::copy(workspace.join("crates/actors/examples/own_provider.rs"), own.join("src/main.rs")).unwrap();
    // Beside the tools, where most of what it needs is built already.
    let output =
        succeed(Command::new(env!("CARGO")).arg("run").env("CARGO_TARGET_DIR", tool("..")).current_dir(&own));
    assert_has(output.stdout, "1 to delete");
}
