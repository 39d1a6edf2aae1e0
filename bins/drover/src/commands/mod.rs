//! What each command does.

mod change;
mod demo;
mod inspect;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::CommandFactory;
use drover_actors::{Engine, Error, Store};
use drover_core::{Redactor, text::suggest};
use drover_plan::Diagnostics;

use crate::{
    cli::{Cli, Command},
    config::{self, Config, variables},
    providers::TYPES,
    render,
};

/// What the commands that touch providers share.
struct Context {
    config: Config,
    redactor: Redactor,
    json: bool,
}

impl Context {
    async fn engine(&self, store: Store) -> Result<Engine> {
        let builder = Engine::builder(store).redactor(self.redactor.clone());
        let builder = self
            .config
            .providers
            .iter()
            .fold(builder, |builder, (name, provider)| builder.shared_provider(name, provider.clone()));
        Ok(builder.start().await?)
    }

    /// Gives an engine's error the file and line that it stems from, where there are any.
    fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Refused(diagnostics) => diagnostics.into(),
            Error::Provider { name, error, .. } => Diagnostics::from(self.config.blame(&name, &error)).into(),
            other => other.into(),
        }
    }
}

pub(crate) async fn run(Cli { command, global }: Cli, redactor: &Redactor) -> Result<ExitCode> {
    let context = || -> Result<Context> {
        let config = Config::load(global.config.as_deref(), &variables::of_process(), redactor)?;
        Ok(Context { config, redactor: redactor.clone(), json: global.json })
    };
    match command {
        Command::Plan(arguments) => context()?.plan(&arguments).await,
        Command::Apply(arguments) => context()?.apply(&arguments).await,
        Command::Destroy(arguments) => context()?.destroy(&arguments).await,
        Command::Ls(arguments) => context()?.ls(&arguments).await,
        Command::Show(arguments) => context()?.show(&arguments).await,
        Command::Ops(arguments) => context()?.ops(arguments).await,
        Command::Demo { .. } if global.json => bail!("the demo is for reading, and has no `--json`"),
        Command::Demo { keep } => demo::run(keep, redactor).await,
        Command::Schema { subject } => schema(&subject),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "drover", &mut script);
            render::say(String::from_utf8_lossy(&script).trim_end());
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn schema(subject: &str) -> Result<ExitCode> {
    let kinds: Vec<_> = TYPES.iter().flat_map(|provider| provider.kinds()).collect();
    let schemas = || kinds.iter().map(|kind| kind.schema());
    render::json(&match (subject, schemas().find(|schema| schema.kind == subject)) {
        (_, Some(schema)) => schema.json_schema(),
        ("manifest", _) => drover_plan::json_schema(schemas()),
        ("config", _) => config::json_schema(),
        _ => {
            let known =
                ["manifest", "config"].into_iter().chain(schemas().map(|schema| schema.kind.as_str()));
            bail!("there is no schema called `{subject}`; {}", suggest(subject, known))
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
