//! The routes under `/v1`. Each is a call to the engine.

use std::collections::BTreeMap;

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{Path, RawQuery, Request, State},
    http::{StatusCode, header},
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
    routing::{get, post},
};
use drover_actors::{
    Canceller, Engine, Error, Event, Export, FleetFilter, Item, OperationFilter, Plan, Run, RunStatus, Status,
};
use drover_core::{Check, Operation};
use drover_pools::{PoolStatus, Pools};
use futures_util::{Stream, StreamExt, stream::unfold};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    extract::{self, MAX_BODY, Query},
    metrics, openapi, page, probes,
    wire::{Delay, FATAL, Leave, PlanRequest, Refusal, STALE_PROVIDERS},
};

/// How many operations are listed unless the caller says.
const OPERATIONS: u32 = 50;

type Reply<T> = Result<T, Refusal>;
/// Why the supervisor is exiting, once it has failed.
pub(crate) type Fatal = watch::Receiver<Option<String>>;

pub(crate) fn router(engine: Engine, pools: Option<Pools>, stop: CancellationToken) -> Router {
    Router::new()
        .route("/healthz", get(probes::healthz))
        .route("/readyz", get(probes::readyz))
        .route("/metrics", get(metrics::serve))
        .route("/v1/openapi.json", get(async || Json(openapi::document())))
        .route("/v1/status", get(status))
        .route("/v1/delays", get(delays))
        .route("/v1/resources", get(resources))
        .route("/v1/export", get(export))
        .route("/v1/doctor", post(doctor))
        .route("/v1/plans", post(plan))
        .route("/v1/plans/check", post(check_plan))
        .route("/v1/applies", get(applies).post(apply))
        .route("/v1/applies/{id}", get(one_apply))
        .route("/v1/applies/{id}/events", get(apply_events))
        .route("/v1/applies/{id}/cancel", post(cancel))
        .route("/v1/operations", get(operations))
        .route("/v1/operations/{id}", get(one_operation))
        .route("/v1/pools", get(list_pools))
        .route("/v1/scale", post(scale))
        .route("/v1/waits", post(wait))
        .route("/v1/settlements", post(settle))
        .route("/v1/events", get(events))
        .merge(page::routes())
        .fallback(async || {
            Refusal::new(StatusCode::NOT_FOUND, "there is no such route; /v1/openapi.json lists them")
        })
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(Extension(stop))
        .layer(Extension(pools))
        .with_state(engine)
}

/// Does `work` where it holds up no other request.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> Reply<T> + Send + 'static) -> Reply<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the request caused a panic"))?
}

fn invalid(cause: impl ToString) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, cause)
}

async fn status(State(engine): State<Engine>) -> Json<Status> {
    Json(engine.status())
}

async fn delays(source: Option<Extension<watch::Receiver<Vec<Delay>>>>) -> Json<Vec<Delay>> {
    Json(source.map(|delays| delays.borrow().clone()).unwrap_or_default())
}

async fn resources(State(engine): State<Engine>, Query(filter): Query<FleetFilter>) -> Reply<Response> {
    let (items, errors) =
        engine.fleet_as(&filter, |item| serde_json::to_vec(&item).map(Vec::into_boxed_slice)).await?;
    let stale: Vec<&str> = errors.keys().map(String::as_str).collect();
    let stale = (!stale.is_empty()).then(|| [(STALE_PROVIDERS, stale.join(","))]);
    let items = items
        .into_iter()
        .enumerate()
        .map(|(at, item)| item.map(|item| [if at == 0 { &b""[..] } else { b"," }, &item].concat()));
    let array = [Ok(b"[".to_vec())].into_iter().chain(items).chain([Ok(b"]".to_vec())]);
    let body = Body::from_stream(futures_util::stream::iter(array));
    Ok((stale, [(header::CONTENT_TYPE, "application/json")], body).into_response())
}

async fn export(State(engine): State<Engine>, RawQuery(query): RawQuery) -> Reply<Json<Export>> {
    let pairs: Vec<(String, String)> = extract::query(&query.unwrap_or_default())?;
    let (stack, filter): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(key, _)| key == "stack");
    let filter = extract::query(&serde_urlencoded::to_string(filter).map_err(invalid)?)?;
    let stack = stack.last().map(|(_, name)| name.parse()).transpose().map_err(invalid)?;
    Ok(Json(engine.export(&filter, stack).await?))
}

async fn doctor(State(engine): State<Engine>) -> Json<BTreeMap<String, Vec<Check>>> {
    Json(engine.diagnose().await)
}

/// The request's body, which is to be `what`.
async fn parse<T: DeserializeOwned>(request: Request, what: &str) -> Reply<T> {
    // serde's own message may quote a value, which may be a secret.
    serde_json::from_slice(&extract::body(request, MAX_BODY).await?).map_err(|error| {
        let unknown = Some(error.to_string())
            .filter(|text| text.starts_with("unknown field") || text.starts_with("missing field"));
        let cause =
            unknown.unwrap_or_else(|| format!("wrong at line {} column {}", error.line(), error.column()));
        invalid(format!("the body is not {what}: {cause}; /v1/openapi.json has its form"))
    })
}

async fn plan(State(engine): State<Engine>, request: Request) -> Reply<Response> {
    let request: PlanRequest = parse(request, "a plan request").await?;
    let plan = match (request.manifest, request.release) {
        (Some(bundle), None) => {
            let loader = engine.loader();
            let manifest = compute(move || Ok(loader.load_bundle(&bundle).map_err(Error::from)?)).await?;
            engine.plan(&manifest, &request.options).await?
        }
        (None, Some(release)) => engine.plan_release(&release).await?,
        _ => return Err(invalid("give either `manifest` or `release`")),
    };
    compute(move || {
        Ok(([(header::CONTENT_TYPE, "application/json")], engine.save_plan(&plan)?).into_response())
    })
    .await
}

/// The saved plan in the request's body.
async fn load_plan(engine: Engine, request: Request) -> Reply<Plan> {
    let body = extract::body(request, MAX_BODY).await?;
    compute(move || Ok(engine.load_plan(&String::from_utf8_lossy(&body))?)).await
}

async fn check_plan(State(engine): State<Engine>, request: Request) -> Reply<Json<Plan>> {
    Ok(Json(load_plan(engine, request).await?))
}

/// Calls off an apply whose caller has gone before hearing that it was accepted.
struct Unaccepted(Option<Canceller>);

impl Drop for Unaccepted {
    fn drop(&mut self) {
        self.0.iter().for_each(Canceller::cancel);
    }
}

async fn apply(
    State(engine): State<Engine>,
    Query(leave): Query<Leave>,
    request: Request,
) -> Reply<Response> {
    let plan = load_plan(engine.clone(), request).await?;
    if let Some(doomed) = plan.destructive().next().filter(|_| !leave.allow_destroy) {
        let cause = format!(
            "this would delete {}, so nothing was done; add `allow_destroy=true` if that is meant",
            doomed.loss()
        );
        return Err(Refusal::new(StatusCode::CONFLICT, cause));
    }
    let mut run = engine.apply(&plan)?;
    let mut unaccepted = Unaccepted(Some(run.canceller()));
    run.accepted().await?;
    unaccepted.0 = None;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/v1/applies/{}", run.id()))], Json(run.status()))
        .into_response())
}

fn find(engine: &Engine, id: &str) -> Reply<Run> {
    let forgotten =
        "no apply that is under way, or has ended lately, has this ID; /v1/operations has the history";
    engine
        .runs()
        .into_iter()
        .find(|run| run.id() == id)
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, forgotten))
}

async fn applies(State(engine): State<Engine>) -> Json<Vec<RunStatus>> {
    Json(engine.runs().iter().map(Run::status).collect())
}

async fn one_apply(State(engine): State<Engine>, Path(id): Path<String>) -> Reply<Json<RunStatus>> {
    Ok(Json(find(&engine, &id)?.status()))
}

async fn cancel(State(engine): State<Engine>, Path(id): Path<String>) -> Reply<Json<RunStatus>> {
    let mut run = find(&engine, &id)?;
    run.canceller().cancel();
    while run.next_event().await.is_some() {}
    match run.status() {
        RunStatus { error: Some(error), .. } => {
            Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("it has stopped, but {error}")))
        }
        status => Ok(Json(status)),
    }
}

fn stream(events: impl Stream<Item = Event> + Send + 'static, fatal: Fatal) -> Response {
    // The comment sends the head at once, so that a caller knows that it is subscribed.
    let greeting = futures_util::stream::iter([Ok(sse::Event::default().comment("subscribed"))]);
    let mut watched = fatal.clone();
    let failure = async move {
        if watched.wait_for(Option::is_some).await.is_err() {
            std::future::pending().await
        }
    };
    let events = events.take_until(failure).map(|event| sse::Event::default().json_data(event));
    let farewell =
        futures_util::stream::once(async move { fatal.borrow().clone() }).filter_map(async |cause| {
            let refusal = Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause?);
            Some(sse::Event::default().event(FATAL).json_data(refusal))
        });
    Sse::new(greeting.chain(events).chain(farewell)).keep_alive(KeepAlive::default()).into_response()
}

async fn apply_events(
    State(engine): State<Engine>,
    Extension(fatal): Extension<Fatal>,
    Path(id): Path<String>,
) -> Reply<Response> {
    Ok(stream(unfold(find(&engine, &id)?, async |mut run| Some((run.next_event().await?, run))), fatal))
}

async fn events(
    State(engine): State<Engine>,
    Extension(stop): Extension<CancellationToken>,
    Extension(fatal): Extension<Fatal>,
) -> Response {
    let events = unfold(engine.events(), async |mut events| Some((events.next().await?, events)));
    stream(events.take_until(stop.cancelled_owned()), fatal)
}

async fn operations(
    State(engine): State<Engine>,
    Query(mut filter): Query<OperationFilter>,
) -> Reply<Json<Vec<Operation>>> {
    filter.limit.get_or_insert(OPERATIONS);
    Ok(Json(engine.operations(filter).await?))
}

async fn one_operation(State(engine): State<Engine>, Path(id): Path<String>) -> Reply<Json<Operation>> {
    let mut filter = OperationFilter::default();
    filter.id = Some(id);
    let operation = engine.operations(filter).await?.pop();
    operation.map(Json).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no operation has this ID"))
}

async fn list_pools(Extension(pools): Extension<Option<Pools>>) -> Reply<Json<Vec<PoolStatus>>> {
    let Some(pools) = pools else { return Ok(Json(Vec::new())) };
    Ok(Json(pools.list().await?))
}

async fn scale(Extension(pools): Extension<Option<Pools>>, request: Request) -> Reply<Json<PoolStatus>> {
    let scale = parse(request, "a request to scale").await?;
    Ok(Json(pools.ok_or_else(|| invalid("this supervisor tends no pools"))?.scale(&scale).await?))
}

async fn wait(State(engine): State<Engine>, request: Request) -> Reply<Json<Item>> {
    Ok(Json(engine.wait(&parse(request, "a wait").await?).await?))
}

async fn settle(State(engine): State<Engine>, request: Request) -> Reply<Json<Operation>> {
    Ok(Json(engine.settle(&parse(request, "a settlement").await?).await?))
}
