//! Property strings: `local-lvm:vm-100-disk-0,size=8G`.

use std::collections::BTreeMap;

use serde_json::Value;

/// The pairs of a property string. A bare value goes under `default_key`.
pub(crate) fn parse(text: &str, default_key: &str) -> BTreeMap<String, String> {
    let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
    let pairs = parts.map(|part| part.split_once('=').unwrap_or((default_key, part)));
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}

pub(crate) fn print(mut pairs: BTreeMap<String, String>, default_key: &str) -> String {
    let bare = pairs.remove(default_key).map(|value| {
        if value.contains('=') || value.is_empty() { format!("{default_key}={value}") } else { value }
    });
    bare.into_iter()
        .chain(pairs.into_iter().map(|(key, value)| format!("{key}={value}")))
        .collect::<Vec<_>>()
        .join(",")
}

/// A value as the API takes it: booleans as 0 or 1, lists joined with `;`.
pub(crate) fn wire(value: &Value) -> String {
    match value {
        Value::Bool(flag) => u8::from(*flag).to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(wire).collect::<Vec<_>>().join(";"),
        other => other.to_string(),
    }
}

/// The items of a list that Proxmox splits at commas, semicolons and spaces.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_read_is_written_back_with_nothing_lost(text in r"(volume|size|[=, a:]|.){0,10}", default_key in "(volume)?") {
            let pairs = parse(&text, &default_key);
            prop_assert_eq!(parse(&print(pairs.clone(), &default_key), &default_key), pairs);
        }
    }
}
