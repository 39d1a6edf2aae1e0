//! `drover run` in a sandbox.

use std::{
    fs::File,
    process::{Child, Command},
    time::Duration,
};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

use super::Sandbox;

pub const API_TOKEN: &str = "api-token-0123456789";

/// Waits for `probe` to give something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = probe() {
            return found;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it never came to be that {what}");
}

pub fn signal(child: &Child, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success()
    );
}

/// It is killed when this is dropped. Its log is `run.log`, in JSON.
pub struct Supervisor {
    pub child: Child,
    pub url: String,
    pub http: Client,
}

impl Sandbox {
    /// Adds `[api]` to the config, with these further lines, and has both providers listed often.
    pub fn configure_api(&self, api: &str) {
        let often = ["cloud", "office"]
            .map(|name| format!("[providers.{name}.discovery]\ninterval = \"200ms\"\n"))
            .concat();
        self.append(
            "drover.toml",
            &format!("{often}[api]\nlisten = \"127.0.0.1:0\"\ntoken = \"{API_TOKEN}\"\n{api}"),
        );
    }

    /// Runs `line`, such as `run`, until it is supervising.
    pub fn supervise(&self, line: &str) -> Supervisor {
        self.start(line, "supervising")
    }

    /// Runs `line` until it logs `text`.
    pub fn start(&self, line: &str, text: &str) -> Supervisor {
        let log = File::create(self.path("run.log")).unwrap();
        let child = self.command(&format!("{line} --log-format json")).stderr(log).spawn().unwrap();
        let http = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([])
            .build()
            .unwrap();
        let mut supervisor = Supervisor { child, url: String::new(), http };
        let start = eventually(text, || {
            assert!(supervisor.child.try_wait().unwrap().is_none(), "{}", self.read("run.log"));
            self.logged(text).pop()
        });
        supervisor.url = start["url"].as_str().unwrap_or_default().to_owned();
        supervisor
    }

    /// The log's entries whose message holds `text`.
    pub fn logged(&self, text: &str) -> Vec<Value> {
        let log = self.read("run.log");
        let entries = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str::<Value>(line).expect(&log));
        entries.filter(|entry| entry["message"].as_str().unwrap().contains(text)).collect()
    }
}

impl Supervisor {
    /// A request such as `GET /v1/status`, with no token.
    pub fn anonymous(&self, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        self.http.request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    pub fn request(&self, route: &str) -> RequestBuilder {
        self.anonymous(route).bearer_auth(API_TOKEN)
    }

    pub fn get(&self, path: &str) -> Value {
        self.request(&format!("GET {path}")).send().unwrap().error_for_status().unwrap().json().unwrap()
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let response = self.request(&format!("POST {path}")).json(body).send().unwrap();
        (response.status().as_u16(), response.json().unwrap())
    }

    /// Waits until the newest apply is in `state`.
    pub fn await_apply(&self, state: &str) -> Value {
        eventually(&format!("the apply is {state}"), || {
            Some(self.get("/v1/applies")[0].clone()).filter(|apply| apply["state"] == state)
        })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}
