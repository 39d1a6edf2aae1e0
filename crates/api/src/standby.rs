//! What a supervisor answers while it does not lead.

use axum::{Json, Router, http::StatusCode, routing::get};
use tokio::sync::watch;

use crate::{metrics, probes::Probe, wire::Refusal};

/// It is healthy, and never ready, so that a load balancer sends callers to the leader.
pub(crate) fn router(reason: watch::Receiver<String>) -> Router {
    let why = move || format!("this supervisor is standing by: {}", *reason.borrow());
    let again = why.clone();
    Router::new()
        .route("/healthz", get(async || Json(Probe::of(Vec::new(), Vec::new()))))
        .route(
            "/readyz",
            get(async move || (StatusCode::SERVICE_UNAVAILABLE, Json(Probe::of(vec![why()], Vec::new())))),
        )
        .route("/metrics", get(metrics::serve_standby))
        .fallback(async move || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, again()))
}
