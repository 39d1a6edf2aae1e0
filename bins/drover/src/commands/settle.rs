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

impl Context {
    pub(super) async fn settle(&self, arguments: SettleArgs) -> Result<ExitCode> {
        let settlement = Settlement::new(arguments.resource, arguments.id);
        let operation = match &self.backend {
            Backend::Supervisor(client) => client.settle(&settlement).await?,
            Backend::Alone(config) => self.engine(config, true)?.start().await?.settle(&settlement).await?,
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
