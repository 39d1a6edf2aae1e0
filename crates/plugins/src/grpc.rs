//! Unary gRPC over loopback, in both directions.

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Status,
    body::Body,
    server::UnaryService,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::Failure;

/// What Pulumi itself takes. A reply that is refused for its size loses the ID of what was made.
const LARGEST_MESSAGE: usize = 400 << 20;
/// A partial failure has the whole resource in a trailer.
const LARGEST_TRAILERS: u32 = 64 << 20;
const WINDOW: u32 = 4 << 20;

/// A plugin at a port.
#[derive(Clone)]
pub(crate) struct Remote(Channel);

impl Remote {
    pub(crate) async fn connect(port: u16) -> Result<Self, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(format!("http://127.0.0.1:{port}"))?
            .http2_max_header_list_size(LARGEST_TRAILERS);
        endpoint
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .connect()
            .await
            .map(Self)
    }

    pub(crate) async fn call<In, Out>(&self, path: &'static str, request: In) -> Result<Out, Failure>
    where
        In: Message + 'static,
        Out: Message + Default + 'static,
    {
        let mut client = tonic::client::Grpc::new(self.0.clone()).max_decoding_message_size(LARGEST_MESSAGE);
        client.ready().await.map_err(|error| Failure::not_sent(error.to_string()))?;
        let reply = client.unary(
            tonic::Request::new(request),
            http::uri::PathAndQuery::from_static(path),
            ProstCodec::default(),
        );
        reply.await.map(tonic::Response::into_inner).map_err(|status| Failure::of(&status))
    }
}

pub(crate) type Call = http::Request<Incoming>;
pub(crate) type Reply = BoxFuture<'static, http::Response<Body>>;

/// Answers `call` with `handler`.
pub(crate) fn answer<In, Out, F>(call: Call, handler: impl FnMut(In) -> F + Send + 'static) -> Reply
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Out, Failure>> + Send + 'static,
{
    struct Handler<H>(H);

    impl<In, Out, F: Future<Output = Result<Out, Failure>> + Send + 'static, H: FnMut(In) -> F>
        UnaryService<In> for Handler<H>
    {
        type Response = Out;
        type Future = BoxFuture<'static, Result<tonic::Response<Out>, Status>>;

        fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
            self.0(request.into_inner())
                .map(|reply| reply.map(tonic::Response::new).map_err(Failure::into_status))
                .boxed()
        }
    }

    let mut server =
        tonic::server::Grpc::new(ProstCodec::default()).max_decoding_message_size(LARGEST_MESSAGE);
    async move { server.unary(Handler(handler), call).await }.boxed()
}

/// A Go plugin that gets any other error from a health check shuts down.
pub(crate) fn unimplemented() -> Reply {
    std::future::ready(Status::unimplemented("").into_http()).boxed()
}

/// It stops listening, and drops its connections, when this is dropped.
pub(crate) struct Server {
    pub(crate) port: u16,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub(crate) async fn start(
        route: impl Fn(Call) -> Reply + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let refused =
            |error: std::io::Error| Failure::not_sent(format!("cannot listen on loopback: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(refused)?;
        let (port, route) = (listener.local_addr().map_err(refused)?.port(), Arc::new(route));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                drop(stream.set_nodelay(true));
                let route = route.clone();
                let service = service_fn(move |call| route(call).map(Ok::<_, Infallible>));
                connections.spawn(
                    http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(Self { port, _task: AbortOnDropHandle::new(task) })
    }
}
