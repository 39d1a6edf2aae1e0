//! TOML into a [`Node`].

use toml::de::{DeTable, DeValue};

use super::{Content, Lines, Node, number, too_deep};
use crate::Diagnostic;

/// The parser takes some eighty times the room of the text.
const MAX_BYTES: usize = 4 << 20;
/// It also takes a kilobyte for each table, which a brace, a bracket or a dot can open.
const MAX_OPENINGS: usize = 300_000;

pub(super) fn parse(text: &str, lines: &Lines<'_>) -> Result<Node, Diagnostic> {
    if text.len() > MAX_BYTES || text.bytes().filter(|byte| b"{[.".contains(byte)).count() > MAX_OPENINGS {
        let message =
            format!("this file passes TOML's limit of 4 MiB, or of {MAX_OPENINGS} brackets and dots");
        return Err(lines.at(0).error(message, "split it into several files in one folder"));
    }
    let root = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or(0..0);
        let at = lines.at(span.start);
        match text.get(span) {
            Some(key) if error.message().contains("duplicate key") => {
                at.error(format!("duplicate name `{key}`"), "rename or remove one of the two")
            }
            _ if error.message().contains("recurs") => too_deep(&at),
            _ if error.message().contains("unicode") || error.message().contains("escape") => at.error(
                format!("invalid TOML: {}", error.message()),
                "put text with a backslash, such as a path, in 'single quotes'",
            ),
            _ => at
                .error(format!("invalid TOML: {}", error.message()), "correct the syntax; text needs quotes"),
        }
    })?;
    let mut content = table(root.get_ref(), lines);
    // A bare `[resources]` is what is left of a file that was cut off, like `resources:` in YAML.
    let resources = root.get_ref().get("resources");
    if resources.is_some_and(|value| text.get(value.span()).is_some_and(|written| written.starts_with('[')))
        && let Content::Map(entries) = &mut content
        && let Some((_, node)) = entries.iter_mut().find(|(key, _)| key == "resources")
        && matches!(&node.content, Content::Map(entries) if entries.is_empty())
    {
        node.content = Content::Scalar(serde_json::Value::Null);
    }
    Ok(Node { at: lines.at(0), content })
}

fn table(table: &DeTable<'_>, lines: &Lines<'_>) -> Content {
    let entries = table.iter().map(|(key, value)| {
        (
            key.get_ref().to_string(),
            Node { at: lines.at(key.span().start), content: convert(value.get_ref(), lines) },
        )
    });
    Content::Map(entries.collect())
}

/// The parser has its own limit on nesting, which bounds this recursion.
fn convert(value: &DeValue<'_>, lines: &Lines<'_>) -> Content {
    Content::Scalar(match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(digits) => i64::from_str_radix(digits.as_str(), digits.radix())
            .map_or_else(|_| digits.as_str().into(), Into::into),
        DeValue::Float(digits) => number(digits.as_str()),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(moment) => moment.to_string().into(),
        DeValue::Array(items) => {
            let node = |item: &toml::Spanned<DeValue<'_>>| Node {
                at: lines.at(item.span().start),
                content: convert(item.get_ref(), lines),
            };
            return Content::List(items.iter().map(node).collect());
        }
        DeValue::Table(inner) => return table(inner, lines),
    })
}
