//! Shares one listener's connections out, so that no sort of client can keep another from being served.
//!
//! Requests that are under way may fill only part of them. The rest are idle, and the one that has been idle
//! longest is closed whenever a new connection needs its place. So a probe always gets in.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    Extension,
    body::{Body, Bytes},
    extract::Request,
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use hyper::body::{Frame, SizeHint};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::wire::Refusal;

/// Two full listeners leave descriptors for the providers under the usual limit of 1,024.
const MAX_CONNECTIONS: usize = 400;
/// A new connection keeps its place this long, which gives it time to send its request.
const GRACE: Duration = Duration::from_millis(200);
/// A reply is handed over in pieces of this size, so that its connection counts as busy until the last.
const PIECE: usize = 16 << 10;

/// The sorts of request. Each is refused sooner than the one after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// The stream of all events, which never ends.
    Subscription,
    /// What lasts as long as an apply, a resize or a wait.
    Long,
    Ordinary,
    Probe,
}

impl Class {
    fn of(path: &str) -> Self {
        match path {
            "/healthz" | "/readyz" => Self::Probe,
            "/v1/events" => Self::Subscription,
            "/v1/waits" | "/v1/scale" => Self::Long,
            _ if path.ends_with("/events") => Self::Long,
            _ => Self::Ordinary,
        }
    }

    /// How many requests of this class, and of those before it, may be under way.
    fn limit(self) -> usize {
        match self {
            Self::Subscription => 256,
            Self::Long => 288,
            Self::Ordinary => 336,
            Self::Probe => MAX_CONNECTIONS,
        }
    }
}

struct Entry {
    accepted: Instant,
    idle_since: Instant,
    request: Option<Class>,
    evicted: CancellationToken,
}

#[derive(Default)]
struct Table {
    entries: HashMap<u64, Entry>,
    next_id: u64,
}

/// The connections of one listener.
#[derive(Clone)]
pub(crate) struct Connections {
    table: Arc<Mutex<Table>>,
    places: Arc<Semaphore>,
}

impl Connections {
    pub(crate) fn new() -> Self {
        Self { table: Arc::default(), places: Semaphore::new(MAX_CONNECTIONS).into() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Finds a place for a connection that has just been accepted.
    pub(crate) async fn admit(&self) -> Arc<Connection> {
        let place = loop {
            if self.places.available_permits() == 0 {
                self.evict_idle();
            }
            if let Ok(Ok(place)) = timeout(GRACE / 10, self.places.clone().acquire_owned()).await {
                break place;
            }
        };
        let (now, evicted) = (Instant::now(), CancellationToken::new());
        let mut table = self.table();
        let id = table.next_id;
        table.next_id += 1;
        table
            .entries
            .insert(id, Entry { accepted: now, idle_since: now, request: None, evicted: evicted.clone() });
        Arc::new(Connection { connections: self.clone(), id, evicted, _place: place })
    }

    /// Closes the connection that has been idle longest. Returns whether there was one.
    pub(crate) fn evict_idle(&self) -> bool {
        let table = self.table();
        let idle = table.entries.values().filter(|entry| {
            entry.request.is_none() && !entry.evicted.is_cancelled() && entry.accepted.elapsed() >= GRACE
        });
        let Some(oldest) = idle.min_by_key(|entry| entry.idle_since) else { return false };
        oldest.evicted.cancel();
        true
    }
}

/// One connection's place, which is free again once this is dropped.
pub(crate) struct Connection {
    connections: Connections,
    id: u64,
    /// Cancelled when the connection has to close.
    pub(crate) evicted: CancellationToken,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    /// Marks it as busy with a request of `class`, unless too many are under way.
    fn begin(self: Arc<Self>, class: Class) -> Option<Busy> {
        let mut table = self.connections.table();
        for level in [Class::Subscription, Class::Long, Class::Ordinary] {
            let requests = table.entries.values().filter_map(|entry| entry.request);
            if level >= class && requests.filter(|request| *request <= level).count() >= level.limit() {
                return None;
            }
        }
        table.entries.get_mut(&self.id)?.request = Some(class);
        drop(table);
        Some(Busy(self))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.connections.table().entries.remove(&self.id);
    }
}

/// Keeps a connection from being evicted.
struct Busy(Arc<Connection>);

impl Drop for Busy {
    fn drop(&mut self) {
        if let Some(entry) = self.0.connections.table().entries.get_mut(&self.0.id) {
            entry.request = None;
            entry.idle_since = Instant::now();
        }
    }
}

/// Counts each request against the limits. It stands behind the token check, so a stranger only ever idles.
pub(crate) async fn limit(
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    let class = Class::of(request.uri().path());
    let Some(busy) = connection.begin(class) else {
        let cause = "the supervisor is serving as many requests of this sort as it can; try again, or end some of its event streams";
        let headers = [(header::RETRY_AFTER, "5"), (header::CONNECTION, "close")];
        return (headers, Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause)).into_response();
    };
    let response = next.run(request).await;
    if class == Class::Probe {
        // Anyone may send a probe, so leaving its reply unread must not hold a place.
        return response;
    }
    response.map(|body| Body::new(BusyBody { body, rest: Bytes::new(), _busy: busy }))
}

/// A reply's body, which keeps its connection busy until it is sent.
struct BusyBody {
    body: Body,
    /// What has been taken from `body`, and not passed on yet.
    rest: Bytes,
    _busy: Busy,
}

impl hyper::body::Body for BusyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => self.rest = frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            }
        }
        let length = self.rest.len().min(PIECE);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.body.size_hint().exact();
        length.map(|length| SizeHint::with_exact(length + self.rest.len() as u64)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_class_leaves_room_for_the_next_and_a_new_connection_replaces_an_idle_one() {
        let (connections, mut busy) = (Connections::new(), Vec::new());
        for class in [Class::Subscription, Class::Long, Class::Ordinary] {
            while let Some(request) = connections.admit().await.begin(class) {
                busy.push(request);
            }
            assert_eq!(busy.len(), class.limit());
        }
        for _ in 0..2 * MAX_CONNECTIONS {
            let idler = connections.admit().await;
            tokio::spawn(async move { idler.evicted.cancelled().await });
        }
        assert!(connections.admit().await.begin(Class::Probe).is_some());
        assert!(busy.iter().all(|request| !request.0.evicted.is_cancelled()));
    }
}
