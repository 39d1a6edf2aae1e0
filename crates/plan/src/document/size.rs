//! Limits on the trees that files are read into, which take up to a hundred times the room of their text.

use super::{Content, Node};
use crate::{Diagnostic, Location};

/// The most values in a manifest's files, with their aliases expanded.
pub(super) const MAX_VALUES: usize = 2_000_000;
/// The most text in them, which is that of the files and what aliases may add.
const MAX_TEXT_BYTES: usize = 80 << 20;

pub(super) fn too_many_values(at: &Location) -> Diagnostic {
    let message = format!("the manifest passes the limit of {MAX_VALUES} values or 80 MiB here");
    at.error(message, "use `count` for what repeats, or split it into stacks")
}

/// Adds up the sizes of several trees.
#[derive(Default)]
pub(crate) struct TreeSize {
    values: usize,
    bytes: usize,
}

impl TreeSize {
    /// Adds `node`, and fails if that passes the limit.
    pub(crate) fn add(&mut self, node: &Node) -> Result<(), Diagnostic> {
        self.values += 1;
        match &node.content {
            Content::Scalar(value) => self.bytes += value.as_str().map_or(0, str::len),
            Content::List(items) => {
                for item in items {
                    self.add(item)?;
                }
            }
            Content::Map(entries) => {
                for (key, item) in entries {
                    self.bytes += key.len();
                    self.add(item)?;
                }
            }
        }
        if self.is_over() { Err(too_many_values(&node.at)) } else { Ok(()) }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.values > MAX_VALUES || self.bytes > MAX_TEXT_BYTES
    }
}
