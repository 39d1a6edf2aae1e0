//! A job's `constraint` blocks.

use std::{cmp::Ordering, fmt};

use drover_core::scheduler::{Constraint, Host, Reading};
use regex::Regex;

use super::version::{self, Syntax};
use crate::wire;

/// The attribute that a target such as `${meta.rack}` names, unless it is plain text.
pub(crate) fn attribute_in(target: &str) -> Option<&str> {
    Some(target.strip_prefix("${")?.trim_end_matches('}'))
}

fn resolve<'a>(target: &'a str, host: &'a dyn Host) -> Reading<'a> {
    let Some(attribute) = attribute_in(target) else { return Reading::Is(target) };
    let is_of_nomad = ["node.", "attr.", "meta."].iter().any(|prefix| attribute.starts_with(prefix));
    match host.read(attribute) {
        _ if !is_of_nomad => Reading::Unset,
        Reading::Unknown if attribute.starts_with("node.unique.") => Reading::Unique,
        reading => reading,
    }
}

/// Whole numbers compare as such, then other numbers, and anything else as text.
fn compare(left: &str, right: &str) -> Option<Ordering> {
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse::<i64>()) {
        return Some(left.cmp(&right));
    }
    match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => left.partial_cmp(&right),
        _ => Some(left.cmp(right)),
    }
}

fn members(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

/// One constraint, other than `distinct_hosts` and `distinct_property`.
#[derive(Debug)]
pub(crate) struct Expression {
    source: wire::Constraint,
    /// The value of a `regexp` constraint, if it is plain text that can be compiled here.
    pattern: Option<Regex>,
}

impl Expression {
    pub(crate) fn new(source: &wire::Constraint) -> Self {
        let is_pattern = source.operand == "regexp" && attribute_in(&source.right).is_none();
        let pattern = if is_pattern { Regex::new(&source.right).ok() } else { None };
        Self { source: source.clone(), pattern }
    }

    fn holds(&self, left: &str, right: &str) -> Option<bool> {
        let contains = |wanted: &str| members(left).any(|member| member == wanted);
        match self.source.operand.as_str() {
            "=" | "==" | "is" => Some(left == right),
            "<" => compare(left, right).map(Ordering::is_lt),
            "<=" => compare(left, right).map(Ordering::is_le),
            ">" => compare(left, right).map(Ordering::is_gt),
            ">=" => compare(left, right).map(Ordering::is_ge),
            "regexp" => Some(self.pattern.as_ref()?.is_match(left)),
            "version" => version::satisfies(left, right, Syntax::Version),
            "semver" => version::satisfies(left, right, Syntax::Semver),
            "set_contains" | "set_contains_all" => Some(members(right).all(contains)),
            "set_contains_any" => Some(members(right).any(contains)),
            _ => None,
        }
    }
}

impl Constraint for Expression {
    fn check(&self, host: &dyn Host) -> Option<bool> {
        use Reading::{Is, Unique, Unknown, Unset};
        let (left, right) = (resolve(&self.source.left, host), resolve(&self.source.right, host));
        match (self.source.operand.as_str(), left, right) {
            (_, Unknown, _) => None,
            ("is_set", ..) => Some(left != Unset),
            ("is_not_set", ..) => Some(left == Unset),
            (_, _, Unknown) | (_, Unique, Unique) => None,
            // What is not set compares as empty text.
            ("!=" | "not", Is(value), Unset) | ("!=" | "not", Unset, Is(value)) => Some(!value.is_empty()),
            ("!=" | "not", ..) => Some(left != right),
            (_, Unset, _) | (_, _, Unset) => Some(false),
            // A new node is never the one that is meant.
            ("=" | "==" | "is", Unique, _) | ("=" | "==" | "is", _, Unique) => Some(false),
            (_, Unique, _) | (_, _, Unique) => None,
            (_, Is(left), Is(right)) => self.holds(left, right),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wire::Constraint { left, operand, right } = &self.source;
        write!(to, "the constraint `{}`", format!("{left} {operand} {right}").trim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct One(Reading<'static>);

    impl Host for One {
        fn read(&self, _attribute: &str) -> Reading<'_> {
            self.0
        }

        fn exists(&self) -> bool {
            true
        }
    }

    #[test]
    fn each_operator_decides_as_nomad_does() {
        use Reading::{Is, Unique, Unknown, Unset};
        for (reading, operand, right, expected) in [
            (Is("a"), "=", "a", Some(true)),
            (Is("a"), "=", "a*", Some(false)),
            (Unset, "=", "", Some(false)),
            (Unique, "=", "node-1", Some(false)),
            (Unknown, "=", "a", None),
            (Is("a"), "!=", "a", Some(false)),
            (Unset, "!=", "a", Some(true)),
            (Unset, "!=", "", Some(false)),
            (Unique, "!=", "node-1", Some(true)),
            (Is(""), "is_set", "", Some(true)),
            (Unset, "is_not_set", "", Some(true)),
            (Unknown, "is_set", "", None),
            (Is("10"), ">", "9", Some(true)),
            (Is("10.5"), "<=", "9", Some(false)),
            (Is("10x"), ">", "9", Some(false)),
            (Is("gpu-large"), "regexp", "^gpu-(small|large)$", Some(true)),
            (Is("a-gpu"), "regexp", "gpu", Some(true)),
            (Is("cpu"), "regexp", "gpu", Some(false)),
            (Unset, "regexp", ".*", Some(false)),
            (Unique, "regexp", "^workers-", None),
            (Is("a"), "regexp", r"\Qa\E", None),
            (Is("1.11.3"), "version", ">= 9.0", Some(false)),
            (Is("a, b,c"), "set_contains", "c, a", Some(true)),
            (Is("a,b"), "set_contains_all", "a,c", Some(false)),
            (Is("a,b"), "set_contains_any", "a,c", Some(true)),
            (Is("a"), "=", "${meta.same}", Some(true)),
            (Is("a"), "an_operator_of_the_future", "a", None),
        ] {
            let source =
                wire::Constraint { left: "${meta.x}".into(), operand: operand.into(), right: right.into() };
            assert_eq!(
                Expression::new(&source).check(&One(reading)),
                expected,
                "{reading:?} {operand} {right}"
            );
        }
    }
}
