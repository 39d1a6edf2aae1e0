//! A plan, with the engine or the supervisor that can carry it out.

use std::path::Path;

use anyhow::{Context as _, Result};
use drover_actors::{Bundle, Engine, EventKind, Loader, Plan, PlanOptions, Release};
use drover_api::{Client, PlanRequest, SavedPlan};
use drover_core::text::printable;

use super::{
    context::{Backend, Context, Feed},
    plan_file,
};
use crate::{cli::Inputs, render::note};

const PLANNING: &str = "the providers to be read, and the plan to be made";

pub(super) struct Draft {
    pub(super) plan: Plan,
    pub(super) holder: Holder,
}

pub(super) enum Holder {
    Own(Engine),
    /// The `text` is kept as it came, since a supervisor of another version may write other fields.
    Supervisor {
        client: Client,
        saved: Box<SavedPlan>,
        text: String,
    },
}

impl Draft {
    /// From a saved plan that the supervisor has just made or checked.
    fn from_supervisor(client: &Client, text: String) -> Result<Self> {
        let unreadable =
            || format!("the plan from {} cannot be read; run the same version as it does", client.name());
        let mut saved: Box<SavedPlan> = serde_json::from_str(&text).ok().with_context(unreadable)?;
        let plan = saved.plan.take().with_context(unreadable)?;
        Ok(Self { plan, holder: Holder::Supervisor { client: client.clone(), saved, text } })
    }

    /// The text of `plan --out`.
    pub(super) fn saved(&self) -> Result<String> {
        Ok(match &self.holder {
            Holder::Own(engine) => engine.save_plan(&self.plan)?,
            Holder::Supervisor { text, .. } => text.clone(),
        })
    }
}

/// Waits for `planning`, and meanwhile says what it is waiting for.
async fn narrate<T>(planning: impl Future<Output = T>, mut feed: Feed) -> T {
    let mut planning = std::pin::pin!(planning);
    loop {
        let event = tokio::select! {
            plan = &mut planning => return plan,
            event = feed.next() => event,
        };
        match event.ok().flatten().map(|event| (event.run, event.kind)) {
            Some((None, EventKind::Waiting { reason, .. })) => {
                note(format_args!("Waiting for {}", printable(&reason)))
            }
            Some(_) => {}
            None => return planning.await,
        }
    }
}

impl Context {
    /// Plans the manifest in `file`. A plan that is `to_apply` rests on no old listing.
    pub(super) async fn draft(
        &self,
        file: &Path,
        inputs: &Inputs,
        destroy: bool,
        to_apply: bool,
    ) -> Result<Draft> {
        let mut options = PlanOptions::default();
        options.destroy = destroy;
        options.take_over = inputs.take_over;
        options.refresh = inputs.refresh || to_apply;
        options.delete_strays.extend(inputs.delete_stray.iter().cloned());
        options.confirm_gone.extend(inputs.confirm_gone.iter().cloned());
        match &self.backend {
            Backend::Alone(config) => {
                let loader = inputs
                    .vars
                    .iter()
                    .fold(Loader::new(&config.catalog()), |loader, (name, value)| loader.var(name, value));
                let manifest = loader.load(file)?;
                let engine = self.engine(config, to_apply)?.start().await?;
                let planning = narrate(engine.plan(&manifest, &options), Feed::Own(engine.events()));
                let plan = self.waiting_for(PLANNING, planning).await;
                Ok(Draft { plan: plan.map_err(|error| self.explain(error))?, holder: Holder::Own(engine) })
            }
            Backend::Supervisor(client) => {
                let bundle = inputs
                    .vars
                    .iter()
                    .fold(Bundle::gather(file)?, |bundle, (name, value)| bundle.var(name, value));
                let request = PlanRequest { manifest: Some(bundle), options, release: None };
                let planning = narrate(client.plan(&request), Feed::optional(client).await?);
                Draft::from_supervisor(client, self.waiting_for(PLANNING, planning).await?)
            }
        }
    }

    pub(super) async fn draft_release(&self, release: Release) -> Result<Draft> {
        match &self.backend {
            Backend::Alone(config) => {
                config.require_provider()?;
                let engine = self.engine(config, true)?.start().await?;
                let plan = self
                    .waiting_for(PLANNING, engine.plan_release(&release))
                    .await
                    .map_err(|error| self.explain(error))?;
                Ok(Draft { plan, holder: Holder::Own(engine) })
            }
            Backend::Supervisor(client) => {
                let request = PlanRequest { release: Some(release), ..PlanRequest::default() };
                Draft::from_supervisor(client, self.waiting_for(PLANNING, client.plan(&request)).await?)
            }
        }
    }

    /// Reads the saved plan at `path`, and checks it against its sealed part. Alone, one that is `to_apply` takes the store's lock.
    pub(super) async fn draft_saved(&self, path: &Path, to_apply: bool) -> Result<Draft> {
        let text = plan_file::read(path)?;
        let name = || path.display().to_string();
        match &self.backend {
            Backend::Alone(config) => {
                let engine = self.engine(config, to_apply)?.start().await?;
                Ok(Draft { plan: engine.load_plan(&text).with_context(name)?, holder: Holder::Own(engine) })
            }
            Backend::Supervisor(client) => {
                let checked = self.waiting_for("the plan to be checked", client.check_plan(&text)).await;
                let plan = checked.with_context(name)?;
                Ok(Draft { plan, ..Draft::from_supervisor(client, text)? })
            }
        }
    }
}
