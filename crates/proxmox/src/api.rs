//! Authenticated requests, and the loose scalars in their replies.

use std::{sync::Arc, time::Duration};

use drover_core::{ErrorClass, Problem, ProviderError, Secret, value::scalar_text};
pub(crate) use drover_http::segment;
use drover_http::{Budget, Client, Failure, Request, Transport, base_url, credential};
use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{ProxmoxConfig, errors::ProxmoxDialect};

/// A ticket lasts two hours.
const TICKET_LIFE: Duration = Duration::from_secs(90 * 60);

pub(crate) struct Api {
    pub(crate) client: Client,
    login: Login,
}

enum Login {
    Token(HeaderValue),
    Password { username: String, password: Secret, ticket: Mutex<Option<Result<Ticket, (Instant, Failure)>>> },
}

#[derive(Clone)]
struct Ticket {
    cookie: HeaderValue,
    csrf: HeaderValue,
    issued: Instant,
}

impl Login {
    fn new(config: &ProxmoxConfig) -> Result<Self, Problem> {
        match (&config.token, &config.username, &config.password) {
            (Some(token), None, None) => {
                let token = token.expose().trim().trim_start_matches("PVEAPIToken=");
                let shaped = token
                    .rsplit_once('=')
                    .is_some_and(|(id, secret)| id.contains('@') && id.contains('!') && !secret.is_empty());
                if !shaped {
                    let help = "write the token's ID and its secret as `user@realm!id=secret`";
                    return Err(Problem::new("token", "`token` is not a whole Proxmox API token", help));
                }
                credential("token", &format!("PVEAPIToken={token}")).map(Self::Token)
            }
            (None, Some(username), Some(_)) if !username.contains('@') => Err(Problem::new(
                "username",
                "`username` has no realm",
                format!("write it as `{username}@pam` or `{username}@pve`"),
            )),
            (None, Some(username), Some(password)) => {
                let password = password.expose().trim_end_matches(['\r', '\n']).into();
                Ok(Self::Password { username: username.clone(), password, ticket: Mutex::new(None) })
            }
            (Some(_), ..) => Err(Problem::new(
                "token",
                "`token` excludes `username` and `password`",
                "keep one way to log in",
            )),
            _ => Err(Problem::new(
                "token",
                "there are no credentials",
                "set `token`, or `username` and `password`",
            )),
        }
    }
}

impl Api {
    pub(crate) fn new(config: &ProxmoxConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let rate = config.requests_per_second.unwrap_or(100.0);
        let budget = Budget::new(rate, rate, config.max_concurrent_requests.unwrap_or(4) as usize);
        let timeout = config.request_timeout.map_or(Duration::from_secs(40), |span| span.0);
        let base = base_url(&config.endpoint, "/api2/json")?;
        Ok(Self {
            client: Client::new(base, transport, ProxmoxDialect, budget, timeout).expecting_json(),
            login: Login::new(config)?,
        })
    }

    pub(crate) async fn get(&self, path: impl Into<String>) -> Result<Value, ProviderError> {
        Ok(self.call(Request::get(path)).await?)
    }

    /// The rows of a list. A reply that is no list is an error, never an empty one.
    pub(crate) async fn rows(&self, request: Request) -> Result<Vec<Value>, ProviderError> {
        match self.call(request).await? {
            Value::Array(rows) => Ok(rows),
            _ => Err(foreign_reply(ErrorClass::Unavailable)),
        }
    }

    /// Sends `request` and returns the `data` of its reply.
    pub(crate) async fn call(&self, request: Request) -> Result<Value, Failure> {
        if let Login::Token(token) = &self.login {
            return self.send(&request.header(header::AUTHORIZATION, token.clone())).await;
        }
        let mut refused = None;
        loop {
            let ticket = self.ticket(refused).await?;
            let mut signed = request.clone().header(header::COOKIE, ticket.cookie);
            if !request.is_read() {
                signed = signed.header(HeaderName::from_static("csrfpreventiontoken"), ticket.csrf);
            }
            match self.send(&signed).await {
                // A 401 changed nothing, so even a write can go again with a new ticket.
                Err(failure) if failure.status == Some(StatusCode::UNAUTHORIZED) && refused.is_none() => {
                    refused = Some(ticket.issued)
                }
                outcome => return outcome,
            }
        }
    }

    async fn send(&self, request: &Request) -> Result<Value, Failure> {
        let class = if request.is_read() { ErrorClass::Unavailable } else { ErrorClass::OutcomeUnknown };
        let mut reply = self.client.call(request).await?.json();
        Ok(reply.get_mut("data").map(Value::take).ok_or_else(|| foreign_reply(class))?)
    }

    /// A ticket other than the `refused` one. Callers that arrive together share one login.
    async fn ticket(&self, refused: Option<Instant>) -> Result<Ticket, Failure> {
        let Login::Password { username, password, ticket } = &self.login else {
            return Err(ProviderError::rejected("a token needs no ticket").into());
        };
        let asked = Instant::now();
        let mut held = ticket.lock().await;
        match &*held {
            Some(Ok(ticket)) if ticket.issued.elapsed() < TICKET_LIFE && Some(ticket.issued) != refused => {
                return Ok(ticket.clone());
            }
            // Each refused login takes three seconds, and too many get a host banned.
            Some(Err((failed, failure))) if *failed > asked => return Err(failure.clone()),
            _ => {}
        }
        let form = vec![
            ("username".to_owned(), username.clone()),
            ("password".to_owned(), password.expose().to_owned()),
        ];
        let issued =
            self.send(&Request::new(Method::POST, "/access/ticket").form(form)).await.and_then(|data| {
                if flag(&data["NeedTFA"]) {
                    let cause = format!(
                        "`{username}` needs a second factor, which Drover cannot give; use an API token"
                    );
                    return Err(ProviderError::new(ErrorClass::Denied, cause).into());
                }
                let header = |key: &str, prefix: &str| {
                    let value =
                        data[key].as_str().and_then(|text| credential(key, &format!("{prefix}{text}")).ok());
                    value.ok_or_else(|| foreign_reply(ErrorClass::Unavailable))
                };
                Ok(Ticket {
                    cookie: header("ticket", "PVEAuthCookie=")?,
                    csrf: header("CSRFPreventionToken", "")?,
                    issued: Instant::now(),
                })
            });
        let issued = issued.map_err(|mut failure| {
            // Only the login is in doubt, not the request that waits for it.
            if failure.error.class == ErrorClass::OutcomeUnknown {
                failure.error.class = ErrorClass::Unavailable;
            }
            failure
        });
        *held = Some(issued.clone().map_err(|failure| (Instant::now(), failure)));
        issued
    }
}

fn foreign_reply(class: ErrorClass) -> ProviderError {
    ProviderError::new(class, "the reply is not Proxmox's; check `endpoint`")
}

/// A number, which some versions send as text.
pub(crate) fn number(value: &Value) -> Option<u32> {
    scalar_text(value)?.parse().ok()
}

/// A boolean, sent as 0 or 1, as text, or as empty text.
pub(crate) fn flag(value: &Value) -> bool {
    matches!(scalar_text(value).as_deref(), Some("1" | "true"))
}
