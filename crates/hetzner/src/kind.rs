//! What all kinds share: names, labels, the mark, protection, reading and sending. A kind's own
//! module gives only its [`Rules`].

use std::{marker::PhantomData, sync::Arc};

use async_trait::async_trait;
use drover_core::{
    Discovery, FieldChange, Kind, Lookup, Machines, Mark, Next, Page, Path, Prices, Probe, Problem, Proposal,
    ProviderError, Receipt, Resource, Schema, Spec, Step, Update,
    cloud::Roles,
    value::{is_known, scalar_text, untyped},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{Api, decode},
    collection::Collection,
    ids,
    labels::{self, Labels},
};

/// One kind. The methods that [`Kind`] also has mean the same here.
#[async_trait]
pub(crate) trait Rules: Send + Sync + 'static {
    /// Its path, such as `servers`.
    const PLURAL: &'static str;
    /// The fields, besides `name` and `labels`, that a `PUT` changes.
    const EDITABLE: &'static [&'static str] = &[];
    /// Whether its resources are machines.
    const MACHINE: bool = false;
    /// What `protection` turns on.
    const PROTECTS: &'static [&'static str] = &["delete"];

    fn schema() -> Schema;

    fn roles() -> Roles<'static> {
        Roles::default()
    }

    /// Fills in its own fields, outputs and state from the API's `item`. A field that is read as a
    /// name may be declared as the ID that `private` has under `FIELD_id`.
    fn observe(item: &Value, resource: &mut Resource) -> Result<(), ProviderError>;

    /// The body of a create, but for the name and the labels.
    fn create(spec: &Spec) -> Result<Value, ProviderError>;

    /// Whether that body sets all of `spec` but `protection`, so that no update follows it.
    fn create_sets_all(_spec: &Spec) -> bool {
        true
    }

    /// The next step, once the name, the labels and the protection are as declared.
    async fn update(_collection: &Collection, _update: &Update) -> Result<Next, ProviderError> {
        Ok(Next::Done)
    }

    /// The next step that has to come before the delete, if any.
    async fn unhook(_collection: &Collection, _resource: &Resource) -> Result<Option<Step>, ProviderError> {
        Ok(None)
    }

    fn expand(_field: &str, _value: &mut Value) -> Result<(), Problem> {
        Ok(())
    }

    fn normalize(_field: &str, _value: &mut Value) -> Result<(), Problem> {
        Ok(())
    }

    fn validate(_spec: &Spec) -> Vec<Problem> {
        Vec::new()
    }

    fn equivalent(_path: &Path, _declared: &Value, _resource: &Resource) -> bool {
        false
    }

    /// Those besides the name.
    fn unique_values(_spec: &Spec) -> Vec<(String, String)> {
        Vec::new()
    }

    fn forces_replacement(_change: &FieldChange) -> bool {
        false
    }

    fn refuse_change(_change: &FieldChange) -> Option<String> {
        None
    }

    fn loses_data(_changes: &[FieldChange]) -> Option<String> {
        None
    }

    fn monthly_cost(_spec: &Spec, _prices: &Value) -> Option<f64> {
        Some(0.0)
    }

    fn discovery() -> Discovery {
        Discovery::default()
    }

    async fn vet(_api: &Api, _proposal: &Proposal) -> Result<(), ProviderError> {
        Ok(())
    }

    fn restore(_collection: &Collection, _update: &Update) -> Option<Step> {
        None
    }
}

pub(crate) fn kind<R: Rules>(api: &Arc<Api>) -> Arc<dyn Kind> {
    let schema = Arc::new(R::schema());
    let fields = schema.clone();
    let observe =
        move |item: &Value| observe::<R>(&fields, item).map_or_else(Lookup::Unknown, Lookup::Present);
    Arc::new(Standard::<R> {
        collection: Collection::new(api.clone(), R::PLURAL, Box::new(observe)),
        schema,
        rules: PhantomData,
    })
}

fn observe<R: Rules>(schema: &Schema, item: &Value) -> Result<Resource, ProviderError> {
    #[derive(Deserialize)]
    struct Common {
        id: i64,
        name: String,
        #[serde(default)]
        labels: Labels,
    }
    let Common { id, name, labels } = decode(item)?;
    let mut resource = Resource::new(id.to_string(), &name, "available");
    R::observe(item, &mut resource)?;
    labels::read(&mut resource, labels);
    resource.spec.extend(
        schema
            .field("protection")
            .map(|_| ("protection".to_owned(), (item["protection"]["delete"] == true).into())),
    );
    schema.respell(&mut resource.spec);
    resource.spec.insert("name".to_owned(), name.into());
    Ok(resource)
}

struct Standard<R> {
    collection: Collection,
    schema: Arc<Schema>,
    rules: PhantomData<R>,
}

#[async_trait]
impl<R: Rules> Kind for Standard<R> {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn expand(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        // As the API spells it.
        let Some(flags) = value.as_object().filter(|_| field == "protection") else {
            return R::expand(field, value);
        };
        let first = flags.values().next().cloned().unwrap_or_default();
        if flags.iter().any(|(name, flag)| !R::PROTECTS.contains(&name.as_str()) || *flag != first) {
            let message = format!("Hetzner protects against {} with one switch", R::PROTECTS.join(" and "));
            return Err(Problem::new(field, message, "write `protection: true`"));
        }
        *value = first;
        Ok(())
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        match (field, &mut *value) {
            ("labels", _) => labels::check(value)?,
            (_, Value::String(text))
                if text.is_empty()
                    && self.schema.field(field).is_some_and(|field| field.default.is_none()) =>
            {
                return Err(Problem::new(field, format!("`{field}` is empty"), "give it a value"));
            }
            (
                "server_type" | "load_balancer_type" | "image" | "location" | "home_location"
                | "network_zone",
                Value::String(name),
            ) => name.make_ascii_lowercase(),
            _ if self.schema.field(field).is_some_and(|field| field.refers.is_some()) => {
                ids::check(&field.into(), value)?
            }
            _ => {}
        }
        R::normalize(field, value)
    }

    fn validate(&self, spec: &Spec) -> Vec<Problem> {
        R::validate(spec)
    }

    fn equivalent(&self, path: &Path, declared: &Value, resource: &Resource) -> bool {
        scalar_text(&resource.private[format!("{}_id", path.field())]).is_some_and(|id| *declared == id)
            || (is_known(declared) && R::equivalent(path, declared, resource))
    }

    fn unique_values(&self, spec: &Spec) -> Vec<(String, String)> {
        let name = spec.get("name").filter(|name| is_known(name)).and_then(Value::as_str);
        name.map(|name| ("name".to_owned(), name.to_owned()))
            .into_iter()
            .chain(R::unique_values(spec))
            .collect()
    }

    fn forces_replacement(&self, change: &FieldChange) -> bool {
        R::forces_replacement(change)
    }

    fn monthly_cost(&self, spec: &Spec, prices: &Prices) -> Option<f64> {
        R::monthly_cost(spec, &prices.list)
    }

    fn refuse_change(&self, change: &FieldChange, _resource: &Resource) -> Option<String> {
        R::refuse_change(change)
    }

    fn loses_data(&self, changes: &[FieldChange]) -> Option<String> {
        R::loses_data(changes)
    }

    fn refuse_delete(&self, resource: &Resource) -> Option<String> {
        let protected = resource.spec.get("protection") == Some(&Value::Bool(true));
        protected.then(|| "Hetzner's delete protection is on; apply `protection: false` first".to_owned())
    }

    fn discovery(&self) -> Discovery {
        R::discovery()
    }

    fn machines(&self) -> Option<&dyn Machines> {
        R::MACHINE.then_some(&*self.collection.api)
    }

    fn roles(&self) -> Roles<'_> {
        R::roles()
    }

    async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.collection.list(cursor).await
    }

    async fn read(&self, id: &str) -> Lookup {
        self.collection.read(id).await
    }

    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        self.collection.read_many(probes).await
    }

    async fn find(&self, marks: &[Mark]) -> Result<Page, ProviderError> {
        self.collection.find(marks).await
    }

    async fn vet(&self, proposal: &Proposal) -> Result<(), ProviderError> {
        for location in ["location", "home_location"].into_iter().filter_map(|field| proposal.text(field)) {
            self.collection.api.entry("locations", location, None).await?;
        }
        R::vet(&self.collection.api, proposal).await
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let mut body = untyped(R::create(spec)?);
        body.retain(|_, value| !value.as_array().is_some_and(Vec::is_empty));
        // The API chooses the ID, and writing that into the mark would double the requests. Names are unique too.
        let name = spec.get("name").and_then(Value::as_str).unwrap_or_default();
        let mut mark = mark.clone().for_unique_name(name);
        if R::create_sets_all(spec) && spec.get("protection") != Some(&Value::Bool(true)) {
            mark = mark.for_single_request();
        }
        body.extend(untyped(json!({"name": name, "labels": labels::marked(spec, Some(&mark))})));
        Ok(self.collection.create(body.into()))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        if let Some(step) = self.collection.edit(update, R::EDITABLE) {
            return Ok(Next::Send(step));
        }
        if update.differs("protection") {
            let on = update.spec.get("protection") == Some(&Value::Bool(true));
            return Ok(Next::Send(self.collection.action(
                &update.resource.id,
                "change_protection",
                R::PROTECTS.iter().map(|name| (*name, on)).collect(),
            )));
        }
        R::update(&self.collection, update).await
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        Ok(Next::Send(
            R::unhook(&self.collection, resource)
                .await?
                .unwrap_or_else(|| self.collection.delete(&resource.id)),
        ))
    }

    fn restore(&self, update: &Update) -> Option<Step> {
        R::restore(&self.collection, update)
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        self.collection.send(step).await
    }
}
