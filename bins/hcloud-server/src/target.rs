//! A policy's target keys, as a pool.

use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
};

use anyhow::{Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use drover_core::{Address, Spec, text::is_hostname, value::untyped};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    keys::{Keys, Side, boolean, complaint},
    log,
    settings::{HETZNER, NOMAD, OWN_KEYS, Settings},
};

pub(crate) const SERVER: &str = "hetzner.server";
pub(crate) const MOST_SERVERS: u32 = 10_000;
const STRATEGIES: [&str; 5] =
    ["least_busy", "empty", "empty_ignore_system", "newest_create_index", "oldest_create_index"];
/// More than any user data that Hetzner takes, also in base64.
const LARGEST_FILE: u64 = 64 << 10;

enum UserData {
    Text(String),
    File(String),
}

pub(crate) struct Target {
    pub(crate) address: Address,
    /// What its Nomad nodes have in common: labels of theirs in the inventory.
    identity: Vec<(&'static str, String)>,
    /// The statuses of a node that make the host wait.
    pub(crate) unsettled: Vec<&'static str>,
    pub(crate) dry_run: bool,
    pub(crate) only_empty_nodes: bool,
    /// A server's fields, without user data and with names for IDs.
    pub(crate) server: Spec,
    user_data: UserData,
    encoded: bool,
    pool: Value,
}

/// The group's ID where that can be a pool's address, or else a digest of it.
fn address(group: &str) -> Option<Address> {
    let plain =
        group.len() <= 40 && !group.contains('.') && group.starts_with(|c: char| c.is_ascii_alphabetic());
    let own = Some(group).filter(|_| plain).and_then(|group| group.parse().ok());
    own.or_else(|| format!("group_{}", hex::encode(&Sha256::digest(group)[..8])).parse().ok())
}

impl Target {
    pub(crate) fn new(map: &HashMap<String, String>, settings: &Settings) -> Result<Self> {
        let mut keys = Keys::new(map, Side::Target);
        let group = keys.required("hcloud_group_id");
        let name = format!("{group}-{}", "0".repeat(settings.suffix_length as usize));
        if !group.is_empty() && (!is_hostname(&name) || name.len() > 63) {
            keys.complain(
                "hcloud_group_id",
                "starts the servers' names: use letters, digits and `-`, and up to 63 with the suffix",
            );
        }
        // Hetzner no longer has datacenters, and `fsn1-dc14` was in `fsn1`.
        let datacenter = keys.text("hcloud_datacenter").and_then(|name| name.split("-dc").next());
        let location = keys.text("hcloud_location");
        match (location, datacenter) {
            (None, None) => keys.complain("hcloud_location", "is missing"),
            (Some(location), Some(other)) if location != other => {
                keys.complain("hcloud_datacenter", "is not in `hcloud_location`; remove it")
            }
            _ => {}
        }
        let ssh_keys = keys.list("hcloud_ssh_keys");
        if ssh_keys.is_empty() {
            keys.complain("hcloud_ssh_keys", "is missing");
        }
        let user_data = match (keys.text("hcloud_user_data_file"), keys.verbatim("hcloud_user_data")) {
            (Some(path), _) => UserData::File(path.to_owned()),
            (None, Some(text)) => UserData::Text(text.to_owned()),
            (None, None) => {
                keys.complain("hcloud_user_data", "is missing, and so is `hcloud_user_data_file`");
                UserData::Text(String::new())
            }
        };
        let mut labels = BTreeMap::new();
        for pair in keys.list("hcloud_labels") {
            match pair.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
                Some((key, value)) if !key.is_empty() && !value.is_empty() => drop(labels.insert(key, value)),
                _ => keys.complain("hcloud_labels", format_args!("has `{pair}`, which is not `key=value`")),
            }
        }
        labels.insert(&settings.group_label, group);
        let mut server = untyped(json!({
            "server_type": keys.text("hcloud_server_type").unwrap_or("cx23"),
            "image": keys.text("hcloud_image").unwrap_or("ubuntu-24.04"),
            "location": location.or(datacenter),
            "ssh_keys": ssh_keys,
            "labels": labels,
            "networks": keys.list("hcloud_networks"),
            "firewalls": keys.list("hcloud_firewalls"),
            "placement_group": keys.text("hcloud_placement_group"),
            "public_net": {
                "enable_ipv4": keys.flag("hcloud_public_net_enable_ipv4").unwrap_or(true),
                "enable_ipv6": keys.flag("hcloud_public_net_enable_ipv6").unwrap_or(false),
            },
        }));
        server.retain(|_, value| !value.is_null() && *value != json!([]));

        let identity = ["node_class", "datacenter", "node_pool"]
            .into_iter()
            .filter_map(|key| Some((key, keys.text(key)?.to_owned())));
        let identity: Vec<_> = identity.collect();
        if identity.is_empty() {
            keys.complain(
                "node_class",
                "is missing, and so are `datacenter` and `node_pool`; give at least one",
            );
        }
        let strategy = keys.choice("node_selector_strategy", &STRATEGIES).unwrap_or(STRATEGIES[0]);
        let purge = keys.text("node_purge").is_some_and(|text| {
            boolean(text).unwrap_or_else(|| {
                log(
                    "WARN",
                    complaint(Side::Target, "node_purge", "is neither true nor false, so it counts as false"),
                );
                false
            })
        });
        let pool = json!({
            "max": MOST_SERVERS,
            "name": group,
            "take_over": format!("{}={group}", settings.group_label),
            // The policy alone decides what goes.
            "disruption_budget": 0,
            "external": {
                "hex_digits": settings.suffix_length,
                "spare_ineligible": keys.flag("node_filter_ignore_ineligible") == Some(false),
            },
            "nomad": {
                "provider": NOMAD,
                "autoscale": false,
                "node_attribute": settings.node_attribute,
                "node_selector_strategy": strategy,
                "node_drain_deadline": keys.duration("node_drain_deadline").map(|deadline| match deadline.as_millis() {
                    // To Nomad, no deadline.
                    0 => "30d".to_owned(),
                    millis => format!("{millis}ms"),
                }),
                "node_drain_ignore_system_jobs": keys.flag("node_drain_ignore_system_jobs").unwrap_or(false),
                "node_purge": purge,
            },
        });
        let filters = [("node_filter_ignore_init", "initializing"), ("node_filter_ignore_drain", "draining")];
        let unsettled = filters
            .into_iter()
            .filter(|(key, _)| keys.flag(key) != Some(true))
            .map(|(_, status)| status)
            .collect();
        let (encoded, dry_run) = (
            keys.flag("hcloud_b64_user_data_encoded").unwrap_or(false),
            keys.text("dry-run") == Some("true"),
        );
        keys.finish().map_err(|error| {
            match settings.misplaced.iter().find(|key| !map.contains_key(*key)) {
                Some(key) => {
                    anyhow!("{error}; `{key}` is in the autoscaler's config, and belongs in the policy")
                }
                None => error,
            }
        })?;
        for key in OWN_KEYS.iter().filter(|key| map.contains_key(**key)) {
            log("WARN", complaint(Side::Plugin, key, "has no effect in a policy"));
        }
        let address = address(group)
            .ok_or_else(|| anyhow!(complaint(Side::Target, "hcloud_group_id", "cannot name a pool")))?;
        let only_empty_nodes = strategy.starts_with("empty");
        Ok(Self { address, identity, unsettled, dry_run, only_empty_nodes, server, user_data, encoded, pool })
    }

    /// Whether a node with this class, datacenter and node pool is one of the policy's.
    pub(crate) fn has_node<'a>(&self, value: impl Fn(&str) -> Option<&'a String>) -> bool {
        self.identity.iter().all(|(key, wanted)| match value(key).filter(|value| !value.is_empty()) {
            Some(value) => value == wanted,
            None => (*key, &**wanted) == ("node_class", "autoscaler-default-pool"),
        })
    }

    /// The pool whose new machines are as `server` says. With no fields there, it can make none.
    pub(crate) fn pool(&self, server: Spec) -> Spec {
        let mut pool = untyped(&self.pool);
        pool.insert("sources".to_owned(), json!([{"kind": SERVER, "provider": HETZNER, "spec": server}]));
        pool
    }

    /// A file is read each time, so that an edit needs no reload.
    pub(crate) fn user_data(&self) -> Result<String> {
        let (key, text) = match &self.user_data {
            UserData::Text(text) => ("hcloud_user_data", Ok(text.clone())),
            UserData::File(path) => {
                let mut text = String::new();
                let read = std::fs::File::open(path)
                    .and_then(|file| file.take(LARGEST_FILE).read_to_string(&mut text));
                let text = read.map(|_| text.trim_start_matches('\u{feff}').to_owned());
                (
                    "hcloud_user_data_file",
                    text.map_err(|error| format!("names {path}, which cannot be read: {error}")),
                )
            }
        };
        let decode = |text: String| {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>()).ok();
            bytes
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .ok_or_else(|| "is not text in base64, as `hcloud_b64_user_data_encoded` says".to_owned())
        };
        let text = if self.encoded { text.and_then(decode) } else { text };
        let text =
            text.and_then(|text| if text.trim().is_empty() { Err("is empty".to_owned()) } else { Ok(text) });
        text.map_err(|cause| anyhow!(complaint(Side::Target, key, cause)))
    }
}
