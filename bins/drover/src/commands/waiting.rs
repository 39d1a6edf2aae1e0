//! Names what a command is waiting for, here or at its supervisor.

use std::{convert::Infallible, time::Duration};

use drover_api::Client;
use drover_http::delay;

use super::context::{Backend, Context};
use crate::delays;

/// How often a supervisor is asked what it is waiting for.
const POLL: Duration = Duration::from_secs(1);

impl Context {
    /// Drives `work`. If that takes long and no more exact cause is known, standard error gets `reason`.
    pub(super) async fn waiting_for<T>(&self, reason: &str, work: impl Future<Output = T>) -> T {
        let _phase = delays::phase(reason);
        match &self.backend {
            Backend::Alone(_) => work.await,
            Backend::Supervisor(client) => relaying(client, work).await,
        }
    }
}

/// Drives `work`, and meanwhile reports what the supervisor waits for, or that it does not answer.
pub(super) async fn relaying<T>(client: &Client, work: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        done = work => done,
        never = relay(client) => match never {},
    }
}

async fn relay(client: &Client) -> Infallible {
    let mut relayed = Vec::new();
    loop {
        tokio::time::sleep(POLL).await;
        let silence = delay(
            format_args!("{}, which does not answer; it may be frozen or cut off", client.name()),
            Duration::ZERO,
        );
        // A supervisor that cannot be reached fails the command's own request, which says why.
        let delays = client.delays().await.unwrap_or_default();
        drop(silence);
        relayed.clear();
        for one in delays {
            let reason = format!("the supervisor, which waits for {}", one.reason);
            relayed.push(delay(reason, Duration::from_secs(one.seconds)));
        }
    }
}
