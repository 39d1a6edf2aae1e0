//! Pulumi's special values: secrets, unknowns and references, and the URNs that name resources.

use drover_core::{
    Address, Spec, Stack,
    value::{is_unknown, unknown},
};
use serde_json::{Value, json};

use crate::wire::Properties;

/// The key that marks an object as special.
const SIGNATURE: &str = "4dabf18193072939515e22adb298388d";
const SECRET: &str = "1b47061264138c4ac30d75fd1eb44270";
const REFERENCE: &str = "5cf8f73096256a8f31e491e813e4eb8e";
/// An unknown string, bool, number, array, object, asset and archive. The first is understood for any.
const UNKNOWNS: [&str; 7] = [
    "04da6b54-80e4-46f7-96ec-b56ff0331ba9",
    "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",
    "3eeb2bf0-c639-47a8-9e75-3b44932eb421",
    "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",
    "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",
    "030794c1-ac77-496b-92df-f27374a8bd58",
    "e48ece36-62e2-4504-bad9-02848725956a",
];
pub(crate) const PROJECT: &str = "drover";

pub(crate) fn urn(stack: &str, kind: &str, name: &str) -> String {
    format!("urn:pulumi:{stack}::{PROJECT}::{kind}::{name}")
}

/// The stack and the address in a URN of ours.
pub(crate) fn subject(urn: &str) -> Option<(Stack, Address)> {
    let mut parts = urn.strip_prefix("urn:pulumi:")?.splitn(4, "::");
    let (stack, name) = (parts.next()?.parse().ok()?, parts.nth(2)?);
    Some((stack, Address::try_from(name.to_owned()).ok()?))
}

/// `value` with each part for which `change` has something replaced by that.
fn rewrite(value: &Value, change: &impl Fn(&Value) -> Option<Value>) -> Value {
    change(value).unwrap_or_else(|| match value {
        Value::Array(items) => items.iter().map(|item| rewrite(item, change)).collect(),
        Value::Object(map) => rewrite_all(map, change).into(),
        other => other.clone(),
    })
}

fn rewrite_all(map: &Spec, change: &impl Fn(&Value) -> Option<Value>) -> Spec {
    map.iter().map(|(key, value)| (key.clone(), rewrite(value, change))).collect()
}

/// `spec` as the protocol spells it, with the text that `is_secret` marked so.
pub(crate) fn encode(spec: &Spec, is_secret: impl Fn(&str) -> bool) -> Properties {
    Properties(rewrite_all(spec, &|value| match value.as_str()? {
        _ if is_unknown(value) => Some(UNKNOWNS[0].into()),
        text => is_secret(text).then(|| json!({SIGNATURE: SECRET, "value": text})),
    }))
}

/// `properties` for a provider that does not know of secrets.
pub(crate) fn unwrapped(properties: &Properties) -> Properties {
    fn unwrap(value: &Value) -> Option<Value> {
        (value[SIGNATURE] == SECRET).then(|| rewrite(&value["value"], &unwrap))
    }
    Properties(rewrite_all(properties, &unwrap))
}

/// Plain values, without the `__` keys in which a provider keeps its own notes.
pub(crate) fn decode(properties: &Properties) -> Spec {
    fn plain(value: &Value) -> Option<Value> {
        match value {
            Value::String(text) => UNKNOWNS.contains(&text.as_str()).then(unknown),
            _ if value[SIGNATURE] == SECRET => Some(rewrite(&value["value"], &plain)),
            _ if value[SIGNATURE] == REFERENCE => {
                Some(rewrite(value.get("id").unwrap_or(&value["urn"]), &plain))
            }
            Value::Object(map) => Some(own(map).into()),
            _ => None,
        }
    }
    fn own(map: &Spec) -> Spec {
        map.iter()
            .filter(|(key, _)| !key.starts_with("__"))
            .map(|(key, value)| (key.clone(), rewrite(value, &plain)))
            .collect()
    }
    own(properties)
}

/// Hands each text in `value` to `each`, with whether it is marked secret. Returns whether any part is.
pub(crate) fn texts(value: &Value, within: bool, each: &mut impl FnMut(&str, bool)) -> bool {
    match value {
        _ if value[SIGNATURE] == SECRET => texts(&value["value"], true, each) | true,
        Value::Array(items) => items.iter().fold(false, |any, item| texts(item, within, each) | any),
        Value::Object(map) => map.values().fold(false, |any, item| texts(item, within, each) | any),
        other => {
            other
                .as_str()
                .filter(|text| !UNKNOWNS.contains(text))
                .into_iter()
                .for_each(|text| each(text, within));
            false
        }
    }
}

#[cfg(test)]
mod tests {
    use drover_core::value::untyped;
    use prost::Message;

    use super::*;

    #[test]
    fn secrets_unknowns_and_numbers_survive_the_wire() {
        let spec =
            untyped(json!({"a": [1, 2.5, null, true], "b": {"key": "hush", "later": unknown()}, "c": ""}));
        let sent = encode(&spec, |text| text == "hush");
        let received = Properties::decode(&sent.encode_to_vec()[..]).unwrap();
        assert_eq!((decode(&received), &unwrapped(&received)["b"]["key"]), (spec, &json!("hush")));
        let mut secrets = Vec::new();
        assert!(texts(&received["b"], false, &mut |text, secret| secrets.push((text.to_owned(), secret))));
        assert_eq!(secrets, [("hush".to_owned(), true)]);
    }

    #[test]
    fn a_urn_names_its_stack_and_address() {
        let (stack, address) = subject(&urn("shop", "a:b/c:D", "web[2]")).unwrap();
        assert_eq!(format!("{stack}/{address}"), "shop/web[2]");
    }
}
