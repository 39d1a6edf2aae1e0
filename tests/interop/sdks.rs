//! The providers' usual Python clients, against our simulators and what Drover made there.

use super::{python, succeed};
use crate::support::*;

fn after_drover(script: &str, url: impl Fn(&Sandbox) -> &str) {
    let sandbox = Sandbox::with_task_time(std::time::Duration::from_millis(20));
    sandbox.write("hybrid.yaml", WHOLE);
    sandbox.ok("apply -f hybrid.yaml --yes");
    let said = succeed(python(script).arg(url(&sandbox)).arg(TOKEN).arg(sandbox.path("ca.pem")));
    assert_has(said.stdout, "lifecycle complete");
    sandbox.ok("plan -f hybrid.yaml --detailed-exitcode");
    assert_eq!(sandbox.ok("ls --unmanaged --json").json(), serde_json::json!([]));
}

#[test]
#[ignore = "needs Python packages: run `just interop`"]
fn hetzners_sdk_sees_what_drover_made_and_runs_a_lifecycle() {
    after_drover("use_hcloud.py", |sandbox| sandbox.cloud_server.url());
}

#[test]
#[ignore = "needs Python packages: run `just interop`"]
fn proxmoxer_sees_what_drover_made_and_runs_a_lifecycle() {
    after_drover("use_proxmoxer.py", |sandbox| sandbox.office_server.url());
}
