//! The steps of `docs/terraform.md`, with OpenTofu and Hetzner's own provider.

use serde_json::json;

use super::{opentofu::OpenTofu, succeed, tool};
use crate::support::*;

#[test]
#[ignore = "needs OpenTofu and Hetzner's provider: run `just interop`"]
fn what_opentofu_made_is_exported_and_adopted_with_no_replacement() {
    let sandbox = Sandbox::with_task_time(std::time::Duration::from_millis(20));
    let token = "t".repeat(64);
    sandbox.cloud.order(json!({"do": "token", "token": token}));
    sandbox.write("drover.toml", sandbox.read("drover.toml").replacen(TOKEN, &token, 1));
    sandbox.write("tf/stack.tf", include_str!("stack.tf"));
    sandbox.write("tf/deploy.pub", KEY_A);
    let program = OpenTofu::new(&tool(""), &sandbox.path("tf"), sandbox.cloud_server.url(), &token);
    let tofu = |line: &str| succeed(&mut program.command(line)).stdout;
    tofu("init -no-color");
    assert_has(tofu("apply -auto-approve -no-color"), "7 added");
    tofu("plan -detailed-exitcode -no-color");

    let export = sandbox.ok("export --unmanaged --provider cloud --stack shop").stdout;
    assert!(
        ["${backend.id}", "${guard.id}", "${data.id}"].iter().all(|reference| export.contains(reference)),
        "{export}"
    );
    sandbox.write("shop.yaml", &export);
    let plan = sandbox.ok("plan -f shop.yaml --json").json();
    let actions: Vec<_> =
        plan["changes"].as_array().unwrap().iter().map(|change| &change["action"]).collect();
    assert_eq!(actions, ["adopt"; 6]);
    let before = sandbox.cloud.machines();
    sandbox.cloud.order(json!({"do": "reset_requests"}));
    sandbox.ok("apply -f shop.yaml --yes");
    assert!(sandbox.writes().len() == 6 && sandbox.writes().iter().all(|write| write.starts_with("PUT")));
    assert_has(tofu("plan -no-color"), "\"drover/mark\"    = \"2\" -> null");
    let tracked = tofu("state list");
    tofu(&format!("state rm {}", tracked.split_whitespace().collect::<Vec<_>>().join(" ")));

    // What cannot be read back may be written in by hand.
    let completed = export.replace(
        "      server_type:",
        "      ssh_keys: ${deploy.id}\n      user_data: \"#cloud-config\"\n      server_type:",
    );
    assert_ne!(completed, export);
    sandbox.write("shop.yaml", completed);
    sandbox.ok("plan -f shop.yaml --detailed-exitcode");
    assert_eq!(
        sandbox.cloud.machines().iter().map(|server| &server["id"]).collect::<Vec<_>>(),
        [&before[0]["id"], &before[1]["id"]]
    );
    assert_has(sandbox.ok("destroy -f shop.yaml --yes").stdout, "6 deleted");
}
