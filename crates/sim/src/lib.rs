//! Simulated Proxmox VE, Hetzner Cloud and Equinix Metal APIs that keep state, have the real ones' quirks, and
//! fail on request. They share no code with Drover's clients.
//!
//! Time is tokio's, so on a paused clock a ten-minute task costs nothing.

mod control;
mod hetzner;
mod metal;
mod nomad;
mod proxmox;
mod server;
mod wire;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use serde_json::{Value, json};

pub use crate::server::Server;
use crate::{
    control::{Effect, Fault, Faults},
    wire::{Call, Reply},
};

/// How a simulator behaves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The token that it accepts. Proxmox also takes it, or its secret, as any user's password.
    pub token: String,
    /// The time from a request to the end of all the tasks that it starts.
    pub task_time: Duration,
    /// The time from a request to its reply.
    pub latency: Duration,
    /// How many unmanaged machines it starts with.
    pub preload: u32,
    /// Hetzner's requests per hour.
    pub rate_limit: u32,
}

impl Options {
    /// An empty simulator with tasks of two seconds and no latency.
    pub fn new(token: impl Into<String>) -> Self {
        Self {
            token: token.into(),
            task_time: Duration::from_secs(2),
            latency: Duration::ZERO,
            preload: 0,
            rate_limit: 3600,
        }
    }
}

/// One API's state and routes.
trait Api: Send {
    /// Ends the tasks whose time has come.
    fn advance(&mut self);
    fn serve(&mut self, call: &Call, faults: &mut Faults) -> Reply;
    /// An injected error, in this API's envelope.
    fn error(&self, status: u16, code: Option<&str>, message: &str) -> Reply;
    /// The commands that only this API has.
    fn control(&mut self, command: Value) -> Result<(), String>;
    fn state(&self) -> Value;
    /// For a call that waits for a change and has seen none, the longest that it waits.
    fn blocks(&self, _call: &Call) -> Option<Duration> {
        None
    }
}

struct Inner {
    api: Box<dyn Api>,
    faults: Faults,
    total: u64,
    counts: BTreeMap<String, u64>,
    log: VecDeque<String>,
    user_agents: BTreeMap<String, u64>,
    /// Whole requests and replies, while they are being recorded.
    exchanges: Option<Vec<Value>>,
}

/// A simulated API. Clones share its state.
#[derive(Clone)]
pub struct Simulator {
    inner: Arc<Mutex<Inner>>,
    latency: Duration,
    base: &'static str,
    /// What else it serves, outside the base.
    beside: &'static [&'static str],
}

impl Simulator {
    const LOG_LINES: usize = 50_000;

    /// A Hetzner Cloud project, under `/v1`.
    pub fn hetzner(options: &Options) -> Self {
        Self::new(Box::new(hetzner::Project::new(options)), options, "/v1")
    }

    /// A Proxmox VE cluster of the nodes `pve1` to `pve3`, under `/api2/json`.
    pub fn proxmox(options: &Options) -> Self {
        Self::new(Box::new(proxmox::Cluster::new(options)), options, "/api2/json")
    }

    /// An Equinix Metal project, under `/metal/v1` and any project ID. Its load balancers are under `/v1`, and
    /// their tokens come from `/api-keys/exchange`.
    pub fn metal(options: &Options) -> Self {
        Self {
            beside: &["/v1/", "/api-keys/"],
            ..Self::new(Box::new(metal::Project::new(options)), options, "/metal/v1")
        }
    }

    /// A model of one Nomad region, under `/v1`, for tests on virtual time. It has nodes, drains, plugins and
    /// a first-fit scheduler, all driven by control commands.
    pub fn nomad(options: &Options) -> Self {
        Self::new(Box::new(nomad::Region::default()), options, "/v1")
    }

    fn new(api: Box<dyn Api>, options: &Options, base: &'static str) -> Self {
        let (faults, counts, log, user_agents) = Default::default();
        let inner = Inner { api, faults, total: 0, counts, log, user_agents, exchanges: None };
        Self { inner: Arc::new(Mutex::new(inner)), latency: options.latency, base, beside: &[] }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        let mut inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        inner.api.advance();
        inner
    }

    /// Carries out a command of the control route, such as `{"do": "fault", ...}`.
    pub fn control(&self, command: Value) -> Result<(), String> {
        let mut inner = self.lock();
        match command["do"].as_str() {
            Some("reset_requests") => {
                inner.total = 0;
                inner.counts.clear();
                inner.log.clear();
                inner.user_agents.clear();
                Ok(())
            }
            Some("record") => {
                inner.exchanges = Some(Vec::new());
                Ok(())
            }
            Some("fault" | "fail_task" | "clear_faults") => inner.faults.control(command),
            _ => inner.api.control(command),
        }
    }

    /// The machines and other resources as they really are, at no cost to the quota.
    pub fn state(&self) -> Value {
        self.lock().api.state()
    }

    /// The latest requests, oldest first, each as `METHOD /path` without the base or the query.
    pub fn requests(&self) -> Vec<String> {
        self.lock().log.iter().cloned().collect()
    }

    /// The requests since the `record` command, each with its query, its body and its reply.
    pub fn exchanges(&self) -> Vec<Value> {
        self.lock().exchanges.clone().unwrap_or_default()
    }

    /// The requests counted: in `total`, by route and by user agent.
    pub fn stats(&self) -> Value {
        let inner = self.lock();
        json!({"total": inner.total, "routes": inner.counts, "user_agents": inner.user_agents})
    }

    /// Answers one request. `None` stands for a connection that breaks with no reply.
    pub async fn handle(&self, request: http::Request<Bytes>) -> Option<http::Response<Bytes>> {
        if let Some(route) = request.uri().path().strip_prefix("/_sim/") {
            return Some(
                self.control_route(request.method().as_str(), route, request.body()).into_response(),
            );
        }
        let is_beside = self.beside.iter().any(|prefix| request.uri().path().starts_with(prefix));
        let Some(call) = Call::new(&request, if is_beside { "" } else { self.base }) else {
            return Some(
                Reply::json(404, &json!({"error": format!("the API is under {}", self.base)}))
                    .into_response(),
            );
        };
        pause(self.latency / 2).await;
        let began = tokio::time::Instant::now();
        while self.lock().api.blocks(&call).is_some_and(|longest| began.elapsed() < longest) {
            pause(Duration::from_millis(100)).await;
        }
        let (fault, reply) = self.dispatch(&call);
        let effect = fault.as_ref().map(|fault| fault.effect);
        if matches!(effect, Some(Effect::Hang | Effect::HangAfter)) {
            pause(Duration::from_secs(3600)).await;
        }
        if let Some(Fault { effect: Effect::ArriveLate, seconds, .. }) = fault {
            let simulator = self.clone();
            tokio::spawn(async move {
                pause(Duration::from_secs(seconds.into())).await;
                let inner = &mut *simulator.lock();
                inner.api.serve(&call, &mut inner.faults);
            });
        }
        let reply = reply?;
        pause(self.latency / 2 + reply.delay).await;
        Some(reply.into_response())
    }

    fn dispatch(&self, call: &Call) -> (Option<Fault>, Option<Reply>) {
        let inner = &mut *self.lock();
        inner.total += 1;
        *inner.counts.entry(call.route()).or_default() += 1;
        *inner.user_agents.entry(call.header("user-agent").unwrap_or_default().to_owned()).or_default() += 1;
        if inner.log.len() == Self::LOG_LINES {
            inner.log.pop_front();
        }
        inner.log.push_back(format!("{} {}", call.method, call.path));

        let Some(fault) = inner.faults.for_call(call) else {
            let reply = inner.api.serve(call, &mut inner.faults);
            if let Some(exchanges) = inner.exchanges.as_mut().filter(|all| all.len() < Self::LOG_LINES) {
                exchanges.push(json!({
                    "method": call.method, "path": call.path, "query": call.query, "body": String::from_utf8_lossy(&call.body),
                    "user_agent": call.header("user-agent"), "status": reply.status, "reply": reply.body,
                }));
            }
            return (None, Some(reply));
        };
        if matches!(fault.effect, Effect::LoseReply | Effect::ErrorAfter | Effect::HangAfter) {
            inner.api.serve(call, &mut inner.faults);
        }
        let erring = matches!(fault.effect, Effect::Error | Effect::ErrorAfter);
        let reply = erring.then(|| inner.api.error(fault.status, fault.code.as_deref(), &fault.message));
        (Some(fault), reply)
    }

    fn control_route(&self, method: &str, route: &str, body: &[u8]) -> Reply {
        match (method, route) {
            ("GET", "stats") => Reply::json(200, &self.stats()),
            ("GET", "requests") => Reply::json(200, &json!(self.requests())),
            ("GET", "exchanges") => Reply::json(200, &json!(self.exchanges())),
            ("GET", "state") => Reply::json(200, &self.state()),
            ("POST", "control") => {
                match serde_json::from_slice(body).map_err(|e| e.to_string()).and_then(|c| self.control(c)) {
                    Ok(()) => Reply::json(200, &json!({})),
                    Err(cause) => Reply::json(400, &json!({"error": cause})),
                }
            }
            _ => Reply::json(
                404,
                &json!({"error": "use GET stats, GET requests, GET exchanges, GET state or POST control"}),
            ),
        }
    }
}

async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
