//! Stops a store in memory at a chosen commit, as the death of its process would.

use tokio::sync::watch;

use crate::{Backend, Store};

/// How many more commits are made, if there is a limit.
#[derive(Default)]
pub(crate) struct Fuse(watch::Sender<Option<u32>>);

impl Fuse {
    /// Calls `commit` unless the fuse has blown. The commit that blows it is made, and never returns.
    pub(crate) async fn guard<T>(&self, commit: impl FnOnce() -> T) -> T {
        if *self.0.borrow() != Some(0) {
            let result = commit();
            self.0.send_modify(|left| *left = left.map(|left| left - 1));
            if *self.0.borrow() != Some(0) {
                return result;
            }
        }
        std::future::pending().await
    }
}

struct Mend<'a>(&'a Fuse);

impl Drop for Mend<'_> {
    fn drop(&mut self) {
        self.0.0.send_replace(None);
    }
}

impl Store {
    /// Ends after so many more commits. The last of them never returns, and until this ends no other is made.
    ///
    /// # Panics
    /// Unless the store is [in memory](Store::in_memory).
    #[doc(hidden)]
    pub async fn freeze_after(&self, commits: u32) {
        assert!(matches!(self.0.backend, Backend::Inline(_)), "only a store in memory can be frozen");
        let fuse = Mend(&self.0.fuse);
        fuse.0.0.send_replace(Some(commits));
        drop(fuse.0.0.subscribe().wait_for(|left| *left == Some(0)).await);
    }
}
