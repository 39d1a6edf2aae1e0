//! Requests to the API, and what its errors mean.

use std::{sync::Arc, time::Duration};

use drover_core::{ErrorClass, Problem, ProviderError, Quota};
use drover_http::{
    Budget, Client, Dialect, Failure, Memo, Request, Response, Transport, base_url, credential,
};
use http::{HeaderValue, header::AUTHORIZATION};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::HetznerConfig;

pub(crate) struct Api {
    pub(crate) client: Client,
    authorization: HeaderValue,
    memo: Memo,
}

impl Api {
    pub(crate) fn new(config: &HetznerConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let token = config.token.expose().trim();
        if token.is_empty() {
            return Err(Problem::new(
                "token",
                "`token` is empty",
                "make one under Security in the project's console",
            ));
        }
        let base = base_url(config.endpoint.as_deref().unwrap_or("https://api.hetzner.cloud"), "/v1")?;
        // The usual quota, until the first reply gives the real one.
        let budget = Budget::new(1.0, 3600.0, config.max_concurrent_requests.unwrap_or(32) as usize);
        let timeout = config.request_timeout.map_or(Duration::from_secs(30), |span| span.0);
        let authorization = credential("token", &format!("Bearer {token}"))?;
        Ok(Self {
            client: Client::new(base, transport, HetznerDialect, budget, timeout).expecting_json(),
            authorization,
            memo: Memo::default(),
        })
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Value, ProviderError> {
        Ok(self.attempt(request).await?)
    }

    /// A read whose answer others who ask at about the same time share.
    pub(crate) async fn shared(&self, request: Request) -> Result<Arc<Value>, ProviderError> {
        self.memo.get(request.target(), self.call(request)).await
    }

    /// The entry of one of the API's catalogues, such as `server_types`, with this name or ID.
    pub(crate) async fn entry(
        &self,
        catalogue: &str,
        reference: &str,
        architecture: Option<&str>,
    ) -> Result<Value, ProviderError> {
        let singular = catalogue.trim_end_matches('s');
        let found = if reference.parse::<u64>().is_ok() {
            self.shared(Request::get(format!("/{catalogue}/{reference}")))
                .await
                .map(|reply| reply[singular].clone())
        } else {
            let mut request = Request::get(format!("/{catalogue}")).query("name", reference);
            if let Some(architecture) = architecture {
                request = request.query("architecture", architecture).query("include_deprecated", true);
            }
            self.shared(request).await.map(|reply| reply[catalogue][0].clone())
        };
        match found {
            Ok(entry) if !entry.is_null() => Ok(entry),
            Err(error) if error.class != ErrorClass::NotFound => Err(error),
            _ => Err(ProviderError::rejected(format!(
                "Hetzner has no {} `{reference}`",
                singular.replace('_', " ")
            ))),
        }
    }

    /// As [`Api::call`], for a caller that needs the status of a failure.
    pub(crate) async fn attempt(&self, request: Request) -> Result<Value, Failure> {
        let response = self.client.call(&request.header(AUTHORIZATION, self.authorization.clone())).await?;
        Ok(crate::reply::parse(&response.body))
    }
}

/// Reads part of a reply. One that has not the documented shape proves nothing.
pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, ProviderError> {
    T::deserialize(value).map_err(|error| {
        let cause = if value.is_null() { "a field is missing".to_owned() } else { error.to_string() };
        ProviderError::new(
            ErrorClass::Unavailable,
            format!("the reply is not Hetzner's ({cause}); check `endpoint`"),
        )
    })
}

/// The class of an error code, and advice where there is some.
pub(crate) fn classify(code: &str) -> Option<(ErrorClass, &'static str)> {
    Some(match code {
        "rate_limit_exceeded" => (ErrorClass::Throttled, ""),
        "conflict" | "locked" => (ErrorClass::Busy, ""),
        "unavailable" | "maintenance" | "server_not_stopped" | "resource_in_use" => {
            (ErrorClass::Unavailable, "")
        }
        // It is not as it was read. The next read shows how it is.
        "server_already_attached"
        | "server_not_attached_to_network"
        | "firewall_already_applied"
        | "firewall_resource_not_found"
        | "target_already_defined"
        | "volume_already_attached"
        | "load_balancer_already_attached"
        | "must_be_unassigned"
        | "floating_ip_assigned" => (ErrorClass::NotFound, ""),
        "bad_gateway" | "timeout" | "server_error" | "service_error" | "unknown_error" => {
            (ErrorClass::OutcomeUnknown, "")
        }
        "resource_unavailable" | "placement_error" | "no_space_left_in_location" => {
            (ErrorClass::NoCapacity, "; try later, or another type or location")
        }
        "resource_limit_exceeded" => (ErrorClass::Rejected, "; free some, or ask Hetzner for a higher limit"),
        "uniqueness_error" => (ErrorClass::Taken, "; what has it is not this stack's, and is left alone"),
        "not_found" => (ErrorClass::NotFound, ""),
        "unauthorized" => (ErrorClass::Denied, "; the token was refused, so check `token`"),
        "forbidden" | "token_readonly" => {
            (ErrorClass::Denied, "; changes need a token with Read & Write permission")
        }
        _ => return None,
    })
}

struct HetznerDialect;

impl Dialect for HetznerDialect {
    fn error(&self, response: &Response) -> ProviderError {
        let (body, status) = (response.json(), response.status.as_u16());
        let error = &body["error"];
        let code = error["code"].as_str();
        // Only Hetzner's own `not_found` says that something is gone; a proxy's 404 does not.
        let (class, advice) = code.and_then(classify).unwrap_or(match status {
            401 | 403 => (ErrorClass::Denied, "; check `token`"),
            429 => (ErrorClass::Throttled, ""),
            404 if code.is_none() => (ErrorClass::Rejected, "; check `endpoint`"),
            500.. => (ErrorClass::OutcomeUnknown, ""),
            _ => (ErrorClass::Rejected, ""),
        });
        let mut message = error["message"].as_str().unwrap_or(&response.reason).to_owned();
        for detail in ["fields", "limits"].iter().filter_map(|key| error["details"][key].as_array()).flatten()
        {
            let texts =
                [&detail["name"]].into_iter().chain(detail["messages"].as_array().into_iter().flatten());
            message += &format!(" [{}]", texts.filter_map(Value::as_str).collect::<Vec<_>>().join(": "));
        }
        let request =
            response.header("x-correlation-id").map(|id| format!(", request {id}")).unwrap_or_default();
        ProviderError::new(
            class,
            format!("{message} ({status} {}{request}){advice}", code.unwrap_or("error")),
        )
    }

    fn quota(&self, response: &Response) -> Option<Quota> {
        let number = |name| response.header(name)?.trim().parse().ok();
        Some(Quota::new(number("ratelimit-limit")?, number("ratelimit-remaining")?))
    }
}
