//! Budget, deadline and retries around a transport.

use std::{sync::Arc, time::Duration};

use drover_core::{ErrorClass, Problem, ProviderError, Quota, Usage};
use http::{HeaderValue, StatusCode};
use tokio::time::Instant;

use crate::{Budget, Request, Response, Transport, TransportError, delay, trace};

/// How one API reports errors and quota.
pub trait Dialect: Send + Sync + 'static {
    /// Sorts a reply whose status is not a success, as if the request had been a write.
    fn error(&self, response: &Response) -> ProviderError;

    /// What the reply says is left of the quota.
    fn quota(&self, _response: &Response) -> Option<Quota> {
        None
    }

    /// What to tell someone whose server's certificate is not trusted.
    fn trust_advice(&self) -> &'static str {
        "check `endpoint`, and this host's certificate authorities"
    }
}

/// A request that did not succeed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Failure {
    /// The cause and its class.
    pub error: ProviderError,
    /// The reply's status, if there was a reply.
    pub status: Option<StatusCode>,
}

impl From<Failure> for ProviderError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<ProviderError> for Failure {
    fn from(error: ProviderError) -> Self {
        Self { error, status: None }
    }
}

/// Checks an endpoint, and ends it with `api_path` unless it already does.
pub fn base_url(endpoint: &str, api_path: &str) -> Result<String, Problem> {
    let mut url = url::Url::parse(endpoint.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
        .ok_or_else(|| {
            Problem::new("endpoint", "`endpoint` is not a URL", "start it with `https://` and a host name")
        })?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Problem::new(
            "endpoint",
            "`endpoint` holds credentials",
            "give them under their own keys",
        ));
    }
    url.set_query(None);
    url.set_fragment(None);
    let base = url.as_str().trim_end_matches('/');
    Ok(if base.ends_with(api_path) { base.to_owned() } else { format!("{base}{api_path}") })
}

/// A header value that holds the credential configured under `key`.
pub fn credential(key: &str, value: &str) -> Result<HeaderValue, Problem> {
    let mut value = HeaderValue::from_str(value).ok().filter(|_| value.is_ascii()).ok_or_else(|| {
        Problem::new(key, format!("`{key}` holds a line break or another stray character"), "copy it again")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// The client of one account. All its requests draw on one [`Budget`].
pub struct Client {
    pub(crate) base: String,
    transport: Arc<dyn Transport>,
    dialect: Box<dyn Dialect>,
    budget: Budget,
    timeout: Duration,
    expects_json: bool,
}

impl Client {
    const READ_TRIES: u32 = 4;
    /// Each try waits for the bucket, so this only ends a run that other tools starve for good.
    const THROTTLED_TRIES: u32 = 60;

    /// A client for the API at `base`, which gives each request `timeout` to be answered.
    pub fn new(
        base: String,
        transport: Arc<dyn Transport>,
        dialect: impl Dialect,
        mut budget: Budget,
        timeout: Duration,
    ) -> Self {
        budget.api.clone_from(&base);
        Self { base, transport, dialect: Box::new(dialect), budget, timeout, expects_json: false }
    }

    /// Makes a reply that is not whole JSON a failure. Only a write may be answered with no body.
    #[must_use]
    pub fn expecting_json(mut self) -> Self {
        self.expects_json = true;
        self
    }

    /// Its requests so far, and its quota.
    pub fn usage(&self) -> Usage {
        self.budget.usage()
    }

    /// Sends `request` and returns a successful reply.
    ///
    /// A read is repeated after a passing fault. A write is repeated only after being throttled,
    /// when it certainly changed nothing.
    pub async fn call(&self, request: &Request) -> Result<Response, Failure> {
        let (mut faults, mut throttles) = (0, 0);
        let began = Instant::now();
        let mut retrying = None;
        loop {
            let mut failure = match self.attempt(request).await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            if request.is_read() && failure.error.class == ErrorClass::OutcomeUnknown {
                failure.error.class = ErrorClass::Unavailable;
            }
            // Above 504 are Proxmox's codes for a dead node, which takes seconds to fail each time.
            let passing = failure.status.is_none_or(|status| status.as_u16() <= 504);
            let reason = match failure.status {
                Some(status) => format!("{}, which answers {status} and is tried again", self.base),
                None => format!("{}, which gave no answer and is tried again", self.base),
            };
            retrying.replace(delay(reason, began.elapsed()));
            match failure.error.class {
                ErrorClass::Throttled if throttles < Self::THROTTLED_TRIES => throttles += 1,
                ErrorClass::Unavailable if request.is_read() && passing && faults + 1 < Self::READ_TRIES => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(100..200) << faults)).await;
                    faults += 1;
                }
                _ => return Err(failure),
            }
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Response, Failure> {
        let (method, target) = (&request.method, trace::target(request));
        let wire = request
            .build(&self.base)
            .map_err(|error| ProviderError::rejected(format!("{target}: {error}")))?;
        let permit = self.budget.acquire(request.priority).await;
        tracing::trace!("{method} {}{target} {}", self.base, trace::request_body(&request.body));
        let began = Instant::now();
        let _delay =
            (!request.is_long_poll).then(|| delay(format_args!("{} to answer", self.base), Duration::ZERO));
        let response: Response = tokio::time::timeout(self.timeout, self.transport.send(wire))
            .await
            .unwrap_or_else(|_| Err(TransportError::Broken(format!("no answer within {:?}", self.timeout))))
            .map_err(|error| self.explain(error))
            .inspect_err(|error| {
                permit.failed(false);
                tracing::debug!("{method} {}{target} failed: {error}", self.base);
            })?
            .into();
        let (status, millis) = (response.status.as_u16(), began.elapsed().as_millis());
        tracing::debug!("{method} {}{target} -> {status} in {millis} ms", self.base);
        tracing::trace!("{method} {}{target} <- {}", self.base, trace::response_body(&response));
        if let Some(quota) = self.dialect.quota(&response) {
            permit.observe(quota);
        }
        let Some(error) = self.error_in(request, &response) else { return Ok(response) };
        permit.failed(error.class == ErrorClass::Throttled);
        Err(Failure { error, status: Some(response.status) })
    }

    /// Why `response` is no success, if it is not.
    fn error_in(&self, request: &Request, response: &Response) -> Option<ProviderError> {
        let base = &self.base;
        if response.status.is_success() {
            let is_bodiless_write = !request.is_read() && response.body.trim_ascii().is_empty();
            if !self.expects_json || is_bodiless_write {
                return None;
            }
            // The request may have been carried out, whatever became of its reply.
            let defect = response.json_defect()?;
            let message =
                format!("the reply from {base} is {defect}; check `endpoint`, and any proxy on the way");
            return Some(ProviderError::new(ErrorClass::OutcomeUnknown, message));
        }
        if response.status.is_redirection()
            && let Some(to) = response.header("location")
        {
            return Some(ProviderError::rejected(format!("{base} redirects to {to}; correct `endpoint`")));
        }
        let mut error = self.dialect.error(response);
        if (response.is_html() || response.body.starts_with(b"{"))
            && self.expects_json
            && let Some(defect) = response.json_defect()
        {
            error.message += &format!("; the reply is {defect}");
        }
        Some(error)
    }

    fn explain(&self, error: TransportError) -> ProviderError {
        let base = &self.base;
        match error {
            TransportError::NotSent(cause) => ProviderError::new(
                ErrorClass::Unavailable,
                format!("cannot connect to {base}: {cause}; check `endpoint` and the network"),
            ),
            TransportError::Untrusted(cause) => ProviderError::new(
                ErrorClass::Denied,
                format!("the certificate of {base} is not trusted: {cause}; {}", self.dialect.trust_advice()),
            ),
            TransportError::Unwelcome(cause) => ProviderError::new(
                ErrorClass::Denied,
                format!(
                    "{base} wants a client certificate that it trusts: {cause}; check `cert_file` and `key_file`"
                ),
            ),
            TransportError::Broken(cause) => {
                ProviderError::new(ErrorClass::OutcomeUnknown, format!("no reply from {base}: {cause}"))
            }
        }
    }
}
