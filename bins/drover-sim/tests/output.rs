//! The simulator's own command line.
#![allow(clippy::unwrap_used)]

use std::{fs::File, process::Command};

#[test]
fn a_failed_write_to_standard_output_exits_1() {
    for line in ["--help", "--version", "hetzner --token any"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drover-sim"));
        let output =
            command.args(line.split(' ')).stdout(File::create("/dev/full").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("cannot write to standard output"),
            "{line}"
        );
    }
}
