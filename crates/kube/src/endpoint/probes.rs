//! Health checks of API servers. They carry no credentials, so any certificate will do.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    time::Duration,
};

use drover_core::Problem;
use drover_http::{Network, Transport, Trust};
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

const TIMEOUT: Duration = Duration::from_secs(2);
/// So many checks in a row have to fail.
const THRESHOLD: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Health {
    Good,
    /// It has not been checked yet, or has only begun to fail.
    Unsure,
    Failed,
}

pub(super) struct Probes {
    network: Network,
    /// How many checks of each target have failed in a row, once one has ended.
    failures: HashMap<SocketAddr, Option<u32>>,
    running: FuturesUnordered<LocalBoxFuture<'static, (SocketAddr, bool)>>,
}

impl Probes {
    pub(super) fn new() -> Result<Self, Problem> {
        let mut trust = Trust::default();
        trust.insecure = true;
        Ok(Self {
            network: Network::direct(&trust)?,
            failures: HashMap::new(),
            running: FuturesUnordered::new(),
        })
    }

    /// Begins one more check of each of `targets`, without waiting for the last, and forgets all others.
    pub(super) fn check(&mut self, targets: &BTreeSet<SocketAddr>) {
        self.failures.retain(|target, _| targets.contains(target));
        for &target in targets {
            self.failures.entry(target).or_default();
            let network = self.network.clone();
            let check = async move {
                // A connection that was kept would lead to where the address was.
                let request =
                    http::Request::get(format!("https://{target}/healthz")).header("connection", "close");
                let reply =
                    tokio::time::timeout(TIMEOUT, network.send(request.body(bytes::Bytes::new()).ok()?))
                        .await;
                Some(reply.ok()?.ok()?.status() == http::StatusCode::OK)
            };
            self.running.push(check.map(move |good| (target, good == Some(true))).boxed_local());
        }
    }

    /// Notes each check as it ends, and returns when one has turned its target to [`Health::Failed`].
    pub(super) async fn until_one_fails(&mut self) {
        while let Some((target, good)) = self.running.next().await {
            let Some(failures) = self.failures.get_mut(&target) else { continue };
            *failures = Some(if good { 0 } else { failures.unwrap_or(0).saturating_add(1) });
            if *failures == Some(THRESHOLD) {
                return;
            }
        }
        std::future::pending().await
    }

    pub(super) fn forget(&mut self, target: SocketAddr) {
        self.failures.remove(&target);
    }

    /// The best among `targets`.
    pub(super) fn health(&self, targets: &[SocketAddr]) -> Health {
        let counts = targets.iter().map(|target| self.failures.get(target).copied().flatten().unwrap_or(1));
        match counts.min() {
            Some(0) => Health::Good,
            Some(THRESHOLD..) => Health::Failed,
            _ => Health::Unsure,
        }
    }
}
