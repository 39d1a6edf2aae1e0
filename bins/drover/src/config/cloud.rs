//! The settings of Equinix Metal's cloud controller manager: its JSON file, and its variables over that.

use drover_core::{cloud::parse_flag, value::scalar_text};
use drover_plan::{Diagnostics, document::Format};
use serde_json::{Value, json};

use super::{
    layers::parse,
    variables::{Override, Variables},
};
use crate::cli::CloudArgs;

/// Each key of the file, with its variable and the provider's key that it sets.
const PROVIDER: [(&str, &str, &str); 3] = [
    ("apiKey", "METAL_API_KEY", "token"),
    ("projectId", "METAL_PROJECT_ID", "project_id"),
    ("base-url", "METAL_ENDPOINT", "endpoint"),
];

/// Likewise, for `[kubernetes]`.
#[rustfmt::skip]
const CONTROLLERS: [(&str, &str, &str); 18] = [
    ("loadbalancer", "METAL_LOAD_BALANCER", "load_balancer"),
    ("metro", "METAL_METRO_NAME", "metro"),
    ("facility", "METAL_FACILITY_NAME", "facility"),
    ("localASN", "METAL_LOCAL_ASN", "local_asn"),
    ("bgpPass", "METAL_BGP_PASS", "bgp_pass"),
    ("annotationLocalASN", "METAL_ANNOTATION_LOCAL_ASN", "annotation_local_asn"),
    ("annotationPeerASN", "METAL_ANNOTATION_PEER_ASN", "annotation_peer_asn"),
    ("annotationPeerIP", "METAL_ANNOTATION_PEER_IP", "annotation_peer_ip"),
    ("annotationSrcIP", "METAL_ANNOTATION_SRC_IP", "annotation_src_ip"),
    ("annotationBGPPass", "METAL_ANNOTATION_BGP_PASS", "annotation_bgp_pass"),
    ("annotationNetworkIPv4Private", "METAL_ANNOTATION_NETWORK_IPV4_PRIVATE", "annotation_network_ipv4_private"),
    ("annotationEIPMetro", "METAL_ANNOTATION_EIP_METRO", "annotation_eip_metro"),
    ("annotationEIPFacility", "METAL_ANNOTATION_EIP_FACILITY", "annotation_eip_facility"),
    ("bgpNodeSelector", "METAL_BGP_NODE_SELECTOR", "node_selector"),
    ("eipTag", "METAL_EIP_TAG", "eip_tag"),
    ("loadBalancerID", "METAL_LOAD_BALANCER_ID", "load_balancer_id"),
    ("apiServerPort", "METAL_API_SERVER_PORT", "api_server_port"),
    ("eipHealthCheckUseHostIP", "METAL_EIP_HEALTH_CHECK_USE_HOST_IP", "eip_health_check_use_host_ip"),
];

/// Whether anything turns the controllers on.
pub(super) fn is_on(flags: &CloudArgs, tree: &Value, variables: &Variables) -> bool {
    let by_variable =
        variables.iter().any(|(name, value)| name.starts_with("DROVER_KUBERNETES_") && !value.is_empty());
    flags.kubernetes
        || flags.kubeconfig.is_some()
        || flags.cloud_config.is_some()
        || !tree["kubernetes"].is_null()
        || by_variable
}

fn is_metal(settings: &Value) -> bool {
    settings["type"].as_str().is_some_and(|name| name.trim().eq_ignore_ascii_case("metal"))
}

/// What the flags, the file and the variables lay over `tree`. As there, the file's keys match in any
/// case, unknown ones are passed over, and what is empty counts as not given.
pub(super) fn overrides(
    flags: &CloudArgs,
    tree: &Value,
    variables: &Variables,
) -> Result<Vec<Override>, Diagnostics> {
    let file = flags
        .cloud_config
        .as_deref()
        .map(|path| parse(path, Format::Json, "check `--cloud-config`"))
        .transpose()?;
    let content = file.as_ref().map_or(json!({}), |file| file.to_value());
    if let Some(file) = file.as_ref().filter(|_| !content.is_object()) {
        return Err(file
            .location()
            .error("the cloud config is not a JSON object", "start it with `{`")
            .into());
    }
    let variable = |name: &str| {
        variables
            .get(name)
            .filter(|value| !value.trim().is_empty())
            .map(|value| (name.to_owned(), value.clone()))
    };
    let given = |name: &str, variable_name: &str| {
        variable(variable_name).or_else(|| {
            let (key, value) = content
                .as_object()?
                .iter()
                .find(|(key, value)| key.trim().eq_ignore_ascii_case(name) && !value.is_null())?;
            let text = scalar_text(value).unwrap_or_else(|| value.to_string());
            let is_given = !text.trim().is_empty() && (name != "localASN" || text != "0");
            is_given.then(|| Some((file.as_ref()?.locate(std::slice::from_ref(key)).to_string(), text)))?
        })
    };
    let mut overrides = Vec::new();
    let mut set = |keys: &[&str], (variable, value): (String, String)| {
        overrides.push(Override {
            variable,
            keys: keys.iter().map(|key| (*key).to_owned()).collect(),
            value,
        });
    };
    // With no such file, a provider in drover.toml says for itself where its settings come from.
    let declared =
        tree["providers"].as_object().into_iter().flatten().find(|(_, settings)| is_metal(settings));
    let provider = declared.map_or("metal", |(name, _)| name);
    if let Some(file) = &file {
        set(&["providers", provider, "type"], (file.location().to_string(), "metal".to_owned()));
        for (name, variable, key) in PROVIDER {
            given(name, variable).into_iter().for_each(|found| set(&["providers", provider, key], found));
        }
    }
    for (name, variable, key) in CONTROLLERS {
        let Some((source, mut value)) = given(name, variable) else { continue };
        if let Some(flag) = parse_flag(&value).filter(|_| key == "eip_health_check_use_host_ip") {
            value = flag.to_string();
        }
        set(&["kubernetes", key], (source, value));
    }
    let flag = flags
        .kubeconfig
        .as_ref()
        .map(|path| ("--kubeconfig".to_owned(), path.to_string_lossy().into_owned()));
    let is_lacking =
        tree["kubernetes"]["kubeconfig"].is_null() && variable("KUBERNETES_SERVICE_HOST").is_none();
    flag.or(variable("KUBECONFIG").filter(|_| is_lacking))
        .into_iter()
        .for_each(|found| set(&["kubernetes", "kubeconfig"], found));
    Ok(overrides)
}

/// Adds what follows from the controllers being on.
pub(super) fn complete(tree: &mut Value) {
    if tree["kubernetes"].is_null() {
        tree["kubernetes"] = json!({});
    }
    let mode = tree["kubernetes"].get("load_balancer").or(tree["kubernetes"].get("load-balancer"));
    if mode.and_then(Value::as_str).is_some_and(|mode| mode.trim().to_ascii_lowercase().starts_with("emlb")) {
        let providers = tree
            .get_mut("providers")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|providers| providers.values_mut());
        providers
            .filter(|settings| is_metal(settings))
            .for_each(|settings| settings["load_balancers"] = true.into());
    }
}
