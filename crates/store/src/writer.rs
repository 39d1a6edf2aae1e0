//! The thread that owns the connection.

use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{Database, Lock, StoreError, Write};

const QUEUE: usize = 1024;

enum Request {
    Commit(Vec<Write>, oneshot::Sender<Result<(), StoreError>>),
    Read(Box<dyn FnOnce(&mut Database) + Send>),
}

pub(crate) struct Writer {
    queue: Option<Sender<(Request, OwnedSemaphorePermit)>>,
    /// One permit per place in the queue, so that callers wait without blocking their thread.
    room: std::sync::Arc<Semaphore>,
    thread: Option<JoinHandle<()>>,
}

fn stopped() -> StoreError {
    StoreError::Failed("its thread has stopped".to_owned())
}

impl Writer {
    pub(crate) fn start(database: Database, lock: Option<Lock>) -> Result<Self, StoreError> {
        let (queue, requests) = crossbeam_channel::bounded(QUEUE);
        let thread = std::thread::Builder::new().name("drover-store".to_owned()).spawn(move || {
            serve(database, &requests);
            drop(lock);
        });
        let thread = thread.map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self { queue: Some(queue), room: Semaphore::new(QUEUE).into(), thread: Some(thread) })
    }

    async fn submit(&self, request: Request) -> Result<(), StoreError> {
        let place = self.room.clone().acquire_owned().await.map_err(|_| stopped())?;
        self.queue.as_ref().and_then(|queue| queue.try_send((request, place)).ok()).ok_or_else(stopped)
    }

    pub(crate) async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let (reply, result) = oneshot::channel();
        self.submit(Request::Commit(writes, reply)).await?;
        result.await.map_err(|_| stopped())?
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, result) = oneshot::channel();
        self.submit(Request::Read(Box::new(move |database| drop(reply.send(query(database)))))).await?;
        result.await.map_err(|_| stopped())?
    }
}

impl Drop for Writer {
    /// Waits for what is queued, so that the lock is free once the last handle is gone.
    fn drop(&mut self) {
        self.queue = None;
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn serve(mut database: Database, requests: &Receiver<(Request, OwnedSemaphorePermit)>) {
    while let Ok(first) = requests.recv() {
        let (mut writes, mut replies, mut reads) = (Vec::new(), Vec::new(), Vec::new());
        for (request, _place) in [first].into_iter().chain(requests.try_iter().take(QUEUE)) {
            match request {
                Request::Commit(more, reply) => {
                    writes.extend(more);
                    replies.push(reply);
                }
                Request::Read(query) => reads.push(query),
            }
        }
        if !replies.is_empty() {
            let result = database.commit(&writes);
            replies.into_iter().for_each(|reply| drop(reply.send(result.clone())));
        }
        reads.into_iter().for_each(|query| query(&mut database));
    }
}
