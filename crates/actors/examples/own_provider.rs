//! Adds a provider of one's own: DNS records, in a zone that a map stands in for.
//!
//! A kind says how to read its resources and which write comes next. Plans, the journal, ownership
//! checks and retries come from the engine: `cargo run -p drover-actors --example own_provider`.

use std::{collections::BTreeMap, error::Error, sync::Arc};

use drover_actors::{Engine, PlanOptions, Store};
use drover_core::{
    ErrorClass, Kind, Lookup, Mark, Next, Page, Provider, ProviderError, Receipt, Resource, Schema, Spec,
    Step, Update, async_trait,
    value::{typed, untyped},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

/// An address record.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct RecordSpec {
    /// The name that is looked up.
    #[schemars(extend("x-change" = "replace", "x-unique" = true))]
    name: String,
    /// The address that it gives.
    address: String,
}

/// A record as the remote API would hold it, with room for the ownership mark.
#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    spec: RecordSpec,
    mark: Option<Mark>,
}

type Zone = Arc<Mutex<BTreeMap<String, Stored>>>;

struct Dns(Zone);

impl Provider for Dns {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        vec![Arc::new(Records { zone: self.0.clone(), schema: Schema::new::<RecordSpec, ()>("dns.record") })]
    }
}

struct Records {
    zone: Zone,
    schema: Schema,
}

fn resource(stored: &Stored) -> Resource {
    let mut resource = Resource::new(&stored.spec.name, &stored.spec.name, "active");
    resource.spec = untyped(&stored.spec);
    resource.mark = stored.mark.clone();
    resource
}

#[async_trait]
impl Kind for Records {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        Ok(Page::new(self.zone.lock().await.values().map(resource).collect(), None))
    }

    async fn read(&self, id: &str) -> Lookup {
        self.zone.lock().await.get(id).map_or(Lookup::Gone, |stored| Lookup::Present(resource(stored)))
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let spec: RecordSpec = typed(spec)?;
        Ok(Step::new("create", json!({"spec": spec, "mark": mark})).claiming(spec.name))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        if update.changes.is_empty() && !update.mark_differs() {
            return Ok(Next::Done);
        }
        Ok(Next::Send(Step::new("update", json!({"spec": update.wanted(), "mark": update.mark}))))
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        Ok(Next::Send(Step::new("delete", json!(resource.id)).deleting()))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        let mut zone = self.zone.lock().await;
        if let Some(name) = step.request.as_str() {
            zone.remove(name);
            return Ok(Receipt::default());
        }
        let stored: Stored = typed(&untyped(&step.request))?;
        if step.claim.as_ref().is_some_and(|name| zone.contains_key(name)) {
            return Err(ProviderError::new(ErrorClass::Taken, "the name is in use"));
        }
        zone.insert(stored.spec.name.clone(), stored);
        Ok(Receipt::default())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let zone = Zone::default();
    let engine = Engine::builder(Store::in_memory()?).provider("dns", Dns(zone.clone())).start().await?;
    let yaml = "
stack: names
vars: { address: ~ }
resources:
  www: { kind: dns.record, spec: { name: www.example.com, address: '${var.address}' } }
";
    for (address, options, wanted) in [
        ("192.0.2.1", PlanOptions::default(), Some("192.0.2.1")),
        ("192.0.2.2", PlanOptions::default(), Some("192.0.2.2")),
        ("192.0.2.2", PlanOptions::destroy(), None),
    ] {
        let manifest = engine.loader().var("address", address).load_yaml(yaml)?;
        let plan = engine.plan(&manifest, &options).await?;
        println!("{}", plan.summary);
        assert!(engine.apply(&plan)?.finish().await?.is_success());
        assert_eq!(zone.lock().await.get("www.example.com").map(|stored| &*stored.spec.address), wanted);
    }
    engine.shutdown().await;
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn Error>> {
    main()
}
