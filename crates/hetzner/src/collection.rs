//! Reads and writes that work alike for every kind.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use drover_core::{
    ErrorClass, Lookup, Mark, Page, Pager, Probe, ProviderError, Receipt, Spec, Step, Unreadable, Update,
};
use drover_http::{Priority, Request};
use futures_util::future::{join_all, try_join_all};
use http::Method;
use serde_json::{Value, json};

use crate::{
    actions,
    api::{Api, decode},
    labels,
};

const PER_PAGE: usize = 50;
/// The API documents no limit on a selector's length. This keeps URLs well within what proxies take.
const SELECTOR_BYTES: usize = 1200;

type Observe = Box<dyn Fn(&Value) -> Lookup + Send + Sync>;

/// One of the API's collections, such as `/servers`.
pub(crate) struct Collection {
    pub(crate) api: Arc<Api>,
    /// Its path, and the key of a list's reply. Without the last letter, the key of one item.
    plural: &'static str,
    observe: Observe,
    /// How many pages a full listing is expected to have; 0 before the first.
    pages: AtomicUsize,
}

impl Collection {
    pub(crate) fn new(api: Arc<Api>, plural: &'static str, observe: Observe) -> Self {
        Self { api, plural, observe, pages: AtomicUsize::new(0) }
    }

    fn singular(&self) -> &str {
        self.plural.trim_end_matches('s')
    }

    pub(crate) async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.page(None, cursor, Priority::Discovery).await
    }

    /// Pages are offsets, so a delete moves every later item towards the first page, and a walk from
    /// the front can step over one. This walk finds the last page and goes backwards, where such an
    /// item moves into a page that is yet to be read. A cursor with `?` is a guess at the last page,
    /// and has one more `?` for each announced last page that has turned out not to be.
    async fn page(
        &self,
        selector: Option<&str>,
        cursor: Option<&str>,
        priority: Priority,
    ) -> Result<Page, ProviderError> {
        let guess = if selector.is_some() { 1 } else { self.pages.load(Ordering::Relaxed).max(1) };
        let number = cursor.and_then(|cursor| cursor.trim_end_matches('?').parse().ok()).unwrap_or(guess);
        let mut request = Request::get(format!("/{}", self.plural)).priority(priority);
        request = request.query("page", number).query("per_page", PER_PAGE).query("sort", "id:asc");
        let reply = self
            .api
            .call(selector.into_iter().fold(request, |request, s| request.query("label_selector", s)))
            .await?;
        let figure = |key: &str| reply["meta"]["pagination"][key].as_u64().map(|figure| figure as usize);
        let last = figure("last_page").or(figure("next_page")).unwrap_or(number);
        let guesses = cursor.map_or(0, |cursor| cursor.matches('?').count());
        Pager::check_last_page(last, guesses)?;
        if selector.is_none() && cursor.is_none_or(|cursor| cursor.ends_with('?')) {
            self.pages.store(last, Ordering::Relaxed);
        }
        let next = match figure("next_page") {
            Some(next) if cursor.is_none_or(|cursor| cursor.ends_with('?')) => {
                // A reply that does not lead on gives the same cursor again, which the pager refuses.
                let has_grown = figure("last_page").is_some() && last.max(next) > number;
                let marks = (guesses + usize::from(has_grown)).max(1);
                Some(format!("{}{}", last.max(next), "?".repeat(marks)))
            }
            _ => (number > 1).then(|| last.clamp(1, number - 1).to_string()),
        };
        let mut page = Page::new(Vec::new(), next);
        let items = &reply[self.plural];
        if !items.is_array() {
            decode::<Vec<()>>(items)?;
        }
        for item in items.as_array().into_iter().flatten() {
            match (self.observe)(item) {
                Lookup::Present(resource) => page.resources.push(resource),
                Lookup::Unknown(error) => {
                    page.unreadable.push(Unreadable::new(decode::<i64>(&item["id"])?.to_string(), error))
                }
                Lookup::Gone => {}
            }
        }
        Ok(page)
    }

    pub(crate) async fn read(&self, id: &str) -> Lookup {
        if id.parse::<u64>().is_err() {
            return Lookup::Gone;
        }
        match self.api.call(Request::get(format!("/{}/{id}", self.plural))).await {
            Ok(reply) => (self.observe)(&reply[self.singular()]),
            Err(error) if error.class == ErrorClass::NotFound => Lookup::Gone,
            Err(error) => Lookup::Unknown(error),
        }
    }

    /// Fetches up to 50 a request by their marks. Whatever that misses is read by ID.
    pub(crate) async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        let marks: Vec<Mark> = probes.iter().filter_map(|probe| probe.mark.clone()).collect();
        // They may have been made since the last listing, which was then shorter than the next will be.
        if self.pages.load(Ordering::Relaxed) > 0 {
            self.pages.fetch_max(marks.len().div_ceil(PER_PAGE), Ordering::Relaxed);
        }
        let found =
            if marks.len() > 1 { self.find(&marks).await.unwrap_or_default() } else { Page::default() };
        let found: HashMap<&str, _> =
            found.resources.iter().map(|resource| (resource.id.as_str(), resource)).collect();
        join_all(probes.iter().map(async |probe| match found.get(probe.id.as_str()) {
            Some(&resource) => Lookup::Present(resource.clone()),
            None => self.read(&probe.id).await,
        }))
        .await
    }

    pub(crate) async fn find(&self, marks: &[Mark]) -> Result<Page, ProviderError> {
        let selectors = selectors(marks);
        if (1..selectors.len()).contains(&self.pages.load(Ordering::Relaxed)) {
            return self.walk(None).await;
        }
        match try_join_all(selectors.iter().map(|selector| self.walk(Some(selector)))).await {
            Ok(pages) => Ok(Pager::merge(pages)),
            // The selectors only save requests, so one that is refused must not stop the work.
            Err(error) if error.class == ErrorClass::Rejected => self.walk(None).await,
            Err(error) => Err(error),
        }
    }

    async fn walk(&self, selector: Option<&str>) -> Result<Page, ProviderError> {
        Pager::collect(|cursor| async move { self.page(selector, cursor.as_deref(), Priority::Poll).await })
            .await
    }

    fn step(&self, name: &str, method: &Method, tail: &str, body: Value) -> Step {
        Step::new(
            name,
            json!({"method": method.as_str(), "path": format!("/{}{tail}", self.plural), "body": body}),
        )
    }

    pub(crate) fn create(&self, body: Value) -> Step {
        self.step("create", &Method::POST, "", body)
    }

    /// The one write of the mark and of those that differ among the name, the labels and `editable`.
    pub(crate) fn edit(&self, update: &Update, editable: &[&str]) -> Option<Step> {
        let wanted = update.wanted();
        let differing = editable.iter().chain(&["name"]).filter(|field| update.differs(field));
        let mut body: Spec = differing
            .map(|field| ((*field).to_owned(), wanted.get(*field).cloned().unwrap_or_default()))
            .collect();
        // A write replaces all labels, so they go only when they have to.
        if update.mark_differs() || update.differs("labels") {
            body.insert("labels".to_owned(), labels::marked(&wanted, update.mark.as_ref()));
        }
        (!body.is_empty())
            .then(|| self.step("update", &Method::PUT, &format!("/{}", update.resource.id), body.into()))
    }

    pub(crate) fn action(&self, id: &str, name: &str, body: Value) -> Step {
        Self::action_on(self.plural, id, name, body)
    }

    /// An action on a resource of any collection. Each takes one at a time.
    pub(crate) fn action_on(plural: &str, id: &str, name: &str, body: Value) -> Step {
        let request =
            json!({"method": "POST", "path": format!("/{plural}/{id}/actions/{name}"), "body": body});
        Step::new(name, request).locking(plural, id)
    }

    pub(crate) fn delete(&self, id: &str) -> Step {
        self.step("delete", &Method::DELETE, &format!("/{id}"), Value::Null).deleting()
    }

    pub(crate) async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        let method: Method = decode::<String>(&step.request["method"])?
            .parse()
            .map_err(|_| ProviderError::rejected("no method"))?;
        let mut request = Request::new(method, decode::<String>(&step.request["path"])?);
        if !step.request["body"].is_null() {
            request = request.json(step.request["body"].clone());
        }
        let reply = self.api.call(request).await?;
        let receipt = Receipt::new(actions::unfinished(&reply));
        match reply[self.singular()]["id"].as_i64() {
            Some(id) => Ok(receipt.created(id.to_string())),
            None if step.name == "create" => {
                Err(ProviderError::new(ErrorClass::OutcomeUnknown, "the reply names no ID"))
            }
            None => Ok(receipt),
        }
    }
}

/// What the steps of all kinds have in common.
pub(crate) trait StepExt {
    /// Waits for the other steps that lock the same resource, and keeps them waiting.
    #[must_use]
    fn locking(self, plural: &str, id: &str) -> Self;

    /// Adds to its name what it is about, which tells it from the same step about something else.
    #[must_use]
    fn about(self, subject: &Value) -> Self;
}

impl StepExt for Step {
    fn locking(self, plural: &str, id: &str) -> Self {
        self.gated(format!("{plural}/{id}"), 1)
    }

    fn about(mut self, subject: &Value) -> Self {
        self.name += &format!(" {}", drover_core::value::scalar_text(subject).unwrap_or_default());
        self
    }
}

/// Selectors that together match `marks`, each for at most a page of them.
fn selectors(marks: &[Mark]) -> Vec<String> {
    let mut stacks: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for mark in marks {
        stacks.entry(mark.stack().as_str()).or_default().insert(mark.key());
    }
    let mut selectors = Vec::new();
    for (stack, keys) in stacks {
        let longest = keys.iter().map(|key| key.len() + 1).max().unwrap_or(1);
        let keys: Vec<&str> = keys.into_iter().collect();
        let selector =
            |keys: &[&str]| format!("{}={stack},{} in ({})", labels::STACK, labels::ADDRESS, keys.join(","));
        selectors.extend(keys.chunks(PER_PAGE.min(SELECTOR_BYTES / longest)).map(selector));
    }
    selectors
}
