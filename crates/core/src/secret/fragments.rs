//! The parts of a secret that a provider may echo on their own.

/// A secret of up to this many lines is no script or config file, so its short lines count too.
const FEW_LINES: usize = 3;
/// A longer file's shorter lines are such as `done` and `- git`.
const SHORTEST_LINE: usize = 6;
/// Later lines of a large file are not searched for one by one. User data has fewer.
const MAX_LINES: usize = 4000;
/// A word of this length that mixes letters and digits is likely a token or a key.
const SHORTEST_TOKEN: usize = 12;

/// Whether `line` only says what sort of file it starts.
pub(super) fn is_header(line: &str) -> bool {
    !line.contains('\n') && (line == "#cloud-config" || line.starts_with("#!/"))
}

/// Whether `line` is one that any file of its sort has, such as `packages:` or a PEM boundary.
fn is_boilerplate(line: &str) -> bool {
    let key = line.trim_start_matches("- ").trim_end_matches(['|', '>', '-', ' ']).strip_suffix(':');
    is_header(line)
        || line.starts_with("-----")
        || key.is_some_and(|key| key.bytes().all(|c| c.is_ascii_lowercase() || c == b'_' || c == b'-'))
        || !line.contains(char::is_alphanumeric)
}

fn is_token(word: &str) -> bool {
    let is_key_type =
        ["ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-"].iter().any(|sort| word.starts_with(sort));
    word.len() >= SHORTEST_TOKEN
        && word.contains(|c: char| c.is_ascii_digit())
        && word.contains(char::is_alphabetic)
        && !is_key_type
}

/// The lines of `secret` that tell something about it, and the tokens in them.
pub(super) fn fragments(secret: &str) -> Vec<&str> {
    let lines: Vec<&str> = secret.lines().map(str::trim).take(MAX_LINES).collect();
    let shortest = if lines.len() <= FEW_LINES { 1 } else { SHORTEST_LINE };
    let mut fragments = Vec::new();
    for line in &lines {
        if line.len() >= shortest && !is_boilerplate(line) {
            fragments.push(*line);
            let words = line.split(|c: char| c.is_whitespace() || "\"'=,;[]{}".contains(c));
            fragments.extend(words.filter(|word| is_token(word)));
        }
    }
    fragments.retain(|fragment| fragment.len() < secret.len());
    fragments
}
