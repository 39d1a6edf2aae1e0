//! The write that makes a guest: by unpacking an archive, or as a clone.

use std::sync::Arc;

use drover_core::{ErrorClass, Mark, ProviderError, Spec, Step};
use drover_http::Request;
use serde_json::Value;

use super::{
    GuestKind,
    write::{Form, description, node, step, storages},
};
use crate::{
    api::{flag, number},
    property,
    sort::Sort,
};

/// The fields that are Drover's own, and no parameter of the API.
const OWN: [&str; 4] = ["node", "running", "reboot", "shutdown_timeout"];

/// A guest to clone.
pub(super) struct Source {
    pub(super) vmid: u32,
    pub(super) node: String,
    pub(super) is_template: bool,
    pub(super) fields: Spec,
}

impl GuestKind {
    pub(super) async fn source(&self, vmid: u32) -> Result<Source, ProviderError> {
        let mut guests = self.cluster.recent("/cluster/resources".to_owned(), Some(("type", "vm"))).await?;
        let is_it = |row: &&Value| number(&row["vmid"]) == Some(vmid);
        if !guests.as_array().into_iter().flatten().any(|row| is_it(&row)) {
            // It may have been made a moment ago.
            guests = Arc::new(
                self.cluster.api.call(Request::get("/cluster/resources").query("type", "vm")).await?,
            );
        }
        let row = guests.as_array().into_iter().flatten().find(is_it);
        let of_this_sort = |row: &&Value| (row["type"] == "lxc") == (self.sort == Sort::Container);
        let Some(node) = row.filter(of_this_sort).and_then(|row| row["node"].as_str()) else {
            let noun = self.sort.noun();
            return Err(ProviderError::rejected(format!(
                "`template` is {vmid}, and the credentials see no {noun} with that ID"
            )));
        };
        let config = self.cluster.recent(format!("{}/config", self.sort.path(node, vmid)), None).await?;
        let config = config.as_object().ok_or_else(|| {
            ProviderError::new(ErrorClass::Unavailable, "its template's config is not a map")
        })?;
        let is_template = config.get("template").is_some_and(flag);
        Ok(Source { vmid, node: node.to_owned(), is_template, fields: self.fields(config) })
    }

    pub(super) async fn create_step(
        &self,
        spec: &Spec,
        mark: &Mark,
        claim: Option<&str>,
    ) -> Result<Step, ProviderError> {
        let source = match spec.get("template").and_then(number) {
            Some(template) => Some(self.source(template).await?),
            None => None,
        };
        let wanted = spec.get("vmid").and_then(number).or_else(|| claim?.parse().ok());
        let vmid = self.cluster.reserve(wanted).await?;
        let mark = &mark.clone().for_id(&vmid.to_string());
        let step = match source {
            Some(source) => self.clone_step(spec, mark, vmid, &source),
            None => self.unpack_step(spec, mark, vmid)?,
        };
        Ok(step.claiming(vmid.to_string()))
    }

    /// A clone takes few parameters. The update that follows sets the rest.
    fn clone_step(&self, spec: &Spec, mark: &Mark, vmid: u32, source: &Source) -> Step {
        let taken = [self.sort.name_field(), "pool", "full", "storage"];
        let mut form: Form = taken
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), property::wire(spec.get(*key)?))))
            .collect();
        form.insert("newid".to_owned(), vmid.to_string());
        form.insert("description".to_owned(), description(spec, Some(mark)));
        form.extend((node(spec) != source.node).then(|| ("target".to_owned(), node(spec).to_owned())));
        form.extend(form.contains_key("storage").then(|| ("full".to_owned(), "1".to_owned())));
        let mut step =
            step("clone", "POST", format!("{}/clone", self.sort.path(&source.node, source.vmid)), &form);
        if self.sort == Sort::Container {
            // A container is locked for as long as it is being cloned.
            step = step.gated(format!("clone of {}", source.vmid), 1);
        }
        match form.get("storage") {
            Some(storage) => self.cluster.gate(step, &source.node, [storage.as_str()]),
            None => self.cluster.gate(step, &source.node, storages(&source.fields)),
        }
    }

    fn unpack_step(&self, spec: &Spec, mark: &Mark, vmid: u32) -> Result<Step, ProviderError> {
        let fallback = spec.get("storage").and_then(Value::as_str).unwrap_or("local");
        let mut form = Form::new();
        for (field, value) in spec.iter().filter(|(field, _)| !OWN.contains(&field.as_str())) {
            form.insert(field.clone(), self.fresh(field, value, Some(fallback))?);
        }
        // Empty text would be stored as a value, not as none.
        form.retain(|_, text| !text.is_empty());
        form.insert("vmid".to_owned(), vmid.to_string());
        form.insert("description".to_owned(), description(spec, Some(mark)));
        // The default differs between versions 8 and 9.
        form.entry("unprivileged".to_owned()).or_insert_with(|| "1".to_owned());
        // There is no `start=1`, since the task that it spawns is not reported and may fail unseen.
        let step = step("create", "POST", self.sort.on(node(spec)), &form);
        let implied = spec.get("rootfs").is_none_or(|root| root["storage"].is_null()).then_some(fallback);
        Ok(self.cluster.gate(step, node(spec), storages(spec).chain(implied)))
    }
}
