//! Saved plans on disk.

use std::{
    fs::{File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context as _, Result, anyhow, bail};
use drover_plan::document::read_text;
use serde::{Deserialize, de::IgnoredAny};

const MAX_BYTES: usize = 2 << 30;
const PRIVATE: u32 = 0o600;

/// Whether `path` is a file that begins as a saved plan does, in any encoding.
pub(super) fn is_likely(path: &Path) -> bool {
    let mut start = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read(&mut start)).is_ok()
        && start.contains(&b'{')
}

/// The text of the saved plan at `path`. An engine also takes one with no readable part, which no file should be.
pub(super) fn read(path: &Path) -> Result<String> {
    #[derive(Deserialize)]
    struct Parts {
        plan: Option<IgnoredAny>,
        sealed: Option<IgnoredAny>,
    }
    let text =
        read_text(path, MAX_BYTES).map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
    if let Ok(Parts { plan: None, sealed: Some(_) }) = serde_json::from_str(&text) {
        bail!(
            "{}: the readable part of this plan is missing, so the file was changed after it was saved; plan again",
            path.display()
        );
    }
    Ok(text)
}

/// Saves a plan for its owner alone. It overwrites only another plan, or an empty file.
pub(super) fn write(path: &Path, text: &str) -> Result<()> {
    let is_plan = |text: String| text.is_empty() || text.contains("\"sealed\"");
    if path.is_file() && !read_text(path, MAX_BYTES).is_ok_and(is_plan) {
        bail!(
            "{} exists and is not a saved plan, so it is not overwritten; give `--out` another name",
            path.display()
        );
    }
    write_private(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(false).mode(PRIVATE).open(path)?;
    if !file.metadata()?.is_file() {
        // The mode of a pipe or a device is not ours to change.
        return file.write_all(text.as_bytes());
    }
    file.set_permissions(Permissions::from_mode(PRIVATE))?;
    file.set_len(0)?;
    // Half a plan would not be recognized as one, and so would stand in the way of the next try.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(file.set_len(0)))
}
