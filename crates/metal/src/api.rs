//! Requests to the API, and what its errors mean.

use std::{sync::Arc, time::Duration};

pub(crate) use drover_core::value::each;
use drover_core::{
    ErrorClass, Lookup, Page, Pager, Problem, ProviderError, Receipt, Step, Unreadable, value::untyped,
};
use drover_http::{
    Budget, Client, Dialect, Failure, Memo, Request, Response, Transport, base_url, credential,
};
use http::{HeaderName, HeaderValue, Method};
use serde_json::{Value, json};

use crate::MetalConfig;

/// The schema allows more, and its prose does not.
const PER_PAGE: u32 = 100;
const WALKS: u32 = 4;

pub(crate) struct Api {
    pub(crate) client: Client,
    pub(crate) project: String,
    key: HeaderValue,
    memo: Memo,
}

/// A client of one of the three APIs, none of which documents a quota.
pub(crate) fn client(
    config: &MetalConfig,
    base: String,
    transport: Arc<dyn Transport>,
    dialect: MetalDialect,
) -> Client {
    let rate = config.requests_per_second.unwrap_or(10.0);
    let timeout = config.request_timeout.map_or(Duration::from_secs(60), |span| span.0);
    Client::new(base, transport, dialect, Budget::new(rate, rate * 10.0, 16), timeout).expecting_json()
}

/// Whether `text` can be an ID, and so a segment of a path.
pub(crate) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
}

/// The ID of a related object, whether it is whole or only a link.
pub(crate) fn id_of(related: &Value) -> Option<&str> {
    related["id"].as_str().or_else(|| related["href"].as_str()?.rsplit('/').next())
}

/// A reply that has not the documented shape proves nothing.
pub(crate) fn garbled(what: &str) -> ProviderError {
    ProviderError::new(
        ErrorClass::Unavailable,
        format!("the reply is not Metal's (it has no `{what}`); check `endpoint`"),
    )
}

/// The list under `key`.
pub(crate) fn rows(mut reply: Value, key: &str) -> Result<Vec<Value>, ProviderError> {
    match reply.get_mut(key).map(Value::take) {
        Some(Value::Array(rows)) => Ok(rows),
        _ => Err(garbled(key)),
    }
}

/// What came of a read by ID.
pub(crate) fn lookup(reply: Result<Value, ProviderError>, observe: impl FnOnce(&Value) -> Lookup) -> Lookup {
    match reply {
        Ok(item) if item["id"].is_string() => observe(&item),
        Ok(_) => Lookup::Unknown(garbled("id")),
        Err(error) if error.class == ErrorClass::NotFound => Lookup::Gone,
        Err(error) => Lookup::Unknown(error),
    }
}

/// A step whose body leaves out what is null.
pub(crate) fn step(name: impl Into<String>, method: &Method, path: String, body: Value) -> Step {
    let body = body.is_object().then(|| untyped(body));
    Step::new(name, json!({"method": method.as_str(), "path": path, "body": body}))
}

pub(crate) fn request(step: &Step) -> Request {
    let text = |key: &str| step.request[key].as_str().unwrap_or_default();
    let request = Request::new(text("method").parse().unwrap_or(Method::POST), text("path"));
    Some(&step.request["body"])
        .filter(|body| !body.is_null())
        .into_iter()
        .cloned()
        .fold(request, Request::json)
}

/// No write starts a task: the resource's own state says when it is done.
pub(crate) fn receipt(step: &Step, reply: &Value) -> Result<Receipt, ProviderError> {
    match reply["id"].as_str().filter(|id| is_id(id)) {
        _ if step.name != "create" => Ok(Receipt::default()),
        Some(id) => Ok(Receipt::default().created(id)),
        None => Err(ProviderError::new(ErrorClass::OutcomeUnknown, "the reply names no ID")),
    }
}

impl Api {
    pub(crate) fn new(config: &MetalConfig, transport: Arc<dyn Transport>) -> Result<Self, Problem> {
        let (token, project) = (config.token.expose().trim(), config.project_id.trim());
        if token.is_empty() {
            return Err(Problem::new("token", "`token` is empty", "give it an API key of the project"));
        }
        if !is_id(project) {
            return Err(Problem::new(
                "project_id",
                format!("`{project}` is no project's ID"),
                "copy it from the console",
            ));
        }
        let base = base_url(config.endpoint.as_deref().unwrap_or("https://api.equinix.com"), "/metal/v1")?;
        Ok(Self {
            client: client(config, base, transport, MetalDialect::Main),
            project: project.to_owned(),
            key: credential("token", token)?,
            memo: Memo::default(),
        })
    }

    /// The path of something of the project's.
    pub(crate) fn path(&self, leaf: &str) -> String {
        format!("/projects/{}/{leaf}", self.project)
    }

    pub(crate) async fn attempt(&self, request: Request) -> Result<Value, Failure> {
        let request = request.header(HeaderName::from_static("x-auth-token"), self.key.clone());
        Ok(self.client.call(&request).await?.json())
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Value, ProviderError> {
        Ok(self.attempt(request).await?)
    }

    pub(crate) async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        receipt(step, &self.call(request(step)).await?)
    }

    /// The entries of a catalogue, such as the plans.
    pub(crate) async fn catalogue(&self, path: &str, key: &str) -> Result<Vec<Value>, ProviderError> {
        rows((*self.memo.get(path.to_owned(), self.call(Request::get(path))).await?).clone(), key)
    }

    /// All pages of a list. Their order is not documented, and a delete between two of them can hide
    /// an item. So if the total falls, the walk begins again.
    pub(crate) async fn list(
        &self,
        request: Request,
        key: &str,
        observe: impl Fn(&Value) -> Lookup,
    ) -> Result<Page, ProviderError> {
        'walk: for _ in 0..WALKS {
            let (mut pages, mut pager, mut total) = (Vec::new(), Pager::default(), None);
            let mut announced = std::collections::BTreeSet::new();
            for number in 1_u64.. {
                let reply =
                    self.call(request.clone().query("page", number).query("per_page", PER_PAGE)).await?;
                let meta = reply["meta"].clone();
                if std::mem::replace(&mut total, meta["total"].as_u64()) > total {
                    continue 'walk;
                }
                let (items, mut page) = (rows(reply, key)?, Page::default());
                for item in &items {
                    let id = item["id"].as_str().filter(|id| is_id(id)).ok_or_else(|| garbled("id"))?;
                    match observe(item) {
                        Lookup::Present(resource) => page.resources.push(resource),
                        Lookup::Unknown(error) => page.unreadable.push(Unreadable::new(id, error)),
                        Lookup::Gone => {}
                    }
                }
                announced.extend(meta["last_page"].as_u64().map(|last| last as usize));
                Pager::check_last_page(announced.last().copied().unwrap_or(0), announced.len())?;
                let more =
                    meta["last_page"].as_u64().map_or(meta["next"]["href"].is_string(), |last| number < last);
                page.next = more.then(|| number.to_string());
                pager.check(&page)?;
                pages.push(page);
                if !more {
                    return Ok(Pager::merge(pages));
                }
            }
        }
        Err(ProviderError::new(ErrorClass::Unavailable, "the list kept shrinking while it was read"))
    }
}

#[derive(PartialEq)]
pub(crate) enum MetalDialect {
    /// Its errors are under `errors` or `error`. A gateway's are under `message`.
    Main,
    Balancers,
}

impl Dialect for MetalDialect {
    fn error(&self, response: &Response) -> ProviderError {
        let (body, status) = (response.json(), response.status.as_u16());
        let causes: Vec<&str> = each(&body["errors"])
            .chain([&body["error"], &body["message"]])
            .filter_map(Value::as_str)
            .collect();
        let message = if causes.is_empty() { response.reason.clone() } else { causes.join("; ") };
        let says = |words: &[&str]| words.iter().any(|word| message.to_lowercase().contains(word));
        let is_gateways = *self == Self::Main && body["errors"].is_null() && body["error"].is_null();
        let (class, advice) = match status {
            // A dead device may answer 403, and so does a key that may not see a live one.
            401 | 403 => (ErrorClass::Denied, "; check `token` and `project_id`"),
            // Only the API's own 404 says that something is gone; a proxy's page does not.
            404 if causes.is_empty() || is_gateways => (ErrorClass::Rejected, "; check `endpoint`"),
            404 => (ErrorClass::NotFound, ""),
            422 | 503 if says(&["capacity", "provisionable", "enough servers"]) => {
                (ErrorClass::NoCapacity, "; try later, or another plan or metro")
            }
            429 => (ErrorClass::Throttled, ""),
            500.. => (ErrorClass::OutcomeUnknown, ""),
            _ => (ErrorClass::Rejected, ""),
        };
        ProviderError::new(class, format!("{message} ({status}){advice}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateways_404_says_nothing_of_a_device() {
        let class = |dialect: MetalDialect, body: &'static str| {
            let response = http::Response::builder().status(404).body(body.into()).unwrap();
            dialect.error(&Response::from(response)).class
        };
        assert_eq!(class(MetalDialect::Main, r#"{"message": "no route"}"#), ErrorClass::Rejected);
        assert_eq!(class(MetalDialect::Main, r#"{"error": "Not found"}"#), ErrorClass::NotFound);
        assert_eq!(class(MetalDialect::Balancers, r#"{"message": "not found"}"#), ErrorClass::NotFound);
    }
}
