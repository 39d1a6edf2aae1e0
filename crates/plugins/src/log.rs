//! The Engine service, of which plugins use the log.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use drover_core::{Redactor, text::truncate};
use tokio::time::Instant;

use crate::{
    grpc::{self, Call, Reply},
    wire::{Empty, LogRequest},
};

/// A plugin that says more than this in a second has the rest dropped.
const PER_SECOND: u32 = 200;
const LONGEST: usize = 4000;

type Listener = Arc<dyn Fn(&LogRequest) + Send + Sync>;

/// One plugin's log. It goes to `tracing`, and to whoever listens.
#[derive(Clone)]
pub struct Logger(Arc<(String, Mutex<State>)>);

#[derive(Default)]
struct State {
    listener: Option<Listener>,
    redactor: Redactor,
    /// When the present second began, and the lines since.
    window: Option<(Instant, u32)>,
    closed: bool,
}

impl Logger {
    pub(crate) fn new(plugin: &str) -> Self {
        Self(Arc::new((plugin.to_owned(), Mutex::default())))
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hands each line from now on to `listener`, in place of any other.
    pub fn listen(&self, listener: impl Fn(&LogRequest) + Send + Sync + 'static) {
        self.state().listener = Some(Arc::new(listener));
    }

    /// Masks the secrets that `redactor` knows in each line from now on.
    pub fn redact_with(&self, redactor: Redactor) {
        self.state().redactor = redactor;
    }

    pub(crate) fn close(&self) {
        *self.state() = State { closed: true, ..State::default() };
    }

    /// Logs one line. It never waits, and does nothing once the plugin is closed.
    pub fn log(&self, mut line: LogRequest) {
        let (listener, redactor) = {
            let mut state = self.state();
            state.window.take_if(|(began, _)| began.elapsed() >= Duration::from_secs(1));
            let (_, count) = state.window.get_or_insert_with(|| (Instant::now(), 0));
            *count += u32::from(line.severity > 0);
            if (*count > PER_SECOND && line.severity > 0) || state.closed {
                return;
            }
            (state.listener.clone(), state.redactor.clone())
        };
        line.message = truncate(&redactor.scrub_echo(line.message.trim()), LONGEST).to_owned();
        let (plugin, urn, message) =
            (&self.0.0, Some(&line.urn).filter(|urn| !urn.is_empty()), &line.message);
        match line.severity {
            _ if line.ephemeral => tracing::debug!(plugin, urn, "{message}"),
            0 => tracing::debug!(plugin, urn, "{message}"),
            1 => tracing::info!(plugin, urn, "{message}"),
            2 => tracing::warn!(plugin, urn, "{message}"),
            _ => tracing::error!(plugin, urn, "{message}"),
        }
        if let Some(listener) = listener {
            listener(&line);
        }
    }

    pub(crate) fn route(&self, call: Call) -> Reply {
        let logger = self.clone();
        match call.uri().path() {
            "/pulumirpc.Engine/Log" => grpc::answer(call, move |line| {
                logger.log(line);
                std::future::ready(Ok(Empty {}))
            }),
            "/pulumirpc.Engine/RequirePulumiVersion" => {
                grpc::answer(call, |Empty {}| std::future::ready(Ok(Empty {})))
            }
            _ => grpc::unimplemented(),
        }
    }
}
