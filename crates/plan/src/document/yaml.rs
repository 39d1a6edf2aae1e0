//! YAML into a [`Node`], with anchors and merge keys, and limits on what aliases may expand to.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};
use serde_json::Value;

use super::{
    Content, MAX_DEPTH, Node, number,
    size::{MAX_VALUES, too_many_values},
    too_deep,
};
use crate::{Diagnostic, Location};

/// The most values, and the most text, that the aliases of one file may add to it.
const MAX_ALIASED_VALUES: usize = 500_000;
const MAX_ALIASED_BYTES: usize = 64 << 20;

pub(super) fn parse(text: &str, source: &Location) -> Result<Node, Diagnostic> {
    let events = Parser::new_from_str(text);
    let mut reader = Reader {
        events,
        text,
        source,
        anchors: HashMap::new(),
        aliased: Size::default(),
        anchored: Size::default(),
        values: 0,
    };
    let mut root = Node { at: source.at_line(1), content: Content::Scalar(Value::Null) };
    while let Some((document, _)) = reader.node(0)? {
        if root.is_null() {
            root = document;
        } else if !document.is_null() {
            let help = "remove the `---`, or put each document in its own file in one folder";
            return Err(document.at.error("a second YAML document starts here", help));
        }
    }
    Ok(root)
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    height: usize,
}

impl Size {
    fn add(&mut self, child: Self) {
        self.values += child.values;
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    text: &'a str,
    source: &'a Location,
    anchors: HashMap<usize, (Node, Size)>,
    aliased: Size,
    /// The copies that are kept for aliases to use.
    anchored: Size,
    /// The values and keys that were read.
    values: usize,
}

impl Reader<'_> {
    /// The next value, or `None` at the end of the enclosing list, map or stream.
    fn node(&mut self, depth: usize) -> Result<Option<(Node, Size)>, Diagnostic> {
        while let Some(next) = self.events.next() {
            let (event, span) = next.map_err(|error| self.syntax(&error))?;
            let at = self.source.at_line(span.start.line());
            if depth > MAX_DEPTH {
                return Err(too_deep(&at));
            }
            let mut size = Size { values: 1, ..Size::default() };
            let (content, anchor, tag) = match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. } => break,
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth, &at).map(Some),
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    size.bytes = value.len();
                    let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                    (
                        Content::Scalar(if plain { resolve(&value) } else { value.as_ref().into() }),
                        anchor_id,
                        tag,
                    )
                }
                Event::SequenceStart { anchor_id, tag, .. } => {
                    let mut items = Vec::new();
                    while let Some((item, item_size)) = self.node(depth + 1)? {
                        size.add(item_size);
                        items.push(item);
                    }
                    items.shrink_to_fit();
                    (Content::List(items), anchor_id, tag)
                }
                Event::MappingStart { anchor_id, tag, .. } => (self.map(depth, &mut size)?, anchor_id, tag),
                _ => continue,
            };
            if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
                let help =
                    "remove it, or quote the text; files and secrets are `${file:PATH}` and `${env:NAME}`";
                return Err(at.error(format!("the YAML tag `{tag}` has no meaning here"), help));
            }
            self.values += 1;
            if anchor != 0 {
                self.anchored.add(size);
            }
            if self.values + self.anchored.values > MAX_VALUES || self.anchored.bytes > MAX_ALIASED_BYTES {
                return Err(too_many_values(&at));
            }
            let node = Node { at, content };
            if anchor != 0 {
                self.anchors.insert(anchor, (node.clone(), size));
            }
            return Ok(Some((node, size)));
        }
        Ok(None)
    }

    fn map(&mut self, depth: usize, size: &mut Size) -> Result<Content, Diagnostic> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        while let Some((key, key_size)) = self.node(depth + 1)? {
            let Some((mut value, value_size)) = self.node(depth + 1)? else { break };
            size.add(key_size);
            size.add(value_size);
            let Some(name) = drover_core::value::scalar_text(&key.to_value()) else {
                return Err(key
                    .at
                    .error("a key must be plain text", "put a value that has `{` in it in quotes"));
            };
            if name != "<<" {
                value.at = key.at;
                entries.push((name, value));
                continue;
            }
            let sources = if let Content::List(items) = value.content { items } else { vec![value] };
            for source in sources {
                let Content::Map(inherited) = source.content else {
                    return Err(key.at.error("`<<` merges maps only", "point it at the anchor of a map"));
                };
                merged.extend(inherited);
            }
        }
        if !merged.is_empty() {
            let mut taken: HashSet<String> = entries.iter().map(|(name, _)| name.clone()).collect();
            entries.extend(merged.into_iter().filter(|(name, _)| taken.insert(name.clone())));
        }
        entries.shrink_to_fit();
        Ok(Content::Map(entries))
    }

    fn alias(&mut self, anchor: usize, depth: usize, at: &Location) -> Result<(Node, Size), Diagnostic> {
        let Some((node, size)) = self.anchors.get(&anchor) else {
            return Err(at.error("this alias is inside the value that it refers to", "break the cycle"));
        };
        self.aliased.add(*size);
        if self.aliased.values > MAX_ALIASED_VALUES || self.aliased.bytes > MAX_ALIASED_BYTES {
            let message = format!("aliases expand past the limit of {MAX_ALIASED_VALUES} values or 64 MiB");
            return Err(at.error(message, "use `count` or `vars` for what repeats"));
        }
        if depth + size.height > MAX_DEPTH {
            return Err(too_deep(at));
        }
        Ok((node.clone(), *size))
    }

    fn syntax(&self, error: &ScanError) -> Diagnostic {
        let number = error.marker().line();
        let line = self.text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
        if error.info().contains("recursion") || error.info().contains("nesting") {
            return too_deep(&self.source.at_line(number));
        }
        let help = if line.starts_with('\t') || error.info().contains("found a tab") {
            "indent with spaces, not tabs"
        } else if line.contains("${") {
            "inside `{ }` or `[ ]`, put a value that holds `${...}` in quotes"
        } else {
            "check the indentation, quotes and brackets on this line and the one before"
        };
        self.source.at_line(number).error(format!("invalid YAML: {}", error.info()), help)
    }
}

/// `yes`, `on` and `True` stay text here. They become booleans only where a schema wants one.
fn resolve(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" => true.into(),
        "false" => false.into(),
        other => number(other),
    }
}
