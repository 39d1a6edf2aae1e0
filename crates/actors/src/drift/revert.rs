//! Undoes the drift of the stacks that say `drift: revert`. It never deletes or replaces.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use drover_core::Stack;
use drover_plan::{Intent, Mandate, PlanOptions};
use drover_store::Purpose;
use tokio::{task::JoinSet, time::Instant};

use super::Watcher;
use crate::{Cause, Error, Event, EventKind, executor, supervise::locked};

/// The pause between two reverts of one stack doubles from the first to the longest, so that Drover
/// neither hammers at what cannot be reverted nor fights another tool at full speed.
const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub(super) struct Reverter {
    watcher: Watcher,
    /// When each stack was last tried, and the pause after that.
    tries: HashMap<Stack, (Instant, Duration)>,
    running: JoinSet<()>,
}

impl Reverter {
    pub(super) fn new(watcher: &Watcher) -> Self {
        Self { watcher: watcher.clone(), tries: HashMap::new(), running: JoinSet::new() }
    }

    pub(super) async fn consider(&mut self) -> Result<(), Error> {
        let services = &self.watcher.services;
        while self.running.try_join_next().is_some() {}
        let drifted: BTreeSet<Stack> =
            locked(&self.watcher.drifts).keys().map(|(stack, _)| stack.clone()).collect();
        self.tries.retain(|stack, (tried, pause)| drifted.contains(stack) || tried.elapsed() < *pause * 4);
        if drifted.is_empty() || !services.store.is_writable() || services.draining.is_cancelled() {
            return Ok(());
        }
        for stack in services.store.ordered(Purpose::Revert).await? {
            let earlier = self.tries.get(&stack);
            if !drifted.contains(&stack)
                || services.runs.is_busy(&stack)
                || earlier.is_some_and(|(tried, pause)| tried.elapsed() < *pause)
            {
                continue;
            }
            let pause = earlier.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(*pause * 2));
            self.tries.insert(stack.clone(), (Instant::now(), pause));
            let watcher = self.watcher.clone();
            self.running.spawn_local(async move {
                if let Err(error) = watcher.revert(&stack).await {
                    watcher.excuse(&stack, None, &error.to_string());
                }
            });
        }
        Ok(())
    }
}

impl Watcher {
    async fn revert(&self, stack: &Stack) -> Result<(), Error> {
        let services = &self.services;
        let snapshot = services.snapshot().await?;
        let Some(sealed) = services.store.order(stack, Purpose::Revert).await? else { return Ok(()) };
        let mut intent = Intent::new(services.store.unseal(&sealed)?, PlanOptions::default());
        intent.options.refresh = true;
        // All of the stack, since what refers to a resource that is made again has to follow it.
        let settled =
            snapshot.records.iter().filter(|record| record.stack == *stack && record.unfinished.is_none());
        intent.mandate = Some(Mandate::to_repair(settled));
        let plan = services.plan(&intent).await?;
        plan.held.iter().for_each(|held| self.excuse(stack, Some(&held.address), &held.reason));
        // An apply since the order was read has the later word.
        let schedule = executor::schedule(&plan)?;
        let unchanged = snapshot.serials.get(stack.as_str()) == Some(&schedule.serial)
            && services.store.order(stack, Purpose::Revert).await? == Some(sealed);
        if unchanged && !plan.changes.is_empty() && !services.runs.is_busy(stack) {
            executor::start(&self.executor, &plan, schedule, &services.runs.open(None, stack, Cause::Revert));
        }
        Ok(())
    }

    fn excuse(&self, stack: &Stack, address: Option<&drover_core::Address>, cause: &str) {
        let message = self.services.bus.scrub(format!("drift is not reverted: {cause}"));
        tracing::warn!(%stack, address = address.map(ToString::to_string), "{message}");
        self.services.bus.publish(Event::new(Some(stack), address, EventKind::Warning { message }));
    }
}
