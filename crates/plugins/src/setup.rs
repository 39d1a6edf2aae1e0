//! The calls that make a plugin ready, after each start.

use std::{collections::BTreeMap, sync::Arc};

use drover_core::text::suggest;
use serde_json::{Map, Value};

use crate::{
    Analyzer, Failure, Request, ResourceProvider,
    failure::optional,
    values::{PROJECT, unwrapped, urn},
    wire::*,
};

const LEVELS: [&str; 4] = ["advisory", "mandatory", "disabled", "remediate"];

/// What a plugin has said that it can do.
#[derive(Clone, Copy, Default)]
pub(crate) struct Abilities {
    pub(crate) secrets: bool,
    pub(crate) preview: bool,
}

/// What is wrong with checked inputs, if anything.
pub(crate) fn accepted(checked: Option<CheckResponse>, given: Properties) -> Result<Properties, Failure> {
    let Some(CheckResponse { inputs, failures }) = checked else { return Ok(given) };
    let line = |CheckFailure { property, reason }: &CheckFailure| {
        if property.is_empty() { reason.clone() } else { format!("`{property}`: {reason}") }
    };
    if failures.is_empty() {
        Ok(inputs)
    } else {
        Err(Failure::failed(failures.iter().map(line).collect::<Vec<_>>().join("; ")))
    }
}

pub(crate) async fn provider(
    plugin: Arc<dyn ResourceProvider>,
    request: Arc<Request>,
    engine_address: String,
) -> Result<Abilities, Failure> {
    let shaken = optional(
        plugin.handshake(ProviderHandshakeRequest { engine_address, configure_with_urn: true }).await,
    )?;
    let (kind, name) = (format!("pulumi:providers:{}", request.name), "default".to_owned());
    let (urn, given) = (urn(PROJECT, &kind, &name), Properties(request.config.clone()));
    let check = CheckRequest {
        urn: urn.clone(),
        news: given.clone(),
        name: name.clone(),
        r#type: kind.clone(),
        ..Default::default()
    };
    let refused = |failure: Failure| Failure {
        message: format!("its `config` is refused: {}", failure.message),
        ..failure
    };
    let args = unwrapped(
        &optional(plugin.check_config(check).await)
            .and_then(|checked| accepted(checked, given))
            .map_err(refused)?,
    );
    let as_text = |(key, value): (&String, &Value)| {
        (
            format!("{}:config:{key}", request.name),
            value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        )
    };
    let configure = ConfigureRequest {
        variables: args.iter().filter(|(key, _)| *key != "version").map(as_text).collect(),
        args,
        accept_secrets: true,
        sends_old_inputs: true,
        sends_old_inputs_to_delete: true,
        id: Some(name.clone()),
        urn: Some(urn),
        name: Some(name),
        r#type: Some(kind),
    };
    let configured = optional(plugin.configure(configure).await).map_err(refused)?.unwrap_or_default();
    Ok(match shaken {
        Some(shaken) => Abilities { secrets: shaken.accept_secrets, preview: true },
        None => Abilities { secrets: configured.accept_secrets, preview: configured.supports_preview },
    })
}

pub(crate) async fn analyzer(
    plugin: Arc<dyn Analyzer>,
    request: Arc<Request>,
    engine_address: String,
) -> Result<Abilities, Failure> {
    optional(plugin.handshake(AnalyzerHandshakeRequest { engine_address }).await)?;
    let [stack, project, organization] = [PROJECT, PROJECT, "organization"].map(str::to_owned);
    optional(
        plugin
            .configure_stack(AnalyzerStackConfigureRequest { stack, project, organization, dry_run: false })
            .await,
    )?;
    let info = optional(plugin.get_analyzer_info(Empty {}).await)?.unwrap_or_default();
    let policy_config = merge(&info, &request.config)
        .map_err(|cause| Failure::failed(format!("its `config` is refused: {cause}")))?;
    let configured = optional(plugin.configure(ConfigureAnalyzerRequest { policy_config }).await)?;
    if configured.is_none() && !request.config.is_empty() {
        return Err(Failure::failed("it takes no `config`"));
    }
    Ok(Abilities::default())
}

fn level(value: &Value) -> Result<i32, String> {
    let word = value.as_str().unwrap_or_default().trim();
    (0..)
        .zip(LEVELS)
        .find(|(_, level)| level.eq_ignore_ascii_case(word))
        .map(|(number, _)| number)
        .ok_or_else(|| format!("{value} is no level; {}", suggest(word, LEVELS)))
}

/// `value` as `schema`'s type has it, so that a quoted number will do.
fn conform(value: &Value, schema: &Value) -> Option<Value> {
    let fits = |value: &Value| match schema["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    };
    let unquoted = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    [value.clone()]
        .into_iter()
        .chain(unquoted)
        .find(|value| fits(value) && schema["enum"].as_array().is_none_or(|choices| choices.contains(value)))
}

/// Each policy's level and settings: its own defaults, then the pack's, then the user's. A pack applies no
/// default by itself, and takes a missing level for advisory.
fn merge(info: &AnalyzerInfo, given: &Map<String, Value>) -> Result<BTreeMap<String, PolicyConfig>, String> {
    let names = || info.policies.iter().map(|policy| policy.name.as_str()).chain(["all"]);
    if let Some(unknown) = given.keys().find(|name| names().all(|known| known != *name)) {
        return Err(format!("it has no policy `{unknown}`; {}", suggest(unknown, names())));
    }
    let merged = info.policies.iter().map(|policy| {
        let (schema, initial, name) = (
            policy.config_schema.clone().unwrap_or_default(),
            info.initial_config.get(&policy.name),
            &policy.name,
        );
        let defaults = schema
            .properties
            .iter()
            .filter_map(|(key, schema)| Some((key.clone(), schema.get("default")?.clone())));
        let mut properties: Map<String, Value> =
            defaults.chain(initial.into_iter().flat_map(|initial| initial.properties.0.clone())).collect();
        let mut enforcement_level =
            initial.map_or(policy.enforcement_level, |initial| initial.enforcement_level);
        for setting in [given.get("all"), given.get(name)].into_iter().flatten() {
            let Some(settings) = setting.as_object() else {
                enforcement_level = level(setting)?;
                continue;
            };
            for (key, value) in settings {
                match schema.properties.get(key) {
                    _ if key == "enforcementLevel" => enforcement_level = level(value)?,
                    None => {
                        return Err(format!(
                            "`{name}` has no setting `{key}`; {}",
                            suggest(
                                key,
                                schema.properties.keys().map(String::as_str).chain(["enforcementLevel"])
                            )
                        ));
                    }
                    Some(schema) => drop(properties.insert(
                        key.clone(),
                        conform(value, schema).ok_or_else(|| format!("`{name}.{key}` must fit {schema}"))?,
                    )),
                }
            }
        }
        match schema.required.iter().find(|key| {
            !properties.contains_key(*key) && LEVELS.get(enforcement_level as usize) != Some(&"disabled")
        }) {
            Some(key) => Err(format!("`{name}` needs the setting `{key}`")),
            None => {
                Ok((name.clone(), PolicyConfig { enforcement_level, properties: Properties(properties) }))
            }
        }
    });
    merged.collect()
}

#[cfg(test)]
mod tests {
    use drover_core::value::untyped;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_keeps_its_level_and_defaults_unless_told_otherwise() {
        let properties = Properties(untyped(json!({"max": {"type": "integer", "default": 4}})));
        let config_schema = Some(PolicyConfigSchema { properties, required: Vec::new() });
        let policy =
            PolicyInfo { name: "cap".to_owned(), enforcement_level: 1, config_schema, ..Default::default() };
        let info = AnalyzerInfo { policies: vec![policy], ..Default::default() };
        let merged = |given: Value| {
            merge(&info, &untyped(given))
                .map(|all| (all["cap"].enforcement_level, all["cap"].properties["max"].clone()))
        };
        assert_eq!(merged(json!({})), Ok((1, json!(4))));
        assert_eq!(merged(json!({"cap": {"max": "8"}})), Ok((1, json!(8))));
        assert_eq!(merged(json!({"all": "advisory"})), Ok((0, json!(4))));
        assert_eq!(merged(json!({"all": "advisory", "cap": "disabled"})), Ok((2, json!(4))));
        for bad in [
            json!({"cpa": "advisory"}),
            json!({"cap": "strict"}),
            json!({"cap": {"most": 1}}),
            json!({"cap": {"max": "many"}}),
        ] {
            assert!(merged(bad).is_err());
        }
    }
}
