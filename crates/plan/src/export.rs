//! Writes the manifest that adopts resources as they are.

use std::collections::{HashMap, HashSet};

use drover_core::{
    Baseline, Field, Kind, Origin, Resource, Secret, Shape, Spec, Stack, diff, prepare,
    text::{printable, printable_json},
};
use serde_json::Value;

/// A map or list that fits in this many characters is written on one line.
const INLINE: usize = 80;
/// Names stay short enough for a mark to hold them as they are.
const LONGEST_NAME: usize = 56;

/// A resource to take over.
pub struct Adoptee<'a> {
    /// Its provider's name.
    pub provider: &'a str,
    /// Whether the manifest has to say that, since another provider has the same kind.
    pub ambiguous: bool,
    /// Its kind.
    pub kind: &'a dyn Kind,
    /// What its address is made from.
    pub name: &'a str,
    /// The resource.
    pub resource: &'a Resource,
    /// Its fields, with any secret masked.
    pub shown: &'a Spec,
}

/// A YAML manifest of `stack` whose plan only adopts `adoptees`. No address is among `taken`.
pub fn export(stack: &Stack, adoptees: &[Adoptee<'_>], mut taken: HashSet<String>) -> String {
    let mut yaml = format!(
        "stack: {}\nresources:{}\n",
        text(stack.as_str()),
        if adoptees.is_empty() { " {}" } else { "" }
    );
    taken.insert("var".to_owned());
    let addresses: HashMap<(&str, &str, &str), String> = adoptees
        .iter()
        .map(|one| ((one.provider, &*one.kind.schema().kind, &*one.resource.id), address(one, &mut taken)))
        .collect();
    for (position, adoptee) in adoptees.iter().enumerate() {
        let Adoptee { provider, ambiguous, kind, resource, .. } = adoptee;
        let (mut spec, left_out) = declaration(adoptee);
        let address_of = |kind: &str, id: &str| addresses.get(&(*provider, kind, id)).cloned();
        for (name, value) in &mut spec {
            template(value, kind.schema().field(name), &address_of);
        }
        kind.schema().prune(&mut spec);
        let own = address_of(&kind.schema().kind, &resource.id).unwrap_or_default();
        let variables = ask_for_secrets(&mut spec, &own);
        let mut lines =
            vec![format!("  {}:", text(&own)), format!("    kind: {}", text(&kind.schema().kind))];
        lines.extend(ambiguous.then(|| format!("    provider: {}", text(provider))));
        let plain = resource.id.parse::<u32>().is_ok_and(|number| number.to_string() == resource.id);
        lines.push(format!("    adopt: {}", if plain { resource.id.clone() } else { text(&resource.id) }));
        if !left_out.is_empty() {
            lines.push(format!(
                "    # Left alone, since they cannot be declared as they are: {}",
                printable(&left_out.join(", "))
            ));
        }
        if !variables.is_empty() {
            lines.push(format!(
                "    # Set these to the secret values that it has now: {}",
                variables.join(", ")
            ));
        }
        let lacking = kind.schema().lacks_for_create(&spec);
        lines.extend(
            lacking
                .iter()
                .map(|problem| format!("    # Should it ever have to be made again: {}.", problem.message)),
        );
        lines.push(format!("    spec:{}", if spec.is_empty() { " {}" } else { "" }));
        let mut fields: Vec<(&String, &Value)> = spec.iter().collect();
        fields.sort_by_key(|(name, value)| {
            (
                **value != resource.name,
                !kind.schema().field(name).is_some_and(|field| field.required),
                value.is_object() || value.is_array(),
            )
        });
        fields.into_iter().for_each(|(name, value)| entry(&format!("{}:", text(name)), value, 6, &mut lines));
        yaml.extend([if position > 0 { "\n" } else { "" }, &lines.join("\n"), "\n"]);
    }
    yaml
}

fn is_masked(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(Secret::MASK),
        Value::Array(items) => items.iter().any(is_masked),
        Value::Object(map) => map.values().any(is_masked),
        _ => false,
    }
}

/// Takes each masked field from an environment variable, since applying the mask would overwrite the
/// secret. Returns the names of the variables.
fn ask_for_secrets(spec: &mut Spec, address: &str) -> Vec<String> {
    let mut variables = Vec::new();
    for (field, value) in spec.iter_mut().filter(|(_, value)| is_masked(value)) {
        let name =
            format!("{address}_{field}").to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        *value = format!("${{env:{name}}}").into();
        variables.push(name);
    }
    variables
}

/// The fields to declare, and those that would be refused or would show as a difference.
fn declaration(Adoptee { kind, resource, shown, .. }: &Adoptee<'_>) -> (Spec, Vec<String>) {
    let (mut spec, mut left_out) = ((*shown).clone(), Vec::new());
    kind.declarable(&mut spec);
    kind.schema().prune(&mut spec);
    spec.retain(|name, value| {
        let can_go = is_masked(value) && kind.schema().field(name).is_none_or(|field| !field.required);
        if can_go {
            left_out.push(name.clone());
        }
        !can_go
    });
    let mut adopted = Baseline::default();
    adopted.origin = Origin::Adopted;
    loop {
        let paths: Vec<_> = match prepare(*kind, spec.clone()) {
            Ok(prepared) => diff(*kind, &prepared, &adopted, &[], resource)
                .into_iter()
                .map(|change| change.path)
                .collect(),
            Err(problems) => problems.into_iter().map(|problem| problem.path).collect(),
        };
        let optional = |name: &&str| kind.schema().field(name).is_none_or(|field| !field.required);
        match paths.iter().map(|path| path.field()).filter(optional).find_map(|name| spec.remove_entry(name))
        {
            Some((name, _)) => left_out.push(name),
            None => return (spec, left_out),
        }
    }
}

/// Writes the IDs of other adoptees as references, which give the order of a later teardown, and
/// guards all other text against substitution. A shared list's other members are left to their owners.
fn template(value: &mut Value, field: Option<&Field>, address_of: &dyn Fn(&str, &str) -> Option<String>) {
    let refers = field.and_then(|field| field.refers.as_deref());
    match value {
        Value::String(text) => {
            let address = refers.and_then(|kind| address_of(kind, text));
            *text = address.map_or_else(|| text.replace("${", "$${"), |address| format!("${{{address}.id}}"));
        }
        Value::Array(items) => {
            if let Some(kind) = refers.filter(|_| field.is_some_and(|field| field.shared)) {
                items.retain(|id| id.as_str().is_some_and(|id| address_of(kind, id).is_some()));
            }
            items.iter_mut().for_each(|item| template(item, field, address_of));
        }
        Value::Object(map) => {
            let shape =
                field.map(|field| if let Shape::List(item) = &field.shape { &**item } else { &field.shape });
            map.iter_mut()
                .for_each(|(key, item)| template(item, shape.and_then(|shape| shape.field(key)), address_of));
        }
        _ => {}
    }
}

fn address(adoptee: &Adoptee<'_>, taken: &mut HashSet<String>) -> String {
    let words =
        adoptee.name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("-");
    name.truncate(LONGEST_NAME);
    let sort = adoptee
        .kind
        .schema()
        .kind
        .rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .next()
        .unwrap_or_default();
    let name = Some(name.trim_matches(['-', '_'])).filter(|name| !name.is_empty()).unwrap_or(sort);
    // Machines keep their plain names more often than what is named after them.
    let qualified = (!adoptee.kind.schema().holds_data).then(|| format!("{name}-{sort}"));
    let mut choices =
        [name.to_owned()].into_iter().chain(qualified).chain((2..).map(|number| format!("{name}-{number}")));
    choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default()
}

/// `head`, such as `key:` or `-`, and then `value`, on one line if it fits.
fn entry(head: &str, value: &Value, indent: usize, lines: &mut Vec<String>) {
    let inline = flow(value);
    let children: Vec<(String, &Value)> = match value {
        _ if inline.len() <= INLINE + if head == "-" { INLINE / 2 } else { 0 } => Vec::new(),
        Value::Object(map) => map.iter().map(|(key, item)| (format!("{}:", text(key)), item)).collect(),
        Value::Array(items) => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        _ => Vec::new(),
    };
    lines.push(if children.is_empty() {
        format!("{:indent$}{head} {inline}", "")
    } else {
        format!("{:indent$}{head}", "")
    });
    children.into_iter().for_each(|(head, item)| entry(&head, item, indent + 2, lines));
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(plain) => text(plain),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) if !map.is_empty() => {
            let pairs: Vec<String> =
                map.iter().map(|(key, item)| format!("{}: {}", text(key), flow(item))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}

/// Text with no quotes where no YAML reader could take it for anything else.
fn text(plain: &str) -> String {
    let keyword = ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "nan", "infinity"]
        .contains(&plain.to_lowercase().as_str());
    let size = plain.strip_suffix(['K', 'M', 'G', 'T']).is_some_and(|digits| digits.parse::<u64>().is_ok());
    let word = plain.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/') && !keyword;
    if (word || size) && plain.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_./".contains(&c)) {
        return plain.to_owned();
    }
    printable_json(&Value::from(plain).to_string()).into_owned()
}
