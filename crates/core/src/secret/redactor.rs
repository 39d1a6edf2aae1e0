//! Masks known secrets in text.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{
    Secret, escapes,
    fragments::{fragments, is_header},
    patterns::{Patterns, is_word},
};

/// A shorter echo counts only where it is a word of its own.
const SHORTEST_INSIDE_WORD: usize = 8;
/// No message quotes a value that is longer than a host name.
const LONGEST_QUOTED: usize = 253;

/// Removes known secrets from text that came from elsewhere, such as an API error that echoes one.
///
/// Clones share one set. Fields that hold secrets are masked by name whatever their length, and this
/// is the second line of defence. [`scrub`](Self::scrub) suits any text, since it masks only what is
/// unlikely to be there by chance. [`scrub_echo`](Self::scrub_echo) masks more, and is for what a provider says.
#[derive(Clone, Default)]
pub struct Redactor(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    /// The secrets as they were added, since the same ones are added again and again.
    secrets: BTreeSet<String>,
    /// So too the values of secret fields.
    values: BTreeSet<String>,
    /// What is masked in any text.
    anywhere: Patterns,
    /// What is masked in a provider's text as well.
    echoes: Patterns,
    /// The names of the secret fields, by provider.
    fields: BTreeMap<String, BTreeSet<String>>,
}

impl Known {
    fn add_echo(&mut self, text: &str) {
        self.echoes.insert(text);
        if text.len() <= LONGEST_QUOTED {
            // This is how Drover's own messages quote a value.
            self.anywhere.insert(&format!("`{text}`"));
        }
    }

    fn add_fragments(&mut self, text: &str) {
        if text.len() < SHORTEST_INSIDE_WORD {
            self.echoes.insert(&STANDARD.encode(text));
        }
        for fragment in fragments(text) {
            self.echoes.insert(fragment);
        }
    }

    fn whole_secrets(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.anywhere.find(text, |_| true)
    }

    fn echoes(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut spans = self.whole_secrets(text);
        spans
            .extend(self.echoes.find(text, |span| span.len() >= SHORTEST_INSIDE_WORD || is_word(text, span)));
        let mut start = 0;
        for run in text.split(|c| !c.is_ascii_alphanumeric() && !b"+/-_".contains(c)) {
            if self.is_in_base64(run) {
                spans.push(start..start + run.len());
            }
            start += run.len() + 1;
        }
        spans
    }

    /// Whether `run` is base64 of something that holds a secret. Its first characters may be part of a path.
    fn is_in_base64(&self, run: &[u8]) -> bool {
        if run.len() < SHORTEST_INSIDE_WORD {
            return false;
        }
        let standard = |c: &u8| match c {
            b'-' => b'+',
            b'_' => b'/',
            other => *other,
        };
        (0..4).any(|skipped| {
            let mut encoded: Vec<u8> = run[skipped..].iter().map(standard).collect();
            encoded.resize(encoded.len().next_multiple_of(4), b'A');
            STANDARD.decode(encoded).is_ok_and(|plain| {
                !self.whole_secrets(&plain).is_empty()
                    || !self.echoes.find(&plain, |span| span.len() >= Redactor::SHORTEST).is_empty()
            })
        })
    }
}

impl Redactor {
    /// A shorter secret would match ordinary words.
    pub(super) const SHORTEST: usize = 5;

    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn known_mut(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Masks `secret` from now on, in any case and however it is escaped.
    pub fn add(&self, secret: &str) {
        let secret = secret.trim();
        if secret.is_empty() || is_header(secret) || self.known().secrets.contains(secret) {
            return;
        }
        let mut known = self.known_mut();
        known.secrets.insert(secret.to_owned());
        if secret.len() >= Self::SHORTEST {
            known.anywhere.insert(secret);
        } else {
            known.add_echo(secret);
        }
        known.add_fragments(secret);
    }

    /// Masks the value of a secret field where a provider echoes it. It may be an ordinary word elsewhere.
    pub(super) fn add_echo(&self, value: &str) {
        let value = value.trim();
        if value.is_empty() || is_header(value) || self.known().values.contains(value) {
            return;
        }
        let mut known = self.known_mut();
        known.values.insert(value.to_owned());
        known.add_echo(value);
        known.add_fragments(value);
    }

    /// Masks the field called `name` in the traces of the requests to `provider`.
    pub fn add_field(&self, provider: &str, name: &str) {
        if !self.has_field(provider, name) {
            self.known_mut().fields.entry(provider.to_owned()).or_default().insert(name.to_owned());
        }
    }

    pub(super) fn has_field(&self, provider: &str, name: &str) -> bool {
        self.known().fields.get(provider).is_some_and(|fields| fields.contains(name))
    }

    /// `text` with every whole secret of five bytes or more replaced by [`Secret::MASK`].
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.known();
        mask(text, |reading| known.whole_secrets(reading))
    }

    /// As [`scrub`](Self::scrub), and it also masks a short secret that stands as a word, one line or
    /// token of a long one, the value of a secret field, and any of these in base64.
    pub fn scrub_echo<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.known();
        mask(text, |reading| known.echoes(reading))
    }

    /// Scrubs every string inside `value`.
    #[doc(hidden)]
    pub fn scrub_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(clean) = self.scrub(text) {
                    *text = clean;
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.scrub_value(item);
                }
            }
            Value::Object(map) => {
                for item in map.values_mut() {
                    self.scrub_value(item);
                }
            }
            _ => {}
        }
    }
}

/// Masks what `find` finds in `text`, as it stands or with its escapes undone.
fn mask(text: &str, find: impl Fn(&[u8]) -> Vec<Range<usize>>) -> Cow<'_, str> {
    let mut spans = find(text.as_bytes());
    for reading in escapes::readings(text) {
        spans.extend(find(&reading.bytes).into_iter().map(|span| reading.origin(span)));
    }
    if spans.is_empty() {
        return Cow::Borrowed(text);
    }
    spans.sort_by_key(|span| span.start);
    let mut masked = String::new();
    let mut done = 0;
    for span in spans {
        if span.start >= done {
            masked += &text[done..span.start];
            masked += Secret::MASK;
        }
        done = done.max(span.end);
    }
    Cow::Owned(masked + &text[done..])
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redactor")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn knowing(secrets: &[&str]) -> Redactor {
        let redactor = Redactor::default();
        for secret in secrets {
            redactor.add(secret);
        }
        redactor
    }

    #[test]
    fn a_secret_is_masked_whole_in_each_spelling() {
        let redactor = knowing(&["Hunter", "Hunter\"2"]);
        assert_eq!(redactor.scrub(r#"Hunter"2 Hunter\"2 hunter"#), "(sensitive) (sensitive) (sensitive)");
    }

    #[test]
    fn an_escaped_echo_is_masked() {
        let redactor = knowing(&["café <🔑>/9"]);
        for echo in [
            r"caf\u00e9 \u003c\ud83d\udd11\u003e\/9",
            r"caf\\u00E9 <\\uD83D\\uDD11>/9",
            r"caf\u{e9} <\x{1f511}>/9",
            r"caf\xc3\xa9 <\U0001f511>/9",
            "caf%C3%A9+%3C%F0%9F%94%91%3E%2F9",
            "caf%25c3%25a9%2520%253C🔑%253E%252F9",
            "caf&#233; &lt;&#x1F511;&gt;/9",
        ] {
            assert_eq!(redactor.scrub(&format!("é 100% [{echo}] \\")), "é 100% [(sensitive)] \\", "{echo}");
        }
    }

    #[test]
    fn base64_is_masked_wherever_the_secret_lies_in_it() {
        let redactor = knowing(&["open-sesame", "z9"]);
        for plain in ["open-sesame", "a:open-sesame\n", "ab:open-sesame!", "abc:open-sesame", "z9"] {
            let masked = redactor.scrub_echo(&format!("got {}", STANDARD.encode(plain))).into_owned();
            assert_eq!(masked.trim_end_matches('='), "got (sensitive)", "{plain}");
        }
    }

    #[test]
    fn a_short_secret_is_masked_as_a_word_of_an_echo_and_in_no_other_text() {
        let redactor = knowing(&["z9", "2"]);
        let text = "z9 or 'Z9' in az9, and 2 of 20 at 10.0.2.2";
        assert_eq!(redactor.scrub(text), text);
        assert_eq!(
            redactor.scrub_echo(text),
            "(sensitive) or '(sensitive)' in az9, and (sensitive) of 20 at 10.0.2.2"
        );
    }

    #[test]
    fn a_line_or_token_of_a_file_is_masked_in_an_echo_and_its_boilerplate_is_not() {
        let file = "#cloud-config\r\npackages:\r\n  - git\r\nruncmd:\r\n  - join --token=4f9c2a7e61b0d3\r\npassword: tulip\r\n";
        let key = "ecdsa-sha2-nistp256 AAAAE2VjZHNhLXNoYTItbmlzdHAyNTY ops@example";
        let redactor = knowing(&[file, key, "#cloud-config\n"]);
        let unrelated = "#cloud-config needs packages: or runcmd: for git; ecdsa-sha2-nistp256 ops@example";
        assert_eq!(redactor.scrub_echo(unrelated), unrelated);
        for echo in ["password: tulip", "4f9c2a7e61b0d3", "AAAAE2VjZHNhLXNoYTItbmlzdHAyNTY"] {
            assert_eq!(redactor.scrub_echo(echo), Secret::MASK);
            assert_eq!(redactor.scrub(echo), echo);
        }
        assert_eq!(redactor.scrub(file.replace('\r', "").trim()), Secret::MASK);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_secret_outlasts_a_scrub_among_stray_escapes(
            secrets in prop::collection::vec("[xyé%]{5,8}", 1..6),
            noise in r"(\\u|\\x|\\|%|%C3|%A9|&#|;|\{|\}|00e9|d83d|[xyé ]){0,20}",
        ) {
            let redactor = knowing(&secrets.iter().map(String::as_str).collect::<Vec<_>>());
            let text = format!("{noise}{}{noise}", secrets[0]);
            for masked in [redactor.scrub(&text), redactor.scrub_echo(&text)] {
                prop_assert!(!secrets.iter().any(|secret| masked.contains(secret)), "{masked}");
            }
        }
    }
}
