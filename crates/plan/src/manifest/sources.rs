//! Finds a manifest's files and merges their sections.

use std::{
    collections::{BTreeMap, btree_map},
    path::{Path, PathBuf},
    rc::Rc,
};

use drover_core::text::suggest;

use super::entry::SECTIONS;
use crate::{
    Diagnostic, Location,
    document::{Content, Format, MAX_BYTES, Node, read_text},
};

/// A value, and the folder that its `${file:...}` paths start from.
pub(super) struct Sourced {
    pub(super) node: Node,
    pub(super) folder: Rc<Path>,
}

#[derive(Default)]
pub(super) struct Sources {
    pub(super) stacks: Vec<Sourced>,
    pub(super) vars: BTreeMap<String, Sourced>,
    pub(super) resources: BTreeMap<String, Sourced>,
    pub(super) has_resources: bool,
    /// Whether a file could not be read, so that names may be missing through no fault of their users.
    pub(super) incomplete: bool,
}

impl Sources {
    pub(super) fn read(path: &Path, errors: &mut Vec<Diagnostic>) -> Self {
        let mut sources = Self::default();
        let files = if path.is_dir() { list(path) } else { Ok(vec![path.to_owned()]) };
        let mut total = 0;
        for file in files.unwrap_or_else(|error| sources.fail(error, errors)) {
            let at = Location::whole(file.display());
            match (read_text(&file, MAX_BYTES), Format::of(&file)) {
                (Err(cause), _) => {
                    sources.fail(at.error(format!("cannot read the manifest: {cause}"), ""), errors)
                }
                (_, None) => {
                    let error =
                        at.error("the format is not known", "name it *.yaml, *.yml, *.toml or *.json");
                    sources.fail::<()>(error, errors);
                }
                (Ok(text), _) if total + text.len() > MAX_BYTES => {
                    let error =
                        at.error("the manifest passes the limit of 16 MiB here", "split it into stacks");
                    sources.fail::<()>(error, errors);
                    break;
                }
                (Ok(text), Some(format)) => {
                    total += text.len();
                    sources.add(&text, format, &at, file.parent().unwrap_or(Path::new("")), errors);
                }
            }
        }
        sources
    }

    fn fail<T: Default>(&mut self, error: Diagnostic, errors: &mut Vec<Diagnostic>) -> T {
        self.incomplete = true;
        errors.push(error);
        T::default()
    }

    pub(super) fn add(
        &mut self,
        text: &str,
        format: Format,
        at: &Location,
        folder: &Path,
        errors: &mut Vec<Diagnostic>,
    ) {
        let folder: Rc<Path> = folder.into();
        let Some(root) = Node::parse(text, format, at, errors) else {
            self.incomplete = true;
            return;
        };
        for (section, node) in entries(root, "a manifest", errors) {
            let named = match section.as_str() {
                "$schema" => continue,
                // Room for YAML anchors, as in Compose files.
                other if other.starts_with("x-") => continue,
                "stack" => {
                    self.stacks.push(Sourced { node, folder: folder.clone() });
                    continue;
                }
                "vars" => &mut self.vars,
                "resources" => {
                    self.has_resources |= !node.is_null();
                    &mut self.resources
                }
                other => {
                    self.has_resources = true;
                    errors.push(
                        node.location().error(format!("unknown key `{other}`"), suggest(other, SECTIONS)),
                    );
                    continue;
                }
            };
            for (name, node) in entries(node, &format!("`{section}`"), errors) {
                match named.entry(name) {
                    btree_map::Entry::Vacant(slot) => {
                        slot.insert(Sourced { node, folder: folder.clone() });
                    }
                    btree_map::Entry::Occupied(first) => errors.push(node.location().error(
                        format!(
                            "duplicate name `{}`: it is already at {}",
                            first.key(),
                            first.get().node.location()
                        ),
                        "rename or remove one of the two",
                    )),
                }
            }
        }
    }
}

fn entries(node: Node, what: &str, errors: &mut Vec<Diagnostic>) -> Vec<(String, Node)> {
    if let Content::Map(entries) = node.content {
        return entries;
    }
    if !node.is_null() {
        errors
            .push(node.location().error(format!("{what} must be a map"), "write it as `name: value` pairs"));
    }
    Vec::new()
}

/// A folder's manifest files, in name order. Hidden files and Drover's own config are not among them.
fn list(folder: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let at = Location::whole(folder.display());
    let mut files = std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>())
        .map_err(|error| at.error(format!("cannot read the folder: {error}"), ""))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let ours = name == "drover.toml" || name.ends_with(".schema.json");
        Format::of(file).is_some() && !file.is_dir() && !name.starts_with('.') && !ours
    });
    files.sort();
    if files.is_empty() {
        return Err(at.error("this folder holds no manifest", "add a *.yaml, *.yml, *.toml or *.json file"));
    }
    Ok(files)
}
