//! The writes that make, change and destroy a container.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use drover_core::{FieldChange, Mark, Next, Resource, Spec, Step, Update, text::parse_duration};
use serde_json::{Value, json};

use super::{Lxc, read::path, rules};
use crate::{api::segment, mark, property, size};

type Form = BTreeMap<String, String>;

/// The fields that are Drover's own, and no parameter of the API.
const OWN: [&str; 4] = ["node", "running", "reboot", "shutdown_timeout"];
/// The size of a root volume that does not say.
const DEFAULT_ROOT: u64 = 4 * size::GIB;

fn step(name: &str, method: &str, path: String, form: &Form) -> Step {
    Step::new(name, json!({"method": method, "path": path, "form": form}))
}

fn form<const N: usize>(pairs: [(&str, String); N]) -> Form {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub(super) fn node(spec: &Spec) -> &str {
    spec.get("node").and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn storages(spec: &Spec) -> impl Iterator<Item = &str> {
    spec.iter()
        .filter(|(field, _)| rules::is_volume(field))
        .filter_map(|(_, volume)| volume["storage"].as_str())
}

fn description(spec: &Spec, mark: Option<&Mark>) -> String {
    mark::join(spec.get("description").and_then(Value::as_str).unwrap_or_default(), mark)
}

/// The parameter that sets `field` where it has no value yet. For a volume, that allocates one.
fn fresh(field: &str, value: &Value) -> String {
    match (rules::default_key(field), value) {
        (Some(default_key), Value::Object(properties)) => {
            // Proxmox takes even `keyctl=0` for a feature that only root may set.
            let sent = properties.iter().filter(|(_, value)| field != "features" || **value != false);
            let mut pairs: Form = sent.map(|(key, value)| (key.clone(), property::wire(value))).collect();
            if let Some(storage) = pairs.remove("storage") {
                let bytes =
                    pairs.remove("size").and_then(|text| size::parse(&text, 1)).unwrap_or(DEFAULT_ROOT);
                pairs.insert("volume".to_owned(), format!("{storage}:{}", bytes as f64 / size::GIB as f64));
            }
            property::print(pairs, default_key)
        }
        (_, Value::Array(items)) if field != "tags" => items
            .iter()
            .map(property::wire)
            .collect::<Vec<_>>()
            .join(if field == "ssh-public-keys" { "\n" } else { " " }),
        _ => property::wire(value),
    }
}

fn is_growth(change: &FieldChange) -> bool {
    matches!(change.path.keys(), [_, key] if key == "size")
}

impl Lxc {
    pub(super) fn create_step(&self, spec: &Spec, mark: &Mark, vmid: u32) -> Step {
        let fields = spec.iter().filter(|(field, _)| !OWN.contains(&field.as_str()));
        // Empty text would be stored as a value, not as none.
        let mut form: Form = fields
            .map(|(field, value)| (field.clone(), fresh(field, value)))
            .filter(|(_, text)| !text.is_empty())
            .collect();
        form.insert("vmid".to_owned(), vmid.to_string());
        form.insert("description".to_owned(), description(spec, Some(mark)));
        // The default differs between versions 8 and 9.
        form.entry("unprivileged".to_owned()).or_insert_with(|| "1".to_owned());
        // There is no `start=1`, since the task that it spawns is not reported and may fail unseen.
        let step = step("create", "POST", format!("/nodes/{}/lxc", segment(node(spec))), &form)
            .claiming(vmid.to_string());
        let implied =
            (!spec.contains_key("rootfs")).then(|| form.get("storage").map_or("local", String::as_str));
        self.cluster.gate(step, node(spec), storages(spec).chain(implied))
    }

    pub(super) fn next_step(&self, update: &Update) -> Next {
        let resource = &update.resource;
        let base = path(node(&resource.spec), &resource.id);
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
        let growth = growth.filter(|_| !update.mark_differs());
        if let Some(step) = growth.or_else(|| self.configure(update, &base)) {
            return Next::Send(step);
        }

        let timeout =
            update.spec.get("shutdown_timeout").and_then(|text| parse_duration(text.as_str()?).ok());
        let timeout = ("timeout", timeout.map_or(60, |timeout| timeout.as_secs()).to_string());
        let pending = resource
            .outputs
            .get("pending")
            .and_then(Value::as_array)
            .is_some_and(|fields| !fields.is_empty());
        let (verb, form) = match (update.differs("running"), resource.status == "running") {
            (true, false) => ("start", Form::new()),
            (true, true) => ("shutdown", form([timeout, ("forceStop", "1".to_owned())])),
            (false, true)
                if pending
                    && update.spec.get("reboot") == Some(&Value::Bool(true))
                    && update.since("reboot").is_none() =>
            {
                ("reboot", form([timeout]))
            }
            (false, _) => return Next::Done,
        };
        // Under HA the task only files a request.
        if resource.private["highly_available"] == true
            && update.since(verb).is_some_and(|ago| ago < Duration::from_secs(180))
        {
            return Next::Wait(format!("the HA manager has yet to {verb} it"));
        }
        Next::Send(step(verb, "POST", format!("{base}/status/{verb}"), &form))
    }

    /// The one write of all config fields that differ, and of the mark.
    fn configure(&self, update: &Update, base: &str) -> Option<Step> {
        let (resource, wanted) = (&update.resource, update.wanted());
        let config = &resource.private["config"];
        let changes =
            || update.changes.iter().filter(|change| !is_growth(change) && change.path.field() != "running");
        let mut fields: BTreeSet<&str> = changes().map(|change| change.path.field()).collect();
        fields.extend(update.mark_differs().then_some("description"));
        let outgrown = resource.private["outgrown"].as_array().filter(|_| update.mark.is_some());
        fields.extend(outgrown.into_iter().flatten().filter_map(Value::as_str));
        let (mut form, mut unset, mut allocated) = (Form::new(), Vec::new(), Vec::new());
        for field in fields {
            let text = match (field, wanted.get(field), rules::default_key(field).zip(config[field].as_str()))
            {
                ("description", ..) if update.differs(field) => description(&wanted, update.mark.as_ref()),
                ("description", ..) => {
                    mark::join(config[field].as_str().unwrap_or_default(), update.mark.as_ref())
                }
                ("hostname", None, _) => format!("CT{}", resource.id),
                (_, None, _) => String::new(),
                // A property string is replaced whole. Starting from the present one keeps its MAC
                // address, its volume and whatever else is not declared.
                (_, Some(_), Some((default_key, present))) => {
                    let mut pairs = property::parse(present, default_key);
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
                    allocated.extend(value["storage"].as_str());
                    fresh(field, value)
                }
            };
            if text.is_empty() { unset.push(field) } else { drop(form.insert(field.to_owned(), text)) }
        }
        form.extend((!unset.is_empty()).then(|| ("delete".to_owned(), unset.join(","))));
        if form.is_empty() {
            return None;
        }
        // With the digest, the write fails if the config, and so perhaps its owner, has changed since the read.
        form.extend(config["digest"].as_str().map(|digest| ("digest".to_owned(), digest.to_owned())));
        Some(self.cluster.gate(
            step("configure", "PUT", format!("{base}/config"), &form),
            node(&resource.spec),
            allocated,
        ))
    }

    /// `force` stops it if it runs, and `purge` takes it out of HA and backup jobs. Volumes that
    /// its config does not name are left, since they may be an earlier guest's.
    pub(super) fn delete_step(&self, resource: &Resource) -> Step {
        let (node, form) =
            (node(&resource.spec), form([("force", "1".to_owned()), ("purge", "1".to_owned())]));
        self.cluster.gate(
            step("destroy", "DELETE", path(node, &resource.id), &form).deleting(),
            node,
            storages(&resource.spec),
        )
    }
}
