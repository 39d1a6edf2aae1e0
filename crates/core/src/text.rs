//! Rules for names, and helpers for messages.

use std::{borrow::Cow, time::Duration};

use serde::{Deserialize, Deserializer};

/// Whether `text` is a label name or value by Kubernetes' and Hetzner's rules.
#[doc(hidden)]
pub fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, b"-_.")
}

/// Whether `text` is a host name by RFC 1123.
#[doc(hidden)]
pub fn is_hostname(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| part.len() <= 63 && is_word(part, b"-"))
}

fn is_word(text: &str, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.last().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || inner.contains(byte))
}

/// Whether `line` has the form of one OpenSSH public key: a type, a base64 blob, maybe a comment.
#[doc(hidden)]
pub fn is_public_key(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let known = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|prefix| word.starts_with(prefix));
    let base64 = |word: &str| word.bytes().all(|c| c.is_ascii_alphanumeric() || b"+/=".contains(&c));
    !line.contains('\n') && words.next().is_some_and(known) && words.next().is_some_and(base64)
}

/// Refuses a script that was saved with Windows line ends. The machine would boot, and not run it.
#[doc(hidden)]
pub fn check_script(field: &str, text: &str) -> Result<(), crate::Problem> {
    let is_broken =
        text.starts_with("#!") && text.split('\n').next().is_some_and(|first| first.ends_with('\r'));
    let cause = format!("`{field}` is a script with Windows line ends, which Linux cannot run");
    if is_broken { Err(crate::Problem::new(field, cause, "save it with LF line ends")) } else { Ok(()) }
}

/// `text` with LF line ends and no byte order mark.
pub fn unix_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// `text` cut to at most `limit` characters. The cut takes a whole line, or else a whole word, since a
/// [`Redactor`](crate::Redactor) would not know half of a secret.
pub fn truncate(text: &str, limit: usize) -> &str {
    let Some((end, _)) = text.char_indices().nth(limit) else { return text };
    let head = &text[..end];
    head.rsplit_once('\n').or_else(|| head.rsplit_once(' ')).map_or(head, |(kept, _)| kept)
}

/// Advice for a name that is not among `known`: the likely misspelling, or else the choices.
#[doc(hidden)]
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let known: Vec<&str> = known.into_iter().collect();
    let name: String = name.chars().take(128).collect::<String>().to_lowercase();
    let closest = known
        .iter()
        .map(|candidate| {
            let contained = name.len() > 2 && candidate.contains(&name);
            let score = strsim::normalized_damerau_levenshtein(&name, candidate);
            (if contained { score.max(0.6) } else { score }, candidate)
        })
        .filter(|(score, _)| *score >= 0.6)
        .reduce(|best, next| if next.0 > best.0 { next } else { best });
    match closest {
        Some((_, candidate)) => format!("did you mean `{candidate}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None if known.len() > LISTED => format!("use one of: {}, ...", known[..LISTED].join(", ")),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// Whether a terminal would obey `c` and not show it.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// JSON with the same meaning, in which the characters that a terminal would obey are escapes.
#[doc(hidden)]
pub fn printable_json(json: &str) -> Cow<'_, str> {
    // Below this, JSON has escaped them already, and a line break is its own layout.
    let raw = |c: char| c >= '\u{7f}' && steers(c);
    if !json.contains(raw) {
        return Cow::Borrowed(json);
    }
    Cow::Owned(
        json.chars().map(|c| if raw(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect(),
    )
}

/// `text` with the characters that a terminal would obey written as escapes.
#[doc(hidden)]
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut plain = String::new();
    for c in text.chars() {
        if steers(c) { plain.extend(c.escape_default()) } else { plain.push(c) }
    }
    Cow::Owned(plain)
}

/// The present moment in RFC 3339, in UTC, to the millisecond.
#[doc(hidden)]
pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

/// Whether `text` matches `pattern`, in which `*` stands for any text.
#[doc(hidden)]
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.all(|part| rest.split_once(part).map(|(_, after)| rest = after).is_some()) && rest.ends_with(last)
}

/// Reads a duration of up to 30 days, such as `90s` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    text.parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(text))
        .ok()
        .filter(|duration| *duration <= Duration::from_secs(30 * 24 * 3600))
        .ok_or_else(|| format!("`{text}` is not a duration of up to 30 days, such as `90s` or `15m`"))
}

/// A duration in a config file or a spec, written as [`parse_duration`] reads it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, schemars::JsonSchema)]
#[schemars(with = "String", extend("format" = "duration"))]
pub struct TimeSpan(pub Duration);

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_duration(&String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_is_suggested_and_a_far_one_gets_the_choices() {
        assert_eq!(suggest("server_typ", ["name", "server_type"]), "did you mean `server_type`?");
        assert_eq!(suggest("type", ["name", "server_type"]), "did you mean `server_type`?");
        assert_eq!(suggest("colour", ["name", "image"]), "use one of: name, image");
    }

    #[test]
    fn a_cut_leaves_no_half_of_a_line_or_word() {
        assert_eq!(truncate("one\ntwo three", 11), "one");
        assert_eq!(truncate("é two three", 8), "é two");
        assert_eq!(truncate("one two", 7), "one two");
    }

    #[test]
    fn terminal_escapes_become_text() {
        assert_eq!(printable("a\u{1b}[2Jb\né"), "a\\u{1b}[2Jb\\né");
    }
}
