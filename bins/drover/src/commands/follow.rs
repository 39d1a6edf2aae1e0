//! Shows an apply as it goes, and acts on Ctrl-C.

use std::{collections::BTreeSet, io::IsTerminal, time::Duration};

use anyhow::{Result, anyhow};
use drover_actors::{Engine, Event, EventKind, Plan, Report};
use drover_api::{Client, ClientError, SavedPlan};
use drover_core::Address;
use tokio::sync::mpsc::UnboundedReceiver;
use tracing::Span;

use super::context::Context;
use crate::{
    delays,
    render::{note, progress::Progress},
    signals::{Ending, Signals},
};

const STOPPING: &str = "Stopping: no new step will start.";
/// After Ctrl-C, how long to wait for an acceptance that may be on its way.
const CROSSING: Duration = Duration::from_secs(1);

const CHECKING: &str = "the plan to be checked against the providers";
/// The most running operations that a quiet apply names.
const NAMED: usize = 3;

/// Says what an apply is waiting for when its events stop coming.
struct Lull {
    running: BTreeSet<Address>,
    phase: Span,
    /// On a terminal with a live display, the lines about delays, which have to be printed above it.
    diverted: Option<UnboundedReceiver<String>>,
}

impl Lull {
    fn new(json: bool) -> Self {
        let is_live = !json && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
        Self {
            running: BTreeSet::new(),
            phase: delays::phase(CHECKING),
            diverted: is_live.then(delays::divert),
        }
    }

    fn note(&mut self, event: &Event) {
        match (&event.kind, &event.address) {
            (EventKind::Started { .. } | EventKind::Waiting { .. }, Some(address)) => {
                self.running.insert(address.clone());
            }
            (
                EventKind::Succeeded { .. } | EventKind::Failed { .. } | EventKind::Interrupted { .. },
                Some(address),
            ) => {
                self.running.remove(address);
            }
            _ => {}
        }
        let named = Vec::from_iter(self.running.iter().take(NAMED).map(Address::to_string)).join(", ");
        self.phase = match self.running.len() {
            0 => delays::phase("the apply to read its next resources"),
            // The live display names them already.
            _ if self.diverted.is_some() => Span::none(),
            1..=NAMED => delays::phase(format_args!("the work on {named} to finish")),
            count => delays::phase(format_args!("the work on {named} and {} more to finish", count - NAMED)),
        };
    }

    async fn next_line(&mut self) -> Option<String> {
        self.diverted.as_mut()?.recv().await
    }
}

impl Context {
    /// Applies `plan` in this process. `None` if the user would not wait for the end.
    pub(super) async fn follow_own(&self, engine: Engine, plan: &Plan) -> Result<Option<Report>> {
        let mut signals = Signals::catch()?;
        let mut run = engine.apply(plan)?;
        let (mut progress, mut stopping) = (Progress::new(plan, self.json), false);
        let mut lull = Lull::new(self.json);
        loop {
            tokio::select! {
                removed = self.store_removed() => return Err(removed.into()),
                event = run.next_event() => match event {
                    Some(event) => {
                        lull.note(&event);
                        progress.show(&event);
                    }
                    None => break,
                },
                Some(line) = lull.next_line() => progress.print(&line),
                _ = signals.next() => {
                    if std::mem::replace(&mut stopping, true) {
                        return Ok(None);
                    }
                    run.canceller().cancel();
                    progress.print(STOPPING);
                }
            }
        }
        drop((progress, lull));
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
        let checking = delays::phase(CHECKING);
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
        drop(checking);
        let mut lull = Lull::new(self.json);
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
                    let event = match event {
                        Ok(event) => event.ok_or_else(|| lost(&"the supervisor has stopped"))?,
                        Err(failed @ ClientError::Said(_)) => return Err(failed.into()),
                        Err(error) => return Err(lost(&error)),
                    };
                    lull.note(&event);
                    progress.show(&event);
                    if let EventKind::RunFinished { report, .. } = event.kind {
                        return Ok(Some(report));
                    }
                }
                Some(line) = lull.next_line() => progress.print(&line),
                signal = signals.next() => ending = Some(signal),
            }
        }
    }
}
