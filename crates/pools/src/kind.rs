//! `drover.pool`: a pool as a resource. Its writes go to the store, and the controller does the rest.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use drover_actors::Error;
use drover_core::{
    ErrorClass, Keeper, Kind, Limits, Lookup, Mark, Next, Page, Problem, Proposal, Provider, ProviderError,
    Receipt, Resource, Schema, Spec, Step, Unreadable, Update,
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
    state::{Entry, Fate, Why},
    status,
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
        let (desk, pool) = (self.shared.desk(), Pool::parse(&entry.spec)?);
        let verdict = self.shared.verdict(&entry.id()).filter(|verdict| verdict.revision == entry.revision);
        let shortfall = match &verdict {
            Some(verdict) => verdict.shortfall,
            None => {
                let census = census::take(&desk, &entry, &pool, &BTreeSet::new(), &BTreeSet::new()).await?;
                census.shortfall(&entry, &pool)
            }
        };
        let status = match &verdict {
            Some(verdict) => &verdict.status.state,
            None => status::standstill(&entry, &pool).unwrap_or(if shortfall.is_some() {
                "scaling"
            } else {
                "steady"
            }),
        };
        let mut resource = Resource::new(entry.id(), entry.address.to_string(), status);
        resource.mark = Some(entry.mark());
        resource.outputs = untyped(Outputs { size: entry.state.size });
        resource.private = json!({"fate": entry.fate, "revision": entry.revision, "surveyed": entry.state.surveyed, "tags": entry.state.tags});
        resource.spec = entry.spec;
        resource.incomplete = shortfall.map(str::to_owned);
        Ok(resource)
    }

    /// What the controller makes of the latest request, once it has taken that up.
    fn follow(&self, resource: &Resource) -> Result<Next, ProviderError> {
        if let Some(cause) = self.shared.failure(&resource.id) {
            return Err(ProviderError::new(ErrorClass::Unavailable, cause));
        }
        let verdict = self.shared.verdict(&resource.id);
        let Some(verdict) = verdict.filter(|verdict| resource.private["revision"] == verdict.revision) else {
            return Ok(Next::Wait("its machines are being counted".to_owned()));
        };
        // A supervisor carries on with whatever else the pool is doing.
        let can_leave = verdict.sized || verdict.stuck.is_some() || self.shared.desk().is_supervisor();
        let outcome = match (verdict.stuck, verdict.shortfall) {
            _ if can_leave && resource.incomplete.is_none() => Ok(Next::Done),
            (Some(cause), _) if resource.private["fate"] == json!(Fate::Delete) => {
                Err(ProviderError::rejected(format!(
                    "{cause}. A supervisor goes on deleting the pool when it can; apply the pool again to call that off"
                )))
            }
            (Some(cause), _) => Err(ProviderError::rejected(cause)),
            (None, Some(shortfall)) if verdict.settled => Err(ProviderError::rejected(format!(
                "it has nothing left to do, though {shortfall}; `drover pools` shows its machines"
            ))),
            _ => {
                return Ok(Next::Wait(
                    verdict.status.waiting.first().unwrap_or(&verdict.status.reason).clone(),
                ));
            }
        };
        self.shared.disengage(&resource.id);
        outcome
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
            let id = entry.id();
            match self.observe(entry).await {
                Ok(resource) => page.resources.push(resource),
                Err(error) => page.unreadable.push(Unreadable::new(id, fault(error))),
            }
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
            let mut wanted = update.wanted();
            // A deadline counts only if the user wrote it, so none may stay behind as a stored default.
            for (field, block) in wanted.iter_mut().filter(|(field, _)| rules::is_scheduler_block(field)) {
                if let (Some(block), Some(declared)) = (block.as_object_mut(), update.spec.get(field)) {
                    block.retain(|key, _| declared.get(key).is_some());
                }
            }
            return Ok(Next::Send(write("update", mark, Fate::Keep, Some(wanted))));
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
            spec.as_ref().filter(|_| step.name == "create").and_then(|spec| Pool::parse(spec).ok()),
        );
        let listings = sources
            .iter()
            .flat_map(|pool| &pool.sources)
            .map(|source| desk.refresh(&source.provider, &source.kind));
        drop(tokio::time::timeout(Duration::from_secs(30), futures_util::future::join_all(listings)).await);
        let asked = self.shared.ask(&id, Some(blank).filter(|_| spec.is_some()), |entry| {
            let state = &mut entry.state;
            if entry.fate == Fate::Delete && fate == Fate::Keep {
                // A destroy that is called off gives the pool its size back, and ends the drains.
                state.manual = true;
                state.reason = "its deletion was called off".to_owned();
            }
            state.force = false;
            state.paused &= fate == Fate::Keep;
            // An apply is a person asking for the roll again. It says nothing about a spare node.
            state.failed_move.take_if(|failed| failed.why != Why::Spare);
            entry.protect = mark.protect();
            entry.fate = fate;
            entry.spec = spec.unwrap_or_else(|| entry.spec.clone());
        });
        asked.await.map_err(fault)?;
        self.shared.engage(&id);
        Ok(Receipt::default().created(id))
    }
}
