//! The state folder and its lock.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{StoreError, gitignore};

const FILE: &str = "lock";

/// Makes the state folder, readable by its owner alone and ignored by git.
pub(crate) fn make_folder(folder: &Path) -> Result<(), StoreError> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).map_err(|error| StoreError::io(folder, &error))?;
    gitignore::ensure(folder);
    Ok(())
}

/// Options for a file that only its owner may read.
pub(crate) fn private_file() -> std::fs::OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}

/// The right to write. It lasts until this value, or the process, is gone.
pub(crate) struct Lock {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
}

impl Lock {
    pub(crate) fn take(folder: &Path) -> Result<Self, StoreError> {
        let path = folder.join(FILE);
        let failed = |error| StoreError::io(&path, &error);
        let mut file = private_file().open(&path).map_err(failed)?;
        // A process that was just killed, or a reader's probe, holds the lock for a moment.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => {
                    file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).map_err(failed)?;
                    return Ok(Self { file, path });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        Err(StoreError::Locked(Self::name(&path)))
    }

    fn name(path: &Path) -> String {
        let pid = std::fs::read_to_string(path).ok().and_then(|text| text.parse::<u32>().ok());
        pid.map_or("another process".to_owned(), |pid| format!("process {pid}"))
    }

    pub(crate) fn is_free(folder: &Path) -> bool {
        File::open(folder.join(FILE)).is_ok_and(|file| file.try_lock_shared().is_ok())
    }

    pub(crate) fn holder(folder: &Path) -> Option<String> {
        let path = folder.join(FILE);
        matches!(File::open(&path).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock))
            .then(|| Self::name(&path))
    }
}
