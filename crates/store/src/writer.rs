//! The thread that owns the connection.

use std::{
    sync::{Arc, Mutex, PoisonError},
    thread::JoinHandle,
    time::Duration,
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::Instant,
};

use crate::{StoreError, Write, database::Database, delay::delay, lock::Lock, tenure::Tenure};

const QUEUE: usize = 1024;
/// The pause between two tries of a commit while the database is away.
const RETRY: Duration = Duration::from_millis(250);

type Reply = (oneshot::Sender<Result<(), StoreError>>, OwnedSemaphorePermit);

enum Request {
    Commit(Vec<Write>, Reply),
    Read(Box<dyn FnOnce(&mut Database) + Send>),
    Stop,
}

/// What gives the right to write.
pub(crate) enum Title {
    None,
    Lock(Lock),
    /// A lease, which each commit renews. One is made at least this often.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only PostgreSQL has leases"))]
    Lease(Duration),
}

pub(crate) struct Writer {
    queue: Sender<Request>,
    /// One permit per commit that may be waiting, so that callers wait without blocking their thread.
    room: Arc<Semaphore>,
    thread: Mutex<Option<JoinHandle<()>>>,
    tenure: Tenure,
    /// What its callers wait for, in messages.
    awaited: String,
}

impl Writer {
    pub(crate) fn start(
        database: Database,
        title: Title,
        tenure: Tenure,
        awaited: String,
    ) -> Result<Self, StoreError> {
        let ((queue, requests), own) = (crossbeam_channel::unbounded(), tenure.clone());
        let thread = std::thread::Builder::new().name("drover-store".to_owned()).spawn(move || {
            let beat = if let Title::Lease(beat) = title { Some(beat) } else { None };
            let mut desk = Desk { database, tenure: own, beat, stuck: None, next: Batch::default() };
            desk.serve(&requests);
            // Before the lock goes, nothing may act on it any more.
            desk.tenure.end(StoreError::Deposed("it has closed the store".to_owned()));
            drop((desk, title));
        });
        let thread = thread.map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self { queue, room: Semaphore::new(QUEUE).into(), thread: Some(thread).into(), tenure, awaited })
    }

    fn stopped(&self) -> StoreError {
        self.tenure.ending().unwrap_or_else(|| StoreError::Failed("its thread has stopped".to_owned()))
    }

    pub(crate) async fn commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let _delay = delay(&self.awaited);
        let (place, (reply, result)) =
            (self.room.clone().acquire_owned().await.map_err(|_| self.stopped())?, oneshot::channel());
        drop(self.queue.send(Request::Commit(writes, (reply, place))));
        result.await.map_err(|_| self.stopped())?
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let _delay = delay(&self.awaited);
        let (reply, result) = oneshot::channel();
        // A connection that has broken while it was idle shows only when it is used.
        let twice = move |database: &mut Database| match query(database) {
            Err(StoreError::Away(_)) => query(database),
            answer => answer,
        };
        drop(self.queue.send(Request::Read(Box::new(move |database| drop(reply.send(twice(database)))))));
        result.await.map_err(|_| self.stopped())?
    }

    /// Gives what is queued one try, and waits until the lock is free.
    pub(crate) fn stop(&self) {
        let _delay = delay(&self.awaited);
        drop(self.queue.send(Request::Stop));
        drop(self.thread.lock().unwrap_or_else(PoisonError::into_inner).take().map(JoinHandle::join));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Commits that are made as one transaction.
#[derive(Default)]
struct Batch {
    writes: Vec<Write>,
    replies: Vec<Reply>,
}

struct Desk {
    database: Database,
    tenure: Tenure,
    beat: Option<Duration>,
    /// What met a database that was away. It may have been committed, so nothing joins it.
    stuck: Option<Batch>,
    next: Batch,
}

impl Desk {
    fn serve(&mut self, requests: &Receiver<Request>) {
        let mut due = self.beat.map(|beat| Instant::now() + beat);
        loop {
            let first = match due {
                Some(due) => requests.recv_deadline(due.into_std()),
                None => requests.recv().map_err(RecvTimeoutError::from),
            };
            let (mut reads, mut stopping) =
                (Vec::new(), matches!(first, Err(RecvTimeoutError::Disconnected)));
            for request in first.into_iter().chain(requests.try_iter().take(QUEUE)) {
                match request {
                    Request::Commit(writes, reply) => {
                        self.next.writes.extend(writes);
                        self.next.replies.push(reply);
                    }
                    Request::Read(query) => reads.push(query),
                    Request::Stop => stopping = true,
                }
            }
            if due.is_some_and(|due| due <= Instant::now())
                || (self.stuck.is_none() && !self.next.replies.is_empty())
            {
                self.commit();
                let pause = if self.stuck.is_some() { Some(RETRY) } else { self.beat };
                due = pause.map(|pause| Instant::now() + pause);
            }
            reads.into_iter().for_each(|query| query(&mut self.database));
            if stopping {
                return;
            }
        }
    }

    fn commit(&mut self) {
        let was_stuck = self.stuck.is_some();
        let batch = self.stuck.take().unwrap_or_else(|| std::mem::take(&mut self.next));
        let result = self.tenure.commit(|| self.database.commit(&batch.writes));
        match &result {
            Err(away @ StoreError::Away(_)) => {
                if !was_stuck {
                    tracing::warn!("{away}. Nothing is sent until it is back");
                }
                self.tenure.doubt(away.clone());
                self.stuck = Some(batch);
                return;
            }
            Err(deposed @ StoreError::Deposed(_)) => self.tenure.end(deposed.clone()),
            // With a lease, a commit that fails has not renewed it.
            Err(error) if self.beat.is_some() => self.tenure.doubt(error.clone()),
            Ok(()) if was_stuck => tracing::warn!("the store's database is back"),
            _ => {}
        }
        batch.replies.into_iter().for_each(|(reply, _)| drop(reply.send(result.clone())));
        if was_stuck {
            self.commit();
        }
    }
}
