//! The plugin's own keys.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use drover_actors::Account;
use drover_core::{Kind, Problem, Provider, Redactor, Selector};
use drover_hetzner::{Hetzner, HetznerConfig};
use drover_nomad::{Nomad, NomadConfig};

use crate::{
    keys::{Keys, Side, complaint},
    target::SERVER,
};

pub(crate) const HETZNER: &str = "hetzner";
pub(crate) const NOMAD: &str = "nomad";

/// The plugin's keys that are none of Nomad's.
pub(crate) const OWN_KEYS: [&str; 7] = [
    "hcloud_token",
    "hcloud_random_suffix_len",
    "hcloud_retry_interval",
    "hcloud_retry_limit",
    "hcloud_items_per_page",
    "hcloud_group_id_label_selector",
    "hcloud_node_attr_id",
];

pub(crate) struct Settings {
    pub(crate) accounts: BTreeMap<String, Account>,
    pub(crate) servers: Arc<dyn Kind>,
    pub(crate) suffix_length: u32,
    /// The pause after a scale-out has failed.
    pub(crate) retry_interval: Duration,
    pub(crate) group_label: String,
    pub(crate) node_attribute: String,
    /// The `hcloud_` keys that were given here, and are none of the plugin's.
    pub(crate) misplaced: Vec<String>,
}

impl Settings {
    pub(crate) fn new(map: &HashMap<String, String>, redactor: &Redactor) -> Result<Self> {
        let mut keys = Keys::new(map, Side::Plugin);
        ["hcloud_token", "nomad_token", "nomad_http-auth"]
            .iter()
            .filter_map(|key| keys.text(key))
            .for_each(|secret| redactor.add(secret));
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let mut hetzner = HetznerConfig::new(keys.required("hcloud_token"));
        hetzner.endpoint = variable("HCLOUD_ENDPOINT");

        let either = |key: &str, name: &str| keys.text(key).map(str::to_owned).or_else(|| variable(name));
        let mut nomad = NomadConfig::default();
        nomad.endpoint = either("nomad_address", "NOMAD_ADDR");
        nomad.region = either("nomad_region", "NOMAD_REGION");
        nomad.token = either("nomad_token", "NOMAD_TOKEN").map(Into::into);
        nomad.http_auth = either("nomad_http-auth", "NOMAD_HTTP_AUTH").map(Into::into);
        nomad.trust.ca_file = either("nomad_ca-cert", "NOMAD_CACERT")
            .or(either("nomad_ca-path", "NOMAD_CAPATH"))
            .map(Into::into);
        nomad.trust.cert_file = either("nomad_client-cert", "NOMAD_CLIENT_CERT").map(Into::into);
        nomad.trust.key_file = either("nomad_client-key", "NOMAD_CLIENT_KEY").map(Into::into);
        nomad.trust.tls_server_name = either("nomad_tls-server-name", "NOMAD_TLS_SERVER_NAME");
        nomad.trust.insecure = keys.flag("nomad_skip-verify").unwrap_or(false);
        if nomad.trust.insecure {
            nomad.trust.ca_file = None;
        }

        // These are checked, so that a config stays good for other versions, and change nothing.
        keys.duration("nomad_block-query-wait-time");
        keys.number("hcloud_retry_limit", 0..=u32::MAX);
        keys.number("hcloud_items_per_page", 0..=u32::MAX);
        let group_label = keys.text("hcloud_group_id_label_selector").unwrap_or("group-id").to_owned();
        if group_label.contains(['=', ',', '!', ' '])
            || format!("{group_label}=x").parse::<Selector>().is_err()
        {
            keys.complain(
                "hcloud_group_id_label_selector",
                "must be a label's key alone, such as `group-id`",
            );
        }
        let suffix_length = keys.number("hcloud_random_suffix_len", 1..=32).unwrap_or(10);
        let retry_interval = keys.duration("hcloud_retry_interval").unwrap_or(Duration::from_secs(60));
        let node_attribute = keys.text("hcloud_node_attr_id").unwrap_or("unique.hostname").to_owned();
        keys.finish()?;

        let hetzner = Hetzner::new(&hetzner).map_err(|problem| refusal(HETZNER, &problem))?;
        let nomad = Nomad::new(&nomad).map_err(|problem| refusal(NOMAD, &problem))?;
        let servers = hetzner
            .kinds()
            .into_iter()
            .find(|kind| kind.schema().kind == SERVER)
            .context("Hetzner has no servers")?;
        let accounts = [(HETZNER, Account::new(Arc::new(hetzner))), (NOMAD, Account::new(Arc::new(nomad)))];
        let misplaced =
            map.keys().filter(|key| key.starts_with("hcloud_") && !OWN_KEYS.contains(&key.as_str()));
        Ok(Self {
            accounts: accounts.map(|(name, account)| (name.to_owned(), account)).into(),
            servers,
            suffix_length,
            retry_interval,
            group_label,
            node_attribute,
            misplaced: misplaced.cloned().collect(),
        })
    }
}

/// A provider's objection to a setting, under the name that it has here.
fn refusal(provider: &str, problem: &Problem) -> anyhow::Error {
    let cause = format!("{}; {}", problem.message, problem.help);
    let key = match (provider, problem.path.field()) {
        (HETZNER, "endpoint") => return anyhow!("the variable HCLOUD_ENDPOINT is wrong: {cause}"),
        (HETZNER, _) => "hcloud_token",
        (_, "token") => "nomad_token",
        (_, "http_auth") => "nomad_http-auth",
        (_, "ca_file") => "nomad_ca-cert",
        (_, "cert_file") => "nomad_client-cert",
        (_, "key_file") => "nomad_client-key",
        (_, "tls_server_name") => "nomad_tls-server-name",
        _ => "nomad_address",
    };
    anyhow!(complaint(Side::Plugin, key, format_args!("is wrong: {cause}")))
}
