//! What the outcome of a first request says about reach, TLS and credentials.

use std::time::Duration;

use drover_core::{Check, ErrorClass, Verdict};

use crate::{Client, Failure, Trust, is_loopback};

impl Client {
    /// The findings from one authenticated read, which took `took`. They end at the first that fails.
    #[doc(hidden)]
    pub fn contact(&self, trust: &Trust, took: Duration, failure: Option<&Failure>) -> Vec<Check> {
        let reached =
            Check::new("reach", Verdict::Ok, format!("{} answered in {} ms", self.base, took.as_millis()));
        let failed = |check: &str, failure: &Failure| Check::new(check, Verdict::Failed, &failure.error);
        match failure.map(|failure| (failure, failure.error.class == ErrorClass::Denied, failure.status)) {
            None => vec![reached, self.tls(trust), Check::new("credentials", Verdict::Ok, "accepted")],
            Some((failure, true, None)) if failure.error.message.contains("certificate") => {
                vec![reached, failed("tls", failure)]
            }
            Some((failure, true, _)) => vec![reached, self.tls(trust), failed("credentials", failure)],
            Some((failure, false, _)) => vec![failed("reach", failure)],
        }
    }

    fn tls(&self, trust: &Trust) -> Check {
        let plain = url::Url::parse(&self.base).ok().filter(|url| url.scheme() == "http");
        let (verdict, detail) = match (plain, &trust.ca_file) {
            (Some(url), _) if is_loopback(&url) => (Verdict::Ok, "none, on loopback".to_owned()),
            (Some(_), _) => {
                (Verdict::Warning, "none, so the credentials travel in the clear; use `https://`".to_owned())
            }
            _ if trust.insecure => (
                Verdict::Warning,
                "`insecure` believes any certificate; set `ca_file` or `fingerprints` in its place"
                    .to_owned(),
            ),
            (_, Some(path)) => (Verdict::Ok, format!("{} vouches for the certificate", path.display())),
            _ if trust.fingerprints.is_empty() => {
                (Verdict::Ok, "the system's authorities vouch for the certificate".to_owned())
            }
            _ => (Verdict::Ok, "the certificate matches a pinned fingerprint".to_owned()),
        };
        Check::new("tls", verdict, detail)
    }
}
