//! Whether this process may act, as far as it can tell without asking the database.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use tokio::{sync::watch, time::Instant};

use crate::{StoreError, files::OpenFiles};

/// How often a store that sends and commits nothing looks whether its files are still there.
const FILE_CHECK: Duration = Duration::from_millis(500);

#[derive(Clone)]
enum Standing {
    /// Nobody else can lead before this time, if ever.
    Held(Option<Instant>),
    /// It may be held again, or turn out to be over.
    InDoubt(StoreError),
    Over(StoreError),
}

impl Standing {
    fn is_held(&self) -> bool {
        matches!(self, Self::Held(until) if until.is_none_or(|until| Instant::now() < until))
    }
}

#[derive(Clone)]
pub(crate) struct Tenure {
    standing: watch::Sender<Standing>,
    /// The files that it ends with, for a store in a file.
    files: Option<Arc<OpenFiles>>,
}

impl Tenure {
    pub(crate) fn new() -> Self {
        Self { standing: watch::Sender::new(Standing::Held(None)), files: None }
    }

    /// One that ends when any of `files` is removed or replaced.
    pub(crate) fn over(files: OpenFiles) -> Self {
        Self { files: Some(files.into()), ..Self::new() }
    }

    /// How it stands, after a look at its files.
    fn current(&self) -> Standing {
        if let Some(Err(cause)) = self.files.as_deref().map(OpenFiles::verify) {
            self.end(cause);
        }
        self.standing.borrow().clone()
    }

    /// Runs `commit` unless the tenure is over. A commit to files that have gone meanwhile does not count.
    pub(crate) fn commit(&self, commit: impl FnOnce() -> Result<(), StoreError>) -> Result<(), StoreError> {
        if let Some(cause) = self.ending() {
            return Err(cause);
        }
        let Some(files) = &self.files else { return commit() };
        let result = files.while_writing(commit);
        self.ending().map_or(result, Err)
    }

    /// What is over stays so.
    fn set(&self, new: Standing) {
        self.standing.send_modify(|old| {
            if !matches!(old, Standing::Over(_)) {
                *old = new;
            }
        });
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn extend(&self, until: Instant) {
        self.set(Standing::Held(Some(until)));
    }

    pub(crate) fn doubt(&self, cause: StoreError) {
        self.set(Standing::InDoubt(cause));
    }

    pub(crate) fn end(&self, cause: StoreError) {
        self.set(Standing::Over(cause));
    }

    pub(crate) fn trouble(&self) -> Option<StoreError> {
        match self.current() {
            Standing::InDoubt(cause) | Standing::Over(cause) => Some(cause),
            held => (!held.is_held()).then(|| StoreError::Away("it has not answered in time".to_owned())),
        }
    }

    pub(crate) fn ending(&self) -> Option<StoreError> {
        if let Standing::Over(cause) = self.current() { Some(cause) } else { None }
    }

    async fn until(&self, reached: fn(&Standing) -> bool) {
        drop(
            self.standing
                .subscribe()
                .wait_for(|standing| reached(standing) || matches!(standing, Standing::Over(_)))
                .await,
        );
    }

    pub(crate) async fn ended(&self) -> StoreError {
        loop {
            if let Some(cause) = self.ending() {
                return cause;
            }
            let over = self.until(|_| false);
            if self.files.is_some() {
                drop(tokio::time::timeout(FILE_CHECK, over).await);
            } else {
                over.await;
            }
        }
    }

    /// Drives `work` only at moments when the tenure holds, and drops it once that is over.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, StoreError> {
        let mut work = pin!(work);
        loop {
            let is_held = || self.current().is_held();
            let stretch =
                poll_fn(
                    |context| {
                        if is_held() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
                    },
                );
            if let Some(done) = stretch.await {
                return Ok(done);
            }
            self.until(Standing::is_held).await;
            self.ending().map_or(Ok(()), Err)?;
        }
    }
}

#[cfg(all(test, feature = "postgres"))]
mod tests {
    use std::{cell::Cell, time::Duration};

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_has_waited_past_the_lease_goes_on_only_if_that_is_renewed() {
        for renewed in [true, false] {
            let (tenure, sent, seconds) = (Tenure::new(), Cell::new(false), Duration::from_secs);
            tenure.extend(Instant::now() + seconds(4));
            let mut work = pin!(tenure.guard(async {
                sleep(seconds(5)).await;
                sent.set(true);
            }));
            assert!(timeout(seconds(60), &mut work).await.is_err() && !sent.get());
            if !renewed {
                tenure.end(StoreError::Deposed("another leads".to_owned()));
            }
            tenure.extend(Instant::now() + seconds(4));
            assert_eq!((work.await.is_ok(), sent.get()), (renewed, renewed));
        }
    }
}
