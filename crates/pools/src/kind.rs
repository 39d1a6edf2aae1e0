//! `drover.pool`: a pool as a resource. Its writes go to the store, and the controller does the rest.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_actors::Error;
use drover_core::{
    ErrorClass, Keeper, Kind, Limits, Lookup, Mark, Next, Page, Problem, Proposal, Provider, ProviderError,
    Receipt, Resource, Schema, Spec, Step, Update,
    value::{is_known, untyped},
};
use drover_plan::Catalog;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    KIND, Shared, book, census,
    keeper::PoolKeeper,
    rules,
    spec::Pool,
    state::{Entry, Fate},
};

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// How many machines it aims for.
    #[schemars(extend("x-follows" = ["*"]))]
    size: u32,
}

#[derive(Clone)]
pub(crate) struct PoolKind {
    shared: Arc<Shared>,
    /// The kinds of the configured providers.
    catalog: Catalog,
    schema: Schema,
    keeper: PoolKeeper,
}

fn fault(error: Error) -> ProviderError {
    ProviderError::new(ErrorClass::Unavailable, error.to_string())
}

fn write(name: &str, mark: &Mark, fate: Fate, spec: Option<Spec>) -> Step {
    Step::new(name, json!({"mark": mark, "fate": fate, "spec": spec}))
}

impl PoolKind {
    pub(crate) fn new(shared: Arc<Shared>, catalog: Catalog) -> Self {
        let mut schema = Schema::new::<Pool, Outputs>(KIND).holding_data();
        schema.keeps_members = true;
        Self { shared, keeper: PoolKeeper(catalog.clone()), catalog, schema }
    }

    async fn observe(&self, entry: Entry) -> Result<Resource, Error> {
        let (desk, pool) = (self.shared.desk(), book::declared(&entry.spec)?);
        let verdict = self.shared.verdict(&entry.id()).filter(|verdict| verdict.revision == entry.revision);
        let converged = match &verdict {
            Some(verdict) => verdict.converged,
            None => census::take(&desk, &entry, &pool, &BTreeSet::new(), &BTreeSet::new())
                .await?
                .is_converged(&entry, &pool),
        };
        let states = [
            (entry.fate != Fate::Keep, "deleting"),
            (pool.paused, "paused"),
            (pool.dry_run, "dry run"),
            (!converged, "scaling"),
        ];
        let status = states.iter().find(|(holds, _)| *holds).map_or("steady", |(_, word)| word);
        let mut resource = Resource::new(
            entry.id(),
            entry.address.to_string(),
            verdict.as_ref().map_or(status, |verdict| &verdict.status.state),
        );
        (resource.mark, resource.outputs) = (Some(entry.mark()), untyped(Outputs { size: entry.state.size }));
        resource.private = json!({"fate": entry.fate, "revision": entry.revision, "surveyed": entry.state.surveyed, "tags": entry.state.tags});
        resource.spec = entry.spec;
        resource.spec.insert("converged".to_owned(), converged.into());
        Ok(resource)
    }

    /// What the controller makes of the latest request, once it has taken that up.
    fn follow(&self, resource: &Resource) -> Result<Next, ProviderError> {
        if let Some(cause) = self.shared.failure() {
            return Err(ProviderError::new(ErrorClass::Unavailable, cause));
        }
        let Some(verdict) = self
            .shared
            .verdict(&resource.id)
            .filter(|verdict| resource.private["revision"] == verdict.revision)
        else {
            return Ok(Next::Wait("its machines are being counted".to_owned()));
        };
        // A supervisor carries on with whatever else the pool is doing.
        let can_leave = verdict.settled || verdict.stuck.is_some() || self.shared.desk().is_supervisor();
        match verdict.stuck {
            _ if can_leave && resource.spec.get("converged") == Some(&true.into()) => {
                self.shared.disengage(&resource.id);
                Ok(Next::Done)
            }
            Some(cause) => {
                self.shared.disengage(&resource.id);
                Err(ProviderError::rejected(cause))
            }
            None if verdict.settled && !verdict.converged => {
                self.shared.disengage(&resource.id);
                Err(ProviderError::rejected(
                    "it has nothing left to do, and is not as declared; `drover pools` shows its machines",
                ))
            }
            None => Ok(Next::Wait(verdict.status.waiting.first().unwrap_or(&verdict.status.reason).clone())),
        }
    }

    /// The step that seals `resource`'s fate, and then the wait for it.
    fn end(&self, resource: &Resource, name: &str, fate: Fate) -> Result<Next, ProviderError> {
        match &resource.mark {
            Some(mark)
                if resource.private["fate"] != json!(fate) || !self.shared.is_engaged(&resource.id) =>
            {
                Ok(Next::Send(write(name, mark, fate, None)))
            }
            _ => self.follow(resource),
        }
    }
}

#[async_trait]
impl Provider for PoolKind {
    fn kinds(&self) -> Vec<Arc<dyn Kind>> {
        vec![Arc::new(self.clone())]
    }

    /// A roll drains every machine in turn.
    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.task_timeout = Duration::from_secs(24 * 3600);
        limits
    }
}

#[async_trait]
impl Kind for PoolKind {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn expand(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        rules::expand(&self.catalog, field, value);
        Ok(())
    }

    fn validate(&self, spec: &Spec) -> Vec<Problem> {
        rules::validate(&self.catalog, spec)
    }

    fn masked(&self, field: &str, value: &Value) -> Option<Value> {
        (field == "sources").then(|| rules::masked(&self.catalog, value))
    }

    fn templates(&self, spec: &Spec) -> Vec<(drover_core::Path, String)> {
        let sources = spec.get("sources").and_then(Value::as_array).into_iter().flatten().enumerate();
        let at = |index: usize| drover_core::Path::from("sources").join(index).join("spec");
        sources.filter_map(|(index, source)| Some((at(index), source["kind"].as_str()?.to_owned()))).collect()
    }

    fn keeper(&self) -> Option<&dyn Keeper> {
        Some(&self.keeper)
    }

    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        let mut page = Page::default();
        for entry in book::load(&self.shared.desk()).await.map_err(fault)? {
            page.resources.push(self.observe(entry).await.map_err(fault)?);
        }
        Ok(page)
    }

    async fn read(&self, id: &str) -> Lookup {
        let read = async {
            let Some(entry) = book::find(&self.shared.desk(), id).await? else { return Ok(Lookup::Gone) };
            self.observe(entry).await.map(Lookup::Present)
        };
        read.await.unwrap_or_else(|error| Lookup::Unknown(fault(error)))
    }

    /// A source that has no room now is no reason to refuse, since the pool falls through to the next.
    async fn vet(&self, proposal: &Proposal) -> Result<(), ProviderError> {
        let desk = self.shared.desk();
        for source in proposal.spec.get("sources").and_then(Value::as_array).into_iter().flatten() {
            let [provider, kind] = ["provider", "kind"]
                .map(|key| source[key].as_str().filter(|_| is_known(&source[key])).unwrap_or_default());
            let Some(spec) =
                source["spec"].as_object().filter(|_| self.catalog.kind(provider, kind).is_some())
            else {
                continue;
            };
            let mut own = Proposal::new(spec.clone());
            own.early = proposal.early;
            if let Err(error) =
                desk.call_kind(provider, kind, |kind| async move { kind.vet(&own).await }).await
                && error.class == ErrorClass::Rejected
            {
                return Err(ProviderError::rejected(format!("{kind} at `{provider}`: {error}")));
            }
        }
        Ok(())
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        rules::check_address(mark)?;
        Ok(write("create", mark, Fate::Keep, Some(spec.clone())))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        let Some(mark) = &update.mark else { return self.end(&update.resource, "release", Fate::Release) };
        if !update.resource.mark.as_ref().is_some_and(|own| own.same_owner(mark)) {
            return Err(ProviderError::rejected(
                "a pool cannot change its address, which its machines' marks hold",
            ));
        }
        if update.completed.is_empty() {
            return Ok(Next::Send(write("update", mark, Fate::Keep, Some(update.wanted()))));
        }
        self.follow(&update.resource)
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        self.end(resource, "delete", Fate::Delete)
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        let (mark, fate, spec): (Mark, Fate, Option<Spec>) =
            serde_json::from_value(json!([step.request["mark"], step.request["fate"], step.request["spec"]]))
                .map_err(|error| ProviderError::rejected(error.to_string()))?;
        let blank = Entry::new(mark.stack().clone(), rules::check_address(&mark)?);
        let id = blank.id();
        // A new pool may have machines from before a lost store, and the inventory may be older than they are.
        let (desk, sources) = (
            self.shared.desk(),
            spec.as_ref().filter(|_| step.name == "create").and_then(|spec| book::declared(spec).ok()),
        );
        let listings = sources
            .iter()
            .flat_map(|pool| &pool.sources)
            .map(|source| desk.refresh(&source.provider, &source.kind));
        drop(tokio::time::timeout(Duration::from_secs(30), futures_util::future::join_all(listings)).await);
        let asked = self.shared.ask(&id, Some(blank).filter(|_| spec.is_some()), |entry| {
            // A destroy that is called off gives the pool its size back, and ends the drains.
            entry.state.manual |= entry.fate == Fate::Delete && fate == Fate::Keep;
            (entry.protect, entry.fate) = (mark.protect(), fate);
            entry.spec = spec.unwrap_or_else(|| entry.spec.clone());
            entry.spec.remove("converged");
            Ok(())
        });
        asked.await.map_err(fault)?;
        Ok(Receipt::default().created(id))
    }
}
