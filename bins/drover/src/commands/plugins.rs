//! `plugins`.

use std::process::ExitCode;

use anyhow::Result;
use drover_core::{Redactor, text::printable};
use drover_plugins::Resolved;
use serde::Serialize;

use crate::{
    cli::Global,
    config::{Config, layers::Layers, variables::Variables},
    providers::HOST,
    render::{self, note, say, tables::table},
};

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    plugin: Resolved,
    /// The config's tables that load it.
    used_by: Vec<String>,
}

/// It starts no plugin, and exits 1 if the config names one that is missing.
pub(super) fn list(global: &Global, variables: &Variables, redactor: &Redactor) -> Result<ExitCode> {
    let config = Config::new(Layers::read(global.config.as_deref(), variables, redactor)?, None)?;
    let mut rows: Vec<Row> =
        HOST.available().into_iter().map(|plugin| Row { plugin, used_by: Vec::new() }).collect();
    let mut missing = Vec::new();
    for (user, kind, request) in config.plugins() {
        match HOST
            .resolve(kind, &request)
            .map(|plugin| (rows.iter().position(|row| row.plugin == plugin), plugin))
        {
            Ok((Some(at), _)) => rows[at].used_by.push(user),
            Ok((None, plugin)) => rows.push(Row { plugin, used_by: vec![user] }),
            Err(failure) => missing.push(format!("error: [{user}]: {}", printable(&failure.message))),
        }
    }
    let cells = |Row { plugin, used_by }: &Row| {
        let version = plugin.version.as_ref().map(ToString::to_string).unwrap_or_default();
        let path = plugin.path.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        [plugin.kind.to_string(), plugin.name.clone(), version, used_by.join(", "), path]
    };
    match (global.json, rows.is_empty()) {
        (true, _) => render::json(&rows)?,
        (_, true) => note("There is no plugin in Pulumi's plugin folder or on PATH."),
        _ => say(table(["KIND", "NAME", "VERSION", "USED BY", "PATH"], rows.iter().map(cells))),
    }
    missing.iter().for_each(note);
    Ok(if missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
