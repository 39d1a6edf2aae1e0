//! One account at one API.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{Check, Credentials, Kind, Prices, ProviderError, TaskId, TaskState, Usage};

/// One account at one API: its kinds, and the status of the tasks that their writes start.
///
/// The engine gives each provider an actor, and nothing else calls it. Any call may be dropped at
/// an `await`, and a call that panics costs only that call.
#[async_trait]
pub trait Provider: Send + Sync + 'static {
    /// The kinds of resource on offer. Called once.
    fn kinds(&self) -> Vec<Arc<dyn Kind>>;

    /// A kind that [`Provider::kinds`] does not list, since its kinds are not known beforehand.
    #[doc(hidden)]
    fn kind_named(&self, _name: &str) -> Option<Arc<dyn Kind>> {
        None
    }

    /// Hands it a ledger, before any other call that does I/O.
    #[doc(hidden)]
    fn attach(&self, _ledger: Arc<dyn crate::ledger::Ledger>) {}

    /// Stands for its endpoint and credentials. Without this, Drover cannot tell when they have changed. Called once.
    fn credentials(&self) -> Option<Credentials> {
        None
    }

    /// The version of the mark that the resources of `kind` can hold. Version 2 needs all of
    /// [`Mark::values`](crate::Mark::values) written down and read back, and tells a resource from its copies.
    fn mark_version(&self, _kind: &str) -> u32 {
        1
    }

    /// How hard the engine may drive this provider. Called once.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// The state of up to [`Limits::poll_batch`] tasks. One that is left out is asked for again.
    ///
    /// A provider whose writes are complete when they return has no tasks, and keeps the default.
    async fn poll(&self, tasks: &[TaskId]) -> Result<Vec<(TaskId, TaskState)>, ProviderError> {
        Err(ProviderError::rejected(format!("this provider cannot report on {} tasks", tasks.len())))
    }

    /// Set if it places work on nodes.
    #[doc(hidden)]
    fn scheduler(&self) -> Option<&dyn crate::scheduler::Scheduler> {
        None
    }

    /// Its prices, if it charges.
    async fn prices(&self) -> Result<Option<Prices>, ProviderError> {
        Ok(None)
    }

    /// Its requests so far, and its quota. The inventory paces its listings by that quota.
    fn usage(&self) -> Usage {
        Usage::default()
    }

    /// Checks reach, credentials and permissions, and changes nothing. The engine adds a listing of each kind.
    async fn diagnose(&self) -> Vec<Check> {
        Vec::new()
    }
}

/// How hard the engine may drive a provider. The request rate is its client's own business.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limits {
    /// How many resources may be changing at once.
    pub operations: usize,
    /// How many tasks one [`Provider::poll`] takes.
    pub poll_batch: usize,
    /// The shortest time between two polls of one task. It is asked sooner only to fill another's request, or on
    /// reaching the age by which such tasks have ended.
    pub poll_interval: Duration,
    /// How long one step may take or wait. Past it the operation fails, and nothing is deleted.
    pub task_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            operations: 32,
            poll_batch: 25,
            poll_interval: Duration::from_millis(500),
            task_timeout: Duration::from_secs(90 * 60),
        }
    }
}
