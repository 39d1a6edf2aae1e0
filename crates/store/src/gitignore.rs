//! Keeps the store, and above all its sealing key, out of git.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::Path,
};

use drover_core::text::matches_pattern;

const FILE: &str = ".gitignore";
/// All that Drover keeps in a state folder.
const OWN_FILES: [&str; 6] =
    ["drover.db*", "sealing.key*", "lock", "drover.sock", "damaged-*.db*", ".drover-*"];

/// Makes git ignore a folder that is Drover's alone. In one that holds other things, such as a project's root,
/// it only adds Drover's own files to what is ignored. A failure stops nothing, since the folder may be read-only.
pub(crate) fn ensure(folder: &Path) {
    if let Err(error) = update(folder) {
        tracing::debug!("cannot update {}: {error}", folder.join(FILE).display());
    }
}

fn update(folder: &Path) -> io::Result<()> {
    let path = folder.join(FILE);
    let existing = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read?,
    };
    let has = |pattern: &str| existing.lines().any(|line| line.trim_end() == pattern);
    if has("*") {
        return Ok(());
    }
    let mut patterns = if existing.is_empty() && is_dedicated(folder)? {
        vec!["*".to_owned()]
    } else {
        OWN_FILES.map(|name| format!("/{name}")).into()
    };
    patterns.retain(|pattern| !has(pattern));
    if patterns.is_empty() {
        return Ok(());
    }
    let gap = if existing.is_empty() { "" } else { "\n" };
    let text = format!(
        "{gap}# Drover's store and its sealing key must not be committed.\n{}\n",
        patterns.join("\n")
    );
    File::options().append(true).create(true).open(path)?.write_all(text.as_bytes())
}

fn is_dedicated(folder: &Path) -> io::Result<bool> {
    if folder.ends_with(".drover") {
        return Ok(true);
    }
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if name != FILE && !OWN_FILES.iter().any(|own| matches_pattern(own, &name.to_string_lossy())) {
            return Ok(false);
        }
    }
    Ok(true)
}
