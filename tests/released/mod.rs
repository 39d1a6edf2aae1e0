//! What each release stored and offered, which every later version must go on reading and offering.
//!
//! Each numbered folder is one release's, and is never edited. `just fixtures N` makes a new one.

mod stored;
mod surface;

use std::path::{Path, PathBuf};

fn releases() -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released").read_dir().unwrap();
    let folders: Vec<PathBuf> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

/// Where to keep what this version makes, if anywhere.
fn new_release() -> Option<PathBuf> {
    std::env::var_os("DROVER_FIXTURES").map(PathBuf::from)
}
