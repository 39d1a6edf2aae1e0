//! Finds a manifest's files and merges their sections.

use std::{
    collections::{BTreeMap, btree_map},
    path::{Path, PathBuf},
};

use drover_core::text::suggest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::entry::SECTIONS;
use crate::{
    Diagnostic, Diagnostics, Location,
    document::{Content, Format, MAX_BYTES, Node, TreeSize, read_text},
};

/// One file of a manifest.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Source {
    /// Its name in messages. The extension gives the format: `.yaml`, `.yml`, `.toml` or `.json`.
    pub(super) name: String,
    /// Its text.
    pub(super) text: String,
}

/// The folder from which the `${file:...}` paths of the manifest at `path` start.
pub(super) fn folder(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(Path::new("")) }
}

/// The files of the manifest at `path`, up to the one that passes the limit.
pub(super) fn read(path: &Path) -> Result<Vec<Source>, Diagnostics> {
    let (mut sources, mut errors, mut total) = (Vec::new(), Vec::new(), 0);
    for file in if path.is_dir() { list(path)? } else { vec![path.to_owned()] } {
        let name = file.display().to_string();
        match read_text(&file, MAX_BYTES) {
            Ok(text) => total += sources.push_mut(Source { name, text }).text.len(),
            Err(cause) => {
                errors.push(Location::whole(name).error(format!("cannot read the manifest: {cause}"), ""))
            }
        }
        if total > MAX_BYTES {
            break;
        }
    }
    Diagnostics::check(errors).map(|()| sources)
}

#[derive(Default)]
pub(super) struct Sources {
    pub(super) stacks: Vec<Node>,
    pub(super) drift: Vec<Node>,
    pub(super) vars: BTreeMap<String, Node>,
    pub(super) resources: BTreeMap<String, Node>,
    pub(super) has_resources: bool,
    /// Whether a file could not be read, so that names may be missing through no fault of their users.
    pub(super) incomplete: bool,
    size: TreeSize,
}

impl Sources {
    pub(super) fn parse(files: &[Source], errors: &mut Vec<Diagnostic>) -> Self {
        let (mut sources, mut total) = (Self::default(), 0);
        for Source { name, text } in files {
            let at = Location::whole(name);
            total += text.len();
            match Format::of(Path::new(name)) {
                None => errors
                    .push(at.error("the format is not known", "name it *.yaml, *.yml, *.toml or *.json")),
                Some(_) if total > MAX_BYTES => {
                    errors.push(
                        at.error("the manifest passes the limit of 16 MiB here", "split it into stacks"),
                    );
                    return Self { incomplete: true, ..sources };
                }
                Some(format) => {
                    sources.add(text, format, &at, errors);
                    if sources.size.is_over() {
                        return sources;
                    }
                    continue;
                }
            }
            sources.incomplete = true;
        }
        sources
    }

    pub(super) fn add(&mut self, text: &str, format: Format, at: &Location, errors: &mut Vec<Diagnostic>) {
        let Some(root) = Node::parse(text, format, at, errors) else {
            self.incomplete = true;
            return;
        };
        if let Err(error) = self.size.add(&root) {
            errors.push(error);
            self.incomplete = true;
            return;
        }
        // A file that was cut off must not read as "delete all that it declared".
        let is_map_or_null = root.is_null() || matches!(root.content, Content::Map(_));
        if is_map_or_null && root.entries().iter().all(|(section, _)| is_ignored(section)) {
            let help = "restore it or remove it; to declare nothing on purpose, write `resources: {}`";
            errors.push(at.at_line(1).error("this file is empty: `resources` is missing", help));
            self.incomplete = true;
        }
        for (section, node) in entries(root, "a manifest", errors) {
            let named = match section.as_str() {
                other if is_ignored(other) => continue,
                "stack" => {
                    self.stacks.push(node);
                    continue;
                }
                "drift" => {
                    self.drift.push(node);
                    continue;
                }
                "vars" => &mut self.vars,
                "resources" => {
                    self.has_resources = true;
                    if node.is_null() {
                        let help = "restore its entries; to declare nothing on purpose, write `resources: {}`, \
                                    or in TOML `resources = {}`";
                        errors.push(node.location().error("`resources` is missing its entries", help));
                        self.incomplete = true;
                    }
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
                        slot.insert(node);
                    }
                    btree_map::Entry::Occupied(first) => errors.push(node.location().error(
                        format!(
                            "duplicate name `{}`: it is already at {}",
                            first.key(),
                            first.get().location()
                        ),
                        "rename or remove one of the two",
                    )),
                }
            }
        }
    }
}

/// `x-...` is room for YAML anchors, as in Compose files.
fn is_ignored(section: &str) -> bool {
    section == "$schema" || section.starts_with("x-")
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
