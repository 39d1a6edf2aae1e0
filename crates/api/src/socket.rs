//! Where the local socket is.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

const NAME: &str = "drover.sock";
/// What fits a socket's address on every Unix.
const LONGEST: usize = 100;

/// A path to the socket in a state folder that is short enough to bind or connect to.
#[derive(Debug)]
pub(crate) struct SocketPath {
    pub(crate) path: PathBuf,
    /// On Linux, a deep folder is reached through its descriptor, which has to stay open.
    _folder: Option<File>,
}

impl SocketPath {
    pub(crate) fn in_folder(folder: &Path) -> io::Result<Self> {
        let path = folder.join(NAME);
        if path.as_os_str().len() <= LONGEST || !cfg!(target_os = "linux") {
            return Ok(Self { path, _folder: None });
        }
        let folder = File::open(folder)?;
        Ok(Self {
            path: format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into(),
            _folder: Some(folder),
        })
    }
}
