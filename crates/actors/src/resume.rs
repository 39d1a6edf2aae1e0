//! Finishes the applies that a supervisor accepted and did not see to their end.
//!
//! Each is planned again from what is there now, within the changes that were approved.

use std::{sync::Arc, time::Duration};

use actix::{Actor, Addr, AsyncContext, Context, Supervised, fut::wrap_future};
use drover_core::Stack;
use drover_store::{Purpose, StoreError, Write};
use futures_util::future::join_all;

use crate::{
    Cause, Error, Report,
    engine::Services,
    executor::{self, Executor, Log, Resumption},
    supervise::{crashable, jitter},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// Repeats `read` while the database is away.
async fn patiently<T, F: Future<Output = Result<T, StoreError>>>(
    read: impl Fn() -> F,
) -> Result<T, StoreError> {
    loop {
        match read().await {
            Err(StoreError::Away(_)) => tokio::time::sleep(FIRST_PAUSE).await,
            answer => return answer,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Resumer {
    services: Services,
    executor: Addr<Executor>,
}
crashable!(Resumer);

impl Actor for Resumer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let resumer = self.clone();
        context.spawn(wrap_future(async move {
            match patiently(|| resumer.services.store.ordered(Purpose::Resume)).await {
                Ok(stacks) => drop(join_all(stacks.iter().map(|stack| resumer.take_up(stack))).await),
                Err(error) => tracing::error!("no apply can be resumed: {error}"),
            }
        }));
    }
}

impl Supervised for Resumer {}

impl Resumer {
    pub(crate) fn new(services: Services, executor: Addr<Executor>) -> Self {
        Self { services, executor }
    }

    async fn take_up(&self, stack: &Stack) {
        let (store, runs) = (&self.services.store, &self.services.runs);
        let order = patiently(|| store.order(stack, Purpose::Resume)).await;
        let mut order: Resumption = match order
            .and_then(|sealed| sealed.map(|sealed| store.unseal(&sealed)).transpose())
        {
            Ok(Some(order)) => order,
            Ok(None) => return,
            Err(error) => return tracing::error!("the apply of stack {stack} cannot be resumed: {error}"),
        };
        order.intent.options.refresh = true;
        // After a panic of this actor, the order may be one that is known here already.
        let known = runs.all().into_iter().find(|log| log.id == order.run);
        let log = known.unwrap_or_else(|| runs.open(Some(order.run.clone()), stack, Cause::Resume));
        let mut pause = FIRST_PAUSE;
        while log.cause == Cause::Resume && !log.is_accepted() && !log.has_ended() {
            if log.revoked.is_cancelled() {
                let dropped = store.commit(vec![Write::Order(stack.clone(), Purpose::Resume, None)]).await;
                log.story.send_modify(|story| story.obstacle = None);
                return log.conclude(
                    dropped.map(|()| Report { interrupted: 1, ..Report::default() }).map_err(Error::from),
                );
            }
            if let Err(error) = self.attempt(&order, &log).await {
                tracing::warn!(run = log.id, %stack, "the apply cannot be resumed yet: {error}");
                log.story.send_modify(|story| story.obstacle = Some(error));
                log.revoked.run_until_cancelled(tokio::time::sleep(jitter(pause))).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    async fn attempt(&self, order: &Resumption, log: &Arc<Log>) -> Result<(), Error> {
        let Some(plan) =
            log.revoked.run_until_cancelled(self.services.plan(&order.intent)).await.transpose()?
        else {
            return Ok(());
        };
        if let Some(reason) = &executor::schedule(&plan)?.passing {
            return Err(Error::Conflict(self.services.bus.scrub(reason)));
        }
        log.story.send_modify(|story| story.obstacle = None);
        executor::start(&self.executor, &plan, executor::schedule(&plan)?, log);
        let mut story = log.story.subscribe();
        let heard = story
            .wait_for(|story| story.planned.is_some() || story.obstacle.is_some() || story.outcome.is_some())
            .await;
        heard.ok().and_then(|story| story.obstacle.clone()).map_or(Ok(()), Err)
    }
}
