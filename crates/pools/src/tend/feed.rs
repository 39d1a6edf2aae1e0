//! One watch on each scheduler, which all pools share.

use std::{sync::Arc, time::Duration};

use drover_actors::Desk;
use drover_core::{ProviderError, scheduler::Cluster};
use futures_util::future::{AbortHandle, Abortable};
use tokio::time::Instant;

/// How long a round waits for a survey that it needs, before it goes on without.
const PATIENCE: Duration = Duration::from_secs(5);
/// A watch answers every few seconds, so a survey that is this old cannot be relied on.
const STALE: Duration = Duration::from_secs(45);
const LEAST_GAP: Duration = Duration::from_millis(200);
const AFTER_ERROR: Duration = Duration::from_secs(2);

pub(super) type Survey = Result<Arc<Cluster>, ProviderError>;

pub(crate) async fn survey(desk: &Desk, provider: &str, after: Option<Arc<Cluster>>) -> Survey {
    desk.call(provider, |provider| async move {
        provider.scheduler().ok_or_else(|| ProviderError::rejected("it is no scheduler"))?.survey(after).await
    })
    .await
}

pub(super) struct Feed {
    /// The latest survey, unless something has been written since.
    latest: Option<Result<Arc<Cluster>, String>>,
    since: Instant,
    watch: Option<AbortHandle>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.watch.iter().for_each(AbortHandle::abort);
    }
}

impl Feed {
    pub(super) fn new() -> Self {
        Self { latest: None, since: Instant::now(), watch: None }
    }

    /// The next survey, unless one is under way. It ends with `None` if the feed is dropped.
    pub(super) fn watch(
        &mut self,
        desk: &Desk,
        provider: &str,
    ) -> Option<impl Future<Output = Option<Survey>> + 'static> {
        if self.watch.is_some() {
            return None;
        }
        let (desk, provider, (handle, registration)) =
            (desk.clone(), provider.to_owned(), AbortHandle::new_pair());
        self.watch = Some(handle);
        let (pause, after) = match &self.latest {
            None => (Duration::ZERO, None),
            Some(Err(_)) => (AFTER_ERROR, None),
            // A large cluster that never rests is read less often.
            Some(Ok(cluster)) => {
                (LEAST_GAP.max(Duration::from_millis(cluster.nodes.len() as u64 * 4)), Some(cluster.clone()))
            }
        };
        let watch = async move {
            tokio::time::sleep(pause).await;
            survey(&desk, &provider, after).await
        };
        Some(async move { Abortable::new(watch, registration).await.ok() })
    }

    pub(super) fn hear(&mut self, survey: Result<Arc<Cluster>, String>) {
        (self.latest, self.since, self.watch) = (Some(survey), Instant::now(), None);
    }

    /// What a round can go by; `None` while it is worth waiting for.
    pub(super) fn current(&self) -> Option<Result<Arc<Cluster>, String>> {
        let limit = if self.latest.is_some() { STALE } else { PATIENCE };
        if self.since.elapsed() > limit {
            Some(Err("it does not answer".to_owned()))
        } else {
            self.latest.clone()
        }
    }
}
