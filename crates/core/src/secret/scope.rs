//! Tells a provider's HTTP client what to mask in its traces.
//!
//! A client is built before the engine that knows the secrets, and by code that may not be Drover's.
//! So the knowledge goes with each call, as a `tracing` span does.

use std::{borrow::Cow, cell::RefCell, future::poll_fn, pin::pin, sync::Arc};

use super::Redactor;

thread_local! {
    static CURRENT: RefCell<Option<TraceScope>> = const { RefCell::new(None) };
}

/// What is secret in the traffic with one provider. The default knows of no secret.
#[derive(Debug, Clone, Default)]
pub struct TraceScope {
    redactor: Redactor,
    provider: Arc<str>,
}

/// Puts the outer scope back when it is dropped, which a panic does too.
struct Restore(Option<TraceScope>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl TraceScope {
    /// The scope of the provider that the configuration calls `provider`.
    pub fn new(redactor: Redactor, provider: &str) -> Self {
        Self { redactor, provider: provider.into() }
    }

    /// The scope in which the caller runs.
    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// Runs `call` in this scope.
    pub async fn run<T>(self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        poll_fn(|context| {
            let _restore = Restore(CURRENT.replace(Some(self.clone())));
            call.as_mut().poll(context)
        })
        .await
    }

    /// Whether the field called `name` is secret in any of the provider's resources.
    pub fn is_secret_field(&self, name: &str) -> bool {
        self.redactor.has_field(&self.provider, name)
    }

    /// See [`Redactor::scrub_echo`].
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redactor.scrub_echo(text)
    }
}
