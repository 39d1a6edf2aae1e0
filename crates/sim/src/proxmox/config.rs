//! How a container's parameters are checked, and respelt when they are stored.

use std::collections::BTreeSet;

use super::{Params, Refusal, bad};

pub(super) const UNDEFINED: &str =
    "property is not defined in schema and the schema does not allow additional properties";
const BOOLEANS: [&str; 6] = ["ciupgrade", "onboot", "protection", "unprivileged", "console", "template"];
/// Each with its least value.
const INTEGERS: [(&str, u64); 7] =
    [("sockets", 1), ("balloon", 0), ("cores", 1), ("memory", 16), ("swap", 0), ("cpuunits", 0), ("tty", 0)];
const TEXTS: [&str; 6] = ["nameserver", "searchdomain", "timezone", "ostype", "arch", "cmode"];
const VOLUME_KEYS: &str = "volume size acl mountoptions quota replicate ro shared";

pub(super) fn is_slot(key: &str, stem: &str, slots: u32) -> bool {
    key.strip_prefix(stem).and_then(|slot| slot.parse::<u32>().ok()).is_some_and(|slot| slot < slots)
}

pub(super) fn is_volume(key: &str) -> bool {
    let slots = [("mp", 256), ("scsi", 31), ("virtio", 16), ("sata", 6), ("ide", 4)];
    key == "rootfs" || slots.iter().any(|(stem, slots)| is_slot(key, stem, *slots))
}

pub(super) fn is_number(key: &str) -> bool {
    BOOLEANS.contains(&key) || INTEGERS.iter().any(|(name, _)| *name == key)
}

pub(super) fn properties(text: &str, bare: &str) -> Params {
    let pairs = text
        .split(',')
        .filter(|part| !part.is_empty())
        .map(|part| part.split_once('=').unwrap_or((bare, part)));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The bare key first, then the required one, then the rest in order.
pub(super) fn print(mut pairs: Params, required: &str) -> String {
    let head = [pairs.remove("volume"), pairs.remove(required).map(|value| format!("{required}={value}"))];
    head.into_iter()
        .flatten()
        .chain(pairs.iter().map(|(key, value)| format!("{key}={value}")))
        .collect::<Vec<_>>()
        .join(",")
}

pub(super) fn bytes(size: &str) -> Option<u64> {
    let shift = "KMGT".find(size.chars().last()?).map_or(0, |position| 10 * (position + 1));
    let number: f64 = size.trim_end_matches(['K', 'M', 'G', 'T']).parse().ok()?;
    (0.0..1e9).contains(&(number / 1e6)).then(|| (number * (1_u64 << shift) as f64) as u64)
}

/// A size as it is stored: in whole extents of 4 MiB, in the largest unit that divides it.
pub(super) fn size(bytes: u64) -> String {
    let (mut amount, mut units) = (bytes.min(1 << 60).div_ceil(4 << 20) * 4, "MGT");
    while amount > 0 && amount.is_multiple_of(1024) && units.len() > 1 {
        (amount, units) = (amount / 1024, &units[1..]);
    }
    format!("{amount}{}", &units[..1])
}

pub(super) fn check_properties(
    key: &str,
    text: &str,
    bare: &str,
    allowed: &str,
    required: &[&str],
) -> Result<(), Refusal> {
    let pairs = properties(text, bare);
    if pairs.len() < text.split(',').filter(|part| !part.is_empty()).count() {
        return Err(bad(key, "invalid format - duplicate key in comma-separated list property\n"));
    }
    for (name, value) in &pairs {
        if !allowed.split(' ').any(|known| known == name) {
            return Err(bad(key, &format!("invalid format - format error\n{key}.{name}: {UNDEFINED}\n")));
        }
        if ["true", "false"].contains(&value.as_str()) {
            return Err(bad(
                key,
                &format!("invalid format - {key}.{name}: type check ('boolean') failed - got '{value}'\n"),
            ));
        }
    }
    match required.iter().find(|name| !pairs.contains_key(**name)) {
        Some(name) => Err(bad(
            key,
            &format!("invalid format - {key}.{name}: property is missing and it is not optional\n"),
        )),
        None => Ok(()),
    }
}

/// Checks one parameter, and returns it as it would be stored. Volumes and interfaces are completed later.
pub(super) fn check(key: &str, value: &str) -> Result<String, Refusal> {
    let wrong = |kind: &str| Err(bad(key, &format!("type check ('{kind}') failed - got '{value}'")));
    if let Some((_, least)) = INTEGERS.iter().find(|(name, _)| *name == key) {
        return match value.parse::<u64>() {
            Ok(number) if number < *least => {
                Err(bad(key, &format!("value must have a minimum value of {least}")))
            }
            Ok(_) => Ok(value.to_owned()),
            Err(_) => wrong("integer"),
        };
    }
    match key {
        _ if BOOLEANS.contains(&key) && !["0", "1"].contains(&value) => return wrong("boolean"),
        _ if BOOLEANS.contains(&key) || TEXTS.contains(&key) => {}
        "cpulimit" if value.parse::<f64>().is_err() => return wrong("number"),
        "hostname"
            if value.is_empty() || !value.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) =>
        {
            return Err(bad(key, "invalid format - value does not look like a valid DNS name\n"));
        }
        "cpulimit" | "hostname" => {}
        "description" if value.len() > 8192 => {
            return Err(bad(key, "value may only be 8192 characters long"));
        }
        "description" => return Ok(format!("{}\n", value.trim_end_matches('\n'))),
        "tags" => {
            let tags: BTreeSet<String> =
                value.split([',', ';', ' ']).filter(|tag| !tag.is_empty()).map(str::to_lowercase).collect();
            if tags.iter().any(|tag| !tag.chars().all(|c| c.is_ascii_alphanumeric() || "_+.-".contains(c))) {
                return Err(bad(key, "invalid format - invalid characters in tag\n"));
            }
            return Ok(if tags.is_empty() {
                " ".to_owned()
            } else {
                tags.into_iter().collect::<Vec<_>>().join(";")
            });
        }
        "features" => check_properties(key, value, "", "nesting keyctl fuse mknod force_rw_sys mount", &[])?,
        "startup" => check_properties(key, value, "order", "order up down", &[])?,
        "rootfs" => check_properties(key, value, "volume", VOLUME_KEYS, &["volume"])?,
        _ if is_slot(key, "mp", 256) => {
            check_properties(key, value, "volume", &format!("{VOLUME_KEYS} mp backup"), &["volume", "mp"])?
        }
        _ if is_slot(key, "net", 32) => {
            check_properties(
                key,
                value,
                "",
                "name bridge hwaddr ip gw ip6 gw6 tag trunks firewall link_down mtu rate type",
                &["name"],
            )?;
        }
        _ => return Err(bad(key, UNDEFINED)),
    }
    Ok(value.to_owned())
}

/// Whether a running container takes a change of `key` at once.
pub(super) fn hot_pluggable(key: &str, is_new: bool) -> bool {
    let live = "description tags hostname cores onboot startup protection memory swap cpulimit cpuunits";
    live.split(' ').any(|name| name == key)
        || key.starts_with("net")
        || key.starts_with("unused")
        || (is_new && key.starts_with("mp"))
}
