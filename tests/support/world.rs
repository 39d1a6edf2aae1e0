//! The actors, the real clients and the simulators in one thread, on virtual time.

use std::sync::Arc;

use bytes::Bytes;
use drover_actors::{Builder, Engine, Error, Event, FleetFilter, Item, Plan, PlanOptions, Report, Store};
use drover_hetzner::{Hetzner, HetznerConfig};
use drover_http::{Transport, TransportError};
use drover_metal::{Metal, MetalConfig};
use drover_nomad::{Nomad, NomadConfig};
use drover_pools::Pools;
use drover_proxmox::{Proxmox, ProxmoxConfig};
use drover_sim::{Options, Simulator};
use serde_json::{Value, json};

use super::{Machines, TOKEN};

struct InProcess(Simulator);

#[async_trait::async_trait]
impl Transport for InProcess {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        // As on a network, the request arrives even if its sender stops waiting.
        let simulator = self.0.clone();
        let reply = tokio::spawn(async move { simulator.handle(request).await }).await.unwrap();
        reply.ok_or_else(|| TransportError::Broken("connection reset".to_owned()))
    }
}

/// Wraps the line from a process with this store to the provider with this name.
type Tap = Box<dyn Fn(&'static str, &Store, Arc<dyn Transport>) -> Arc<dyn Transport>>;

pub struct World {
    pub cloud: Simulator,
    pub office: Simulator,
    /// It is a provider only after [`World::add_nomad`].
    pub nomad: Simulator,
    /// So too, after [`World::add_metal`].
    pub metal: Simulator,
    has_metal: bool,
    pub pools: Pools,
    pub(super) has_nomad: bool,
    pub cloud_config: HetznerConfig,
    pub office_config: ProxmoxConfig,
    pub store: Store,
    pub engine: Engine,
    /// The events of the latest run.
    pub events: Vec<Event>,
    pub tap: Tap,
    watching: bool,
    extra: Box<dyn Fn(Builder) -> Builder>,
}

pub fn simulate(test: impl AsyncFnOnce(&mut World)) {
    simulate_with(|_| {}, test);
}

pub fn simulate_with(tune: impl FnOnce(&mut Options), test: impl AsyncFnOnce(&mut World)) {
    run(true, tune, test);
}

/// On real time, with simulators that take none.
pub fn simulate_live(test: impl AsyncFnOnce(&mut World)) {
    run(false, |options| (options.latency, options.task_time) = Default::default(), test);
}

/// Pools count in Unix seconds, so where in a second a story begins would change its course.
async fn advance_to_a_whole_second() {
    let wall = std::time::UNIX_EPOCH.elapsed().unwrap() - tokio::time::Instant::now().into_std().elapsed();
    tokio::time::advance(std::time::Duration::from_millis((1000 - wall.subsec_millis()).into())).await;
}

fn run(paused: bool, tune: impl FnOnce(&mut Options), test: impl AsyncFnOnce(&mut World)) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(paused).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        if paused {
            advance_to_a_whole_second().await;
        }
        let mut options = Options::new(TOKEN);
        options.latency = std::time::Duration::from_millis(50);
        tune(&mut options);
        let store = Store::in_memory().unwrap();
        let mut world = World {
            cloud: Simulator::hetzner(&options),
            office: Simulator::proxmox(&options),
            nomad: Simulator::nomad(&options),
            metal: Simulator::metal(&options),
            has_metal: false,
            pools: Pools::new(),
            has_nomad: false,
            cloud_config: HetznerConfig::new(TOKEN).endpoint("http://127.0.0.1/v1"),
            office_config: ProxmoxConfig::new("http://127.0.0.1").token(TOKEN),
            engine: Engine::builder(store.clone()).start_local(),
            store,
            events: Vec::new(),
            tap: Box::new(|_, _, line| line),
            watching: false,
            extra: Box::new(|builder| builder),
        };
        world.restart();
        test(&mut world).await;
    });
}

impl World {
    fn line(&self, provider: &'static str, simulator: &Simulator) -> Arc<dyn Transport> {
        (self.tap)(provider, &self.store, Arc::new(InProcess(simulator.clone())))
    }

    pub fn hetzner(&self) -> Hetzner {
        Hetzner::with_transport(&self.cloud_config, self.line("cloud", &self.cloud)).unwrap()
    }

    pub fn proxmox(&self) -> Proxmox {
        Proxmox::with_transport(&self.office_config, self.line("office", &self.office)).unwrap()
    }

    pub fn equinix(&self) -> Metal {
        let config = MetalConfig::new(TOKEN, "p1").endpoint("http://127.0.0.1");
        Metal::with_transport(&config, self.line("metal", &self.metal)).unwrap()
    }

    pub fn add_metal(&mut self) {
        self.has_metal = true;
        self.restart();
    }

    /// Drops the actors where they stand, as a killed process would, and starts new ones on the same store.
    pub fn restart(&mut self) {
        self.pools = Pools::new();
        let mut builder = (self.extra)(Engine::builder(self.store.clone()).controller(self.pools.clone()));
        if self.has_nomad {
            let (config, transport) = (NomadConfig::new("http://127.0.0.1"), self.line("nomad", &self.nomad));
            builder = builder.provider("nomad", Nomad::with_transport(&config, transport).unwrap());
        }
        if self.has_metal {
            builder = builder.provider("metal", self.equinix());
        }
        let builder = if self.watching { builder.watch() } else { builder };
        self.engine =
            builder.provider("cloud", self.hetzner()).provider("office", self.proxmox()).start_local();
    }

    /// Restarts with what `extra` adds, now and from now on.
    pub fn extend(&mut self, extra: impl Fn(Builder) -> Builder + 'static) {
        self.extra = Box::new(extra);
        self.restart();
    }

    /// Restarts as a supervisor, now and from now on.
    pub fn supervise(&mut self) {
        self.watching = true;
        self.restart();
    }

    /// The events of the next so many seconds, as JSON.
    pub async fn listen(&self, seconds: u64) -> Vec<Value> {
        let (mut events, mut heard) = (self.engine.events(), Vec::new());
        let _ = tokio::time::timeout(std::time::Duration::from_secs(seconds), async {
            while let Some(event) = events.next().await {
                heard.push(json!(event));
            }
        })
        .await;
        heard
    }

    pub fn lose_store(&mut self) {
        self.store = Store::in_memory().unwrap();
        self.restart();
    }

    /// Goes on with another store, and returns the one that it had.
    pub fn switch_store(&mut self, store: Store) -> Store {
        let earlier = std::mem::replace(&mut self.store, store);
        self.restart();
        earlier
    }

    pub async fn try_plan(&self, yaml: &str, options: &PlanOptions) -> Result<Plan, Error> {
        self.engine.plan(&self.engine.loader().load_yaml(yaml)?, options).await
    }

    pub async fn plan(&self, yaml: &str) -> Plan {
        self.try_plan(yaml, &PlanOptions::default()).await.unwrap_or_else(|error| panic!("{error}\n{yaml}"))
    }

    /// The plan's changes, each as `action address`.
    pub async fn actions(&self, yaml: &str) -> Vec<String> {
        self.plan(yaml)
            .await
            .changes
            .iter()
            .map(|change| format!("{} {}", change.action, change.address))
            .collect()
    }

    /// Why `yaml` cannot be planned.
    pub async fn refusal(&self, yaml: &str) -> String {
        self.try_plan(yaml, &PlanOptions::default()).await.unwrap_err().to_string()
    }

    /// Why a plan of `yaml` holds back the one resource that it does.
    pub async fn hold(&self, yaml: &str) -> String {
        let plan = self.plan(yaml).await;
        assert_eq!(plan.held.len(), 1, "{plan:#?}\n{yaml}");
        plan.held[0].reason.clone()
    }

    pub async fn run(&mut self, plan: &Plan) -> Result<Report, Error> {
        let mut run = self.engine.apply(plan)?;
        self.events.clear();
        while let Some(event) = run.next_event().await {
            self.events.push(event);
        }
        run.finish().await
    }

    pub async fn try_apply(&mut self, yaml: &str) -> Report {
        let plan = self.plan(yaml).await;
        self.run(&plan).await.unwrap()
    }

    /// Applies `yaml`, which must succeed and leave nothing for the next plan.
    pub async fn apply(&mut self, yaml: &str) -> Report {
        let report = self.try_apply(yaml).await;
        assert!(report.is_success(), "{report:#?}\n{yaml}");
        let next = self.plan(yaml).await;
        assert!(next.is_empty(), "{next:#?}\n{yaml}");
        report
    }

    /// Plans with `options` and applies that, which must succeed.
    pub async fn apply_with(&mut self, yaml: &str, options: &PlanOptions) -> Report {
        let plan = self.try_plan(yaml, options).await.unwrap();
        let report = self.run(&plan).await.unwrap();
        assert!(report.is_success(), "{report:#?}\n{yaml}");
        report
    }

    pub async fn destroy(&mut self, yaml: &str) -> Report {
        let plan = self.try_plan(yaml, &PlanOptions::destroy()).await.unwrap();
        let report = self.run(&plan).await.unwrap();
        assert!(report.is_success(), "{report:#?}");
        report
    }

    /// Starts to apply `manifest`, and kills the actors after `moment`. Returns whether it had ended by then.
    pub async fn cut(&mut self, manifest: &str, moment: u64, lose_store: bool) -> bool {
        let run = self.engine.apply(&self.plan(manifest).await).unwrap();
        let ended =
            tokio::time::timeout(std::time::Duration::from_millis(moment), run.finish()).await.is_ok();
        if lose_store {
            self.lose_store()
        } else {
            self.restart()
        }
        ended
    }

    pub async fn fleet(&self) -> Vec<Item> {
        self.engine.fleet(&FleetFilter::default()).await.unwrap().items
    }

    pub async fn item(&self, address: &str) -> Item {
        self.fleet()
            .await
            .into_iter()
            .find(|item| item.managed && item.address.as_deref() == Some(address))
            .unwrap()
    }

    pub fn forget_requests(&self) {
        [&self.cloud, &self.office, &self.metal, &self.nomad]
            .iter()
            .for_each(|simulator| simulator.order(json!({"do": "reset_requests"})));
    }

    pub fn writes(&self) -> Vec<String> {
        [self.cloud.writes(), self.office.writes(), self.metal.writes()].concat()
    }

    /// A request by some other tool, such as `PUT /v1/servers/1`. It waits for the tasks that it starts.
    pub async fn outside(&self, request: &str, body: Value) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let (simulator, scheme) =
            if path.starts_with("/v1") { (&self.cloud, "Bearer ") } else { (&self.office, "PVEAPIToken=") };
        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("{scheme}{TOKEN}"));
        if !body.is_null() {
            request = request.header("content-type", "application/json");
        }
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let reply = simulator.handle(request.body(body).unwrap()).await.unwrap();
        assert!(reply.status().is_success(), "{reply:?}");
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        serde_json::from_slice(reply.body()).unwrap_or_default()
    }
}

pub fn take_over() -> PlanOptions {
    let mut options = PlanOptions::default();
    options.take_over = true;
    options
}

pub fn destroy_taking_over() -> PlanOptions {
    let mut options = take_over();
    options.destroy = true;
    options
}

pub fn confirm_gone(provider: &str) -> PlanOptions {
    let mut options = PlanOptions::default();
    options.confirm_gone.insert(provider.to_owned());
    options
}

pub async fn pass(seconds: u64) {
    tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
}
