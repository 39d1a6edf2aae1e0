//! `/healthz` and `/readyz`. A provider that is down fails neither, since a restart would not cure it.

use std::time::Duration;

use axum::{Json, extract::State, http::StatusCode};
use drover_actors::{ActorHealth, Engine};
use schemars::JsonSchema;
use serde::Serialize;

const PATIENCE: Duration = Duration::from_secs(2);

/// The answer of a health probe.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Probe {
    /// Whether all is well.
    ok: bool,
    /// What is not.
    problems: Vec<String>,
    /// Each actor.
    actors: Vec<ActorHealth>,
}

impl Probe {
    pub(crate) fn of(problems: Vec<String>, actors: Vec<ActorHealth>) -> Self {
        Self { ok: problems.is_empty(), problems, actors }
    }
}

async fn probe(
    engine: &Engine,
    mut problems: Vec<String>,
    fails: fn(&ActorHealth) -> bool,
) -> (StatusCode, Json<Probe>) {
    if !engine.responds(PATIENCE).await {
        problems.push("the actors do not answer".to_owned());
    }
    let actors = engine.health();
    problems.extend(
        actors.iter().filter(|actor| fails(actor)).map(|actor| format!("actor {} is down", actor.name)),
    );
    let probe = Probe::of(problems, actors);
    (if probe.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(probe))
}

pub(crate) async fn healthz(State(engine): State<Engine>) -> (StatusCode, Json<Probe>) {
    probe(&engine, Vec::new(), |actor| actor.failing).await
}

pub(crate) async fn readyz(State(engine): State<Engine>) -> (StatusCode, Json<Probe>) {
    let status = engine.status();
    let starting = status.providers.iter().filter(|provider| provider.starting);
    let starting =
        starting.map(|provider| format!("provider {} is being listed for the first time", provider.name));
    let problems = starting.chain(status.draining.then(|| "it is shutting down".to_owned())).collect();
    probe(&engine, problems, |actor| !actor.running).await
}
