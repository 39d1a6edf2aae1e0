//! `run`: the supervisor.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use drover_actors::{Engine, StoreError};
use drover_api::{Client, Server};
use drover_core::{Redactor, Verdict};
use drover_kube::Kubernetes;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    cli::CloudArgs,
    config::{self, Config, layers::Layers, variables::Variables},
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

pub(super) struct Supervisor<'a> {
    /// The page's address, if it listens on TCP.
    pub(super) url: Option<String>,
    source: Source<'a>,
    config: Config,
    engine: Engine,
    kubernetes: Option<Kubernetes>,
    server: Server,
    signals: Signals,
    hangups: Signal,
}

impl<'a> Supervisor<'a> {
    pub(super) async fn start(source: Source<'a>) -> Result<Self> {
        let (signals, hangups) = (Signals::catch()?, signal(SignalKind::hangup())?);
        let config = source.load(None)?;
        let (folder, kubernetes) = (config.store.folder(), config.kubernetes()?);
        let store = match config.store.open() {
            Err(StoreError::Locked(holder)) if Client::local(folder)?.is_some() => {
                bail!("a supervisor is running in {} already, as {holder}", folder.display())
            }
            other => other?,
        };
        // A wrong key or a damaged store shows here, and not at the first request.
        store.snapshot().await?;
        // Before the engine, which may resume an apply at once.
        let tcp = config.api.clone()?;
        let bound = match tcp.clone() {
            Some(tcp) => Some(
                tcp.bind()
                    .await
                    .context("cannot listen on `[api] listen`; stop what has the port, or choose another")?,
            ),
            None => None,
        };
        let pools = config::pools(source.variables);
        let mut builder = config.engine(store, &pools).redactor(source.redactor.clone()).watch();
        if let Some(kubernetes) = &kubernetes {
            tracing::info!(config = %config.effective(), "the cloud controllers' settings");
            builder = builder.controller(kubernetes.clone());
        }
        let engine = builder.start().await?;
        let mut server = Server::with_pools(engine.clone(), pools);
        server.listen_locally(folder).with_context(|| format!("cannot listen in {}", folder.display()))?;
        let url = bound.map(|bound| server.listen(bound));
        if let Some(check) = tcp.map(|tcp| tcp.diagnose()).filter(|check| check.verdict != Verdict::Ok) {
            tracing::warn!("{}", check.detail);
        }
        let providers: Vec<String> = config.accounts().into_keys().collect();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), providers = providers.join(","), state_dir = %folder.display(), url, "supervising");
        Ok(Self { url, source, config, engine, kubernetes, server, signals, hangups })
    }

    /// Serves until SIGTERM or Ctrl-C, and then gives applies `drain` to finish. A second signal ends that wait.
    pub(super) async fn serve(mut self, drain: Duration) {
        loop {
            tokio::select! {
                _ = self.signals.next() => break,
                _ = self.hangups.recv() => match self.reload().await {
                    Ok(()) => tracing::info!("reloaded the config"),
                    Err(error) => {
                        let cause = format!("{error:#}").replace("\n  help: ", "; ").replace('\n', ". ");
                        tracing::error!("the config was not reloaded, so the old one stays: {cause}");
                        self.engine.note_config_error(&cause);
                    }
                },
            }
        }
        tracing::info!("draining");
        tokio::select! {
            _ = tokio::time::timeout(drain, self.engine.drain()) => {}
            _ = self.signals.next() => {}
        }
        self.engine.shutdown().await;
        if let Some(kubernetes) = self.kubernetes {
            kubernetes.resign().await;
        }
        self.server.stop().await;
        tracing::info!("stopped");
    }

    async fn reload(&mut self) -> Result<()> {
        let config = self.source.load(Some(&self.config))?;
        ensure!(config.store == self.config.store, "`state_dir` and `[store]` change only with a restart");
        ensure!(config.cluster == self.config.cluster, "`[kubernetes]` changes only with a restart");
        let packs = |config: &Config| {
            Vec::from_iter(
                config.policies.iter().map(|(name, (settings, _))| (name.clone(), settings.clone())),
            )
        };
        ensure!(packs(&config) == packs(&self.config), "`[policies]` change only with a restart");
        let tcp = config.api.clone()?;
        let alike = match (&tcp, self.config.api.clone()?) {
            (Some(new), Some(old)) => new.listens_like(&old),
            (new, old) => new.is_none() && old.is_none(),
        };
        ensure!(alike, "`[api] listen`, and whether it has TLS, change only with a restart");
        self.engine.reconfigure(config.accounts()).await?;
        tcp.into_iter().for_each(|tcp| self.server.renew(tcp));
        self.config = config;
        Ok(())
    }
}
