//! Whether the token can do its job.

use drover_core::{Check, ErrorClass, ProviderError, Verdict};
use drover_http::{Request, Trust};
use http::Method;
use serde_json::json;
use tokio::time::Instant;

use crate::api::Api;

/// No node has this ID.
const NO_NODE: &str = "00000000-0000-0000-0000-000000000000";

pub(crate) async fn diagnose(api: &Api, trust: &Trust) -> Vec<Check> {
    let began = Instant::now();
    let nodes = api.call(Request::get("/nodes").query("per_page", 1)).await;
    let mut checks = api.client.contact(trust, began.elapsed(), nodes.as_ref().err());
    if nodes.is_err() {
        return checks;
    }
    let write = Request::new(Method::POST, format!("/node/{NO_NODE}/eligibility"))
        .json(json!({"Eligibility": "eligible"}));
    let needs = [
        (api.call(write).await.map(drop).map_err(Into::into), "`node { policy = \"write\" }` to drain"),
        (
            api.call(Request::get("/plugins").query("type", "csi")).await.map(drop).map_err(Into::into),
            "`plugin { policy = \"read\" }`",
        ),
        (check_sight(api).await, "`namespace \"*\" { policy = \"read\" }` to see work"),
    ];
    let denied = |outcome: &Result<(), ProviderError>| {
        outcome.as_ref().is_err_and(|error| error.class == ErrorClass::Denied)
    };
    let lacking: Vec<&str> =
        needs.iter().filter(|(outcome, _)| denied(outcome)).map(|(_, rule)| *rule).collect();
    checks.push(if lacking.is_empty() {
        Check::new(
            "permissions",
            Verdict::Ok,
            "all that pools and waits need, if the token reads every namespace",
        )
    } else {
        Check::new(
            "permissions",
            Verdict::Warning,
            format!("the token's policy lacks {}", lacking.join(", ")),
        )
    });
    checks
}

/// Work in a namespace that the token cannot read is left out of lists without a word, which makes a
/// busy node look empty. That shows only when it can read none.
pub(crate) async fn check_sight(api: &Api) -> Result<(), ProviderError> {
    if api.list(Request::get("/namespaces")).await?.0.is_empty() {
        let cause = "the token reads no namespace, and so sees no work; grant it `namespace \"*\" { policy = \"read\" }`";
        return Err(ProviderError::new(ErrorClass::Denied, cause));
    }
    Ok(())
}
