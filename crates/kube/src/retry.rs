//! Why something did not work, and when to try it again.

use std::{fmt, time::Duration};

use drover_core::ProviderError;
use tokio::time::Instant;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fault {
    /// It rested on something that has changed since, or is not known yet. Nobody need be told.
    Stale,
    /// The API server does not answer.
    Unreachable(String),
    Failed(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stale => f.write_str("it has changed meanwhile"),
            Self::Unreachable(cause) => write!(f, "the API server does not answer: {cause}"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}

impl From<kube::Error> for Fault {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 => Self::Stale,
            kube::Error::Api(status) if status.code >= 500 => Self::Unreachable(status.message),
            kube::Error::Api(status) => Self::Failed(status.message),
            other => Self::Unreachable(drover_http::root_cause(&other).to_string()),
        }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}

impl From<ProviderError> for Fault {
    fn from(error: ProviderError) -> Self {
        Self::Failed(error.message)
    }
}

impl From<drover_actors::Error> for Fault {
    fn from(error: drover_actors::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// When the next try is due. A new one is due at once.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// One that is due after `pause`, with no failure counted.
    pub(crate) fn resting(pause: Duration) -> Self {
        Self { failures: 0, until: Some(Instant::now() + pause) }
    }

    pub(crate) fn is_due(self) -> bool {
        self.until.is_none_or(|until| until <= Instant::now())
    }

    pub(crate) fn is_failing(self) -> bool {
        self.failures > 0
    }

    /// Doubles the pause, from `first` seconds up to `longest`.
    pub(crate) fn fail(&mut self, first: u64, longest: u64) {
        let pause = Duration::from_secs((first << self.failures.min(16)).min(longest));
        *self = Self { failures: self.failures + 1, ..Self::resting(pause) };
    }

    /// Notes how a try went. After a success it rests for `rest`.
    pub(crate) fn note<T>(&mut self, outcome: &Result<T, Fault>, rest: Duration) {
        match outcome {
            Ok(_) => *self = Self::resting(rest),
            Err(Fault::Stale) => self.until = Self::resting(Duration::from_millis(300)).until,
            Err(_) => self.fail(2, 300),
        }
    }
}

/// Logs a trouble once, and its end.
#[derive(Default)]
pub(crate) struct Complaint(Option<String>);

impl Complaint {
    pub(crate) fn note<T>(&mut self, what: &str, outcome: &Result<T, Fault>) {
        let cause = match outcome {
            Err(Fault::Stale) => return,
            outcome => outcome.as_ref().err().map(ToString::to_string),
        };
        match (std::mem::replace(&mut self.0, cause), &self.0) {
            (Some(_), None) => tracing::info!("{what} works again"),
            (earlier, Some(cause)) if earlier.as_ref() != Some(cause) => {
                tracing::warn!("{what} fails: {cause}")
            }
            _ => {}
        }
    }
}
