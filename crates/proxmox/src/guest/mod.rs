//! `proxmox.lxc` and `proxmox.vm`, which differ in little but their fields.

mod create;
mod describe;
mod instances;
mod machines;
mod outputs;
mod read;
mod rules;
mod vet;
mod write;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use drover_core::{
    Discovery, FieldChange, Kind, Lookup, Machines, Mark, Next, Page, Path, Probe, Problem, Proposal,
    ProviderError, Receipt, Resource, Schema, Spec, Step, TaskId, Update, cloud::Roles,
};
use drover_http::Request;
use http::Method;
use schemars::JsonSchema;
use serde_json::Value;
use tokio::time::Instant;

pub(crate) use self::outputs::Outputs;
use crate::{
    cluster::Cluster,
    lxc::LxcSpec,
    property,
    sort::Sort,
    vm::{VmOutputs, VmSpec},
};

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(crate) struct Startup {
    /// Guests with lower numbers start first and stop last.
    order: Option<u32>,
    /// Seconds to wait before the next guest starts.
    up: Option<u32>,
    /// Seconds to wait for it to stop.
    down: Option<u32>,
}

pub(crate) struct GuestKind {
    sort: Sort,
    cluster: Arc<Cluster>,
    schema: Schema,
    /// When each VM's agent last failed to answer.
    silent_agents: Mutex<BTreeMap<u32, Instant>>,
}

impl GuestKind {
    pub(crate) fn new(sort: Sort, cluster: Arc<Cluster>) -> Self {
        let schema = match sort {
            Sort::Container => Schema::new::<LxcSpec, Outputs>("proxmox.lxc"),
            Sort::Vm => Schema::new::<VmSpec, VmOutputs>("proxmox.vm"),
        };
        Self { sort, cluster, schema: schema.holding_data(), silent_agents: Mutex::default() }
    }
}

#[async_trait]
impl Kind for GuestKind {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn expand(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        rules::expand(self.sort, field, value)
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        rules::normalize(field, value)
    }

    fn validate(&self, spec: &Spec) -> Vec<Problem> {
        rules::validate(self.sort, spec)
    }

    fn equivalent(&self, path: &Path, declared: &Value, resource: &Resource) -> bool {
        rules::equivalent(path, declared, resource)
    }

    fn refuse_change(&self, change: &FieldChange, resource: &Resource) -> Option<String> {
        rules::refuse_change(change, resource)
    }

    fn unfinished_update(&self, spec: &Spec, resource: &Resource) -> Option<String> {
        let pending = resource.outputs.get("pending").and_then(Value::as_array);
        let needs_reboot =
            pending.is_some_and(|fields| !fields.is_empty()) && spec.get("reboot") == Some(&true.into());
        needs_reboot.then(|| "it is restarted, since some of its values are pending".to_owned())
    }

    fn refuse_delete(&self, resource: &Resource) -> Option<String> {
        let protected = resource.spec.get("protection") == Some(&Value::Bool(true));
        protected.then(|| "Proxmox's protection is on; apply `protection: false` first".to_owned())
    }

    /// A template is no machine.
    fn discovery(&self) -> Discovery {
        Discovery::default()
            .urgent()
            .named_by(if self.sort == Sort::Vm { "$.spec.name" } else { "$.spec.hostname" })
            .excluding("$.status", Some("template"))
    }

    /// A volume on a storage gets its name from Proxmox.
    fn declarable(&self, spec: &mut Spec) {
        let volumes = spec.values_mut().filter_map(Value::as_object_mut);
        volumes
            .filter(|volume| volume.contains_key("storage"))
            .for_each(|volume| drop(volume.remove("volume")));
    }

    fn machines(&self) -> Option<&dyn Machines> {
        Some(self)
    }

    fn roles(&self) -> Roles<'_> {
        Roles { instances: Some(self), ..Roles::default() }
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

    async fn vet(&self, proposal: &Proposal) -> Result<(), ProviderError> {
        self.examine(proposal).await
    }

    async fn create(&self, spec: &Spec, mark: &Mark, claim: Option<&str>) -> Result<Step, ProviderError> {
        self.create_step(spec, mark, claim).await
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        self.next_step(update)
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        self.delete_step(resource).await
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
