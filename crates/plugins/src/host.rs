//! Finds, loads and ends plugins.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join_all};
use semver::Version;
use serde_json::{Map, Value};
use tokio::{runtime::Handle, sync::OnceCell};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    Analyzer, Failure, Logger, Outcome, PluginKind, Resolved, ResourceProvider, Source,
    instance::{Instance, Setup},
    interface::Role,
    locate,
    process::delay,
    setup,
};

/// At a close, how long plugins get to cancel, and then how long calls get to end.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Which plugin to load, and how.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// Its name, such as `random`.
    pub name: String,
    /// That very version; or else the highest that is stable.
    pub version: Option<Version>,
    /// Its executable or its folder, in place of any search.
    pub path: Option<PathBuf>,
    /// A provider's settings, or a pack's by policy.
    pub config: Map<String, Value>,
    /// Variables for its process, which inherits few.
    pub env: BTreeMap<String, String>,
    /// How long it may take to be ready.
    pub start_timeout: Duration,
    /// How long a call that changes nothing may take.
    pub request_timeout: Duration,
    /// How long a create, an update or a delete may take.
    pub task_timeout: Duration,
}

impl Request {
    /// The plugin called `name`, with no settings.
    pub fn named(name: impl Into<String>) -> Self {
        let ([start_timeout, request_timeout, task_timeout], (version, path, config, env)) =
            ([20, 60, 1800].map(Duration::from_secs), Default::default());
        Self { name: name.into(), version, path, config, env, start_timeout, request_timeout, task_timeout }
    }
}

/// What a plugin in this process is made with.
#[non_exhaustive]
pub struct Context {
    /// Its host.
    pub host: Host,
    /// Its log.
    pub logger: Logger,
    /// The settings that it was asked for with.
    pub config: Map<String, Value>,
}

pub(crate) type Factory<P> = Arc<dyn Fn(Context) -> Result<Arc<P>, Failure> + Send + Sync>;

/// A loaded plugin of either sort.
#[async_trait]
pub(crate) trait Member: Send + Sync {
    async fn cancel(&self, limit: Duration) -> Result<(), Failure>;
    async fn close(&self);
}

/// Collects what a [`Host`] looks for plugins in.
pub struct HostBuilder {
    providers: Vec<(Resolved, Factory<dyn ResourceProvider>)>,
    analyzers: Vec<(Resolved, Factory<dyn Analyzer>)>,
    folder: Option<PathBuf>,
    search_path: Vec<PathBuf>,
    over_grpc: bool,
}

impl HostBuilder {
    /// Adds a provider that lives in this process. `factory` is called for each load.
    #[must_use]
    pub fn provider(
        mut self,
        name: &str,
        version: Version,
        factory: impl Fn(Context) -> Result<Arc<dyn ResourceProvider>, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.providers.push((
            Resolved::new(PluginKind::Resource, name, Some(version), Source::InProcess, None),
            Arc::new(factory),
        ));
        self
    }

    /// Gives the provider that was added last its package's schema, in JSON.
    #[must_use]
    pub fn schema(mut self, schema: &str) -> Self {
        self.providers
            .last_mut()
            .into_iter()
            .for_each(|(resolved, _)| resolved.schema = Some(schema.to_owned()));
        self
    }

    /// Adds an analyzer that lives in this process.
    #[must_use]
    pub fn analyzer(
        mut self,
        name: &str,
        version: Version,
        factory: impl Fn(Context) -> Result<Arc<dyn Analyzer>, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.analyzers.push((
            Resolved::new(PluginKind::Analyzer, name, Some(version), Source::InProcess, None),
            Arc::new(factory),
        ));
        self
    }

    /// Serves the plugins in this process over gRPC, and calls them through that.
    #[must_use]
    pub fn over_grpc(mut self, on: bool) -> Self {
        self.over_grpc = on;
        self
    }

    /// Looks in `folder`, and not in `plugins` under `PULUMI_HOME` or `~/.pulumi`.
    #[must_use]
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Looks in `folders`, and not on `PATH`.
    #[must_use]
    pub fn search_path(mut self, folders: Vec<PathBuf>) -> Self {
        self.search_path = folders;
        self
    }

    /// The host. It starts nothing until a plugin is used.
    pub fn build(self) -> Host {
        let (members, runtime, tasks, closing) =
            (Mutex::new(Some(Vec::new())), OnceLock::new(), TaskTracker::new(), OnceCell::new());
        Host(Arc::new(Inner { sources: self, members, runtime, tasks, closing }))
    }
}

/// Finds, starts and supervises plugins. Clones share them. It works from any tokio runtime, and has a
/// thread of its own for them. No process of theirs outlives this one.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    sources: HostBuilder,
    /// `None` once it is closing.
    members: Mutex<Option<Vec<Weak<dyn Member>>>>,
    runtime: OnceLock<Result<(Handle, DropGuard), Failure>>,
    tasks: TaskTracker,
    closing: OnceCell<()>,
}

fn start_runtime() -> std::io::Result<(Handle, DropGuard)> {
    let (runtime, stop) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, CancellationToken::new());
    let started = (runtime.handle().clone(), stop.clone().drop_guard());
    std::thread::Builder::new()
        .name("drover-plugins".to_owned())
        .spawn(move || runtime.block_on(stop.cancelled()))?;
    Ok(started)
}

impl Host {
    /// Begins a host that looks where Pulumi does. `PULUMI_IGNORE_AMBIENT_PLUGINS=true` leaves `PATH` out.
    pub fn builder() -> HostBuilder {
        let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
        let home = variable("PULUMI_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(PathBuf::from(variable("HOME")?).join(".pulumi")));
        let path = variable("PATH").filter(|_| {
            !variable("PULUMI_IGNORE_AMBIENT_PLUGINS").is_some_and(|value| value == "true" || value == "1")
        });
        let search_path =
            path.iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute()).collect();
        HostBuilder {
            providers: Vec::new(),
            analyzers: Vec::new(),
            folder: home.map(|home| home.join("plugins")),
            search_path,
            over_grpc: false,
        }
    }

    /// Every plugin that can be found, by kind, name and version.
    pub fn available(&self) -> Vec<Resolved> {
        let HostBuilder { providers, analyzers, folder, search_path, .. } = &self.0.sources;
        let mut all: Vec<Resolved> = providers
            .iter()
            .map(|(one, _)| one.clone())
            .chain(analyzers.iter().map(|(one, _)| one.clone()))
            .collect();
        all.extend(
            folder
                .iter()
                .flat_map(|folder| locate::in_folder(folder))
                .chain(search_path.iter().flat_map(|folder| locate::on_path(folder))),
        );
        all.sort_by(|a, b| {
            (a.kind, &a.name, &a.version, a.source).cmp(&(b.kind, &b.name, &b.version, b.source))
        });
        all.dedup();
        all
    }

    /// The plugin that `request` would load. The error lists what there is instead.
    pub fn resolve(&self, kind: PluginKind, request: &Request) -> Result<Resolved, Failure> {
        match &request.path {
            Some(path) if path.exists() => {
                Ok(Resolved::new(kind, &request.name, None, Source::Configured, Some(path.clone())))
            }
            Some(path) => Err(Failure::not_sent(format!(
                "there is no {kind} plugin at {}; correct `path`",
                path.display()
            ))),
            None => locate::choose(self.available(), kind, &request.name, request.version.as_ref()),
        }
    }

    /// Checks that all of `needed` can be found, and says what is wrong with each that cannot.
    pub fn ensure<'a>(
        &self,
        needed: impl IntoIterator<Item = (PluginKind, &'a Request)>,
    ) -> Result<(), Vec<Failure>> {
        let missing: Vec<Failure> =
            needed.into_iter().filter_map(|(kind, request)| self.resolve(kind, request).err()).collect();
        if missing.is_empty() { Ok(()) } else { Err(missing) }
    }

    /// Loads a provider. Each load is an instance of its own, which starts with its first call.
    pub fn provider(&self, request: Request) -> Result<LoadedProvider, Failure> {
        let setup: Setup<_> = |plugin, request, address| {
            async move {
                let _delay = delay(&request.name, "take its settings");
                setup::provider(plugin, request, address).await
            }
            .boxed()
        };
        self.load(PluginKind::Resource, request, &self.0.sources.providers, setup).map(LoadedProvider)
    }

    /// Loads an analyzer, likewise.
    pub fn analyzer(&self, request: Request) -> Result<LoadedAnalyzer, Failure> {
        let setup: Setup<_> = |plugin, request, address| {
            async move {
                let _delay = delay(&request.name, "take its settings");
                setup::analyzer(plugin, request, address).await
            }
            .boxed()
        };
        self.load(PluginKind::Analyzer, request, &self.0.sources.analyzers, setup).map(LoadedAnalyzer)
    }

    fn load<P: Role + ?Sized>(
        &self,
        kind: PluginKind,
        request: Request,
        factories: &[(Resolved, Factory<P>)],
        setup: Setup<P>,
    ) -> Result<Arc<Instance<P>>, Failure> {
        let resolved = self.resolve(kind, &request)?;
        let factory = factories.iter().find(|(own, _)| *own == resolved).map(|(_, factory)| factory.clone());
        let instance = Arc::new(Instance::new(self.clone(), resolved, request, factory, setup));
        let mut members = self.0.members.lock().unwrap_or_else(PoisonError::into_inner);
        let members = members.as_mut().ok_or_else(|| Failure::not_sent("the plugin host has been closed"))?;
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&instance) as _);
        Ok(instance)
    }

    /// Asks every plugin at once to end what it is doing, and returns the failure of each that does not within `limit`.
    pub async fn cancel(&self, limit: Duration) -> Vec<Failure> {
        let members = self.0.members.lock().unwrap_or_else(PoisonError::into_inner).clone();
        cancel(&members.iter().flatten().filter_map(Weak::upgrade).collect::<Vec<_>>(), limit).await
    }

    /// Refuses further loads, gives what is under way a moment to end, and stops every plugin. It returns
    /// once their processes have gone, however often it is called.
    pub async fn close(&self) {
        let close = async || {
            let _delay = delay("host", "end its plugins");
            let members = self.0.members.lock().unwrap_or_else(PoisonError::into_inner).take();
            let members: Vec<_> = members.iter().flatten().filter_map(Weak::upgrade).collect();
            cancel(&members, LAST_WORDS).await.iter().for_each(|failure| tracing::debug!("{failure}"));
            self.0.tasks.close();
            drop(tokio::time::timeout(LAST_WORDS, self.0.tasks.wait()).await);
            join_all(members.iter().map(|member| member.close())).await;
        };
        self.0.closing.get_or_init(close).await;
    }

    pub(crate) fn is_over_grpc(&self) -> bool {
        self.0.sources.over_grpc
    }

    /// Does `work` on the host's thread. It goes on if its caller stops waiting.
    pub(crate) async fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Failure> {
        let started = self.0.runtime.get_or_init(|| {
            start_runtime().map_err(|error| Failure::not_sent(format!("no thread for plugins: {error}")))
        });
        let (runtime, _) = started.as_ref().map_err(Clone::clone)?;
        self.0
            .tasks
            .spawn_on(work, runtime)
            .await
            .map_err(|_| Failure::new(Outcome::Unknown, "the plugin panicked"))
    }
}

async fn cancel(members: &[Arc<dyn Member>], limit: Duration) -> Vec<Failure> {
    join_all(members.iter().map(|member| member.cancel(limit)))
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect()
}

macro_rules! loaded {
    ($(#[$doc:meta])* $name:ident, $role:ident) => {
        $(#[$doc])*
        /// Clones share one instance, which is killed with the last of them.
        #[derive(Clone)]
        pub struct $name(pub(crate) Arc<Instance<dyn $role>>);

        impl $name {
            /// Which plugin it is.
            pub fn resolved(&self) -> &Resolved {
                &self.0.resolved
            }

            /// Its log.
            pub fn logger(&self) -> &Logger {
                &self.0.logger
            }

            /// Starts it now, unless it is running.
            pub async fn start(&self) -> Result<(), Failure> {
                self.0.abilities().await.map(drop)
            }

            /// Stops it for good, and no other.
            pub async fn close(&self) {
                drop(Member::cancel(&*self.0, LAST_WORDS).await);
                self.0.close().await;
            }
        }
    };
}

loaded! {
    /// A provider under a host's supervision.
    LoadedProvider, ResourceProvider
}

loaded! {
    /// An analyzer under a host's supervision.
    LoadedAnalyzer, Analyzer
}
