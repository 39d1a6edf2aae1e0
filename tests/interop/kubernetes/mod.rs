//! The cloud controllers, against a real API server and under the shipped RBAC.

mod endpoint;
mod metal;
mod nodes;
mod server;
mod services;

use std::time::Duration;

use serde_json::{Value, json};

use self::server::{ApiServer, UNINITIALISED};
use super::tool;
use crate::support::*;

const MIRROR: &str = "kube-system/cloud-provider-equinix-metal-kubernetes-external";

/// A cluster, and a sandbox with all three providers. Every address of Metal's is on loopback.
struct Rig {
    api: ApiServer,
    sandbox: Sandbox,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// What lies at the JSON pointer `at` in each member of `list`.
fn pluck(list: &Value, at: &str) -> Value {
    list.as_array().into_iter().flatten().filter_map(|member| member.pointer(at).cloned()).collect()
}

fn service_path(key: &str) -> String {
    let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
    format!("/api/v1/namespaces/{namespace}/services/{name}")
}

impl Rig {
    fn new(preload: u32) -> Self {
        let sandbox = Sandbox::with(|options| (options.preload, options.rate_limit) = (preload, 1_000_000));
        sandbox.metal.order(json!({"do": "settings", "to": {"loopback": true}}));
        let rig = Self { api: ApiServer::start(&tool("kubernetes/bin")), sandbox };
        rig.sandbox.write("kubeconfig", rig.api.kubeconfig("127.0.0.1"));
        rig.configure("");
        rig
    }

    /// Writes `drover.toml`, with these lines under `[kubernetes]`.
    fn configure(&self, kubernetes: &str) {
        self.sandbox
            .configure(&format!("token = \"{TOKEN}\"\nca_file = \"ca.pem\"\nrequest_timeout = \"2s\""));
        let url = self.sandbox.metal_server.url();
        let metal = format!(
            "[providers.metal]\ntype = \"metal\"\nendpoint = \"{url}\"\ntoken = \"{TOKEN}\"\nproject_id = \"p1\"\nrequests_per_second = 1000\n"
        );
        let often = ["cloud", "office", "metal"]
            .map(|name| format!("[providers.{name}.discovery]\ninterval = \"1s\"\n"))
            .concat();
        let own = "kubeconfig = \"kubeconfig\"\nresync = \"1s\"\nlease_duration = \"6s\"";
        self.sandbox.append("drover.toml", &format!("{metal}{often}[kubernetes]\n{own}\n{kubernetes}"));
    }

    /// Stops a supervisor as its pod would be stopped.
    fn stop(&self, mut supervisor: Supervisor) {
        signal(&supervisor.child, "TERM");
        assert!(supervisor.child.wait().unwrap().success());
    }

    /// A request by some other tool to Hetzner, Metal or Metal's balancers, by its path.
    fn outside(&self, request: &str, body: &Value) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let is_metal =
            path.starts_with("/metal") || path.contains("loadbalancers") || path.starts_with("/api-keys");
        let token = if path.contains("loadbalancers") {
            self.outside("POST /api-keys/exchange", &json!({}))["access_token"].clone()
        } else {
            TOKEN.into()
        };
        let request = http::Request::builder().method(method).uri(path).header("x-auth-token", TOKEN);
        let request = request
            .header("authorization", format!("Bearer {}", text(&token)))
            .body(body.to_string().into())
            .unwrap();
        let simulator = if is_metal { &self.sandbox.metal } else { &self.sandbox.cloud };
        let reply = self.sandbox.runtime.block_on(simulator.handle(request)).unwrap();
        assert!(reply.status().is_success(), "{reply:?}");
        serde_json::from_slice(reply.body()).unwrap_or_default()
    }

    fn device(&self, name: &str) -> Value {
        let body =
            json!({"hostname": name, "plan": "c3.small.x86", "operating_system": "debian_12", "metro": "da"});
        self.outside("POST /metal/v1/projects/p1/devices", &body)
    }

    fn reserve(&self, tags: &Value) -> Value {
        self.outside(
            "POST /metal/v1/projects/p1/ips",
            &json!({"type": "public_ipv4", "quantity": 1, "metro": "da", "tags": tags}),
        )
    }

    fn server(&self, name: &str) -> Value {
        let body = json!({"name": name, "server_type": "cx23", "image": "debian-13", "location": "fsn1"});
        self.outside("POST /v1/servers", &body)["server"].take()
    }

    /// Waits until `probe` gives `wanted`.
    #[track_caller]
    fn until<T: std::fmt::Debug + PartialEq<W>, W: std::fmt::Debug>(&self, wanted: W, probe: impl Fn() -> T) {
        for _ in 0..900 {
            if probe() == wanted {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        assert_eq!(probe(), wanted, "\n{}", self.sandbox.read("run.log"));
    }

    /// Waits for a few more listings, by which time whatever was going to happen has.
    fn settle(&self) {
        let listings = || self.sandbox.metal.count("GET */ips") + self.sandbox.cloud.count("GET /ssh_keys");
        let enough = listings() + 6;
        self.until(true, || listings() >= enough);
    }

    fn node(&self, name: &str) -> Value {
        self.api.get(&format!("/api/v1/nodes/{name}"))
    }

    fn has_taint(&self, name: &str, key: &str) -> bool {
        pluck(&self.node(name)["spec"]["taints"], "/key").as_array().unwrap().contains(&key.into())
    }

    #[track_caller]
    fn initialised(&self, name: &str) -> Value {
        self.until(false, || self.has_taint(name, UNINITIALISED));
        self.node(name)
    }

    fn set_ready(&self, name: &str, ready: bool) {
        let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "Unknown" }}]);
        self.api.call(
            "PATCH",
            &format!("/api/v1/nodes/{name}/status"),
            &json!({"status": {"conditions": conditions}}),
        );
    }

    /// Makes a Service of type LoadBalancer on port 80. `spec` is laid over that.
    fn expose(&self, name: &str, annotations: &Value, mut spec: Value) -> Value {
        spec["type"] = "LoadBalancer".into();
        spec["ports"] = spec.get("ports").cloned().unwrap_or(json!([{"port": 80}]));
        self.api.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "default", "name": name, "annotations": annotations}, "spec": spec}))
    }

    fn service(&self, key: &str) -> Value {
        self.api.get(&service_path(key))
    }

    fn change(&self, key: &str, patch: &Value) -> Value {
        self.api.call("PATCH", &service_path(key), patch)
    }

    fn ingress(&self, key: &str) -> Value {
        pluck(&self.service(key)["status"]["loadBalancer"]["ingress"], "/ip")
    }

    /// Waits for its first address.
    #[track_caller]
    fn served(&self, key: &str) -> String {
        self.until(true, || self.ingress(key)[0].is_string());
        text(&self.ingress(key)[0]).to_owned()
    }

    /// Deletes a Service, and waits until it has gone.
    #[track_caller]
    fn withdraw(&self, key: &str) {
        let uid = self.api.call("DELETE", &service_path(key), &Value::Null)["metadata"]["uid"].take();
        self.until(true, || self.service(key)["metadata"]["uid"] != uid);
    }

    /// Waits for an event about `name` whose type, reason and message, in a line, hold `wanted`.
    #[track_caller]
    fn told(&self, name: &str, wanted: &str) {
        self.until(true, || {
            let events = self.api.get(&format!("/api/v1/events?fieldSelector=involvedObject.name={name}"));
            let line = |event: &Value| ["type", "reason", "message"].map(|key| text(&event[key])).join(" ");
            events["items"].as_array().unwrap().iter().any(|event| line(event).contains(wanted))
        });
    }
}
