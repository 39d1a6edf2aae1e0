//! Accepts connections, within limits.

use std::{
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router, middleware};
use drover_actors::Engine;
use drover_pools::Pools;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::watch,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    Delay, Tcp, auth,
    connections::{self, Connection, Connections},
    page, routes,
    socket::SocketPath,
    standby,
};

/// For a TLS handshake, and for the head of each request.
const GREETING: Duration = Duration::from_secs(10);
/// What a connection buffers each way, which is all that a slow reader can cost.
const BUFFER: usize = 64 << 10;
/// How long replies that are under way get at the end.
const FAREWELL: Duration = Duration::from_secs(2);

/// A TCP port that is taken, and not served yet. Clones share it, so one server can follow another.
#[derive(Debug, Clone)]
pub struct Bound {
    tcp: Tcp,
    listener: Arc<TcpListener>,
    url: String,
}

impl Bound {
    /// Its URL, which has the port if the system chose it.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Tcp {
    /// Takes the port.
    pub async fn bind(self) -> io::Result<Bound> {
        let listener = TcpListener::bind(self.address).await?;
        let url =
            format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        Ok(Bound { tcp: self, listener: listener.into(), url })
    }
}

/// Serves one engine until it is stopped or dropped.
pub struct Server {
    router: Router,
    gate: Option<watch::Sender<Tcp>>,
    socket: Option<(SocketPath, Option<Identity>)>,
    fatal: watch::Sender<Option<String>>,
    tasks: TaskTracker,
    stop: CancellationToken,
    _stop_when_dropped: DropGuard,
}

impl Server {
    /// A server that does not listen yet.
    pub fn new(engine: Engine) -> Self {
        Self::build(|stop| routes::router(engine, None, stop))
    }

    /// The same for an engine that has `pools` as a controller.
    pub fn with_pools(engine: Engine, pools: Pools) -> Self {
        Self::build(|stop| routes::router(engine, Some(pools), stop))
    }

    /// One that only says that its supervisor stands by, and for what `reason`.
    #[doc(hidden)]
    pub fn standby(reason: watch::Receiver<String>) -> Self {
        Self::build(|_| standby::router(reason))
    }

    fn build(router: impl FnOnce(CancellationToken) -> Router) -> Self {
        let stop = CancellationToken::new();
        let (router, _stop_when_dropped) = (router(stop.clone()), stop.clone().drop_guard());
        let fatal = watch::Sender::new(None);
        let router = router.layer(Extension::<routes::Fatal>(fatal.subscribe()));
        Self { router, gate: None, socket: None, fatal, tasks: TaskTracker::new(), stop, _stop_when_dropped }
    }

    /// Has `GET /v1/delays` answer with the latest of `delays`. Call it before listening.
    #[must_use]
    pub fn with_delays(mut self, delays: watch::Receiver<Vec<Delay>>) -> Self {
        self.router = self.router.clone().layer(Extension(delays));
        self
    }

    fn limited_router(&self) -> Router {
        self.router.clone().layer(middleware::from_fn(connections::limit))
    }

    /// Listens on `drover.sock` in the state folder, for this user and root. The caller must hold the
    /// store's lock, since a socket that is there already is taken for a dead process's.
    pub fn listen_locally(&mut self, folder: &Path) -> io::Result<()> {
        let socket = SocketPath::in_folder(folder)?;
        drop(std::fs::remove_file(&socket.path));
        let listener = UnixListener::bind(&socket.path)?;
        std::fs::set_permissions(&socket.path, PermissionsExt::from_mode(0o600))?;
        let owner = socket.path.metadata()?.uid();
        let own = identity(&socket);
        self.socket = Some((socket, own));
        let router = self.limited_router().layer(middleware::map_response(page::harden));
        let (listener, stop) = (Arc::new(listener), self.stop.clone());
        let next = move || {
            let listener = listener.clone();
            async move { Ok(listener.accept().await?.0) }
        };
        self.accept(next, move |stream: UnixStream, connection| {
            let (router, stop) = (router.clone(), stop.clone());
            async move {
                if stream.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) {
                    converse(stream, connection, router, stop).await;
                }
            }
        });
        Ok(())
    }

    /// Listens on TCP. Returns the URL, which has the port if the system chose it.
    pub fn listen(&mut self, Bound { tcp, listener, url }: Bound) -> String {
        let (gate, stop) = (self.gate.insert(watch::Sender::new(tcp)).subscribe(), self.stop.clone());
        let guard = middleware::from_fn_with_state(gate.clone(), auth::guard);
        let router = self.limited_router().layer(guard).layer(middleware::map_response(page::harden));
        let next = move || {
            let listener = listener.clone();
            async move { Ok(listener.accept().await?.0) }
        };
        self.accept(next, move |stream, connection| {
            admit(stream, connection, gate.clone(), router.clone(), stop.clone())
        });
        url
    }

    /// Takes the token and the certificate of `tcp` into use. A new token ends all TCP connections.
    pub fn renew(&self, tcp: Tcp) {
        self.gate.iter().zip([tcp]).for_each(|(gate, tcp)| drop(gate.send_replace(tcp)));
    }

    /// Ends every event stream with `cause`, so that no follower expects its apply to be resumed.
    pub fn fail(&self, cause: String) {
        self.fatal.send_replace(Some(cause));
    }

    /// Stops listening, and gives the replies that are under way two seconds.
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.close();
        drop(tokio::time::timeout(FAREWELL, self.tasks.wait()).await);
    }

    /// Takes each stream that `next` accepts, finds it a place, and has `serve` converse on it.
    fn accept<S, A, C>(
        &self,
        next: impl Fn() -> A + Send + 'static,
        serve: impl Fn(S, Arc<Connection>) -> C + Send + 'static,
    ) where
        S: Send,
        A: Future<Output = io::Result<S>> + Send,
        C: Future<Output = ()> + Send + 'static,
    {
        let (tasks, connections) = (self.tasks.clone(), Connections::new());
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            loop {
                match next().await {
                    Ok(stream) => {
                        let connection = connections.admit().await;
                        let evicted = connection.evicted.clone();
                        tasks.spawn(evicted.run_until_cancelled_owned(serve(stream, connection)));
                    }
                    // The process may be out of descriptors, and closing a connection frees one.
                    Err(_) if connections.evict_idle() => tokio::task::yield_now().await,
                    Err(error) => {
                        tracing::warn!("a connection cannot be accepted: {error}");
                        tokio::time::sleep(Duration::from_millis(500)).await;
                    }
                }
            }
        }));
    }
}

/// Tells a file from a later one of the same name.
type Identity = (u64, i64, i64);

fn identity(socket: &SocketPath) -> Option<Identity> {
    socket.path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

impl Drop for Server {
    fn drop(&mut self) {
        // A supervisor that shares the folder may have taken over.
        let own = self.socket.iter().filter(|(socket, own)| identity(socket) == *own);
        own.for_each(|(socket, _)| drop(std::fs::remove_file(&socket.path)));
    }
}

async fn admit(
    stream: TcpStream,
    connection: Arc<Connection>,
    mut gate: auth::Gate,
    router: Router,
    stop: CancellationToken,
) {
    let Tcp { token, tls, .. } = gate.borrow().clone();
    drop(stream.set_nodelay(true));
    let conversation = async {
        let Some(tls) = tls else { return converse(stream, connection, router, stop).await };
        if let Ok(Ok(stream)) = tokio::time::timeout(GREETING, TlsAcceptor::from(tls).accept(stream)).await {
            converse(stream, connection, router, stop).await;
        }
    };
    tokio::select! {
        () = conversation => {}
        true = async { gate.wait_for(|tcp| tcp.token != token).await.is_ok() } => {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: Arc<Connection>,
    router: Router,
    stop: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(GREETING).max_buf_size(BUFFER);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(connection.clone());
        router.call(request)
    });
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(serving.as_mut()).await.is_none() {
        serving.as_mut().graceful_shutdown();
        drop(tokio::time::timeout(FAREWELL, serving).await);
    }
}
