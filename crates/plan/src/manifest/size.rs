//! The limit on what a manifest expands to. Sizes are estimates of the memory that a plan takes.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
};

use drover_core::{Address, Path};
use serde_json::Value;

use super::{Declared, Manifest, Part, Reference, respelt};
use crate::Diagnostic;

/// The most that a manifest may grow to through `count`, variables, files and references.
pub(super) const MAX_EXPANDED_BYTES: usize = 512 << 20;
pub(super) const TOO_LARGE: &str = "the manifest expands past the limit of 512 MiB here";
pub(super) const TOO_LARGE_HELP: &str = "repeat less text, or split it into stacks";

/// A plan holds a value about this many times: in the manifest, its changes, its jobs and its output.
const COPIES: usize = 6;
/// The most text that fits in the limit.
pub(super) const MAX_TEXT_BYTES: usize = MAX_EXPANDED_BYTES / COPIES;
/// What a value costs besides its text.
pub(super) const VALUE_BYTES: usize = 160;
/// What a map costs besides its entries, since it takes room for eleven at once.
pub(super) const MAP_BYTES: usize = 1600;
/// What a reference costs besides the value that it stands for.
pub(super) const REFERENCE_BYTES: usize = 256;

pub(super) fn weigh_text(text: &str) -> usize {
    text.len() * COPIES
}

pub(super) fn weigh(value: &Value) -> usize {
    VALUE_BYTES + weigh_content(value)
}

/// What `value` adds where it takes the place of a reference.
pub(super) fn weigh_content(value: &Value) -> usize {
    match value {
        Value::String(text) => weigh_text(text),
        Value::Array(items) => items.iter().map(weigh).sum(),
        Value::Object(map) => {
            MAP_BYTES + map.iter().map(|(key, item)| weigh_text(key) + weigh(item)).sum::<usize>()
        }
        _ => 0,
    }
}

/// What one plan or apply has expanded so far.
#[derive(Debug, Default)]
pub struct Expansion {
    total: Cell<usize>,
    /// What each resource's references have added. One that is resolved twice counts once.
    added: RefCell<HashMap<Address, usize>>,
}

impl Expansion {
    /// Starts from what `manifest` takes before its references are filled in.
    pub fn of(manifest: &Manifest) -> Self {
        Self { total: manifest.size.into(), added: RefCell::default() }
    }

    /// How much the references of `address` may add.
    pub(super) fn room(&self, address: &Address) -> usize {
        let own = self.added.borrow().get(address).copied().unwrap_or(0);
        MAX_EXPANDED_BYTES.saturating_sub(self.total.get() - own)
    }

    pub(super) fn record(&self, address: &Address, added: usize) {
        let earlier = self.added.borrow_mut().insert(address.clone(), added).unwrap_or(0);
        self.total.set(self.total.get() - earlier + added);
    }
}

/// What each reference of a resource adds, by the respelt keys of its place.
type Growth = BTreeMap<Vec<String>, usize>;

/// What a reference to `attribute` of `target` adds, as far as the manifest tells.
fn declared_size(target: &Declared, growth: &Growth, attribute: &Path) -> usize {
    let Some(value) = target.spec.get(attribute) else { return 0 };
    let keys = respelt(attribute);
    let inside = growth.range(keys.clone()..).take_while(|(place, _)| place.starts_with(&keys));
    weigh_content(value) + inside.map(|(_, added)| added).sum::<usize>()
}

/// Refuses references to declared fields that would pass the limit, without filling any in. Each of
/// `resources` comes after those that it refers to, and together they take `size` so far.
pub(super) fn check_references(resources: &[Declared], mut size: usize) -> Result<(), Diagnostic> {
    let mut earlier: HashMap<&Address, (&Declared, Growth)> = HashMap::new();
    for declared in resources {
        let mut growth = Growth::new();
        for (path, parts) in declared.holes() {
            let mut added = 0;
            for part in parts {
                if let Part::Text(text) = part {
                    added += weigh_text(text);
                }
                for Reference { target, attribute } in part.references() {
                    let own = earlier
                        .get(target)
                        .map_or(0, |(target, growth)| declared_size(target, growth, attribute));
                    added += own;
                    size += own;
                    if size > MAX_EXPANDED_BYTES {
                        return Err(declared.location.error(TOO_LARGE, TOO_LARGE_HELP));
                    }
                }
            }
            growth.insert(respelt(path), added);
        }
        earlier.insert(&declared.address, (declared, growth));
    }
    Ok(())
}
