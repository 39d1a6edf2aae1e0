//! The writes that change and destroy a guest.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use drover_core::{
    FieldChange, Mark, Next, ProviderError, Resource, Spec, Step, Update, text::parse_duration,
};
use drover_http::Request;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{GuestKind, outputs::has_cloud_init};
use crate::{
    api::{number, segment},
    mark, property, size,
    sort::{Sort, is_volume, stem},
};

pub(super) type Form = BTreeMap<String, String>;

/// The size of a root volume that does not say.
const DEFAULT_ROOT: u64 = 4 * size::GIB;
/// How long the HA manager gets to act on a request before it is filed again.
const HA_WAIT: Duration = Duration::from_secs(180);
const CLOUD_INIT: [&str; 7] =
    ["ciuser", "sshkeys", "ipconfig", "nameserver", "searchdomain", "cicustom", "ciupgrade"];

pub(super) fn step(name: &str, method: &str, path: String, form: &Form) -> Step {
    Step::new(name, json!({"method": method, "path": path, "form": form}))
}

fn form<const N: usize>(pairs: [(&str, String); N]) -> Form {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub(super) fn node(spec: &Spec) -> &str {
    spec.get("node").and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn storages(spec: &Spec) -> impl Iterator<Item = &str> {
    spec.iter().filter(|(field, _)| is_volume(field)).filter_map(|(_, volume)| volume["storage"].as_str())
}

pub(super) fn description(spec: &Spec, mark: Option<&Mark>) -> String {
    mark::join(spec.get("description").and_then(Value::as_str).unwrap_or_default(), mark)
}

/// The parameter that gives a VM a drive for cloud-init to read, on the storage of its first disk.
fn cloud_init_drive(resource: &Resource) -> Result<(&'static str, &str), ProviderError> {
    let slot =
        ["ide2", "ide0", "ide1", "ide3"].into_iter().find(|slot| resource.private["config"][slot].is_null());
    slot.zip(storages(&resource.spec).next()).ok_or_else(|| {
        ProviderError::rejected("it has no cloud-init drive, and no place for one; add one in Proxmox")
    })
}

fn is_growth(change: &FieldChange) -> bool {
    matches!(change.path.keys(), [_, key] if key == "size")
}

impl GuestKind {
    /// The parameter that sets `field` where it has no value yet. For a volume, that allocates one,
    /// on `fallback` if it names no storage.
    pub(super) fn fresh(
        &self,
        field: &str,
        value: &Value,
        fallback: Option<&str>,
    ) -> Result<String, ProviderError> {
        let join =
            |items: &[Value], glue: &str| items.iter().map(property::wire).collect::<Vec<_>>().join(glue);
        Ok(match (self.sort.default_key(field), value) {
            (Some(default_key), Value::Object(properties)) => {
                // Proxmox takes even `keyctl=0` for a feature that only root may set.
                let sent = properties.iter().filter(|(_, value)| field != "features" || **value != false);
                let mut pairs: Form = sent.map(|(key, value)| (key.clone(), property::wire(value))).collect();
                if is_volume(field) && !pairs.contains_key("volume") {
                    let storage = pairs.remove("storage").or(fallback.map(str::to_owned));
                    let bytes = pairs.remove("size").and_then(|text| size::parse(&text, 1));
                    let (storage, bytes) = storage
                        .zip(bytes.or((field == "rootfs").then_some(DEFAULT_ROOT)))
                        .ok_or_else(|| {
                            ProviderError::rejected(format!(
                                "it has no `{field}` yet; give its `storage` and `size`"
                            ))
                        })?;
                    pairs.insert(
                        "volume".to_owned(),
                        format!("{storage}:{}", bytes as f64 / size::GIB as f64),
                    );
                }
                if default_key == "model" {
                    pairs.entry("model".to_owned()).or_insert_with(|| "virtio".to_owned());
                }
                property::print(pairs, default_key)
            }
            // This is encoded once more with the rest of the request.
            (_, Value::Array(keys)) if field == "sshkeys" => {
                utf8_percent_encode(&join(keys, "\n"), NON_ALPHANUMERIC).to_string()
            }
            (_, Value::Array(keys)) if field == "ssh-public-keys" => join(keys, "\n"),
            (_, Value::Array(items)) if field != "tags" => join(items, " "),
            _ => property::wire(value),
        })
    }

    pub(super) fn next_step(&self, update: &Update) -> Result<Next, ProviderError> {
        let resource = &update.resource;
        let base = self.sort.path(node(&resource.spec), &resource.id);
        let growth = update.changes.iter().find(|change| is_growth(change)).map(|change| {
            let disk = change.path.field();
            // An absolute size, so that sending it twice does no harm.
            let form = form([("disk", disk.to_owned()), ("size", property::wire(&change.new))]);
            let step = step(&format!("resize {disk}"), "PUT", format!("{base}/resize"), &form);
            self.cluster.gate(
                step,
                node(&resource.spec),
                resource.spec.get(disk).and_then(|volume| volume["storage"].as_str()),
            )
        });
        // Growth goes first, so that a volume's other changes, which may stay pending, carry its new size.
        if let Some(step) = growth.filter(|_| !update.mark_differs()) {
            return Ok(Next::Send(step));
        }
        Ok(self.configure(update, &base)?.map_or_else(|| Self::power(update, &base), Next::Send))
    }

    fn power(update: &Update, base: &str) -> Next {
        let resource = &update.resource;
        let timeout =
            update.spec.get("shutdown_timeout").and_then(|text| parse_duration(text.as_str()?).ok());
        let timeout = ("timeout", timeout.map_or(60, |timeout| timeout.as_secs()).to_string());
        let pending = resource
            .outputs
            .get("pending")
            .and_then(Value::as_array)
            .is_some_and(|fields| !fields.is_empty());
        // A reboot that an interrupted run left may have come before the change that is pending now.
        let has_rebooted = update
            .since("reboot")
            .is_some_and(|ago| update.since("configure").is_none_or(|change| ago < change));
        let (verb, form) = match (update.differs("running"), resource.status == "running") {
            (true, false) => ("start", Form::new()),
            (true, true) => ("shutdown", form([timeout, ("forceStop", "1".to_owned())])),
            (false, true)
                if pending && update.spec.get("reboot") == Some(&Value::Bool(true)) && !has_rebooted =>
            {
                ("reboot", form([timeout]))
            }
            (false, _) => return Next::Done,
        };
        // Under HA the task only files a request.
        if resource.private["highly_available"] == true && update.since(verb).is_some_and(|ago| ago < HA_WAIT)
        {
            return Next::Wait(format!("the HA manager has yet to {verb} it"));
        }
        Next::Send(step(verb, "POST", format!("{base}/status/{verb}"), &form))
    }

    /// The one write of all config fields that differ, and of the mark.
    fn configure(&self, update: &Update, base: &str) -> Result<Option<Step>, ProviderError> {
        let (resource, wanted) = (&update.resource, update.wanted());
        let config = &resource.private["config"];
        let changes =
            || update.changes.iter().filter(|change| !is_growth(change) && change.path.field() != "running");
        let mut fields: BTreeSet<&str> = changes().map(|change| change.path.field()).collect();
        fields.extend(update.mark_differs().then_some("description"));
        let outgrown = resource.private["outgrown"].as_array().filter(|_| update.mark.is_some());
        fields.extend(outgrown.into_iter().flatten().filter_map(Value::as_str));
        let (mut form, mut unset, mut allocated) = (Form::new(), Vec::new(), Vec::new());
        let for_cloud_init = |field: &&str| CLOUD_INIT.contains(&stem(field)) && wanted.contains_key(*field);
        if self.sort == Sort::Vm && fields.iter().any(for_cloud_init) && !has_cloud_init(config) {
            let (slot, storage) = cloud_init_drive(resource)?;
            form.insert(slot.to_owned(), format!("{storage}:cloudinit"));
            allocated.push(storage.to_owned());
        }
        for field in fields {
            let text =
                match (field, wanted.get(field), self.sort.default_key(field).zip(config[field].as_str())) {
                    ("description", ..) if update.differs(field) => {
                        description(&wanted, update.mark.as_ref())
                    }
                    ("description", ..) => {
                        mark::join(config[field].as_str().unwrap_or_default(), update.mark.as_ref())
                    }
                    ("hostname", None, _) => self.sort.default_name(&resource.id),
                    (_, None, _) => String::new(),
                    // A property string is replaced whole. Starting from the present one keeps its MAC
                    // address, its volume and whatever else is not declared.
                    (_, Some(_), Some((default_key, present))) => {
                        let mut pairs = self.sort.properties(field, present);
                        for change in changes().filter(|change| change.path.field() == field) {
                            let Some(key) = change.path.keys().get(1) else { continue };
                            if change.new.is_null() || (field == "features" && change.new == false) {
                                pairs.remove(key);
                            } else {
                                pairs.insert(key.clone(), property::wire(&change.new));
                            }
                        }
                        property::print(pairs, default_key)
                    }
                    (_, Some(value), None) => {
                        let text =
                            self.fresh(field, value, update.spec.get("storage").and_then(Value::as_str))?;
                        allocated.extend(self.sort.storage_of(field, &text).filter(|_| is_volume(field)));
                        text
                    }
                };
            if text.is_empty() { unset.push(field) } else { drop(form.insert(field.to_owned(), text)) }
        }
        form.extend((!unset.is_empty()).then(|| ("delete".to_owned(), unset.join(","))));
        if form.is_empty() {
            return Ok(None);
        }
        // With the digest, the write fails if the config, and so perhaps its owner, has changed since the read.
        form.extend(config["digest"].as_str().map(|digest| ("digest".to_owned(), digest.to_owned())));
        // For a VM, only a POST runs as a task, and so outlasts the time that a request may take.
        let method = if self.sort == Sort::Vm { "POST" } else { "PUT" };
        let step = step("configure", method, format!("{base}/config"), &form);
        Ok(Some(self.cluster.gate(step, node(&resource.spec), allocated.iter().map(String::as_str))))
    }

    /// `force` stops a container that runs, and `purge` takes a guest out of HA and backup jobs.
    /// Volumes that its config does not name are left, since they may be an earlier guest's.
    pub(super) async fn delete_step(&self, resource: &Resource) -> Result<Next, ProviderError> {
        let (node, mut form) = (node(&resource.spec), form([("purge", "1".to_owned())]));
        let path = self.sort.path(node, &resource.id);
        if self.sort == Sort::Container {
            form.insert("force".to_owned(), "1".to_owned());
        } else if resource.status == "running" {
            if resource.private["highly_available"] == true && self.stop_is_filed(resource).await? {
                return Ok(Next::Wait("the HA manager has yet to stop it".to_owned()));
            }
            return Ok(Next::Send(step("stop", "POST", format!("{path}/status/stop"), &Form::new())));
        }
        let step = step("destroy", "DELETE", path, &form).deleting();
        Ok(Next::Send(self.cluster.gate(step, node, storages(&resource.spec))))
    }

    async fn stop_is_filed(&self, resource: &Resource) -> Result<bool, ProviderError> {
        let request = Request::get(format!("/nodes/{}/tasks", segment(node(&resource.spec))));
        let request =
            request.query("source", "all").query("vmid", &resource.id).query("typefilter", "hastop");
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(HA_WAIT).as_secs();
        let tasks = self.cluster.api.rows(request).await?;
        Ok(tasks.iter().any(|task| number(&task["starttime"]).is_some_and(|at| u64::from(at) > since)))
    }
}
