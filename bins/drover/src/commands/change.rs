//! `plan`, `apply` and `destroy`.

use std::{io::Write, path::Path, process::ExitCode};

use anyhow::{Context as _, Result, anyhow, bail};
use drover_actors::{Engine, EventKind, Loader, Manifest, Plan, PlanOptions};
use drover_core::text::printable;
use drover_plan::document::read_text;
use tokio::time::Instant;

use super::Context;
use crate::{
    cli::{ApplyArgs, Consent, DestroyArgs, Inputs, PlanArgs},
    render::{self, note, progress::Progress, say},
};

/// The exit code of `--detailed-exitcode` when there are changes.
const CHANGES: u8 = 2;
/// The exit code after Ctrl-C, by the shell's convention.
const INTERRUPTED: u8 = 130;
const MAX_SAVED_PLAN_BYTES: usize = 2 << 30;

fn success(plan: &Plan, detailed: bool) -> ExitCode {
    if detailed && !plan.changes.is_empty() { CHANGES.into() } else { ExitCode::SUCCESS }
}

/// Ctrl-C and SIGTERM, caught from the moment that this is made.
pub(super) struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    pub(super) fn catch() -> std::io::Result<Self> {
        #[cfg(unix)]
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            #[cfg(unix)]
            streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
        })
    }

    pub(super) async fn next(&mut self) {
        #[cfg(unix)]
        {
            let [interrupt, terminate] = &mut self.streams;
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        }
        #[cfg(not(unix))]
        let _ = tokio::signal::ctrl_c().await;
    }
}

impl Context {
    fn manifest(&self, file: &Path, inputs: &Inputs) -> Result<Manifest> {
        let catalog = self.config.catalog();
        Ok(inputs
            .vars
            .iter()
            .fold(Loader::new(&catalog), |loader, (name, value)| loader.var(name, value))
            .load(file)?)
    }

    async fn make_plan(
        &self,
        engine: &Engine,
        manifest: &Manifest,
        inputs: &Inputs,
        destroy: bool,
    ) -> Result<Plan> {
        let mut options = PlanOptions::default();
        options.destroy = destroy;
        options.delete_strays.extend(inputs.delete_stray.iter().cloned());
        options.confirm_gone.extend(inputs.confirm_gone.iter().cloned());
        let mut events = engine.events();
        let mut planning = std::pin::pin!(engine.plan(manifest, &options));
        loop {
            tokio::select! {
                plan = &mut planning => return plan.map_err(|error| self.explain(error)),
                Some(event) = events.next() => if let EventKind::Waiting { reason, .. } = event.kind {
                    note(format_args!("Waiting for {}", printable(&reason)));
                },
            }
        }
    }

    pub(super) async fn plan(&self, arguments: &PlanArgs) -> Result<ExitCode> {
        let manifest = self.manifest(&arguments.file, &arguments.inputs)?;
        let engine = self.engine(self.config.store.open_read_only()?).await?;
        let plan = self.make_plan(&engine, &manifest, &arguments.inputs, arguments.destroy).await?;
        if let Some(path) = &arguments.out {
            let is_plan = |text: String| text.is_empty() || text.contains("\"sealed\"");
            if path.is_file() && !read_text(path, MAX_SAVED_PLAN_BYTES).is_ok_and(is_plan) {
                bail!(
                    "{} exists and is not a saved plan, so it is not overwritten; give `--out` another name",
                    path.display()
                );
            }
            std::fs::write(path, engine.save_plan(&plan)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            render::json(&plan)?;
        } else {
            say(render::plan::text(&plan));
            arguments.out.iter().for_each(|path| {
                say(format_args!("Saved. Carry it out with `drover apply {}`.", path.display()))
            });
        }
        Ok(if plan.held.is_empty() { success(&plan, arguments.detailed_exitcode) } else { ExitCode::FAILURE })
    }

    pub(super) async fn apply(&self, arguments: &ApplyArgs) -> Result<ExitCode> {
        let ApplyArgs { saved, file, consent, inputs } = arguments;
        if let Some(file) = file {
            return self.change(file, inputs, *consent, false).await;
        }
        let path = saved.as_deref().context("give a manifest with `-f`, or a saved plan")?;
        let text = read_text(path, MAX_SAVED_PLAN_BYTES)
            .map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
        let engine = self.engine(self.config.store.open()?).await?;
        let plan = engine.load_plan(&text).with_context(|| path.display().to_string())?;
        self.carry_out(engine, &plan, Consent { yes: true, ..*consent }, "Apply").await
    }

    pub(super) async fn destroy(&self, arguments: &DestroyArgs) -> Result<ExitCode> {
        self.change(
            &arguments.file,
            &arguments.inputs,
            Consent { allow_destroy: true, ..arguments.consent },
            true,
        )
        .await
    }

    async fn change(
        &self,
        file: &Path,
        inputs: &Inputs,
        consent: Consent,
        destroy: bool,
    ) -> Result<ExitCode> {
        let manifest = self.manifest(file, inputs)?;
        let engine = self.engine(self.config.store.open()?).await?;
        let plan = self.make_plan(&engine, &manifest, inputs, destroy).await?;
        self.carry_out(engine, &plan, consent, if destroy { "Destroy" } else { "Apply" }).await
    }

    async fn carry_out(&self, engine: Engine, plan: &Plan, consent: Consent, verb: &str) -> Result<ExitCode> {
        if !self.json {
            say(render::plan::text(plan));
        } else if !consent.yes || !plan.notices.is_empty() {
            note(render::plan::text(plan));
        }
        obtain(consent, plan)?;
        let (mut signals, began) = (Signals::catch()?, Instant::now());
        if !self.json && !plan.changes.is_empty() {
            say("");
        }
        // Even a plan with no changes runs, to bring the records up to date.
        let mut run = engine.apply(plan)?;
        let (mut progress, mut stopping) = (Progress::new(plan, self.json), false);
        loop {
            tokio::select! {
                event = run.next_event() => match event {
                    Some(event) => progress.show(&event),
                    None => break,
                },
                () = signals.next() => {
                    if std::mem::replace(&mut stopping, true) {
                        return Ok(INTERRUPTED.into());
                    }
                    run.canceller().cancel();
                    progress.print("Stopping: no new step will start.");
                }
            }
        }
        drop(progress);
        let report = run.finish().await.map_err(|error| self.explain(error))?;
        engine.shutdown().await;
        if !plan.is_empty() {
            render::progress::report(&report, verb, began.elapsed().as_secs_f64(), self.json);
        }
        Ok(match (report.is_success(), report.interrupted) {
            (true, _) => success(plan, consent.detailed_exitcode),
            (false, 0) => ExitCode::FAILURE,
            (false, _) => INTERRUPTED.into(),
        })
    }
}

/// Makes sure that the user wants `plan` carried out.
fn obtain(consent: Consent, plan: &Plan) -> Result<()> {
    let doomed: Vec<String> = plan.destructive().map(|change| change.address.to_string()).collect();
    let named = match doomed.len() {
        ..=10 => doomed.join(", "),
        count => format!("{} and {} more", doomed[..10].join(", "), count - 10),
    };
    if consent.yes && !consent.allow_destroy && !doomed.is_empty() {
        bail!(
            "this would delete {named} and the data there, so nothing was done; add `--allow-destroy` if that is meant"
        );
    }
    if consent.yes || plan.changes.is_empty() {
        return Ok(());
    }
    if !doomed.is_empty() {
        note(format_args!("\nThis deletes {named} and the data there, for good."));
    }
    let _ = write!(std::io::stderr(), "\nMake these changes to stack {}? Type `yes` to go on: ", plan.stack);
    let mut answer = String::new();
    match std::io::stdin().read_line(&mut answer) {
        Ok(1..) if answer.trim().eq_ignore_ascii_case("yes") => Ok(()),
        Ok(1..) => bail!("the answer was not `yes`, so nothing was done"),
        _ => {
            note("");
            bail!("nobody answered, so nothing was done; pass `--yes` to go on without the question")
        }
    }
}
