//! What each command does.

mod change;
mod context;
mod demo;
pub(crate) mod doctor;
mod draft;
mod follow;
mod inspect;
mod plugins;
mod pools;
mod schema;
mod supervise;
mod wait;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::CommandFactory;
use drover_core::Redactor;

use self::{
    context::Context,
    supervise::{Source, Supervisor},
};
use crate::{
    cli::{Cli, Command},
    config::variables::Variables,
    render,
};

pub(crate) async fn run(
    Cli { command, global }: Cli,
    variables: &Variables,
    redactor: &Redactor,
) -> Result<ExitCode> {
    let changes = matches!(
        command,
        Command::Apply(_)
            | Command::Destroy(_)
            | Command::Release(_)
            | Command::Scale(_)
            | Command::Settle(_)
    );
    let context = || Context::find(&global, variables, redactor, changes);
    match command {
        Command::Run { drain_timeout, cloud } => {
            let supervisor = Supervisor::start(Source {
                file: global.config.as_deref(),
                cloud: &cloud,
                variables,
                redactor,
            })
            .await?;
            supervisor.serve(drain_timeout).await;
            Ok(ExitCode::SUCCESS)
        }
        Command::Plan(arguments) => context()?.plan(&arguments).await,
        Command::Apply(arguments) => context()?.apply(&arguments).await,
        Command::Destroy(arguments) => context()?.destroy(&arguments).await,
        Command::Release(arguments) => context()?.release(arguments).await,
        Command::Cancel { apply } => context()?.cancel(&apply).await,
        Command::Ls(arguments) => context()?.ls(&arguments).await,
        Command::Show(arguments) => context()?.show(&arguments).await,
        Command::Export(arguments) => context()?.export(arguments).await,
        Command::Ops(arguments) => context()?.ops(arguments).await,
        Command::Events => context()?.events().await,
        Command::Pools { pool } => context()?.pools(pool.as_deref()).await,
        Command::Scale(arguments) => context()?.scale(arguments).await,
        Command::Wait(arguments) => context()?.wait(arguments).await,
        Command::Settle(arguments) => context()?.settle(arguments).await,
        Command::Plugins => plugins::list(&global, variables, redactor),
        Command::Doctor => doctor::run(&global, variables, redactor).await,
        Command::Demo { .. } if global.json => bail!("the demo is for reading, and has no `--json`"),
        Command::Demo { keep } => demo::run(keep, redactor).await,
        Command::Schema { subject, markdown } => schema::run(&subject, markdown),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "drover", &mut script);
            render::say(String::from_utf8_lossy(&script).trim_end());
            Ok(ExitCode::SUCCESS)
        }
    }
}
