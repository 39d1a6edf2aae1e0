//! Whether the token can do its job.

use drover_core::{Check, ErrorClass, Verdict};
use drover_http::{Request, Trust};
use http::Method;
use serde_json::json;
use tokio::time::Instant;

use crate::api::Api;

/// The greatest ID that the API allows, which no key has.
const NO_SUCH_ID: i64 = (1 << 53) - 1;

pub(crate) async fn diagnose(api: &Api, trust: &Trust) -> Vec<Check> {
    let began = Instant::now();
    let failure = api.attempt(Request::get("/locations").query("per_page", 1)).await.err();
    let mut checks = api.client.contact(trust, began.elapsed(), failure.as_ref());
    if failure.is_some() {
        return checks;
    }
    // No route tells a token's permission. This write names no field and no key, so it changes nothing.
    let probe = api.call(Request::new(Method::PUT, format!("/ssh_keys/{NO_SUCH_ID}")).json(json!({}))).await;
    let (verdict, detail) = match probe.err().filter(|error| error.class != ErrorClass::NotFound) {
        None => (Verdict::Ok, "Read & Write".to_owned()),
        Some(error) if error.class == ErrorClass::Denied => (
            Verdict::Warning,
            "the token is read-only: it can list, plan and export, and applying needs one with Read & Write"
                .to_owned(),
        ),
        Some(error) => (Verdict::Warning, format!("cannot tell whether the token may write: {error}")),
    };
    checks.push(Check::new("permissions", verdict, detail));
    checks
}
