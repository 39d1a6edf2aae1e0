//! A set of texts to search for. It grows one text at a time, which an automaton cannot do cheaply.

use std::{
    collections::BTreeSet,
    ops::{Bound, Range},
};

/// A search ignores the case of ASCII letters, and takes `+` for a space, as a form does.
#[derive(Default)]
pub(super) struct Patterns {
    sorted: BTreeSet<Vec<u8>>,
    /// A bit for each byte that a pattern starts with.
    first_bytes: [u64; 4],
}

fn fold(text: &[u8]) -> Vec<u8> {
    text.iter().map(|byte| if *byte == b'+' { b' ' } else { byte.to_ascii_lowercase() }).collect()
}

impl Patterns {
    pub(super) fn insert(&mut self, pattern: &str) {
        // Providers lower the case of names and tags, and drop carriage returns.
        for spelling in [pattern.to_owned(), pattern.to_lowercase(), pattern.replace('\r', "")] {
            let folded = fold(spelling.as_bytes());
            if let Some(first) = folded.first() {
                self.first_bytes[usize::from(first / 64)] |= 1 << (first % 64);
                self.sorted.insert(folded);
            }
        }
    }

    /// Where the patterns occur in `text`. Of those that start at one place, the longest counts that
    /// `accept` takes.
    pub(super) fn find(&self, text: &[u8], accept: impl Fn(Range<usize>) -> bool) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        if self.sorted.is_empty() {
            return spans;
        }
        let text = fold(text);
        let mut at = 0;
        while let Some(first) = text.get(at) {
            let may_match = self.first_bytes[usize::from(first / 64)] & (1 << (first % 64)) != 0;
            let mut found = if may_match { self.longest_prefix(&text[at..]) } else { None };
            while let Some(length) = found
                && !accept(at..at + length)
            {
                found = self.longest_prefix(&text[at..at + length - 1]);
            }
            spans.extend(found.map(|length| at..at + length));
            at += found.unwrap_or(1);
        }
        spans
    }

    /// The length of the longest pattern that `text` starts with.
    fn longest_prefix(&self, mut text: &[u8]) -> Option<usize> {
        loop {
            let below =
                self.sorted.range::<[u8], _>((Bound::Unbounded, Bound::Included(text))).next_back()?;
            if text.starts_with(below) {
                return Some(below.len());
            }
            // A prefix of the text sorts before that pattern, and so is a prefix of both.
            let shared = below.iter().zip(text).take_while(|(a, b)| a == b).count();
            text = &text[..shared];
        }
    }
}

/// Whether `span` is a word of its own in `text`. One part of an address, a date or a version is not.
pub(super) fn is_word(text: &[u8], span: Range<usize>) -> bool {
    let is_number = text[span.clone()].iter().all(u8::is_ascii_digit);
    let continues = |edge: u8, next: Option<&u8>, beyond: Option<&u8>| match next {
        Some(b'.' | b':' | b'-') => is_number && beyond.is_some_and(u8::is_ascii_digit),
        Some(next) => edge.is_ascii_alphanumeric() && next.is_ascii_alphanumeric(),
        None => false,
    };
    let mut before = text[..span.start].iter().rev();
    let mut after = text[span.end..].iter();
    !continues(text[span.start], before.next(), before.next())
        && !continues(text[span.end - 1], after.next(), after.next())
}
