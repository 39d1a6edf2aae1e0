//! `metal.device`.

mod catalogue;
mod spec;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Discovery, Kind, Lookup, Machines, Mark, Next, Page, Prices, Probe, Problem, Proposal, ProviderError,
    Receipt, Resource, Schema, Spec, Step, Update, cloud::Roles, text::is_hostname,
};
use drover_http::{Priority, Request};
use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};

pub(crate) use self::catalogue::vet;
use crate::{
    api::{self, Api, step},
    tags,
};

/// The block that a private address is in comes only on request.
const INCLUDE: &str = "ip_addresses.parent_block";
/// After a power action, how long a device may take to show that it has begun.
const REACTION: Duration = Duration::from_secs(60);

pub(crate) struct Devices {
    api: Arc<Api>,
    schema: Schema,
}

impl Devices {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self { api, schema: Schema::new::<spec::Device, spec::Outputs>("metal.device").holding_data() }
    }

    async fn walk(&self, tag: Option<&str>, priority: Priority) -> Result<Page, ProviderError> {
        let request = Request::get(self.api.path("devices")).query("include", INCLUDE).priority(priority);
        let request = tag.into_iter().fold(request, |request, tag| request.query("tag", tag));
        self.api.list(request, "devices", |item| spec::observe(&self.schema, item)).await
    }
}

#[async_trait]
impl Kind for Devices {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        match value.as_str() {
            Some(name) if field == "hostname" && !is_hostname(name) => {
                let help = "use letters, digits, `-` and `.`, with a letter or digit at both ends";
                Err(Problem::new(field, format!("`{name}` is not a valid host name"), help))
            }
            Some(text) if field == "userdata" => drover_core::text::check_script(field, text),
            _ => tags::normalize(field, value),
        }
    }

    fn monthly_cost(&self, spec: &Spec, prices: &Prices) -> Option<f64> {
        catalogue::monthly(&prices.list, spec.get("plan")?)
    }

    fn refuse_delete(&self, device: &Resource) -> Option<String> {
        (device.spec.get("locked") == Some(&true.into()))
            .then(|| "it is locked at Metal; apply `locked: false` first".to_owned())
    }

    fn discovery(&self) -> Discovery {
        Discovery::default().urgent()
    }

    fn machines(&self) -> Option<&dyn Machines> {
        Some(&*self.api)
    }

    fn roles(&self) -> Roles<'_> {
        Roles { instances: Some(&spec::Nodes), peering: Some(&*self.api), ..Roles::default() }
    }

    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.walk(None, Priority::Discovery).await
    }

    async fn read(&self, id: &str) -> Lookup {
        if !api::is_id(id) {
            return Lookup::Gone;
        }
        let reply = self.api.call(Request::get(format!("/devices/{id}")).query("include", INCLUDE)).await;
        api::lookup(reply, |item| spec::observe(&self.schema, item))
    }

    /// Fetches a stack's devices together. Whatever that misses is read by ID.
    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        let marks: Vec<Mark> = probes.iter().filter_map(|probe| probe.mark.clone()).collect();
        let found =
            if marks.len() > 3 { self.find(&marks).await.unwrap_or_default() } else { Page::default() };
        join_all(probes.iter().map(
            async |probe| match found.resources.iter().find(|one| one.id == probe.id) {
                Some(device) => Lookup::Present(device.clone()),
                None => self.read(&probe.id).await,
            },
        ))
        .await
    }

    async fn find(&self, marks: &[Mark]) -> Result<Page, ProviderError> {
        let mut all = Page::default();
        for tag in marks.iter().map(tags::of_stack).collect::<BTreeSet<_>>() {
            all.append(self.walk(Some(&tag), Priority::Poll).await?);
        }
        Ok(all)
    }

    async fn vet(&self, proposal: &Proposal) -> Result<(), ProviderError> {
        vet(&self.api, proposal).await
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let mut body = spec.clone();
        body.retain(|field, value| {
            field != "running" && *value != json!([]) && (field != "metro" || !spec.contains_key("facility"))
        });
        body.entry("facility").and_modify(|facility| *facility = json!([facility]));
        body.insert("tags".to_owned(), tags::marked(spec, Some(mark)));
        Ok(step("create", &Method::POST, self.api.path("devices"), body.into()))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        let (device, path) = (&update.resource, format!("/devices/{}", update.resource.id));
        if let Some(body) = tags::edit(update, &["hostname", "description", "billing_cycle", "locked"]) {
            return Ok(Next::Send(step("update", &Method::PUT, path, body)));
        }
        if device.status == "failed" {
            return Err(ProviderError::rejected("Metal could not provision it; delete it, and make another"));
        }
        let action = if device.status == "inactive" { "power_on" } else { "power_off" };
        Ok(match update.since(action) {
            _ if !update.differs("running") => Next::Done,
            Some(ago) if ago < REACTION => Next::Wait(format!("it is still {}", device.status)),
            _ => Next::Send(step(action, &Method::POST, path + "/actions", json!({"type": action}))),
        })
    }

    async fn delete(&self, device: &Resource) -> Result<Next, ProviderError> {
        Ok(Next::Send(
            step("delete", &Method::DELETE, format!("/devices/{}", device.id), Value::Null).deleting(),
        ))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        match self.api.send(step).await {
            Err(error) if crate::bgp::is_repeat(&error) => Ok(Receipt::default()),
            sent => sent,
        }
    }
}
