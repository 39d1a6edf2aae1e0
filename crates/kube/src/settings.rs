//! `[kubernetes]`.

use std::{path::PathBuf, time::Duration};

use drover_core::{Secret, text::TimeSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// The settings of the cloud controllers. Serialized, its secrets are masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct KubernetesConfig {
    /// A kubeconfig file. Without one, the credentials are those of the pod that this runs in.
    pub kubeconfig: Option<PathBuf>,
    /// The provider of balancers and addresses, where several could be.
    pub provider: Option<String>,
    /// How Services are served: `hetzner`, `kube-vip://`, `empty://`, `metallb:///NAMESPACE/CONFIGMAP`,
    /// `metallb:///NAMESPACE?crdConfiguration=true`, `emlb:///METRO` or `none`. The default is `hetzner`
    /// if there is such a provider.
    pub load_balancer: Option<String>,
    /// A label selector for the Nodes that take Services' traffic.
    pub node_selector: Option<String>,
    /// Whether a kubelet's `--node-ip` has to be one that its provider knows.
    pub strict_node_ip: bool,
    /// Whether to take over the balancers of Hetzner's own controller.
    pub adopt_load_balancers: bool,
    /// The Hetzner location of a Service that names none.
    pub location: Option<String>,
    /// The Hetzner network zone of a Service that names no location.
    pub network_zone: Option<String>,
    /// The ID of the Hetzner network that balancers join.
    pub network: Option<String>,
    /// The Metal metro of a Service that names none.
    pub metro: Option<String>,
    /// The Metal facility of a Service that names no metro.
    pub facility: Option<String>,
    /// The autonomous system with which BGP is turned on, if it is off.
    pub local_asn: u32,
    /// The password with which it is.
    #[serde(serialize_with = "mask")]
    pub bgp_pass: Option<Secret>,
    /// The Node annotation for its own autonomous system. `{{n}}` is the peer's number.
    pub annotation_local_asn: String,
    /// The one for the peer's autonomous system.
    pub annotation_peer_asn: String,
    /// The one for the peer's address.
    pub annotation_peer_ip: String,
    /// The one for its own address.
    pub annotation_src_ip: String,
    /// The one for the password, in base64.
    pub annotation_bgp_pass: String,
    /// The one for its private network.
    pub annotation_network_ipv4_private: String,
    /// The annotation by which a Service names its metro.
    pub annotation_eip_metro: String,
    /// The one by which it names its facility.
    pub annotation_eip_facility: String,
    /// The control plane's address: the tag of a Metal reservation, or the name or label of a Hetzner floating IP.
    pub eip_tag: Option<String>,
    /// Whether the holder of that address is checked at its own address instead.
    pub eip_health_check_use_host_ip: bool,
    /// The ID of a load balancer to keep in front of the control plane.
    pub load_balancer_id: Option<String>,
    /// The port at which that address or balancer is reached; 0 for the API server's own.
    pub api_server_port: u16,
    /// How often each Service is held against the inventory.
    #[serde(serialize_with = "span")]
    pub resync: TimeSpan,
    /// How long a standby waits for a silent leader.
    #[serde(serialize_with = "span")]
    pub lease_duration: TimeSpan,
}

fn mask<S: Serializer>(secret: &Option<Secret>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(|_| Secret::MASK).serialize(serializer)
}

fn span<S: Serializer>(span: &TimeSpan, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:?}", span.0))
}

impl Default for KubernetesConfig {
    fn default() -> Self {
        let annotation = |name: &str| format!("metal.equinix.com/{name}");
        Self {
            kubeconfig: None,
            provider: None,
            load_balancer: None,
            node_selector: None,
            strict_node_ip: false,
            adopt_load_balancers: false,
            location: None,
            network_zone: None,
            network: None,
            metro: None,
            facility: None,
            local_asn: 65000,
            bgp_pass: None,
            annotation_local_asn: annotation("bgp-peers-{{n}}-node-asn"),
            annotation_peer_asn: annotation("bgp-peers-{{n}}-peer-asn"),
            annotation_peer_ip: annotation("bgp-peers-{{n}}-peer-ip"),
            annotation_src_ip: annotation("bgp-peers-{{n}}-src-ip"),
            annotation_bgp_pass: annotation("bgp-peers-{{n}}-bgp-pass"),
            annotation_network_ipv4_private: annotation("network-4-private"),
            annotation_eip_metro: annotation("eip-metro"),
            annotation_eip_facility: annotation("eip-facility"),
            eip_tag: None,
            eip_health_check_use_host_ip: false,
            load_balancer_id: None,
            api_server_port: 0,
            resync: TimeSpan(Duration::from_secs(30)),
            lease_duration: TimeSpan(Duration::from_secs(15)),
        }
    }
}
