//! Carrying one request to a server.

use std::{error::Error, path::Path, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use drover_core::Problem;

use crate::{Trust, tls::Untrusted};

/// Carries one request and brings back its reply. Simulations replace the network with their own.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Sends `request` exactly once.
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError>;
}

/// Why there is no reply.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum TransportError {
    /// No connection was made, so the request never left.
    NotSent(String),
    /// The server's certificate was refused, so the request never left.
    Untrusted(String),
    /// The server did not accept our certificate, or our having none, and so read no request.
    Unwelcome(String),
    /// The request may have arrived.
    Broken(String),
}

/// The real network.
#[derive(Debug, Clone)]
pub struct Network {
    /// Follows `HTTPS_PROXY` and its kin.
    outward: reqwest::Client,
    /// A proxy's loopback is not ours.
    loopback: reqwest::Client,
}

impl Network {
    const LARGEST_REPLY: usize = 64 << 20;

    /// A pool of HTTP/1.1 connections that believes the certificates `trust` allows.
    pub fn new(trust: &Trust) -> Result<Self, Problem> {
        Self::through(trust, None)
    }

    /// As [`Network::new`], but never through a proxy.
    #[doc(hidden)]
    pub fn direct(trust: &Trust) -> Result<Self, Problem> {
        Self::new(trust).map(|network| Self { outward: network.loopback.clone(), ..network })
    }

    /// As [`Network::new`], with every connection made to `socket` if there is one.
    #[doc(hidden)]
    pub fn through(trust: &Trust, socket: Option<&Path>) -> Result<Self, Problem> {
        let tls = trust.client_config()?;
        let build = |builder: reqwest::ClientBuilder| {
            socket
                .into_iter()
                .fold(builder, reqwest::ClientBuilder::unix_socket)
                .tls_backend_preconfigured(tls.clone())
                // Neither may happen behind our back: one leaks credentials, the other repeats writes.
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(Duration::from_secs(10))
                // Proxmox drops a connection after five idle seconds.
                .pool_idle_timeout(Duration::from_secs(3))
                .build()
                .map_err(|error| {
                    Problem::new("endpoint", "the HTTP client cannot be set up", error.to_string())
                })
        };
        Ok(Self {
            outward: build(reqwest::Client::builder())?,
            loopback: build(reqwest::Client::builder().no_proxy())?,
        })
    }
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        let request = reqwest::Request::try_from(request).map_err(sort)?;
        let local = is_loopback(request.url());
        let mut reply =
            if local { &self.loopback } else { &self.outward }.execute(request).await.map_err(sort)?;
        let mut body = Vec::new();
        let cut_off =
            |error| TransportError::Broken(format!("the reply was cut off: {}", root_cause(&error)));
        while let Some(chunk) = reply.chunk().await.map_err(cut_off)? {
            body.extend_from_slice(&chunk);
            if body.len() > Self::LARGEST_REPLY {
                return Err(TransportError::Broken("the reply is larger than 64 MiB".to_owned()));
            }
        }
        let mut response = http::Response::new(Bytes::from(body));
        *response.status_mut() = reply.status();
        *response.headers_mut() = std::mem::take(reply.headers_mut());
        *response.extensions_mut() = std::mem::take(reply.extensions_mut());
        Ok(response)
    }
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(ip)) => ip.is_loopback(),
        Some(url::Host::Ipv6(ip)) => ip.is_loopback(),
        name => name == Some(url::Host::Domain("localhost")),
    }
}

/// What lies at the bottom of `error`, which is the part that says what happened.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // Neither of these two gives the error that it wraps as its `source`.
    let wrapped: Option<&(dyn Error + 'static)> =
        match (error.downcast_ref(), error.downcast_ref::<std::io::Error>()) {
            (Some(rustls::Error::Other(other)), _) => Some(&*other.0),
            (_, Some(io)) => io.get_ref().map(|inner| inner as _),
            _ => None,
        };
    wrapped.or_else(|| error.source()).map_or(error, root_cause)
}

fn sort(error: reqwest::Error) -> TransportError {
    match root_cause(&error) {
        cause if cause.is::<Untrusted>() => TransportError::Untrusted(cause.to_string()),
        // Some layers keep only the text of a TLS alert.
        cause
            if ["Certificate", "UnknownCA"].iter().any(|alert| {
                cause.to_string().split_once("fatal alert").is_some_and(|(_, name)| name.contains(alert))
            }) =>
        {
            TransportError::Unwelcome(cause.to_string())
        }
        cause if error.is_connect() || error.is_builder() => TransportError::NotSent(cause.to_string()),
        cause => TransportError::Broken(cause.to_string()),
    }
}
