//! The YAML that MetalLB reads up to version 0.12. Entries that are not in our form are the user's, and stay.

use drover_core::text::is_hostname;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::{USER, Wanted, each, hostname};
use crate::{
    cluster::{Part, merge},
    link::call_if_there,
    retry::Fault,
};

const LABELS: &str = "match-labels";

/// Returns whether there is such a ConfigMap.
pub(super) async fn write(
    client: Client,
    namespace: &str,
    name: &str,
    wanted: &Wanted,
) -> Result<bool, Fault> {
    let api = Api::<ConfigMap>::namespaced(client, namespace);
    let Some(map) = call_if_there(api.get(name)).await? else { return Ok(false) };
    let text = map.data.as_ref().and_then(|data| data.get("config")).map_or("", String::as_str);
    // The parser's own error would quote the file, with its passwords.
    let unreadable = |line: Option<u64>| {
        let at = line.map(|line| format!(" at line {line}")).unwrap_or_default();
        format!("`config` in the ConfigMap {namespace}/{name} is not a YAML map{at}; correct it")
    };
    let old = match serde_saphyr::from_str::<Option<Value>>(text) {
        Ok(None | Some(Value::Null)) => json!({}),
        Ok(Some(config)) if config.is_object() => config,
        other => return Err(unreadable(other.err().and_then(|error| Some(error.location()?.line()))).into()),
    };
    let new = edited(&old, wanted);
    if new != old {
        let text = serde_saphyr::to_string(&new).map_err(|error| error.to_string())?;
        merge(&api, &map, Part::Main, json!({"data": {"config": text}})).await?;
    }
    Ok(true)
}

fn is_our_pool(pool: &Value) -> bool {
    let is_service = |key: &str| {
        key.split_once('/').is_some_and(|(namespace, name)| is_hostname(namespace) && is_hostname(name))
    };
    let is_single =
        |cidr: &Value| cidr.as_str().is_some_and(|cidr| cidr.ends_with("/32") || cidr.ends_with("/128"));
    pool["name"].as_str().is_some_and(|name| name.split(',').all(is_service))
        && (pool["protocol"] == "bgp" && pool["auto-assign"] == false)
        && each(&pool["addresses"]).count() == 1
        && is_single(&pool["addresses"][0])
}

fn is_our_peer(peer: &Value) -> bool {
    each(&peer["node-selectors"]).any(|selector| selector[LABELS][USER[1]].is_string())
}

fn edited(old: &Value, wanted: &Wanted) -> Value {
    let pools = wanted.pools.iter().map(|(cidr, users)| {
        let names: Vec<String> =
            users.iter().map(|(namespace, name)| format!("{namespace}/{name}")).collect();
        json!({"name": names.join(","), "protocol": "bgp", "addresses": [cidr], "auto-assign": false})
    });
    let peers = wanted.nodes.iter().flat_map(|node| {
        let had = each(&old["peers"]).filter(|peer| {
            is_our_peer(peer) && hostname(&peer["node-selectors"], LABELS) == Some(&node.hostname)
        });
        let known = node.peers.iter().flatten().map(|peer| {
            json!({
                "my-asn": peer.local_asn, "peer-asn": peer.peer_asn, "peer-address": peer.peer_ip,
                "source-address": peer.source_ip, "password": peer.password.expose(),
            })
        });
        known.chain(had.filter(|_| node.peers.is_none()).cloned()).map(move |mut peer| {
            peer["node-selectors"] = wanted.selectors(LABELS, node);
            peer
        })
    });
    let mut new = old.clone();
    let mut replace = |key: &str, is_ours: fn(&Value) -> bool, ours: Vec<Value>| {
        let all: Vec<Value> = each(&old[key]).filter(|entry| !is_ours(entry)).cloned().chain(ours).collect();
        if !all.iter().eq(each(&old[key])) {
            new[key] = all.into();
        }
    };
    replace("address-pools", is_our_pool, pools.collect());
    replace("peers", is_our_peer, peers.collect());
    new
}

#[cfg(test)]
mod tests {
    use super::{super::Speaking, *};

    #[test]
    fn the_users_entries_stay_and_so_do_the_peers_of_a_node_that_is_not_known_yet() {
        let selectors = |host: &str| json!([{LABELS: {"kubernetes.io/hostname": host}}, {LABELS: {USER[0]: "a", USER[1]: "old"}}]);
        let old = json!({
            "bgp-communities": {"x": "1:2"},
            "address-pools": [
                {"name": "team/lan", "protocol": "layer2", "addresses": ["10.0.0.1/32"]},
                {"name": "a/old", "protocol": "bgp", "addresses": ["192.0.2.1/32"], "auto-assign": false},
            ],
            "peers": [{"my-asn": 1}, {"my-asn": 2, "node-selectors": selectors("here")}, {"my-asn": 3, "node-selectors": selectors("gone")}],
        });
        let users = ["x", "y"].map(|name| ("a".to_owned(), name.to_owned())).into();
        let node = Speaking { name: "here".to_owned(), hostname: "here".to_owned(), peers: None };
        let wanted = Wanted { pools: [("192.0.2.2/32".to_owned(), users)].into(), nodes: vec![node] };
        let new = edited(&old, &wanted);
        let pluck =
            |list: &str, key: &str| each(&new[list]).map(|entry| entry[key].clone()).collect::<Value>();
        assert_eq!(
            (pluck("address-pools", "name"), pluck("peers", "my-asn")),
            (json!(["team/lan", "a/x,a/y"]), json!([1, 2]))
        );
        assert_eq!(
            (&new["bgp-communities"], each(&new["peers"][1]["node-selectors"]).count()),
            (&old["bgp-communities"], 3)
        );
        assert_eq!(edited(&new, &wanted), new);
    }
}
