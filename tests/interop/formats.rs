//! The OpenAPI document, the replies and the metrics, as others' parsers read them.

use serde_json::json;

use super::{python, succeed};
use crate::support::*;

#[test]
#[ignore = "needs Python packages: run `just interop`"]
fn the_openapi_document_is_valid_the_replies_fit_it_and_the_metrics_parse() {
    let sandbox = Sandbox::with(|options| options.preload = 1);
    sandbox.configure_api("");
    let supervisor = sandbox.supervise("run");
    let saved = supervisor
        .post("/v1/plans", &json!({"manifest": {"sources": [{"name": "shop.yaml", "text": hybrid()}]}}))
        .1;
    let apply = supervisor.post("/v1/applies", &saved).1;
    supervisor.await_apply("succeeded");
    sandbox.office.order(json!({"do": "edit", "vmid": 101, "config": {"hostname": "other"}}));
    let mut replies =
        vec![json!(["post", "/v1/plans", "200", saved]), json!(["post", "/v1/applies", "202", apply])];
    replies.push(json!(["post", "/v1/doctor", "200", supervisor.post("/v1/doctor", &json!({})).1]));
    replies.push(json!([
        "post",
        "/v1/plans",
        "default",
        supervisor.post("/v1/plans", &json!({"manifest": {}})).1
    ]));
    for path in [
        "/v1/resources?refresh=true",
        "/v1/export",
        "/v1/status",
        "/v1/applies",
        "/v1/operations",
        "/healthz",
    ] {
        replies.push(json!(["get", path.split('?').next(), "200", supervisor.get(path)]));
    }
    let text = |path: &str| supervisor.request(&format!("GET {path}")).send().unwrap().text().unwrap();
    let events = text(&format!("/v1/applies/{}/events", apply["id"].as_str().unwrap()));
    sandbox.write("seen.json", json!({"document": supervisor.get("/v1/openapi.json"), "replies": replies, "events": events, "metrics": text("/metrics")}).to_string());
    assert_has(succeed(python("check_formats.py").arg(sandbox.path("seen.json"))).stdout, "10 replies");
}
