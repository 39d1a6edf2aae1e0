//! Whether the credentials can do their job, and whether the nodes are up.

use drover_core::{Check, Verdict};
use drover_http::{Request, Trust};
use serde_json::Value;
use tokio::time::Instant;

use crate::api::Api;

/// What an apply needs, each with the tree of paths on which it counts. A pool's grants pass to its members.
const TO_WRITE: [(&str, &str); 10] = [
    ("VM.Allocate", "/vms"),
    ("VM.PowerMgmt", "/vms"),
    ("VM.Config.CPU", "/vms"),
    ("VM.Config.Memory", "/vms"),
    ("VM.Config.Disk", "/vms"),
    ("VM.Config.Network", "/vms"),
    ("VM.Config.Options", "/vms"),
    ("Datastore.AllocateSpace", "/storage"),
    ("Datastore.Audit", "/storage"),
    ("SDN.Use", "/sdn"),
];

/// What VMs and clones need besides.
const TO_CLONE: [&str; 4] = ["VM.Clone", "VM.Config.Cloudinit", "VM.Config.CDROM", "VM.Config.HWType"];

const HOW_TO_GRANT: &str =
    "grant a role that has it to the user and, with privilege separation, to its token";

pub(crate) async fn diagnose(api: &Api, trust: &Trust) -> Vec<Check> {
    let began = Instant::now();
    let version = api.call(Request::get("/version")).await;
    let mut checks = api.client.contact(trust, began.elapsed(), version.as_ref().err());
    let Ok(version) = version else { return checks };
    let version = version["version"].as_str().unwrap_or("of no known version");
    checks.push(match version.split('.').next() {
        Some("8" | "9") => Check::new("version", Verdict::Ok, format!("Proxmox VE {version}")),
        _ => Check::new("version", Verdict::Warning, format!("Proxmox VE {version}; Drover knows 8 and 9")),
    });
    checks.push(match api.get("/access/permissions").await {
        Ok(granted) => permissions(&granted),
        Err(error) => Check::new("permissions", Verdict::Warning, format!("they cannot be read: {error}")),
    });
    checks.push(match api.rows(Request::get("/nodes")).await {
        Ok(rows) => nodes(&rows),
        Err(error) => Check::new("nodes", Verdict::Failed, error),
    });
    checks
}

/// The paths under `tree` on which `privilege` is granted. Its presence is the grant.
pub(crate) fn granted_on<'a>(granted: &'a Value, privilege: &str, tree: &str) -> Vec<&'a str> {
    let counts = |path: &str| path == "/" || path.starts_with(tree) || path.starts_with("/pool");
    let paths = granted.as_object().into_iter().flatten();
    paths
        .filter(|(path, held)| counts(path) && held.get(privilege).is_some())
        .map(|(path, _)| path.as_str())
        .collect()
}

pub(crate) fn blindness() -> String {
    format!("the credentials lack VM.Audit, and so see no guest; {HOW_TO_GRANT}")
}

fn permissions(granted: &Value) -> Check {
    let sight = granted_on(granted, "VM.Audit", "/vms");
    let lacking = TO_WRITE.iter().filter(|(privilege, tree)| granted_on(granted, privilege, tree).is_empty());
    let lacking: Vec<&str> = lacking.map(|(privilege, _)| *privilege).collect();
    let mut findings = Vec::new();
    if sight.is_empty() {
        findings.push(blindness());
    } else if !sight.iter().any(|path| ["/", "/vms"].contains(path)) {
        findings.push(format!(
            "VM.Audit is granted only on {}, so other guests stay unseen",
            sight[..sight.len().min(5)].join(", ")
        ));
    }
    if !lacking.is_empty() {
        findings.push(format!("applying also needs {}", lacking.join(", ")));
    }
    let lacks = |privilege: &&str| granted_on(granted, privilege, "/vms").is_empty();
    let mut for_vms: Vec<&str> = TO_CLONE.into_iter().filter(lacks).collect();
    if ["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted", "VM.Monitor"].iter().all(lacks) {
        for_vms.push("VM.GuestAgent.Audit (VM.Monitor on version 8)");
    }
    if !for_vms.is_empty() {
        findings.push(format!("VMs and clones need {}", for_vms.join(", ")));
    }
    match (sight.is_empty(), findings.is_empty()) {
        (_, true) => Check::new("permissions", Verdict::Ok, "all that an apply needs"),
        (true, _) => Check::new("permissions", Verdict::Failed, findings.join("; ")),
        (false, _) => Check::new("permissions", Verdict::Warning, findings.join("; ")),
    }
}

fn nodes(rows: &[Value]) -> Check {
    let down: Vec<&str> =
        rows.iter().filter(|row| row["status"] != "online").filter_map(|row| row["node"].as_str()).collect();
    if down.is_empty() {
        return Check::new("nodes", Verdict::Ok, format!("{} online", rows.len()));
    }
    Check::new(
        "nodes",
        Verdict::Warning,
        format!("not online: {}; their guests show as unreachable", down.join(", ")),
    )
}
