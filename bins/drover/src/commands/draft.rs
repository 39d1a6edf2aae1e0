//! A plan, with the engine or the supervisor that can carry it out.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow};
use drover_actors::{Bundle, Engine, EventKind, Loader, Plan, PlanOptions, Release};
use drover_api::{Client, PlanRequest, SavedPlan};
use drover_core::text::printable;
use drover_plan::document::read_text;

use super::context::{Backend, Context, Feed};
use crate::{cli::Inputs, render::note};

pub(super) const MAX_SAVED_PLAN_BYTES: usize = 2 << 30;

pub(super) struct Draft {
    pub(super) plan: Plan,
    pub(super) holder: Holder,
}

pub(super) enum Holder {
    Own(Engine),
    Supervisor(Client, Box<SavedPlan>),
}

impl Draft {
    fn from_supervisor(client: &Client, mut saved: SavedPlan) -> Result<Self> {
        let plan = saved.plan.take().context("the plan is missing; plan again")?;
        Ok(Self { plan, holder: Holder::Supervisor(client.clone(), Box::new(saved)) })
    }

    /// The text of `plan --out`.
    pub(super) fn saved(&self) -> Result<String> {
        Ok(match &self.holder {
            Holder::Own(engine) => engine.save_plan(&self.plan)?,
            Holder::Supervisor(_, saved) => serde_json::to_string_pretty(&SavedPlan {
                format: saved.format,
                plan: Some(self.plan.clone()),
                sealed: saved.sealed.clone(),
            })?,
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
        (options.destroy, options.refresh) = (destroy, inputs.refresh || to_apply);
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
                let plan = narrate(engine.plan(&manifest, &options), Feed::Own(engine.events())).await;
                Ok(Draft { plan: plan.map_err(|error| self.explain(error))?, holder: Holder::Own(engine) })
            }
            Backend::Supervisor(client) => {
                let bundle = inputs
                    .vars
                    .iter()
                    .fold(Bundle::gather(file)?, |bundle, (name, value)| bundle.var(name, value));
                let request = PlanRequest { manifest: Some(bundle), options, release: None };
                let feed = Feed::Supervisor(Box::new(client.events().await?));
                Draft::from_supervisor(client, narrate(client.plan(&request), feed).await?)
            }
        }
    }

    pub(super) async fn draft_release(&self, release: Release) -> Result<Draft> {
        match &self.backend {
            Backend::Alone(config) => {
                config.require_provider()?;
                let engine = self.engine(config, true)?.start().await?;
                let plan = engine.plan_release(&release).await.map_err(|error| self.explain(error))?;
                Ok(Draft { plan, holder: Holder::Own(engine) })
            }
            Backend::Supervisor(client) => Draft::from_supervisor(
                client,
                client.plan(&PlanRequest { release: Some(release), ..PlanRequest::default() }).await?,
            ),
        }
    }

    pub(super) async fn draft_saved(&self, path: &Path) -> Result<Draft> {
        let text = read_text(path, MAX_SAVED_PLAN_BYTES)
            .map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
        let draft = match &self.backend {
            Backend::Alone(config) => {
                let engine = self.engine(config, true)?.start().await?;
                engine
                    .load_plan(&text)
                    .map(|plan| Draft { plan, holder: Holder::Own(engine) })
                    .map_err(Into::into)
            }
            Backend::Supervisor(client) => serde_json::from_str(&text)
                .map_err(|_| {
                    anyhow!(
                        "this is not a saved plan; make one with `plan --out`, or give a manifest with `-f`"
                    )
                })
                .and_then(|saved| Draft::from_supervisor(client, saved)),
        };
        draft.with_context(|| path.display().to_string())
    }
}
