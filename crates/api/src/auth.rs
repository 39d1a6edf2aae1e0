//! Who may ask what over TCP.
//!
//! The token allows everything. The page trades it for a cookie that allows only reading, since a
//! browser sends cookies unasked, and to every port of a host.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::sync::watch;

use crate::{Tcp, page, wire::Refusal};

const COOKIE: &str = "drover_session";
const SESSION: Duration = Duration::from_secs(7 * 24 * 3600);

/// The settings in force, which a reload replaces.
pub(crate) type Gate = watch::Receiver<Tcp>;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Tcp {
    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.token.expose().as_bytes())
    }

    /// Compares in constant time.
    pub(crate) fn is_token(&self, offered: &str) -> bool {
        let key = self.key();
        hmac::verify(
            &key,
            offered.trim().as_bytes(),
            hmac::sign(&key, self.token.expose().as_bytes()).as_ref(),
        )
        .is_ok()
    }

    /// A `Set-Cookie` value that begins a session, or with `false` ends it. A new token ends them all.
    pub(crate) fn cookie(&self, begin: bool) -> String {
        let until = now() + SESSION.as_secs();
        let value = format!(
            "{until}.{}",
            hex::encode(hmac::sign(&self.key(), format!("session until {until}").as_bytes()))
        );
        let (value, age) = if begin { (value.as_str(), SESSION.as_secs()) } else { ("", 0) };
        format!(
            "{COOKIE}={value}; Max-Age={age}; Path=/; HttpOnly; SameSite=Strict{}",
            if self.tls.is_some() { "; Secure" } else { "" }
        )
    }

    fn is_session(&self, cookie: &str) -> Option<()> {
        let (until, tag) = cookie.trim().strip_prefix(COOKIE)?.strip_prefix('=')?.split_once('.')?;
        hmac::verify(&self.key(), format!("session until {until}").as_bytes(), &hex::decode(tag).ok()?)
            .ok()?;
        (until.parse::<u64>().ok()? > now()).then_some(())
    }

    fn admits(&self, method: &Method, headers: &HeaderMap) -> bool {
        let texts = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        let mut bearers = texts(header::AUTHORIZATION).filter_map(|text| text.split_once(' '));
        let mut cookies = texts(header::COOKIE).flat_map(|text| text.split(';'));
        bearers.any(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && self.is_token(token))
            || (method == Method::GET && cookies.any(|cookie| self.is_session(cookie).is_some()))
    }
}

/// Stands before every route over TCP, also those that do not exist.
pub(crate) async fn guard(State(gate): State<Gate>, request: Request, next: Next) -> Response {
    let (tcp, method) = (gate.borrow().clone(), request.method().clone());
    match (method.as_str(), request.uri().path()) {
        (_, "/healthz" | "/readyz") => next.run(request).await,
        ("POST", "/login") => page::log_in(&tcp, request).await,
        ("POST", "/logout") => page::log_out(&tcp),
        ("GET", "/login") => page::login(StatusCode::OK),
        _ if tcp.admits(&method, request.headers()) => next.run(request).await,
        ("GET", "/") => page::login(StatusCode::OK),
        _ => {
            let cause = "the token is missing or wrong; send the supervisor's `[api] token` as `Authorization: Bearer TOKEN`, or set DROVER_TOKEN";
            Refusal::new(StatusCode::UNAUTHORIZED, cause).into_response()
        }
    }
}
