//! One request budget per provider: a token bucket and a concurrency cap, served by priority.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use drover_core::{Quota, Usage};
use tokio::{sync::Notify, time::Instant};

use crate::delay;

/// Who goes first when the budget is short.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// A write.
    Write,
    /// A read that an operation waits for.
    Poll,
    /// A listing.
    Discovery,
}

/// A token bucket and a cap on concurrent requests.
#[derive(Debug)]
pub struct Budget {
    state: Mutex<State>,
    /// Requests of one priority queue here, so that only the first of each watches the bucket.
    lanes: [tokio::sync::Mutex<()>; 3],
    changed: Notify,
    /// The API that it is for, in messages.
    pub(crate) api: String,
}

#[derive(Debug)]
struct State {
    tokens: f64,
    capacity: f64,
    per_second: f64,
    refilled: Instant,
    in_flight: usize,
    max_in_flight: usize,
    waiting: [usize; 3],
    sent: [u64; 3],
    failed: u64,
    throttled: u64,
    /// Whether the bucket mirrors a quota that the server has reported.
    mirrored: bool,
    /// Since when every request has had to wait for the bucket.
    short_since: Option<Instant>,
}

impl Budget {
    /// A full bucket of `burst` requests that refills at `per_second`.
    pub fn new(per_second: f64, burst: f64, max_in_flight: usize) -> Self {
        let capacity = burst.max(1.0);
        let state = State {
            tokens: capacity,
            capacity,
            per_second: per_second.max(1.0 / 3600.0),
            refilled: Instant::now(),
            in_flight: 0,
            max_in_flight: max_in_flight.max(1),
            waiting: [0; 3],
            sent: [0; 3],
            failed: 0,
            throttled: 0,
            mirrored: false,
            short_since: None,
        };
        Self {
            state: Mutex::new(state),
            lanes: Default::default(),
            changed: Notify::new(),
            api: String::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let earned = (now - state.refilled).as_secs_f64() * state.per_second;
        state.tokens = state.capacity.min(state.tokens + earned);
        state.refilled = now;
        state
    }

    pub(crate) fn usage(&self) -> Usage {
        let (state, mut usage) = (self.state(), Usage::default());
        [usage.writes, usage.polls, usage.listings] = state.sent;
        (usage.failed, usage.throttled) = (state.failed, state.throttled);
        usage.waiting = state.waiting.iter().sum::<usize>() as u64;
        usage.quota = state.mirrored.then(|| Quota::new(state.capacity as u32, state.tokens as u32));
        usage
    }

    /// Waits for leave to send one request. Dropping the future costs nothing.
    pub(crate) async fn acquire(&self, priority: Priority) -> Permit<'_> {
        let lane = priority as usize;
        self.state().waiting[lane] += 1;
        let _waiting = Waiting(self, lane);
        let _turn = self.lanes[lane].lock().await;
        let mut shortage = None;
        loop {
            let changed = self.changed.notified();
            let short_for = {
                let mut state = self.state();
                if state.in_flight >= state.max_in_flight || state.waiting[..lane].iter().any(|n| *n > 0) {
                    None
                } else if state.tokens >= 1.0 {
                    state.tokens -= 1.0;
                    state.in_flight += 1;
                    state.sent[lane] += 1;
                    if shortage.is_none() && state.tokens >= 1.0 {
                        state.short_since = None;
                    }
                    return Permit(self);
                } else {
                    let age = state.short_since.get_or_insert_with(Instant::now).elapsed();
                    shortage.get_or_insert_with(|| {
                        delay(format_args!("the request budget of {} to refill", self.api), age)
                    });
                    Some(Duration::from_secs_f64((1.0 - state.tokens) / state.per_second))
                }
            };
            match short_for {
                Some(wait) => drop(tokio::time::timeout(wait + Duration::from_millis(1), changed).await),
                None => changed.await,
            }
        }
    }
}

struct Waiting<'a>(&'a Budget, usize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state().waiting[self.1] -= 1;
        self.0.changed.notify_waiters();
    }
}

/// One request in flight.
pub(crate) struct Permit<'a>(&'a Budget);

impl Permit<'_> {
    /// Adopts the server's count, which includes what other tools have spent.
    pub(crate) fn observe(&self, quota: Quota) {
        let mut state = self.0.state();
        state.mirrored = true;
        state.capacity = f64::from(quota.per_hour.max(1));
        state.per_second = state.capacity / 3600.0;
        // The other requests in flight may not be in the server's count yet.
        let left = f64::from(quota.remaining) - (state.in_flight - 1) as f64;
        state.tokens = left.max(0.0) + state.tokens.fract();
    }

    /// Notes that the request failed: if it was `throttled`, for want of budget, whatever we believed.
    pub(crate) fn failed(&self, throttled: bool) {
        let mut state = self.0.state();
        state.failed += 1;
        if throttled {
            state.throttled += 1;
            state.tokens = 0.0;
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.state().in_flight -= 1;
        self.0.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn writes_go_before_polls_and_polls_before_discovery() {
        let budget = Budget::new(1.0, 1.0, 8);
        drop(budget.acquire(Priority::Write).await);
        let began = Instant::now();
        let served_at = async |priority| {
            drop(budget.acquire(priority).await);
            began.elapsed().as_secs()
        };
        let times = tokio::join!(
            served_at(Priority::Discovery),
            served_at(Priority::Poll),
            served_at(Priority::Write)
        );
        assert_eq!(times, (3, 2, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn the_pace_follows_the_servers_count() {
        let budget = Budget::new(1.0, 3600.0, 8);
        budget.acquire(Priority::Poll).await.observe(Quota::new(360, 0));
        let began = Instant::now();
        drop(budget.acquire(Priority::Write).await);
        assert_eq!(began.elapsed().as_secs(), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_that_gives_up_blocks_nobody() {
        let budget = Budget::new(100.0, 100.0, 1);
        let held = budget.acquire(Priority::Poll).await;
        assert!(tokio::time::timeout(Duration::from_secs(5), budget.acquire(Priority::Write)).await.is_err());
        drop(held);
        assert!(
            tokio::time::timeout(Duration::from_secs(5), budget.acquire(Priority::Discovery)).await.is_ok()
        );
    }
}
