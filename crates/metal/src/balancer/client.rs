//! The load balancer API, which takes short-lived tokens in place of the key.

use std::{sync::Arc, time::Duration};

use drover_core::{Problem, ProviderError};
use drover_http::{Client, Request, Transport, base_url, credential, is_loopback};
use http::{HeaderValue, Method, StatusCode, header::AUTHORIZATION};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    MetalConfig,
    api::{self, garbled, rows},
};

/// For a token that does not say how long it lasts.
const LIFE: u64 = 300;

pub(super) struct Lbaas {
    balancers: Client,
    exchange: Client,
    key: HeaderValue,
    /// With when to stop using it.
    token: Mutex<Option<(HeaderValue, Instant)>>,
}

impl Lbaas {
    pub(super) fn new(config: &MetalConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        // A simulator's key is not to reach the real service.
        let local =
            config.endpoint.as_deref().and_then(|url| url::Url::parse(url.trim()).ok()).filter(is_loopback);
        let local = local.map(|url| url.origin().ascii_serialization());
        let client = |key: &str, given: &Option<String>, real: &str| {
            let base = base_url(given.as_deref().or(local.as_deref()).unwrap_or(real), "");
            let base = base.map_err(|problem| {
                Problem::new(key, problem.message.replace("endpoint", key), problem.help)
            })?;
            Ok(api::client(config, base, transport.clone(), api::MetalDialect::Balancers))
        };
        Ok(Self {
            balancers: client(
                "load_balancer_endpoint",
                &config.load_balancer_endpoint,
                "https://lb.metalctrl.io",
            )?,
            exchange: client("token_endpoint", &config.token_endpoint, "https://iam.metalctrl.io")?,
            key: credential("token", &format!("Bearer {}", config.token.expose().trim()))?,
            token: Mutex::default(),
        })
    }

    /// A token that is not the `refused` one.
    async fn token(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, ProviderError> {
        let mut kept = self.token.lock().await;
        if let Some((token, _)) =
            kept.as_ref().filter(|(token, until)| Some(token) != refused && Instant::now() < *until)
        {
            return Ok(token.clone());
        }
        let request =
            Request::new(Method::POST, "/api-keys/exchange").header(AUTHORIZATION, self.key.clone());
        // Whatever became of this, the call that it is for was not sent, and says nothing about a balancer.
        let reply = self.exchange.call(&request).await.map_err(|failure| match failure.status {
            Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => failure.error,
            _ => ProviderError::new(
                drover_core::ErrorClass::Unavailable,
                format!("no token: {}", failure.error),
            ),
        });
        let reply = reply?.json();
        let token =
            reply["access_token"].as_str().and_then(|token| credential("", &format!("Bearer {token}")).ok());
        let life = Duration::from_secs(reply["expires_in"].as_u64().unwrap_or(LIFE).min(86_400)) * 4 / 5;
        Ok(kept.insert((token.ok_or_else(|| garbled("access_token"))?, Instant::now() + life)).0.clone())
    }

    pub(super) async fn call(&self, request: Request) -> Result<Value, ProviderError> {
        let send = async |token| self.balancers.call(&request.clone().header(AUTHORIZATION, token)).await;
        let token = self.token(None).await?;
        let reply = match send(token.clone()).await {
            Err(failure) if failure.status == Some(StatusCode::UNAUTHORIZED) => {
                send(self.token(Some(&token)).await?).await
            }
            reply => reply,
        };
        Ok(reply?.json())
    }

    /// Nothing here is paged.
    pub(super) async fn list(&self, path: String, key: &str) -> Result<Vec<Value>, ProviderError> {
        rows(self.call(Request::get(path)).await?, key)
    }
}
