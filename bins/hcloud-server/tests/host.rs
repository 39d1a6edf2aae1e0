//! The autoscaler's side of the protocol.

use std::{collections::HashMap, net::Ipv4Addr, process::Stdio, time::Duration};

use bytes::Bytes;
use drover_sim::{Options, Server, Simulator};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UnixStream,
    process::{Child, Command},
};

pub const TOKEN: &str = "sim-token-5ecret";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh a@test";
const PACKAGE: &str = "hashicorp.nomad_autoscaler.plugins";

#[derive(Message)]
struct Config(#[prost(map = "string, string", tag = "1")] HashMap<String, String>);

#[derive(Message)]
struct Action(#[prost(int64, tag = "1")] i64);

#[derive(Message)]
struct Scale(
    #[prost(message, optional, tag = "1")] Option<Action>,
    #[prost(map = "string, string", tag = "2")] HashMap<String, String>,
);

#[derive(Message)]
struct Status(#[prost(bool, tag = "1")] bool, #[prost(int64, tag = "2")] i64);

pub struct Host {
    pub cloud: Simulator,
    pub nomad: Simulator,
    pub target: HashMap<String, String>,
    servers: [Server; 2],
    plugin: Option<(Child, SendRequest<Full<Bytes>>)>,
    folder: tempfile::TempDir,
}

fn map(pairs: &[(&str, &str)]) -> HashMap<String, String> {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

impl Host {
    pub async fn start() -> Self {
        let mut options = Options::new(TOKEN);
        options.task_time = Duration::ZERO;
        let (cloud, nomad, address) =
            (Simulator::hetzner(&options), Simulator::nomad(&options), (Ipv4Addr::LOCALHOST, 0).into());
        let servers =
            [cloud.listen(address, false).await.unwrap(), nomad.listen(address, false).await.unwrap()];
        let target = map(&[
            ("hcloud_group_id", "workers"),
            ("hcloud_location", "fsn1"),
            ("hcloud_ssh_keys", "admin"),
            ("hcloud_user_data", "#cloud-config"),
            ("node_class", "worker"),
        ]);
        let mut host =
            Self { cloud, nomad, target, servers, plugin: None, folder: tempfile::tempdir().unwrap() };
        host.hetzner("POST /ssh_keys", json!({"name": "admin", "public_key": KEY})).await;
        host.restart().await;
        host
    }

    /// Kills the plugin, if it runs, and starts it.
    pub async fn restart(&mut self) {
        if let Some((mut child, _)) = self.plugin.take() {
            child.kill().await.unwrap();
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_hcloud-server"));
        command.env_clear().env("HCLOUD_ENDPOINT", self.servers[0].url()).env("TMPDIR", self.folder.path());
        command.env(
            "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE",
            "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3",
        );
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        let socket = line.strip_prefix("1|1|unix|").unwrap().strip_suffix("|grpc|").unwrap();
        let (sender, connection) =
            handshake(TokioExecutor::new(), TokioIo::new(UnixStream::connect(socket).await.unwrap()))
                .await
                .unwrap();
        tokio::spawn(connection);
        self.plugin = Some((child, sender));
        self.configure(&[]).await.unwrap();
    }

    async fn call<T: Message + Default>(&self, path: &str, message: impl Message) -> Result<T, String> {
        let body =
            [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
        let request =
            http::Request::post(format!("http://unused/{path}")).header("content-type", "application/grpc");
        let mut sender = self.plugin.as_ref().unwrap().1.clone();
        let reply = sender.send_request(request.body(Full::new(body.into())).unwrap());
        let reply = tokio::time::timeout(Duration::from_secs(120), reply).await.unwrap().unwrap();
        if let Some(status) = tonic::Status::from_header_map(reply.headers()) {
            return Err(status.message().to_owned());
        }
        Ok(T::decode(&reply.collect().await.unwrap().to_bytes()[5..]).unwrap())
    }

    pub async fn configure(&self, more: &[(&str, &str)]) -> Result<(), String> {
        let usual = [
            ("hcloud_token", TOKEN),
            ("nomad_address", self.servers[1].url()),
            ("hcloud_retry_interval", "1s"),
        ];
        self.call(
            &format!("{PACKAGE}.base.proto.v1.BasePluginService/SetConfig"),
            Config(map(&[&usual, more].concat())),
        )
        .await
    }

    /// The count, if it is ready.
    pub async fn status(&self) -> Result<Option<i64>, String> {
        let Status(ready, count) = self
            .call(
                &format!("{PACKAGE}.target.proto.v1.TargetPluginService/Status"),
                Config(self.target.clone()),
            )
            .await?;
        Ok(ready.then_some(count))
    }

    pub async fn scale(&self, count: i64) -> Result<(), String> {
        self.call(
            &format!("{PACKAGE}.target.proto.v1.TargetPluginService/Scale"),
            Scale(Some(Action(count)), self.target.clone()),
        )
        .await
    }

    pub async fn shut_down(&mut self) {
        self.call::<()>("plugin.GRPCController/Shutdown", ()).await.unwrap();
        assert!(self.plugin.take().unwrap().0.wait().await.unwrap().success());
        assert_eq!(std::fs::read_dir(self.folder.path()).unwrap().count(), 0);
    }

    /// A request by some other tool.
    pub async fn hetzner(&self, request: &str, body: Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let request = http::Request::builder()
            .method(method)
            .uri(format!("/v1{path}"))
            .header("authorization", format!("Bearer {TOKEN}"));
        let reply = self
            .cloud
            .handle(request.header("content-type", "application/json").body(body.to_string().into()).unwrap())
            .await
            .unwrap();
        assert!(reply.status().is_success(), "{reply:?}");
    }

    pub fn servers(&self) -> Vec<String> {
        self.cloud.state()["servers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|server| server["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn join(&self, name: &str) {
        self.nomad.control(json!({"do": "join", "name": name})).unwrap();
    }

    pub async fn until(&self, condition: impl Fn(&Self) -> bool) {
        for _ in 0..3000 {
            if condition(self) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("it never came to be");
    }
}
