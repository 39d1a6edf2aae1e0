//! What each command does.

mod change;
mod context;
mod demo;
pub(crate) mod doctor;
mod draft;
mod follow;
mod inspect;
mod plan_file;
#[cfg(feature = "plugins")]
mod plugins;
mod pools;
mod schema;
mod settle;
mod store;
mod supervise;
mod wait;
mod waiting;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::CommandFactory;
use drover_core::Redactor;

use self::{
    context::{Context, Taken},
    supervise::Source,
};
use crate::{
    cli::{Cli, Command},
    config::variables::Variables,
    render,
};

/// Carries out the one command of this process.
pub(crate) async fn run(cli: Cli, variables: &Variables, redactor: &Redactor) -> Result<ExitCode> {
    let taken = Taken::default();
    let outcome = dispatch(cli, variables, redactor, &taken).await;
    // First, so that a plugin's last answers can still be stored.
    #[cfg(feature = "plugins")]
    crate::providers::HOST.close().await;
    // The actors may outlive this, and a lease that is not given up has to be waited out.
    taken.get().into_iter().for_each(drover_actors::Store::close);
    outcome
}

async fn dispatch(
    Cli { command, global }: Cli,
    variables: &Variables,
    redactor: &Redactor,
    taken: &Taken,
) -> Result<ExitCode> {
    let changes = matches!(
        command,
        Command::Apply(_)
            | Command::Destroy(_)
            | Command::Release(_)
            | Command::Scale(_)
            | Command::Settle(_)
    );
    let context = || {
        Context::find(&global, variables, redactor, changes)
            .map(|context| Context { taken: taken.clone(), ..context })
    };
    match command {
        Command::Run { drain_timeout, cloud } => {
            let source = Source { file: global.config.as_deref(), cloud: &cloud, variables, redactor };
            let led = supervise::run(source, drain_timeout, |_| {}).await?;
            led.into_iter().for_each(|store| drop(taken.set(store)));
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
        #[cfg(feature = "plugins")]
        Command::Plugins => plugins::list(&global, variables, redactor),
        Command::Store(action) => store::run(action, &global, variables, redactor).await,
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
