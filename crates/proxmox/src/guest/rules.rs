//! What a guest's spec may say, and the one spelling of each value.

use std::{collections::BTreeSet, net::IpAddr};

use drover_core::{
    FieldChange, Path, Problem, Resource, Spec,
    text::{is_hostname, is_public_key},
    value::{is_known, scalar_text},
};
use serde_json::Value;

use crate::{
    mark, property, size,
    sort::{Sort, is_volume, stem},
};

/// Whether a VM's drive is no disk, but a CD-ROM or what cloud-init reads.
pub(super) fn is_removable(drive: &str) -> bool {
    drive.contains("media=cdrom") || drive.contains("cloudinit")
}

pub(super) fn bytes(size: &Value) -> Option<u64> {
    size::parse(size.as_str()?, 1)
}

/// Takes a property string, as `pct` and `qm` take it, for the map.
pub(super) fn expand(sort: Sort, field: &str, value: &mut Value) -> Result<(), Problem> {
    let Some(text) = sort.default_key(field).and(scalar_text(value)) else { return Ok(()) };
    let mut pairs = sort.properties(field, &text);
    // A disk that is there already needs no more than its size.
    if let Some(bare) = pairs.get("volume").filter(|bare| size::parse(bare, 1).is_some()).cloned() {
        pairs.remove("volume");
        pairs.insert("size".to_owned(), bare);
    }
    let names_storage_twice =
        pairs.contains_key("storage") && pairs.get("volume").is_some_and(|volume| volume.contains(':'));
    if names_storage_twice || pairs.len() < text.split(',').filter(|part| !part.trim().is_empty()).count() {
        return Err(Problem::new(
            field,
            format!("`{field}` gives a property twice"),
            "keep the one that is meant",
        ));
    }
    if let Some(bare) = pairs.get("") {
        let help = "write `key=value` pairs with commas between them, or a map";
        return Err(Problem::new(field, format!("`{bare}` in `{field}` has no value"), help));
    }
    if let Some((storage, gib)) =
        pairs.get("volume").cloned().as_deref().and_then(|volume| volume.split_once(':'))
    {
        pairs.remove("volume");
        pairs.insert("storage".to_owned(), storage.to_owned());
        pairs.entry("size".to_owned()).or_insert_with(|| gib.to_owned());
    }
    *value = pairs.into_iter().collect();
    Ok(())
}

/// A list as Proxmox keeps it. Its items may themselves be lists in text.
pub(super) fn list(field: &str, value: &Value) -> Vec<String> {
    let text = property::wire(value);
    let mut items: Vec<String> = property::words(&text).map(str::to_owned).collect();
    if field == "tags" {
        items.iter_mut().for_each(|tag| tag.make_ascii_lowercase());
        items.sort();
        items.dedup();
    }
    items
}

/// The public keys in `texts`, one to a line, in order.
pub(super) fn keys<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let lines =
        texts.flat_map(str::lines).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(str::to_owned).collect::<BTreeSet<_>>().into_iter().collect()
}

pub(super) fn normalize(field: &str, value: &mut Value) -> Result<(), Problem> {
    let invalid = |text: &str, what: &str, help: &str| {
        Err(Problem::new(field, format!("`{text}` is not {what}"), help))
    };
    let dns_rule = "use letters, digits, `-` and `.`, with a letter or digit at both ends";
    match (field, &mut *value) {
        ("node" | "hostname" | "name", Value::String(name)) if !is_hostname(name) => {
            return invalid(name, "a valid host name", dns_rule);
        }
        ("storage" | "pool" | "timezone" | "ostype" | "arch" | "ciuser" | "boot", Value::String(text))
            if text.is_empty() =>
        {
            return Err(Problem::new(field, format!("`{field}` is empty"), "give it a value, or remove it"));
        }
        ("ostemplate", Value::String(name)) if !name.contains(':') && !name.starts_with('/') => {
            return invalid(
                name,
                "a template's volume ID",
                "write `STORAGE:vztmpl/FILE`, as `pveam list STORAGE` shows it",
            );
        }
        ("password", Value::String(password)) => {
            password.truncate(password.trim_end_matches(['\r', '\n']).len());
            if password.chars().count() < 5 {
                return Err(Problem::new(field, "`password` is too short", "use five characters or more"));
            }
        }
        ("description", Value::String(text)) => match mark::split(text) {
            (_, Some(_)) => {
                return Err(Problem::new(
                    field,
                    "`description` holds an ownership mark",
                    "remove that line; Drover adds its own",
                ));
            }
            (plain, None) => *text = plain,
        },
        ("tags" | "nameserver" | "searchdomain", _) => {
            let items = list(field, value);
            for item in &items {
                let tag_byte = |(at, c): (usize, u8)| {
                    c.is_ascii_alphanumeric() || c == b'_' || (at > 0 && b"+.-".contains(&c))
                };
                match field {
                    "tags" if !item.bytes().enumerate().all(tag_byte) => {
                        return invalid(
                            item,
                            "a valid tag",
                            "use letters, digits and `_`, and after the first also `+`, `.` and `-`",
                        );
                    }
                    "nameserver" if item.split('%').next().is_none_or(|ip| ip.parse::<IpAddr>().is_err()) => {
                        return invalid(item, "an IP address", "give DNS servers by address");
                    }
                    "searchdomain" if !is_hostname(item) => return invalid(item, "a valid domain", dns_rule),
                    _ => {}
                }
            }
            *value = items.into();
        }
        ("ssh-public-keys" | "sshkeys", Value::Array(texts)) => {
            let keys = keys(texts.iter().filter_map(Value::as_str));
            if !keys.iter().all(|key| is_public_key(key)) {
                let help = "give the lines of `.pub` files, such as `${file:id_ed25519.pub}`";
                return Err(Problem::new(
                    field,
                    format!("`{field}` holds something that is no OpenSSH public key"),
                    help,
                ));
            }
            *value = keys.into();
        }
        (_, Value::Object(properties)) => {
            for (key, property) in properties {
                if let Value::String(text) = property {
                    normalize_property(key, text).map_err(|help| {
                        let at = Path::from(field).join(key);
                        Problem::new(at.clone(), format!("`{at}` cannot be `{text}`"), help)
                    })?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// The error is advice.
fn normalize_property(key: &str, text: &mut String) -> Result<(), &'static str> {
    let address = |text: &str, v6: bool| text.parse::<IpAddr>().is_ok_and(|ip| ip.is_ipv6() == v6);
    let network = |text: &str, v6: bool| {
        let bits = if v6 { 128 } else { 32 };
        text.split_once('/').is_some_and(|(ip, prefix)| {
            address(ip, v6) && prefix.parse().is_ok_and(|prefix: u8| prefix <= bits)
        })
    };
    match key {
        "ip" | "ip6" | "gw6" => text.make_ascii_lowercase(),
        "hwaddr" | "macaddr" => *text = text.replace('-', ":").to_ascii_uppercase(),
        "trunks" | "flags" | "mount" | "mountoptions" => {
            *text = property::words(text).collect::<Vec<_>>().join(";")
        }
        "size" => {
            let bytes = size::parse(text, size::GIB)
                .filter(|bytes| *bytes > 0)
                .ok_or("write a size such as `8G` or `512M`")?;
            *text = size::print(bytes.next_multiple_of(size::MIB));
        }
        _ => {}
    }
    let (valid, help) = match key {
        // Property strings have no quoting, so a comma would start another property.
        _ if text.is_empty() || text.contains(|c: char| c == ',' || c.is_control()) => {
            (false, "give one value, with no comma")
        }
        "ip" => (
            matches!(&**text, "dhcp" | "manual") || network(text, false),
            "write `dhcp`, `manual` or an address such as `10.0.0.5/24`",
        ),
        "ip6" => (
            matches!(&**text, "auto" | "dhcp" | "manual") || network(text, true),
            "write `auto`, `dhcp`, `manual` or an address such as `fd00::5/64`",
        ),
        "gw" | "gw6" => (address(text, key == "gw6"), "write an address with no prefix length"),
        "hwaddr" | "macaddr" => (
            text.len() == 17
                && text.split(':').all(|pair| pair.len() == 2 && u8::from_str_radix(pair, 16).is_ok()),
            "write six pairs of hex digits",
        ),
        "user" | "vendor" | "network" | "meta" => {
            (text.contains(":snippets/"), "write `STORAGE:snippets/FILE`")
        }
        "mp" => (text.starts_with('/'), "give an absolute path"),
        "volume" => {
            (text.starts_with('/'), "give an absolute path on the host, or `storage` and `size` for a volume")
        }
        "storage" => {
            (!text.contains([':', '=', ' ']), "give the storage's name alone, and the size in `size`")
        }
        _ => (true, ""),
    };
    if valid { Ok(()) } else { Err(help) }
}

/// The rules on where a guest comes from.
fn validate_source(sort: Sort, spec: &Spec) -> Vec<Problem> {
    let (mut problems, cloned) = (Vec::new(), spec.contains_key("template"));
    for field in ["ostemplate", "password", "ssh-public-keys"] {
        if cloned && spec.contains_key(field) {
            let cause = format!("a clone cannot take `{field}`");
            problems.push(Problem::new(
                field,
                cause,
                "remove it, or create from `ostemplate` and remove `template`",
            ));
        }
    }
    if sort == Sort::Container && spec.contains_key("full") && spec.contains_key("ostemplate") {
        problems.push(Problem::new("full", "`full` is only for a clone of a `template`", "remove it"));
    }
    if spec.get("full") == Some(&Value::Bool(false)) && spec.contains_key("storage") {
        let cause = "a linked clone stays on its template's storage";
        problems.push(Problem::new("storage", cause, "remove `storage`, or set `full: true`"));
    }
    problems
}

pub(super) fn validate(sort: Sort, spec: &Spec) -> Vec<Problem> {
    let (mut problems, mut names) = (validate_source(sort, spec), Vec::new());
    for (field, properties) in
        spec.iter().filter_map(|(field, value)| Some((field.as_str(), value.as_object()?)))
    {
        let has = |key: &str| properties.contains_key(key);
        if stem(field) == "mp" {
            if (has("storage"), has("size")) != (!has("volume"), !has("volume")) {
                problems.push(Problem::new(
                    field,
                    format!("`{field}` does not say what to mount"),
                    "give `storage` and `size`, or else `volume`",
                ));
            }
            if !spec.contains_key("rootfs") && !spec.contains_key("template") {
                problems.push(Problem::new(
                    field,
                    "a mount point needs `rootfs` to be declared too",
                    "add `rootfs: { storage: ..., size: ... }`",
                ));
            }
        }
        for (bus, key) in [("virtio", "ssd"), ("sata", "iothread")] {
            if stem(field) == bus && has(key) {
                let at = Path::from(field).join(key);
                problems.push(Problem::new(
                    at,
                    format!("a {bus} disk has no `{key}`"),
                    "remove it, or use a `scsiN` disk",
                ));
            }
        }
        if let Some(name) = properties.get("name").filter(|name| is_known(name)) {
            if names.contains(&name) {
                problems.push(Problem::new(
                    field,
                    format!("two interfaces are called {name}"),
                    "give each its own name",
                ));
            }
            names.push(name);
        }
    }
    problems
}

pub(super) fn equivalent(path: &Path, declared: &Value, resource: &Resource) -> bool {
    match path.keys() {
        [field] if field == "hostname" => *declared == resource.name,
        // LVM rounds a volume up to whole extents of 4 MiB.
        [_, key] if key == "size" => path
            .get(&resource.spec)
            .and_then(bytes)
            .zip(bytes(declared))
            .is_some_and(|(has, wanted)| (wanted..wanted + 4 * size::MIB).contains(&has)),
        _ => false,
    }
}

pub(super) fn refuse_change(change: &FieldChange, resource: &Resource) -> Option<String> {
    let FieldChange { path, old, new, .. } = change;
    if resource.private["config"][path.field()].as_str().is_some_and(is_removable) && is_volume(path.field())
    {
        return Some(format!("`{}` holds a CD-ROM or the cloud-init drive; use a free slot", path.field()));
    }
    if path.field() == "pool" {
        return Some(format!("Drover does not move a guest to the pool {new}; do that in Proxmox first"));
    }
    let [field, key] = path.keys() else { return None };
    let is_bind = resource.spec.get(field).is_some_and(|volume| volume["storage"].is_null());
    match key.as_str() {
        "size" if bytes(new).is_some_and(|new| Some(new) < bytes(old)) => Some(format!(
            "`{path}` cannot shrink from {} to {}, since Proxmox only grows volumes; declare {0} or more",
            property::wire(old),
            property::wire(new)
        )),
        "storage" | "volume" if field != "rootfs" && !(is_bind && key == "volume") => Some(format!(
            "changing `{path}` would leave the volume's data behind; move the volume in Proxmox first, or use a free `{}N`",
            stem(field)
        )),
        _ => None,
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_typed_property_string_is_refused_or_kept_whole_in_one_spelling(
            field in "rootfs|net0|mp0|features|startup",
            text in r"((size|ip|tag|storage|volume|hwaddr|order)=)?(8G|1\.5|dhcp|local:8|.)(, ?((size|ip|tag|volume)=)?(9G|manual|.)?){0,3}",
        ) {
            let mut value = Value::from(text.clone());
            if expand(Sort::Container, &field, &mut value).and_then(|()| normalize(&field, &mut value)).is_ok() {
                let parts = text.split(',').filter(|part| !part.trim().is_empty()).count();
                prop_assert!(value.as_object().unwrap().len() >= parts, "{text} became {value}");
                let mut again = value.clone();
                prop_assert!(normalize(&field, &mut again).is_ok() && again == value, "{value} became {again}");
            }
        }
    }
}
