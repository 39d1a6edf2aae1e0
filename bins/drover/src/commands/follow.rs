//! Shows an apply as it goes, and acts on Ctrl-C.

use std::time::Duration;

use anyhow::{Result, anyhow};
use drover_actors::{Engine, EventKind, Plan, Report};
use drover_api::{Client, SavedPlan};

use super::context::Context;
use crate::{
    render::{note, progress::Progress},
    signals::{Ending, Signals},
};

const STOPPING: &str = "Stopping: no new step will start.";
/// After Ctrl-C, how long to wait for an acceptance that may be on its way.
const CROSSING: Duration = Duration::from_secs(1);

impl Context {
    /// Applies `plan` in this process. `None` if the user would not wait for the end.
    pub(super) async fn follow_own(&self, engine: Engine, plan: &Plan) -> Result<Option<Report>> {
        let mut signals = Signals::catch()?;
        let mut run = engine.apply(plan)?;
        let (mut progress, mut stopping) = (Progress::new(plan, self.json), false);
        loop {
            tokio::select! {
                biased;
                removed = self.store_removed() => return Err(removed.into()),
                event = run.next_event() => match event {
                    Some(event) => progress.show(&event),
                    None => break,
                },
                _ = signals.next() => {
                    if std::mem::replace(&mut stopping, true) {
                        return Ok(None);
                    }
                    run.canceller().cancel();
                    progress.print(STOPPING);
                }
            }
        }
        drop(progress);
        let report = run.finish().await.map_err(|error| self.explain(error))?;
        engine.shutdown().await;
        Ok(Some(report))
    }

    /// Hands `saved` to a supervisor, and follows it. Only Ctrl-C cancels it.
    pub(super) async fn follow_supervisor(
        &self,
        client: &Client,
        plan: &Plan,
        saved: &SavedPlan,
        allow_destroy: bool,
    ) -> Result<Option<Report>> {
        let mut signals = Signals::catch()?;
        let mut handing = std::pin::pin!(client.apply(saved, allow_destroy));
        let (id, mut ending) = tokio::select! {
            accepted = &mut handing => (accepted?.id, None),
            ending = signals.next() => match tokio::time::timeout(CROSSING, handing).await {
                Ok(accepted) => (accepted?.id, Some(ending)),
                // Hanging up before the acceptance calls it off.
                Err(_) => return Ok(None),
            },
        };
        let goes_on = format!("`drover events` follows it, and `drover cancel {}` stops it", plan.stack);
        let lost = |cause: &dyn std::fmt::Display| {
            anyhow!("{cause}. The apply is the supervisor's, and goes on, after a restart too; {goes_on}")
        };
        let mut stream = client.follow(&id).await.map_err(|error| lost(&error))?;
        let (mut progress, mut stopping) = (Progress::new(plan, self.json), false);
        loop {
            match ending.take() {
                Some(Ending::Terminate) => {
                    note(format_args!("The supervisor goes on with the apply; {goes_on}."));
                    return Ok(None);
                }
                Some(Ending::Interrupt) if stopping => return Ok(None),
                Some(Ending::Interrupt) => {
                    stopping = true;
                    progress.print(STOPPING);
                    tokio::select! {
                        cancelled = client.cancel(&id) => drop(cancelled.map_err(|error| lost(&error))?),
                        again = signals.next() => ending = Some(again),
                    }
                    continue;
                }
                None => {}
            }
            tokio::select! {
                event = stream.next() => {
                    let event = event.map_err(|error| lost(&error))?.ok_or_else(|| lost(&"the supervisor has stopped"))?;
                    progress.show(&event);
                    if let EventKind::RunFinished { report, .. } = event.kind {
                        return Ok(Some(report));
                    }
                }
                signal = signals.next() => ending = Some(signal),
            }
        }
    }
}
