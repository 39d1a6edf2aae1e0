//! Answers that many callers want at once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use drover_core::ProviderError;
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};

type Answer = Result<Arc<Value>, ProviderError>;
type Entry = Arc<OnceCell<(Answer, Instant)>>;

/// Shares a read among those who ask while it is under way, or shortly after its answer.
#[derive(Debug)]
pub struct Memo(Mutex<HashMap<String, Entry>>, Duration);

/// Two seconds: long enough for one plan, and short enough that the next sees what has been mended.
impl Default for Memo {
    fn default() -> Self {
        Self::new(Duration::from_secs(2))
    }
}

impl Memo {
    /// One that keeps an answer for `life`.
    pub fn new(life: Duration) -> Self {
        Self(Mutex::default(), life)
    }

    /// What `read` answers, or has just answered under the same `key`.
    pub async fn get(&self, key: String, read: impl Future<Output = Result<Value, ProviderError>>) -> Answer {
        let entry = {
            let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            entries.retain(|_, entry| {
                entry.get().map_or(Arc::strong_count(entry) > 1, |(_, at)| at.elapsed() < self.1)
            });
            entries.entry(key).or_default().clone()
        };
        entry.get_or_init(|| async { (read.await.map(Arc::new), Instant::now()) }).await.0.clone()
    }
}
