//! Carries out plans: in parallel, in dependency order, journaling each write before it is sent.

mod goal;
mod handle;
mod operation;
mod patience;
mod premise;
mod run;

use std::{collections::HashMap, rc::Rc, sync::Arc};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Supervised, fut::wrap_future};
use drover_core::Stack;
use drover_plan::{Plan, Schedule};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::handle::{Canceller, Report, Run, Setback};
use self::run::{Channels, Progress};
use crate::{
    Error,
    engine::Services,
    supervise::{Crash, ask, messages},
};

/// Holds the runs. Their progress is plain data that a panic leaves whole, and always at least as
/// far along as the journal, so a restart picks each up where it was.
pub(crate) struct Executor {
    services: Services,
    runs: HashMap<Stack, Rc<Progress>>,
    draining: bool,
    drained: Vec<oneshot::Sender<()>>,
}

struct Start(Plan, Arc<Schedule>, Channels);
struct Drain(oneshot::Sender<()>);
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
        Self { services, runs: HashMap::new(), draining: false, drained: Vec::new() }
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
        executor.runs.remove(&run.stack);
        run.conclude(result);
        executor.answer_drains();
    }));
}

impl Handler<Start> for Executor {
    type Result = ();

    fn handle(&mut self, Start(plan, schedule, channels): Start, context: &mut Context<Self>) {
        let run = Rc::new(Progress::new(self.services.clone(), plan, schedule, channels));
        if self.draining {
            run.conclude(Err(Error::Stopped("it is shutting down".to_owned())));
        } else if self.runs.contains_key(&run.stack) {
            run.conclude(Err(Error::Invalid(format!(
                "stack `{}` is being applied; wait for that to end",
                run.stack
            ))));
        } else {
            self.runs.insert(run.stack.clone(), run.clone());
            launch(run, context);
        }
    }
}

impl Handler<Drain> for Executor {
    type Result = ();

    fn handle(&mut self, Drain(reply): Drain, _: &mut Context<Self>) {
        self.draining = true;
        self.runs.values().for_each(|run| run.cancel.cancel());
        self.drained.push(reply);
        self.answer_drains();
    }
}

impl Handler<Crash> for Executor {
    type Result = ();

    fn handle(&mut self, crash: Crash, _: &mut Context<Self>) {
        crash.unwind();
    }
}

pub(crate) fn schedule(plan: &Plan) -> Result<&Arc<Schedule>, Error> {
    let cause = "this plan was deserialized, and can only be read; use `save_plan` and `load_plan`";
    plan.schedule().ok_or_else(|| Error::Invalid(cause.to_owned()))
}

pub(crate) fn start(executor: &Addr<Executor>, plan: &Plan) -> Result<Run, Error> {
    let (events, event_stream) = mpsc::unbounded_channel();
    let (result, outcome) = oneshot::channel();
    let cancel = CancellationToken::new();
    executor.do_send(Start(
        plan.clone(),
        schedule(plan)?.clone(),
        Channels { events, result, cancel: cancel.clone() },
    ));
    Ok(Run::new(event_stream, outcome, cancel))
}

/// Cancels all runs and waits for them to end.
pub(crate) async fn drain(executor: &Addr<Executor>) {
    ask(|reply| executor.do_send(Drain(reply))).await;
}
