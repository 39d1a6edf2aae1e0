//! Where a command's work is done: in its own process, or by a supervisor.

use std::{cell::OnceCell, path::Path, rc::Rc};

use anyhow::Result;
use drover_actors::{
    Builder, Engine, Error, Event, Events, Export, Fleet, FleetFilter, OperationFilter, Store, StoreError,
    StoreOptions,
};
use drover_api::{Client, ClientError, EventStream};
use drover_core::{Operation, Redactor, Secret, Stack};
use drover_http::Trust;
use drover_plan::{Diagnostics, Location};
use drover_pools::Pools;

use super::waiting::relaying;
use crate::{
    cli::Global,
    config::{
        self, Config,
        layers::{self, Layers},
        variables::Variables,
    },
    render::note,
};

pub(super) const LISTING: &str = "the providers to be listed";

pub(super) enum Backend {
    Alone(Box<Config>),
    Supervisor(Client),
}

/// What the commands that touch providers share.
pub(super) struct Context {
    pub(super) backend: Backend,
    pub(super) redactor: Redactor,
    /// Those of the engine that this process starts, if it does.
    pub(super) pools: Pools,
    pub(super) json: bool,
    pub(super) taken: Taken,
}

/// The store whose lock this process has taken.
pub(super) type Taken = Rc<OnceCell<Store>>;

/// The supervisor that listens in `folder`, if one does.
fn local_supervisor(folder: &Path) -> Result<Option<Client>, ClientError> {
    match Client::local(folder) {
        // In a read-only folder, the socket that a dead supervisor left refuses as a live one's would.
        Err(_) if StoreOptions::new(folder).is_unlocked() => Ok(None),
        found => found,
    }
}

impl Context {
    /// Takes the supervisor that `--addr` names, or else the one in the state folder, or else none.
    /// A command that `changes` resources never rests on a guess at which that is.
    pub(super) fn find(
        global: &Global,
        variables: &Variables,
        redactor: &Redactor,
        changes: bool,
    ) -> Result<Self> {
        let layers = Layers::read(global.config.as_deref(), variables, redactor);
        let given = |name: &str| variables.get(name).filter(|value| !value.trim().is_empty());
        let backend = if let Some(address) = global.addr.as_ref().filter(|address| !address.trim().is_empty())
        {
            let token = given("DROVER_TOKEN").map(Secret::from).or_else(|| layers.ok()?.api_token());
            token.iter().for_each(|token| redactor.add(token.expose()));
            let mut trust = Trust::default();
            trust.ca_file.clone_from(&global.ca_file);
            Backend::Supervisor(Client::remote(address, token, &trust)?)
        } else {
            // A supervisor outlives a bad edit of its config, and has to be found then most of all.
            let guess = || {
                given("DROVER_STATE_DIR")
                    .map_or_else(|| layers::default_state_dir(global.config.as_deref()), Into::into)
            };
            let may_guess = !changes && global.config.as_ref().is_none_or(|file| file.exists());
            let folder = layers.as_ref().map_or_else(|_| may_guess.then(guess), Layers::state_dir);
            match (folder.map(|folder| local_supervisor(&folder)).transpose()?.flatten(), layers) {
                (Some(client), Ok(_)) => Backend::Supervisor(client),
                (Some(client), Err(_)) => {
                    note(format_args!(
                        "warning: the config cannot be read, so this goes to {}; `drover doctor` says why",
                        client.name()
                    ));
                    Backend::Supervisor(client)
                }
                (None, layers) => Backend::Alone(Box::new(Config::new(layers?, None)?)),
            }
        };
        Ok(Self {
            backend,
            redactor: redactor.clone(),
            pools: config::pools(variables),
            json: global.json,
            taken: Taken::default(),
        })
    }

    /// An engine of this process. Only one that `writes` takes the store's lock.
    pub(super) fn engine(&self, config: &Config, writes: bool) -> Result<Builder> {
        config.store.ignore_in_git();
        let store = if writes { self.take(config)? } else { config.store.open_read_only()? };
        Ok(config.engine(store, &self.pools).redactor(self.redactor.clone()))
    }

    fn take(&self, config: &Config) -> Result<Store> {
        match config.store.open() {
            Err(StoreError::Locked(holder)) if holder.starts_with("the supervisor") => {
                anyhow::bail!(
                    "{holder} leads, so nothing was done; go through it with `--addr`, or run this on its machine"
                )
            }
            opened => Ok(opened.inspect(|store| drop(self.taken.set(store.clone())))?),
        }
    }

    /// Ends once the files of the store that this process writes are removed or replaced.
    pub(super) async fn store_removed(&self) -> StoreError {
        if let Some(store) = self.taken.get()
            && let removed @ StoreError::Removed(_) = store.deposed().await
        {
            return removed;
        }
        std::future::pending().await
    }

    pub(super) async fn reader(&self, config: &Config) -> Result<Engine> {
        config.require_provider()?;
        Ok(self.engine(config, false)?.start().await?)
    }

    /// Gives an engine's error the file and line that it stems from, where there are any.
    pub(super) fn explain(&self, error: Error) -> anyhow::Error {
        match (error, &self.backend) {
            (Error::Refused(diagnostics), _) => diagnostics.into(),
            (Error::Provider { name, error, .. }, Backend::Alone(config)) => {
                Diagnostics::from(config.blame(&name, &error)).into()
            }
            (other, _) => other.into(),
        }
    }

    pub(super) async fn fleet(&self, filter: &FleetFilter) -> Result<Fleet> {
        match &self.backend {
            Backend::Alone(config) => {
                let engine = self.reader(config).await?;
                self.waiting_for(LISTING, engine.fleet(filter)).await.map_err(|error| self.explain(error))
            }
            Backend::Supervisor(client) => Ok(self.waiting_for(LISTING, client.fleet(filter)).await?),
        }
    }

    /// Fails if a provider could not be listed, so that a partial or stale answer never passes for a whole one.
    pub(super) fn check_complete(&self, fleet: &Fleet) -> Result<()> {
        let errors = fleet.errors.iter().map(|(name, error)| match &self.backend {
            Backend::Alone(config) => config.blame(name, error),
            Backend::Supervisor(_) => {
                Location::whole(format!("provider `{name}` is stale")).error(&error.message, "")
            }
        });
        Ok(Diagnostics::check(errors.collect())?)
    }

    pub(super) async fn exported(&self, filter: &FleetFilter, stack: Option<Stack>) -> Result<Export> {
        match &self.backend {
            Backend::Alone(config) => {
                let engine = self.reader(config).await?;
                self.waiting_for(LISTING, engine.export(filter, stack))
                    .await
                    .map_err(|error| self.explain(error))
            }
            Backend::Supervisor(client) => {
                Ok(self.waiting_for(LISTING, client.export(filter, stack)).await?)
            }
        }
    }

    pub(super) async fn operations(&self, filter: OperationFilter) -> Result<Vec<Operation>> {
        match &self.backend {
            Backend::Alone(config) => Ok(config.store.open_read_only()?.operations(filter).await?),
            Backend::Supervisor(client) => {
                Ok(self.waiting_for("the history to be read", client.operations(&filter)).await?)
            }
        }
    }
}

/// Everything that happens, here or at a supervisor.
pub(super) enum Feed {
    Own(Events),
    Supervisor(Box<EventStream>),
    /// The supervisor has refused another subscriber.
    Refused,
}

impl Feed {
    /// A supervisor's events, for a command that can do its work without them.
    pub(super) async fn optional(client: &Client) -> Result<Self> {
        match relaying(client, client.events()).await {
            Ok(stream) => Ok(Self::Supervisor(Box::new(stream))),
            Err(ClientError::Said(_)) => Ok(Self::Refused),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Event>> {
        match self {
            Self::Own(events) => Ok(events.next().await),
            Self::Supervisor(stream) => Ok(stream.next().await?),
            Self::Refused => Ok(None),
        }
    }
}
