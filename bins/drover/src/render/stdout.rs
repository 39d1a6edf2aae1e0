//! Standard output. A failed write is remembered, and reported when the command ends, so that it never
//! stops an apply half-way.

use std::{
    fmt::Display,
    fs::File,
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
    sync::OnceLock,
};

use anyhow::{Result, bail};

static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Prints a line. After a failed write it prints nothing more, so that the output has no gap in it.
pub(crate) fn say(line: impl Display) {
    if is_open()
        && let Err(error) = write(&format!("{line}\n"))
    {
        FAILURE.get_or_init(|| error);
    }
}

/// `Stdout` itself reports success for a descriptor that is not open for writing.
fn write(text: &str) -> io::Result<()> {
    File::from(io::stdout().as_fd().try_clone_to_owned()?).write_all(text.as_bytes())
}

/// Whether every write so far has succeeded.
pub(crate) fn is_open() -> bool {
    FAILURE.get().is_none()
}

/// Fails if output was lost. A closed pipe is no failure: its reader, such as `head`, has all that it wants.
pub(crate) fn check() -> Result<()> {
    match FAILURE.get() {
        Some(error) if error.kind() != ErrorKind::BrokenPipe => bail!(
            "cannot write to standard output: {error}; the output is incomplete, so make room or send it elsewhere"
        ),
        _ => Ok(()),
    }
}
