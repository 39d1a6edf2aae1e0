//! The web page. All of it is in the binary, and it loads nothing from elsewhere.

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};

use crate::{Tcp, extract};

const STYLE: &str = include_str!("../page/style.css");
const SCRIPTS: [(&str, &str); 6] = [
    ("/page/pools.js", include_str!("../page/pools.js")),
    ("/page/main.js", include_str!("../page/main.js")),
    ("/page/dom.js", include_str!("../page/dom.js")),
    ("/page/inventory.js", include_str!("../page/inventory.js")),
    ("/page/detail.js", include_str!("../page/detail.js")),
    ("/page/activity.js", include_str!("../page/activity.js")),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// The login has no script and shows nothing from outside, and its style must come with it.
const LOGIN_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const MAX_FORM: usize = 4096;

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let router = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("../page/index.html")))
        .route("/page/style.css", asset("text/css; charset=utf-8", STYLE));
    SCRIPTS.iter().fold(router, |router, (path, text)| {
        router.route(path, asset("text/javascript; charset=utf-8", text))
    })
}

/// The headers that every reply gets.
pub(crate) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub(crate) fn login(status: StatusCode) -> Response {
    let refusal = if status.is_success() { "" } else { "That is not the token." };
    let page =
        include_str!("../page/login.html").replace("/* style */", STYLE).replace("<!-- refusal -->", refusal);
    (status, [(header::CONTENT_SECURITY_POLICY, LOGIN_POLICY)], Html(page)).into_response()
}

pub(crate) async fn log_in(tcp: &Tcp, request: Request) -> Response {
    let form = match extract::body(request, MAX_FORM).await {
        Ok(form) => form,
        Err(refusal) => return refusal.into_response(),
    };
    if url::form_urlencoded::parse(&form)
        .find(|(name, _)| name == "token")
        .is_some_and(|(_, token)| tcp.is_token(&token))
    {
        return ([(header::SET_COOKIE, tcp.cookie(true))], Redirect::to("./")).into_response();
    }
    login(StatusCode::UNAUTHORIZED)
}

pub(crate) fn log_out(tcp: &Tcp) -> Response {
    ([(header::SET_COOKIE, tcp.cookie(false))], Redirect::to("./")).into_response()
}
