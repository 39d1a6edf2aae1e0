//! JSON into a [`Node`].

use jsonc_parser::{
    CollectOptions, ParseOptions, Scanner, ScannerOptions, ast, common::Ranged, errors::ParseErrorKind,
    parse_to_ast, tokens::Token,
};
use serde_json::Value;

use super::{
    Content, Lines, MAX_DEPTH, Node, number,
    size::{MAX_VALUES, too_many_values},
    too_deep,
};
use crate::Diagnostic;

/// Counts the values before the parser builds its tree. What is wrong with the syntax, the parser reports.
fn check_size(text: &str, lines: &Lines<'_>) -> Result<(), Diagnostic> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let mut values = 0;
    while let Ok(Some(token)) = scanner.scan() {
        values += match token {
            Token::Comma => 1,
            // Each also takes room for four items, however few it has.
            Token::OpenBrace | Token::OpenBracket => 3,
            _ => 0,
        };
        if values > MAX_VALUES {
            return Err(too_many_values(&lines.at(scanner.token_start())));
        }
    }
    Ok(())
}

pub(super) fn parse(text: &str, lines: &Lines<'_>) -> Result<Node, Diagnostic> {
    check_size(text, lines)?;
    let options = ParseOptions {
        allow_missing_commas: false,
        allow_loose_object_property_names: false,
        ..Default::default()
    };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let at = lines.at(error.range().start);
        match error.kind() {
            ParseErrorKind::NestingDepthExceeded => too_deep(&at),
            cause => at.error(format!("invalid JSON: {cause}"), "correct the syntax"),
        }
    })?;
    match parsed.value {
        Some(root) => convert(&root, root.start(), 0, lines),
        None => Ok(Node { at: lines.at(0), content: Content::Scalar(Value::Null) }),
    }
}

fn convert(
    value: &ast::Value<'_>,
    offset: usize,
    depth: usize,
    lines: &Lines<'_>,
) -> Result<Node, Diagnostic> {
    let at = lines.at(offset);
    if depth > MAX_DEPTH {
        return Err(too_deep(&at));
    }
    let content = match value {
        ast::Value::StringLit(text) => Content::Scalar(text.value.as_ref().into()),
        ast::Value::NumberLit(digits) => Content::Scalar(number(digits.value)),
        ast::Value::BooleanLit(flag) => Content::Scalar(flag.value.into()),
        ast::Value::NullKeyword(_) => Content::Scalar(Value::Null),
        ast::Value::Array(array) => {
            let items = array.elements.iter().map(|item| convert(item, item.start(), depth + 1, lines));
            Content::List(items.collect::<Result<_, _>>()?)
        }
        ast::Value::Object(object) => {
            let entries = object.properties.iter().map(|entry| {
                Ok((entry.name.as_str().to_owned(), convert(&entry.value, entry.start(), depth + 1, lines)?))
            });
            Content::Map(entries.collect::<Result<_, Diagnostic>>()?)
        }
    };
    Ok(Node { at, content })
}
