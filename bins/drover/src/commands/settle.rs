//! `settle`.

use std::process::ExitCode;

use anyhow::Result;
use drover_actors::Settlement;
use drover_core::text::printable;

use super::context::{Backend, Context};
use crate::{
    cli::SettleArgs,
    render::{self, say},
};

const READING: &str = "the plugin to read the resource";

impl Context {
    pub(super) async fn settle(&self, arguments: SettleArgs) -> Result<ExitCode> {
        let settlement = Settlement::new(arguments.resource, arguments.id);
        let operation = match &self.backend {
            Backend::Supervisor(client) => self.waiting_for(READING, client.settle(&settlement)).await?,
            Backend::Alone(config) => {
                let engine = self.engine(config, true)?.start().await?;
                self.waiting_for(READING, engine.settle(&settlement)).await?
            }
        };
        let (stack, address) = (&operation.stack, &operation.address);
        match &operation.resource_id {
            _ if self.json => render::json(&operation)?,
            Some(id) => {
                say(format_args!("{stack}/{address} is {}. The next apply goes on with it.", printable(id)))
            }
            None => say(format_args!(
                "{stack}/{address} does not exist. The next apply creates it, if it is still declared."
            )),
        }
        Ok(ExitCode::SUCCESS)
    }
}
