//! `/metrics`: the engine's status in Prometheus's text format.

use axum::{
    Extension,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use drover_actors::{Engine, ProviderStatus, Run, RunState, Status};
use drover_core::{Action, OperationState};
use drover_pools::{PoolStatus, Pools};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use crate::wire::Refusal;

/// A sample's label values, and its value.
type Sample<const N: usize> = ([String; N], f64);

struct Metrics(Registry);

impl Metrics {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    fn add<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        samples: impl IntoIterator<Item = Sample<N>>,
    ) -> prometheus::Result<()> {
        let options = Opts::new(name, help).namespace("drover");
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels)?;
            samples.into_iter().for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
            return self.0.register(Box::new(family));
        }
        let family = GaugeVec::new(options, &labels)?;
        samples.into_iter().for_each(|(labels, value)| family.with_label_values(&labels).set(value));
        self.0.register(Box::new(family))
    }

    fn role(&self, leads: bool) -> prometheus::Result<()> {
        self.add(
            "build_info",
            "The version, as a label.",
            ["version"],
            [([env!("CARGO_PKG_VERSION").to_owned()], 1.0)],
        )?;
        self.add("leader", "Whether this supervisor leads, and does not stand by.", [], [([], leads.into())])
    }

    fn reply(self, added: prometheus::Result<()>) -> Result<impl IntoResponse, Refusal> {
        let text = added.and_then(|()| TextEncoder::new().encode_to_string(&self.0.gather()));
        let text = text.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    }

    fn engine(&self, status: &Status, running: usize) -> prometheus::Result<()> {
        self.role(true)?;
        self.add(
            "store_up",
            "Whether the store can be written.",
            [],
            [([], status.store_error.is_none().into())],
        )?;
        self.add(
            "config_reload_failed",
            "Whether the latest reload failed.",
            [],
            [([], status.config_error.is_some().into())],
        )?;
        let actors = || status.actors.iter().map(|actor| ([actor.name.clone()], actor));
        self.add(
            "actor_up",
            "Whether the actor is running.",
            ["actor"],
            actors().map(|(name, actor)| (name, actor.running.into())),
        )?;
        self.add(
            "actor_restarts_total",
            "The actor's panics.",
            ["actor"],
            actors().map(|(name, actor)| (name, actor.restarts as f64)),
        )?;
        // From zero, so that the first failure shows as an increase.
        let actions = [Action::Create, Action::Update, Action::Delete, Action::Adopt, Action::Release];
        let states = [OperationState::Succeeded, OperationState::Failed, OperationState::Interrupted];
        let zeros = actions.into_iter().flat_map(|action| states.map(|state| (action, state, 0)));
        let counts = zeros.chain(status.operations.iter().map(|one| (one.action, one.state, one.count)));
        let counts = counts
            .map(|(action, state, count)| ([action.to_string(), state.as_str().to_owned()], count as f64));
        self.add("operations_total", "The operations that have ended.", ["action", "state"], counts)?;
        self.add(
            "applies_running",
            "The applies that are under way or wait to be resumed.",
            [],
            [([], running as f64)],
        )?;
        self.add(
            "drifted_resources",
            "The managed resources that have drifted or vanished.",
            [],
            [([], status.drifted as f64)],
        )
    }

    fn pools(&self, pools: &[PoolStatus]) -> prometheus::Result<()> {
        let each = |name: &str, help: &str, value: fn(&PoolStatus) -> u32| {
            self.add(name, help, ["pool"], pools.iter().map(|pool| ([pool.id()], value(pool).into())))
        };
        each("pool_size", "How many machines the pool aims for.", |pool| pool.size)?;
        each("pool_max", "The most that it may have.", |pool| pool.max)?;
        each("pool_machines", "How many it has, without those that are leaving.", |pool| pool.machines)?;
        each("pool_ready", "How many of them take work.", |pool| pool.ready)?;
        each("pool_blocked_allocations", "The blocked work that it could hold.", |pool| pool.blocked)?;
        each("pool_refused_allocations", "The blocked work that none of its machines would hold.", |pool| {
            pool.refused
        })?;
        each("pool_stuck", "Whether it cannot do what was asked of it.", |pool| {
            (pool.state == "stuck").into()
        })?;
        let reasons = pools.iter().map(|pool| ([pool.id(), pool.state.clone(), pool.reason.clone()], 1.0));
        self.add(
            "pool_info",
            "Its state and the reason for its size, as labels.",
            ["pool", "state", "reason"],
            reasons,
        )
    }

    fn providers(&self, providers: &[ProviderStatus]) -> prometheus::Result<()> {
        let each = |name: &str, help: &str, value: fn(&ProviderStatus) -> Option<f64>| {
            self.add(
                name,
                help,
                ["provider"],
                providers.iter().filter_map(|one| Some(([one.name.clone()], value(one)?))),
            )
        };
        each("provider_up", "Whether the provider's inventory is current.", |one| {
            (!one.starting).then_some(one.error.is_none().into())
        })?;
        each("provider_request_failures_total", "The requests that got an error or no reply.", |one| {
            Some(one.usage.failed as f64)
        })?;
        each(
            "provider_requests_throttled_total",
            "The requests that were refused for want of quota.",
            |one| Some(one.usage.throttled as f64),
        )?;
        each("budget_waiting_requests", "The requests that are waiting for the budget.", |one| {
            Some(one.usage.waiting as f64)
        })?;
        each("budget_limit", "The provider's quota, in requests an hour.", |one| {
            Some(one.usage.quota?.per_hour.into())
        })?;
        each("budget_remaining", "What is left of the quota.", |one| {
            Some(one.usage.quota?.remaining.into())
        })?;
        let requests = providers.iter().flat_map(|ProviderStatus { name, usage, .. }| {
            [("write", usage.writes), ("poll", usage.polls), ("listing", usage.listings)]
                .map(|(class, count)| ([name.clone(), class.to_owned()], count as f64))
        });
        self.add("provider_requests_total", "The requests that were sent.", ["provider", "class"], requests)?;

        let kinds = || {
            providers
                .iter()
                .flat_map(|one| one.kinds.iter().map(|kind| ([one.name.clone(), kind.kind.clone()], kind)))
        };
        let labels = ["provider", "kind"];
        self.add(
            "inventory_resources",
            "The resources seen, managed or not.",
            labels,
            kinds().map(|(at, kind)| (at, kind.resources as f64)),
        )?;
        self.add(
            "inventory_age_seconds",
            "The age of the latest listing.",
            labels,
            kinds().filter_map(|(at, kind)| Some((at, kind.age?))),
        )?;
        self.add(
            "inventory_interval_seconds",
            "The pause between listings.",
            labels,
            kinds().map(|(at, kind)| (at, kind.interval)),
        )
    }
}

pub(crate) async fn serve(
    State(engine): State<Engine>,
    Extension(pools): Extension<Option<Pools>>,
) -> Result<impl IntoResponse, Refusal> {
    let (metrics, status) = (Metrics(Registry::new()), engine.status());
    let running = engine
        .runs()
        .iter()
        .map(Run::status)
        .filter(|run| matches!(run.state, RunState::Waiting | RunState::Running))
        .count();
    let added = (metrics.engine(&status, running).and(metrics.providers(&status.providers)))
        .and(metrics.pools(&pools.as_ref().map(Pools::latest).unwrap_or_default()));
    metrics.reply(added)
}

pub(crate) async fn serve_standby() -> Result<impl IntoResponse, Refusal> {
    let metrics = Metrics(Registry::new());
    let added = metrics.role(false);
    metrics.reply(added)
}
