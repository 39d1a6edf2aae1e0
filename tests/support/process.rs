//! Programs that tests make, and their processes.

use std::{path::Path, process::Command};

/// Makes `path` a shell script. Another process writes it: were it ever open here, a child that some other
/// test was starting could hold it, and running it would fail as "text file busy".
pub fn install(path: &Path, script: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(path).arg(script).status().unwrap().success());
}

/// One that has ended and waits to be reaped is not.
pub fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
