//! `wait`.

use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use drover_actors::Wait;
use drover_core::{text::printable, value::untyped};
use serde_json::json;

use super::context::{Backend, Context};
use crate::{
    cli::{Goal, WaitArgs},
    render::{self, say},
};

impl Context {
    pub(super) async fn wait(&self, arguments: WaitArgs) -> Result<ExitCode> {
        let WaitArgs { kind, id, goal, timeout, min_controllers, min_nodes, provider } = arguments;
        let counts = min_controllers.or(min_nodes).is_some();
        ensure!(
            !counts || goal == Goal::Healthy,
            "`--min-controllers` and `--min-nodes` go with `--for healthy`"
        );
        let timeout = format!("{}ms", timeout.as_millis());
        let mut spec =
            json!({"timeout": timeout, "min_controllers": min_controllers, "min_nodes": min_nodes});
        match (goal, &*kind) {
            (Goal::Registered, _) => spec["wait_for_registration"] = true.into(),
            (Goal::Healthy, "nomad.node") => {}
            (Goal::Healthy, _) => spec["wait_for_healthy"] = true.into(),
        }
        let (subject, mut wait) = (format!("{kind} `{id}`"), Wait::default());
        (wait.kind, wait.id, wait.provider, wait.spec) = (kind, id, provider, untyped(spec));
        wait.spec.retain(|_, value| !value.is_null());
        let reached = if goal == Goal::Healthy { "healthy" } else { "registered" };
        let reason = format!("{subject} to be {reached}");
        let item = match &self.backend {
            Backend::Alone(config) => {
                let engine = self.reader(config).await?;
                self.waiting_for(&reason, engine.wait(&wait)).await.context(subject.clone())?
            }
            Backend::Supervisor(client) => {
                self.waiting_for(&reason, client.wait(&wait)).await.context(subject.clone())?
            }
        };
        if self.json {
            render::json(&item)?;
        } else {
            say(format_args!("{} is {reached}.", printable(&subject)));
        }
        Ok(ExitCode::SUCCESS)
    }
}
