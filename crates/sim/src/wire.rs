//! Requests and replies as the routes see them, and the clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::Instant;

pub(crate) struct Call {
    pub(crate) method: String,
    /// Decoded, and without the API's base.
    pub(crate) path: String,
    pub(crate) query: Vec<(String, String)>,
    headers: http::HeaderMap,
    pub(crate) body: Bytes,
}

impl Call {
    pub(crate) fn new(request: &http::Request<Bytes>, base: &str) -> Option<Self> {
        let path = request.uri().path().strip_prefix(base)?.trim_end_matches('/');
        Some(Self {
            method: request.method().to_string(),
            path: percent_decode_str(path).decode_utf8_lossy().into_owned(),
            query: form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
            headers: request.headers().clone(),
            body: request.body().clone(),
        })
    }

    pub(crate) fn segments(&self) -> Vec<&str> {
        self.path.split('/').skip(1).collect()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub(crate) fn first(&self, key: &'static str) -> Option<&str> {
        self.all(key).next()
    }

    /// The method and the path with its IDs left out, for counting.
    pub(crate) fn route(&self) -> String {
        let general = |segment| if is_id(segment) { "{id}" } else { segment };
        format!("{} /{}", self.method, self.segments().into_iter().map(general).collect::<Vec<_>>().join("/"))
    }
}

fn is_id(segment: &str) -> bool {
    let is_uuid = segment.len() == 36 && segment.matches('-').count() == 4;
    is_uuid || segment.starts_with("UPID:") || segment.parse::<u64>().is_ok()
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) reason: Option<String>,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: String,
    pub(crate) delay: Duration,
}

impl Reply {
    pub(crate) fn empty(status: u16) -> Self {
        Self { status, reason: None, headers: Vec::new(), body: String::new(), delay: Duration::ZERO }
    }

    pub(crate) fn json(status: u16, body: &Value) -> Self {
        Self {
            body: body.to_string(),
            headers: vec![("content-type", "application/json".to_owned())],
            ..Self::empty(status)
        }
    }

    pub(crate) fn into_response(self) -> http::Response<Bytes> {
        let mut response = http::Response::new(Bytes::from(self.body));
        *response.status_mut() =
            http::StatusCode::from_u16(self.status).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
        response.headers_mut().extend(
            self.headers
                .into_iter()
                .filter_map(|(name, value)| Some((http::HeaderName::from_static(name), value.parse().ok()?))),
        );
        if let Some(phrase) = self.reason.and_then(|text| hyper::ext::ReasonPhrase::try_from(text).ok()) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

/// Wall time that follows tokio's clock. It starts at a whole second, so that a run can be repeated exactly.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant, SystemTime);

impl Clock {
    pub(crate) fn start() -> Self {
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self(Instant::now(), UNIX_EPOCH + Duration::from_secs(seconds))
    }

    pub(crate) fn unix(self, at: Instant) -> u64 {
        (self.1 + (at - self.0)).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
    }

    pub(crate) fn rfc3339(self, at: Instant) -> String {
        humantime::format_rfc3339_seconds(self.1 + (at - self.0)).to_string()
    }
}
