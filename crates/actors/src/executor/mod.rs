//! Carries out plans: in parallel, in dependency order, journaling each write before it is sent.

mod goal;
mod handle;
mod operation;
mod orders;
mod patience;
mod premise;
mod rivals;
mod run;

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Supervised, fut::wrap_future};
use drover_core::{Address, Stack};
use drover_plan::{Plan, Schedule};
use tokio::sync::oneshot;

pub use self::handle::{Canceller, Cause, Report, Run, RunState, RunStatus, Setback};
use self::run::Progress;
pub(crate) use self::{
    handle::{Log, Runs, random_id, stopped},
    orders::Resumption,
};
use crate::{
    Error,
    engine::Services,
    supervise::{ask, crashable, messages},
};

/// Holds the runs. Their progress is plain data that a panic leaves whole, and always at least as
/// far along as the journal, so a restart picks each up where it was.
pub(crate) struct Executor {
    services: Services,
    /// A stack has one apply at a time, and each member of its pools one errand.
    runs: BTreeMap<(Stack, Option<Address>), Rc<Progress>>,
    drained: Vec<oneshot::Sender<()>>,
}

struct Start(Plan, Arc<Schedule>, Arc<Log>);
/// With `true`, the runs are stopped and not waited for.
struct Drain(bool, oneshot::Sender<()>);
messages!(Start, Drain);

impl Actor for Executor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.runs.values().for_each(|run| launch(run.clone(), context));
    }
}

impl Supervised for Executor {}

impl Executor {
    pub(crate) fn new(services: Services) -> Self {
        Self { services, runs: BTreeMap::new(), drained: Vec::new() }
    }

    fn answer_drains(&mut self) {
        if self.runs.is_empty() {
            self.drained.drain(..).for_each(|waiter| waiter.send(()).unwrap_or_default());
        }
    }
}

fn launch(run: Rc<Progress>, context: &mut Context<Executor>) {
    let work = wrap_future::<_, Executor>(run.clone().drive());
    context.spawn(work.map(move |result, executor, _| {
        executor.runs.remove(&run.key());
        run.conclude(result);
        executor.answer_drains();
    }));
}

impl Handler<Start> for Executor {
    type Result = ();

    fn handle(&mut self, Start(plan, schedule, log): Start, context: &mut Context<Self>) {
        if log.has_ended() {
            return;
        }
        let run = Rc::new(Progress::new(self.services.clone(), plan, schedule, log));
        if self.services.draining.is_cancelled() {
            run.conclude(Err(Error::Stopped("it is shutting down".to_owned())));
        } else if let std::collections::btree_map::Entry::Vacant(place) = self.runs.entry(run.key()) {
            place.insert(run.clone());
            launch(run, context);
        } else {
            let cause = format!(
                "stack `{0}` is being applied; wait for that to end, or run `drover cancel {0}`",
                run.stack
            );
            run.conclude(Err(Error::Conflict(cause)));
        }
    }
}

impl Handler<Drain> for Executor {
    type Result = ();

    fn handle(&mut self, Drain(suspend, reply): Drain, _: &mut Context<Self>) {
        self.runs.values().filter(|_| suspend).for_each(|run| run.cancel.cancel());
        self.drained.push(reply);
        self.answer_drains();
    }
}

crashable!(Executor);

pub(crate) fn schedule(plan: &Plan) -> Result<&Arc<Schedule>, Error> {
    let cause = "this plan was deserialized, and can only be read; use `save_plan` and `load_plan`";
    plan.schedule().ok_or_else(|| Error::Invalid(cause.to_owned()))
}

/// Has the executor carry out `plan`, and tell `log` what comes of it.
pub(crate) fn start(executor: &Addr<Executor>, plan: &Plan, schedule: &Arc<Schedule>, log: &Arc<Log>) {
    executor.do_send(Start(plan.clone(), schedule.clone(), log.clone()));
}

/// Waits for all runs to end. With `suspend` they start no further step.
pub(crate) async fn drain(executor: &Addr<Executor>, suspend: bool) {
    ask(|reply| executor.do_send(Drain(suspend, reply))).await;
}
