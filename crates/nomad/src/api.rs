//! Requests to the API, and what its errors mean.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use drover_core::{ErrorClass, Problem, ProviderError};
pub(crate) use drover_http::segment;
use drover_http::{Budget, Client, Dialect, Failure, Request, Response, Transport, base_url, credential};
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::NomadConfig;

pub(crate) struct Api {
    pub(crate) client: Client,
    /// How long a blocking query waits, which is well within the time that a request may take.
    pub(crate) wait: Duration,
    headers: Vec<(HeaderName, HeaderValue)>,
    region: Option<String>,
}

impl Api {
    pub(crate) fn new(config: &NomadConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let endpoint =
            if config.socket().is_some() { Some("http://localhost") } else { config.endpoint.as_deref() };
        let base = base_url(endpoint.unwrap_or("http://127.0.0.1:4646"), "/v1")?;
        let mut headers = Vec::new();
        if let Some(token) =
            config.token.as_ref().map(|token| token.expose().trim()).filter(|token| !token.is_empty())
        {
            headers.push((HeaderName::from_static("x-nomad-token"), credential("token", token)?));
        }
        if let Some(login) = config.http_auth.as_ref().map(|login| login.expose().trim()) {
            let login = if login.contains(':') { login.to_owned() } else { format!("{login}:") };
            headers.push((
                AUTHORIZATION,
                credential("http_auth", &format!("Basic {}", STANDARD.encode(login)))?,
            ));
        }
        let timeout = config.request_timeout.map_or(Duration::from_secs(20), |span| span.0);
        // An agent takes 100 connections from one address, and other programs may share ours.
        let budget = Budget::new(500.0, 500.0, 16);
        Ok(Self {
            client: Client::new(base, transport, NomadDialect, budget, timeout).expecting_json(),
            wait: (timeout / 2).min(Duration::from_secs(10)),
            headers,
            region: config.region.clone(),
        })
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Response, Failure> {
        let request = self.region.iter().fold(request, |request, region| request.query("region", region));
        let request =
            self.headers.iter().cloned().fold(request, |request, (name, value)| request.header(name, value));
        let request = if request.has_query("wait") { request.long_poll() } else { request };
        self.client.call(&request).await
    }

    /// One object, or `None` if Nomad says that there is none.
    pub(crate) async fn find(&self, request: Request) -> Result<Option<Value>, ProviderError> {
        match self.call(request).await {
            Ok(reply) => Some(reply.json()).filter(Value::is_object).map(Some).ok_or_else(foreign_reply),
            Err(failure) if failure.error.class == ErrorClass::NotFound => Ok(None),
            Err(failure) => Err(failure.error),
        }
    }

    /// As [`Api::find`], decoded.
    pub(crate) async fn object<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<Option<T>, ProviderError> {
        self.find(request).await?.map(decode).transpose()
    }

    /// As [`Api::list`], decoded.
    pub(crate) async fn rows<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(Vec<T>, u64), ProviderError> {
        let (rows, index) = self.list(request).await?;
        Ok((rows.into_iter().map(decode).collect::<Result<_, _>>()?, index))
    }

    /// A whole list, and the index to wait for a change from.
    pub(crate) async fn list(&self, request: Request) -> Result<(Vec<Value>, u64), ProviderError> {
        let reply = self.call(request).await?;
        // Nomad pages only when it is asked to, and it is not.
        if reply.header("x-nomad-nexttoken").is_some_and(|token| !token.is_empty()) {
            let cause = "the reply is only one page of a list; check `endpoint`, and any proxy before it";
            return Err(ProviderError::new(ErrorClass::Unavailable, cause));
        }
        match (reply.json(), index(&reply)) {
            (Value::Array(rows), Some(index)) => Ok((rows, index)),
            (Value::Null, Some(index)) if reply.body.starts_with(b"null") => Ok((Vec::new(), index)),
            _ => Err(foreign_reply()),
        }
    }
}

pub(crate) fn index(reply: &Response) -> Option<u64> {
    reply.header("x-nomad-index")?.parse().ok()
}

fn decode<T: DeserializeOwned>(value: Value) -> Result<T, ProviderError> {
    serde_json::from_value(value).map_err(|error| {
        ProviderError::new(ErrorClass::Unavailable, format!("Nomad's reply cannot be read: {error}"))
    })
}

fn foreign_reply() -> ProviderError {
    ProviderError::new(ErrorClass::Unavailable, "the reply is not Nomad's; check `endpoint`")
}

/// The entries of a map, which may be null for none, in order.
pub(crate) fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

struct NomadDialect;

impl Dialect for NomadDialect {
    /// Errors are plain text, and many permanent ones are a 500.
    fn error(&self, response: &Response) -> ProviderError {
        let body = String::from_utf8_lossy(&response.body[..response.body.len().min(300)]);
        // A proxy's page says nothing about a node or a job.
        let said = if response.is_html() { "" } else { body.trim() };
        let status = response.status.as_u16();
        let absent =
            ["node", "plugin", "job", "alloc"].iter().any(|what| said.contains(&format!("{what} not found")));
        let (class, advice) = match status {
            401 | 403 => (ErrorClass::Denied, "; check `token`, and `drover doctor` for what it may do"),
            429 => (ErrorClass::Throttled, ""),
            404 | 500 if absent => (ErrorClass::NotFound, ""),
            500 if said.contains("No cluster leader") => (ErrorClass::Unavailable, ""),
            500 if said.contains("No path to region") => (ErrorClass::Rejected, "; check `region`"),
            500.. => (ErrorClass::OutcomeUnknown, ""),
            _ => (ErrorClass::Rejected, ""),
        };
        ProviderError::new(
            class,
            format!("{} ({status}){advice}", if said.is_empty() { &response.reason } else { said }),
        )
    }

    fn trust_advice(&self) -> &'static str {
        "set `ca_file` to the cluster's authority, and `tls_server_name` to `server.REGION.nomad`"
    }
}
