//! `ls`, `show`, `export`, `ops` and `events`.

use std::{path::Path, process::ExitCode};

use anyhow::{Result, bail};
use drover_actors::{FleetFilter, OperationFilter};
use drover_core::text::{printable, suggest};

use super::{
    context::{Backend, Context, Feed},
    plan_file,
    waiting::relaying,
};
use crate::{
    cli::{ExportArgs, LsArgs, OpsArgs, Scope, ShowArgs},
    render::{self, note, say, tables},
    signals::Signals,
};

impl Scope {
    fn filter(&self) -> FleetFilter {
        let mut filter = FleetFilter::default();
        (filter.kind, filter.provider, filter.refresh) =
            (self.kind.clone(), self.provider.clone(), self.refresh);
        filter
    }
}

impl LsArgs {
    fn filter(&self) -> FleetFilter {
        let mut filter = self.scope.filter();
        (filter.selector, filter.unmanaged, filter.drifted, filter.all) =
            (self.selector.clone(), self.unmanaged, self.drifted, self.all);
        filter
    }
}

impl Context {
    pub(super) async fn ls(&self, arguments: &LsArgs) -> Result<ExitCode> {
        let fleet = self.fleet(&arguments.filter()).await?;
        match (self.json, fleet.items.is_empty()) {
            (true, _) => render::json(&fleet.items)?,
            (false, false) => say(tables::fleet(&fleet.items, arguments.drifted)),
            (false, true) if fleet.errors.is_empty() && (arguments.all || arguments.drifted) => {
                note("No resources match.")
            }
            (false, true) if fleet.errors.is_empty() => {
                note("No resources match. `--all` adds what discovery filters hide.")
            }
            (false, true) => {}
        }
        self.check_complete(&fleet).map(|()| ExitCode::SUCCESS)
    }

    pub(super) async fn show(&self, arguments: &ShowArgs) -> Result<ExitCode> {
        let Scope { kind, provider, .. } = &arguments.scope;
        let path = Path::new(&arguments.resource);
        if kind.is_none() && provider.is_none() && plan_file::is_likely(path) {
            return self.show_plan(path).await;
        }
        let (wanted, mut filter) = (arguments.resource.trim(), arguments.scope.filter());
        filter.resource = Some(wanted.to_owned());
        let mut fleet = self.fleet(&filter).await?;
        // Its ID, or its name, may be another's by now.
        if fleet
            .items
            .iter()
            .any(|item| item.status != "gone" && [&item.id, &item.name].iter().any(|word| *word == wanted))
        {
            fleet.items.retain(|item| item.status != "gone");
        }
        // A machine's node has its name, and is shown by its own ID or with `--kind`.
        if fleet.items.iter().any(|item| item.kind != "nomad.node") {
            fleet.items.retain(|item| item.kind != "nomad.node");
        }
        match fleet.items.as_slice() {
            [item] if self.json => render::json(item)?,
            [item] => say(tables::item(item)),
            [] => {
                self.check_complete(&fleet)?;
                let all = self.fleet(&arguments.scope.filter()).await?.items;
                let known = all
                    .iter()
                    .flat_map(|item| item.address.as_deref().into_iter().chain([item.name.as_str()]));
                bail!(
                    "no resource has the address, name or ID `{wanted}`, and it is no saved plan; {}",
                    suggest(wanted, known)
                );
            }
            several => bail!(
                "`{wanted}` could mean any of these; give STACK/ADDRESS or the ID, or add `--kind` or `--provider`\n{}",
                tables::fleet(several, false)
            ),
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn show_plan(&self, path: &Path) -> Result<ExitCode> {
        let plan = self.draft_saved(path, false).await?.plan;
        if self.json {
            render::json(&plan)?;
        } else {
            say(format_args!("A saved plan for stack {}:\n\n{}", plan.stack, render::plan::text(&plan)));
        }
        Ok(ExitCode::SUCCESS)
    }

    pub(super) async fn export(&self, arguments: ExportArgs) -> Result<ExitCode> {
        let mut filter = arguments.filters.filter();
        filter.resource = arguments.resource;
        let export = self.exported(&filter, arguments.stack).await?;
        export.notices.iter().for_each(|notice| note(format_args!("warning: {}", printable(notice))));
        // Applied under the name of a stack that exists, an empty manifest would delete all of it.
        if export.resources == 0 {
            bail!(
                "no unmanaged resource matches, so there is nothing to export; `drover ls --unmanaged` lists them"
            );
        }
        if self.json {
            render::json(&export)?;
        } else {
            say(export.manifest.trim_end());
        }
        Ok(ExitCode::SUCCESS)
    }

    pub(super) async fn events(&self) -> Result<ExitCode> {
        let (mut feed, _engine) = match &self.backend {
            Backend::Supervisor(client) => {
                (Feed::Supervisor(Box::new(relaying(client, client.events()).await?)), None)
            }
            Backend::Alone(config) => {
                config.require_provider()?;
                note(
                    "No supervisor is running, so this watches the providers itself, and sees drift but no apply.",
                );
                let engine = self.engine(config, false)?.watch().start().await?;
                (Feed::Own(engine.events()), Some(engine))
            }
        };
        let mut signals = Signals::catch()?;
        loop {
            let event = tokio::select! {
                event = feed.next() => event?,
                _ = signals.next() => return Ok(ExitCode::SUCCESS),
            };
            let Some(event) = event else { bail!("the supervisor has stopped") };
            let line = if self.json { render::json_line(&event) } else { render::events::line(&event) };
            say(line);
            if !render::stdout::is_open() {
                return Ok(ExitCode::SUCCESS);
            }
        }
    }

    pub(super) async fn ops(&self, arguments: OpsArgs) -> Result<ExitCode> {
        let mut filter = OperationFilter::default();
        (filter.stack, filter.address) = (arguments.stack, arguments.address);
        (filter.id, filter.limit) = (arguments.id.clone(), Some(arguments.limit));
        let operations = self.operations(filter).await?;
        match (arguments.id, operations.first()) {
            (Some(id), None) => bail!("no operation has the ID `{id}`; `drover ops` lists them"),
            (Some(_), Some(operation)) if self.json => render::json(operation)?,
            (Some(_), Some(operation)) => say(tables::journal(operation)),
            (None, _) if self.json => render::json(&operations)?,
            (None, Some(_)) => say(tables::operations(&operations)),
            (None, None) => note("No operations match."),
        }
        Ok(ExitCode::SUCCESS)
    }
}
