//! The flags, keys, routes, metrics and JSON fields, one to a line.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use super::{new_release, releases};
use crate::support::*;

/// What has been taken away on purpose. Each has an upgrade step in the changelog.
const WITHDRAWN: [&str; 2] = ["drover.pool.converged", "ls --json [].spec.converged boolean"];

#[derive(Default)]
struct Surface(BTreeSet<String>);

impl Surface {
    fn add_flags(&mut self, sandbox: &Sandbox, command: &str) {
        let help = sandbox.ok(&format!("{command} --help")).stdout;
        let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
        let flags = options.flat_map(|line| {
            line.split([' ', ',', '.'])
                .filter(|word| !word.is_empty())
                .take_while(|word| word.starts_with('-'))
        });
        self.0.extend(flags.filter(|flag| flag.len() > 1).map(|flag| format!("drover{command} {flag}")));
        let commands =
            help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        for name in commands
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name))
        {
            self.add_flags(sandbox, &format!("{command} {name}"));
        }
    }

    fn add_value(&mut self, at: &str, value: &Value) {
        let sort = match value {
            Value::Object(map) => {
                return map.iter().for_each(|(key, inner)| self.add_value(&format!("{at}.{key}"), inner));
            }
            Value::Array(items) => {
                return items.iter().for_each(|item| self.add_value(&format!("{at}[]"), item));
            }
            Value::Null => "",
            Value::Bool(_) => " boolean",
            Value::Number(_) => " number",
            Value::String(_) => " string",
        };
        self.0.insert(format!("{at}{sort}"));
    }

    /// The properties and the fixed values of a JSON Schema, whatever its definitions are called.
    fn add_schema(&mut self, at: &str, schema: &Value, root: &Value) {
        let each = |key: &str| schema[key].as_array().into_iter().flatten();
        if let Some(target) = schema["$ref"].as_str() {
            self.add_schema(at, root.pointer(&target[1..]).unwrap(), root);
        }
        self.0.extend(
            each("enum")
                .chain(schema.get("const"))
                .filter_map(Value::as_str)
                .map(|word| format!("{at} = {word}")),
        );
        for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
            self.0.insert(format!("{at}.{key}"));
            self.add_schema(&format!("{at}.{key}"), inner, root);
        }
        ["oneOf", "anyOf", "allOf"]
            .into_iter()
            .flat_map(each)
            .for_each(|inner| self.add_schema(at, inner, root));
        for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
            schema
                .get(key)
                .into_iter()
                .for_each(|inner| self.add_schema(&format!("{at}{step}"), inner, root));
        }
    }

    fn add_api(&mut self, supervisor: &Supervisor) {
        let (api, entries) = (supervisor.get("/v1/openapi.json"), |value: &Value| {
            value.as_object().cloned().unwrap_or_default()
        });
        for (path, methods) in entries(&api["paths"]) {
            for (method, route) in entries(&methods) {
                let at = format!("{} {path}", method.to_uppercase());
                self.0.insert(at.clone());
                let parameters = route["parameters"].as_array().into_iter().flatten();
                self.0.extend(
                    parameters.map(|parameter| format!("{at} ?{}", parameter["name"].as_str().unwrap())),
                );
                let replies =
                    entries(&route["responses"]).into_iter().filter(|(status, _)| status.starts_with('2'));
                for (part, body) in replies.chain([("body".to_owned(), route["requestBody"].clone())]) {
                    entries(&body["content"])
                        .values()
                        .for_each(|one| self.add_schema(&format!("{at} {part} "), &one["schema"], &api));
                }
            }
        }
        let metrics = supervisor.request("GET /metrics").send().unwrap().text().unwrap();
        self.0.extend(
            metrics
                .lines()
                .filter_map(|line| line.strip_prefix("# TYPE "))
                .map(|line| format!("metric {line}")),
        );
    }
}

fn surface() -> BTreeSet<String> {
    let (mut surface, sandbox) = (Surface::default(), Sandbox::with(|options| options.preload = 1));
    surface.add_flags(&sandbox, "");
    let kinds = include_str!("../../docs/kinds.md")
        .lines()
        .filter_map(|line| Some(line.strip_prefix("## ")?.trim_matches('`')));
    for name in kinds.filter(|name| !name.contains(' ')).chain(["config", "manifest"]) {
        let schema = sandbox.ok(&format!("schema {name}")).json();
        surface.add_schema(name, &schema, &schema);
    }

    let workers = pool("nomad: ~").replace("stack: shop\nresources:\n", "");
    sandbox.write("shop.yaml", stack(&[server("web", "", ""), container("db", "", ""), workers]));
    sandbox.write("other.yaml", sandbox.read("shop.yaml").replace("cx23", "cx33"));
    sandbox.write("plugins.toml", "[providers.any]\ntype = 'plugin'\nname = 'any'\npath = '/bin/sh'");
    let mut add_output = |line: &str| {
        for value in serde_json::Deserializer::from_str(&sandbox.ok(&format!("{line} --json")).stdout)
            .into_iter::<Value>()
        {
            // Whether these two come depends on the timing.
            let value = Some(value.unwrap())
                .filter(|value| value["event"] != "waiting" && value["event"] != "decided");
            value.iter().for_each(|value| {
                surface.add_value(&format!("{} --json ", line.split(' ').next().unwrap()), value)
            });
        }
    };
    ["apply -f shop.yaml --yes", "scale workers 1", "plan -f other.yaml"]
        .into_iter()
        .for_each(&mut add_output);
    let web = sandbox.cloud.machines().into_iter().find(|server| server["name"] == "web").unwrap();
    sandbox.cloud.order(json!({"do": "edit", "id": web["id"], "fields": {"status": "off"}}));
    [
        "ls",
        "show web",
        "pools",
        "export",
        "doctor",
        "ops",
        "plugins --config plugins.toml",
        "store backup copy.db",
    ]
    .into_iter()
    .for_each(&mut add_output);
    ["store restore copy.db --force --resume", "release db --yes"].into_iter().for_each(&mut add_output);

    sandbox.configure_api("");
    let supervisor = sandbox.supervise("run");
    add_output("destroy -f shop.yaml --yes");
    sandbox.write("shop.yaml", pool("nomad: ~, min: 1"));
    sandbox.ok("apply -f shop.yaml --yes");
    surface.add_api(&supervisor);
    surface.0
}

#[test]
fn all_that_each_release_offered_is_still_there() {
    let now = surface();
    if let Some(folder) = new_release() {
        fs::write(folder.join("surface.txt"), now.iter().map(|line| format!("{line}\n")).collect::<String>())
            .unwrap();
    }
    for folder in releases() {
        let then = fs::read_to_string(folder.join("surface.txt")).unwrap();
        // A field that was null may have a value of any type.
        let is_kept = |line: &&str| {
            now.contains(*line)
                || ["boolean", "number", "string"].iter().any(|sort| now.contains(&format!("{line} {sort}")))
        };
        let lost: Vec<&str> =
            then.lines().filter(|line| !is_kept(line) && !WITHDRAWN.contains(line)).collect();
        assert!(lost.is_empty() && then.lines().count() > 500, "{folder:?} had these: {lost:#?}");
    }
}
