//! `proxmox.lxc`.

mod read;
mod rules;
mod spec;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use drover_core::{
    Discovery, FieldChange, Kind, Lookup, Mark, Next, Page, Path, Probe, Problem, ProviderError, Receipt,
    Resource, Schema, Spec, Step, TaskId, Update, value::is_known,
};
use drover_http::Request;
use http::Method;
use serde_json::Value;

use crate::{
    api::{number, segment},
    cluster::Cluster,
    property,
};

pub(crate) struct Lxc {
    cluster: Arc<Cluster>,
    schema: Schema,
}

impl Lxc {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, schema: Schema::new::<spec::LxcSpec, spec::LxcOutputs>("proxmox.lxc").holding_data() }
    }
}

#[async_trait]
impl Kind for Lxc {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn expand(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        rules::expand(field, value)
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        rules::normalize(field, value)
    }

    fn validate(&self, spec: &Spec) -> Vec<Problem> {
        rules::validate(spec)
    }

    fn equivalent(&self, path: &Path, declared: &Value, resource: &Resource) -> bool {
        rules::equivalent(path, declared, resource)
    }

    fn refuse_change(&self, change: &FieldChange, resource: &Resource) -> Option<String> {
        rules::refuse_change(change, resource)
    }

    fn refuse_delete(&self, resource: &Resource) -> Option<String> {
        let protected = resource.spec.get("protection") == Some(&Value::Bool(true));
        protected.then(|| "Proxmox's protection is on; apply `protection: false` first".to_owned())
    }

    /// A template is no machine.
    fn discovery(&self) -> Discovery {
        Discovery::default().urgent().named_by("$.spec.hostname").excluding("$.status", Some("template"))
    }

    /// A volume on a storage gets its name from Proxmox.
    fn declarable(&self, spec: &mut Spec) {
        let volumes = spec.values_mut().filter_map(Value::as_object_mut);
        volumes
            .filter(|volume| volume.contains_key("storage"))
            .for_each(|volume| drop(volume.remove("volume")));
    }

    async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.page(cursor).await
    }

    async fn read(&self, id: &str) -> Lookup {
        self.lookups(&[id]).await.remove(0)
    }

    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        self.lookups(&probes.iter().map(|probe| probe.id.as_str()).collect::<Vec<_>>()).await
    }

    async fn vet(&self, spec: &Spec, replaced: &Resource) -> Result<(), ProviderError> {
        let known = |field: &str| spec.get(field).filter(|value| is_known(value));
        if let Some(vmid) = known("vmid").and_then(number).filter(|vmid| vmid.to_string() != replaced.id)
            && !self.cluster.is_free(vmid).await?
        {
            return Err(ProviderError::rejected(format!("another guest has the ID {vmid}")));
        }
        let Some(node) = known("node").and_then(Value::as_str) else { return Ok(()) };
        let storages =
            self.cluster.api.rows(Request::get(format!("/nodes/{}/storage", segment(node)))).await?;
        let absent =
            |name: &&str| is_known(&(*name).into()) && !storages.iter().any(|row| row["storage"] == *name);
        if let Some(name) = write::storages(spec).find(absent) {
            return Err(ProviderError::rejected(format!(
                "node {node} has no storage `{name}` that the credentials may use"
            )));
        }
        let Some((template, (storage, _))) =
            known("ostemplate").and_then(Value::as_str).and_then(|t| Some((t, t.split_once(':')?)))
        else {
            return Ok(());
        };
        let content = Request::get(format!("/nodes/{}/storage/{}/content", segment(node), segment(storage)));
        let templates = self.cluster.api.rows(content.query("content", "vztmpl")).await?;
        // Lists are filtered by privilege without a word, so an empty one proves nothing.
        if !templates.is_empty() && !templates.iter().any(|row| row["volid"] == template) {
            return Err(ProviderError::rejected(format!("node {node} has no template `{template}`")));
        }
        Ok(())
    }

    async fn create(&self, spec: &Spec, mark: &Mark, claim: Option<&str>) -> Result<Step, ProviderError> {
        let wanted = spec.get("vmid").and_then(number).or_else(|| claim?.parse().ok());
        Ok(self.create_step(spec, mark, self.cluster.reserve(wanted).await?))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        Ok(self.next_step(update))
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        Ok(Next::Send(self.delete_step(resource)))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        let text = |key: &str| step.request[key].as_str().unwrap_or_default();
        let method: Method =
            text("method").parse().map_err(|_| ProviderError::rejected("the step has no method"))?;
        let pairs = step.request["form"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), property::wire(value)));
        let request = Request::new(method.clone(), text("path"));
        // A DELETE with a body is refused.
        let request = match method {
            Method::DELETE => pairs.fold(request, |request, (key, value)| request.query(&key, value)),
            _ => request.form(pairs.collect()),
        };
        let reply = self.cluster.api.call(request).await;
        if let Some(vmid) = step.claim.as_ref().and_then(|claim| claim.parse().ok()) {
            self.cluster.release(vmid).await;
        }
        // The answer is a task's ID, or null if the work is done.
        Ok(Receipt::new(reply?.as_str().map(TaskId::new).into_iter().collect()))
    }
}
