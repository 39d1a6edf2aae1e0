//! `hetzner.server`.

mod spec;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_core::{
    Discovery, ErrorClass, Kind, Lookup, Mark, Next, Page, Path, Probe, Problem, ProviderError, Receipt,
    Resource, Schema, Spec, Step, Update,
    text::is_hostname,
    value::{is_known, scalar_text, typed, untyped},
};
use drover_http::Request;
use serde_json::{Value, json};

use self::spec::{ServerOutputs, ServerSpec};
use crate::{api::Api, collection::Collection, labels};

pub(crate) struct Server {
    servers: Collection,
    schema: Schema,
}

/// The API takes an ID as a number and a name as text.
fn id_or_name(text: &str) -> Value {
    text.parse::<u64>().map_or_else(|_| text.into(), Value::from)
}

impl Server {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        let schema = Schema::new::<ServerSpec, ServerOutputs>("hetzner.server").holding_data();
        Self { servers: Collection::new(api, "servers", spec::observe), schema }
    }

    /// The entry of one of the API's catalogues, such as `server_types`, with this name or ID.
    async fn entry(
        &self,
        catalogue: &str,
        reference: &str,
        architecture: Option<&str>,
    ) -> Result<Value, ProviderError> {
        let singular = catalogue.trim_end_matches('s');
        let found = if reference.parse::<u64>().is_ok() {
            self.servers
                .api
                .call(Request::get(format!("/{catalogue}/{reference}")))
                .await
                .map(|mut reply| reply[singular].take())
        } else {
            let mut request = Request::get(format!("/{catalogue}")).query("name", reference);
            if let Some(architecture) = architecture {
                request = request.query("architecture", architecture).query("include_deprecated", true);
            }
            self.servers.api.call(request).await.map(|reply| reply[catalogue][0].clone())
        };
        match found {
            Ok(entry) if !entry.is_null() => Ok(entry),
            Err(error) if error.class != ErrorClass::NotFound => Err(error),
            _ => Err(ProviderError::rejected(format!(
                "Hetzner has no {} `{reference}`",
                singular.replace('_', " ")
            ))),
        }
    }

    /// Refuses a type that the server cannot take, before it is shut down for the change.
    async fn vet_type_change(&self, wanted: &str, server: &Resource) -> Result<(), ProviderError> {
        let (entry, disk) = (self.entry("server_types", wanted, None).await?, &server.private["disk"]);
        if entry["architecture"] != server.private["architecture"] {
            return Err(ProviderError::rejected(format!(
                "`{wanted}` has another processor architecture, which needs a new server"
            )));
        }
        if entry["disk"].as_f64() < disk.as_f64() {
            return Err(ProviderError::rejected(format!(
                "`{wanted}` has less disk than the server's {disk} GB, and disks never shrink"
            )));
        }
        Ok(())
    }

    /// A shutdown succeeds once its signal is sent. So wait for the server to obey, then cut the power.
    fn power_down(&self, update: &Update, spec: &ServerSpec) -> Next {
        let limit = spec.shutdown_timeout.map_or(Duration::from_secs(60), |span| span.0);
        let step = match update.completed.last().filter(|(name, _)| name == "shutdown") {
            Some((_, ago)) if *ago < limit => return Next::Wait("it is shutting down".to_owned()),
            Some(_) => "poweroff",
            None => "shutdown",
        };
        Next::Send(self.servers.action(&update.resource.id, step, Value::Null))
    }
}

#[async_trait]
impl Kind for Server {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    /// `protection` as the API spells it: `delete` and `rebuild`, which must be equal.
    fn expand(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        let Some(flags) = value.as_object().filter(|_| field == "protection") else { return Ok(()) };
        let first = flags.values().next().cloned().unwrap_or_default();
        if flags.iter().any(|(name, flag)| !matches!(name.as_str(), "delete" | "rebuild") || *flag != first) {
            return Err(Problem::new(
                field,
                "Hetzner protects against delete and rebuild together",
                "write `protection: true`",
            ));
        }
        *value = first;
        Ok(())
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        match (field, &mut *value) {
            ("name", Value::String(name)) if !is_hostname(name) => {
                let help = "use letters, digits, `-` and `.`, with a letter or digit at both ends";
                return Err(Problem::new(field, format!("`{name}` is not a valid host name"), help));
            }
            ("server_type" | "image" | "location", Value::String(name)) if name.is_empty() => {
                return Err(Problem::new(field, format!("`{field}` is empty"), "give a name or an ID"));
            }
            ("server_type" | "image" | "location", Value::String(name)) => name.make_ascii_lowercase(),
            ("ssh_keys", Value::Array(keys)) => {
                keys.sort_by_key(ToString::to_string);
                keys.dedup();
            }
            ("labels", _) => labels::check(value)?,
            _ => {}
        }
        Ok(())
    }

    fn equivalent(&self, path: &Path, declared: &Value, resource: &Resource) -> bool {
        is_known(declared)
            && scalar_text(&resource.private["ids"][path.field()]).is_some_and(|id| *declared == id)
    }

    fn refuse_delete(&self, resource: &Resource) -> Option<String> {
        let protected = resource.spec.get("protection") == Some(&Value::Bool(true));
        protected.then(|| "Hetzner's delete protection is on; apply `protection: false` first".to_owned())
    }

    fn discovery(&self) -> Discovery {
        Discovery::default().urgent()
    }

    async fn list(&self, cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.servers.list(cursor).await
    }

    async fn read(&self, id: &str) -> Lookup {
        self.servers.read(id).await
    }

    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        self.servers.read_many(probes).await
    }

    async fn find(&self, marks: &[Mark]) -> Result<Page, ProviderError> {
        self.servers.find(marks).await
    }

    async fn vet(&self, spec: &Spec, _replaced: &Resource) -> Result<(), ProviderError> {
        let known = |field: &str| spec.get(field).filter(|value| is_known(value)).and_then(Value::as_str);
        let mut architecture = None;
        if let Some(name) = known("server_type") {
            architecture =
                self.entry("server_types", name, None).await?["architecture"].as_str().map(str::to_owned);
        }
        if let Some(name) = known("image") {
            self.entry("images", name, architecture.as_deref()).await?;
        }
        if let Some(name) = known("location") {
            self.entry("locations", name, None).await?;
        }
        for key in
            spec.get("ssh_keys").and_then(Value::as_array).into_iter().flatten().filter(|key| is_known(key))
        {
            self.entry("ssh_keys", key.as_str().unwrap_or_default(), None).await?;
        }
        Ok(())
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let server: ServerSpec = typed(spec)?;
        let keys: Vec<Value> = server.ssh_keys.iter().map(|key| id_or_name(key)).collect();
        let body = untyped(json!({
            "name": server.name,
            "server_type": server.server_type,
            "image": server.image,
            "location": server.location,
            "ssh_keys": (!keys.is_empty()).then_some(keys),
            "user_data": server.user_data.filter(|data| !data.is_empty()),
            "public_net": server.public_net,
            "labels": labels::marked(spec, Some(mark)),
            "start_after_create": server.running.unwrap_or(true),
        }));
        Ok(self.servers.create(body.into()))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        if let Some(step) = self.servers.relabel(update) {
            return Ok(Next::Send(step));
        }
        let (spec, server): (ServerSpec, _) = (update.declared()?, &update.resource);
        let action = |name: &str, body: Value| Ok(Next::Send(self.servers.action(&server.id, name, body)));
        let off = server.status == "off";
        if update.differs("protection") {
            return action(
                "change_protection",
                json!({"delete": spec.protection, "rebuild": spec.protection}),
            );
        }
        if update.differs("server_type") {
            if off {
                // The server starts again by itself.
                return action(
                    "change_type",
                    json!({"server_type": spec.server_type, "upgrade_disk": spec.upgrade_disk}),
                );
            }
            if update.since("shutdown").is_none() {
                self.vet_type_change(&spec.server_type, server).await?;
            }
            return Ok(self.power_down(update, &spec));
        }
        match (update.differs("running"), off) {
            (false, _) => Ok(Next::Done),
            (true, true) => action("poweron", Value::Null),
            (true, false) => Ok(self.power_down(update, &spec)),
        }
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        Ok(Next::Send(self.servers.delete(&resource.id)))
    }

    fn restore(&self, update: &Update) -> Option<Step> {
        let shut_down_for_nothing = update.since("shutdown").is_some()
            && update.resource.status == "off"
            && update.differs("running");
        shut_down_for_nothing.then(|| self.servers.action(&update.resource.id, "poweron", Value::Null))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        self.servers.send(step).await
    }
}
