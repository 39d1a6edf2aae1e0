//! A manifest together with all that it names, so that it can be loaded on another machine.

use std::{collections::BTreeMap, fmt, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    size::{MAX_TEXT_BYTES, TOO_LARGE, TOO_LARGE_HELP},
    sources::{self, Source},
};
use crate::{
    Diagnostic, Diagnostics, Location,
    document::{Content, Format, Node, TreeSize},
    template::{self, Complaint, Piece},
};

/// A manifest's text, and the variables and files that it names. Loading one reads nothing else.
/// It may hold secrets.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bundle {
    /// The manifest's own files.
    pub(super) sources: Vec<Source>,
    /// Overrides of its `vars`.
    pub(super) vars: BTreeMap<String, String>,
    /// What each `${env:NAME}` gives.
    pub(super) env: BTreeMap<String, String>,
    /// What each `${file:PATH}` gives, by the path as it is written.
    files: BTreeMap<String, String>,
    /// Why the sender could not read a file. That is an error only if the file is needed.
    unreadable: BTreeMap<String, String>,
}

impl Bundle {
    /// Reads the manifest at `path`, a file or a folder, and the files and variables that it names.
    pub fn gather(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        let mut bundle = Self::default();
        let mut size = TreeSize::default();
        let mut room = MAX_TEXT_BYTES;
        for source in sources::read(path)? {
            // What is wrong with the text is reported when it is loaded.
            let (format, at) = (Format::of(Path::new(&source.name)), Location::whole(&source.name));
            if let Some(root) =
                format.and_then(|format| Node::parse(&source.text, format, &at, &mut Vec::new()))
            {
                size.add(&root)?;
                bundle.attach(&root, sources::folder(path), &mut room)?;
            }
            bundle.sources.push(source);
        }
        Ok(bundle)
    }

    /// Overrides a variable, as [`Loader::var`](super::Loader::var) does.
    #[must_use]
    pub fn var(mut self, name: &str, value: &str) -> Self {
        self.vars.insert(name.trim().to_owned(), value.to_owned());
        self
    }

    /// Gathers what `node` names. The files take from `room`.
    fn attach(&mut self, node: &Node, folder: &Path, room: &mut usize) -> Result<(), Diagnostic> {
        let pieces = match &node.content {
            Content::List(items) => return items.iter().try_for_each(|item| self.attach(item, folder, room)),
            Content::Map(entries) => {
                return entries.iter().try_for_each(|(_, item)| self.attach(item, folder, room));
            }
            Content::Scalar(Value::String(text)) => template::parse(text).unwrap_or_default(),
            Content::Scalar(_) => return Ok(()),
        };
        for piece in pieces {
            match piece {
                Piece::Env(name) => self.env.extend(std::env::var(&name).map(|value| (name, value))),
                Piece::File(path) if !self.files.contains_key(&path) => match template::file(&path, folder) {
                    Ok(text) if text.len() > *room => {
                        return Err(node.location().error(TOO_LARGE, TOO_LARGE_HELP));
                    }
                    Ok(text) => {
                        *room -= text.len();
                        self.files.insert(path, text);
                    }
                    Err((cause, _)) => {
                        self.unreadable.insert(path, cause);
                    }
                },
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn file(&self, path: &str) -> Result<String, Complaint> {
        self.files.get(path).cloned().ok_or_else(|| match self.unreadable.get(path) {
            Some(cause) => (cause.clone(), template::FILE_HELP.to_owned()),
            None => (
                format!("`{path}` was not sent with the manifest"),
                "put its text under `files`; a supervisor reads no file for a caller".to_owned(),
            ),
        })
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").finish_non_exhaustive()
    }
}
