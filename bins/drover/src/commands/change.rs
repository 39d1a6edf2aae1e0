//! `plan`, `apply`, `destroy`, `release` and `cancel`.

use std::{io::Write, process::ExitCode};

use anyhow::{Context as _, Result, bail};
use drover_actors::{Plan, Release, RunState};
use drover_plan::Change;
use drover_store::Purpose;
use tokio::time::Instant;

use super::{
    context::{Backend, Context},
    draft::{Draft, Holder},
    plan_file,
    waiting::relaying,
};
use crate::{
    cli::{ApplyArgs, Consent, DestroyArgs, PlanArgs, ReleaseArgs},
    config::Config,
    render::{self, note, say},
};

/// The exit code of `--detailed-exitcode` when there are changes.
const CHANGES: u8 = 2;
/// The exit code after Ctrl-C, by the shell's convention.
const INTERRUPTED: u8 = 130;

fn success(plan: &Plan, detailed: bool) -> ExitCode {
    if detailed && plan.has_changes() { CHANGES.into() } else { ExitCode::SUCCESS }
}

impl Context {
    pub(super) async fn plan(&self, arguments: &PlanArgs) -> Result<ExitCode> {
        let draft = self.draft(&arguments.file, &arguments.inputs, arguments.destroy, false).await?;
        let plan = &draft.plan;
        if let Some(path) = &arguments.out {
            plan_file::write(path, &draft.saved()?)?;
        }
        if self.json {
            render::json(plan)?;
        } else {
            say(render::plan::text(plan));
            if plan.inventory_age > 0.0 {
                let age = render::duration(plan.inventory_age);
                say(format_args!("This rests on an inventory that is {age} old; `--refresh` reads afresh."));
            }
            arguments.out.iter().for_each(|path| {
                say(format_args!("Saved. Carry it out with `drover apply {}`.", path.display()))
            });
        }
        Ok(if plan.held.is_empty() { success(plan, arguments.detailed_exitcode) } else { ExitCode::FAILURE })
    }

    pub(super) async fn apply(&self, arguments: &ApplyArgs) -> Result<ExitCode> {
        let ApplyArgs { saved, file, consent, inputs } = arguments;
        if let Some(file) = file {
            return self.carry_out(self.draft(file, inputs, false, true).await?, *consent, "Apply").await;
        }
        let path = saved.as_deref().context("give a manifest with `-f`, or a saved plan")?;
        self.carry_out(self.draft_saved(path, true).await?, Consent { yes: true, ..*consent }, "Apply").await
    }

    pub(super) async fn destroy(&self, arguments: &DestroyArgs) -> Result<ExitCode> {
        let draft = self.draft(&arguments.file, &arguments.inputs, true, true).await?;
        self.carry_out(draft, Consent { allow_destroy: true, ..arguments.consent }, "Destroy").await
    }

    pub(super) async fn release(&self, arguments: ReleaseArgs) -> Result<ExitCode> {
        let mut release = Release::default();
        (release.resources, release.stack) = (arguments.resources, arguments.stack);
        let consent = Consent { yes: arguments.yes, ..Consent::default() };
        let code = self.carry_out(self.draft_release(release).await?, consent, "Release").await?;
        if code == ExitCode::SUCCESS {
            note(
                "Now take what was released out of its manifest, or the next apply will adopt it or make another.",
            );
        }
        Ok(code)
    }

    pub(super) async fn cancel(&self, wanted: &str) -> Result<ExitCode> {
        let client = match &self.backend {
            Backend::Supervisor(client) => client,
            Backend::Alone(config) => return cancel_suspended(config, wanted.trim()).await,
        };
        let (mut applies, mut cancelled) = (relaying(client, client.applies()).await?, Vec::new());
        applies.retain(|one| {
            matches!(one.state, RunState::Waiting | RunState::Running)
                && [&*one.id, one.stack.as_str()].contains(&wanted.trim())
        });
        for apply in &applies {
            cancelled.push(self.waiting_for("the apply to stop", client.cancel(&apply.id)).await?);
        }
        match cancelled.first() {
            None => bail!("no apply of a stack `{wanted}`, or with that ID, is under way"),
            Some(_) if self.json => render::json(&cancelled)?,
            Some(apply) => say(format_args!(
                "Stopped. What was sent goes on at the providers; apply stack {} again to resume.",
                apply.stack
            )),
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn carry_out(
        &self,
        Draft { plan, holder }: Draft,
        consent: Consent,
        verb: &str,
    ) -> Result<ExitCode> {
        if !self.json {
            say(render::plan::text(&plan));
        } else if !consent.yes || !plan.notices.is_empty() {
            note(render::plan::text(&plan));
        }
        obtain(consent, &plan)?;
        let began = Instant::now();
        if !self.json && !plan.changes.is_empty() {
            say("");
        }
        // Even a plan with no changes runs, to bring the records up to date.
        let report = match holder {
            Holder::Own(engine) => self.follow_own(engine, &plan).await?,
            Holder::Supervisor { client, saved, .. } => {
                let allow_destroy = consent.allow_destroy || !consent.yes;
                relaying(&client, self.follow_supervisor(&client, &plan, &saved, allow_destroy)).await?
            }
        };
        let Some(report) = report else { return Ok(INTERRUPTED.into()) };
        if !plan.is_empty() {
            render::progress::report(&report, verb, began.elapsed().as_secs_f64(), self.json);
        }
        Ok(match (report.is_success(), report.interrupted) {
            (true, _) => success(&plan, consent.detailed_exitcode),
            (false, 0) => ExitCode::FAILURE,
            (false, _) => INTERRUPTED.into(),
        })
    }
}

/// Keeps a supervisor that is not running from resuming an apply.
async fn cancel_suspended(config: &Config, wanted: &str) -> Result<ExitCode> {
    let suspended = config.store.open_read_only()?.ordered(Purpose::Resume).await?;
    let Some(stack) = suspended.into_iter().find(|stack| stack.as_str() == wanted) else {
        bail!(
            "no supervisor is running, and none would resume a stack `{wanted}`; an apply that runs alone stops on Ctrl-C"
        );
    };
    config.store.open()?.commit(vec![drover_store::Write::Order(stack, Purpose::Resume, None)]).await?;
    note(format_args!("The apply of stack {wanted} will not be resumed."));
    Ok(ExitCode::SUCCESS)
}

/// Makes sure that the user wants `plan` carried out.
fn obtain(consent: Consent, plan: &Plan) -> Result<()> {
    let losses: Vec<String> = plan.destructive().map(Change::loss).collect();
    let named = match losses.len() {
        ..=10 => losses.join(", "),
        count => format!("{} and {} more", losses[..10].join(", "), count - 10),
    };
    if consent.yes && !consent.allow_destroy && !losses.is_empty() {
        bail!("this would delete {named}, so nothing was done; add `--allow-destroy` if that is meant");
    }
    if consent.yes || !plan.has_changes() {
        return Ok(());
    }
    if render::stdout::check().is_err() {
        bail!("the plan could not be shown, so nothing was done");
    }
    if !losses.is_empty() {
        note(format_args!("\nThis deletes {named}, for good."));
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
