//! Accepts connections, within limits.

use std::{
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::{Router, middleware};
use drover_actors::Engine;
use drover_pools::Pools;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, UnixListener},
    sync::{Semaphore, watch},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{Tcp, auth, page, routes, socket::SocketPath, standby};

/// Connections on each listener. It leaves descriptors for the providers under the usual limit of 1,024.
const MAX_CONNECTIONS: usize = 256;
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
        Self { router, gate: None, socket: None, tasks: TaskTracker::new(), stop, _stop_when_dropped }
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
        let router = self.router.clone().layer(middleware::map_response(page::harden));
        let (listener, stop) = (Arc::new(listener), self.stop.clone());
        self.accept(move || {
            let (listener, router, stop) = (listener.clone(), router.clone(), stop.clone());
            async move {
                let (stream, _) = listener.accept().await?;
                Ok(async move {
                    if stream.peer_cred().is_ok_and(|peer| [owner, 0].contains(&peer.uid())) {
                        converse(stream, router, stop).await;
                    }
                })
            }
        });
        Ok(())
    }

    /// Listens on TCP. Returns the URL, which has the port if the system chose it.
    pub fn listen(&mut self, Bound { tcp, listener, url }: Bound) -> String {
        let (gate, stop) = (self.gate.insert(watch::Sender::new(tcp)).subscribe(), self.stop.clone());
        let guard = middleware::from_fn_with_state(gate.clone(), auth::guard);
        let router = self.router.clone().layer(guard).layer(middleware::map_response(page::harden));
        self.accept(move || {
            let (listener, gate, router, stop) =
                (listener.clone(), gate.clone(), router.clone(), stop.clone());
            async move { Ok(admit(listener.accept().await?.0, gate, router, stop)) }
        });
        url
    }

    /// Takes the token and the certificate of `tcp` into use. A new token ends all TCP connections.
    pub fn renew(&self, tcp: Tcp) {
        self.gate.iter().zip([tcp]).for_each(|(gate, tcp)| drop(gate.send_replace(tcp)));
    }

    /// Stops listening, and gives the replies that are under way two seconds.
    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.close();
        drop(tokio::time::timeout(FAREWELL, self.tasks.wait()).await);
    }

    /// Calls `next` for each connection, and runs the conversation that it gives.
    fn accept<A, C>(&self, next: impl Fn() -> A + Send + 'static)
    where
        A: Future<Output = io::Result<C>> + Send,
        C: Future<Output = ()> + Send + 'static,
    {
        let (tasks, room) = (self.tasks.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            while let Ok(place) = room.clone().acquire_owned().await {
                match next().await {
                    Ok(conversation) => drop(tasks.spawn(async move { (conversation.await, drop(place)) })),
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

async fn admit(stream: TcpStream, mut gate: auth::Gate, router: Router, stop: CancellationToken) {
    let Tcp { token, tls, .. } = gate.borrow().clone();
    drop(stream.set_nodelay(true));
    let conversation = async {
        let Some(tls) = tls else { return converse(stream, router, stop).await };
        if let Ok(Ok(stream)) = tokio::time::timeout(GREETING, TlsAcceptor::from(tls).accept(stream)).await {
            converse(stream, router, stop).await;
        }
    };
    tokio::select! {
        () = conversation => {}
        true = async { gate.wait_for(|tcp| tcp.token != token).await.is_ok() } => {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    stop: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(GREETING).max_buf_size(BUFFER);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        drop(tokio::time::timeout(FAREWELL, connection).await);
    }
}
