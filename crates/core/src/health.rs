//! What a provider says about itself: its requests, its quota, and whether it can do its job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is left of an hourly quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Quota {
    /// The size of the bucket, which refills in an hour.
    pub per_hour: u32,
    /// What is in it.
    pub remaining: u32,
}

impl Quota {
    /// A reading of the server's bucket.
    pub fn new(per_hour: u32, remaining: u32) -> Self {
        Self { per_hour, remaining }
    }
}

/// A provider's requests since it was configured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// The writes that were sent.
    pub writes: u64,
    /// The reads that were sent for operations.
    pub polls: u64,
    /// The reads that were sent for listings.
    pub listings: u64,
    /// Of all those, the ones that got an error or no reply.
    pub failed: u64,
    /// Of the failed ones, those that were refused for want of quota.
    pub throttled: u64,
    /// The requests that are waiting for the budget now.
    pub waiting: u64,
    /// The quota, once the API has reported one.
    pub quota: Option<Quota>,
}

/// How a check came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// All is well.
    Ok,
    /// It works, but not for everything, or not safely.
    Warning,
    /// It does not work.
    Failed,
}

/// One finding about a provider or the set-up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Check {
    /// What was checked, such as `reach`, `tls`, `credentials`, `permissions` or `quota`.
    pub check: String,
    /// How it came out.
    pub verdict: Verdict,
    /// What was found and, if that is not well, the remedy.
    pub detail: String,
}

impl Check {
    /// A finding.
    pub fn new(check: &str, verdict: Verdict, detail: impl ToString) -> Self {
        Self { check: check.to_owned(), verdict, detail: detail.to_string() }
    }
}
