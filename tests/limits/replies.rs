//! Replies that are not the provider's JSON.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use drover_core::{ErrorClass, ProviderError};
use drover_http::{Budget, Client, Dialect, Request, Response, Transport, TransportError};

use crate::support::*;

const PAGE: &str = "<!DOCTYPE html><html><body>Please sign in</body></html>";
const HALF: &str = r#"{"servers": [{"id": 1, "na"#;

/// Answers every request with `status` and `body`, claiming `missing` more bytes than it sends. Returns its URL.
fn serve(status: u16, body: &'static str, missing: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let length = body.len() + missing;
            let _ = write!(
                stream,
                "HTTP/1.1 {status} Any\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            );
        }
    });
    url
}

#[test]
fn every_provider_names_a_reply_that_is_html_or_cut_off() {
    let sandbox = Sandbox::new();
    for (url, cause) in [
        (serve(200, PAGE, 0), "is an HTML page"),
        (serve(403, PAGE, 0), "is an HTML page"),
        (serve(200, HALF, 0), "is JSON that is cut off"),
        (serve(200, HALF, 100), "the reply was cut off"),
        (serve(200, "", 0), "is empty"),
    ] {
        let config = [("hetzner", ""), ("proxmox", ""), ("metal", "project_id = \"any\""), ("nomad", "")].map(
            |(name, more)| {
                format!("[providers.{name}]\ntype = \"{name}\"\nendpoint = \"{url}\"\ntoken = \"{TOKEN}\"\n{more}\n")
            },
        );
        sandbox.write("drover.toml", config.concat());
        let stderr = sandbox.run("ls --all").exits(1).stderr;
        let errors: Vec<&str> = stderr.lines().filter(|line| line.starts_with("error:")).collect();
        assert!(errors.len() == 4 && errors.iter().all(|error| error.contains(cause)), "{cause}: {stderr}");
    }
}

struct Canned(&'static str);

#[async_trait]
impl Transport for Canned {
    async fn send(&self, _: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        Ok(http::Response::new(self.0.into()))
    }
}

struct Json;

impl Dialect for Json {
    fn error(&self, response: &Response) -> ProviderError {
        ProviderError::rejected(&response.reason)
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_garbled_has_an_unknown_outcome_and_is_sent_once() {
    let client = |body| {
        let budget = Budget::new(10.0, 10.0, 1);
        Client::new(
            "http://localhost".to_owned(),
            Arc::new(Canned(body)),
            Json,
            budget,
            Duration::from_secs(1),
        )
        .expecting_json()
    };
    let write = Request::new(http::Method::DELETE, "/servers/1");
    for body in [PAGE, HALF, "OK"] {
        let client = client(body);
        assert_eq!(client.call(&write).await.unwrap_err().error.class, ErrorClass::OutcomeUnknown);
        assert_eq!(client.usage().writes, 1);
        let read = client.call(&Request::get("/servers")).await;
        assert_eq!(read.unwrap_err().error.class, ErrorClass::Unavailable);
    }
    assert!(client("").call(&write).await.is_ok());
}
