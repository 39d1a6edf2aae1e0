//! `ls`, `show` and `ops`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use drover_actors::{Fleet, FleetFilter, Item, OperationFilter};
use drover_core::text::suggest;
use drover_plan::Diagnostics;

use super::Context;
use crate::{
    cli::{LsArgs, OpsArgs, Scope, ShowArgs},
    providers::TYPES,
    render::{self, note, say, tables},
};

impl Context {
    async fn fleet(&self, scope: &Scope, mut filter: FleetFilter) -> Result<Fleet> {
        if self.config.providers.is_empty() {
            let variables: Vec<&str> = TYPES.iter().map(|provider| provider.advice).collect();
            bail!(
                "no provider is configured; add one to drover.toml, or with no such file set {}",
                variables.join(", or ")
            );
        }
        (filter.kind, filter.provider) = (scope.kind.clone(), scope.provider.clone());
        let engine = self.engine(self.config.store.open_read_only()?).await?;
        engine.fleet(&filter).await.map_err(|error| self.explain(error))
    }

    /// Fails if a provider could not be listed, so that a partial answer never passes for a whole one.
    fn check_complete(&self, fleet: &Fleet) -> Result<ExitCode> {
        Diagnostics::check(
            fleet.errors.iter().map(|(name, error)| self.config.blame(name, error)).collect(),
        )?;
        Ok(ExitCode::SUCCESS)
    }

    pub(super) async fn ls(&self, arguments: &LsArgs) -> Result<ExitCode> {
        let mut filter = FleetFilter::default();
        (filter.selector, filter.unmanaged, filter.drifted) =
            (arguments.selector.clone(), arguments.unmanaged, arguments.drifted);
        let fleet = self.fleet(&arguments.scope, filter).await?;
        match (self.json, fleet.items.is_empty()) {
            (true, _) => render::json(&fleet.items)?,
            (false, false) => say(tables::fleet(&fleet.items)),
            (false, true) if fleet.errors.is_empty() => note("No resources match."),
            (false, true) => {}
        }
        self.check_complete(&fleet)
    }

    pub(super) async fn show(&self, arguments: &ShowArgs) -> Result<ExitCode> {
        let fleet = self.fleet(&arguments.scope, FleetFilter::default()).await?;
        let wanted = arguments.resource.trim();
        let by_address = |item: &&Item| {
            let address = item.address.as_ref().zip(item.stack.as_ref()).filter(|_| item.managed);
            address
                .is_some_and(|(address, stack)| wanted == address || wanted == format!("{stack}/{address}"))
        };
        let by_name = |item: &&Item| item.status != "gone" && (wanted == item.id || wanted == item.name);
        let mut found: Vec<&Item> = fleet.items.iter().filter(by_address).collect();
        if found.is_empty() {
            found = fleet.items.iter().filter(by_name).collect();
        }
        match found.as_slice() {
            [item] if self.json => render::json(item)?,
            [item] => say(tables::item(item)),
            [] => {
                self.check_complete(&fleet)?;
                let known = fleet
                    .items
                    .iter()
                    .flat_map(|item| item.address.as_deref().into_iter().chain([item.name.as_str()]));
                bail!("no resource has the address, name or ID `{wanted}`; {}", suggest(wanted, known));
            }
            several => {
                let several: Vec<Item> = several.iter().map(|item| (*item).clone()).collect();
                bail!(
                    "`{wanted}` could mean any of these; give STACK/ADDRESS or the ID, or add `--kind` or `--provider`\n{}",
                    tables::fleet(&several)
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    pub(super) async fn ops(&self, arguments: OpsArgs) -> Result<ExitCode> {
        let mut filter = OperationFilter::default();
        (filter.stack, filter.address) = (arguments.stack, arguments.address);
        (filter.id, filter.limit) = (arguments.id.clone(), Some(arguments.limit));
        let operations = self.config.store.open_read_only()?.operations(filter).await?;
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
