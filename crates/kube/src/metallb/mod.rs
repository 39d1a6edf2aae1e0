//! MetalLB's configuration, made whole from the Services and Nodes each time, so that any fault heals.

mod config_map;
mod resources;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use drover_core::cloud::Peer;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    bgp::Bgp,
    cluster::Cluster,
    endpoint::{self, MIRROR},
    objects::{has_finalizer, key, requested_ip, wants_balancer},
    retry::{Backoff, Complaint, Fault},
    services,
};

const HOSTNAME: &str = "kubernetes.io/hostname";
const USER: [&str; 2] =
    ["nomatch.metal.equinix.com/service-namespace", "nomatch.metal.equinix.com/service-name"];

/// A Service's namespace and name.
type Name = (String, String);

/// Why MetalLB has no pool for some addresses, by their CIDR.
type Refusals = BTreeMap<String, String>;

fn cidr(ip: IpAddr) -> String {
    format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 })
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Wanted {
    /// The Services that share each address, which is a CIDR.
    pools: BTreeMap<String, BTreeSet<Name>>,
    nodes: Vec<Speaking>,
}

#[derive(Debug, Clone, PartialEq)]
struct Speaking {
    name: String,
    hostname: String,
    /// While they are not known, it keeps those that it has.
    peers: Option<Vec<Peer>>,
}

impl Wanted {
    /// A peer's selectors, with their labels under `key`: one for its Node, and as Equinix's controller
    /// writes them, one for each Service, which matches no Node.
    fn selectors(&self, key: &str, node: &Speaking) -> Value {
        let users = self.pools.values().flatten().collect::<BTreeSet<_>>().into_iter();
        let labels = users.map(|(namespace, name)| json!({USER[0]: namespace, USER[1]: name}));
        [json!({HOSTNAME: node.hostname})]
            .into_iter()
            .chain(labels)
            .map(|labels| json!({key: labels}))
            .collect()
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The host name that `selectors` pick.
fn hostname<'a>(selectors: &'a Value, key: &str) -> Option<&'a str> {
    each(selectors).find_map(|selector| selector[key][HOSTNAME].as_str())
}

pub(crate) struct Speaker<'a> {
    cluster: &'a Cluster<'a>,
    bgp: &'a Bgp<'a>,
    /// What was last written, and until when that is believed.
    written: Mutex<Option<(Wanted, Refusals, Backoff)>>,
}

impl<'a> Speaker<'a> {
    pub(crate) fn new(cluster: &'a Cluster<'a>, bgp: &'a Bgp<'a>) -> Self {
        Self { cluster, bgp, written: Mutex::default() }
    }

    /// The control plane's address is assigned to one machine, and announcing it would fight that.
    fn wanted(&self) -> Result<Wanted, Fault> {
        let (cluster, mut wanted) = (self.cluster, Wanted::default());
        for service in
            cluster.services.all().iter().filter(|service| wants_balancer(service) && has_finalizer(service))
        {
            let is_ours = key(&**service) != MIRROR
                && services::front(cluster, service) == cluster.rules.fronts.first();
            let ip: Option<IpAddr> = requested_ip(service).and_then(Result::ok);
            if let Some(ip) = ip.filter(|ip| is_ours && endpoint::address(cluster) != Some(*ip)) {
                let users = wanted.pools.entry(cidr(ip)).or_default();
                users.insert((service.namespace().unwrap_or_default(), service.name_any()));
            }
        }
        let speaking =
            self.bgp.speakers()?.into_iter().filter(|_| !wanted.pools.is_empty()).map(|(node, _)| Speaking {
                name: node.name_any(),
                hostname: node.labels().get(HOSTNAME).cloned().unwrap_or_else(|| node.name_any()),
                peers: self.bgp.peers(&node),
            });
        wanted.nodes = speaking.collect();
        Ok(wanted)
    }

    /// Brings MetalLB up to date, if the mode has it. `None` if there is none to bring.
    pub(crate) async fn sync(&self) -> Result<Option<Refusals>, Fault> {
        let Some(target) = &self.cluster.rules.metallb else { return Ok(Some(Refusals::new())) };
        let mut written = self.written.lock().await;
        let (wanted, client) = (self.wanted()?, self.cluster.link.client());
        if let Some((_, refusals, _)) =
            written.as_ref().filter(|(last, _, until)| *last == wanted && !until.is_due())
        {
            return Ok(Some(refusals.clone()));
        }
        *written = None;
        let refusals = match &target.config_map {
            Some(name) => {
                config_map::write(client, &target.namespace, name, &wanted).await?.then(Refusals::new)
            }
            None => resources::write(client, &target.namespace, &wanted).await?,
        };
        *written = refusals
            .clone()
            .map(|refusals| (wanted, refusals, Backoff::resting(self.cluster.rules.resync())));
        Ok(refusals)
    }

    /// As [`Speaker::sync`], for a caller that cannot do without, or without a pool for `ip`.
    pub(crate) async fn require(&self, ip: Option<IpAddr>) -> Result<(), Fault> {
        if let Some(mut refusals) = self.sync().await? {
            return ip.and_then(|ip| refusals.remove(&cidr(ip))).map_or(Ok(()), |cause| Err(cause.into()));
        }
        let Some(target) = &self.cluster.rules.metallb else { return Ok(()) };
        let missing = target.config_map.as_ref().map_or("MetalLB's CRDs are".to_owned(), |name| {
            format!("the ConfigMap {}/{name} is", target.namespace)
        });
        Err(format!("{missing} missing; install MetalLB, or correct the load balancer mode").into())
    }

    pub(crate) async fn run(&self) {
        let (mut pulse, mut next, mut complaint) =
            (self.cluster.pulse(), Backoff::default(), Complaint::default());
        while self.cluster.rules.metallb.is_some() {
            if next.is_due() {
                let outcome = self.require(None).await;
                complaint.note("configuring MetalLB", &outcome);
                next.note(&outcome, std::time::Duration::ZERO);
            }
            pulse.next().await;
        }
    }
}
