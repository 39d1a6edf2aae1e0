//! A call that did not succeed.

use drover_core::text::truncate;
use prost::Message;
use tonic::{Code, Status};

use crate::wire::{ConfigureErrorMissingKeys, ErrorResourceInitFailed};

const LONGEST: usize = 2000;

/// What a failed call has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The plugin has no such method.
    Unimplemented,
    /// The plugin answered that it failed.
    Failed,
    /// It never reached the plugin, which cannot be found or started.
    NotSent,
    /// The plugin died, hung or broke down, and may have done any part of it.
    Unknown,
}

/// A call that did not succeed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// What it has done.
    pub outcome: Outcome,
    /// The cause.
    pub message: String,
    /// Set if the resource exists all the same.
    pub partial: Option<Box<ErrorResourceInitFailed>>,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Details {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
    #[prost(message, repeated, tag = 3)]
    details: Vec<Any>,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = 1)]
    type_url: String,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

const INIT_FAILED: &str = "type.googleapis.com/pulumirpc.ErrorResourceInitFailed";

impl Failure {
    /// A failure with this outcome.
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), partial: None }
    }

    /// A plugin's own refusal or error.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Outcome::Failed, message)
    }

    /// A create or an update that failed after it had changed something.
    pub fn partial(state: ErrorResourceInitFailed) -> Self {
        Self { message: state.reasons.join("; "), outcome: Outcome::Failed, partial: Some(state.into()) }
    }

    pub(crate) fn not_sent(message: impl Into<String>) -> Self {
        Self::new(Outcome::NotSent, message)
    }

    pub(crate) fn of(status: &Status) -> Self {
        let details = Details::decode(status.details()).map(|all| all.details).unwrap_or_default();
        let detail =
            |name: &str| details.iter().find(|any| any.type_url.ends_with(name)).map(|any| &any.value[..]);
        // Of a Python traceback, the last line says what happened.
        let text = status.message().trim();
        let text =
            if text.contains("Traceback (most recent") { text.lines().last().unwrap_or(text) } else { text };
        let mut message: String =
            if text.is_empty() { status.code().to_string() } else { truncate(text, LONGEST).to_owned() };
        for key in detail(".ConfigureErrorMissingKeys")
            .and_then(|bytes| ConfigureErrorMissingKeys::decode(bytes).ok())
            .unwrap_or_default()
            .missing_keys
        {
            message += &format!("; `{}` is missing ({})", key.name, key.description);
        }
        let outcome = match status.code() {
            // It is our own side's account of a broken connection, and no answer.
            _ if std::error::Error::source(status).is_some() => Outcome::Unknown,
            Code::Unimplemented => Outcome::Unimplemented,
            Code::Unknown if message.contains("NotImplementedError") => Outcome::Unimplemented,
            Code::Internal
            | Code::DataLoss
            | Code::Unavailable
            | Code::Cancelled
            | Code::DeadlineExceeded
            | Code::OutOfRange
            | Code::ResourceExhausted => Outcome::Unknown,
            _ => Outcome::Failed,
        };
        let partial =
            detail(".ErrorResourceInitFailed").and_then(|bytes| ErrorResourceInitFailed::decode(bytes).ok());
        Self { outcome, message, partial: partial.map(Box::new) }
    }

    pub(crate) fn into_status(self) -> Status {
        let code = match self.outcome {
            Outcome::Unimplemented => Code::Unimplemented,
            Outcome::Unknown => Code::Internal,
            Outcome::Failed | Outcome::NotSent => Code::Unknown,
        };
        let Some(partial) = self.partial else { return Status::new(code, self.message) };
        let details = vec![Any { type_url: INIT_FAILED.to_owned(), value: partial.encode_to_vec() }];
        Status::with_details(
            code,
            &self.message,
            Details { code: code.into(), message: self.message.clone(), details }.encode_to_vec().into(),
        )
    }
}

/// `None` where the plugin has no such method.
pub(crate) fn optional<T>(reply: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match reply {
        Err(failure) if failure.outcome == Outcome::Unimplemented => Ok(None),
        reply => reply.map(Some),
    }
}
