//! The `${...}` syntax. It substitutes, and computes nothing.

use std::path::Path;

use drover_core::Address;

use crate::document::read_text;

/// The largest file that `${file:PATH}` reads.
const MAX_FILE_BYTES: usize = 1 << 20;

/// The most substitutions in one text, and the texts between them.
const MAX_PIECES: usize = 200_000;

pub(crate) const FILE_HELP: &str = "a relative path starts from the folder of the file that names it";

/// A cause and its likely fix.
pub type Complaint = (String, String);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    Var(String),
    Index,
    Env(String),
    File(String),
    Attribute { target: Address, pick: Pick, path: Vec<String> },
}

/// Which instance of a counted resource is meant.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pick {
    /// The one that the address names.
    Named,
    /// `web[index]`: the one with the referrer's own index.
    Same,
    /// `web[*]`: all, as a list.
    All,
}

pub(crate) fn parse(mut text: &str) -> Result<Vec<Piece>, Complaint> {
    let (mut pieces, mut literal) = (Vec::new(), String::new());
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            literal.extend([before, "${"]);
            text = after;
            continue;
        }
        let Some((inside, rest)) = after.split_once('}') else {
            return Err((
                "`${` is never closed".to_owned(),
                "close it with `}`, or write `$${` for the text `${`".into(),
            ));
        };
        if pieces.len() >= MAX_PIECES {
            return Err((
                format!("this text passes the limit of {MAX_PIECES} parts"),
                "shorten it".to_owned(),
            ));
        }
        literal.push_str(before);
        if !literal.is_empty() {
            pieces.push(Piece::Text(std::mem::take(&mut literal)));
        }
        pieces.push(piece(inside.trim()).ok_or_else(|| {
            let shown: String = inside.chars().take(60).collect();
            let help = "write `${var.NAME}`, `${index}`, `${env:NAME}`, `${file:PATH}` or `${RESOURCE.FIELD}`; \
                        `$${` is the text `${`";
            (format!("`${{{shown}}}` is not something that can be substituted"), help.to_owned())
        })?);
        text = rest;
    }
    literal.push_str(text);
    if !literal.is_empty() || pieces.is_empty() {
        pieces.push(Piece::Text(literal));
    }
    Ok(pieces)
}

fn piece(inside: &str) -> Option<Piece> {
    let named = |prefix| {
        inside.strip_prefix(prefix).map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned)
    };
    if inside.contains("${") {
        return None;
    }
    if inside == "index" {
        return Some(Piece::Index);
    }
    let simple =
        named("env:").map(Piece::Env).or(named("file:").map(Piece::File)).or(named("var.").map(Piece::Var));
    simple.or_else(|| {
        let (target, path) = inside.split_once('.')?;
        let (target, pick) = match (target.strip_suffix("[index]"), target.strip_suffix("[*]")) {
            (Some(name), _) => (name, Pick::Same),
            (_, Some(name)) => (name, Pick::All),
            _ => (target, Pick::Named),
        };
        let target =
            target.parse().ok().filter(|target: &Address| pick == Pick::Named || target.index().is_none())?;
        Some(Piece::Attribute { target, pick, path: keys(path)? })
    })
}

/// The keys in `a.b[0]`.
fn keys(path: &str) -> Option<Vec<String>> {
    let mut keys = Vec::new();
    for step in path.split('.') {
        let mut parts = step.split('[');
        keys.push(parts.next()?);
        keys.extend(parts.map(|part| part.strip_suffix(']')).collect::<Option<Vec<_>>>()?);
    }
    keys.into_iter().map(|key| (!key.is_empty() && !key.contains(']')).then(|| key.to_owned())).collect()
}

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn variable(name: &str, environment: Environment<'_>) -> Result<String, Complaint> {
    environment(name).ok_or_else(|| {
        (format!("the environment variable `{name}` is not set"), format!("set it: `export {name}=...`"))
    })
}

pub(crate) fn file(path: &str, folder: &Path) -> Result<String, Complaint> {
    let home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let full = home.unwrap_or_else(|| folder.join(path));
    read_text(&full, MAX_FILE_BYTES)
        .map_err(|cause| (format!("cannot read `{}`: {cause}", full.display()), FILE_HELP.to_owned()))
}

/// Substitutes `${env:NAME}` and `${file:PATH}`, the two forms that a config file may use.
pub fn substitute(text: &str, folder: &Path, environment: Environment<'_>) -> Result<String, Complaint> {
    let pieces = parse(text)?.into_iter().map(|piece| match piece {
        Piece::Text(text) => Ok(text),
        Piece::Env(name) => variable(&name, environment),
        Piece::File(path) => file(&path, folder),
        _ => Err((
            "this cannot be substituted here".to_owned(),
            "use `${env:NAME}` or `${file:PATH}`".to_owned(),
        )),
    });
    pieces.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubled_dollar_is_literal_and_a_lone_one_too() {
        assert_eq!(parse("a $${b} $5").unwrap(), [Piece::Text("a ${b} $5".into())]);
    }

    #[test]
    fn text_and_substitutions_alternate() {
        let pieces = parse("web-${ index }${var.zone}").unwrap();
        assert_eq!(pieces, [Piece::Text("web-".into()), Piece::Index, Piece::Var("zone".into())]);
    }

    #[test]
    fn anything_else_between_the_braces_is_refused() {
        for text in ["${HOME}", "${}", "${index + 1}", "${env:}", "${a.${index}}", "${open"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_survives_being_escaped(text in r"(\$|\{|\}|\$\{|index|.){0,12}") {
            prop_assert_eq!(parse(&text.replace("${", "$${")), Ok(vec![Piece::Text(text)]));
        }

        #[test]
        fn any_text_is_read_or_refused_in_a_short_message(text in r"(\$\{|\$|\}|env:|file:|var\.|index|[a.\[\]*0 ]|.){0,100}") {
            prop_assert!(parse(&text).err().is_none_or(|(cause, _)| cause.chars().count() < 120));
        }

        #[test]
        fn a_reference_that_is_taken_means_what_was_typed(typed in r"web(\[index\]|\[\*\]|\[1\]){0,2}(\.|\.a|\[|\]|\[0\]|b| ){1,5}") {
            if let Some(Piece::Attribute { target, pick, path }) = piece(typed.trim()) {
                let pick = match pick { Pick::Named => "", Pick::Same => "[index]", Pick::All => "[*]" };
                let (head, tail) = typed.trim().split_once('.').unwrap();
                prop_assert_eq!(head, format!("{target}{pick}"));
                prop_assert!(head.matches('[').count() < 2 && !path.iter().any(String::is_empty), "{typed}");
                let mut keys = path.iter();
                let mut rest = tail.strip_prefix(keys.next().unwrap());
                for key in keys {
                    rest = rest.and_then(|rest| rest.strip_prefix(&format!(".{key}")).or(rest.strip_prefix(&format!("[{key}]"))));
                }
                prop_assert_eq!(rest, Some(""), "{} is read as {:?}", typed, path);
            }
        }
    }
}
