//! The command line's way to a supervisor.

use std::{collections::BTreeMap, io, path::Path, sync::Arc, time::Duration};

use drover_actors::{
    Diagnostics, Event, Export, Fleet, FleetFilter, Item, OperationFilter, Plan, RunStatus, Status, Wait,
};
use drover_core::{Check, ErrorClass, Operation, ProviderError, Secret, Stack};
use drover_http::{Trust, USER_AGENT, delay, is_loopback, root_cause};
use drover_pools::{PoolStatus, Scale};
use reqwest::{Method, RequestBuilder, Response};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    extract::MAX_BODY,
    socket::SocketPath,
    wire::{Delay, FATAL, Leave, PlanRequest, Refusal, STALE_PROVIDERS, SavedPlan},
};

/// A stream sends a comment every 15 seconds, so this much silence means that it is dead.
const SILENCE: Duration = Duration::from_secs(60);

/// Why a call to a supervisor failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The manifest is wrong.
    #[error(transparent)]
    Refused(Diagnostics),
    /// The supervisor said no.
    #[error("{0}")]
    Said(String),
    /// It could not be reached, or the connection broke.
    #[error("{0}")]
    Lost(String),
}

/// A supervisor.
#[derive(Debug, Clone)]
pub struct Client {
    http: reqwest::Client,
    base: String,
    /// What to call it in messages.
    name: String,
    token: Option<Secret>,
    _socket: Option<Arc<SocketPath>>,
}

fn builder(trust: &Trust) -> Result<reqwest::ClientBuilder, ClientError> {
    let tls = trust.client_config().map_err(|problem| ClientError::Lost(problem.to_string()))?;
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        // The server closes idle connections, and a question to the user can take any time.
        .pool_max_idle_per_host(0))
}

impl Client {
    /// The supervisor that is listening in this state folder, if one is.
    pub fn local(folder: &Path) -> Result<Option<Self>, ClientError> {
        let name = format!("the supervisor in {}", folder.display());
        // Connecting blocks once the queue of a frozen supervisor is full.
        let _delay = delay(format_args!("{name} to accept a connection"), Duration::ZERO);
        let socket = SocketPath::in_folder(folder)
            .and_then(|socket| std::os::unix::net::UnixStream::connect(&socket.path).map(|_| socket));
        match socket {
            Ok(socket) => {
                let http = builder(&Trust::default())?.no_proxy().unix_socket(socket.path.clone()).build();
                let http = http.map_err(|error| lost(&name, &error))?;
                Ok(Some(Self {
                    http,
                    base: "http://localhost".to_owned(),
                    name,
                    token: None,
                    _socket: Some(socket.into()),
                }))
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(ClientError::Lost(format!(
                "cannot use {}: {error}; run this as its owner, or give `--addr`",
                folder.display()
            ))),
            Err(_) => Ok(None),
        }
    }

    /// The supervisor at `address`. With no scheme that is `http` on loopback, and `https` elsewhere.
    pub fn remote(address: &str, token: Option<Secret>, trust: &Trust) -> Result<Self, ClientError> {
        let address = address.trim().trim_end_matches('/');
        let url = if address.contains("://") {
            Url::parse(address).ok()
        } else {
            Url::parse(&format!("http://{address}"))
                .ok()
                .filter(is_loopback)
                .or_else(|| Url::parse(&format!("https://{address}")).ok())
        };
        let url = url.filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.query().is_none()
        });
        let url = url.ok_or_else(|| {
            ClientError::Lost(
                "`--addr` is not an address; write it like `127.0.0.1:7700` or `https://drover.example:7700`"
                    .to_owned(),
            )
        })?;
        let base = url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        let (name, builder) = (format!("the supervisor at {base}"), builder(trust)?);
        let http = if is_loopback(&url) { builder.no_proxy() } else { builder }
            .build()
            .map_err(|error| lost(&name, &error))?;
        Ok(Self { http, base, name, token, _socket: None })
    }

    /// What to call it in messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn request(&self, method: Method, path: &str, query: impl Serialize) -> RequestBuilder {
        let query = serde_urlencoded::to_string(query).unwrap_or_default();
        let request = self.http.request(method, format!("{}/v1/{path}?{query}", self.base));
        self.token.iter().fold(request, |request, token| request.bearer_auth(token.expose().trim()))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        let response = request.send().await.map_err(|error| lost(&self.name, &error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match response.json::<Refusal>().await {
            Ok(Refusal { diagnostics: Some(diagnostics), .. }) => ClientError::Refused(diagnostics),
            Ok(refusal) => ClientError::Said(refusal.error),
            Err(_) => ClientError::Lost(format!(
                "{} answered {status}, and not as Drover does; check `--addr`",
                self.name
            )),
        })
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        self.send(request).await?.json().await.map_err(|error| lost(&self.name, &error))
    }

    async fn stream(&self, path: &str) -> Result<EventStream, ClientError> {
        Ok(EventStream {
            response: self.send(self.request(Method::GET, path, ())).await?,
            name: self.name.clone(),
            buffer: Vec::new(),
            read: 0,
            has_failed: false,
        })
    }

    /// How it is doing.
    pub async fn status(&self) -> Result<Status, ClientError> {
        self.call(self.request(Method::GET, "status", ())).await
    }

    /// What it is waiting for.
    pub async fn delays(&self) -> Result<Vec<Delay>, ClientError> {
        self.call(self.request(Method::GET, "delays", ())).await
    }

    /// The resources that `filter` selects.
    pub async fn fleet(&self, filter: &FleetFilter) -> Result<Fleet, ClientError> {
        let (response, mut fleet) =
            (self.send(self.request(Method::GET, "resources", filter)).await?, Fleet::default());
        let stale =
            response.headers().get(STALE_PROVIDERS).and_then(|names| names.to_str().ok()).map(str::to_owned);
        fleet.items = response.json().await.map_err(|error| lost(&self.name, &error))?;
        if let Some(stale) = stale {
            let providers = self
                .status()
                .await?
                .providers
                .into_iter()
                .filter(|one| stale.split(',').any(|name| name == one.name));
            let cause = |error: Option<String>| {
                ProviderError::new(
                    ErrorClass::Unavailable,
                    error.unwrap_or_else(|| "it could not be listed".to_owned()),
                )
            };
            fleet.errors = providers.map(|one| (one.name, cause(one.error))).collect();
        }
        Ok(fleet)
    }

    /// A manifest that adopts what `filter` selects.
    pub async fn export(&self, filter: &FleetFilter, stack: Option<Stack>) -> Result<Export, ClientError> {
        #[derive(Serialize)]
        struct Query<'a> {
            #[serde(flatten)]
            filter: &'a FleetFilter,
            stack: Option<Stack>,
        }
        self.call(self.request(Method::GET, "export", Query { filter, stack })).await
    }

    /// Each provider's checks.
    pub async fn diagnose(&self) -> Result<BTreeMap<String, Vec<Check>>, ClientError> {
        self.call(self.request(Method::POST, "doctor", ())).await
    }

    /// The history, newest first.
    pub async fn operations(&self, filter: &OperationFilter) -> Result<Vec<Operation>, ClientError> {
        self.call(self.request(Method::GET, "operations", filter)).await
    }

    /// Every pool.
    pub async fn pools(&self) -> Result<Vec<PoolStatus>, ClientError> {
        self.call(self.request(Method::GET, "pools", ())).await
    }

    /// Resizes, pauses or resumes a pool, and answers once that is done.
    pub async fn scale(&self, scale: &Scale) -> Result<PoolStatus, ClientError> {
        self.call(self.request(Method::POST, "scale", ()).json(scale)).await
    }

    /// Answers once a resource is as `wait` says.
    pub async fn wait(&self, wait: &Wait) -> Result<Item, ClientError> {
        self.call(self.request(Method::POST, "waits", ()).json(wait)).await
    }

    /// Records what came of a create whose outcome is unknown.
    pub async fn settle(&self, settlement: &drover_actors::Settlement) -> Result<Operation, ClientError> {
        self.call(self.request(Method::POST, "settlements", ()).json(settlement)).await
    }

    /// A plan that can be applied: the text of a [`SavedPlan`], as the supervisor wrote it.
    pub async fn plan(&self, request: &PlanRequest) -> Result<String, ClientError> {
        let body = serde_json::to_vec(request).unwrap_or_default();
        if body.len() > MAX_BODY {
            return Err(ClientError::Said("the manifest and the files that it names pass a supervisor's limit of 32 MiB; split it into stacks".to_owned()));
        }
        let response = self.send(self.request(Method::POST, "plans", ()).body(body)).await?;
        response.text().await.map_err(|error| lost(&self.name, &error))
    }

    /// What the saved plan `text` will do. It is refused if its readable part says something else.
    pub async fn check_plan(&self, text: &str) -> Result<Plan, ClientError> {
        let body = if text.len() <= MAX_BODY {
            text.to_owned()
        } else {
            // Most of a saved plan is indentation.
            serde_json::from_str::<Value>(text).unwrap_or_default().to_string()
        };
        if body.len() > MAX_BODY {
            let cause = "this plan passes a supervisor's limit of 32 MiB; apply its manifest with `-f`, or split it into stacks";
            return Err(ClientError::Said(cause.to_owned()));
        }
        self.call(self.request(Method::POST, "plans/check", ()).body(body)).await
    }

    /// Hands `plan` over, and answers once it is accepted. Dropping the future before that calls it off.
    pub async fn apply(&self, plan: &SavedPlan, allow_destroy: bool) -> Result<RunStatus, ClientError> {
        let sealed = SavedPlan { format: plan.format, plan: None, sealed: plan.sealed.clone() };
        self.call(self.request(Method::POST, "applies", Leave { allow_destroy }).json(&sealed)).await
    }

    /// The applies that are under way or have ended lately.
    pub async fn applies(&self) -> Result<Vec<RunStatus>, ClientError> {
        self.call(self.request(Method::GET, "applies", ())).await
    }

    /// Cancels an apply, and answers once it has stopped.
    pub async fn cancel(&self, id: &str) -> Result<RunStatus, ClientError> {
        self.call(self.request(Method::POST, &format!("applies/{id}/cancel"), ())).await
    }

    /// One apply's events, from its first.
    pub async fn follow(&self, id: &str) -> Result<EventStream, ClientError> {
        self.stream(&format!("applies/{id}/events")).await
    }

    /// Everything that happens from now on.
    pub async fn events(&self) -> Result<EventStream, ClientError> {
        self.stream("events").await
    }
}

fn lost(name: &str, error: &reqwest::Error) -> ClientError {
    let cause = root_cause(error).to_string();
    let advice = [
        ("fingerprint", "; name its authority with `--ca-file`"),
        ("corrupt message", "; it has no TLS, so start the address with `http://`"),
    ];
    let advice = advice.into_iter().find(|(symptom, _)| cause.contains(symptom)).unwrap_or_default().1;
    ClientError::Lost(format!(
        "{} {name}: {cause}{advice}",
        if error.is_connect() { "cannot reach" } else { "no answer from" }
    ))
}

/// Events from a supervisor, which sends each as one `data` line.
#[derive(Debug)]
pub struct EventStream {
    response: Response,
    name: String,
    buffer: Vec<u8>,
    read: usize,
    /// Whether the next data says why the supervisor has failed.
    has_failed: bool,
}

impl EventStream {
    /// The next event, or `None` at the end. Events that only a later version knows are skipped.
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, ClientError> {
        loop {
            while let Some(length) = self.buffer[self.read..].iter().position(|byte| *byte == b'\n') {
                let line = &self.buffer[self.read..self.read + length];
                self.read += length + 1;
                if let Some(name) = line.strip_prefix(b"event:") {
                    self.has_failed = name.trim_ascii() == FATAL.as_bytes();
                }
                let Some(data) = line.strip_prefix(b"data:") else { continue };
                if let Ok(event) = serde_json::from_slice(data) {
                    return Ok(Some(event));
                }
                if self.has_failed
                    && let Ok(Refusal { error, .. }) = serde_json::from_slice(data)
                {
                    return Err(ClientError::Said(format!("{} has failed: {error}", self.name)));
                }
            }
            self.buffer.drain(..std::mem::take(&mut self.read));
            let chunk = tokio::time::timeout(SILENCE, self.response.chunk()).await;
            match chunk
                .map_err(|_| ClientError::Lost(format!("{} has been silent for a minute", self.name)))?
            {
                Ok(Some(chunk)) => self.buffer.extend_from_slice(&chunk),
                Ok(None) => return Ok(None),
                Err(_) => {
                    return Err(ClientError::Lost(format!("the connection to {} has broken", self.name)));
                }
            }
        }
    }
}
