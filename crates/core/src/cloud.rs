//! What a kind can be to a Kubernetes cluster. The controllers are written against these alone.

use std::{collections::BTreeMap, net::IpAddr};

use async_trait::async_trait;
use sha2::{Digest, Sha256};

use crate::{Address, Mark, ProviderError, Resource, Secret, Spec, Stack, Step};

/// The parts that one kind plays.
#[derive(Clone, Copy, Default)]
pub struct Roles<'a> {
    /// Its resources can be Nodes.
    pub instances: Option<&'a dyn Instances>,
    /// Those can announce addresses by BGP.
    pub peering: Option<&'a dyn Peering>,
    /// Its resources bring traffic to Services.
    pub frontend: Option<&'a dyn Frontend>,
    /// Its resources are addresses that move between machines.
    pub movable: Option<&'a dyn Movable>,
}

/// What a provider ID names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Locator {
    /// The machine with this ID.
    Id(String),
    /// The machine with this system UUID.
    Uuid(String),
}

/// A machine, as a Node shows it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Instance {
    /// For `spec.providerID`.
    pub provider_id: String,
    /// Its size or type.
    pub instance_type: String,
    /// Its region; empty if there is none.
    pub region: String,
    /// Its zone; empty if there is none.
    pub zone: String,
    /// The provider's own labels.
    pub labels: BTreeMap<String, String>,
    /// Its private addresses.
    pub internal: Vec<IpAddr>,
    /// Its public addresses.
    pub external: Vec<IpAddr>,
    /// Whether it is powered off.
    pub shut_down: bool,
}

/// Machines as Nodes. `provider` is the provider's name in the configuration.
pub trait Instances: Send + Sync {
    /// What `provider_id` names, unless it is some other provider's.
    fn locate(&self, provider: &str, provider_id: &str) -> Option<Locator>;

    /// `None` for what is no machine, such as a template.
    fn describe(&self, provider: &str, machine: &Resource) -> Option<Instance>;

    /// The system UUID that its kubelet reports, where that is known.
    fn uuid<'a>(&self, _machine: &'a Resource) -> Option<&'a str> {
        None
    }
}

/// The addresses among `values`.
pub fn addresses<'a>(values: impl IntoIterator<Item = &'a serde_json::Value>) -> Vec<IpAddr> {
    values.into_iter().filter_map(|value| value.as_str()?.parse().ok()).collect()
}

/// One router that a machine peers with.
#[derive(Debug, Clone, PartialEq)]
pub struct Peer {
    /// The machine's autonomous system.
    pub local_asn: u32,
    /// The router's.
    pub peer_asn: u32,
    /// The router's address.
    pub peer_ip: String,
    /// The machine's.
    pub source_ip: String,
    /// Empty if there is none.
    pub password: Secret,
}

/// BGP between machines and their provider's routers.
#[async_trait]
pub trait Peering: Send + Sync {
    /// The write that turns BGP on for the account, unless it is on.
    async fn enable(&self, asn: u32, password: Option<&Secret>) -> Result<Option<Step>, ProviderError>;

    /// The write that gives `machine` a session, unless it has one.
    async fn connect(&self, machine: &str) -> Result<Option<Step>, ProviderError>;

    /// The routers of a machine that has a session, in the provider's order.
    async fn peers(&self, machine: &str) -> Result<Vec<Peer>, ProviderError>;

    /// The private network that `machine` is in, as a CIDR.
    fn network(&self, machine: &Resource) -> Option<String>;
}

/// An address that one machine has at a time.
pub trait Movable: Send + Sync {
    /// The field that holds that machine's ID.
    fn holder_field(&self) -> &'static str;

    /// Whether `tag` names `resource`.
    fn answers_to(&self, resource: &Resource, tag: &str) -> bool;

    /// Its address, or why it cannot serve as one machine's.
    fn address(&self, resource: &Resource) -> Result<IpAddr, String>;
}

/// One port of a Service.
#[derive(Debug, Clone, PartialEq)]
pub struct Port {
    /// `tcp`, `udp` or `sctp`.
    pub protocol: String,
    /// Where clients connect.
    pub port: i32,
    /// Where Nodes listen.
    pub node_port: Option<i32>,
}

impl Port {
    /// The port at which a balancer reaches the Nodes.
    pub fn target(&self) -> Result<i32, String> {
        self.node_port.ok_or_else(|| {
            format!("port {} has no node port; set `allocateLoadBalancerNodePorts: true`", self.port)
        })
    }
}

/// A Node that takes a Service's traffic.
#[derive(Debug, Clone, PartialEq)]
pub struct Backend {
    /// Its machine's ID.
    pub machine: String,
    /// The Node's labels.
    pub labels: BTreeMap<String, String>,
    /// Its machine's public addresses.
    pub external: Vec<IpAddr>,
}

/// Where new things go, for a Service that does not say.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Placement {
    /// A Metal metro.
    pub metro: Option<String>,
    /// A Metal facility.
    pub facility: Option<String>,
    /// The annotation by which a Service names its metro.
    pub metro_annotation: String,
    /// The annotation by which it names its facility.
    pub facility_annotation: String,
    /// A Hetzner location.
    pub location: Option<String>,
    /// A Hetzner network zone.
    pub network_zone: Option<String>,
    /// The ID of the Hetzner network that balancers join.
    pub network: Option<String>,
}

/// A Service of type LoadBalancer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Service {
    /// The UID of the namespace `kube-system`, which tells clusters apart.
    pub cluster: String,
    /// `namespace/name`.
    pub key: String,
    /// Its UID.
    pub uid: String,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// Its ports.
    pub ports: Vec<Port>,
    /// The Nodes of this provider that take its traffic.
    pub backends: Vec<Backend>,
}

impl Service {
    /// The annotation `name`, unless it is blank.
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The SHA-256 of the key of a Service.
    pub fn digest(key: &str) -> [u8; 32] {
        Sha256::digest(key).into()
    }

    /// The stack that has all that is made for `cluster`.
    pub fn stack(cluster: &str) -> Option<Stack> {
        format!("k8s-{cluster}").parse().ok()
    }

    /// The address in that stack of the Service with this digest.
    pub fn address(digest: &[u8; 32]) -> Option<Address> {
        format!("service-{}", hex::encode(&digest[..12])).parse().ok()
    }

    /// The mark of what is made for it.
    pub fn mark(cluster: &str, digest: &[u8; 32]) -> Option<Mark> {
        Some(Mark::new(&Self::stack(cluster)?, &Self::address(digest)?, false))
    }
}

/// How traffic gets from a frontend to the Nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// It is only an address, which a BGP speaker in the cluster announces.
    Announced,
    /// It is a managed balancer, which the mode with this name asks for.
    Balanced(&'static str),
}

/// What a Service shows of its frontend.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Exposure {
    /// Its addresses.
    pub addresses: Vec<IpAddr>,
    /// A name to show in their place.
    pub hostname: Option<String>,
    /// Whether traffic from inside the cluster has to pass through it too.
    pub proxied: bool,
    /// Annotations for the Service.
    pub annotations: BTreeMap<String, String>,
    /// What the Service asks for and does not get.
    pub cautions: Vec<String>,
}

/// What brings traffic to a Service.
pub trait Frontend: Send + Sync {
    /// Which sort it is.
    fn delivery(&self) -> Delivery;

    /// Whether it serves Services while no mode is set.
    fn is_default(&self) -> bool {
        false
    }

    /// Whether `service` asks for this frontend by its annotations, whatever the mode.
    fn is_asked_for(&self, _service: &Service) -> bool {
        false
    }

    /// The fields of the resource for `service`, given the one that it has. The error names the cause and the remedy.
    fn spec(
        &self,
        service: &Service,
        placement: &Placement,
        existing: Option<&Resource>,
    ) -> Result<Spec, String>;

    /// The fields that say where traffic goes. Only they are written to a balancer that the config names.
    fn wiring(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the provider's own controller made `resource` for `service`.
    fn is_heirloom(&self, _service: &Service, _resource: &Resource) -> bool {
        false
    }

    /// The ID of the resource that `service` says it has.
    fn named_by<'a>(&self, _service: &'a Service) -> Option<&'a str> {
        None
    }

    /// What `service` is to show.
    fn expose(&self, service: &Service, resource: &Resource) -> Exposure;
}

/// A switch, as Go programs read one.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}
