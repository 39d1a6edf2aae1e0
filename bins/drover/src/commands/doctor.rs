//! `doctor`.

use std::process::ExitCode;

use anyhow::Result;
use drover_actors::{Status, Store, StoreError};
use drover_core::{Check, Redactor, Verdict};
use drover_pools::Pools;
use serde::Serialize;

use super::{
    context::{Backend, Context},
    waiting::relaying,
};
use crate::{
    cli::Global,
    config::{Config, layers::Layers, variables::Variables},
    render::{self, say, tables},
};

const CHECKING: &str = "the providers to be checked";

/// A check, and the provider that it is about unless it is about Drover itself.
#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) provider: Option<String>,
    #[serde(flatten)]
    pub(crate) check: Check,
}

pub(super) async fn run(global: &Global, variables: &Variables, redactor: &Redactor) -> Result<ExitCode> {
    let context = Context::find(global, variables, redactor, false)?;
    let (own, providers) = match &context.backend {
        Backend::Alone(config) => {
            config.require_provider()?;
            let mut own = vec![
                Check::new("config", Verdict::Ok, "valid; no supervisor is running here"),
                store(config).await,
            ];
            match &config.api {
                Ok(tcp) => own.extend(tcp.as_ref().map(drover_api::Tcp::diagnose)),
                Err(errors) => {
                    own.extend(errors.iter().map(|error| Check::new("api", Verdict::Failed, one_line(error))))
                }
            }
            #[cfg(feature = "plugins")]
            for (name, request) in &config.policies {
                let started = async { crate::providers::HOST.analyzer(request.clone())?.start().await }.await;
                own.push(match started {
                    Ok(()) => {
                        Check::new("policy", Verdict::Ok, format!("`{name}` starts, and takes its config"))
                    }
                    Err(failure) => Check::new("policy", Verdict::Failed, failure),
                });
            }
            // Its credentials are often only the pod's.
            #[cfg(feature = "kubernetes")]
            own.extend(
                config
                    .kubernetes()
                    .err()
                    .iter()
                    .flat_map(|errors| errors.iter())
                    .map(|error| Check::new("kubernetes", Verdict::Warning, one_line(error))),
            );
            // A store of its own, so that a broken one hides nothing about the providers.
            let builder = config.engine(Store::in_memory()?, &Pools::new()).redactor(redactor.clone());
            let engine = builder.start().await?;
            (own, context.waiting_for(CHECKING, engine.diagnose()).await)
        }
        Backend::Supervisor(client) => {
            let status = relaying(client, client.status()).await?;
            let refused = status.config_error.iter().map(|cause| {
                Check::new("config", Verdict::Failed, format!("the latest reload was refused: {cause}"))
            });
            let mut own: Vec<Check> =
                [supervisor(client.name(), &status)].into_iter().chain(refused).collect();
            own.extend(status.store_error.iter().map(|cause| Check::new("store", Verdict::Failed, cause)));
            let config = Layers::read(global.config.as_deref(), variables, redactor)
                .and_then(|layers| Config::new(layers, None));
            // Only a warning: the supervisor may have variables and files that its caller lacks.
            let errors = config
                .and_then(|config| config.api)
                .err()
                .filter(|_| global.addr.is_none() && status.config_error.is_none());
            own.extend(errors.iter().flat_map(|errors| errors.iter()).map(|error| {
                Check::new(
                    "config",
                    Verdict::Warning,
                    format!("a reload would fail if the supervisor finds the same: {}", one_line(error)),
                )
            }));
            (own, context.waiting_for(CHECKING, client.diagnose()).await?)
        }
    };
    let of_providers = providers
        .into_iter()
        .flat_map(|(name, checks)| checks.into_iter().map(move |check| (Some(name.clone()), check)));
    let mut findings: Vec<Finding> = own
        .into_iter()
        .map(|check| (None, check))
        .chain(of_providers)
        .map(|(provider, check)| Finding { provider, check })
        .collect();
    findings.iter_mut().for_each(|one| one.check.detail = redactor.scrub(&one.check.detail).into_owned());
    if context.json {
        render::json(&findings)?;
    } else {
        say(tables::findings(&findings));
    }
    Ok(if findings.iter().any(|one| one.check.verdict == Verdict::Failed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn one_line(error: &drover_plan::Diagnostic) -> String {
    error.to_string().replace("\n  help: ", "; ")
}

async fn store(config: &Config) -> Check {
    let store = &config.store;
    match async { Ok::<_, StoreError>((store.check()?, store.open_read_only()?.snapshot().await?)) }.await {
        Ok(_) if !store.is_shared() && !store.folder().exists() => {
            Check::new("store", Verdict::Ok, format!("the first apply makes {store}"))
        }
        Ok((holder, snapshot)) => {
            let held = holder.map(|holder| format!("; {holder} has its lock")).unwrap_or_default();
            Check::new(
                "store",
                Verdict::Ok,
                format!("{store} holds {} records{held}", snapshot.records.len()),
            )
        }
        Err(error) => Check::new("store", Verdict::Failed, error),
    }
}

fn supervisor(name: &str, status: &Status) -> Check {
    let (verdict, remark) = match (
        status.actors.iter().find(|actor| actor.failing),
        status.actors.iter().find(|actor| actor.restarts > 0),
    ) {
        (Some(actor), _) => {
            (Verdict::Failed, format!("; actor {} keeps panicking, and its log says why", actor.name))
        }
        (_, Some(actor)) => {
            (Verdict::Warning, format!("; actor {} has panicked, and its log says why", actor.name))
        }
        _ if status.version != env!("CARGO_PKG_VERSION") => {
            (Verdict::Warning, format!(", and this command {}", env!("CARGO_PKG_VERSION")))
        }
        _ => (Verdict::Ok, String::new()),
    };
    Check::new("supervisor", verdict, format!("{name} runs version {}{remark}", status.version))
}
