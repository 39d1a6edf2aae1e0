//! The OpenAPI document. Its schemas and parameters come from the types that the routes use.

use std::collections::BTreeMap;

use drover_actors::{Event, Export, FleetFilter, Item, OperationFilter, Plan, RunStatus, Status, Wait};
use drover_core::{Check, Operation};
use drover_pools::{PoolStatus, Scale};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    probes::Probe,
    wire::{Delay, Leave, PlanRequest, Refusal, STALE_PROVIDERS, SavedPlan},
};

struct Document {
    schemas: SchemaGenerator,
    paths: Value,
}

impl Document {
    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }

    /// Adds a route that answers a `T`, and returns its entry. `route` is a method and a path.
    fn add<T: JsonSchema>(&mut self, route: &str, id: &str, summary: &str) -> &mut Value {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let status = if route == "post /v1/applies" { "202" } else { "200" };
        let responses = json!({
            status: {"description": summary, "content": self.content::<T>()},
            "default": {"description": "Why the request was not served.", "content": self.content::<Refusal>()},
        });
        let id_in_path = path
            .contains("{id}")
            .then(|| json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}}));
        self.paths[path][method] = json!({"operationId": id, "summary": summary, "parameters": id_in_path.as_slice(), "responses": responses});
        &mut self.paths[path][method]
    }

    /// As [`Document::add`], for an answer that is no JSON.
    fn add_text(&mut self, route: &str, id: &str, summary: &str, media_type: &str) {
        self.add::<String>(route, id, summary)["responses"]["200"]["content"] =
            json!({media_type: {"schema": {"type": "string"}}});
    }
}

fn parameters<T: JsonSchema>() -> Vec<Value> {
    let schema = schemars::schema_for!(T).to_value();
    let parameter = |(name, field): (&String, &Value)| {
        // An optional field is also null, which in a query is being left out.
        let kind = field["type"].get(0).unwrap_or(&field["type"]);
        json!({"name": name, "in": "query", "description": field["description"], "schema": {"type": kind}})
    };
    schema["properties"].as_object().into_iter().flatten().map(parameter).collect()
}

pub(crate) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Document { schemas: settings.into_generator(), paths: json!({}) };
    for (route, id, summary) in [
        ("get /healthz", "health", "Whether it is alive."),
        ("get /readyz", "readiness", "Whether it can serve."),
    ] {
        let probe = api.add::<Probe>(route, id, summary);
        probe["security"] = json!([]);
        probe["responses"]["503"] =
            json!({"description": "It is not.", "content": probe["responses"]["200"]["content"]});
    }
    api.add_text("get /metrics", "metrics", "Metrics in Prometheus's text format.", "text/plain");
    api.add::<Value>("get /v1/openapi.json", "openapi", "This document.");
    api.add::<Status>("get /v1/status", "status", "How the actors and the providers are doing.");
    api.add::<Vec<Delay>>(
        "get /v1/delays",
        "listDelays",
        "What it has been waiting for, for more than a few seconds.",
    );

    let resources =
        api.add::<Vec<Item>>("get /v1/resources", "listResources", "Every resource, managed or not.");
    resources["parameters"] = parameters::<FleetFilter>().into();
    resources["responses"]["200"]["headers"][STALE_PROVIDERS] = json!({"description": "The providers whose part of the list is stale or missing, with commas between.", "schema": {"type": "string"}});
    let stack = json!({"name": "stack", "in": "query", "description": "The stack to name; a fresh one by default.", "schema": {"type": "string"}});
    api.add::<Export>(
        "get /v1/export",
        "export",
        "A manifest that adopts the unmanaged resources that match.",
    )["parameters"] = parameters::<FleetFilter>().into_iter().chain([stack]).collect();
    api.add::<BTreeMap<String, Vec<Check>>>(
        "post /v1/doctor",
        "diagnose",
        "Each provider's reach, TLS, permissions and quota.",
    );

    let request = json!({"required": true, "content": api.content::<PlanRequest>()});
    api.add::<SavedPlan>("post /v1/plans", "plan", "A plan, which can be applied as it is.")["requestBody"] =
        request;
    let request = json!({"required": true, "content": api.content::<SavedPlan>()});
    api.add::<Plan>(
        "post /v1/plans/check",
        "checkPlan",
        "What a saved plan will do, from its sealed part.",
    )["requestBody"] = request.clone();
    let apply = api.add::<RunStatus>(
        "post /v1/applies",
        "apply",
        "An apply that is accepted. It goes on without its caller.",
    );
    (apply["requestBody"], apply["parameters"]) = (request, parameters::<Leave>().into());
    api.add::<Vec<RunStatus>>(
        "get /v1/applies",
        "listApplies",
        "The applies that are under way or have ended lately, newest first.",
    );
    api.add::<RunStatus>("get /v1/applies/{id}", "getApply", "One apply.");
    api.add::<RunStatus>(
        "post /v1/applies/{id}/cancel",
        "cancelApply",
        "Cancels an apply, and answers once it has stopped.",
    );

    api.add::<Vec<Operation>>(
        "get /v1/operations",
        "listOperations",
        "The history, newest first: 50 unless `limit` says.",
    )["parameters"] = parameters::<OperationFilter>().into();
    api.add::<Operation>("get /v1/operations/{id}", "getOperation", "One operation, with its journal.");
    api.add::<Vec<PoolStatus>>("get /v1/pools", "listPools", "Each pool's size, machines and reasons.");
    let request = json!({"required": true, "content": api.content::<Scale>()});
    api.add::<PoolStatus>(
        "post /v1/scale",
        "scale",
        "Resizes, pauses or resumes a pool, or removes members, and answers once that is done. It goes on without its caller.",
    )["requestBody"] = request;
    let request = json!({"required": true, "content": api.content::<drover_actors::Settlement>()});
    api.add::<Operation>(
        "post /v1/settlements",
        "settle",
        "Records what came of a plugin's create whose outcome is unknown.",
    )["requestBody"] = request;
    let request = json!({"required": true, "content": api.content::<Wait>()});
    api.add::<Item>(
        "post /v1/waits",
        "wait",
        "Answers once a resource is as wanted, or with 409 and its last state.",
    )["requestBody"] = request;
    api.schemas.subschema_for::<Event>();
    for (route, id, summary) in [
        ("get /v1/events", "events", "Everything from now on. Each `data` is an Event."),
        (
            "get /v1/applies/{id}/events",
            "applyEvents",
            "One apply from its start to its end. Each `data` is an Event.",
        ),
    ] {
        api.add_text(route, id, summary, "text/event-stream");
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Drover", "version": env!("CARGO_PKG_VERSION"), "description": "Later versions may add routes, fields and events."},
        "security": [{"token": []}],
        "paths": api.paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": api.schemas.take_definitions(true)},
    })
}
