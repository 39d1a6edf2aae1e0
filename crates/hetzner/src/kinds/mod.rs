//! A module for each kind.

mod firewall;
mod floating_ip;
mod load_balancer;
mod network;
mod placement_group;
mod server;
mod ssh_key;
mod volume;

use std::sync::Arc;

use drover_core::Kind;

use crate::{api::Api, kind::kind};

pub(crate) fn all(api: &Arc<Api>) -> Vec<Arc<dyn Kind>> {
    vec![
        kind::<server::Server>(api),
        kind::<ssh_key::SshKey>(api),
        kind::<network::Network>(api),
        kind::<firewall::Firewall>(api),
        kind::<placement_group::PlacementGroup>(api),
        kind::<volume::Volume>(api),
        kind::<floating_ip::FloatingIp>(api),
        kind::<load_balancer::LoadBalancer>(api),
    ]
}
