//! One loaded plugin: started on first use, and again with back-off whenever it has died.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Context, Failure, Host, Logger, Outcome, PluginKind, Request, Resolved,
    failure::optional,
    grpc::{Remote, Server},
    host::{Factory, Member},
    interface::Role,
    process::Process,
    setup::Abilities,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// One that has run this long starts its back-off afresh.
const STEADY: Duration = Duration::from_secs(60);

/// Which deadline a call has.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    Quick,
    Slow,
}

pub(crate) type Setup<P> = fn(Arc<P>, Arc<Request>, String) -> BoxFuture<'static, Result<Abilities, Failure>>;

struct Running<P: ?Sized> {
    plugin: Arc<P>,
    abilities: Abilities,
    process: Option<Process>,
    began: Instant,
    /// The Engine service, which has to last as long as the plugin, and the plugin's own if we serve it.
    _servers: Vec<Server>,
}

#[derive(Default)]
struct Setbacks {
    count: u32,
    /// Why the last start failed, and until when that stands.
    refusal: Option<(Failure, Instant)>,
}

pub(crate) struct Instance<P: ?Sized> {
    pub(crate) host: Host,
    pub(crate) resolved: Resolved,
    pub(crate) request: Arc<Request>,
    pub(crate) logger: Logger,
    factory: Option<Factory<P>>,
    setup: Setup<P>,
    running: Mutex<Option<Arc<Running<P>>>>,
    /// Held while it starts.
    starting: tokio::sync::Mutex<Setbacks>,
    closed: CancellationToken,
}

impl<P: Role + ?Sized> Instance<P> {
    pub(crate) fn new(
        host: Host,
        resolved: Resolved,
        request: Request,
        factory: Option<Factory<P>>,
        setup: Setup<P>,
    ) -> Self {
        let (logger, (running, starting, closed)) = (Logger::new(&resolved.name), Default::default());
        Self { host, resolved, request: request.into(), logger, factory, setup, running, starting, closed }
    }

    fn slot(&self) -> std::sync::MutexGuard<'_, Option<Arc<Running<P>>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn alive(&self) -> Option<Arc<Running<P>>> {
        self.slot().clone().filter(|running| !running.process.as_ref().is_some_and(Process::has_ended))
    }

    fn blame(&self, failure: Failure, what: &str) -> Failure {
        Failure { message: format!("the plugin {} {what}: {}", self.resolved, failure.message), ..failure }
    }

    pub(crate) async fn abilities(self: &Arc<Self>) -> Result<Abilities, Failure> {
        Ok(self.running().await?.abilities)
    }

    /// It starts on the host's own runtime, which it then depends on, and not on a caller's.
    async fn running(self: &Arc<Self>) -> Result<Arc<Running<P>>, Failure> {
        let closed = || Failure::not_sent(format!("the plugin {} has been closed", self.resolved));
        if let Some(running) = self.alive() {
            return Ok(running);
        }
        let own = self.clone();
        let started = self.host.spawn(async move { own.closed.run_until_cancelled(own.revive()).await });
        started.await?.ok_or_else(closed)?
    }

    async fn revive(&self) -> Result<Arc<Running<P>>, Failure> {
        let mut setbacks = self.starting.lock().await;
        if let Some(running) = self.alive() {
            return Ok(running);
        }
        if let Some((failure, _)) = setbacks.refusal.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Err(failure.clone());
        }
        let pause = |count: u32| (FIRST_PAUSE * 2_u32.pow(count.min(10))).min(LONGEST_PAUSE);
        let dead = self.slot().take();
        if let Some(dead) = dead {
            setbacks.count = if dead.began.elapsed() > STEADY { 0 } else { setbacks.count + 1 };
            if let Some(process) = &dead.process {
                let end = process.ended().await;
                tracing::warn!(plugin = self.resolved.name, "it is started again, since {end}");
            }
            sleep(pause(setbacks.count)).await;
        }
        let began = Instant::now();
        match self.start().await {
            Ok(running) => Ok(self.slot().insert(running.into()).clone()),
            Err(failure) => {
                setbacks.count += 1;
                let failure = self.blame(Failure::not_sent(failure.message), "does not start");
                // All who are waiting share this answer.
                setbacks.refusal =
                    Some((failure.clone(), Instant::now() + pause(setbacks.count + 2).max(began.elapsed())));
                Err(failure)
            }
        }
    }

    async fn start(&self) -> Result<Running<P>, Failure> {
        let (logger, limit) = (self.logger.clone(), self.request.start_timeout);
        let mut servers = vec![Server::start(move |call| logger.route(call)).await?];
        let (address, began) = (format!("127.0.0.1:{}", servers[0].port), Instant::now());
        let late = |what: &str| Failure::not_sent(format!("{what} within {limit:?}"));
        let (Some(path), Resolved { name, kind, .. }) = (&self.resolved.path, &self.resolved) else {
            let context = Context {
                host: self.host.clone(),
                logger: self.logger.clone(),
                config: self.request.config.clone(),
            };
            let mut plugin =
                self.factory.as_ref().ok_or_else(|| Failure::not_sent("it has no factory"))?(context)?;
            if self.host.is_over_grpc() {
                let port =
                    servers.push_mut(Server::start(move |call| P::route(plugin.clone(), call)).await?).port;
                plugin = P::remote(
                    Remote::connect(port).await.map_err(|error| Failure::not_sent(error.to_string()))?,
                );
            }
            let abilities = timeout(limit, (self.setup)(plugin.clone(), self.request.clone(), address)).await;
            return Ok(Running {
                abilities: abilities.map_err(|_| late("it was not ready"))??,
                plugin,
                process: None,
                began,
                _servers: servers,
            });
        };
        let (process, port) = Process::spawn(name, *kind, path, &address, &self.request.env)?;
        let mut stage = "it printed no port";
        let ready = async {
            let Ok(port) = port.await else { return std::future::pending().await };
            stage = "it did not answer at its port";
            let plugin = loop {
                match Remote::connect(port).await {
                    Ok(remote) => break P::remote(remote),
                    Err(_) => sleep(Duration::from_millis(20)).await,
                }
            };
            self.check_version(&*plugin).await?;
            stage = "it was not ready";
            Ok::<_, Failure>(((self.setup)(plugin.clone(), self.request.clone(), address).await?, plugin))
        };
        let outcome = tokio::select! {
            ready = timeout(limit, ready) => ready.ok(),
            end = process.ended() => return Err(Failure::not_sent(end)),
        };
        match outcome.unwrap_or_else(|| Err(late(stage))) {
            Ok((abilities, plugin)) => {
                Ok(Running { plugin, abilities, process: Some(process), began, _servers: servers })
            }
            Err(failure) => {
                process.kill().await;
                Err(Failure { message: failure.message + &process.quote(), ..failure })
            }
        }
    }

    /// Holds a provider whose path does not tell its version to the one that was asked for. A pack gives only its SDK's.
    async fn check_version(&self, plugin: &P) -> Result<(), Failure> {
        let is_untold = self.resolved.version.is_none() && self.resolved.kind == PluginKind::Resource;
        let Some(wanted) = self.request.version.as_ref().filter(|_| is_untold) else { return Ok(()) };
        let own = optional(plugin.info().await)?.unwrap_or_default().version;
        if own.trim_start_matches('v') != wanted.to_string() {
            return Err(Failure::not_sent(format!(
                "its version is `{own}`, and {wanted} is wanted; install that one"
            )));
        }
        Ok(())
    }

    pub(crate) async fn call<T, F>(
        self: &Arc<Self>,
        method: &str,
        pace: Pace,
        call: impl FnOnce(Arc<P>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let running = self.running().await?;
        let _delay = crate::process::delay(&self.resolved.name, &format!("answer {method}"));
        let limit =
            if matches!(pace, Pace::Slow) { self.request.task_timeout } else { self.request.request_timeout };
        let (process, unknown) =
            (running.process.as_ref(), |cause: String| Failure::new(Outcome::Unknown, cause));
        let death = async {
            let Some(process) = process else { return std::future::pending().await };
            process.ended().await
        };
        let mut death = std::pin::pin!(death);
        let failure = tokio::select! {
            biased;
            reply = timeout(limit, AssertUnwindSafe(call(running.plugin.clone())).catch_unwind()) => match reply {
                Ok(Ok(Err(failure))) if failure.outcome == Outcome::Unknown && failure.partial.is_none() && process.is_some() => {
                    // A broken connection is noticed a moment before the end that explains it.
                    timeout(Duration::from_secs(1), &mut death).await.map_or(failure, unknown)
                }
                Ok(Ok(reply)) => return reply,
                Ok(Err(_)) => unknown("it panicked".to_owned()),
                Err(_) => {
                    // If it answers nothing at all, the next call gets a new process.
                    if let Some(process) = process && timeout(Duration::from_secs(2), running.plugin.info()).await.is_err() {
                        process.kill().await;
                    }
                    unknown(format!("it gave no answer within {limit:?}"))
                }
            },
            end = &mut death => unknown(end),
        };
        Err(self.blame(failure, &format!("failed in {method}")))
    }
}

#[async_trait]
impl<P: Role + ?Sized> Member for Instance<P> {
    async fn cancel(&self, limit: Duration) -> Result<(), Failure> {
        let Some(running) = self.alive() else { return Ok(()) };
        let reply = timeout(limit, running.plugin.interrupt()).await;
        let reply = reply.unwrap_or_else(|_| {
            Err(Failure::new(Outcome::Unknown, format!("it gave no answer within {limit:?}")))
        });
        optional(reply).map(drop).map_err(|failure| self.blame(failure, "failed in Cancel"))
    }

    async fn close(&self) {
        self.closed.cancel();
        let _no_start = self.starting.lock().await;
        let running = self.slot().take();
        if let Some(process) = running.as_ref().and_then(|running| running.process.as_ref()) {
            process.stop().await;
        }
        self.logger.close();
    }
}
