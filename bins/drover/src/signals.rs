//! The signals that ask a command to end.

use tokio::signal::unix::{Signal, SignalKind, signal};

/// How a command was asked to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Ctrl-C.
    Interrupt,
    /// SIGTERM.
    Terminate,
}

/// Ctrl-C and SIGTERM, caught from the moment that this is made.
pub(crate) struct Signals([Signal; 2]);

impl Signals {
    pub(crate) fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) -> Ending {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => Ending::Interrupt, _ = terminate.recv() => Ending::Terminate }
    }
}
