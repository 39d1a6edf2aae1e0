//! `store backup` and `store restore`.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::Result;
use drover_actors::Store;
use drover_core::{Redactor, Stack};
use drover_store::{Purpose, Write};
use serde_json::json;

use crate::{
    cli::{Global, StoreCommand},
    config::{Config, layers::Layers, variables::Variables},
    render::{self, say},
};

pub(super) async fn run(
    command: StoreCommand,
    global: &Global,
    variables: &Variables,
    redactor: &Redactor,
) -> Result<ExitCode> {
    anyhow::ensure!(
        global.addr.as_ref().is_none_or(|address| address.trim().is_empty()),
        "this goes to the store in the config, and not to a supervisor; leave out `--addr` and DROVER_ADDR"
    );
    let options = Config::store_only(Layers::read(global.config.as_deref(), variables, redactor)?)?;
    let (result, text) = match command {
        StoreCommand::Backup { file } => {
            options.backup(&file)?;
            let text = format!("Copied {options} to {}. The sealing key is not in it.", file.display());
            (json!({"store": options.to_string(), "file": file.to_string_lossy()}), text)
        }
        StoreCommand::Restore { file, force, resume } => {
            let staged = options.stage(&file)?;
            let records = staged.store.snapshot().await?.records.len();
            let halted = if resume { BTreeSet::new() } else { halt(&staged.store).await? };
            drover_actors::note_restored(&staged.store).await?;
            options.restore(staged, force)?;
            let mut text = format!("Restored {records} records to {options}.");
            if !halted.is_empty() {
                let stacks = Vec::from_iter(halted.iter().map(String::as_str)).join(", ");
                text += &format!(
                    "\nPools are paused, and nothing is resumed or reverted, until you apply these stacks again: {stacks}."
                );
            }
            (
                json!({"store": options.to_string(), "file": file.to_string_lossy(), "records": records, "halted": halted}),
                text,
            )
        }
    };
    if global.json {
        render::json(&result)?
    } else {
        say(text)
    }
    Ok(ExitCode::SUCCESS)
}

/// Takes back all that a supervisor would do unasked, which could undo what was applied after the backup.
/// Returns the stacks that this concerns.
async fn halt(store: &Store) -> Result<BTreeSet<String>> {
    let mut stacks: Vec<Stack> = drover_pools::pause_all(store).await?;
    for purpose in [Purpose::Resume, Purpose::Revert] {
        let ordered = store.ordered(purpose).await?;
        store
            .commit(ordered.iter().map(|stack| Write::Order(stack.clone(), purpose, None)).collect())
            .await?;
        stacks.extend(ordered);
    }
    Ok(stacks.iter().map(Stack::to_string).collect())
}
