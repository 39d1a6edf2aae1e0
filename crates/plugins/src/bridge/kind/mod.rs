//! One type token as a kind. The ledger stands in for the marks and the lists that the protocol lacks.

mod write;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use drover_core::{
    ErrorClass, Kind, Lookup, Mark, Next, Page, Probe, Proposal, ProviderError, Receipt, Resource, Schema,
    Spec, Step, Unreadable, Update,
    ledger::{Entry, Forecast, Ledger},
};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use self::write::Order;
use super::{
    Shared,
    calls::{Calls, Difference},
    refusal,
    state::{PENDING, State},
};
use crate::{
    values,
    wire::{Properties, ReadResponse, SecretProperties},
};

const READS_AT_ONCE: usize = 32;
/// The first read within this time of a write takes the write's own answer.
const JUST_NOW: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Lately {
    /// The claims of the creates that are under way.
    making: HashSet<String>,
    written: HashMap<String, Instant>,
}

#[derive(Clone)]
pub(super) struct Token {
    shared: Arc<Shared>,
    schema: Arc<Schema>,
    lately: Arc<Mutex<Lately>>,
    /// Held while an entry gives way to another for the same resource.
    yielding: Arc<tokio::sync::Mutex<()>>,
}

/// What `resource` is to be given. Where the plugin does not tell its inputs from its outputs, only what is declared.
fn inputs_for(state: &State, mut wanted: Spec, declared: &Spec) -> Spec {
    wanted.retain(|name, _| !state.inputs.is_empty() || declared.contains_key(name));
    wanted
}

/// What `inputs` mean for `old`. A field that cannot be read back forces nothing when a resource is
/// adopted, so `old` is then taken to have it as declared.
async fn judge(calls: &Calls, old: &mut State, inputs: &Properties) -> Result<Difference, ProviderError> {
    let difference = calls.diff(old, inputs).await.map_err(refusal)?;
    if !old.adopting || !matches!(difference, Difference::Replace(_)) {
        return Ok(difference);
    }
    let mut unread = inputs.0.clone();
    unread.retain(|name, _| !old.inputs.contains_key(name) && !old.outputs.contains_key(name));
    old.inputs.extend(unread.clone());
    match calls.diff(old, inputs).await.map_err(refusal)? {
        // Only a plugin that compares outputs gets made-up ones, since a read that lacks them would be drift.
        Difference::Replace(_) => old.outputs.extend(unread),
        difference => return Ok(difference),
    }
    calls.diff(old, inputs).await.map_err(refusal)
}

impl Token {
    pub(super) fn new(shared: Arc<Shared>, token: &str) -> Self {
        Self { shared, schema: Schema::open(token).into(), lately: Arc::default(), yielding: Arc::default() }
    }

    fn lately(&self) -> MutexGuard<'_, Lately> {
        self.lately.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn calls(&self, mark: Option<&Mark>) -> Result<Calls, ProviderError> {
        let plugin = self.shared.plugin()?;
        let calls = Calls::new(plugin.clone(), self.shared.ledger()?, &self.schema.kind, mark)
            .await
            .map_err(refusal)?;
        self.shared.secrets.get_or_init(|| SecretProperties::fetch(&plugin)).await;
        Ok(calls)
    }

    /// Masks those of `properties` that the plugin's schema calls secret, and returns their names.
    fn conceal(&self, properties: &Spec, ledger: &dyn Ledger) -> Vec<String> {
        let secrets = self.shared.secrets.get();
        secrets.map(|secrets| secrets.conceal(&self.schema.kind, properties, ledger)).unwrap_or_default()
    }

    fn show(&self, state: &State, id: &str, mark: Option<&Mark>, ledger: &dyn Ledger) -> Resource {
        let named =
            [self.conceal(&state.declared, ledger), self.conceal(&values::decode(&state.outputs), ledger)];
        let mut resource = state.show(id, mark, ledger);
        resource.secret.extend(named.concat());
        resource
    }

    fn unsettled(&self, entry: &Entry, state: &State) -> ProviderError {
        if self.lately().making.contains(&entry.id) {
            return ProviderError::new(ErrorClass::Busy, "it is being created");
        }
        let cause = state.trouble.as_deref().unwrap_or("Drover was stopped");
        let name = format!(
            "{}/{}",
            entry.mark.stack(),
            entry.mark.address().map_or("ADDRESS".to_owned(), |address| address.to_string())
        );
        ProviderError::rejected(format!(
            "outcome unknown: its create was cut off ({cause}). Look whether it was made, and run `drover settle {name} --id ID` or `drover settle {name} --gone`"
        ))
    }

    /// `None` if it is gone.
    async fn observe(&self, entry: &Entry, afresh: bool) -> Result<Option<Resource>, ProviderError> {
        let (ledger, mut state) = (self.shared.ledger()?, State::of(&entry.state)?);
        if afresh {
            state.conceal(&*ledger);
        }
        if entry.id.starts_with(PENDING) {
            return Err(self.unsettled(entry, &state));
        }
        if afresh
            && let Some(read) = self.calls(Some(&entry.mark)).await?.read(&state).await.map_err(refusal)?
        {
            if read.id.is_empty() {
                return Ok(None);
            }
            state.refresh(&read.inputs, read.properties);
        }
        Ok(Some(self.show(&state, &entry.id, Some(&entry.mark), &*ledger)))
    }

    /// Fails if the plugin's resource `id` is some address's. A plugin may take several spellings of one ID.
    async fn check_unowned(&self, id: &str) -> Result<(), ProviderError> {
        let all = self.shared.ledger()?.all(&self.schema.kind).await?;
        all.iter().find(|entry| entry.state["id"] == id).map(|entry| &entry.mark).map_or(Ok(()), |mark| {
            Err(ProviderError::rejected(format!("{id} is `{}` in stack `{}`", mark.key(), mark.stack())))
        })
    }

    /// Reads a resource that the ledger does not have, from what is `known` of it.
    async fn import(&self, mut known: State, mark: Option<&Mark>) -> Result<Option<State>, ProviderError> {
        let read = match self.calls(mark).await?.read(&known).await.map_err(refusal)? {
            Some(read) => read,
            // Whoever settles a create vouches that it was made as it was asked for.
            None if mark.is_some() => {
                ReadResponse { id: known.id.clone(), properties: known.inputs.clone(), ..Default::default() }
            }
            None => return Err(ProviderError::rejected("its plugin cannot read a resource by its ID")),
        };
        if read.id.is_empty() {
            return Ok(None);
        }
        self.check_unowned(&read.id).await?;
        if !read.inputs.is_empty() {
            known.inputs = read.inputs;
        }
        (known.outputs, known.birth, known.trouble) = (read.properties, format!("found {}", read.id), None);
        Ok(Some(State { id: read.id, adopting: mark.is_none(), ..known }))
    }

    async fn lookup(&self, id: &str) -> Result<Option<Resource>, ProviderError> {
        let (ledger, kind) = (self.shared.ledger()?, &self.schema.kind);
        if let Some(entry) = ledger.get(kind, id).await? {
            let just_written = self.lately().written.remove(id).is_some_and(|at| at.elapsed() < JUST_NOW);
            return self.observe(&entry, !just_written).await;
        }
        // What was ours leaves the ledger only once it is deleted or released.
        if id.starts_with(PENDING) || ledger.is_recorded(kind, id).await? {
            return Ok(None);
        }
        let found = self.import(State { id: id.to_owned(), ..State::default() }, None).await?;
        Ok(found.map(|mut state| {
            state.declared =
                values::decode(if state.inputs.is_empty() { &state.outputs } else { &state.inputs });
            self.show(&state, id, None, &*ledger)
        }))
    }

    async fn page(&self, entries: Vec<Arc<Entry>>) -> Result<Page, ProviderError> {
        let (ledger, mut page) = (self.shared.ledger()?, Page::default());
        let reads: Vec<_> = entries.iter().map(|entry| self.observe(entry, true)).collect();
        for (entry, found) in
            entries.iter().zip(stream::iter(reads).buffered(READS_AT_ONCE).collect::<Vec<_>>().await)
        {
            match found {
                Ok(Some(resource)) => page.resources.push(resource),
                // A store that only reads keeps it until the next apply.
                Ok(None) if !ledger.is_recorded(&entry.kind, &entry.id).await? => {
                    drop(ledger.write(std::slice::from_ref(entry), None, false).await)
                }
                Ok(None) => {}
                Err(error) => page.unreadable.push(Unreadable::new(&entry.id, error)),
            }
        }
        Ok(page)
    }
}

#[async_trait]
impl Kind for Token {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    /// A plugin that is missing fails the listing, and so stops a plan before anything runs.
    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        self.shared.plugin()?;
        self.page(self.shared.ledger()?.all(&self.schema.kind).await?).await
    }

    async fn read(&self, id: &str) -> Lookup {
        self.lookup(id)
            .await
            .map_or_else(Lookup::Unknown, |found| found.map_or(Lookup::Gone, Lookup::Present))
    }

    async fn read_many(&self, probes: &[Probe]) -> Vec<Lookup> {
        let reads: Vec<_> = probes.iter().map(|probe| self.read(&probe.id)).collect();
        stream::iter(reads).buffered(READS_AT_ONCE).collect().await
    }

    async fn find(&self, marks: &[Mark]) -> Result<Page, ProviderError> {
        let (ledger, mut entries) = (self.shared.ledger()?, Vec::new());
        for mark in marks {
            entries.extend(ledger.marked(&self.schema.kind, mark).await?);
        }
        self.page(entries).await
    }

    async fn forecast(&self, mark: &Mark, proposal: &Proposal) -> Result<Forecast, ProviderError> {
        let (calls, mut forecast) = (self.calls(Some(mark)).await?, Forecast::default());
        forecast.secret = self.conceal(&proposal.whole, &*self.shared.ledger()?);
        if let Some(resource) = &proposal.changed {
            let mut old = State::of(&resource.private)?;
            let inputs = calls
                .check(&inputs_for(&old, proposal.spec.clone(), &proposal.whole), Some(&old))
                .await
                .map_err(refusal)?;
            let outputs = match judge(&calls, &mut old, &inputs).await? {
                Difference::None => {
                    forecast.is_unchanged = true;
                    Some(old.outputs)
                }
                Difference::Update => calls.preview(Some(&old), &inputs).await.map_err(refusal)?,
                Difference::Replace(fields) => {
                    forecast.replaces = fields;
                    None
                }
            };
            if forecast.replaces.is_empty() {
                let foreseen =
                    State { inputs, outputs: outputs.clone().unwrap_or_default(), ..State::default() };
                forecast.secret.extend(foreseen.conceal(&*self.shared.ledger()?));
                return Ok(Forecast { outputs: outputs.as_ref().map(values::decode), ..forecast });
            }
        }
        // Its outputs are not used: a generated name is another at the real create.
        let inputs = calls.check(&proposal.whole, None).await.map_err(refusal)?;
        let outputs = calls.preview(None, &inputs).await.map_err(refusal)?.unwrap_or_default();
        forecast
            .secret
            .extend(State { inputs, outputs, ..State::default() }.conceal(&*self.shared.ledger()?));
        forecast.secret.retain(|name| proposal.whole.contains_key(name));
        Ok(forecast)
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let inputs = self.calls(Some(mark)).await?.check(spec, None).await.map_err(refusal)?;
        let (id, state) = (
            format!("{PENDING}{}/{}", mark.stack(), mark.key()),
            State { declared: spec.clone(), inputs, ..State::default() },
        );
        Ok(Order { id: id.clone(), mark: mark.clone(), state, news: None }.step("create").claiming(id))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        let (resource, mut state) = (&update.resource, State::of(&update.resource.private)?);
        let order =
            |mark: &Mark, state, news| Order { id: resource.id.clone(), mark: mark.clone(), state, news };
        let Some(mark) = &update.mark else {
            return Ok(resource
                .mark
                .as_ref()
                .map_or(Next::Done, |own| Next::Send(order(own, state, None).step("release").deleting())));
        };
        if update.mark_differs() {
            state.declared = inputs_for(&state, state.declared.clone(), &update.spec);
            state.adopting &= !update.changes.is_empty();
            return Ok(Next::Send(order(mark, state, None).step("record")));
        }
        match &state.trouble {
            Some(cause) if update.completed.iter().any(|(step, _)| step != "record") => {
                return Err(ProviderError::rejected(format!(
                    "it exists, but: {cause}. The next apply updates it"
                )));
            }
            None if update.changes.is_empty() => return Ok(Next::Done),
            _ => {}
        }
        let (calls, declared) =
            (self.calls(Some(mark)).await?, inputs_for(&state, update.wanted(), &update.spec));
        let inputs = calls.check(&declared, Some(&state)).await.map_err(refusal)?;
        let difference = judge(&calls, &mut state, &inputs).await?;
        state.adopting = false;
        Ok(Next::Send(match difference {
            Difference::Replace(fields) => {
                return Err(ProviderError::rejected(format!(
                    "`{}` now needs a replacement; plan again",
                    fields.join("`, `")
                )));
            }
            Difference::None if state.trouble.is_none() => {
                order(mark, State { declared, inputs, ..state }, None).step("record")
            }
            _ => order(mark, state, Some((declared, inputs))).step("update"),
        }))
    }

    async fn delete(&self, resource: &Resource) -> Result<Next, ProviderError> {
        let mark = resource.mark.clone().ok_or_else(|| ProviderError::rejected("it is nobody's"))?;
        Ok(Next::Send(
            Order { id: resource.id.clone(), mark, state: State::of(&resource.private)?, news: None }
                .step("delete")
                .deleting(),
        ))
    }

    /// On the host's thread, so that an answer is stored even if the operation has stopped waiting for it.
    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        let (own, name, order) = (self.clone(), step.name.clone(), Order::of(step)?);
        let sent = self.shared.host.spawn(async move { own.carry_out(&name, order).await }).await;
        sent.map_err(|failure| ProviderError::new(ErrorClass::OutcomeUnknown, failure.message))?
    }

    async fn settle(&self, claim: &str, id: Option<&str>) -> Result<Option<Resource>, ProviderError> {
        let (ledger, kind) = (self.shared.ledger()?, &self.schema.kind);
        let pending = ledger.get(kind, claim).await?.filter(|_| !self.lately().making.contains(claim));
        let pending = pending
            .ok_or_else(|| ProviderError::rejected("its outcome is known, or soon will be; apply again"))?;
        let Some(id) = id else { return ledger.write(&[pending], None, false).await.map(|_| None) };
        let found = self
            .import(State { id: id.to_owned(), ..State::of(&pending.state)? }, Some(&pending.mark))
            .await?;
        let state =
            found.ok_or_else(|| ProviderError::rejected(format!("its plugin has no resource {id}")))?;

        let id = ledger
            .write(std::slice::from_ref(&pending), Some(state.entry(kind, id, &pending.mark)), true)
            .await?;
        Ok(Some(self.show(&state, &id, Some(&pending.mark), &*ledger)))
    }
}
