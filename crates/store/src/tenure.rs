//! Whether this process may act, as far as it can tell without asking the database.

use std::{future::poll_fn, pin::pin, task::Poll};

use tokio::{sync::watch, time::Instant};

use crate::StoreError;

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
pub(crate) struct Tenure(watch::Sender<Standing>);

impl Tenure {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(Standing::Held(None)))
    }

    /// What is over stays so.
    fn set(&self, new: Standing) {
        self.0.send_modify(|old| {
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
        match &*self.0.borrow() {
            Standing::InDoubt(cause) | Standing::Over(cause) => Some(cause.clone()),
            held => (!held.is_held()).then(|| StoreError::Away("it has not answered in time".to_owned())),
        }
    }

    pub(crate) fn ending(&self) -> Option<StoreError> {
        if let Standing::Over(cause) = &*self.0.borrow() { Some(cause.clone()) } else { None }
    }

    async fn until(&self, reached: fn(&Standing) -> bool) {
        drop(
            self.0
                .subscribe()
                .wait_for(|standing| reached(standing) || matches!(standing, Standing::Over(_)))
                .await,
        );
    }

    pub(crate) async fn ended(&self) -> StoreError {
        self.until(|_| false).await;
        self.ending().unwrap_or(StoreError::ReadOnly)
    }

    /// Drives `work` only at moments when the tenure holds, and drops it once that is over.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, StoreError> {
        let mut work = pin!(work);
        loop {
            let is_held = || self.0.borrow().is_held();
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
