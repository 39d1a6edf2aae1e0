//! A provider of notes, which keeps them in memory.
//!
//! A new `folder` replaces a note. So does a new `pin`, which is secret and cannot be read back. `act` makes its create misbehave.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use drover_plugins::{
    Failure, Host, Logger, Outcome, PluginConfig, PluginProvider, ResourceProvider, Version, async_trait,
    wire::*,
};
use serde_json::{Value, json};

use crate::support::{World, simulate_live};

pub const KIND: &str = "notes:index:Note";
pub const UNKNOWN: &str = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

pub fn note(name: &str, spec: &str, meta: &str) -> String {
    format!("  {name}: {{ kind: \"{KIND}\", spec: {{ {spec} }}, {meta} }}\n")
}

pub fn secret(value: &str) -> Value {
    json!({"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "value": value})
}

/// What outlives the provider, as a real API would.
#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<Kept>>);

#[derive(Default)]
pub struct Kept {
    pub notes: BTreeMap<String, Properties>,
    /// Each call but for reads, as `method name`, with what it was given.
    pub calls: Vec<(String, Properties)>,
    pub unreadable: bool,
    made: u32,
}

impl Shelf {
    pub fn get(&self) -> std::sync::MutexGuard<'_, Kept> {
        self.0.lock().unwrap()
    }

    pub fn given(&self, call: &str) -> Vec<Properties> {
        self.get().calls.iter().filter(|(own, _)| own == call).map(|(_, given)| given.clone()).collect()
    }

    pub fn texts(&self) -> Vec<Value> {
        self.get().notes.values().map(|note| note["text"].clone()).collect()
    }

    fn hear(&self, method: &str, name: &str, given: &Properties) {
        self.get().calls.push((format!("{method} {name}"), given.clone()));
    }
}

struct Notes(Shelf, Logger);

/// Runs `test` with the provider called directly, and again with it behind gRPC.
pub fn both_ways(test: impl AsyncFn(&mut World, &Shelf)) {
    [false, true].into_iter().for_each(|over_grpc| with_notes(over_grpc, &test));
}

pub fn with_notes(over_grpc: bool, test: impl AsyncFn(&mut World, &Shelf)) {
    simulate_live(async |world| {
        let (shelf, builder) = (Shelf::default(), Host::builder().over_grpc(over_grpc));
        let own = shelf.clone();
        let host = builder
            .provider("notes", Version::new(1, 0, 0), move |context| {
                Ok(Arc::new(Notes(own.clone(), context.logger)))
            })
            .build();
        let own = host.clone();
        world.extend(move |builder| {
            builder.provider("notes", PluginProvider::new(&own, &PluginConfig::new("notes")).unwrap())
        });
        test(world, &shelf).await;
        drop(host);
    });
}

fn outputs(mut inputs: Properties) -> Properties {
    let length = inputs["text"]
        .as_str()
        .filter(|text| *text != UNKNOWN)
        .map_or(json!(UNKNOWN), |text| json!(text.len()));
    inputs.remove("pin");
    inputs.extend([
        ("length".to_owned(), length),
        ("key".to_owned(), secret("made-up-5ecret")),
        ("__meta".to_owned(), json!("own")),
    ]);
    inputs
}

#[async_trait]
impl ResourceProvider for Notes {
    async fn configure(&self, _: ConfigureRequest) -> Result<ConfigureResponse, Failure> {
        Ok(ConfigureResponse { accept_secrets: true, supports_preview: true })
    }

    async fn check(
        &self,
        CheckRequest { name, olds, news: mut inputs, .. }: CheckRequest,
    ) -> Result<CheckResponse, Failure> {
        self.0.hear("check", &name, &inputs);
        let missing = CheckFailure { property: "text".to_owned(), reason: "a note needs one".to_owned() };
        let failures = Vec::from_iter((!inputs.contains_key("text")).then_some(missing));
        inputs
            .get_mut("pin")
            .into_iter()
            .filter(|pin| pin.is_string())
            .for_each(|pin| *pin = secret(pin.as_str().unwrap()));
        inputs.entry("folder").or_insert(json!("inbox"));
        // As a bridged provider does, it makes up a name unless the last inputs have one.
        inputs.insert(
            "title".to_owned(),
            olds.get("title").cloned().unwrap_or_else(|| json!(fastrand::u32(..).to_string())),
        );
        Ok(CheckResponse { inputs, failures })
    }

    async fn diff(&self, DiffRequest { old_inputs, news, .. }: DiffRequest) -> Result<DiffResponse, Failure> {
        let replaces = ["folder", "title", "pin"]
            .into_iter()
            .filter(|field| old_inputs.get(*field) != news.get(*field))
            .map(str::to_owned)
            .collect();
        Ok(DiffResponse { changes: if old_inputs == news { 1 } else { 2 }, replaces, ..Default::default() })
    }

    async fn create(
        &self,
        CreateRequest { urn, name, properties, preview, .. }: CreateRequest,
    ) -> Result<CreateResponse, Failure> {
        self.0.hear(if preview { "preview" } else { "create" }, &name, &properties);
        let (act, properties) = (properties.get("act").cloned().unwrap_or_default(), outputs(properties));
        if preview {
            return Ok(CreateResponse { id: String::new(), properties });
        }
        if act == "refuse" {
            return Err(Failure::failed("the shelf is full"));
        }
        let id = {
            let mut kept = self.0.get();
            kept.made += 1;
            let id = if act == "share" { "shared".to_owned() } else { format!("n{}", kept.made) };
            kept.notes.insert(id.clone(), properties.clone());
            id
        };
        match act.as_str().unwrap_or_default() {
            "hang" => std::future::pending().await,
            "break" => return Err(Failure::new(Outcome::Unknown, "the line went dead")),
            "halfway" => {
                return Err(Failure::partial(ErrorResourceInitFailed {
                    id,
                    properties,
                    reasons: vec!["the ink ran out".to_owned()],
                    ..Default::default()
                }));
            }
            "talk" => {
                self.1.log(LogRequest {
                    severity: 1,
                    message: "half done".to_owned(),
                    urn: urn.clone(),
                    ephemeral: true,
                });
                self.1.log(LogRequest {
                    severity: 2,
                    message: "low on paper".to_owned(),
                    urn,
                    ephemeral: false,
                });
            }
            _ => {}
        }
        Ok(CreateResponse { id, properties })
    }

    async fn read(&self, ReadRequest { id, .. }: ReadRequest) -> Result<ReadResponse, Failure> {
        let (kept, id) = (self.0.get(), id.to_lowercase());
        if kept.unreadable {
            return Err(Failure::failed("the shelf is locked"));
        }
        let Some(properties) = kept.notes.get(&id).cloned() else { return Ok(ReadResponse::default()) };
        let mut inputs = properties.clone();
        inputs.retain(|field, _| !["length", "key", "__meta"].contains(&field.as_str()));
        Ok(ReadResponse { id, properties, inputs })
    }

    async fn update(
        &self,
        UpdateRequest { id, name, olds, news, preview, .. }: UpdateRequest,
    ) -> Result<UpdateResponse, Failure> {
        assert_eq!(olds["__meta"], "own");
        if !preview {
            self.0.hear("update", &name, &news);
            self.0.get().notes.insert(id, outputs(news.clone()));
            if news.get("act").is_some_and(|act| act == "break") {
                return Err(Failure::new(Outcome::Unknown, "the line went dead"));
            }
        }
        Ok(UpdateResponse { properties: outputs(news) })
    }

    async fn delete(
        &self,
        DeleteRequest { id, name, properties, .. }: DeleteRequest,
    ) -> Result<Empty, Failure> {
        self.0.hear("delete", &name, &properties);
        self.0.get().notes.remove(&id);
        Ok(Empty {})
    }
}
