//! Undoes the escapes in a text, and remembers where each byte came from.
//!
//! The usual decoders cannot serve here. They refuse text that is escaped only in places, and they
//! do not say which part of the original to mask.

use std::ops::Range;

/// One reading of a text.
pub(super) struct Reading {
    pub(super) bytes: Vec<u8>,
    /// The offset in the original of each byte, and then of the end.
    origins: Vec<usize>,
}

enum Unescaped {
    Byte(u8),
    Char(char),
}

/// Reads the escape that a text starts with, and returns its meaning and its length.
type Decoder = fn(&[u8]) -> Option<(Unescaped, usize)>;

const DECODERS: [(u8, Decoder); 3] = [(b'\\', backslash), (b'%', percent), (b'&', entity)];

/// The readings of `text` with one layer of escapes undone, and with two.
pub(super) fn readings(text: &str) -> Vec<Reading> {
    let mut all = Vec::new();
    for decoder in DECODERS {
        let Some(once) = decode(text.as_bytes(), decoder) else { continue };
        for decoder in DECODERS {
            if let Some(mut twice) = decode(&once.bytes, decoder) {
                for origin in &mut twice.origins {
                    *origin = once.origins[*origin];
                }
                all.push(twice);
            }
        }
        all.push(once);
    }
    all
}

impl Reading {
    /// The part of the original that `span` was read from.
    pub(super) fn origin(&self, span: Range<usize>) -> Range<usize> {
        self.origins[span.start]..self.origins[span.end]
    }
}

/// Returns `None` if `text` has no such escape.
fn decode(text: &[u8], (lead, decoder): (u8, Decoder)) -> Option<Reading> {
    if !text.contains(&lead) {
        return None;
    }
    let mut reading = Reading { bytes: Vec::new(), origins: Vec::new() };
    let mut at = 0;
    while at < text.len() {
        let escape = if text[at] == lead { decoder(&text[at..]) } else { None };
        let (meaning, length) = escape.unwrap_or((Unescaped::Byte(text[at]), 1));
        match meaning {
            Unescaped::Byte(byte) => reading.bytes.push(byte),
            Unescaped::Char(c) => reading.bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
        reading.origins.resize(reading.bytes.len(), at);
        at += length;
    }
    reading.origins.push(text.len());
    (reading.bytes.len() < text.len()).then_some(reading)
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

fn hex_byte(digits: &[u8]) -> Option<Unescaped> {
    Some(Unescaped::Byte(number(digits, 16)?.try_into().ok()?))
}

/// The offset of `end`, if it comes soon enough to close an escape.
fn closing(text: &[u8], end: u8) -> Option<usize> {
    text.iter().take(12).position(|byte| *byte == end)
}

/// Reads the escapes of JSON, Go, Python, Perl and Rust.
fn backslash(text: &[u8]) -> Option<(Unescaped, usize)> {
    let character = |digits: &[u8]| Some(Unescaped::Char(char::from_u32(number(digits, 16)?)?));
    match text.get(1..)? {
        [b'u' | b'x', b'{', ..] => {
            let end = closing(text, b'}')?;
            Some((character(&text[3..end])?, end + 1))
        }
        [b'u', ..] => match character(text.get(2..6)?) {
            Some(single) => Some((single, 6)),
            None => Some((surrogate_pair(text.get(..12)?)?, 12)),
        },
        [b'U', ..] => Some((character(text.get(2..10)?)?, 10)),
        [b'x', ..] => Some((hex_byte(text.get(2..4)?)?, 4)),
        [b'n', ..] => Some((Unescaped::Byte(b'\n'), 2)),
        [b'r', ..] => Some((Unescaped::Byte(b'\r'), 2)),
        [b't', ..] => Some((Unescaped::Byte(b'\t'), 2)),
        [other, ..] if other.is_ascii_punctuation() => Some((Unescaped::Byte(*other), 2)),
        _ => None,
    }
}

fn surrogate_pair(escapes: &[u8]) -> Option<Unescaped> {
    let unit = |escape: &[u8]| u16::try_from(number(escape.strip_prefix(b"\\u")?, 16)?).ok();
    let units = [unit(&escapes[..6])?, unit(&escapes[6..])?];
    Some(Unescaped::Char(char::decode_utf16(units).next()?.ok()?))
}

fn percent(text: &[u8]) -> Option<(Unescaped, usize)> {
    Some((hex_byte(text.get(1..3)?)?, 3))
}

/// Reads the entities of XML, which a proxy's error page may use.
fn entity(text: &[u8]) -> Option<(Unescaped, usize)> {
    let end = closing(text, b';')?;
    let meaning = match &text[1..end] {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((Unescaped::Char(meaning), end + 1))
}
