//! The part of the autoscaler's gRPC protocol that a target serves.

use std::{collections::HashMap, convert::Infallible, pin::Pin, sync::Arc};

use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;
use tonic::{
    Status,
    body::Body,
    server::{Grpc, UnaryService},
};
use tonic_prost::ProstCodec;

use crate::plugin::Plugin;

const PACKAGE: &str = "/hashicorp.nomad_autoscaler.plugins.";
const TARGET_PLUGIN: i32 = 3;
const SERVING: i32 = 1;

#[derive(Message)]
struct Info {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    r#type: i32,
}

#[derive(Message)]
struct Config {
    #[prost(map = "string, string", tag = "1")]
    config: HashMap<String, String>,
}

#[derive(Message)]
struct TargetStatus {
    #[prost(bool, tag = "1")]
    ready: bool,
    #[prost(int64, tag = "2")]
    count: i64,
    #[prost(map = "string, string", tag = "3")]
    meta: HashMap<String, String>,
}

/// Its direction is left out, since the host's limits can make that contradict the count.
#[derive(Message)]
struct Action {
    #[prost(int64, tag = "1")]
    count: i64,
}

#[derive(Message)]
struct Scale {
    #[prost(message, optional, tag = "1")]
    action: Option<Action>,
    #[prost(map = "string, string", tag = "2")]
    config: HashMap<String, String>,
}

#[derive(Message)]
struct Health {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// One call. It runs as a task of its own, so that a caller who leaves cuts nothing off half way.
struct Call<In, F>(Arc<Plugin>, fn(Arc<Plugin>, In) -> F);

impl<In, Out, F> UnaryService<In> for Call<In, F>
where
    Out: Send + 'static,
    F: Future<Output = anyhow::Result<Out>> + Send + 'static,
{
    type Response = Out;
    type Future = Pin<Box<dyn Future<Output = Result<tonic::Response<Out>, Status>> + Send>>;

    fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
        let (plugin, task) = (self.0.clone(), tokio::spawn(self.1(self.0.clone(), request.into_inner())));
        Box::pin(async move {
            let outcome = task.await.map_err(|_| Status::internal("the call caused a panic"))?;
            outcome
                .map(tonic::Response::new)
                .map_err(|error| Status::unknown(plugin.redactor.scrub(&format!("{error:#}"))))
        })
    }
}

pub(crate) async fn converse(stream: UnixStream, plugin: Arc<Plugin>) {
    let service = service_fn(move |request| {
        let plugin = plugin.clone();
        async move { Ok::<_, Infallible>(route(plugin, request).await) }
    });
    drop(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await);
}

async fn unary<In, Out, F>(
    plugin: Arc<Plugin>,
    request: http::Request<Incoming>,
    serve: fn(Arc<Plugin>, In) -> F,
) -> http::Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = anyhow::Result<Out>> + Send + 'static,
{
    Grpc::new(ProstCodec::default()).unary(Call(plugin, serve), request).await
}

async fn route(plugin: Arc<Plugin>, request: http::Request<Incoming>) -> http::Response<Body> {
    let path = request.uri().path().to_owned();
    match path.strip_prefix(PACKAGE).unwrap_or(&path) {
        "base.proto.v1.BasePluginService/PluginInfo" => {
            unary(plugin, request, |_, ()| async {
                Ok(Info { name: "hcloud-server".to_owned(), r#type: TARGET_PLUGIN })
            })
            .await
        }
        "base.proto.v1.BasePluginService/SetConfig" => {
            unary(plugin, request, |plugin, Config { config }| async move { plugin.configure(&config).await })
                .await
        }
        "target.proto.v1.TargetPluginService/Status" => {
            let status = |plugin: Arc<Plugin>, Config { config }| async move {
                let count = plugin.status(&config).await?;
                Ok(TargetStatus {
                    ready: count.is_some(),
                    count: count.unwrap_or(0).into(),
                    meta: HashMap::new(),
                })
            };
            unary(plugin, request, status).await
        }
        "target.proto.v1.TargetPluginService/Scale" => {
            let scale = |plugin: Arc<Plugin>, Scale { action, config }| async move {
                // An action with no count asks for 0, but no action at all must not empty the pool.
                let action = action.ok_or_else(|| anyhow::anyhow!("the request has no action"))?;
                plugin.scale(&config, action.count).await
            };
            unary(plugin, request, scale).await
        }
        "/grpc.health.v1.Health/Check" => {
            unary(plugin, request, |_, ()| async { Ok(Health { status: SERVING }) }).await
        }
        "/plugin.GRPCController/Shutdown" => {
            let shutdown = |plugin: Arc<Plugin>, ()| async move {
                plugin.dismissed.notify_one();
                Ok(())
            };
            unary(plugin, request, shutdown).await
        }
        _ => Status::unimplemented("a target does not serve this").into_http(),
    }
}
