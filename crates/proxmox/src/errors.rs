//! What Proxmox's errors mean. Nearly all are a 500, told apart only by their text.

use drover_core::{ErrorClass, ProviderError};
use drover_http::{Dialect, Response};

/// The first text that an error holds gives its class.
const TEXTS: [(&str, ErrorClass); 30] = [
    ("can't lock file", ErrorClass::Busy),
    ("got lock request timeout", ErrorClass::Busy),
    (" is locked (", ErrorClass::Busy),
    ("detected modified configuration", ErrorClass::Busy),
    ("checksum mismatch", ErrorClass::Busy),
    ("no quorum", ErrorClass::Unavailable),
    ("got no worker upid", ErrorClass::Unavailable),
    ("is not online", ErrorClass::Unavailable),
    ("No space left on device", ErrorClass::NoCapacity),
    ("Cannot allocate memory", ErrorClass::NoCapacity),
    ("already exists", ErrorClass::Taken),
    ("failed: File exists", ErrorClass::Taken),
    // The guest is not where, or not as, it was read. The next read shows how it is.
    (".conf' does not exist", ErrorClass::NotFound),
    ("already running", ErrorClass::NotFound),
    ("not running", ErrorClass::NotFound),
    ("is running - destroy failed", ErrorClass::NotFound),
    ("already at specified size", ErrorClass::NotFound),
    ("unexpected status", ErrorClass::OutcomeUnknown),
    ("does not exist", ErrorClass::Rejected),
    ("unable to", ErrorClass::Rejected),
    ("can't ", ErrorClass::Rejected),
    ("only root", ErrorClass::Rejected),
    ("not allowed", ErrorClass::Rejected),
    ("not supported", ErrorClass::Rejected),
    ("does not support", ErrorClass::Rejected),
    ("is disabled", ErrorClass::Rejected),
    ("is not available on node", ErrorClass::Rejected),
    ("hostname lookup", ErrorClass::Rejected),
    ("validation error", ErrorClass::Rejected),
    ("aborting", ErrorClass::Rejected),
];

pub(crate) fn classify(text: &str) -> Option<ErrorClass> {
    TEXTS.iter().find(|(known, _)| text.contains(known)).map(|(_, class)| *class)
}

pub(crate) struct ProxmoxDialect;

impl Dialect for ProxmoxDialect {
    fn error(&self, response: &Response) -> ProviderError {
        let (body, status) = (response.json(), response.status.as_u16());
        // Versions before 8.3 give the text only as the reason phrase.
        let mut text = body["message"].as_str().unwrap_or(&response.reason).trim().to_owned();
        for (parameter, cause) in body["errors"].as_object().into_iter().flatten() {
            text += &format!(" [{parameter}: {}]", cause.as_str().unwrap_or_default().trim());
        }
        let (class, advice) = match status {
            401 => (
                ErrorClass::Denied,
                "; the credentials were refused, so check `token`, or `username` and `password`",
            ),
            403 if text.contains("does not exist") => (ErrorClass::Rejected, ""),
            403 => (
                ErrorClass::Denied,
                "; grant the privilege to the user and, with privilege separation, to its token",
            ),
            429 => (ErrorClass::Throttled, ""),
            500 if text.contains("hostname lookup") => {
                (ErrorClass::Rejected, "; the cluster has no such `node`")
            }
            500 => (classify(&text).unwrap_or(ErrorClass::OutcomeUnknown), ""),
            595 => (ErrorClass::Unavailable, "; its node is down or cut off"),
            502.. => (ErrorClass::OutcomeUnknown, ""),
            _ => (ErrorClass::Rejected, ""),
        };
        ProviderError::new(class, format!("{text} ({status}){advice}"))
    }

    fn trust_advice(&self) -> &'static str {
        "set `ca_file` to a copy of the cluster's /etc/pve/pve-root-ca.pem, pin it in `fingerprints`, or set `insecure = true`"
    }
}
