//! More clients than a supervisor has connections for.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
};

use crate::support::*;

/// A listener has this many connections.
const PLACES: usize = 400;

fn head(request: &str, more: &str) -> String {
    format!("{request} HTTP/1.1\r\nhost: x\r\n{more}\r\n")
}

/// Sends a request with the token, and reads as far as its status.
fn status(stream: &mut (impl Read + Write), request: &str) -> String {
    stream.write_all(head(request, &format!("authorization: Bearer {API_TOKEN}\r\n")).as_bytes()).unwrap();
    let line = BufReader::new(stream).lines().next().unwrap().unwrap();
    line.split(' ').nth(1).unwrap().to_owned()
}

/// Crowds one listener with streams and with each sort of idler, and has it serve probes, `ls` and an apply.
fn crowd<S: Read + Write>(sandbox: &Sandbox, supervisor: &Supervisor, flags: &str, connect: impl Fn() -> S) {
    let mut subscribers = Vec::new();
    for _ in 0..300 {
        let mut stream = connect();
        match status(&mut stream, "GET /v1/events").as_str() {
            "200" => subscribers.push(stream),
            refusal => assert_eq!(refusal, "503"),
        }
    }
    assert_eq!(subscribers.len(), 256);

    let idlers = [
        String::new(),
        "GET /hea".to_owned(),
        head("GET /healthz", ""),
        head("POST /login", "content-length: 9\r\n"),
    ];
    for opening in idlers {
        let mut crowd = Vec::new();
        for _ in 0..300 {
            crowd.push_mut(connect()).write_all(opening.as_bytes()).unwrap();
        }
        for probe in ["GET /healthz", "GET /readyz"] {
            assert_eq!(status(&mut connect(), probe), "200");
        }
        sandbox.ok(&format!("ls {flags}"));
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", supervisor.child.id())).unwrap().count();
        assert!(descriptors < PLACES + 100, "{descriptors}");
    }

    // No subscriber had to make way, and an apply needs no subscription.
    sandbox.write("m.yaml", stack(&[server("web", "", "")]));
    sandbox.ok(&format!("apply -f m.yaml --yes {flags}"));
    for stream in subscribers {
        assert!(BufReader::new(stream).lines().any(|line| line.unwrap().contains("run_finished")));
    }
}

fn served() -> (Sandbox, Supervisor) {
    let sandbox = Sandbox::new();
    sandbox.configure_api("");
    let supervisor = sandbox.supervise("run");
    sandbox.ok("ls");
    (sandbox, supervisor)
}

/// One test has both listeners in turn, so that the suite stays under the usual limit of descriptors.
#[test]
fn probes_and_commands_are_served_however_many_clients_idle_or_stream() {
    let (sandbox, supervisor) = served();
    let address = supervisor.url.trim_start_matches("http://");
    crowd(&sandbox, &supervisor, &format!("--addr {address}"), || TcpStream::connect(address).unwrap());

    let (sandbox, supervisor) = served();
    crowd(&sandbox, &supervisor, "", || UnixStream::connect(sandbox.path(".drover/drover.sock")).unwrap());
}
