//! What VMs do differently: their parameters, cloud-init and the guest agent.

use serde_json::{Value, json};

use super::{
    Outcome, Params, Refusal, bad,
    config::{self, UNDEFINED, check_properties, is_slot, properties},
    fail,
    guests::Guest,
    inventory::SNIPPET,
};

const MODELS: [&str; 5] = ["virtio", "e1000", "e1000e", "vmxnet3", "rtl8139"];
const CLOUD_INIT: &str = "ciuser sshkeys nameserver searchdomain cicustom ciupgrade name";

fn among(key: &str, names: &str) -> bool {
    names.split(' ').any(|name| name == key)
}

fn is_for_cloud_init(key: &str) -> bool {
    among(key, CLOUD_INIT) || is_slot(key, "ipconfig", 32)
}

/// Checks one parameter, and returns it as it would be stored. Volumes and interfaces are completed later.
pub(super) fn check(key: &str, value: &str) -> Result<String, Refusal> {
    match key {
        "name" => {
            return config::check("hostname", value)
                .map_err(|_| bad(key, "invalid format - value does not look like a valid DNS name\n"));
        }
        "description" => return Ok(config::check(key, value)?.trim_end().to_owned()),
        _ if among(
            key,
            "cores sockets memory balloon cpulimit cpuunits onboot protection template tags startup ciupgrade nameserver searchdomain",
        ) =>
        {
            return config::check(key, value);
        }
        _ if among(key, "ciuser ostype bios scsihw boot machine") => {}
        "sshkeys" if value.chars().all(|c| c.is_ascii_alphanumeric() || "-%_.!~*'()".contains(c)) => {}
        "sshkeys" => return Err(bad(key, &format!("invalid format - invalid urlencoded string: {value}\n"))),
        "agent" => check_properties(key, value, "enabled", "enabled fstrim_cloned_disks type", &["enabled"])?,
        "cpu" => check_properties(key, value, "cputype", "cputype flags hidden", &[])?,
        "cicustom" => check_properties(key, value, "", "user vendor network meta", &[])?,
        _ if is_slot(key, "ipconfig", 32) => check_properties(key, value, "", "ip gw ip6 gw6", &[])?,
        _ if is_slot(key, "net", 32) => {
            let allowed = format!(
                "model macaddr bridge tag trunks firewall link_down mtu queues rate {}",
                MODELS.join(" ")
            );
            check_properties(key, value, "model", &allowed, &[])?;
            if interface(value, None, false).starts_with('=') {
                return Err(bad(
                    key,
                    &format!("invalid format - {key}.model: property is missing and it is not optional\n"),
                ));
            }
        }
        _ if config::is_volume(key) && key != "rootfs" && !key.starts_with("mp") => {
            check_properties(
                key,
                value,
                "volume",
                "volume size media discard cache iothread ssd backup replicate aio",
                &["volume"],
            )?;
        }
        _ => return Err(bad(key, UNDEFINED)),
    }
    Ok(value.to_owned())
}

/// An interface as it is stored, `virtio=MAC,bridge=vmbr0`. It gets `mac` if it has none, or with `renew`.
pub(super) fn interface(text: &str, mac: Option<String>, renew: bool) -> String {
    let mut pairs = properties(text, "model");
    let aliased = MODELS.iter().find_map(|model| pairs.remove_entry(*model));
    let (model, own) = aliased.map_or_else(
        || (pairs.remove("model"), pairs.remove("macaddr")),
        |(model, mac)| (Some(model), Some(mac)),
    );
    let mac = own.filter(|_| !renew).or(mac).unwrap_or_default();
    pairs.insert("volume".to_owned(), format!("{}={mac}", model.unwrap_or_default()));
    config::print(pairs, "")
}

/// Whether a running VM takes a change of `key` at once.
pub(super) fn hot_pluggable(key: &str, is_new: bool) -> bool {
    among(key, "description tags onboot startup protection")
        || is_for_cloud_init(key)
        || key.starts_with("net")
        || (is_new && (key.starts_with("scsi") || key.starts_with("virtio")) && config::is_volume(key))
}

pub(super) fn check_snippets(config: &Params) -> Result<(), Refusal> {
    let snippets = properties(config.get("cicustom").map_or("", String::as_str), "");
    let absent = snippets.into_values().find(|volume| volume != SNIPPET);
    absent.map_or(Ok(()), |volume| Err(fail(format!("volume '{volume}' does not exist"))))
}

impl Guest {
    pub(super) fn cloud_init_view(&self) -> Value {
        let keys: std::collections::BTreeSet<&String> =
            self.config.keys().chain(self.booted_with.keys()).collect();
        let row = |key: &String| {
            let (mut row, old) = (json!({"key": key}), self.booted_with.get(key));
            old.into_iter().for_each(|old| row["value"] = json!(old));
            match self.config.get(key) {
                None => row["delete"] = 1.into(),
                new if new != old => row["pending"] = json!(new),
                _ => {}
            }
            row
        };
        keys.into_iter().filter(|key| is_for_cloud_init(key)).map(row).collect()
    }

    /// The guest also has a loopback interface and a bridge of its own, and lists them first.
    pub(super) fn agent_interfaces(&self, vmid: u32) -> Outcome {
        if self
            .config
            .get("agent")
            .is_none_or(|agent| properties(agent, "enabled").get("enabled").is_none_or(|on| on != "1"))
        {
            return Err(fail("No QEMU guest agent configured"));
        }
        if self.started.is_none() {
            return Err(fail(format!("VM {vmid} is not running")));
        }
        let lease = self.lease(vmid).ok_or_else(|| fail("QEMU guest agent is not running"))?;
        let row = |name: &str, mac: &str, address: &str| {
            let (ip, prefix) = address.split_once('/').unwrap_or((address, "32"));
            let address =
                json!({"ip-address": ip, "ip-address-type": "ipv4", "prefix": prefix.parse::<u8>().ok()});
            json!({"name": name, "hardware-address": mac.to_lowercase(), "ip-addresses": [address]})
        };
        let mut rows = vec![
            row("lo", "00:00:00:00:00:00", "127.0.0.1/8"),
            row("docker0", "02:42:00:00:00:01", "172.17.0.1/16"),
        ];
        for (key, text) in self.config.iter().filter(|(key, _)| is_slot(key, "net", 32)) {
            let mac = text.split([',', '=']).nth(1).unwrap_or_default();
            let fixed = self
                .booted_with
                .get(&key.replace("net", "ipconfig"))
                .and_then(|text| properties(text, "").remove("ip"));
            rows.push(row(
                &key.replace("net", "eth"),
                mac,
                fixed.as_ref().filter(|ip| *ip != "dhcp").unwrap_or(&lease),
            ));
        }
        Ok(json!({"result": rows}))
    }
}
