//! Reads the host's maps of text, and gathers all that is wrong with one.

use std::{collections::HashMap, fmt::Display, ops::RangeInclusive, time::Duration};

use anyhow::{Result, ensure};
use drover_core::text::parse_duration;

/// Where a key belongs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Plugin,
    Target,
}

pub(crate) struct Keys<'a> {
    map: &'a HashMap<String, String>,
    side: Side,
    problems: Vec<String>,
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// What is wrong with `key`, and where to put that right.
pub(crate) fn complaint(side: Side, key: &str, cause: impl Display) -> String {
    match side {
        Side::Plugin => format!("the plugin key `{key}` (in the autoscaler's own config) {cause}"),
        Side::Target => format!("the target key `{key}` (in the policy's `target` block) {cause}"),
    }
}

impl<'a> Keys<'a> {
    pub(crate) fn new(map: &'a HashMap<String, String>, side: Side) -> Self {
        Self { map, side, problems: Vec::new() }
    }

    pub(crate) fn complain(&mut self, key: &str, cause: impl Display) {
        self.problems.push(complaint(self.side, key, cause));
    }

    /// The value just as it was given, unless it is blank.
    pub(crate) fn verbatim(&self, key: &str) -> Option<&'a str> {
        self.map.get(key).map(String::as_str).filter(|value| !value.trim().is_empty())
    }

    pub(crate) fn text(&self, key: &str) -> Option<&'a str> {
        self.verbatim(key).map(str::trim)
    }

    pub(crate) fn required(&mut self, key: &str) -> &'a str {
        self.text(key).unwrap_or_else(|| {
            self.complain(key, "is missing");
            ""
        })
    }

    pub(crate) fn list(&self, key: &str) -> Vec<&'a str> {
        self.text(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
    }

    fn parsed<T>(&mut self, key: &str, wanted: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.text(key)?;
        parse(text).or_else(|| {
            self.complain(key, format_args!("is `{text}`, and must be {wanted}"));
            None
        })
    }

    pub(crate) fn flag(&mut self, key: &str) -> Option<bool> {
        self.parsed(key, "true or false", boolean)
    }

    pub(crate) fn number(&mut self, key: &str, range: RangeInclusive<u32>) -> Option<u32> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        self.parsed(key, &wanted, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    pub(crate) fn duration(&mut self, key: &str) -> Option<Duration> {
        self.parsed(key, "a duration such as `90s`", |text| parse_duration(text).ok())
    }

    pub(crate) fn choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        self.parsed(key, &format!("one of {}", choices.join(", ")), |text| {
            choices.iter().copied().find(|choice| *choice == text)
        })
    }

    pub(crate) fn finish(self) -> Result<()> {
        ensure!(self.problems.is_empty(), "{}", self.problems.join("; "));
        Ok(())
    }
}
