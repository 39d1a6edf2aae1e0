//! Requests and replies, whole and in memory.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{Priority, USER_AGENT};

/// A request to a path under a client's base URL.
#[derive(Clone)]
pub struct Request {
    pub(crate) method: Method,
    path: String,
    query: Vec<(String, String)>,
    headers: HeaderMap,
    pub(crate) body: Body,
    pub(crate) priority: Priority,
    pub(crate) is_long_poll: bool,
}

#[derive(Clone)]
pub(crate) enum Body {
    None,
    Json(Value),
    Form(Vec<(String, String)>),
}

impl Request {
    /// A request to `path`, whose segments must already be percent-encoded.
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let priority = if method == Method::GET { Priority::Poll } else { Priority::Write };
        Self {
            method,
            path: path.into(),
            query: Vec::new(),
            headers: HeaderMap::new(),
            body: Body::None,
            priority,
            is_long_poll: false,
        }
    }

    /// A read of `path`.
    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    /// Adds a query parameter.
    #[must_use]
    pub fn query(mut self, key: &str, value: impl ToString) -> Self {
        self.query.push((key.to_owned(), value.to_string()));
        self
    }

    /// Sets a header.
    #[must_use]
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }

    /// Sets a JSON body.
    #[must_use]
    pub fn json(mut self, body: Value) -> Self {
        self.body = Body::Json(body);
        self
    }

    /// Sets a form body.
    #[must_use]
    pub fn form(mut self, pairs: Vec<(String, String)>) -> Self {
        self.body = Body::Form(pairs);
        self
    }

    /// Sets its place in the queue for the budget.
    #[must_use]
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Whether it only reads.
    pub fn is_read(&self) -> bool {
        self.method == Method::GET
    }

    /// Says that the server holds it back on purpose, until it has news. Its slowness is then no delay to report.
    #[must_use]
    pub fn long_poll(mut self) -> Self {
        self.is_long_poll = true;
        self
    }

    /// Whether its query has the parameter `key`.
    pub fn has_query(&self, key: &str) -> bool {
        self.query.iter().any(|(own, _)| own == key)
    }

    /// Its path and query.
    pub fn target(&self) -> String {
        if self.query.is_empty() {
            self.path.clone()
        } else {
            format!("{}?{}", self.path, encode(&self.query))
        }
    }

    pub(crate) fn build(&self, base: &str) -> Result<http::Request<Bytes>, http::Error> {
        let mut builder = http::Request::builder()
            .method(&self.method)
            .uri(format!("{base}{}", self.target()))
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, "application/json");
        for (name, value) in &self.headers {
            builder = builder.header(name, value);
        }
        let (content_type, body) = match &self.body {
            Body::None => return builder.body(Bytes::new()),
            Body::Json(value) => ("application/json", value.to_string()),
            Body::Form(pairs) => ("application/x-www-form-urlencoded", encode(pairs)),
        };
        builder
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CONTENT_LENGTH, body.len())
            .body(body.into())
    }
}

fn encode(pairs: &[(String, String)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// `text` as one segment of a path.
pub fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A reply.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Response {
    /// The status code.
    pub status: StatusCode,
    /// The reason phrase as it was sent, which some servers use for the error text.
    pub reason: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
}

impl Response {
    /// The body as JSON, or null if it is anything else.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Whether the body is a web page, as proxies and login portals send.
    pub fn is_html(&self) -> bool {
        self.body.trim_ascii_start().starts_with(b"<")
    }

    /// What the body is instead, if it is not whole JSON. The body is never quoted, since it may hold a secret.
    pub(crate) fn json_defect(&self) -> Option<String> {
        let error = serde_json::from_slice::<IgnoredAny>(&self.body).err()?;
        Some(if self.body.trim_ascii().is_empty() {
            "empty".to_owned()
        } else if self.is_html() {
            "an HTML page, not JSON".to_owned()
        } else if error.is_eof() {
            format!("JSON that is cut off after {} bytes", self.body.len())
        } else {
            "not JSON".to_owned()
        })
    }

    /// A header as text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl From<http::Response<Bytes>> for Response {
    fn from(response: http::Response<Bytes>) -> Self {
        let (parts, body) = response.into_parts();
        let reason = match parts.extensions.get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => parts.status.canonical_reason().unwrap_or_default().to_owned(),
        };
        Self { status: parts.status, reason, headers: parts.headers, body }
    }
}
