//! Checks that span resources: duplicates and cycles.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use drover_core::Address;
use petgraph::{algo::kosaraju_scc, graph::DiGraph};

use super::{Declared, sources::Sources};
use crate::{Catalog, Diagnostic};

/// Reports two resources that would have one name, adopt one ID or move from one address.
pub(super) fn check_duplicates(
    resources: &[Declared],
    catalog: &Catalog,
    sources: &Sources,
    errors: &mut Vec<Diagnostic>,
) {
    let addresses: HashSet<&Address> = resources.iter().map(|declared| &declared.address).collect();
    let mut holders: HashMap<(&str, &str, String, String), &Address> = HashMap::new();
    let mut reported = HashSet::new();
    for declared in resources {
        let Declared { address, provider, kind, .. } = declared;
        let mut report = |keys: &[&str], message: String, help: &str| {
            if reported.insert((address.name(), keys.join("."))) {
                let keys: Vec<String> = keys.iter().map(|key| (*key).to_owned()).collect();
                let source = sources.resources.get(address.name());
                errors.push(
                    source.map_or(&declared.location, |source| source.locate(&keys)).error(message, help),
                );
            }
        };
        let unique = catalog
            .kind(provider, kind)
            .map(|kind| kind.unique_values(&declared.spec.to_spec()))
            .unwrap_or_default();
        for (field, value) in unique {
            let shown = if declared.secret_fields.contains(&field) || value.len() > 63 { "" } else { &value };
            let shown = if shown.is_empty() { String::new() } else { format!(" `{shown}`") };
            if let Some(first) = holders.insert((provider, kind, field.clone(), value), address) {
                let help =
                    if first.name() == address.name() { "put `${index}` in it" } else { "give each its own" };
                report(
                    &["spec", &field],
                    format!("duplicate {field}{shown}: `{first}` and `{address}` both have it"),
                    help,
                );
            }
        }
        if let Some(id) = &declared.adopt
            && let Some(first) = holders.insert((provider, kind, String::new(), id.clone()), address)
        {
            report(
                &["adopt"],
                format!("`{first}` and `{address}` both adopt {id}"),
                "give each ID its own entry",
            );
        }
        if let Some(former) = &declared.moved_from {
            if addresses.contains(former) {
                report(
                    &["moved_from"],
                    format!("`{former}` is still declared"),
                    "remove that entry, or `moved_from`",
                );
            } else if let Some(first) = holders.insert(("", "", String::new(), former.to_string()), address) {
                report(
                    &["moved_from"],
                    format!("`{first}` and `{address}` both move from `{former}`"),
                    "keep one",
                );
            }
        }
    }
}

/// Sorts resources after what they depend on, and reports cycles.
pub(super) fn order(resources: Vec<Declared>, errors: &mut Vec<Diagnostic>) -> Vec<Declared> {
    let mut blocks: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (position, declared) in resources.iter().enumerate() {
        blocks.entry(declared.address.name().to_owned()).or_default().push(position);
    }
    let mut graph = DiGraph::<String, ()>::new();
    let nodes: BTreeMap<String, _> =
        blocks.keys().map(|name| (name.clone(), graph.add_node(name.clone()))).collect();
    for (name, instances) in &blocks {
        let needs: BTreeSet<&str> =
            instances.iter().flat_map(|one| &resources[*one].depends_on).map(Address::name).collect();
        for needed in needs.into_iter().filter_map(|needed| nodes.get(needed)) {
            graph.add_edge(nodes[name], *needed, ());
        }
    }

    let mut ordered: Vec<Declared> = Vec::with_capacity(resources.len());
    let mut waiting: Vec<Option<Declared>> = resources.into_iter().map(Some).collect();
    // Components come out with each one's dependencies before it.
    for mut component in kosaraju_scc(&graph) {
        component.sort();
        let Some(&first) = component.first() else { continue };
        let block = blocks.remove(&graph[first]).unwrap_or_default();
        let mut instances = block.into_iter().filter_map(|position| waiting[position].take());
        if component.len() > 1 || graph.contains_edge(first, first) {
            let (mut walk, mut seen) = (vec![first], HashSet::from([first]));
            while let Some(next) =
                graph.neighbors(walk[walk.len() - 1]).find(|n| component.binary_search(n).is_ok())
            {
                walk.push(next);
                if !seen.insert(next) {
                    break;
                }
            }
            let start = walk.iter().position(|node| Some(node) == walk.last()).unwrap_or(0);
            let names: Vec<&str> = walk[start..].iter().take(20).map(|node| graph[*node].as_str()).collect();
            errors.extend(instances.next().map(|declared| {
                let help = "remove one of these references or `depends_on` entries";
                declared.location.error(format!("dependency cycle: {}", names.join(" -> ")), help)
            }));
            continue;
        }
        ordered.extend(instances);
    }
    ordered
}
