//! Restarts an actor that panics, which actix's own `Supervisor` does not.
//!
//! The mailbox and every `Addr` outlive the panic; the message being handled, timers and the
//! futures of the actor's context do not. So each request carries its own reply channel, and a
//! caller that sees it dropped asks again, or for a write, looks first.

use std::{
    any::Any,
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use actix::{Actor, Addr, Context, Supervised};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{EventKind, event::Bus};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// An actor whose pause has grown to this, by panicking six times running, is failing.
const FAILING_PAUSE: Duration = Duration::from_secs(3);

/// How one actor is doing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct ActorHealth {
    /// `executor`, `inventory`, `poller`, `provider:NAME`, and in a supervisor `drift` and `resumer`.
    pub name: String,
    /// False during the pause before a restart, and after shutdown.
    pub running: bool,
    /// Whether it is down for more than a moment: it keeps panicking, or has stopped.
    pub failing: bool,
    /// How often it has panicked.
    pub restarts: u64,
}

/// Makes an actor panic.
#[derive(Debug)]
pub(crate) struct Crash(pub(crate) String);

impl actix::Message for Crash {
    type Result = ();
}

impl Crash {
    /// Unwinds without the panic hook, since the cause is logged when the actor restarts.
    pub(crate) fn unwind(self) -> ! {
        std::panic::resume_unwind(Box::new(self.0))
    }
}

#[derive(Clone)]
pub(crate) struct Supervisor {
    pub(crate) bus: Bus,
    stop: CancellationToken,
    health: Arc<Mutex<BTreeMap<String, watch::Receiver<ActorHealth>>>>,
}

impl Supervisor {
    pub(crate) fn new(bus: Bus, stop: CancellationToken) -> Self {
        Self { bus, stop, health: Arc::default() }
    }

    pub(crate) fn health(&self) -> Vec<ActorHealth> {
        locked(&self.health).values().map(|health| health.borrow().clone()).collect()
    }

    /// Stops reporting on an actor that has no successor. It ends with its last address.
    pub(crate) fn retire(&self, name: &str) {
        locked(&self.health).remove(name);
    }

    /// Starts `actor` on this thread. Its `restarting` must reset what a panic may have left half
    /// done, and must not itself panic.
    pub(crate) fn start<A: Supervised + Actor<Context = Context<A>>>(&self, name: &str, actor: A) -> Addr<A> {
        let mut life = Context::new().into_future(actor);
        let address = life.address();
        let (supervisor, name) = (self.clone(), name.to_owned());
        let (health, report) =
            watch::channel(ActorHealth { name: name.clone(), running: true, failing: false, restarts: 0 });
        locked(&self.health).insert(name.clone(), report);
        let note = move |running: bool, failing: bool, restarts: u64| {
            health.send_modify(|health| {
                (health.running, health.failing, health.restarts) = (running, failing, restarts)
            });
        };
        tokio::task::spawn_local(async move {
            let (mut pause, mut restarts) = (FIRST_PAUSE, 0);
            let lives = async {
                loop {
                    let born = Instant::now();
                    let Err(panic) = AssertUnwindSafe(&mut life).catch_unwind().await else { return };
                    let cause = supervisor.bus.scrub(panic_text(&*panic));
                    if born.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                    restarts += 1;
                    tracing::error!("actor {name} panicked, and restarts in {pause:?}: {cause}");
                    note(false, pause >= FAILING_PAUSE, restarts);
                    supervisor.bus.announce(EventKind::ActorPanicked { actor: name.clone(), cause });
                    tokio::time::sleep(jitter(pause)).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                    if !life.restart() {
                        return;
                    }
                    note(true, false, restarts);
                }
            };
            tokio::select! {
                biased;
                () = supervisor.stop.cancelled() => {}
                () = lives => {}
            }
            note(false, true, restarts);
        });
        address
    }
}

/// Locks state that a panic cannot leave half changed in any way that matters.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `pause`, and up to a quarter more.
pub(crate) fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 4.0)
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Sends a request that is safe to repeat until it is answered. `None` if the actor is gone, or
/// has lost the request so often that the request is the likely cause.
pub(crate) async fn ask<T>(mut send: impl FnMut(oneshot::Sender<T>)) -> Option<T> {
    for _ in 0..8 {
        let (reply, answer) = oneshot::channel();
        send(reply);
        if let Ok(answer) = answer.await {
            return Some(answer);
        }
    }
    None
}

/// Declares messages whose answers, if any, travel in a channel of their own.
macro_rules! messages {
    ($($message:ty),*) => {$(
        impl actix::Message for $message {
            type Result = ();
        }
    )*};
}
pub(crate) use messages;

/// Has each of these actors panic on a [`Crash`].
macro_rules! crashable {
    ($($actor:ty),*) => {$(
        impl actix::Handler<$crate::supervise::Crash> for $actor {
            type Result = ();

            fn handle(&mut self, crash: $crate::supervise::Crash, _: &mut actix::Context<Self>) {
                crash.unwind();
            }
        }
    )*};
}
pub(crate) use crashable;
