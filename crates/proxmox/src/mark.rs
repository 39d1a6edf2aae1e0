//! The ownership mark: the last line of a guest's description.
//!
//! It reads `drover/2 stack=shop address=db`, and goes on with the mark's other values. Tags cannot
//! hold it: a clone call takes none, and a token that is limited to a pool may not set them.

use drover_core::Mark;

/// The mark in `line`, if it is one.
pub(crate) fn parse(line: &str) -> Option<Mark> {
    let mut words = line.split_whitespace();
    words.next()?.strip_prefix("drover/")?.parse::<u32>().ok()?;
    let value = |key: &str| words.clone().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    Mark::from_values(value)
}

/// A description taken apart into the user's text and the mark, wherever an edit has moved that.
pub(crate) fn split(description: &str) -> (String, Option<Mark>) {
    let text: Vec<&str> =
        description.lines().filter(|line| parse(line).is_none()).map(str::trim_end).collect();
    (text.join("\n").trim().to_owned(), description.lines().rev().find_map(parse))
}

/// `description` with `mark` in place of any that it has. The user's text stays as it is.
pub(crate) fn join(description: &str, mark: Option<&Mark>) -> String {
    let text: String = description.split_inclusive('\n').filter(|line| parse(line).is_none()).collect();
    let text = text.trim_end_matches('\n');
    let Some(mark) = mark else { return text.to_owned() };
    let values: Vec<String> =
        mark.values().into_iter().map(|(key, value)| format!("{key}={value}")).collect();
    let line = format!("drover/{} {}", mark.version(), values.join(" "));
    if text.is_empty() { line } else { format!("{text}\n\n{line}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_survives_edits_around_it_and_later_versions() {
        let mark = Mark::parse("shop", "web.2", true).unwrap();
        assert_eq!(join("hi", Some(&mark)), "hi\n\ndrover/1 stack=shop address=web.2 protect=true");
        let edited = "hi\r\ndrover/7 stack=shop new=x address=web.2 protect=true \r\nmore\n";
        assert_eq!(split(edited), ("hi\nmore".to_owned(), Some(mark)));
        assert_eq!(split("drover/1 is a tool"), ("drover/1 is a tool".to_owned(), None));
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_mark_goes_on_and_off_any_description(text in r"(drover/1 |stack=a |address=b |protect=true|[\r\n ]|.){0,10}", protect: bool) {
            let (mark, (plain, _)) = (Mark::parse("shop", "web.2", protect), split(&text));
            let marked = join(&text, mark.as_ref());
            prop_assert_eq!(split(&marked), (plain.clone(), mark));
            prop_assert_eq!(split(&join(&marked, None)), (plain, None));
        }
    }
}
