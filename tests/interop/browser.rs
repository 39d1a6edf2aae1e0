//! Headless Chromium, driven through chromedriver. It can resolve no name, so it stays on loopback.

use std::{
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    process::{Child, Command, Stdio},
};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::support::*;

pub struct Browser {
    driver: Child,
    session: String,
    http: Client,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Self {
        // It picks a port that is free for IPv6, and exits if that one is taken for IPv4.
        let (driver, port) = eventually("chromedriver listens", || {
            let mut driver = Command::new("chromedriver")
                .arg("--port=0")
                .stdout(Stdio::piped())
                .spawn()
                .expect("install Chromium and chromedriver");
            let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
            let port = lines.find_map(|line| {
                Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
            });
            if port.is_none() {
                driver.wait().unwrap();
            }
            Some((driver, port?))
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1400,960";
        let mut arguments: Vec<String> = flags.split(' ').map(str::to_owned).collect();
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned());
        arguments.push(format!("--user-data-dir={}", sandbox.path("browser").display()));
        // Chromium will not start as root with its sandbox on.
        arguments
            .extend((sandbox.path(".").metadata().unwrap().uid() == 0).then(|| "--no-sandbox".to_owned()));
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session"), http };
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        let response = self.http.post(format!("{}{path}", self.session)).json(&body).send().unwrap();
        let (status, mut reply) = (response.status(), response.json::<Value>().unwrap());
        assert!(status.is_success(), "{path} {body}: {reply}");
        reply["value"].take()
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Types into what `selector` finds. `\n` is the Enter key.
    pub fn press(&self, selector: &str, keys: &str) {
        let element = self.post("/element", json!({"using": "css selector", "value": selector}));
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/value"), json!({"text": keys}));
    }

    pub fn click(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).click()"));
    }

    /// Waits until what `selector` finds shows `text`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        let shown = || self.evaluate(&format!("document.querySelector({selector:?})?.innerText ?? ''"));
        eventually(&format!("{selector} shows `{text}`"), || {
            shown().as_str().unwrap().contains(text).then_some(())
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).send();
        self.driver.kill().unwrap();
        self.driver.wait().unwrap();
    }
}
