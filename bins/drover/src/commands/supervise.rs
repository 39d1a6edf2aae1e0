//! `run`: the supervisor.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use drover_actors::{Engine, Store, StoreError};
use drover_api::{Bound, Client, Server};
use drover_core::{Redactor, Verdict};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::timeout,
};

use crate::{
    cli::CloudArgs,
    config::{self, Config, layers::Layers, variables::Variables},
    delays,
    signals::Signals,
};

/// Where the config comes from, at the start and at each reload.
pub(super) struct Source<'a> {
    pub(super) file: Option<&'a Path>,
    pub(super) cloud: &'a CloudArgs,
    pub(super) variables: &'a Variables,
    pub(super) redactor: &'a Redactor,
}

impl Source<'_> {
    fn load(&self, previous: Option<&Config>) -> Result<Config> {
        let config =
            Config::new(Layers::with_cloud(self.file, self.cloud, self.variables, self.redactor)?, previous)?;
        config.api.clone()?;
        // A file that is cut off, or being written, must not read as "no providers".
        config.require_provider()?;
        Ok(config)
    }
}

/// How long the actors get to journal where they stand. Past it, the next leader finds out by looking.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Supervises until SIGTERM or Ctrl-C, and then gives applies `drain` to finish. With a shared store it
/// stands by whenever it does not lead; with a file, it fails once that is removed. `leading` is told the page's address. Returns the store, if it ends as the leader.
pub(super) async fn run(
    source: Source<'_>,
    drain: Duration,
    leading: impl Fn(Option<&str>),
) -> Result<Option<Store>> {
    let (signals, hangups) = (Signals::catch()?, signal(SignalKind::hangup())?);
    let config = source.load(None)?;
    #[cfg(feature = "kubernetes")]
    config.kubernetes()?;
    let mut opened = (!config.store.is_shared()).then(|| open_file(&config)).transpose()?;
    // Before the engine, which may resume an apply at once.
    let (tcp, mut bound) = (config.api.clone()?, None);
    if let Some(tcp) = tcp {
        let check = tcp.diagnose();
        bound = Some(
            tcp.bind()
                .await
                .context("cannot listen on `[api] listen`; stop what has the port, or choose another")?,
        );
        if check.verdict != Verdict::Ok {
            tracing::warn!("{}", check.detail);
        }
    }
    let mut supervisor = Supervisor { source, config, bound, signals, hangups };
    let led = loop {
        let store = if let Some(store) = opened.take() { Some(store) } else { supervisor.stand_by().await? };
        let Some(store) = store else { break None };
        match supervisor.lead(&store, drain, &leading).await.inspect_err(|_| store.close())? {
            Some(cause) if !supervisor.config.store.is_shared() => {
                store.close();
                return Err(cause.into());
            }
            Some(cause) => tracing::warn!("{cause}"),
            None => break Some(store),
        }
        store.close();
    };
    tracing::info!("stopped");
    Ok(led)
}

fn open_file(config: &Config) -> Result<Store> {
    let folder = config.store.folder();
    match config.store.open() {
        Err(StoreError::Locked(holder)) if Client::local(folder)?.is_some() => {
            bail!("a supervisor is running in {} already, as {holder}", folder.display())
        }
        other => Ok(other?),
    }
}

struct Supervisor<'a> {
    source: Source<'a>,
    config: Config,
    /// The port stays taken from one role to the next.
    bound: Option<Bound>,
    signals: Signals,
    hangups: Signal,
}

impl Supervisor<'_> {
    fn url(&self) -> Option<&str> {
        self.bound.as_ref().map(Bound::url)
    }

    fn listen(&self, server: &mut Server) {
        self.bound.iter().for_each(|bound| drop(server.listen(bound.clone())));
        self.config.api.iter().flatten().for_each(|tcp| server.renew(tcp.clone()));
    }

    /// Waits for the store, and sends nothing to any provider meanwhile. `None` if it is told to stop.
    async fn stand_by(&mut self) -> Result<Option<Store>> {
        let (reason, url) = (watch::Sender::new("it is starting".to_owned()), self.url().map(str::to_owned));
        let (mut server, options) =
            (Server::standby(reason.subscribe()), self.config.store.clone().supervisor(self.url()));
        self.listen(&mut server);
        let tell = move |cause: &StoreError| {
            let now = if let StoreError::Locked(holder) = cause {
                format!("{holder} leads")
            } else {
                cause.to_string()
            };
            if reason.send_replace(now.clone()) != now {
                tracing::info!(url, "standing by: {now}");
            }
        };
        let opened = self.attend(&server, None, options.stand_by(tell)).await;
        server.stop().await;
        Ok(opened.transpose()?)
    }

    /// Returns why it leads no more, unless that is because it was told to stop.
    async fn lead(
        &mut self,
        store: &Store,
        drain: Duration,
        leading: &impl Fn(Option<&str>),
    ) -> Result<Option<StoreError>> {
        // A record that cannot be read shows here, and not at the first request.
        match store.snapshot().await {
            Err(away @ StoreError::Away(_)) => return Ok(Some(away)),
            other => drop(other?),
        }
        let (config, pools) = (&self.config, config::pools(self.source.variables));
        let builder = config.engine(store.clone(), &pools).redactor(self.source.redactor.clone()).watch();
        #[cfg(feature = "kubernetes")]
        let kubernetes = config.kubernetes()?;
        #[cfg(feature = "kubernetes")]
        let builder = kubernetes.iter().fold(builder, |builder, kubernetes| {
            tracing::info!(config = %config.effective(), "the cloud controllers' settings");
            builder.controller(kubernetes.clone())
        });
        let (engine, folder) = (builder.start().await?, config.store.folder());
        let mut server = Server::with_pools(engine.clone(), pools).with_delays(delays::overdue());
        server.listen_locally(folder).with_context(|| format!("cannot listen in {}", folder.display()))?;
        self.listen(&mut server);
        let providers = Vec::from_iter(config.accounts().into_keys()).join(",");
        tracing::info!(version = env!("CARGO_PKG_VERSION"), providers, store = %config.store, url = self.url(), "supervising");
        leading(self.url());

        let deposed = self.attend(&server, Some(&engine), store.deposed()).await;
        if let Some(removed @ StoreError::Removed(_)) = &deposed {
            server.fail(removed.to_string());
        }
        if deposed.is_none() {
            tracing::info!("draining");
            let _phase = delays::phase("the applies that are under way to end");
            tokio::select! {
                _ = timeout(drain, engine.drain()) => {}
                _ = self.signals.next() => {}
            }
        }
        let mut shutdown = std::pin::pin!(engine.shutdown());
        if timeout(LAST_WORDS, &mut shutdown).await.is_err() {
            store.close();
            shutdown.await;
        }
        #[cfg(feature = "kubernetes")]
        if let Some(kubernetes) = kubernetes {
            kubernetes.resign().await;
        }
        server.stop().await;
        Ok(deposed)
    }

    /// Answers signals until `event` comes. `None` if it is told to stop first.
    async fn attend<T>(
        &mut self,
        server: &Server,
        engine: Option<&Engine>,
        event: impl Future<Output = T>,
    ) -> Option<T> {
        let mut event = std::pin::pin!(event);
        loop {
            tokio::select! {
                came = &mut event => return Some(came),
                _ = self.signals.next() => return None,
                _ = self.hangups.recv() => match self.reload(server, engine).await {
                    Ok(()) => tracing::info!("reloaded the config"),
                    Err(error) => {
                        let cause = format!("{error:#}").replace("\n  help: ", "; ").replace('\n', ". ");
                        tracing::error!("the config was not reloaded, so the old one stays: {cause}");
                        engine.iter().for_each(|engine| engine.note_config_error(&cause));
                    }
                },
            }
        }
    }

    async fn reload(&mut self, server: &Server, engine: Option<&Engine>) -> Result<()> {
        let config = self.source.load(Some(&self.config))?;
        if let Some(((key, _), _)) = config.fixed.iter().zip(&self.config.fixed).find(|(new, old)| new != old)
        {
            bail!("what is under `{key}` can change only with a restart");
        }
        let tcp = config.api.clone()?;
        let alike = match (&tcp, self.config.api.clone()?) {
            (Some(new), Some(old)) => new.listens_like(&old),
            (new, old) => new.is_none() && old.is_none(),
        };
        ensure!(alike, "`[api] listen`, and whether it has TLS, change only with a restart");
        if let Some(engine) = engine {
            engine.reconfigure(config.accounts()).await?;
        }
        tcp.into_iter().for_each(|tcp| server.renew(tcp));
        self.config = config;
        Ok(())
    }
}
