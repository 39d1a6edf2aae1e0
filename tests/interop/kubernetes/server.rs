//! A real etcd and kube-apiserver on loopback, with the shipped RBAC. The benchmarks use this too.

use std::{
    fs::{self, File},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::{Child, Command},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const UNINITIALISED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";

pub struct ApiServer {
    pub port: u16,
    /// The API server, and then etcd: the order in which they stop.
    processes: Vec<Child>,
    http: reqwest::blocking::Client,
    folder: tempfile::TempDir,
}

impl ApiServer {
    /// `programs` is the folder that has both.
    pub fn start(programs: &Path) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [clients, peers, port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let (folder, key) = (tempfile::tempdir().unwrap(), rcgen::KeyPair::generate().unwrap());
        let tokens =
            "admin-token,admin,1,system:masters\ndrover-token,system:serviceaccount:kube-system:drover,2\n";
        for (name, text) in [
            ("sa.key", key.serialize_pem()),
            ("sa.pub", key.public_key_pem()),
            ("tokens.csv", tokens.to_owned()),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let spawn = |program: &str, line: String| {
            let log = || File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
            let mut command = Command::new(programs.join(program));
            command
                .args(line.split_whitespace())
                .current_dir(&folder)
                .env_clear()
                .stdout(log())
                .stderr(log())
                .spawn()
                .unwrap()
        };
        let [clients, peers] = [clients, peers].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients} --listen-peer-urls {peers} \
             --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
        );
        // The advertised address is only ever written down.
        let api = format!(
            "--etcd-servers {clients} --bind-address 127.0.0.1 --secure-port {port} --advertise-address 192.0.2.1 --cert-dir certs \
             --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24 --endpoint-reconciler-type none \
             --service-account-issuer https://kubernetes.default.svc --service-account-key-file sa.pub --service-account-signing-key-file sa.key"
        );
        let mut processes = vec![spawn("etcd", etcd)];
        processes.insert(0, spawn("kube-apiserver", api));
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .build()
            .unwrap();
        let server = Self { port, processes, http, folder };
        let is_up = || {
            ["/readyz", "/api/v1/namespaces/default/services/kubernetes"]
                .iter()
                .all(|path| server.send("GET", path, &Value::Null).0 == 200)
        };
        let up = (0..1200).any(|_| {
            std::thread::sleep(Duration::from_millis(100));
            is_up()
        });
        assert!(up, "{}", fs::read_to_string(server.folder.path().join("log")).unwrap());
        let shipped = [
            include_str!("../../../config/kubernetes/rbac.yaml"),
            include_str!("../../../config/kubernetes/deployment.yaml"),
        ];
        for object in shipped.iter().flat_map(|text| text.split("\n---\n")) {
            server.create(&serde_saphyr::from_str(object).unwrap());
        }
        server
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let mut request =
            self.http.request(method.parse().unwrap(), format!("https://127.0.0.1:{}{path}", self.port));
        if !body.is_null() {
            let sort = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
            request = request.header("content-type", sort).body(body.to_string());
        }
        let reply = request.bearer_auth("admin-token").send();
        reply.map_or((0, Value::Null), |reply| (reply.status().as_u16(), reply.json().unwrap_or_default()))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, reply) = self.send(method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {reply}");
        reply
    }

    /// Null if there is none.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, reply) = self.send("GET", path, &Value::Null);
        assert!([200, 404].contains(&status), "{path}: {reply}");
        if status == 200 { reply } else { Value::Null }
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let version = object["apiVersion"].as_str().unwrap();
        let root = if version == "v1" { "api" } else { "apis" };
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .map(|name| format!("/namespaces/{name}"))
            .unwrap_or_default();
        let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
        self.call("POST", &format!("/{root}/{version}{namespace}/{plural}?fieldValidation=Strict"), object)
    }

    /// Registers a Node as a kubelet would. `more` is laid over its `metadata`, `spec` and `status`.
    pub fn join(&self, name: &str, ready: bool, more: &Value) -> Value {
        let mut node = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
            "spec": {"taints": [{"key": UNINITIALISED, "value": "true", "effect": "NoSchedule"}]},
            "status": {"conditions": [{"type": "Ready", "status": if ready { "True" } else { "Unknown" }}]},
        });
        for (part, fields) in more.as_object().into_iter().flatten() {
            fields.as_object().unwrap().iter().for_each(|(key, value)| node[part][key] = value.clone());
        }
        self.create(&node)
    }

    /// Drover's credentials, for the API server as it is reached at `host`.
    pub fn kubeconfig(&self, host: &str) -> String {
        let authority = self.folder.path().join("certs/apiserver.crt");
        let cluster = json!({"server": format!("https://{host}:{}", self.port), "certificate-authority": authority, "tls-server-name": "kubernetes"});
        let config = json!({
            "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}], "users": [{"name": "it", "user": {"token": "drover-token"}}],
        });
        config.to_string()
    }

    /// Makes it answer at another loopback address while `is_up`. Otherwise connections there are cut,
    /// or with `silent` left hanging, as a machine that has lost power leaves them.
    pub fn relay(
        &self,
        runtime: &Runtime,
        address: &str,
        silent: bool,
        is_up: impl Fn() -> bool + Send + Sync + 'static,
    ) {
        let (address, port, is_up) = (address.parse::<IpAddr>().unwrap(), self.port, Arc::new(is_up));
        assert!(address.is_loopback(), "{address}");
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind(SocketAddr::new(address, port))).unwrap();
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let is_up = is_up.clone();
                tokio::spawn(async move {
                    let failure = async {
                        while is_up() {
                            tokio::time::sleep(Duration::from_millis(50)).await;
                        }
                    };
                    let relay = async {
                        let mut server = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                        tokio::io::copy_bidirectional(&mut client, &mut server).await
                    };
                    tokio::select! {
                        biased;
                        () = failure => tokio::time::sleep(Duration::from_secs(if silent { 60 } else { 0 })).await,
                        _ = relay => {}
                    }
                });
            }
        });
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        self.processes.iter_mut().for_each(|process| drop(process.kill().and_then(|()| process.wait())));
    }
}
