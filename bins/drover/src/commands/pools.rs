//! `pools` and `scale`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use drover_actors::{Event, EventKind};
use drover_core::text::suggest;
use drover_pools::{PoolStatus, Scale};

use super::context::{Backend, Context, Feed, LISTING};
use crate::{
    cli::ScaleArgs,
    render::{self, note, say},
    signals::Signals,
};

/// Whether `event` tells of the pool that `wanted` names, or of one of its members.
fn concerns(event: &Event, wanted: &str) -> bool {
    let Some((stack, address)) = event.stack.as_ref().zip(event.address.as_ref()) else { return false };
    let pool = address.keeper().unwrap_or_else(|| address.clone());
    [pool.to_string(), format!("{stack}/{pool}")].iter().any(|name| name == wanted.trim())
        && !matches!(event.kind, EventKind::Step { .. })
}

impl Context {
    pub(super) async fn pools(&self, wanted: Option<&str>) -> Result<ExitCode> {
        let mut pools = match &self.backend {
            Backend::Alone(config) => {
                let _engine = self.reader(config).await?;
                self.waiting_for(LISTING, self.pools.list()).await?
            }
            Backend::Supervisor(client) => self.waiting_for(LISTING, client.pools()).await?,
        };
        if let Some(wanted) = wanted.map(str::trim) {
            let names: Vec<String> = pools.iter().map(PoolStatus::id).collect();
            pools.retain(|pool| pool.address.to_string() == wanted || pool.id() == wanted);
            if pools.is_empty() {
                bail!("there is no pool `{wanted}`; {}", suggest(wanted, names.iter().map(String::as_str)));
            }
        }
        match (self.json, wanted) {
            (true, _) => render::json(&pools)?,
            _ if pools.is_empty() => note("There is no pool. A manifest declares one as a `drover.pool`."),
            (_, None) => say(render::pools::table(&pools)),
            (_, Some(_)) => pools.iter().for_each(|pool| say(render::pools::one(pool))),
        }
        Ok(ExitCode::SUCCESS)
    }

    pub(super) async fn scale(&self, arguments: ScaleArgs) -> Result<ExitCode> {
        let mut scale = Scale::default();
        scale.pool = arguments.pool;
        scale.size = arguments.size;
        scale.remove = arguments.remove;
        scale.paused = (arguments.pause || arguments.resume).then_some(arguments.pause);
        scale.force = arguments.force;
        scale.confirm_gone = arguments.confirm_gone.into_iter().collect();
        let (mut feed, engine) = match &self.backend {
            Backend::Supervisor(client) => (Feed::optional(client).await?, None),
            Backend::Alone(config) => {
                let engine = self.engine(config, true)?.start().await?;
                (Feed::Own(engine.events()), Some(engine))
            }
        };
        let mut signals = Signals::catch()?;
        let goal = match (scale.paused, scale.size) {
            (Some(true), _) => format!("pool {} to call its drains off", scale.pool),
            (Some(false), _) => format!("pool {} to go on", scale.pool),
            (None, Some(size)) => format!("pool {} to reach size {size}", scale.pool),
            (None, None) => format!("pool {} to remove {}", scale.pool, scale.remove.join(", ")),
        };
        let mut scaling = std::pin::pin!(self.waiting_for(&goal, async {
            anyhow::Ok(match &self.backend {
                Backend::Supervisor(client) => client.scale(&scale).await?,
                Backend::Alone(_) => self.pools.scale(&scale).await?,
            })
        }));
        let outcome = loop {
            tokio::select! {
                biased;
                removed = self.store_removed() => return Err(removed.into()),
                Ok(Some(event)) = feed.next() => {
                    if let Some(address) = event.address.as_ref().filter(|_| !self.json && concerns(&event, &scale.pool)) {
                        say(format_args!("{address}: {}", render::events::words(&event.kind)));
                    }
                }
                outcome = &mut scaling => break Some(outcome),
                _ = signals.next() => break None,
            }
        };
        let alone = engine.is_some();
        if let Some(engine) = engine {
            engine.shutdown().await;
        }
        match outcome.transpose()? {
            Some(pool) if self.json => render::json(&pool)?,
            Some(pool) => say(format_args!("\n{}", render::pools::table(&[pool]))),
            None if alone => bail!("interrupted; run the same command again to resume"),
            None => bail!("interrupted; the supervisor goes on, and another `drover scale` changes its aim"),
        }
        Ok(ExitCode::SUCCESS)
    }
}
