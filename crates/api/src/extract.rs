//! Reads queries and bodies, within limits, and refuses in the API's own form.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequestParts, Request},
    http::{StatusCode, header, request::Parts},
};
use serde::de::DeserializeOwned;

use crate::wire::Refusal;

/// Room for the largest manifest with the files that it names.
pub(crate) const MAX_BODY: usize = 32 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);

/// A request's query.
pub(crate) struct Query<T>(pub(crate) T);

pub(crate) fn query<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    serde_urlencoded::from_str(text)
        .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, format!("the query cannot be used: {error}")))
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        query(parts.uri.query().unwrap_or_default()).map(Self)
    }
}

pub(crate) async fn body(request: Request, limit: usize) -> Result<Bytes, Refusal> {
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is cut off, or passes the limit of {limit} bytes"),
        )
    };
    let announced = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if announced.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), limit)).await;
    read.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within a minute"))?
        .map_err(|_| too_large())
}
