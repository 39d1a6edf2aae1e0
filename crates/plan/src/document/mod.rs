//! YAML, TOML and JSON read into one tree that remembers its lines.

mod json;
mod size;
mod toml;
mod yaml;

use std::{collections::HashMap, fs::File, io::Read, path::Path};

use serde_json::Value;

pub(crate) use self::size::TreeSize;
use crate::{Diagnostic, Location};

/// The most text that a manifest may have, over all its files.
pub(crate) const MAX_BYTES: usize = 16 << 20;
/// The deepest nesting of lists and maps.
const MAX_DEPTH: usize = 32;

/// A value and where it was written. For a map's entry that is the line of its key.
#[derive(Debug, Clone)]
pub struct Node {
    at: Location,
    pub(crate) content: Content,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// A file format, as told by its extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `.yaml` or `.yml`.
    Yaml,
    /// `.toml`.
    Toml,
    /// `.json`. Comments and trailing commas are accepted.
    Json,
}

impl Format {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "yaml" | "yml" => Some(Self::Yaml),
            "toml" => Some(Self::Toml),
            "json" => Some(Self::Json),
            _ => None,
        }
    }
}

impl Node {
    /// Parses `text`, which came from `source`. What goes wrong is added to `errors`; a tree is
    /// returned unless the syntax is broken.
    pub fn parse(
        text: &str,
        format: Format,
        source: &Location,
        errors: &mut Vec<Diagnostic>,
    ) -> Option<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let old_mac = (!text.contains('\n')).then(|| text.replace('\r', "\n"));
        let text = old_mac.as_deref().unwrap_or(text);
        let parsed = match format {
            Format::Yaml => yaml::parse(text, source),
            Format::Toml => toml::parse(text, &Lines::new(text, source)),
            Format::Json => json::parse(text, &Lines::new(text, source)),
        };
        let mut root = parsed.map_err(|error| errors.push(blame_lookalikes(error, text))).ok()?;
        root.check(0, errors);
        Some(root)
    }

    /// Where it was written.
    pub fn location(&self) -> &Location {
        &self.at
    }

    /// The place of the value under `keys`, or of the nearest thing around it that was written.
    pub fn locate(&self, keys: &[String]) -> &Location {
        let Some((key, rest)) = keys.split_first() else { return &self.at };
        let child = match &self.content {
            Content::List(items) => key.parse().ok().and_then(|index: usize| items.get(index)),
            _ => self.get(key).or_else(|| self.get(&key.replace('-', "_"))),
        };
        child.map_or(&self.at, |child| child.locate(rest))
    }

    /// The tree as plain data.
    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.to_value())).collect()
            }
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub(crate) fn entries(&self) -> &[(String, Self)] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    /// Reports and drops what no format may hold: repeated keys, NUL and deep nesting.
    fn check(&mut self, depth: usize, errors: &mut Vec<Diagnostic>) {
        match &mut self.content {
            Content::Scalar(Value::String(text)) if text.contains('\0') => {
                errors.push(self.at.error("this text holds a NUL character", "remove it"));
            }
            Content::Scalar(_) => {}
            _ if depth >= MAX_DEPTH => {
                errors.push(too_deep(&self.at));
                self.content = Content::Scalar(Value::Null);
            }
            Content::List(items) => items.iter_mut().for_each(|item| item.check(depth + 1, errors)),
            Content::Map(entries) => {
                let mut lines: HashMap<String, u32> = HashMap::new();
                entries.retain_mut(|(key, node)| {
                    *key = key.trim().to_owned();
                    if let Some(first) = lines.get(key) {
                        let message = format!("duplicate name `{key}`: it is already on line {first}");
                        errors.push(node.at.error(message, "rename or remove one of the two"));
                        return false;
                    }
                    lines.insert(key.clone(), node.at.line);
                    node.check(depth + 1, errors);
                    true
                });
            }
        }
    }
}

/// Text pasted from a web page or a word processor breaks in ways that nobody can see.
fn blame_lookalikes(mut error: Diagnostic, text: &str) -> Diagnostic {
    let line = error.location.line as usize;
    let mut nearby = text.lines().enumerate().skip(line.saturating_sub(2)).take(2);
    let pasted =
        |c: char| matches!(c, '\u{a0}' | '\u{200b}' | '\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}');
    if let Some((index, _)) = nearby.find(|(_, line)| line.contains(pasted)) {
        error.help = format!("line {} has a non-breaking space or a curly quote; type it again", index + 1);
    }
    error
}

fn too_deep(at: &Location) -> Diagnostic {
    at.error(
        format!("lists and maps are nested past the limit of {MAX_DEPTH} levels"),
        "flatten the structure",
    )
}

/// A number keeps its spelling as text unless it would print the same, so `1.10` can be a label.
fn number(text: &str) -> Value {
    let parsed = text.parse::<serde_json::Number>().ok().filter(|number| number.to_string() == text);
    parsed.map_or_else(|| text.into(), Value::Number)
}

/// Turns byte offsets into lines.
struct Lines<'a> {
    source: &'a Location,
    newlines: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn new(text: &str, source: &'a Location) -> Self {
        Self { source, newlines: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn at(&self, offset: usize) -> Location {
        self.source.at_line(self.newlines.partition_point(|newline| *newline < offset) + 1)
    }
}

/// Reads up to `limit` bytes of UTF-8, or of UTF-16 with a byte order mark, and drops the mark.
/// The error completes the sentence "cannot read the file: ...".
pub fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            if error.kind() == std::io::ErrorKind::NotFound {
                "it does not exist".to_owned()
            } else {
                error.to_string()
            }
        },
    )?;
    if bytes.len() > limit {
        return Err(format!("it is larger than the limit of {} MiB", limit.div_ceil(1 << 20)));
    }
    let wide = |pair: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(pair).collect();
        String::from_utf16(&units).map_err(|_| "it is not valid UTF-16; save it as UTF-8".to_owned())
    };
    let text = match bytes.first_chunk() {
        Some([0xff, 0xfe]) => wide(u16::from_le_bytes)?,
        Some([0xfe, 0xff]) => wide(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.iter().filter(|byte| **byte == b'\n').count() + 1;
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    if text.contains('\0') {
        return Err("it holds NUL bytes; save it as UTF-8 text".to_owned());
    }
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}
