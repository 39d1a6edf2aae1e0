//! `[store]`.

use std::path::PathBuf;

use drover_actors::StoreOptions;
use drover_core::{Path, Problem, Secret, value::is_known};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::within;

#[derive(Deserialize, JsonSchema)]
pub(super) struct StoreSettings {
    /// Any text of 32 characters or more, to seal stored secrets with in place of a key file.
    sealing_key: Option<Secret>,
    /// How many operations are kept, with their journals. The default is 20,000.
    history: Option<u32>,
    #[cfg(feature = "postgres")]
    #[serde(flatten)]
    postgres: drover_actors::PostgresConfig,
}

/// Settings that cannot be used are a problem, and never another store.
pub(super) fn options(folder: PathBuf, table: &Value, problems: &mut Vec<Problem>) -> StoreOptions {
    let (local, at) = (StoreOptions::new(folder), Path::from("store"));
    if table.is_null() || !is_known(table) || problems.iter().any(|problem| problem.path.field() == "store") {
        return local;
    }
    let settings = StoreSettings::deserialize(table)
        .map_err(|error| Problem::new("url", error.to_string(), "correct `[store]`"));
    let options = settings.and_then(|settings| settings.apply(local.clone()));
    options.map_err(|problem| problems.push(within(&at, problem))).unwrap_or(local)
}

impl StoreSettings {
    fn apply(self, mut options: StoreOptions) -> Result<StoreOptions, Problem> {
        if let Some(key) = self.sealing_key {
            if key.expose().trim().len() < 32 {
                return Err(Problem::new(
                    "sealing_key",
                    "`sealing_key` is shorter than 32 characters",
                    "make one with `openssl rand -hex 32`",
                ));
            }
            options = options.sealing_key(key);
        }
        options = self.history.into_iter().fold(options, StoreOptions::history);
        #[cfg(feature = "postgres")]
        let options = options.postgres(&self.postgres)?;
        Ok(options)
    }
}
