//! BGP for the project, and a session for each device.

use async_trait::async_trait;
use drover_core::{
    ProviderError, Resource, Secret, Step,
    cloud::{Peer, Peering},
};
use drover_http::Request;
use http::Method;
use serde_json::json;

use crate::api::{Api, each, garbled, rows, step};

/// Whether `error` only says that a session is there already.
pub(crate) fn is_repeat(error: &ProviderError) -> bool {
    error.message.contains("already has session")
}

#[async_trait]
impl Peering for Api {
    /// A project with no BGP answers with a config that has no ID.
    async fn enable(&self, asn: u32, password: Option<&Secret>) -> Result<Option<Step>, ProviderError> {
        let config = self.call(Request::get(self.path("bgp-config"))).await?;
        if !config.is_object() {
            return Err(garbled("status"));
        }
        let body = json!({"asn": asn, "md5": password.map(Secret::expose), "deployment_type": "local", "use_case": "kubernetes-load-balancer"});
        let off = config["id"].is_null() || config["status"] == "disabled";
        Ok(off.then(|| step("enable BGP", &Method::POST, self.path("bgp-configs"), body)))
    }

    async fn connect(&self, device: &str) -> Result<Option<Step>, ProviderError> {
        let path = format!("/devices/{device}/bgp/sessions");
        let sessions = rows(self.call(Request::get(&path)).await?, "bgp_sessions")?;
        let lacking = sessions.iter().all(|session| session["address_family"] != "ipv4");
        Ok(lacking.then(|| step("add a BGP session", &Method::POST, path, json!({"address_family": "ipv4"}))))
    }

    async fn peers(&self, device: &str) -> Result<Vec<Peer>, ProviderError> {
        let neighbours = rows(
            self.call(Request::get(format!("/devices/{device}/bgp/neighbors"))).await?,
            "bgp_neighbors",
        )?;
        let neighbour = neighbours.iter().find(|neighbour| neighbour["address_family"] == 4);
        let neighbour = neighbour.ok_or_else(|| ProviderError::rejected("it has no IPv4 neighbour yet"))?;
        let asn = |key: &str| {
            neighbour[key].as_u64().and_then(|asn| asn.try_into().ok()).ok_or_else(|| garbled(key))
        };
        let (local_asn, peer_asn) = (asn("customer_as")?, asn("peer_as")?);
        let source_ip = neighbour["customer_ip"].as_str().ok_or_else(|| garbled("customer_ip"))?;
        let peer = |ip: &str| Peer {
            local_asn,
            peer_asn,
            peer_ip: ip.to_owned(),
            source_ip: source_ip.to_owned(),
            password: neighbour["md5_password"].as_str().unwrap_or_default().into(),
        };
        Ok(each(&neighbour["peer_ips"]).filter_map(|ip| ip.as_str().map(peer)).collect())
    }

    fn network(&self, device: &Resource) -> Option<String> {
        device.private["network"].as_str().map(str::to_owned)
    }
}
