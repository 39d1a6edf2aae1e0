//! Standard output that cannot be written.

use std::{
    fs::File,
    io::Write,
    process::{Command, Stdio},
};

use crate::support::*;

const COMPLAINT: &str = "cannot write to standard output";

fn run_into(sandbox: &Sandbox, line: &str, stdout: impl Into<Stdio>) -> Output {
    Output::of(sandbox.command(line).stdout(stdout).spawn().unwrap())
}

fn full() -> File {
    File::create("/dev/full").unwrap()
}

#[test]
fn every_command_exits_1_when_its_output_is_lost() {
    let sandbox = Sandbox::with(|options| options.preload = 1);
    sandbox.write("m.yaml", stack(&[server("web", "", "")]));
    sandbox.write("other.yaml", stack(&[server("web", "", ""), server("more", "", "")]));
    sandbox.ok("apply -f m.yaml --yes");
    for line in [
        "--help",
        "--version",
        "ls",
        "ls --json",
        "show web",
        "export",
        "plan -f other.yaml --detailed-exitcode",
        "plan -f m.yaml --json",
        "ops",
        "pools --json",
        "doctor",
        "schema",
        "completions bash",
        "store backup copy.db",
    ] {
        assert_has(run_into(&sandbox, line, full()).exits(1).stderr, COMPLAINT);
    }
    let read_only = File::open("/dev/null").unwrap();
    assert_has(run_into(&sandbox, "ls", read_only).exits(1).stderr, COMPLAINT);
}

#[test]
fn a_file_that_fills_part_way_exits_1() {
    let sandbox = Sandbox::with(|options| options.preload = 30);
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -f 4; exec \"$0\" export > e.yaml", env!("CARGO_BIN_EXE_drover")]);
    shell.env_clear().current_dir(sandbox.path("")).stderr(Stdio::piped());
    assert_has(Output::of(shell.spawn().unwrap()).exits(1).stderr, COMPLAINT);
    assert_has(sandbox.read("e.yaml"), "resources:");
}

#[test]
fn an_apply_runs_to_its_end_whatever_becomes_of_its_output() {
    let sandbox = Sandbox::new();
    sandbox.write("m.yaml", hybrid());
    assert_has(run_into(&sandbox, "apply -f m.yaml --yes", full()).exits(1).stderr, COMPLAINT);
    sandbox.ok("plan -f m.yaml --detailed-exitcode");

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let output = run_into(&sandbox, "destroy -f m.yaml --yes", closed).exits(0);
    assert!(!output.stderr.contains(COMPLAINT), "{}", output.stderr);
    assert!(sandbox.cloud.machines().is_empty());
}

#[test]
fn nobody_is_asked_to_approve_a_plan_that_was_not_shown() {
    let sandbox = Sandbox::new();
    sandbox.write("m.yaml", hybrid());
    let (answer, mut typist) = std::io::pipe().unwrap();
    typist.write_all(b"yes\n").unwrap();
    let child = sandbox.command("apply -f m.yaml").stdin(answer).stdout(full()).spawn().unwrap();
    assert_has(Output::of(child).exits(1).stderr, "nothing was done");
    assert!(sandbox.writes().is_empty());
}
