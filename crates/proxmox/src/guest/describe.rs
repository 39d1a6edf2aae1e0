//! A guest's config, as the fields of its kind.

use drover_core::{Path, Resource, Shape, Spec, value::untyped};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{GuestKind, rules};
use crate::{
    api::{flag, number},
    cluster::Guest,
    mark, property, size,
    sort::{Sort, is_volume},
};

impl GuestKind {
    /// The config shows pending values as if they applied, which is what a declaration is held against.
    pub(super) fn describe(&self, guest: &Guest, config: Spec, running: bool) -> Resource {
        let text = |key: &str| config.get(key).and_then(Value::as_str);
        let default_name = self.sort.default_name(guest.vmid);
        let status = match (config.get("template").is_some_and(flag), running) {
            (true, _) => "template",
            (_, true) => "running",
            _ => "stopped",
        };
        let name = text(self.sort.name_field()).unwrap_or(&default_name);
        let mut resource = Resource::new(guest.vmid.to_string(), name, status);
        let (description, found_mark) = mark::split(text("description").unwrap_or_default());
        resource.mark = found_mark;
        resource.busy = text("lock").map(|lock| format!("it is locked ({lock})"));

        resource.spec = self.fields(&config);
        resource.spec.extend(untyped(json!({
            "node": guest.node,
            "vmid": guest.vmid,
            "pool": guest.pool,
            "description": description,
            "running": running,
        })));
        if resource.name == default_name {
            resource.spec.remove(self.sort.name_field());
        }
        resource.labels = rules::list("tags", &text("tags").unwrap_or_default().into())
            .into_iter()
            .map(|tag| (tag, String::new()))
            .collect();
        let uuid = property::parse(text("smbios1").unwrap_or_default(), "").remove("uuid");
        resource.outputs.extend(uuid.iter().map(|uuid| ("uuid".to_owned(), uuid.to_lowercase().into())));
        // A container has no UUID. Its MAC addresses are the nearest thing.
        let macs: Vec<&str> =
            resource.spec.values().filter_map(|field| field[self.sort.mac_key()].as_str()).collect();
        resource.fingerprint_is_editable = uuid.is_none();
        resource.fingerprint =
            uuid.unwrap_or_else(|| if macs.is_empty() { resource.name.clone() } else { macs.join(",") });
        resource.private = json!({"config": config, "highly_available": guest.highly_available});
        resource
    }

    pub(super) fn fields(&self, config: &Spec) -> Spec {
        // In a config, `template` says that it is one, and `reboot` what a guest's own reboot does.
        let own = config.iter().filter(|(key, _)| !["template", "reboot"].contains(&key.as_str()));
        let mut fields: Spec = own
            .filter_map(|(key, raw)| {
                Some((key.clone(), self.value(key, &self.schema.field(key)?.shape, raw)?))
            })
            .collect();
        if self.sort == Sort::Container {
            fields.entry("unprivileged").or_insert(false.into());
        }
        fields
    }

    /// One value of the config, in its field's shape.
    fn value(&self, key: &str, shape: &Shape, raw: &Value) -> Option<Value> {
        let text = property::wire(raw);
        let mut value = match (key, shape) {
            ("sshkeys", _) => {
                rules::keys([&*percent_decode_str(&text).decode_utf8_lossy()].into_iter()).into()
            }
            ("memory", _) => property::parse(&text, "current").remove("current")?.into(),
            (_, Shape::List(_)) => rules::list(key, raw).into(),
            (_, Shape::Bool) => flag(raw).into(),
            _ if self.sort == Sort::Vm && is_volume(key) && rules::is_removable(&text) => return None,
            (_, Shape::Object(_)) => {
                let mut pairs = self.sort.properties(key, &text);
                pairs.extend(self.sort.storage_of(key, &text).map(|storage| ("storage".to_owned(), storage)));
                if let Some(bytes) = pairs.get("size").and_then(|text| size::parse(text, 1)) {
                    pairs.insert("size".to_owned(), size::print(bytes));
                }
                pairs.entry(self.sort.mac_key().to_owned()).and_modify(|mac| mac.make_ascii_uppercase());
                pairs.into_iter().collect()
            }
            _ => raw.clone(),
        };
        // This drops the properties that the schema does not know. Writes keep them, from the raw config.
        shape.conform(&mut value, &Path::default(), &mut Vec::new());
        Some(value).filter(|value| !value.is_null())
    }
}

/// Makes `config` what it will be after the next start, which is how Proxmox usually shows it anyway.
pub(super) fn lay_over(config: &mut Spec, pending: &Value) {
    for (key, row) in
        pending.as_array().into_iter().flatten().filter_map(|row| Some((row["key"].as_str()?, row)))
    {
        if !row["pending"].is_null() {
            config.insert(key.to_owned(), row["pending"].clone());
        } else if number(&row["delete"]) > Some(0) {
            config.remove(key);
        }
    }
}

/// A resize does not reach a volume's pending value, which then shows a size that is no longer
/// true. Puts the true sizes into `config`, and returns the fields that need writing again.
pub(super) fn correct_pending_sizes(sort: Sort, config: &mut Spec, pending: &Value) -> Vec<String> {
    let outgrown = pending.as_array().into_iter().flatten().filter_map(|row| {
        let field = row["key"].as_str().filter(|field| is_volume(field))?;
        let [current, mut waiting] =
            [row["value"].as_str()?, row["pending"].as_str()?].map(|text| sort.properties(field, text));
        let size = current.get("size").filter(|_| current.get("volume") == waiting.get("volume"))?;
        (waiting.insert("size".to_owned(), size.clone()).as_ref() != Some(size)).then(|| {
            config.insert(field.to_owned(), property::print(waiting, "volume").into());
            field.to_owned()
        })
    });
    outgrown.collect()
}
