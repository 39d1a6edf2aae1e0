//! The bodies that only the API has.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use drover_actors::{Bundle, Diagnostics, Error, Plan, PlanOptions, Release};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The header that names the providers whose part of a list is stale or missing.
pub(crate) const STALE_PROVIDERS: &str = "drover-stale-providers";

/// The type of the last server-sent event of a supervisor that fails. Its data is a [`Refusal`].
pub(crate) const FATAL: &str = "fatal";

/// What to plan: a `manifest`, or a `release`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlanRequest {
    /// The manifest, with all that it names.
    pub manifest: Option<Bundle>,
    /// What else is asked of the manifest's plan.
    pub options: PlanOptions,
    /// What to stop managing.
    pub release: Option<Release>,
}

/// A plan that can be applied, as `plan --out` saves it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SavedPlan {
    /// The version of this format.
    pub format: u32,
    /// The plan, for reading. An apply does not need it, and is refused if it differs from the sealed part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// The plan under the store's key, which is what is applied.
    pub sealed: String,
}

/// Something that has kept a supervisor waiting for more than a few seconds.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Delay {
    /// What it waits for.
    pub reason: String,
    /// For how long it has.
    pub seconds: u64,
}

impl Delay {
    /// A wait for `reason` that has lasted `seconds`.
    pub fn new(reason: String, seconds: u64) -> Self {
        Self { reason, seconds }
    }
}

/// What an apply may do.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Leave {
    /// Whether it may delete or replace a machine or a volume.
    pub(crate) allow_destroy: bool,
}

/// Why a request was not served.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// The cause and, where there is one, the remedy.
    pub(crate) error: String,
    /// What is wrong with the manifest, place by place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) diagnostics: Option<Diagnostics>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string(), diagnostics: None }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Refused(diagnostics) => {
                return Self {
                    diagnostics: Some(diagnostics.clone()),
                    ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, &error)
                };
            }
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Stale(_) | Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Provider { .. } => StatusCode::BAD_GATEWAY,
            Error::Stopped(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}
